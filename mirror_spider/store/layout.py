"""Which key holds what. This is a contract with everyone who serves or reads a mirror."""

import re
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from mirror_spider.pith import ArxivId, Document, Kind
from mirror_spider.pith.ids import BadIdentifier, parse_arxiv

BUNDLES = ".well-known/pith/"
DESCRIPTOR = ".well-known/pith/mirror.json"
FEED_HEAD = ".well-known/pith/feed.json"
FEED_FILES = ".well-known/pith/feed/"
HISTORY = "history/"
MANIFEST = "pith-mirrors.json"
FRONT_PAGE = "index.html"
RECORD_PAGE = "record.html"
CHANGES = "changes.atom"
LOOKUP_ROOT = ".well-known/pith/lookup.json"
LOOKUP_SHARDS = ".well-known/pith/lookup/"
PRIVATE = ".mirror-spider/"
WITHDRAWALS = PRIVATE + "withdrawals.json"
LAST_WRITER = PRIVATE + "last-writer.json"
#: Followed by a target, quoted: a file, empty if need be, for a withdrawal that a full disk could not record.
WITHDRAWAL_MARK = PRIVATE + "withdraw-"


class Role(StrEnum):
    # The first three are also the kinds of document.
    BUNDLE = "bundle"
    RECORD = "record"
    CITATION_RECORD = "citation_record"
    BUNDLE_COPY = "bundle_copy"
    STATE = "state"
    HISTORY = "history"
    RECORD_HISTORY = "record_history"
    CITATION_HISTORY = "citation_history"
    FEED_FILE = "feed_file"
    SITE_FILE = "site_file"
    PRIVATE = "private"


#: The kind of document that each role of the history holds.
HISTORY_KINDS = {
    Role.HISTORY: Kind.BUNDLE,
    Role.RECORD_HISTORY: Kind.RECORD,
    Role.CITATION_HISTORY: Kind.CITATION_RECORD,
}
COPY_ROLES = (Role.BUNDLE_COPY, Role.STATE)
#: What file managers leave in any folder that they show.
_CLUTTER = (".DS_Store", "Thumbs.db", "desktop.ini", "__MACOSX")

_TEMPLATES = {
    Role.BUNDLE: BUNDLES + "{}/bundle.json",
    Role.RECORD: "pith/{}.json",
    Role.CITATION_RECORD: "paper/{}/citation-record.json",
    Role.BUNDLE_COPY: "pith/{}/bundle.json",
    Role.STATE: "pith/{}/state.json",
}
_ID = "([A-Z2-7]{26})"
_PATTERNS = {
    Role.BUNDLE: re.compile(rf"\.well-known/pith/{_ID}/bundle\.json"),
    Role.BUNDLE_COPY: re.compile(rf"pith/{_ID}/bundle\.json"),
    Role.STATE: re.compile(rf"pith/{_ID}/state\.json"),
    Role.RECORD: re.compile(rf"pith/{_ID}\.json"),
    Role.CITATION_RECORD: re.compile(r"paper/(.+)/citation-record\.json"),
    Role.HISTORY: re.compile(rf"history/{_ID}/[0-9a-f]{{64}}\.json"),
    Role.RECORD_HISTORY: re.compile(rf"history/{_ID}/record-[0-9a-f]{{64}}\.json"),
    Role.CITATION_HISTORY: re.compile(r"history/paper/(.+)/[0-9a-f]{64}\.json"),
    Role.FEED_FILE: re.compile(r"\.well-known/pith/feed/([0-9a-f]{64})\.(?:pack\.zst|json)"),
    Role.SITE_FILE: re.compile(r"(\.well-known/pith/lookup/[0-9a-f]{32}\.json)"),
}


def key_for(role: str, name: str) -> str:
    """The key of a document or copy. `name` is a validated ID or, for a citation record, arXiv paper."""
    return _TEMPLATES[Role(role)].format(name)


class DocRef(NamedTuple):
    """One document of a mirror, whichever copy of it is meant."""

    kind: Kind
    #: The ID of a Pith Number or, if the kind `is_named_by_paper`, an arXiv id without a version.
    name: str

    @classmethod
    def of(cls, document: Document) -> "DocRef":
        return cls(document.kind, document.name)

    @property
    def key(self) -> str:
        return key_for(self.kind, self.name)

    @property
    def copy_keys(self) -> tuple[str, ...]:
        """In the full layout, a bundle has a second copy and its state beside that."""
        return tuple(key_for(role, self.name) for role in COPY_ROLES) if self.kind == Kind.BUNDLE else ()

    @property
    def history_prefix(self) -> str:
        return history_prefix(self.name, self.kind)


def documents_of_record(number: str, arxiv: ArxivId | None, kinds: Iterable[Kind] = Kind) -> list[DocRef]:
    """The documents that one version of a paper may have."""
    documents = []
    for kind in kinds:
        if not kind.is_named_by_paper:
            documents.append(DocRef(kind, number))
        elif arxiv:
            documents.append(DocRef(kind, arxiv.paper))
    return documents


def history_prefix(name: str, kind: Kind = Kind.BUNDLE) -> str:
    """A number's replaced bundles and records share one."""
    return f"history/paper/{name}/" if kind == Kind.CITATION_RECORD else f"history/{name}/"


def history_key(name: str, sha256: str, kind: Kind = Kind.BUNDLE) -> str:
    """`sha256` is a bundle's `bundle_sha256`, and for the other kinds that of the bytes."""
    return f"{history_prefix(name, kind)}{'record-' * (kind == Kind.RECORD)}{sha256}.json"


def kind_in(role: Role) -> Kind:
    """The kind of document that an object with this role is, or belongs to."""
    if role in (Role.RECORD, Role.CITATION_RECORD):
        return Kind(role)
    return HISTORY_KINDS.get(role, Kind.BUNDLE)


def classify(key: str) -> tuple[Role, str] | None:
    """A key's role and the name in it, or None for a key that no mirror writes."""
    for role, pattern in _PATTERNS.items():
        if match := pattern.fullmatch(key):
            is_sound = role not in (Role.CITATION_RECORD, Role.CITATION_HISTORY) or _is_paper(match[1])
            return (role, match[1]) if is_sound else None
    if key in (DESCRIPTOR, FEED_HEAD, MANIFEST, FRONT_PAGE, RECORD_PAGE, CHANGES, LOOKUP_ROOT):
        return Role.SITE_FILE, key
    return (Role.PRIVATE, key) if key.startswith(PRIVATE) else None


def document_of(key: str) -> DocRef | None:
    """The document that an object is, is a copy of, or is in the history of."""
    found = classify(key)
    if found is None or found[0] in (Role.FEED_FILE, Role.SITE_FILE, Role.PRIVATE):
        return None
    return DocRef(kind_in(found[0]), found[1])


def is_history(key: str) -> bool:
    return key.startswith(HISTORY)


def is_clutter(key: str) -> bool:
    return any(name in _CLUTTER or name.startswith("._") for name in key.split("/"))


def is_published(key: str) -> bool:
    found = classify(key)
    return found is not None and found[0] != Role.PRIVATE


def content_type(key: str) -> str:
    if key.endswith(".json"):
        return "application/json"
    if key.endswith(".html"):
        return "text/html; charset=utf-8"
    if key.endswith(".atom"):
        return "application/atom+xml"
    return "application/zstd" if key.endswith(".zst") else "application/octet-stream"


def cache_control(key: str) -> str:
    found = classify(key)
    if found is None or found[0] == Role.PRIVATE:
        return "no-store"
    if found[0] == Role.SITE_FILE:
        return "no-cache"
    # Even what never changes may be withdrawn, so no cache is told to keep it for more than a day.
    if found[0] in (*HISTORY_KINDS, Role.FEED_FILE):
        return "public, max-age=86400, immutable"
    return "public, max-age=3600"


def _is_paper(name: str) -> bool:
    try:
        return parse_arxiv(name).paper == name
    except BadIdentifier:
        return False
