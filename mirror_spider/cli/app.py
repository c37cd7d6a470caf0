"""The commands. Each one parses its arguments, calls its work, and prints the result through `printing`.

A command imports its work only when it runs, so that `--help` and `verify` start quickly.
"""

import io
import os
import sys
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import typer

from mirror_spider import __version__
from mirror_spider.cli.help import PlainHelpCommand
from mirror_spider.cli.logs import log, set_up_logging
from mirror_spider.cli.options import (
    CRAWL,
    LISTS,
    METRICS,
    MIRROR,
    NETWORK,
    OUTPUT,
    SCOPE,
    WRITING,
    Invocation,
    own,
    taking,
)
from mirror_spider.cli.printing import is_for_people, print_json, print_result, say
from mirror_spider.cli.reading import SEED_HELP, add_reading_commands
from mirror_spider.cli.running import run_and_report
from mirror_spider.cli.views import check_lines, key_lines, serving_lines, status_lines, verdict_lines
from mirror_spider.config import Config, ProjectSettings
from mirror_spider.errors import Exit, UsageError
from mirror_spider.run.context import to_mirror_error
from mirror_spider.text import duration, printable
from mirror_spider.workers.garbage import collect_garbage_less_often

F = TypeVar("F", bound=Callable[..., Any])


class _App(typer.Typer):
    def command(self, name: str | None = None, **options: Any) -> Callable[[F], F]:
        return super().command(name, cls=PlainHelpCommand, **options)


app = _App(
    help="A verifying mirror for Pith. Try `mirror-spider demo`.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_CRAWLING = (MIRROR, WRITING, SCOPE, CRAWL, NETWORK, OUTPUT, METRICS)
Seeds = Annotated[list[str], typer.Argument(metavar="SEED", help=f"{SEED_HELP}.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        say(f"mirror-spider {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", metavar="", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
@taking(
    own("list", "upstream", "upstream_key", "upstream_endpoint_url", "upstream_profile", "new"),
    ("Lists", ("column", "arxiv_metadata")),
    MIRROR,
    ("Mirror", ("public_url", "about", "feed_key", "wait_lock", "wait_outage")),
    SCOPE,
    ("Crawling", ("source", "hints", "depth", "refresh_after", "refresh_max", "max_time", "workers")),
    ("Crawling", ("allow_host", "rate", "timeout", "contact", "tolerate")),
    OUTPUT,
    reads_file=False,
)
def init(
    config: Config, file: Annotated[str, typer.Argument(metavar="FILE", help="The new configuration file.")]
) -> int:
    """Write a configuration file with these options. With --feed-key, also create a key pair."""
    from mirror_spider.cli.init import init, initialised_lines

    print_result(config, init(config, file), initialised_lines)
    return Exit.GOOD


@app.command()
@taking(own("list", "forget_list", "listed_only", "new"), LISTS, *_CRAWLING)
def sync(
    config: Config,
    seeds: Annotated[
        list[str] | None,
        typer.Argument(metavar="SEED", help=f"{SEED_HELP}; or a file or folder of documents."),
    ] = None,
) -> int:
    """Fetch the seeds, keep the saved lists current, and refresh what is due."""
    from mirror_spider.sync.sync import sync

    return run_and_report("sync", config, lambda context: sync(context, seeds or []))


@app.command()
@taking(LISTS, *_CRAWLING)
def backfill(
    config: Config,
    lists: Annotated[
        list[str],
        typer.Argument(
            metavar="LIST",
            help="A file, a URL, - for standard input, or a category, month or range such as arxiv:2412.",
        ),
    ],
) -> int:
    """Fetch the papers of a long list that are not held. To go on after a stop, run it again."""
    from mirror_spider.sync.sync import backfill

    return run_and_report("backfill", config, lambda context: backfill(context, lists))


@app.command()
@taking(
    own(
        "upstream",
        "max_age",
        "apply_withdrawals",
        "max_withdrawals",
        "from_start",
        "upstream_endpoint_url",
        "upstream_profile",
        "upstream_key",
    ),
    *_CRAWLING,
)
def follow(
    config: Config,
    address: Annotated[
        str | None,
        typer.Argument(
            metavar="UPSTREAM",
            help="A mirror's URL, folder or s3:// address. Default: the option `upstream`.",
        ),
    ] = None,
) -> int:
    """Copy another mirror, and verify what it gives. Later runs copy only what is new."""
    from mirror_spider.follow.follow import follow

    upstream = address or config.upstream
    if upstream is None:
        raise UsageError(
            "`follow` needs an UPSTREAM.", "Give it, or set `upstream` in the configuration file."
        )
    return run_and_report("follow", config, lambda context: follow(context, upstream))


@app.command()
@taking(own("trust", "upstream_key"), NETWORK, OUTPUT)
def verify(
    config: Config,
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT", help="A document, snapshot, bag, folder or URL, or - for standard input."
        ),
    ],
) -> int:
    """Verify documents, snapshots and bags. Nothing is stored.

    In a folder, every file is checked except a mirror's pages and working files. A document in a mirror or at a Pith
    URL must be the one that its path names.
    """
    from mirror_spider.audit.verify import verify_inputs

    valid = 0
    invalid = 0
    for verdict in verify_inputs(config.for_reading(), inputs):
        if verdict.is_valid:
            valid += 1
        else:
            invalid += 1
        print_result(config, verdict, verdict_lines, even_if_quiet=not verdict.is_valid)
    if valid + invalid > 1 and is_for_people(config) and not config.quiet:
        say(f"{valid:,} valid, {invalid:,} invalid.")
    return Exit.FAILURES if invalid else Exit.GOOD


@app.command()
@taking(own("fixity", "repair", "sample"), MIRROR, WRITING, CRAWL, NETWORK, OUTPUT, METRICS)
def audit(config: Config) -> int:
    """Verify everything in the store again."""
    from mirror_spider.audit.audit import audit

    return run_and_report("audit", config, audit)


@app.command()
@taking(own("max_age", "export", "rate", "refresh_after"), MIRROR, OUTPUT)
def status(config: Config) -> int:
    """Show the saved lists, what is held, due and failing, the sources' health, and recent runs."""
    from mirror_spider.run.status import status

    result = status(config)
    print_result(config, result, status_lines)
    unknown = result.unknown_counts()
    for message in unknown:
        log.error("%s", message)
    if not result.too_old:
        return Exit.FAILURES if unknown else Exit.GOOD
    age = result.overview.current_as_of_age
    if age is None:
        log.error("There has been no good run.")
    elif age - (result.overview.last_good_run_age or 0) > 1:
        log.error("The last good run of the primary that this mirror depends on was %s ago.", duration(age))
    else:
        log.error("The last good run was %s ago.", duration(age))
    return Exit.FAILURES


add_reading_commands(app)


@app.command()
@taking(own("reason", "no_copy"), MIRROR, WRITING, OUTPUT)
def withdraw(config: Config, seeds: Seeds) -> int:
    """Remove a record from this mirror and its followers, and keep it out. An arXiv id covers every version."""
    from mirror_spider.withdraw.withdraw import withdraw

    return run_and_report("withdraw", config, lambda context: withdraw(context, seeds))


@app.command()
@taking(own("no_copy"), MIRROR, WRITING, OUTPUT)
def restore(config: Config, seeds: Seeds) -> int:
    """Undo a withdrawal."""
    from mirror_spider.withdraw.restore import restore

    return run_and_report("restore", config, lambda context: restore(context, seeds))


@app.command()
@taking(own("category", "since", "only"), MIRROR, WRITING, OUTPUT)
def prune(
    config: Config,
    # It is not in `Config`, so that no file or variable can turn a count into a removal.
    yes: Annotated[
        bool, typer.Option("--yes", help="Remove the documents. Without this, they are only counted.")
    ] = False,
) -> int:
    """Count what is held outside the scope, or remove it."""
    from mirror_spider.withdraw.prune import prune

    return run_and_report("prune", config, lambda context: prune(context, yes=yes))


@app.command()
@taking(MIRROR, OUTPUT)
def keys(config: Config) -> int:
    """List the trusted keys."""
    from mirror_spider.mirror.trust import list_keys

    print_result(config, list_keys(config.trust), key_lines, even_if_quiet=True)
    return Exit.GOOD


@app.command()
@taking(
    own("source", "list", "category", "arxiv_metadata", "public_url", "feed_key", "cluster", "metrics_file"),
    own("upstream", "upstream_key", "upstream_endpoint_url", "upstream_profile"),
    MIRROR,
    NETWORK,
    OUTPUT,
)
def check(config: Config) -> int:
    """Test the store, the sources and the rest of a configuration."""
    from mirror_spider.check.check import ConfigurationCheck
    from mirror_spider.check.check_result import CheckReport

    results = []
    for result in ConfigurationCheck(config).run():
        results.append(result)
        if is_for_people(config):
            print_result(config, result, check_lines, even_if_quiet=result.has_failed)
    report = CheckReport.of(results)
    print_result(config, report, lambda _: ())  # people have already seen each line
    return report.exit_code


@app.command()
@taking(own("host", "port"), MIRROR, OUTPUT)
def serve(config: Config) -> int:
    """Serve the mirror read-only over HTTP."""
    from mirror_spider.store.connect import open_store
    from mirror_spider.web.server import Serving, run_server

    store = open_store(config.to, endpoint_url=config.endpoint_url)
    signal_number = run_server(
        store, config, lambda url: print_result(config, Serving(store.address, url), serving_lines)
    )
    return 128 + signal_number


@app.command()
def demo(
    to: Annotated[
        str, typer.Option("--to", metavar="FOLDER", help="Where to put the demo's mirror.")
    ] = "demo-mirror",
) -> None:
    """Mirror a simulated Pith on this machine. Nothing is fetched from the internet.

    The demo creates three folders, whose names begin with --to. It replaces those of an earlier demo, and ignores
    your configuration.
    """
    from mirror_spider.cli.demo import run_demo

    raise typer.Exit(run_demo(to, invoke, say))


def invoke(arguments: list[str], project: ProjectSettings | None = None) -> int:
    """Run a command line, and give its exit code. No error escapes as a traceback."""
    invocation = Invocation(project)
    try:
        app(arguments, prog_name="mirror-spider", obj=invocation)
    except SystemExit as end:
        return int(end.code or 0)
    except Exception as error:
        failure = to_mirror_error(error)
        set_up_logging(Config.model_validate({"log_format": invocation.log_format}))
        log.error("%s", failure, exc_info=invocation.verbose)
        if invocation.as_json:
            print_json({"exit_code": failure.exit_code, "error": printable(str(failure))})
        return failure.exit_code
    return Exit.GOOD


def main() -> None:
    # A worker process starts as `python -c`, which would otherwise import modules from the working folder.
    os.environ["PYTHONSAFEPATH"] = "1"
    collect_garbage_less_often()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # cron often runs with an ASCII locale, and a title must not end a run there.
            stream.reconfigure(errors="backslashreplace", line_buffering=True)
    sys.exit(invoke(sys.argv[1:]))
