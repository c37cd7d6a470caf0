import io

import openpyxl
import pytest
import xlwt
from odf.opendocument import OpenDocumentSpreadsheet
from odf.table import Table, TableCell, TableRow
from odf.text import A as Anchor
from odf.text import P

from mirror_spider.errors import UsageError
from mirror_spider.limits import MIB
from tests.lists.reading import BAD, OUT, URL, A, B, C, brief, entries, read, rows

SHEETS = {
    "Notes": [["Kept by the library"], ["Draft"]],
    "Empty": [],
    "2024": [
        [],
        ["", "Title", "arXiv", "Year"],
        ["", "a", 2401.1, 2024],
        ["", "b", 704.001],
        ["", "c", 1412.69801],
    ],
    "Figures": [["run", "score"], ["a", 1411.7031]],
    "Old": [["doi", "link"], ["10.1000/1"], ["", f"https://arxiv.org/abs/{C}"]],
}


def saved(book):
    file = io.BytesIO()
    book.save(file)
    return file.getvalue()


def xlsx(sheets):
    book = openpyxl.Workbook()
    for name, table in sheets.items():
        sheet = book.create_sheet(name)
        for row in table:
            sheet.append(row)
    return saved(book)


def xls(sheets):
    book = xlwt.Workbook()
    for name, table in sheets.items():
        sheet = book.add_sheet(name)
        for down, row in enumerate(table):
            for across, value in enumerate(row):
                sheet.write(down, across, value)
    return saved(book)


def ods(sheets):
    book = OpenDocumentSpreadsheet()
    for name, table in sheets.items():
        book.spreadsheet.addElement(sheet := Table(name=name))
        for row in table:
            sheet.addElement(cells := TableRow())
            for value in row or [""]:
                kind, field = ("string", "stringvalue") if isinstance(value, str) else ("float", "value")
                cells.addElement(TableCell(valuetype=kind, **{field: value}) if value else TableCell())
    return saved(book)


@pytest.mark.parametrize("write", [xlsx, ods])
def test_every_sheet_is_read_and_numbers_get_their_zeros_back(write):
    found = rows(write(SHEETS))
    assert brief(row.entries[0] for row in found) == ["2401.10000", B, BAD, OUT, C]
    assert (found[0].where, found[0].cells[-3:]) == (f"{URL}[2024]:3", ["a", "2401.1", "2024"])


def test_rows_of_an_xls_that_show_no_id_fail_since_they_may_have_links():
    found = entries(xls(SHEETS))
    assert brief(found) == [BAD, BAD, "2401.10000", B, BAD, BAD, BAD, BAD, C]
    assert "Save the file as .xlsx" in found[-2].message
    assert read(xls({"Papers": [["Title", "arXiv"], ["a", 2401.1]]})) == ["2401.10000"]
    with pytest.raises(UsageError, match=r"Save the file as \.xlsx"):
        read(xls({"Papers": [["Title", "Link"], ["a", "pdf"]]}))


def test_a_column_that_only_one_sheet_has():
    assert read(xlsx(SHEETS), "link") == [OUT, C]
    with pytest.raises(UsageError, match="no column 'other'"):
        read(xlsx(SHEETS), "other")


def test_a_small_file_that_would_fill_the_memory():
    book = openpyxl.Workbook()
    book.active["A1"], book.active["Z1048576"] = B, "x"
    with pytest.raises(UsageError, match="too much memory"):
        entries(saved(book), workbook_memory=500 * MIB)


def test_a_sheet_of_prices_is_no_list():
    sheets = {"Budget": [["item", "EUR"], ["a", 1204.25], ["b", 1310.5]], "Papers": [[1512.0338], [2401.1]]}
    assert read(xlsx(sheets)) == ["1512.03380", "2401.10000"]


def test_links_behind_cells():
    book = openpyxl.Workbook()
    sheet = book.active
    sheet["B1"], sheet["B2"], sheet["B3"], sheet["B4"] = "Title", "An extension [2] # 1", "Book", C
    sheet["B2"].hyperlink = sheet["B4"].hyperlink = f"https://arxiv.org/abs/{B}"
    sheet["B3"].hyperlink = "https://example.org/"
    sheet["B5"] = f'=HYPERLINK("https://arxiv.org/pdf/{A}.pdf", "pdf")'
    assert read(saved(book)) == [B, OUT, C, A]


def test_links_behind_the_cells_of_an_ods():
    def cell(text, link=None, **options):
        paragraph = P(text=None if link else text)
        if link:
            paragraph.addElement(Anchor(href=link, text=text))
        (made := TableCell(valuetype="string", **options)).addElement(paragraph)
        return made

    book = OpenDocumentSpreadsheet()
    book.spreadsheet.addElement(sheet := Table(name="Papers"))
    sheet.addElement(blank := TableRow(numberrowsrepeated=3))
    blank.addElement(TableCell(numbercolumnsrepeated=1024))
    for content in [
        cell("Title"),
        cell("One", f"https://arxiv.org/abs/{B}"),
        cell("Book", "https://example.org/"),
        cell(C, f"https://arxiv.org/abs/{B}"),
        cell("pdf", formula=f'of:=HYPERLINK("https://arxiv.org/pdf/{A}.pdf";"pdf")'),
    ]:
        sheet.addElement(row := TableRow())
        row.addElement(TableCell(numbercolumnsrepeated=2))
        row.addElement(content)
    assert read(saved(book)) == [B, OUT, C, A]
