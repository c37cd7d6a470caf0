"""The pages and the Atom feed that a run publishes."""

import html
import json
import re
import shlex
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from mirror_spider import text
from mirror_spider.limits import LIMITS
from mirror_spider.mirror.descriptor import PublicList, Scope
from mirror_spider.pith import Key, Keyring, Kind
from mirror_spider.web.chart import growth_chart
from mirror_spider.web.rendering import is_ours, render

_SIMULATOR_KEY_PREFIX = "simulator-"
_KEYS = re.compile(r' data-keys="([^"]*)"')
_FORM = re.compile(rb'<form role="search".*?</form>', re.DOTALL)


@dataclass(frozen=True)
class ChangeLine:
    at: float
    #: A validated ID.
    number: str
    #: "added" or "updated".
    action: str
    title: str
    arxiv: str | None


@dataclass(frozen=True)
class SourceLine:
    #: Shown as it is, so it must not be a private address.
    label: str
    #: "ok", or a word for what is wrong.
    state: str
    last_answer: float | None
    note: str


@dataclass(frozen=True)
class RunLine:
    started: str
    is_good: bool
    failed: int
    has_asked: bool = True


@dataclass(frozen=True)
class PageFacts:
    mirror_id: str
    generated_at: float
    public_url: str | None
    layout: str
    scope: Scope
    #: By kind.
    documents: dict[str, int]
    total_bytes: int
    last_good_run: float | None
    current_as_of: float | None
    #: None for a follower, which does not check records one by one.
    oldest_check: float | None
    due: int | None
    failing: int
    gone: int
    #: Records added on each day, written as "2026-12-25".
    added_by_day: dict[str, int]
    categories: dict[str, int]
    #: The newest first.
    changes: list[ChangeLine]
    #: The runs that fetch documents, the oldest first.
    runs: list[RunLine]
    sources: list[SourceLine]
    keys: list[Key]
    feed_serial: int
    #: The public key that signs the feed, in PEM.
    feed_key: str | None = None
    queued: int = 0
    is_follower: bool = False
    about: str | None = None
    #: The categories that the mirror keeps current. Its other lists are private.
    lists: tuple[PublicList, ...] = ()

    @property
    def upstream_time(self) -> float | None:
        """Set for a follower, which is no more current than what it follows."""
        if self.is_follower and self.current_as_of != self.last_good_run:
            return self.current_as_of
        return None

    @property
    def own_time(self) -> float | None:
        """A good run that left records unchecked does not bring a mirror up to date."""
        if self.is_follower:
            return self.last_good_run
        return self.current_as_of or self.last_good_run

    @property
    def last_run_failed(self) -> bool:
        """A run that asked no source makes up for none that did."""
        asking = [run for run in self.runs if run.has_asked]
        return not all(run.is_good for run in self.runs[-1:] + asking[-1:])


def render_front_page(facts: PageFacts) -> bytes:
    return render(
        "front.html",
        root="",
        facts=facts,
        keys=key_entries(facts.keys),
        fingerprints={key.key_id: key.fingerprint for key in facts.keys},
        stale_after=LIMITS.page_stale_after,
        held={kind.value: facts.documents.get(kind, 0) for kind in Kind},
        chart=growth_chart(facts.added_by_day, datetime.fromtimestamp(facts.generated_at, UTC).date()),
        categories=sorted(
            ((name, n) for name, n in facts.categories.items() if n > 0), key=lambda row: (-row[1], row[0])
        ),
        address=shlex.quote(text.redact(facts.public_url)) if facts.public_url else None,
    )


def with_search(front_page: bytes) -> bytes:
    """The front page as `serve` can offer it: with a search for words, and links that need no script."""
    if not is_ours(front_page):
        return front_page
    form = render("form.html", root="", query="")
    return _FORM.sub(lambda _: form, front_page).replace(b'href="record.html?id=', b'href="pith/')


def render_record_page(keys: Iterable[Key]) -> bytes:
    """The same for every record and every run, while the keys are."""
    return render("record.html", root="", keys=key_entries(keys))


def key_ids_in(record_page: bytes) -> set[str]:
    """The keys that the run which wrote this page trusted."""
    found = _KEYS.search(record_page.decode(errors="replace"))
    try:
        entries = json.loads(html.unescape(found[1])) if found else []
        return {entry["key_id"] for entry in entries if not entry["revoked"]}
    except (ValueError, TypeError, KeyError):
        return set()


def render_changes(facts: PageFacts) -> bytes:
    """The same bytes while there is no change."""
    feed_id = uuid.uuid5(uuid.NAMESPACE_URL, f"mirror-spider:{facts.mirror_id}")
    return render(
        "changes.atom",
        feed_id=feed_id.urn,
        keys=key_entries(facts.keys),
        base=f"{facts.public_url}/" if facts.public_url else "",
        entries=[
            (uuid.uuid5(feed_id, f"{change.number} {change.at}").urn, change) for change in facts.changes
        ],
    )


def key_entries(keys: Iterable[Key]) -> list[dict[str, Any]]:
    """As in a trust file, with whose key each is, and whether it is built in."""
    return [key.to_object() | {"owner": owner_of(key), "built_in": key.is_built_in} for key in keys]


def owner_of(key: Key) -> str:
    """What Pith has signed is Pith's under any id, so this goes by the key's bytes."""
    if any(key.raw == own.raw for own in Keyring.builtin()):
        return "pith"
    return "simulator" if key.key_id.startswith(_SIMULATOR_KEY_PREFIX) else "operator"
