"""One copy of a document: verifying it as stored, and the keys and ledger entry that follow from it."""

import hashlib

from mirror_spider.ledger.rows import Fingerprint, StoredDocument
from mirror_spider.net.order import hints_in
from mirror_spider.pith import ArxivId, Document, Keyring, Kind, Rejected, parse_arxiv, parse_json, verify
from mirror_spider.pith.documents import bundle_sha256_of, state_of
from mirror_spider.pith.fields import arxiv_or_none, dig, number_or_none
from mirror_spider.store.base import Write
from mirror_spider.store.layout import DocRef, history_key

MISPLACED = "it is not the copy that its key names"


def expected(kind: Kind, name: str) -> str | ArxivId:
    """What a document of this kind and name must turn out to be."""
    return parse_arxiv(name) if kind.is_named_by_paper else name


def verify_held(raw: bytes, keys: Keyring, ref: DocRef) -> Document:
    """Check a stored document, and that it is the one that its key names. Raises `Rejected`."""
    return verify(raw, keys, now=None, kind=ref.kind, expect=expected(ref.kind, ref.name))


def verified_or_none(raw: bytes | None, keys: Keyring, ref: DocRef) -> Document | None:
    if raw is None:
        return None
    try:
        return verify_held(raw, keys, ref)
    except Rejected:
        return None


def claimed_name(body: bytes) -> tuple[str, ArxivId | None]:
    """The name and paper that a document gives itself. It need not verify. The name is empty if it gives none."""
    try:
        tree = parse_json(body)
    except Rejected:
        return "", None
    source = dig(tree, "canonical_record", "source")
    arxiv = arxiv_or_none(dig(source, "id") or dig(tree, "paper", "arxiv_id") or dig(tree, "arxiv_id"))
    name = number_or_none(dig(tree, "pith_number")) or (arxiv.paper if arxiv else "")
    version = dig(source, "version")
    return name, ArxivId(arxiv.paper, version if isinstance(version, int) else None) if arxiv else None


def fingerprint_of(document: Document) -> Fingerprint:
    return Fingerprint(hashlib.sha256(document.raw).digest(), document.stamp.timestamp(), document.key_id)


def describe(
    document: Document, version: str, *, with_body: bool = False, replaced: str | None = None
) -> StoredDocument:
    is_bundle = document.kind == Kind.BUNDLE
    return StoredDocument(
        kind=document.kind,
        name=document.name,
        known=fingerprint_of(document),
        version=version,
        size=len(document.raw),
        arxiv=document.arxiv,
        categories=document.categories if is_bundle else (),
        title=document.title[:300] if is_bundle else "",
        hints=hints_in(document).patterns if is_bundle else (),
        body=document.raw if with_body else None,
        replaced=replaced,
        submitted=day_submitted(document) if is_bundle else None,
    )


def day_submitted(document: Document) -> str | None:
    submitted = document.submitted
    return submitted.date().isoformat() if submitted else None


def history_key_of(document: Document) -> str:
    is_bundle = document.kind == Kind.BUNDLE
    sha256 = bundle_sha256_of(document) if is_bundle else hashlib.sha256(document.raw).hexdigest()
    return history_key(document.name, sha256, document.kind)


def is_under_own_key(replaced: Document, key: str) -> bool:
    """A valid copy in the history is sound only under the key that its hash gives."""
    return history_key_of(replaced) == key


def sound_history_copy(raw: bytes | None, keys: Keyring, ref: DocRef, key: str) -> Document | None:
    replaced = verified_or_none(raw, keys, ref)
    return replaced if replaced and is_under_own_key(replaced, key) else None


def copies_of(document: Document, layout: str) -> list[Write]:
    """The second copy comes first."""
    keys = DocRef.of(document).copy_keys
    if not keys or layout != "full":
        return []
    second_copy, state = keys
    return [Write(second_copy, document.raw), Write(state, state_of(document))]
