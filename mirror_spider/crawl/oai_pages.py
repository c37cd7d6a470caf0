"""Asking an OAI-PMH service. Only the main process does, one request at a time, whatever `--workers` says."""

from mirror_spider.arxiv.oai import BadReply, Page, read_page
from mirror_spider.limits import LIMITS
from mirror_spider.net.fetch import FetchError, FetchReason
from mirror_spider.run.writing import Run
from mirror_spider.stop import Stopped
from mirror_spider.workers.dispatch import Workers, run_task
from mirror_spider.workers.file_tasks import FetchFile, FileResult

_BROKEN_OFF = (FetchReason.CUT_SHORT, FetchReason.TIMEOUT)


class ServiceDown(BadReply):
    """A failure that may end with nobody's help."""


def fetch_file(run: Run, workers: Workers, task: FetchFile) -> FileResult:
    """Raises `Stopped`."""
    done = run_task(workers.local, task, run.stop)
    if done is None:
        raise Stopped
    run.add_findings(done.findings)
    return done.result


def fetch_page(run: Run, workers: Workers, url: str) -> Page:
    """Raises `OaiError`, `BadReply` or `Stopped`."""
    for _ in range(LIMITS.tries):
        result = fetch_file(run, workers, FetchFile(url, LIMITS.oai_page_bytes, LIMITS.oai_page_seconds))
        if result.body is not None:
            try:
                return read_page(result.body)
            except BadReply as error:
                failure = error
                continue
        if not (fault := result.fault):
            raise BadReply("the server answers HTTP 404")
        is_down = FetchError(fault.reason, "").may_be_outage or fault.reason in _BROKEN_OFF
        failure = (ServiceDown if is_down else BadReply)(fault.detail)
        # In OAI-PMH a 503 is flow control, and the host's pacing has taken note of it.
        if fault.reason != "http_503":
            break
    raise failure
