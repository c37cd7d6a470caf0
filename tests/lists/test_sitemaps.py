import gzip

import pytest

from mirror_spider.errors import UsageError
from mirror_spider.limits import LIMITS, Limits
from mirror_spider.lists.entries import NamedPaper
from mirror_spider.seeds import Seed
from tests.lists.reading import BAD, ID, OUT, URL, A, B, Site, brief, entries, read, read_list

HOST = "http://lists.invalid"
HEAD = '<?xml version="1.0" encoding="UTF-8"?>\n'


def sitemap(*urls, root="urlset", item="url"):
    items = "".join(f"<{item}><loc>{url}</loc><lastmod>2024-01-01</lastmod></{item}>\n" for url in urls)
    return f'{HEAD}<{root} xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">\n{items}</{root}>'


def index(*urls):
    return sitemap(*urls, root="sitemapindex", item="sitemap")


def paper(arxiv):
    return f"{HOST}/paper/{arxiv}"


def crawl(site, location=URL, **limits):
    return brief(read_list(location, column=None, download=site, limits=Limits(**limits)))


def test_pages_keep_their_source_and_line():
    found = entries("\n" + sitemap(f"{HOST}/a/pith/{ID}", f"{HOST}/about", paper("2401.0001")))
    assert found[0] == NamedPaper(Seed(ID, f"{HOST}/a"), f"{URL}:4")
    assert brief(found) == [ID, OUT, BAD]


def test_prefixes_cdata_and_extensions():
    image = f"<image:image><image:loc>{paper(B)}</image:loc></image:image>"
    assert read(f"<s:urlset><s:url><s:loc>\n<![CDATA[{paper(A)}]]>\n</s:loc>{image}</s:url></s:urlset>") == [
        A
    ]


def test_an_undeclared_prefix_does_not_end_a_long_sitemap():
    assert read(sitemap(*[paper(A)] * 3000).replace("lastmod", "x:lastmod")) == [A] * 3000


def test_the_declared_encoding_does_not_matter():
    assert read(sitemap(paper(A), f"{HOST}/café").encode("utf-16")) == [A, OUT]


def test_no_cut_passes_for_a_short_sitemap():
    text = sitemap(paper(A), paper(B + "v12"))
    for end in range(text.index("</url>") + len("</url>"), len(text)):
        assert read(text[:end]) in ([A, BAD], [A, B + "v12", BAD])


def test_an_index_goes_on_past_bad_children():
    names = ["a.xml.gz", "missing", "login", "empty", "cut", "pages", "b.txt"]
    site = Site(
        {
            URL: index(*names),
            f"{HOST}/a.xml.gz": gzip.compress(sitemap(paper(A)).encode()),
            f"{HOST}/login": "<!DOCTYPE html><html>Log in</html>",
            f"{HOST}/empty": "",
            f"{HOST}/cut": sitemap(paper(A))[:-3],
            f"{HOST}/pages": sitemap(f"{HOST}/about"),
            f"{HOST}/b.txt": paper(B),
        }
    )
    assert crawl(site) == [A, BAD, BAD, BAD, A, BAD, OUT, B]
    assert site.asked == [(URL, None)] + [(f"{HOST}/{name}", URL) for name in names]


def test_an_index_never_opens_a_local_path_or_a_form(tmp_path):
    private = tmp_path / "private.txt"
    private.write_text(B)
    refused = [
        private,
        private.as_uri(),
        "private.txt",
        "-",
        f"{HOST}/pith/{ID}/action/x",
        "https://doi.org/x",
    ]
    location = tmp_path / "index.xml"
    location.write_text(index(*refused, URL))
    site = Site({URL: sitemap(paper(A))})
    assert crawl(site, str(location)) == [BAD] * len(refused) + [A]
    assert site.asked == [(URL, str(location))]


def test_loops_and_repeats_are_read_once():
    site = Site(
        {URL: index("a", "b", "a"), f"{HOST}/a": index(URL, "a", "b"), f"{HOST}/b": sitemap(paper(A))}
    )
    assert crawl(site) == [A]
    assert len(site.asked) == 3


def test_nesting_is_bounded():
    site = Site({f"{HOST}/{depth}": index(depth + 1) for depth in range(50)})
    assert crawl(site, f"{HOST}/0") == [BAD]
    assert len(site.asked) == 1 + LIMITS.index_depth


def test_the_number_of_sitemaps_is_bounded():
    site = Site({URL: index(*range(9))} | {f"{HOST}/{name}": sitemap(paper(A)) for name in range(9)})
    assert crawl(site, sitemaps=2) == [A, A, BAD]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('<!DOCTYPE a [<!ENTITY b "xx"><!ENTITY c "&b;&b;">]><urlset>&c;</urlset>', "DOCTYPE"),
        ('<!DOCTYPE a [<!ENTITY b SYSTEM "private.txt">]><urlset>&b;</urlset>', "DOCTYPE"),
        ("<!doctype html><title>Log in</title>", "web page"),
        (f"{HEAD}<Error><Code>AccessDenied</Code></Error>", "<Error>, not a sitemap"),
        (sitemap(f"{HOST}/about"), "no ids"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(UsageError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("excess", "message"),
    [("<a>" * 3000, "depth"), ("<url><loc>" + "x" * 2 * LIMITS.row_chars, " over "), ("<url>&nbsp;", "nbsp")],
    ids=["deep", "long", "entity"],
)
def test_limits_and_faults(excess, message):
    first, last = entries(sitemap(paper(A)).replace("</urlset>", excess))
    assert brief([first]) == [A]
    assert message in last.message
