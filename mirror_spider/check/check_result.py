"""What `check` found."""

from dataclasses import dataclass
from typing import Self

from mirror_spider.errors import Exit, MirrorError
from mirror_spider.text import printable

_WORST_FIRST = (Exit.BROKEN, Exit.USAGE, Exit.NEEDS_PERSON, Exit.FAILURES, Exit.GOOD)


@dataclass(frozen=True)
class CheckResult:
    """One check. It has failed if it has an exit code, and is a warning if it only has a fix."""

    check: str
    detail: str
    fix: str = ""
    exit_code: Exit = Exit.GOOD

    @classmethod
    def from_error(cls, check: str, error: MirrorError) -> Self:
        return cls(check, error.cause, error.advice, error.exit_code)

    @property
    def has_failed(self) -> bool:
        return self.exit_code != Exit.GOOD

    @property
    def result(self) -> str:
        if self.has_failed:
            return "failed"
        return "warning" if self.fix else "ok"

    def as_json(self) -> dict[str, str | None]:
        return {
            "check": self.check,
            "result": self.result,
            "detail": printable(self.detail),
            "fix": self.fix or None,
        }


@dataclass(frozen=True)
class CheckReport:
    #: That of the worst failure.
    exit_code: Exit
    checks: list[CheckResult]

    @classmethod
    def of(cls, checks: list[CheckResult]) -> Self:
        worst = min((check.exit_code for check in checks), key=_WORST_FIRST.index)
        return cls(worst, checks)
