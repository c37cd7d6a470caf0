"""The result of verifying some bytes, for the commands that report a failure and go on."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from mirror_spider.pith import ArxivId, Document, Keyring, Kind, Rejected, verify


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
