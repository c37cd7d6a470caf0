"""The life of a run that writes: locks, catching up, the work, and what is published at the end."""

import sqlite3
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

from mirror_spider.crawl.jobs import Outcome
from mirror_spider.errors import Exit, LockedError, MirrorError, StoreError
from mirror_spider.feed.signing import load_feed_key
from mirror_spider.ledger import meta
from mirror_spider.ledger.database import Ledger, is_corruption
from mirror_spider.ledger.meta import LastWriter
from mirror_spider.mirror.descriptor import (
    Descriptor,
    apply_options,
    read_descriptor,
    require_descriptor,
)
from mirror_spider.mirror.last_writer import save_last_writer
from mirror_spider.mirror.locked_mirror import LockedMirror
from mirror_spider.mirror.open_mirror import OpenMirror
from mirror_spider.mirror.overview import describe_mirror
from mirror_spider.mirror.state import StateFolder
from mirror_spider.mirror.trust import load_keys
from mirror_spider.mirror.withdrawals import WITHDRAWALS_IN_LEDGER, Withdrawals
from mirror_spider.net.findings import Findings
from mirror_spider.pith import Keyring
from mirror_spider.run.context import Context
from mirror_spider.run.locking import locked
from mirror_spider.run.public_files import publish_site
from mirror_spider.run.startup import catch_up, describe_store, replace_ledger, save_recovered_withdrawals
from mirror_spider.run.withdrawals import erase_old_versions
from mirror_spider.run.witnesses import known_withdrawals
from mirror_spider.store.base import Store
from mirror_spider.store.connect import open_store
from mirror_spider.store.layout import CHANGES, DESCRIPTOR, FRONT_PAGE, LOOKUP_ROOT, LOOKUP_SHARDS
from mirror_spider.store.lock import Lock
from mirror_spider.workers.dispatch import Workers
from mirror_spider.workers.spec import worker_spec

#: The commands that bring documents. Only they create a mirror, and only they count as its last good run.
CRAWLS = ("sync", "backfill", "follow")


class Run(Context):
    """What the work of a command gets, once the mirror is locked and the ledger is up to date."""

    def __init__(self, context: Context, mirror: LockedMirror, state: StateFolder, lock: Lock) -> None:
        super().__init__(context.config, context.report, context.stop, context.progress, context.limits)
        self.mirror = mirror
        self.ledger = mirror.ledger
        self.state = state
        self.lock = lock
        #: False once something may have been written that the ledger has not heard of.
        self.accounted_for = True
        self._published_at = self._saved_at = time.monotonic()

    def add_findings(self, findings: Findings) -> None:
        self.mirror.add_findings(findings)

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
        self.mirror.feed.publish(self.mirror.withdrawals, renew=renew, should_stop=self.stop.requested)
        self._published_at = time.monotonic()

    def save_ledger(self) -> None:
        self.mirror.save()
        self.lock.check()
        self.state.save_ledger(self.ledger)
        self._saved_at = time.monotonic()


def write_to_mirror(context: Context, work: Callable[[Run], None], *, if_skipped: str | None = None) -> None:
    """`if_skipped` is the failure to report if `--max-time` ends the run before the work can begin."""
    config = context.config
    keys = load_keys(config.trust)
    load_feed_key(config.feed_key)
    store = open_store(config.to, endpoint_url=config.endpoint_url)
    state = StateFolder(config)
    read = read_descriptor if context.report.command in CRAWLS else require_descriptor
    apply_options(read(store), config)  # wrong usage is found before even a lock file is made
    with locked(context, store, state) as lock:
        if lock is None:
            return
        state.fetch_ledger()
        try:
            _Session(context, store, keys, state, lock).run(read(store), work, if_skipped)
        except sqlite3.DatabaseError as error:
            if not is_corruption(error):
                raise
            context.report.note(f"The ledger is corrupt ({error}). It is kept as {state.set_ledger_aside()}.")
            context.report.error = None
            _Session(context, store, keys, state, lock).run(read(store), work, if_skipped)


class _Session:
    def __init__(self, context: Context, store: Store, keys: Keyring, state: StateFolder, lock: Lock) -> None:
        self._context = context
        self._report = context.report
        self._store = store
        self._keys = keys
        self._state = state
        self._lock = lock
        self._token = uuid.uuid4().hex

    def run(self, existing: Descriptor | None, work: Callable[[Run], None], if_skipped: str | None) -> None:
        context, store = self._context, self._store
        descriptor = describe_store(context, store, existing)
        ledger, withdrawals = self._open_ledger(descriptor, is_new=existing is None)
        try:
            mirror = OpenMirror(store, self._keys, descriptor, withdrawals)
            run = Run(
                context, LockedMirror(mirror, ledger, self._state, self._report), self._state, self._lock
            )
            ready = False
            try:
                run.mirror.feed.prepare(load_feed_key(run.config.feed_key))
                if descriptor != existing:
                    store.put(DESCRIPTOR, descriptor.encode())
                ready = catch_up(context, run.mirror, self._token, is_new=existing is None)
                if ready:
                    work(run)
                elif if_skipped:
                    self._report.failures.append(if_skipped)
                self._finish(run, ready)
            except MirrorError as error:
                self._report.error = error
                self._store.guard.stop_waiting()
                if ready and not isinstance(error, StoreError | LockedError):
                    # The pages must say that it failed, and lose what it withdrew before that.
                    with suppress(MirrorError, OSError, sqlite3.Error):
                        self._publish_site(run)
                if error.exit_code != Exit.USAGE:
                    with suppress(MirrorError, OSError, sqlite3.Error):
                        self._record(run)
                raise
        finally:
            ledger.close()

    def _open_ledger(self, descriptor: Descriptor, *, is_new: bool) -> tuple[Ledger, Withdrawals]:
        """The withdrawals are made safe in the store before a ledger that knows them can be set aside."""
        aside = None
        while True:
            with ExitStack() as on_failure:
                ledger = on_failure.enter_context(closing(self._state.open_ledger(self._store)))
                ledger.check_values()
                is_its_own = ledger.get(meta.MIRROR_ID) in (None, descriptor.mirror_id)
                known, listed = known_withdrawals(self._store, ledger)
                known = known if is_its_own else known.keeping_copies()
                self._store.prepare()
                save_recovered_withdrawals(self._context, self._store, known, listed)
                if is_its_own:
                    ledger.set(meta.MIRROR_ID, descriptor.mirror_id)
                    if aside and is_new:
                        ledger.set(meta.EMPTIED, str(aside))
                    if (ledger.get(WITHDRAWALS_IN_LEDGER) or Withdrawals()) != known:
                        ledger.set(WITHDRAWALS_IN_LEDGER, known)
                    on_failure.pop_all()
                    return ledger, known
            aside = replace_ledger(
                self._context, self._state, descriptor, is_empty=is_new, withdraws=known != listed
            )

    def _finish(self, run: Run, ready: bool) -> None:
        self._context.note_stop()
        good = ready and self._report.is_good and self._report.command in CRAWLS
        run.ledger.queue.release_active()
        if ready:
            run.publish_feed(renew=good)
        if good:
            run.ledger.set(meta.LAST_GOOD_RUN, time.time())
        if ready:
            self._publish_site(run)
        if ready and run.accounted_for:
            save_last_writer(self._store, LastWriter(self._token, finished=True))
            run.ledger.set(meta.LAST_RUN, LastWriter(self._token, finished=True))
        self._record(run)

    def _publish_site(self, run: Run) -> None:
        this_run = None if self._report.exit_code == Exit.USAGE else self._report.summary()
        publish_site(run.mirror, run.config, this_run)
        if run.mirror.has_withdrawn:  # the pages named it
            erase_old_versions(run.mirror, [FRONT_PAGE, CHANGES, LOOKUP_ROOT, LOOKUP_SHARDS])

    def _record(self, run: Run) -> None:
        run.ledger.queue.release_active()
        run.ledger.add_run(self._report.summary())
        self._report.status = describe_mirror(run.mirror.descriptor, run.ledger, run.config)
        run.save_ledger()
