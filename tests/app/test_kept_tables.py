from datetime import date

DAY = "SELECT day({{ run_date }}) AS id, 'day ' || day({{ run_date }}) AS name"


async def test_the_form_sets_keep_and_the_run_says_what_it_changed(box, opened):
    box.add("t", "SELECT 1 AS id, 'a' AS v")
    box.succeed()
    async with opened(size=(80, 24)) as user:
        await user.press("P")
        await user.sees("Keep the rows of t")
        await user.press("right", "tab", "=idd", "ctrl+s")
        await user.sees("Did you mean 'id'")
        await user.press("backspace", "ctrl+s")
        await user.sees("keeps its rows")
        await user.run()
        box.file("jobs/main/t.sql", "FROM (VALUES (1, 'b'), (2, 'c')) AS v(id, v)")
        await user.run()
        await user.sees("1 added, 1 changed")
    assert box.job.nodes["t"].keep.key == ["id"]


async def test_an_earlier_version_is_opened_and_rolled_back_to(box, kept, opened):
    box.add("t", DAY, keep={"mode": "append"})
    for day in (1, 2):
        box.succeed(date=date(2026, 1, day))
    async with opened(size=(80, 24)) as user:
        await user.press("v")
        await user.sees("2 rows, in force")
        await user.press("down", "enter", "enter")
        await user.sees("day 1")
        assert "day 2" not in user.screen
        await user.press("v", "down", "enter", "down", "enter")
        await user.sees("Roll back the tables of main?", "2026-01-02")
        await user.press("enter")
        assert len(kept.table()) == 2
        await user.press("v", "down", "enter", "down", "enter", "down", "enter")
        await user.sees("as they were after run 1")
    assert kept.table() == [(1, "day 1")]


async def test_history_names_the_missing_days_and_one_key_loads_them(box, kept, opened):
    box.add("t", DAY, keep={"mode": "append"})
    for day in (1, 4):
        box.succeed(date=date(2026, 1, day))
    async with opened(size=(80, 24)) as user:
        await user.press("f8")
        await user.sees("Missing days of main: 2026-01-02..2026-01-03", "2026-01-04")
        await user.press("escape", "at")
        await user.sees("2026-01-02..2026-01-03")
        await user.run("enter")
    assert [id for id, _ in kept.table()] == [1, 4, 2, 3]
