import gzip
import io
import random
import zipfile

import pytest

from mirror_spider.errors import UsageError
from mirror_spider.lists.entries import OutOfScope
from tests.lists.reading import BAD, OUT, URL, A, B, brief, entries, read

TABLE = f"title;id\na;{A}\nCafé \u201cnoir\u201d;\nb;{B}\n"
IDS = [f"2401.{serial:05}" for serial in range(1, 2001)]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_encodings_and_line_endings(encoding, ending, pack):
    found = entries(pack(TABLE.replace("\n", ending).encode(encoding)))
    assert brief(found) == [A, OUT, B]
    assert found[1] == OutOfScope("Café \u201cnoir\u201d", f"{URL}:3")


@pytest.mark.parametrize(
    ("title", "encoding"),
    [("深度学习", "gbk"), ("Сети", "cp1251"), ("Réseaux", "mac_roman"), ("深層学習", "shift_jis")],
)
@pytest.mark.parametrize("pad", ["", "s"])
def test_other_code_pages_keep_their_ids(title, encoding, pad):
    assert read(f"title{pad},id\n{title},{A}\n{title * 9},{B}\n".encode(encoding)) == [A, B]


def test_punctuation_is_not_taken_for_utf_16():
    assert read(f"https://{'a.' * 400}org/x\n{A}\n") == [OUT, A]


def test_files_joined_with_cat():
    one, two = f"id\n{A}\n".encode("utf-8-sig"), f"id\n{B}\n".encode("utf-8-sig")
    assert read(one + two) == [A, B]
    assert read(gzip.compress(one) + gzip.compress(two) + bytes(100)) == [A, B]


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


def test_expansion_is_bounded():
    _, last = entries(gzip.compress(f"{A}\n".encode() + b" " * 3_000_000), list_bytes=200_000)
    assert "unpacks to more than" in last.message


def zipped(**members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, body in members.items():
            archive.writestr(name, body)
    return file.getvalue()


def test_a_zip_of_one_list():
    assert read(zipped(papers=TABLE, **{"__MACOSX/._papers": "x"})) == [A, OUT, B]


def test_a_corrupt_zip_never_passes_for_a_short_list():
    body = bytearray(zipped(papers="\n".join(IDS * 10)))  # more than one read of any Python takes
    body[body.index(b"PK\x01\x02") + 16] ^= 1  # its checksum
    assert "CRC" in entries(bytes(body))[-1].message


def test_bombs_are_told_by_how_much_they_expand():
    text = f"{A}\n".encode() + b" " * 3_000_000
    with pytest.raises(UsageError, match="unpacks to more than"):
        entries(zipped(papers=text), expansion_free_bytes=1000)
    assert "unpacks to more than" in entries(gzip.compress(text), expansion_free_bytes=1000)[-1].message


@pytest.mark.parametrize("shift", range(4))
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_sample_that_ends_inside_a_character(encoding, shift):
    text = f"{'t' * shift}itle,id\n" + f"Réseaux “profonds” 深度 \U0001d6fc,{A}\n" * 200 + "Café,\n"
    for size in range(2000, 2040, 4):
        assert entries(text.encode(encoding), sample_bytes=size)[-1].text == "Café"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (zipped(one=A, two=B), "zip of 2 files"),
        (zipped(one=A)[:-9], "cannot be read"),
        (b"%PDF-1.7\n", "PDF"),
        (rb"{\rtf1 arXiv:2401.00001}", "binary"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", "cannot be read as a spreadsheet"),
        (b"\xfd7zXZ\0", "archive"),
        (bytes(100), "binary"),
        (random.Random(0).randbytes(2000), "binary"),
    ],
    ids=["zip", "cut", "pdf", "rtf", "doc", "xz", "zeros", "noise"],
)
def test_binary_files(body, message):
    with pytest.raises(UsageError, match=message):
        read(body)


def test_a_file_managers_clutter_in_a_zip_is_no_second_file():
    assert read(zipped(**{"list.txt": A, ".DS_Store": "x", "__MACOSX/._list.txt": "x"})) == [A]
