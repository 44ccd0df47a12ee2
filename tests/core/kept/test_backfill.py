"""`run --date FIRST..LAST`, and the days that history calls missing."""

import json
import signal
from datetime import date

import pytest

from tests.choices import take
from tests.sandbox import NEVER_ENDS, until

DAY = "SELECT day({{ run_date }}) AS id"


def backfill(box, days, *options):
    done = box.command("run", "main", "--date", days, "--json", *options)
    return done.returncode, [(run["run_date"][-2:], run["status"]) for run in json.loads(done.stdout)]


def test_it_stops_at_a_failure_and_resumes_there(box, kept):
    box.add("t", DAY, keep={"mode": "append"}, checks=[{"kind": "condition", "sql": "id <> 3"}])
    assert backfill(box, "2026-01-01..2026-01-04") == (3, [("01", "success"), ("02", "success"), ("03", "stopped")])
    box.add("t", checks=[])
    assert backfill(box, "2026-01-01..2026-01-04") == (0, [("03", "success"), ("04", "success")])
    assert backfill(box, "2026-01-01..2026-01-04") == (0, [])
    assert kept.table() == [(1,), (2,), (3,), (4,)]


def test_a_cancelled_backfill_keeps_its_finished_days(box, kept):
    box.add("t", DAY, keep={"mode": "append"})
    box.add("slow", "-- @input t\n" + NEVER_ENDS.replace("10_000", "(day({{ run_date }}) // 2) * 10_000"))
    child = box.spawn("run", "main", "--date", "2026-01-01..2026-01-03")
    until(lambda: len(box.store.history.runs()) == 2 and len(kept.table()) == 2)
    child.send_signal(signal.SIGINT)
    assert child.wait() == 130
    box.add("slow", "-- @input t\nFROM {{ t }}")
    assert backfill(box, "2026-01-01..2026-01-03") == (0, [("02", "success"), ("03", "success")])
    assert kept.table("slow") == [(1,), (2,), (3,)]


def test_a_new_table_is_filled_without_repeating_the_days_of_the_others(box, kept):
    box.add("t", DAY, keep={"mode": "append"})
    box.add("changes", "SELECT 1 AS id, {{ run_date }} AS v", keep={"mode": "history", "key": ["id"]})
    backfill(box, "2026-01-02..2026-01-03")
    box.add("u", DAY, keep={"mode": "append"})
    assert backfill(box, "2026-01-02..2026-01-03") == (0, [("02", "success"), ("03", "success")])
    assert (kept.table(), kept.table("u"), len(kept.table("changes"))) == ([(2,), (3,)], [(2,), (3,)], 2)


def test_a_day_that_a_history_has_gone_past_still_reaches_the_other_tables(box, kept):
    box.add("t", DAY, keep={"mode": "append"})
    box.add("changes", "SELECT 1 AS id, {{ run_date }} AS v", keep={"mode": "history", "key": ["id"]})
    for day in (1, 3):
        box.succeed(date=date(2026, 1, day))
    assert "Missing days of main in dev: 2026-01-02" in box.command("history").stdout
    assert box.succeed(date=date(2026, 1, 2)).warnings == 1
    assert (sorted(kept.table()), len(kept.table("changes"))) == ([(1,), (2,), (3,)], 2)
    assert "Missing" not in box.command("history").stdout


def test_an_earlier_day_that_would_overwrite_a_later_one_offers_to_load_them_in_order(box, kept):
    box.add("t", "SELECT 1 AS id, day({{ run_date }}) AS v", keep={"mode": "upsert", "key": ["id"]})
    for day in (1, 3):
        box.succeed(date=date(2026, 1, day))
    run = box.run(date=date(2026, 1, 2))
    assert run.nodes["t"].choices[0].safe and kept.table() == [(1, 3)]
    take(box, run, "t", "--again")
    assert "Missing" not in box.command("history").stdout
    assert kept.table() == [(1, 3)]


def test_only_the_days_of_a_schedule_can_be_missing(box):
    box.job_settings = {"schedule": {"cron": "0 6 * * 1-5", "enabled": False}}
    box.add("t", DAY, keep={"mode": "append"})
    for day in (8, 13):
        box.succeed(date=date(2026, 1, day))
    assert "Missing days of main in dev: 2026-01-09, 2026-01-12" in box.command("history").stdout


@pytest.mark.parametrize(
    "days", ["2026-01-03..2026-01-01", "2026-01-01..", "..", "1900-01-01..2026-01-01", "2026-02-30", "yesterday"]
)
def test_a_stretch_that_makes_no_sense_runs_nothing(box, days):
    box.add("t", DAY)
    done = box.command("run", "main", "--date", days)
    assert (done.returncode, box.store.history.runs()) == (2, []) and "--date" in done.stderr
