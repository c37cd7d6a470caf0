"""A follower skips a kind of document that it does not know, and takes it once it does."""

import json

from mirror_spider.feed.reader import FeedReader
from mirror_spider.follow.bookmark import Bookmark
from mirror_spider.ledger.database import Ledger
from mirror_spider.store.layout import FEED_HEAD


def rename_kind(upstream, old, new):
    packs = json.loads(upstream.store.read(FEED_HEAD))["packs"]
    upstream.edit_head(packs=[pack | {"kind": new} if pack["kind"] == old else pack for pack in packs])


def test_a_follower_skips_an_unknown_kind_and_says_so(upstream, served, follower, registry):
    fingerprint = upstream.offer(registry.papers).fingerprint
    rename_kind(upstream, "citation_record", "peer_review")
    assert upstream.head.fingerprint == fingerprint
    result = follower.run("follow", served.url)
    assert result.counts == {"stored": 8} and "upgrade" in result.out
    assert not follower.keys("paper/")
    assert follower.run("follow", served.url).counts == {}


def test_the_feed_is_read_again_once_a_skipped_kind_is_known(upstream, registry):
    upstream.offer(registry.papers)
    rename_kind(upstream, "citation_record", "peer_review")
    feed, ledger, bookmark = FeedReader.of_store(upstream.store), Ledger(None), Bookmark()
    bookmark.meet(feed, "scope")
    bookmark.catch_up(feed, feed.packs())
    bookmark.save(ledger, "upstream")
    bookmark = Bookmark.load(ledger, "upstream")
    assert bookmark.meet(feed, "scope") is None and bookmark.skipped_kinds == ["peer_review"]

    bookmark.skipped_kinds = ["citation_record"]  # as a release that did not know those would have left it
    assert bookmark.meet(feed, "scope") and all(map(bookmark.needs, feed.packs()))
    assert bookmark.meet(feed, "scope") is None
