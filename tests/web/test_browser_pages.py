"""The pages in a real browser: from a plain file server under a prefix, from `serve`, and from a saved file."""

import json
import shlex
from datetime import UTC, datetime, timedelta

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from mirror_spider.catalog.descriptions import references
from mirror_spider.pith import Keyring, Kind, verify
from mirror_spider.simulator import Registry, SigningKey, Site, faults
from mirror_spider.store.layout import key_for
from tests.support.cli import Mirror, run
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


def test_a_file_is_checked_again_when_it_is_chosen_again(page, site, mirror, registry, tmp_path):
    page.goto(f"{site.url}/record.html")
    genuine = mirror.bundle(registry.papers[0])
    for content, state in ((genuine, "verified"), (genuine.replace(b'"title":"', b'"title":"X'), "invalid")):
        (tmp_path / "bundle.json").write_bytes(content)
        with page.expect_file_chooser() as chooser:
            page.click("#file")
        chooser.value.set_files(tmp_path / "bundle.json")
        page.wait_for_selector(f"[data-state={state}]")
        assert page.input_value("#file") == ""  # a real chooser reports only a change of this


def test_the_static_page_and_serve_give_the_same_answers(page, site, mirror, registry):
    first, paper, *_ = registry.papers
    with serving(mirror) as server:
        for typed, state, reason in (
            (paper.number[:25], "not_an_identifier", "ends in 26 characters"),
            ("2401.021", "not_an_identifier", "and then 5 digits"),
            ("10.1000/xyz", "not_an_identifier", "covers only arXiv"),
            ("AAAA2222", "not_held", "Not held"),
            ("aaaa2222", "not_held", "Not held"),
            (f"{first.arxiv}v3", "not_held", "It holds version 2, version 1."),
            (f'"{paper.arxiv}".', "verified", paper.pith_number),
            (f"{site.url}/record.html?id={paper.number[:8]}", "verified", paper.pith_number),
            (f"{server.url}/search?q={first.arxiv}v1", "verified", first.pith_number),
        ):
            for home in (f"{site.url}/", server.url):
                page.goto(home)
                type_in(page, typed)
                page.wait_for_selector(f"[data-state={state}]")
                assert reason in words(page), (typed, home)


def test_the_real_bundle_opens_from_loopback(page, pith_data, tmp_path):
    """The `page` fixture fails the test if anything outside is asked for."""
    real = Mirror(tmp_path)
    real.run("sync", "--offline", pith_data / "samples/bundle.json", pith_data / "samples/record.json")
    with Site.static(real.folder) as site, serving(real) as server:
        for address in (f"{site.url}/record.html?id=1904.01631", f"{server.url}/paper/1904.01631"):
            page.goto(address)
            page.wait_for_selector("[data-state=verified]")
            settled(page)
            assert page.inner_text("h1") == "TonY: An Orchestrator for Distributed Machine Learning Jobs"
            assert "Pith's own key" in words(page) and "Simulated" not in words(page)
            link = page.get_by_role("link", name="Read on arXiv")
            assert link.get_attribute("href") == "https://arxiv.org/abs/1904.01631v1"


def test_held_citations_are_marked_and_the_others_lead_to_arxiv(page, browser, pith_data, tmp_path):
    citations = (pith_data / "samples/citation-record.json").read_bytes()
    document = verify(citations, Keyring.builtin(), now=datetime.now(UTC))
    *others, held = [work.arxiv for work in references(document) if work.arxiv]
    registry = Registry(key=SigningKey("operator"))
    citing, cited = registry.add(document.name), registry.add(held)
    library = Library(tmp_path, registry)
    library.load(registry.bundle(citing), registry.bundle(cited), citations)
    with serving(library) as server, browser.new_context(java_script_enabled=False) as without_scripts:
        for tab, state in ((page, "verified"), (without_scripts.new_page(), "unchecked")):
            tab.goto(f"{server.url}/pith/{citing.number}")
            tab.wait_for_selector(f"[data-state={state}]")
            settled(tab)
            section = tab.locator("section", has_text="Cited by")
            for more in section.locator("summary").all():
                more.click()
            section.locator(".tag.good").wait_for()
            settled(tab)
            links = [link.get_attribute("href") for link in section.get_by_role("link").all()]
            assert links[:-1] == [f"https://arxiv.org/abs/{paper}" for paper in others]
            assert links[-1].endswith(cited.number)


def save(page, link, folder):
    with page.expect_download() as download:
        page.get_by_role("link", name=link).click()
    download.value.save_as(folder / download.value.suggested_filename)


def run_as_shown(command, folder, *more):
    program, *arguments = shlex.split(command)
    assert program == "mirror-spider"
    return run(*arguments, *more, "--json", cwd=folder)


def test_the_verify_command_works_as_shown(page, browser, site, mirror, registry, tmp_path):
    number = registry.papers[1].number
    with serving(mirror) as server, browser.new_context(java_script_enabled=False) as without_scripts:
        insecure = site.url.replace("127.0.0.1", "insecure.test")
        for name, tab, address in (
            ("served", without_scripts.new_page(), f"{server.url}/pith/{number}"),
            ("static", page, f"{insecure}/record.html?id={number}"),
        ):
            tab.goto(address)
            assert settled(tab) == "unchecked"
            for link in ("Bundle (JSON)", "mirror-keys.json"):
                save(tab, link, tmp_path / name)
            assert number in run_as_shown(tab.inner_text("#verdict pre"), tmp_path / name).out


def test_a_page_opened_from_the_folder_says_how_to_serve_it(page, mirror, registry, tmp_path):
    page.goto(f"{(mirror.folder / 'record.html').as_uri()}?id={registry.papers[0].number}")
    assert settled(page) == "could_not_ask"
    save(page, "mirror-keys.json", tmp_path)
    as_shown = Mirror(tmp_path)
    _, command, *as_shown.where = shlex.split(page.inner_text("#verdict pre"))
    with serving(as_shown) as server:
        page.goto(f"{server.url}/pith/{registry.papers[0].number}")
        page.wait_for_selector("[data-state=verified]")
    assert command == "serve"


def test_the_command_to_follow_a_signed_feed_has_its_key(page, tmp_path):
    registry = Registry(papers=1)
    key = Ed25519PrivateKey.generate().private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    (tmp_path / "feed.pem").write_bytes(key)
    (tmp_path / "bundle.json").write_bytes(registry.bundle(registry.papers[0]))
    signed = Mirror(tmp_path, registry)
    signed.run("sync", "--offline", "bundle.json", "--feed-key", "feed.pem")
    with Site.static(signed.folder) as site:
        page.goto(f"{site.url}/")
        for link in ("mirror-keys.json", "mirror-feed.pub"):
            save(page, link, tmp_path / "follower")
        command = page.inner_text("#follow")
        assert "--upstream-key mirror-feed.pub" in command
        assert run_as_shown(command, tmp_path / "follower", "--rate", "0").json["held"] == 1


def test_the_follow_command_works_as_shown_and_the_page_ages(page, site, tmp_path):
    page.goto(f"{site.url}/index.html")
    save(page, "mirror-keys.json", tmp_path)
    assert run_as_shown(page.inner_text("#follow"), tmp_path, "--rate", "0").json["held"] == 3
    assert "simulator" in run_as_shown(page.inner_text("p > code:has-text(' keys ')"), tmp_path).out

    assert "stale" not in words(page)
    page.clock.set_fixed_time(datetime.now(UTC) + timedelta(days=9, hours=1))
    page.reload()
    assert (
        "This mirror is stale. " in words(page)
        and "9 days ago." in words(page)
        and "fresh" not in words(page)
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
