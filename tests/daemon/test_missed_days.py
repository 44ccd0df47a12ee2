"""What a firing makes up after the daemon was off."""

from datetime import date, datetime

import pytest

from querylane_tui.core.project.schedule import Schedule
from querylane_tui.daemon.scheduler import Daemon

RULE = {"cron": "30 23 * * 1-5", "timezone": "America/Los_Angeles"}
THURSDAY = "2026-01-08T23:30:01-08:00"
NEXT_WEDNESDAY = "2026-01-14T23:30-08:00"


@pytest.fixture
def fire_after_a_pause(box):
    box.job_settings = {"schedule": RULE}

    async def fire():
        rule = Schedule(**RULE)
        box.store.schedules.remember("main", rule.model_dump_json(exclude_none=True), THURSDAY)
        await Daemon(box.root, box.store).fire("main", rule, datetime.fromisoformat(NEXT_WEDNESDAY))
        runs = reversed(box.store.history.runs())
        return [(run.run_date.day, run.status) for run in runs if run.trigger == "schedule"]

    return fire


async def test_each_missed_day_of_the_schedule_is_run_in_order_unless_it_was_loaded(box, kept, fire_after_a_pause):
    box.add("t", "SELECT day({{ run_date }}) AS id", keep={"mode": "append"})
    box.succeed(date=date(2026, 1, 12))
    assert await fire_after_a_pause() == [(9, "success"), (13, "success"), (14, "success")]
    assert kept.table() == [(12,), (9,), (13,), (14,)]


async def test_a_bad_day_among_them_holds_up_no_other_and_stays_missing(box, fire_after_a_pause):
    checks = [{"kind": "condition", "sql": "id <> 12"}]
    box.add("t", "SELECT day({{ run_date }}) AS id", keep={"mode": "append"}, checks=checks)
    assert await fire_after_a_pause() == [(9, "success"), (12, "stopped"), (13, "success"), (14, "success")]
    assert "Missing days of main in dev: 2026-01-12" in box.command("history").stdout


async def test_a_job_that_holds_only_its_last_day_runs_once(box, fire_after_a_pause):
    box.add("t", "SELECT {{ run_date }} AS day")
    box.export("out", "t", "out.csv")
    assert await fire_after_a_pause() == [(14, "success")]


async def test_a_failed_day_is_tried_again_at_the_next_firing(box, kept, fire_after_a_pause):
    box.add(
        "t",
        "SELECT day({{ run_date }}) AS id",
        keep={"mode": "append"},
        checks=[{"kind": "condition", "sql": "id <> 12"}],
    )
    await fire_after_a_pause()
    box.add("t", checks=[])
    await Daemon(box.root, box.store).fire("main", Schedule(**RULE), datetime.fromisoformat("2026-01-15T23:30-08:00"))
    assert sorted(kept.table()) == [(9,), (12,), (13,), (14,), (15,)]
