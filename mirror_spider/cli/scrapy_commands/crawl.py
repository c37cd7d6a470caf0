"""`scrapy crawl`, by way of the same run as the `mirror-spider` command.

Scrapy's own command would start a spider with no lock and no ledger, and exit 0 whatever happened.
"""

import argparse

from scrapy.commands import ScrapyCommand
from scrapy.exceptions import UsageError

from mirror_spider.cli.app import invoke
from mirror_spider.config import OPTIONS, is_repeatable

_SPIDERS = ("sync", "backfill", "follow")
_ARGUMENTS = ("seed", "seeds", "lists", "upstream")


class Command(ScrapyCommand):
    requires_project = True
    requires_crawler_process = False

    def syntax(self) -> str:
        return "sync|backfill|follow [-a NAME=VALUE]..."

    def short_desc(self) -> str:
        return "Run a spider, with the guards and exit codes of the mirror-spider command"

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        about = (
            "seeds, lists or upstream (separated by commas), or any option of the command, as in -a depth=1"
        )
        parser.add_argument("-a", dest="pairs", action="append", default=[], metavar="NAME=VALUE", help=about)

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        if not args or args[0] not in _SPIDERS:
            raise UsageError
        if opts.set:
            raise UsageError(
                "-s could switch a guard off. Give options with -a NAME=VALUE.", print_help=False
            )
        arguments = list(args)
        for pair in opts.pairs:
            name, _, value = pair.partition("=")
            arguments += _as_arguments(name.replace("-", "_"), value)
        self.exitcode = invoke(arguments)


def _as_arguments(name: str, value: str) -> list[str]:
    if name in _ARGUMENTS:
        return value.split(",")
    flag = "--" + name.replace("_", "-")
    if name in OPTIONS and OPTIONS[name].annotation is bool:
        return [] if value.lower() in ("0", "false", "no") else [flag]
    return [
        f"{flag}={item}"
        for item in (value.split(",") if name in OPTIONS and is_repeatable(name) else [value])
    ]
