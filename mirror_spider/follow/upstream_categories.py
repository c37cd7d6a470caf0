"""Taking over the categories that an upstream keeps, so that this mirror can take its place."""

from contextlib import suppress

from pydantic import ValidationError

from mirror_spider.feed.format import Head
from mirror_spider.ledger.meta import MetaKey
from mirror_spider.mirror.descriptor import PublicList
from mirror_spider.mirror.saved_lists import category_in, name_of, publish_categories
from mirror_spider.run.writing import Run

#: The categories in the last head of an upstream.
_SEEN = MetaKey[list[PublicList]]("upstream_categories", list[PublicList], "[]")
#: No more are taken from one head. arXiv has fewer than 200.
_MOST = 500


def take_upstream_categories(run: Run, upstream: str, head: Head) -> None:
    """Only the upstream's changes are taken, so what this mirror's operator has added or forgotten stays so."""
    offered = []
    for name, depth in list((head.lists or {}).items())[:_MOST]:
        if category_in(name) and name_of(name) == name:
            with suppress(ValidationError):
                offered.append(PublicList(name=name, depth=depth))
    seen = run.ledger.get(_SEEN.of(upstream))
    own = run.ledger.lists.saved()
    kept = {
        entry.name: entry
        for entry in run.mirror.descriptor.lists
        if entry.name in own or entry in offered or entry not in seen
    }
    for entry in offered:
        if entry not in seen:
            kept.setdefault(entry.name, entry)
    publish_categories(run.mirror, list(kept.values()))
    run.ledger.set(_SEEN.of(upstream), offered)
