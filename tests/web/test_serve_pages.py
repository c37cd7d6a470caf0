"""The pages and the search that `serve` makes from the catalog, as a reader without scripts gets them."""

import html
import json
import re
import time
from contextlib import closing
from urllib.parse import quote, urljoin

import pytest

from mirror_spider.catalog.catalog_file import open_database
from mirror_spider.mirror.opening import reading
from mirror_spider.pith import Kind
from mirror_spider.simulator import Registry, Site
from mirror_spider.store.layout import FEED_HEAD, FRONT_PAGE, key_for
from tests.support.cli import Mirror
from tests.support.library import Library
from tests.support.serving import serving

BROWSER = "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"


@pytest.fixture(scope="module")
def server(mirror):
    with serving(mirror) as server:
        yield server


def read(server, path, status=200):
    """A page's markup, without its script."""
    reply = server.ask(path, Accept=BROWSER)
    assert (reply.status, reply.headers["Content-Type"]) == (status, "text/html; charset=utf-8"), path
    assert "Accept" in reply.headers["Vary"].split(", ")
    return re.sub(r'<script type="module">.*</script>', "", reply.body.decode(), flags=re.DOTALL)


def test_a_record_has_its_facts_and_links_that_hold_under_a_prefix(server, registry):
    _, paper, withdrawn, cited = registry.papers
    for path in (
        f"/pith/{paper.number}",
        f"/pith/{paper.number[:8]}",
        f"/paper/{paper.arxiv}v1",
        f"/pith/{paper.number}/",
        f"/pith/{paper.arxiv}",
    ):
        page = read(server, path)
        for words in (
            html.escape(paper.title),
            paper.pith_number,
            cited.title,
            "Replaced.",
            "Not checked in your browser",
        ):
            assert words in page
        assert "<img" not in page and withdrawn.title not in page
        links = {urljoin(f"/prefix{path}", link) for link in re.findall('href="(?!data:)(.*?)"', page)}
        assert f"/prefix/pith/{cited.number}" in links
        assert {server.ask(link.replace("/prefix", "", 1), Accept=BROWSER).status for link in links} == {200}


@pytest.mark.parametrize("address", ["/paper/{}/integrity", "/paper/{}/citation-record", "/p/{}"])
def test_piths_other_addresses_of_a_paper_open_its_record(server, registry, address):
    paper = registry.papers[1]
    assert paper.pith_number in read(server, address.format(paper.arxiv), 200)


def test_programs_get_no_page(server, registry):
    paper = registry.papers[0]
    for accepted in ("*/*", "application/json, text/html", "text/html;q=0.5, */*", "nonsense;;q"):
        assert server.ask(f"/pith/{paper.number}", Accept=accepted).status == 302
        assert server.ask(f"/paper/{paper.arxiv}", Accept=accepted).status == 404


def test_each_kind_of_miss_is_told_apart(server, registry):
    withdrawn = registry.papers[2]
    for path in (f"/pith/{withdrawn.number}", f"/paper/{withdrawn.arxiv}", f"/search?q={withdrawn.arxiv}"):
        assert "On request" in read(server, path, 410)
    for path in (f"/pith/{'A' * 26}", "/paper/2401.99999", "/search?q=2401.99999"):
        assert "Not held" in read(server, path, 404)
    for path in ("/pith/nope", "/paper/banana", "/search?q=2401.021", f"/search?q={withdrawn.number[:25]}"):
        assert "Not an identifier" in read(server, path, 400)
    assert "Not held" in read(server, "/search?q=AAAA2222", 404)
    assert 'role="search"' in read(server, "/no/such/page", 404)
    first, _, _, second = registry.papers
    versions = re.findall(r'href="../pith/(\w+)">version (\d)', read(server, f"/paper/{first.arxiv}v3", 404))
    assert versions == [(second.number, "2"), (first.number, "1")]


def test_search(server, registry):
    first, paper, _, second = registry.papers
    assert 'action="search"' in read(server, "/") and f'href="pith/{paper.number}"' in read(server, "/")
    page = read(server, "/search?q=Zebrafish")
    assert "1 result for" in page and html.escape(paper.title) in page
    assert f'href="pith/{paper.number}"' in read(
        server, "/search?q=learning"
    )  # eight letters, as a short number has
    assert "word2vec" in read(server, "/search?q=word2vec")
    assert "<b>" not in read(server, "/search?q=" + quote('"><b> NEAR( *'))
    assert "Search the titles" in read(server, "/search")
    assert server.ask("/search/?q=a%26b", Accept=BROWSER).headers["Location"] == "../search?q=a%26b"
    assert 'href="search?q=zebrafis%2A"' in read(server, "/search?q=zebrafis")

    found = json.loads(server.ask("/search?q=zebrafish").body)
    assert found["complete"] and [row["pith_number"] for row in found["results"]] == [paper.pith_number]
    assert server.ask("/search?q=" + "a+" * 2000).status == 400
    reply = server.ask(f"/search?q=https://arxiv.org/abs/{first.arxiv}", Accept=BROWSER)
    assert (reply.status, reply.headers["Location"]) == (302, f"pith/{second.number}")


def test_results_come_in_pages_with_one_row_for_each_paper(tmp_path):
    registry = Registry(papers=0)
    papers = [registry.add(title=f"Quagmire {n}") for n in range(52)]
    latest = [registry.new_version(papers[0]), *papers[1:]]
    library = Library(tmp_path, registry)
    library.load(*map(registry.bundle, registry.papers))
    with serving(library) as server:
        pages = [read(server, f"/search?q=quagmire&page={n}") for n in (1, 2, 3)]
        assert server.ask("/search?q=quagmire&page=0").status == 400
        assert len(json.loads(server.ask("/search?q=quagmire&page=2").body)["results"]) == 3
    assert sorted(re.findall(r'href="pith/(\w+)"', pages[0] + pages[1])) == sorted(p.number for p in latest)
    assert all("52 results" in page for page in pages) and pages[2] == pages[0]
    assert ['rel="next"' in page for page in pages[:2]] == [True, False]


def test_each_fault_is_blamed_on_its_own_cause(tmp_path):
    registry = Registry(papers=2, citations=0)
    paper, cited = registry.papers
    registry.cite(paper, cited)
    library = Library(tmp_path, registry)
    library.add(paper, cited)
    citation_key = key_for(Kind.CITATION_RECORD, paper.arxiv)
    library.store.put(citation_key, library.store.read(citation_key).replace(b'"title":"', b'"title":"X'))
    tampered = json.loads(library.bundle(cited))
    tampered["bundle_signature"]["key_id"] = "another"
    library.store.put(key_for(Kind.BUNDLE, cited.number), json.dumps(tampered).encode())
    with serving(library) as server:
        page = read(server, f"/pith/{paper.number}")
        assert paper.title in page and "citations are not shown" in page and cited.title not in page
        page = read(server, f"/pith/{cited.number}", 500)
        assert "does not verify" in page and "--trust" not in page

    library.trust = []
    with serving(library) as server:
        assert "left out --trust" in read(server, f"/pith/{paper.number}", 500)
        library.folder.rename(tmp_path / "unmounted")
        for path in (f"/pith/{paper.number}", f"/paper/{paper.arxiv}", "/search?q=simulated", "/"):
            assert "Could not ask" in read(server, path, 503)
        assert server.resolve(paper.arxiv) == server.ask(f"/{citation_key}").status == 503


def test_a_mirror_with_a_queue_is_not_called_up_to_date(tmp_path, registry):
    with Site(registry) as origin:
        mirror = Mirror(tmp_path, registry, origin)
        mirror.run("sync", "--limit", "1", *(paper.number for paper in registry.papers))
        page = mirror.store.read(FRONT_PAGE).decode()
        assert "Still being filled" in page and "1 record<" in page and "3 records still to be" in page
        assert "brought up to date" not in page and ">fresh<" not in page
        second, third = (Mirror(tmp_path / name, registry) for name in ("second", "third"))
        for follower, upstream in ((second, mirror), (third, second)):
            follower.run("follow", upstream.folder)
            page = follower.store.read(FRONT_PAGE).decode()
            assert "Still being filled" in page and "3 records still to be" in page and ">fresh<" not in page
        mirror.run("sync")
    second.run("follow", mirror.folder)
    third.run("follow", second.folder)
    for each in (mirror, second, third):
        assert b"Still being filled" not in each.store.read(FRONT_PAGE)


def test_what_does_not_verify_is_not_shown_and_a_fault_is_no_miss(tmp_path, registry):
    paper = registry.papers[0]
    with Site(registry) as origin:
        mirror = Mirror(tmp_path, registry, origin)
        mirror.run("sync", paper.number)
    mirror.store.put(
        key_for(Kind.BUNDLE, paper.number), mirror.bundle(paper).replace(b'"title":"', b'"title":"X')
    )
    with serving(mirror) as server:
        page = read(server, f"/pith/{paper.number}", 500)
        assert "digest_mismatch" in page and paper.title not in page
        mirror.store.put(FEED_HEAD, b"{}")
        assert "Could not ask" in read(server, "/paper/2401.99999", 503)


def test_while_the_catalog_is_being_built_a_miss_is_no_answer(tmp_path, mirror, registry):
    paper, copy = registry.papers[1], Mirror(tmp_path, registry)
    copy.where = mirror.where
    copy.state.mkdir()
    with reading(mirror.context("serve").config) as opened:
        catalog = open_database(copy.state, opened)
    with closing(catalog), serving(copy) as server:
        with catalog.updating():
            assert paper.pith_number in read(server, f"/paper/{paper.arxiv}")
            assert "still building" in read(server, f"/pith/{paper.number[:8]}", 503)
            assert json.loads(server.ask("/search?q=zebrafish").body) == {"complete": False, "results": []}
        while not (found := json.loads(server.ask("/search?q=zebrafish").body))["complete"]:
            time.sleep(0.05)
    assert len(found["results"]) == 1


def test_a_record_without_its_bundle_is_offered(tmp_path, registry):
    paper, mirror = registry.papers[0], Mirror(tmp_path, registry)
    (tmp_path / "record.json").write_bytes(registry.record(paper))
    mirror.run("sync", "--offline", "record.json")
    with serving(mirror) as server:
        assert f'href="../pith/{paper.number}.json"' in read(server, f"/paper/{paper.arxiv}", 404)
