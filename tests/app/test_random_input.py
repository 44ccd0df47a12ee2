"""Thousands of random keys, pastes and resizes. Whatever they do to the project, the app stays up and answers."""

import random

import pytest

from querylane_tui.core.editing.scaffold import write_demo
from querylane_tui.core.settings import InvalidSettings
from querylane_tui.screens.features.connections.form import ConnectionForm
from querylane_tui.screens.workspace import Workspace, all_actions
from tests.sandbox import LONG_RUN

# These leave the app, or start a process that would outlive the test.
LEFT_OUT = ("quit", "daemon", "outside_editor")
ACTION_KEYS = [key for action in all_actions() if action.id not in LEFT_OUT for key in action.all_keys]
MOVES = [
    "up",
    "down",
    "down",
    "left",
    "right",
    "tab",
    "shift+tab",
    "enter",
    "enter",
    "escape",
    "escape",
    "pageup",
    "pagedown",
]
EDITS = [
    "backspace",
    "delete",
    "home",
    "end",
    "ctrl+z",
    "ctrl+z",
    "ctrl+y",
    "ctrl+k",
    "ctrl+u",
    "ctrl+w",
    "ctrl+x",
    "ctrl+v",
]
EDITS += ["f6", "f7", "shift+down", "shift+up", "shift+end", "ctrl+home", "ctrl+end", "ctrl+underscore", "=sel", "={{"]
PASTES = [
    "SELECT 1\n" * 40,
    "x" * 400,
    "a[/x]b\x1b[31m",
    "東京\t🍩 e\u0301\r\n" * 3,
    "\n" * 30,
    "-- @input orders\n",
    "'",
    "1",
    "",
]
SIZES = [(80, 24), (80, 24), (180, 50), (60, 16), (30, 8), (12, 3)]
STEPS = 1000


@pytest.fixture(autouse=True)
def contained(monkeypatch):
    """The palette can still choose what has no key here. A connection made at random must reach no host."""
    perform = Workspace.perform

    async def unless_left_out(workspace, id):
        if id not in LEFT_OUT:
            await perform(workspace, id)

    monkeypatch.setattr(Workspace, "perform", unless_left_out)
    choose = ConnectionForm._choice

    def only_files(form, texts):
        name, table = choose(form, texts)
        if table["type"] not in ("sqlite", "duckdb", "folder"):
            raise InvalidSettings({("type",): "Only files here."})
        return name, table

    monkeypatch.setattr(ConnectionForm, "_choice", only_files)


@pytest.mark.parametrize("seed", range(40 if LONG_RUN else 3))
async def test_random_input_never_crashes_the_app(box, opened, tmp_path, seed):
    chance = random.Random(seed)
    write_demo(root := tmp_path / "demo")
    box.command("run", "orders", cwd=root)
    async with opened(root, size=(80, 24)) as user:
        for _ in range(STEPS // 10):
            keys = MOVES * 3 + ACTION_KEYS + EDITS * (8 if user.workspace.is_editing else 1)
            await user.press(*chance.choices(keys, k=chance.randint(1, 17)))
            if chance.random() < 0.4:
                await user.paste(chance.choice(PASTES))
            if chance.random() < 0.2:
                await user.pilot.resize_terminal(*chance.choice(SIZES))
            if chance.random() < 0.2:
                await user.press(*["escape"] * 4, *chance.choice([["1", "down"], ["2"], ["3"]]))
        await user.pilot.resize_terminal(80, 24)
        await user.until(lambda: not user.workspace.state.run or user.workspace.action_do("cancel"))
        await user.press(*["escape"] * 12)
        assert user.app.screen is user.workspace and "Nodes" in user.screen
