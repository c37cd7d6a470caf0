"""Dividing the list of packs between the head and the catalogue. No I/O happens here."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from mirror_spider.feed.format import PackRef, Page, PageRef, pin
from mirror_spider.limits import Limits


def divide(
    packs: Iterable[PackRef], catalogue: Sequence[PageRef], limits: Limits
) -> tuple[tuple[PackRef, ...], dict[PageRef, bytes]]:
    """The newest packs, for the head, and the older ones on pages that change only when those packs do."""
    ordered = sorted(packs, key=lambda pack: pack.last_serial)
    boundary = max((page.last_serial for page in catalogue), default=-1)
    if sum(pack.last_serial > boundary for pack in ordered) > limits.packs_in_head:
        boundary = ordered[-limits.packs_in_head // 2].last_serial
    older = defaultdict(list)
    for pack in ordered:
        if pack.last_serial <= boundary:
            older[pack.last_serial // limits.serials_per_catalogue_page].append(pack)
    pages = {}
    for listed in older.values():
        body = Page(packs=tuple(listed)).encode()
        pages[PageRef(**pin(body).model_dump(), last_serial=listed[-1].last_serial)] = body
    return tuple(pack for pack in ordered if pack.last_serial > boundary), pages
