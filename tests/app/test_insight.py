from tests.app.test_authoring import table


async def test_ticked_suggestions_become_checks(opened, box):
    box.result_of("SELECT n AS id FROM range(40) AS t(n)")
    async with opened() as user:
        await user.press("C", "s")
        await user.sees("[ ] Unique (id)", "all 40 values differ")
        await user.press("space", "down", "space", "enter")
        await user.sees("Added 2 checks")
    assert table(box, "it")["checks"] == [{"kind": "min_rows", "rows": 20}, {"kind": "unique", "fields": ["id"]}]


async def test_drift_is_compared_and_accepted(opened, box):
    box.result_of("FROM range(10) AS t(id)", checks=[{"kind": "row_change", "max": "20%"}])
    box.add("it", "FROM range(7) AS t(id)")
    box.run(), box.run()
    async with opened(size=(140, 36)) as user:
        await user.press("C")
        await user.sees("failing since run 2", "▁██", "K Accept")
        await user.press("V", "enter")
        await user.sees("3 rows removed", "   9 ")
        await user.press("escape")
        await user.run("K")
        await user.sees("#4 success", "accepted")


async def test_a_failed_check_leads_to_the_sql_that_made_its_column(opened, box):
    box.add("raw", "SELECT 1 AS id,\n  -5 AS net")
    box.add(
        "it",
        "-- @input raw\nSELECT id, net * 2 AS gross FROM {{ raw }}",
        checks=[{"kind": "condition", "sql": "gross > 0"}],
    )
    box.run()
    async with opened() as user:
        await user.press("down", "C", "O")
        await user.sees("Lineage of it: gross", "← raw: net")
        await user.press("down", "enter")
        await user.until(lambda: user.editor.text.startswith("SELECT 1") and user.editor.cursor_location[0] == 1)


async def test_the_form_saves_a_range_that_quarantines_and_a_reference(opened, box):
    box.add("it", "FROM range(10) AS t(id)")
    box.add("known", "FROM range(8) AS t(id)")
    box.succeed()
    async with opened() as user:
        await user.press("c", "ctrl+o", "b", "tab", "=id", "tab", "tab", "=7.5", "tab", "q", "tab", "tab", "=25%")
        await user.sees("2 rows out of range, quarantined")
        await user.press("enter", "c", "r", "tab", "=id", "tab", "=known")
        await user.sees("2 rows with a key that isn't there")
        await user.press("ctrl+s")
    assert table(box, "it")["checks"] == [
        {"kind": "between", "field": "id", "max": 7.5, "tolerance": "25%", "on_fail": "quarantine"},
        {"kind": "references", "fields": ["id"], "to": "known"},
    ]
