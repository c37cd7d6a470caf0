"""One version of a made-up paper. All of it follows from a seed, and is worked out when first needed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property
from random import Random
from typing import Literal, NamedTuple

from mirror_spider.pith.ids import number_from_digest
from mirror_spider.simulator import prose
from mirror_spider.simulator.registry_clock import stamp
from mirror_spider.simulator.signer import Json, digest, sha256

#: A mirror's base URL, or an entry to be published as it is.
Hint = str | Json

#: Whether a paper's documents have text beyond ASCII and, if so, which form of JSON their digests are made from.
Form = Literal["ascii", "plain", "escaped"]
# Tests build mirrors with earlier releases, which reject the escaped form. So a paper has it only by choice.
_USUAL_FORMS: tuple[Form, ...] = ("ascii", "plain")

CATEGORIES = ("astro-ph.GA", "cs.CL", "cs.DC", "cs.LG", "hep-th", "math.CO", "math.PR", "quant-ph", "stat.ML")
LICENSE = "urn:simulator:licenses/made-up-paper/1.0"
_SHARE_WITH_CLAIMS = 0.2


class Chosen(NamedTuple):
    """What the caller decided about a paper. The seed decides the rest."""

    category: str | None = None
    cross: Sequence[str] | None = None
    submitted: datetime | None = None
    title: str | None = None
    #: A publisher's, as arXiv's metadata gives it.
    doi: str | None = None
    form: Form | None = None


@dataclass(eq=False)
class Paper:
    #: The bare arXiv id.
    arxiv: str
    version: int
    seed: int = field(repr=False)
    chosen: Chosen = field(default=Chosen(), repr=False)
    #: Mirrors that its bundle names. While this is empty, the registry's hints apply.
    hints: list[Hint] = field(default_factory=list, repr=False)
    #: The earlier version whose abstract this one has kept.
    abstract_of: int | None = field(default=None, repr=False)
    #: What its bundle's state lists under that name.
    corrections: tuple[Json, ...] = field(default=(), repr=False)
    # How often each document has had news.
    bundle_revision: int = field(default=0, repr=False)
    record_revision: int = field(default=0, repr=False)
    citation_revision: int = field(default=0, repr=False)
    record_updated: datetime | None = field(default=None, repr=False)

    def random(self, purpose: str) -> Random:
        return Random(f"{self.seed} {self.arxiv} {purpose}")

    @cached_property
    def number(self) -> str:
        """The bare ID."""
        return number_from_digest(bytes.fromhex(digest(self.canonical_record(), escaped=self.is_escaped)))

    @property
    def pith_number(self) -> str:
        return f"pith:{self.submitted.year}:{self.number}"

    # These go into the number, so they cannot be set: choose them in `Registry.add`.

    @property
    def category(self) -> str:
        return self._facts[0]

    @property
    def cross(self) -> list[str]:
        return sorted(self._facts[1])

    @property
    def submitted(self) -> datetime:
        return self._facts[2]

    @property
    def title(self) -> str:
        return self._facts[3]

    @property
    def abstract(self) -> str:
        return prose.abstract(self.random(f"abstract {self.abstract_of or self.version}"))

    @cached_property
    def has_claims(self) -> bool:
        """Whether a machine has read it. As on the real site, most papers have no summary and no claims."""
        return self.random("claims").random() < _SHARE_WITH_CLAIMS

    @cached_property
    def form(self) -> Form:
        return self.chosen.form or self.random("form").choice(_USUAL_FORMS)

    @property
    def is_escaped(self) -> bool:
        return self.form == "escaped"

    def source(self) -> Json:
        return {"kind": "arxiv", "id": self.arxiv, "version": self.version}

    def canonical_record(self) -> Json:
        return {
            "source": self.source(),
            "metadata": {
                "license": LICENSE,
                "primary_cat": self.category,
                "submitted_at": stamp(self.submitted),
                "cross_cats_sorted": self.cross,
                "title_canon_sha256": sha256(" ".join(self.title.lower().split())),
                "abstract_canon_sha256": sha256(self.abstract.lower()),
            },
            "schema_version": "1.0",
        }

    @cached_property
    def _facts(self) -> tuple[str, Sequence[str], datetime, str]:
        random, chosen = self.random("facts"), self.chosen
        category, *cross = random.sample(CATEGORIES, random.randint(1, 3))
        archive, _, serial = self.arxiv.rpartition("/")
        year = int(serial[:2])
        month = datetime(year + (1900 if year >= 91 else 2000), int(serial[2:4]), 1, tzinfo=UTC)
        submitted = month + timedelta(seconds=random.randrange(28 * 86400))
        # A chosen category gets no random cross-lists, which a filter by category might match.
        return (
            chosen.category or archive or category,
            chosen.cross if chosen.cross is not None else [] if chosen.category or archive else cross,
            chosen.submitted or submitted,
            prose.title(random) if chosen.title is None else chosen.title,
        )
