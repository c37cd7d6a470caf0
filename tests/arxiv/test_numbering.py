"""The rule for a Pith Number, against what Pith published."""

import json
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from email.utils import format_datetime

import pytest

from mirror_spider.arxiv.oai import read_page
from mirror_spider.arxiv.raw_record import read_record
from mirror_spider.pith.numbering import Metadata, canonical_records, computed_numbers


@pytest.fixture(scope="module")
def pairs(pith_data):
    return [json.loads(line) for line in (pith_data.parent / "arxiv/pairs.jsonl").read_text().splitlines()]


def metadata_of(pair):
    """Where a pair's arXiv side lacks a field, Pith's own value stands in for it."""
    given, published = pair["arxiv"], pair["canonical_record"]["metadata"]
    categories = [given.get("primary", published["primary_cat"]), *reversed(published["cross_cats_sorted"])]
    submitted = given["versions"][0]["created"] if "versions" in given else published["submitted_at"]
    return Metadata(
        given["id"],
        given.get("title", ""),
        given.get("abstract") or given["summary"],
        given.get("categories", categories),
        published["license"] or None,
        datetime.fromisoformat(submitted),
    )


def test_every_pair_gives_the_published_record(pairs):
    whole = 0
    for pair in (pair for pair in pairs if "xml" not in pair["arxiv"]):
        published, metadata = pair["canonical_record"], metadata_of(pair)
        version = published["source"]["version"]
        computed = canonical_records(metadata, version)[-1]
        if metadata.title:
            assert computed_numbers(metadata, version)[-1] == pair["pith_number"][-26:]
            whole += 1
        else:
            computed["metadata"]["title_canon_sha256"] = published["metadata"]["title_canon_sha256"]
        assert computed == published
    assert whole >= 10


def test_a_snapshot_line_gives_the_number_of_its_highest_version(pairs):
    derived = [pair for pair in pairs if "versions" in pair["arxiv"]]
    for pair in derived:
        given = pair["arxiv"]
        versions = [
            {
                "version": f"v{each['version']}",
                "created": format_datetime(datetime.fromisoformat(each["created"])),
            }
            for each in reversed(given["versions"])
        ]
        line = given | {"categories": " ".join(given["categories"]), "versions": versions}
        line["license"] = pair["canonical_record"]["metadata"]["license"] or None
        assert read_record(line).numbers[-1] == pair["pith_number"][-26:]
    assert len(derived) >= 4


def test_a_real_oai_record_gives_the_number_once_it_has_the_version_that_pith_numbered(pairs):
    (pair,) = (pair for pair in pairs if "xml" in pair["arxiv"])
    fifth = '<version version="v5"><date>Mon, 7 Nov 2016 09:00:00 GMT</date></version><title>'
    page = f"""<OAI-PMH xmlns="http://www.openarchives.org/OAI/2.0/"><responseDate>2016-11-08T00:00:00Z</responseDate>
        <GetRecord><record><metadata>{pair["arxiv"]["xml"]}</metadata></record></GetRecord></OAI-PMH>"""
    (stale,), (fresh,) = (read_page(text.encode()).papers for text in (page, page.replace("<title>", fifth)))
    assert (stale.version, fresh.numbers) == (4, (*stale.numbers, pair["pith_number"][-26:]))


def test_spacing_case_zone_and_the_order_of_cross_lists_do_not_matter_but_tex_does():
    time = datetime.fromisoformat("2024-01-02T03:04:05Z")
    plain = Metadata(
        "2401.00001", r"on k\"ahler flows", "we show it.", ["math.DG", "cs.AI", "math.CV"], "", time
    )
    typed = Metadata(
        "2401.00001",
        'On K\\"ahler\n  Flows',
        "  We\tshow it.\n",
        ["math.DG", "math.CV", "cs.AI"],
        None,
        time.astimezone(timezone(timedelta(hours=-5))),
    )
    assert computed_numbers(typed, 2) == computed_numbers(plain, 2)
    assert computed_numbers(replace(plain, title="on kähler flows"), 1) != computed_numbers(plain, 1)
