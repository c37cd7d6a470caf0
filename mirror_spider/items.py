"""The item that travels through the pipelines."""

from dataclasses import dataclass, field

from mirror_spider.ledger.rows import Fingerprint, FromPack
from mirror_spider.pith import ArxivId, Document, Reason, Rejected
from mirror_spider.pith.strict_json import to_utf8

__all__ = ["DocumentItem"]

#: What a feed export writes unless FEED_EXPORT_FIELDS says otherwise.
EXPORTED_FIELDS = ("kind", "name", "url", "action", "sha256", "pith_number", "arxiv")


@dataclass(frozen=True, slots=True)
class Expectation:
    """What the mirror's own spiders know of a document before they read it."""

    #: The paper that a resolver said this number belongs to.
    paper: ArxivId | None = None
    known: Fingerprint | None = None
    probably_new: bool = False
    #: Another site has given this document already.
    is_second_copy: bool = False
    from_pack: FromPack | None = None


class WrongPaper(Rejected):
    """The bundle is valid, but it is not of `Expectation.paper`. So the resolver that gave its number was wrong."""

    def __init__(self, found: ArxivId | None) -> None:
        super().__init__(Reason.WRONG_RECORD, f"it is the bundle of {found}")
        self.found = found


@dataclass(kw_only=True)
class DocumentItem:
    """Bytes that claim to be a Pith document. `VerifyPipeline` fills in the rest, or drops the item."""

    #: If given beforehand, the document must turn out to be of this kind, and to have this name.
    kind: str | None = None
    name: str | None = None
    url: str
    #: What the mirror did with it. None outside the mirror's own spiders.
    action: str | None = None
    sha256: str | None = None
    pith_number: str | None = None
    arxiv: str | None = None
    body: bytes = field(repr=False, metadata={"serializer": lambda body: to_utf8(body).decode()})

    def __post_init__(self) -> None:
        # These two are not dataclass fields, so that no exporter or item adapter meets them.
        self.document: Document | None = None
        self.expectation = Expectation()
