"""Previews, the console, and what the editor, the grid and the graph do for someone who writes SQL."""

import random
import sqlite3
from contextlib import closing

import pytest

from querylane_tui.core.editing.blame import blamed_columns
from querylane_tui.screens.features.nodes.graph import Graph
from querylane_tui.widgets.graph_drawing import GraphDrawing
from tests.sandbox import NEVER_ENDS

NUMBERS = "SELECT n AS id, 'kind ' || n % 3 AS kind, n * 10 AS amount FROM range(2500) AS t(n)"


@pytest.fixture
def job(box):
    box.add("a", NUMBERS)
    box.add("b", "-- @input a\nFROM {{ a }}", checks=[{"kind": "max_rows", "rows": 5000}])
    box.succeed()
    return box


async def test_a_preview_shows_unsaved_text_and_its_checks_and_esc_returns_to_the_published(job, opened):
    async with opened() as user:
        await user.press("down", "enter", "ctrl+end", "=, range(3)", "ctrl+j")
        await user.sees("Would fail: Maximum rows", "preview · 7,500 rows", "* unsaved")
        await user.press("escape", "V")
        await user.sees("The preview against the published run 1", "range was added")
        await user.press("escape", "escape")
        await user.sees("valid · 2,500 rows")
    assert (len(job.store.history.runs()), set(job.reasons().values())) == (1, {"valid"})


async def test_sorting_a_part_of_an_answer_loads_the_rest_first(job, opened):
    async with opened() as user:
        await user.press("shift+f6", "=FROM main.a", "ctrl+r")
        await user.sees("first 1,000 rows")
        await user.press("escape", "3", "right", "right", "s")
        await user.sees("amount ▲", "query · 2,500 rows")
        await user.press("s")
        await user.sees("24990")
        await user.press("ctrl+r")
        await user.sees("first 1,000 rows")
        await user.press("escape", "3", "m")
        await user.sees("query · 2,500 rows")


async def test_an_endless_query_is_cancelled_and_the_next_one_runs(job, opened):
    async with opened() as user:
        await user.press("shift+f6")
        await user.paste(NEVER_ENDS)
        await user.press("ctrl+r")
        await user.sees("▶ query")
        await user.press("ctrl+c")
        await user.sees("✗ Cancelled.")
        await user.press("ctrl+r", "=;SELECT 6 * 7 AS answer", "ctrl+r")
        await user.sees("42")


async def test_the_console_and_its_past_queries_outlast_the_app(job, opened):
    async with opened() as user:
        await user.press("shift+f6", "=SELECT 111 + 1;", "ctrl+r")
        await user.sees("112")
        await user.press("=DROP TABLE x", "ctrl+r")
        await user.sees("Only a query can run here")
    async with opened() as user:
        await user.press("shift+f6")
        await user.sees("SELECT 111 + 1;DROP TABLE x")
        await user.press("f8", "=DROP")
        await user.sees("Nothing matches")
        await user.press("ctrl+u", "=111", "enter")
        assert user.editor.text.endswith("DROP TABLE x;\n\nSELECT 111 + 1")


async def test_a_database_opens_into_tables_and_columns_in_the_tree_and_while_typing(box, opened):
    with closing(sqlite3.connect(box.root / "shop.db")) as db:
        db.executescript("CREATE TABLE parts (code TEXT, weight REAL); INSERT INTO parts VALUES ('bolt', 2)")
    box.configure(connections={"shop": {"type": "sqlite", "path": "shop.db"}})
    async with opened() as user:
        await user.press("shift+f6", "=FROM shop.")
        await user.sees("main.parts")
        await user.press("=parts p WHERE p.")
        await user.sees("weight")
        await user.press("=weight > 0", "escape", "up", "right")
        await user.sees("▸ parts")
        await user.press("down", "right")
        await user.sees("code text")
        await user.press("down", "enter")
        await user.sees("SELECT code FROM shop.main.parts", "bolt")


async def test_taking_another_node_declares_it_and_offers_its_columns(job, opened):
    job.add("c", "-- @label Mine\nSELECT 1 FROM ")
    async with opened() as user:
        await user.press(
            "ctrl+o", "=c main", "enter", "enter", "ctrl+end", "left", "= {{ a", "tab", "= x WHERE x.am", "tab"
        )
        assert user.editor.text.startswith("-- @label Mine\n-- @input a\nSELECT 1 FROM")
        assert user.editor.text.strip().endswith("{{ a }} x WHERE x.amount")
        await user.press("=, ", "ctrl+k", "=b table", "enter")
        assert "-- @input a\n-- @input b\n" in user.editor.text and "amount, {{ b }}" in user.editor.text


async def test_the_grid_hides_pins_sorts_by_a_click_and_shows_a_row(box, opened):
    box.result_of(
        "SELECT n AS id, " + ", ".join(f"'value {n} of ' || n AS column_{n}" for n in range(9)) + " FROM range(2) t(n)"
    )
    async with opened(size=(80, 24)) as user:
        await user.press("3")
        await user.sees("bigint", "varchar")
        await user.press("vertical_line", "right", "minus", "dollar_sign")
        await user.sees("id│", "column_8", "1 hidden")
        await user.press("0", "plus")
        await user.sees("column_0")
        await user.pilot.click("Grid", offset=(5, 0))
        await user.sees("id ▲")
        await user.press("down", "I")
        await user.sees("Row 2", "value 8 of 1")


async def test_a_frequent_value_becomes_a_filter_and_the_filter_a_node(job, opened):
    async with opened() as user:
        await user.press("3")
        await user.sees("kind 0")
        await user.press("number_sign")
        await user.sees("Histogram", "≥ 200 ", "2,500 distinct values in all 2,500 rows")
        await user.press("escape", "right", "number_sign")
        await user.sees("834", "33.4%")
        await user.press("enter")
        await user.sees("834 of 2,500 rows")
        await user.press("ctrl+n", "enter")
        await user.run()
    assert len(job.rows("query")) == 834


async def test_samples_and_comparisons_are_tables(box, opened):
    unique = [{"kind": "unique", "fields": ["id"]}, {"kind": "between", "field": "v", "max": 5}]
    box.result_of("SELECT 1 AS id, 'same' AS note, 5 AS v", checks=unique)
    box.add("it", "SELECT 1 AS id, 'same' AS note, 77 AS v")
    async with opened() as user:
        await user.run()
        await user.sees("v   id  note", "77  1   same", "stopped")
        await user.press("V")
        await user.sees("id  v", "1   5 → 77")


async def test_search_finds_a_line_of_sql_or_of_a_check(job, opened):
    async with opened() as user:
        await user.press("asterisk", "=max_rows", "enter")
        assert "max_rows" in user.editor.document.get_line(user.editor.cursor_location[0])
        await user.press("escape", "asterisk", "=FROM {{", "enter")
        assert (user.workspace.state.selected.name, user.editor.cursor_location[0]) == ("b", 1)


async def test_formatting_is_one_step_of_undo(box, opened):
    box.add("it", "select 1+1 as n from range(1)")
    async with opened() as user:
        await user.press("enter", "f12")
        assert user.editor.text == "SELECT 1 + 1 AS n\nFROM range(1)\n"
        await user.press("ctrl+z")
        assert user.editor.text == "select 1+1 as n from range(1)\n"


async def test_a_saved_syntax_error_is_marked_in_the_tree(box, opened):
    box.add("fine", "SELECT 1")
    box.add("wrong", "SELEC 1")
    async with opened() as user:
        await user.sees("! wrong", "○ fine")


async def test_vim_keys_edit_as_vim_does(box, opened):
    start = "SELECT a, f(b, c)\n  FROM t\nWHERE x = 'yes'"
    cases = {
        "dw": "a, f(b, c)\n  FROM t\nWHERE x = 'yes'",
        "wcwid⎋W.": "SELECT id, id(b, c)\n  FROM t\nWHERE x = 'yes'",
        "fbdi(": "SELECT a, f()\n  FROM t\nWHERE x = 'yes'",
        "jddp": "SELECT a, f(b, c)\nWHERE x = 'yes'\n  FROM t",
        "Gdd": "SELECT a, f(b, c)\n  FROM t",
        "2ddu": start,
        "Gci'no⎋": "SELECT a, f(b, c)\n  FROM t\nWHERE x = 'no'",
        "joON⎋ggJ": "SELECT a, f(b, c) FROM t\n  ON\nWHERE x = 'yes'",
        "veyGA ⎋p": start + " SELECT",
        "jVj>": "SELECT a, f(b, c)\n      FROM t\n    WHERE x = 'yes'",
        "f(d%$3Xr!": "SELECT !\n  FROM t\nWHERE x = 'yes'",
        "qZdzdt,D": "\n  FROM t\nWHERE x = 'yes'",
    }
    box.add("it", "SELECT 1")
    async with opened() as user:
        await user.press("ctrl+p", "=vim", "enter", "enter")
        for keys, expected in cases.items():
            user.editor.load_text(start)
            await user.press(*("escape" if key == "⎋" else f"={key}" for key in keys))
            assert (keys, user.editor.text) == (keys, expected)
        await user.press("i")
        await user.sees("INSERT")
        await user.press("escape", "escape")
        assert user.workspace.tab.id == "nodes"
    async with opened() as user:
        await user.sees("NORMAL")


async def test_the_graph_is_walked_along_its_arrows(job, opened):
    job.add("c", "-- @input a\nFROM {{ a }}")
    job.add("d", "-- @input c\n-- @input a\nFROM {{ c }}, {{ a }}")
    async with opened() as user:
        await user.press("g")
        await user.sees("┃✓ a", "▶│✓ b", "▶│○ d")
        visited = []
        for key in ("right", "down", "right", "left", "left"):
            await user.press(key)
            visited.append(user.workspace.state.selected.name)
        assert visited == ["b", "c", "d", "c", "a"] and user.workspace.feature(Graph).view.has_focus


@pytest.mark.parametrize("seed", range(30))
def test_a_drawing_has_an_arrow_from_each_parent_and_nothing_overlaps(seed):
    chance = random.Random(seed)
    parents = {}
    for number in range(14):
        parents[f"n{number}"] = chance.sample(sorted(parents), min(len(parents), chance.randrange(3)))
    drawing = GraphDrawing(parents)
    taken = set()
    for box in drawing.boxes.values():
        cells = {(x, y) for x in range(box.x, box.x + box.width) for y in (box.y - 1, box.y, box.y + 1)}
        assert not cells & taken and not any(drawing.lines_in(y, range(box.x, box.x + box.width)) for _, y in cells)
        taken |= cells
        arrow = drawing.lines_in(box.y, range(box.x - 1, box.x)).get(box.x - 1)
        assert arrow == (("▶", set(parents[box.name])) if parents[box.name] else None)


@pytest.mark.parametrize(
    "line, problem, blamed",
    [
        ("SELECT amounts, amt FROM t", 'Referenced column "amt" not found! Candidate bindings: "amounts"', "amt"),
        ("SELECT o.nme FROM t AS o", 'Table "o" does not have a column named "nme"', "nme"),
        ("SELECT summ(x)", 'Scalar Function with name summ does not exist! Did you mean "sum"?', "summ"),
        ("FROM main.aa a", "Unknown table 'main.aa'. Did you mean 'main.a'?", "main.aa"),
        ("  SELECT 1 +", "Syntax error at end of input", "SELECT 1 +"),
    ],
)
def test_a_problem_underlines_its_token(line, problem, blamed):
    columns = blamed_columns(line, problem)
    assert line[columns.start : columns.stop] == blamed


async def test_a_form_says_what_enter_does_and_completes_a_databases_path(box, opened):
    box.file("data/shop.sqlite", b"")
    async with opened() as user:
        await user.press("N", "=sq", "tab", "=shop", "tab")
        await user.sees("↳ data/shop.sqlite", "Enter Save")
        await user.press("down")
        await user.sees("Enter Take it")
        await user.press("enter", "enter")
    assert box.project.environment().connections["shop"].get("path") == "data/shop.sqlite"


async def test_no_node_is_made_of_rows_that_a_text_filter_has_narrowed(box, opened):
    box.result_of("SELECT n FROM range(30) AS t(n)")
    async with opened() as user:
        await user.sees("30 rows")
        await user.press("3", "W", "=n > 5", "enter", "/", "=2", "enter")
        await user.sees("containing 2")
        await user.press("ctrl+n")
        await user.sees("can't take the text filter")
