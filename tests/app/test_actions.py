"""Every action does something that the user can see, acts on what was selected, and answers to its keys."""

import os

import pytest

from querylane_tui.core.preferences import preferences_folder
from querylane_tui.screens.workspace import all_actions
from querylane_tui.widgets.node_tree import Item

ACTIONS = {action.id: action for action in all_actions()}
RUNS = ["run_node", "run_job", "run_up_to", "run_from", "run_stale", "debug"]
EDIT = ["1", "enter"]
PAUSED = ["D"]
# The keys that lead to where an action is of use. The others are tried on the first node, as the app opens.
LEAD_UP = {
    "save": [*EDIT, "=-- note", "enter"],
    "revert": [*EDIT, "=-- note", "enter"],
    "complete": [*EDIT, "ctrl+end", "=ORD", "escape"],
    "find_next": [*EDIT, "ctrl+f", "=AS", "enter"],
    "problem": [*EDIT, "ctrl+end", "={{ nope }}", "ctrl+s", "ctrl+home"],
    "search_next": ["3", "f", "=item", "enter"],
    "step": PAUSED,
    "resume": PAUSED,
    "cancel": PAUSED,
    "rerun": ["H"],
    "all_jobs": ["H"],
    "undo": ["C", "d", "1"],
    "detach": ["down"],
    "nodes": ["3"],
    "back": ["3"],
    "copy_or_cancel": ["3"],
}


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
    box.succeed()


def what_shows(user):
    return user.screen, user.app.focused, user.editor.selection, user.app.is_running


@pytest.mark.parametrize("id", [id for id in ACTIONS if id != "outside_editor"])
async def test_each_action_changes_what_the_user_sees(opened, box, id):
    """The outside editor needs a terminal, and test_editing.py gives it one."""
    box.add("c", "SELECT 1 AS never_run")
    async with opened(size=(120, 40)) as user:
        state = user.workspace.state
        await user.press(*LEAD_UP.get(id, []))
        await user.until(lambda: not state.run or state.is_paused)
        if ACTIONS[id].scope in user.workspace.panes.tabs:
            user.workspace.show_tab(ACTIONS[id].scope)
        user.workspace.say(None)
        await user.settle()
        assert ACTIONS[id].why_not(state) is None
        before = what_shows(user)
        user.workspace.action_do(id)
        await user.until(lambda: what_shows(user) != before)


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
    assert len(box.store.history.runs()) == 2


def test_no_two_actions_want_the_same_id_or_the_same_key_in_the_same_place():
    assert len(ACTIONS) == len(all_actions())
    for scope in {action.scope for action in ACTIONS.values()}:
        shared = {"history": [], "code": ["everywhere"]}.get(scope, ["everywhere", "outside"])
        keys = [key for action in ACTIONS.values() if action.scope in (scope, *shared) for key in action.all_keys]
        assert len(keys) == len(set(keys)), scope
