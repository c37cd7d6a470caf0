import gzip
import io
import os
import tracemalloc
from contextlib import nullcontext
from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mirror_spider.errors import MirrorError, UsageError
from mirror_spider.lists.entries import Month, NamedPaper
from mirror_spider.seeds import Seed
from tests.lists.reading import BAD, ID, OUT, URL, A, B, Site, brief, entries, read_list


def offline(location):
    def download(url, parent):
        pytest.fail(f"{url} was fetched")

    return list(read_list(str(location), column=None, download=download))


def test_a_file_goes_before_an_identifier(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / A).write_text(f"\n{B}\n")
    assert offline(A) == [NamedPaper(Seed(f"arxiv:{B}"), f"{A}:2")]


def test_standard_input_stays_open(monkeypatch):
    stdin = io.TextIOWrapper(io.BytesIO(gzip.compress(A.encode())))
    monkeypatch.setattr("sys.stdin", stdin)
    assert offline("-") == [NamedPaper(Seed(f"arxiv:{A}"), "stdin:1")]
    assert not stdin.closed


def test_a_pipe():
    reader, writer = os.pipe()
    os.write(writer, gzip.compress(A.encode()))
    os.close(writer)
    with open(reader, "rb"):
        assert brief(offline(f"/dev/fd/{reader}")) == [A]


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        (A, [A]),
        (f"https://arxiv.org/abs/{A}", [A]),
        (f"http://mirror.invalid/pith/{ID}/bundle.json", [ID]),
        ("arXiv:0704", [Month("0704")]),
        ("arxiv:2412.00009..2412.00011", ["2412.00009", "2412.00010", "2412.00011"]),
        ("arxiv:0704.0001..arxiv:0704.0001", ["0704.0001"]),
        ("hep-th/9802099..hep-th/9802100", ["hep-th/9802099", "hep-th/9802100"]),
    ],
)
def test_identifiers_ranges_and_months(location, expected):
    assert brief(offline(location)) == expected


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("papers.csv", "no file 'papers.csv'"),
        ("mypapers", "no file 'mypapers'"),
        ("s3://bucket/list.csv", "no file"),
        (".", "is a folder"),
        ("2401.0001", "spreadsheet"),
        ("10.1000/182", "not covered"),
        ("https://doi.org/10.1000/182", "not covered"),
        ("https://arxiv.org/list/cs.AI/recent", "not the address of a paper"),
        ("arxiv:0703", "not a month"),
        ("arxiv:2412.00002..2412.00001", "backwards"),
        ("arxiv:2411.00001..2412.00001", "leaves its month"),
        ("arxiv:2412.00001..500", "whole arXiv id"),
        ("arxiv:2412.00001v1..2412.00002", "no version"),
    ],
)
def test_bad_locations(location, message):
    with pytest.raises(UsageError, match=message):
        offline(location)


def test_a_file_that_cannot_be_opened(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "gone")
    with pytest.raises(UsageError, match="Cannot read"):
        offline(tmp_path / "link")


def test_a_failed_download_is_the_callers_error():
    with pytest.raises(MirrorError, match="404"):
        list(read_list(URL, column=None, download=Site({})))


def test_a_read_error_is_no_end_of_file():
    class Failing(io.BytesIO):
        def read(self, size):
            if chunk := super().read(size):
                return chunk
            raise OSError(5, "Input/output error")

    file = Failing(f"{A}\n{B}".encode())
    assert brief(read_list(URL, column=None, download=lambda *_: nullcontext(file))) == [A, BAD]


def test_entries_hold_no_credentials_or_escape_codes():
    url = "https://me:hunter2@lists.invalid/list?code=hunter2"
    site = Site({url: f"{A}\nhttps://me:hunter2@example.org/x\n\x1b[2J2401.00001\n"})
    found = list(read_list(url, column=None, download=site))
    assert "hunter2" not in repr(found)
    assert (found[2].text, found[2].where) == ("\\x1b[2J2401.00001", "https://lists.invalid/list:3")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "row"),
    [
        ("", f"{A}  # TEXT\n"),
        ("id,abstract\n", f'{A},"TEXT\nmore"\n'),
        ("", f'{{"id": "{A}", "abstract": "TEXT"}}\n'),
        ('{"papers": [', f'{{"id": "{A}", "abstract": "TEXT"}},'),
        ("<urlset>", f"<url><loc>{A}</loc><note>TEXT</note></url>"),
    ],
    ids=["plain", "csv", "lines", "array", "sitemap"],
)
def test_memory_does_not_grow_with_the_list(start, row):
    body = gzip.compress((start + row.replace("TEXT", "word " * 800) * 12_000).encode(), 1)
    found = read_list(URL, column=None, download=Site({URL: body}))
    tracemalloc.start()
    try:
        held = []
        for _ in range(2):
            assert set(brief(islice(found, 5000))) == {A}
            held.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert held[1] - held[0] < 300_000  # 20 MB of text went by


def test_rows_before_the_first_id_are_not_held_in_memory():
    rows = ('{"text": "' + "word " * 100_000 + '"},') * 100
    site = Site({URL: gzip.compress(f'{{"papers": [{rows}{{"id": "{A}"}}]}}'.encode(), 1)})
    tracemalloc.start()
    try:
        found = brief(read_list(URL, column=None, download=site))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert found == [OUT] * 100 + [A]
    assert peak < 40_000_000  # the rows have 50 MB


@pytest.mark.parametrize(
    "text", ["arxiv:2412.00001..2412.00002\n", "<html>" + "<b>\n" * 300_000], ids=["range", "page"]
)
def test_a_list_with_few_rows_can_be_stopped(text):
    def stop():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        list(read_list(URL, column=None, download=Site({URL: text}), check_stop=stop))


PIECES = [
    *(A, ID, "704.001", "10.1000/1", "arxiv:2412", "id", "extra", "sep=", '"id":', '{"0":', "null"),
    *("<urlset>", "<url><loc>", "</loc></url>", "<sitemapindex><sitemap><loc>", "</loc>", "\\ud800"),
    *(
        "@a{k,",
        "eprint=",
        "TY  - ",
        "ER  - ",
        "<html>",
        "<td>",
        "<a href=",
        "](",
        "- ",
        "<feed><entry><id>",
        "PK\3\4",
    ),
    *'\n\n\r\t ,;|"#[]{}:\0\x1b\ufeff',
]
TEXT = st.lists(st.sampled_from(PIECES), max_size=30).map("".join)
BYTES = st.binary() | st.builds(str.encode, TEXT, st.sampled_from(["utf-8", "utf-16"]))


@given(BYTES | BYTES.map(lambda body: gzip.compress(body)[:-3]), st.sampled_from([None, "id", "2"]))
def test_any_bytes_give_entries_or_a_usage_error(body, column):
    try:
        found = entries(body, column)
    except UsageError as error:
        assert str(error).isprintable()
    else:
        assert found
        assert all(getattr(entry, "text", "").isprintable() for entry in found)
