"""Why a row is here, where the time goes, and renames that reach their readers."""

import re

import pytest

from querylane_tui.core.analysis.diagnostics import analyse_console
from querylane_tui.core.sql.structure import Cursor
from querylane_tui.widgets.grid import short_number

SMALL = (80, 24)


@pytest.fixture
def flights(box):
    box.file("flights.csv", "id,route,mph,at\n1,A,500,2026-01-01T10:00:00Z\n2,A,905,2026-01-01T11:00:00Z\n3,B,450,\n")
    box.add("flights", template="read_file", params={"path": "flights.csv"})
    box.add(
        "speed", "-- @input flights\nSELECT route, avg(flights.mph) AS mph FROM {{ flights }} GROUP BY 1 ORDER BY 1"
    )
    return box


def code(box, node):
    return (box.root / f"jobs/main/{node}.sql").read_text()


async def test_a_row_is_followed_up_and_down_again(opened, flights):
    flights.succeed()
    async with opened(size=SMALL) as user:
        await user.press("j", "3")
        await user.sees("702.5")
        await user.press("t")
        await user.sees("Where the row came from", "← flights  2 rows")
        await user.press("j")
        await user.sees("came from flights.csv", "905")
        assert "450" not in user.screen
        await user.press("tab", "j", ">")
        await user.sees("Where the row went", "flights  1 row", "→ speed  1 row")
        await user.press("j", "enter")
        await user.until(lambda: user.workspace.is_editing)


@pytest.mark.parametrize("where", ["an export", "quarantine"])
async def test_failing_rows_are_found_in_the_table_that_has_them(opened, flights, where):
    check = {"kind": "between", "field": "mph", "max": 650, "on_fail": "warn"}
    if where == "quarantine":
        flights.add("speed", checks=[check | {"on_fail": "quarantine"}])
    else:
        flights.export("out", "speed", "out.csv", checks=[check])
    flights.succeed()
    async with opened(size=SMALL) as user:
        await user.press("w")
        await user.press("enter")
        await user.sees("All failing rows", "702.5")
        await user.press("t")
        await user.sees("← flights  2 rows")


async def test_quarantined_rows_are_called_so_and_found_under_delivery(opened, flights):
    flights.add("speed", checks=[{"kind": "between", "field": "mph", "max": 650, "on_fail": "quarantine"}])
    flights.succeed()
    async with opened(size=SMALL) as user:
        await user.sees("1 ⚠ 1")
        await user.press("j", "B")
        await user.sees("See the quarantined rows")
        await user.press("enter")
        await user.sees("702.5", "quarantined ·")


async def test_a_slow_node_shows_its_time_and_then_its_operators(opened, box):
    box.add("quick", "SELECT 1 AS v")
    box.add("slow", "SELECT count(DISTINCT hash(range) % 100000) AS v FROM range(400000000)")
    async with opened(size=SMALL) as user:
        await user.press("R")
        await user.sees("▶ slow ", "% ")
        await user.press("X")
        await user.until(lambda: user.workspace.state.run is None)
        box.add("slow", "SELECT count(*) AS v FROM range(3000000) a JOIN range(3000000) b USING (range)")
        await user.run()
        await user.press("%")
        await user.sees("The slowest first")
        assert user.screen.index(" slow ") < user.screen.index(" quick ")
        await user.press("=slow", "enter")
        await user.sees("hash join", "3,000,000")


async def test_a_renamed_node_is_renamed_in_its_readers_and_nothing_is_stale(opened, flights):
    other = flights.other("other")
    other.add(
        "n", "-- @input flights\nSELECT count(*) AS flights FROM {{ flights }}", inputs={"flights": "main/flights"}
    )
    flights.add("whole", "-- @input flights\nSELECT flights AS f FROM {{ flights }}")
    flights.file(
        "tests/main/speed.toml", '[[example]]\nname = "a"\ngiven.flights = [{ mph = 1 }]\nexpect = [{ mph = 1 }]\n'
    )
    flights.succeed(), other.succeed()
    before = code(flights, "speed")

    def states():
        return {state.state for each in (flights, other) for state in each.states().values()}

    async with opened(size=SMALL) as user:
        await user.press("n", "ctrl+u", "=trips", "enter")
        await user.sees("✓ trips")
        assert code(flights, "speed") == before.replace("flights", "trips") and states() == {"valid"}
        assert "AS flights FROM {{ trips }}" in (flights.root / "jobs/other/n.sql").read_text()
        assert "{{ flights }}" in code(flights, "whole")
        assert flights.command("test").returncode == 0
        await user.press("u")
        await user.sees("✓ flights")
        assert code(flights, "speed") == before and states() == {"valid"}
        await user.press("k", "n", "ctrl+u", "=air", "enter")
        await user.sees("▾ air")
        assert other.states()["n"].state == "valid"


async def test_a_column_is_renamed_in_one_step(opened, box):
    box.add("a", "SELECT 1 AS amount")
    box.add("b", "-- @input a\nSELECT amount + 1 AS more FROM {{ a }}")
    box.succeed()
    async with opened(size=SMALL) as user:
        await user.press("3", "]")
        await user.sees("integer")
        await user.press("n", "ctrl+u", "=net", "enter")
        await user.sees("main/a.sql:1  SELECT 1 AS net", "main/b.sql:2  SELECT net + 1")
        await user.press("y")
        await user.sees("Renamed amount in 2 files")
        assert "net + 1" in code(box, "b")
        await user.press("u")
        assert "net" not in code(box, "a") + code(box, "b")


async def test_a_reader_that_an_edit_breaks_is_marked_and_found(opened, box):
    box.add("a", "SELECT 1 AS amount")
    box.add("b", "-- @input a\nFROM {{ a }}")
    box.add("c", "-- @input b\nSELECT amount FROM {{ b }}")
    box.succeed()
    async with opened(size=SMALL) as user:
        user.editor.text = "SELECT 1 AS net"
        await user.settle()
        await user.press("ctrl+s")
        await user.sees("! c")
        await user.press(".")
        assert user.workspace.state.selected.name == "c"
        await user.press("/", "=stale", "enter")
        await user.sees("↻ a", "↻ b")


async def test_another_jobs_node_becomes_an_input_by_completion(opened, box):
    box.other("shop").add("orders", "SELECT 7 AS id")
    box.add("a", "SELECT * FROM ")
    async with opened(size=SMALL) as user:
        await user.press("enter", "end", "={{ ord")
        await user.sees("shop/orders")
        await user.press("tab")
        await user.sees("reads shop/orders")
    assert box.command("run", "+main").returncode == 0 and box.rows("a") == [{"id": 7}]


async def test_several_files_become_nodes_at_once(opened, box):
    box.file("a.csv", "id\n1\n"), box.file("in/a.csv", "id\n2\n"), box.file("skip.csv", "id\n3\n")
    async with opened(size=SMALL) as user:
        await user.press("a", "=several", "enter", "space", "j", "space", "enter")
        await user.sees("Added 2 nodes")
    box.succeed()
    assert [box.rows(name) for name in box.job.nodes] == [[{"id": 1}], [{"id": 2}]]


async def test_any_rows_are_charted_with_a_series_for_each_value(opened, box):
    box.add(
        "a", "SELECT 'Q' || range % 2 AS quarter, if(range < 3, 'Oslo', 'Lyon') AS city, range + 1 AS n FROM range(4)"
    )
    box.succeed()
    async with opened(size=SMALL) as user:
        await user.press("3")
        await user.sees("Oslo")
        await user.press("&", "shift+tab", "=city", "enter")
        await user.sees("█ Lyon", "▒ Oslo", "Sums")
        assert re.findall(r"▒+ (\d)", user.screen) == ["4", "2"]


async def test_the_first_form_folds_what_is_rare_until_it_is_asked_for_or_needed(opened, box):
    box.file("a.csv", "day\n01/02/2026\n")
    async with opened(size=SMALL) as user:
        await user.press("a", "enter", "=a.csv")
        await user.sees("Date format", "Ctrl+O shows")
        assert "Delimiter" not in user.screen
        await user.press("ctrl+o")
        await user.sees("Delimiter")


async def test_lists_open_on_what_fits_and_a_confirmation_takes_one_key(opened, box):
    box.add("data", "SELECT 1 AS id"), box.add("other", "SELECT 2 AS id")
    async with opened(size=SMALL) as user:
        await user.press("ctrl+p")
        assert "Run node" in user.screen.splitlines()[3] and "theme" not in user.screen
        await user.press("escape", "a", "=Export to a d")
        assert "database" in user.screen.splitlines()[3]
        await user.press("escape", "m")
        await user.sees("Run what is stale", "Debug run")
        await user.press("escape", "d", "n", "j", "d", "y")
        await user.sees("Deleted other")
    assert list(box.job.nodes) == ["data"]


@pytest.mark.parametrize(
    ("number", "shown"),
    [
        ("731.7073170731708", "731.707…"),
        ("-0.000123456789012", "-0.000123456…"),
        ("123456789.123456", "123456789.12…"),
        ("1.234567890123e-20", "1.23456…e-20"),
        ("0.25", "0.25"),
        ("NaN", "NaN"),
    ],
)
def test_a_long_fraction_is_cut_with_a_mark(number, shown):
    assert short_number(number) == shown


@pytest.mark.parametrize("table", ["'flights.csv'", "flights"])
async def test_the_console_reads_a_data_file_and_a_bare_name(opened, flights, table):
    flights.succeed()
    async with opened(size=SMALL) as user:
        await user.press(";", f"=SELECT mph * 3 FROM {table}")
        text = user.editor.text
        assert not analyse_console(user.workspace.state.snapshot, text, Cursor(0, 0), "console").problems
        await user.press("ctrl+r")
        await user.sees("2715")
