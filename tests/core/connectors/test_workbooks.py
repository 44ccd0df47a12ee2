import zipfile
from datetime import date, datetime
from decimal import Decimal

import pytest
import xlsxwriter
import xlwt


def workbook(box, corner=(0, 0), **sheets):
    with xlsxwriter.Workbook(box.root / "a.xlsx", {"default_date_format": "dd/mm/yy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(corner[0] + number, corner[1], row)


TABLE = [["id", "code", "price", "day"], [1, "007", 2.5, date(2026, 1, 2)], [2, "12", 1234.75, None]]
ROWS = [
    {"id": 1, "code": "007", "price": Decimal("2.5"), "day": "2026-01-02"},
    {"id": 2, "code": "12", "price": Decimal("1234.75"), "day": None},
]


@pytest.mark.parametrize("corner, above", [((0, 0), []), ((3, 2), []), ((1, 0), [["Sales"], []])])
def test_a_table_is_found_wherever_it_stands(box, corner, above):
    workbook(box, corner, Data=above + TABLE)
    assert box.read("a.xlsx") == ROWS
    assert box.read("a.xlsx", skip=corner[0] + len(above)) == ROWS


def test_late_text_errors_and_times_are_kept(box):
    rows = [["n", "when", "ratio"], *[[1, date(2026, 1, 2), 1]] * 500, ["late", datetime(2026, 1, 2, 3, 4, 5)]]
    with xlsxwriter.Workbook(box.root / "a.xlsx", {"default_date_format": "dd/mm/yy"}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)
        sheet.write_formula(501, 2, "=1/0", None, "#DIV/0!")
    assert box.read("a.xlsx")[-1] == {"n": "late", "when": "2026-01-02T03:04:05", "ratio": "#DIV/0!"}


def test_numbers_stored_as_text_stay_text_until_asked(box):
    workbook(box, Data=[["n"], ["1,5"], ["2,25"]])
    assert "numbers stored as text" in box.load("a.xlsx").notes[-1]
    assert box.read("a.xlsx", types={"n": "DECIMAL(5,2)"}) == [{"n": Decimal("1.5")}, {"n": Decimal("2.25")}]


def test_a_sheet_of_notes_is_not_taken_for_the_data(box):
    workbook(box, Notes=[["Read me"], ["first"]], Data=TABLE)
    assert "Set `sheet` to one of: Notes, Data" in box.load("a.xlsx").error
    assert "Did you mean 'Data'" in box.load("a.xlsx", sheet="Dta").error
    assert box.read("a.xlsx", sheet="data") == ROWS


def test_a_truncated_workbook_fails_with_its_cause(box):
    workbook(box, Data=TABLE)
    assert "a.xlsx is cut short" in box.load("a.xlsx", (box.root / "a.xlsx").read_bytes()[:-99]).error


def test_text_stays_text_and_no_value_is_rounded(box):
    texts = "'=1+1' AS formula, 'http://x.example' AS link, '<r><t>x</t></r>' AS markup, '_x0041_' || chr(1) AS escape, '12' AS digits"
    numbers = "0.30000000000000004::DOUBLE AS float, 12.50 AS price, 9007199254740993 AS long, TIMESTAMP '2026-01-02 03:04:05.000006' AS fine, DATE '1899-01-01' AS old"
    box.add("rows", f"SELECT {texts}, {numbers}, true AS flag, TIMESTAMP '2026-01-02 03:04:05.5' AS moment")
    box.export("out", "rows", {"path": "a.xlsx", "sheet": "Mine"})
    assert (
        box.succeed().nodes["out"].notes[1] == "Values of long, fine, old that Excel would change are written as text."
    )
    assert b"<f>" not in zipfile.ZipFile(box.root / "a.xlsx").read("xl/worksheets/sheet1.xml")
    assert box.read("a.xlsx", sheet="Mine", types={"long": "BIGINT"}) == box.rows("rows")


@pytest.mark.parametrize(
    "query, cause",
    [("FROM range(1048576)", "don't fit a sheet"), ("SELECT repeat('🍩', 20000) AS x", "at most 32,767 characters")],
)
def test_what_excel_cannot_hold_is_refused_and_the_old_file_stays(box, query, cause):
    old = box.file("a.xlsx", "old")
    box.add("rows", query)
    box.export("out", "rows", "a.xlsx")
    assert cause in box.run().nodes["out"].error
    assert old.read_text() == "old"


def formatted(box, format, *cells):
    with xlsxwriter.Workbook(box.root / "a.xlsx") as book:
        sheet = book.add_worksheet("Mine")
        sheet.write_row(2, 1, ["key", "v"])
        sheet.write_column(3, 1, ["k"] * len(cells))
        sheet.write_column(3, 2, cells, book.add_format({"num_format": format}))
    report = box.load("a.xlsx")
    return report.outputs["result"].columns[1].type, [row["v"] for row in box.rows("it")]


@pytest.mark.parametrize(
    "format, cells, type, read",
    [
        ("00000", [2139, 10001, 123456], "VARCHAR", ["02139", "10001", "123456"]),
        ("00000", [10001], "VARCHAR", ["10001"]),
        (r"000\-00\-0000", [12345678], "VARCHAR", ["012-34-5678"]),
        ("0.00", [2139], "BIGINT", [2139]),
        ("h:mm", [0.385416666666667, 0], "TIME", ["09:15:00", "00:00:00"]),
        ("h:mm", [0.5, 1.25, 2], "INTERVAL", ["12:00:00", "30:00:00", "48:00:00"]),
        ("[h]:mm:ss", [1.104166666666667, 0.25], "INTERVAL", ["26:30:00", "06:00:00"]),
    ],
)
def test_a_cell_is_what_its_format_makes_it(box, format, cells, type, read):
    assert formatted(box, format, *cells) == (type, read)


@pytest.mark.parametrize(
    "result, said", [("", "1 formula with no result, from B2"), (0, "never to have been computed"), (4, "Read a.xlsx")]
)
def test_formulas_that_were_never_computed_stop_the_node(box, result, said):
    with xlsxwriter.Workbook(box.root / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["n", "twice"])
        sheet.write_number(1, 0, 2)
        sheet.write_formula(1, 1, "=A2*2", None, result)
    assert result == 4 or said in box.load("a.xlsx").error
    assert said in box.load("a.xlsx", formulas="as_saved").notes[-1]


def test_a_sheet_loses_its_totals(box):
    workbook(box, Data=[["id", "share"], [1, 0.1], [2, 0.2], ["Total", 0.1 + 0.2]])
    assert box.read("a.xlsx") == [{"id": 1, "share": Decimal("0.1")}, {"id": 2, "share": Decimal("0.2")}]


def test_zip_headers_may_differ_in_their_times(box):
    workbook(box, Data=TABLE)
    content = bytearray((box.root / "a.xlsx").read_bytes())
    for part in zipfile.ZipFile(box.root / "a.xlsx").infolist():
        content[part.header_offset + 10] ^= 1
    assert box.read("a.xlsx", bytes(content)) == ROWS


def test_cells_that_were_typed_as_text_follow_the_settings_beside_real_ones(box):
    rows = [[950, date(2026, 1, 2)], ["1.200", "13/04/2026"], [1.234, None], ["2,50", None]]
    workbook(box, Data=[["n", "day"], *rows])
    read = box.read("a.xlsx", decimal=",", date_format="%d/%m/%Y")
    assert [row["n"] for row in read] == [950, 1200, Decimal("1.234"), Decimal("2.5")]
    assert [row["day"] for row in read] == ["2026-01-02", "2026-04-13", None, None]


@pytest.mark.parametrize("has_a_theme", [False, True])
def test_an_older_excels_file_is_read(box, has_a_theme):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Data")
    as_a_date = xlwt.easyxf(num_format_str="dd/mm/yy")
    for number, row in enumerate(TABLE):
        for position, cell in enumerate(row):
            sheet.write(number, position, cell, as_a_date if isinstance(cell, date) else xlwt.Style.default_style)
    book.save(box.root / "a.xls")
    # Since 2007, Excel has stored the theme near the file's end, as a zip.
    if has_a_theme:
        with zipfile.ZipFile(box.root / "a.xls", "a") as theme:
            theme.writestr("theme/theme1.xml", "<theme/>")
    assert box.read("a.xls") == ROWS


@pytest.mark.parametrize("formats", [("[$€-407]0.00", "[$$-409]0.00"), ('0.00" Dr"', '0.00" Cr"')])
@pytest.mark.parametrize("in_one_column", [False, True])
def test_a_column_may_not_lose_signs_that_differ(box, formats, in_one_column):
    with xlsxwriter.Workbook(box.root / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 1, ["a", "b"])
        for row, column in ((1, 1), (1, 2), (2, 1), (2, 2)):
            sheet.write(
                row, column, 2.5, book.add_format({"num_format": formats[(row if in_one_column else column) - 1]})
            )
    error = box.load("a.xlsx").error
    assert "Column a of a.xlsx shows" in error if in_one_column else error is None
    assert len(box.read("a.xlsx", types={"a": "DOUBLE", "b": "DOUBLE"})) == 2


def with_formulas(box, rows):
    """A pair is a formula and its result."""
    with xlsxwriter.Workbook(box.root / "a.xlsx") as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([["name", "amount", "other"], *rows]):
            for column, cell in enumerate(row):
                if isinstance(cell, tuple):
                    sheet.write_formula(number, column, cell[0], None, cell[1])
                else:
                    sheet.write(number, column, cell)


@pytest.mark.parametrize(
    "rows",
    [
        [["a", 10], ["b", 20], ["c", 5], ["December", ("=SUM(B2:B4)", 35)]],
        [["a", 10], ["b", 20], ["East Average", ("=SUBTOTAL(1,B2:B3)", 15)], ["c", 5]],
        [
            ["a", 10],
            ["b", 20],
            [None, ("=SUM(B$2:B3)", 30)],
            ["c", 5],
            [None, ("=SUM(B5:B5)", 5)],
            ["Total", ("=B4+B6", 35)],
        ],
    ],
)
def test_a_row_that_sums_its_own_column_is_no_record(box, rows):
    with_formulas(box, rows)
    assert "has a formula that sums up its own column" in box.load("a.xlsx").error
    assert [row["amount"] for row in box.read("a.xlsx", totals="leave_out")] == [10, 20, 5]
    assert len(box.read("a.xlsx", totals="keep")) == len(rows)


def test_a_running_sum_is_data_and_a_plain_total_needs_no_setting(box):
    rows = [["a", 10, ("=SUM(B$2:B2)", 10)], ["b", 20, ("=SUM(B$2:B3)", 30)], ["Total", ("=SUM(B2:B3)", 30)]]
    with_formulas(box, rows)
    assert [row["other"] for row in box.read("a.xlsx")] == [10, 30]


def test_a_merged_cell_names_each_of_its_rows_and_a_merged_amount_counts_once(box):
    with xlsxwriter.Workbook(box.root / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(1, 1, ["year", "rep", "region", "freight"])
        sheet.write_column(2, 2, ["a", "b", "c"])
        for column, value in ((1, 2026), (3, "East"), (4, 9)):
            sheet.merge_range(2, column, 3, column, "", book.add_format())
            sheet.write(2, column, value)
    rows = [tuple(row.values()) for row in box.read("a.xlsx")]
    assert rows == [(2026, "a", "East", 9), (2026, "b", "East", None), (None, "c", None, None)]
