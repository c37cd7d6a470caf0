"""The first pipeline: no document passes unless it verifies."""

import hashlib
from datetime import UTC, datetime
from typing import Any, Self

from scrapy.crawler import Crawler
from scrapy.exceptions import DropItem

from mirror_spider.items import DocumentItem
from mirror_spider.mirror.open_mirror import expected
from mirror_spider.mirror.trust import load_keys
from mirror_spider.pith import ArxivId, Keyring, Kind, Reason, Rejected, verify
from mirror_spider.pith.documents import full_number_of


class WrongPaper(Rejected):
    """The bundle is sound, but the resolver that led to it was wrong."""

    def __init__(self, found: ArxivId | None) -> None:
        super().__init__(Reason.WRONG_RECORD, f"it is the bundle of {found}")
        self.found = found


class InvalidDocument(DropItem):
    def __init__(self, rejection: Rejected) -> None:
        super().__init__(f"{rejection.reason}: {rejection.detail}")
        self.reason = str(rejection.reason)
        self.rejection = rejection


class VerifyPipeline:
    """Trusts Pith's key and those in the files that MIRROR_TRUST lists. Items of other types pass untouched."""

    def __init__(self, keys: Keyring) -> None:
        self._keys = keys

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        # The mirror's own spiders bring their keys, since a worker's machine may not have the files.
        keys = getattr(crawler.spider, "trusted_keys", None)
        return cls(keys or load_keys(map(str, crawler.settings.getlist("MIRROR_TRUST"))))

    def process_item(self, item: Any) -> Any:
        if not isinstance(item, DocumentItem):
            return item
        kind = Kind(item.kind) if item.kind else None
        expect = expected(kind, item.name) if kind and item.name else item.name
        try:
            document = verify(
                item.body, self._keys, now=datetime.now(UTC), kind=kind, expect=expect, from_network=True
            )
        except Rejected as rejection:
            raise InvalidDocument(rejection) from None
        if (paper := item.expectation.paper) and not paper.covers(document.arxiv):
            raise InvalidDocument(WrongPaper(document.arxiv))
        item.document, item.kind, item.name = document, str(document.kind), document.name
        item.sha256 = hashlib.sha256(document.raw).hexdigest()
        item.pith_number = full_number_of(document)
        item.arxiv = str(document.arxiv) if document.arxiv else None
        return item
