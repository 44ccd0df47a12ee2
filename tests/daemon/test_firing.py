import subprocess
import sys
from datetime import datetime

import pytest

from querylane_tui.daemon import notifiers
from tests.sandbox import NEVER_ENDS

STOP, WARN = {"kind": "max_rows", "rows": 0}, {"kind": "max_rows", "rows": 0, "on_fail": "warn"}
SAYS = "SELECT 1;\n-- @message\nSELECT 'warning' AS level, 'x' AS message;"


@pytest.mark.parametrize(
    "sql, checks, title, body",
    [
        (
            "SELECT 1",
            [STOP],
            "Scheduled run stopped by a result check",
            "main: it: Maximum rows (0): 1 row, and the maximum is 0",
        ),
        (
            SAYS + "\n-- @test t: warning\nSELECT 1",
            [WARN],
            "Scheduled run finished with check warnings: 2",
            "main: it: Test t failed: 1 row",
        ),
        (
            "SELECT error('s3cret' || chr(10) || 'more')",
            [],
            "Scheduled run failed",
            "main: it: jobs/main/it.sql:1: Invalid Input Error: *** more",
        ),
        ("SELEC", [], "Scheduled run failed", 'main: jobs/main/it.sql:1: Syntax error at or near "SELEC"'),
        (SAYS, [], None, None),
    ],
)
async def test_each_outcome_has_its_title_and_first_cause(box, fire, pager, sql, checks, title, body):
    box.configure(connections={"db": {"type": "postgres", "password": "s3cret"}})
    box.add("it", sql, checks=checks)
    run = await fire()
    expected = [{"title": title, "body": body, "project": "test", "job": "main", "run": run.id}] if title else []
    assert (run.trigger, pager.received) == ("schedule", expected)
    assert [notice.title for notice in box.store.schedules.inbox()] == [title] * bool(title)


async def test_a_timeout_fails_the_run(box, fire, pager):
    box.add("it", NEVER_ENDS)
    assert (await fire(timeout="1s")).status == "failed"
    assert pager.received[0]["body"] == "main: The run passed its timeout of 1.0 s."


async def test_another_branch_fails_the_run(box, fire):
    subprocess.run(["git", "init", "-q", "-b", "topic"], cwd=box.root, check=True)
    box.add("it", "SELECT 1")
    assert (await fire(branch="main")).error == "The schedule is for the branch main, and the project is on topic."
    assert (await fire(branch="topic")).status == "success"


async def test_a_firing_during_a_manual_run_is_recorded_as_skipped(box, fire, pager):
    box.add("it", "SELECT 1")
    with box.store.claim("dev", "main"):
        assert ((await fire()).status, pager.received) == ("skipped", [])


@pytest.mark.zones
async def test_the_run_date_is_the_firings_day_in_its_zone(box, fire):
    box.configure(environments={"prod": {}})
    box.add("it", "SELECT {{ run_date }} AS day")
    await fire(datetime.fromisoformat("2027-01-01T23:30Z"), timezone="Asia/Tokyo", environment="prod")
    assert box.rows("it", environment="prod") == [{"day": "2027-01-02"}]


@pytest.mark.parametrize(
    "command, cause",
    [
        (["no-such-pager"], "No such file"),
        (["sh", "-c", "echo broken >&2; exit 1"], "broken"),
        (["sleep", "600"], "no end after"),
    ],
)
async def test_a_notifier_that_fails_or_hangs_is_only_logged(box, fire, pager, monkeypatch, command, cause):
    monkeypatch.setattr(notifiers, "SECONDS_TO_DELIVER", 0.5)
    pager.configure(command=command)
    box.add("it", "SELECT 1", checks=[WARN])
    assert (await fire()).status == "success"
    assert cause in box.logged()[-1]["message"] and box.store.schedules.unread() == 1


async def test_apprise_urls_are_told_and_never_logged(box, fire, pager, site):
    pager.configure(urls=[site.url.replace("http", "json") + "/hook", "nonsense://s3cret"])
    box.add("it", "SELECT 1", checks=[STOP])
    await fire()
    assert site.bodies[0]["title"] == "Scheduled run stopped by a result check"
    assert "URL 2 is invalid" in box.logged()[-1]["message"] and "s3cret" not in box.store.log.path.read_text()


def test_the_daemon_loads_neither_textual_nor_duckdb():
    script = "import sys, querylane_tui.daemon.scheduler; print({'textual', 'duckdb'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"
