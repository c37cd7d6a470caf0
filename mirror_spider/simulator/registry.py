"""The papers that the simulator knows, what happens to them, and their documents."""

import copy
import threading
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from random import Random

from mirror_spider.pith.ids import ArxivId, parse_arxiv, serial_width
from mirror_spider.simulator.bundle_builder import build_bundle
from mirror_spider.simulator.citation_builder import build_citation_record
from mirror_spider.simulator.integrity_builder import Detection, build_integrity_report, integrity_summary
from mirror_spider.simulator.paper import Chosen, Form, Hint, Paper
from mirror_spider.simulator.parts import Edit, Issuer
from mirror_spider.simulator.record_builder import build_record
from mirror_spider.simulator.registry_clock import START, Clock
from mirror_spider.simulator.signer import Json, SigningKey, compact, digest

KINDS = ("bundle", "record", "citation_record", "integrity_report")
#: Where links point while no site serves the registry. Nothing can listen on port 0.
NOWHERE = "http://127.0.0.1:0"


class Registry:
    """`papers` consecutive papers from `month` on, each citing up to `citations` earlier ones.

    The seed decides the papers and their numbers, but not the key. The clock begins at `start`.
    """

    def __init__(
        self,
        papers: int = 0,
        seed: int = 0,
        key: SigningKey | None = None,
        month: str = "2401",
        *,
        citations: int = 0,
        hints: Sequence[Hint] = (),
        origin: str | None = None,
        start: datetime = START,
    ) -> None:
        #: Every version that is served, in the order of their adding.
        self.papers: list[Paper] = []
        #: The mirrors named by each bundle whose paper has no hints of its own.
        self.hints = list(hints)
        #: The URL in the documents' own links. If it is None, the first `Site` fills it in.
        self.origin = origin
        #: The date at the simulated arXiv. What is added or changed gets this date.
        self.today: date = start.date()
        self._seed = seed
        self._key = key or SigningKey()
        self._start = self._keyed_at = start.replace(microsecond=0)
        self._clock = Clock(self._start)
        self._frozen = False
        self._month, self._serial = parse_arxiv(_arxiv_id(month, 1)).paper[:4], 0
        self._versions: dict[str, dict[int, Paper]] = {}
        #: Each paper's latest version on arXiv, and the day of its last change.
        self._on_arxiv: dict[str, tuple[Paper, str]] = {}
        self._cites: dict[str, list[Paper | str]] = {}
        self._cited_by: dict[str, list[Paper]] = {}
        self._detections: dict[str, tuple[Detection, ...]] = {}
        self._notices: dict[str, tuple[Json, ...]] = {}
        # Working out a number is the dear part of a paper, so the index grows only as far as lookups need.
        self._by_number: dict[str, Paper] = {}
        self._unindexed: deque[Paper] = deque()
        self._lock = threading.RLock()
        for _ in range(papers):
            self.add()
        if citations:
            random = Random(f"{seed} citations")
            for index, paper in enumerate(self.papers):
                for earlier in random.sample(range(index), min(index, citations)):
                    self.cite(paper, self.papers[earlier])

    @property
    def key(self) -> SigningKey:
        return self._key

    @key.setter
    def key(self, key: SigningKey) -> None:
        # Every record gets a new receipt, and with its old date it would be a conflict.
        with self._lock:
            self._key, self._keyed_at = key, self._clock.advance()

    @property
    def now(self) -> datetime:
        """The latest time that the registry's clock has given a document."""
        return self._clock.now

    # What happens to papers

    def add(
        self,
        arxiv: str | None = None,
        *,
        category: str | None = None,
        cross: Sequence[str] | None = None,
        submitted: datetime | str | None = None,
        title: str | None = None,
        doi: str | None = None,
        form: Form | None = None,
        in_pith: bool = True,
        days_late: int = 0,
    ) -> Paper:
        """A new paper, under the next free id or the one given, which may be old-style or have a version.

        Without `in_pith` only arXiv has it, until `take_in`. With `days_late`, arXiv lists it under an earlier day.
        """
        if isinstance(submitted, str):
            submitted = datetime.fromisoformat(submitted)
        if submitted:
            submitted = submitted.replace(tzinfo=submitted.tzinfo or UTC).astimezone(UTC)
        with self._lock:
            name = parse_arxiv(arxiv) if arxiv else ArxivId(self._next_id())
            chosen = Chosen(category, cross, submitted, title, doi, form)
            return self._announce(
                Paper(name.paper, name.version or 1, self._seed, chosen), in_pith, days_late
            )

    def take_in(self, paper: Paper) -> None:
        """Pith numbers a version that only arXiv had."""
        with self._lock:
            self._enter(paper)

    def touch(self, paper: Paper) -> None:
        """arXiv changes something in the paper's record that does not go into its number."""
        with self._lock:
            self._announce(self._on_arxiv[paper.arxiv][0], in_pith=False)

    def cite(self, citing: Paper, cited: Paper | str) -> None:
        """A journal article is given by its DOI."""
        with self._lock:
            self._cites.setdefault(citing.arxiv, []).append(cited)
            if isinstance(cited, Paper):
                self._cited_by.setdefault(cited.arxiv, []).append(citing)

    def add_notice(self, work: Paper | str, kind: str = "retraction") -> None:
        """A notice on a paper or a DOI, in the citation record of each paper that cites it. Its shape is a guess."""
        name = work.arxiv if isinstance(work, Paper) else work
        event = {"event_type": kind, "event_date": self.today.isoformat(), "source": "simulated_notices"}
        with self._lock:
            self._notices[name] = (*self._notices.get(name, ()), event)

    def add_correction(self, paper: Paper, note: str = "A made-up equation had the wrong sign.") -> None:
        """A correction in the state of this version's bundle. Its shape is a guess."""
        with self._lock:
            self._own(paper).corrections += ({"note": note},)

    def update(
        self, paper: Paper, *, bundle: bool = True, record: bool = False, citation_record: bool = False
    ) -> None:
        """Give the chosen documents new content under the same number."""
        with self._lock:
            paper = self._own(paper)
            if bundle:
                paper.bundle_revision += 1
            if record:
                paper.record_revision += 1
                paper.record_updated = self._clock.tick(("record", paper.number))
            if citation_record:
                self._latest(paper).citation_revision += 1

    def add_finding(
        self, paper: Paper, *, note: str | None = None, doi: str | None = None, severity: str = "critical"
    ) -> Detection:
        """Pith finds fault with one of the paper's references. From now on its record shows that."""
        with self._lock:
            reference = len(self._detections.get(paper.arxiv, ())) + 1
            doi = doi or f"10.5555/made-up.{reference}"
            note = note or f"The cited DOI \u201c{doi}\u201d does not exist."
            at = self._clock.advance()
            return self._detect(Detection(paper.arxiv, paper.version, reference, doi, note, severity, at))

    def rescind(self, paper: Paper, finding: Detection) -> None:
        """Pith takes back what `add_finding` gave."""
        with self._lock:
            self._detect(replace(finding, arxiv=paper.arxiv, at=self._clock.advance(), rescinds=True))

    def has_report(self, paper: Paper) -> bool:
        """Whether it has ever had a finding."""
        return paper.arxiv in self._detections

    def new_version(self, paper: Paper, *, in_pith: bool = True, same_text: bool = False) -> Paper:
        """The paper's next version, which has a number of its own. The old one stays.

        Only with `same_text` can the old one's number still be computed from arXiv's metadata.
        """
        with self._lock:
            latest = self._on_arxiv[paper.arxiv][0]
            new = Paper(latest.arxiv, latest.version + 1, self._seed, latest.chosen, list(latest.hints))
            new.citation_revision = self._latest(paper).citation_revision
            new.abstract_of = (latest.abstract_of or latest.version) if same_text else None
            return self._announce(new, in_pith)

    def remove(self, paper: Paper) -> None:
        """Stop serving this version. Other papers go on citing it."""
        with self._lock:
            self.papers.remove(self._versions[paper.arxiv].pop(paper.version))

    def snapshot(self) -> "Registry":
        """The registry as a mirror would hold it from now on: later changes and new dates never reach it."""
        with self._lock:
            frozen = Registry(0, self._seed, self._key, origin=self.origin, start=self._start)
            frozen.hints = copy.deepcopy(self.hints)
            frozen._keyed_at, frozen._frozen = self._keyed_at, True
            frozen._clock = self._clock if self._frozen else Clock(self._clock.advance())
            frozen._cites = {name: list(papers) for name, papers in self._cites.items()}
            frozen._cited_by = {name: list(papers) for name, papers in self._cited_by.items()}
            frozen._detections = dict(self._detections)
            frozen._notices = dict(self._notices)
            frozen.today, frozen._on_arxiv = self.today, dict(self._on_arxiv)
            for paper in self.papers:
                frozen._enter(copy.copy(paper)).hints = copy.deepcopy(paper.hints)
            return frozen

    # Looking papers up

    def find(self, number: str) -> Paper | None:
        """The served paper that has this bare ID."""
        with self._lock:
            while number not in self._by_number and self._unindexed:
                paper = self._unindexed.popleft()
                self._by_number[paper.number] = paper
            found = self._by_number.get(number)
            return self._versions[found.arxiv].get(found.version) if found else None

    def resolve(self, arxiv: str) -> Paper | None:
        """The version that an arXiv id names, or else the paper's latest."""
        name = parse_arxiv(arxiv)
        with self._lock:
            versions = self._versions.get(name.paper, {})
            return versions.get(name.version or max(versions, default=0))

    def on_arxiv(self) -> list[tuple[Paper, str]]:
        """Each paper's latest version and the day of its last change, in the order of those days."""
        with self._lock:
            return sorted(self._on_arxiv.values(), key=lambda entry: entry[1])

    # Documents

    def bundle(
        self,
        paper: Paper,
        *,
        built_at: datetime | None = None,
        key: SigningKey | None = None,
        edit: Edit | None = None,
    ) -> bytes:
        """A newly built and signed bundle. A given `built_at` leaves the clock alone.

        `edit` changes the whole bundle just before it is signed; the hashes inside are not renewed.
        """
        with self._lock:
            paper = self._own(paper)
            time = built_at or self._tick("bundle", paper.number)
            return compact(build_bundle(paper, self._issuer(key), paper.hints or self.hints, time, edit))

    def record(
        self,
        paper: Paper,
        *,
        built_at: datetime | None = None,
        key: SigningKey | None = None,
        edit: Edit | None = None,
    ) -> bytes:
        """The record, whose bytes change only with news. `built_at` sets its `updated_at`."""
        with self._lock:
            paper = self._own(paper)
            time = built_at or max(paper.record_updated or self._keyed_at, self._keyed_at)
            integrity = integrity_summary(paper.arxiv, self._detections.get(paper.arxiv, ()))
            return compact(build_record(paper, self._issuer(key), integrity, time, edit))

    def citation_record(
        self, paper: Paper, *, built_at: datetime | None = None, edit: Edit | None = None
    ) -> bytes:
        """A newly stamped citation record. `built_at` sets its `as_of`; `edit` comes before the digests."""
        with self._lock:
            paper = self._latest(paper)
            time = built_at or self._tick("citation_record", paper.arxiv)
            cites, cited_by = self._cites.get(paper.arxiv, []), self._cited_by.get(paper.arxiv, [])
            return compact(build_citation_record(paper, cites, cited_by, self._notices, time, edit))

    def integrity_report(
        self, paper: Paper, *, key: SigningKey | None = None, edit: Edit | None = None
    ) -> bytes:
        """It has no events if the paper has had no finding. `edit` comes before the events are signed."""
        with self._lock:
            detections = self._detections.get(paper.arxiv, ())
            return compact(build_integrity_report(paper.arxiv, detections, key or self._key, edit))

    def content_tag(self, kind: str, paper: Paper) -> str:
        """A value that changes when a document has news, and not when it is merely built again."""
        with self._lock:
            paper = self._latest(paper) if kind == "citation_record" else self._own(paper)
            issuer = [self._key.key_id, self._key.fingerprint, self.origin]
            edges = [len(side.get(paper.arxiv, [])) for side in (self._cites, self._cited_by)]
            detections = len(self._detections.get(paper.arxiv, ()))
            news = {
                "bundle": [paper.bundle_revision, paper.corrections, issuer, paper.hints or self.hints],
                "record": [paper.record_revision, issuer, detections],
                "citation_record": [paper.citation_revision, edges, self._notices],
                "integrity_report": [detections, issuer],
            }
            return digest([kind, paper.number, news[kind]])[:32]

    def write_tree(self, folder: str | Path, kinds: Collection[str] = KINDS) -> Path:
        """Write the documents as static files, with bundles under their well-known paths."""
        if unknown := set(kinds) - set(KINDS):
            raise ValueError(f"unknown kinds {sorted(unknown)}; choose from {KINDS}")
        for name, raw in self._files(kinds):
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(raw)
        return Path(folder)

    def _files(self, kinds: Collection[str]) -> Iterator[tuple[str, bytes]]:
        for paper in self.papers:
            if "bundle" in kinds:
                yield f".well-known/pith/{paper.number}/bundle.json", self.bundle(paper)
            if "record" in kinds:
                yield f"pith/{paper.number}.json", self.record(paper)
            if "citation_record" in kinds:
                yield f"paper/{paper.arxiv}/citation-record.json", self.citation_record(paper)
            if "integrity_report" in kinds and self.has_report(paper):
                yield f"pith/{paper.arxiv}/integrity.json", self.integrity_report(paper)

    def _detect(self, detection: Detection) -> Detection:
        self._detections[detection.arxiv] = (*self._detections.get(detection.arxiv, ()), detection)
        for version in self._versions.get(detection.arxiv, {}).values():
            version.record_updated = detection.at
        return detection

    def _announce(self, paper: Paper, in_pith: bool, days_late: int = 0) -> Paper:
        if in_pith:
            self._enter(paper)
        if paper.version >= self._on_arxiv.get(paper.arxiv, (paper,))[0].version:
            self._on_arxiv.pop(paper.arxiv, None)  # a change moves a paper to the end of its day
            self._on_arxiv[paper.arxiv] = (paper, (self.today - timedelta(days=days_late)).isoformat())
        return paper

    def _enter(self, paper: Paper) -> Paper:
        if self._versions.setdefault(paper.arxiv, {}).setdefault(paper.version, paper) is not paper:
            raise ValueError(f"the registry already has {paper.arxiv}v{paper.version}")
        self.papers.append(paper)
        self._unindexed.append(paper)
        return paper

    def _next_id(self) -> str:
        while True:
            self._serial += 1
            if self._serial == 10 ** serial_width(self._month):
                year, month = int(self._month[:2]), int(self._month[2:])
                self._month, self._serial = f"{year + month // 12:02}{month % 12 + 1:02}", 1
            if (arxiv := _arxiv_id(self._month, self._serial)) not in self._on_arxiv:
                return arxiv

    def _own(self, paper: Paper) -> Paper:
        """A snapshot has its own copy of each paper, but callers hold the original."""
        return self._versions.get(paper.arxiv, {}).get(paper.version, paper)

    def _latest(self, paper: Paper) -> Paper:
        return self.resolve(paper.arxiv) or paper

    def _issuer(self, key: SigningKey | None) -> Issuer:
        return Issuer(key or self._key, self.origin or NOWHERE, self._start)

    def _tick(self, kind: str, name: str) -> datetime:
        return self._clock.now if self._frozen else self._clock.tick((kind, name))


def _arxiv_id(month: str, serial: int) -> str:
    return f"{month}.{serial:0{serial_width(month)}}"
