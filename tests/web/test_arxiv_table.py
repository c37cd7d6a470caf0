import math
from contextlib import closing
from datetime import UTC, datetime

import pytest

from mirror_spider.feed.format import FORMAT, Entry, Head, Page, PageRef, build_pack, pin
from mirror_spider.pith import Kind, parse_arxiv
from mirror_spider.store.folder import FolderStore
from mirror_spider.store.layout import FEED_HEAD
from mirror_spider.web.arxiv_table import ArxivTable, Found

A, B, C = "A" * 26, "B" * 26, "C" * 26


class Feed(FolderStore):
    """A store with a feed's heads and indexes, which remembers what was read."""

    def __init__(self, root):
        super().__init__(root)
        self.asked = []

    def get(self, key):
        self.asked.append(key)
        return super().get(key)

    def pack(self, serial, name, arxiv, kind=Kind.BUNDLE):
        entry = Entry(serial=serial, name=name, sha256="0" * 64, size=0, arxiv=arxiv)
        reference, _, index = build_pack(kind, [(entry, b"")])
        self.put(reference.index.key, index)
        return reference

    def publish(self, *packs, session="one", catalogue=(), previous=()):
        head = Head(
            format=FORMAT,
            mirror_id="m",
            session=session,
            serial=packs[-1].last_serial,
            time=datetime.now(UTC),
            packs=packs,
            catalogue=catalogue,
            previous=previous,
        )
        self.put(FEED_HEAD, head.encode())
        return head.fingerprint


@pytest.fixture
def feed(tmp_path):
    return Feed(tmp_path)


@pytest.fixture
def find(feed):
    with closing(ArxivTable(feed)) as table:

        def find(arxiv, as_of=math.inf):
            return table.look_up(parse_arxiv(arxiv), as_of).result()

        assert find("2401.00001") == Found([], "")  # there is no feed yet
        yield find


def test_versions_come_latest_first_and_from_bundles_only(feed, find):
    feed.publish(
        feed.pack(1, A, "2401.00001v10"),
        feed.pack(2, B, "2401.00001v9"),
        feed.pack(3, C, "2401.00001v11", Kind.RECORD),
        feed.pack(4, C, None),
    )
    assert find("2401.00001") == Found([A, B], "")
    assert find("2401.00001v9") == Found([B], "")
    assert find("2401.00001v11") == Found([], "")


def test_reads_the_catalogue(feed, find):
    page = Page(packs=(feed.pack(1, A, "hep-th/9802116v1"),)).encode()
    feed.put(pin(page).key, page)
    feed.publish(feed.pack(2, B, None), catalogue=(PageRef(**pin(page).model_dump(), last_serial=1),))
    assert find("hep-th/9802116").numbers == [A]


def test_reads_only_what_is_new(feed, find):
    old, new = feed.pack(1, A, "2401.00001v1"), feed.pack(2, B, "2401.00002v1")
    first = feed.publish(old)
    assert find("2401.00001").numbers == [A]
    feed.publish(old, new, previous=(first,))
    feed.asked.clear()
    assert find("2401.00002", as_of=0).numbers == []
    assert find("2401.00002").numbers == [B]
    assert find("2401.00001").numbers == [A]
    assert feed.asked == [FEED_HEAD, new.index.key, FEED_HEAD]


@pytest.mark.parametrize(("session", "serial"), [("two", 5), ("one", 4)])
def test_starts_again_for_a_new_session_or_an_earlier_serial(feed, find, session, serial):
    feed.publish(feed.pack(5, A, "2401.00001v1"))
    assert find("2401.00001").numbers == [A]
    feed.publish(feed.pack(serial, B, "2401.00002v1"), session=session)
    assert find("2401.00002").numbers == [B]
    assert find("2401.00001").numbers == []


def test_a_damaged_index_hides_only_its_own_entries_until_it_is_mended(feed, find):
    damaged, sound = feed.pack(1, A, "2401.00001v1"), feed.pack(2, B, "2401.00002v1")
    feed.put(damaged.index.key, b"{}")
    feed.publish(damaged, sound)
    assert find("2401.00002").numbers == [B]
    assert "damaged" in find("2401.00001").fault
    feed.pack(1, A, "2401.00001v1")
    assert find("2401.00001") == Found([A], "")
    assert feed.asked.count(sound.index.key) == 1
