"""`scrapy crawl`. The mirror's spiders run as the `mirror-spider` command runs them; all others as Scrapy does.

Scrapy's own command would start ours with no lock and no ledger, and exit 0 whatever happened.
"""

import argparse

from pydantic import TypeAdapter, ValidationError
from scrapy.commands import crawl
from scrapy.exceptions import UsageError
from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings

from mirror_spider import errors
from mirror_spider.addon import MirrorAddon
from mirror_spider.cli.app import invoke
from mirror_spider.config import OPTIONS, ProjectSettings, is_negatable, is_repeatable
from mirror_spider.spiders import SPIDERS

_ARGUMENTS = ("seed", "seeds", "lists", "upstream")


class CrawlCommand(crawl.Command):
    def long_desc(self) -> str:
        return (
            "Run a spider. For sync, backfill and follow, -a gives seeds, lists or upstream (separated by commas),"
            " or any option of the mirror-spider command, as in -a depth=1."
        )

    def process_options(self, args: list[str], opts: argparse.Namespace) -> None:
        self._pairs = list(opts.spargs)  # Scrapy would keep only the last of a repeated option
        self._is_ours = bool(args) and args[0] in SPIDERS
        if self._is_ours:
            self.requires_crawler_process, opts.spargs = False, []
        super().process_options(args, opts)

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        if not self._is_ours:
            super().run(args, opts)
            return
        assert self.settings is not None
        try:
            MirrorAddon().update_settings(self.settings.copy())  # before the mirror is touched
        except errors.UsageError as error:
            raise UsageError(str(error), print_help=False) from None
        except (ImportError, NameError, ValueError) as error:
            raise UsageError(f"The project's settings cannot be used: {error}.", print_help=False) from None
        arguments = list(args)
        for pair in self._pairs:
            name, equals, value = pair.partition("=")
            value = value if equals else "yes"
            arguments += _as_arguments(name.replace("-", "_"), value)
        self.exitcode = invoke(arguments, _changed(self.settings))


def _changed(settings: BaseSettings) -> ProjectSettings:
    priorities = {name: settings.getpriority(name) or 0 for name in settings}
    return {
        str(name): (
            dict(settings[name]) if isinstance(settings[name], BaseSettings) else settings[name],
            priority,
        )
        for name, priority in priorities.items()
        if priority > SETTINGS_PRIORITIES["default"]
    }


def _as_arguments(name: str, value: str) -> list[str]:
    if name in _ARGUMENTS:
        return value.split(",")
    flag = "--" + name.replace("_", "-")
    if name in OPTIONS and OPTIONS[name].annotation is bool:
        try:
            is_on = TypeAdapter(bool).validate_python(value)
        except ValidationError:
            raise UsageError(f"-a {name} takes yes or no.", print_help=False) from None
        if is_on:
            return [flag]
        return [f"--no-{flag[2:]}"] if is_negatable(name) else []
    items = value.split(",") if name in OPTIONS and is_repeatable(name) else [value]
    return [f"{flag}={item}" for item in items]
