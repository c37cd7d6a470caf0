import pytest

from mirror_spider.arxiv.sets import ArxivSet
from mirror_spider.pith.ids import ARCHIVES
from mirror_spider.seeds import is_never_fetched
from mirror_spider.text import printable, redact
from mirror_spider.urls import check_url, origin_of, site_of


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("see https://me:hunter2@a.test/x", "see https://a.test/x"),
        ("https://hunter2@a.test", "https://a.test"),
        ("https://me:hun@ter2@a.test/", "https://a.test/"),
        ("https://me:hun/ter2@a.test/", "https://a.test/"),
        ("https://a.test/l?X-Amz-Signature=hunter2&n=1", "https://a.test/l?X-Amz-Signature=***&n=1"),
        ("https://a.test/l?pass=hunter2&api_key_2=hunter2", "https://a.test/l?pass=***&api_key_2=***"),
        ("see me:hunter2@a.test/x", "see a.test/x"),
        ("'me:hun/ter2@a.test'", "'a.test'"),
        ("https://a.test:8443/repo@main", "https://a.test:8443/repo@main"),
        ("http://[::1]:80/repo@main", "http://[::1]:80/repo@main"),
        ("http://a.test: ask me@a.test", "http://a.test: ask me@a.test"),
    ],
)
def test_redact(text, shown):
    assert redact(text) == shown


def test_printable_spells_out_what_would_act():
    assert printable("é\x1b[2J\r\n\x9b\u202e\udc80") == r"é\x1b[2J\r\n\x9b\u202e\udc80"
    assert printable("x" * 9, 3) == "xxx…"


@pytest.mark.parametrize(
    "url",
    [
        "ftp://a.test/",
        "http://",
        "http://[",
        "http://a.test:0",
        "http://a.test:65536",
        "http://a.test\\@b.test",
        "http://me@a.test",
        "http://a.test/\n",
        "http://a.test/" + "x" * 8192,
        "http://a.test/pith/ID/action/claim",
        "http://a.test/pith/ID/%61ction/claim",
        "http://a.test/pith/ID/x/../action/claim",
    ],
)
def test_urls_that_are_never_requested(url):
    with pytest.raises(ValueError, match="URL"):
        check_url(url)


@pytest.mark.parametrize("password", ["hunter2/x", "hunter2#x", "[hunter2]", "hunter2\u2100"])
def test_an_unreadable_url_does_not_give_its_password_away(password):
    with pytest.raises(ValueError, match="percent-encoded") as error:
        site_of(f"https://me:{password}@a.test")
    assert "hunter2" not in str(error.value)


def test_a_site_is_spelt_one_way():
    assert origin_of("HTTPS://A.test:443/x?y") == "https://a.test"
    assert site_of("http://me:secret@[::1]:81/base/") == "http://[::1]:81/base"


@pytest.mark.parametrize("path", ["/pith/ID/action/claim", "/api/pith-number/ID/action/claim"])
def test_a_form_is_neither_a_list_nor_the_target_of_a_redirect(path):
    assert is_never_fetched(f"https://mirror.example{path}")
    with pytest.raises(ValueError, match="forms"):
        check_url(f"https://mirror.example{path}")


def test_every_archive_that_an_id_may_have_can_be_listed():
    for archive in ARCHIVES.split("|"):
        assert ArxivSet.named(archive)
