import base64
import hashlib
import json
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from html.parser import HTMLParser
from urllib.parse import unquote
from uuid import UUID
from xml.etree import ElementTree

import pytest

from mirror_spider.limits import DAY, HOUR
from mirror_spider.mirror.descriptor import PublicList, Scope
from mirror_spider.pith import Keyring
from mirror_spider.simulator import SigningKey
from mirror_spider.store.layout import is_published
from mirror_spider.web.chart import growth_chart
from mirror_spider.web.page import (
    ChangeLine,
    PageFacts,
    RunLine,
    SourceLine,
    key_entries,
    render_changes,
    render_front_page,
    render_record_page,
)
from mirror_spider.web.rendering import is_ours

ATOM = {"": "http://www.w3.org/2005/Atom"}
TODAY = date(2026, 12, 25)
NOW = datetime(2026, 12, 25, 12, tzinfo=UTC).timestamp()
NUMBER = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
FACTS = PageFacts(
    mirror_id="0123456789abcdef",
    generated_at=NOW,
    public_url="https://mirror.example/pith",
    layout="full",
    scope=Scope(),
    documents={"bundle": 1234, "record": 1200, "citation_record": 1100},
    total_bytes=45_600_000,
    last_good_run=NOW - HOUR,
    current_as_of=NOW - HOUR,
    oldest_check=NOW - 20 * DAY,
    due=17,
    failing=3,
    gone=0,
    runs=[RunLine("2026-12-24T11:00:00Z", False, 7), RunLine("2026-12-25T11:00:00Z", True, 0)],
    added_by_day={"2026-12-01": 1000, "2026-12-24": 234},
    categories={"hep-th": 234, "cs.LG": 1000},
    changes=[ChangeLine(NOW - HOUR, NUMBER, "added", "On Mirrors", "2401.00001v2")],
    sources=[SourceLine("https://origin.example", "paused", NOW - 2 * HOUR, "asked to slow down")],
    keys=list(Keyring.builtin()),
    feed_serial=3534,
)


class Page(HTMLParser):
    """The page for `FACTS` with some changed, as a reader without scripts gets it."""

    def __init__(self, **changed):
        super().__init__()
        self.elements, self.inline, self._words = [], {}, []
        self._inside = self._hidden = None
        self.feed(render_front_page(replace(FACTS, **changed)).decode())
        self.text = " ".join("".join(self._words).split())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        self._inside = tag
        if "hidden" in dict(attributes):
            self._hidden = tag

    def handle_endtag(self, tag):
        self._inside = None
        if tag == self._hidden:
            self._hidden = None

    def handle_data(self, data):
        if self._inside in ("style", "script"):
            self.inline[self._inside] = data
        elif not self._hidden:
            self._words.append(data)

    def values(self, attribute):
        return [attributes[attribute] for _, attributes in self.elements if attribute in attributes]


@pytest.mark.parametrize(
    "words",
    [
        "Records held 1,234 45.6 MB",
        "It was written 2026-12-25 12:00 UTC",
        "1,234 records Last brought up to date 2026-12-25 11:00 UTC",
        "2026-12-24T11:00:00Z: 7 failed; not a good run",
        "Last good run 2026-12-25 11:00 UTC Feed at serial 3,534",
        "Oldest check 2026-12-05 12:00 UTC 17 records due",
        "Failing 3",
        "2026-12-23: 1,000 records",
        "2026-12-25: 1,234 records",
        "cs.LG 1,000 hep-th 234",
        f"On Mirrors {NUMBER} · arXiv:2401.00001v2 added",
        "https://origin.example Last answered 2026-12-25 10:00 UTC asked to slow down paused",
        "pith-v1-2026-05 built in 8d4b5ee74e4693bcd1df2446408b0d54",
        "mirror-spider follow https://mirror.example/pith --to",
        "1,234 bundles (signed), 1,200 record files (partly signed) and 1,100 citation records (checksummed)",
    ],
)
def test_shows_the_facts(words):
    assert words in Page().text


def test_links_are_relative_and_published():
    page = Page()
    links = set(page.values("href")) - {"data:,"}
    assert f"record.html?id={NUMBER}" in links
    assert all(is_published(link.partition("?")[0]) for link in links)
    assert page.values("src") == []
    assert "url(" not in page.inline["style"]


def test_the_policy_admits_exactly_the_inline_style_and_script():
    page = Page()
    (policy,) = (attributes["content"] for _, attributes in page.elements if "http-equiv" in attributes)
    assert policy.startswith("default-src 'none';")
    for kind in ("style", "script"):
        digest = base64.b64encode(hashlib.sha256(page.inline[kind].encode()).digest()).decode()
        assert f"{kind}-src 'sha256-{digest}';" in policy
    assert page.values("style") == []  # the policy would block them


def page_saying(words):
    return Page(
        mirror_id=words,
        about=words,
        public_url=words,
        scope=Scope(categories=(words,), since=words),
        categories={words: 1},
        changes=[ChangeLine(NOW, NUMBER, words, words, words)],
        runs=[RunLine(words, False, 1)],
        sources=[SourceLine(words, words, None, words)],
        keys=[replace(FACTS.keys[0], key_id=words)],
    )


@pytest.mark.parametrize(
    "hostile",
    ["</a><script>alert(1)</script>", '"><img src=x onerror=alert(1)>', "<!--", "{{ 7 * 7 }} &lt;"],
)
def test_markup_stays_text(hostile):
    page = page_saying(hostile)
    for element, harmless in zip(page.elements, page_saying("harmless").elements, strict=True):
        if "download" in element[1]:  # this link carries the key's id, percent-encoded
            assert json.loads(unquote(element[1].pop("href").partition(",")[2]))[0]["key_id"] == hostile
            del harmless[1]["href"]
        assert element == harmless
    assert page.text.count(hostile) == page_saying("harmless").text.count("harmless")


def test_control_characters_are_spelt_out():
    assert r"a\u202eb\x1b[0m \ud800" in page_saying("a\u202eb\x1b[0m\n\ud800").text


def test_credentials_are_left_out():
    text = page_saying("https://user:hunter2@host.example/?token=hunter2").text
    assert "host.example" in text
    assert "hunter2" not in text


def test_the_follow_command_is_safe_to_paste():
    assert "follow 'https://a.example/x;y' --to" in Page(public_url="https://a.example/x;y").text


def test_without_a_public_url_the_script_has_a_place_for_the_address():
    page = Page(public_url=None)
    assert "address" in page.values("id")
    assert "pith-mirrors.json" not in page.values("href")


@pytest.mark.parametrize(
    ("changed", "words"),
    [
        ({"last_good_run": NOW - 3 * DAY, "current_as_of": NOW - 3 * DAY}, "This mirror is stale"),
        ({"current_as_of": NOW - 3 * DAY, "is_follower": True}, "The mirror that this one follows is stale"),
        ({"current_as_of": NOW - 3 * DAY}, "This mirror is stale. It was last brought up to date 2026-12-22"),
        ({"current_as_of": NOW - 3 * DAY}, "Last brought up to date 2026-12-22"),
        ({"runs": FACTS.runs[:1]}, "The last run did not go well"),
        ({"gone": 2}, "The sources no longer have 2 records"),
    ],
)
def test_says_what_is_wrong(changed, words):
    assert words not in Page(current_as_of=NOW).text
    assert words in Page(**changed).text


def test_only_a_follower_blames_its_upstream():
    assert "follows is stale" not in Page(current_as_of=NOW - 3 * DAY).text


def test_the_atom_feed_has_what_rfc_4287_requires():
    title = "<b>&amp; \x00\ufffe ]]>"
    changes = [
        ChangeLine(NOW, NUMBER, "updated", title, "2401.00001v2"),
        ChangeLine(NOW - DAY, NUMBER, "added", "", None),
    ]
    feed = ElementTree.fromstring(render_changes(replace(FACTS, changes=changes)))
    empty = ElementTree.fromstring(render_changes(replace(FACTS, changes=[], public_url=None)))
    entries = feed.findall("entry", ATOM)
    assert feed.tag == f"{{{ATOM['']}}}feed" and feed.findtext("author/name", None, ATOM)
    for part in (feed, empty, *entries):
        assert [len(part.findall(name, ATOM)) for name in ("id", "title", "updated")] == [1, 1, 1]
        assert len(part.findall("link[@rel='alternate']", ATOM)) == 1
        assert datetime.fromisoformat(part.findtext("updated", None, ATOM)).tzinfo
    assert len({UUID(part.findtext("id", None, ATOM)) for part in (feed, *entries)}) == 3
    assert [entry.findtext("title", None, ATOM) for entry in entries] == [
        r"<b>&amp; \x00\ufffe ]]>",
        "Untitled",
    ]
    assert entries[0].find("link", ATOM).get("href") == f"{FACTS.public_url}/record.html?id={NUMBER}"
    assert feed.findtext("updated", None, ATOM) == "2026-12-25T12:00:00Z"


def test_an_empty_follower():
    nothing = {"documents": {}, "added_by_day": {}, "categories": {}, "changes": [], "sources": []}
    text = Page(**nothing, last_good_run=None, oldest_check=None, due=None).text
    assert "Records held 0" in text
    assert "No good run" in text
    assert "Growth No records yet" in text
    assert "Oldest check" not in text


def test_says_who_runs_the_mirror_and_what_it_keeps():
    about = "Run by a library. Takedown requests: takedown@mirror.example"
    lists = (PublicList(name="arxiv:cs.DL"), PublicList(name="arxiv:hep-th", depth=1))
    text = Page(about=about, lists=lists).text
    assert (
        about in text
        and "records of arXiv's cs.DL, arXiv's hep-th (with papers linked by citations)." in text
    )
    assert "has not said who runs it" in Page().text and "only a part of Pith" in Page().text


def test_a_partial_mirror_says_so():
    scope = Scope(categories=("cs.*", "hep-th"), since="2020-01-01")
    assert "only papers in cs.*, hep-th submitted since 2020-01-01." in Page(scope=scope).text


def test_keys_show_their_limits_and_whether_followers_need_them():
    other = SigningKey().public()
    ring = Keyring.builtin().with_keys(
        [{"key_id": "pith-v1-2026-05", "revoked": True}, {**other, "not_after": "2027-01-31"}]
    )
    text = Page(keys=list(ring)).text
    assert "pith-v1-2026-05 revoked" in text
    assert f"{other['key_id']} until 2027-01-31" in text
    for words in ("--trust", "Simulated data"):
        assert words in text and words not in Page().text


def test_years_of_data_and_every_category_fit_a_small_page():
    large = {
        "added_by_day": {str(TODAY - timedelta(days)): 500 for days in range(3650)},
        "categories": {f"cat.{n}": n for n in range(1, 151)},
    }
    assert len(render_front_page(replace(FACTS, **large))) < 64_000
    text = Page(**large).text
    assert "2026-12-25: 1,825,000 records" in text
    assert all(f"cat.{n} {n}" in text for n in range(1, 151))


@pytest.mark.parametrize("days_ago", [-3, 0, 1, 59, 60, 61, 5000])
@pytest.mark.parametrize("count", [1, 7, 1_500_000])
def test_the_chart_stays_in_its_frame_and_ends_on_the_total(days_ago, count):
    chart = growth_chart({str(TODAY - timedelta(days_ago)): count}, TODAY)
    assert 14 <= len(chart.columns) <= 60
    assert chart.columns[-1].total == count
    assert 50 <= chart.columns[-1].height <= 100
    assert all(0 <= column.x <= 100 - chart.column_width for column in chart.columns)


def test_knows_its_own_page():
    assert is_ours(render_front_page(FACTS))
    assert is_ours(render_changes(FACTS))
    assert not is_ours(b"<!doctype html><title>We run mirror-spider</title>")
    assert not is_ours(b"\xff\xfe")


def test_rendering_does_not_load_the_server():
    code = "import sys, mirror_spider.web.page; sys.exit('aiohttp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_piths_key_under_another_id_is_piths_but_needs_a_trust_file():
    [own] = Keyring.builtin()
    assert b"--trust mirror-keys.json" not in render_record_page([own])
    keys = Keyring.builtin().with_keys(own.to_object() | {"key_id": "renamed"})
    assert b"--trust mirror-keys.json" in render_record_page(keys)
    assert [entry["owner"] for entry in key_entries(keys)] == ["pith", "pith"]
