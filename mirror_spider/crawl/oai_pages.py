"""Asking an OAI-PMH service. Only the main process does, one request at a time, whatever `--workers` says."""

from mirror_spider.arxiv.oai import BadReply, OaiPage, read_page
from mirror_spider.limits import LIMITS
from mirror_spider.net.fetch import FetchError, FetchReason
from mirror_spider.workers.dispatch import Workers
from mirror_spider.workers.task import FetchFile

_BROKEN_OFF = (FetchReason.CUT_SHORT, FetchReason.TIMEOUT)


class ServiceDown(BadReply):
    """A failure that may end with nobody's help."""


def fetch_page(workers: Workers, url: str, timeout: float = LIMITS.oai_page_seconds) -> OaiPage:
    """Raises `OaiError`, `BadReply` or `Stopped`."""
    for _ in range(LIMITS.tries):
        try:
            reply = workers.fetch(FetchFile(url, LIMITS.oai_page_bytes, timeout))
        except FetchError as error:
            is_down = error.may_be_outage or error.reason in _BROKEN_OFF
            failure = (ServiceDown if is_down else BadReply)(error.detail)
            # In OAI-PMH a 503 is flow control, and the host's pacing has taken note of it.
            if error.reason == "http_503":
                continue
            break
        if reply is None:
            raise BadReply("the server answers HTTP 404")
        try:
            return read_page(reply.body)
        except BadReply as error:
            failure = error
    raise failure
