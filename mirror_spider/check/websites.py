"""`check` on the sources and the public URL, through the same spider as a crawl."""

import time
from collections.abc import Iterator
from contextlib import suppress
from email.utils import parsedate_to_datetime

from mirror_spider.audit.verify import judge
from mirror_spider.check.trial import CheckResult
from mirror_spider.errors import Exit
from mirror_spider.limits import LIMITS
from mirror_spider.mirror.descriptor import Descriptor
from mirror_spider.net.findings import REFUSALS
from mirror_spider.net.order import Site
from mirror_spider.net.resolver import read_reply, resolver_url
from mirror_spider.pith import ArxivId, Keyring, Reason
from mirror_spider.pith.links import SUFFIX
from mirror_spider.store.layout import DESCRIPTOR, LAST_WRITER, PRIVATE
from mirror_spider.workers.file_tasks import FetchFile, FileResult
from mirror_spider.workers.worker import Worker


class SiteChecks:
    def __init__(self, worker: Worker, keys: Keyring, timeout: float) -> None:
        #: How far this machine's clock is ahead of each source's.
        self.clock_offsets: dict[str, float] = {}
        self._worker = worker
        self._keys = keys
        self._timeout = timeout

    def _fetch(self, url: str, *, is_resolver: bool = False) -> FileResult:
        return self._worker.fetch_file(
            FetchFile(url, LIMITS.document_bytes, self._timeout, is_resolver=is_resolver)
        )

    def _fetch_bundle(self, source: str, number: str) -> FileResult:
        """As in a crawl, a site may have only one of its paths, and answer anything for the other."""
        results = []
        for pattern in Site.source(source).patterns:
            result = self._fetch(pattern.replace(SUFFIX, number))
            if result.body is not None and judge(source, result.body, self._keys, number).kind:
                return result
            results.append(result)
            if result.fault and result.fault.reason not in REFUSALS:
                break
        return next((result for result in results if result.fault or result.body is not None), result)

    def check_source(self, source: str, number: str, arxiv: ArxivId | None) -> Iterator[CheckResult]:
        name = f"source {source}"
        result = self._fetch_bundle(source, number)
        if result.fault:
            yield _unreachable(name, result)
            return
        with suppress(ValueError):
            self.clock_offsets[source] = (
                time.time() - parsedate_to_datetime(result.headers.get("Date", "")).timestamp()
            )
        if result.body is None:
            yield CheckResult(
                name, f"It answers, but does not have {number}.", "Check that --source is the site's root."
            )
        elif (verdict := judge(name, result.body, self._keys, number, from_network=True)).document:
            yield CheckResult(name, f"Its bundle of {number} verifies.")
        else:
            fixes = {
                Reason.UNTRUSTED_KEY: "Confirm the key by another channel, and give it with --trust FILE.",
                Reason.FROM_FUTURE: "Check this machine's clock.",
            }
            fix = fixes.get(Reason(str(verdict.reason)), "Look at what it serves, or name another --source.")
            yield CheckResult(
                name, f"Its bundle of {number} is rejected: {verdict.detail}.", fix, Exit.NEEDS_PERSON
            )
        if arxiv:
            yield self._check_resolver(source, arxiv)

    def _check_resolver(self, source: str, arxiv: ArxivId) -> CheckResult:
        name = f"resolver of {source}"
        fix = "Give seeds as Pith Numbers, or name a --source that has a resolver."
        result = self._fetch(resolver_url(source, arxiv), is_resolver=True)
        if result.fault:
            return _unreachable(name, result)
        if result.body is None:
            return CheckResult(name, f"There is none, or it does not know {arxiv}.", fix)
        if not (number := read_reply(result.body, result.headers["Location"])):
            return CheckResult(name, "It answers in a form we cannot read.", fix, Exit.NEEDS_PERSON)
        bundle = self._fetch_bundle(source, number).body
        document = judge(name, bundle, self._keys, number).document if bundle else None
        if document and document.arxiv and not arxiv.covers(document.arxiv):
            return CheckResult(
                name, f"It gives the number of {document.arxiv} for {arxiv}.", fix, Exit.FAILURES
            )
        return CheckResult(name, f"It gives {number} for {arxiv}.")

    def check_public_url(self, base: str, descriptor: Descriptor | None) -> Iterator[CheckResult]:
        name = f"public URL {base}"
        fix = "Serve the store's root at this address, .well-known/ included, or correct --public-url."
        result = self._fetch(f"{base}/{DESCRIPTOR}")
        if result.fault:
            yield CheckResult(name, f"{result.fault.detail}.", fix, Exit.FAILURES)
        elif not (descriptor and result.body and descriptor.mirror_id.encode() in result.body):
            yield CheckResult(name, "It does not serve this mirror.", fix, Exit.FAILURES)
        elif self._fetch(f"{base}/{LAST_WRITER}").body is not None:
            fix = "Deny that folder, as deploy/nginx.conf and the public-read policy do."
            yield CheckResult(name, f"It serves this mirror, but also the working files in {PRIVATE}.", fix)
        else:
            yield CheckResult(name, "It serves this mirror.")


def _unreachable(name: str, result: FileResult) -> CheckResult:
    assert result.fault
    if result.fault.reason in REFUSALS:
        fix = "Ask its operator; a --contact helps them to tell who you are."
        return CheckResult(name, f"It refuses us: {result.fault.detail}.", fix, Exit.NEEDS_PERSON)
    return CheckResult(
        name, f"{result.fault.detail}.", "Check --source, the network and any proxy.", Exit.FAILURES
    )
