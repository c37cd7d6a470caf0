"""The work of `show`: all that the mirror knows of one record. The fields of these results are those of its JSON."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from mirror_spider.catalog.descriptions import Claim, Notice, Paper, paper_of
from mirror_spider.catalog.differences import Difference, differences, summary
from mirror_spider.catalog.open_catalog import Catalog, Citation
from mirror_spider.clock import unless_in_future
from mirror_spider.ledger.rows import arxiv_in, arxiv_target
from mirror_spider.mirror.open_mirror import OpenMirror
from mirror_spider.mirror.verdict import DocumentVerdict, judge_stored
from mirror_spider.net.order import hints_in
from mirror_spider.pith import Document, Kind
from mirror_spider.pith.agreement import disagreements
from mirror_spider.seeds import Seed, ShortNumber
from mirror_spider.store.layout import DocRef, document_of
from mirror_spider.text import timestamp


@dataclass(frozen=True)
class ShownPaper:
    pith_number: str
    #: With its version.
    arxiv: str | None
    version: str | None
    title: str
    authors: str
    abstract: str
    doi: str | None
    categories: tuple[str, ...]
    submitted: str | None
    primary_category: str | None
    license: str | None
    summary: str | None
    claims: tuple[Claim, ...]
    #: Who wrote the summary and the claims, if there are any.
    read_by: str | None


@dataclass(frozen=True)
class ShownDocument:
    key: str
    kind: str | None
    valid: bool
    level: str | None
    date: str | None
    key_id: str | None
    passed: tuple[str, ...]
    reason: str | None
    detail: str | None
    notes: tuple[str, ...]


@dataclass(frozen=True)
class ShownJob:
    state: str
    reason: str
    detail: str


@dataclass(frozen=True)
class ShownSources:
    answered: str | None
    hinted: list[str]


@dataclass(frozen=True)
class ShownVersion:
    version: str | None
    number: str


@dataclass(frozen=True)
class ReplacedCopy:
    key: str
    date: str | None
    valid: bool
    reason: str | None


@dataclass(frozen=True)
class ShownUpdate:
    """How a document differs from the copy before it."""

    kind: Kind
    before: str
    after: str
    what: str
    fields: list[Difference]


@dataclass(frozen=True)
class PaperDetails:
    cites: list[Citation]
    cited_by: list[Citation]
    cites_total: int | None
    cited_by_total: int | None
    cited_by_is_complete: bool
    first_stored: str | None
    last_checked: str | None
    gone_since: str | None
    sources: ShownSources
    #: In JSON, each kind has a field of its own.
    histories: dict[Kind, list[ReplacedCopy]]
    other_versions: list[str]
    versions: list[ShownVersion]

    def as_json(self) -> dict[str, object]:
        values = {name: value for name, value in vars(self).items() if name != "histories"}
        for kind, copies in self.histories.items():
            values["history" if kind == Kind.BUNDLE else f"{kind}_history"] = copies
        return values


@dataclass(frozen=True)
class Shown:
    target: str
    held: bool
    withdrawn: bool
    queue: ShownJob | None
    paper: ShownPaper | None
    #: A paper that is not held may have some too.
    notices: tuple[Notice, ...]
    documents: list[ShownDocument]
    #: None if there is no paper. In JSON, its fields stand beside the others.
    details: PaperDetails | None
    #: None unless it was asked for.
    diff: list[ShownUpdate] | None

    @property
    def is_sound(self) -> bool:
        return self.held and all(document.valid for document in self.documents)

    def as_json(self) -> dict[str, object]:
        values = {name: value for name, value in vars(self).items() if name not in ("details", "diff")}
        if self.details:
            values |= self.details.as_json()
        if self.diff is not None:
            values["diff"] = self.diff
        return values


def show(catalog: Catalog, seed: Seed | ShortNumber, *, diff: bool = False) -> Shown:
    target = catalog.target(seed)
    verdicts = None if catalog.withdrawal_of(target) else _examine_target(catalog, target)
    present = verdicts or []
    valid = {verdict.document.kind: verdict.document for verdict in present if verdict.document}
    main = valid.get(Kind.BUNDLE) or valid.get(Kind.RECORD)
    paper = None
    if main:
        paper = paper_of(main, valid.get(Kind.RECORD), valid.get(Kind.CITATION_RECORD), catalog.is_withdrawn)
        paper = replace(paper, integrity_report=valid.get(Kind.INTEGRITY_REPORT))
    job = catalog.ledger.standing(target) if catalog.ledger else None
    return Shown(
        target=target,
        held=bool(present),
        withdrawn=verdicts is None,
        queue=ShownJob(*job) if job else None,
        paper=_paper(paper) if paper else None,
        notices=_notices(catalog, target, paper) if verdicts is not None else (),
        documents=[_document(verdict, valid.get(Kind.BUNDLE)) for verdict in present],
        details=_details(catalog, paper) if paper else None,
        diff=[found for held in valid.values() for found in _diff(catalog, held)] if diff else None,
    )


def _notices(catalog: Catalog, target: str, paper: Paper | None) -> tuple[Notice, ...]:
    if paper:
        return catalog.with_all_notices(paper).notices
    arxiv = arxiv_in(target)
    found = catalog.notices.find([arxiv.paper]) if arxiv else []
    return tuple(map(catalog.notices.reader(), found))


def _examine_target(catalog: Catalog, target: str) -> list[DocumentVerdict] | None:
    """A verdict on each of its stored documents. None if they turn out to be of a withdrawn paper."""
    mirror = catalog.mirror
    arxiv = arxiv_in(target)
    number = catalog.number_meant(target)
    verdicts = _examine_all(mirror, number, by_paper=False) if number else []
    first = next((verdict.document for verdict in verdicts if verdict.document), None)
    if first:
        if mirror.withdrawals.cover(first.name, first.arxiv):
            return None
        arxiv = first.arxiv
    if arxiv is None or catalog.is_withdrawn(arxiv.paper):
        return verdicts
    # The versions of a paper share some documents. Those alone count only where no version is held.
    if verdicts or not catalog.numbers(arxiv_target(arxiv.paper)):
        verdicts += _examine_all(mirror, arxiv.paper, by_paper=True)
    return verdicts


def _examine_all(mirror: OpenMirror, name: str, *, by_paper: bool) -> list[DocumentVerdict]:
    documents = [DocRef(kind, name) for kind in Kind if kind.is_named_by_paper == by_paper]
    return list(filter(None, (_examine(mirror, ref.key) for ref in documents)))


def _examine(mirror: OpenMirror, key: str) -> DocumentVerdict | None:
    raw = mirror.store.read(key)
    if raw is None:
        return None
    return judge_stored(key, key, raw, mirror.keys)


def _paper(paper: Paper) -> ShownPaper:
    version = _version(paper.version)
    return ShownPaper(
        pith_number=paper.pith_number,
        arxiv=paper.arxiv + (version or "") if paper.arxiv else None,
        version=version,
        title=paper.title,
        authors=paper.authors,
        abstract=paper.abstract,
        doi=paper.doi,
        categories=paper.categories,
        submitted=paper.submitted.isoformat() if paper.submitted else None,
        primary_category=paper.primary_category,
        license=paper.license,
        summary=paper.summary,
        claims=paper.claims,
        read_by=paper.read_by,
    )


def _version(version: int | None) -> str | None:
    return f"v{version}" if version else None


def _document(verdict: DocumentVerdict, bundle: Document | None) -> ShownDocument:
    shown = ShownDocument(
        key=verdict.input,
        kind=verdict.kind,
        valid=False,
        level=None,
        date=None,
        key_id=None,
        passed=verdict.checks,
        reason=verdict.reason,
        detail=verdict.detail,
        notes=(),
    )
    document = verdict.document
    if document is None:
        return shown
    notes = tuple(document.notes)
    parts = disagreements(document, bundle) if bundle and document.kind == Kind.RECORD else []
    if parts:
        notes += (f"it disagrees with the signed bundle ({', '.join(parts)}), so it is not used",)
    return replace(
        shown, valid=True, level=document.level, date=_date(document), key_id=document.key_id, notes=notes
    )


def _date(document: Document) -> str:
    return timestamp(document.stamp.timestamp())


def _details(catalog: Catalog, paper: Paper) -> PaperDetails:
    ledger = catalog.ledger
    held = ledger.holdings.record(paper.number) if ledger else None
    added = unless_in_future(held.added_at) if held else None
    checked = held.last_checked if held else None
    gone_since = ledger.refresh.gone_since(paper.number) if ledger else None
    versions = catalog.numbers(arxiv_target(paper.arxiv)) if paper.arxiv else []
    hinted = hints_in(paper.documents[0]).sites
    return PaperDetails(
        cites=catalog.cites(paper),
        cited_by=catalog.cited_by(paper),
        cites_total=paper.cites_total,
        cited_by_total=paper.cited_by_total,
        cited_by_is_complete=catalog.is_current,
        first_stored=timestamp(added) if added else None,
        last_checked=timestamp(checked) if checked else None,
        gone_since=timestamp(gone_since) if gone_since else None,
        sources=ShownSources(held.source if held else None, [site.base for site in hinted]),
        histories={kind: _history(catalog, kind, paper) for kind in Kind},
        other_versions=[other for other in versions if other != paper.number],
        versions=[ShownVersion(_version(catalog.version(other)), other) for other in versions],
    )


def _history(catalog: Catalog, kind: Kind, paper: Paper) -> list[ReplacedCopy]:
    name = paper.arxiv if kind.is_named_by_paper else paper.number
    if name is None:
        return []
    ref = DocRef(kind, name)
    copies = []
    for item in catalog.mirror.store.scan(ref.history_prefix):
        verdict = _examine(catalog.mirror, item.key) if document_of(item.key) == ref else None
        if verdict:
            date = _date(verdict.document) if verdict.document else None
            copies.append(ReplacedCopy(item.key, date, verdict.document is not None, verdict.reason))
    return sorted(copies, key=lambda copy: copy.date or "")


def _diff(catalog: Catalog, document: Document) -> Iterator[ShownUpdate]:
    replaced = [old for old in catalog.history(document) if old.raw != document.raw]
    # A date that is not signed may be later than that of the copy which replaced it.
    earlier = [old for old in replaced if old.stamp <= document.stamp] or replaced
    for old in earlier[-1:]:
        fields = differences(old, document, catalog.is_withdrawn)
        yield ShownUpdate(document.kind, _date(old), _date(document), summary(old, document), fields)
