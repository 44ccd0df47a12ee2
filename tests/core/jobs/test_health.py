"""`status` for a whole project."""

import json
import os
import time
from datetime import UTC, datetime, timedelta

import pytest

from querylane_tui.core.analysis.health import project_health
from querylane_tui.core.project.schedule import Schedule
from tests.sandbox import column

UNIQUE = {"kind": "unique", "fields": ["x"]}


def health(box):
    return project_health(box.project, box.store, [box.job], None)[box.name]


def test_a_job_goes_through_its_states(box):
    box.add("a", column(1, 1), checks=[UNIQUE])
    box.add("b", "-- @input a\nFROM {{ a }}")
    assert health(box).state == "never"
    box.run()
    stopped = health(box)
    assert (stopped.state, stopped.node, stopped.failing_checks) == ("stopped", "a", [stopped.cause])
    box.add("a", checks=[UNIQUE | {"on_fail": "warn"}])
    box.succeed("a")
    assert (health(box).state, health(box).cause) == ("stopped", "b hasn't run since run 1 stopped")
    box.succeed("b")
    assert health(box).state == "warnings"
    box.add("a", column(1))
    box.succeed()
    box.run(debug=True)
    assert (health(box).state, health(box).recent) == ("ok", ["stopped", "warnings", "success", "success"])
    box.file("jobs/main/job.toml", "nope")
    assert health(box).state == "failed"


def test_a_firing_that_could_not_start_is_a_failure_until_the_job_runs(box):
    box.result_of("SELECT 1")
    box.store.history.record_unstarted("main", "dev", None, "failed", "On the wrong branch.")
    assert (health(box).state, health(box).cause) == ("failed", "On the wrong branch.")
    box.succeed()
    assert health(box).state == "ok"


def test_a_failed_node_that_was_deleted_no_longer_counts(box):
    box.add("bad", "SELECT error('x')")
    box.add("good", "SELECT 1")
    box.run()
    (box.root / "jobs/main/bad.sql").unlink()
    box.file("jobs/main/job.toml", "")
    assert health(box).state == "ok"


@pytest.mark.zones
def test_a_job_is_late_once_a_firing_has_not_happened(box):
    box.job_settings["schedule"] = {"every": "1h"}
    box.result_of("SELECT 1")
    assert health(box).state == "ok"
    os.utime(box.root / "jobs/main/job.toml", (time.time() - 7200,) * 2)
    assert "the daemon isn't running" in health(box).cause
    rule = Schedule(every="1h").model_dump_json(exclude_none=True)
    for age, state in ((timedelta(0), "ok"), (timedelta(hours=2), "late")):
        box.store.schedules.remember("main", rule, (datetime.now(UTC) - age).isoformat())
        assert health(box).state == state


def test_a_job_is_late_while_it_waits_for_one_that_failed(box):
    up = box.other("up")
    up.add("a", "SELECT error('x')")
    box.job_settings["schedule"] = {"after": ["up"]}
    box.result_of("SELECT 1")
    up.run()
    assert (health(box).state, health(box).cause) == ("late", "It waits for up, whose run 2 didn't succeed")


@pytest.mark.zones
def test_the_command_looks_at_the_scheduled_environment(box):
    box.configure(environments={"prod": {}})
    box.job_settings["schedule"] = {"cron": "0 0 1 1 *", "environment": "prod", "timezone": "Pacific/Honolulu"}
    box.result_of("SELECT 1")
    assert "main in prod  never" in box.command("status").stdout
    assert [box.command("status", "--check", *more).returncode for more in ([], ["main"], ["--env", "dev"])] == [
        1,
        1,
        0,
    ]
    assert json.loads(box.command("status", "--json").stdout)["jobs"]["main"]["next"].endswith("-01-01T00:00:00-10:00")
