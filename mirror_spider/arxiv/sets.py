"""arXiv's archives and categories, and what a name or a pattern given by the user stands for.

`--category` and `arxiv:NAME` follow the same rules, which are those of arXiv's own listings:

- An archive covers its categories, and its papers from before it had any.
- A category covers its alias, and the retired archive whose papers it took over.
- A retired archive covers only the papers that carry its name.

A category that arXiv adds later belongs to its archive with no change here. To ask for it alone, the user
writes `+` before its name, since a name that is not in the table is far more often a mistake.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import lru_cache

from mirror_spider.errors import UsageError

ALL = "all"
_UNCHECKED = "+"

#: The archives that take papers, each with the subjects of its categories.
_ARCHIVES = {
    "astro-ph": "CO EP GA HE IM SR",
    "cond-mat": "dis-nn mes-hall mtrl-sci other quant-gas soft stat-mech str-el supr-con",
    "cs": "AI AR CC CE CG CL CR CV CY DB DC DL DM DS ET FL GL GR GT HC IR IT LG LO MA MM MS NA NE NI OH OS PF"
    " PL RO SC SD SE SI SY",
    "econ": "EM GN TH",
    "eess": "AS IV SP SY",
    "gr-qc": "",
    "hep-ex": "",
    "hep-lat": "",
    "hep-ph": "",
    "hep-th": "",
    "math": "AC AG AP AT CA CO CT CV DG DS FA GM GN GR GT HO IT KT LO MG MP NA NT OA OC PR QA RA RT SG SP ST",
    "math-ph": "",
    "nlin": "AO CD CG PS SI",
    "nucl-ex": "",
    "nucl-th": "",
    "physics": "acc-ph ao-ph app-ph atm-clus atom-ph bio-ph chem-ph class-ph comp-ph data-an ed-ph flu-dyn"
    " gen-ph geo-ph hist-ph ins-det med-ph optics plasm-ph pop-ph soc-ph space-ph",
    "q-bio": "BM CB GN MN NC OT PE QM SC TO",
    "q-fin": "CP EC GN MF PM PR RM ST TR",
    "quant-ph": "",
    "stat": "AP CO ME ML OT TH",
}
#: In OAI-PMH these archives are in the group `physics`. Every other one is a group of its own.
_PHYSICS = (
    *("astro-ph", "cond-mat", "gr-qc", "hep-ex", "hep-lat", "hep-ph", "hep-th", "math-ph", "nlin"),
    *("nucl-ex", "nucl-th", "physics", "quant-ph"),
)
#: Two names for one category. A paper may carry either.
_ALIASES = (
    ("cs.IT", "math.IT"),
    ("cs.NA", "math.NA"),
    ("cs.SY", "eess.SY"),
    ("econ.GN", "q-fin.EC"),
    ("math-ph", "math.MP"),
    ("math.ST", "stat.TH"),
)
#: Each retired archive, and the category under which arXiv lists its papers.
_SUCCESSORS = {
    "acc-phys": "physics.acc-ph",
    "adap-org": "nlin.AO",
    "alg-geom": "math.AG",
    "ao-sci": "physics.ao-ph",
    "atom-ph": "physics.atom-ph",
    "bayes-an": "physics.data-an",
    "chao-dyn": "nlin.CD",
    "chem-ph": "physics.chem-ph",
    "cmp-lg": "cs.CL",
    "comp-gas": "nlin.CG",
    "dg-ga": "math.DG",
    "funct-an": "math.FA",
    "mtrl-th": "cond-mat.mtrl-sci",
    "patt-sol": "nlin.PS",
    "plasm-ph": "physics.plasm-ph",
    "q-alg": "math.QA",
    "solv-int": "nlin.SI",
    "supr-con": "cond-mat.supr-con",
}
#: Common mistakes that no similarity of spelling would put right.
_MEANT = {ALL: "'*'", "cs.ml": "cs.LG", "cs.nlp": "cs.CL"}

_CATEGORIES = [
    f"{archive}.{subject}" for archive, subjects in _ARCHIVES.items() for subject in subjects.split()
]
#: Every name, by its lower case.
_KNOWN = {name.lower(): name for name in (*_ARCHIVES, *_CATEGORIES, *_SUCCESSORS)}
_ALSO_LISTED_UNDER = {
    name.lower(): other.lower()
    for name, other in (*_ALIASES, *(pair[::-1] for pair in _ALIASES), *_SUCCESSORS.items())
}
_NAME = re.compile(r"[a-z-]{2,20}(\.[a-z-]{2,20})?", re.ASCII | re.IGNORECASE)


def matches(patterns: Iterable[str], categories: tuple[str, ...]) -> bool:
    """Whether any name or glob covers any of a paper's categories. Case does not matter."""
    return any(_covers(pattern, category) for pattern in patterns for category in categories)


@lru_cache(maxsize=20_000)
def _covers(pattern: str, category: str) -> bool:
    pattern = pattern.lower().removeprefix(_UNCHECKED)
    category = category.lower()
    for name in (category, _ALSO_LISTED_UNDER.get(category, category)):
        archive = name.partition(".")[0]
        if fnmatchcase(name, pattern) or pattern in (archive, f"{archive}.*"):
            return True
    return False


@lru_cache(maxsize=64)
def implied_by(patterns: tuple[str, ...]) -> tuple[str, ...]:
    """The known names that the patterns cover through the table, and not by their spelling."""
    return tuple(
        name
        for lower, name in sorted(_KNOWN.items())
        if matches(patterns, (name,))
        if not any(fnmatchcase(lower, pattern.lower()) for pattern in patterns)
    )


def split_patterns(values: Iterable[str]) -> tuple[str, ...]:
    """The patterns in the values of `--category`. Raises `UsageError` for one that can match nothing."""
    patterns = tuple(part.strip() for value in values for part in value.split(",") if part.strip())
    for pattern in patterns:
        if not can_match(pattern):
            raise _unknown_name(pattern, "--category ")
    return patterns


def can_match(pattern: str) -> bool:
    if pattern.startswith(_UNCHECKED):
        return len(pattern) > 1
    return matches([pattern], tuple(_KNOWN))


def _unknown_name(name: str, prefix: str) -> UsageError:
    """`prefix` is what the user writes before a name."""
    advice = "The names are listed at https://arxiv.org/category_taxonomy."
    if similar := _similar(name.lower().removeprefix("arxiv:")):
        advice = f"Did you mean {' or '.join(similar)}?"
    if _NAME.fullmatch(name):
        advice += f" If arXiv has added it since this release, write {prefix}{_UNCHECKED}{name}."
    return UsageError(f"{name[:60]!r} matches no archive or category of arXiv.", advice)


def _similar(name: str) -> list[str]:
    if name in _KNOWN:
        return [_KNOWN[name]]
    subject = name.rpartition(".")[2]
    similar = [_MEANT[name]] if name in _MEANT else []
    similar += [known for lower, known in _KNOWN.items() if lower.endswith(f".{subject}")]
    if not similar:
        similar = [_KNOWN[close] for close in get_close_matches(name[:60].removesuffix(".*"), _KNOWN)]
    return similar[:3]


@dataclass(frozen=True)
class ArxivSet:
    """A part of arXiv that can be listed: all of it, an archive or a category."""

    #: As arXiv spells it: `all`, `cs`, `cs.AI` or `cond-mat.str-el`.
    name: str

    @classmethod
    def named(cls, given: str) -> "ArxivSet":
        """The set that `arxiv:NAME` stands for. Raises `UsageError`."""
        name = given.lower().removeprefix(_UNCHECKED)
        if name == ALL:
            return cls(ALL)
        if name in _KNOWN:
            return cls(_KNOWN[name])
        if not (given.startswith(_UNCHECKED) and _NAME.fullmatch(name)):
            raise _unknown_name(given, "arxiv:")
        archive, dot, subject = name.partition(".")
        return cls(archive + dot + (subject.upper() if len(subject) == 2 else subject))

    def __str__(self) -> str:
        return f"arxiv:{self.name}"

    @property
    def as_list(self) -> str:
        """As `--list` takes it."""
        is_known = self.name == ALL or self.name.lower() in _KNOWN
        return str(self) if is_known else f"arxiv:{_UNCHECKED}{self.name}"

    @property
    def listed_under(self) -> "ArxivSet":
        """The set to ask a service for. A retired archive has none of its own."""
        return ArxivSet(_SUCCESSORS.get(self.name, self.name))

    @property
    def spec(self) -> str | None:
        """What to ask for in OAI-PMH, where all of arXiv has no name."""
        if self.name == ALL:
            return None
        name = self.listed_under.name
        archive = name.partition(".")[0]
        if archive in _PHYSICS:
            return f"physics:{name.replace('.', ':')}"
        return name if name == archive else f"{archive}:{name.replace('.', ':')}"

    def holds(self, categories: tuple[str, ...]) -> bool:
        """Whether a paper belongs to it, by its primary category or a cross-list."""
        return self.name == ALL or matches([self.name], categories)

    def is_within(self, sets: Iterable["ArxivSet"]) -> bool:
        """Whether listing these sets has listed all of this one."""
        return any(other.holds((self.name,)) for other in sets)


def sets_for(patterns: Iterable[str]) -> list[ArxivSet]:
    """The sets to list, so that every paper which the patterns of `--category` cover is known."""
    sets = []
    for pattern in patterns:
        name = pattern.removesuffix(".*")
        if name == "*":
            sets.append(ArxivSet(ALL))
        elif _NAME.fullmatch(name.removeprefix(_UNCHECKED)):
            sets.append(ArxivSet.named(name))
        else:
            sets += [ArxivSet(known) for known in _KNOWN.values() if matches([pattern], (known,))]
    return list(dict.fromkeys(sets))
