import asyncio
import json

from tests.sandbox import LONG_RUN, until


async def test_the_app_three_commands_and_the_daemon_share_a_project(box, opened):
    box.configure(keep_runs=2)
    box.job_settings = {"schedule": {"every": "1s"}}
    box.add(
        "it",
        "SELECT (SELECT uuid()) AS moment FROM range(30000);\n-- @message\nSELECT 'info' AS level, 'hi' AS message",
    )
    box.file("jobs/other/it.sql", "SELECT 1")
    box.succeed()
    daemon = box.spawn("daemon", stdout=(box.root / "daemon.out").open("w"))

    def work(job):
        for _ in range(30 if LONG_RUN else 3):
            done = box.command("run", job)
            assert done.returncode in (0, 4), done.stderr
            shown = box.command("show", "main", "it", "--format", "csv")
            rows = shown.stdout.splitlines()[1:]
            assert (shown.returncode, len(rows), len(set(rows))) == (0, 30000, 1), shown.stderr

    async with opened() as user:
        workers = asyncio.gather(*(asyncio.to_thread(work, job) for job in ("main", "main", "other")))
        while not workers.done():
            await user.press("R")
            await asyncio.wait([workers], timeout=1)
        await workers
        await user.sees("moment", "30,000")
    said = lambda: [json.loads(line) for line in (box.root / "daemon.out").read_text().split("\n")[:-1]]  # noqa: E731
    until(lambda: any(line.get("status") == "success" for line in said()))
    daemon.terminate()
    assert daemon.wait() == 0
    assert [line for line in said() if line["level"] == "error" and line.get("status") != "skipped"] == []
    assert {run.status for run in box.store.history.runs()} <= {"success", "skipped", "running"}
