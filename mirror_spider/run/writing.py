"""The life of a run that writes: locks, catching up, the work, and what is published at the end."""

import sqlite3
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from mirror_spider.catalog.catalog_file import purge_catalogs
from mirror_spider.clock import unless_in_future
from mirror_spider.errors import Exit, LockedError, MirrorError, StoreError
from mirror_spider.feed.signing import load_feed_key
from mirror_spider.ledger import meta
from mirror_spider.ledger.database import is_corruption
from mirror_spider.ledger.meta import LastWriter
from mirror_spider.mirror.descriptor import apply_options
from mirror_spider.mirror.last_writer import save_last_writer
from mirror_spider.mirror.locked_mirror import LockedMirror
from mirror_spider.mirror.opening import no_mirror_in, peek_descriptor
from mirror_spider.mirror.overview import describe_mirror
from mirror_spider.mirror.quarantine import is_of_withdrawn
from mirror_spider.mirror.state import StateFolder
from mirror_spider.mirror.takedown import apply_withdrawals
from mirror_spider.mirror.trust import load_keys
from mirror_spider.net.fetch import FetchReason
from mirror_spider.net.findings import Findings, Problem
from mirror_spider.run.context import Context
from mirror_spider.run.locking import locked
from mirror_spider.run.outcomes import Outcome
from mirror_spider.run.pruning import count_outside_scope
from mirror_spider.run.public_files import publish_site
from mirror_spider.run.report import CRAWLS
from mirror_spider.run.startup import catch_up, open_locked
from mirror_spider.store.connect import open_store
from mirror_spider.store.layout import LOOKUP_ROOT, LOOKUP_SHARDS, PAGES_WITH_TITLES
from mirror_spider.store.lock import Lock
from mirror_spider.workers.dispatch import Workers
from mirror_spider.workers.spec import worker_spec


class Run(Context):
    """What the work of a command gets, once the mirror is locked and the ledger is up to date."""

    def __init__(self, context: Context, mirror: LockedMirror, lock: Lock) -> None:
        super().__init__(context.config, context.report, context.stop, context.progress, context.limits)
        self.mirror = mirror
        self.ledger = mirror.ledger
        self.state = mirror.state
        self.lock = lock
        self.outages = self.outage_policy(self.ledger, self.tick)
        #: If this crawl is good, the mirror is current as of no later than this. None if it shows nothing of the kind.
        #: A follower has to show it, by reading its upstream's feed or by a refresh.
        self.current_up_to: float | None = None if self.ledger.get(meta.UPSTREAMS) else float("inf")
        #: False once something may have been written that the ledger has not heard of.
        self.accounted_for = True
        self._published_at = self._saved_at = time.monotonic()

    def add_findings(self, findings: Findings) -> None:
        self.report.add_findings(findings)
        for problem in findings.problems:
            self._keep_evidence(problem)
        for origin, health in findings.health.items():
            self.ledger.save_host(origin, health)
        if findings.manifests:
            self.ledger.set(meta.MANIFESTS, self.ledger.get(meta.MANIFESTS) | findings.manifests)

    def _keep_evidence(self, problem: Problem) -> None:
        if problem.evidence is None or is_of_withdrawn(
            problem.url, problem.evidence, self.mirror.withdrawals
        ):
            return
        self.mirror.quarantine.keep(problem)
        self.report.details.quarantine = str(self.state.quarantine)
        if problem.reason == FetchReason.UNREADABLE_RESOLVER:
            self.state.private.put("resolver-reply.body", problem.evidence)  # the quarantine may drop it

    def report_mending(self) -> None:
        """Report what the mirror has found while it compared its own copies."""
        findings, self.mirror.findings = self.mirror.findings, Findings()
        self.add_findings(findings)

    @contextmanager
    def workers(self, spider: str, **naming: Any) -> Iterator[Workers]:
        mirror = self.mirror
        spec = worker_spec(
            self.config, spider, ledger=self.ledger, mirror=mirror, limits=self.limits, **naming
        )
        workers = Workers(
            self.config,
            spec,
            self.stop,
            add_findings=self.add_findings,
            mirror=mirror,
            valid_until=self.lock.valid_until,
        )
        try:
            if spec.project is not None:
                workers.local.open(self.stop.requested)
            yield workers
        finally:
            workers.close(
                {f"mirror/{outcome}": self.report.counts[outcome] for outcome in Outcome},
                self.stop.time_left(),
            )
        self.accounted_for &= not workers.abandoned
        if workers.export_failed:
            self.report.failures.append(
                "Scrapy could not store the feed export, or the project's components did not close in time."
            )

    def tick(self) -> None:
        """Called all through a long piece of work, so that it publishes and saves as it goes."""
        self.lock.check()
        self.progress.offer_status(lambda: describe_mirror(self.mirror.descriptor, self.ledger, self.config))
        now = time.monotonic()
        if self.stop.requested():
            return
        if self.mirror.feed.has_a_pack_ready or now - self._published_at > self.limits.publish_every:
            self.publish_feed(renew=False)
        if now - self._saved_at > self.limits.save_state_every:
            self.save_ledger()

    def publish_feed(self, *, renew: bool) -> None:
        self.mirror.publish_feed(renew=renew, should_stop=self.stop.requested)
        self._published_at = time.monotonic()

    def save_ledger(self) -> None:
        self.mirror.save()
        self.lock.check()
        self.state.save_ledger(self.ledger)
        self._saved_at = time.monotonic()


def write_to_mirror(
    context: Context,
    work: Callable[[Run], None],
    *,
    if_skipped: str | None = None,
) -> None:
    """Lock the mirror, catch up with it, do the work, and publish the result.

    `if_skipped` is the failure to report if `--max-time` ends the run before the work can begin.
    """
    config = context.config
    keys = load_keys(config.trust)
    load_feed_key(config.feed_key)
    store = open_store(config.to, endpoint_url=config.endpoint_url)
    state = StateFolder(config, to_write=True)
    # Wrong usage is found before even a lock file is made.
    existing = peek_descriptor(store, state, config)
    if existing is None and context.report.command not in CRAWLS:
        raise no_mirror_in(store)
    apply_options(existing, config)

    def attempt(lock: Lock) -> None:
        with open_locked(context, store, keys, state) as (mirror, is_new):
            run = Run(context, mirror, lock)
            with _recording_a_failure(run):
                token = uuid.uuid4().hex
                is_ready = catch_up(run, mirror, token, is_new=is_new)
                run.report_mending()
                if is_ready:
                    _work_and_publish(run, work, token)
                else:
                    run.note_stop()
                    run.report.failures += filter(None, [if_skipped])
                _record(run)

    with locked(context, store, state) as lock:
        if lock is None:
            return
        state.fetch_ledger()
        try:
            attempt(lock)
        except sqlite3.DatabaseError as error:
            if not is_corruption(error):
                raise
            context.report.note(f"The ledger is corrupt ({error}). It is kept as {state.set_ledger_aside()}.")
            context.report.error = None
            attempt(lock)


def _work_and_publish(run: Run, work: Callable[[Run], None], token: str) -> None:
    try:
        work(run)
    except (StoreError, LockedError):
        raise
    except MirrorError as error:
        # The pages must say that it failed, and lose what it withdrew before that.
        run.report.error = error
        run.mirror.store.guard.stop_waiting()
        with suppress(MirrorError, OSError, sqlite3.Error):
            _publish_site(run)
        raise
    apply_withdrawals(run.mirror)  # what the work has stored may change what a withdrawal covers
    run.report_mending()
    _report_losses(run)
    count_outside_scope(run, run.mirror)
    run.note_stop()
    run.ledger.queue.release_active()
    _publish_feed(run)
    _publish_site(run)
    if run.accounted_for:
        save_last_writer(run.mirror.store, LastWriter(token, finished=True))
        run.ledger.set(meta.LAST_RUN, LastWriter(token, finished=True))


def _report_losses(run: Run) -> None:
    for ref in sorted(run.mirror.lost_midway):
        if run.ledger.wanted.get(ref):
            run.report.failures.append(
                f"{ref.key} had gone from the store, and only an older copy was offered."
                " The next run, or `audit --repair`, brings back the newer one."
            )


def _publish_feed(run: Run) -> None:
    is_good_crawl = run.report.is_good and run.report.command in CRAWLS
    with run.ledger.transaction():
        if is_good_crawl:
            now = time.time()
            run.ledger.set(meta.LAST_GOOD_RUN, now)
            if run.current_up_to is not None:
                earlier = unless_in_future(run.ledger.get(meta.CURRENT_AS_OF)) or 0
                run.ledger.set(meta.CURRENT_AS_OF, max(earlier, min(now, run.current_up_to)))
        run.publish_feed(renew=is_good_crawl)


def _publish_site(run: Run) -> None:
    mirror = run.mirror
    this_run = None if run.report.exit_code == Exit.USAGE else run.report.summary()
    publish_site(mirror, run.config, this_run)
    if not mirror.has_withdrawn:
        return
    purge_catalogs(run.state.folder, mirror)
    mirror.erase_old_versions([*PAGES_WITH_TITLES, LOOKUP_ROOT, LOOKUP_SHARDS])  # the pages named it
    if mirror.not_erased:
        run.report.warn(
            "What was withdrawn is no longer served, but the bucket keeps old versions of it, such as"
            f" {mirror.not_erased[0]}. Allow s3:ListBucketVersions and s3:DeleteObjectVersion, or wait until"
            " Object Lock's retention ends, and withdraw it again."
        )


@contextmanager
def _recording_a_failure(run: Run) -> Iterator[None]:
    try:
        yield
    except MirrorError as error:
        run.report.error = error
        run.mirror.store.guard.stop_waiting()
        if error.exit_code != Exit.USAGE:
            with suppress(MirrorError, OSError, sqlite3.Error):
                _record(run)
        raise


def _record(run: Run) -> None:
    run.ledger.queue.release_active()
    run.ledger.add_run(run.report.summary())
    run.report.status = describe_mirror(run.mirror.descriptor, run.ledger, run.config)
    run.save_ledger()
