"""Excel files, against openpyxl, XlsxWriter and pandas."""

import datetime
import zipfile

import openpyxl
import pandas
import pytest
import xlsxwriter
from openpyxl.utils.datetime import CALENDAR_MAC_1904

ASK = ["--prompt", "{text}", "--labels", "a,b"]
HEADER = ["text", "count", "share", "flag", "day", "moment"]
ROWS = [
    ["007", 12, 0.1, True, datetime.date(2024, 2, 29), datetime.datetime(1999, 12, 31, 23, 59, 58)],
    [' <é> & "日本"\n🙂 ', -3, 1e-7, False, datetime.date(1904, 3, 1), datetime.datetime(2031, 1, 2, 3, 4, 5)],
    ["TRUE", 2**40, 2.5e20, None, None, None],
]


def by_openpyxl(path, epoch=None, rows=(HEADER, *ROWS)):
    book = openpyxl.Workbook()
    book.epoch = epoch or book.epoch
    for row in rows:
        book.active.append(row)
    book.save(path)


def by_xlsxwriter(path, **options):
    with xlsxwriter.Workbook(path, options | {"default_date_format": "yyyy-mm-dd hh:mm:ss"}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([HEADER, *ROWS]):
            sheet.write_row(number, 0, row)


WRITERS = {
    "openpyxl": by_openpyxl,
    "openpyxl, 1904": lambda path: by_openpyxl(path, CALENDAR_MAC_1904),
    "XlsxWriter": by_xlsxwriter,
    "XlsxWriter, inline strings and 1904": lambda path: by_xlsxwriter(path, constant_memory=True, date_1904=True),
    "pandas": lambda path: pandas.DataFrame(ROWS, columns=HEADER).to_excel(path, index=False),
}


@pytest.mark.sanitize
@pytest.mark.parametrize("writer", WRITERS)
def test_a_workbook_reads_as_pandas_reads_it(shop, writer):
    WRITERS[writer](shop / "in.xlsx")
    shop.run("in.xlsx", "out.jsonl", *ASK)
    expected = pandas.read_excel(shop / "in.xlsx", dtype=object).to_dict("records")
    for ours, theirs in zip(shop.read("out.jsonl"), expected, strict=True):
        for name, value in theirs.items():
            if isinstance(value, datetime.datetime):
                assert datetime.datetime.fromisoformat(ours[name]) == value
            else:
                assert ours.get(name) == (None if pandas.isna(value) else value), name


def test_titles_formulas_and_rich_text(shop):
    with xlsxwriter.Workbook(shop / "in.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.merge_range("B2:D2", "Tickets for March")
        sheet.write_row("B4", ["id", "text"])
        sheet.write_formula("C5", '="a"&"b"', value="ab")
        sheet.write_rich_string("C7", "so ", book.add_format({"bold": True}), "bad")
        sheet.write_string("C8", "_x0041_\x01")
    shop.run("in.xlsx", "out.jsonl", *ASK)
    assert [row["text"] for row in shop.read("out.jsonl")] == ["ab", "so bad", "_x0041_\x01"]


def test_a_formula_without_a_stored_value_is_not_taken_for_an_empty_cell(shop):
    by_openpyxl(shop / "in.xlsx", rows=[["id", "text"], [1, '="a"&"b"']])
    assert "formulas of in.xlsx have no stored value" in shop.run("in.xlsx", "out.jsonl", *ASK, code=3)
    assert "no value" in shop.read("out.jsonl")[0]["error"]


def test_one_of_several_sheets_must_be_named(shop):
    with pandas.ExcelWriter(shop / "in.xlsx") as book:
        for name in ("March", "April"):
            pandas.DataFrame({"text": [name]}).to_excel(book, sheet_name=name, index=False)
    for flags in ([], ["--sheet=May"]):
        process = shop.start("in.xlsx", "out.jsonl", *ASK, *flags)
        log = process.communicate()[1]
        assert process.returncode != 0 and "March" in log and "April" in log
    shop.run("in.xlsx", "out.jsonl", *ASK, "--sheet=April")
    assert shop.read("out.jsonl")[0]["text"] == "April"


@pytest.mark.sanitize
def test_our_workbook_holds_text_as_text_and_no_formula(shop):
    texts = ["=1+1", "007", "+SUM(A1)", " <é> & 🙂\n", "12345678901234567890"]
    shop.write_lines("in.jsonl", ({"text": text, "n": 1.5, "ok": True} for text in texts))
    shop.run("in.jsonl", "out.xlsx", "--prompt={text}", '--labels=["=a", "=bbbbbb"]')
    header, *rows = openpyxl.load_workbook(shop / "out.xlsx").active.iter_rows()
    assert [cell.value for cell in header] == ["text", "n", "ok", "output", "finish_reason", "error", "confidence"]
    assert [[cell.value for cell in row[:4]] for row in rows] == [[text, 1.5, True, "=a"] for text in texts]
    assert [cell.data_type for cell in rows[0][:4]] == list("snbs")
    shop.run("out.xlsx", "again.jsonl", *ASK)
    assert [row["text"] for row in shop.read("again.jsonl")] == texts


def test_excels_limits_are_met_before_any_work(shop):
    shop.write_lines("in.csv", ["text,note", "a," + "x" * 32_767])
    shop.run("in.csv", "fits.xlsx", *ASK)
    for lines, limit in [(["text,note", "a," + "🙂" * 16_384], "32,767"), (["text", *"a" * 1_048_576], "1,048,576")]:
        shop.write_lines("in.csv", lines)
        log = shop.run("in.csv", "out.xlsx", *ASK, code=1)
        assert limit in log and "Loaded" not in log


def test_a_zip_that_unpacks_past_the_limit_is_refused(shop):
    by_openpyxl(shop / "plain.xlsx")
    with zipfile.ZipFile(shop / "plain.xlsx") as plain, zipfile.ZipFile(shop / "in.xlsx", "w") as bomb:
        for name in plain.namelist():
            with bomb.open(name, "w", force_zip64=True) as part:
                part.write(plain.read(name))
        entry = bomb.getinfo("xl/worksheets/sheet1.xml")
        entry.file_size = 1 << 40
        bomb.fp.seek(entry.header_offset)
        bomb.fp.write(entry.FileHeader(zip64=True))
    assert "unpacks to more than the limit" in shop.run("in.xlsx", "out.csv", *ASK, code=1)
