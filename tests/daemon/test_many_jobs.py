"""The daemon's queue, `after`, retries, notifications on change, and its heartbeat."""

import asyncio
import json
import signal
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime, timedelta

import pytest

from querylane_tui.core.project.schedule import Schedule
from querylane_tui.daemon.scheduler import Daemon
from tests.sandbox import column, until
from tests.servers import free_port

READS = "-- @input source\nSELECT * FROM {{ source }}"
UNIQUE = {"kind": "unique", "fields": ["x"]}
HOURLY = Schedule(every="1h")
EACH_MIDNIGHT = {"cron": "0 0 * * *", "timezone": "UTC"}


def runs(box, job=None):
    return box.store.history.runs(job)[::-1]


def started_daemon(box, followers=1):
    daemon = box.spawn("daemon")
    until(lambda: len(box.store.schedules.all()) >= followers)
    return daemon


def loading_each_midnight(job):
    job.job_settings["schedule"] = EACH_MIDNIGHT
    job.add("day", "SELECT {{ run_date }} AS x")
    job.add("table", READS, inputs={"source": "day"}, keep={"mode": "append"})


def miss_three_days(*jobs):
    """Returns the days."""
    now = datetime.now(UTC)
    for job in jobs:
        rule = job.job.schedule.model_dump_json(exclude_none=True)
        job.store.schedules.remember(job.name, rule, (now - timedelta(days=3)).isoformat())
    return [str(now.date() - timedelta(back)) for back in (2, 1, 0)]


@pytest.mark.zones
async def test_jobs_that_are_due_together_go_in_order_and_within_the_limits(box):
    box.configure(runs_at_once=2, memory_budget="2GB")
    names = [f"j{number}" for number in range(5)]
    for name in names[1:]:
        box.other(name).add("a", "SELECT current_setting('memory_limit') AS x")
    box.other("j0").add("a", READS, inputs={"source": "j4/a"})
    daemon = Daemon(box.root, box.store)
    due = datetime.now(UTC)
    await asyncio.gather(*(daemon.fire(name, HOURLY, due) for name in names))
    every = runs(box)
    assert [run.status for run in every] == ["success"] * 5
    assert max(sum(other.started_at <= run.started_at < other.finished_at for other in every) for run in every) <= 2
    assert box.other("j1").rows("a")[0]["x"].startswith("534.")


def test_a_job_follows_once_all_its_leaders_have_succeeded(box):
    one, two = box.other("one"), box.other("two")
    one.add("a", column(1))
    two.add("a", column(1, 1), checks=[UNIQUE])
    box.job_settings["schedule"] = {"after": ["one", "two"]}
    box.add("n", READS, inputs={"source": "one/a"})
    witness = box.other("witness")
    witness.job_settings["schedule"] = {"after": ["one"]}
    witness.add("n", column(1))
    started_daemon(box, 2)
    two.run()
    two.add("a", column(1))
    two.succeed("a")
    one.succeed()
    until(lambda: [run.status for run in runs(box, "witness")] == ["success"])
    assert runs(box, "main") == []
    two.succeed()
    until(lambda: [(run.status, run.trigger) for run in runs(box, "main")] == [("success", "schedule")])
    # A run of them all by hand leaves the daemon nothing to do.
    assert box.command("run", "+main").returncode == 0
    until(lambda: [run.status for run in runs(box, "witness")] == ["success"] * 2)
    assert [run.trigger for run in runs(box, "main")] == ["schedule", "manual"]


@pytest.mark.parametrize(
    ("slow", "schedule"),
    [
        ("main", {"after": ["up", "side"]}),
        ("side", {"after": ["up", "side"]}),
        ("main", EACH_MIDNIGHT),
    ],
)
def test_missed_days_are_made_up_in_step_with_the_jobs_that_read_them(box, slow, schedule):
    up, side = box.other("up"), box.other("side")
    loading_each_midnight(up)
    loading_each_midnight(side)
    box.job_settings["schedule"] = schedule
    both = "-- @input one\n-- @input two\nFROM {{ one }} JOIN {{ two }} USING (x)"
    box.add("n", both, inputs={"one": "up/day", "two": "side/day"}, keep={"mode": "append"})
    {"main": box, "side": side}[slow].add("slow", "SELECT sleep_ms(2500) IS NULL AS x")
    days = miss_three_days(up, side, box)
    box.spawn("daemon")
    until(lambda: len([run for run in runs(box, "main") if run.finished_at]) == 3, 120)
    assert [row["x"] for row in box.rows("n", "result")] == days


def test_a_restarted_daemon_lets_the_followers_catch_up_before_the_leader_goes_on(box):
    up, middle = box.other("up"), box.other("middle")
    loading_each_midnight(up)
    middle.job_settings["schedule"] = {"after": ["up"]}
    middle.add("day", READS, inputs={"source": "up/day"})
    middle.add("table", READS, inputs={"source": "day"}, keep={"mode": "append"})
    box.job_settings["schedule"] = {"after": ["up", "middle"]}
    box.add("n", READS, inputs={"source": "middle/day"}, keep={"mode": "append"})
    days = miss_three_days(up, middle, box)
    # The last daemon got as far as the leader's second day, and only the third is left for it.
    assert box.command("run", "+main", "--date", f"{days[0]}..{days[0]}").returncode == 0
    up.succeed(date=date.fromisoformat(days[1]), trigger="schedule")
    box.store.schedules.remember("up", box.store.schedules.all()["up"].rule, f"{days[1]}T00:00:00+00:00")
    box.spawn("daemon")
    until(lambda: [run for run in runs(box, "main") if run.finished_at and str(run.run_date) == days[2]], 120)
    assert [row["x"] for row in box.rows("n", "result")] == days


async def test_a_follower_keeps_its_place_whenever_the_daemon_looks(box, monkeypatch):
    monkeypatch.setattr("querylane_tui.daemon.scheduler.LOOK_EVERY_SECONDS", 0.001)
    up = box.other("up")
    loading_each_midnight(up)
    box.job_settings["schedule"] = {"after": ["up"]}
    box.add("n", READS, inputs={"source": "up/day"}, keep={"mode": "append"})
    days = miss_three_days(up, box)
    serving = asyncio.ensure_future(Daemon(box.root, box.store).serve())
    async with asyncio.timeout(120):
        while len([run for run in runs(box, "main") if run.finished_at]) < 3:
            await asyncio.sleep(0.05)
    signal.raise_signal(signal.SIGTERM)
    await serving
    assert [row["x"] for row in box.rows("n", "result")] == days


@pytest.mark.zones
async def test_a_late_file_is_tried_again_for_the_same_date_without_a_word(box, fire, pager):
    box.add("it", template="read_file", params={"path": "late.csv"})
    firing = asyncio.ensure_future(
        fire(datetime(2026, 3, 1, 12, tzinfo=UTC), retries=5, retry_delay="1s", timezone="UTC")
    )
    await asyncio.to_thread(until, lambda: [run for run in runs(box) if run.status == "failed"])
    box.file("late.csv", "x\n1\n")
    assert (await firing).status == "success"
    assert ({str(run.run_date) for run in runs(box)}, pager.received) == ({"2026-03-01"}, [])


def appending_before_a_request(box, site):
    """The table, the export and the first request each take a row before the last request can fail."""
    box.configure(connections={"db": {"type": "sqlite", "path": "a.db"}})
    box.add("t", "SELECT 1 AS id", keep={"mode": "append"})
    box.add("row", "SELECT 1 AS id")
    table = {"connection": "db", "name": "t", "mode": "append"}
    box.add("load", template="write_table", inputs={"source": "row"}, params={"table": table})
    for name, after in (("first", "load"), ("last", "first")):
        request = {"url": f"{site.url}/{name}"}
        box.add(name, template="write_http", inputs={"source": "row"}, params={"request": request}, after=[after])

    def counts():
        with closing(sqlite3.connect(box.root / "a.db")) as db:
            [(exported,)] = db.execute("SELECT count(*) FROM t")
        return len(box.rows("t", "result")), exported, [each.path for each in site.received].count("/first")

    return counts


async def test_a_retry_repeats_no_write_of_its_firing(box, fire, site):
    counts = appending_before_a_request(box, site)
    site.answer = lambda request: (429, b"") if request.path == "/last" and len(runs(box)) == 1 else {}
    assert (await fire(retries=1, retry_delay="1s")).status == "success"
    assert (len(runs(box)), counts()) == (2, (1, 1, 1))


async def test_a_retry_makes_the_writes_that_only_an_earlier_firing_made(box, fire, site):
    counts = appending_before_a_request(box, site)
    box.add("row", template="read_http", params={"request": {"url": site.url}})
    (box.root / "jobs/main/row.sql").unlink()
    failing = {(1, "/last"), (2, "/")}
    site.answer = lambda request: (429, b"") if (len(runs(box)), request.path) in failing else [{"id": 1}]
    assert (await fire()).status == "failed"
    assert (await fire(retries=1, retry_delay="1s")).status == "success"
    assert (len(runs(box)), counts()) == (3, (2, 2, 2))


async def test_a_python_export_that_could_not_connect_is_retried(box, fire):
    port = free_port()
    box.add("row", "SELECT 1 AS id")
    box.file(
        "jobs/main/send.py",
        "# @kind export\n# @input row\nimport os, socket\n\ndef run(row):\n"
        "    if not os.path.exists('tried'):\n"
        "        open('tried', 'w').close()\n"
        f"        socket.create_connection(('127.0.0.1', {port}))\n"
        "    open('sent', 'a').write('row ')\n",
    )
    box.add("send")
    assert (await fire(retries=1, retry_delay="1s")).status == "success"
    assert (len(runs(box)), (box.root / "sent").read_text()) == (2, "row ")


async def test_only_the_last_attempt_notifies(box, fire, pager):
    box.configure(connections={"db": {"type": "postgres", "host": "127.0.0.1", "port": free_port(), "database": "d"}})
    box.add("it", template="read_table", params={"table": {"connection": "db", "name": "t"}})
    last = await fire(retries=1, retry_delay="1s")
    assert "refused" in pager.received[0]["body"]
    assert (len(runs(box)), [each["run"] for each in pager.received]) == (2, [last.id])


@pytest.mark.parametrize(
    "sql, checks",
    [("SELECT nope", []), ("SELEC", []), (column(1, 1), [UNIQUE]), ("SELECT 1;\n-- @test t\nSELECT 1", [])],
)
async def test_a_check_or_bad_sql_is_not_tried_again(box, fire, sql, checks):
    box.add("late", template="read_file", params={"path": "late.csv"})
    box.add("it", sql, checks=checks)
    await fire(retries=3, retry_delay="1s")
    assert len(runs(box)) == 1


def test_what_may_pass_is_told_from_what_will_not(box):
    box.configure(connections={"db": {"type": "sqlite", "path": "a.db"}})
    with closing(sqlite3.connect(box.root / "a.db")) as db:
        db.execute("CREATE TABLE t (x)")
    box.add("it", template="read_table", params={"table": {"connection": "db", "name": "nope"}})
    assert not box.run().nodes["it"].may_pass
    assert Schedule(every="1h", retries=7).retry_delays() == [5, 20, 80, 320, 1280, 3600, 3600]


async def test_the_same_trouble_is_told_once_and_then_the_recovery(box, fire, pager):
    pager.configure(repeat=False)
    for sql in (
        column(1, 1),
        column(1, 1, 1),
        "SELECT error('at 7') AS x",
        "SELECT error('at 8') AS x",
        column(1),
        column(1),
    ):
        box.add("it", sql, checks=[UNIQUE])
        await fire()
    titles = ["Scheduled run stopped by a result check", "Scheduled run failed", "Scheduled run recovered"]
    assert [each["title"] for each in pager.received] == titles


def test_the_heartbeat_beats_and_its_url_stays_secret(box, site, monkeypatch):
    monkeypatch.setenv("BEAT", f"{site.url}/ping/s3cret-key")
    box.configure(heartbeat={"env": "BEAT"}, heartbeat_every="1s")
    box.spawn("daemon")
    until(lambda: len(site.received) >= 2)
    assert "s3cret-key" not in json.dumps(box.logged())
    assert box.project.environment_variables() == ["BEAT"]
    box.configure(heartbeat=f"http://127.0.0.1:{free_port()}/s3cret-key", heartbeat_every="1s")
    until(lambda: "ConnectError" in json.dumps(box.logged()))
    assert "s3cret-key" not in json.dumps(box.logged())


def test_a_write_to_a_database_that_is_down_may_pass(box):
    box.configure(connections={"db": {"type": "postgres", "host": "127.0.0.1", "port": free_port()}})
    box.add("a", column(1))
    table = {"connection": "db", "name": "t", "mode": "replace"}
    box.add("out", template="write_table", inputs={"source": "a"}, params={"table": table})
    assert box.run().nodes["out"].may_pass
