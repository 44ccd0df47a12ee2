"""A check whose field isn't there has judged nothing, so it never passes."""

import json

import duckdb
import pytest

from tests.sandbox import column

SKIPPING = [
    {"kind": "unique", "fields": ["y"]},
    {"kind": "allowed_values", "field": "y", "values": [1, 2]},
    {"kind": "matches_pattern", "field": "y", "pattern": "."},
]
UNIQUE_ID = {"kind": "unique", "fields": ["id"]}


def night(box, rows, node="it", **request):
    box.file("a.json", json.dumps(rows))
    run = box.run(**request)
    return run.status, run.nodes[node].warnings


def read(box, path, name="it", **settings):
    box.add(name, template="read_file", params={"path": path}, **settings)


@pytest.mark.parametrize("check", SKIPPING)
@pytest.mark.parametrize("on_fail, stops", [("stop", True), ("warn", False), ("quarantine", True)])
@pytest.mark.parametrize("limit", [0, 1])
def test_a_lost_column_fails_as_the_check_says(box, check, on_fail, stops, limit):
    box.add("it", f"{column(1)} LIMIT {limit}", checks=[check | {"on_fail": on_fail}])
    [result] = box.run().nodes["it"].checks
    assert (result.passed, result.stops, result.detail) == (False, stops, "Field y is not in the result")


@pytest.mark.parametrize(
    "sql", ["user = 'bob'", "\"user\" = 'bob'", "USER::TEXT = 'a'", "session_user = 'bob'", "rowid = 7"]
)
@pytest.mark.parametrize("on_fail", ["stop", "warn"])
def test_a_lost_column_is_not_taken_for_the_engines_own_word(box, sql, on_fail):
    checks = [{"kind": "not_empty", "fields": ["x"], "where": sql}, {"kind": "condition", "sql": f"NOT ({sql})"}]
    box.add("it", column(1), checks=[check | {"on_fail": on_fail} for check in checks])
    for result in box.run().nodes["it"].checks:
        assert (result.passed, result.stops) == (False, on_fail == "stop")
        assert result.detail.endswith("is not in the result")


@pytest.mark.parametrize(
    "sql",
    [
        "user = 'bob'",
        "info.user = 'ann'",
        "len(list_filter([1], lambda rowid: rowid > 0)) = 1",
        "current_date > '2001-01-01'",
    ],
)
def test_such_words_are_fine_where_they_mean_something(box, sql):
    assert box.judged("SELECT 'bob' AS user, {user: 'ann'} AS info", {"kind": "condition", "sql": sql})[0].passed


def test_a_nodes_own_sql_cannot_read_a_lost_user_column(box):
    test = "-- @test no_bob\nFROM {{ result }} WHERE user = 'bob'"
    assert 'no column "user"' in box.error_of(f"SELECT 'bob' AS login;\n{test}")


@pytest.mark.parametrize("on_fail", ["stop", "quarantine"])
def test_a_json_key_that_comes_and_goes_warns(box, on_fail):
    read(box, "a.json", checks=[UNIQUE_ID | {"on_fail": on_fail}])
    assert night(box, [{"n": 1}]) == ("success", 1)
    assert night(box, [{"n": 1, "id": 1}, {"n": 2}]) == ("success", 0)
    assert night(box, []) == ("success", 0)
    assert night(box, [{"n": 1}]) == ("success", 1)


def test_a_json_key_that_every_row_had_stops_until_that_is_accepted(box):
    read(box, "a.json")
    night(box, [{"id": 1}, {"id": 2}])
    read(box, "a.json", checks=[UNIQUE_ID])
    assert night(box, [{"key": 1}]) == night(box, [{"key": 1}]) == ("stopped", 0)
    assert "--accept" in box.command("run", "main").stdout
    assert night(box, [{"key": 1}], accept=True) == night(box, [{"key": 1}]) == ("success", 1)


@pytest.mark.parametrize("node", ["it", "below", "out"])
def test_quiet_nights_do_not_hide_a_renamed_key(box, node):
    read(box, "a.json")
    box.add("below", "-- @input it\nSELECT * FROM {{ it }}")
    box.export("out", "below", "out.csv")
    box.add(node, checks=[UNIQUE_ID])
    for rows in ([], [{"id": 1}], [], []):
        assert night(box, rows, node) == ("success", 0)
    assert night(box, [{"key": 1}], node) == ("stopped", 0)


def test_only_the_keys_that_the_data_decides_are_optional(box):
    read(box, "a.json", "raw")
    box.add(
        "it", "-- @input raw\nSELECT n, address FROM {{ raw }}", checks=[{"kind": "unique", "fields": ["address.zip"]}]
    )
    assert night(box, [{"n": 1, "address": {"city": "Oslo"}}]) == ("success", 1)
    box.add("it", checks=[UNIQUE_ID])
    assert night(box, [{"n": 1, "address": {"city": "Oslo"}}]) == ("stopped", 0)


def write_glob(box, suffix):
    (box.root / "in").mkdir()
    for name, row in (("1", "1 AS id, 5 AS amount"), ("2", "2 AS id, -500 AS amt")):
        duckdb.sql(f"COPY (SELECT {row}) TO '{box.root}/in/{name}.{suffix}'")


GLOB_CHECKS = [
    {"kind": "fields_present", "fields": ["id"]},
    {"kind": "between", "field": "amount", "min": 0},
    {"kind": "condition", "sql": "amount > 0"},
    {"kind": "condition", "sql": "'amount' <> ''"},
    {"kind": "fields_present", "fields": ["AMOUNT"]},
]


@pytest.mark.parametrize(
    "suffix, sql",
    [
        *((suffix, "FROM {{ path }}") for suffix in ("csv", "jsonl", "parquet")),
        ("csv", "SELECT id, amount::INT AS amount FROM {{ path }} WHERE amount > 0"),
        ("csv", "FROM read_csv({{ path }})"),
        ("parquet", "SELECT id, amount FROM read_parquet({{ path }})"),
    ],
)
def test_each_file_of_a_glob_must_have_the_field(box, suffix, sql):
    write_glob(box, suffix)
    box.add(
        "it", f"-- @kind source\n-- @param path: file\n{sql}", params={"path": f"in/*.{suffix}"}, checks=GLOB_CHECKS
    )
    results = box.run().nodes["it"].checks
    assert [result.level for result in results] == ["passed", "warning", "warning", "passed", "error"]
    assert results[-1].detail == f"Field amount is not in in/2.{suffix}"


@pytest.mark.parametrize(
    "sql, warnings",
    [
        ("SELECT id, amount FROM {{ raw }}", 1),
        ("SELECT id, coalesce(amount, -amt) AS amount FROM {{ raw }}", 0),
        ("FROM {{ raw }} WHERE id = 1", 0),
        ("SELECT id, -v * 100 amount FROM (SELECT id, amt AS v FROM {{ raw }})", 1),
    ],
)
def test_the_gap_follows_the_column_down_until_it_is_closed(box, sql, warnings):
    write_glob(box, "csv")
    read(box, "in/*.csv", "raw")
    box.add("it", f"-- @input raw\n{sql}", checks=GLOB_CHECKS[1:2])
    assert box.succeed().warnings == warnings


def test_a_glob_of_json_is_judged_inside_rows_from(box):
    box.file("in/1.json", '{"items": [{"id": 1}]}')
    box.file("in/2.json", '{"items": [{"key": 2}]}')
    read(box, "in/*.json", rows_from="items", checks=[{"kind": "fields_present", "fields": ["id"]}])
    assert box.run().nodes["it"].checks[0].detail == "Field id is not in in/2.json"
