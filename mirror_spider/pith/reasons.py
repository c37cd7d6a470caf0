"""Why a document is rejected."""

from enum import StrEnum


class Reason(StrEnum):
    TOO_LARGE = "too_large"
    TOO_DEEP = "too_deep"
    NOT_JSON = "not_json"
    DUPLICATE_KEY = "duplicate_key"
    UNKNOWN_DOCUMENT = "unknown_document"
    UNSUPPORTED_VERSION = "unsupported_version"
    MALFORMED = "malformed"
    UNTRUSTED_KEY = "untrusted_key"
    DIGEST_MISMATCH = "digest_mismatch"
    BAD_SIGNATURE = "bad_signature"
    WRONG_RECORD = "wrong_record"
    STATE_MISMATCH = "state_mismatch"
    FROM_FUTURE = "from_future"


class Rejected(Exception):
    """A check failed. `detail` may quote the document, so treat it as untrusted text."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail
        #: What the document claims to be, if it could be read that far.
        self.kind: str | None = None
        #: The checks that passed before this one failed.
        self.checks: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}"


def require(condition: object, reason: Reason, detail: str) -> None:
    if not condition:
        raise Rejected(reason, detail)
