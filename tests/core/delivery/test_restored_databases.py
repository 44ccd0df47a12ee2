"""A database that comes back from a backup gets what it lacks, also where those batches are gone."""

import pytest

from tests.choices import take

READS = "-- @input source\nFROM {{ source }}"


class Warehouse:
    def __init__(self, box):
        self.file = box.root / "warehouse.db"
        self.saved = self.file.read_bytes()

    def restore(self):
        self.file.write_bytes(self.saved)


def night(box, last):
    box.add("t", f"SELECT range AS id FROM range({last + 1})", keep={"mode": "upsert", "key": ["id"]})
    return box.succeed()


@pytest.mark.parametrize("mode", [{"mode": "append"}, {"mode": "history", "key": ["id"]}], ids=["append", "history"])
def test_it_gets_rows_that_were_rolled_back_and_made_again(box, shop, kept, mode):
    shop.load(source="t.result_new", **mode)
    first = night(box, 0)
    backup = Warehouse(box)
    night(box, 1)
    kept.roll_back(first)
    night(box, 2)
    backup.restore()
    night(box, 3)
    assert shop.ids() == [0, 1, 2, 3]


@pytest.mark.parametrize("mode", [{"mode": "append"}, {"mode": "upsert", "key": ["id"]}], ids=["append", "upsert"])
def test_it_gets_the_rows_of_versions_that_are_no_longer_kept(box, shop, mode):
    shop.load(source="t.result_new", **mode)
    night(box, 0)
    backup = Warehouse(box)
    for last in range(1, 12):
        night(box, last)
    backup.restore()
    night(box, 12)
    assert shop.ids() == list(range(13))


def test_it_gets_requeued_rows_that_are_no_longer_kept(box, shop):
    def limit(most):
        shop.source(checks=[{"kind": "between", "field": "amount", "max": most, "on_fail": "quarantine"}])

    shop.load()
    for id in range(12):
        limit(100)
        shop.add(id, amount=500)
        box.succeed()
        if id == 0:
            backup = Warehouse(box)
        limit(1000)
        box.succeed(requeue=True)
    backup.restore()
    box.succeed()
    assert shop.ids() == list(range(12))


@pytest.fixture
def follower(box, shop, kept):
    kept.from_files(mode="append")
    other = box.other("other")
    other.add("new", READS, inputs={"source": "main/t.result_new"})
    table = {"connection": "db", "name": "fact"}
    other.add("load", template="write_table", inputs={"source": "new"}, params={"table": table})
    return other


def test_another_jobs_table_is_compared_once_its_version_is_no_longer_kept(box, shop, kept, follower):
    box.configure(connections=box.project.settings.connections, keep_runs=1)
    kept.night("id\n0\n"), follower.succeed()
    backup = Warehouse(box)
    for id in range(1, 12):
        kept.night(f"id\n{id}\n"), follower.succeed()
    backup.restore()
    kept.night("id\n12\n"), follower.succeed(), follower.succeed()
    assert shop.ids() == list(range(13))


def test_catching_up_adds_only_what_a_table_lacks(box, shop):
    shop.load()
    shop.add(1, 2)
    box.succeed()
    shop.db("CREATE TABLE copied AS SELECT * FROM fact WHERE id = 1")
    shop.load("second", table="copied")
    take(box, box.run(), "second", "catch-up")
    box.succeed()
    assert shop.ids("copied") == [1, 2]


@pytest.mark.parametrize("table", [{"mode": "append"}, {"mode": "upsert", "key": ["id"]}])
def test_a_table_that_was_made_anew_and_then_restored_gets_what_it_lacks(box, shop, table):
    box.add("orders", keep={"mode": "append"})
    shop.load(source="orders.rows_new", **table)
    shop.add(1)
    box.succeed()
    backup = (box.root / "warehouse.db").read_bytes()
    shop.add(2)
    box.succeed()
    shop.db("DROP TABLE fact")
    shop.add(3)
    box.succeed()
    (box.root / "warehouse.db").write_bytes(backup)
    shop.add(4)
    box.succeed(), box.succeed()
    assert shop.ids() == [1, 2, 3, 4]


def three_nights_after_a_backup(box, shop):
    shop.add(1)
    box.succeed()
    backup = Warehouse(box)
    for id in (2, 3, 4):
        shop.add(id)
        box.succeed()
    return backup


@pytest.mark.parametrize("mode", [{"mode": "append"}, {"mode": "upsert", "key": ["id"]}], ids=["append", "upsert"])
@pytest.mark.parametrize("are_put_back", [False, True])
def test_it_asks_about_rows_that_the_source_has_purged_since(box, shop, mode, are_put_back):
    shop.load(**mode)
    backup = three_nights_after_a_backup(box, shop)
    shop.sql("DELETE FROM orders WHERE id < 3")
    backup.restore()
    shop.add(5)
    run = box.run()
    assert "up to 1 row can't be found" in run.nodes["load"].error and shop.ids() == [1]
    if are_put_back:
        shop.add(2)
    else:
        take(box, run, "load", "accept")
    box.succeed()
    assert shop.ids() == ([1, 2, 3, 4, 5] if are_put_back else [1, 3, 4, 5])


def test_an_upsert_misses_no_row_that_was_only_changed_again(box, shop):
    shop.load(mode="upsert", key=["id"])
    backup = three_nights_after_a_backup(box, shop)
    shop.sql("UPDATE orders SET amount = 7, updated_at = '2026-01-01 11:00:00' WHERE id = 2")
    box.succeed()
    backup.restore()
    box.succeed()
    assert shop.db("SELECT id, amount FROM fact ORDER BY id") == [(1, 10), (2, 7), (3, 10), (4, 10)]


@pytest.mark.parametrize("key", [{"key": ["id"]}, {}], ids=["keyed", "keyless"])
def test_a_small_table_that_came_back_without_its_ledger_is_synced(box, shop, key):
    shop.load(source="t", mode="sync", **key)
    for amount in (5, 7):
        box.add("t", f"SELECT 1 AS id, {amount} AS amount")
        box.succeed()
    shop.db("UPDATE fact SET amount = 5")
    box.succeed()
    assert shop.db("SELECT id, amount FROM fact") == [(1, 7)]


def test_a_ledger_that_was_restored_and_written_since_is_not_behind_a_backup(box, shop, tmp_path):
    shop.load(source="t.result_new", mode="append")
    night(box, 0)
    database = Warehouse(box)
    for last in range(1, 5):
        night(box, last)
    assert box.command("backup", tmp_path / "state.zip").returncode == 0
    for last in range(5, 15):
        night(box, last)
    database.restore()
    night(box, 15)
    assert box.command("restore", tmp_path / "state.zip", "--force").returncode == 0
    box.add("t", "SELECT range AS id FROM range(5)")
    box.succeed()
    assert shop.ids() == list(range(16))


@pytest.mark.parametrize("is_the_later_one_used", [False, True])
def test_a_watermarks_table_goes_from_one_backup_to_another(box, shop, tmp_path, is_the_later_one_used):
    shop.load()
    first = three_nights_after_a_backup(box, shop)
    second = Warehouse(box)
    assert box.command("backup", tmp_path / "state.zip").returncode == 0
    first.restore()
    shop.add(5)
    box.succeed()
    if is_the_later_one_used:
        second.restore()
    else:
        assert box.command("restore", tmp_path / "state.zip", "--force").returncode == 0
    shop.add(6)
    box.succeed()
    assert shop.ids() == [1, 2, 3, 4, 5, 6]


def test_an_append_asks_about_each_form_of_a_row_that_the_source_has_changed_since(box, shop):
    shop.load()
    shop.add(1, 2, 9)
    box.succeed()
    backup = Warehouse(box)
    for hour in (11, 12, 13):
        shop.sql(f"UPDATE orders SET amount = {hour}, updated_at = '2026-01-01 {hour}:00:00' WHERE id = 9")
        box.succeed()
    backup.restore()
    assert "up to 2 rows can't be found" in shop.refusal()


@pytest.mark.parametrize("is_a_clone", [True, False])
def test_it_gets_a_row_that_was_requeued_in_a_history_that_is_lost(box, shop, tmp_path, is_a_clone):
    def limit(most):
        shop.source(checks=[{"kind": "between", "field": "amount", "max": most, "on_fail": "quarantine"}])

    shop.load()
    limit(100)
    shop.add(1), shop.add(2, amount=500)
    box.succeed()
    database = Warehouse(box)
    assert box.command("backup", tmp_path / "state.zip").returncode == 0
    limit(1000)
    box.succeed(requeue=True)
    if is_a_clone:
        box.replace_state()
    else:
        assert box.command("restore", tmp_path / "state.zip", "--force").returncode == 0
    box.succeed(requeue=not is_a_clone)
    database.restore()
    shop.add(3)
    box.succeed()
    assert shop.ids() == [1, 2, 3]


@pytest.mark.parametrize("deletes, value", [(True, "2020-01-01 10:00:00"), (False, None)], ids=["missed", "null"])
def test_an_upsert_gets_the_rows_that_its_watermark_does_not_account_for(box, shop, deletes, value):
    shop.load(mode="upsert", key=["id"], deletes=deletes)
    shop.add(1)
    box.succeed(), box.succeed()
    backup = Warehouse(box)
    shop.sql("INSERT INTO orders VALUES (9, 10, ?)", value)
    for id in (2, 3):
        shop.add(id)
        box.succeed()
    backup.restore()
    box.succeed()
    assert shop.ids() == [1, 2, 3, 9]


def test_rows_that_are_put_back_for_an_append_reach_the_upsert_beside_it(box, shop):
    shop.load()
    shop.load("latest", "latest", mode="upsert", key=["id"])
    backup = three_nights_after_a_backup(box, shop)
    shop.sql("DELETE FROM orders WHERE id = 2")
    backup.restore()
    assert box.run().nodes["load"].choices
    shop.add(2)
    box.succeed()
    assert shop.ids() == shop.ids("latest") == [1, 2, 3, 4]


def test_an_append_asks_about_the_forms_that_a_kept_table_has_replaced_since(box, shop):
    def change(amount):
        box.add("t", f"SELECT 1 AS id, {amount} AS amount")
        return box.run()

    shop.load(source="t.result_new", mode="append")
    box.add("t", "SELECT 0 AS id, 0 AS amount", keep={"mode": "upsert", "key": ["id"]})
    box.succeed()
    backup = Warehouse(box)
    for amount in range(12):
        change(amount)
    backup.restore()
    run = change(11)
    assert shop.ids() == [0]
    assert "without up to 11 rows" in take(box, run, "load", "accept")
    box.succeed()
    assert shop.ids() == [0, 1]
