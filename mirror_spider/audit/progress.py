"""Where the next `audit` begins: which sample is next, and how far a pass under `--max-time` has come."""

import zlib
from contextlib import suppress

from pydantic import BaseModel, ValidationError

from mirror_spider.store.base import Store


def _file(share: float, fixity: bool) -> str:
    """A daily sample must not move a nightly pass over everything, nor a check of hashes a pass that verifies."""
    name = "audit-pass.json" if share == 1 else "audit-position.json"
    return f"fixity-{name}" if fixity else name


class AuditPosition(BaseModel):
    #: Every name has a fixed place on a circle, and a sample is the arc from here.
    start: float = 0.0
    #: The unfinished pass: its share, the last name that it checked, and the names that had faults.
    share: float = 1.0
    after: str = ""
    faulty: set[str] = set()
    fixity: bool = False

    @classmethod
    def load(cls, private: Store, share: float, *, fixity: bool, resume: bool) -> "AuditPosition":
        saved = cls()
        with suppress(ValidationError):
            saved = cls.model_validate_json(private.read(_file(share, fixity)) or b"")
        if resume and (saved.share, saved.fixity) == (share, fixity):
            return saved
        return cls(start=saved.start, share=share, fixity=fixity)

    def selects(self, name: str) -> bool:
        """A fault is looked at again in each later part of its pass, so that the last part is good only if all are."""
        in_sample = self.share == 1 or (zlib.crc32(name.encode()) / 2**32 - self.start) % 1 < self.share
        return name in self.faulty or (in_sample and name > self.after)

    def next_pass(self) -> "AuditPosition":
        return AuditPosition(start=(self.start + self.share) % 1, share=self.share, fixity=self.fixity)

    def save(self, private: Store) -> None:
        private.put(_file(self.share, self.fixity), self.model_dump_json().encode())
