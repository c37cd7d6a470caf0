"""ETag and Last-Modified headers that change only with a document's content."""

import hashlib
import itertools
from dataclasses import replace
from email.utils import formatdate
from typing import Literal

from mirror_spider.simulator.exchange import Reply
from mirror_spider.simulator.registry_clock import START

#: True is both kinds.
Validators = bool | Literal["etag", "last-modified", "both"] | None

# Real time would give two changes within a second the same date. All sites share the count, so one that is
# started again on the same port repeats no date either.
_seconds = itertools.count(int(START.timestamp()))


class ValidatorBook:
    def __init__(self) -> None:
        self._known: dict[str, tuple[str, int]] = {}

    def add_to(self, reply: Reply, path: str, wanted: Validators) -> Reply:
        if not wanted or reply.status != 200:
            return reply
        etag = f'W/"{reply.tag}"' if reply.tag else f'"{hashlib.sha256(reply.body).hexdigest()[:32]}"'
        headers = dict(reply.headers)
        if wanted != "last-modified":
            headers["ETag"] = etag
        if wanted != "etag":
            if path not in self._known or self._known[path][0] != etag:
                self._known[path] = etag, next(_seconds)
            headers["Last-Modified"] = formatdate(self._known[path][1], usegmt=True)
        return replace(reply, headers=headers)
