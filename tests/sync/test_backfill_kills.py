"""A backfill that is killed again and again ends like one that was left alone."""

import signal
import threading
import time
from collections import Counter
from random import Random

import pytest

from mirror_spider.pith import Kind
from mirror_spider.simulator import Registry, Site, faults
from mirror_spider.store.layout import Role, classify
from tests.support.cli import Mirror, finish
from tests.support.crawls import bundles_asked, numbers, write_list

MOST_FETCHED_AGAIN = 500
DOCUMENTS = (Kind.BUNDLE, Role.BUNDLE_COPY, Role.STATE, Role.HISTORY)
OWN_FILES = {f".mirror-spider/{name}" for name in ("lock", "rename-lock", "last-writer.json")}
STATE_FILES = {"ledger.sqlite", "lock", "holder", "withdrawals.json", ".mirror-spider/rename-lock"}


class Tripwire:
    """Says when the server has been asked for so many different bundles."""

    def __init__(self, site):
        self.seen, self.goal, self.reached = set(), 0, threading.Event()
        site.fail("/bundle.json", faults.callback(self._note))

    def _note(self, request):
        self.seen.add(request.path)
        if len(self.seen) >= self.goal:
            self.reached.set()

    def set(self, goal):
        self.goal = goal
        self.reached.clear()


def plan_kills(random, papers, kills):
    """Each is a point of progress, or None for a run's start-up, and a further wait."""
    early = kills // 4
    # The last one falls among the final writes and the feed's publication.
    points = [*sorted(random.sample(range(1, papers), kills - early - 1)), papers]
    plan = [(point, random.uniform(0, 0.03)) for point in points]
    for _ in range(early):
        plan.insert(random.randrange(len(plan)), (None, random.uniform(0.2, 1.5)))
    return plan


def fingerprints(mirror, known=None):
    """A hash of each document's bytes. Versions in the set `known` are passed over, and the others join it."""
    known = set() if known is None else known
    listed = {(item.key, item.version) for item in mirror.store.scan("")} - known
    known |= listed
    keys = [key for key, _ in listed if (found := classify(key)) and found[0] in DOCUMENTS]
    hashes = {}
    for start in range(0, len(keys), 500):
        chunk = keys[start : start + 500]
        hashes.update(zip(chunk, (hash(found.body) for found in mirror.store.get_many(chunk)), strict=True))
    return hashes


def wait_out(process):
    try:
        process.communicate()  # a full-size run may take longer than `finish` allows
    finally:
        process.kill()
    return finish(process)


def survive_kills(tmp_path, bucket, papers, kills, seed):
    registry = Registry(papers=papers)
    # Plain files are the same bytes each time, so the two mirrors can be compared byte for byte.
    with Site.static(registry.write_tree(tmp_path / "site", ["bundle"])) as origin:
        calm = Mirror(tmp_path / "calm", registry, origin)
        shaken = Mirror(tmp_path / "shaken", registry, origin, bucket)
        command = ("backfill", write_list(calm, registry.papers), "--only", "bundles", "--hints", "none")
        wait_out(calm.start(*command))
        expected = fingerprints(calm)
        origin.clear_log()

        scratch = tmp_path / "scratch"
        scratch.mkdir()
        environment = {"TMPDIR": scratch}
        tripwire, killed, checked = Tripwire(origin), 0, set()
        for point, wait in plan_kills(Random(seed), papers, kills):
            tripwire.set(point or 0)
            process = shaken.start(*command, env=environment)
            while point and not tripwire.reached.wait(0.05) and process.poll() is None:
                pass
            time.sleep(wait)
            process.kill()
            code = finish(process, None).code
            assert code in (0, -signal.SIGKILL)  # never 4: the next run starts at once
            killed += code != 0
            asked = Counter(bundles_asked(origin))
            torn = fingerprints(shaken, checked).items() - expected.items()
            assert not torn
            origin.clear_log()
            yield asked

        result = wait_out(shaken.start(*command, env=environment))
        yield Counter(bundles_asked(origin))
        assert killed >= kills - 2  # near the end, a run may finish before its kill
        assert result.json["list"] == {"held": papers, "listed": papers}
        assert shaken.held() == numbers(registry.papers)
        assert fingerprints(shaken) == expected
        assert_nothing_left_over(shaken, bucket, scratch)
        assert wait_out(shaken.start("audit")).json["fault_count"] == 0
        if not bucket:
            follower = Mirror(tmp_path / "follower", registry)
            wait_out(follower.start("follow", shaken.folder, "--hints", "none", "--source", origin.url))
            assert fingerprints(follower) == expected, "the feed lacks something"


def assert_nothing_left_over(mirror, bucket, scratch):
    if bucket:
        keys = mirror.keys("")
        assert not bucket.client.list_multipart_uploads(Bucket=bucket.name).get("Uploads")
    else:
        keys = [str(path.relative_to(mirror.folder)) for path in mirror.folder.rglob("*") if path.is_file()]
    strays = {key for key in keys if (found := classify(key)) is None or found[0] == Role.PRIVATE}
    assert strays <= OWN_FILES
    state = {str(path.relative_to(mirror.state)) for path in mirror.state.rglob("*") if path.is_file()}
    assert state <= STATE_FILES
    assert not list(scratch.iterdir())


FULL_SIZE = [pytest.mark.slow, pytest.mark.timeout(3600)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("store", "papers", "kills"),
    [
        ("folder", 700, 4),
        ("minio", 150, 4),
        pytest.param("folder", 10_000, 20, marks=FULL_SIZE),
        pytest.param("minio", 10_000, 20, marks=FULL_SIZE),
    ],
)
def test_a_killed_backfill_ends_like_an_undisturbed_one(tmp_path, request, store, papers, kills):
    bucket = request.getfixturevalue("minio_bucket") if store == "minio" else None
    fetched, again = set(), []
    for asked in survive_kills(tmp_path, bucket, papers, kills, seed=3):
        again.append(asked.total() - len(asked.keys() - fetched))
        fetched |= asked.keys()
    print(f"fetched again after each kill: {again[1:]}")
    assert max(again) <= MOST_FETCHED_AGAIN
