"""The result of the latest audit. It has a file of its own in the state folder, since an audit takes no lock."""

from contextlib import suppress

from pydantic import BaseModel, ValidationError

from mirror_spider.errors import StoreError
from mirror_spider.mirror.state import StateFolder

_FILE = "audit-last.json"


class LastAudit(BaseModel):
    at: str
    objects: int
    faults: int
    sample_percent: float
    #: False if it was stopped before the end of its pass.
    finished: bool
    fixity: bool = False

    @classmethod
    def load(cls, state: StateFolder) -> "LastAudit | None":
        with suppress(ValidationError, StoreError):
            return cls.model_validate_json(state.private.read(_FILE) or b"")
        return None

    def save(self, state: StateFolder) -> None:
        """Anyone who can read the store may audit it, so a state folder that cannot be written is no error."""
        with suppress(OSError, StoreError):
            state.make_private()
            state.private.put(_FILE, self.model_dump_json().encode())
            state.make_private()  # the new file has the usual mode
