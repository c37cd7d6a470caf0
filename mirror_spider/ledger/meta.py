"""The ledger's single values, each with its type. A key whose type lives in a higher layer is declared there."""

import sqlite3
import zlib
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Generic, Literal, Self, TypeVar

from pydantic import TypeAdapter, ValidationError

T = TypeVar("T")


class CorruptValue(sqlite3.DatabaseError):
    """SQLite has no checksums, so damage inside a value shows only when it is read."""


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def decode(kind: Any, text: str | bytes) -> Any:
    try:
        return _adapter(kind).validate_json(text)
    except ValidationError as error:
        raise CorruptValue(f"a value is damaged: {error.errors()[0]['msg']}") from None


def encode(kind: Any, value: object) -> str:
    return _adapter(kind).dump_json(value).decode()


@dataclass(frozen=True)
class MetaKey(Generic[T]):
    name: str
    kind: Any
    #: As JSON, so that each reading gives a fresh value.
    default: str = "null"
    #: For a value that would do harm if one bit of it flipped.
    has_checksum: bool = False

    def read(self, text: str) -> T:
        if self.has_checksum:
            checksum, text = decode(tuple[int, str], text)
            if checksum != zlib.crc32(text.encode()):
                raise CorruptValue(f"the value of {self.name} does not match its checksum")
        value: T = decode(self.kind, text)
        return value

    def write(self, value: T) -> str:
        text = encode(self.kind, value)
        return encode(tuple[int, str], (zlib.crc32(text.encode()), text)) if self.has_checksum else text

    def of(self, subject: str) -> Self:
        """The key for one month, or one upstream."""
        return replace(self, name=f"{self.name} {subject}")


@dataclass(frozen=True)
class LastWriter:
    run: str
    finished: bool


@dataclass
class ListingPosition:
    """How far the listing of one part of the store has been compared with the ledger."""

    after: str = ""
    #: The last name of each role that the listing has shown.
    seen: dict[str, str] = field(default_factory=dict)


@dataclass
class Scan:
    """How far a comparison of the whole store with the ledger has come."""

    positions: dict[str, ListingPosition] = field(default_factory=dict)
    invalid: int = 0
    #: The ledger was lost, so that it vouches for nothing that it has.
    rebuilding: bool = False


@dataclass(frozen=True)
class RunSummary:
    """What readers rely on in the summary of a run."""

    command: str
    started: str
    seconds: float
    exit_code: int
    requests: int
    counts: dict[str, int]
    alarms: list[dict[Literal["source", "reason", "message"], str]]
    error: str | None


@dataclass(frozen=True)
class Pace:
    rate: float
    refresh_after: float
    refresh_max: float = 0


@dataclass(frozen=True)
class OwnHead:
    digest: str
    session: str
    serial: int
    time: float = 0
    signed: bool = False
    fingerprint: str = ""


#: Time, number, action, title and arXiv id.
Change = tuple[float, str, str, str, str | None]

MIRROR_ID = MetaKey[str | None]("mirror_id", str | None)
#: The store's address in the last run. By this and the id, a store that has moved finds its state.
STORE = MetaKey[str | None]("store", str | None)
LAST_RUN = MetaKey[LastWriter | None]("last_run", LastWriter | None)
LAST_GOOD_RUN = MetaKey[float | None]("last_good_run", float | None)
#: As LAST_GOOD_RUN, but for a follower no later than its upstream's. Read it with `current_as_of`.
CURRENT_AS_OF = MetaKey[float | None]("current_as_of", float | None)
#: The `queued` of the upstream's head that was read last.
QUEUED_UPSTREAM = MetaKey[int]("queued_upstream", int, "0")
SCAN = MetaKey[Scan | None]("scan", Scan | None)
INVALID_IN_SCAN = MetaKey[int]("invalid_in_scan", int, "0")
#: The trusted keys of the last run, to tell when they change.
KEYS = MetaKey[list[str] | None]("keys", list[str] | None)
#: The fingerprint of the key that each id has stood for. None for an id that has stood for several.
KEY_IDS = MetaKey[dict[str, str | None]]("key_ids", dict[str, str | None], "{}")
CONDITIONAL_WRITES = MetaKey[bool]("conditional_writes", bool, "true")
#: Of the last `sync`. None for a mirror that has had none.
PACE = MetaKey[Pace | None]("pace", Pace | None)
FEED = MetaKey[OwnHead | None]("feed", OwnHead | None)
CHANGES = MetaKey[list[Change]]("changes", list[Change], "[]")
PUBLIC_URL = MetaKey[str | None]("public_url", str | None)
#: Address patterns of mirrors: from each source's manifest, and from other bundles.
MANIFESTS = MetaKey[dict[str, list[str]]]("manifests", dict[str, list[str]], "{}")
#: For each route that a source has had: 0 if it worked when last asked, or since when it has given nothing.
ROUTES = MetaKey[dict[str, float]]("routes", dict[str, float], "{}")
LAST_RESORTS = MetaKey[tuple[str, ...]]("last_resorts", tuple[str, ...], "[]")
#: The address of each upstream that has been followed.
UPSTREAMS = MetaKey[list[str]]("upstreams", list[str], "[]")
#: Where the ledger of the mirror lies in whose emptied store this one was begun.
EMPTIED = MetaKey[str | None]("emptied", str | None)
WALKED = MetaKey[int]("walked", int, "0")
#: How many records have a document outside the scope. None while that has to be counted again.
OUTSIDE_SCOPE = MetaKey[int | None]("outside_scope", int | None)
#: How often `prune` has removed something. A follower reads the feed again after each time.
PRUNINGS = MetaKey[int]("prunings", int, "0")
