"""nginx and a public bucket serve the published keys, and nothing else."""

import gzip
import json
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from mirror_spider.pith import Kind
from mirror_spider.store import layout
from mirror_spider.store.layout import Role
from tests.support.nginx import running_nginx

S3 = Path(__file__).parents[2] / "deploy/s3"
NUMBER = "DSN7CWMLJYUVK2HBKYVACSSFO5"
DIGEST = "0123456789abcdef" * 4
BUNDLE = layout.key_for(Kind.BUNDLE, NUMBER)
BODY = json.dumps({"filler": "x" * 2000}).encode()

PAPERS = ("0704.0001", "1904.01631", "hep-th/9802116")
DOCUMENTS = [(kind, name) for kind in Kind for name in (PAPERS if kind.is_named_by_paper else [NUMBER])]

PUBLISHED = [
    *(layout.key_for(role, NUMBER) for role in layout.COPY_ROLES),
    *(layout.key_for(kind, name) for kind, name in DOCUMENTS),
    *(layout.history_key(name, DIGEST, kind) for kind, name in DOCUMENTS),
    f"{layout.FEED_FILES}{DIGEST}.pack.zst",
    f"{layout.FEED_FILES}{DIGEST}.json",
    layout.DESCRIPTOR,
    layout.FEED_HEAD,
    layout.MANIFEST,
    layout.FRONT_PAGE,
    layout.RECORD_PAGE,
    layout.CHANGES,
    layout.LOOKUP_ROOT,
    f"{layout.LOOKUP_SHARDS}{DIGEST[:32]}.json",
]
UNPUBLISHED = [layout.WITHDRAWALS, layout.LAST_WRITER, layout.PRIVATE + BUNDLE, "notes.json", ".env"]


def fetch(url, method="GET", **headers):
    """Sends the path as it is given, dots and all."""
    parts = urlsplit(url)
    connection = HTTPConnection(parts.netloc, timeout=30)
    try:
        connection.request(method, parts.path, headers={k.replace("_", "-"): v for k, v in headers.items()})
        reply = connection.getresponse()
        return SimpleNamespace(status=reply.status, headers=reply.headers, body=reply.read())
    finally:
        connection.close()


def test_the_keys_here_cover_the_layout():
    assert {layout.classify(key)[0] for key in PUBLISHED} == {*Kind, *Role} - {Role.PRIVATE}
    assert not any(map(layout.is_published, UNPUBLISHED))


class TestNginx:
    @pytest.fixture
    def url(self, needs_nginx, tmp_path):
        for key in [*PUBLISHED, *UNPUBLISHED, "pith/stray.json"]:
            path = tmp_path / "mirror" / key
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(BODY)
        with running_nginx(tmp_path / "mirror", tmp_path / "nginx") as url:
            yield url

    def test_published_keys_have_the_layouts_headers(self, url):
        for key in PUBLISHED:
            reply = fetch(f"{url}/{key}")
            assert (reply.status, reply.body) == (200, BODY), key
            assert reply.headers["Content-Type"] == layout.content_type(key), key
            assert reply.headers["Cache-Control"] == layout.cache_control(key), key
            assert reply.headers["Access-Control-Allow-Origin"] == "*", key

    def test_the_root_is_the_status_page(self, url):
        reply = fetch(f"{url}/")
        assert (reply.status, reply.headers["Content-Type"]) == (200, "text/html; charset=utf-8")

    def test_nothing_else_is_served(self, url):
        for key in [*UNPUBLISHED, "pith/stray.json", "pith/", f"pith/../{layout.WITHDRAWALS}"]:
            assert fetch(f"{url}/{key}").status == 404, key

    def test_an_acme_challenge_is_served(self, url, tmp_path):
        folder = tmp_path / "mirror/.well-known/acme-challenge"
        folder.mkdir()
        (folder / "to-ken_1").write_text("proof")
        reply = fetch(f"{url}/.well-known/acme-challenge/to-ken_1")
        assert (reply.status, reply.body) == (200, b"proof")
        for path in ("", f"../../{layout.WITHDRAWALS}"):
            assert fetch(f"{url}/.well-known/acme-challenge/{path}").status == 404

    def test_a_link_is_not_followed(self, url, tmp_path):
        (tmp_path / "mirror" / BUNDLE).unlink()
        (tmp_path / "mirror" / BUNDLE).symlink_to(tmp_path / "mirror" / layout.WITHDRAWALS)
        assert fetch(f"{url}/{BUNDLE}").status in (403, 404)

    def test_a_miss_is_readable_from_a_page_and_not_cached(self, url):
        reply = fetch(f"{url}/{layout.key_for(Kind.BUNDLE, 'A' * 26)}")
        assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (404, "*")
        assert "Cache-Control" not in reply.headers

    def test_json_is_compressed_and_packs_are_left_alone(self, url):
        assert gzip.decompress(fetch(f"{url}/{BUNDLE}", Accept_Encoding="gzip").body) == BODY
        assert fetch(f"{url}/{layout.FEED_FILES}{DIGEST}.pack.zst", Accept_Encoding="gzip").body == BODY

    def test_a_bundle_can_be_revalidated_but_the_head_is_always_sent(self, url):
        tag = fetch(f"{url}/{BUNDLE}").headers["ETag"]
        assert fetch(f"{url}/{BUNDLE}", If_None_Match=tag).status == 304
        head = fetch(f"{url}/{layout.FEED_HEAD}")
        assert "ETag" not in head.headers
        assert (
            fetch(f"{url}/{layout.FEED_HEAD}", If_Modified_Since=head.headers["Last-Modified"]).status == 200
        )

    def test_methods(self, url):
        statuses = {
            method: fetch(f"{url}/{BUNDLE}", method).status for method in ("HEAD", "OPTIONS", "DELETE")
        }
        assert statuses == {"HEAD": 200, "OPTIONS": 204, "DELETE": 405}


def test_the_public_read_policy(minio_bucket):
    client, name = minio_bucket.client, minio_bucket.name
    policy = (S3 / "public-read-policy.json").read_text().replace("example-mirror", name)
    client.put_bucket_policy(Bucket=name, Policy=policy)
    for key in PUBLISHED + UNPUBLISHED:
        client.put_object(Bucket=name, Key=key, Body=BODY)
    url = f"{minio_bucket.endpoint}/{name}"

    statuses = {key: fetch(f"{url}/{key}").status for key in PUBLISHED + UNPUBLISHED}
    assert statuses == dict.fromkeys(PUBLISHED, 200) | dict.fromkeys(UNPUBLISHED, 403)
    assert fetch(f"{url}/").status == 403, "a listing would show the private keys"
    assert fetch(f"{url}/{BUNDLE}", "DELETE").status == 403


def test_the_cors_and_lifecycle_rules_are_what_s3_takes(moto_bucket):
    # botocore checks each against S3's own description of the request.
    client, name = moto_bucket.client, moto_bucket.name
    cors, lifecycle = (json.loads((S3 / file).read_text()) for file in ("cors.json", "lifecycle.json"))
    client.put_bucket_cors(Bucket=name, CORSConfiguration=cors)
    client.put_bucket_lifecycle_configuration(Bucket=name, LifecycleConfiguration=lifecycle)
    assert client.get_bucket_cors(Bucket=name)["CORSRules"] == cors["CORSRules"]
    assert client.get_bucket_lifecycle_configuration(Bucket=name)["Rules"] == lifecycle["Rules"]


def test_minio_takes_the_lifecycle_rule_and_needs_no_cors_rule(minio_bucket):
    lifecycle = json.loads((S3 / "lifecycle.json").read_text())
    minio_bucket.client.put_bucket_lifecycle_configuration(
        Bucket=minio_bucket.name, LifecycleConfiguration=lifecycle
    )
    assert minio_bucket.store().bucket_settings().expires_old_versions
    minio_bucket.store().put(BUNDLE, BODY)
    minio_bucket.make_public()
    reply = fetch(f"{minio_bucket.http_url}/{BUNDLE}", Origin="https://example.org")
    assert reply.headers["Access-Control-Allow-Origin"] == "https://example.org"
