"""A node isn't computed again if a stored result must be the same, and is whenever it may not be."""

import os
from datetime import date, datetime, timedelta

import duckdb
import pytest

from querylane_tui.core.run.planning import staleness
from querylane_tui.core.run.reuse import recipe
from querylane_tui.core.sql.volatility import varying_word

READS_A = "-- @input a\nSELECT {} AS v FROM {{{{ a }}}}"


def reused(run):
    return {name for name, report in run.nodes.items() if report.reused}


@pytest.mark.parametrize(
    "before, after, question",
    [
        ("[]::INT[]", "NULL::INT[]", "v IS NULL"),
        ("INTERVAL 1 MONTH", "INTERVAL 30 DAYS", "v::TEXT"),
        ("0.0::DOUBLE", "-0.0::DOUBLE", "v::TEXT"),
        ("1::INT", "1::BIGINT", "typeof(v)"),
        ("1.0", "0.10", "v::TEXT"),
        ("0::HUGEINT", "-1::HUGEINT", "v"),
        ("0::DECIMAL(38,2)", "-0.01::DECIMAL(38,2)", "v"),
        ("['a, b']", "['a', 'b']", "len(v)"),
        ("'a'", "'a' COLLATE nocase", "v = 'A'"),
        ("['a']", "['a' COLLATE nocase]", "v = ['A']"),
        ("1::VARIANT", "'1'::VARIANT", "variant_typeof(v)"),
        ("unnest([1, 2])", "unnest([2, 1])", "list(v)"),
    ],
)
def test_rows_that_only_look_alike_are_not_the_same(box, before, after, question):
    box.add("b", READS_A.format(question))
    answers = []
    for value in (before, after):
        box.add("a", f"SELECT {value} AS v")
        box.succeed()
        answers.append(box.rows("b"))
    assert answers[0] != answers[1]


@pytest.mark.parametrize("rows", [3, 150_000])
def test_an_edit_that_leaves_the_rows_costs_one_node(box, rows):
    box.add("a", f"SELECT range AS v, 'x' AS rowid FROM range({rows})")
    box.add("b", READS_A.format("sum(v)"))
    box.succeed()
    box.add("a", f"SELECT range + 0 AS v, 'x' AS rowid FROM range({rows})")
    run = box.succeed()
    assert reused(run) == {"b"} and run.nodes["a"].why_computed == "Its code changed"
    box.add("a", f"SELECT if(range = {rows - 1}, 0, range) AS v, 'x' AS rowid FROM range({rows})")
    assert box.succeed().nodes["b"].why_computed == "The rows of its inputs changed"


def test_another_environment_shares_a_result_that_outlives_its_first_owner(box):
    box.configure(environments={"prod": {}})
    box.add("a", "SELECT 1 AS v")
    box.succeed(environment="prod")
    assert reused(box.succeed()) == {"a"}
    box.add("a", "SELECT 2 AS v")
    box.succeed(environment="prod")
    assert box.rows("a") == [{"v": 1}]


def test_reuse_keeps_neither_files_nor_runs_from_retention(box):
    box.configure(keep_runs=2)
    box.add("a", "SELECT 1 AS v")
    for _ in range(6):
        box.succeed()
    assert len(box.store.history.runs()) == 2 and len(list(box.store.results.glob("*/*/*"))) == 1
    assert box.rows("a") == [{"v": 1}]


@pytest.mark.parametrize("damage", [os.unlink, lambda file: file.write_bytes(b"x" * file.stat().st_size)])
def test_a_damaged_result_is_computed_again(box, damage):
    box.add("a", "SELECT 1 AS v")
    box.add("b", READS_A.format("v"))
    box.succeed()
    [file] = box.store.results.glob("dev/main/*-a-*")
    damage(file)
    assert "a" not in reused(box.succeed()) and box.rows("a") == box.rows("b") == [{"v": 1}]


def test_a_large_file_that_keeps_its_size_and_time_is_read_again(box, monkeypatch):
    monkeypatch.setattr(staleness, "READ_WHOLE_UP_TO", 0), monkeypatch.setattr(recipe, "READ_WHOLE_UP_TO", 0)
    box.read("a.csv", "v\n1\n")
    assert reused(box.succeed()) == {"it"}
    before = (box.root / "a.csv").stat()
    os.utime(box.file("a.csv", "v\n2\n"), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert box.read("a.csv") == [{"v": 2}]


def test_a_source_that_feeds_a_table_is_reused_and_still_remembers(box, shop):
    box.add("a", template="read_file", params={"path": "a.csv"})
    shop.remove("orders")
    shop.load(source="a", mode="replace")
    box.file("a.csv", "code\nx9\n")
    box.succeed()
    assert reused(box.succeed()) == {"a"}
    box.file("a.csv", "code\n9.50\n")
    box.succeed()
    assert shop.db("SELECT code FROM fact") == [("9.50",)]


def test_a_reused_node_counts_and_logs_as_if_it_had_run(box):
    sql = """
        -- @output rows
        SELECT range AS v FROM range(3);
        -- @message
        SELECT 'warning' AS level, 'hello' AS message;
        -- @test small: warning
        FROM {{ rows }} WHERE v > 1;
    """
    box.add("a", sql, checks=[{"kind": "between", "field": "v", "max": 0, "on_fail": "warn"}])
    first, second = box.succeed(), box.succeed()
    assert reused(second) == {"a"} and first.warnings == second.warnings == 3
    lines = [
        [(each["origin"], each["message"]) for each in box.logged() if each["run"] == run.id] for run in (first, second)
    ]
    assert lines[0] == lines[1] and box.rows("a", "check:1") == [{"v": 1}, {"v": 2}]


def test_checks_of_the_time_and_of_earlier_runs_are_evaluated_every_time(box):
    at = datetime.now() - timedelta(hours=2)
    box.add("a", f"SELECT TIMESTAMP '{at}' AS at", checks=[{"kind": "fresh", "field": "at", "within": "1h"}])
    box.succeed(date=date.today() - timedelta(days=1))
    run = box.run()
    assert (run.status, reused(run)) == ("stopped", {"a"}) and box.standings() == {"a": "stale"}


def test_a_drift_check_compares_with_its_own_environment(box):
    box.configure(variables={"rows": 1}, environments={"prod": {}})
    box.add("a", "FROM range({{ var.rows }})", checks=[{"kind": "row_change", "max": 1}])
    box.succeed()
    box.succeed(environment="prod", variables={"rows": "9"})
    run = box.run(variables={"rows": "9"})
    assert (run.status, reused(run)) == ("stopped", {"a"})


def test_the_readers_of_a_kept_table_are_reused_until_it_changes(box, kept):
    kept.from_files(mode="upsert", key=["id"])
    box.add("total", "-- @input t\nSELECT sum(n) AS n FROM {{ t }}")
    first = kept.night("id,n\n1,1\n")
    assert reused(box.succeed()) == reused(kept.night("n,id\n1,1\n")) == {"total"}
    assert not reused(kept.night("id,n\n1,5\n")) and box.rows("total") == [{"n": 5}]
    kept.roll_back(first, forgets=True)
    box.succeed()
    assert box.rows("total") == [{"n": 1}]


def test_another_job_stays_valid_while_the_rows_do(box):
    box.add("a", "SELECT 1 AS v")
    reader = box.other("reader")
    reader.add("b", READS_A.format("v"), inputs={"a": "main/a"})
    box.succeed(), reader.succeed()
    box.succeed(fresh=True)
    assert reader.standings() == {"b": "valid"} and reused(reader.succeed()) == {"b"}


def test_an_export_has_yet_to_write_another_day_with_the_same_rows(box, shop):
    box.add("a", "SELECT 1 AS v WHERE {{ run_date }} IS NOT NULL")
    shop.remove("orders")
    box.add("b", READS_A.format("v").replace("AS v", "AS id"))
    shop.load(source="b", mode="append")
    box.succeed(date=date(2026, 1, 1))
    box.succeed("a", date=date(2026, 1, 2))
    box.succeed(stale_only=True, date=date(2026, 1, 2))
    assert shop.ids() == [1, 1]


def test_the_zone_of_a_schedule_counts(box):
    box.add("a", "SELECT hour(TIMESTAMPTZ '2026-01-01 00:00:00+00') AS v")
    for zone, hour in (("Asia/Tokyo", 9), ("Europe/Oslo", 1)):
        box.job_settings = {"schedule": {"cron": "0 3 * * *", "timezone": zone}}
        box.add("a")
        assert box.standings()["a"] != "valid"
        box.succeed()
        assert box.rows("a") == [{"v": hour}]


def test_the_zone_of_the_machine_counts(box):
    box.add("a", "SELECT hour(TIMESTAMPTZ '2026-01-01 00:00:00+00') AS v")
    for zone, hour in (("Asia/Tokyo", 9), ("Europe/Oslo", 1)):
        box.command("run", "main", env=os.environ | {"TZ": zone})
        assert box.rows("a") == [{"v": hour}]


def test_every_function_that_duckdb_calls_unsteady_is_judged():
    """DuckDB also flags what only depends on the time zone, which is part of every recipe."""
    zoned = (
        "+ - century date_diff date_part date_sub date_trunc datediff datepart datesub datetrunc day dayname dayofmonth"
    )
    zoned += " dayofweek dayofyear decade era generate_series hour isodow isoyear julian last_day make_timestamptz microsecond"
    zoned += " millennium millisecond minute month monthname quarter range second strftime time_bucket timezone"
    zoned += " timezone_hour timezone_minute week weekday weekofyear year yearweek"
    harmless = "error getvariable write_log in_search_path current_database current_schema current_schemas"
    flagged = duckdb.sql(
        "SELECT DISTINCT function_name FROM duckdb_functions() WHERE stability <> 'CONSISTENT'"
    ).fetchall()
    missed = {name for (name,) in flagged if not varying_word(f"SELECT {name}()", "duckdb")}
    assert missed <= {*zoned.split(), *harmless.split()}


@pytest.mark.parametrize(
    "sql, word",
    [
        ("SELECT age, today, sample FROM people", None),
        ("SELECT born.age() FROM people", "age()"),
        ('SELECT "random" /* dice */ ()', "random"),
        ("SELECT ago(INTERVAL 1 DAY)", "ago()"),
        ("SELECT current_date", "current_date"),
        ("FROM t USING SAMPLE 10%", "SAMPLE"),
    ],
)
def test_a_columns_name_is_no_call(sql, word):
    assert varying_word(sql, "duckdb") == word


@pytest.mark.parametrize(
    "value, given, expected",
    [
        (2, None, 2),
        (2, "-3", -3),
        ("o'k", None, "o'k"),
        ("a", "1; --", "1; --"),
        (True, "false", False),
        (["a"], '["b"]', ["b"]),
    ],
)
def test_a_variable_is_a_constant_of_its_declared_type(box, value, given, expected):
    box.configure(variables={"it": value})
    box.add("a", "SELECT {{ var.it }} AS v")
    box.succeed(variables={"it": given} if given else {})
    assert box.rows("a") == [{"v": expected}]


def test_a_variable_that_is_unknown_or_quoted_is_named_with_its_line(box):
    box.configure(variables={"rate": 2})
    box.add("a", "SELECT\n{{ var.rat }}")
    box.add("b", "SELECT '{{ var.rate }}'")
    first, second = box.problems()
    assert "a.sql:2" in first and "rate" in first and "plain text" in second


def test_a_run_of_what_is_stale_does_not_append_the_same_rows_again(box, shop):
    box.add("a", "SELECT 1 AS id")
    shop.remove("orders")
    shop.load(source="a", mode="append")
    box.add("t", "-- @input a\nFROM {{ a }}", keep={"mode": "append"})
    box.succeed(date=date(2026, 1, 1))
    box.add("a", "SELECT 1 + 0 AS id")
    box.succeed(stale_only=True)
    assert shop.ids() == [1] and box.rows("t") == [{"id": 1}] and set(box.standings().values()) == {"valid"}
    box.add("a", "SELECT 2 AS id")
    box.succeed(stale_only=True)
    assert shop.ids() == [1, 2]
