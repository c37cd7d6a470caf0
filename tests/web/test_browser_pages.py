"""The pages in a real browser: from a plain file server under a prefix, from `serve`, and from a saved file."""

import json
import shlex
from datetime import UTC, datetime, timedelta

import pytest

from mirror_spider.pith import Kind
from mirror_spider.simulator import Registry, Site, faults
from mirror_spider.store.layout import key_for
from tests.support.cli import run
from tests.support.library import Library
from tests.support.serving import serving

pytestmark = pytest.mark.slow


@pytest.fixture
def site(mirror):
    with Site.static(mirror.folder, prefix="some/prefix") as site:
        yield site


def settled(page):
    """The verdict's state, once the page has finished."""
    state = page.locator("#verdict [data-state]:not([data-state=checking])").get_attribute("data-state")
    page.wait_for_selector("[aria-busy=true]", state="detached")
    return state


def type_in(page, text):
    page.get_by_role("textbox").fill(text)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def words(page):
    return page.inner_text("body")


def test_a_reader_opens_a_record_by_any_name_on_a_phone(page, site, registry):
    first, paper, withdrawn, second = registry.papers
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(f"{site.url}/")
    assert all(part in words(page) for part in ("3 records", "fresh", "are invented"))
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    for typed, found in (
        (f"https://arxiv.org/abs/{first.arxiv}", second),
        (f"10.48550/arXiv.{first.arxiv}v1", first),
        (f"https://pith.science/pith/{first.number}", first),
        (paper.number[:8].lower(), paper),
    ):
        type_in(page, typed)
        assert settled(page) == "verified" and found.pith_number in words(page)
    assert (
        page.inner_text("h1") == registry.papers[1].title
        and page.evaluate("document.documentElement.scrollWidth") == 360
    )
    for part in (registry.key.fingerprint, "not Pith's key", "Replaced. It verifies.", "Citations unsigned"):
        assert part in words(page)
    assert withdrawn.title not in words(page)
    with page.expect_navigation():
        page.get_by_role("link", name=first.title).click()
    assert settled(page) == "verified" and "Version 2 (this one)" in words(page)


def test_each_kind_of_miss_is_told_apart(page, site, registry):
    paper, withdrawn = registry.papers[0], registry.papers[2]

    def state(seed):
        page.goto(f"{site.url}/record.html?id={seed}")
        return settled(page)

    assert {state(seed) for seed in ("A" * 26, "AAAAAAAA", f"{paper.arxiv}v3")} == {"not_held"}
    assert {state(seed) for seed in (withdrawn.number, withdrawn.number[:8], withdrawn.arxiv)} == {
        "withdrawn"
    }
    assert state("sparse graphs") == "not_an_identifier"
    for part, fault in (
        ("bundle.json", faults.status(503)),
        ("bundle.json", faults.status(403)),
        ("lookup.json", faults.status(404)),
        ("lookup/", faults.hang_up()),
    ):
        site.heal()
        site.fail(part, fault)
        assert state(paper.arxiv) == "could_not_ask", part


def test_nothing_is_shown_from_a_copy_that_was_not_verified(page, site, mirror, registry):
    paper, other = registry.papers[0], registry.papers[1]
    address = f"{site.url}/record.html?id={paper.arxiv}v1"
    misled = {"entries": {f"arxiv:{paper.arxiv}": [f"1:{other.number}"]}}
    for part, body, reason in (
        ("bundle.json", mirror.bundle(paper).replace(b'"title":"', b'"title":"X'), "digest_mismatch"),
        ("bundle.json", mirror.bundle(other), "wrong_record"),
        ("lookup/*", json.dumps(misled), "wrong_record"),
    ):
        page.unroute_all()
        page.route(f"**/{part}", lambda route, _, body=body: route.fulfill(body=body))
        page.goto(address)
        assert settled(page) == "invalid" and reason in words(page) and not page.inner_text("#record")
    page.unroute_all()
    page.goto(address.replace("127.0.0.1", "insecure.test"))
    assert settled(page) == "unchecked" and "HTTPS" in words(page) and not page.inner_text("#record")


def test_a_saved_page_checks_a_downloaded_bundle(page, site, mirror, registry, pith_data, tmp_path):
    page.goto(f"{site.url}/record.html?id={registry.papers[1].number}")
    for link, name in (("Bundle (JSON)", "bundle.json"), ("save this page", "saved.html")):
        with page.expect_download() as download:
            page.get_by_role("link", name=link).click()
        download.value.save_as(tmp_path / name)

    def state(file):
        page.goto((tmp_path / "saved.html").as_uri())
        page.set_input_files("#file", file)
        return settled(page)

    assert state(tmp_path / "bundle.json") == "verified" and page.inner_text("h1") == registry.papers[1].title
    assert state(pith_data / "samples/bundle.json") == "verified" and "Pith's own key" in words(page)
    assert (
        page.get_by_role("link", name="arXiv").get_attribute("href") == "https://arxiv.org/abs/1904.01631v1"
    )
    assert state(pith_data / "conformance/documents/self-signed.json") == "invalid"
    assert state(mirror.folder / key_for(Kind.RECORD, registry.papers[1].number)) == "not_a_bundle"


def test_the_follow_command_works_as_shown_and_the_page_ages(page, site, tmp_path):
    page.goto(f"{site.url}/index.html")
    with page.expect_download() as download:
        page.get_by_role("link", name="mirror-keys.json").click()
    download.value.save_as(tmp_path / download.value.suggested_filename)
    _, *arguments = shlex.split(page.inner_text("#follow"))
    assert run(*arguments, "--json", "--rate", "0", cwd=tmp_path).json["held"] == 3

    assert "stale" not in words(page)
    page.clock.set_fixed_time(datetime.now(UTC) + timedelta(days=9, hours=1))
    page.reload()
    assert "This mirror is stale. Its last good run was 9 days ago." in words(page) and "fresh" not in words(
        page
    )


def test_serve_searches_and_its_page_is_verified_again_in_the_browser(page, browser, mirror, registry):
    with serving(mirror) as server, browser.new_context(java_script_enabled=False) as without_scripts:
        for tab, state in ((page, "verified"), (without_scripts.new_page(), "unchecked")):
            tab.goto(server.url)
            type_in(tab, "zebrafish")
            tab.get_by_role("link", name="Zebrafish").click()
            tab.wait_for_selector(f"[data-state={state}]")
            assert tab.inner_text("h1") == registry.papers[1].title


def test_a_withdrawal_by_number_hides_the_title_and_a_notice_needs_no_list(page, tmp_path):
    registry = Registry(papers=2, citations=0)
    paper, withdrawn = registry.papers
    registry.cite(paper, withdrawn)
    library = Library(tmp_path, registry)
    library.add(paper, withdrawn)
    registry.update(paper)
    library.correct(paper, {"type": "retraction"})
    library.run("withdraw", withdrawn.number)
    with Site.static(library.folder) as site:
        page.goto(f"{site.url}/record.html?id={paper.arxiv}")
        assert settled(page) == "verified" and "type: retraction" in words(page)
        assert "Withdrawn from this mirror" in words(page) and withdrawn.title not in words(page)
        page.goto(f"{site.url}/record.html?id={withdrawn.arxiv}")
        assert settled(page) == "withdrawn"
