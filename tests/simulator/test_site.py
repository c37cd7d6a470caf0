import gzip
import http.client
import json
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from mirror_spider.simulator import Registry, Site, faults
from tests.support.tls import make_tls

RESOLVE = "/api/pith-number/resolve?json=true&arxiv="


@pytest.fixture
def registry():
    return Registry(papers=3)


@pytest.fixture
def site(registry):
    with Site(registry) as site:
        yield site


@pytest.fixture
def path(registry):
    return f"/pith/{registry.papers[0].number}/bundle.json"


@contextmanager
def opened(site, path, headers=None, timeout=30, context=None):
    if context:
        connection = http.client.HTTPSConnection(site.host, timeout=timeout, context=context)
    else:
        connection = http.client.HTTPConnection(site.host, timeout=timeout)
    with closing(connection):
        connection.request("GET", path, headers=headers or {})
        with connection.getresponse() as response:
            yield response


def get(*arguments, **options):
    with opened(*arguments, **options) as response:
        response.body = response.read()
    return response


def test_every_address_is_served_on_one_connection(site, registry):
    paper = registry.add("hep-th/9802116")
    site.mirrors = [f"{site.url}/other"]
    expected = {
        f"/.well-known/pith/{paper.number}/bundle.json": ("pith_number", paper.pith_number),
        f"/pith/{paper.number}/bundle.json": ("bundle_type", "pith_open_graph_bundle"),
        f"/pith/{paper.number}/state.json": ("state_type", "pith_open_graph_state"),
        f"/pith/{paper.number}.json": ("record_type", "pith_number_record"),
        "/paper/hep-th/9802116/citation-record.json": ("schema", "pith.paper-citation-record.v1"),
        f"{RESOLVE}hep-th%2F9802116v1": ("pith_number", paper.pith_number),
        "/pith-mirrors.json": ("manifest_type", "pith_mirror_manifest"),
        "/pith-signing-key.json": ("key_id", registry.key.key_id),
    }
    with closing(http.client.HTTPConnection(site.host)) as connection:
        for path, (name, value) in expected.items():
            connection.request("GET", path)
            assert json.load(connection.getresponse())[name] == value
    assert [request.path for request in site.log] == list(expected)
    assert (site.connections, site.peak_concurrency) == (1, 1)


def test_what_is_not_there(site):
    for path in ("/robots.txt", f"/pith/{'A' * 26}.json", f"{RESOLVE}2401.00001v2", f"{RESOLVE}nonsense"):
        assert get(site, path).status == 404


def test_options_can_change_while_it_runs(site, registry, path):
    site.bundle_paths, site.resolver, site.robots, site.gzip = "well-known", "redirect", "Disallow: /", True
    assert get(site, path).status == 404
    packed = get(site, f"/.well-known{path}", {"Accept-Encoding": "gzip"}).body
    assert site.log[-1].bytes_sent == len(packed)
    links = json.loads(gzip.decompress(packed))["links"]
    assert links["bundle"] == site.url + path
    assert get(site, RESOLVE + registry.papers[0].arxiv).headers["Location"] == links["resolver"]
    assert get(site, "/robots.txt").body == b"Disallow: /"


@pytest.mark.parametrize(
    ("header", "condition"), [("ETag", "If-None-Match"), ("Last-Modified", "If-Modified-Since")]
)
def test_validators_change_only_with_content(site, registry, path, header, condition):
    site.validators = header.lower()
    headers = {condition: get(site, path).headers[header]}
    assert get(site, path, headers).status == 304
    registry.update(registry.papers[0])
    assert get(site, path, headers).status == 200


def test_a_frozen_site_catches_up_only_when_told(site, registry, path):
    with Site(registry, prefix="copy") as mirror:
        mirror.freeze()
        held = get(mirror, f"/copy{path}").body
        assert json.loads(held)["links"]["bundle"] == site.url + path
        assert get(mirror, path).status == 404
        registry.update(registry.papers[0])
        assert get(mirror, f"/copy{path}").body == held
        mirror.freeze()
        assert b"Revision 1" in get(mirror, f"/copy{path}").body


def test_a_static_site_stays_in_its_folder(tmp_path):
    (tmp_path / "served").mkdir()
    (tmp_path / "served/index.html").write_text("inside")
    (tmp_path / "outside").write_text("outside")
    with Site.static(tmp_path / "served") as site:
        response = get(site, "/")
        assert response.body == b"inside"
        assert get(site, "/", {"If-None-Match": response.headers["ETag"]}).status == 304
        assert get(site, "/../outside").status == 404


def test_faults_apply_in_order_until_used_up_or_healed(site, path):
    site.fail("bundle", faults.status(429, retry_after=7), times=2)
    site.fail(lambda asked: asked == path, faults.status(403))
    responses = [get(site, path) for _ in range(4)]
    site.heal()
    get(site, path)
    assert responses[0].headers["Retry-After"] == "7"
    assert [request.status for request in site.requests("bundle")] == [429, 429, 403, 403, 200]
    site.clear_log()
    assert site.log == []


@pytest.mark.parametrize(
    ("fault", "holds"),
    [
        (faults.forged(), lambda r: b"A Forged Title" in r.body),
        (faults.login_page(), lambda r: (r.status, r.headers.get_content_type()) == (200, "text/html")),
        (faults.padded(), lambda r: len(r.body) == 5 * len(r.body.rstrip())),
        (faults.gzip_bomb(3), lambda r: len(gzip.decompress(r.body)) == 3 * 2**20 > 500 * len(r.body)),
        (faults.slow_drip(0.001, 4096), lambda r: "state" in json.loads(r.body)),
        (faults.delay(0.001), lambda r: "state" in json.loads(r.body)),
        (
            faults.redirect("/there", keep_path=True),
            lambda r: r.headers["Location"].startswith("/there/pith/"),
        ),
        (faults.redirect_loop(), lambda r: r.headers["Location"].endswith("/bundle.json")),
        (faults.unreadable_resolver(), lambda r: "pith_number" not in json.loads(r.body)),
    ],
)
def test_faults_that_give_a_whole_reply(site, path, fault, holds):
    site.fail("", fault)
    assert holds(get(site, path))


@pytest.mark.parametrize(
    ("fault", "error", "timeout"),
    [
        (faults.cut_connection(), http.client.IncompleteRead, 30),
        (faults.hang_up(), http.client.RemoteDisconnected, 30),
        (faults.endless_headers(), http.client.HTTPException, 30),
        (faults.hang(), TimeoutError, 0.1),
    ],
)
def test_faults_that_break_a_request(site, path, fault, error, timeout):
    site.fail("bundle", fault)
    with pytest.raises(error):
        get(site, path, timeout=timeout)
    assert get(site, "/pith-signing-key.json").status == 200


def test_an_endless_body(site, path):
    site.fail("", faults.endless_body())
    with opened(site, path) as response:
        assert len(response.read(20 * 2**20)) == 20 * 2**20


def test_a_resolver_that_names_the_wrong_paper(site, registry):
    asked, named, _ = registry.papers
    site.fail("resolve", faults.wrong_paper(named))
    assert json.loads(get(site, RESOLVE + asked.arxiv).body)["pith_number"] == named.pith_number


def test_a_gate_holds_requests(site, path):
    site.fail("", gate := faults.Gate())
    with ThreadPoolExecutor() as pool:
        waiting = [pool.submit(get, site, path) for _ in range(3)]
        gate.wait(3)
        assert [request.status for request in site.log] == [None] * 3
        gate.release()
        assert [future.result().status for future in waiting] == [200] * 3
    assert site.peak_concurrency == 3


def test_stopping_ends_a_held_request(registry, path):
    with ThreadPoolExecutor() as pool:
        with Site(registry) as site:
            site.fail("", gate := faults.Gate())
            waiting = pool.submit(get, site, path)
            gate.wait()
        assert isinstance(waiting.exception(), ConnectionError)


def test_an_error_in_a_callback_reaches_the_test(site, path):
    site.fail("", faults.callback(lambda request: 1 / 0))
    with pytest.raises(ConnectionError):
        get(site, path)
    with pytest.raises(ZeroDivisionError):
        site.stop()


def test_https(registry, path, tmp_path):
    tls = make_tls(tmp_path)
    trusting = ssl.create_default_context(cafile=tls.ca_file)
    trusting.verify_flags |= ssl.VERIFY_X509_STRICT
    with Site(registry, ssl_context=tls.ssl_context) as site:
        with pytest.raises(ssl.SSLCertVerificationError):
            get(site, path, context=ssl.create_default_context())
        bundle = json.loads(get(site, path, context=trusting).body)
    assert bundle["links"]["bundle"] == f"https://{site.host}{path}"


@pytest.mark.parametrize(
    ("options", "message"), [({"expired": True}, "expired"), ({"names": ["localhost"]}, "mismatch")]
)
def test_bad_certificates(registry, path, tmp_path, options, message):
    tls = make_tls(tmp_path, **options)
    with (
        Site(registry, ssl_context=tls.ssl_context) as site,
        pytest.raises(ssl.SSLCertVerificationError, match=message),
    ):
        get(site, path, context=ssl.create_default_context(cafile=tls.ca_file))
