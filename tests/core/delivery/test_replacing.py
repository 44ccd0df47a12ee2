"""Nothing replaces more than it knows."""

from datetime import date

import pytest

from tests.choices import offered, take
from tests.shop import QUERY, Shop

UPSERT = {"mode": "upsert", "key": ["id"]}


def whole_file(box, content, **settings):
    box.add("orders", template="read_file", params={"path": "all.csv"}, **settings)
    (box.root / "jobs/main/orders.sql").unlink(missing_ok=True)
    box.file("all.csv", content)


@pytest.mark.parametrize(
    "query, is_refused",
    [
        ("SELECT id, sum(amount) AS amount FROM {{ orders }} GROUP BY id", True),
        ("WITH s AS (SELECT id, count(*) AS n FROM {{ orders }} GROUP BY ALL) FROM s", True),
        ("SELECT id, max(amount) AS amount FROM {{ orders }} GROUP BY id", True),
        ("SELECT id, arg_max(amount, updated_at) AS amount, max(updated_at) AS t FROM {{ orders }} GROUP BY id", False),
        ("SELECT id, count(*) OVER (PARTITION BY id) AS n FROM {{ orders }}", False),
        ("SELECT id, (SELECT sum(n) FROM {{ rates }}) AS rate FROM {{ orders }}", False),
    ],
)
@pytest.mark.parametrize("is_kept", [False, True])
def test_figures_of_a_batch_are_not_upserted(box, shop, query, is_refused, is_kept):
    box.add("rates", "SELECT 1 AS n")
    inputs = "-- @input orders\n" + ("-- @input rates\n" if "rates" in query else "")
    for only_new in (False, True):
        box.add("total", inputs + query, **({"keep": UPSERT | {"only_new": only_new}} if is_kept else {}))
        if not is_kept:
            shop.load(source="total", **UPSERT, only_new=only_new)
        assert ["only_new" in problem for problem in box.problems()] == [True] * (is_refused and not only_new)


@pytest.mark.parametrize(
    "condition, complaint",
    [
        ("date(updated_at) > date({{ since }})", "cuts updated_at short"),
        ("CAST(updated_at AS DATE) > {{ since }} AND id > 0", "cuts updated_at short"),
        ("date({{ since }}) < date(updated_at)", "cuts updated_at short"),
        ("date(updated_at) >= date({{ since }})", None),
        ("updated_at > date({{ since }})", None),
        ("updated_at > {{ since }} LIMIT 5", "ORDER BY updated_at"),
        ("updated_at > {{ since }} ORDER BY id LIMIT 5", "ORDER BY updated_at"),
        ("updated_at > {{ since }} ORDER BY updated_at DESC LIMIT 5", "ORDER BY updated_at"),
        ("updated_at > {{ since }} ORDER BY orders.updated_at, id DESC LIMIT 5", None),
        ("updated_at > {{ since }} AND id > (SELECT id FROM orders LIMIT 1)", None),
    ],
)
def test_a_query_that_must_lose_rows_is_refused(box, shop, condition, complaint):
    shop.source(QUERY.replace("updated_at > {{ since }}", condition))
    assert [complaint in problem for problem in box.problems()] == ([True] if complaint else [])


def test_without_a_mode_only_other_rows_are_appended(box, db):
    shop = Shop(box, db)
    shop.load()
    for content in ("id\n1\n2\n", "id\n2\n1\n", "id\n3\n"):
        whole_file(box, content)
        box.succeed()
    assert shop.ids() == [1, 2, 3]
    whole_file(box, "id\n3\n4\n")
    run = box.run()
    assert ['"sync"' in each.effect or '"append"' in each.effect for each in run.nodes["load"].choices] == [
        True,
        True,
        False,
    ]
    shop.load(mode="append")
    box.succeed()
    assert shop.ids() == [1, 2, 3, 3, 4]


def test_a_request_for_a_whole_kept_table_warns(box, shop, site):
    box.add("orders", keep=UPSERT)
    shop.hook(site)
    shop.add(1)
    assert "orders.rows_new" in box.succeed().nodes["hook"].messages[0].message


def test_newest_lets_the_rows_decide(box, db):
    shop = Shop(box, db)
    shop.load(**UPSERT, newest="amount")
    box.add("t", "-- @input orders\nFROM {{ orders }}", keep=UPSERT | {"newest": "amount"})
    for content in ("id,amount\n1,5\n1,7\n1,7\n2,1\n3,\n", "id,amount\n1,6\n2,\n3,3\n"):
        whole_file(box, content)
        box.succeed()
    kept = sorted(tuple(row.values()) for row in box.rows("t"))
    assert db("SELECT id, amount FROM fact ORDER BY id") == kept == [(1, 7), (2, 1), (3, 3)]


def test_an_earlier_day_that_changes_no_later_row_is_not_asked_about(box, db):
    shop = Shop(box, db)
    box.add("orders", "SELECT day({{ run_date }}) % 2 AS id, day({{ run_date }}) AS amount")
    shop.load(**UPSERT)
    box.succeed(date=date(2026, 1, 3)), box.succeed(date=date(2026, 1, 2))
    assert "would change 1 row" in shop.refusal(date=date(2026, 1, 1))
    assert db("SELECT id, amount FROM fact ORDER BY id") == [(0, 2), (1, 3)]


@pytest.mark.parametrize("node", ["load", "t"])
def test_a_source_without_rows_empties_or_closes_a_table_only_when_told_to(box, shop, node):
    whole_file(box, "id\n1\n2\n")
    if node == "load":
        shop.load(mode="replace")
    else:
        box.add("t", "-- @input orders\nFROM {{ orders }}", keep={"mode": "history", "key": ["id"], "deletes": True})
    box.succeed()
    whole_file(box, "id\n")
    assert "all 2 rows" in take(box, box.run(), node, "accept")
    box.succeed()
    assert shop.ids() == [] if node == "load" else all(row["valid_to"] for row in box.rows("t"))


def test_an_empty_source_in_another_job_does_not_empty_a_table(box, shop):
    whole_file(box, "id\n1\n")
    board = box.other("board")
    table = {"connection": "db", "name": "fact", "mode": "replace"}
    board.add("load", template="write_table", inputs={"source": "main/orders"}, params={"table": table})
    box.succeed(), board.succeed()
    whole_file(box, "id\n")
    box.succeed()
    assert "main/orders read no rows" in board.run().nodes["load"].error and shop.ids() == [1]


def test_a_clone_does_not_replace_three_days_of_totals_with_one(box, shop):
    box.add("orders", "SELECT day({{ run_date }}) AS id", keep={"mode": "append"})
    shop.load(mode="replace")
    for day in (1, 2, 3):
        box.succeed(date=date(2026, 1, day))
    box.replace_state()
    run = box.run(date=date(2026, 1, 4))
    assert "lack 2026-01-01..2026-01-03" in run.nodes["load"].error and list(offered(run, "load")) == ["accept"]
    assert box.command("run", "main", "-s", "orders", "--date", "2026-01-01..2026-01-03").returncode == 0
    box.succeed(date=date(2026, 1, 4))
    assert shop.ids() == [1, 2, 3, 4]


def test_a_gate_that_could_not_judge_keeps_the_rows_out_of_the_table(box, kept):
    kept.from_files(mode="append")
    box.add(
        "gate",
        "-- @input t\nSELECT CAST(id AS TINYINT) AS id FROM {{ t }}",
        checks=[{"kind": "unique", "fields": ["id"]}],
    )
    box.add("total", "-- @input t\nSELECT count(*) AS n FROM {{ t }}")
    kept.night("id\n1\n")
    assert "999" in kept.bad_night("id\n999\n", node="gate")
    assert (kept.table(), kept.table("total")) == ([(1,)], [(1,)])


def test_dropping_a_table_takes_its_rows_out_of_history(box, kept):
    kept.from_files(mode="append", checks=[{"kind": "between", "field": "id", "max": 1, "on_fail": "warn"}])
    kept.night("id,name\n7,Secretive\n")
    kept.state("drop", "t")
    assert "Secretive" not in box.command("history", "--run", "1", "--json").stdout


def test_a_deleted_nodes_result_goes(box, shop):
    box.add("gone", "SELECT 1 AS n")
    box.succeed()
    shop.remove("gone")
    box.succeed()
    assert not list(box.store.results.rglob("*gone*"))


@pytest.mark.parametrize(
    "query, table, is_refused",
    [
        ("SELECT * FROM orders WHERE updated_at > {{ since }}", "orders", True),
        ('SELECT o.* FROM main."Orders" AS o WHERE updated_at > {{ since }}', "orders", True),
        ("SELECT * FROM orders WHERE updated_at > {{ since }}", "mart.orders", False),
        ("WITH paid AS (SELECT * FROM orders WHERE updated_at > {{ since }}) SELECT * FROM paid", "paid", False),
    ],
)
def test_a_sync_is_refused_the_table_that_its_rows_come_from(box, shop, query, table, is_refused):
    shop.source(query, keep={"mode": "upsert", "key": ["id"]})
    shop.load(table=table, connection="shop", mode="sync")
    assert any("which orders reads" in problem for problem in box.problems()) == is_refused


@pytest.mark.parametrize("deletes", [False, True])
def test_a_reset_stops_for_a_lost_key_that_new_rows_hide(box, shop, deletes):
    checks = [{"kind": "between", "field": "amount", "max": 100, "on_fail": "quarantine"}]
    shop.source(keep={"mode": "upsert", "key": ["id"], "deletes": deletes}, checks=checks)
    shop.add(1, 2)
    box.succeed()
    shop.sql("UPDATE orders SET amount = 500, updated_at = '2026-01-01 11:00:00' WHERE id = 1")
    box.succeed()
    shop.add(3, at="2026-01-01 12:00:00")
    assert "would lose 1 row" in box.run(reset=True).nodes["orders"].error


def test_a_reset_that_loses_only_deleted_keys_has_one_safe_choice(box, shop):
    box.add("orders", keep={"mode": "upsert", "key": ["id"], "deletes": True})
    shop.load(source="orders", mode="sync")
    shop.add(1, 2, 3)
    box.succeed()
    shop.sql("DELETE FROM orders WHERE id = 1")
    [choice] = box.run(reset=True).nodes["orders"].choices
    assert choice.safe and "with 2 rows in place of 3" in choice.effect
    assert box.command(*choice.command).returncode == 0
    box.succeed()
    assert shop.ids() == [2, 3]


def test_a_reset_says_that_a_quarantined_update_is_why_it_would_lose_a_row(box, shop):
    checks = [{"kind": "between", "field": "amount", "max": 100, "on_fail": "quarantine"}]
    box.add("orders", keep={"mode": "upsert", "key": ["id"], "deletes": True}, checks=checks)
    shop.add(1, 2)
    box.succeed()
    shop.sql("UPDATE orders SET amount = 500, updated_at = '2026-01-02 10:00:00' WHERE id = 1")
    report = box.run(reset=True).nodes["orders"]
    assert "quarantined" in report.error and report.choices[0].effect.startswith("Mend those rows")
    shop.sql("UPDATE orders SET amount = 50 WHERE id = 1")
    box.succeed(reset=True)
