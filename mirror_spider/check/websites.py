"""`check` on the sources, arXiv's metadata service and the public URL, through the same spider as a crawl."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from mirror_spider.arxiv.oai import NO_SUCH_ID, BadReply, OaiError, record_url
from mirror_spider.check.check_result import CheckResult
from mirror_spider.crawl.oai_pages import fetch_page
from mirror_spider.crawl.one_bundle import FetchedBundle, fetch_bundle
from mirror_spider.crawl.samples import PROBE_RECORDS
from mirror_spider.dates import parse_http_date
from mirror_spider.errors import Exit
from mirror_spider.limits import LIMITS
from mirror_spider.mirror.descriptor import Descriptor
from mirror_spider.mirror.verdict import DocumentVerdict
from mirror_spider.net.fetch import ABSENT, FetchError, HttpReply
from mirror_spider.net.findings import REFUSALS
from mirror_spider.net.resolver import read_reply, resolver_url
from mirror_spider.pith import ArxivId, Keyring, Reason
from mirror_spider.store.layout import DESCRIPTOR, LAST_WRITER, MANIFEST, PRIVATE
from mirror_spider.workers.dispatch import Workers
from mirror_spider.workers.task import FetchFile


class RecordToTry(NamedTuple):
    number: str
    arxiv: ArxivId | None
    #: The source had it when it was last asked.
    is_confirmed: bool


class SiteChecks:
    def __init__(self, workers: Workers, keys: Keyring, timeout: float) -> None:
        #: How far this machine's clock is ahead of each source's.
        self.clock_offsets: dict[str, float] = {}
        self._workers = workers
        self._keys = keys
        self._timeout = timeout

    def _fetch(self, url: str, *, is_resolver: bool = False) -> HttpReply | None:
        return self._workers.fetch(
            FetchFile(url, LIMITS.document_bytes, self._timeout, is_resolver=is_resolver)
        )

    def _fetch_bundle(self, source: str, number: str) -> FetchedBundle | None:
        return fetch_bundle(self._workers, source, number, self._keys, self._timeout)

    def check_source(self, source: str, records: Sequence[RecordToTry]) -> Iterator[CheckResult]:
        """Each record is tried only if the source lacks those before it."""
        name = f"source {source}"
        try:
            for record in records:
                bundle = self._bundle_or_none(source, record)
                if bundle:
                    break
        except FetchError as error:
            yield _unreachable(name, error)
            return
        number, arxiv, _ = record
        if bundle is None:
            fix = "Check that --source is the site's root."
            if len(records) >= PROBE_RECORDS:
                detail = f"It has none of {len(records)} records that it had when it was last asked."
                yield CheckResult(name, detail, fix, Exit.FAILURES)
            else:
                yield CheckResult(name, f"It answers, but does not have {number}.", fix)
        else:
            with suppress(ValueError):
                server_time = parse_http_date(bundle.reply.header("Date"))
                self.clock_offsets[source] = time.time() - server_time.timestamp()
            yield self._check_bundle(name, bundle.verdict, number)
        if arxiv:
            yield self._check_resolver(source, arxiv)

    def _bundle_or_none(self, source: str, record: RecordToTry) -> FetchedBundle | None:
        """As in a crawl, a site that gives its manifest may forbid a record only because it lacks it."""
        try:
            return self._fetch_bundle(source, record.number)
        except FetchError as error:
            may_lack_it = error.reason in ABSENT and not record.is_confirmed
            if may_lack_it and self._is_served(f"{source}/{MANIFEST}"):
                return None
            raise

    def _check_bundle(self, name: str, verdict: DocumentVerdict, number: str) -> CheckResult:
        if verdict.document:
            return CheckResult(name, f"Its bundle of {number} verifies.")
        if verdict.reason == Reason.UNTRUSTED_KEY:
            fix = "Confirm the key by another channel, and give it with --trust FILE."
        elif verdict.reason == Reason.FROM_FUTURE:
            fix = "Check this machine's clock."
        else:
            fix = "Look at what it serves, or name another --source."
        return CheckResult(
            name, f"Its bundle of {number} is rejected: {verdict.detail}.", fix, Exit.NEEDS_PERSON
        )

    def _check_resolver(self, source: str, arxiv: ArxivId) -> CheckResult:
        name = f"resolver of {source}"
        fix = "Give seeds as Pith Numbers, or name a --source that has a resolver."
        try:
            reply = self._fetch(resolver_url(source, arxiv), is_resolver=True)
        except FetchError as error:
            if error.reason not in ABSENT:
                return _unreachable(name, error)
            reply = None
        if reply is None:
            return CheckResult(name, f"There is none, or it does not know {arxiv}.", fix)
        number = read_reply(reply.body, reply.header("Location"))
        if not number:
            return CheckResult(name, "It answers in a form we cannot read.", fix, Exit.NEEDS_PERSON)
        try:
            bundle = self._fetch_bundle(source, number)
        except FetchError:
            bundle = None  # The check of the source has reported on its bundles.
        document = bundle.verdict.document if bundle else None
        if document and document.arxiv and not arxiv.covers(document.arxiv):
            return CheckResult(
                name, f"It gives the number of {document.arxiv} for {arxiv}.", fix, Exit.FAILURES
            )
        return CheckResult(name, f"It gives {number} for {arxiv}.")

    def check_metadata_service(self, service: str, arxiv: ArxivId, *, is_needed: bool) -> CheckResult:
        """Ask for one paper. Unless the service `is_needed`, runs can do without it, and a fault is a warning."""
        name = f"arXiv metadata {service}"
        try:
            fetch_page(self._workers, record_url(service, arxiv.paper), self._timeout)
        except BadReply as error:
            cause = str(error)
        except OaiError as error:
            if error.code == NO_SUCH_ID:
                return CheckResult(name, f"It answers, and says that it does not have {arxiv}.")
            cause = str(error)
        else:
            return CheckResult(name, f"It gives the metadata of {arxiv}.")
        fix = "Check --arxiv-metadata, the network and any proxy. To do without it, give `none`."
        return CheckResult(
            name, f"It cannot be used: {cause}.", fix, Exit.FAILURES if is_needed else Exit.GOOD
        )

    def check_public_url(self, base: str, descriptor: Descriptor | None) -> Iterator[CheckResult]:
        name = f"public URL {base}"
        fix = "Serve the store's root at this address, .well-known/ included, or correct --public-url."
        if descriptor is None:
            yield CheckResult(
                name, "There is no mirror to serve yet.", "Run `check` again after the first run."
            )
            return
        try:
            reply = self._fetch(f"{base}/{DESCRIPTOR}")
        except FetchError as error:
            yield CheckResult(name, f"{error.detail}.", fix, Exit.FAILURES)
            return
        if not (reply and descriptor.mirror_id.encode() in reply.body):
            yield CheckResult(name, "It does not serve this mirror.", fix, Exit.FAILURES)
        elif self._is_served(f"{base}/{LAST_WRITER}"):
            fix = "Deny that folder, as deploy/nginx.conf and the public-read policy do."
            yield CheckResult(name, f"It serves this mirror, but also the working files in {PRIVATE}.", fix)
        else:
            yield CheckResult(name, "It serves this mirror.")

    def _is_served(self, url: str) -> bool:
        try:
            return self._fetch(url) is not None
        except FetchError:
            return False


def _unreachable(name: str, error: FetchError) -> CheckResult:
    if error.reason in REFUSALS:
        fix = "Ask its operator; a --contact helps them to tell who you are."
        return CheckResult(name, f"It refuses us: {error.detail}.", fix, Exit.NEEDS_PERSON)
    return CheckResult(name, f"{error.detail}.", "Check --source, the network and any proxy.", Exit.FAILURES)
