import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mirror_spider.lists.entries import Month
from mirror_spider.lists.export_lines import export_line
from mirror_spider.seeds import ShortNumber
from tests.lists.reading import BAD, ID, OUT, A, B, read


@pytest.mark.parametrize(
    ("text", "line", "back"),
    [
        (A, f"arxiv:{A}  # why", [A]),
        (f"https://me:secret@host/pith/{ID}", f"{ID}  # why", [ID]),
        ("pith:abstract", "pith:ABSTRACT  # why", [ShortNumber("ABSTRACT")]),
        ("arxiv:2412", "arxiv:2412  # why", [Month("2412")]),
        (f"arxiv:{A}..{A}", f"arxiv:{A}..{A}  # why", [A]),
        ("10.1000/182", "10.1000/182  # why", [OUT]),
        ("https://me:secret@example.org/x", "https://example.org/x  # why", [OUT]),
        ("2401.0001", "2401.0001  # why", [BAD]),
        ("", "# why", []),
        ("=1+1", "# '=1+1  # why", []),
        (f"A title\n{A}", f"# A title {A}  # why", []),
    ],
)
def test_lines_read_back(text, line, back):
    assert export_line(text, "why") == line
    assert read(f"{line}\n{B}\n") == [*back, B]


def test_no_comment():
    assert export_line(ID, "") == ID


PIECES = st.sampled_from([B, "id", "=cmd()", "@SUM(1)", "\x1b[2J", *'\n\r\t\x85\u2028 ,;|"#\uff0c'])
HOSTILE = st.lists(PIECES | st.text(max_size=3), max_size=8).map("".join)


@given(st.lists(st.tuples(HOSTILE, HOSTILE), max_size=4))
def test_hostile_text_adds_no_row_cell_or_formula(rows):
    lines = []
    for text, comment in rows:
        lines += [export_line(f"! {text} !", comment), export_line(A, comment)]
    assert read("\n".join([*lines, ID])) == [A] * len(rows) + [ID]
    for line in lines:
        assert line.isprintable()
        assert not re.search(r'[,;|"]|(^| )[=+@-]\S', line)
