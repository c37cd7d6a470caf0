import dataclasses
import gzip
import io
import random
import zipfile

import pytest

from mirror_spider.errors import UsageError
from mirror_spider.inputs import decoding
from mirror_spider.inputs.lists import OutOfScope
from tests.inputs.reading import BAD, OUT, URL, A, B, brief, entries, read

TABLE = f"title;id\na;{A}\nCafé \u201cnoir\u201d;\nb;{B}\n"
IDS = [f"2401.{serial:05}" for serial in range(1, 2001)]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_encodings_and_line_endings(encoding, ending, pack, monkeypatch):
    monkeypatch.setattr(decoding, "CHUNK_BYTES", 3)  # cuts every character and line ending somewhere
    found = entries(pack(TABLE.replace("\n", ending).encode(encoding)))
    assert brief(found) == [A, OUT, B]
    assert found[1] == OutOfScope("Café \u201cnoir\u201d", f"{URL}:3")


def test_files_joined_with_cat():
    one, two = f"id\n{A}\n".encode("utf-8-sig"), f"id\n{B}\n".encode("utf-8-sig")
    assert read(one + two) == [A, B]
    assert read(gzip.compress(one) + gzip.compress(two) + bytes(100)) == [A, B]


def test_gzip_that_the_server_compressed_again():
    assert read(gzip.compress(gzip.compress(A.encode()))) == [A]


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(IDS),
        "id,title\n" + "".join(f'{paper},"a\nb"\n' for paper in IDS),
        "".join(f'{{"id": "{paper}"}}\n' for paper in IDS),
        f"[{','.join(IDS)}]",
        f"<urlset>{''.join(f'<url><loc>{paper}</loc></url>' for paper in IDS)}</urlset>",
    ],
    ids=["plain", "csv", "lines", "array", "sitemap"],
)
@pytest.mark.parametrize("lost", [1, 8, 12, 1000, 2001])
def test_cut_gzip_never_passes_for_a_short_list(text, lost):
    *found, last = entries(gzip.compress(text.encode())[:-lost])
    assert found
    assert brief(found) == IDS[: len(found)]
    assert "gzip data is cut short" in last.message


def test_a_wrong_checksum_is_reported():
    packed = gzip.compress(f"{A}\n".encode() * 20_000)
    assert read(packed[:-8] + bytes(4) + packed[-4:])[-1] == BAD


def test_expansion_is_bounded(monkeypatch):
    monkeypatch.setattr(decoding, "LIMITS", dataclasses.replace(decoding.LIMITS, list_bytes=200_000))
    _, last = entries(gzip.compress(f"{A}\n".encode() + b" " * 1_000_000))
    assert "unpacks to more than" in last.message


def workbook():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("xl/sharedStrings.xml", f"\n{A}\n")
    return file.getvalue()


@pytest.mark.parametrize(
    "body",
    [workbook(), b"%PDF-1.7\n", b"\xd0\xcf\x11\xe0\xa1\xb1", bytes(100), random.Random(0).randbytes(2000)],
    ids=["xlsx", "pdf", "xls", "zeros", "noise"],
)
def test_binary_files(body):
    with pytest.raises(UsageError, match="as CSV"):
        read(body)
