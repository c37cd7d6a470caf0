"""The guarded client: proxies, certificates and bodies."""

import asyncio
import gzip
import socket
import ssl
import subprocess
import sys

import certifi
import pytest

from mirror_spider.limits import LIMITS
from mirror_spider.net import client
from mirror_spider.net.fetch import FetchError, FetchOptions, Stopping
from mirror_spider.net.pool import HostPool, HttpOptions
from mirror_spider.net.proxies import proxy_for
from mirror_spider.net.tls import tls_context
from mirror_spider.simulator import Site, faults
from mirror_spider.text import printable
from tests.net.conftest import ELSEWHERE
from tests.support.damage import numbers, write_list
from tests.support.nginx import free_port
from tests.support.tls import make_tls

GZIP = {"Content-Encoding": "gzip"}


def pool(*named):
    return HostPool(HttpOptions(0, 60, None, named, {}, {}))


def get(url, hosts=None, **options):
    """The reply, or the FetchError."""

    async def ask():
        http = client.HttpClient(hosts or pool("127.0.0.1", ELSEWHERE), "0")
        try:
            return await http.get(url, {}, FetchOptions(60, **options))
        except FetchError as error:
            return error
        finally:
            await http.close()

    return asyncio.run(ask())


@pytest.fixture
def tls(tmp_path, monkeypatch):
    made = make_tls(tmp_path, [ELSEWHERE])
    monkeypatch.setenv("SSL_CERT_FILE", str(made.ca_file))
    return made


@pytest.mark.parametrize(
    ("settings", "origin", "expected"),
    [
        ({"https_proxy": "proxy.test:3128"}, "https://a.test", "http://proxy.test:3128"),
        ({"HTTPS_PROXY": " me:pw@proxy.test:3128/ "}, "https://a.test", "http://me:pw@proxy.test:3128"),
        ({"https_proxy": "proxy.test:3128"}, "http://a.test", None),
        ({"ALL_PROXY": "http://all.test:1"}, "https://a.test", "http://all.test:1"),
        ({"ALL_PROXY": "socks5://all.test:1", "http_proxy": "p.test:2"}, "http://a.test", "http://p.test:2"),
        ({"all_proxy": "p.test:2"}, "http://localhost:8000", None),
    ],
)
def test_the_proxy_of_a_site(monkeypatch, settings, origin, expected):
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    proxy = proxy_for(origin)
    assert (proxy and str(proxy).rstrip("/")) == expected


@pytest.mark.parametrize(
    ("no_proxy", "exempt", "other"),
    [
        ("a.test:8443", "https://a.test:8443", "https://a.test"),
        ("a.test:443", "https://a.test", "https://a.test:8443"),
        ("x.test, .A.test", "https://www.a.test:8443", "https://nota.test"),
        ("x.test, 10.0.0.0/8", "http://10.2.3.4:8000", "http://11.2.3.4"),
        ("fd00::/8", "http://[fd00::1]:8000", "http://[fe00::1]"),
        ("fd00::1", "http://[fd00::1]", "http://[fd00::2]"),
    ],
)
def test_no_proxy(monkeypatch, no_proxy, exempt, other):
    monkeypatch.setenv("all_proxy", "proxy.test:3128")
    monkeypatch.setenv("no_proxy", no_proxy)
    assert proxy_for(exempt) is None and proxy_for(other)


@pytest.mark.parametrize(
    "value", ["socks5://me:secret@p.test:1", "me:secret/x@p.test:1", "me:1#secret@p.test"]
)
def test_a_proxy_setting_that_cannot_be_used_is_named_but_not_quoted(monkeypatch, value):
    monkeypatch.setenv("https_proxy", value)
    with pytest.raises(FetchError, match="https_proxy is not of the form") as caught:
        proxy_for("https://a.test")
    assert "secret" not in caught.value.detail
    assert printable(caught.value.detail) == caught.value.detail, "the redactor would garble the advice"


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_backfill_through_a_proxy_keeps_the_address_guard(
    mirror, registry, tinyproxy, site_elsewhere, tls, scheme
):
    proxy = tinyproxy("BasicAuth me secret")
    source = site_elsewhere(ssl_context=tls.ssl_context if scheme == "https" else None)
    private = site_elsewhere(ssl_context=tls.ssl_context)
    redirected, hinting, *_ = registry.papers
    source.fail(redirected.number, faults.redirect(private.url, keep_path=True))
    hinting.hints = [private.url, f"http://{private.host}", f"http://{proxy.address}"]
    options = [write_list(mirror, registry.papers), "--source", source.url, "-v"]
    environment = {"ALL_PROXY": f"me:secret@{proxy.address}"}

    result = mirror.run("backfill", *options, env=environment, code=1)
    assert mirror.held() == set(numbers(registry.papers[1:]))
    mirror.run("sync", hinting.number, "--source", source.url, env=environment)
    assert set(result.reasons) == {"private_address"} and private.connections == 0
    assert all(source.host in request for request in proxy.requests())
    assert len(proxy.requests()) >= source.connections > 0
    assert not any("Proxy-Authorization" in request.headers for request in source.log)
    assert "secret" not in result.out + result.err

    mirror.run("backfill", *options, "--allow-host", private.host, "--retry-now", env=environment)
    assert f"CONNECT {private.host}" in proxy.requests() and redirected.number in mirror.held()


def test_an_unnamed_public_host_goes_through_the_proxy_with_https_only(
    tinyproxy, site_elsewhere, tls, monkeypatch
):
    proxy, hosts = tinyproxy(), pool()
    secure, plain = site_elsewhere(ssl_context=tls.ssl_context), site_elsewhere()
    monkeypatch.setenv("all_proxy", proxy.address)
    monkeypatch.setattr(client, "is_public", lambda address: address == ELSEWHERE)
    assert [get(f"{site.url}/none", hosts).status for site in (secure, plain)] == [404, 404]
    assert proxy.requests() == [f"CONNECT {secure.host}"]
    assert hosts.host(secure.url).health.public


def test_the_address_of_the_proxy_is_not_taken_for_the_sources(tinyproxy, site_elsewhere, monkeypatch):
    site, hosts = site_elsewhere(), pool(ELSEWHERE)
    monkeypatch.setenv("all_proxy", tinyproxy().address)
    monkeypatch.setattr(client, "is_public", lambda address: address == "127.0.0.1")
    assert get(f"{site.url}/none", hosts).status == 404
    assert not hosts.host(site.url).health.public


def test_a_name_that_cannot_be_looked_up_is_not_left_to_the_proxy(tinyproxy, monkeypatch):
    def unknown(*arguments):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    proxy = tinyproxy()
    monkeypatch.setenv("all_proxy", proxy.address)
    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    host = f"{ELSEWHERE}:{free_port()}"
    assert f"--allow-host {host}" in get(f"https://{host}/", pool()).detail
    assert proxy.requests() == []


@pytest.mark.parametrize(
    ("setting", "scheme", "words", "transient"),
    [
        ("BasicAuth me secret", "https", "HTTP 407: it wants a valid user and password", False),
        ("BasicAuth me secret", "http", "HTTP 407: it wants a valid user and password", False),
        ("ConnectPort 443", "https", "HTTP 403: it does not allow", False),
        ("", "https", "it cannot reach", True),
        (None, "https", "cannot connect to the proxy", True),
    ],
)
def test_a_fault_of_the_proxy_is_named(tinyproxy, monkeypatch, setting, scheme, words, transient):
    address = f"127.0.0.1:{free_port()}" if setting is None else tinyproxy(setting).address
    monkeypatch.setenv("all_proxy", address)
    error = get(f"{scheme}://{ELSEWHERE}:{free_port()}/")
    assert (error.reason, error.transient) == ("unreachable", transient)
    assert words in error.detail and f"the proxy {address}" in error.detail


def test_a_plainly_made_authority_passes_where_python_is_strict(tmp_path, registry, monkeypatch):
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for line in (
        f"{new} -subj /CN=ca -keyout ca.key -out ca.pem",
        f"{new} -subj /CN=site -keyout key.pem -out site.pem -CA ca.pem -CAkey ca.key"
        " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false",
    ):
        if subprocess.run(line, shell=True, cwd=tmp_path, capture_output=True).returncode:
            pytest.skip("needs the command of OpenSSL 3")
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(tmp_path / "site.pem", tmp_path / "key.pem")
    usual = ssl.create_default_context

    def as_from_python_3_13(**options):
        context = usual(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_from_python_3_13)
    monkeypatch.delenv("SSL_CERT_DIR", raising=False)
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    assert tls_context().verify_flags & ssl.VERIFY_X509_STRICT
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with Site(registry, ssl_context=server) as site:
        assert get(f"{site.url}/none").status == 404


@pytest.mark.parametrize(
    ("certificate", "trusted", "advice"),
    [
        ({}, None, "set SSL_CERT_FILE"),
        ({}, "absent.pem", "absent.pem, which cannot be read"),
        ({}, "other/ca.pem", "add its authority, in PEM, to"),
        ({"expired": True}, "ca.pem", "clock"),
        ({"names": ["other.test"]}, "ca.pem", "use the name"),
    ],
)
def test_a_bad_certificate_gets_the_advice_that_fits(
    tmp_path, registry, monkeypatch, certificate, trusted, advice
):
    make_tls(tmp_path / "other")
    monkeypatch.delenv("SSL_CERT_DIR", raising=False)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / trusted) if trusted else "")
    with Site(registry, ssl_context=make_tls(tmp_path, **certificate).ssl_context) as site:
        error = get(site.url)
    assert error.reason == "bad_certificate" and advice in error.detail


def test_a_python_without_authorities_gets_those_of_certifi(tmp_path, monkeypatch):
    authority, paths = make_tls(tmp_path).ca_file, ssl.get_default_verify_paths()
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: paths._replace(cafile=None, capath=None))
    monkeypatch.setattr(certifi, "where", lambda: str(authority))
    assert len(tls_context().get_ca_certs()) == 1


@pytest.mark.parametrize("kept", [0, 5, 5000, -8, -1])
def test_a_cut_gzip_never_passes_for_a_list(origin, tmp_path, kept):
    body = gzip.compress(b"".join(b"2401.%05d\n" % n for n in range(9999)))
    origin.fail("list", faults.body(body[:kept], headers=GZIP))
    assert get(f"{origin.url}/list", sink=tmp_path / "list").reason == "cut_short"


@pytest.mark.parametrize("headers", [{}, GZIP])
def test_the_limit_is_exact_and_may_truncate(origin, headers):
    body = b"x" * 1000
    origin.fail("", faults.body(gzip.compress(body) if headers else body, headers=headers))
    assert get(origin.url, limit=1000).body == body
    assert get(origin.url, limit=999).reason == "too_large"
    assert get(origin.url, limit=999, truncate=True).body == body[:999]


def test_only_a_zst_file_may_be_labelled_zstd(origin):
    origin.fail("", faults.body(b"as it is", headers={"Content-Encoding": "zstd"}))
    assert get(f"{origin.url}/1.pack.zst").body == b"as it is"
    assert get(f"{origin.url}/bundle.json").reason == "bad_reply"


def test_a_stop_breaks_off_a_body_that_is_arriving(origin, registry, tmp_path):
    origin.fail("", faults.slow_drip(interval=3600))

    async def stop_midway():
        hosts, sink = pool("127.0.0.1"), tmp_path / "body"
        http = client.HttpClient(hosts, "0")
        url = f"{origin.url}/pith/{registry.papers[0].number}/bundle.json"
        download = asyncio.create_task(http.get(url, {}, FetchOptions(3600, sink=sink)))
        while not (sink.exists() or download.done()):
            await asyncio.sleep(0.01)
        hosts.stop()
        await http.close()
        await asyncio.wait_for(download, 60)

    with pytest.raises(Stopping):
        asyncio.run(stop_midway())


def test_a_presigned_redirect_is_followed_and_one_too_long_fails_its_record(mirror, registry, origin):
    signed, *too_long = papers = registry.papers[:3]
    with Site(registry) as bucket:
        for paper, length in zip(papers, (8000, LIMITS.url_length + 1, 60_000), strict=True):
            url = f"{bucket.url}/pith/{paper.number}/bundle.json?X-Amz-Signature="
            origin.fail(paper.number, faults.redirect(url.ljust(length, "a")))
        options = ["--allow-host", bucket.host, "--only", "bundles"]
        result = mirror.run("backfill", write_list(mirror, papers), *options, code=1)
    assert result.counts == {"stored": 1, "failed": len(too_long)} and mirror.held() == {signed.number}
    assert all("longer than" in problem["detail"] for problem in result.json["problems"])


def test_the_client_does_not_load_scrapy():
    code = "import sys, mirror_spider.net.client; sys.exit('scrapy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
