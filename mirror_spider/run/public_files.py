"""The files that describe a mirror to the outside: its manifest, its pages and their index."""

import json
import logging
import time
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

from mirror_spider.clock import unless_in_future
from mirror_spider.config import Config
from mirror_spider.errors import Exit
from mirror_spider.feed.signing import load_feed_key, public_pem
from mirror_spider.ledger import meta
from mirror_spider.mirror.locked_mirror import LockedMirror
from mirror_spider.mirror.overview import describe_mirror, state_of
from mirror_spider.net.addresses import is_public
from mirror_spider.pith import Kind
from mirror_spider.pith.links import SUFFIX
from mirror_spider.pith.merge import MERGE_VERSION
from mirror_spider.run.report import CRAWLS
from mirror_spider.store.base import Write
from mirror_spider.store.layout import CHANGES, FRONT_PAGE, MANIFEST, RECORD_PAGE, Role, key_for
from mirror_spider.text import timestamp
from mirror_spider.urls import site_of
from mirror_spider.web.lookup_index import publish_lookup
from mirror_spider.web.page import (
    ChangeLine,
    PageFacts,
    RunLine,
    SourceLine,
    render_changes,
    render_front_page,
    render_record_page,
)
from mirror_spider.web.rendering import is_ours

log = logging.getLogger(__name__)

_SOURCES_SHOWN = 12
_RUNS_SHOWN = 59
_PRIVATE_DOMAINS = (
    ".localhost",
    ".local",
    ".localdomain",
    ".internal",
    ".lan",
    ".corp",
    ".home",
    ".home.arpa",
)


def publish_site(mirror: LockedMirror, config: Config, this_run: dict[str, Any] | None) -> None:
    """`this_run` is the summary of the run, which the ledger does not have yet."""
    store, ledger = mirror.store, mirror.ledger
    if config.public_url:
        ledger.set(meta.PUBLIC_URL, site_of(config.public_url))
        manifest = _manifest(site_of(config.public_url), mirror.descriptor.layout)
        store.put(MANIFEST, json.dumps(manifest, indent=2).encode() + b"\n")
    publish_lookup(store, ledger)
    facts = _facts(mirror, config, this_run)
    files = {
        RECORD_PAGE: render_record_page(facts.keys),
        CHANGES: render_changes(facts),
        FRONT_PAGE: render_front_page(facts),
    }
    writes = []
    for (key, body), existing in zip(files.items(), store.get_many(list(files)), strict=True):
        if existing and existing.body and not is_ours(existing.body):
            log.info("%s is not this program's, and is left as it is.", key)
        elif not existing or existing.body != body:
            writes.append(Write(key, body))
    store.put_many(writes)


def _manifest(base: str, layout: str) -> dict[str, Any]:
    def pattern(role: Kind | Role) -> str:
        return f"{base}/{key_for(role, SUFFIX)}"

    mirror = {
        "name": urlsplit(base).hostname,
        "mirror_type": urlsplit(base).scheme,
        "base_url": base,
        "status": "mirror",
        "public_key": None,
        "bundle_pattern": pattern(Role.BUNDLE_COPY if layout == "full" else Kind.BUNDLE),
        "state_pattern": pattern(Role.STATE) if layout == "full" else None,
        "well_known_pattern": pattern(Kind.BUNDLE),
    }
    return {
        "manifest_type": "pith_mirror_manifest",
        "manifest_version": "1.0",
        "generated_at": timestamp(time.time()),
        "merge_version": MERGE_VERSION,
        "mirrors": [mirror],
    }


def _facts(mirror: LockedMirror, config: Config, this_run: dict[str, Any] | None) -> PageFacts:
    ledger, descriptor = mirror.ledger, mirror.descriptor
    status = describe_mirror(descriptor, ledger, config)
    oldest = ledger.refresh.least_recently_checked() if status.refresh else None
    public_url = ledger.get(meta.PUBLIC_URL)
    sources = [
        SourceLine(
            origin if health.public else f"Private source {position}",
            state_of(health),
            health.last_answer or None,
            "" if state_of(health) == "ok" else health.last_fault,
        )
        for position, (origin, health) in enumerate(list(ledger.hosts().items())[:_SOURCES_SHOWN], 1)
    ]
    runs = [*reversed(ledger.recent_runs(_RUNS_SHOWN)), *([this_run] if this_run else [])]
    # A run that was told to stop says nothing about the mirror's health.
    runs = [run for run in runs if run["command"] in CRAWLS and run["stopped_by"] != "signal"]
    return PageFacts(
        mirror_id=descriptor.mirror_id,
        generated_at=time.time(),
        public_url=public_url if public_url and not _is_plainly_private(public_url) else None,
        layout=descriptor.layout,
        scope=descriptor.scope,
        documents=status.documents,
        total_bytes=status.bytes,
        last_good_run=unless_in_future(ledger.get(meta.LAST_GOOD_RUN)),
        current_as_of=ledger.current_as_of(),
        oldest_check=oldest[1] if oldest else None,
        due=status.refresh.due if status.refresh else None,
        failing=status.failing,
        gone=status.gone,
        added_by_day=ledger.tally("added"),
        categories=ledger.tally("category"),
        changes=[
            ChangeLine(at, number, "added" if action == "stored" else action, title, arxiv)
            for at, number, action, title, arxiv in reversed(mirror.changes)
            if ledger.holdings.numbers(number)
        ],
        runs=[
            RunLine(
                run["started"], run["exit_code"] == Exit.GOOD, run["counts"]["failed"], run["requests"] > 0
            )
            for run in runs
        ],
        sources=sources,
        keys=list(mirror.keys),
        feed_serial=status.feed_serial,
        feed_key=public_pem(load_feed_key(config.feed_key)),
        about=descriptor.about,
        lists=descriptor.lists,
        queued=ledger.still_to_come(),
        is_follower=status.refresh is None,
    )


def _is_plainly_private(url: str) -> bool:
    host = (urlsplit(url).hostname or "").rstrip(".")
    try:
        return not is_public(str(ip_address(host)))
    except ValueError:
        return "." not in host or host.endswith(_PRIVATE_DOMAINS)
