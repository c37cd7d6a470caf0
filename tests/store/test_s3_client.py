"""Every request, also of the bulk writer, obeys boto3's settings and credentials."""

import json
import select
import socket
import threading
import time
from contextlib import suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer

import pytest
from botocore.httpsession import URLLib3Session

from mirror_spider.errors import StoreError, UsageError
from mirror_spider.limits import LIMITS, MIB
from mirror_spider.store.base import Write
from mirror_spider.store.connect import open_store
from mirror_spider.text import timestamp
from tests.support.s3_proxy import Fault, FaultyProxy
from tests.support.tls import make_tls


@pytest.fixture
def configure(tmp_path, monkeypatch):
    def configure(*lines):
        (tmp_path / "config").write_text("\n".join(["[profile own]", *lines]))
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))

    return configure


def use(store):
    version = store.put("a b/é+", b"x")
    assert store.get("a b/é+").version == version
    assert [entry.key for entry in store.scan()] == ["a b/é+"]
    store.delete_many(["a b/é+"])


def test_connections_are_kept(s3_proxy):
    store = s3_proxy.store()
    for _ in range(2):
        store.put("key", b"x")
        store.get("key")
        store.delete_many(["key"])
        store.get("key")
    assert len({request.port for request in s3_proxy.log}) == 1


@pytest.mark.parametrize("connections", [5, 20])
def test_as_many_writes_are_in_flight_as_the_limit_allows(s3_proxy, connections):
    # A reply that takes a quarter of the timeout would halve the number in flight.
    store = s3_proxy.store(replace(LIMITS, store_connections=connections, store_read_seconds=240))
    store.put_many([Write(f"first/{n}", b"") for n in range(100)])
    s3_proxy.log.clear()
    together, admit = threading.Barrier(connections, timeout=60), s3_proxy.admit
    s3_proxy.admit = lambda request: (together.wait(), admit(request))
    assert all(store.put_many([Write(str(n), b"") for n in range(2 * connections)]))
    assert len({request.port for request in s3_proxy.log}) == connections


@pytest.mark.slow
@pytest.mark.parametrize("batch", [15, 40])
def test_a_slow_uplink_is_not_swamped(minio_bucket, batch):
    """The link carries three writes a second, so that of a whole batch sent at once the last would time out."""
    with FaultyProxy(minio_bucket) as proxy:
        store, link, admit = proxy.store(replace(LIMITS, store_read_seconds=4)), threading.Lock(), proxy.admit

        def carry(request):
            with link:
                time.sleep(1 / 3)
            admit(request)

        proxy.admit = carry
        assert all(store.put_many([Write(str(n), b"") for n in range(batch)]))
        assert len(proxy.log) == batch


def test_a_large_upload_outlasts_a_link_that_stalls(minio_bucket, tmp_path):
    """Each stall outlasts the timeout for connecting. The first part is more than the sockets buffer."""
    (tmp_path / "ledger").write_bytes(body := bytes(17 * MIB))
    with FaultyProxy(minio_bucket) as proxy:
        store = proxy.store(replace(LIMITS, store_connect_seconds=0.3), tries=1)
        proxy.stall_before_body = 0.8
        store.upload("in-parts", tmp_path / "ledger")
        store.put("whole", body)
    assert [entry.size for entry in minio_bucket.store().scan()] == [len(body)] * 2


@pytest.mark.parametrize("variable", ["AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE"])
def test_a_private_authority_is_trusted_only_when_named(minio_bucket, tmp_path, monkeypatch, variable):
    monkeypatch.delenv("REQUESTS_CA_BUNDLE", raising=False)
    with FaultyProxy(minio_bucket, tls := make_tls(tmp_path)) as server:
        with pytest.raises(StoreError, match="no trusted TLS"):
            server.store(tries=1).put("key", b"x")
        monkeypatch.setenv(variable, str(tmp_path / "absent"))
        with pytest.raises(UsageError, match="no file of certificates"):
            server.store().put("key", b"x")
        monkeypatch.setenv(variable, str(tls.ca_file))
        use(server.store())


@pytest.mark.parametrize("count", [1, 20])
def test_a_certificate_for_another_name_is_refused(moto_bucket, tmp_path, monkeypatch, count):
    with FaultyProxy(moto_bucket, tls := make_tls(tmp_path, ["localhost"])) as server:
        monkeypatch.setenv("AWS_CA_BUNDLE", str(tls.ca_file))
        with pytest.raises(StoreError, match="no trusted TLS"):
            server.store(tries=1).put_many([Write(str(n), b"x") for n in range(count)])
    assert server.log == []


def test_a_proxy_is_used_unless_no_proxy_names_the_endpoint(minio_bucket, monkeypatch):
    with FaultyProxy(minio_bucket) as proxy:
        monkeypatch.setenv("http_proxy", proxy.endpoint.replace("http://", "me:secret@"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        use(minio_bucket.store())
        assert proxy.log == []
        monkeypatch.delenv("no_proxy")
        use(minio_bucket.store())
    assert [request.headers["proxy-authorization"] for request in proxy.log] == ["Basic bWU6c2VjcmV0"] * 4


class Tunnel(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.server.asked.append((self.path, self.headers["Proxy-Authorization"]))
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as far:
            self.send_response_only(200)
            self.end_headers()
            other = {far: self.connection, self.connection: far}
            with suppress(OSError):
                while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)


def test_https_goes_through_a_proxys_tunnel(minio_bucket, tmp_path, monkeypatch):
    tls = make_tls(tmp_path)
    with FaultyProxy(minio_bucket, tls) as server, ThreadingHTTPServer(("127.0.0.1", 0), Tunnel) as proxy:
        proxy.asked = []
        threading.Thread(target=proxy.serve_forever, args=[0.02], daemon=True).start()
        monkeypatch.setenv("AWS_CA_BUNDLE", str(tls.ca_file))
        monkeypatch.setenv("https_proxy", f"me:secret@127.0.0.1:{proxy.server_port}")
        monkeypatch.delenv("no_proxy", raising=False)
        use(server.store())
        proxy.shutdown()
    assert proxy.asked == [(server.endpoint.removeprefix("https://"), "Basic bWU6c2VjcmV0")]
    assert not any("proxy-authorization" in request.headers for request in server.log)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_large_batch_takes_the_proxy_too(minio_bucket, tmp_path, monkeypatch, scheme):
    tls, one_by_one = make_tls(tmp_path), replace(LIMITS, store_connections=1)
    with (
        FaultyProxy(minio_bucket, tls if scheme == "https" else None) as server,
        ThreadingHTTPServer(("127.0.0.1", 0), Tunnel) as tunnel,
    ):
        tunnel.asked = []
        threading.Thread(target=tunnel.serve_forever, args=[0.02], daemon=True).start()
        monkeypatch.setenv("AWS_CA_BUNDLE", str(tls.ca_file))
        monkeypatch.setenv("https_proxy", f"me:secret@127.0.0.1:{tunnel.server_port}")
        monkeypatch.setenv("http_proxy", server.endpoint.replace("http://", "me:secret@"))
        monkeypatch.delenv("no_proxy", raising=False)
        assert all(server.store(one_by_one).put_many([Write(f"a b/é+{n}", b"x") for n in range(20)]))
        tunnel.shutdown()
    given = [request.headers.get("proxy-authorization") for request in server.log]
    assert (given, [secret for _, secret in tunnel.asked]) == (
        ([None] * 20, ["Basic bWU6c2VjcmV0"]) if scheme == "https" else (["Basic bWU6c2VjcmV0"] * 20, [])
    )


@pytest.mark.parametrize(
    ("style", "start"), [("path", "http://localhost:1/bucket/"), ("virtual", "http://bucket.localhost:1/")]
)
def test_the_addressing_style_is_obeyed(s3_proxy, configure, monkeypatch, style, start):
    configure("aws_access_key_id=a", "aws_secret_access_key=b", "s3=", f"  addressing_style={style}")
    monkeypatch.setenv("http_proxy", s3_proxy.endpoint)  # which answers by itself
    monkeypatch.delenv("no_proxy", raising=False)
    s3_proxy.fail(Fault.ACCESS_DENIED)
    with pytest.raises(StoreError, match="denied"):
        open_store("s3://bucket/prefix", endpoint_url="http://localhost:1", profile="own").put("key", b"x")
    assert [request.target for request in s3_proxy.log] == [f"{start}prefix/key"]


def test_credentials_renewed_in_their_file_are_picked_up(s3_proxy, configure):
    configure("aws_access_key_id=first", "aws_secret_access_key=x")
    store = open_store(s3_proxy.url, endpoint_url=s3_proxy.endpoint, profile="own")
    store.put("key", b"1")
    configure("aws_access_key_id=second", "aws_secret_access_key=x")
    s3_proxy.fail(Fault.EXPIRED_TOKEN, times=1)
    store.put("key", b"2")
    assert ["=second/" in request.headers["authorization"] for request in s3_proxy.log] == [
        False,
        False,
        True,
    ]


def test_credentials_that_expire_in_mid_run_are_explained(s3_proxy, configure, tmp_path):
    def issue(expiry):
        keys = {"Version": 1, "AccessKeyId": "a", "SecretAccessKey": "b", "Expiration": timestamp(expiry)}
        (tmp_path / "keys").write_text(json.dumps(keys))

    configure(f"credential_process=cat {tmp_path / 'keys'}")
    issue(time.time() + 300)  # so near that botocore fetches them again for each request
    store = open_store(s3_proxy.url, endpoint_url=s3_proxy.endpoint, profile="own")
    store.put("key", b"x")
    issue(time.time() - 300)
    for attempt in (lambda: store.get("key"), lambda: store.put("key", b""), lambda: list(store.scan())):
        with pytest.raises(StoreError, match=r"credentials have expired.*Renew"):
            attempt()


@pytest.mark.parametrize("is_renewal", [False, True])
def test_a_helper_that_prints_no_credentials_is_named(s3_proxy, configure, tmp_path, is_renewal):
    keys = {
        "Version": 1,
        "AccessKeyId": "a",
        "SecretAccessKey": "b",
        "Expiration": timestamp(time.time() + 300),
    }
    (tmp_path / "keys").write_text(json.dumps(keys))
    configure(f"credential_process=cat {tmp_path / 'keys'}")
    store = open_store(s3_proxy.url, endpoint_url=s3_proxy.endpoint, profile="own")
    if is_renewal:
        store.put("key", b"x")
    (tmp_path / "keys").write_text("Please sign in")
    with pytest.raises(StoreError, match=r"credentials could not be read.*credential_process"):
        store.put("key", b"x")


class RefusingSts(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response_only(403)
        self.end_headers()
        self.wfile.write(b"<ErrorResponse><Error><Code>AccessDenied</Code></Error></ErrorResponse>")


def test_a_refusal_by_sts_is_not_taken_for_the_buckets(s3_proxy, configure, monkeypatch):
    role = ("role_arn=arn:aws:iam::000000000000:role/mirror", "source_profile=own")
    configure(*role, "aws_access_key_id=a", "aws_secret_access_key=b")
    with HTTPServer(("127.0.0.1", 0), RefusingSts) as sts:
        threading.Thread(target=sts.serve_forever, args=[0.02], daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", f"http://127.0.0.1:{sts.server_port}")
        store = open_store(s3_proxy.url, endpoint_url=s3_proxy.endpoint, profile="own")
        for attempt in (lambda: store.get("key"), lambda: store.erase_old_versions(["key"])):
            with pytest.raises(StoreError, match=r"sign-in service.*AssumeRole.*403.*trust policy"):
                attempt()
        sts.shutdown()
    assert s3_proxy.log == []


@pytest.mark.parametrize(
    ("settings", "host", "region"),
    [
        ([], "bucket.s3.amazonaws.com", "us-east-1"),
        (["region=eu-west-2"], "bucket.s3.eu-west-2.amazonaws.com", "eu-west-2"),
        (
            ["region=us-west-2", "use_fips_endpoint=true"],
            "bucket.s3-fips.us-west-2.amazonaws.com",
            "us-west-2",
        ),
    ],
)
def test_aws_is_addressed_and_signed_for_as_boto3_would(configure, monkeypatch, settings, host, region):
    sent = []

    def no_network(session, request):
        sent.append((request.url, request.headers["Authorization"].decode().split("/")[2]))
        raise LookupError

    monkeypatch.setattr(URLLib3Session, "send", no_network)
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    configure("aws_access_key_id=a", "aws_secret_access_key=b", *settings)
    with pytest.raises(LookupError):
        open_store("s3://bucket/prefix", profile="own").put("key", b"x")
    assert sent == [(f"https://{host}/prefix/key", region)]


@pytest.mark.parametrize("count", [1, 20])
def test_aws_region_comes_before_aws_default_region(s3_proxy, monkeypatch, count):
    monkeypatch.setenv("AWS_REGION", "eu-north-1")
    s3_proxy.store().put_many([Write(str(n), b"x") for n in range(count)])
    assert {request.headers["authorization"].split("/")[2] for request in s3_proxy.log} == {"eu-north-1"}


@pytest.mark.parametrize(("crt", "advice"), [(None, r"botocore\[crt\]"), (object(), "Run `aws login` again")])
def test_credentials_from_aws_login_are_explained(s3_proxy, configure, tmp_path, monkeypatch, crt, advice):
    monkeypatch.setattr("botocore.credentials.EC", crt)
    monkeypatch.setenv("AWS_LOGIN_CACHE_DIRECTORY", str(tmp_path))
    configure("login_session=arn:aws:iam::000000000000:user/mirror")
    with pytest.raises(StoreError, match=advice):
        open_store(s3_proxy.url, endpoint_url=s3_proxy.endpoint, profile="own").get("key")
