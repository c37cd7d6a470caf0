import csv
import io

import pytest

from mirror_spider.errors import UsageError
from mirror_spider.limits import LIMITS
from mirror_spider.lists.entries import Month, NamedPaper, OutOfScope
from mirror_spider.seeds import Seed, ShortNumber
from tests.lists.reading import BAD, ID, OUT, URL, A, B, C, entries, read

OTHER = "2402.99999"


@pytest.mark.parametrize(
    "text",
    [
        f"{A}\n{B}",
        f"\n\n  {A}  \n\n\t{B}\n\x1a",
        f'# one, "two\n{A}  # see {OTHER}\n# {OTHER}\n#{OTHER}\n// three\n{B}\n',
        f"My reading list, spring 2024\n=====\n\n{A}\n{B}\n",
        f"2024-01-15\nid\n{A}\n{B}\n",
        f"abstract\n{A}\n{B}\n",
        f"Papers\narXiv ID\n{A}\narXiv ID\n{B}\n",
        f"```text\n{A}\n{B}\n```",
        f"- {A}\n* {B}\n",
        f"[1] arXiv:{A}.\n2. arXiv:{B}\n",
        f"<https://arxiv.org/abs/{A}>\n<https://arxiv.org/abs/{B}>\n",
        f'"{A}",\n\u201c{B}\u201d\n',
        f'\'{A}\n="{B}"\n',
        f"[{A}] A title\n[{B}] Another\n",
        f"- [A title](https://arxiv.org/abs/{A})\n- [{B}](https://arxiv.org/abs/{B})\n",
        f"{A}, {B}",
        f"{A},{B}",
        f"{A} {B}",
        f"Papers\n{A};{B};\n",
        f"{A} Attention is all you need\n{B} (a reply to {OTHER})\n",
        "2401,00001\n0704,0010\n",
        'id\n"2401,00001"\n"0704,0010"\n',
    ],
)
def test_plain_lists(text):
    assert read(text) == [A, B]


@pytest.mark.parametrize(
    "text",
    [
        f"Export of 2024-01-15\n\ntitle,arxiv\na,{A}\nb,{B}\n",
        f"arXiv,,\nSource:,https://example.org/,\n,,\ntitle,ID,year\na,{A},1\n,,\nb,{B},2\n",
        f"sep=;\ntitle;id\na, b;{A}\nc;{B}\n",
        f'"sep=~"\ntitle~id\na~{A}\nc~{B}\n',
        "title;arxiv;score\na, b;2401,00001;1,5\nc;0704,0010;2,5\n",
        f"| title | id |\n|---|:---:|\n| a | {A} |\n| b | {B} |\n",
        f'"n" "arxiv"\n"a b" {A}\n"c" {B}\n',
        f'title, id\n"a, b", {A}\n"c", "{B}"\n',
        f"a,{A},2024\nb,{B},2007\n",
        f"Name,Nummer\na,{A}\nb,{B}\n",
        f"Papers that cite arXiv:{OTHER},\nName,Nummer\na,{A}\nb,{B}\n",
        f"id,Nummer\n1,{A}\n2,{B}\n",
        f"title,id\na,{A}\ntitle,id\nb,{B}\n",
        f"#,title,arxiv\n1,a,{A}\n# 2,b,{OTHER}\n3,c,{B}\n",
        f"title,id\n#MeToo,{A}\n#N/A,{B}\n",
        f"id,title\n{A},a\n#{OTHER},b\n{B}\n",
        f'title\tid\n"A stray quote\t{A}\n"Quoted" start\t{B}\n',
        f'id,abstract\n{A},"see\n{OTHER}\n{OTHER}\n{OTHER}\nand ""so"" on"\n{B},x\n',
        f"references,Nummer\n{OTHER},{A}\n{OTHER},{B}\n",
        f"other,arxiv_id\n{OTHER},{A}\n{OTHER},{B}\n",
        f"price,Nummer\n101.5,{A}\n1204.25,{B}\n",
        f"arxiv,url\nyes,arxiv.org/abs/{A}\nyes,arxiv.org/abs/{B}\n",
        f"arxiv,url\nPREPRINT,arxiv.org/abs/{A}\nPREPRINT,arxiv.org/abs/{B}\n",
        f"title,id\na,{A} (withdrawn)\nb,{B} (read)\n",
        f"arxiv,doi\n{A},10.1000/1\n,10.48550/arXiv.{B}\n",
        f"arxiv,url\n{A},\n704.001,https://arxiv.org/abs/{B}\n",
        f"one,two,title\n{A},,a\n,{B},b\n",
        f'title,arxiv\na,"{A}; {B}"\n',
    ],
)
def test_tables(text):
    assert read(text) == [A, B]


@pytest.mark.parametrize("quoting", [csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
@pytest.mark.parametrize("separator", ",;\t|")
def test_a_reference_managers_export(separator, quoting):
    rows = [
        ["Key", "Title", "DOI", "Url", "Abstract Note", "Extra"],
        ["ABCD2345", "One, two", "", f"http://arxiv.org/abs/{A}", f"See\n{OTHER}\nthere", ""],
        ["QRST6723", "Two", "10.1038/nature14539", "https://example.org/2", f"arXiv:{OTHER}", ""],
        ["ZZZZ2222", "Three", "10.1103/PhysRevD.1", "", "", f"Publisher: APS\narXiv: {C} [hep-th]"],
        ["YYYY2222", "A book", "", "", "", f"Cites arXiv:{OTHER}"],
    ]
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=quoting).writerows(rows)
    assert read(text.getvalue()) == [A, OUT, C, OUT]
    assert entries(text.getvalue())[1] == OutOfScope("10.1038/nature14539", f"{URL}:5", "10.1038/nature14539")


def test_each_line_has_its_outcome_and_number():
    lines = [
        f"http://mirror/a/pith/{ID}.json",
        "",
        "2401.0001",
        "10.1000/182",
        "n/a",
        "Week two",
        "oops",
        C,
        C,
    ]
    found = entries("\n".join(lines))
    assert read("\n".join(lines)) == [ID, BAD, OUT, OUT, OUT, BAD, C, C]
    assert found[0] == NamedPaper(Seed(ID, "http://mirror/a", "record"), f"{URL}:1")
    assert (found[1].text, found[1].where) == ("2401.0001", f"{URL}:3")
    assert "spreadsheet" in found[1].message


@pytest.mark.parametrize("first", ["24O1.00001", "704.001", f"see {OTHER} there", f"{A} - {OTHER}"])
def test_a_bad_first_line_is_no_title(first):
    assert read(f"{first}\n{B}\n") == [BAD, B]


@pytest.mark.parametrize("header", ["arxiv", "id", "Nummer"])
@pytest.mark.parametrize("cells", [("704.001", "2401.1"), ("2,401.00001", "2.40100001E+03")])
def test_a_column_that_a_spreadsheet_took_for_numbers(header, cells):
    found = entries(f'title,{header}\na,"{cells[0]}"\nb,"{cells[1]}"\n')
    assert ["spreadsheet" in entry.message for entry in found] == [True, True]


def test_comments_do_not_use_up_the_sample():
    assert read("# a remark\n" * 2 * LIMITS.sample_rows + f"references,id\n{OTHER},{A}\n") == [A]


def test_a_bare_id_and_a_prefixed_one_are_judged_alike():
    months = [f"{year:02}{month:02}" for year in range(6, 32) for month in (0, 1, 4, 12, 13)]
    ids = [f"{month}.{serial}" for month in months for serial in ("0000", "1234", "00000", "12345")]
    assert read("\n".join(ids)) == read("\n".join(f"arXiv:{each}" for each in ids))


def test_rows_without_an_id():
    assert read(f"title,arxiv\nfirst,\nsee {OTHER},-\nshort\nb,{A}\nc,#VALUE!\n") == [OUT, OUT, OUT, A, BAD]


def test_a_name_among_links_is_no_failure():
    assert read(f"title,link\na,arxiv.org/abs/{A}\nb,Unpublished\nc,{B}\n") == [A, OUT, B]


def test_a_pith_number_goes_before_an_arxiv_id():
    assert read(f"arxiv,Pith Number\n{A},{ID}\n{B},\n") == [ID, B]


def test_words_are_short_numbers_only_where_declared():
    short = ShortNumber("ABSTRACT")
    assert read("dsn7cwml\nabstract\npith:abstract\n") == [ShortNumber("DSN7CWML"), BAD, short]
    assert read("title,pith\na,abstract\n") == [short]
    assert read(f"id,url\nABCD2345,arxiv.org/abs/{A}\n") == [A]


def test_ranges_and_months_as_lines():
    text = "arxiv:2412\n1412.0009..1412.0010\narxiv:2413\n"
    assert read(text) == [Month("2412"), "1412.0009", "1412.0010", BAD]


@pytest.mark.parametrize("rest", ["..2412.00001", "..2501.00001", "..500", "-2412.00009", " to 2412.00009"])
def test_a_wrong_range_does_not_pass_for_its_first_paper(rest):
    assert BAD in read(f"{A}\narxiv:2412.00005{rest}\n")


def test_a_number_beside_an_id_makes_no_range():
    assert read(f"{A} - 2024\n2007 - arXiv:{B}\n{C}\n") == [A, B, C]


@pytest.mark.parametrize(
    ("header", "row", "last"), [("", "10.1000/1", A), ("doi,arxiv\n", "10.1000/1,", f",{A}")]
)
def test_the_first_id_may_come_after_the_sample(header, row, last):
    assert read(header + f"{row}\n" * 2 * LIMITS.sample_rows + last) == [OUT] * 2 * LIMITS.sample_rows + [A]


@pytest.mark.parametrize("column", ["Cited Paper", "cited_paper", "2"])
def test_column_by_name_or_position(column):
    assert read(f"A title\narxiv,Cited Paper\n{OTHER},{A}\n{OTHER},\n", column) == [A, OUT]


@pytest.mark.parametrize(
    ("text", "column", "message"),
    [
        (f"title,id\na,{A}\n", "arxiv", "no column 'arxiv'. Its columns are: title, id"),
        (f"a,{A}\n", "arxiv", "no header"),
        (f"from,to\n{A},{B}\n", None, "'from' and 'to' .* name different papers"),
        (f"title,text\na,see {A} there\n", None, "no ids .* title, text"),
        ("title,id\n", None, "no ids"),
        ("# nothing\n", None, "no ids"),
        ("", None, "no ids"),
        ("Access denied\nForbidden\n", None, "no ids"),
        ("10.1000/1\n10.1000/2\n", None, "no ids .* with no id: 2"),
    ],
)
def test_refusals(text, column, message):
    with pytest.raises(UsageError, match=message):
        read(text, column)


def test_a_long_line_costs_only_itself():
    found = entries(f"{A}\n{'x' * (LIMITS.row_chars + 1)}\n{B}\n")
    assert "longer than" in found[2].message
    assert found[2].where == f"{URL}:2"
    assert found[1] == NamedPaper(Seed(f"arxiv:{B}"), f"{URL}:3")


def test_thousands_of_authors_fit_in_a_cell():
    assert read(f'authors,id\n"{"Doe, J., " * 50_000}",{A}\n') == [A]


def test_a_quote_that_never_closes_swallows_nothing():
    assert read(f'id,title\n{A},"open\n' + f"{B},b\n" * 3000) == [A] + [B] * 3000


def test_a_quoted_cell_after_a_stray_quote():
    assert read(f'id,title\n{A},"open\n{B},b\n{C},"two\n{OTHER}"\n') == [A, B, C]


def test_an_id_that_an_unquoted_comma_pushed_aside_is_a_failure():
    assert read(f"title,arxiv\nOne, two and three,{A}\nb,{B}\nc,{C}\n") == [BAD, B, C]
