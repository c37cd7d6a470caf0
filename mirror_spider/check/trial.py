"""What one of `check`'s trials found."""

from dataclasses import dataclass

from mirror_spider.errors import Exit


@dataclass(frozen=True)
class CheckResult:
    check: str
    detail: str
    #: A fix with no exit code is a warning.
    fix: str = ""
    exit_code: Exit = Exit.GOOD

    @property
    def result(self) -> str:
        return "failed" if self.exit_code else "warning" if self.fix else "ok"
