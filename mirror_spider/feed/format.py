"""The feed's files, as docs/feed.md describes them. Whatever is read here may come from a stranger."""

import hashlib
import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, TypeVar

import zstandard
from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from mirror_spider.ledger.rows import arxiv_in, arxiv_target
from mirror_spider.limits import LIMITS
from mirror_spider.pith import ArxivId, BadIdentifier, Kind, parse_arxiv, parse_number
from mirror_spider.pith.fields import arxiv_or_none, parse_time
from mirror_spider.store.layout import BUNDLES

FORMAT = 1
#: The most that an entry's header line and its two line ends add to a document.
ENTRY_OVERHEAD = 512
#: Ends the list `previous` of a head where it does not reach back to the start of the session.
EARLIER_HEADS_UNKNOWN = "..."
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Count = Annotated[int, Field(ge=0, lt=2**53)]
Name = Annotated[str, Field(max_length=64)]


class FeedError(Exception):
    """A file of a feed is missing, is not what its hash says, or cannot be read."""


class _Model(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True)

    def encode(self) -> bytes:
        return self.model_dump_json(exclude_none=True).encode()


class FileRef(_Model):
    #: Relative to the head.
    path: str = Field(pattern=r"^feed/[A-Za-z0-9][A-Za-z0-9._-]{0,99}$")
    sha256: Sha256

    @property
    def key(self) -> str:
        return key_of(self.path)

    def check(self, body: bytes | None) -> bytes:
        if body is None:
            raise FeedError("the file is missing")
        if hashlib.sha256(body).hexdigest() != self.sha256:
            raise FeedError("the file does not match its hash")
        return body


class PackRef(FileRef):
    kind: Kind
    first_serial: Count
    last_serial: Count
    documents: int = Field(ge=1, le=LIMITS.pack_documents)
    size: Count
    unpacked_size: Count
    index: FileRef
    #: Set if any of its entries has this. A client reads the earlier packs first.
    overrules: bool | None = None
    #: Set on a pack that a feed of release 0.1 lists under `more_packs`.
    more: bool | None = None


class UnknownPackRef(_Model):
    """A pack of a kind that a later release has added. It is skipped, but counts in the head's fingerprint."""

    kind: Name
    sha256: Sha256


def _pack_tag(pack: object) -> str:
    kind = pack.get("kind") if isinstance(pack, dict) else getattr(pack, "kind", None)
    return "unknown" if isinstance(kind, str) and kind not in tuple(Kind) else "known"


ListedPack = Annotated[
    Annotated[PackRef, Tag("known")] | Annotated[UnknownPackRef, Tag("unknown")], Discriminator(_pack_tag)
]


class PageRef(FileRef):
    last_serial: Count


class Head(_Model):
    format: int
    mirror_id: Name
    #: Serials compare only within one session.
    session: Name
    serial: Count
    time: AwareDatetime
    packs: tuple[ListedPack, ...]
    more_packs: tuple[PackRef, ...] | None = None
    catalogue: tuple[PageRef, ...] = ()
    withdrawals: FileRef | None = None
    #: Tells a client that a withdrawal which vanishes from the list still holds.
    records_liftings: bool = False
    #: When this mirror, or the primary that it depends on, last had a good crawl.
    current_as_of: AwareDatetime | None = None
    #: How many records this mirror, or the primary that it depends on, has still to fetch or check.
    queued: Count | None = None
    #: From this time on, the entries' dates show all that the mirror has held, apart from what it has removed.
    dates_since: AwareDatetime | None = None
    #: The categories that the mirror keeps current, each with its `--depth`.
    lists: dict[str, int] | None = None
    #: The fingerprints of the heads before this one, the latest first. A head of release 0.1 has none.
    previous: tuple[Name, ...] | None = None
    signature: str | None = None

    @property
    def as_of(self) -> float | None:
        """The time that age checks go by. None if the mirror has had no good crawl."""
        if self.previous is None:  # such a head has only `time`
            return self.time.timestamp()
        return min(self.current_as_of, self.time).timestamp() if self.current_as_of else None

    @property
    def fingerprint(self) -> str:
        """Two heads have the same one if they list the same files. Their times and signatures may differ."""
        files: list[FileRef | UnknownPackRef] = [
            *self.packs,
            *(self.more_packs or ()),
            *self.catalogue,
            *filter(None, [self.withdrawals]),
        ]
        text = " ".join([self.session, str(self.serial), *sorted(file.sha256 for file in files)])
        return hashlib.sha256(text.encode()).hexdigest()[:12]


class Page(_Model):
    packs: tuple[ListedPack, ...]
    more_packs: tuple[PackRef, ...] | None = None


class Entry(_Model):
    serial: Count
    name: Name
    sha256: Sha256
    size: Count
    arxiv: Name | None = None
    #: When it entered the feed, in milliseconds since 1970. Old entries have none.
    at: Count | None = None
    #: For a bundle: when this mirror first stored the record, in the same unit.
    first_stored: Count | None = None
    #: It was in the history already when it entered the feed. An entry for the current copy follows it.
    replaced: bool | None = None
    #: How the hashes begin of the copies that the mirror gave up for this one.
    replaces: tuple[Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")], ...] | None = None
    #: The dates do not show that it replaced those, so only its place in the feed does.
    overrules: bool | None = None

    @property
    def arxiv_id(self) -> ArxivId | None:
        """The paper that the document is about. Some kinds are named by it, and then have no `arxiv`."""
        return arxiv_or_none(self.arxiv or self.name)


class Index(_Model):
    entries: tuple[Entry, ...] = Field(max_length=LIMITS.pack_documents)


def _target(text: str) -> str:
    arxiv = arxiv_in(text)
    return arxiv_target(arxiv) if arxiv else parse_number(text)


PaperId = Annotated[str, AfterValidator(lambda text: parse_arxiv(text).paper)]


class Announcement(BaseModel):
    """A withdrawal, as the feed gives it."""

    model_config = ConfigDict(frozen=True)

    #: A Pith Number's ID, or `arxiv:` and a paper, which covers every version.
    target: Annotated[str, AfterValidator(_target)]
    at: str = Field(max_length=40)
    reason: str = Field("", max_length=500)
    #: The id of the mirror whose operator decided it.
    by: str = Field(max_length=64)
    #: The records that it took out of this mirror.
    numbers: tuple[Annotated[str, AfterValidator(parse_number)], ...] = ()
    #: The paper whose shared documents went with them.
    paper: PaperId | None = None

    @property
    def moment(self) -> datetime:
        """`at` has more than one spelling, so only this can be compared. What is no time counts as the earliest."""
        return parse_time(self.at) or datetime.min.replace(tzinfo=UTC)

    @property
    def names(self) -> tuple[str, ...]:
        """Those of the documents that it took out."""
        return (*self.numbers, self.paper) if self.paper else self.numbers


class Lifting(Announcement):
    """The end of a withdrawal. It repeats the `target`, `at` and `by` of that withdrawal."""

    lifted_at: str = Field(max_length=40)
    #: The id of the mirror whose operator lifted it, if that is known.
    lifted_by: str | None = Field(None, max_length=64)

    def ends(self, withdrawal: Announcement) -> bool:
        """A mirror's later withdrawal of a target replaces its earlier ones, so these end with it."""
        is_same = (withdrawal.target, withdrawal.by) == (self.target, self.by)
        return is_same and withdrawal.moment <= self.moment


class WithdrawalList(_Model):
    """Once read, `withdrawals` has them all."""

    #: Feeds of release 0.1 list some papers here, and repeat each of their numbers under `withdrawals`.
    more_withdrawals: tuple[Announcement, ...] | None = None
    withdrawals: tuple[Announcement, ...]
    lifted: tuple[Lifting, ...] = ()

    @field_validator("withdrawals")
    @classmethod
    def _join(cls, listed: tuple[Announcement, ...], read: ValidationInfo) -> tuple[Announcement, ...]:
        more = read.data.get("more_withdrawals") or ()
        repeated = {(target, item.at) for item in more for target in (item.target, *item.numbers)}
        return (*(item for item in listed if (item.target, item.at) not in repeated), *more)


ModelT = TypeVar("ModelT", bound=_Model)
#: Gives the bytes under a key of a mirror, or None.
ReadKey = Callable[[str], bytes | None]


def key_of(path: str) -> str:
    return BUNDLES + path


def decode(model: type[ModelT], body: bytes | str) -> ModelT:
    try:
        return model.model_validate_json(body)
    except ValidationError as error:
        first = error.errors()[0]
        raise FeedError(
            f"the file cannot be read ({'.'.join(map(str, first['loc']))}: {first['msg']})"
        ) from None


def read_pinned(model: type[ModelT], reference: FileRef, read: ReadKey) -> ModelT:
    return decode(model, reference.check(read(reference.key)))


def read_index(pack: PackRef, read: ReadKey) -> tuple[Entry, ...]:
    entries = read_pinned(Index, pack.index, read).entries
    _check_entries(pack, entries)
    return entries


def pin(body: bytes, suffix: str = ".json") -> FileRef:
    sha256 = hashlib.sha256(body).hexdigest()
    return FileRef(path=f"feed/{sha256}{suffix}", sha256=sha256)


def build_pack(kind: Kind, contents: Sequence[tuple[Entry, bytes]]) -> tuple[PackRef, bytes, bytes]:
    """A pack's reference, its bytes, and its index's."""
    unpacked = b"".join(part for entry, body in contents for part in (entry.encode(), b"\n", body, b"\n"))
    packed = zstandard.compress(unpacked, 3)
    index = Index(entries=tuple(entry for entry, _ in contents)).encode()
    reference = PackRef(
        **pin(packed, ".pack.zst").model_dump(),
        kind=kind,
        first_serial=contents[0][0].serial,
        last_serial=contents[-1][0].serial,
        documents=len(contents),
        size=len(packed),
        unpacked_size=len(unpacked),
        index=pin(index),
        overrules=any(entry.overrules for entry, _ in contents) or None,
    )
    return reference, packed, index


def entries_in(packed: bytes) -> Iterator[Entry]:
    """As much as can be read of a pack that no head lists."""
    with suppress(FeedError, zstandard.ZstdError):
        yield from (entry for entry, _ in _unpack(packed))


def read_pack(pack: PackRef, packed: bytes | None) -> list[tuple[Entry, bytes]]:
    """The documents of a pack, not yet verified."""
    try:
        contents = list(_unpack(pack.check(packed)))
    except zstandard.ZstdError as error:
        raise FeedError(f"the pack cannot be unpacked ({error})") from None
    _check_entries(pack, [entry for entry, _ in contents])
    return contents


def _unpack(packed: bytes) -> Iterator[tuple[Entry, bytes]]:
    decompressor = zstandard.ZstdDecompressor(max_window_size=LIMITS.pack_window_bytes)
    stream = io.BufferedReader(decompressor.stream_reader(packed, read_across_frames=True))
    total = count = 0
    while header := stream.readline(2 * ENTRY_OVERHEAD):
        entry = decode(Entry, header)
        total, count = total + len(header) + entry.size + 1, count + 1
        if total > LIMITS.pack_bytes or count > LIMITS.pack_documents:
            raise FeedError("the pack unpacks to more than a pack may hold")
        body = stream.read(entry.size)
        if stream.read(1) != b"\n":
            raise FeedError("the pack is cut short")
        yield entry, body


def _check_entries(pack: PackRef, entries: Sequence[Entry]) -> None:
    serials = [entry.serial for entry in entries]
    if len(entries) != pack.documents or serials != sorted(set(serials)):
        raise FeedError("the entries are not those that the head declares")
    if not pack.first_serial <= serials[0] <= serials[-1] <= pack.last_serial:
        raise FeedError("the serials are not those that the head declares")
    for entry in entries:
        try:
            name = parse_arxiv(entry.name).paper if pack.kind.is_named_by_paper else parse_number(entry.name)
        except BadIdentifier:
            name = None
        if name != entry.name:
            raise FeedError(f"an entry has the invalid name {entry.name!r}")
