"""One key reviews the unsaved text, and another compares with any run or environment."""


async def test_unsaved_text_is_reviewed_down_to_the_export(opened, box):
    box.add("a", "SELECT range AS id, range * 10 AS amount FROM range(3)")
    box.export("out", "a", "out.csv")
    box.succeed(), box.succeed()
    async with opened(size=(80, 24)) as user:
        await user.sees("↺ 3")
        user.editor.text = "SELECT range AS id, range * 11 AS amount FROM range(3)"
        await user.settle()
        await user.press("shift+f9")
        await user.sees("2 nodes would change in dev", "2 changed", "would write 3 rows", "10 → 11")
        await user.press("escape", "tilde")
        await user.sees("2 nodes would change in dev")
    assert "* 10" in (box.root / "jobs/main/a.sql").read_text() and len(box.store.history.runs()) == 2


async def test_a_node_is_compared_with_another_environment(opened, box):
    box.configure(environments={"prod": {}})
    box.add("a", "SELECT 1 AS id, 5 AS amount")
    box.succeed(environment="prod")
    box.add("a", "SELECT 1 AS id, 6 AS amount")
    box.succeed(debug=True), box.succeed()
    async with opened(size=(80, 24)) as user:
        await user.press("V")
        await user.sees("prod", "Run 2")
        await user.press("enter")
        await user.sees("dev against prod", "5 → 6")
