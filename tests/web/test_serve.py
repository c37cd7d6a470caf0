"""`serve`, through the real command."""

import gzip
import signal
import socket
import threading
from urllib.parse import urljoin

import pytest

from mirror_spider.net.resolver import RESOLVER_PATH
from mirror_spider.pith import Kind
from mirror_spider.simulator import Registry, Site, faults
from mirror_spider.store import layout
from mirror_spider.store.layout import Role, key_for
from mirror_spider.web.rendering import is_ours
from tests.support.cli import Mirror, finish
from tests.support.s3 import ACCESS_KEY, SECRET_KEY, Bucket
from tests.support.s3_proxy import Fault
from tests.support.serving import serving


def bundle_path(paper):
    return "/" + key_for(Kind.BUNDLE, paper.number)


@pytest.fixture(scope="module")
def registry():
    """A paper's first version, another paper, an old-style id, and the first paper's second version."""
    registry = Registry(papers=2)
    registry.add("hep-th/9802116")
    registry.new_version(registry.papers[0])
    return registry


@pytest.fixture(scope="module")
def origin(registry):
    with Site(registry) as site:
        yield site


@pytest.fixture(scope="module", params=["folder", "s3"])
def mirror(request, tmp_path_factory, registry, origin):
    """Shared, so no test changes it."""
    bucket = Bucket(request.getfixturevalue("moto_server")) if request.param == "s3" else None
    mirror = Mirror(tmp_path_factory.mktemp("served"), registry, origin, bucket)
    mirror.run("sync", "--public-url", "https://mirror.example", *(p.number for p in registry.papers))
    names = {kind: "hep-th/9802116" if kind.is_named_by_paper else registry.papers[0].number for kind in Kind}
    history = [layout.history_key(name, "0" * 64, kind) for kind, name in names.items()]
    for key in (*history, "pith/hep-th/9802116/integrity.json", ".mirror-spider/x.json", "x.json"):
        mirror.store.put(key, b"{}")
    mirror.state = mirror.home / "no-ledger-here"
    return mirror


@pytest.fixture(scope="module")
def server(mirror):
    with serving(mirror) as server:
        yield server


def test_listens_on_loopback(server):
    assert server.address[0] == "127.0.0.1"
    assert server.ask("/healthz").status == 200


def test_serves_each_published_key_and_no_other(mirror, server):
    roles = set()
    for key in mirror.keys(prefix=""):
        reply = server.ask(f"/{key}")
        assert reply.headers["X-Content-Type-Options"] == "nosniff"
        assert reply.headers["Access-Control-Allow-Origin"] == "*"
        assert reply.status == (200 if layout.is_published(key) else 404), key
        if reply.status == 200:
            roles.add(layout.classify(key)[0])
            assert reply.body == mirror.store.read(key)
            assert reply.headers["Content-Type"] == layout.content_type(key)
            assert reply.headers["Cache-Control"] == layout.cache_control(key)
    assert roles == {*Kind, *Role} - {Role.PRIVATE}


def test_no_listings_and_no_way_round_the_published_keys(server, registry):
    for path in (
        "/pith",
        "/pith/",
        f"/pith/{registry.papers[0].number}/",
        "/.well-known/pith/feed/",
        f"/pith/{'A' * 26}/bundle.json",
        "/pith/SHORT234",
        "/pith/../x.json",
        "/paper/..%2F.mirror-spider/citation-record.json",
        "/%2Emirror-spider/x.json",
        "/index.html%00",
        "/index.html%0A",
        "/%FF",
    ):
        reply = server.ask(path)
        assert (reply.status, reply.headers["Cache-Control"]) == (404, "no-store"), path


def test_the_root_is_the_status_page_and_names_no_private_host(server):
    page = server.ask("/").body
    assert is_ours(page)
    assert b"4 records" in page
    assert b"follow https://mirror.example " in page
    assert b"127.0.0.1" not in page


def test_validators(server, registry):
    path, other = map(bundle_path, registry.papers[:2])
    tag = server.ask(path).headers["ETag"]
    for known in (tag, f"W/{tag}", f'"a,b", {tag}', "*"):
        reply = server.ask(path, If_None_Match=known)
        assert (reply.status, reply.headers["ETag"], reply.body) == (304, tag, b"")
        assert reply.headers["Vary"] == "Accept-Encoding"
    assert server.ask(other, If_None_Match=tag).status == 200
    assert server.ask(f"/pith/{'A' * 26}.json", If_None_Match="*").status == 404


@pytest.mark.parametrize("coding", ["identity", "gzip"])
def test_head_has_the_headers_of_get(server, registry, coding):
    path = bundle_path(registry.papers[0])
    got, head = (server.ask(path, method, Accept_Encoding=coding) for method in ("GET", "HEAD"))
    del got.headers["Date"], head.headers["Date"]
    assert (head.status, dict(head.headers)) == (200, dict(got.headers))


def test_gzip(mirror, server, registry):
    path, raw = bundle_path(registry.papers[0]), mirror.bundle(registry.papers[0])
    for accepted in ("gzip", "br, GZIP;q=0.5", "*"):
        reply = server.ask(path, Accept_Encoding=accepted)
        assert (reply.headers["Content-Encoding"], reply.headers["Vary"]) == ("gzip", "Accept-Encoding")
        assert gzip.decompress(reply.body) == raw
    assert server.ask(path, Accept_Encoding="gzip", If_None_Match=reply.headers["ETag"]).status == 304
    for accepted in ("", "br", "gzip;q=0", "*, gzip; q=0.000", "*;q=0"):
        assert server.ask(path, Accept_Encoding=accepted).body == raw
    pack = next(key for key in mirror.keys(prefix="") if key.endswith(".zst"))
    assert server.ask(f"/{pack}", Accept_Encoding="gzip").body == mirror.store.read(pack)


def test_preflight_and_read_only(server):
    preflight = server.ask("/index.html", "OPTIONS", Access_Control_Request_Headers="if-none-match")
    assert preflight.status == 204
    assert preflight.headers["Access-Control-Allow-Origin"] == "*"
    assert preflight.headers["Access-Control-Allow-Headers"] == "*"
    for method in ("PUT", "POST", "DELETE"):
        reply = server.ask("/index.html", method)
        assert (reply.status, reply.headers["Allow"]) == (405, "GET, HEAD, OPTIONS")


def test_a_pith_url_leads_to_the_bundle_even_under_a_prefix(server, registry):
    paper = registry.papers[0]
    for number in (paper.number, paper.pith_number.lower(), paper.pith_number.replace(":", "%3A")):
        reply = server.ask(f"/pith/{number}")
        assert reply.status == 302
        assert urljoin(f"/prefix/pith/{number}", reply.headers["Location"]) == "/prefix" + bundle_path(paper)


def test_the_resolver(server, registry):
    first, _, old_style, second = registry.papers
    assert server.resolve(first.arxiv) == second.pith_number
    assert server.resolve(f"{first.arxiv}v1") == first.pith_number
    assert server.resolve("hep-th%2F9802116") == old_style.pith_number
    assert server.resolve(f"{first.arxiv}v3") == server.resolve("2401.99999") == 404
    assert server.resolve("") == server.resolve("nonsense") == server.ask(RESOLVER_PATH).status == 400


def test_sync_works_against_it_as_against_the_origin(mirror, server, registry, tmp_path):
    copy = Mirror(tmp_path, registry, server)
    seeds = (registry.papers[0].arxiv, "hep-th/9802116")
    result = copy.run("sync", "--hints", "none", *seeds)
    assert (result.counts, result.reasons) == ({"stored": 2}, [])
    for paper in registry.papers[2:]:
        assert copy.bundle(paper) == mirror.bundle(paper)
    assert copy.held(Kind.CITATION_RECORD) == set(seeds)


@pytest.mark.parametrize("place", ["folder", "minio"])
def test_keeps_up_with_a_crawl_and_with_withdrawals(request, tmp_path, place):
    registry = Registry(papers=1)
    first = registry.papers[0]
    second = registry.new_version(first)
    bucket = request.getfixturevalue("minio_bucket") if place == "minio" else None
    crawling, go_on = threading.Event(), threading.Event()
    with Site(registry) as origin:
        mirror = Mirror(tmp_path, registry, origin, bucket)
        mirror.run("sync", "--layout", "well-known", first.number)
        origin.fail(second.number, faults.callback(lambda _: (crawling.set(), go_on.wait(60))))
        with serving(mirror, stop=signal.SIGINT) as server:
            crawl = mirror.start("sync", second.number)
            try:
                assert crawling.wait(60)
                assert server.ask(f"/pith/{first.number}/bundle.json").body == mirror.bundle(first)
                assert server.resolve(first.arxiv) == first.pith_number
                assert server.resolve(f"{first.arxiv}v2") == 404
            finally:
                go_on.set()
                finish(crawl)
            assert server.resolve(f"{first.arxiv}v2") == server.resolve(first.arxiv) == second.pith_number
            assert second.number.encode() in server.ask("/").body

            mirror.run("withdraw", second.number)
            assert key_for(Kind.BUNDLE, second.number).encode() not in server.ask("/").body
            assert server.resolve(first.arxiv) == first.pith_number
            assert server.resolve(f"{first.arxiv}v2") == server.ask(bundle_path(second)).status == 404


def test_faults_are_503_and_give_nothing_away(tmp_path, registry, origin, s3_proxy):
    mirror, paper = Mirror(tmp_path, registry, origin, s3_proxy.bucket), registry.papers[1]
    mirror.run("sync", paper.number)
    mirror.where = s3_proxy.args
    with serving(mirror) as server:
        s3_proxy.fail(Fault.WRONG_KEY)
        for path in ("/healthz", bundle_path(paper), f"{RESOLVER_PATH}?arxiv={paper.arxiv}"):
            reply = server.ask(path)
            assert (reply.status, reply.headers["Cache-Control"]) == (503, "no-store")
            assert s3_proxy.bucket.name.encode() not in reply.body
        assert server.resolve("2401.99999") == 503
        s3_proxy.heal()
        assert server.ask("/healthz").status == 200
        assert server.resolve(paper.arxiv) == paper.pith_number

        mirror.store.delete_many([layout.DESCRIPTOR])
        assert server.ask("/healthz").status == 503
        with socket.create_connection(server.address) as connection:
            connection.sendall(b"GET / HTTP/1.1\r\nnot a header\r\n\r\n")
            assert b" 400 " in connection.recv(100)
    assert "Cannot answer /healthz" in server.log
    assert ACCESS_KEY not in server.log and SECRET_KEY not in server.log


@pytest.mark.parametrize("mirror", ["folder"], indirect=True)
def test_wrong_usage(mirror, server, tmp_path):
    assert "in use" in mirror.run("serve", "--port", server.address[1], code=2).err
    assert "Cannot listen" in mirror.run("serve", "--host", "127..1", code=2).err
    assert "no mirror" in Mirror(tmp_path).run("serve", "--port", "0", code=2).err
