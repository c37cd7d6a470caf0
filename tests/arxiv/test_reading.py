"""Sets, pages and records, as read from the simulator's stand-in for arXiv."""

import re
from urllib.request import urlopen

import pytest

from mirror_spider.arxiv import oai
from mirror_spider.arxiv.raw_record import read_record
from mirror_spider.arxiv.sets import ArxivSet
from mirror_spider.simulator import Site
from mirror_spider.simulator.metadata import oai_error, snapshot_line


def get(url):
    with urlopen(url) as reply:
        return reply.read()


@pytest.mark.parametrize(
    ("name", "spec", "inside", "outside"),
    [
        ("all", None, "hep-th", None),
        ("cs", "cs", "math.IT", "physics.optics"),
        ("cs.AI", "cs:cs:AI", "cs.AI", "cs.AR"),
        ("math", "math", "math-ph", "hep-th"),
        ("math.NA", "math:math:NA", "cs.NA", "math.NT"),
        ("hep-th", "physics:hep-th", "hep-th", "hep-ph"),
        ("physics", "physics:physics", "physics.optics", "hep-th"),
        ("q-bio.NC", "q-bio:q-bio:NC", "q-bio.NC", "q-bio"),
        ("alg-geom", "math:math:AG", "alg-geom", "math.AG"),
        ("cond-mat.str-el", "physics:cond-mat:str-el", "cond-mat.str-el", "cond-mat.soft"),
    ],
)
def test_a_set_has_its_name_in_oai_pmh_and_holds_its_cross_lists(name, spec, inside, outside):
    wanted = ArxivSet(name)
    assert wanted.spec == spec
    assert wanted.holds(("nlin.CD", inside))
    assert outside is None or not wanted.holds((outside,))


def test_pages_lead_to_every_papers_number(registry):
    second = registry.new_version(registry.papers[0], same_text=True)
    odd = registry.add(
        "hep-th/9802116",
        title="A <b>  &\tÄ\x01\x0c\uffff",
        doi="10.1000/ABC; 10.1000/d;2-x 10.1000/e;10.1000/f",
        in_pith=False,
    )
    with Site(registry, oai_page_size=4) as site:
        pages = [oai.read_page(get(oai.list_url(site.oai_url, None, None)))]
        while pages[-1].token:
            pages.append(oai.read_page(get(oai.resume_url(site.oai_url, pages[-1].token))))
        (lone,) = oai.read_page(get(oai.record_url(site.oai_url, odd.arxiv))).papers
    found = [number for page in pages for paper in page.papers for number in paper.numbers]
    assert sorted(found) == sorted(paper.number for paper in [*registry.papers, odd])
    assert (len(pages), pages[-1].token, pages[1].papers[-1].numbers[1]) == (3, "", second.number)
    assert (lone.numbers, lone.dois) == (
        (odd.number,),
        ("10.1000/abc", "10.1000/d;2-x", "10.1000/e", "10.1000/f"),
    )


def test_no_part_of_a_page_passes_for_a_page(origin):
    whole = get(oai.list_url(origin.oai_url, None, None))
    cuts = [whole[:end] for end in (*range(0, len(whole), 211), whole.rindex(b"</OAI-PMH>"))]
    empty = oai_error("x").body.replace(b'<error code="x">Simulated.</error>', b"<ListRecords/>")
    with_entity = whole.replace(b"<OAI-PMH", b'<!DOCTYPE a [<!ENTITY b "c">]><OAI-PMH')
    others = [whole.replace(b"OAI/arXivRaw/", b"OAI/arXiv/"), whole.replace(b"UTF-8", b"no-such")]
    for body in (*cuts, empty, with_entity, *others, b"<html><body>Sign in</body></html>"):
        with pytest.raises(oai.BadReply):
            oai.read_page(body)


def test_a_deleted_record_is_passed_over_and_one_with_no_id_is_reported(registry, origin):
    body = get(oai.list_url(origin.oai_url, None, None)).replace(b"<header>", b'<header status="deleted">', 1)
    page = oai.read_page(body.replace(f"<id>{registry.papers[1].arxiv}".encode(), b"<id>../x"))
    assert [paper.id for paper in page.papers] == [paper.arxiv for paper in registry.papers[2:]]
    assert page.unreadable == ["'../x' is not an arXiv id"]


@pytest.mark.parametrize(
    "damage",
    [
        {"title": None},
        {"abstract": "\ud800"},
        {"categories": ""},
        {"versions": []},
        {"versions": ["v1"]},
        {"versions": [{"version": "v1", "created": "soon"}]},
        {"versions": [{"version": f"v{n}", "created": "Mon, 2 Apr 2007 19:18:42 GMT"} for n in (1, 10**9)]},
    ],
)
def test_a_record_that_lacks_something_is_a_paper_with_no_numbers(registry, damage):
    paper = read_record(snapshot_line(registry.papers[0], "2025-01-01") | damage)
    assert (paper.id, paper.numbers) == (registry.papers[0].arxiv, ())


@pytest.mark.parametrize("expiry", ["soon", "9999-12-31T23:59:59-01:00"])
def test_an_expiry_that_is_no_time_does_not_spoil_its_page(registry, expiry):
    with Site(registry, oai_page_size=4) as site:
        body = get(oai.list_url(site.oai_url, None, None))
    body = re.sub(rb"<resumptionToken[^>]*", f'<resumptionToken expirationDate="{expiry}"'.encode(), body)
    assert oai.read_page(body).token
