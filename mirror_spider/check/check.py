"""The work of `check`: trying a configuration before cron does.

It takes no lock, and writes only small probes under `.mirror-spider/`. A failed check does not end the run,
so the operator sees every fault at once. A fault is reported only by the first check that meets it.
"""

import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, cast

from mirror_spider.arxiv.sets import split_patterns
from mirror_spider.arxiv.snapshot import check_snapshot
from mirror_spider.arxiv.source import metadata_source, require_metadata
from mirror_spider.check import machine, storage
from mirror_spider.check.check_result import CheckResult
from mirror_spider.check.websites import RecordToTry, SiteChecks
from mirror_spider.config import Config
from mirror_spider.crawl.samples import Samples
from mirror_spider.errors import Exit, MirrorError, StoreError, UsageError
from mirror_spider.feed.signing import load_feed_key
from mirror_spider.feed.writer import FeedWriter
from mirror_spider.follow.upstream import Unavailable, Upstream, upstream_address
from mirror_spider.ledger import meta
from mirror_spider.ledger.database import Ledger
from mirror_spider.limits import MINUTE
from mirror_spider.mirror.descriptor import Descriptor
from mirror_spider.mirror.ignored import Ignored
from mirror_spider.mirror.opening import peek_descriptor
from mirror_spider.mirror.saved_lists import category_in, refuse_wrong_category
from mirror_spider.mirror.state import StateFolder
from mirror_spider.mirror.trust import load_keys
from mirror_spider.pith import ArxivId, Keyring
from mirror_spider.run.context import Context
from mirror_spider.stop import Stop
from mirror_spider.store.base import Store
from mirror_spider.store.connect import open_store
from mirror_spider.store.folder import FolderStore
from mirror_spider.text import counted, duration
from mirror_spider.urls import site_of
from mirror_spider.workers.dispatch import Workers
from mirror_spider.workers.pools import Cluster
from mirror_spider.workers.spec import WorkerSpec, worker_spec

if TYPE_CHECKING:
    from mirror_spider.store.s3.store import S3Store

#: A record that Pith is known to have, for a mirror that holds none yet.
_KNOWN_RECORD = ("DSN7CWMLJYUVK2HBKYVACSSFO5", ArxivId("1904.01631"))
_CLOCK_TOLERANCE = MINUTE


class ConfigurationCheck:
    def __init__(self, config: Config) -> None:
        self._config = config
        split_patterns(config.category)  # a wrong name would stop every crawl
        self._metadata = metadata_source(config)
        for location in config.list:
            refuse_wrong_category(location)
            if category := category_in(location):
                require_metadata(category, self._metadata)
        self._keys: Keyring = load_keys(config.trust)
        self._store = open_store(config.to, endpoint_url=config.endpoint_url)
        self._state = StateFolder(config)
        self._descriptor: Descriptor | None = None
        #: How far this machine's clock is ahead of each server's, in seconds.
        self._clock_offsets: dict[str, float] = {}

    def run(self) -> Iterator[CheckResult]:
        """Yields each result when it is known, since some checks wait for a timeout."""
        config = self._config
        yield from self._check_machine()
        yield from self._check_mirror()
        yield from self._check_store("state", self._state.private)
        yield from self._check_feed_key()
        if isinstance(self._metadata, Path):
            yield _check_snapshot(self._metadata)
        spec = worker_spec(config, named_urls=filter(None, [config.public_url, config.arxiv_metadata]))
        if config.upstream and not config.offline:
            yield _check_upstream(config, config.upstream)
        if not config.offline:
            yield from self._check_sites(spec)
        if config.cluster:
            yield _check_cluster(spec, config.cluster)
        yield self._check_clock()

    def _check_machine(self) -> Iterator[CheckResult]:
        yield from machine.check_sqlite()
        yield machine.check_libraries()
        yield machine.check_file_system(self._state.folder)
        if _as_bucket(self._store) or _as_bucket(self._state.private):
            yield from machine.check_s3_environment()
        if self._config.metrics_file:
            yield machine.check_metrics_file(self._config.metrics_file)

    def _check_mirror(self) -> Iterator[CheckResult]:
        store = self._store
        try:
            self._descriptor = peek_descriptor(store, self._state, self._config)
        except StoreError as error:
            yield CheckResult.from_error("store: credentials and reading", error)
            return
        yield CheckResult("store: credentials and reading", store.address)
        if self._descriptor:
            yield CheckResult("mirror", f"id {self._descriptor.mirror_id}, layout {self._descriptor.layout}")
        else:
            yield self._check_empty_place()
        yield from self._check_store("store", store)
        bucket = _as_bucket(store)
        if bucket:
            with suppress(StoreError):  # already reported as a missing right
                yield storage.check_conditional_writes(bucket)
                server_time = bucket.server_time()
                if server_time:
                    self._clock_offsets["the store"] = time.time() - server_time

    def _check_empty_place(self) -> CheckResult:
        absent = f"There is no mirror in {self._store.address}"
        with suppress(StoreError), self._state.reading(self._store) as ledger:
            if ledger and ledger.get(meta.MIRROR_ID):
                fix = "Check --to, and that its disk is mounted. For a new mirror, give another --state."
                return CheckResult("mirror", f"{absent}, but the state folder knows one.", fix, Exit.USAGE)
        return CheckResult("mirror", f"{absent} yet. The first `sync`, `backfill` or `follow` creates it.")

    def _check_feed_key(self) -> Iterator[CheckResult]:
        try:
            key = load_feed_key(self._config.feed_key)
            if self._descriptor:
                with suppress(StoreError), self._state.reading(self._store) as ledger:
                    FeedWriter(self._store, ledger or Ledger(None), self._descriptor.mirror_id).prepare(key)
        except UsageError as error:
            yield CheckResult.from_error("feed", error)

    def _check_store(self, name: str, store: Store) -> Iterator[CheckResult]:
        yield from storage.check_rights(name, store)
        bucket = _as_bucket(store)
        if bucket:
            with suppress(StoreError):
                yield from storage.check_bucket(name, bucket)

    def _check_sites(self, spec: WorkerSpec) -> Iterator[CheckResult]:
        public_url = site_of(self._config.public_url) if self._config.public_url else None
        service = self._metadata if isinstance(self._metadata, str) else None
        sources = spec.sources
        if self._config.upstream and not (self._config.source or self._config.list):
            # A follower asks neither Pith nor arXiv.
            sources = ()
            service = None
        yield machine.check_authorities()
        yield from machine.check_proxies(filter(None, [*sources, service, public_url]))
        with closing(Workers(self._config, spec, Stop())) as workers:
            sites = SiteChecks(workers, self._keys, self._config.timeout)
            for source in sources:
                yield from sites.check_source(source, self._records_to_try(source))
            if service:
                is_needed = _needs_metadata(self._config)
                arxiv = self._records_to_try(None)[0].arxiv or _KNOWN_RECORD[1]
                yield sites.check_metadata_service(service, arxiv, is_needed=is_needed)
            if public_url:
                yield from sites.check_public_url(public_url, self._descriptor)
        self._clock_offsets |= sites.clock_offsets

    def _records_to_try(self, source: str | None) -> list[RecordToTry]:
        """As for a crawl's probe: some records that this source has confirmed, or else one that any should have."""
        with suppress(StoreError), self._state.reading(self._store) as ledger:
            samples = Samples(ledger, Ignored.of(self._config.ignore)) if ledger else None
            confirmed = samples.held(source) if samples else []
            records = [
                RecordToTry(number, ArxivId(paper) if paper else None, bool(confirmed))
                for number, paper in confirmed or (samples.held()[:1] if samples else [])
                if number
            ]
            if records:
                return records
        return [RecordToTry(*_KNOWN_RECORD, is_confirmed=False)]

    def _check_clock(self) -> CheckResult:
        if not self._clock_offsets:
            return CheckResult(
                "clock", "There was no server to compare it with.", "Make sure that NTP is running."
            )
        other, offset = max(self._clock_offsets.items(), key=lambda pair: abs(pair[1]))
        if abs(offset) <= _CLOCK_TOLERANCE:
            return CheckResult("clock", f"It agrees with {' and '.join(self._clock_offsets)}.")
        direction = "ahead of" if offset > 0 else "behind"
        detail = f"It is {duration(abs(offset))} {direction} {other}."
        return CheckResult("clock", detail, "Set it with NTP: leases and dates depend on it.", Exit.FAILURES)


def _as_bucket(store: Store) -> "S3Store | None":
    """None for a folder. Asking for `S3Store` by its type would import boto3."""
    return None if isinstance(store, FolderStore) else cast("S3Store", store)


def _needs_metadata(config: Config) -> bool:
    """Whether the user has named a metadata source, or a category to list."""
    if config.arxiv_metadata is not None:
        return True
    return any(map(category_in, config.list))


def _check_snapshot(path: Path) -> CheckResult:
    name = f"arXiv metadata {path}"
    try:
        check_snapshot(path)
    except MirrorError as error:
        return CheckResult(name, error.cause, error.advice or "Download it again.", error.exit_code)
    return CheckResult(name, "It begins as a snapshot should.")


def _check_upstream(config: Config, given: str) -> CheckResult:
    context = Context.begin("check", config)
    try:
        spec = worker_spec(config, upstream=upstream_address(given, config))
        with closing(Workers(config, spec, context.stop)) as workers:
            head = Upstream(context, workers, context.report.add_findings).feed().head
    except MirrorError as error:
        return CheckResult.from_error("upstream", error)
    except Unavailable:
        causes = [*context.report.failures, *(alarm.message for alarm in context.report.alarms.values())]
        # `check` keeps nothing, so what follows the first sentence of an alarm does not apply.
        cause = causes[0].partition(". ")[0].rstrip(".")
        return CheckResult("upstream", f"{cause}.", "Check `upstream` and --upstream-key.", Exit.FAILURES)
    signed = "an --upstream-key has signed it" if config.upstream_key else "no --upstream-key was given"
    return CheckResult("upstream", f"The head of mirror {head.mirror_id} can be read, and {signed}.")


def _check_cluster(spec: WorkerSpec, address: str) -> CheckResult:
    try:
        with closing(Cluster(spec, lambda: 0, address)) as cluster:
            return CheckResult("cluster", f"Its workers have {counted(cluster.processes, 'thread')}.")
    except MirrorError as error:
        return CheckResult.from_error("cluster", error)
