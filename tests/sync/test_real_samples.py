"""Pith's own documents through `sync`. Their hints name the live site, so hints stay off."""

import shutil
import urllib.request

import pytest

from mirror_spider.simulator import Site
from tests.support.cli import Mirror
from tests.support.scrapy_project import crawl, items_in

BUNDLE = ".well-known/pith/DSN7CWMLJYUVK2HBKYVACSSFO5/bundle.json"
SAMPLES = {
    BUNDLE: "bundle.json",
    "pith/WTULT4DXAMFC7QFF2GZ6VVVWD2.json": "record.json",
    "paper/2412.08294/citation-record.json": "citation-record.json",
}


def seeds_at(site):
    """The samples are of three papers, and two have no bundle here. So those are named by their documents' URLs."""
    _, *others = SAMPLES
    return ["DSN7CWMLJYUVK2HBKYVACSSFO5", *(f"{site.url}/{key}" for key in others)]


@pytest.fixture
def served(pith_data, tmp_path):
    for key, name in SAMPLES.items():
        (tmp_path / "site" / key).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(pith_data / "samples" / name, tmp_path / "site" / key)
    with Site.static(tmp_path / "site") as site:
        yield site


def assert_holds_the_samples(mirror, pith_data):
    for key, name in SAMPLES.items():
        assert mirror.store.read(key) == (pith_data / "samples" / name).read_bytes()


def test_a_folder_gets_them_byte_for_byte(served, pith_data, tmp_path):
    mirror = Mirror(tmp_path, source=served)
    assert mirror.run("sync", "--hints", "none", *seeds_at(served)).counts == {"stored": 3}
    assert_holds_the_samples(mirror, pith_data)


def test_a_bucket_gets_them_and_serves_the_bundle(served, pith_data, tmp_path, bucket):
    mirror = Mirror(tmp_path, source=served, bucket=bucket)
    bucket.make_public()
    assert mirror.run("sync", "--hints", "none", *seeds_at(served)).counts == {"stored": 3}
    assert_holds_the_samples(mirror, pith_data)
    with urllib.request.urlopen(f"{bucket.http_url}/{BUNDLE}") as reply:
        assert reply.read() == (pith_data / "samples/bundle.json").read_bytes()
        assert reply.headers["Content-Type"] == "application/json" and reply.headers["Cache-Control"]


@pytest.mark.parametrize("place", ["folder", "bucket"])
def test_scrapy_crawl_stores_and_exports_them(served, pith_data, tmp_path, place, request):
    bucket = request.getfixturevalue("minio_bucket") if place == "bucket" else None
    mirror = Mirror(tmp_path, source=served, bucket=bucket)
    where = {"to": bucket.url, "endpoint_url": bucket.endpoint} if bucket else {}
    crawl(mirror, "sync", "-O", "items.jsonl", seeds=",".join(seeds_at(served)), hints="none", **where)
    assert_holds_the_samples(mirror, pith_data)
    items = items_in(tmp_path / "items.jsonl")
    assert {item["url"] for item in items} == {f"{served.url}/{key}" for key in SAMPLES} and len(items) == 3


def test_local_files_are_exported_too(pith_data, tmp_path):
    crawl(Mirror(tmp_path), "sync", "-O", "items.jsonl", seeds=pith_data / "samples", offline=1)
    assert [item["action"] for item in items_in(tmp_path / "items.jsonl")] == ["stored"] * 3


def test_offline_takes_them_from_a_folder(served, pith_data, tmp_path):
    mirror = Mirror(tmp_path, source=served)
    assert mirror.run("sync", "--offline", pith_data / "samples").counts == {"stored": 3}
    assert_holds_the_samples(mirror, pith_data)
    assert served.connections == 0
