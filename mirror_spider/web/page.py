"""The status page: one file that needs nothing else, wherever the mirror is served from."""

import base64
import hashlib
import shlex
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from importlib import resources

from jinja2 import Environment, StrictUndefined, Template
from markupsafe import Markup

from mirror_spider import text
from mirror_spider.limits import DAY, KIB
from mirror_spider.mirror.descriptor import Scope
from mirror_spider.pith import Key, Keyring, Kind
from mirror_spider.pith.fields import number_or_none
from mirror_spider.store import layout
from mirror_spider.web.chart import growth_chart

_GENERATOR = '<meta name="generator" content="mirror-spider">'
#: A daily run may be late, or fail once, before the page says so.
_STALE_AFTER = 2 * DAY


@dataclass(frozen=True)
class Change:
    at: float
    number: str
    action: str
    title: str
    arxiv: str | None


@dataclass(frozen=True)
class SourceLine:
    #: Shown as it is, so it must not be a private address.
    label: str
    #: "ok", "failing", "paused" or "refusing".
    state: str
    last_answer: float | None
    note: str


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
    #: None for a follower, which does not check records one by one.
    oldest_check: float | None
    due: int | None
    failing: int
    #: Records added on each day, written as "2026-12-25".
    added_by_day: dict[str, int]
    categories: dict[str, int]
    changes: list[Change]
    sources: list[SourceLine]
    keys: list[Key]
    feed_serial: int


def render_status_page(facts: PageFacts) -> bytes:
    page = _template().render(
        facts=facts,
        held={kind.value: facts.documents.get(kind, 0) for kind in Kind},
        chart=growth_chart(facts.added_by_day, _utc(facts.generated_at).date()),
        categories=sorted(
            ((name, n) for name, n in facts.categories.items() if n > 0), key=lambda row: (-row[1], row[0])
        ),
        changes=sorted(facts.changes, key=lambda change: -change.at),
        address=shlex.quote(text.redact(facts.public_url)) if facts.public_url else None,
    )
    return page.encode()


def is_our_page(body: bytes) -> bool:
    """Whether a run wrote this `index.html`, and so may replace it."""
    return _GENERATOR.encode() in body[:KIB]


@cache
def _template() -> Template:
    environment = Environment(
        autoescape=True, finalize=_plain, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        bundle_link=_bundle_link,
        counted=text.counted,
        grouped="{:,}".format,
        percent="{:.2f}%".format,
        size=text.size,
        timestamp=text.timestamp,
        utc=_utc,
    )
    style, script = _asset("status.css"), _asset("status.js")
    constants = {
        "generator": Markup(_GENERATOR),
        "style": Markup(style),
        "style_hash": Markup(_policy_hash(style)),
        "script": Markup(script),
        "script_hash": Markup(_policy_hash(script)),
        "paths": layout,
        "builtin_fingerprints": [key.fingerprint for key in Keyring.builtin()],
        "stale_after": _STALE_AFTER,
    }
    return environment.from_string(_asset("status.html"), constants)


def _plain(value: object) -> object:
    """Escaping stops markup, but not credentials in a URL or characters that turn the text around."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return text.printable(" ".join(value.split()))
    return value


def _bundle_link(number: str) -> str | None:
    valid = number_or_none(number)
    return valid and layout.key_for(Kind.BUNDLE, valid)


def _utc(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def _policy_hash(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
