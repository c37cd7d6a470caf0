"""Errors that end a command, and the exit codes that scripts depend on."""

from enum import IntEnum


class Exit(IntEnum):
    GOOD = 0
    FAILURES = 1
    USAGE = 2
    BROKEN = 3
    LOCKED = 4
    NEEDS_PERSON = 5


class MirrorError(Exception):
    """Names a cause and what to try. Printed without a traceback."""

    exit_code = Exit.BROKEN

    def __init__(self, cause: str, advice: str = "") -> None:
        # Both go into `args`, so that the error survives the trip back from a worker process.
        super().__init__(cause, advice)
        self.cause = cause
        self.advice = advice

    def __str__(self) -> str:
        return f"{self.cause} {self.advice}".strip()


class UsageError(MirrorError):
    """Wrong usage or configuration; nothing was changed."""

    exit_code = Exit.USAGE


class StoreError(MirrorError):
    """The store cannot be read or written, even after retries."""


class LockedError(MirrorError):
    """Another run holds the mirror, or took it from this one."""

    exit_code = Exit.LOCKED


def refuse_newer_format(content: object, known: int, what: str) -> None:
    """`content` is a parsed JSON file, which may state its `format`."""
    found = content.get("format") if isinstance(content, dict) else None
    if isinstance(found, int) and found > known:
        raise UsageError(
            f"{what} has format {found}, and this release knows only {known}.",
            "Upgrade mirror-spider. Nothing was changed.",
        )
