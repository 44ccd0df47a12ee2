"""Ordinary mishaps that fall together: missed nights, corrections, quarantined rows and lost state."""

import shlex
from datetime import date

import pytest

from tests.choices import take

UPSERT = {"mode": "upsert", "key": ["id"]}
READS = "-- @input source\nSELECT id, {} AS amount FROM {{{{ source }}}}"


class Drop:
    def __init__(self, box, shop):
        self.box = box
        self.shop = shop
        box.add("files", template="read_file", params={"path": {"path": "in/*.csv", "only": "new"}})
        shop.remove("orders")

    def deliver(self, name, *rows):
        name = f"2026-01-{name:02}" if isinstance(name, int) else name
        self.box.file(f"in/{name}.csv", "id,amount\n" + "".join(f"{id},{amount}\n" for id, amount in rows))

    def night(self, day, *select, **request):
        return self.box.succeed(*select, date=date(2026, 1, day), **request)

    def stop(self, day, *select, **request):
        return self.box.run(*select, date=date(2026, 1, day), **request)

    def limit(self, node, least, on_fail="quarantine"):
        self.box.add(node, checks=[{"kind": "between", "field": "amount", "min": least, "on_fail": on_fail}])

    def derive(self, amount="amount", source="files", **settings):
        self.box.add("n", READS.format(amount), inputs={"source": source}, **settings)

    def table(self, name="fact"):
        return self.shop.db(f"SELECT id, amount FROM {name} ORDER BY id, amount")

    def file_by_day(self, source):
        self.box.export("out", source, "out/{{ run_date }}.csv")

    def filed(self):
        lines = (line for file in self.box.root.glob("out/*") for line in file.read_text().splitlines()[1:])
        return sorted(tuple(map(int, line.split(","))) for line in lines)


@pytest.fixture
def drop(box, shop):
    return Drop(box, shop)


@pytest.mark.parametrize("gate", ["check", "test"])
@pytest.mark.parametrize("amount, status", [(-999, "failed"), (20, "success")])
def test_a_kept_table_judges_a_row_that_the_same_run_replaces(box, shop, drop, gate, amount, status):
    box.add("files", keep=UPSERT)
    source = "files"
    if gate == "check":
        drop.limit("files", 0, "stop")
    else:
        del box.tables["files"]["keep"]
        source = "t"
        sql = "-- @input files\n-- @output result\nFROM {{ files }};\n-- @test none_below_zero\nFROM {{ result }} WHERE amount < 0"
        box.add("t", sql, keep=UPSERT)
    shop.load(source=f"{source}.result_new")
    drop.deliver(1, (1, 10)), drop.night(1)
    drop.deliver(2, (1, amount)), drop.deliver(3, (1, 30))
    assert drop.stop(3).nodes[source].status == status
    assert drop.table() == ([(1, 10), (1, 20), (1, 30)] if amount > 0 else [(1, 10)])


@pytest.mark.parametrize("day", [1, 2], ids=["that day", "the next day"])
@pytest.mark.parametrize("passes_by_then", [False, True])
@pytest.mark.parametrize("others", [[], ["b"]], ids=["alone", "beside another"])
def test_a_row_waits_once_through_a_correction_that_leaves_it(box, shop, site, drop, day, passes_by_then, others):
    drop.derive()
    drop.limit("n", 0)
    shop.load(source="n"), shop.mirror("n"), drop.file_by_day("n")
    hook = shop.hook(site, "n")
    drop.deliver("a", (1, 10), (2, -20), (3, -30))
    for name in others:
        drop.deliver(name, (9, 90))
    drop.night(1)
    drop.limit("n", -25 if passes_by_then else 0)
    drop.deliver("a", (1, 10), (2, -20), (3, 30), (4, -40))
    drop.night(day)
    drop.limit("n", -100)
    drop.night(3, requeue=True), drop.night(3, requeue=True)
    rows = [(1, 10), (2, -20), (3, 30), (4, -40), *[(9, 90)] * len(others)]
    assert drop.table() == drop.filed() == sorted(shop.mirrored().items()) == rows
    assert sorted(hook.ids) == [id for id, _ in rows]


def test_a_requeued_row_is_not_quarantined_again_by_a_correction(shop, drop):
    drop.derive()
    drop.limit("n", 0)
    shop.load(source="n")
    drop.deliver("a", (1, 10), (2, -20)), drop.night(1)
    drop.limit("n", -100), drop.night(1, requeue=True)
    drop.limit("n", 0)
    drop.deliver("a", (1, 10), (2, -20), (3, 30)), drop.night(2)
    drop.limit("n", -100), drop.night(2, requeue=True)
    assert drop.table() == [(1, 10), (2, -20), (3, 30)]


@pytest.mark.parametrize("guarded", ["files", "n"])
def test_a_later_days_row_of_the_same_run_ends_a_wait(shop, drop, guarded):
    drop.derive()
    drop.limit(guarded, 0)
    shop.load(source="n", **UPSERT)
    drop.deliver(1, (1, 10)), drop.night(1)
    drop.deliver(2, (1, -5), (2, 20)), drop.deliver(3, (1, 30)), drop.night(3)
    drop.limit(guarded, -100), drop.night(4, requeue=True)
    assert drop.table() == [(1, 30), (2, 20)]


def test_a_requeued_row_asks_where_its_batch_had_its_key_too(box, shop, drop):
    drop.limit("files", 0)
    shop.load(source="files", **UPSERT)
    drop.deliver("a", (1, -5)), drop.deliver("b", (1, 30)), drop.night(1)
    drop.limit("files", -100)
    take(box, drop.stop(2, requeue=True), "load", "skip")
    drop.night(2)
    assert drop.table() == [(1, 30)]


@pytest.mark.parametrize("source, table", [("t", {"mode": "sync"}), ("t", {"mode": "replace"}), ("t.result_new", None)])
@pytest.mark.parametrize("deletes", [False, True])
def test_a_history_that_starts_anew_does_not_reach_its_copy_unasked(box, shop, source, table, deletes):
    def night(day, *rows):
        keep = {"mode": "history", "key": ["id"], "deletes": deletes}
        box.add("t", f"FROM (VALUES {', '.join(map(str, rows))}) AS t(id, amount)", keep=keep)
        return box.run(date=date(2026, 1, day))

    shop.load(source=source, **table or {"mode": "upsert", "key": ["id", "valid_from"]})
    night(1, (1, 10)), night(2, (1, 20))
    box.replace_state()
    take(box, night(3, (1, 20), (2, 20)), "load", "accept")
    assert shop.ids() == [1, 1]
    assert night(3, (1, 20), (2, 20)).status == night(4, (1, 20), (2, 20)).status == "success"


@pytest.mark.parametrize("source, table", [("orders", {"mode": "sync"}), ("orders.rows_new", {"deletes": True})])
def test_a_clone_does_not_delete_a_key_whose_update_is_quarantined(box, shop, source, table):
    checks = [{"kind": "between", "field": "amount", "min": 0, "on_fail": "quarantine"}]
    shop.source(keep=UPSERT | {"deletes": True}, checks=checks)
    shop.load(source=source, **UPSERT | table)
    shop.add(1, 2)
    box.succeed()
    shop.sql("UPDATE orders SET amount = -1, updated_at = '2026-01-02 10:00:00' WHERE id = 1")
    box.succeed()
    box.replace_state()
    shop.add(3, at="2026-01-03 10:00:00")
    assert "would lose 1 row" in shop.refusal() and {1, 2} <= set(shop.ids())


def test_a_rollback_takes_rows_through_code_that_was_mended_below_the_table(box, shop, kept, drop):
    box.add("files", keep=UPSERT)
    drop.derive(source="files.result_new")
    shop.load(source="n"), drop.file_by_day("n")
    shop.load("versions", "versions", "n", "mirror", mode="history", key=["id"])
    drop.deliver(1, (1, 10))
    first = drop.night(1)
    drop.derive("amount * 100", "files.result_new")
    drop.deliver(2, (2, 20)), drop.night(2)
    drop.derive(source="files.result_new")
    kept.roll_back(first)
    take(box, drop.stop(2), "load", "add")
    drop.night(2)
    current = shop.sql("SELECT id, amount FROM versions WHERE valid_to IS NULL", file="mirror.db")
    assert drop.filed() == current == [(1, 10), (2, 20)] and drop.table() == [(1, 10), (2, 20), (2, 2000)]


def test_a_clone_and_a_correction_double_no_row_below_a_kept_table(box, shop, drop):
    box.add("files", keep=UPSERT)
    shop.load(source="files.result_new")
    drop.deliver(1, (1, 10), (2, 20)), drop.night(1)
    box.replace_state()
    drop.deliver(1, (1, 10), (2, 22))
    take(box, drop.stop(2), "load", "add")
    drop.night(2)
    assert drop.table() == [(1, 10), (2, 20), (2, 22)]


def test_a_dated_file_asks_if_it_has_days_that_no_ledger_knows(box, shop, drop, tmp_path):
    shop.load(source="files"), drop.file_by_day("files")
    drop.deliver(1, (1, 10)), drop.night(1)
    assert box.command("backup", tmp_path / "state.zip").returncode == 0
    dump = (box.root / "warehouse.db").read_bytes()
    drop.deliver(2, (2, 20)), drop.night(2)
    assert box.command("restore", tmp_path / "state.zip", "--force").returncode == 0
    (box.root / "warehouse.db").write_bytes(dump)
    drop.deliver(3, (3, 30))
    assert "the 1 row" in take(box, drop.stop(3), "out", "skip")
    drop.night(3)
    assert drop.filed() == drop.table() == [(1, 10), (2, 20), (3, 30)]


def test_a_dated_file_can_give_up_a_correction_and_keep_the_new_night(box, shop, drop):
    shop.load(source="files", **UPSERT), drop.file_by_day("files")
    drop.deliver(1, (1, 10), (2, 20)), drop.night(1)
    box.replace_state()
    drop.deliver(1, (1, 10), (2, 22)), drop.deliver(2, (3, 30))
    assert "the 2 rows" in take(box, drop.stop(2), "out", "skip")
    drop.night(2)
    assert drop.filed() == [(1, 10), (2, 20), (3, 30)]


def test_a_choice_holds_when_a_reset_is_repeated(box, shop, drop):
    drop.derive("amount * 100", keep=UPSERT)
    shop.load(source="n.result_new")
    drop.deliver(1, (1, 10)), drop.night(1)
    drop.derive()
    take(box, drop.stop(1, "n+", reset=True), "load", "add")
    drop.night(1, "n+", reset=True)
    assert drop.table() == [(1, 10), (1, 1000)]


def test_a_correction_behind_a_pending_day_counts_only_what_it_changes(box, shop, drop):
    shop.load(source="files", **UPSERT), drop.file_by_day("files")
    drop.deliver(1, (1, 10)), drop.night(1)
    shop.db("CREATE TRIGGER down BEFORE INSERT ON fact BEGIN SELECT RAISE(FAIL, 'down'); END")
    drop.deliver(2, (5, 5000), (6, 60)), drop.stop(2)
    drop.deliver(3, (6, 66)), drop.stop(3)
    shop.db("DROP TRIGGER down")
    drop.deliver(2, (5, 50), (6, 60))
    assert "over the 1 row" in take(box, drop.stop(4), "load", "again")
    drop.night(4)
    assert drop.table() == [(1, 10), (5, 50), (6, 66)]


def test_an_upsert_takes_rolled_back_days_again_unasked(shop, kept, drop):
    drop.derive(keep={"mode": "append"})
    shop.load(source="n.result_new", **UPSERT)
    drop.deliver(1, (1, 10))
    first = drop.night(1)
    drop.derive("amount * 100")
    for day in (2, 3):
        drop.deliver(day, (day, day)), drop.night(day)
    drop.derive()
    kept.roll_back(first)
    drop.night(3)
    assert drop.table() == [(1, 10), (2, 2), (3, 3)]


@pytest.mark.parametrize("table", [{"mode": "sync"}, {"mode": "replace"}, UPSERT], ids=str)
def test_a_backfill_after_a_rollback_reaches_the_exports_that_replace(box, shop, kept, table):
    def backfill(amount):
        box.add("t", f"SELECT day({{{{ run_date }}}}) AS id, {amount} AS amount", keep={"mode": "append"})
        assert box.command("run", "main", "--date", "2026-01-01..2026-01-02").returncode == 0

    shop.load(source="t", **table)
    backfill(10)
    assert box.command("rollback", "main", "--to", "1").returncode == 0
    backfill(99)
    assert shop.db("SELECT id, amount FROM fact ORDER BY id") == [(1, 10), (2, 99)]


@pytest.mark.parametrize("names", [(1, 2), ("0001", "0002")], ids=["dated", "numbered"])
@pytest.mark.parametrize("mishap", [None, "clone", "dump"])
def test_a_correction_of_an_earlier_file_leaves_what_a_later_one_has_changed(box, shop, drop, names, mishap):
    drop.derive(keep=UPSERT)
    shop.load(source="files", **UPSERT), shop.load("copy", "copy", "n", mode="sync")
    drop.deliver(names[0], (1, 10)), drop.night(1)
    drop.deliver(names[1], (1, 20)), drop.night(2)
    dump = (box.root / "warehouse.db").read_bytes()
    drop.deliver(names[0], (1, 10), (4, 40)), drop.night(3)
    if mishap == "clone":
        box.replace_state()
    for id in range(5, 15) if mishap == "dump" else ():
        drop.deliver(f"later {id}", (5, id)), drop.night(3)
    if mishap == "dump":
        (box.root / "warehouse.db").write_bytes(dump)
    drop.night(4)
    assert drop.table()[:2] == drop.table("copy")[:2] == [(1, 20), (4, 40)]


def test_an_upsert_asks_about_an_earlier_file_whose_old_form_is_lost(box, shop, drop):
    shop.load(source="files", **UPSERT)
    drop.deliver("a", (1, 10)), drop.night(1)
    drop.deliver("b", (1, 20)), drop.night(2)
    box.replace_state()
    drop.deliver("a", (1, 10), (4, 40))
    assert "would change 1 row" in drop.stop(3).nodes["load"].error and drop.table() == [(1, 20)]


def test_a_row_that_passes_once_a_clone_reads_it_again_reaches_the_readers(box, shop, drop):
    box.add("files", keep={"mode": "append"})
    drop.limit("files", 0)
    shop.load(source="files.result_new")
    drop.deliver(1, (1, 10), (2, -20)), drop.night(1)
    drop.limit("files", -100)
    box.replace_state()
    drop.deliver(2, (3, 30)), drop.night(2)
    assert drop.table() == [(1, 10), (2, -20), (3, 30)]


def test_a_rollback_leaves_the_day_on_which_a_key_was_closed(box, shop, kept, drop):
    shop.source(keep={"mode": "history", "key": ["id"], "deletes": True})
    shop.remove("files")
    shop.add(1, 2)
    first = drop.night(1)
    shop.sql("DELETE FROM orders WHERE id = 2")
    drop.night(2)
    before = kept.table("orders")
    kept.roll_back(first)
    drop.night(5)
    assert kept.table("orders") == before


def test_a_dated_file_asks_about_a_table_that_was_built_anew_with_other_rows(drop):
    drop.derive("amount * 100", keep={"mode": "append"})
    drop.file_by_day("n.result_new")
    drop.deliver(1, (1, 10)), drop.night(1)
    drop.derive()
    drop.night(1, "n", reset=True)
    assert drop.stop(1).nodes["out"].choices and drop.filed() == [(1, 1000)]


@pytest.mark.parametrize("is_restored", [False, True])
def test_a_history_takes_its_lost_days_before_a_new_one(box, shop, drop, tmp_path, is_restored):
    box.add("t", "SELECT 1 AS id, day({{ run_date }}) AS amount", keep={"mode": "history", "key": ["id"]})
    shop.remove("files")
    shop.load(source="t", mode="sync")
    drop.night(1)
    assert box.command("backup", tmp_path / "state.zip").returncode == 0
    drop.night(2)
    box.command("restore", tmp_path / "state.zip", "--force") if is_restored else box.replace_state()
    advice = drop.stop(3).nodes["t"].choices[0].effect
    assert box.command(*shlex.split(advice.split("`")[1])[1:]).returncode == 0
    drop.night(3)
    assert drop.table() == [(1, 1), (1, 2), (1, 3)]


@pytest.mark.parametrize("keep", [UPSERT, UPSERT | {"mode": "history"}], ids=["upsert", "history"])
def test_a_file_that_is_corrected_after_a_rollback_stays_before_the_later_ones(box, kept, drop, keep):
    box.add("files", keep=keep)
    drop.deliver(1, (1, 10))
    first = drop.night(1)
    drop.deliver(2, (2, 20), (3, 9999)), drop.night(2)
    drop.deliver(3, (2, 25)), drop.night(3)
    before = sorted(kept.table("files"), key=str)
    kept.roll_back(first)
    drop.deliver(2, (2, 20), (3, 30)), drop.night(4)
    assert sorted(kept.table("files"), key=str) == [(id, 30 if n == 9999 else n, *rest) for id, n, *rest in before]


def test_a_request_asks_about_a_day_on_which_no_ledger_was_written(box, shop, site, drop):
    shop.load(source="files")
    hook = shop.hook(site, "files")
    drop.deliver(1, (1, 10)), drop.night(1)
    drop.deliver(2, (2, 20)), drop.night(2, "+hook")
    box.replace_state()
    drop.deliver(3, (3, 30))
    for _ in range(2):
        assert "the 1 row" in take(box, drop.stop(3), "hook", "skip")
    drop.night(3)
    assert hook.ids == shop.ids() == [1, 2, 3]


def test_a_sync_asks_before_it_removes_a_row_that_was_requeued_after_the_backup(box, shop, drop, tmp_path):
    box.add("files", keep=UPSERT)
    drop.limit("files", 0)
    shop.load(source="files", mode="sync", key=["id"])
    drop.deliver(1, (1, 10), (2, -20)), drop.night(1)
    assert box.command("backup", tmp_path / "state.zip").returncode == 0
    drop.limit("files", -100), drop.night(2, requeue=True)
    assert box.command("restore", tmp_path / "state.zip", "--force").returncode == 0
    drop.deliver(3, (3, 30))
    assert "would lose 1 row" in drop.stop(3).nodes["load"].error
    drop.night(3, requeue=True)
    assert shop.ids() == [1, 2, 3]


@pytest.mark.parametrize("is_requeued", [False, True])
def test_old_rows_need_no_column_that_came_after_them(box, kept, drop, is_requeued):
    box.add("files", keep=UPSERT)
    drop.limit("files", 0)
    drop.deliver("a", (1, 10), (2, -20)), drop.night(1)
    box.file("in/b.csv", "id,amount,note\n3,30,x\n"), drop.night(2)
    drop.limit("files", -100) if is_requeued else drop.deliver("a", (1, 10), (2, 20))
    drop.night(3, requeue=is_requeued)
    assert [(id, note) for id, _, note in sorted(kept.table("files"))] == [(1, None), (2, None), (3, "x")]


def test_a_row_that_no_table_took_ends_no_wait(box, kept, drop):
    box.add("files", keep=UPSERT)
    drop.limit("files", 0)
    drop.deliver("a", (1, 10), (2, -20)), drop.night(1)
    refused = box.file("in/b.csv", "id,amount\n2,20\n,5\n")
    assert drop.stop(2).status == "failed"
    refused.unlink()
    drop.limit("files", -100), drop.night(3, requeue=True)
    assert sorted(kept.table("files")) == [(1, 10), (2, -20)]
