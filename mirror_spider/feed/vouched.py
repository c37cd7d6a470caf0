"""Whether a signed feed lists a document that came by itself, outside any pack."""

import hashlib

from mirror_spider.feed import format as feed
from mirror_spider.feed.format import FeedError, Head, PackRef, ReadKey
from mirror_spider.feed.reader import FeedReader
from mirror_spider.pith import Kind


class SignedFeed:
    """Reads indexes from the newest on, each once, and only as far back as it must."""

    def __init__(self, head: Head, read: ReadKey) -> None:
        """The follower has checked the head's signature."""
        self.head = head
        self._read = read
        self._packs: list[PackRef] | None = None
        # Each index as one string of digests, since a set of millions would take ten times the memory.
        self._digests: dict[PackRef, bytes] = {}

    def lists(self, kind: Kind, body: bytes) -> bool:
        """Raises `FeedError` if the catalogue cannot be used."""
        if self._packs is None:
            self._packs = FeedReader(self.head, self._read).packs()
        digest = hashlib.sha256(body).digest()
        return any(digest in self._digests_of(pack) for pack in reversed(self._packs) if pack.kind == kind)

    def _digests_of(self, pack: PackRef) -> bytes:
        if pack not in self._digests:
            try:
                entries = feed.read_index(pack, self._read)
            except FeedError:
                entries = ()  # it vouches for nothing
            self._digests[pack] = bytes.fromhex(
                "".join(entry.sha256 for entry in entries if not entry.replaced)
            )
        return self._digests[pack]
