import pytest
from hypothesis import given
from hypothesis import strategies as st

from mirror_spider.pith.ids import BadIdentifier
from mirror_spider.seeds import NotCovered, Seed, ShortNumber, parse_seed

ID = "DSN7CWMLJYUVK2HBKYVACSSFO5"
PITH = "https://pith.science"


@pytest.mark.parametrize(
    "text", [ID, ID.lower(), f"pith:{ID}", f"pith:2019:{ID}", f"PITH:2019:{ID.lower()}", f" {ID}\u00a0\u200b"]
)
def test_pith_numbers(text):
    assert parse_seed(text) == Seed(ID)


@pytest.mark.parametrize("length", [8, 12, 16])
@pytest.mark.parametrize(
    "form",
    ["{}", "pith:{}", "pith:2019:{}", PITH + "/pith/{}", PITH + "/paper/{}", "http://host/pith/{}.json"],
)
def test_short_numbers(form, length):
    assert parse_seed(form.format(ID[:length].lower())) == ShortNumber(ID[:length])


@pytest.mark.parametrize(
    ("written", "canonical"),
    [
        ("1904.01631", "1904.01631"),
        ("1904.01631V2", "1904.01631v2"),
        ("0704.0001", "0704.0001"),
        ("HEP-TH/9802116", "hep-th/9802116"),
        ("math.GT/9705222v3", "math/9705222v3"),
    ],
)
@pytest.mark.parametrize(
    "form",
    [
        "{}",
        "arXiv:{}",
        "arXiv: {} [cs.CL]",
        "arXiv preprint arXiv:{}",
        "oai:arXiv.org:{}",
        "abs/{}",
        "10.48550/arXiv.{}",
        "DOI:10.48550/ARXIV.{}",
        "https://doi.org/10.48550/arXiv.{}",
        "http://dx.doi.org/10.48550%2FarXiv.{}",
        "doi.org/10.48550/arXiv.{}",
        "https://arxiv.org/abs/{}",
        "https://arxiv.org/abs/{}/",
        "HTTP://WWW.ARXIV.ORG/ABS/{}?context=cs#top",
        "https://export.arxiv.org/pdf/{}.pdf",
        "https://arxiv.org/pdf/{}#page=3",
        "https://arxiv.org/html/{}",
        "arxiv.org/abs/{}",
        "https://arxiv.org/html/{}/x1.png",
        "https://ar5iv.labs.arxiv.org/html/{}",
        "https://www.alphaxiv.org/overview/{}",
        "huggingface.co/papers/{}",
        "https://scirate.com/arxiv/{}",
        "https://paperswithcode.com/paper/{}",
        "https://api.semanticscholar.org/arXiv:{}",
        "https://ui.adsabs.harvard.edu/abs/arXiv:{}/abstract",
        "https://arxiv-org.proxy.example.edu/abs/{}",
        "https://web.archive.org/web/2020/https://arxiv.org/abs/{}",
        "https://www.google.com/url?q=https%3A%2F%2Farxiv.org%2Fabs%2F{}&sa=D",
    ],
)
def test_arxiv_papers_have_no_source(form, written, canonical):
    assert parse_seed(form.format(written)) == Seed(f"arxiv:{canonical}")


@pytest.mark.parametrize(
    ("text", "paper"),
    [
        ("arxiv.org/ftp/arxiv/papers/1904/1904.00783.pdf", "1904.00783"),
        ("https://arxiv.org/ftp/q-bio/papers/0401/0401001.pdf", "q-bio/0401001"),
        ("https://dblp.org/rec/journals/corr/abs-1904-00783.html", "1904.00783"),
        ("https://ui.adsabs.harvard.edu/abs/2019arXiv190400783Q/abstract", "1904.00783"),
        ("https://ui.adsabs.harvard.edu/#abs/2019arXiv190400783Q", "1904.00783"),
        ("2007arXiv0704.0010M", "0704.0010"),
        ("2004astro.ph.12001X", "astro-ph/0412001"),
    ],
)
def test_addresses_that_respell_the_id(text, paper):
    assert parse_seed(text) == Seed(f"arxiv:{paper}")


def test_typographic_dashes_and_wide_digits():
    assert parse_seed("hep\u2011th/980211\uff16") == Seed("arxiv:hep-th/9802116")


@pytest.mark.parametrize(
    "site",
    [
        PITH,
        "http://127.0.0.1:9000/bucket/My%20Prefix",
        "https://Me:Secret@[::1]:8443",
        "http://host/pith/paper",
    ],
)
@pytest.mark.parametrize(
    ("path", "target", "kind"),
    [
        (f"/.well-known/pith/{ID}/bundle.json", ID, None),
        (f"/pith/{ID}/bundle.json", ID, None),
        (f"/pith/{ID}/state.json", ID, None),
        (f"/pith/{ID}.json", ID, "record"),
        (f"/pith/{ID.lower()}/?tab=1#top", ID, None),
        (f"/pith/pith%3A2019%3A{ID}", ID, None),
        (f"/pith/{ID}/action/timestamp_anchor", ID, None),
        (f"/api/pith-number/{ID}/graph.json", ID, None),
        ("/paper/1904.01631", "arxiv:1904.01631", None),
        ("/paper/1904.01631/citation-record.json", "arxiv:1904.01631", "citation_record"),
        ("/paper/hep-th/9802116/citation-record.json", "arxiv:hep-th/9802116", "citation_record"),
        ("/api/pith-number/resolve?arxiv=1904.01631v2&json=true", "arxiv:1904.01631v2", None),
        ("/api/pith-number/resolve?json=true&arxiv=hep-th%2F9802116", "arxiv:hep-th/9802116", None),
    ],
)
def test_pith_urls(site, path, target, kind):
    assert parse_seed(site + path) == Seed(target, site, kind)


@pytest.mark.parametrize("site", ["pith.science", "HTTPS://Pith.Science/"])
def test_a_site_has_one_spelling(site):
    assert parse_seed(f"{site}/pith/{ID}").source == PITH


@pytest.mark.parametrize(
    "text",
    [
        "10.1038/nature14539",
        "doi:10.1038/nature14539",
        "https://doi.org/10.1038/nature14539",
        "https://www.nature.com/articles/nature14539",
        "https://example.org/paper/deepwalk",
        "https://notarxiv.org/abs/1904.01631",
        "https://arxiv.org@example.org/abs/1904.01631",
        "https://arxiv.org/list/cs.AI/recent",
        f"{PITH}/pith-mirrors.json",
        f"{PITH}/pith-signing-key.json",
        f"file:///pith/{ID}",
        "PMID: 26017442",
        "PMC1234567",
        "2019ApJ...875L...1E",
        "https://huggingface.co/someone/1904.01631",
    ],
)
def test_not_covered(text):
    with pytest.raises(NotCovered):
        parse_seed(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("2401.0001", "spreadsheet"),
        ("704.001", "spreadsheet"),
        ("704.0001", "spreadsheet"),
        ("arxiv:2401.1", "spreadsheet"),
        ("2,401.00001", "spreadsheet"),
        ("240.100.001", "spreadsheet"),
        ("2.40100001E+03", "spreadsheet"),
        ("https://arxiv.org/abs/2401.0001", "zeros"),
        (f"{PITH}/paper/2401.0001", "zeros"),
        ("https://arxiv.org/search/?query=1904.01631", "Give the id"),
        ("arxiv:cs.AI", "backfill"),
        ("1412.69800", "4 digits"),
        ("2413.00001", "such as 1904.01631"),
        ("", "such as 1904.01631"),
        ("../../etc/passwd", "such as 1904.01631"),
        ("10.48550/other", "not an arXiv DOI"),
        (ID[:-1], "26 characters"),
        (f"{PITH}/pith/{ID[:-1]}0/bundle.json", "Pith Number"),
        ("arxiv:2412", "backfill"),
        ("arxiv:2412.00001..2412.00002", "backfill"),
        (f"http://host:port/pith/{ID}", "not a valid URL"),
        (f"http://[/pith/{ID}", "not a valid URL"),
        pytest.param("9" * 50_000, "too long", id="long"),
    ],
)
def test_mistakes_name_their_cause(text, cause):
    with pytest.raises(BadIdentifier, match=cause) as caught:
        parse_seed(text)
    assert not isinstance(caught.value, NotCovered)


@pytest.mark.parametrize(
    "text",
    [
        "https://me:hunter2@example.org/other",
        "https://hunter2@example.org/other",
        "https://me:hunter2/x@example.org/other",
        "https://me:hunter2?x@example.org/other",
        "https://me:x@hunter2@example.org/paper/2401.0001",
        "me:hunter2@example.org/pith/x",
        "https://example.org/other?X-Amz-Signature=hunter2",
        "https://example.org/other?mail=a@b&token=hunter2",
        pytest.param(f"https://me:{'hunter2' * 500}@example.org/", id="long"),
    ],
)
def test_messages_hold_no_credentials(text):
    with pytest.raises(BadIdentifier) as caught:
        parse_seed(text)
    assert "hunter2" not in str(caught.value)


PIECES = [
    "http://",
    "host",
    "arxiv.org",
    "/abs/",
    "/pith/",
    "/paper/",
    ID,
    "1904.01631",
    ".json",
    *"@:[]%?#/",
]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=7).map("".join))
def test_any_text_gives_a_canonical_seed_or_a_printable_message(text):
    try:
        seed = parse_seed(text)
    except BadIdentifier as error:
        assert str(error).isprintable()
    else:
        assert isinstance(seed, ShortNumber) or parse_seed(seed.target) == Seed(seed.target)


@pytest.mark.parametrize("paper", ["1904.01631", "hep-th/9802116"])
@pytest.mark.parametrize(
    "path", ["/p/{}", "/pith/{}/integrity.json", "/paper/{}/integrity", "/paper/{}/citation-record"]
)
def test_piths_other_addresses_of_a_paper(path, paper):
    site = "https://mirror.invalid/prefix"
    kind = "integrity_report" if path.endswith(".json") else None
    assert parse_seed(site + path.format(paper)) == Seed(f"arxiv:{paper}", site, kind)


def test_other_sites_have_such_paths_too():
    with pytest.raises(NotCovered):
        parse_seed("https://blog.invalid/p/ABCDEFGH")
