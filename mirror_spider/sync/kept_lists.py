"""What `--list` and `--forget-list` do to the saved lists, and which of those a `sync` reads.

A list that the run names, by a flag, the environment or the configuration file, is saved with the run's `--column`,
`--depth` and `--arxiv-metadata`. Every other saved list is read with the settings that it was saved with.
"""

import os
import time
from collections.abc import Callable
from dataclasses import replace

from mirror_spider.errors import UsageError
from mirror_spider.ledger.database import Ledger
from mirror_spider.mirror.descriptor import Descriptor, PublicList
from mirror_spider.mirror.saved_lists import category_in, name_of, publish_categories, saved_lists
from mirror_spider.run.context import Context
from mirror_spider.run.other_state import ALL_LISTS, LOST_LISTS
from mirror_spider.run.writing import Run
from mirror_spider.sync.list_table import ListTable


def _spellings(location: str) -> set[str]:
    """A file that is gone no longer shows that its name is a path."""
    return {name_of(location), os.path.abspath(location)}


class KeptLists:
    def __init__(self, context: Context, descriptor: Descriptor, ledger: Ledger, table: ListTable) -> None:
        """`table` has the lists that the run names. This writes nothing."""
        self._context = context
        self._ledger = ledger
        self._table = table
        self._before = saved_lists(descriptor, ledger)
        self._named = {part.settings.name: part.settings for part in table.parts if part.is_saved}
        self.names_to_forget = {name for given in context.config.forget_list for name in _spellings(given)}
        forgotten = self._before.keys() if ALL_LISTS in self.names_to_forget else self.names_to_forget
        self._forgotten = (self._before.keys() & forgotten) - self._named.keys()

    def refuse_unknown(self, is_saved_elsewhere: Callable[[str], bool]) -> None:
        """A mistyped name must not pass for done."""
        known = {ALL_LISTS, LOST_LISTS, *self._before}
        for given in self._context.config.forget_list:
            if not any(name in known or is_saved_elsewhere(name) for name in _spellings(given)):
                raise UsageError(
                    f"{given} is not a saved list.", "`status` shows the names of the saved lists."
                )

    def save(self, run: Run) -> None:
        kept = {name: saved for name, saved in self._before.items() if name not in self._forgotten}
        for name, named in self._named.items():
            earlier = kept.get(name, named)
            if (earlier.column, earlier.depth) != (named.column, named.depth):
                column = f"--column {named.column}" if named.column else "no --column"
                run.report.note(f"The list {name} is now saved with --depth {named.depth} and {column}.")
            kept[name] = replace(
                named, months=earlier.months, categories=earlier.categories, read_at=earlier.read_at
            )
        with run.ledger.transaction():
            for name in run.ledger.lists.saved().keys() - kept.keys():
                run.ledger.lists.forget(name)
            for saved in kept.values():
                run.ledger.lists.save(saved)
        categories = [PublicList(name=name, depth=kept[name].depth) for name in kept if category_in(name)]
        publish_categories(run.mirror, categories)
        run.report.details.saved_lists = [name for name in self._named if name not in self._before] or None
        run.report.details.forgotten_lists = sorted(self._forgotten) or None

    def read_others(self) -> None:
        """Add the saved lists that the run does not name to the table."""
        config = self._context.config
        if config.listed_only or config.offline:
            return
        left_out = self._forgotten.union(self._named)
        others = [saved for name, saved in self._before.items() if name not in left_out]
        self._table.read_saved(others, self._ledger.lists.targets)

    def save_targets(self) -> None:
        """Call this once the targets are queued, so that `status` can say what has become of each."""
        if self._context.stop.requested() and not self._table.is_whole:
            return
        saved = self._ledger.lists.saved()
        for part in self._table.parts:
            is_half_listed = part.categories and not self._table.is_whole
            if not part.is_saved or is_half_listed:
                continue
            name = part.settings.name
            read = replace(saved[name], months=tuple(part.months), categories=tuple(part.categories))
            with self._ledger.transaction():
                self._ledger.lists.save(replace(read, read_at=time.time()) if part.is_current else read)
                self._ledger.lists.replace_targets(name, self._table.targets_of(part))
