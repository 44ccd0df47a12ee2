"""Jobs that load by date from each other's kept tables."""

import re
from datetime import UTC, date, datetime, timedelta

import pytest

from querylane_tui.core.analysis.health import project_health
from querylane_tui.core.delivery.calendar import missing_days
from querylane_tui.core.problems import InvalidProject
from querylane_tui.core.project.loader import JobLoader
from querylane_tui.core.run.many.following import runs_to_follow

APPEND = {"mode": "append"}
COUNTS_ITS_DAY = (
    "-- @input rows\nSELECT {{ run_date }} AS day, count(*) AS n FROM {{ rows }} WHERE day = {{ run_date }}"
)
EACH_MIDNIGHT = {"cron": "0 0 * * *", "timezone": "UTC"}


def day(number):
    return date(2026, 3, number)


@pytest.fixture
def chain(box):
    """The jobs a, b and c, each of which counts its day's rows in the one before."""
    a, b, c = map(box.other, "abc")
    a.add("t", "SELECT {{ run_date }} AS day, 1 AS n", keep=APPEND)
    b.add("t", COUNTS_ITS_DAY, inputs={"rows": "a/t"}, keep=APPEND)
    c.add("t", COUNTS_ITS_DAY, inputs={"rows": "b/t"}, keep=APPEND)
    return a, b, c


def counts(job):
    return sorted((int(row["day"][-2:]), row["n"]) for row in job.rows("t", "result"))


def follow_the_advice(box, *refused_command):
    refused = box.command("run", *refused_command)
    assert refused.returncode == 2
    advice = re.search(r"querylane-tui (run \S+ --env dev( --date [\d.-]+\d)?)", refused.stderr)
    assert box.command(*advice[1].split()).returncode == 0


def test_a_day_that_the_table_above_lacks_is_not_loaded_without_it(box, chain):
    a, b, _ = chain
    for number in (1, 3):
        a.succeed(date=day(number))
        b.succeed(date=day(number))
    follow_the_advice(box, "b", "--date", "2026-03-02")
    assert counts(a) == counts(b) == [(1, 1), (2, 1), (3, 1)]


def test_a_day_that_will_never_come_can_be_accepted(chain):
    a, b, _ = chain
    a.succeed(date=day(1))
    a.succeed(date=day(3))
    with pytest.raises(InvalidProject, match="--accept"):
        b.run(date=day(2), accept=True)  # it answers only what was asked
    b.succeed(date=day(2), accept=True)
    assert counts(b) == [(2, 0)]


def test_the_advice_for_a_stale_table_loads_no_day_twice(box, chain):
    a, b, c = chain
    for job in (a, b, c):
        job.succeed(date=day(1))
    a.succeed(date=day(2))
    follow_the_advice(box, "c", "--date", "2026-03-02")
    c.succeed(date=day(2))
    assert counts(a) == counts(b) == counts(c) == [(1, 1), (2, 1)]


def test_the_advice_for_another_days_rows_loads_no_day_twice(box, chain):
    a, b, _ = chain
    a.add("today", "SELECT {{ run_date }} AS day")
    b.add("t", COUNTS_ITS_DAY, inputs={"rows": "a/today"}, keep=APPEND)
    a.succeed(date=day(1))
    a.succeed(date=day(2))
    follow_the_advice(box, "b", "--date", "2026-03-01")
    assert (counts(a), counts(b)) == ([(1, 1), (2, 1)], [(1, 1)])


def test_a_gap_fails_the_jobs_health_until_it_is_given_up(box, chain):
    a, _, _ = chain
    a.succeed(date=day(1))
    a.succeed(date=day(4))
    health = project_health(box.project, box.store, [a.job], None)["a"]
    assert (health.state, health.cause) == ("late", "Missing days: 2026-03-02..2026-03-03")
    assert box.command("state", "a", "skip", "2026-03-02..2026-03-03").returncode == 0
    assert project_health(box.project, box.store, [a.job], None)["a"].state == "ok"


@pytest.mark.zones
def test_today_is_missing_once_its_firing_has_failed(box, chain):
    a, _, _ = chain
    a.job_settings["schedule"] = EACH_MIDNIGHT
    a.add("t", keep=APPEND)
    today = datetime.now(UTC).date()
    a.succeed(date=today - timedelta(1))
    assert missing_days(box.project, a.job, "dev", box.store) == []
    box.store.history.record_unstarted("a", "dev", None, "failed", "On the wrong branch.", today)
    assert missing_days(box.project, a.job, "dev", box.store) == [(today, today)]


@pytest.mark.zones
def test_a_follower_is_due_for_a_day_once_every_leader_has_it(box, chain):
    a, b, c = chain
    for job, schedule in ((a, EACH_MIDNIGHT), (b, {"after": ["a"]}), (c, {"after": ["a", "b"]})):
        scheduled(job, schedule)

    def due_since(moment):
        runs = runs_to_follow(box.store, "c", ["a", "b"], "dev", moment, JobLoader(box.root).load)
        return {run.run_date.day for run in runs}

    start = datetime.now(UTC) - timedelta(seconds=1)
    for number in (1, 2, 3):
        a.succeed(date=day(number))
    last = b.succeed(date=day(1))
    assert due_since(start) == {1}
    c.succeed(date=day(1), trigger="schedule")
    b.succeed(date=day(3))
    assert due_since(datetime.fromisoformat(last.finished_at)) == {3}


def scheduled(job, schedule):
    job.job_settings["schedule"] = schedule
    job.add("t", **job.tables["t"])


def test_a_follower_waits_for_the_day_that_its_leader_has_yet_to_load(box, chain):
    a, b, _ = chain
    scheduled(a, EACH_MIDNIGHT)
    scheduled(b, {"after": ["a"]})
    following = a.succeed().run_date + timedelta(1)
    follow_the_advice(box, "b", "--date", str(following))
    assert counts(b) == [(following.day, 1)]


@pytest.mark.parametrize(
    "schedule, trigger", [(None, "manual"), (EACH_MIDNIGHT, "manual"), (EACH_MIDNIGHT, "schedule")]
)
def test_a_day_is_appended_once(chain, schedule, trigger):
    a, _, _ = chain
    if schedule:
        scheduled(a, schedule)
    first = a.succeed()
    request = {"trigger": trigger, "date": first.run_date if trigger == "schedule" else None}
    assert "It has had these rows" in " ".join(a.succeed(**request).nodes["t"].notes)
    a.add("t", "SELECT {{ run_date }} AS day, 2 AS n", keep=APPEND)
    assert f"this write for {first.run_date}" in a.run(**request).nodes["t"].error
    assert [n for _, n in counts(a)] == [1]
    a.succeed(date=first.run_date, again=True)
    assert [n for _, n in counts(a)] == [1, 2]


def test_a_schedule_that_fires_all_day_appends_each_time(chain):
    a, _, _ = chain
    scheduled(a, {"every": "1h"})
    for _ in range(2):
        a.succeed(trigger="schedule", date=day(1))
    assert counts(a) == [(1, 1), (1, 1)]


def test_a_misspelt_output_of_a_kept_table_gets_one_complaint(chain):
    _, b, _ = chain
    b.add("t", inputs={"rows": "a/t.result_knew"})
    [problem] = b.job.all_problems
    assert "result_new" in str(problem)
