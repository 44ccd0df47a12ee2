"""Subfolders, macros, Python nodes and examples in the app."""

import threading

from textual import events

from querylane_tui import app
from tests.pilot import User
from tests.sandbox import column


async def test_subfolders_are_folded_until_they_are_wanted(opened, box):
    box.add("first", column(1))
    box.file("jobs/main/staging/stg_a.sql", column(1))
    box.file("jobs/main/staging/stg_b.sql", "SELECT error('bad') AS x")
    async with opened() as user:
        await user.sees("▸ staging/")
        assert "stg_a" not in user.screen
        await user.press("down", "enter", "down")
        await user.sees("▾ staging/", "jobs/main/staging/stg_a.sql")
        await user.press("left", "left")
        await user.sees("▸ staging/")
        await user.run("R")
        await user.sees("▾ staging/", "✗ stg_b")


async def test_a_macro_is_added_edited_and_completed(opened, box):
    box.add("a", "SELECT 1 AS cents", columns={"cents": "What was paid"})
    box.add("b", "-- @input a\nFROM {{ a }} SELECT 1")
    box.succeed()
    async with opened() as user:
        await user.press("a", "=Macro", "enter", "=dollars", "enter", "=CREATE MACRO m(x) AS x + y;")
        await user.sees("Macros", "Line 2", '"y"')
        await user.press("escape", "1", "home", "down", "down", "enter", "ctrl+end", "=, ce")
        await user.sees("What was paid")
        await user.press("=nts, dol")
        await user.sees("macro (value)")


async def test_a_python_node_is_added_previewed_and_recorded(opened, box):
    box.add("a", column(1, 2))
    box.succeed()
    async with opened() as user:
        await user.press("a", "=Python", "enter", "enter")
        await user.sees("def run(rows)")
        await user.press("backspace", "=.filter('x > 1')", "ctrl+s", "f6")
        await user.sees("preview")
        await user.press("escape", "equals_sign")
        await user.sees("Recorded 1 row in")
    assert box.command("test").stdout == "1 example passed.\n"


async def test_a_large_project_is_read_behind_its_first_frame_and_keys_wait(box, monkeypatch):
    monkeypatch.setattr(app, "LARGE_FROM_FILES", 2)
    for name in ("first", "second"):
        box.add(name, f"SELECT '{name} code'")
    may_read = threading.Event()
    open_project = app.QuerylaneApp._open_project
    monkeypatch.setattr(app.QuerylaneApp, "_open_project", lambda *given: may_read.wait() and open_project(*given))
    async with app.QuerylaneApp(box.root).run_test() as pilot:
        user = User(pilot)
        try:
            await user.sees("second", "Reading 2 files")
            pilot.app.post_message(events.Key("down", None))
        finally:
            may_read.set()
        await user.sees("second code")
