"""Running a command that ends in a report."""

import logging
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial

from mirror_spider.cli.logs import log, showing_progress
from mirror_spider.cli.printing import print_result
from mirror_spider.cli.summaries import report_lines
from mirror_spider.config import Config
from mirror_spider.errors import Exit, MirrorError
from mirror_spider.run.context import Context
from mirror_spider.run.offered_key import leave_offered_keys
from mirror_spider.run.report import Report

_FAILURES_SHOWN = 10


def run_and_report(command: str, config: Config, work: Callable[[Context], None]) -> int:
    context = Context.begin(command, config)
    context.stop.listen()
    with showing_progress(config) as context.progress:
        if (config.metrics_file or config.metrics_port) and not config.dry_run:
            report = _carry_out_with_metrics(context, work)
        else:
            report = context.carry_out(work)

    leave_offered_keys(report)

    with redirect_stdout(sys.stderr if _exports_to_stdout(config) else sys.stdout):
        view = partial(report_lines, dry_run=config.dry_run)
        print_result(config, report, view, even_if_quiet=report.exit_code != Exit.GOOD)
    if config.log_format == "json":
        level = logging.ERROR if report.exit_code else logging.INFO
        log.log(level, "The run ended with exit code %d.", report.exit_code, extra={"run": report.summary()})
    for message in _errors(report):
        log.error("%s", message)
    return report.exit_code


def _exports_to_stdout(config: Config) -> bool:
    """Whether Scrapy writes its items there, as with `scrapy crawl -o -:json`. The report must not mix with them."""
    if config.project is None or "FEEDS" not in config.project:
        return False
    feeds, _priority = config.project["FEEDS"]
    return "stdout:" in feeds


def _errors(report: Report) -> list[str]:
    if report.error:
        return [str(report.error)]
    causes = report.causes_of_failure
    if len(causes) > _FAILURES_SHOWN:
        # The last cause is always shown, because it may be the total.
        first = causes[: _FAILURES_SHOWN - 2]
        causes = [*first, f"({len(causes) - len(first) - 1:,} more.)", causes[-1]]
    return causes + [alarm.message for alarm in report.alarms.values()]


def _carry_out_with_metrics(context: Context, work: Callable[[Context], None]) -> Report:
    from mirror_spider.run.monitor import Monitor  # most runs do not need its library

    monitor = context.progress = Monitor(context)

    def monitored(context: Context) -> None:
        monitor.start()
        work(context)

    report = context.carry_out(monitored)
    try:
        monitor.finish()
    except MirrorError as error:
        if report.exit_code == Exit.GOOD:
            report.error = error
        else:
            log.error("%s", error)
    return report
