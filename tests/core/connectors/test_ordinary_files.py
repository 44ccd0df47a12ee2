"""Files as banks, shops and spreadsheets write them: each is read right, or asks and names a setting that works."""

import re
import zipfile
from datetime import date
from decimal import Decimal

import pytest

TABLE = "id,amount\n1,4.50\n2,100.00\n"
ROWS = [{"id": 1, "amount": Decimal("4.5")}, {"id": 2, "amount": 100}]
NOTES = "".join(f"Note {n}, which says little\n" for n in range(30))
PLAIN_ROWS = "".join(f"{n},Smith and sons\n" for n in range(300))


def values(box, *cells, name="v", delimiter=",", **settings):
    """The type and the values of a column."""
    report = box.load(
        "a.csv", "".join(f"{n}{delimiter}{cell}\n" for n, cell in [("k", name), *enumerate(cells)]), **settings
    )
    assert report.error is None, report.error
    return report.outputs["result"].columns[1].type, [row[name] for row in box.rows("it")]


@pytest.mark.parametrize(
    "encoding, names",
    [
        ("cp1251", ["Москва", "Казань"]),
        ("koi8_r", ["Москва", "Казань", "Омск"]),
        ("cp1250", ["Łódź", "Świętochłowice", "Żyrardów"]),
        ("cp1250", ["Dvořák", "Příbram", "Děčín"]),
        ("cp1253", ["Αθήνα", "Πάτρα"]),
        ("gbk", ["北京", "支付宝", "金额"]),
        ("cp932", ["東京", "さくら", "カード"]),
    ],
)
@pytest.mark.parametrize("others", ["", PLAIN_ROWS], ids=["alone", "among plain rows"])
def test_another_encoding_is_named_and_never_garbled(box, encoding, names, others):
    content = "id,name\n" + others + "".join(f"1,{name}\n" for name in names)
    likely = re.search(r'Set `encoding` to "(.+?)"', box.load("a.csv", content.encode(encoding)).error)[1]
    assert [row["name"] for row in box.read("a.csv", encoding=likely)][-len(names) :] == names


@pytest.mark.parametrize(
    "word", ["Muñoz", "Crêpe", "Tromsø", "à", "£5 ©", "Straße", "São João", "DÉPÔT ÉPARGNE", "ÆRØ ØSTERÅ Škoda", "it’s"]
)
@pytest.mark.parametrize("others", ["", PLAIN_ROWS * 250], ids=["alone", "far down"])
def test_a_western_file_is_read(box, word, others):
    box.load("a.csv", f"id,name\n{others}-1,{word}\n".encode("cp1252"))
    box.add("last", "-- @input it\nSELECT name FROM {{ it }} WHERE id = -1")
    box.succeed("last")
    assert box.rows("last") == [{"name": word}]


@pytest.mark.parametrize(
    "content",
    [
        'Account:,Main 000-1\nAvailable,"1,250.00"\n\nHistory\n' + TABLE,
        "A line\n" * 700 + TABLE,
        NOTES + TABLE.replace(",", ";").replace(".", ","),
        TABLE + "Total,104.50\n",
        TABLE + "GRAND TOTAL:,104.5\n,\n\n",
        "Report\n" + TABLE + '"Summe","104.50"',
        TABLE + "Account Total,104.50\n",
    ],
    ids=[
        "account lines",
        "long preamble",
        "prose",
        "total",
        "total and empty rows",
        "title and total",
        "account total",
    ],
)
def test_what_stands_around_the_table_is_left_out(box, content):
    assert box.read("a.csv", content) == ROWS


def test_facts_above_a_wider_table_are_left_out_and_a_quiet_day_keeps_its_header(box):
    header = "day,text,in,out\n"
    assert len(box.read("a.csv", f"Account,Main\nOpening,10\nClosing,20\n\n{header}2026-01-01,x,1,2\n")) == 1
    report = box.load("a.csv", f"Transactions of account 1\n{header}")
    assert [column.name for column in report.outputs["result"].columns] == ["day", "text", "in", "out"]


@pytest.mark.parametrize(
    "content, asks, settings, rows",
    [
        ("Account,Main\n\n" + TABLE, "`skip` to 2", {"skip": 2}, 2),
        ("Account,12345678,GBP\nDate,Text,Amount\n2026-01-01,Tea,-3.50\n", "`skip` to 1", {"skip": 1}, 1),
        ("Text,,Sum\nIn,,5\nOut,,4\n\nDate,Text,Amount,Left\n2026-01-01,Tea,-3.50,1\n", "`skip` to 4", {"skip": 4}, 1),
        ('id,sizes\n1,"8,10"\n2,"10,12"\n', "`decimal`", {"types": {"sizes": "VARCHAR"}}, 2),
        ("17,4.5,2026-03-01\n", "`header`", {"header": False}, 1),
        ("20260301,a,-,2.5,x\n20260302,b,7,3.5,8\n20260303,c,8,1.5,9\n", "`header`", {"header": False}, 3),
        ("id\tamount\n1\t-450.000\n2\t-990\n", "`decimal`", {"decimal": ","}, 2),
        ('id,amount\n1,"1.200 €"\n', "`decimal`", {"decimal": ","}, 1),
        ('id,pair\n1,"10,11"\n2,"12,15"\n', "`decimal`", {"types": {"pair": "VARCHAR"}}, 2),
    ],
)
def test_a_doubtful_file_asks(box, content, asks, settings, rows):
    assert asks in box.load("a.csv", content).error
    assert len(box.read("a.csv", **settings)) == rows


def test_one_column_may_hold_a_delimiter(box):
    assert box.read("a.csv", "tag\nred\nblue;green\n") == [{"tag": "red"}, {"tag": "blue;green"}]


@pytest.mark.parametrize(
    "rows, settings, said",
    [
        ("a,5\nb,7\nTotal,12\n", {"totals": "keep"}, ""),
        ("a,5\nb,7\nTotal,13\n", {"totals": "keep"}, ""),
        ("a,1\nb,2\nTotal Energies,3\n", {}, "was kept"),
        ("1,Alien,1979\n2,Heat,1995\n3,Total Recall,1990\n", {}, "was kept"),
        ("1,Shell,5\n2,BP,9\n3,Total,7\n", {}, "was kept"),
        ("2026-01-01,Tesco,12.50\n2026-01-02,Aldi,7.50\n2026-01-03,TOTAL WINE,20.00\n", {}, "was kept"),
        ("a,5\nb,7\nShell,12\n", {}, ""),
    ],
)
def test_a_row_that_is_no_total_stays(box, rows, settings, said):
    header = "key,name,n\n" if rows.count(",") == 6 else "name,n\n"
    report = box.load("a.csv", header + rows, **settings)
    assert report.outputs["result"].rows == 3 and said in report.notes[-1]


@pytest.mark.parametrize(
    "rows",
    [
        "a,10\nb,20\nGesamtergebnis,30",
        "a,10\nb,20\nTotal for account 12345 Checking,30",
        "a,10\nb,20\nTotal sales,30",
        "a,12:00\nb,18:30\nTotal,30:30",
    ],
)
def test_totals_under_other_labels(box, rows):
    assert len(box.read("a.csv", f"name,n\n{rows}\n")) == 2


def test_each_file_of_a_glob_loses_its_own_totals_and_says_so(box):
    box.file("in/1.csv", 'k,v\na,"$1,000.50"\nb,($0.50)\nTotal,"$1,000.00"\n')
    box.file("in/2.csv", "k;v\nc;$2,50\nd;$3,00\nTotal;$5,50\nMade by a program\n")
    report = box.load("in/*.csv", notes="leave_out")
    assert [row["v"] for row in box.rows("it")] == [Decimal("1000.5"), Decimal("-0.5"), Decimal("2.5"), 3]
    assert sum('`totals = "keep"` keeps it' in note for note in report.notes) == 2


@pytest.mark.parametrize(
    "cells, type, last",
    [
        (["3/30/12", "12/15/99"], "DATE", "1999-12-15"),
        (["28-May-15", "30-Jun-29"], "DATE", "2029-06-30"),
        (["22.02.18", "01.03.69"], "DATE", "1969-03-01"),
        (["23/12/24 15:18:12"], "TIMESTAMP", "2024-12-23T15:18:12"),
        (["02.03.2026"], "DATE", "2026-03-02"),
        (["02.03.2026", "12.31.2026"], "DATE", "2026-12-31"),
        (["1.2.10", "1.2.11"], "VARCHAR", "1.2.11"),
        (["20-12-34", "10-11-12"], "VARCHAR", "10-11-12"),
        (['"-8,15"', '"120,4"'], "DECIMAL(18,2)", Decimal("120.4")),
        (['"4,50"', '"120,40"'], "DECIMAL(18,2)", Decimal("120.4")),
        (['"12,05"'], "DECIMAL(18,2)", Decimal("12.05")),
        (["$5.00", '"-$1,200.50"', "$-3"], "DECIMAL(18,2)", -3),
        (['"$1,200"'], "BIGINT", 1200),
        (['"-1.000,00 €"', '"95,5€"'], "DECIMAL(18,2)", Decimal("95.5")),
        (["$5", *["$1"] * 300, "€5"], "VARCHAR", "€5"),
        (["$5", *["$1"] * 300, "5"], "VARCHAR", "5"),
        (["$5", "$007"], "VARCHAR", "$007"),
        (['"-1.00"\t', "13.40 \t"], "DECIMAL(18,2)", Decimal("13.4")),
        (["15", " "], "BIGINT", None),
        ([*["15"] * 300, "\t2 "], "BIGINT", 2),
        (['"a\n"" , b"\t', '"x" '], "VARCHAR", "x"),
        (["2026-01-02\t", "a \t"], "VARCHAR", "a \t"),
        (["09:15:00", "9:15:30.25"], "TIME", "09:15:30.25"),
        (["09:15", "03:45"], "VARCHAR", "03:45"),
        (["12:05 AM", "6:50:01pm"], "TIME", "18:50:01"),
        (["3:45", "4:10"], "VARCHAR", "4:10"),
        (["09:15", "24:00"], "VARCHAR", "24:00"),
        (["2026-02-25T12:34:56.1234567"], "TIMESTAMP_NS", "2026-02-25T12:34:56.1234567"),
        (["2/25/2026 12:34:56.1234567"], "TIMESTAMP_NS", "2026-02-25T12:34:56.1234567"),
    ],
)
def test_a_column_gets_the_type_that_its_writer_meant(box, cells, type, last):
    found, read = values(box, *cells)
    assert (found, read[-1]) == (type, last)


def test_padding_inside_quotes_is_kept(box):
    assert values(box, '"a\n"" , b" \t', '"x"\t')[1] == ['a\n" , b', "x"]


@pytest.mark.zones
@pytest.mark.parametrize(
    "cells, type, nanoseconds",
    [
        (
            ["2026-02-25 12:34:56 +0000", "2026-02-25 13:34:56 +0100", "2026-02-25 12:34:56 UTC"],
            "TIMESTAMP WITH TIME ZONE",
            0,
        ),
        (["2026-02-25T12:34:56.0000007Z", "2026-02-25T18:04:56.0000007+05:30"], "TIMESTAMPTZ_NS", 700),
    ],
)
def test_times_with_a_zone(box, cells, type, nanoseconds):
    assert values(box, *cells)[0] == type
    box.add("below", "-- @input it\nSELECT DISTINCT epoch_ns(v) AS n FROM {{ it }}")
    box.add(
        "it",
        checks=[
            {"kind": "fresh", "field": "v", "within": "99999d"},
            {"kind": "between", "field": "v", "min": "2026-01-01"},
        ],
    )
    box.succeed()
    assert box.rows("below") == [{"n": 1772022896 * 10**9 + nanoseconds}]


@pytest.mark.zones
def test_a_time_with_seven_digits_is_never_rounded_by_a_database(db):
    assert db.write("SELECT '2026-02-25 12:34:56.5+01'::TIMESTAMPTZ_NS AS v").error is None
    error = db.write("SELECT '2026-02-25 12:34:56.0000007+01'::TIMESTAMPTZ_NS AS v").error
    assert "can't hold unchanged" in error if db.type in ("postgres", "mysql") else error is None


@pytest.mark.parametrize("settings", [{}, {"date_format": "%m/%d/%y"}])
def test_a_year_that_programs_disagree_on_asks(box, settings):
    assert "6/17/47, whose year" in box.load("a.csv", "k,v\na,1/31/12\nb,6/17/47\n", **settings).error
    assert values(box, "1/31/12", "6/17/47", first_year=1930, **settings)[1] == ["2012-01-31", "1947-06-17"]
    assert values(box, "1/31/70", "6/17/47", first_year=2000, **settings)[1] == ["2070-01-31", "2047-06-17"]
    assert "`first_year`" in box.load("a.json", '{"v": "6/17/47"}', date_format="%m/%d/%y").error


@pytest.mark.parametrize("cell", ["03/04/26", "3/4/26 1:05 PM", "03-04-2026", "03/04/2026 10:00:00.1234567"])
def test_each_suggested_format_works(box, cell):
    formats = re.findall(r'"(%.+?)"', box.load("a.csv", f"k,v\na,{cell}\n").error)
    days = [values(box, cell, date_format=format)[1][0][:10] for format in formats]
    assert days == ["2026-04-03", "2026-03-04"]


def test_files_with_different_signs_keep_their_text_and_types_is_the_way_back(box):
    box.file("in/1.csv", "k,v\na,$5.00\n")
    assert box.read("in/*.csv", types={"v": "VARCHAR"})[0]["v"] == "$5.00"
    box.file("in/2.csv", "k;v\nb;5,00 €\n")
    assert [row["v"] for row in box.read("in/*.csv")] == ["$5.00", "5,00 €"]


def test_types_takes_percentages(box):
    cells = ["12.5%", "-3 %", '"0,25%"', "100%", "0%"]
    assert values(box, *cells)[0] == "VARCHAR"
    assert values(box, *cells, types={"v": "DECIMAL(5,4)"})[1] == list(map(Decimal, ["0.125", "-0.03", "0.0025", 1, 0]))
    assert "can't hold unchanged" in box.load("a.csv", types={"v": "DECIMAL(5,2)"}).error


@pytest.mark.parametrize(
    "name, is_text",
    [("version", True), ("appVersion", True), ("OS release", True), ("conversion", False), ("price", False)],
)
def test_versions_keep_their_text(box, name, is_text):
    assert values(box, "1.1", "1.10", name=name)[1] == (["1.1", "1.10"] if is_text else [Decimal("1.1")] * 2)


def test_a_dotted_code_is_no_date(box):
    assert values(box, "20.11.05", "30.09.12", name="sort_code")[1] == ["20.11.05", "30.09.12"]


def test_a_repeated_json_key_keeps_both_values(box):
    report = box.load(
        "a.jsonl", '{"a": 1, "b": [{"x": 1.10, "x": 12345678901234567890.5}], "a": 3, "c": 0, "c": 0}\n{"a": 2}\n'
    )
    assert box.rows("it")[0] == {
        "a": 1,
        "b": [{"x": Decimal("1.1"), "x_2": Decimal("12345678901234567890.5")}],
        "a_2": 3,
        "c": 0,
    }
    assert "An object has the key a twice, with different values. The second is in a_2." in report.notes


def test_comments_with_commas_are_no_header(box):
    assert box.read("a.csv", "# exported today, by us\n# filter: all\n" + TABLE) == ROWS


def test_a_zips_table_of_licences_is_data(box):
    with zipfile.ZipFile(box.root / "a.zip", "w") as archive:
        archive.writestr("licenses.csv", TABLE)
        archive.writestr("users.csv", TABLE)
        archive.writestr("LICENSE.txt", "Free to use")
    assert "several files: licenses.csv" in box.load("a.zip").error


def test_recent_days_with_a_short_year_first_are_not_taken_for_old_ones(box):
    days = [date(date.today().year - 1, 3, day) for day in (13, 14, 15)]
    written = [day.strftime("%y/%m/%d") for day in days]
    assert '"%y/%m/%d"' in box.load("a.csv", "\n".join(["v", *written, ""])).error
    assert values(box, *written, date_format="%y/%m/%d")[1] == list(map(str, days))
    assert values(box, *(day.strftime("%d/%m/%y") for day in days))[1] == list(map(str, days))


def test_western_names_among_many_hungarian_and_spanish_ones_need_no_encoding(box):
    names = [
        "László",
        "Bölöni",
        "Pál",
        "Dárdai",
        "Jürgen",
        "Köppel",
        "Víctor",
        "Fernández",
        "Joaquín",
        "Benítez",
        "Sándor",
        "Gábor",
        "Tamás",
        "Zoltán",
    ]
    names += ["Arsène", "Loïc", "Conceição", "Hélène"]
    assert [row["name"] for row in box.read("a.csv", "\n".join(["name", *names, ""]).encode("cp1252"))] == names
