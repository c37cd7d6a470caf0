"""What a worker has to report, beside the outcome of its task."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from mirror_spider.ledger.rows import HostHealth
from mirror_spider.limits import LIMITS
from mirror_spider.net.fetch import HOST_REFUSALS, FetchReason
from mirror_spider.text import printable
from mirror_spider.urls import is_http, origin_of

#: The reasons that mean that a site does not want to be asked.
REFUSALS = (FetchReason.ROBOTS, *HOST_REFUSALS)


@dataclass(frozen=True, slots=True)
class Problem:
    url: str
    reason: str
    detail: str
    #: The bytes to keep in the quarantine.
    evidence: bytes | None = field(default=None, repr=False)

    @classmethod
    def of(cls, url: str, reason: str, detail: str, evidence: bytes | None = None) -> "Problem":
        """One whose parts are of bounded size, and safe to print."""
        kept = None if evidence is None else evidence[: LIMITS.evidence_bytes]
        return cls(printable(url, 300), str(reason), printable(detail, 500), kept)


@dataclass(frozen=True, slots=True)
class Alarm:
    """Something that only a person can put right."""

    source: str
    reason: str
    message: str


@dataclass
class Findings:
    problems: list[Problem] = field(default_factory=list)
    alarms: list[Alarm] = field(default_factory=list)
    #: By host: requests, bytes, answers, errors, refusals, good and bad copies.
    figures: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    #: The names of the valid documents from an upstream that look edited.
    edited: list[str] = field(default_factory=list)
    health: dict[str, HostHealth] = field(default_factory=dict)
    #: Address patterns of mirrors, from each source's manifest.
    manifests: dict[str, list[str]] = field(default_factory=dict)

    def problem(self, url: str, reason: str, detail: str, evidence: bytes | None = None) -> Problem:
        problem = Problem.of(url, reason, detail, evidence)
        self.problems.append(problem)
        return problem

    def add(self, later: "Findings") -> None:
        self.problems += later.problems
        self.alarms += later.alarms
        self.edited += later.edited
        for site, figures in later.figures.items():
            self.figures[site].update(figures)
        self.health.update(later.health)
        self.manifests.update(later.manifests)

    def count(self, site: str, figure: str, amount: int = 1) -> None:
        self.figures[origin_of(site) if is_http(site) else site][figure] += amount


def untrusted_key_alarm(source: str, detail: str) -> Alarm:
    if "the unknown key" in detail:
        advice = "Pith may have a new key, or the source may be forging them."
    else:
        advice = "Do not trust that key again: the source must get copies that are signed with a current one."
    return Alarm(
        source,
        "untrusted_key",
        f"{source} serves documents {detail}. They stay queued. {advice} To go on without a record, give"
        " --ignore SEED.",
    )
