"""The lists that a mirror keeps current.

1. A category is public. `mirror.json` names it, so it outlives the state folder and reaches followers.
2. Any other list is private. Its location and ids are in the ledger alone, and `run/other_state.py` notices their loss.
3. A saved location holds no credentials. What can be read only once, such as a pipe, is not saved.
"""

import os
import re
from contextlib import suppress
from dataclasses import replace

from mirror_spider.arxiv.sets import ArxivSet
from mirror_spider.errors import UsageError
from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.list_members import SavedList
from mirror_spider.lists.cells import Trust, parse_cell
from mirror_spider.lists.entries import Category
from mirror_spider.mirror.descriptor import DESCRIPTOR_IN_LEDGER, Descriptor, PublicList
from mirror_spider.mirror.locked_mirror import LockedMirror
from mirror_spider.pith import BadIdentifier
from mirror_spider.store.layout import DESCRIPTOR
from mirror_spider.text import redact
from mirror_spider.urls import is_http, split_credentials

#: These name a process's own open files, even where one is a regular file.
_OPEN_FILES = ("/dev/stdin", "/dev/fd/", "/proc/")


def category_in(location: str) -> ArxivSet | None:
    """The category that a list's location names, as the reader of lists takes it."""
    if not os.path.lexists(location):
        with suppress(BadIdentifier, UsageError):
            (entry,) = parse_cell(location, location, Trust.LINE)
            if isinstance(entry, Category):
                return ArxivSet.named(entry.name)
    return None


def refuse_wrong_category(location: str) -> None:
    """For `cs.DL` without its prefix, and for `arxiv:` with a name that arXiv does not have."""
    if os.path.lexists(location):
        return
    meant = category_in(f"arxiv:{location}")
    if meant:
        raise UsageError(
            f"There is no file {location!r}.",
            f"For the category, write {meant.as_list}, as in `sync --list {meant.as_list}`.",
        )
    if re.fullmatch(r"(?i)arxiv:[a-z.-]+", location):
        ArxivSet.named(location.partition(":")[2])


def name_of(location: str) -> str:
    """The one spelling under which a list is saved, shown and forgotten."""
    if os.path.lexists(location):
        # A link is kept as it is, since it may be pointed at a newer file.
        path = os.path.abspath(location)
        return path if os.path.realpath(path) == os.path.realpath(location) else os.path.realpath(location)
    if is_http(location):
        with suppress(ValueError):
            location = split_credentials(location)[0]
        return redact(location)
    category = category_in(location)
    return category.as_list if category else location


def can_be_saved(location: str) -> bool:
    name = name_of(location)
    if location == "-" or name.startswith(_OPEN_FILES):
        return False
    is_text = name.encode(errors="replace").decode() == name
    return is_text and (os.path.isfile(location) or not os.path.lexists(location))


def saved_lists(descriptor: Descriptor, ledger: Ledger) -> dict[str, SavedList]:
    """By name. For categories the store decides, and the ledger adds what it knows of them."""
    in_ledger = ledger.lists.saved()
    public = {
        entry.name: replace(in_ledger.get(entry.name, SavedList(entry.name)), depth=entry.depth)
        for entry in descriptor.lists
    }
    return public | {name: saved for name, saved in in_ledger.items() if not category_in(name)}


def publish_categories(mirror: LockedMirror, categories: list[PublicList]) -> None:
    descriptor = mirror.descriptor.changed(lists=tuple(categories))
    if descriptor != mirror.descriptor:
        mirror.ledger.set(DESCRIPTOR_IN_LEDGER, descriptor)
        mirror.store.put(DESCRIPTOR, descriptor.encode())
        mirror.descriptor = descriptor
        mirror.feed.lists = descriptor.depths
