"""Every option, once. The command line, the environment and the TOML file are all read into `Config`.

A configuration can name trusted keys and files to overwrite. So it is read only from a place that the operator chose:
--config, MIRROR_SPIDER_CONFIG or the user's configuration folder. It is never read from the working folder, which may
have come from somebody else.
"""

import difflib
import os
import re
import tomllib
from collections.abc import Callable, Collection, Mapping
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from platformdirs import user_config_path
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from mirror_spider.dates import with_first_day
from mirror_spider.errors import UsageError
from mirror_spider.limits import DAY, HOUR, MINUTE
from mirror_spider.pith import Rejected
from mirror_spider.pith.strict_json import to_utf8
from mirror_spider.urls import site_of

DEFAULT_SOURCE = "https://pith.science"
FILE_NAME = "mirror-spider.toml"
ENV_PREFIX = "MIRROR_SPIDER_"

_UNITS = {"s": 1.0, "m": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY}
#: The words that some options take in place of a path.
_KEYWORDS = {"feed_key": ("none",), "arxiv_metadata": ("none", "arxiv"), "forget_list": ("all", "lost")}
_PATH_OPTIONS = (
    "to",
    "state",
    "trust",
    "list",
    "forget_list",
    "upstream",
    "metrics_file",
    "export",
    "feed_key",
    "upstream_key",
    "arxiv_metadata",
    "snapshot",
)


def _age(value: Any) -> float:
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])|0", str(value).strip().lower())
    if not match:
        raise ValueError("give a number and a unit, such as 30s, 10m, 12h or 7d")
    return float(match[1]) * _UNITS[match[2]] if match[1] else 0.0


def _site(value: str) -> str:
    site_of(value)
    return value


def _host(value: str) -> str:
    parts = urlsplit(f"//{value}")
    if not parts.hostname or parts.netloc != value or "@" in value or parts.port == 0:
        raise ValueError("give HOST or HOST:PORT, with an IPv6 address in brackets")
    return value


def _since(value: Any) -> str:
    text = str(value)
    if text == "all":
        return text
    try:
        return date.fromisoformat(with_first_day(text)).isoformat()
    except ValueError:
        raise ValueError("give a date such as 2024, 2024-06 or 2024-06-30, or `all`") from None


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Age = Annotated[float, BeforeValidator(_age)]
Percent = Annotated[float, BeforeValidator(lambda value: str(value).removesuffix("%")), Field(ge=0, le=100)]
Text = Annotated[str, Field(min_length=1)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(_listed)]
Site = Annotated[str, AfterValidator(_site)]


#: The value and priority of each Scrapy setting that is not at its default.
ProjectSettings = dict[str, tuple[Any, int]]


def _option(default: Any, metavar: str, description: str, **rules: Any) -> Any:
    return Field(default, title=metavar, description=description, validate_default=True, **rules)


def _flag(description: str) -> Any:
    return Field(False, description=description)


def _switch(default: bool, description: str) -> Any:
    """A flag that also has a `--no-NAME` form."""
    return Field(default, description=description, json_schema_extra={"negatable": True})


class Config(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, populate_by_name=False)

    # The mirror
    to: Text = _option("./mirror", "STORE", "The mirror's store, which is a folder or s3://bucket/prefix.")
    endpoint_url: Text | None = _option(
        None, "URL", "The address of your S3 provider. The usual AWS_* variables and profiles work too."
    )
    state: Text | None = _option(
        None,
        "DIR",
        "The folder or s3:// address for the mirror's private files. It must not be inside the store. "
        "Default: a folder for each store under ~/.local/state/mirror-spider.",
    )
    trust: Texts = _option((), "FILE", "Trust the keys in this JSON file, besides Pith's own key.")
    wait_lock: Age = _option("0s", "AGE", "Wait this long if another run is writing to the mirror.")
    public_url: Site | None = _option(
        None, "URL", "The address at which the public can reach this mirror. The mirror publishes it."
    )
    feed_key: Text | None = _option(
        None,
        "FILE",
        "Sign the feed or the snapshot with this Ed25519 private key (PEM). Give `none` to stop signing.",
    )
    about: Text | None = _option(
        None,
        "TEXT",
        "Say who runs this mirror and where takedown requests go. The text is saved and public. Give `none` "
        "to remove it.",
        max_length=1000,
    )
    # What is kept
    only: Literal["bundles", "all"] | None = _option(
        None,
        "bundles|all",
        "Keep only bundles, or all kinds of document. The mirror saves this choice. Default: all.",
    )
    layout: Literal["full", "well-known"] | None = _option(
        None,
        "full|well-known",
        "`full` also stores copies under pith/ID/, so that Pith's URLs work on the mirror. You cannot change "
        "this later. Default: full.",
    )
    category: Texts = _option(
        (),
        "GLOB",
        "Keep only papers in these arXiv categories, such as 'cs.*'. The mirror saves this choice. Give '*' "
        "to keep all.",
    )
    since: Annotated[str, BeforeValidator(_since)] | None = _option(
        None,
        "DATE",
        "Keep only papers submitted on or after this date. The mirror saves this choice. Give `all` to keep "
        "all.",
    )
    ignore: Texts = _option(
        (),
        "SEED",
        "Leave this record out, and do not count it as failing. Unlike a withdrawal, this is private and is "
        "not saved.",
    )
    # Crawling
    source: Annotated[tuple[Site, ...], BeforeValidator(_listed)] = _option(
        (),
        "URL",
        "Ask this site for documents. Several are asked in order. "
        f"Default: {DEFAULT_SOURCE}, or none for `follow`.",
    )
    hints: Literal["all", "failover", "none"] | None = _option(
        None,
        "all|failover|none",
        "When to ask the other mirrors that bundles name: always, only when the sources fail, or never. "
        "Default: all for `sync`, and failover for other commands.",
    )
    allow_host: Annotated[tuple[Annotated[str, AfterValidator(_host)], ...], BeforeValidator(_listed)] = (
        _option((), "HOST[:PORT]", "Allow hinted mirrors and redirects to lead to this private address.")
    )
    depth: int = _option(
        0,
        "N",
        "Also fetch cited and citing papers, up to N steps from the papers that you name. Default: 0.",
        ge=0,
        le=100,
    )
    rate: float = _option(
        4, "R", "Send at most this many requests a second to one host. 0 means no limit.", ge=0
    )
    timeout: Annotated[Age, Field(gt=0)] = _option(
        "30s", "AGE", "Give up a request for a document after this long."
    )
    contact: str | None = _option(
        None,
        "TEXT",
        "Send this e-mail address or URL with each request, so that a site's operator can reach you.",
        pattern=r"^[ -~]{1,200}$",
    )
    refresh_after: Age = _option(
        "30d", "AGE", "Check a held record for changes when its last check is older than this."
    )
    refresh_max: Age | None = _option(
        None,
        "AGE",
        "Double the time between checks of a document that does not change, up to this. "
        "Default: the same as --refresh-after.",
    )
    wait_outage: Age | None = _option(
        None,
        "AGE",
        "Wait this long for a source or a bucket that stops working during the run. Default: 6h for "
        "`backfill`, and 10m for other commands.",
    )
    tolerate: Percent = _option(
        1,
        "PERCENT",
        "Exit 0 if no more than this share of the records fail. Without this option, a record that fails in a"
        " second run always gives exit 1.",
    )
    max_time: Age | None = _option(None, "AGE", "Stop after this long. The next run goes on with the rest.")
    limit: int | None = _option(
        None, "N", "Stop after this many records. The next run goes on with the rest.", ge=0
    )
    retry_now: bool = _flag(
        "Ask again at once for failed records and for the lists' missing papers, and end the pauses of hosts."
    )
    offline: bool = _flag("Contact no source, and use only local files.")
    workers: int | None = _option(
        None,
        "N",
        "Use this many processes on this machine. Default: 1, but a long `follow` or `audit` uses the "
        "available cores.",
        ge=1,
        le=256,
    )
    cluster: Text | None = _option(
        None, "ADDRESS", "Do the work on the Dask cluster whose scheduler has this address."
    )
    # Lists and new papers
    list: Texts = _option(
        (),
        "FILE",
        "Save this list, and keep its papers current from now on. It can be a file, a URL, or a category such"
        " as arxiv:cs.DL.",
    )
    forget_list: Texts = _option(
        (),
        "LIST",
        "Stop keeping this saved list current. Give `all` for every list, or `lost` for those that only "
        "another state folder knows. No record is deleted.",
    )
    listed_only: bool = _flag("Work only on the seeds and lists that this run names.")
    arxiv_metadata: Text | None = _option(
        None,
        "SOURCE",
        "Where to get arXiv's metadata: `arxiv`, an OAI-PMH URL, a file with arXiv's snapshot, or `none`. "
        "Default: arxiv, or none if you give --source.",
    )
    column: Text | None = _option(
        None, "NAME", "The column or JSON field that holds the ids. Default: it is detected."
    )
    export: Text | None = _option(
        None,
        "FILE",
        "Write the papers that are not held to this file, each with the reason. You can use the file as a "
        "list.",
    )
    new: bool = _flag(
        "Also look for the new papers of this month, of the last, and of any month that earlier runs missed."
    )
    miss_run: int = _option(
        50,
        "N",
        "When a month's arXiv ids are tried one by one, skip ahead after this many in a row are missing.",
        ge=1,
    )
    # Following
    upstream: Text | None = _option(
        None, "UPSTREAM", "The mirror that `follow` copies, if its command line names none."
    )
    upstream_endpoint_url: Text | None = _option(
        None, "URL", "The address of the S3 provider, if the other mirror is in a bucket."
    )
    upstream_profile: Text | None = _option(
        None, "NAME", "The AWS profile to use, if the other mirror is in a bucket."
    )
    upstream_key: Texts = _option(
        (),
        "FILE",
        "Accept the other mirror's feed, or a snapshot, only if this public key (PEM) has signed it.",
    )
    from_start: bool = _flag("Read the upstream's whole feed again.")
    apply_withdrawals: bool = _switch(True, "Withdraw here what the upstream has withdrawn.")
    max_withdrawals: int = _option(
        20,
        "N",
        "If the upstream has more than this many new withdrawals, apply none of them and exit 5.",
        ge=0,
    )
    max_age: Age | None = _option(
        None,
        "AGE",
        "Exit 1 if the mirror was last brought up to date longer ago than this. `follow` tests the upstream.",
    )
    # Auditing, withdrawing and serving
    repair: bool = _flag("Repair the faults, first from the store's own copies and then from the sources.")
    fixity: bool = _flag(
        "Compare each file with the hash in the ledger, and verify only the files that differ. This is "
        "faster."
    )
    sample: Annotated[Percent, Field(gt=0)] = _option(
        100, "PERCENT", "Check only this share of the store. Each run checks the next part."
    )
    reason: str = _option("", "TEXT", "The reason for the withdrawal. It is public.", max_length=500)
    no_copy: bool = _flag(
        "With `withdraw`, keep no private copy. With `restore`, go on although the private copy is in another"
        " state folder."
    )
    host: Text = _option("127.0.0.1", "HOST", "Listen on this address.")
    port: int = _option(8000, "PORT", "Listen on this port. 0 picks a free one.", ge=0, le=65535)
    # Reading
    status: Texts = _option((), "STATUS", "Include only records with this status, such as held or gone.")
    notices: bool = _flag("Include only records that have a notice, or that cite a work with a notice.")
    after: Text | None = _option(
        None, "DATE|AGE|CURSOR", "Include only what came after this date, age or cursor."
    )
    diff: bool = _flag("Show how the record differs from its previous copy.")
    export_as: Literal["bagit", "csv", "parquet"] | None = _option(
        None, "bagit|csv|parquet", "Write a BagIt bag, CSV tables or Parquet tables.", alias="as"
    )
    snapshot: Text | None = _option(None, "FILE", "Export exactly the copies that this snapshot lists.")
    at: Annotated[str, BeforeValidator(str)] | None = _option(
        None,
        "DATE",
        "List what the mirror held at this time, in UTC. A date alone means the start of that day.",
    )
    # Output
    csv: bool = _flag("Print the result as a CSV table.")
    dry_run: bool = _flag("Say what would be done, and change nothing.")
    as_json: bool = Field(False, alias="json", description="Print the result as JSON.")
    quiet: bool = _flag("After a good run, print only the warnings that need your action.")
    verbose: bool = _flag("Log every request, and show tracebacks.")
    log_format: Literal["text", "json"] = _option("text", "text|json", "Write log lines as text or as JSON.")
    metrics_file: Text | None = _option(
        None, "FILE", "Write Prometheus metrics to this file, during and after the run."
    )
    metrics_port: Annotated[str, BeforeValidator(str)] | None = _option(
        None,
        "[HOST:]PORT",
        "Serve Prometheus metrics on this port during the run. Unless you give a host, only this machine can "
        "reach them.",
    )

    _project: ProjectSettings | None = None
    _flags: Mapping[str, Any] = {}
    #: The configured `upstream`, also for a command that does not take it.
    _upstream: str | None = None

    @property
    def flags(self) -> Mapping[str, Any]:
        """The options of the command line, as they were typed."""
        return self._flags

    @property
    def project(self) -> ProjectSettings | None:
        """Only `scrapy crawl` reads a project, so that cron's working folder cannot change `mirror-spider`."""
        return self._project

    def for_reading(self, is_read: Callable[[str], bool] = lambda _: False) -> "Config":
        """A follower's configured `upstream_key` is that of its `upstream`, and is not asked of anything else.

        `is_read` says whether an address is what the command reads.
        """
        if self._upstream is None or "upstream_key" in self._flags or is_read(self._upstream):
            return self
        return self.model_copy(update={"upstream_key": ()})

    def in_project(self, settings: ProjectSettings | None) -> "Config":
        config = self.model_copy()
        config._project = settings
        return config

    def outage_seconds(self, command: str) -> float:
        if self.wait_outage is not None:
            return self.wait_outage
        return 6 * HOUR if command == "backfill" else 10 * MINUTE


#: Each option's field, by the name that files and (with dashes) flags use.
OPTIONS = {field.alias or name: field for name, field in Config.model_fields.items()}


def is_repeatable(option: str) -> bool:
    return isinstance(OPTIONS[option].default, tuple)


def is_negatable(option: str) -> bool:
    return OPTIONS[option].json_schema_extra == {"negatable": True}


def load_config(flags: Mapping[str, Any], file: str | None, accepted: Collection[str]) -> Config:
    """Flags win, then the environment, then the file.

    One file serves every command, so options that this command does not accept are checked and left out.
    """
    path = find_config_file(file)
    values: dict[str, Any] = {}
    if path:
        values |= _checked(_read_file(path), lambda name: f"`{name}` in {path}")
    values |= _checked(_read_environment(), lambda name: ENV_PREFIX + name.upper())
    values |= _checked(flags, lambda name: "--" + name.replace("_", "-"))
    config = Config.model_validate({name: value for name, value in values.items() if name in accepted})
    config._flags = flags
    config._upstream = values.get("upstream")
    return config


def find_config_file(given: str | None) -> Path | None:
    named = given or os.environ.get(ENV_PREFIX + "CONFIG")
    if named:
        return Path(named).expanduser()

    own_file = user_config_path("mirror-spider") / FILE_NAME
    # A relative XDG_CONFIG_HOME or HOME would lead into the working folder.
    has_own_file = own_file.is_absolute() and os.path.lexists(own_file)
    if has_own_file and os.path.realpath(own_file) == os.path.realpath(FILE_NAME):
        return own_file
    # To go on without it would use another mirror than the operator may have meant.
    if os.path.lexists(FILE_NAME):
        raise UsageError(
            f"There is a {FILE_NAME} in the working folder, but it is read only if you name it.",
            f"If you trust it, give --config {FILE_NAME} or set {ENV_PREFIX}CONFIG."
            f" To go on without it, give --config {os.devnull}.",
        )
    return own_file if has_own_file else None


def _checked(values: Mapping[str, Any], spelling: Callable[[str], str]) -> Mapping[str, Any]:
    """`spelling` gives an option's name as the user wrote it, for the error."""
    try:
        Config.model_validate(values)
    except ValidationError as error:
        raise _to_usage_error(error, spelling(str(error.errors()[0]["loc"][0]))) from None
    return values


def _to_usage_error(error: ValidationError, where: str) -> UsageError:
    first = error.errors()[0]
    if first["type"] == "extra_forbidden":
        close = difflib.get_close_matches(str(first["loc"][0]), OPTIONS, n=1)
        return UsageError(f"{where} is not an option.", f"Did you mean `{close[0]}`?" if close else "")
    # The value is left out: a URL that does not parse may still hold a password.
    return UsageError(f"{where} is not valid: {first['msg'].removeprefix('Value error, ')}.")


def _read_environment() -> dict[str, Any]:
    values: dict[str, Any] = {}
    for variable, value in os.environ.items():
        name = variable.removeprefix(ENV_PREFIX).lower()
        if variable.startswith(ENV_PREFIX) and name != "config" and value:
            repeatable = name in OPTIONS and is_repeatable(name)
            values[name] = [item.strip() for item in value.split(",")] if repeatable else value
    return values


def _read_file(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(to_utf8(path.read_bytes()).decode())
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", "Check --config.") from None
    except (ValueError, Rejected) as error:
        raise UsageError(f"{path} is not valid TOML: {error}.", "Save it as UTF-8, and quote text.") from None
    # Paths in the file are relative to it, so that it means the same from cron's working folder.
    return with_paths_from(path.parent, {name.replace("-", "_"): value for name, value in table.items()})


def with_paths_from(folder: Path, values: Mapping[str, Any]) -> dict[str, Any]:
    """The options, with each relative path taken to start in `folder`."""
    values = dict(values)
    for name in values.keys() & _PATH_OPTIONS:
        value = values[name]
        placed = [_placed_in(folder, name, item) for item in _listed(value)]
        values[name] = placed if isinstance(value, list | tuple) else placed[0]
    return values


def _placed_in(folder: Path, option: str, value: Any) -> Any:
    if not isinstance(value, str) or ":" in value.partition("/")[0]:
        return value
    if value.lower() in ("", "-", *_KEYWORDS.get(option, ())):
        return value
    path = folder / Path(value).expanduser()
    if option in ("list", "forget_list") and not os.path.lexists(path):
        from mirror_spider.lists.cells import Shape, Trust, shape_of  # late, so that `--help` starts quickly

        if shape_of(value, Trust.LINE) is Shape.ID:
            return value
    return str(path)
