"""A watermark looks back, and loads each row once."""

import os
from datetime import UTC, datetime, timedelta

import pytest

from tests.choices import take
from tests.sandbox import until
from tests.shop import QUERY, Shop

TEN = "2026-01-01 10:00:00"


def night(shop):
    """The ids that the source gives."""
    run = shop.box.succeed()
    shop.warnings = [message.message for message in run.nodes["orders"].messages]
    shop.notes = " ".join(run.nodes["orders"].notes)
    return [row["id"] for row in shop.box.rows("orders", "rows")]


@pytest.mark.parametrize("operator", [">", ">="])
@pytest.mark.parametrize(
    "first, late, too_late, watermark",
    [
        (TEN, "2026-01-01 09:00:01", "2026-01-01 08:59:00", "watermark(updated_at)"),
        ("2026-01-01T10:00:00.5Z", "2026-01-01T09:30:00Z", "2026-01-01T08:00:00Z", "watermark(updated_at)"),
        ("2026-01-05", "2026-01-05", "2026-01-03", "watermark(updated_at)"),
        ("2026-01-05", "2026-01-02", "2025-12-31", 'watermark(updated_at, lookback = "3d")'),
    ],
)
def test_ties_and_late_rows_arrive_once(shop, operator, first, late, too_late, watermark):
    shop.source(QUERY.replace(">", operator) + " ORDER BY id DESC", watermark=watermark)
    shop.add(1, at=first)
    assert night(shop) == [1]
    shop.add(2, at=first), shop.add(3, at=late), shop.add(4, at=too_late)
    assert night(shop) == [4, 3, 2] and "left out 1 loaded row" in shop.notes
    assert night(shop) == night(shop) == []


@pytest.mark.zones
@pytest.mark.parametrize("type", ["TIMESTAMP", "TIMESTAMPTZ", "TIMESTAMP_NS", "DATE"])
def test_each_type_of_time(box, type):
    def read(*ids):
        code = f"""-- @param since: watermark(at) = "1970-01-01"
            SELECT * FROM (SELECT unnest({list(ids)}) AS id, '2026-03-29 01:30:00.123456789'::{type} AS "at") WHERE "at" > {{{{ since }}}}"""
        return [row["id"] for row in box.result_of(code)]

    assert [read(1), read(1, 2), read(1, 2)] == [[1], [2], []]


@pytest.mark.zones
def test_a_servers_own_times(box, server):
    zoned = "TIMESTAMPTZ" if server.type == "postgres" else "TIMESTAMP(6) NULL"
    server(f"CREATE TABLE t (id INT, changed {zoned})")
    code = """-- @kind source
        -- @param db: connection = "db"
        -- @param since: watermark(changed) = "1980-01-01"
        -- @output result on db
        SELECT * FROM t WHERE t.changed > {{ since }} ORDER BY id"""
    for id, minute in ((1, 30), (2, 10), (3, 30)):
        server(f"INSERT INTO t VALUES ({id}, '2026-06-01 12:{minute}:00.000001')")
        assert [row["id"] for row in box.result_of(code)] == [id]
    server("INSERT INTO t VALUES (4, NULL)")
    assert box.succeed().warnings == 1


def test_whole_numbers_tie_and_take_a_lookback(shop):
    for watermark, ids in (("watermark(amount)", [2, 3]), ("watermark(amount, lookback = 5)", [2, 3])):
        shop.sql("DELETE FROM orders")
        shop.source("SELECT * FROM orders WHERE amount > {{ since }}", watermark=watermark, start="0")
        shop.add(1)
        shop.box.succeed(reset=True)
        shop.add(2), shop.add(3, amount=7)
        assert night(shop) == ids


def test_rows_that_are_alike_are_counted(shop):
    shop.add(1, 1)
    assert night(shop) == [1, 1]
    shop.add(1)
    assert night(shop) == [1]


def test_an_edit_reaches_an_upsert_and_no_append(box, shop):
    shop.load(), shop.mirror()
    shop.add(1, 2, at=TEN)
    box.succeed()
    for amount in (99, 10):
        shop.sql("UPDATE orders SET amount = ? WHERE id = 1", amount)
        shop.add(amount, at=TEN)
        assert night(shop) == [amount] and not shop.warnings and shop.mirrored()[1] == amount
    assert shop.ids() == [1, 2, 10, 99]


@pytest.mark.parametrize(
    "clock", ["random() AS read_at", "strftime('%f', 'now') read_at", "random()", "strftime('%f', 'now')"]
)
def test_a_column_that_changes_by_itself_repeats_nothing(shop, clock):
    shop.source(f"SELECT amount, id + 0 AS n, updated_at, {clock} FROM orders WHERE updated_at > {{{{ since }}}}")
    for id in (1, 2):
        shop.add(id, at=TEN)
        run = shop.box.succeed()
        assert ([row["n"] for row in shop.box.rows("orders")], run.warnings) == ([id], 0)


def test_without_a_key_a_row_that_may_be_an_edit_waits_with_a_warning(box, shop):
    shop.source("SELECT amount, updated_at FROM orders WHERE updated_at > {{ since }}")
    shop.load()
    shop.add(1, at=TEN)
    box.succeed()
    shop.sql("UPDATE orders SET amount = 99")
    assert box.succeed().warnings == 1 and box.succeed().warnings == 0
    assert shop.db("SELECT amount FROM fact") == [(10,)] and "orders.rows_unsure --run 2" in shop.state()
    box.succeed(requeue=True)
    assert shop.db("SELECT amount FROM fact") == [(10,), (99,)]


def test_a_new_column_repeats_nothing(shop):
    shop.add(1)
    night(shop)
    shop.sql("ALTER TABLE orders ADD COLUMN note TEXT DEFAULT 'x'")
    assert night(shop) == []


@pytest.mark.parametrize(
    "query, why",
    [
        (QUERY + " ORDER BY updated_at LIMIT 1", "has a LIMIT"),
        ("SELECT max(id) AS id, updated_at FROM orders WHERE updated_at > {{ since }} GROUP BY 2", "aggregates"),
    ],
)
def test_it_is_off_where_it_would_change_the_rows(shop, query, why):
    shop.source(query)
    for id in (1, 2):
        shop.add(id)
        assert night(shop) == [id] and f"because the query {why}" in shop.notes
    assert night(shop) == []


def test_it_looks_neither_behind_its_start_nor_behind_a_watermark_set_by_hand(shop):
    shop.source(start='"2026-01-01 10:01:00"')
    shop.add(1, 2)
    assert night(shop) == [2] and night(shop) == []
    shop.add(3, 4, 5)
    shop.state("set", "orders", "2026-01-01 10:04:00")
    assert night(shop) == [5] and night(shop) == []


def test_a_row_at_a_watermark_set_by_hand_waits_and_an_upsert_gets_it(shop):
    shop.source(QUERY.replace(">", ">="))
    shop.load(), shop.mirror()
    shop.add(1, 2)
    shop.state("set", "orders", "2026-01-01 10:01:00")
    assert night(shop) == [2] and "may have been loaded" in shop.warnings[0]
    assert night(shop) == [] and not shop.warnings
    assert (shop.ids(), list(shop.mirrored())) == ([2], [1, 2])


@pytest.mark.parametrize(
    "condition",
    [
        "date(updated_at) >= date({{ since }})",
        "updated_at > datetime({{ since }}, '-3 days')",
        "updated_at > {{ since }} OR amount = 10",
    ],
)
def test_a_query_that_reads_further_back_by_itself_repeats_nothing(shop, condition):
    shop.source(f"SELECT * FROM orders WHERE {condition}")
    for id in (1, 2, 3, 4):
        shop.add(id, at=f"2026-01-01 {id * 4:02}:00:00")
        assert night(shop) == [id]
    assert night(shop) == []


def test_a_quarantined_row_that_is_corrected_arrives(shop):
    shop.source(checks=[{"kind": "between", "field": "amount", "max": 100, "on_fail": "quarantine"}])
    shop.add(1, 2), shop.add(3, amount=500)
    assert night(shop) == [1, 2] and night(shop) == []
    shop.sql("UPDATE orders SET amount = 5 WHERE id = 3")
    assert night(shop) == [3] and night(shop) == []


@pytest.mark.parametrize(
    "change, amounts",
    [
        ("ALTER TABLE orders ADD COLUMN note TEXT", [(2, 500), (3, 500)]),
        ("UPDATE orders SET amount = 600 WHERE id = 3", [(2, 500), (3, 600)]),
    ],
)
def test_a_quarantined_row_that_changes_and_still_fails_is_requeued_once(box, shop, change, amounts):
    query = "SELECT * FROM orders WHERE updated_at > {{ since }}"
    shop.source(query, checks=[{"kind": "between", "field": "amount", "max": 100, "on_fail": "quarantine"}])
    shop.load(mode="append", new_columns="add")
    shop.add(1), shop.add(2, 3, amount=500)
    night(shop)
    shop.sql(change)
    night(shop), night(shop)
    shop.source(query, checks=[{"kind": "between", "field": "amount", "max": 1000, "on_fail": "quarantine"}])
    box.succeed(requeue=True)
    assert shop.db("SELECT id, amount FROM fact WHERE id > 1 ORDER BY id") == amounts


def test_a_first_column_that_may_be_no_key_is_not_trusted(shop):
    shop.source("SELECT 7 AS customer_id, id AS n, updated_at FROM orders WHERE updated_at > {{ since }}")
    shop.add(1, at=TEN)
    shop.box.succeed()
    shop.sql("UPDATE orders SET id = 2")
    assert shop.box.succeed().warnings == 1


@pytest.mark.zones
def test_an_epoch_looks_back_and_stays_out_of_the_future(shop):
    query = "SELECT * FROM (SELECT id, amount AS changed_at FROM orders) WHERE changed_at > {{ since }}"
    shop.source(query, watermark="watermark(changed_at)", start="0")
    now = int(datetime.now(UTC).timestamp())
    shop.add(1, amount=now - 60), shop.add(2, amount=now + 10**8)
    assert night(shop) == [1, 2]
    shop.add(3, amount=now - 600)
    assert night(shop) == [3]


@pytest.mark.zones
def test_the_watermark_passes_a_loaded_value_once_its_time_has_come(shop):
    soon = datetime.now(UTC) + timedelta(seconds=2)
    shop.add(1, at=f"{min(soon, soon.astimezone(), key=lambda each: each.replace(tzinfo=None)):%F %T}")
    assert night(shop) == [1]
    until(lambda: night(shop) == [] and shop.box.store.progress("dev", "main").watermarks())


def test_a_limit_that_cuts_between_tied_rows_loses_none(shop):
    shop.source(QUERY + " ORDER BY updated_at LIMIT 2")
    shop.add(1, 2, 3, at=TEN)
    shop.add(4, 5, 6)
    assert [night(shop) for _ in range(4)] == [[1, 2, 3], [4, 5], [6], []]


@pytest.mark.zones
def test_a_value_in_the_future_is_loaded_once_and_hides_nothing(shop):
    soon = datetime.now(UTC) + timedelta(hours=20)
    shop.add(1, at="2072-01-01 00:00:00"), shop.add(2, at=f"{soon:%F %T}")
    assert night(shop) == [1, 2] and "in the future" in shop.notes
    shop.add(3)
    assert night(shop) == [3]
    shop.add(4, at=f"{datetime.now(UTC):%F %T}")
    assert night(shop) == [4] and night(shop) == []


@pytest.mark.parametrize("condition, ids", [("", []), (" OR updated_at IS NULL", [1])])
def test_a_null_is_a_warning(shop, condition, ids):
    shop.source(QUERY + condition)
    shop.sql("INSERT INTO orders VALUES (1, 10, NULL)")
    assert night(shop) == ids and "null" in shop.warnings[0]
    assert night(shop) == []
    shop.source(QUERY + " AND updated_at IS NOT NULL")
    assert night(shop) == [] and not shop.warnings


@pytest.mark.parametrize(
    "values, is_refused", [(["98", "99"], True), (["9", "10"], True), (["098", "099"], False), (["11/30/2025"], True)]
)
def test_text_of_unpadded_digits_is_refused(box, shop, values, is_refused):
    shop.source(start='""')
    for value in values:
        shop.add(1, at=value)
    assert ("would skip rows" in (box.run().nodes["orders"].error or "")) == is_refused


@pytest.mark.parametrize("written", ['lookback = "soon"', "lookback = -1", 'back = "1h"'])
def test_a_bad_lookback_is_a_problem(box, written):
    Shop(box).source(watermark=f"watermark(updated_at, {written})")
    assert box.problems()[0].startswith("jobs/main/orders.sql:3")


@pytest.mark.zones
def test_another_time_zone_repeats_nothing(box, shop):
    box.add(
        "orders",
        """-- @param since: watermark(changed) = "1970-01-01"
        FROM (SELECT 1 AS id, TIMESTAMPTZ '2026-01-01 10:00:00.5+00' AS changed) WHERE changed > {{ since }}""",
    )
    shop.load()
    for zone in ("UTC", "Asia/Tokyo", "America/Denver"):
        assert box.command("run", "main", env=os.environ | {"TZ": zone}).returncode == 0
    assert shop.ids() == [1]


def test_a_query_that_uses_its_watermark_twice_does_not_look_back(box, shop):
    shop.source("SELECT * FROM orders WHERE updated_at > {{ since }} AND updated_at < date({{ since }}, '+90 years')")
    shop.load()
    shop.add(1)
    notes = box.succeed().nodes["orders"].notes
    assert "since doesn't look back for late rows, because the query uses it more than once." in notes


@pytest.mark.parametrize("watermark, start", [("updated_at", '"1970-01-01"'), ("id", "0")])
def test_rows_behind_the_lookback_arrive_once_from_every_database(box, db, watermark, start):
    db("CREATE TABLE orders (id INT, updated_at TIMESTAMP)")
    head = f'-- @kind source\n-- @param db: connection = "db"\n-- @param since: watermark({watermark}) = {start}\n'
    box.add(
        "orders",
        f"{head}-- @output rows on db\nSELECT * FROM orders o WHERE o.{watermark} > {{{{ since }}}} ORDER BY id",
    )
    found = []
    for values in ("(1, '2026-01-02 10:00:00'), (9000, '2026-01-05 10:00:00')", "(2, '2026-01-03 10:00:00')", None):
        if values:
            db(f"INSERT INTO orders VALUES {values}")
        box.succeed()
        found.append([row["id"] for row in box.rows("orders")])
    assert found == [[1, 9000], [2], []]


def test_a_late_row_is_found_while_another_leaves_its_stretch(shop):
    shop.add(1, at="2026-01-02 10:00:00"), shop.add(2, at="2026-01-05 10:00:00")
    night(shop)
    shop.sql("UPDATE orders SET updated_at = '2026-01-06 10:00:00' WHERE id = 1")
    shop.add(3, at="2026-01-02 10:00:00")
    assert night(shop) == [3, 1]


def test_a_late_row_that_ties_with_loaded_ones_is_asked_about(box, shop):
    shop.source("SELECT amount, updated_at FROM orders WHERE updated_at > {{ since }}")
    shop.load()
    shop.add(1, at="2026-01-02 10:00:00"), shop.add(2, at="2026-01-05 10:00:00")
    box.succeed()
    shop.add(3, at="2026-01-02 10:00:00")
    assert "without the 1 row" in take(box, box.run(), "orders", "accept")
    box.succeed(), box.succeed()
    assert len(shop.db("SELECT * FROM fact")) == 2


def test_rows_without_a_value_reach_an_upsert_whenever_they_change(box, shop):
    shop.mirror()
    shop.add(1)
    shop.sql("INSERT INTO orders VALUES (2, 0, NULL)")
    for amount in (5, 6, 5):
        shop.sql("UPDATE orders SET amount = ? WHERE id = 2", amount)
        box.succeed()
        assert shop.mirrored() == {1: 10, 2: amount}


@pytest.mark.parametrize("is_kept", [False, True])
def test_a_column_that_is_dropped_at_the_source_is_no_edit_of_the_last_rows(box, shop, is_kept):
    box.add("orders", **({"keep": {"mode": "upsert", "key": ["id"]}} if is_kept else {}))
    shop.mirror("orders.rows_new" if is_kept else "orders")
    shop.add(1, 2)
    box.succeed()
    shop.sql("ALTER TABLE orders DROP COLUMN amount")
    assert "amount" in box.run().nodes["orders" if is_kept else "mirror"].error
    assert shop.mirrored() == {1: 10, 2: 10}


@pytest.mark.zones
def test_a_time_with_a_zone_is_followed_up_to_the_present(box):
    head = '-- @kind source\n-- @param since: watermark(at) = "1970-01-01"\n'
    rows = 'SELECT 1 AS id, now() - INTERVAL 5 MINUTE AS "at"'
    box.add("it", head + f'FROM ({rows}) WHERE "at" > {{{{ since }}}}', keep={"mode": "append"})
    assert "since goes" in " ".join(box.succeed().nodes["it"].notes)
