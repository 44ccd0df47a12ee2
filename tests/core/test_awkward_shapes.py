"""What the inputs in `benchmarks/shapes.py` must give. Their cost is measured there."""

import gzip
import json
import resource

import pytest
import xlsxwriter

from querylane_tui.core.connectors.formats import text
from querylane_tui.core.local import attachments
from querylane_tui.store import flushing


def nested(depth, value):
    return json.loads("[" * depth + value + "]" * depth)


def types_of(report):
    return {column.name: column.type for column in report.outputs["result"].columns}


@pytest.mark.parametrize("depth", [6, 7, 10, 11, 19])
def test_deep_lists_are_read_and_exported_whole(box, depth):
    rows = [{"a": nested(depth, "1.5, null")}, {"a": []}, {"a": None}]
    box.file("rows.json", json.dumps(rows))
    box.add("read", template="read_file", params={"path": "rows.json"})
    box.add("made", f"SELECT {'[' * depth}12345678901234567890.123{']' * depth} AS a")
    box.export("out", "read", "out.json")
    box.export("out2", "made", "made.jsonl")
    box.succeed()
    assert json.loads((box.root / "out.json").read_text()) == rows
    assert (box.root / "made.jsonl").read_text() == f'{{"a":{"[" * depth}12345678901234567890.123{"]" * depth}}}\n'


def test_objects_keyed_by_ids_stay_json_and_records_do_not(box):
    users = {f"u{n}": {"name": "x", "score": n} for n in range(300)}
    record = {f"field{n}": n for n in range(300)} | {"inner": {f"field{n}": n for n in range(300)}}
    types = types_of(box.load("a.json", json.dumps([{"users": users, "record": record}])))
    assert types["users"] == "JSON" and types["record"].startswith("STRUCT")
    assert box.rows("it")[0]["users"] == users
    assert set(types_of(box.load("b.json", json.dumps([users]))).values()) == {"JSON"}


@pytest.mark.parametrize(
    ("document", "select", "ids"),
    [
        ('{"x": {"data": [{"id": 0}]}, "data": [{"id": 1}, {"id": 2}] }\n', "data", [1, 2]),
        ('{"é": [5, {"r\\u006fws": [{"id": 1}]}]}', "é[1].rows", [1]),
        ('{"data": [{"id": 1}], "data": [{"id": 2}]}', "data", [1]),
        ('{"data": [{"id": 1}]}\n{"data": [{"id": 2}]}', "data", [1, 2]),
        ('{"data": [{"id": 1},], "n": NaN,}', "data", [1]),
        ('{"data": {"id": 123456789012345678901234}}', "data", [123456789012345678901234]),
        ('{"data": [{"id": 123456789012345678901234}]}', "data", [123456789012345678901234]),
    ],
)
def test_select_gives_the_same_rows_however_the_document_is_written(box, document, select, ids):
    assert [row["id"] for row in box.read("a.json", document, select=select)] == ids


def test_select_keeps_the_order_of_files_that_are_read_in_different_ways(box):
    for name, data in {"a": '[{"id": 1}]', "b": '{"id": 2}', "c": "[]", "d": '[{"id": 3}, {"id": 4}]'}.items():
        box.file(f"in/{name}.json", f'{{"data": {data}}}')
    assert [row["id"] for row in box.read("in/*.json", select="data")] == [1, 2, 3, 4]


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.jsonl.gz"])
def test_a_row_past_the_limit_is_refused(box, monkeypatch, name):
    monkeypatch.setattr(text, "LONGEST_ROW", 2**20)
    monkeypatch.setattr("querylane_tui.core.connectors.formats.archives.LONGEST_ROW", 2**20)
    content = b"id,text\n1," + b"x" * 3 * 2**20
    report = box.load(name, gzip.compress(content) if name.endswith(".gz") else content)
    assert f"{name} has a row of more than 1 MB" in report.error


def test_a_cell_in_the_far_corner_of_a_sheet_is_read(box):
    with xlsxwriter.Workbook(box.root / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["id", "zip"])
        sheet.write_row(1, 0, [1, 2])
        sheet.write(500_000, 0, 3)
        sheet.write(500_000, 1, 420, book.add_format({"num_format": "00000"}))
        sheet.write(1_048_575, 16_383, "stray")
    report = box.load("a.xlsx")
    assert [list(row.values()) for row in box.rows("it")] == [[1, "2", None], [3, "00420", None], [None, None, "stray"]]
    assert list(types_of(report)) == ["id", "zip", "column16384"]
    assert "Left out 1,048,572 empty rows." in report.notes


def test_a_node_reads_more_inputs_than_it_may_open_files(box):
    names = [f"n{number}" for number in range(80)]
    for number, name in enumerate(names):
        box.add(name, f"SELECT {number} AS n")
    inputs = "".join(f"-- @input {name}\n" for name in names)
    box.add("everything", inputs + " UNION ALL ".join(f"FROM {{{{ {name} }}}}" for name in names))
    declared = "".join(f"# @input {name}\n" for name in names)
    body = "    return [{'n': sum(each.fetchall()[0][0] for each in locals().values())}]\n"
    box.file("jobs/main/total.py", f"{declared}def run({', '.join(names)}):\n{body}")
    done = box.command("run", "main", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)))
    assert done.returncode == 0, done.stdout
    assert [row["n"] for row in box.rows("everything")] == list(range(80))
    assert box.rows("total") == [{"n": sum(range(80))}]


def test_a_kept_table_is_right_when_its_segments_are_copies(box, monkeypatch):
    monkeypatch.setattr(attachments, "room_for_results", lambda: 0)
    for night in ("(1, 'a'), (2, 'a')", "(2, 'b'), (3, 'b')", "(1, 'c')"):
        box.add("table", f"FROM (VALUES {night}) AS t(id, value)", keep={"mode": "upsert", "key": ["id"]})
        box.add("reader", "-- @input table\nFROM {{ table }} ORDER BY id")
        box.succeed()
    assert [row["value"] for row in box.rows("reader")] == ["c", "b", "b"]


def test_history_cuts_long_values_and_the_evidence_does_not(box):
    sql = "SELECT repeat('x', 50000) AS text, range(9000) AS list, 1 AS id;\n-- @message\nSELECT 'info' AS level, repeat('y', 50000) AS message"
    box.add("it", sql, checks=[{"kind": "between", "field": "id", "min": 5}])
    report = box.run().nodes["it"]
    [sample] = report.checks[0].samples
    assert sample["id"] == 1 and len(sample["text"]) == len(sample["list"]) == 2000
    assert sample["text"].endswith("x…") and len(report.messages[0].message) == 10_000
    assert len(box.rows("it", report.checks[0].evidence, run=1)[0]["text"]) == 50_000


def test_an_upsert_needs_no_index_and_no_current_database(box, mysql):
    mysql("CREATE TABLE plain (code TEXT, n INT)")
    mysql("INSERT INTO plain VALUES ('a', 1), ('a', 1), ('b', 1)")
    settings = dict(mysql.settings)
    table = {"connection": "bare", "name": f"{settings.pop('database')}.plain", "mode": "upsert", "key": ["code"]}
    box.configure(connections={"bare": settings})
    box.add("source", "FROM (VALUES ('a', 2), ('c', 3)) AS t(code, n)")
    box.add("load", template="write_table", params={"table": table})
    box.succeed()
    assert mysql("SELECT code, n FROM plain ORDER BY 1") == [("a", 2), ("a", 2), ("b", 1), ("c", 3)]


@pytest.mark.parametrize(
    ("ids", "failing"), [("1, 2, NULL, NULL", 0), ("1, 1 + 2 ** 20, -1, 63", 0), ("1, 1, 2", 2), ("-5, 3, -5, 65", 2)]
)
def test_the_quick_proof_of_a_key_agrees_with_counting(box, ids, failing):
    [check] = box.judged(f"SELECT CAST(unnest([{ids}]) AS BIGINT) AS id", {"kind": "unique", "fields": ["id"]})
    assert (check.passed, check.failing_rows) == (not failing, failing)


def test_a_sync_that_failed_in_the_background_fails_the_node(box, monkeypatch):
    def fail(path):
        raise OSError(5, "Input/output error")

    monkeypatch.setattr(flushing, "_SECONDS_BETWEEN", 0.001)
    monkeypatch.setattr(flushing, "sync", fail)
    assert "Input/output error" in box.error_of("SELECT sleep_ms(300) AS n")
    assert box.states()["it"].published is None


@pytest.mark.parametrize("depth", [9, 12])
def test_nan_keeps_its_place_in_deep_lists(box, depth):
    values = "{'a': 'nan'::DOUBLE, 'b': 'NaN \" NaN', 'c': '-inf'::DOUBLE}"
    [row] = box.result_of(f"SELECT {'[' * depth}{values}{']' * depth} AS a")
    assert row["a"] == nested(depth, json.dumps({"a": "NaN", "b": 'NaN " NaN', "c": "-Infinity"}))


def test_deep_lists_go_into_a_duckdb_file(box, duckdb):
    box.add("source", f"SELECT {'[' * 22}1{']' * 22} AS a")
    box.add("load", template="write_table", params={"table": {"connection": "db", "name": "deep"}})
    box.succeed()
    assert duckdb("SELECT a FROM deep") == [(nested(22, "1"),)]


def test_a_total_is_found_above_many_empty_rows(box):
    rows = box.read(
        "a.csv", "name,amount\r\na,1\r\nb,2\r\nTotal,3\r\n" + ",\r\n" * 100_000 + "A note,\r\n", notes="leave_out"
    )
    assert [row["name"] for row in rows] == ["a", "b"]
