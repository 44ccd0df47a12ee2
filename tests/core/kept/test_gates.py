"""Messages, tests and checks judge a kept table as it would be."""

from datetime import date

import pytest

from tests.sandbox import outcomes

UNIQUE = {"kind": "unique", "fields": ["id"]}


def test_old_rows_are_spared_only_the_checks_that_they_have_passed(box, kept):
    checks = [
        UNIQUE,
        {"kind": "between", "field": "n", "max": 9},
        {"kind": "condition", "sql": "current_date > DATE '2000-01-01'"},
    ]
    kept.from_files(checks=checks, mode="append")
    kept.night("id,n\n1,5\n2,9\n")
    details = [check.detail for check in kept.night("id,n\n3,1\n").nodes["t"].checks]
    assert details == ["1 new row checked, and 2 passed before"] * 2 + ["3 rows checked"]
    assert "Unique (id): 2 rows sharing" in kept.bad_night("id,n\n1,1\n")
    assert "1 row out of range" in kept.bad_night("id,n\n4,10\n")
    box.add("t", checks=[checks[1] | {"max": 8}])
    assert "1 row out of range" in kept.bad_night("id,n\n4,1\n")


def test_a_check_that_warned_goes_on_judging_the_old_rows(kept):
    kept.from_files(checks=[{"kind": "not_empty", "fields": ["n"], "on_fail": "warn"}], mode="append")
    kept.night("id,n\n1,\n2,3\n")
    assert kept.night("id,n\n3,1\n").nodes["t"].checks[0].failing_rows == 1


def test_an_upsert_frees_the_values_of_the_rows_that_it_replaces(kept):
    kept.from_files(checks=[{"kind": "unique", "fields": ["email"]}], mode="upsert", key=["id"])
    kept.night("id,email\n1,a\n2,b\n")
    kept.night("id,email\n1,b\n2,a\n")
    assert "2 rows sharing" in kept.bad_night("id,email\n3,a\n")


def test_a_rejected_table_can_be_read_and_compared(box, kept):
    kept.from_files(checks=[{"kind": "row_change", "max": 1}], mode="append")
    kept.night("id\n1\n2\n")
    kept.deliver("id\n3\n4\n")
    run = box.run()
    assert (run.status, len(kept.table()), len(kept.table(run=run.id))) == ("stopped", 2, 4)
    assert "2 rows added" in box.command("compare", "main", "t").stdout
    box.succeed(accept=True)
    assert len(kept.table()) == 4


@pytest.mark.parametrize("keep", [{"mode": "append"}, {"mode": "upsert", "key": ["n"]}])
def test_quarantine_sets_aside_a_new_row_that_repeats_an_old_one_and_requeues_it(box, kept, keep):
    kept.from_files(checks=[UNIQUE | {"on_fail": "quarantine"}], **keep)
    kept.night("id,n\n1,1\n2,2\n")
    run = kept.night("id,n\n2,3\n4,4\n5,5\n")
    assert kept.table() == [(1, 1), (2, 2), (4, 4), (5, 5)]
    for n in range(6, 18):
        kept.night(f"id,n\n{n},{n}\n")
    assert kept.table(output="result_rejected", run=run.id) == [(2, 3, "Unique (id)")]
    box.add("t", checks=[])
    box.succeed(requeue=True)
    box.succeed(requeue=True)
    assert kept.table().count((2, 3)) == 1


def test_blocks_read_the_nights_input_and_the_whole_table(box, kept):
    kept.from_files(
        """
        -- @output clean
        FROM {{ source }} WHERE id > 0;
        -- @output all_rows
        FROM {{ clean }};
        -- @output total
        SELECT count(*) AS n FROM {{ all_rows }};
        -- @message
        SELECT 'info' AS level, (SELECT count(*) FROM {{ source }}) || ' of ' || n AS message FROM {{ total }};
        -- @test positive: warning
        FROM {{ source }} WHERE id < 0
        """.replace("        ", ""),
        mode="append",
        output="all_rows",
    )
    kept.night("id\n1\n2\n")
    report = kept.night("id\n3\n-1\n").nodes["t"]
    assert ([each.message for each in report.messages], report.warnings) == (["2 of 3"], 1)
    assert kept.table(output=report.tests[0].evidence) == [(-1,)]
    assert (kept.table(output="clean"), kept.table(output="total")) == ([(3,)], [(3,)])
    report = box.succeed().nodes["t"]
    assert ([each.message for each in report.messages], report.warnings) == (["0 of 3"], 0)
    assert kept.table(output="clean") == []


def test_a_check_beside_the_table_stops_it_in_a_whole_and_in_a_partial_run(box, kept):
    kept.from_files(mode="append")
    box.add("gate", "-- @input source\nFROM {{ source }}", checks=[{"kind": "between", "field": "id", "max": 9}])
    kept.night("id\n1\n")
    kept.deliver("id\n10\n")
    for select in ((), ("t",)):
        assert outcomes(box.run(*select))["t"] == "skipped"
    assert kept.table() == [(1,)]


@pytest.mark.zones
def test_fresh_notices_a_quiet_night_and_counts_from_a_past_run_date(box, kept):
    kept.from_files(checks=[{"kind": "fresh", "field": "day", "within": "1d"}], mode="append")
    kept.night("day\n2026-01-04\n", date=date(2026, 1, 5))
    assert "more than 1d before the run date" in box.run(date=date(2026, 1, 6)).nodes["t"].error
    assert "older than 1d" in box.run().nodes["t"].error


def test_references_can_point_at_a_kept_table_and_not_at_its_new_rows(box, kept):
    kept.from_files(mode="append")
    box.add("other", "SELECT 1 AS id", checks=[{"kind": "references", "fields": ["id"], "to": "t"}])
    kept.night("id\n1\n")
    kept.night("id\n2\n")
    box.add("other", checks=[{"kind": "references", "fields": ["id"], "to": "t.result_new"}])
    assert "t.result_new has only what is new" in box.problems()[0]


def test_a_debug_run_shows_the_table_as_it_would_be_and_changes_nothing(box, kept):
    kept.from_files(mode="append")
    kept.night("id\n1\n")
    run = kept.night("id\n2\n", debug=True)
    assert (kept.table(run=run.id), kept.table()) == ([(1,), (2,)], [(1,)])
    box.succeed()
    assert kept.table() == [(1,), (2,)]


@pytest.mark.parametrize(
    "keep, complaint",
    [
        ({"mode": "upsrt"}, "Did you mean 'upsert'"),
        ({}, "mode"),
        ({"mode": "upsert"}, "needs a 'key'"),
        ({"mode": "replace"}, "needs 'by'"),
        ({"mode": "append", "output": "reslt"}, "Did you mean 'result'"),
        ({"mode": "replace", "by": ["id"]}, "set only_new = true"),
        ({"mode": "history", "key": ["id"], "deletes": True}, "can't tell which keys are gone"),
    ],
)
def test_a_keep_that_makes_no_sense_is_refused_with_its_line(box, kept, keep, complaint):
    kept.from_files(**keep)
    kept.deliver("id\n1\n")
    [problem] = box.problems()
    assert problem.startswith("jobs/main/job.toml:") and complaint in problem
