"""Which key holds what. This is a contract with everyone who serves or reads a mirror."""

import re
from collections.abc import Iterable, Iterator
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
#: The pages that show the titles of some records.
PAGES_WITH_TITLES = (FRONT_PAGE, CHANGES)
PRIVATE = ".mirror-spider/"
WITHDRAWALS = PRIVATE + "withdrawals.json"
LAST_WRITER = PRIVATE + "last-writer.json"
#: Followed by a target, quoted: a file, empty if need be, for a withdrawal that a full disk could not record.
WITHDRAWAL_MARK = PRIVATE + "withdraw-"


class _Place(NamedTuple):
    """Where one kind of document is stored. `{}` stands for its name."""

    key: str
    #: The key of a copy that was replaced, up to the hash that tells it from the others.
    history: str


_PLACES = {
    Kind.BUNDLE: _Place(BUNDLES + "{}/bundle.json", HISTORY + "{}/"),
    Kind.RECORD: _Place("pith/{}.json", HISTORY + "{}/record-"),
    Kind.CITATION_RECORD: _Place("paper/{}/citation-record.json", HISTORY + "paper/{}/"),
    Kind.INTEGRITY_REPORT: _Place("pith/{}/integrity.json", HISTORY + "paper/{}/integrity-"),
}


class Role(StrEnum):
    """What an object is, if it is not a document. The role of a document is its `Kind`."""

    BUNDLE_COPY = "bundle_copy"
    STATE = "state"
    HISTORY = "history"
    FEED_FILE = "feed_file"
    SITE_FILE = "site_file"
    PRIVATE = "private"


#: What the full layout has beside each bundle.
_COPIES = {Role.BUNDLE_COPY: "pith/{}/bundle.json", Role.STATE: "pith/{}/state.json"}
COPY_ROLES = tuple(_COPIES)
#: What file managers leave in any folder that they show.
_CLUTTER = (".DS_Store", "Thumbs.db", "desktop.ini", "__MACOSX")

_TEMPLATES: dict[str, str] = {kind: place.key for kind, place in _PLACES.items()}
_TEMPLATES.update(_COPIES.items())


class _Pattern(NamedTuple):
    regex: re.Pattern[str]
    role: Kind | Role
    #: The kind of document that such an object is, or belongs to.
    kind: Kind | None = None


def _patterns() -> Iterator[_Pattern]:
    def regex(template: str, kind: Kind, ending: str = "") -> re.Pattern[str]:
        name = "(.+)" if kind.is_named_by_paper else "([A-Z2-7]{26})"
        return re.compile(name.join(map(re.escape, template.split("{}"))) + ending)

    for kind, place in _PLACES.items():
        yield _Pattern(regex(place.key, kind), kind, kind)
    for role, template in _COPIES.items():
        yield _Pattern(regex(template, Kind.BUNDLE), role, Kind.BUNDLE)
    for kind, place in _PLACES.items():
        yield _Pattern(regex(place.history, kind, r"[0-9a-f]{64}\.json"), Role.HISTORY, kind)
    yield _Pattern(re.compile(r"\.well-known/pith/feed/([0-9a-f]{64})\.(?:pack\.zst|json)"), Role.FEED_FILE)
    yield _Pattern(re.compile(r"(\.well-known/pith/lookup/[0-9a-f]{32}\.json)"), Role.SITE_FILE)


_PATTERNS = tuple(_patterns())
#: Every current document lies under one of these.
DOCUMENT_FOLDERS = tuple(dict.fromkeys(place.key.partition("{}")[0] for place in _PLACES.values()))


def key_for(role: str, name: str) -> str:
    """The key of a document or copy. `name` is a validated ID or, if the kind `is_named_by_paper`, arXiv paper."""
    return _TEMPLATES[role].format(name)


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
    """The folder of a document's history. All documents with the same name share it."""
    return _PLACES[kind].history.format(name).rpartition("/")[0] + "/"


def history_key(name: str, sha256: str, kind: Kind = Kind.BUNDLE) -> str:
    """`sha256` is a bundle's `bundle_sha256`, and for the other kinds that of the bytes."""
    return f"{_PLACES[kind].history.format(name)}{sha256}.json"


def classify(key: str) -> tuple[Kind | Role, str] | None:
    """A key's role and the name in it, or None for a key that no mirror writes."""
    if found := _match(key):
        pattern, name = found
        return pattern.role, name
    if key in (DESCRIPTOR, FEED_HEAD, MANIFEST, FRONT_PAGE, RECORD_PAGE, CHANGES, LOOKUP_ROOT):
        return Role.SITE_FILE, key
    return (Role.PRIVATE, key) if key.startswith(PRIVATE) else None


def document_of(key: str) -> DocRef | None:
    """The document that an object is, is a copy of, or is in the history of."""
    found = _match(key)
    if found is None:
        return None
    pattern, name = found
    return DocRef(pattern.kind, name) if pattern.kind else None


def document_key_in(url: str) -> str | None:
    """The key of a document that an address ends with. A site may have a prefix, so it can begin after any slash."""
    parts = url.split("/")
    keys = ("/".join(parts[start:]) for start in range(len(parts)))
    return next(filter(document_of, keys), None)


def document_at(key: str) -> DocRef | None:
    """The document whose own key this is. None for a second copy, and for the history."""
    ref = document_of(key)
    return ref if ref and ref.key == key else None


def _match(key: str) -> tuple[_Pattern, str] | None:
    for pattern in _PATTERNS:
        if match := pattern.regex.fullmatch(key):
            if pattern.kind and pattern.kind.is_named_by_paper and not _is_paper(match[1]):
                return None
            return pattern, match[1]
    return None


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
    if found[0] in (Role.HISTORY, Role.FEED_FILE):
        return "public, max-age=86400, immutable"
    return "public, max-age=3600"


def _is_paper(name: str) -> bool:
    try:
        return parse_arxiv(name).paper == name
    except BadIdentifier:
        return False
