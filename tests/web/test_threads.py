import subprocess
import sys
import threading
from contextlib import closing

from mirror_spider.web.threads import DaemonThreads


def test_cancelled_work_is_skipped_and_a_failure_is_passed_on():
    go_on, done = threading.Event(), []
    with closing(DaemonThreads(1)) as threads:
        threads.submit(go_on.wait)
        assert threads.submit(lambda: done.append("cancelled")).cancel()
        failing = threads.submit(lambda: 1 / 0)
        go_on.set()
        assert isinstance(failing.exception(), ZeroDivisionError)
        assert threads.submit(lambda: list(done)).result() == []


def test_work_that_never_ends_does_not_keep_the_process_alive():
    code = (
        "import threading; from mirror_spider.web.threads import DaemonThreads;"
        "DaemonThreads(1).submit(threading.Event().wait)"
    )
    assert subprocess.run([sys.executable, "-c", code], timeout=60).returncode == 0
