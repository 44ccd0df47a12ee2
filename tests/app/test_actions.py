"""Every action does something that the user can see, acts on what was selected, and answers to its keys."""

import os

import pytest
from rich.text import Text

from querylane_tui.core.preferences import preferences_folder
from querylane_tui.screens.shared.dialogs import Viewer
from querylane_tui.screens.workspace import all_actions
from querylane_tui.widgets.node_tree import Item

ACTIONS = {action.id: action for action in all_actions()}
RUNS = ["run_node", "run_job", "run_up_to", "run_from", "run_stale", "debug"]
EDIT = ["1", "enter"]
CONSOLE = [";", "=FROM main.a"]
# The keys that lead to where an action is of use. The others are tried on the first node, as the app opens.
LEAD_UP = {
    "save": [*EDIT, "=-- note", "enter"],
    "revert": [*EDIT, "=-- note", "enter"],
    "find_next": [*EDIT, "ctrl+f", "=AS", "enter"],
    "search_next": ["3", "f", "=item", "enter"],
    "rerun": ["H"],
    "all_jobs": ["H"],
    "undo": ["C", "d", "1"],
    "detach": ["down"],
    "nodes": ["3"],
    "back": ["3"],
    "copy_or_cancel": ["3"],
    "run_query": CONSOLE,
    "make_node": CONSOLE,
    "past_queries": CONSOLE,
    "show_columns": ["3", "-"],
}
# Where these are of use the screen also changes by itself, so each has a test of its own.
TESTED_ALONE = {"complete", "problem", "step", "resume", "cancel", "level", "outside_editor", "all_rows", "choose"}


@pytest.fixture(autouse=True)
def project(box):
    box.add(
        "a",
        """
        SELECT n, 'item ' || n AS name FROM (VALUES (2), (1), (3)) AS numbers(n);
        -- @message
        SELECT 'warning' AS level, 'from a' AS message;
        """,
        checks=[{"kind": "allowed_values", "field": "n", "values": [1], "on_fail": "warn"}],
    )
    box.file("templates/same.sql", "-- @input rows\nFROM {{ rows }}")
    box.add("b", template="same", inputs={"rows": "a"})
    box.succeed()


def what_shows(user):
    return user.screen, user.app.focused, user.editor.selection, user.app.is_running


@pytest.mark.parametrize("id", sorted(ACTIONS.keys() - TESTED_ALONE))
async def test_each_action_changes_what_the_user_sees(opened, box, id):
    box.store.history.record_unstarted("other", "dev", None, "failed", "It didn't start.")
    box.add("c", "SELECT 1 AS never_run")
    async with opened(size=(120, 40)) as user:
        state = user.workspace.state
        await user.sees("item 2")
        await user.press(*LEAD_UP.get(id, []))
        if ACTIONS[id].scope in user.workspace.panes.tabs:
            user.workspace.show_tab(ACTIONS[id].scope)
        user.workspace.say(None)
        await user.settle()
        assert ACTIONS[id].why_not(state) is None
        before = what_shows(user)
        user.workspace.action_do(id)
        await user.until(lambda: what_shows(user) != before)


async def test_completion_can_be_asked_for(opened):
    async with opened() as user:
        await user.press(*EDIT, "ctrl+end", "=QUALI", "escape")
        assert "QUALIFY" not in user.screen
        await user.press("ctrl+@", "enter")
        assert user.editor.text.endswith("QUALIFY")


async def test_the_cursor_can_go_to_the_problem(opened):
    async with opened() as user:
        await user.press(*EDIT, "ctrl+end", "=FROM {{ nope }}", "escape", "ctrl+home")
        await user.sees("✗ Line 4")
        await user.press(*EDIT, "ctrl+g")
        assert user.editor.cursor_location[0] == 3


async def test_a_paused_run_can_be_cancelled(opened, box):
    async with opened() as user:
        await user.press("D")
        await user.sees("paused before b")
        await user.run("X")
    assert box.store.history.runs()[0].status == "cancelled"


async def test_the_log_can_be_narrowed_to_warnings_and_then_to_errors(opened):
    async with opened() as user:
        await user.press("ctrl+l")
        await user.sees("warning from a", "output")
        await user.press("f")
        assert "warning from a" in user.screen and "output" not in user.screen
        await user.press("f")
        assert "warning from a" not in user.screen


async def test_no_action_crashes_on_any_selection(opened, box):
    box.configure(connections={"db": {"type": "sqlite", "path": "db.sqlite"}})
    async with opened(size=(80, 24)) as user:
        for item in [entry.value for entry in user.tree.entries]:
            for id in sorted(ACTIONS.keys() - {"quit", "outside_editor", *RUNS}):
                user.workspace.state.select(item)
                user.workspace.action_do(id)
                await user.press("escape")
        assert user.app.is_running


@pytest.mark.parametrize(
    ("opening", "answer", "nodes"),
    [
        (["n"], ["ctrl+u", "=z", "enter"], {"z", "b", "c"}),
        (["+"], ["enter"], {"a", "a_2", "b", "c"}),
        (["d"], ["up", "enter"], {"b", "c"}),
    ],
    ids=["rename", "duplicate", "delete"],
)
async def test_an_action_keeps_to_its_node_if_the_selection_moves_behind_a_dialog(opened, box, opening, answer, nodes):
    box.add("c", "SELECT 1 AS x")
    async with opened() as user:
        await user.press(*opening)
        # A run that fails selects the failed node.
        user.workspace.state.select(Item("node", "main", "c"))
        await user.press(*answer)
    assert set(box.job.nodes) == nodes


async def test_an_action_says_so_if_its_node_has_gone_behind_a_dialog(opened, box):
    box.file("jobs/main/c.sql", "SELECT 1 AS x")
    async with opened() as user:
        await user.press("ctrl+o", "=c main", "enter", "1", "n")
        os.remove(box.root / "jobs/main/c.sql")
        await user.until(lambda: "c" not in user.workspace.state.view.job.nodes)
        await user.press("ctrl+u", "=z", "enter")
        await user.sees("c is no longer a node of main")
    assert set(box.job.nodes) == {"a", "b"}


async def test_a_key_that_the_user_chose_leaves_its_old_action_and_is_still_typed_in_the_editor(opened, box):
    preferences_folder().mkdir(parents=True)
    keys = 'history = ["R"]\nrebind = ["f12"]\njump = ["ctrl+w"]'
    (preferences_folder() / "settings.toml").write_text(f"[keys]\n{keys}")
    async with opened() as user:
        await user.press("R")
        await user.sees("Execution history")
        await user.press("escape", "f8", "H")
        assert user.app.screen is user.workspace
        await user.press("f12")
        await user.sees("Change the key of")
        await user.press("escape", *EDIT, "R")
        assert user.editor.text.startswith("RSELECT")
        # The editor has a use of its own for this key.
        await user.press("ctrl+w")
        await user.sees("Jump to")
        assert user.editor.text.startswith("RSELECT")
    assert len(box.store.history.runs()) == 1


def test_no_two_actions_want_the_same_id_or_the_same_key_in_the_same_place():
    assert len(ACTIONS) == len(all_actions())
    for scope in {action.scope for action in ACTIONS.values()}:
        shared = {"history": [], "code": ["everywhere"]}.get(scope, ["everywhere", "outside"])
        keys = [key for action in ACTIONS.values() if action.scope in (scope, *shared) for key in action.all_keys]
        assert len(keys) == len(set(keys)), scope


async def test_work_that_ends_just_as_its_dialog_is_closed_leaves_the_workspace_open(opened):
    async with opened() as user:
        await user.press("?")
        dialog = user.app.screen
        dialog.action_close()
        dialog.dismiss(["the work's result"])
        await user.settle()
        assert user.app.screen is user.workspace


async def test_work_that_ends_below_another_dialog_closes_its_own_after_that(opened):
    async with opened() as user:
        await user.press("?")
        below = user.app.screen
        above = Viewer("Above", Text("text"))
        await user.app.push_screen(above)
        below.dismiss(["the work's result"])
        await user.settle()
        assert user.app.screen is above
        await user.press("escape")
        assert user.app.screen is user.workspace


async def test_a_new_key_is_named_in_advice_and_says_whose_it_was(opened, box):
    box.add("c", "SELECT 1 AS x")
    async with opened(size=(120, 40)) as user:
        await user.press("ctrl+o", "=c main", "enter", "ctrl+p", "=change a key", "enter", "=run job", "enter", "g")
        await user.sees("no longer the key of Graph", "g for the whole job")


async def test_a_setting_that_two_kinds_of_check_share_has_each_ones_help(opened):
    async with opened() as user:
        await user.press("c", "=between", "tab", "tab", "tab")
        assert "20%" not in user.screen
        await user.press("escape", "escape", "c", "=row c", "tab")
        await user.sees("20%, or a number of rows")
