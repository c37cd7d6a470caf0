"""Which command takes which options. The flags are made from `Config`, so that each is described once."""

import inspect
from collections.abc import Callable
from keyword import iskeyword
from typing import Annotated, Any

import typer

from mirror_spider.cli.logs import set_up_logging
from mirror_spider.cli.printing import exit_for_closed_pipe
from mirror_spider.config import OPTIONS, Config, ProjectSettings, is_negatable, is_repeatable, load_config
from mirror_spider.errors import UsageError

Group = tuple[str, tuple[str, ...]]

MIRROR: Group = ("Mirror", ("to", "endpoint_url", "state", "trust"))
WRITING: Group = ("Mirror", ("wait_lock", "wait_outage", "public_url", "feed_key", "dry_run"))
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

_SHORT_FLAGS = {"quiet": ["-q"], "verbose": ["-v"]}


def own(*names: str) -> Group:
    return ("Options", names)


def config_from(context: Any) -> Config:
    """The configuration of a parsed command line."""
    params = {name.removesuffix("_"): value for name, value in context.params.items()}
    given = {name: value for name, value in params.items() if name in OPTIONS and value not in (None, (), [])}
    return load_config(given, params.get("config"), OPTIONS.keys() & params.keys())


def _in_project(config: Config, project: ProjectSettings) -> Config:
    if project.get("FEEDS", ({}, 0))[0] and (config.workers > 1 or config.cluster):
        raise UsageError(
            "A feed export (-o, -O or FEEDS) needs one process, or each would overwrite the others' items.",
            "Leave out `workers` and `cluster`.",
        )
    trust = project.get("MIRROR_TRUST", ((), 0))[0]
    files = filter(None, trust.split(",")) if isinstance(trust, str) else map(str, trust)
    return config.model_copy(update={"trust": (*config.trust, *files)}).in_project(project)


def taking(*groups: Group) -> Callable[[Callable[..., int]], Callable[..., None]]:
    """Give a command these options. It is called with their `Config` and its own arguments, and gives an exit code."""

    def decorate(command: Callable[..., int]) -> Callable[..., None]:
        arguments = list(inspect.signature(command).parameters.values())[1:]

        def run(context: typer.Context, **values: Any) -> None:
            # How to print an error: by the flags alone until the configuration has been read.
            context.obj.update({name: values.get(name) for name in ("json", "verbose", "log_format")})
            config = config_from(context)
            if (project := context.obj["project"]) is not None:
                config = _in_project(config, project)
            context.obj.update(json=config.as_json, verbose=config.verbose, log_format=config.log_format)
            set_up_logging(config)
            try:
                code = command(config, *(values[argument.name] for argument in arguments))
            except BrokenPipeError:  # Typer would exit 1, which here means a failed check
                code = exit_for_closed_pipe()
            raise typer.Exit(code)

        keyword = inspect.Parameter.KEYWORD_ONLY
        file_option = typer.Option(
            "--config", metavar="FILE", help="A TOML file of options. Default: mirror-spider.toml."
        )
        parameters = [
            inspect.Parameter("context", keyword, annotation=typer.Context),
            *(argument.replace(kind=keyword) for argument in arguments),
            *(_parameter(name, panel) for panel, names in groups for name in names),
            inspect.Parameter("config", keyword, default=None, annotation=Annotated[str | None, file_option]),
        ]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        run.__name__, run.__doc__ = command.__name__, command.__doc__
        return run

    return decorate


def _parameter(name: str, panel: str) -> inspect.Parameter:
    field = OPTIONS[name]
    is_flag = field.annotation is bool
    flag = name.replace("_", "-")
    default = ("on" if is_flag else field.default) if field.default else None
    option = typer.Option(
        f"--{flag}/--no-{flag}" if is_negatable(name) else f"--{flag}",
        *_SHORT_FLAGS.get(name, ()),
        metavar=field.title or "",  # a flag takes no value
        help=f"{field.description}" + (f" Default: {default}." if default else ""),
        show_default=False,
        rich_help_panel=panel,
    )
    # Values stay text here: `Config` reads them by the same rules as those from a file.
    kind: Any = bool | None if is_flag else list[str] | None if is_repeatable(name) else str | None
    return inspect.Parameter(
        name + "_" * iskeyword(name),
        inspect.Parameter.KEYWORD_ONLY,
        default=None,  # not given, so the environment and the file decide
        annotation=Annotated[kind, option],
    )
