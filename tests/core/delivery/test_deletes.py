"""With `deletes`, keys that are gone at the source leave a table or are closed, also below a watermark."""

import pytest

from querylane_tui.core.problems import InvalidProject
from tests.choices import take
from tests.shop import QUERY, Shop

DELETING = {"mode": "upsert", "key": ["id"], "deletes": True}
LONG_AGO = "2020-01-01 00:00:00"


def kept_ids(box, node="orders"):
    return sorted(
        row["id"] for row in box.rows(node, "rows" if node == "orders" else "result") if not row.get("valid_to")
    )


@pytest.mark.parametrize("mode", ["upsert", "history"])
def test_a_table_loses_deleted_rows_and_gains_missed_ones(box, db, mode):
    shop = Shop(box, db)
    shop.load(**DELETING | {"mode": mode})
    shop.add(1, 2, 3)
    box.succeed()
    shop.sql("DELETE FROM orders WHERE id = 1")
    shop.add(4, at=LONG_AGO), shop.add(5)
    assert "Fetched 1 row for upserts" in " ".join(box.succeed().nodes["orders"].notes)
    assert "Fetched" not in " ".join(box.succeed().nodes["orders"].notes)
    current = " WHERE valid_to IS NULL" if mode == "history" else ""
    assert db(f"SELECT id FROM fact{current} ORDER BY id") == [(2,), (3,), (4,), (5,)]
    assert len(shop.ids()) == (5 if mode == "history" else 4)


@pytest.mark.parametrize("mode", ["upsert", "history"])
@pytest.mark.parametrize("node", ["orders", "t"])
def test_so_does_a_kept_table_on_the_source_or_below_it(box, shop, mode, node):
    box.add("t", "-- @input orders\nFROM {{ orders }} WHERE id <> 2")
    box.add(node, keep=DELETING | {"mode": mode})
    shop.add(1, 2, 3)
    box.succeed()
    shop.sql("DELETE FROM orders WHERE id = 1")
    shop.add(4, at=LONG_AGO)
    box.succeed()
    assert kept_ids(box, node) == ([2, 3, 4] if node == "orders" else [3, 4])
    assert not box.succeed().nodes[node].kept


def test_deletes_go_through_new_rows_to_readers_that_ask_for_them(box, shop):
    box.add("orders", keep=DELETING)
    box.add("t", "-- @input new\nFROM {{ new }}", inputs={"new": "orders.rows_new"}, keep=DELETING)
    shop.load(source="t.result_new", **DELETING)
    shop.mirror("orders.rows_new")
    shop.add(1, 2)
    box.succeed()
    shop.sql("DELETE FROM orders WHERE id = 1")
    run = box.succeed()
    assert (kept_ids(box, "t"), shop.ids(), list(shop.mirrored())) == ([2], [2], [1, 2])
    assert "set deletes = true" in run.nodes["mirror"].messages[0].message


def test_a_delete_that_an_export_has_missed_arrives_with_the_next_run(box, shop):
    shop.load(**DELETING)
    shop.mirror()
    shop.add(1, 2)
    box.succeed()
    shop.sql("DELETE FROM orders WHERE id = 1")
    shop.add(3)
    box.succeed("+mirror")
    box.succeed()
    assert shop.ids() == [2, 3]


@pytest.mark.parametrize("is_cloned", [False, True])
def test_turned_on_later_it_sets_the_table_right_and_repeats_no_append(box, shop, is_cloned):
    shop.mirror()
    shop.load()
    shop.add(1, 2)
    box.succeed()
    shop.sql("DELETE FROM orders WHERE id = 1")
    shop.add(3, at=LONG_AGO)
    shop.load("mirror", "latest", connection="mirror", **DELETING)
    if is_cloned:
        box.replace_state()
    box.succeed()
    assert (sorted(shop.mirrored()), shop.ids()) == ([2, 3], [1, 2])


def test_rows_before_the_start_stay_out_and_those_without_a_value_stay_in(box, shop):
    shop.source(start='"2025-01-01"')
    shop.load(**DELETING)
    shop.add(1), shop.add(2, at=LONG_AGO)
    shop.sql("INSERT INTO orders VALUES (3, 10, NULL)")
    box.succeed(), box.succeed()
    assert shop.ids() == [1, 3]


@pytest.mark.parametrize("missed", [3, 1200])
@pytest.mark.parametrize("is_native", [True, False])
def test_text_keys_of_two_columns_on_a_server(box, server, missed, is_native):
    server(
        "CREATE TABLE src (shop VARCHAR(9), n INT, changed INT)",
        "INSERT INTO src VALUES ('a%', 0, 500000), ('b', 0, 500000)",
    )
    head = '-- @kind source\n-- @param db: connection = "db"\n-- @param since: watermark(changed) = 0\n'
    table = "-- @output rows on db\nSELECT * FROM src" if is_native else "-- @output rows\nSELECT * FROM {{ db }}.src"
    box.add("orders", f"{head}{table} WHERE changed > {{{{ since }}}}", keep=DELETING | {"key": ["shop", "n"]})
    box.succeed()
    server(
        "DELETE FROM src WHERE shop = 'b'",
        "INSERT INTO src VALUES " + ", ".join(f"('a%', {n + 1}, 5)" for n in range(missed)),
    )
    change = box.succeed().nodes["orders"].kept
    assert (change.added, change.changed, change.removed) == (missed, 0, 1)


@pytest.mark.parametrize("is_kept", [False, True])
@pytest.mark.parametrize("staying, complaint", [(49, "51 of the table's 100 rows"), (0, "no keys at all")])
def test_losing_most_rows_or_all_is_asked_about(box, shop, is_kept, staying, complaint):
    box.add("orders", keep=DELETING) if is_kept else shop.load(**DELETING)
    ids = (lambda: kept_ids(box)) if is_kept else shop.ids
    node = "orders" if is_kept else "load"
    shop.add(*range(100), at="2026-01-01 10:00:00")
    box.succeed()
    shop.sql("DELETE FROM orders WHERE id >= ?", staying)
    run = box.run()
    assert complaint in run.nodes[node].error and len(ids()) == 100
    take(box, run, node, "accept")
    box.succeed()
    assert len(ids()) == staying


def test_a_key_query_that_fails_changes_nothing(box, shop):
    shop.source("SELECT id, amount, updated_at FROM orders WHERE updated_at > {{ since }} AND abs(amount) >= 0")
    shop.load(**DELETING)
    shop.add(1)
    box.succeed()
    shop.sql("DELETE FROM orders")
    shop.add(2), shop.add(3, at=LONG_AGO, amount=-(2**63))
    assert "Reading its keys for 'deletes': shop: integer overflow" in box.run().nodes["orders"].error
    assert shop.ids() == [1]


@pytest.mark.parametrize("is_kept", [False, True])
def test_a_key_that_changes_out_of_sight_fails_the_first_write(box, shop, is_kept):
    box.add(
        "t",
        "-- @input orders\nFROM (SELECT id + 100 AS id FROM {{ orders }})",
        **({"keep": DELETING} if is_kept else {}),
    )
    shop.load(source="t", **({"mode": "sync"} if is_kept else DELETING))
    shop.add(1)
    assert "must arrive unchanged" in box.run().nodes["t" if is_kept else "load"].error


def test_a_whole_input_needs_no_source_of_keys(box, db):
    db.write("SELECT range AS id FROM range(3)", **DELETING)
    box.add("t", "-- @input rows\nFROM {{ rows }}", keep=DELETING)
    box.succeed()
    assert "Removed 2 rows whose key is gone." in db.write("SELECT range AS id FROM range(2, 4)", **DELETING).notes
    box.succeed()
    assert [id for (id,) in db("SELECT id FROM t ORDER BY id")] == kept_ids(box, "t") == [2, 3]


def test_sources_that_cannot_give_their_keys_are_refused(box, shop):
    box.add("files", template="read_file", params={"path": {"path": "in/*.csv", "only": "new"}})
    shop.load(source="files", **DELETING)
    with pytest.raises(InvalidProject, match="can't tell which keys are gone"):
        box.run()
    shop.remove("files")
    shop.load(**DELETING)
    shop.source(QUERY.replace("updated_at >", "amount = 5 OR updated_at >"))
    shop.add(1)
    assert "keys are read by its own query" in box.run().nodes["orders"].error


@pytest.mark.parametrize("checked", ["rows", "t"])
def test_a_quarantined_row_of_a_whole_input_is_not_gone(box, sqlite, checked):
    box.add("t", "-- @input rows\nFROM {{ rows }}", keep=DELETING)
    sqlite.write("SELECT range AS id, 1 AS v FROM range(3)", **DELETING)
    box.succeed()
    box.add(checked, checks=[{"kind": "between", "field": "v", "max": 5, "on_fail": "quarantine", "tolerance": "100%"}])
    box.add("rows", "SELECT range AS id, if(range = 2, 9, 1) AS v FROM range(1, 3)")
    box.succeed()
    assert [id for (id,) in sqlite("SELECT id FROM t ORDER BY id")] == kept_ids(box, "t") == [1, 2]


@pytest.mark.parametrize("source", ["orders", "orders.rows_new"])
@pytest.mark.parametrize("has_an_edit", [False, True])
def test_an_export_that_runs_alone_gets_the_deletes_that_it_missed(box, shop, source, has_an_edit):
    box.add("orders", **({"keep": DELETING} if "." in source else {}))
    shop.load(source=source, **DELETING)
    shop.load("other", "other", source, "mirror", **DELETING)
    shop.add(1, 2, 3)
    box.succeed()
    shop.sql("DELETE FROM orders WHERE id = 1")
    if has_an_edit:
        shop.sql("UPDATE orders SET amount = 7, updated_at = '2026-01-02' WHERE id = 2")
    box.succeed("+other")
    box.succeed("load")
    assert shop.ids() == [2, 3]


def test_a_kept_table_that_is_stale_gets_them_too(box, shop):
    box.add("orders", keep=DELETING)
    box.add("t", "-- @input new\nFROM {{ new }}", inputs={"new": "orders.rows_new"}, keep=DELETING)
    shop.add(1, 2, 3)
    box.succeed()
    shop.sql("DELETE FROM orders WHERE id = 1")
    box.succeed("orders")
    box.succeed(stale_only=True)
    assert kept_ids(box, "t") == [2, 3]


@pytest.mark.parametrize(
    "items", ["id + 3 AS id", "* REPLACE (amount AS id)", 'DISTINCT round(id, -1) AS "ID", amount']
)
def test_a_key_that_is_computed_on_the_way_is_refused(box, shop, items):
    box.add("clean", f"-- @input orders\nSELECT {items} FROM {{{{ orders }}}}")
    shop.load(source="clean", **DELETING)
    with pytest.raises(InvalidProject, match="clean computes id"):
        box.run()


@pytest.mark.parametrize(
    "items", ["o.id AS id, amount + 1 AS amount", "id::DECIMAL(9, 0) AS id", "CAST(id AS INT) AS id"]
)
def test_a_key_may_be_cast_on_the_way(box, shop, items):
    box.add("clean", f"-- @input orders\nSELECT {items} FROM {{{{ orders }}}} AS o")
    shop.load(source="clean", **DELETING)
    shop.add(1, 2)
    box.succeed(), box.succeed()
    assert shop.ids() == [1, 2]


def test_a_row_that_a_table_refuses_and_that_is_gone_by_now_has_a_safe_way_on(box, shop):
    box.add("orders", keep=DELETING)
    shop.db("CREATE TABLE fact (id INT PRIMARY KEY, amount INT CHECK (amount > 0), updated_at TEXT)")
    shop.load(source="orders.rows_new", **DELETING)
    shop.add(1), shop.add(2, amount=-1)
    box.run()
    shop.sql("DELETE FROM orders WHERE id = 2")
    take(box, box.run(), "load", "--reset")
    box.succeed()
    assert shop.ids() == [1]


@pytest.mark.parametrize("source", ["orders", "orders.rows_new"])
@pytest.mark.parametrize("mishap", ["clone", "restore", "emptied"])
def test_an_upsert_with_deletes_gets_every_key_after_a_mishap(box, shop, tmp_path, source, mishap):
    box.add("orders", **({"keep": DELETING} if "." in source else {}))
    shop.load(source=source, **DELETING)
    shop.add(1, at=LONG_AGO), shop.add(2, 3)
    box.succeed()
    assert box.command("backup", tmp_path / "state.zip").returncode == 0
    shop.sql("DELETE FROM orders WHERE id = 1")
    shop.add(4)
    box.succeed()
    shop.add(1, at=LONG_AGO)
    if mishap == "clone":
        box.replace_state()
    elif mishap == "restore":
        assert box.command("restore", tmp_path / "state.zip", "--force").returncode == 0
    else:
        shop.db("DELETE FROM fact")
    box.succeed()
    assert shop.ids() == [1, 2, 3, 4]
