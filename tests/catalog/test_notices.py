"""Notices, claims and totals, as someone who checks a bibliography meets them."""

import csv
import json

import pytest

from mirror_spider.simulator import Registry, Site
from tests.support.library import Library

ARTICLE = "10.5555/Retracted(99)1"
SOUND_ARTICLE = "10.5555/sound"


@pytest.fixture
def registry():
    return Registry(papers=5)


def told(rows):
    return sorted((row["work"], row["relation"], row["kind"], row["signed"]) for row in rows)


def table(folder, name):
    with (folder / name).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_a_bibliography_gets_the_notices_on_its_works_whether_or_not_they_are_held(tmp_path, registry):
    retracted, first, second, clean, unknown = registry.papers
    for citing in (first, second):
        for cited in (retracted, ARTICLE, SOUND_ARTICLE):
            registry.cite(citing, cited)
    registry.cite(first, unknown)
    registry.add_notice(retracted)
    registry.add_notice(ARTICLE, "expression_of_concern")
    library = Library(tmp_path, registry)
    library.add(first, second, clean)
    entries = {
        "retracted": f"eprint = {{{retracted.arxiv}}}, archivePrefix = {{arXiv}}",
        "article": f"doi = {{{ARTICLE.upper()}}}",
        "both": f"eprint = {{2301.00009}}, archivePrefix = {{arXiv}}, doi = {{{ARTICLE}}}",
        "citing": f"url = {{https://arxiv.org/abs/{first.arxiv}}}",
        "clean": f"url = {{https://arxiv.org/abs/{clean.arxiv}}}",
        "sound": f"doi = {{{SOUND_ARTICLE}}}",
        "unchecked": f"url = {{https://arxiv.org/abs/{unknown.arxiv}}}",
        "book": "title = {A Book}",
    }
    bib = tmp_path / "my.bib"
    bib.write_text("".join(f"@article{{{key}, {fields}}}\n" for key, fields in entries.items()))

    result = library.run("notices", "--list", bib)
    rows = [json.loads(line) for line in result.out.splitlines()]
    assert [(row["key"], row["row"], row["work"], row["relation"], row["cited_work"]) for row in rows] == [
        ("retracted", 1, retracted.arxiv, "about", None),
        ("article", 2, ARTICLE.lower(), "about", None),
        ("both", 3, "2301.00009", "about", None),
        ("citing", 4, first.arxiv, "cites", retracted.arxiv),
        ("citing", 4, first.arxiv, "cites", ARTICLE),
    ]
    assert rows[0]["found_in"] == [f"paper/{paper.arxiv}/citation-record.json" for paper in (first, second)]
    assert rows[0]["content"]["event_type"] == "retraction" and not rows[0]["signed"]
    assert "3 with a notice of their own, 1 only citing a work with one, 2 with none found" in result.err
    assert "2 with no evidence either way" in result.err and "unchecked, book" in result.err

    [notice] = library.run("show", retracted.arxiv, code=1).json["notices"]
    assert (notice["relation"], notice["content"]) == ("about", rows[0]["content"])
    listed = library.rows("list", "--list", bib, "--notices")
    assert [(row["key"], row["notices_about"], row["notices_cited"]) for row in listed] == [
        ("retracted", 1, 0),
        ("article", 1, 0),
        ("both", 1, 0),
        ("citing", 0, 2),
    ]
    assert [row["key"] for row in library.table("list", "--list", bib)] == list(entries)
    cells = library.table("notices", "--list", bib)[0]
    assert cells["work"] == f"arXiv:{retracted.arxiv}" and json.loads(cells["content"]) == rows[0]["content"]

    dois = tmp_path / "dois.txt"
    dois.write_text(f"https://doi.org/{ARTICLE}\n")
    expected = [(ARTICLE.lower(), "about", "notice", False)]
    assert told(library.rows("notices", "--list", dois)) == expected
    assert told(library.rows("notices", f"doi:{ARTICLE}")) == expected

    dois.write_text(f"{retracted.arxiv}\n2401.1\n")
    assert "dois.txt:2" in library.run("notices", "--list", dois, code=1).err


def test_every_view_gives_the_same_notices(library, registry, tmp_path):
    paper, citing = registry.papers[:2]
    registry.cite(citing, paper)
    registry.cite(paper, ARTICLE)
    registry.add_notice(paper)
    registry.add_notice(ARTICLE)
    registry.add_correction(paper)
    registry.add_finding(paper, note="It stands.")
    registry.rescind(paper, registry.add_finding(paper, note="It was wrong."))
    library.add(paper, citing)
    latest = registry.new_version(paper)
    library.load(registry.integrity_report(paper), registry.bundle(latest))

    def facts(notices):
        return sorted((one["relation"], one["kind"], one["signed"], one["rescinded"]) for one in notices)

    expected = [
        ("about", "correction", True, False),
        ("about", "integrity_finding", True, False),
        ("about", "integrity_finding", True, True),
        ("about", "notice", False, False),
        ("cites", "notice", False, False),
    ]
    assert facts(library.rows("notices", paper.arxiv)) == expected
    assert facts(row for row in library.rows("notices") if row["work"] == paper.arxiv) == expected
    assert facts(library.run("show", paper.arxiv).json["notices"]) == expected
    with library.open() as mirror:
        assert facts(row.as_json() for row in mirror.notices(latest.number)) == expected
        assert facts(notice.as_json() for notice in mirror.get(paper.arxiv).notices) == expected
    for command in ("show", "notices"):
        [line] = (
            line for line in library.run(command, paper.arxiv, text=True).out.split("\n") if "RESC" in line
        )
        assert "finding" in line.lower() and "about this" in line

    counts = dict.fromkeys(("corrections", "findings", "rescinded_findings", "notices_about"), 1)
    [row] = library.rows("list", paper.arxiv, "--notices")
    assert row.items() >= {**counts, "notices_cited": 1}.items()
    library.run("export", tmp_path / "tables", "--as", "csv")
    cells = table(tmp_path / "tables", "papers.csv")[0]
    assert [cells[name] for name in (*counts, "notices")] == ["1"] * 5


def test_a_notice_is_news_once_and_a_finding_again_when_it_is_rescinded(library, registry):
    paper, first, second = registry.papers[:3]

    def news(after):
        with library.open() as mirror:
            return mirror.notices(paper.arxiv, after=after)

    registry.cite(first, paper)
    library.give_notice(first, paper, [{"type": "retraction", "observed_at": "2026-01-01"}])
    [notice] = news(None)
    registry.update(first, bundle=False, citation_record=True)
    registry.cite(second, paper)
    for citing in (first, second):
        library.give_notice(citing, paper, [{"type": "retraction", "observed_at": "2026-02-02"}])
    assert news(notice.cursor) == []

    finding = registry.add_finding(paper)
    library.load(registry.integrity_report(paper))
    [found] = news(notice.cursor)
    registry.rescind(paper, finding)
    library.load(registry.integrity_report(paper))
    [rescinded] = news(found.cursor)
    assert (found.rescinded, rescinded.rescinded, news(rescinded.cursor)) == (False, True, [])

    library.lose_catalog()
    assert any(row.rescinded for row in news(found.cursor))


def test_nothing_withdrawn_shows_in_a_notice(library, registry):
    retracted, citing, other = registry.papers[:3]
    registry.cite(citing, retracted)
    registry.cite(other, ARTICLE)
    registry.add_notice(retracted, "secret")
    registry.add_notice(ARTICLE, "secret")
    registry.add_correction(retracted, "secret")
    library.add(retracted, citing, other)
    before = told(library.rows("notices"))
    assert len(before) == 5

    library.run("withdraw", retracted.arxiv, other.arxiv)
    [row] = library.rows("notices")
    assert (row["work"], row["relation"], row["content"]) == (citing.arxiv, "cites", None)
    assert library.rows("notices", retracted.arxiv, retracted.number, ARTICLE) == []
    assert library.rows("list", retracted.arxiv, ARTICLE, "--notices") == []

    library.run("restore", retracted.arxiv, other.arxiv)
    library.add(retracted, other)
    assert told(library.rows("notices")) == before


def test_a_damaged_document_does_not_hide_its_notice(library, registry):
    retracted, citing = registry.papers[:2]
    registry.cite(citing, retracted)
    registry.add_notice(retracted)
    library.add(citing)
    [row] = library.rows("notices", retracted.arxiv)
    (library.folder / row["found_in"][0]).write_text("{}")

    result = library.run("show", retracted.arxiv)
    assert [(one["relation"], one["content"]) for one in result.json["notices"]] == [("about", None)]
    assert "audit" in result.err


def test_a_notice_on_an_article_is_found_under_its_preprint_by_arxivs_metadata(tmp_path):
    registry = Registry()
    preprint = registry.add(category="cs.LG", doi="10.5555/published")
    registry.cite(registry.add(category="cs.LG"), "10.5555/published")
    registry.add_notice("10.5555/published")
    library = Library(tmp_path, registry)
    with Site(registry) as site:
        crawl = ("--source", site.url, "--arxiv-metadata", site.oai_url, "--rate", "100")
        library.run("sync", "--list", "arxiv:cs.LG", *crawl)
    assert told(library.rows("notices", preprint.arxiv)) == [(preprint.arxiv, "about", "notice", False)]
    assert library.rows("list", "--notices")[0]["notices_about"] == 1


def test_claims_and_totals_are_shown_found_and_exported(tmp_path):
    registry = Registry(papers=30)
    paper = next(paper for paper in registry.papers if paper.has_claims)
    plain = next(paper for paper in registry.papers if not paper.has_claims)
    for serial in range(132):
        registry.cite(paper, f"10.5555/{serial}")
    for _ in range(101):
        registry.cite(registry.add(), paper)
    library = Library(tmp_path, registry)
    library.add(paper, plain)

    with library.open() as mirror:
        held, without = mirror.get(paper.arxiv), mirror.get(plain.arxiv)
        assert (held.cites_total, held.cited_by_total, len(held.references)) == (134, 101, 100)
        assert (without.summary, without.claims, without.read_by) == (None, (), None)
        assert [claim.kind for claim in held.claims] == ["strongest_claim", "weakest_assumption"]
        for text in (held.summary, held.claims[1].text):
            assert [found.arxiv for found in mirror.search(f'"{text}"')] == [paper.arxiv]

    out = library.run("show", paper.arxiv, text=True).out
    for words in ("100 of 134", "100 of 101", "first name", f"(a machine's reading) {held.summary}"):
        assert words in out
    shown = library.run("show", paper.arxiv).json
    assert (shown["cites_total"], shown["paper"]["claims"][0]["text"]) == (134, held.claims[0].text)

    library.run("export", tmp_path / "tables", "--as", "csv")
    [cells] = (row for row in table(tmp_path / "tables", "papers.csv") if row["read_by"] == "machine")
    assert cells["claims"].split("\n") == [claim.text for claim in held.claims]
    assert (cells["summary"], cells["primary_category"]) == (held.summary, paper.category)
    assert cells["license"] == paper.canonical_record()["metadata"]["license"]
    assert (cells["cites_total"], cells["cited_by_total"]) == ("134", "101")
    assert "134" in {row["cites_total"] for row in table(tmp_path / "tables", "citations.csv")}
