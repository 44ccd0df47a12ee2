import os
from datetime import date

import pytest

from tests.sandbox import column, outcomes


@pytest.mark.parametrize(
    "values, bounds, failing",
    [
        (["1", "2", "3", "4", "NULL"], {"min": 2, "max": 3}, 2),
        (["2", "3"], {"max": 2.5}, 1),
        (["2::TINYINT"], {"min": -1000, "max": "1e3"}, 0),
        (["9007199254740993", "9007199254740992"], {"max": 9007199254740992}, 1),
        (["'nan'::DOUBLE", "'inf'", "0.1"], {"min": 0.1}, 1),
        (["TIMESTAMP '2026-12-31 23:59:00'", "'2027-01-01'"], {"max": date(2026, 12, 31)}, 1),
        (["DATE '2026-12-31'"], {"min": "2026-12-31T00:00:01"}, 1),
        (["TIME '08:00:00'", "'18:00:00'"], {"max": "17:00"}, 1),
        (["INTERVAL 3 HOUR"], {"max": "2 hours"}, 1),
        (["'b'", "'z'", "' '"], {"min": "a", "max": "m"}, 1),
        (["'5'::JSON", "'50'", "'\"many\"'", "'null'"], {"max": 10}, 2),
        (["NULL::VARCHAR"], {"max": 10}, 0),
    ],
)
def test_between(box, values, bounds, failing):
    [found] = box.judged(column(*values), {"kind": "between", "field": "x", **bounds})
    assert (found.failing_rows, found.passed) == (failing, not failing), found.detail


@pytest.mark.zones
@pytest.mark.parametrize(
    "check, cause",
    [
        ({"kind": "between", "field": "word", "min": 1}, "VARCHAR, which can't be compared with 1"),
        ({"kind": "between", "field": "n", "min": "2026-01-01"}, "can't be compared"),
        ({"kind": "between", "field": "word", "max": "500"}, "can't be compared"),
        ({"kind": "between", "field": "word", "min": "2020-01-01"}, "can't be compared"),
        ({"kind": "between", "field": "gone", "min": 1}, "Field gone is not in the result"),
        ({"kind": "fresh", "field": "n", "within": "1h"}, "not a date or a time"),
        ({"kind": "condition", "sql": "n + 1"}, "must be true or false"),
        ({"kind": "condition", "sql": "gone > 1"}, "gone"),
        ({"kind": "condition", "sql": "sum(n) > 1"}, "aggregate"),
        ({"kind": "condition", "sql": "word::INT > 1"}, "Could not be evaluated"),
        ({"kind": "not_empty", "fields": ["n"], "where": "gone"}, "gone"),
        ({"kind": "references", "fields": ["n"], "to": "other"}, "Field n is not in other"),
    ],
)
@pytest.mark.parametrize("on_fail", ["warn", "quarantine"])
def test_a_check_that_does_not_fit_the_data_fails_the_node(box, check, cause, on_fail):
    box.add("other", "SELECT 1 AS m")
    box.add(
        "it",
        "SELECT 1 AS n, 'a' AS word",
        checks=[check | {"on_fail": "warn" if check["kind"] == "fresh" else on_fail}],
    )
    report = box.run().nodes["it"]
    assert report.status == "failed" and cause in report.error


@pytest.mark.zones
@pytest.mark.parametrize(
    "check, key, complaint",
    [
        ({"kind": "fresh", "field": "x", "within": "soon"}, "within", "isn't a duration"),
        ({"kind": "row_change", "max": "lots"}, "max", "nor a share"),
        ({"kind": "unique", "fields": ["x"], "tolerance": 0.5}, "tolerance", "nor a share"),
        ({"kind": "unique", "fields": ["x"], "tolerance": "120%"}, "tolerance", "at most 100%"),
        ({"kind": "min_rows", "rows": 1, "tolerance": 1}, "tolerance", "Unknown key"),
        ({"kind": "min_rows", "rows": 1, "on_fail": "quarantine"}, "on_fail", "no failing rows"),
        ({"kind": "between", "field": "x", "min": True}, "min", "Expected a number"),
        ({"kind": "between", "field": "x", "min": 2, "max": 1}, "[[", "above"),
        ({"kind": "condition", "sql": "x IN (FROM 'secret.csv')"}, "sql", "secret.csv"),
        ({"kind": "condition", "sql": "true) OR (true"}, "sql", "one SQL expression"),
        ({"kind": "unique", "fields": ["x"], "where": "EXISTS (FROM duckdb_settings())"}, "where", "duckdb_settings"),
        ({"kind": "references", "fields": ["x"], "to": "chld"}, "to", "Did you mean 'child'"),
        ({"kind": "references", "fields": ["x"], "to": "child"}, "to", "cycle"),
    ],
)
def test_a_bad_setting_is_refused_with_its_line(box, check, key, complaint):
    box.add("child", "-- @input it\nFROM {{ it }}")
    box.add("it", "SELECT 1 AS x", checks=[check])
    [problem] = box.problems()
    file, line, text = problem.split(":", 2)
    assert complaint in text and (box.root / file).read_text().splitlines()[int(line) - 1].startswith(key)


def test_where_narrows_what_is_compared_and_what_a_share_is_of(box):
    rows = "FROM (VALUES (1, 'a'), (1, 'b'), (2, 'a'), (2, 'a'), (3, 'a'), (NULL, 'a'), (4, NULL)) AS t(x, side)"
    unique = {"kind": "unique", "fields": ["x"], "where": "side = 'a' -- only these"}
    found = box.judged(
        rows,
        unique | {"tolerance": "50%"},
        unique | {"tolerance": "49%", "hint": "Ask sales"},
        {"kind": "condition", "sql": "x > 1"},
    )
    assert [(each.failing_rows, each.passed) for each in found] == [(2, True), (2, False), (2, False)]
    assert found[1].summary.endswith("Ask sales") and found[2].detail.endswith("1 row where it is null skipped")


def test_references_makes_an_ancestor_and_a_null_there_hides_nothing(box):
    box.add("known", "FROM (VALUES ('1', 'a'), (NULL, 'b'), ('007', 'a')) AS t(code, side)")
    pair = {"kind": "references", "fields": ["x", "side"], "to": "known.result", "to_fields": ["code", "side"]}
    rows = "FROM (VALUES (1, 'a'), (1, 'b'), (7, 'a'), (NULL, 'a')) AS t(x, side)"
    found = box.judged(rows, pair, pair | {"fields": ["x"], "to_fields": ["code"]})
    assert [each.failing_rows for each in found] == [2, 1]
    box.add("known", "SELECT error('no') AS code")
    assert outcomes(box.run("it")) == {"known": "failed", "it": "blocked"}


@pytest.mark.zones
@pytest.mark.parametrize("values", [["NULL::DATE"], ["'infinity'::DATE", "'2001-01-01'"], ["NULL::VARCHAR"]])
def test_fresh_needs_a_real_recent_value(box, values):
    assert not box.judged(column(*values), {"kind": "fresh", "field": "x", "within": "7d"})[0].passed


def test_drift_of_an_export_is_from_its_last_write_and_a_debug_run_moves_nothing(box):
    box.add("it", "FROM range(10)")
    box.export("out", "it", "out.csv", checks=[{"kind": "row_change", "max": "20%"}, {"kind": "same_columns"}])
    box.succeed()
    box.add("it", "FROM range(12)")
    box.succeed()
    box.add("it", "SELECT range AS n FROM range(15)")
    box.succeed(debug=True, accept=True)
    assert [check.detail for check in box.run().nodes["out"].checks if check.stops] == [
        "15 rows, and 12 were last published (+25.0%)",
        "n was added; range was dropped",
    ]
    box.succeed(accept=True)
    box.succeed()


def test_a_secret_in_a_columns_name_is_no_drift(box):
    box.configure(connections={"api": {"type": "http", "url": "http://127.0.0.1", "token": "amount"}})
    box.add("it", "SELECT 1 AS amount", checks=[{"kind": "same_columns"}])
    box.succeed()
    assert box.succeed().nodes["it"].checks[0].detail == "As last published"


@pytest.mark.parametrize(
    "key, known, passes",
    [
        ("16777217", "16777216::FLOAT", False),
        ("1.4::DECIMAL(38,1)", "1::DECIMAL(38,0)", False),
        ("5", "5.0::DOUBLE", True),
    ],
)
def test_references_rounds_no_key(box, key, known, passes):
    box.add("known", f"SELECT {known} AS x")
    assert box.judged(f"SELECT {key} AS x", {"kind": "references", "fields": ["x"], "to": "known"})[0].passed == passes


def test_same_columns_sees_inside_json_rows(box):
    def judged(last):
        items = '{"id": 1},' * 1500 + last
        return box.judged(f"SELECT '[{items}]'::JSON AS items", {"kind": "same_columns"}, rows_from="items")[0].detail

    judged('{"id": 2}')
    assert judged('{"id": -2.5}') == "As last published"
    assert judged('{"id": "x", "late": 1}') == "late was added; id was NUMBER and is JSON"


@pytest.mark.zones
@pytest.mark.parametrize("key", ["TIMESTAMP '2026-07-01 00:00:00'", "DATE '2026-07-01'"])
def test_references_takes_a_time_without_a_zone_as_this_machines(box, key):
    box.add("known", f"SELECT {key} AS x")
    box.add(
        "it",
        "SELECT TIMESTAMPTZ '2026-07-01 04:00:00Z' AS x",
        checks=[{"kind": "references", "fields": ["x"], "to": "known"}],
    )
    assert box.command("run", "main", env=os.environ | {"TZ": "America/New_York"}).returncode == 0


@pytest.mark.zones
@pytest.mark.parametrize(
    "values, passes, said",
    [
        (
            ["DATE '2001-01-01'", "DATE '2206-01-01'"],
            False,
            "2001-01-01, older than 24h; 1 value more than a day ahead left out",
        ),
        (["now() + INTERVAL 25 HOUR"] * 2, False, "There is no value; 2 values more than a day ahead left out"),
        (["now() + INTERVAL 23 HOUR"], True, "within 24h"),
        (["current_date + 1", "DATE '5000000-01-01'"], True, "within 24h; 1 value more than a day ahead left out"),
    ],
)
def test_fresh_leaves_out_the_future(box, values, passes, said):
    [result] = box.judged(column(*values), {"kind": "fresh", "field": "x", "within": "24h"})
    assert result.passed == passes and result.detail.endswith(said)


@pytest.mark.parametrize("type", ["FLOAT", "DOUBLE", "DOUBLE::JSON"])
def test_nan_is_empty_and_out_of_range(box, type):
    rows = column(f"'1.5'::{type}", f"'nan'::{type}")
    results = box.judged(rows, {"kind": "not_empty", "fields": ["x"]}, {"kind": "between", "field": "x", "min": 0})
    assert [result.failing_rows for result in results] == [1, 1]


@pytest.mark.zones
def test_fresh_fails_on_no_rows_even_if_their_columns_are_unknown(box):
    box.file("empty.json", "[]")
    check = {"kind": "fresh", "field": "at", "within": "1d", "on_fail": "warn"}
    box.add("it", template="read_file", params={"path": "empty.json"}, checks=[check])
    [result] = box.succeed().nodes["it"].checks
    assert (result.passed, result.detail) == (False, "There is no value")
