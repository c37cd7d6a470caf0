import json
import sqlite3
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from mirror_spider.check import machine as check_machine
from mirror_spider.check.storage import check_bucket
from mirror_spider.simulator import SigningKey, Site, faults
from tests.follow.test_follow_signed import KeyPair
from tests.support.cli import Mirror
from tests.support.damage import contents
from tests.support.s3 import Bucket
from tests.support.s3_proxy import Fault


def results(result):
    checks = result.json["checks"]
    assert all(check["fix"] for check in checks if check["result"] != "ok")
    return {check["check"]: check["result"] for check in checks}


def failed(result):
    return {name for name, outcome in results(result).items() if outcome == "failed"}


def test_a_sound_configuration_passes_and_is_left_as_it_was(mirror, registry, origin):
    assert not failed(mirror.run("check", "--public-url", origin.url))
    assert not mirror.folder.exists()
    mirror.run("sync", registry.papers[0].number)
    before = contents(mirror.folder)
    origin.fail("/.well-known/", faults.status(403))  # a crawl falls back on the other path
    with Site.static(mirror.folder) as public:
        public.fail("/.mirror-spider/", faults.status(403))
        found = results(mirror.run("check", "--public-url", public.url))
    wanted = ("store: writing", "store: listing", f"resolver of {origin.url}", f"public URL {public.url}")
    assert {found[name] for name in (*wanted, f"source {origin.url}")} == {"ok"}
    assert contents(mirror.folder) == before


def test_each_bad_source_is_named_with_its_fix(mirror, registry, origin):
    paper, other = registry.papers[:2]
    mirror.run("sync", paper.number)
    rules = [
        ("source", "", faults.status(403)),
        ("source", "bundle.json", faults.login_page()),
        ("source", "bundle.json", faults.body(registry.bundle(paper, key=SigningKey()))),
        ("source", "bundle.json", faults.body(registry.record(paper))),
        ("source", "", faults.hang_up()),
        ("resolver of", "resolve", faults.unreadable_resolver()),
        ("resolver of", "resolve", faults.wrong_paper(other)),
    ]
    options, expected = ["--public-url", origin.url], {f"public URL {origin.url}"}
    with ExitStack() as stack:
        for name, match, fault in rules:
            site = stack.enter_context(Site(registry))
            site.fail(match, fault)
            options += ["--source", site.url]
            expected.add(f"{name} {site.url}")
        assert failed(mirror.run("check", *options, code=5)) == expected


def test_a_bucket_that_forbids_the_resolvers_path_only_has_no_resolver(mirror, registry, origin):
    mirror.run("sync", registry.papers[0].number)
    origin.fail("resolve", faults.status(403))
    assert results(mirror.run("check"))[f"resolver of {origin.url}"] == "warning"


def test_rights_conditional_writes_and_the_clock_on_s3(tmp_path, registry, origin, s3_proxy):
    mirror = Mirror(tmp_path, registry, origin, s3_proxy)
    mirror.run("sync", registry.papers[0].number)
    before = mirror.keys()
    s3_proxy.fail(Fault.IGNORE_CONDITIONS)
    s3_proxy.clock_offset = 600
    skewed = mirror.run("check", code=1)
    assert failed(skewed) == {"clock"} and results(skewed)["store: conditional writes"] == "warning"
    assert mirror.keys() == before

    s3_proxy.heal()
    s3_proxy.clock_offset = 0
    s3_proxy.fail(Fault.ACCESS_DENIED, method="PUT")
    s3_proxy.fail(Fault.ACCESS_DENIED, method="GET", key="^$")
    assert failed(mirror.run("check", code=3)) == {"store: writing", "store: listing"}

    s3_proxy.fail(Fault.EXPIRED_TOKEN)
    assert "Renew them" in mirror.run("check", text=True, code=3).out


def test_versioning_and_object_lock_are_warned_of(tmp_path, registry, origin, minio_server):
    def warnings(store, state, **environment):
        mirror = Mirror(tmp_path, registry, origin, store)
        mirror.state = f"s3://{state.name}/state"
        found = results(mirror.run("check", "--offline", env=environment))
        return {name for name, outcome in found.items() if outcome == "warning"}

    locked = Bucket(minio_server, ObjectLockEnabledForBucket=True)
    retention = {"DefaultRetention": {"Mode": "GOVERNANCE", "Days": 1}}
    locked.client.put_object_lock_configuration(
        Bucket=locked.name, ObjectLockConfiguration={"ObjectLockEnabled": "Enabled", "Rule": retention}
    )
    assert warnings(locked, Bucket(minio_server).keep_versions()) == {
        "store: versioning",
        "store: Object Lock",
        "store: erasing old versions",
        "state: versioning",
        "state: unfinished uploads",
    }
    assert warnings(Bucket(minio_server), Bucket(minio_server)) == {"state: unfinished uploads"}


def test_the_shipped_lifecycle_rules_satisfy_it(moto_bucket):
    rules = json.loads((Path(__file__).parents[2] / "deploy/s3/lifecycle.json").read_text())
    bucket = moto_bucket.keep_versions()
    bucket.client.put_bucket_lifecycle_configuration(Bucket=bucket.name, LifecycleConfiguration=rules)
    assert [found.result for found in check_bucket("state", bucket.store())] == ["ok"]


def test_settings_that_boto3_cannot_keep_up_are_warned_of(monkeypatch):
    assert list(check_machine.check_s3_environment()) == []
    monkeypatch.setenv("AWS_SESSION_TOKEN", "dummy")
    monkeypatch.setenv("ALL_PROXY", "127.0.0.1:1")
    assert [found.check for found in check_machine.check_s3_environment()] == [
        "S3 credentials",
        "proxy for S3",
    ]


def test_an_old_sqlite_fails_and_one_without_fts5_is_warned_of(monkeypatch):
    assert [found.result for found in check_machine.check_sqlite()] == ["ok", "ok"]

    class WithoutFts5(sqlite3.Connection):
        def execute(self, statement):
            return super().execute(statement.replace("fts5", "absent"))

    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 33, 0))
    monkeypatch.setattr(sqlite3, "connect", WithoutFts5)
    assert [found.result for found in check_machine.check_sqlite()] == ["failed", "warning"]


def test_a_library_that_is_too_old_is_named(tmp_path, monkeypatch):
    (folder := tmp_path / "aiohttp-3.9.0.dist-info").mkdir()
    (folder / "METADATA").write_text("Name: aiohttp\nVersion: 3.9.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    found = check_machine.check_libraries()
    assert found.result == "failed" and "(found: 3.9.0)" in found.detail


@pytest.mark.parametrize(
    ("folder", "expected"),
    [("home/me/state", "warning"), ("link/state", "warning"), ("home/local/state", "ok"), ("homely", "ok")],
)
def test_a_state_folder_on_nfs_is_warned_of(tmp_path, monkeypatch, folder, expected):
    root = tmp_path.resolve()
    (root / "link").symlink_to(root / "home/me")
    table = [("/", "ext4"), (root / "home", "autofs"), (root / "home", "nfs4"), (root / "home/local", "xfs")]
    mounts = [SimpleNamespace(mountpoint=str(point), fstype=kind) for point, kind in table]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    assert check_machine.check_file_system(root / folder).result == expected


@pytest.mark.parametrize(
    ("variable", "value", "expected"),
    [
        ("https_proxy", "me:secret@proxy.test:3128", "ok"),
        ("http_proxy", "me:secret@proxy.test:3128", "warning"),
        ("ALL_PROXY", "socks5://me:secret@proxy.test:1080", "failed"),
    ],
)
def test_the_way_to_each_site_is_told(monkeypatch, variable, value, expected):
    monkeypatch.setenv(variable, value)
    [found] = check_machine.check_proxies(["https://source.test/pith"])
    assert found.result == expected and "secret" not in repr(found)


def test_an_empty_place_fails_if_the_state_knows_a_mirror_there(mirror, registry):
    mirror.run("sync", registry.papers[0].number)
    mirror.folder.rename(mirror.home / "unmounted")
    assert failed(mirror.run("check", code=2)) == {"mirror"}


def test_authorities_that_cannot_be_loaded_fail(mirror):
    (mirror.home / "ca.der").write_bytes(b"\x30\x82")
    result = mirror.run("check", env={"SSL_CERT_FILE": "ca.der", "all_proxy": "127.0.0.1:1"}, code=None)
    assert result.code and failed(result) == {"TLS authorities"}
    assert {"SQLite", "libraries", "state: file system", f"proxy for {mirror.source.url}"} <= {
        *results(result)
    }


def test_a_signed_feed_needs_its_key(mirror, registry):
    pair = KeyPair(mirror.home / "feed.pem")
    mirror.run("sync", registry.papers[0].number, "--feed-key", pair.private)
    for given in ([], ["--feed-key", pair.public]):
        assert failed(mirror.run("check", *given, code=2)) == {"feed"}
    mirror.run("check", "--feed-key", pair.private)


def test_a_metrics_file_that_every_run_would_fail_on(mirror, registry):
    mirror.run("sync", registry.papers[0].number)
    good, bad = mirror.home / "new/sync.prom", mirror.trust[0] / "sync.prom"
    assert results(mirror.run("check", env={"MIRROR_SPIDER_METRICS_FILE": good}))["metrics file"] == "ok"
    assert failed(mirror.run("check", env={"MIRROR_SPIDER_METRICS_FILE": bad}, code=3)) == {"metrics file"}


def test_a_category_with_no_metadata_is_refused_as_a_crawl_refuses_it(mirror):
    for command in ("check", "sync"):
        result = mirror.run(command, "--list", "arxiv:cs.DL", "--arxiv-metadata", "none", code=2)
        assert "can only be listed from arXiv's metadata" in result.err


def test_a_record_that_has_gone_or_that_a_bucket_lacks_does_not_count_against_a_source(
    mirror, registry, origin
):
    gone, kept = registry.papers[:2]
    mirror.run("sync", gone.number, kept.number)
    registry.remove(gone)
    mirror.run("sync", "--refresh-after", "0s")
    mirror.run("sync", kept.number)
    assert results(mirror.run("check"))[f"source {origin.url}"] == "ok"
    with Site(registry) as bucket:
        bucket.fail("bundle.json", faults.status(403))
        assert results(mirror.run("check", "--source", bucket.url))[f"source {bucket.url}"] == "warning"
    origin.fail("bundle.json", faults.status(403))
    assert failed(mirror.run("check", code=5)) == {f"source {origin.url}"}


def test_a_source_that_has_none_of_the_records_that_it_confirmed_fails_the_check(mirror, registry, origin):
    papers = registry.papers[:3]
    mirror.run("sync", *(paper.number for paper in papers))
    for paper in papers[:2]:
        origin.fail(paper.number, faults.status(404))
    assert results(mirror.run("check"))[f"source {origin.url}"] == "ok"
    origin.fail("", faults.status(404))
    assert failed(mirror.run("check", code=1)) == {f"source {origin.url}"}
