import pytest

from querylane_tui.screens.features.runs.running import Running
from tests.sandbox import NEVER_ENDS, outcomes


@pytest.fixture(autouse=True)
def chain(box):
    box.add("a", "SELECT 1 AS x;\n-- @message\nSELECT 'warning' AS level, 'from a' AS message")
    box.add("b", "-- @input a\nSELECT x + 41 AS x FROM {{ a }}")
    box.add("c", "-- @input b\nFROM {{ b }}")


def last(box):
    return box.store.history.run(box.store.history.runs()[0].id)


async def test_each_kind_of_run_covers_its_nodes(opened, box):
    async with opened() as user:
        await user.press("down")
        for key, expected in [("R", "abc"), ("r", "b"), ("S", ""), ("<", "ab"), (">", "bc")]:
            await user.run(key)
            assert "".join(last(box).nodes) == expected


async def test_a_debug_run_steps_and_shows_each_result_without_publishing(opened, box):
    async with opened() as user:
        await user.press("D")
        await user.sees("paused before b", "Step")
        await user.press("space")
        await user.sees("paused before c", "From debug run 1", "42")
        await user.run("F")
        assert (last(box).status, set(box.reasons().values())) == ("success", {"none"})
        await user.press("escape")
        await user.sees("No result yet")


async def test_a_run_shows_its_progress_leaves_the_editor_free_and_can_be_cancelled(opened, box):
    box.add("b", f"-- @input a\n{NEVER_ENDS}")
    async with opened() as user:
        await user.press("R")
        await user.sees("▶ b", "1/3")
        await user.press("R")
        await user.sees("A run is under way")
        await user.press("enter", "=-- hello", "enter")
        await user.sees("-- hello")
        await user.run("ctrl+c")
        assert outcomes(last(box)) == {"a": "success", "b": "cancelled", "c": "skipped"}


async def test_a_failure_shows_beside_the_stale_result_and_leads_to_its_line(opened, box):
    box.succeed()
    box.add("a", "SELECT 1 AS x;\n-- @message\nSELECT 'error' AS level, 'now broken' AS message")
    async with opened() as user:
        await user.press("down", "down")
        await user.run()
        await user.sees("Failed attempt · run 2", "now broken", "Stale result · run 1", "from a", "⊘ b")
        await user.press("3", "f", "f")
        assert "from a" not in user.screen and "now broken" in user.screen
        await user.press("enter")
        assert (user.app.focused, user.editor.cursor_location) == (user.editor, (1, 0))


async def test_an_invalid_job_is_refused_in_place(opened, box):
    box.add("c", "SELECT FROM WHERE")
    async with opened() as user:
        await user.run()
        await user.sees("The run couldn't start", "Line 1: Syntax error")
        assert box.store.history.runs() == []


async def test_the_badge_opens_the_log_by_key_and_by_click(opened, box):
    box.succeed()
    async with opened() as user:
        await user.press("down", "down", "w")
        assert user.app.focused.value.words == "from a"
        await user.press("]", "1", "down")
        await user.pilot.click("#nodes", offset=(user.tree.size.width - 1, 1))
        await user.until(lambda: user.workspace.tab.id == "log")
        assert user.app.focused.value.words == "from a"


async def test_history_opens_rejected_rows_and_runs_again_from_the_failure(opened, box):
    box.add("b", checks=[{"kind": "allowed_values", "field": "x", "values": [1]}])
    box.run()
    box.add("b", checks=[])
    box.succeed()
    async with opened(run=1) as user:
        await user.sees("Failed checks", "   42 ", "stopped", "Warnings: 1")
        await user.press("enter", "enter")
        await user.sees("All failing rows of Allowed values (x), in run 1", "42")
        await user.press("f8", "down")
        await user.run("r")
        assert outcomes(last(box)) == {"b": "success", "c": "success"}


async def test_each_environment_shows_its_own_results(opened, box):
    box.configure(environments={"prod": {}})
    box.succeed()
    async with opened() as user:
        await user.press("E", "down", "enter")
        await user.sees("· prod", "No result yet")
        await user.run("r")
        assert last(box).environment == "prod"


async def test_a_run_whose_process_is_killed_is_reported(opened, box):
    box.add("a", NEVER_ENDS)
    async with opened() as user:
        await user.press("R")
        await user.sees("▶ a")
        user.workspace.feature(Running)._process.kill()
        await user.sees("killed by signal 9", "interrupted")


async def test_the_log_opens_for_a_failure_and_gives_way_again(opened, box):
    box.add("b", "-- @input a\nSELECT error('no') AS x FROM {{ a }}")
    async with opened() as user:
        lower = user.workspace.panes.lower
        await user.run()
        assert (user.workspace.state.selected.name, lower.active) == ("b", "log")
        await user.press("up")
        assert lower.active == "data"
        await user.run()
        box.add("b", "-- @input a\nFROM {{ a }}")
        await user.run()
        assert lower.active == "data"
        await user.press("ctrl+l", "1", "up")
        await user.run()
        assert lower.active == "log"


async def test_a_job_stays_failed_until_its_failed_node_is_mended(opened, box):
    box.add("c", "-- @input b\nSELECT error('no') FROM {{ b }}")
    box.run()
    box.succeed("a")
    async with opened() as user:
        await user.sees("✗ #1", "✗ c failed · #2 success")
        box.add("c", "SELECT 1")
        await user.run()
        await user.sees("✓ #3 success")
        assert "✗" not in user.screen
