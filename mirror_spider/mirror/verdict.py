"""The result of verifying some bytes, for the commands that report a failure and go on."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from mirror_spider.mirror.copies import MISPLACED, expected, is_under_own_key
from mirror_spider.pith import ArxivId, Document, Keyring, Kind, Reason, Rejected, verify
from mirror_spider.store.layout import document_of, is_history


@dataclass(frozen=True)
class DocumentVerdict:
    input: str
    document: Document | None = None
    kind: str | None = None
    reason: str | None = None
    detail: str | None = None
    checks: tuple[str, ...] = ()

    @property
    def is_valid(self) -> bool:
        return self.document is not None

    @property
    def summary(self) -> str:
        """What a valid document is, for people."""
        assert self.document
        return f"{self.document.kind.label} of {self.document.name}, {self.document.level}"

    @property
    def notes(self) -> tuple[str, ...]:
        return self.document.notes if self.document else ()

    def as_json(self) -> dict[str, Any]:
        return {
            "input": self.input,
            "kind": self.kind,
            "valid": self.is_valid,
            "level": self.document and self.document.level,
            "reason": self.reason,
            "detail": self.detail,
            "notes": list(self.notes),
        }


def judge(
    label: str,
    raw: bytes,
    keys: Keyring,
    expect: str | ArxivId | None = None,
    *,
    kind: Kind | None = None,
    held: bool = False,
    from_network: bool = False,
) -> DocumentVerdict:
    now = None if held else datetime.now(UTC)
    try:
        document = verify(raw, keys, now=now, kind=kind, expect=expect, from_network=from_network)
    except Rejected as rejection:
        return DocumentVerdict(
            label, None, rejection.kind, rejection.reason, rejection.detail, rejection.checks
        )
    return DocumentVerdict(label, document, document.kind, checks=document.checks)


def judge_stored(label: str, key: str, raw: bytes, keys: Keyring) -> DocumentVerdict:
    """For the bytes under a document's key in a mirror. They must be the very copy that the key names."""
    ref = document_of(key)
    assert ref
    verdict = judge(label, raw, keys, expected(ref.kind, ref.name), kind=ref.kind, held=True)
    if verdict.document and is_history(key) and not is_under_own_key(verdict.document, key):
        return replace(verdict, document=None, reason=Reason.WRONG_RECORD, detail=MISPLACED)
    return verdict
