import pytest

from mirror_spider.net.order import BundleSite, Search, patterns_of, sites_of, sort_urls
from mirror_spider.net.resolver import read_reply

NUMBER = "DSN7CWMLJYUVK2HBKYVACSSFO5"


def hinted(*hosts):
    return sites_of(f"https://{host}/pith/{{suffix}}/bundle.json" for host in hosts)


def asked(mode, good):
    search = Search([BundleSite.source("https://first"), BundleSite.source("https://second")], mode)
    search.add_hints(hinted("www.first", "hint", "other", "hint"))
    search.add_last_resorts(hinted("hint", "last"))
    order = []
    while site := search.next_site():
        order.append(site.base.removeprefix("https://"))
        search.satisfied |= order[-1] == good
    return " ".join(order)


@pytest.mark.parametrize(
    ("mode", "good", "order"),
    [
        ("all", "first", "first second hint other"),
        ("all", None, "first second hint other last"),
        ("failover", "first", "first"),
        ("failover", "hint", "first second hint"),
        ("failover", None, "first second hint other last"),
        ("none", "first", "first"),
        ("none", None, "first second"),
    ],
)
def test_each_site_is_asked_once_and_named_sources_first(mode, good, order):
    assert asked(mode, good) == order


def test_a_sites_paths_are_grouped_and_survive_being_remembered():
    urls = [
        "https://host/a/.well-known/pith/{suffix}/bundle.json",
        "https://host/b/pith/{suffix}/bundle.json",
        "https://HOST:443/a/pith/{suffix}/bundle.json",
    ]
    sites, unusable = sort_urls(urls, 8)
    assert sites == [
        BundleSite("https://host/a", (urls[0], urls[2]), named=False),
        BundleSite("https://host/b", (urls[1],), named=False),
    ]
    assert not unusable and sites_of(patterns_of(sites)) == sites


def test_sites_and_their_paths_are_capped():
    sites, _ = sort_urls((f"https://host{n % 20}/{n}/{{suffix}}" for n in range(10**9)), 4)
    assert [len(site.patterns) for site in sites] == [3] * 4


@pytest.mark.parametrize(
    "url",
    [
        "file:///bundle.json",
        "ftp://host/{suffix}",
        "/pith/{suffix}/bundle.json",
        "https://user:secret@host/{suffix}",
        "https://{suffix}.host/bundle.json",
        "https://host:port/",
        "https://[/",
        "https://host/pith/{suffix}/action/claim",
        "https://host/" + "x" * 9000,
    ],
)
def test_unusable_addresses_are_reported_and_never_asked(url):
    sites, unusable = sort_urls([url], 8)
    assert not sites and [found for found, _ in unusable] == [url]


@pytest.mark.parametrize(
    ("body", "location", "number"),
    [
        (f'{{"pith_number": "pith:2019:{NUMBER}"}}', "", NUMBER),
        ("", f"/pith/{NUMBER.lower()}.json", NUMBER),
        ("", f"https://host/pith/pith%3A2019%3A{NUMBER}/bundle.json", NUMBER),
        ("", f"/pith/{NUMBER}A", None),
        ('{"pith_number": "../x"}', "", None),
        ("[]", "", None),
        ("<html>", "/login", None),
    ],
)
def test_the_resolvers_reply_gives_a_valid_number_or_nothing(body, location, number):
    assert read_reply(body.encode(), location) == number
