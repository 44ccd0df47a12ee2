import asyncio
import json
import os
import plistlib
import shlex
import signal
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from querylane_tui.core.daemon_control import daemon_command
from querylane_tui.core.project.schedule import Schedule
from querylane_tui.daemon.services import service_for
from querylane_tui.daemon.timetable import Timetable
from tests.sandbox import NEVER_ENDS, until


def scheduled(box, sql, **rule):
    box.job_settings = {"schedule": rule or {"every": "1s"}}
    box.add("it", sql)


def statuses(box, job="main"):
    return [run.status for run in reversed(box.store.history.runs(job))]


def test_its_stdout_is_json_lines_with_the_nodes_messages(box):
    scheduled(box, "SELECT 1;\n-- @message\nSELECT 'info' AS level, 'hello' AS message")
    daemon = box.spawn("daemon")
    lines = iter(lambda: json.loads(daemon.stdout.readline()), None)
    assert next(line for line in lines if "origin" in line)["message"] == "hello"
    assert next(line for line in lines if "status" in line)["status"] == "success"


def test_a_job_that_stops_parsing_keeps_its_schedule_also_over_a_restart_and_spares_the_others(box, pager):
    scheduled(box, "SELECT 1")
    box.file("jobs/other/a.sql", "SELECT 1")
    box.file("jobs/other/job.toml", '[schedule]\nevery = "1s"')
    daemon = box.spawn("daemon")
    until(lambda: "success" in statuses(box))
    box.file("jobs/main/job.toml", "[schedule")
    assert "job.toml:1: Not valid TOML" in until(lambda: pager.received)[0]["body"]
    daemon.terminate()
    daemon.wait()
    before = len(pager.received)
    pager.configure(scheduled_runs=False)
    box.spawn("daemon")
    count = len(statuses(box))
    until(lambda: statuses(box)[count:].count("failed") >= 2)
    assert len(pager.received) == before
    pager.configure()
    until(lambda: len(pager.received) > before)
    assert "failed" not in statuses(box, "other")


@pytest.mark.zones
def test_missed_firings_are_made_up_once_with_the_date_of_the_last(box):
    yesterday = datetime.now(UTC) - timedelta(days=1)
    rule = {"cron": f"0 0 * * {yesterday.isoweekday()}", "timezone": "UTC"}
    scheduled(box, "SELECT {{ run_date }} AS day", **rule)
    box.store.schedules.remember(
        "main", Schedule(**rule).model_dump_json(exclude_none=True), (yesterday - timedelta(days=30)).isoformat()
    )
    for _ in range(2):
        daemon = box.spawn("daemon")
        next(line for line in daemon.stdout if b"due at" in line)
        until(lambda: statuses(box) == ["success"])
        daemon.terminate()
        daemon.wait()
    assert (statuses(box), box.rows("it")) == (["success"], [{"day": str(yesterday.date())}])


@pytest.mark.zones
async def test_what_falls_due_while_the_machine_sleeps_fires_once_on_waking(box, monkeypatch):
    scheduled(box, "SELECT 1", every="1h")
    fired = asyncio.Queue()
    timetable = Timetable(
        box.root, box.store.schedules, lambda *firing: fired.put_nowait(firing), lambda *words, **context: None
    )
    timetable.refresh()
    await asyncio.sleep(0)

    class Later(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + timedelta(hours=9)

    monkeypatch.setattr("apscheduler.schedulers.base.datetime", Later)
    timetable.refresh()
    await asyncio.wait_for(fired.get(), 30)
    assert fired.empty() and timetable._scheduler.get_job("main").next_run_time > Later.now(UTC)


def test_a_long_run_is_not_overlapped_and_its_crash_takes_only_itself(box, pager):
    scheduled(box, NEVER_ENDS)
    daemon = box.spawn("daemon")
    until(lambda: set(statuses(box)) == {"running", "skipped"})
    box.add("it", "SELECT 1")
    [worker] = subprocess.run(
        ["pgrep", "-P", str(daemon.pid), "-f", "worker"], capture_output=True, text=True
    ).stdout.split()
    os.kill(int(worker), signal.SIGKILL)
    until(lambda: "success" in statuses(box) and pager.received)
    assert (statuses(box).count("interrupted"), pager.received[0]["title"]) == (1, "Scheduled run failed")


def test_sigterm_lets_a_short_run_finish_and_cancels_a_long_one(box):
    scheduled(box, NEVER_ENDS)
    box.file("jobs/short/a.sql", "SELECT count(sleep_ms(1500))")
    box.file("jobs/short/job.toml", '[schedule]\nevery = "1s"')
    daemon = box.spawn("daemon")
    until(lambda: "running" in statuses(box) and "running" in statuses(box, "short"))
    daemon.terminate()
    assert daemon.wait() == 0
    assert [set(statuses(box, job)) - {"skipped"} for job in ("main", "short")] == [{"cancelled"}, {"success"}]


@pytest.mark.zones
def test_a_run_that_died_with_the_daemon_is_announced_by_the_next(box, pager):
    scheduled(box, "SELECT 1", cron="@yearly")
    box.store.schedules.remember("main", '{"cron": "@yearly"}', datetime.now(UTC).isoformat())
    with box.store.history.running("main", "dev", ["it"], branch=None, trigger="schedule", debug=False):
        pass
    box.spawn("daemon")
    assert until(lambda: pager.received)[0]["body"] == "main: The run was interrupted."


@pytest.mark.zones
def test_start_detaches_it_and_stop_ends_it(box):
    scheduled(box, "SELECT 1", cron="@yearly")
    try:
        assert box.command("daemon", "start", env=os.environ | {"TZ": "Asia/Tokyo"}).returncode == 0
        status = json.loads(box.command("daemon", "status", "--json").stdout)
        assert os.getsid(status["pid"]) == status["pid"] and list(status["next"]) == ["main"]
        assert status["next"]["main"].endswith("-01-01T00:00:00+09:00")
        assert box.command("daemon", "start").returncode == 4
    finally:
        box.command("daemon", "stop")
    assert box.command("daemon", "status").returncode == 1


def test_install_writes_a_unit_and_names_the_secrets(box):
    box.configure(connections={"db": {"type": "postgres", "password": {"env": "DB_PASSWORD"}}})
    said = box.command("daemon", "install").stdout
    [unit] = Path(os.environ["XDG_CONFIG_HOME"]).glob("systemd/user/*.service")
    start = next(line for line in unit.read_text().splitlines() if line.startswith("ExecStart="))
    assert shlex.split(start.removeprefix("ExecStart=")) == daemon_command(box.root)
    assert f"enable --now {unit.stem}" in said and "DB_PASSWORD" in said and "daemon.env" in said


def test_a_unit_escapes_what_systemd_would_expand_and_an_agent_is_a_property_list():
    root = Path('/srv/50% "of" $HOME')
    assert b'"/srv/50%% \\"of\\" $$HOME"' in service_for(root, [], "linux").content
    agent = plistlib.loads(service_for(root, [], "darwin").content)
    assert (agent["ProgramArguments"], agent["KeepAlive"]) == (daemon_command(root), True)


@pytest.mark.zones
def test_a_clock_that_was_ahead_before_a_restart_delays_nothing(box):
    scheduled(box, "SELECT 1")
    box.store.schedules.remember("main", '{"every": "1s"}', (datetime.now(UTC) + timedelta(days=1)).isoformat())
    box.spawn("daemon")
    until(lambda: "success" in statuses(box))


@pytest.mark.zones
@pytest.mark.parametrize(
    "readings, fired",
    [
        (["04 05:00", "05 14:00", "04 05:01", "04 06:00", "05 06:00"], ["05", "04", "05"]),
        (["04 05:00", "04 06:00", "03 07:00", "04 08:00", "05 06:00"], ["04", "05"]),
        (["04 05:00", "04 06:00", "04 05:59", "04 06:01"], ["04"]),
    ],
    ids=["a day ahead", "a day behind", "a small step back"],
)
async def test_each_day_fires_when_the_clock_jumps(box, monkeypatch, readings, fired):
    class Clock(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.fromisoformat(f"2027-01-{reading}:00.5Z")

    def fire(job, rule, due):
        days.append(f"{due:%d}")
        box.store.schedules.remember(job, rule.model_dump_json(exclude_none=True), Clock.now().isoformat())

    for module in ("querylane_tui.daemon.timetable", "apscheduler.schedulers.base"):
        monkeypatch.setattr(f"{module}.datetime", Clock)
    scheduled(box, "SELECT 1", cron="0 6 * * *", timezone="UTC")
    days, reading = [], readings[0]
    timetable = Timetable(box.root, box.store.schedules, fire, lambda *words, **context: None)
    for each in readings:
        reading = each
        timetable.refresh()
        for _ in range(10):
            await asyncio.sleep(0)
    timetable.stop()
    assert days == fired


def test_it_stops_aloud_when_its_project_is_renamed(box, pager):
    scheduled(box, "SELECT 1", cron="@yearly")
    daemon = box.spawn("daemon")
    until(box.store.schedules.all)
    moved = box.root.rename(box.root.with_name("renamed"))
    assert daemon.wait(30) != 0
    assert "was moved or deleted" in pager.received[0]["body"]
    assert box.command("daemon", "status", cwd=moved).returncode == 1
    assert list(box.store.schedules.all()) == ["main"] and not box.root.exists()


@pytest.mark.zones
@pytest.mark.parametrize(
    "zone, offsets",
    [
        ("UTC0", ["+00:00", "+00:00"]),
        ("CET-1CEST,M3.5.0,M10.5.0/3", ["+01:00", "+02:00"]),
        ("<+0530>-5:30", ["+05:30"] * 2),
        ("No/Such", ["+00:00"] * 2),
    ],
)
def test_tz_can_be_a_posix_rule(box, zone, offsets):
    scheduled(box, "SELECT 1", cron="0 6 1 1,7 *")
    done = box.command(
        "schedule", "main", "--after", "2026-12-01", "--next", 2, "--json", env=os.environ | {"TZ": zone}
    )
    assert json.loads(done.stdout) == [
        f"2027-{month}-01T06:00:00{offset}" for month, offset in zip(["01", "07"], offsets, strict=True)
    ]
