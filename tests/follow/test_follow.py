"""Following a sound upstream: what it costs, where it may be, and how much of it is kept."""

from datetime import UTC, datetime, timedelta

import pytest

from mirror_spider.pith import Kind
from mirror_spider.simulator import Site, faults
from mirror_spider.store.layout import FEED_FILES, FEED_HEAD, Role, classify
from tests.support.cli import Mirror
from tests.support.feeds import FeedSource, asked, feed_contents
from tests.support.s3 import ACCESS_KEY, SECRET_KEY


def versions(mirror):
    """Of every document, copy and pack."""
    kept = (
        item for item in mirror.store.scan() if classify(item.key)[0] not in (Role.PRIVATE, Role.SITE_FILE)
    )
    return {item.key: item.version for item in kept}


def test_first_copy_no_change_and_one_update(upstream, served, follower, registry):
    upstream.offer(registry.papers)
    preview = follower.run("follow", served.url, "--dry-run").json["dry_run"]
    download = sum(pack.size for pack in upstream.packs())
    assert preview == {"packs": 3, "documents": 24, "download_bytes": download}
    assert asked(served) == [f"/{FEED_HEAD}"] and not follower.folder.exists() and not follower.state.exists()

    assert follower.run("follow", served.url).counts == {"stored": 8}
    assert len(asked(served)) == 4
    assert feed_contents(follower.store) == feed_contents(upstream.store)

    before = versions(follower)
    assert follower.run("follow", f"{served.url}/", "--max-age", "1h").counts == {}
    assert asked(served) == [f"/{FEED_HEAD}"] and versions(follower) == before

    paper = registry.papers[3]
    registry.update(paper, record=True)
    upstream.offer([paper], [Kind.BUNDLE, Kind.RECORD])
    assert follower.run("follow", served.url).counts == {"updated": 1}
    assert len(asked(served)) == 3 and len(follower.keys("history/")) == 2
    assert feed_contents(follower.store) == feed_contents(upstream.store)

    assert follower.run("follow", served.url, "--dry-run", "--from-start").json["dry_run"]["documents"] == 26
    follower.run("audit", "--source", served.url)


def test_a_stale_upstream_fails_the_run_but_is_still_read(upstream, served, follower, registry):
    upstream.offer(registry.papers)
    upstream.edit_head(time=datetime.now(UTC) - timedelta(days=3))
    result = follower.run("follow", served.url, "--max-age", "2d", code=1)
    assert result.counts == {"stored": 8} and "gone stale" in result.json["failures"][0]


def test_a_bucket_with_its_own_endpoint_and_profile_feeds_another(
    tmp_path, registry, minio_bucket, moto_bucket
):
    upstream = FeedSource(minio_bucket.store(), registry)
    upstream.offer(registry.papers)
    credentials = tmp_path / "credentials"
    credentials.write_text(f"[up]\naws_access_key_id={ACCESS_KEY}\naws_secret_access_key={SECRET_KEY}\n")
    follower = Mirror(tmp_path, registry, bucket=moto_bucket)
    result = follower.run(
        *("follow", minio_bucket.url, "--upstream-profile", "up"),
        *("--upstream-endpoint-url", minio_bucket.endpoint),
        env={"AWS_SHARED_CREDENTIALS_FILE": credentials, "AWS_SECRET_ACCESS_KEY": "not-the-upstreams"},
    )
    assert result.counts == {"stored": 8}
    assert feed_contents(follower.store) == feed_contents(upstream.store)


def test_a_first_copy_into_a_bucket_reads_nothing_before_it_creates(tmp_path, upstream, registry, s3_proxy):
    upstream.offer(registry.papers)
    Mirror(tmp_path, registry, bucket=s3_proxy).run("follow", upstream.store.address)
    for paper in registry.papers:
        assert {request.method for request in s3_proxy.requests(key=paper.number)} == {"PUT"}


def test_two_mirrors_that_follow_each_other_settle(tmp_path, mirror, registry, origin):
    other, numbers = Mirror(tmp_path / "other", registry, origin), [paper.number for paper in registry.papers]
    mirror.run("sync", *numbers[:5])
    registry.update(registry.papers[4])
    other.run("sync", *numbers[3:])  # one record with the same content in other bytes, and one newer

    assert mirror.run("follow", other.folder).counts == {"stored": 3, "updated": 1, "unchanged": 1}
    assert other.run("follow", mirror.folder).counts == {"stored": 3, "unchanged": 5}
    before = versions(mirror), versions(other)
    assert set(mirror.run("follow", other.folder).counts) == {"unchanged"}
    assert other.run("follow", mirror.folder).counts == {}
    assert (versions(mirror), versions(other)) == before


def test_a_partial_mirror_keeps_its_scope_until_it_is_widened(upstream, served, follower, registry):
    kept, old, other = papers = [
        registry.add(category=category, cross=[], submitted=submitted)
        for category, submitted in (
            ("cs.AI", "2024-01-20"),
            ("cs.LG", "2024-01-02"),
            ("math.CO", "2024-01-20"),
        )
    ]
    upstream.offer(papers)
    # Without its index, a pack itself says what it holds.
    upstream.store.delete_many([upstream.packs(Kind.CITATION_RECORD)[0].index.key])
    result = follower.run("follow", served.url, "--category", "cs.*", "--since", "2024-01-10")
    assert result.counts == {"stored": 1} and result.json["skipped"]["out_of_scope"] == 2
    assert {name for _, name in feed_contents(follower.store)} == {kept.number, kept.arxiv}

    registry.update(other)
    upstream.offer([other], [Kind.BUNDLE])
    asked(served)
    assert follower.run("follow", served.url).counts == {} and len(asked(served)) <= 3

    follower.run("follow", served.url, "--since", "all", "--only", "bundles")
    assert follower.held() == {kept.number, old.number} and follower.held(Kind.RECORD) == {kept.number}


def test_what_is_no_upstream(tmp_path, upstream, follower, registry):
    assert "no feed" in follower.run("follow", tmp_path, code=2).err
    assert "itself" in follower.run("follow", follower.folder, code=2).err
    assert not follower.folder.exists()
    with Site.static(tmp_path) as site:
        (alarm,) = follower.run("follow", site.url, code=5).json["alarms"]
    assert alarm["reason"] == "no_feed" and not follower.keys(FEED_FILES)


def test_a_run_asks_for_robots_txt_once(upstream, served, follower, registry):
    upstream.offer(registry.papers[:1])
    follower.run("follow", served.url)
    assert len(served.requests("robots.txt")) == 1, "the head and the packs share its answer"


def test_the_head_is_fetched_through_the_usual_guards(tmp_path, upstream, served, follower, registry):
    upstream.offer(registry.papers[:1])
    with Site.static(tmp_path / "upstream") as other:
        served.fail(FEED_HEAD, faults.redirect(other.url, keep_path=True))
        assert follower.run("follow", served.url, code=1).reasons == ["private_address"] and not other.log

        other.fail(FEED_HEAD, faults.status(503), times=1)
        allowed = ("follow", served.url, "--allow-host", other.url.removeprefix("http://"))
        assert follower.run(*allowed).counts == {"stored": 1}

        other.fail("robots.txt", faults.body(b"User-agent: *\nDisallow: /"))
        asked(other)
        assert follower.run(*allowed, code=5).reasons == ["robots"] and not asked(other)


@pytest.mark.parametrize("option", ["--since", "--ignore"])
def test_a_selective_follower_takes_the_documents_of_a_record_without_a_bundle(
    mirror, follower, registry, option
):
    paper, other = registry.papers[:2]
    for kind in ("record", "citation_record"):
        (mirror.home / kind).write_bytes(getattr(registry, kind)(paper))
    mirror.run("sync", other.number)
    mirror.run("sync", "--offline", "record", "citation_record")
    follower.run("follow", mirror.folder, option, "2000" if option == "--since" else other.number)
    assert paper.number in follower.held(Kind.RECORD) and paper.arxiv in follower.held(Kind.CITATION_RECORD)
    is_ignored = option == "--ignore"
    assert (other.number in follower.held(Kind.RECORD)) != is_ignored
    assert (other.arxiv in follower.held(Kind.CITATION_RECORD)) != is_ignored
