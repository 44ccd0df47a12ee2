"""A source reads each delivery as it read the earlier ones."""

import json
import re
import zipfile
from datetime import date

import pytest
import xlsxwriter

from tests.choices import take
from tests.core.connectors.test_workbooks import workbook
from tests.shop import Shop

HISTORY = {"mode": "history", "key": ["id"]}


@pytest.mark.parametrize(
    "first, second, values",
    [
        ("XL", ["9", "10.5"], ["9", "10.5"]),
        ("maybe", ["TRUE"], ["TRUE"]),
        ("soon", ["31/12/2026"], ["31/12/2026"]),
        ("31/03/2026", ["01/04/2026"], ["2026-04-01"]),
        ("03/31/2026", ["01/04/2026"], ["2026-01-04"]),
        ("1.234,5", ["1.234"], [1234]),
        ("$5.00", ["6.00"], [6]),
        ("$5.00", ["6.00", "$7.00", "0"], [6, 7, 0]),
        ("31/03/2026", ["01/04/2026", "2026-04-02"], ["2026-04-01", "2026-04-02"]),
    ],
)
def test_a_later_delivery_is_read_the_same_way(kept, first, second, values):
    kept.from_files(mode="append")
    kept.night(f"id;x\n1;{first}\n")
    kept.night("id;x\n" + "".join(f"2;{value}\n" for value in second))
    assert [x for _, x in kept.table()[1:]] == values


@pytest.mark.parametrize(
    "first, second, complaint",
    [
        ("$5.00", "€5.00", "amounts in $"),
        ("31/03/2026", "03/31/2026", "the day first"),
        ("1.234,5", "1,234.5", "a decimal comma"),
        ("1.234,5", "n/a", "list it in `null`"),
        ("true", "1", "true or false"),
    ],
)
def test_one_that_cannot_be_fails(kept, first, second, complaint):
    kept.from_files(mode="append")
    kept.night(f"id;x\n1;{first}\n")
    assert complaint in kept.bad_night(f"id;x\n2;{second}\n", node="source")


def test_a_delivery_that_was_not_taken_teaches_nothing(box, kept):
    kept.from_files(mode="append", checks=[{"kind": "between", "field": "x", "min": 0}])
    assert kept.bad_night("id,x\n1,oops\n")
    kept.night("id,x\n1,5\n")
    assert kept.table() == [(1, 5)]


def test_a_word_that_is_listed_as_null_frees_a_column(box, shop):
    shop.load(source="it", mode="replace")
    box.load("a.csv", "id,x\n1,NA\n2,5\n"), box.succeed()
    assert box.read("a.csv", "id,x\n1,4\n2,5\n")[0]["x"] == "4"
    assert box.read("a.csv", null=["NA"])[0]["x"] == 4


def test_a_source_that_feeds_no_table_remembers_nothing(box):
    box.read("a.csv", "x\nXL\n")
    assert box.read("a.csv", "x\n9\n") == [{"x": 9}]


@pytest.fixture
def loader(box, db):
    shop = Shop(box, db)

    def night(name, content, **table):
        box.add("files", template="read_file", params={"path": {"path": "in/*", "only": "new"}})
        shop.load(source="files", **table)
        box.file(f"in/{name}", content)
        return box.run()

    return night


def test_the_ledger_remembers_for_a_clone(box, db, loader):
    loader("a.csv", "id,x\nXL,31/03/2026\n")
    box.replace_state()
    assert loader("b.csv", "id,x\n9,01/04/2026\n10.5,01/04/2026\n").status == "success"
    assert sorted((id, str(x)) for id, x in db("SELECT id, x FROM fact"))[:2] == [
        ("10.5", "2026-04-01"),
        ("9", "2026-04-01"),
    ]


@pytest.mark.parametrize("beside_a_whole_one", [False, True])
def test_a_column_that_a_delivery_lacks_stops_an_append(box, db, loader, beside_a_whole_one):
    loader("a.csv", "id,x\n1,5\n")
    if beside_a_whole_one:
        box.file("in/c.csv", "id,x\n3,5\n")
    assert "with nulls in any column" in take(box, loader("b.csv", "id\n2\n"), "load", "accept")
    assert len(db("SELECT id FROM fact")) == 1
    box.succeed()
    assert len(db("SELECT id FROM fact")) == 2 + beside_a_whole_one


def test_a_column_that_one_file_lacks_stops_a_kept_table(kept):
    kept.from_files(mode="append")
    kept.night("id,x\n1,5\n")
    kept.deliver("id,x\n2,5\n")
    assert "lack (in/003.csv)" in kept.bad_night("id\n3\n")


def test_a_key_of_json_may_come_and_go(db, loader):
    loader("a.jsonl", '{"id": 1, "x": 5}')
    assert loader("b.jsonl", '{"id": 2}').status == "success"


@pytest.mark.parametrize(
    "empty, filled",
    [([], [{"sku": "a"}]), ({"a": None}, {"a": {"b": 1}}), ({"a": [], "c": 1}, {"a": [2], "c": 1}), (None, {"b": [1]})],
)
def test_an_empty_list_or_a_null_fixes_no_type(kept, empty, filled):
    kept.from_files(suffix="jsonl", mode="append")
    for id, value in enumerate([empty, filled, empty]):
        kept.night(json.dumps({"id": id, "v": value}))
    assert [value for _, value in kept.table()] == [empty, filled, empty]


def test_an_object_does_not_become_text_that_is_not_json(kept):
    kept.from_files(suffix="jsonl", mode="append")
    kept.night('{"id": 1, "v": ["a"]}')
    assert "can't hold unchanged" in kept.bad_night('{"id": 2, "v": [{"b": 1}]}')


NIGHTS = [
    ['{"id": 1, "v": {"a": 1, "b": "x"}}'],
    ['{"id": 1, "v": {"b": "x", "a": 1}}', '{"id": 2, "v": {"a": 1, "c": true}}'],
]


@pytest.mark.parametrize("mixed", [[], ['{"id": 3, "v": 7}']], ids=["a struct", "JSON"])
def test_a_kept_history_opens_no_version_for_the_same_object(kept, mixed):
    kept.from_files(suffix="jsonl", **HISTORY)
    for day, lines in enumerate(NIGHTS, 1):
        kept.night("\n".join([*lines, *mixed]), date=date(2026, 1, day))
    assert [row[0] for row in kept.table()].count(1) == 1


def test_a_history_in_a_database_opens_no_version_for_the_same_object(db, loader):
    nights = [NIGHTS[0], NIGHTS[1][:1] if db.type == "duckdb" else NIGHTS[1]]
    for number, lines in enumerate(nights):
        assert loader(f"{number}.jsonl", "\n".join(lines), **HISTORY).status == "success"
    assert len(db("SELECT id FROM fact WHERE id = 1")) == 1


def test_another_delimiter_does_not_turn_thousands_into_a_fraction(kept):
    kept.from_files(mode="append")
    kept.night("id;x\n1;1.234,5\n")
    assert "Set `decimal`" in kept.bad_night("id,x\n2,1.234\n", node="source")


def test_json_keys_that_differ_in_case_keep_their_columns(kept):
    kept.from_files(suffix="json", mode="append")
    kept.night('[{"Name": "upper", "name": "lower"}]')
    kept.night('[{"name": "alone"}]')
    assert kept.table() == [("upper", "lower"), (None, "alone")]


@pytest.mark.parametrize("settings", [{}, {"decimal": ","}])
def test_a_number_cell_is_not_read_by_the_habits_of_text(box, settings):
    path = {"path": "in/*.xlsx", "only": "new", **settings}
    box.add("t", template="read_file", params={"path": path}, keep={"mode": "append"})
    (box.root / "in").mkdir()
    for name, rows in (("a", [["1.200,50", 1.234], [3, 7]]), ("b", [[2.125, 1], [4, 2]])):
        with xlsxwriter.Workbook(box.root / f"in/{name}.xlsx") as book:
            sheet = book.add_worksheet()
            for number, row in enumerate([["price", "kg"], *rows]):
                sheet.write_row(number, 0, row)
        box.succeed()
    assert [float(row["kg"]) for row in box.rows("t")] == [1.234, 7, 1, 2]
    assert [row["price"] for row in box.rows("t")] == [1200.5, 3, 2.125, 4]


@pytest.mark.parametrize("line", ["B2,Nut\n", '{"error":"token expired"}', "sku,na"])
def test_a_delivery_of_one_strange_line_is_no_empty_night(kept, line):
    kept.from_files(mode="append")
    kept.night("sku,name\nA1,Bolt\n")
    assert "isn't the header of earlier deliveries" in kept.bad_night(line, node="source")
    kept.night("sku,name\n")
    assert kept.table() == [("A1", "Bolt")]


@pytest.mark.parametrize("rows, total", [(["7.00"], "7.00"), (["3.33"] * 3, "10.00")])
def test_the_total_of_one_row_or_of_rounded_ones_is_left_out(box, rows, total):
    content = "shop,amount\n" + "".join(f"a,{each}\n" for each in rows) + f"Total,{total}\n"
    assert [str(row["amount"]) for row in box.read("a.csv", content)] == rows


@pytest.mark.parametrize("sheet, amounts", [("Sales", [1, 2]), ("1", [1, 99])])
def test_a_sheet_that_was_put_in_front_asks(box, sheet, amounts):
    def deliver(name, **sheets):
        with xlsxwriter.Workbook(box.root / name) as book:
            for title, amount in sheets.items():
                book.add_worksheet(title).write_column(0, 0, ["amount", amount])

    path = {"path": "*.xlsx", "only": "new"}
    box.add("t", template="read_file", params={"path": path}, keep={"mode": "append"})
    deliver("a.xlsx", Sales=1)
    box.succeed()
    deliver("b.xlsx", Summary=99, Sales=2)
    assert "Set `sheet`" in box.run().nodes["t"].error
    box.add("t", params={"path": path | {"sheet": sheet}})
    box.succeed()
    assert [row["amount"] for row in box.rows("t")] == amounts


@pytest.mark.parametrize("later", ['{"data": [{"id": 2}]}', '{"notice": "token expired"}'])
def test_json_with_none_of_the_earlier_keys_fails(kept, later):
    kept.from_files(suffix="json", mode="append")
    kept.night('[{"id": 1}]')
    assert "`select`" in kept.bad_night(later, node="source")
    kept.night("[]"), kept.night('[{"id": 3, "more": 1}]')
    assert kept.table() == [(1, None), (3, 1)]


def test_an_abbreviated_zone_is_never_guessed(box, kept):
    kept.from_files(mode="append")
    kept.night("id,at\n1,2026-03-01 12:00:00 GMT\n")
    assert "12:00:00 BST" in kept.bad_night("id,at\n2,2026-04-01 12:00:00 BST\n")
    for type in ("TIMESTAMPTZ", "TIMESTAMP"):
        assert "can't hold unchanged" in box.load("a.csv", "at\n2026-04-01 12:00:00 BST\n", types={"at": type}).error
    assert box.load("a.csv", "at\n2026-04-01 12:00:00 Europe/London\n", types={"at": "TIMESTAMPTZ"}).error is None


def test_json_of_another_layout_does_not_pass_beside_an_ordinary_file(box, kept):
    kept.from_files(suffix="json", mode="append")
    kept.night('[{"id": 1}]')
    kept.deliver('{"notice": "rate limited"}', "bad")
    assert "bad.json has the keys notice" in kept.bad_night('[{"id": 2}]', node="source")


def test_dates_with_dots_do_not_follow_a_remembered_month_first(box, kept):
    kept.from_files(mode="append")
    kept.night("id,day\n1,12/30/2026\n")
    assert "`date_format`" in kept.bad_night("id,day\n2,02.01.2027\n", node="source")


def test_types_keeps_a_key_inside_an_object_as_text(box):
    rows = box.read("a.jsonl", '{"o": {"t": "2026-12-01T10:00:00Z", "n": 1.50}}\n', types={"o.t": "VARCHAR"})
    assert list(rows[0]) == ["o"] and rows[0]["o"]["t"] == "2026-12-01T10:00:00Z"


@pytest.mark.parametrize("encoding", ["cp1250", "utf-8", "utf-8-sig", "utf-16"])
def test_a_source_that_needed_an_encoding_may_move_to_unicode(box, encoding):
    assert box.read("a.csv", "name\nJörg Łoś\n".encode(encoding), encoding="cp1250") == [{"name": "Jörg Łoś"}]


def test_a_line_in_the_place_of_the_rows_is_no_record(box):
    assert "`notes`" in box.load("a.csv", "name,amount\nNo data available\n").error


def test_a_code_that_excel_has_shortened_is_not_taken_for_a_number(box, kept):
    kept.from_files(mode="append")
    kept.night("ean\n4006381333931\n")
    assert "4.00638E+12" in kept.bad_night("ean\n4006381333932\n4.00638E+12\n")


def test_a_key_keeps_its_column_when_its_twin_comes(box, kept):
    kept.from_files(suffix="json", mode="append")
    kept.night('[{"Name": "a"}]')
    kept.night('[{"name": "x", "Name": "b"}]')
    assert kept.table() == [("a", None), ("b", "x")]


@pytest.mark.parametrize(
    "first, later, settings, complaint",
    [
        ("ean\n4006381333931\n", "ean\n4.00638E+12\n", {}, "4.00638E+12"),
        ("1,a\n", "2,x,b\n", {"header": False}, "has 3 columns, where"),
        (
            ",Web,,Shop,\nid,n,sum,n,sum\n1,1,2,3,4\n",
            ",Shop,,Web,\nid,n,sum,n,sum\n2,3,4,1,2\n",
            {"skip": 1},
            "Shop | Web",
        ),
    ],
    ids=["shortened codes", "no header", "groups"],
)
def test_a_delivery_fails_where_only_the_earlier_ones_show_a_fault(box, kept, first, later, settings, complaint):
    kept.from_files(mode="append")
    box.add("source", params={"path": {"path": "in/*.csv", "only": "new", **settings}})
    kept.night(first)
    kept.deliver(later)
    assert any(complaint in (report.error or "") for report in box.run().nodes.values())
    assert len(kept.table()) == 1


def test_a_workbook_in_another_currency_fails(box, kept):
    def deliver(name, format):
        with xlsxwriter.Workbook(box.file(f"in/{name}.xlsx", "")) as book:
            sheet = book.add_worksheet()
            sheet.write(0, 0, "amount")
            sheet.write(1, 0, len(name), book.add_format({"num_format": format}))

    kept.from_files(suffix="xlsx", mode="append")
    deliver("a", "0.00 [$€-407]")
    box.succeed()
    deliver("bb", '"$"0.00')
    assert "amounts in $, and earlier deliveries in €" in box.run().nodes["source"].error


@pytest.mark.parametrize("padding", ["", ";;"])
def test_a_statement_without_transactions_is_known_by_its_header(box, kept, padding):
    head = f"Konto;DE0212{padding}\nZeitraum;Oktober{padding}\n\nDatum;Text;Ref;Betrag\n"
    kept.from_files(mode="append")
    kept.night(head + "30.10.2026;a;x;5,10\n31.10.2026;b;y;6,20\n")
    kept.night(head)
    assert len(kept.table()) == 2 and list(kept.types()) == ["Datum", "Text", "Ref", "Betrag"]


@pytest.mark.parametrize("mode", [{"mode": "append"}, {"mode": "upsert", "key": ["id"]}], ids=["append", "upsert"])
def test_a_column_that_was_made_without_values_gets_the_type_of_its_first_ones(box, db, mode):
    box.add("source", template="read_file", params={"path": {"path": "in/*.csv", "only": "new"}})
    table = {"connection": "db", "name": "t", **mode}
    box.add("load", template="write_table", inputs={"source": "source"}, params={"table": table})
    for number, row in enumerate(["1;;;", "2;;x;", "3;1.234,50;y;", "4;7,25;z;12,5"]):
        if number == 2:
            box.replace_state()
        if number == 3:
            db("UPDATE t SET other = 'by hand' WHERE id = 1")
        box.file(f"in/{number}.csv", f"id;amount;memo;other\n{row}\n")
        box.succeed()
    amounts = [amount for (amount,) in db("SELECT amount FROM t WHERE id > 2 ORDER BY id")]
    assert amounts == [1234.5, 7.25]
    assert db("SELECT other FROM t WHERE id = 1") == [("by hand",)]


def test_a_column_that_was_made_for_empty_lists_gets_the_type_of_its_first_items(box, db):
    box.add("source", template="read_file", params={"path": {"path": "in/*.jsonl", "only": "new"}})
    table = {"connection": "db", "name": "t", "mode": "append"}
    box.add("load", template="write_table", inputs={"source": "source"}, params={"table": table})
    nights = [(None, []), ([], []), ([1, 2], [{"sku": "a"}])]
    for number, (sizes, items) in enumerate(nights):
        box.file(f"in/{number}.jsonl", json.dumps({"id": number, "sizes": sizes, "items": items}))
        box.succeed()
    rows = db("SELECT sizes, items FROM t WHERE id > 0 ORDER BY id")
    parsed = [tuple(json.loads(value) if isinstance(value, str) else value for value in row) for row in rows]
    assert parsed == nights[1:]


def test_a_workbooks_text_cells_are_read_as_the_numbers_before_them(box, kept):
    def deliver(name, amounts):
        with xlsxwriter.Workbook(box.root / name) as book:
            book.add_worksheet().write_column(0, 0, ["amount", *amounts])

    path = {"path": "*.xlsx", "only": "new"}
    box.add("t", template="read_file", params={"path": path}, keep={"mode": "append"})
    deliver("a.xlsx", [12])
    box.succeed()
    deliver("b.xlsx", ["1.000", "850"])
    assert "Set `decimal`" in box.run().nodes["t"].error
    box.add("t", params={"path": path | {"decimal": ","}})
    box.succeed()
    assert kept.table() == [(12,), (1000,), (850,)]


@pytest.mark.parametrize("first", ["12", "12,50"])
def test_a_stray_word_does_not_turn_thousands_into_fractions(box, kept, first):
    kept.from_files(mode="append", checks=[{"kind": "condition", "sql": "n::TEXT <> 'k.A.'", "on_fail": "quarantine"}])
    kept.night(f"id;n\n1;{first}\n")
    error = kept.bad_night("id;n\n2;1.200\n3;k.A.\n", node="source")
    assert "now has 'k.A.'" in error and "`null`" in error


def test_text_that_may_be_thousands_is_no_whole_number(box, kept):
    kept.from_files("SELECT id, n FROM {{ source }}", mode="append")
    kept.night("id,n\n1,1\n")
    box.add("t", "-- @input source\nSELECT id, '1.000' AS n FROM {{ source }}")
    assert "'1.000'" in kept.bad_night("id,n\n2,2\n")


def test_a_version_that_turns_to_text_is_not_cast_to_a_number(kept):
    kept.from_files(suffix="jsonl", mode="append")
    kept.night('{"version": 1.9}')
    assert "'1.10'" in kept.bad_night('{"version": "1.10"}', node="source")


def test_one_row_that_is_cut_in_its_year_fails(kept):
    kept.from_files(mode="append")
    kept.night("id,day\n1,13/01/2026\n")
    assert "may be cut" in kept.bad_night("id,day\n3,15/01/20", node="source")


@pytest.mark.parametrize("whole", ["1.200,50", "1 200,50", "1'200.50", "1,20,000.50", "$1,200.50"])
@pytest.mark.parametrize("length", [2, 3, 5, -1])
def test_an_amount_that_is_cut_fails_also_among_thousands(box, whole, length):
    assert "may be cut" in box.load("a.csv", f"id;v\n1;{whole}\n2;{whole}\n3;{whole[:length]}").error
    assert box.load("a.csv", f"id;v\n1;{whole}\n2;{whole}\n3;{whole}").error is None


def test_earlier_whole_numbers_put_three_decimal_places_in_doubt(kept):
    kept.from_files(mode="append", suffix="tsv")
    kept.night("id\tqty\n1\t12\n2\t950\n")
    assert "fraction or thousands" in kept.bad_night("id\tqty\n3\t1.200\n4\t2.500\n", node="source")


def test_one_row_that_is_cut_in_its_amount_fails(kept):
    kept.from_files(mode="append")
    kept.night("id,amount\n1,12.50\n")
    assert "may be cut" in kept.bad_night("id,amount\n3,12", node="source")
    kept.night("id,amount\n3,12\n")


def test_a_json_number_keeps_its_spelling_in_a_column_of_text(kept):
    kept.from_files(suffix="jsonl", mode="append")
    kept.night('{"my ver": "beta", "n": 1.5}')
    kept.night('{"my ver": 1.10, "n": 2.25}\n{"my ver": 20.00, "n": 3}')
    assert kept.table() == [("beta", 1.5), ("1.10", 2.25), ("20.00", 3)]


def test_a_night_of_blanks_is_null_in_a_column_of_numbers(kept):
    kept.from_files(mode="append")
    kept.night("id,balance\n1,5.25\n")
    kept.night("id,balance\n2, \n")
    assert kept.table() == [(1, 5.25), (2, None)]


def test_barcodes_that_were_all_shortened_stay_text(box):
    assert box.read("a.csv", "ean\n4.00638E+12\n") == [{"ean": "4.00638E+12"}]


@pytest.mark.parametrize(
    "whole, cut",
    [
        ("12/6/2026 4:15:30 PM", "12/26/2026 11:15:30"),
        ("2026-12-01 11:15:40", "2026-12-02 11:15:4"),
        ("2026-12-01 11:15:40.25", "2026-12-02"),
        ("2026-12-01 11:15:40+05:30", "2026-12-02 11:15:30+05"),
        ("13.01.2026", "14.01.20"),
        ("12.50", ""),
        ("Lisbon", "Li" + "\0" * 9),
    ],
)
def test_a_last_value_that_is_the_start_of_one_fails(box, whole, cut):
    assert re.search("may be cut|broke off", box.load("a.csv", f"id,v\n1,{whole}\n2,{whole}\n3,{cut}").error)
    assert (
        len(
            box.read(
                "a.csv",
                f"id,v\n1,{whole}\n2,{whole}\n3,{whole}",
                date_format="%m/%d/%Y" if "/" in whole else "%d.%m.%Y",
            )
        )
        == 3
    )


@pytest.mark.parametrize(
    "others, last",
    [("12/26/2026 10:15:30 PM", "1/2/2026 4:15:30 AM"), ("2026-12-01 11:15:40.25", "2026-12-02 11:15:40")],
)
def test_a_shorter_value_may_be_whole(box, others, last):
    assert len(box.read("a.csv", f"id,v\n1,{others}\n2,{others}\n3,{last}")) == 3


def test_two_columns_with_decimal_commas_are_split_at_the_semicolon(box):
    rows = box.read("a.csv", "Data;Valor\n28-12-2026;12,50-\n29-12-2026;1.300,20\n30-12-2026;5,00-\n")
    assert [float(row["Valor"]) for row in rows] == [-12.5, 1300.2, -5]


@pytest.mark.parametrize("db", ["postgres", "duckdb"], indirect=True)
def test_a_time_that_has_become_text_is_found_in_its_table(box, db):
    path = {"path": "in/*.csv", "only": "new"}
    box.add("source", template="read_file", params={"path": path})
    table = {"connection": "db", "name": "t", "mode": "append"}
    box.add("load", template="write_table", inputs={"source": "source"}, params={"table": table})
    box.file("in/a.csv", "id,at\n1,2026-07-01T10:00:00Z\n")
    box.succeed()
    box.add("source", params={"path": path | {"types": {"at": "VARCHAR"}}})
    box.succeed(reset=True)
    assert db("SELECT id FROM t") == [(1,)]


def test_names_that_differ_in_case_keep_their_columns(kept):
    kept.from_files(mode="append")
    kept.night("id,ID\n1,7\n")
    kept.night("ID,id\n8,2\n")
    assert kept.table() == [(1, 7), (2, 8)]


def test_a_table_that_goes_on_in_a_new_sheet_is_read_whole(box):
    def deliver(name, **sheets):
        workbook(box, **sheets)
        (box.root / "a.xlsx").rename(box.root / name)

    path = {"path": "day*.xlsx", "only": "new"}
    box.add("t", template="read_file", params={"path": path}, keep={"mode": "append"})
    deliver("day1.xlsx", One=[["id", "n"], [1, 1]])
    box.succeed()
    deliver("day2.xlsx", One=[["id", "n"], [2, 1]], Notes=[["Made on Monday"]])
    box.succeed()
    deliver("day3.xlsx", One=[["id", "n"], [3, 1]], Two=[["id", "n"], [4, 1]], Blank=[])
    assert 'Set `sheet` to "*"' in box.run().nodes["t"].error
    box.add("t", params={"path": path | {"sheet": "*"}})
    box.succeed()
    assert [row["id"] for row in box.rows("t")] == [1, 2, 3, 4]


@pytest.fixture
def nightly(box):
    """Appends or upserts new files straight to a table, and returns the error of the night's read."""
    shop = Shop(box)

    def night(name, content, **table):
        box.add("files", template="read_file", params={"path": {"path": "in/*", "only": "new"}})
        shop.load(source="files", **table)
        box.file(f"in/{name}", content)
        return box.run().nodes["files"].error

    night.db = shop.db
    return night


@pytest.mark.parametrize(
    "good, bad",
    [
        ("id,x\n{},5.50\n", "id,x\n2,2026-03-02\n"),
        ("id,x\n{},2026-03-01 10:00:00\n", "id,x\n2,2026-03-02T10:00:00Z\n"),
        ("id,x\n{},5.50\n", "No data found\n"),
    ],
)
def test_a_file_that_fails_does_not_pass_beside_a_good_one(nightly, good, bad):
    assert nightly("a.csv", good.format(1)) is None
    assert nightly("b.csv", bad) and nightly("c.csv", good.format(3))


@pytest.mark.parametrize("is_mixed_first", [False, True])
def test_a_number_among_json_strings_makes_no_second_key(nightly, is_mixed_first):
    contents = ['{"sku": "A1"}\n', '{"sku": "A1"}\n{"sku": 7}\n']
    for number, content in enumerate(contents[::-1] if is_mixed_first else contents):
        assert nightly(f"{number}.jsonl", content, mode="upsert", key=["sku"]) is None
    assert nightly.db("SELECT count(*) FROM fact") == [(2,)]


def test_a_file_of_an_earlier_zip_is_not_appended_again(box, kept):
    box.add("t", template="read_file", keep={"mode": "append"})
    box.add("t", params={"path": {"path": "*.zip", "only": "new", "member": "*.csv"}})
    for last in (1, 2):
        with zipfile.ZipFile(box.root / f"{last}.zip", "w") as archive:
            for id in range(1, last + 1):
                archive.writestr(f"{id}.csv", f"id,n\n{id},1\n")
        box.succeed()
    assert [row["id"] for row in box.rows("t")] == [1, 2]


def test_a_second_download_is_known_by_its_rows(nightly):
    nightly("st.csv", "Made at 08:00\n\nid,n\n1,1.50\n2,2.50\n")
    nightly("st (1).csv", "Made at 09:12\r\n\r\nid,n\r\n1,1.50\r\n2,2.50\r\n")
    nightly("st (2).csv", "Made at 09:12\n\nid,n\n3,1.50\n4,2.50\n")
    assert nightly("st.csv.part", "id,n\n5,1.50\n") is None
    assert nightly.db("SELECT id FROM fact ORDER BY id") == [(1,), (2,), (3,), (4,)]


@pytest.mark.parametrize("names", [("15.12.2025", "02.12.2025"), ("12-15-2025", "12-14-2025")])
def test_an_earlier_day_is_known_with_the_year_last(nightly, names):
    for price, name in enumerate(names):
        nightly(f"p_{name}.csv", f"id,price\n1,{price}\n", mode="upsert", key=["id"])
    assert nightly.db("SELECT price FROM fact") == [(0,)]


def test_a_suffix_matches_in_capitals(box):
    box.file("in/a.csv", "id\n1\n"), box.file("in/B.CSV", "id\n2\n")
    assert len(box.read("in/*.csv")) == 2


def test_an_empty_string_among_dates_is_no_date(box):
    box.add("t", template="read_file", params={"path": "a.json"}, keep={"mode": "upsert", "key": ["id"]})
    for number, day in enumerate(["2026-01-01", ""]):
        box.file("a.json", json.dumps([{"id": number, "day": day, "note": ""}]))
        box.succeed()
    assert box.rows("t") == [{"id": 0, "day": "2026-01-01", "note": ""}, {"id": 1, "day": None, "note": ""}]


def test_a_report_that_says_it_has_no_data_has_no_rows(box):
    def run(**settings):
        path = {"path": "in/*.csv", "only": "new", **settings}
        box.add("t", template="read_file", params={"path": path}, keep={"mode": "append"})
        return box.run().nodes["t"]

    box.file("in/1.csv", "id,v\n1,5\n"), run()
    box.file("in/2.csv", "No data available\r\n")
    assert "set `notes`" in run().error
    assert run(notes="leave_out").status == "success" and box.rows("t") == [{"id": 1, "v": 5}]
