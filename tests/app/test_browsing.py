import re
from pathlib import Path

import pytest

from querylane_tui.core.preferences import preferences_folder
from querylane_tui.core.sql.quoting import identifier, literal
from querylane_tui.screens.shared.keys import key_reference
from querylane_tui.screens.workspace import all_actions

NASTY = "a[/x]b[@click=app.quit]\x1b[2J\x9b\u202e漢🍩"


@pytest.fixture
def numbers(box):
    box.result_of("SELECT n AS rowid, 'item ' || n AS name, if(n = 0, NULL, '') AS blank FROM range(250000) AS t(n)")


async def test_the_grid_pages_sorts_filters_and_searches(opened, numbers):
    async with opened() as user:
        await user.sees("item 0", "∅ null")
        assert user.screen.count("∅ null") == 1
        await user.press("3", "end")
        await user.sees("item 249999", "row 250,000 of 250,000")
        await user.press("f", "=ITEM 77", "enter")
        await user.sees("row 78 of")
        await user.press("n")
        await user.sees("row 771 of")
        await user.press("left", "s")
        await user.sees("rowid ▲")
        await user.press("s")
        await user.sees("rowid ▼", "item 249999")
        await user.press("/", "=item 1234", "enter")
        await user.sees("111 of 250,000 rows", "item 123499")
        await user.press("W", "=rowid < 2000", "enter")
        await user.sees("1 of 250,000 rows")
        await user.press("W", "=(SELECT 1 FROM 'x.csv')", "enter")
        await user.sees("can't be read directly")


async def test_cells_are_copied_viewed_and_exported_as_shown(opened, box, numbers):
    kept = box.file("it.csv", "precious")
    async with opened() as user:
        await user.sees("item 0")
        await user.press("3", "W", "=rowid IN (5, 6)", "enter")
        await user.sees("2 of 250,000")
        await user.press("Y")
        await user.until(lambda: user.app.clipboard == "5\titem 5\t")
        await user.press("x", "enter", "enter")
        assert kept.read_text() == "precious"
        await user.press("x", "enter", "down", "enter")
        await user.sees("Wrote 2 rows")
        assert kept.read_text() == 'rowid,name,blank\n5,item 5,""\n6,item 6,""\n'


async def test_columns_gives_types_and_statistics(opened, numbers):
    async with opened() as user:
        await user.press("3", "]")
        await user.sees("bigint")
        await user.press("z", "s")
        await user.until(lambda: re.search(r"rowid +bigint +0 +250000 +0 +249999 +124999.5", user.screen))


@pytest.mark.parametrize(
    "chart, expected",
    [
        ({"kind": "line", "x": "day", "y": ["n", "odd"]}, ["2026-01-01", "2026-01-10", "10 ┤"]),
        ({"kind": "scatter", "x": "n", "y": ["n"]}, ["10 ┤", " 8 ┤", "⠠"]),
        ({"kind": "line", "x": "label", "y": ["n"]}, ["no. 0", "no. 9"]),
        ({"kind": "bar", "x": "label", "y": ["n", "odd"]}, ["no. 3", "█ 3"]),
        ({"kind": "histogram", "x": "n"}, ["≥ 0", "█ 1"]),
        ({"kind": "bar", "x": "n", "y": ["label"]}, ["label is VARCHAR, and a chart needs numbers"]),
    ],
)
async def test_charts(opened, box, chart, expected):
    box.add(
        "source",
        "SELECT n, DATE '2026-01-01' + n::INT AS day, 'no. ' || n AS label, if(n = 2, 'nan', '0')::DOUBLE AS odd FROM range(10) AS t(n)",
    )
    box.add("picture", chart=chart)
    box.succeed()
    async with opened() as user:
        await user.press("down")
        await user.sees(*expected)
        assert "Checks" not in user.screen


async def test_nasty_text_is_inert_everywhere(opened, box):
    box.configure(name=NASTY.replace("\x1b", "").replace("\x9b", ""))
    value, name = literal(NASTY), identifier(NASTY)
    wide = ", ".join(f"{n} AS c{n}" for n in range(1000))
    code = f"-- @label {NASTY}\n-- @param p: text\nSELECT {value} AS {name}, repeat('long ', 200000) AS big, {wide};\n"
    code += f"-- @message\nSELECT 'warning' AS level, {value} || repeat('m', 1000000) AS message;\n-- @test t\nSELECT error({value})"
    box.add("it", code, checks=[{"kind": "not_empty", "fields": [NASTY + "?"]}])
    box.file(
        "jobs/main/job.toml",
        (box.root / "jobs/main/job.toml").read_text().replace("\\e", "\\u001b")
        + '\n[nodes.it.params]\np = "a[/x]b\\u001b"',
    )
    box.run()
    box.file(f"jobs/main/{NASTY.replace('/', '')}.sql", "SELECT 1")
    async with opened(size=(80, 24)) as user:
        steps = [
            (["ctrl+o", "=it", "enter", "3"], "a[/x]b"),
            (["enter"], "␛[2J"),
            (["escape", "right", "enter"], "long long"),
            (["escape", "$"], "c999"),
            (["]"], "varchar"),
            (["]"], "Failed attempt"),
            (["]"], "␛"),
            (["C"], "(a[/x]b[@click"),
            (["enter", "tab"], "Not in the last run"),
            (["escape", "p"], "a[/x]b␛"),
            (["escape", "f8"], "Failed checks"),
            (["escape", "ctrl+o", "=a["], "␛[2J"),
            (["escape", "1", "enter"], "@label a[/x]b"),
        ]
        for keys, expected in steps:
            await user.press(*keys)
            await user.sees(expected)
            assert not re.search("[\x1b\x9b\u202e]", user.screen)


async def test_the_palette_runs_an_action_or_says_why_not(opened, numbers):
    async with opened() as user:
        await user.press("ctrl+p", "=cancel the")
        await user.sees("Nothing is running")
        await user.press("ctrl+u", "=statistics", "enter")
        await user.sees("distinct")


async def test_keys_and_the_theme_can_be_changed_and_are_kept(opened, numbers):
    async with opened() as user:
        await user.press("ctrl+p", "=change a key", "enter", "=execution", "enter", "a", "T", "=light", "enter")
    assert (preferences_folder() / "settings.toml").read_text() == 'theme = "light"\n\n[keys]\nhistory = ["a"]\n'
    async with opened() as user:
        await user.sees("a History")
        await user.press("a")
        await user.sees("Execution history")
        assert not user.app.current_theme.dark


async def test_a_mistake_in_the_settings_is_named_and_the_app_opens(opened):
    preferences_folder().mkdir(parents=True)
    (preferences_folder() / "settings.toml").write_text('[keys]\nrun_jbo = "x"')
    async with opened() as user:
        await user.sees("Did you mean 'run_job'?")


def test_the_manual_has_the_current_keys():
    assert key_reference(all_actions()) in (Path(__file__).parents[2] / "docs/keys.md").read_text(), "run: make docs"


async def test_statistics_say_which_rows_they_cover(opened, numbers):
    async with opened() as user:
        await user.press("3", "W", "=rowid < 10", "enter")
        await user.sees("10 of 250,000 rows")
        await user.press("]", "z", "s")
        await user.sees("Only the 10 of 250,000 rows: rowid < 10", "4.5")


async def test_a_click_in_the_grid_goes_to_that_cell(opened, box):
    box.result_of("SELECT n AS first, 'row ' || n AS second, 'last ' || n AS third FROM range(5) AS t(n)")
    async with opened() as user:
        await user.sees("last 4")
        y, line = next((y, line) for y, line in enumerate(user.screen.split("\n")) if "last 3" in line)
        await user.pilot.click(offset=(line.index("row 3"), y))
        await user.press("y")
        assert user.app.clipboard == "row 3"
        await user.pilot.click(offset=(line.index("last 3"), y - 3))
        await user.press("y")
        assert user.app.clipboard == "last 0"


async def test_a_click_on_the_footer_runs_that_action(opened, numbers):
    async with opened() as user:
        lines = user.screen.split("\n")
        await user.pilot.click(offset=(lines[-1].index("Add node"), len(lines) - 1))
        await user.sees("Read a file")
