"""Fetching one bundle from one site without storing it, for `check` and `verify`."""

from typing import NamedTuple

from mirror_spider.limits import LIMITS
from mirror_spider.mirror.verdict import DocumentVerdict, judge
from mirror_spider.net.fetch import FetchError, HttpReply
from mirror_spider.net.order import PERHAPS_WRONG_PATH, BundleSite
from mirror_spider.pith import Keyring, Kind
from mirror_spider.pith.links import SUFFIX
from mirror_spider.workers.dispatch import Workers
from mirror_spider.workers.task import FetchFile


class FetchedBundle(NamedTuple):
    reply: HttpReply
    verdict: DocumentVerdict


def fetch_bundle(
    workers: Workers, site: str, number: str, keys: Keyring, timeout: float
) -> FetchedBundle | None:
    """None if no path of the site has it. As in a crawl, the last fault counts, and a `FetchError` is raised."""
    outcome: FetchedBundle | FetchError | None = None
    for pattern in BundleSite.source(site).patterns:
        try:
            reply = workers.fetch(FetchFile(pattern.replace(SUFFIX, number), LIMITS.document_bytes, timeout))
        except FetchError as error:
            outcome = error
            if error.reason in PERHAPS_WRONG_PATH:
                continue
            break
        if reply:
            verdict = judge(number, reply.body, keys, number, kind=Kind.BUNDLE, from_network=True)
            outcome = FetchedBundle(reply, verdict)
            if verdict.reason not in PERHAPS_WRONG_PATH:
                break
    if isinstance(outcome, FetchError):
        raise outcome
    return outcome
