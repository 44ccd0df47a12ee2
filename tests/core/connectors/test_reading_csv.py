import csv
import gzip
import io
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from querylane_tui.core.connectors.formats.tables import SheetTable

PLAIN = "sku,shop,price,sold\n7,Crêpe ½ €,2150.75,2026-11-30\n8,Peña,-3.10,2026-02-03\n"
ROWS = [
    {"sku": 7, "shop": "Crêpe ½ €", "price": Decimal("2150.75"), "sold": "2026-11-30"},
    {"sku": 8, "shop": "Peña", "price": Decimal("-3.10"), "sold": "2026-02-03"},
]
HEAD, FIRST, SECOND = PLAIN.splitlines()
FORMS = {
    "bom": PLAIN.encode("utf-8-sig"),
    "cp1252": PLAIN.encode("cp1252"),
    "utf-16": PLAIN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "old mac": PLAIN.replace("\n", "\r"),
    "mixed line ends": f"{HEAD}\r\n{FIRST}\n{SECOND}\r\n",
    "other mixed line ends": f"{HEAD}\n{FIRST}\r\n{SECOND}\n",
    "no last line end": PLAIN.rstrip(),
    "bars": PLAIN.replace(",", "|"),
    "spaces after commas": PLAIN.replace(",", ", "),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in PLAIN.splitlines()),
    "trailing delimiters": PLAIN.replace("\n", ",\n"),
    "trailing delimiters below the header": f"{HEAD}\n{FIRST},\n{SECOND},\n",
    "blank lines": f"\n{HEAD}\n\n{FIRST}\n   \n,,,\n{SECOND}\n\n",
    "title": "Sales for November\n" + PLAIN,
    "details": "Report:,Sales\nMade:,2026-12-01\n\n" + PLAIN,
    "comment": "# made by a tool, version 2\n" + PLAIN,
    "excel's hint": "sep=;\n" + PLAIN.replace(",", ";"),
    "padded names": PLAIN.replace("sku,shop", " sku ,shop "),
    "german": "sku;shop;price;sold\n7;Crêpe ½ €;2.150,75;30.11.2026\n8;Peña;-3,10;03.02.2026\n",
    "french": "sku;shop;price;sold\n7;Crêpe ½ €;2\u202f150,75;30/11/2026\n8;Peña;−3,10;03/02/2026\n",
    "accountant": 'sku,shop,price,sold\n7,Crêpe ½ €,"2,150.75","Nov 30, 2026"\n8,Peña,(3.10),"February 3, 2026"\n',
    "erp": "sku,shop,price,sold\n 7,Crêpe ½ €,2'150.75,30-NOV-2026\n 8,Peña,3.10-,03-FEB-2026\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_an_ordinary_file_reads_like_its_clean_twin(box, form):
    assert box.read("sales.csv", FORMS[form]) == ROWS


@pytest.mark.parametrize(
    "values, type, last",
    [
        (["1", "-20"], "BIGINT", -20),
        (["1", "9223372036854775807"], "BIGINT", 2**63 - 1),
        (["1", "9223372036854775808"], "HUGEINT", 2**63),
        (["1", "1" * 39], "VARCHAR", "1" * 39),
        (["1", "2.675"], "DECIMAL(18,3)", Decimal("2.675")),
        (["1.5", "12345678901234567890.12"], "DECIMAL(38,2)", Decimal("12345678901234567890.12")),
        (["1.5", "0.30000000000000004"], "DOUBLE", Decimal("0.30000000000000004")),
        (["1.5", "0.1234567890123456789012"], "DECIMAL(38,22)", Decimal("0.1234567890123456789012")),
        (["1.5", "1e-07"], "DOUBLE", Decimal("1e-07")),
        (["1.5", "1e+999"], "VARCHAR", "1e+999"),
        (["1.5", "NaN"], "DOUBLE", "NaN"),
        (["1", "0042"], "VARCHAR", "0042"),
        (["1", "3E4"], "VARCHAR", "3E4"),
        (["1", "+4712345678"], "VARCHAR", "+4712345678"),
        (["1", "555 123 456"], "VARCHAR", "555 123 456"),
        (["192.168.100.200", "192.168.100.201"], "VARCHAR", "192.168.100.201"),
        (["", "5"], "BIGINT", 5),
        (["true", "FALSE"], "BOOLEAN", False),
        (["T", "F"], "VARCHAR", "F"),
        (["2026-01-31", "2026-02-30"], "VARCHAR", "2026-02-30"),
        (["2026-01-31", "2026-02-01 10:30"], "TIMESTAMP", "2026-02-01T10:30:00"),
        (["2026-01-31", "2026-02-01T10:30:00.123456789"], "TIMESTAMP_NS", "2026-02-01T10:30:00.123456789"),
        (["2026-01-31T00:00:00", "2026-02-01T10:30:00Z"], "VARCHAR", "2026-02-01T10:30:00Z"),
        (["01/02/2026", "13/02/2026"], "DATE", "2026-02-13"),
        (["01/02/2026", "2/13/2026 1:05 PM"], "TIMESTAMP", "2026-02-13T13:05:00"),
        (["13/02/2026", "02/13/2026"], "VARCHAR", "02/13/2026"),
    ],
)
def test_a_column_gets_a_type_only_if_its_last_value_survives_it(box, values, type, last):
    report = box.load("a.csv", "key,v\n" + f"k,{values[0]}\n" * 300 + f"k,{values[1]}\n")
    assert (report.outputs["result"].columns[1].type, box.rows("it")[-1]["v"]) == (type, last)


@pytest.mark.parametrize(
    "content, cause, setting, value",
    [
        ("k,v\na,03/04/2026\n", "`date_format`", {"date_format": "%m/%d/%Y"}, "2026-03-04"),
        ("k,v\na,01/12/26\n", "`date_format`", {"date_format": "%d/%m/%y"}, "2026-12-01"),
        ("k;v\na;1.234\n", "`decimal`", {"decimal": ","}, 1234),
        ('k,v\na,"1,234"\n', "`decimal`", {"decimal": ","}, Decimal("1.234")),
        ("People\nk,v\na,b\nc,d\n", "a.csv:2: This row has 2 values", {"skip": 1}, "b"),
        (
            b"k,v\n" + "a,ā\n".encode() + b"b,\xff\n" * 1 + b"c,\x81\n",
            "`encoding`",
            {"encoding": "latin-1"},
            "Ä\x81",
        ),
    ],
)
def test_an_ambiguous_file_names_the_setting_that_settles_it(box, content, cause, setting, value):
    assert cause in box.load("a.csv", content).error
    assert box.read("a.csv", **setting)[0]["v"] == value


def test_other_columns_settle_a_convention(box):
    assert box.read("a.csv", "a;b;c;d\n1.234;0,5;01/02/2026;30/01/2026\n12;;;\n")[0] == {
        "a": 1234,
        "b": Decimal("0.5"),
        "c": "2026-02-01",
        "d": "2026-01-30",
    }


def test_a_first_row_of_data_is_not_taken_for_a_header(box):
    assert "`header`" in box.load("a.csv", "x,1\ny,2\n").error
    assert box.read("a.csv", header=False) == [{"column1": "x", "column2": 1}, {"column1": "y", "column2": 2}]


def test_the_log_says_how_a_file_was_read_and_why_a_column_stayed_text(box):
    report = box.load("a.csv", "Title;\n;\nk;v\né;1\nb;2\nc;3\n;\nd;n/a\n".encode("cp1252"))
    assert report.messages == []
    assert report.notes == [
        "Read a.csv as Windows-1252 text with semicolons.",
        "Skipped 2 rows above the table in a.csv.",
        "Left out 1 empty row.",
        "Column v stayed text because of 'n/a'. If that means no value, list it in `null`.",
    ]
    assert [row["v"] for row in box.read("a.csv", null=["n/a"])] == [1, 2, 3, None]


def test_declared_types_are_applied_but_never_round(box):
    box.file("a.csv", "zip,n,code\n1234,2.50,007\n")
    assert box.read("a.csv", types={"zip": "VARCHAR", "n": "DOUBLE", "code": "INTEGER"}) == [
        {"zip": "1234", "n": Decimal("2.5"), "code": 7}
    ]
    assert "Column n has '2.50', which INTEGER can't hold" in box.load("a.csv", types={"n": "INTEGER"}).error
    assert "Did you mean 'zip'" in box.load("a.csv", types={"zp": "INTEGER"}).error
    assert "isn't a DuckDB type" in box.load("a.csv", types={"n": "INT) FROM x --"}).error


def test_columns_keep_their_values_under_any_names(box):
    assert box.read("a.csv", 'id,ID,,"a""b",c0\n1,2,3,4,5\n') == [{"id": 1, "ID_2": 2, "column3": 3, 'a"b': 4, "c0": 5}]


def test_short_rows_are_filled_but_a_cut_off_one_is_an_error(box):
    assert box.read("a.csv", "a,b,c\n1,x\n2,y,z\n")[0] == {"a": 1, "b": "x", "c": None}
    assert box.load("a.csv", "a,b,c\n1,x,z\n2,y").error.endswith(
        "a.csv:3: The file ends in the middle of this row. If it is whole, end the line."
    )


@pytest.mark.parametrize(
    "name, content, cause",
    [
        ("a.csv", "\n", "a.csv is empty"),
        ("a.csv", 'a,b\n1,x\n2,"open\n3,y\n', "a.csv:3: A quote is never closed"),
        ("a.csv", 'a,b\n"two\nlines",1\nx,2,3\n', "a.csv:4: This row has 3 values"),
        ("a.csv", "<!DOCTYPE html>\n<p>Sign in</p>", "isn't delimited text"),
        ("a.csv.gz", gzip.compress(PLAIN.encode(), mtime=0)[:-9], "cut short"),
        ("a.parquet", b"PAR1 and no more", "a.parquet"),
        ("a.bin", PLAIN, "Set `format`"),
    ],
)
def test_a_broken_file_fails_with_its_cause_and_leaves_the_published_result(box, name, content, cause):
    box.read("good.csv", PLAIN)
    assert cause in box.load(name, content).error
    assert box.rows("it") == ROWS


def test_a_glob_joins_files_saved_in_different_ways(box):
    box.file("in/1.csv", PLAIN)
    box.file("in/2.csv.gz", gzip.compress(FORMS["german"].encode("cp1252")))
    box.file("in/3.csv", "SKU,extra\n9,x\n")
    rows = box.read("in/*.csv*")
    assert rows == [row | {"extra": None} for row in ROWS * 2] + [dict.fromkeys(ROWS[0]) | {"sku": 9, "extra": "x"}]


def test_files_that_disagree_on_a_type_keep_their_text(box):
    box.file("in/1.csv", "k;v\na;1,50\n")
    box.file("in/2.csv", "k,v\nb,none\n")
    assert [row["v"] for row in box.read("in/*.csv")] == ["1,50", "none"]


def test_a_name_with_brackets_is_that_file(box):
    box.file("a1.csv", "x\n1\n")
    assert box.read("a[1].csv", "x\n2\n") == [{"x": 2}]


def test_a_cell_of_several_megabytes_is_read(box):
    assert len(box.read("a.csv", "k,v\n1," + "x" * 3_000_000 + "\n")[0]["v"]) == 3_000_000


def test_a_file_that_changes_during_the_read_fails_the_node(box, monkeypatch):
    select = SheetTable.select
    monkeypatch.setattr(SheetTable, "select", lambda table: (box.file("a.csv", "x\n1\n2.6\n"), select(table))[1])
    assert "changed while it was being read" in box.load("a.csv", "x\n1\n").error


@settings(max_examples=40)
@given(
    st.lists(st.text("ab ,;\"'\n\r\t\\é#", max_size=5), min_size=1, max_size=5),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
)
def test_any_text_comes_back_as_it_was_written(box, texts, delimiter, line_end):
    rows = [["number", "text", "last"], *([str(n), f"x{text}", text or "y"] for n, text in enumerate(texts))]
    content = io.StringIO()
    csv.writer(content, delimiter=delimiter, lineterminator="\r\n").writerows(rows)
    read = box.read("a.csv", content.getvalue().removesuffix("\r\n") + line_end)
    assert [[str(value) for value in row.values()] for row in read] == rows[1:]


@pytest.mark.parametrize(
    "content, expected",
    [
        ('id, note\n1, "a, b"\n', {"id": 1, "note": "a, b"}),
        (",score\nAnn,NA\nBob,5\nCy,6\n", {"column1": "Ann", "score": "NA"}),
        ("id;ip\n1;10.100.200.101\n2;192.168.178.100\n", {"id": 1, "ip": "10.100.200.101"}),
        ('id\ttitle\n1\t"Hello" world\n2\tfoo\n', {"id": 1, "title": '"Hello" world'}),
        ('id,ids,price\n1,"1,2",2.5\n', {"id": 1, "ids": "1,2", "price": Decimal("2.5")}),
    ],
)
def test_what_only_looks_like_a_title_or_a_number_is_kept(box, content, expected):
    assert box.read("a.csv", content)[0] == expected


@pytest.mark.parametrize(
    "content, settings, cause",
    [
        ("name,n\nAnn,1\nBob,2\n\nname,n,extra\nCy,3,4\nDi,4,5\nEd,5,6\n", {}, "a.csv:5: Another table"),
        ("price;lat\n2,50;48.137\n3,10;52.520\n", {}, "`decimal`"),
        ('id,sizes\n1,"1,2"\n2,5\n', {}, "`decimal`"),
        ("k,t\na,2024-01-01 10:30:00\nb,2024-01-01T10:30:00+02:00\n", {"types": {"t": "DATE"}}, "can't hold unchanged"),
        ("k,t\na,007\nb,9007199254740993\n", {"types": {"t": "DOUBLE"}}, "can't hold unchanged"),
    ],
)
def test_a_doubtful_reading_is_refused(box, content, settings, cause):
    assert cause in box.load("a.csv", content, **settings).error


def test_a_setting_that_would_be_ignored_is_refused(box):
    box.add("it", template="read_file", params={"path": {"path": "a.json", "null": ["NA"]}})
    assert "'null' has no effect on a json file" in box.problems()[0]


@pytest.mark.parametrize("inside", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("above", ["", "Report\n\n"])
def test_a_line_break_in_the_first_row_need_not_be_the_files_own(box, inside, end, above):
    above = above.replace("\n", end)
    rows = box.read("a.csv", f'{above}id,"Net{inside}amount"{end}1,5{end}2,6{end}')
    assert [list(row.values()) for row in rows] == [[1, 5], [2, 6]]
    rows = box.read("a.csv", f'1,"two{inside}lines"{end}2,one{end}', header=False)
    assert [list(row.values()) for row in rows] == [[1, f"two{inside}lines"], [2, "one"]]
