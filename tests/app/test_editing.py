import os
import sys
from contextlib import nullcontext

import pytest

from querylane_tui.screens.features.code.feature import CodeEditor


@pytest.fixture(autouse=True)
def job(box):
    box.add("it", "-- @input people\nFROM {{ people }}")
    box.add("people", "SELECT 1 AS id, 'Oslo' AS \"home town\"")
    box.succeed()


def code(box):
    return (box.root / "jobs/main/it.sql").read_text()


EDIT = ("down", "enter", "ctrl+end")


async def test_keys_in_one_packet_keep_their_order_across_panes_and_dialogs(opened):
    async with opened() as user:
        await user.press(*EDIT, "=-- abc", "backspace", "=d", "left", "left", "=x", "home", "delete", "end", "=!")
        assert user.editor.text.endswith("\n- axbd!")
        await user.press("ctrl+f", "=peopx", "backspace", "=le }", "home", "= ", "enter", "=;")
        assert "{{;}" in user.editor.text


async def test_columns_refs_and_directives_are_completed(opened):
    async with opened() as user:
        await user.press(*EDIT, "=WHERE hom")
        await user.sees("home town", "varchar")
        await user.press("tab", "= > id", "enter", "=-- @te", "tab", "=t: w", "tab", "enter", "=FROM {{res", "tab")
        assert user.editor.text.endswith('WHERE "home town" > id\n-- @test t: warning\nFROM {{ result }}')
        await user.until(lambda: user.workspace.feature(CodeEditor).view.vocabulary.functions)
        await user.press("= WHERE starts_w", "down", "enter")
        assert user.editor.text.endswith("starts_with(")


async def test_enter_is_a_line_break_unless_the_list_was_entered(opened):
    async with opened() as user:
        await user.press(*EDIT, "=AS i", "enter")
        assert user.editor.text.endswith("AS i\n")


@pytest.mark.parametrize(
    "typed, shown",
    [
        ("WHERE > 1", "Line 3: Syntax error"),
        ("WHERE nope = 1", 'Line 3: Referenced column "nope"'),
        ("-- @tset", "Line 3: Unknown directive"),
    ],
)
async def test_a_problem_is_marked_at_its_line_while_typing_and_goes_when_fixed(opened, typed, shown):
    async with opened() as user:
        await user.press(*EDIT, f"={typed}")
        await user.sees(shown, "3✗")
        await user.press("ctrl+u")
        await user.until(lambda: "✗" not in user.screen)


async def test_running_saves_first_and_saving_makes_the_result_stale(opened, box):
    async with opened() as user:
        await user.press(*EDIT, "=LIMIT 0", "ctrl+s")
        await user.sees("Stale, from run 1. Its code changed.")
        await user.press("backspace", "=9")
        await user.run("ctrl+r")
        assert code(box).endswith("LIMIT 9") and box.reasons()["it"] == "valid"


async def test_unsaved_text_and_the_place_are_back_at_the_next_start(opened, box):
    async with opened() as user:
        await user.press(*EDIT)
        await user.paste("-- one\r\n-- two\r")
    async with opened() as user:
        await user.sees("it*", "unsaved")
        assert user.editor.text == code(box) + "-- one\n-- two\n"
        await user.press("ctrl+p", "=discard", "enter")
        assert user.editor.text == code(box)


async def test_outside_edits_and_runs_appear_by_themselves(opened, box):
    async with opened() as user:
        box.add("people", "SELECT 42 AS answer")
        box.add("newcomer", "SELECT 1")
        await user.sees("SELECT 42 AS answer", "newcomer", "stale")
        box.command("run", "main")
        await user.sees("#2 success", "valid · 1 row · #2")


@pytest.mark.parametrize(
    "answer, kept", [(["escape"], "theirs"), (["=take", "enter"], "theirs"), (["=keep", "enter"], "mine")]
)
async def test_a_clash_with_unsaved_text_asks(opened, box, answer, kept):
    async with opened() as user:
        await user.press(*EDIT, "=-- mine")
        box.add("it", "SELECT 1 -- theirs")
        await user.sees("Changed on disk too")
        await user.press("ctrl+s", "enter")
        await user.sees("-SELECT 1 -- theirs", "+-- mine")
        await user.press("escape", *answer)
        assert kept in code(box)
        assert ("-- mine" in user.editor.text) == (answer[0] != "=take")


async def test_comment_find_undo_and_the_compiled_sql(opened, box):
    async with opened() as user:
        await user.press("down", "enter", "shift+down", "shift+end", "ctrl+underscore")
        assert user.editor.text == "-- -- @input people\n-- FROM {{ people }}\n"
        await user.press("ctrl+z", "ctrl+home", "ctrl+f", "=PEOPLE", "enter", "f3", "ctrl+c")
        assert (user.editor.text, user.editor.selection.start, user.app.clipboard) == (code(box), (1, 8), "people")
        await user.press("f2")
        await user.sees('FROM temp."people";')


async def test_a_template_says_how_far_an_edit_reaches(opened, box):
    box.file("templates/shared.sql", "SELECT 1")
    box.add("a", template="shared")
    box.add("b", template="shared")
    async with opened() as user:
        await user.press("ctrl+o", "=b", "enter")
        await user.sees("an edit reaches 2 nodes")


@pytest.mark.parametrize("file, good", [("querylane.toml", 'name = "x"'), ("jobs/main/job.toml", "")])
async def test_a_project_that_does_not_parse_opens_at_the_problem(opened, box, file, good):
    box.file(file, "\nnot toml")
    async with opened() as user:
        await user.sees("Line 2: Not valid TOML", "invalid")
        await user.press("enter", "f7", "backspace", f"={good}", "ctrl+s")
        await user.until(lambda: "invalid" not in user.screen)


async def test_the_outside_editor_gets_the_saved_file(opened, box, monkeypatch):
    monkeypatch.delenv("VISUAL", raising=False)
    async with opened() as user:
        monkeypatch.setattr(user.app, "suspend", nullcontext)
        monkeypatch.setenv("EDITOR", f"""{sys.executable} -c "import sys; open(sys.argv[1], 'a').write(' more')" """)
        await user.press(*EDIT, "=-- some", "f4")
        assert user.editor.text.endswith("-- some more")
        os.environ["EDITOR"] = "no-such-editor"
        await user.press("f4")
        await user.sees("Can't start no-such-editor")


async def test_a_redraw_does_not_undo_a_move_in_the_tree(opened, box):
    async with opened() as user:
        user.tree.action_move(1)
        moved_to = user.tree.value
        user.workspace.state.changed()
        user.workspace.catch_up()
        await user.until(lambda: user.workspace.state.selected == moved_to)


@pytest.mark.parametrize("keys", [["ctrl+z"], ["f7", "delete", "ctrl+z", "ctrl+y"]], ids=["undo", "redo"])
async def test_undo_and_redo_can_take_the_scrollbar_away(opened, box, keys):
    box.add("it", "SELECT 1")
    async with opened(size=(80, 24)) as user:
        await user.press("enter")
        await user.paste("-- a line\n" * 40)
        for key in keys:
            await user.press(key)
        assert user.editor.text == ("SELECT 1\n" if keys == ["ctrl+z"] else "")
