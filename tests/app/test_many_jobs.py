"""The overview, and reading across jobs in the app."""

import pytest

from querylane_tui.widgets.node_tree import Item
from tests.sandbox import column

READS = "-- @input source\nSELECT * FROM {{ source }}"


@pytest.fixture
def up(box):
    up = box.other("up")
    up.add("a", column(1), checks=[{"kind": "unique", "fields": ["x"]}])
    box.job_settings["schedule"] = {"after": ["up"]}
    box.add("n", READS, inputs={"source": "up/a"}, columns={"x": "A small number"})
    return up


async def test_the_overview_follows_other_processes_and_goes_to_the_cause(opened, up):
    async with opened(size=(80, 24)) as user:
        await user.press("J")
        await user.sees("never", "after up")
        up.add("a", column(42, 42))
        up.run()
        await user.sees("stopped", "It waits for up")
        await user.press("down", "enter")
        await user.sees("Unique (x): 2 rows", "42")
        assert user.workspace.state.selected == Item("node", "up", "a")


async def test_a_job_runs_after_what_it_needs(opened, box, up):
    async with opened() as user:
        await user.run()
        await user.sees("up has never run in dev")
        await user.press("^")
        await user.until(lambda: [run.status for run in box.store.history.runs()] == ["success"] * 2)
        await user.sees("✓ #2 success")
        await user.press("3", "]")
        await user.sees("A small number")
        await user.press("g")
        await user.sees("✓ up/a")
        await user.press("left")
        assert user.workspace.state.selected == Item("node", "up", "a")
    assert not box.store.presence.has_a_sequence()


async def test_renaming_rewires_the_other_jobs_and_undo_takes_it_back(opened, box, up):
    before = (box.root / "jobs/main/job.toml").read_text()
    async with opened() as user:
        user.workspace.state.select(Item("node", "up", "a"))
        await user.press("n", "=b", "enter", "left", "n", "=top", "enter")
        assert (box.job.nodes["n"].settings.inputs, box.job.schedule.after) == ({"source": "top/b"}, ["top"])
        await user.press("d")
        await user.sees("It is read by main/n")
        await user.press("escape", "u", "u")
        assert (box.root / "jobs/main/job.toml").read_text() == before


async def test_a_query_of_two_jobs_becomes_a_node(opened, box, up):
    up.succeed()
    box.succeed()
    async with opened() as user:
        await user.press(";", "=FROM up.a JOIN main.n USING (x)", "ctrl+n", "enter")
    assert box.job.nodes["query"].settings.inputs == {"a": "up/a"}
    box.succeed()


async def test_a_report_is_written(opened, box, up):
    async with opened() as user:
        await user.press("ctrl+p", "=html report", "enter", "enter", "enter")
        await user.sees("Wrote")
    assert "main has never run" in (box.root / "report.html").read_text()
