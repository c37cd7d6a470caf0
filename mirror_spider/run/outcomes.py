"""How a run can end for one record."""

from enum import StrEnum


class Outcome(StrEnum):
    """A record that is reached in several ways is counted under the one that comes last here."""

    NOT_FOUND = "not_found"
    OUT_OF_SCOPE = "out_of_scope"
    WITHDRAWN = "withdrawn"
    IGNORED = "ignored"
    UNCHANGED = "unchanged"
    UPDATED = "updated"
    STORED = "stored"
    FAILED = "failed"
