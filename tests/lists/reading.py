"""Read a list from memory, and say briefly what came of it."""

import io
from contextlib import nullcontext

from mirror_spider.errors import MirrorError
from mirror_spider.limits import Limits
from mirror_spider.lists.entries import Category, Month, OutOfScope, Unreadable
from mirror_spider.lists.lists import read_rows
from mirror_spider.seeds import ShortNumber

ID = "DSN7CWMLJYUVK2HBKYVACSSFO5"
A, B, C = "2401.00001", "0704.0010", "hep-th/9802116"
OUT, BAD = "out of scope", "unreadable"
URL = "http://lists.invalid/list"


class Site:
    """Stands in for the downloader, and remembers what it was asked."""

    def __init__(self, bodies):
        self.bodies = bodies
        self.asked = []

    def __call__(self, url, parent):
        self.asked.append((url, parent))
        if url not in self.bodies:
            raise MirrorError("The server answered 404.")
        body = self.bodies[url]
        return nullcontext(io.BytesIO(body.encode() if isinstance(body, str) else body))


def read_list(location, **options):
    for row in read_rows(location, **options):
        yield from row.entries


def entries(body, column=None, **limits):
    return list(read_list(URL, column=column, download=Site({URL: body}), limits=Limits(**limits)))


def rows(body, column=None):
    return list(read_rows(URL, column=column, download=Site({URL: body})))


def read(body, column=None):
    return brief(entries(body, column))


def brief(found):
    return [_brief(entry) for entry in found]


def _brief(entry):
    if isinstance(entry, OutOfScope | Unreadable):
        return OUT if isinstance(entry, OutOfScope) else BAD
    if isinstance(entry, Month | Category):
        return entry
    return entry.seed if isinstance(entry.seed, ShortNumber) else entry.seed.target.removeprefix("arxiv:")
