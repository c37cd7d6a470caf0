"""What differs between two copies of a document. No I/O happens here."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from mirror_spider.catalog.descriptions import IsWithdrawn, Work, citing_papers, notices, paper_of, references
from mirror_spider.pith import Document, Kind, canonical_json
from mirror_spider.pith.documents import content_of, unstamped, values_of
from mirror_spider.pith.fields import text_at
from mirror_spider.pith.integrity import findings_of
from mirror_spider.text import counted, first_few

_NAMED_AT_MOST = 4
# These follow from other fields, and change whenever those do.
_DERIVED = ("sha256", "event_id", "applied_event_ids", "event_count")


@dataclass(frozen=True, slots=True)
class Difference:
    #: A path such as `state.current.corrections[0]`.
    field: str
    #: None where the copy has no such field.
    before: Any
    after: Any


def differences(
    old: Document, new: Document, is_withdrawn: IsWithdrawn = lambda _: False
) -> list[Difference]:
    """Without what Pith renews at each request. A bundle's state repeats its events, so those are left out."""
    before, after = (_comparable(document, is_withdrawn) for document in (old, new))
    found = list(_compare("", before, after))
    if new.kind == Kind.BUNDLE:
        in_state = [item for item in found if not item.field.startswith("events")]
        return in_state if any(item.field.startswith("state.current") for item in in_state) else found
    return found


def _comparable(document: Document, is_withdrawn: IsWithdrawn) -> Any:
    content = content_of(document)
    if document.kind == Kind.CITATION_RECORD:
        sides = {"outbound": references(document), "inbound": citing_papers(document)}
        for side, works in sides.items():
            content[side] = [
                {"withdrawn": work.arxiv} if work.arxiv and is_withdrawn(work.arxiv) else item
                for item, work in zip(content[side], works, strict=True)
            ]
    return content


def _compare(path: str, before: Any, after: Any) -> Iterator[Difference]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in {**before, **after}:
            if not key.endswith(_DERIVED):
                yield from _compare(f"{path}.{key}".lstrip("."), before.get(key), after.get(key))
    elif isinstance(before, list) and isinstance(after, list):
        # An item that only moved is no difference.
        lost, gained = _beyond(before, after), _beyond(after, before)
        for index in sorted({*lost, *gained}):
            yield from _compare(f"{path}[{index}]", lost.get(index), gained.get(index))
    elif canonical_json(before) != canonical_json(after):
        yield Difference(path, before, after)


def _beyond(items: list[Any], others: list[Any]) -> dict[int, Any]:
    """The items that the others lack, by their places."""
    spare, found = Counter(map(canonical_json, others)), {}
    for index, item in enumerate(items):
        spare[key := canonical_json(item)] -= 1
        if spare[key] < 0:
            found[index] = item
    return found


def summary(old: Document, new: Document) -> str:
    """In words. It quotes no title, so that it can be kept and shown whatever is withdrawn later."""
    words = _about_notices(old, new)
    if new.kind == Kind.CITATION_RECORD:
        words += _counts(_names(references(old)), _names(references(new)), "reference")
        words += _counts(_names(citing_papers(old)), _names(citing_papers(new)), "citing paper")
    elif not new.kind.is_named_by_paper:
        before, after = paper_of(old), paper_of(new)
        fields = ("title", "authors", "abstract", "doi")
        words += [f"{name} changed" for name in fields if getattr(before, name) != getattr(after, name)]
    if old.key_id != new.key_id:
        words.append(f"signed with the key {new.key_id}")
    if new.kind == Kind.BUNDLE:
        words += _counts(_event_types(old), _event_types(new), "event")
    if not words:
        names = list(dict.fromkeys(_last_steps(item.field) for item in differences(old, new)))
        words = [f"{first_few(names, _NAMED_AT_MOST) or 'hashes'} changed"]
    return "; ".join(words)


def summary_of_first(document: Document) -> str:
    return "; ".join(_about_notices(None, document))


def _about_notices(old: Document | None, new: Document) -> list[str]:
    if new.kind == Kind.INTEGRITY_REPORT:
        return _about_findings(old, new)
    before, after = (
        [
            [*_names((notice.work,) if notice.work else ()), unstamped(notice.content)]
            for notice in notices(copy)
        ]
        if copy
        else []
        for copy in (old, new)
    )
    if new.kind == Kind.BUNDLE:
        return _counts(before, after, "signed correction")
    return _counts(before, after, "unsigned notice", " on cited works")


def _about_findings(old: Document | None, new: Document) -> list[str]:
    """Each finding is counted once, by what has become of it."""
    was_rescinded = {finding.evidence_hash: finding.rescinded for finding in findings_of(old)} if old else {}
    verbs: Counter[str] = Counter()
    for finding in findings_of(new):
        if was_rescinded.pop(finding.evidence_hash, None) != finding.rescinded:
            verbs["rescinded" if finding.rescinded else "added"] += 1
    verbs["removed"] = len(was_rescinded)
    return [f"{counted(count, 'signed finding')} {verb}" for verb, count in verbs.items() if count]


def _event_types(bundle: Document) -> list[str]:
    return [text_at(event, "event_type") for event in values_of(bundle)["events"]]


def _names(works: Iterable[Work]) -> list[str | None]:
    return [work.arxiv or (work.doi or "").lower() or work.title for work in works]


def _counts(before: list[Any], after: list[Any], noun: str, tail: str = "") -> list[str]:
    sides = (("added", _beyond(after, before)), ("removed", _beyond(before, after)))
    return [f"{counted(len(items), noun)}{tail} {verb}" for verb, items in sides if items]


def _last_steps(path: str) -> str:
    return ".".join(step.partition("[")[0] for step in path.split(".")[-2:])
