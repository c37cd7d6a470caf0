"""A stranger's packs and heads, and a follower's place in them."""

import json
from datetime import UTC, datetime, timedelta

import pytest
import zstandard

from mirror_spider.feed import format as feed
from mirror_spider.feed.format import Entry, FeedError, Head
from mirror_spider.feed.reader import FeedReader
from mirror_spider.follow.bookmark import Bookmark
from mirror_spider.limits import LIMITS
from mirror_spider.pith import Kind

NAME = "A" * 26
NOW = datetime(2026, 1, 1, tzinfo=UTC)
HEAD = Head(format=1, mirror_id="m", session="s", serial=10, time=NOW, packs=(), previous=())


def entry(serial=1, name=NAME, size=2):
    return Entry(serial=serial, name=name, sha256="0" * 64, size=size)


def pack_of(*serials, kind=Kind.BUNDLE):
    return feed.build_pack(kind, [(entry(serial), b"{}") for serial in serials])[0]


def framed(*entries):
    return b"".join(item.encode() + b"\n{}\n" for item in entries)


@pytest.mark.parametrize(
    ("unpacked", "complaint"),
    [
        (framed(entry(name="../../index.html")), "invalid name"),
        (framed(entry(name=NAME.lower())), "invalid name"),
        (framed(entry(size=LIMITS.pack_bytes)), "more than a pack may hold"),
        (framed(*map(entry, range(1001))), "more than a pack may hold"),
        (framed(entry(size=3)), "cut short"),
        (framed(entry(2)), "serials are not"),
        (framed(entry(), entry()), "entries are not"),
        (b"", "entries are not"),
        (b" " * (2 * LIMITS.pack_bytes), "cannot be read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_pack_with_a_true_hash_and_false_contents_is_refused(unpacked, complaint):
    packed = zstandard.compress(unpacked)
    reference = pack_of(1).model_copy(update=feed.pin(packed).model_dump())
    with pytest.raises(FeedError, match=complaint):
        feed.read_pack(reference, packed)


def test_a_pack_must_be_there_match_its_hash_and_be_zstandard():
    for packed, complaint in ((None, "missing"), (b"other", "hash"), (b"plain", "unpacked")):
        with pytest.raises(FeedError, match=complaint):
            feed.read_pack(pack_of(1).model_copy(update=feed.pin(b"plain").model_dump()), packed)


@pytest.mark.parametrize("path", ["../x", "feed/../x", "feed/..", "/feed/x", "http://127.0.0.1/feed/x"])
def test_a_head_names_only_files_beside_it(path):
    head = json.loads(HEAD.encode()) | {"withdrawals": {"path": path, "sha256": "0" * 64}}
    with pytest.raises(FeedError, match="path"):
        feed.decode(Head, json.dumps(head))


def test_a_bookmark_skips_what_was_read_even_out_of_order():
    bookmark = Bookmark(FeedReader(HEAD, None).cursor(2))
    bookmark.mark_read(pack_of(6, 8))
    bookmark.mark_read(pack_of(3, 5, 9), up_to=5)
    packs = [pack_of(1, 2), pack_of(2, 3), pack_of(6, 8), pack_of(7, kind=Kind.RECORD), pack_of(3, 5, 9)]
    assert list(map(bookmark.needs, packs)) == [False, True, False, True, True]
    assert list(map(bookmark.place_in, packs[3:])) == [2, 5]


@pytest.mark.parametrize(
    ("changes", "is_cached", "starts_again"),
    [
        ({"serial": 11, "previous": (HEAD.fingerprint,)}, False, False),
        ({"serial": 11}, False, True),
        ({"serial": 9}, True, True),
        ({"serial": 9, "time": NOW + timedelta(hours=1)}, False, True),
        ({"serial": 9, "session": "other"}, False, True),
        ({"serial": 99, "mirror_id": "other"}, False, True),
    ],
)
def test_an_old_head_is_told_from_a_new_beginning(changes, is_cached, starts_again):
    bookmark, first = Bookmark(), FeedReader(HEAD, None)
    bookmark.meet(first, "scope")
    bookmark.catch_up(first, [])
    later = FeedReader(HEAD.model_copy(update=changes), None)
    assert bookmark.is_ahead_of(later) == is_cached
    assert bool(bookmark.meet(later, "scope")) == starts_again
    assert bookmark.cursor.serial == (0 if starts_again else 10)
