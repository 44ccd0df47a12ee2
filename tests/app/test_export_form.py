"""The form of a new export proposes a mode that keeps its table right."""

import pytest


@pytest.mark.parametrize(
    "settings, proposed",
    [
        ({"keep": {"mode": "upsert", "key": ["id"]}}, {"mode": "sync", "key": ["id"]}),
        (
            {"params": {"path": "in/1.csv"}, "checks": [{"kind": "unique", "fields": ["n"]}]},
            {"mode": "sync", "key": ["n"]},
        ),
        ({"params": {"path": "in/1.csv"}}, {"mode": "sync"}),
        ({}, {"mode": "append"}),
    ],
)
async def test_the_mode_is_proposed_and_written(opened, box, sqlite, settings, proposed):
    box.file("in/1.csv", "id,n\n1,2\n")
    box.add("rows", template="read_file", **{"params": {"path": {"path": "in/*.csv", "only": "new"}}} | settings)
    async with opened() as user:
        await user.press("a", "=Export to a database", "enter")
        await user.sees("Add node: write_table")
        await user.press("ctrl+s")
        await user.sees("Added load")
        assert box.job.nodes["load"].settings.params["table"] == {"name": "rows", "connection": "db", **proposed}
        await user.run("R")
        if proposed["mode"] == "sync":
            await user.sees("+1")


async def test_the_database_that_the_job_reads_is_proposed_last(opened, box):
    box.configure(connections={name: {"type": "sqlite", "path": f"{name}.db"} for name in ("app", "warehouse")})
    box.add("orders", template="read_table", params={"table": {"connection": "app", "name": "orders"}})
    async with opened() as user:
        await user.press("a", "=Export to a database", "enter")
        await user.sees("Add node: write_table")
        await user.press("ctrl+s")
        await user.sees("Added load")
        assert box.job.nodes["load"].settings.params["table"]["connection"] == "warehouse"
