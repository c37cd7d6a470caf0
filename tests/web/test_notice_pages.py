"""The three record pages give the notices, claims and totals that the commands give."""

import pytest

from mirror_spider.simulator import Registry, Site
from tests.support.library import Library
from tests.support.serving import serving

pytestmark = pytest.mark.slow


def test_served_and_static_pages_give_the_same_notices(page, browser, tmp_path):
    registry = Registry(papers=30)
    paper = next(paper for paper in registry.papers if paper.has_claims)
    absent, withdrawn = registry.add(title="Absent"), registry.add(title="Secret")
    citing = [registry.add(), registry.add()]
    for other in citing:
        registry.cite(other, paper)
    for cited in (absent, withdrawn, *(f"10.5555/{serial}" for serial in range(130))):
        registry.cite(paper, cited)
    registry.add_notice(paper, "<b>retraction</b>")
    registry.add_notice(absent, "erratum")
    registry.add_notice(withdrawn, "Secret")
    registry.add_correction(paper)
    registry.add_finding(paper, note="It stands.")
    registry.rescind(paper, registry.add_finding(paper, note="It was wrong."))
    library = Library(tmp_path, registry)
    library.add(paper, withdrawn, *citing)
    latest = registry.new_version(paper)
    library.load(registry.integrity_report(paper), registry.bundle(latest))
    library.run("withdraw", withdrawn.arxiv)
    with library.open() as mirror:
        held = mirror.get(paper.arxiv)

    with (
        Site.static(library.folder) as site,
        serving(library) as server,
        browser.new_context(java_script_enabled=False) as without_scripts,
    ):
        for tab, address, state in (
            (without_scripts.new_page(), f"{server.url}/pith/{latest.number}", "unchecked"),
            (page, f"{server.url}/pith/{latest.number}", "verified"),
            (page, f"{site.url}/record.html?id={paper.arxiv}", "verified"),
        ):
            tab.goto(address)
            tab.wait_for_selector(f"[data-state={state}]")
            tab.wait_for_selector("[aria-busy=true]", state="detached")
            notices = tab.locator("section", has=tab.get_by_role("heading", name="Notices"))
            assert sorted(notices.locator("strong").all_inner_texts()) == [
                "Signed correction of this paper",
                "Signed integrity finding about this paper",
                "Signed integrity finding about this paper, since rescinded",
                "Unsigned notice about a work that it cites, “" + withdrawn.arxiv + "”",
                "Unsigned notice about a work that it cites, “Absent”",
                "Unsigned notice about this paper",
            ]
            text = tab.inner_text("body")
            assert "rescinded\nIt was wrong. (critical, version 1)" in text and "Secret" not in text
            for words in ("<b>retraction</b>", "Cites (100 of 134)", "first name", "a machine's reading"):
                assert words in text
            for words in (held.summary, held.claims[1].text, held.license, "Integrity report (JSON)"):
                assert words in text

        page.goto(f"{server.url}/paper/{absent.arxiv}")
        assert "Not held" in page.inner_text("body") and "erratum" in page.inner_text(".notice:has(br)")
