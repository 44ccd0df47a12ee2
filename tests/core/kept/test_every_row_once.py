"""A kept table takes each batch once, and its readers get each new row once."""

from datetime import date

import pytest

from querylane_tui.core.problems import BadRequest
from tests.databases import Database
from tests.shop import Hook

SMALL = {"kind": "between", "field": "id", "max": 9}


@pytest.fixture
def hook(box, site):
    box.add("hook", template="write_http", inputs={"source": "t.result_new"}, params={"request": {"url": site.url}})
    return Hook(site)


def ids(kept, node="t"):
    return [row[0] for row in kept.table(node)]


def test_a_failure_below_the_table_does_not_double_its_rows(box, kept, hook):
    kept.from_files(mode="append")
    box.add("below", "-- @input t\nFROM {{ t }}", checks=[{"kind": "max_rows", "rows": 1}])
    kept.night("id\n1\n")
    kept.deliver("id\n2\n")
    assert box.run().status == box.run().status == "stopped"
    box.add("below", checks=[])
    kept.night("id\n3\n")
    assert ids(kept) == hook.ids == [1, 2, 3]
    assert set(box.reasons().values()) == {"valid"}


def test_a_check_on_a_second_table_keeps_the_rows_out_of_both(box, kept):
    kept.from_files(mode="upsert", key=["id"])
    box.add("strict", "-- @input source\n-- @input t\nFROM {{ source }}", keep={"mode": "append"}, checks=[SMALL])
    kept.night("id\n1\n")
    kept.deliver("id\n2\n30\n", "bad")
    assert box.run().status == "stopped"
    kept.deliver("id\n4\n")
    assert "Between" in box.run().nodes["strict"].error
    assert ids(kept) == [1]
    kept.night("id\n2\n3\n", "bad")
    assert ids(kept, "strict") == ids(kept) == [1, 4, 2, 3]


def test_a_source_can_keep_its_own_rows(box, shop, kept):
    shop.source(keep={"mode": "upsert", "key": ["id"]})
    shop.load(source="orders.rows_new")
    shop.add(1, 2)
    first = box.succeed()
    shop.sql("UPDATE orders SET amount = 11 WHERE id = 2")
    shop.add(3)
    assert box.succeed().nodes["orders"].kept.summary == "1 added, 1 changed"
    assert box.succeed().nodes["orders"].kept.summary == "nothing new"
    after = kept.table("orders")
    kept.roll_back(first)
    shop.sql("DELETE FROM orders")
    box.succeed()
    assert kept.table("orders") == after and [row[:2] for row in after] == [(1, 10), (2, 11), (3, 10)]
    assert shop.ids() == [1, 2, 2, 3]


def test_a_table_can_keep_another_tables_new_rows_through_a_rollback(box, kept):
    kept.from_files(mode="upsert", key=["id"])
    box.add("log", "-- @input rows\nFROM {{ rows }}", inputs={"rows": "t.result_new"}, keep={"mode": "append"})
    first = kept.night("id,v\n1,a\n")
    kept.night("id,v\n1,b\n2,b\n")
    kept.night("id,v\n2,b\n3,c\n")
    before = kept.table("log")
    kept.roll_back(first)
    assert kept.table("log") == [(1, "a")]
    box.succeed()
    assert kept.table("log") == before == [(1, "a"), (1, "b"), (2, "b"), (3, "c")]


def test_going_forward_repairs_an_upsert_and_sends_only_what_was_never_sent(box, kept, hook):
    db = Database(box, {"type": "sqlite", "path": "db.sqlite"})
    kept.from_files("SELECT id, id * 100 AS n FROM {{ source }}", mode="append")
    mirror = {"connection": "db", "name": "mirror", "mode": "upsert", "key": ["id"]}
    box.add("mirror", template="write_table", inputs={"source": "t.result_new"}, params={"table": mirror})
    first = kept.night("id\n1\n")
    kept.night("id\n2\n")
    hook.status = 400
    kept.deliver("id\n3\n")
    assert box.run().status == "failed"
    report = kept.roll_back(first)
    assert "hook has delivered 1 later row" in report and "2 pending rows again" in report
    hook.status = 200
    box.add("t", "-- @input source\nSELECT id, id * 10 AS n FROM {{ source }}")
    kept.deliver("id\n4\n")
    assert "has since changed" in box.run().nodes["hook"].error
    assert kept.table() == db("SELECT * FROM mirror ORDER BY id") == [(1, 100), (2, 20), (3, 30), (4, 40)]
    kept.state("skip", "hook")
    box.succeed()
    assert [tuple(row.values()) for row in hook.rows] == [(1, 100), (2, 200), (3, 30), (4, 40)]


@pytest.mark.parametrize("forgets", [False, True])
def test_a_corrected_file_after_a_rollback_replaces_the_bad_one_and_asks_before_sending(box, kept, hook, forgets):
    kept.from_files(mode="append")
    first = kept.night("id\n1\n")
    kept.night("id\n2\n33\n", "bad")
    kept.deliver("id\n2\n3\n", "bad")
    assert "in another form" in box.run().nodes["t"].error
    kept.roll_back(first, forgets=forgets)
    assert "1 old row" in box.run().nodes["hook"].error
    assert (ids(kept), hook.ids) == ([1, 2, 3], [1, 2, 33])


def test_a_rollback_can_be_undone(box, kept, hook):
    kept.from_files(mode="append")
    first = kept.night("id\n1\n")
    second = kept.night("id\n2\n")
    kept.roll_back(first)
    assert "run 2, for" in kept.state() and "rolled back" in kept.state()
    kept.roll_back(second)
    kept.night("id\n3\n")
    assert ids(kept) == hook.ids == [1, 2, 3]


def test_after_a_rollback_changes_that_were_sent_are_not_sent_again(box, kept, hook):
    def night(*values):
        box.add(
            "t",
            f"SELECT unnest(range({len(values)})) AS id, unnest({list(values)}) AS v",
            keep={"mode": "history", "key": ["id"]},
        )
        return box.succeed()

    first = night(1)
    night(2, 5)
    sent = len(hook.rows)
    kept.roll_back(first)
    night(2, 5, 7)
    assert [row["v"] for row in hook.rows[sent:]] == [7]


def test_a_day_that_was_rolled_back_is_missing_and_is_not_sent_twice(box, kept, hook):
    box.add("t", "SELECT day({{ run_date }}) AS id", keep={"mode": "append"})
    runs = [box.succeed(date=date(2026, 1, day)) for day in (1, 2, 3)]
    assert "2026-01-02..2026-01-03" in kept.roll_back(runs[0])
    assert "Missing days of main in dev: 2026-01-02..2026-01-03" in box.command("history").stdout
    assert box.command("run", "main", "--date", "2026-01-01..2026-01-04").returncode == 0
    assert ids(kept) == hook.ids == [1, 2, 3, 4]


@pytest.mark.zones
def test_an_append_without_batches_is_not_repeated_by_a_second_try_or_a_partial_run(box, kept):
    box.add("t", "SELECT 1 AS id", keep={"mode": "append"})
    box.add("below", "-- @input t\nSELECT error('no') FROM {{ t }}")
    assert box.run().status == box.run().status == "failed"
    box.add("t", "SELECT 2 AS id")
    assert "An earlier run" in box.run().nodes["t"].error
    box.add("t", "SELECT 1 AS id", checks=[SMALL])
    box.add("below", "-- @input t\nFROM {{ t }}")
    box.succeed("below"), box.succeed(), box.succeed("t"), box.succeed(stale_only=True)
    assert ids(kept) == [1]
    box.succeed()
    assert ids(kept) == [1, 1]
    assert "It has had these rows" in box.succeed(date=date.today()).nodes["t"].notes[0]


def test_a_new_table_below_a_source_that_has_loaded_asks_first(box, kept):
    kept.from_files(mode="append")
    kept.night("id\n1\n")
    box.add("late", "-- @input source\nFROM {{ source }}", keep={"mode": "append"})
    kept.deliver("id\n2\n")
    assert "hasn't had the rows that the node source loaded before" in box.run().nodes["late"].error
    box.succeed("late", reset=True)
    kept.night("id\n3\n")
    assert ids(kept) == ids(kept, "late") == [1, 2, 3]


def test_reset_rebuilds_with_todays_code_and_can_be_rolled_back(box, kept):
    kept.from_files(mode="append")
    kept.night("id\n1\n")
    before = kept.night("id\n2\n")
    box.add("t", "-- @input source\nSELECT -id AS other FROM {{ source }}")
    (box.root / "in/001.csv").unlink()
    assert "would lose 1 row, and the rows of in/001.csv" in box.run(reset=True).nodes["t"].error
    [warning] = box.succeed(reset=True, again=True).nodes["t"].messages
    assert kept.table() == [(-2,)] and "rollback main --env dev --to 2" in warning.message
    kept.roll_back(before)
    box.add("t", "-- @input source\nFROM {{ source }}")
    box.succeed()
    assert ids(kept) == [1, 2]
    (box.root / "in/002.csv").unlink()
    assert "had nothing to read" in box.run(reset=True).nodes["t"].error


def test_history_is_reset_only_with_again(box, kept):
    for v in (1, 2):
        box.add("t", f"SELECT 1 AS id, {v} AS v", keep={"mode": "history", "key": ["id"]})
        box.succeed()
    with pytest.raises(BadRequest, match="--reset --again"):
        box.run(reset=True)
    box.succeed(reset=True, again=True)
    assert len(kept.table()) == 1
