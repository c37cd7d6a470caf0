"""Which command takes which options. The flags are made from `Config`, so that each is described once."""

import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass
from keyword import iskeyword
from typing import Annotated, Any

import typer

from mirror_spider.cli.help import RARELY_NEEDED
from mirror_spider.cli.logs import set_up_logging
from mirror_spider.cli.printing import exit_for_closed_pipe
from mirror_spider.config import (
    OPTIONS,
    Config,
    ProjectSettings,
    find_config_file,
    is_negatable,
    is_repeatable,
    load_config,
)
from mirror_spider.errors import UsageError
from mirror_spider.mirror.private_files import check_private_options

#: A heading in the help, and the names of the options under it.
Group = tuple[str, tuple[str, ...]]

MIRROR: Group = ("Mirror", ("to", "endpoint_url", "state", "trust"))
WRITING: Group = ("Mirror", ("wait_lock", "wait_outage", "public_url", "about", "feed_key", "dry_run"))
SCOPE: Group = ("What is kept", ("only", "layout", "category", "since", "ignore"))
NETWORK: Group = ("Crawling", ("allow_host", "rate", "timeout", "contact", "offline"))
CRAWL: Group = (
    "Crawling",
    (
        "source",
        "hints",
        "depth",
        "refresh_after",
        "refresh_max",
        "tolerate",
        "max_time",
        "limit",
        "retry_now",
        "workers",
        "cluster",
    ),
)
LISTS: Group = ("Lists", ("column", "arxiv_metadata", "miss_run", "export"))
OUTPUT: Group = ("Output", ("json", "quiet", "verbose", "log_format"))
METRICS: Group = ("Output", ("metrics_file", "metrics_port"))

REPEATABLE = "You can repeat this option."

#: The help shows these last, whatever their group.
_RARE = {
    *("allow_host", "cluster", "from_start", "hints", "ignore", "layout", "listed_only", "log_format"),
    *("max_withdrawals", "metrics_file", "metrics_port", "miss_run", "no_copy", "timeout", "tolerate"),
    *("upstream_endpoint_url", "upstream_profile", "wait_lock", "wait_outage"),
}
_SHORT_FLAGS = {"quiet": ["-q"], "verbose": ["-v"]}
_KEYWORD = inspect.Parameter.KEYWORD_ONLY
_ConfigFile = Annotated[
    str | None,
    typer.Option(
        "--config",
        metavar="FILE",
        help="Read options from this TOML file. Default: ~/.config/mirror-spider/mirror-spider.toml.",
    ),
]


@dataclass
class Invocation:
    """What `invoke` shares with the command that it runs."""

    #: The settings of the Scrapy project, under `scrapy crawl`.
    project: ProjectSettings | None
    # How to print an error. The flags alone decide until the configuration has been read.
    as_json: bool = False
    verbose: bool = False
    log_format: str = "text"


def own(*names: str) -> Group:
    """The options that belong to one command."""
    return ("Options", names)


def config_from(context: Any) -> Config:
    """The configuration of a parsed command line."""
    params = {name.removesuffix("_"): value for name, value in context.params.items()}
    given = {name: value for name, value in params.items() if name in OPTIONS and value not in (None, (), [])}
    file = params.get("config", os.devnull)
    config = load_config(given, file, OPTIONS.keys() & params.keys())
    if "to" in params:
        check_private_options(config, find_config_file(file))
    return config


def _in_project(config: Config, project: ProjectSettings) -> Config:
    settings = {name: value for name, (value, _priority) in project.items()}
    has_several_processes = config.workers not in (None, 1) or config.cluster
    if settings.get("FEEDS") and has_several_processes:
        raise UsageError(
            "A feed export (-o, -O or FEEDS) needs one process, or each would overwrite the others' items.",
            "Leave out `workers` and `cluster`.",
        )
    trust = settings.get("MIRROR_TRUST", ())
    files = filter(None, trust.split(",")) if isinstance(trust, str) else map(str, trust)
    return config.model_copy(update={"trust": (*config.trust, *files)}).in_project(project)


def taking(*groups: Group, reads_file: bool = True) -> Callable[[Callable[..., int]], Callable[..., None]]:
    """Give a command these options. It is called with their `Config` and its own arguments, and gives an exit code."""

    def decorate(command: Callable[..., int]) -> Callable[..., None]:
        arguments = list(inspect.signature(command).parameters.values())[1:]

        def run(context: typer.Context, **values: Any) -> None:
            config = _configure(context)
            try:
                code = command(config, *(values[argument.name] for argument in arguments))
            except BrokenPipeError:  # Typer would exit 1, which here means a failed check
                code = exit_for_closed_pipe()
            raise typer.Exit(code)

        # Typer learns a command's flags from its signature.
        parameters = [
            inspect.Parameter("context", _KEYWORD, annotation=typer.Context),
            *(argument.replace(kind=_KEYWORD) for argument in arguments),
            *(_parameter(name, heading) for heading, names in groups for name in names),
        ]
        if reads_file:
            parameters.append(inspect.Parameter("config", _KEYWORD, default=None, annotation=_ConfigFile))
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        run.__name__ = command.__name__
        run.__doc__ = command.__doc__
        return run

    return decorate


def _configure(context: typer.Context) -> Config:
    """Read the configuration, and set up logging by it."""
    invocation: Invocation = context.obj
    invocation.as_json = bool(context.params.get("json"))
    invocation.verbose = bool(context.params.get("verbose"))
    if context.params.get("log_format") == "json":
        invocation.log_format = "json"

    config = config_from(context)
    if invocation.project is not None:
        config = _in_project(config, invocation.project)

    invocation.as_json = config.as_json
    invocation.verbose = config.verbose
    invocation.log_format = config.log_format
    set_up_logging(config)
    return config


def _parameter(name: str, heading: str) -> inspect.Parameter:
    field = OPTIONS[name]
    flag = name.replace("_", "-")
    description = field.description
    if field.default:
        description = f"{description} Default: {'on' if field.default is True else field.default}."
    if is_repeatable(name):
        description = f"{description} {REPEATABLE}"
    option = typer.Option(
        f"--{flag}/--no-{flag}" if is_negatable(name) else f"--{flag}",
        *_SHORT_FLAGS.get(name, ()),
        metavar=field.title or "",  # a flag takes no value
        help=description,
        show_default=False,
        rich_help_panel=RARELY_NEEDED if name in _RARE else heading,
    )

    # Values stay text here: `Config` reads them by the same rules as those from a file.
    kind: Any = str
    if field.annotation is bool:
        kind = bool
    elif is_repeatable(name):
        kind = list[str]
    return inspect.Parameter(
        f"{name}_" if iskeyword(name) else name,
        _KEYWORD,
        default=None,  # not given, so the environment and the file decide
        annotation=Annotated[kind | None, option],
    )
