import subprocess
from datetime import date

from querylane_tui.core.daemon_control import stop_daemon
from querylane_tui.core.preferences import load_preferences


async def test_a_job_is_scheduled_the_daemon_started_and_its_failure_found_in_the_inbox(opened, box):
    subprocess.run(["git", "init", "-q", "-b", "trunk"], cwd=box.root, check=True)
    box.add("it", "SELECT 1", checks=[{"kind": "max_rows", "rows": 0}])
    try:
        async with opened() as user:
            await user.press("L", "=0 6 * * 9")
            await user.sees("Bad day-of-week")
            await user.press("backspace", "=1-5")
            await user.sees("At 06:00 on Monday through Friday", "Next: ")
            await user.press("enter")
            await user.sees("⚠ no daemon")
            assert box.job.schedule.branch == "trunk"
            await user.press("L", "tab", "=1s", "enter", "M", "enter")
            await user.sees("daemon: next", "stopped", "inbox")
            await user.press("M", "enter")
            await user.sees("The daemon has stopped")
            await user.press("i")
            await user.sees("● Scheduled run stopped by a result check", "main: it: Maximum rows")
            await user.press("enter")
            await user.sees("Failed checks", "schedule")
            await user.press("escape", "L", "tab", "ctrl+u", "enter")
            assert (box.job.schedule, box.store.schedules.unread()) == (None, 0)
    finally:
        stop_daemon(box.store)


async def test_the_switch_for_scheduled_runs(opened):
    async with opened() as user:
        await user.press(",")
        await user.sees("Settings > Notifications", "Scheduled runs")
        await user.press("right", "tab", "tab", "=pager -m 'two words'", "enter")
    settings = load_preferences().notifications
    assert (settings.scheduled_runs, settings.command) == (False, ["pager", "-m", "two words"])


async def test_progress_is_shown_follows_a_rename_and_is_reset(opened, box):
    box.file("in/a.csv", "id\n41\n")
    box.add(
        "it",
        '-- @kind source\n-- @param f: file = {"path": "in/*.csv", "only": "new"}\n-- @param since: watermark(id) = 0\nSELECT *, {{ run_date }} AS day FROM {{ f }}',
    )
    async with opened() as user:
        await user.press("@", "=2027-02-03")
        await user.run("enter")
        assert box.rows("it")[0]["day"] == str(date(2027, 2, 3))
        await user.press("n", "=renamed", "enter")
        await user.run()
        await user.press("ctrl+l")
        await user.sees("Nothing to read")
        await user.press("C", "]")
        await user.sees("since is now  41", "1 file, last in/a.csv")
        await user.press("end", "enter", "=reset", "enter", "y")
        await user.run()
        assert box.rows("renamed")[0]["id"] == 41


async def test_pending_batches_and_quarantined_rows_are_shown_and_dealt_with(opened, box, shop, site):
    check = {"kind": "between", "field": "amount", "max": 100, "on_fail": "quarantine"}
    shop.source(checks=[check])
    shop.load()
    hook = shop.hook(site)
    hook.status = 400
    shop.add(1, 2), shop.add(3, amount=500)
    box.run()
    hook.status = 200
    shop.source(checks=[check | {"max": 1000}])
    async with opened() as user:
        await user.sees("⚑ 1", "pending 2")
        await user.press("/", "=hook", "enter", "B")
        await user.sees("Skip the oldest pending batch", "2 rows of run 1")
        await user.press("enter", "y")
        await user.sees("won't get the 2 rows")
        await user.run("Q")
        assert (shop.ids(), hook.ids) == ([1, 2, 3], [3])


async def test_undoing_a_rename_takes_the_state_back(opened, box, shop):
    shop.load()
    shop.add(1)
    box.succeed()
    async with opened() as user:
        await user.press("n", "=renamed", "enter")
        shop.add(2)
        await user.run("R")
        await user.press("u")
        await user.run("R")
        assert shop.ids() == [1, 2] and box.store.history.runs(limit=1)[0].status == "success"


async def test_the_state_of_an_old_job_name_and_of_a_removed_export_is_dealt_with(opened, box, shop):
    shop.load(), shop.mirror()
    shop.add(1)
    (box.root / "jobs/main").rename(box.root / "jobs/old")
    assert box.command("run", "old").returncode == 0
    (box.root / "jobs/old").rename(box.root / "jobs/main")
    shop.remove("mirror")
    shop.add(2)
    async with opened() as user:
        await user.press("B", "=job old", "enter")
        await user.sees("goes on from where old was")
        await user.press("B", "=export mirror", "enter", "y")
        await user.sees("Forgot the export mirror")
    assert box.succeed().warnings == 0 and shop.ids() == [1, 2]


async def test_a_watermark_is_set_and_reset_in_the_app(opened, box, shop):
    shop.mirror()
    shop.add(1, 2, 3)
    async with opened() as user:
        await user.press("B", "=set since", "enter", "=2026-01-01 10:02:00", "enter")
        await user.run()
        assert list(shop.mirrored()) == [3]
        await user.press("B", "=reset", "enter", "y")
        await user.run()
        assert sorted(shop.mirrored()) == [1, 2, 3]
