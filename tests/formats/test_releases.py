"""The two promises, tried against the earlier releases themselves.

A program written for one keeps working, and what one stored opens whole.
"""

import json
import shutil
import signal
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from prometheus_client.parser import text_string_to_metric_families

from mirror_spider.pith import Kind
from mirror_spider.simulator import Registry, Site, faults
from tests.support.cli import COMMAND, Mirror, finish, run
from tests.support.damage import documents, key_of, lose_ledger, numbers, write_list

SOURCE_ONLY = ("--hints", "none")


def faults_in(mirror):
    return mirror.run("audit", code=None).json["faults"]


class Story:
    """A mirror of six papers, one of each fate, as `program` writes it."""

    def __init__(self, home, registry, origin, program):
        self.registry, self.origin = registry, origin
        self.mirror = mirror = Mirror(home, registry, origin, program=program)
        self.plain, self.old_style, self.replaced, self.withdrawn, self.failing, self.missing = self.papers
        self.held = [self.plain, self.old_style, self.replaced]
        origin.fail(self.failing.number, faults.forged())
        origin.fail(self.missing.number, faults.status(404))
        self.results = {
            "backfill": mirror.run("backfill", write_list(mirror, self.papers), "--tolerate", "100")
        }
        registry.update(self.replaced)
        self.results["sync"] = mirror.run("sync", self.replaced.number, "--metrics-file", "sync.prom")
        self.withdrawn_bundle = mirror.bundle(self.withdrawn)
        self.results["withdraw"] = mirror.run("withdraw", self.withdrawn.number, "--reason", "On request")

    @property
    def papers(self):
        return self.registry.papers[:6]


@pytest.fixture
def registry():
    registry = Registry(papers=1)
    for arxiv in ("hep-th/9901001", None, None, None, None):
        registry.add(arxiv)
    return registry


def fields(value, path=""):
    """The path of everything in a JSON value, and again with its type unless it is null."""
    found = {path}
    if value is not None:
        found.add(f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}")
    if isinstance(value, dict):
        found.update(*(fields(item, f"{path}.{key}") for key, item in value.items()))
    elif isinstance(value, list):
        found.update(*(fields(item, f"{path}[]") for item in value))
    return found


def metrics(file):
    families = text_string_to_metric_families(file.read_text())
    return {
        (sample.name, family.type, *sorted(sample.labels), sample.labels.get("outcome"))
        for family in families
        for sample in family.samples
    }


def test_a_released_mirror_opens_whole(tmp_path, registry, origin, release):
    story = Story(tmp_path, registry, origin, release.command)
    mirror, before = story.mirror, documents(story.mirror)
    shown = [mirror.run("show", paper.number, code=None) for paper in story.papers]
    mirror.program = COMMAND
    ledger = (mirror.state / "ledger.sqlite").read_bytes()

    status = mirror.run("status").json
    assert [status[name] for name in ("held", "failing", "missing")] == [3, 1, 1]
    assert status["withdrawn"] == [story.withdrawn.number]
    for paper, expected in zip(story.papers, shown, strict=True):
        found = mirror.run("show", paper.number, code=expected.code).json
        for name in ("held", "first_stored", "last_checked"):
            assert found.get(name) == expected.json.get(name)
        assert len(found.get("history", ())) == (paper is story.replaced)
    assert faults_in(mirror) == []
    assert (mirror.state / "ledger.sqlite").read_bytes() == ledger, "readers migrate only a copy"

    # What the ledger knows is used: only the record that failed is fetched again.
    origin.heal()
    origin.clear_log()
    result = mirror.run("backfill", write_list(mirror, story.papers[:5]), "--retry-now")
    assert result.counts == {"stored": 1} and not result.json["notes"]
    assert not any(origin.requests(paper.number) for paper in (*story.held, story.withdrawn))
    assert mirror.run("restore", story.withdrawn.number).json["restored"] == [story.withdrawn.number]
    assert mirror.bundle(story.withdrawn) == story.withdrawn_bundle
    assert before.items() <= documents(mirror).items()

    assert faults_in(mirror) == []
    assert mirror.run("status").json["held"] == 5


def test_a_ledger_is_rebuilt_from_a_released_store(tmp_path, registry, origin, release):
    story = Story(tmp_path, registry, origin, release.command)
    mirror, before = story.mirror, documents(story.mirror)
    mirror.program = COMMAND
    lose_ledger(mirror)
    result = mirror.run("backfill", write_list(mirror, [*story.held, story.withdrawn]))
    assert (result.counts, result.json["held"], result.json["skipped"]["withdrawn"]) == ({}, 3, 1)
    assert documents(mirror) == before and faults_in(mirror) == []


@pytest.mark.parametrize("follower_is_upgraded", [False, True])
def test_a_released_feed_is_followed(tmp_path, registry, origin, release, follower_is_upgraded):
    story = Story(tmp_path / "upstream", registry, origin, release.command)
    upstream, follower = story.mirror, Mirror(tmp_path / "follower", registry)
    if follower_is_upgraded:
        follower.program = release.command
    origin.heal()

    with Site.static(upstream.folder) as site:

        def follow(*held):
            result = follower.run("follow", site.url, "--apply-withdrawals", *SOURCE_ONLY)
            assert follower.held() == upstream.held() == set(numbers(held))
            for role in (Kind.BUNDLE, Kind.RECORD, Kind.CITATION_RECORD):
                keys = [key_of(paper, role) for paper in held]
                assert [follower.store.get(key).body for key in keys] == list(map(upstream.store.read, keys))
            return result.counts

        assert follow(*story.held) == {"stored": 3}

        follower.program = COMMAND
        site.clear_log()
        assert follow(*story.held) == {} and not site.requests(".zst")
        registry.update(story.plain, record=True, citation_record=True)
        upstream.run("sync", story.plain.number, story.failing.number)
        assert follow(*story.held, story.failing) == {"stored": 1, "updated": 1}

        upstream.run("withdraw", story.replaced.number)
        follow(story.plain, story.old_style, story.failing)

        # The upstream is upgraded too, and its follower goes on from where it was.
        upstream.program = COMMAND
        upstream.run("restore", story.replaced.number, story.withdrawn.number)
        follow(*story.held, story.failing, story.withdrawn)

        site.clear_log()
        assert follow(*story.held, story.failing, story.withdrawn) == {}
        assert not site.requests(".zst")
    assert faults_in(follower) == []


def test_every_command_flag_and_python_name_remains(release, tmp_path):
    def surface(folder):
        code = Path(__file__).with_name("surface.py").read_text()
        return set(subprocess.check_output([sys.executable, "-c", code], cwd=folder, text=True).splitlines())

    promised = surface(release.folder)
    assert {"option sync --to", "pith.Kind.BUNDLE", "settings.base.BOT_NAME"} <= promised
    assert promised - surface(tmp_path) == set()


def answers(mirror, paths):
    """What `serve` says to each path."""
    process = mirror.start("serve", "--port", "0")
    try:
        address, found = urlsplit(json.loads(process.stdout.readline())["url"]).netloc, {}
        for path in paths:
            connection = HTTPConnection(address)
            connection.request("GET", path)
            with connection.getresponse() as reply:
                found[path] = reply.status, reply.headers.get_content_type(), reply.headers["Location"]
            connection.close()
        return found
    finally:
        process.send_signal(signal.SIGTERM)
        finish(process, 128 + signal.SIGTERM)


def observe(story):
    """The JSON of every command and of the mirror's own files, the metrics, and the routes."""
    mirror, home = story.mirror, story.mirror.home
    public = ("--public-url", "https://mirror.example.org")
    results = story.results | {
        "failed sync": mirror.run("sync", story.failing.number, *public, code=1),
        "dry run": mirror.run("sync", story.plain.number, "--dry-run", *public),
        "status": mirror.run("status"),
        "keys": mirror.run("keys"),
        "check": mirror.run("check"),
        "usage": mirror.run("sync", "no such seed", code=2),
        "follow": Mirror(home / "follower", story.registry, program=mirror.program).run(
            "follow", mirror.folder, "--metrics-file", home / "follow.prom", *SOURCE_ONLY
        ),
        "verify": run(
            *("verify", mirror.folder / key_of(story.plain), "--json", "--trust", *mirror.trust),
            program=mirror.program,
        ),
    }
    for fate, code in {"replaced": 0, "withdrawn": None, "failing": 1}.items():
        results[f"show {fate}"] = mirror.run("show", getattr(story, fate).number, code=code)
    seen = {name: result.json | {"exit": {str(result.code): True}} for name, result in results.items()}
    own_files = (".well-known/pith/feed.json", ".well-known/pith/mirror.json", "pith-mirrors.json")
    seen |= {key: json.loads(mirror.store.read(key)) for key in own_files}

    paths = [f"/{key}" for key in (*documents(mirror), *own_files) if not key.startswith("history/")]
    paths += ["/", "/healthz", f"/pith/{story.plain.number}", f"/pith/{story.withdrawn.number}/bundle.json"]
    paths += [
        f"/api/pith-number/resolve?arxiv={id}&json=true" for id in (story.plain.arxiv, "2401.99999", "x")
    ]
    routes = answers(mirror, paths)

    seen["restore"] = mirror.run("restore", story.withdrawn.number).json
    mirror.store.put(key_of(story.plain), b"{}")
    seen["audit"] = mirror.run("audit", "--metrics-file", "audit.prom", code=1).json
    seen["repair"] = mirror.run("audit", "--repair").json
    measured = {(file.name, *metric) for file in home.glob("*.prom") for metric in metrics(file)}
    return seen, measured, routes


def test_every_json_field_exit_code_metric_and_route_remains(release, tmp_path, registry, origin):
    home = tmp_path / "home"
    old_json, old_metrics, old_routes = observe(Story(home, registry, origin, release.command))
    shutil.rmtree(home)
    origin.heal()
    new_json, new_metrics, new_routes = observe(Story(home, registry, origin, COMMAND))
    assert ".sync.counts.updated: number" in fields(old_json)
    assert fields(old_json) - fields(new_json) == set()
    assert len(old_metrics) > 30 and old_metrics - new_metrics == set()
    assert old_routes.items() <= new_routes.items()
