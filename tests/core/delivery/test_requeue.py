"""Quarantined rows wait until the user puts them through again, or forgets them."""

import json
from datetime import date

import pytest

from querylane_tui.store.state import Store
from tests.choices import take


def limit(most):
    return [{"kind": "between", "field": "amount", "max": most, "on_fail": "quarantine", "tolerance": "100%"}]


@pytest.fixture(params=["orders", "clean"])
def gate(request, box, shop):
    """The node that quarantines: the source, or one below it."""
    box.add("clean", "-- @input orders\n-- @output rows\nFROM {{ orders }}")
    box.add(request.param, checks=limit(100))
    shop.load(source="clean")
    shop.add(1), shop.add(2, amount=500), shop.add(3, amount=5000)
    return request.param


def test_they_stay_readable_until_they_are_forgotten(box, shop, gate):
    for id in range(4, 8):
        box.succeed()
        shop.add(id)
    assert [row["id"] for row in box.rows(gate, "rows_rejected", run=1)] == [2, 3]
    assert box.states()[gate].waiting_rows == 2
    shop.state("forget-quarantined")
    box.succeed()
    assert "no longer kept" in box.command("show", "main", f"{gate}.rows_rejected", "--run", 1).stderr


def test_those_that_still_fail_go_on_waiting(box, shop, gate):
    box.succeed()
    box.add(gate, checks=limit(1000))
    box.succeed(requeue=True), box.succeed(requeue=True)
    assert shop.ids() == [1, 2]
    [waiting] = json.loads(shop.state("--json"))["quarantined"]
    shown = box.command("show", "main", waiting["show"], "--run", waiting["run"], "--json")
    assert [row["id"] for row in json.loads(shown.stdout)] == [3]
    box.add(gate, checks=[])
    box.succeed(requeue=True), box.succeed(requeue=True)
    assert shop.ids() == [1, 2, 3] and box.states()[gate].waiting_rows == 0


def test_an_export_that_was_paid_under_a_looser_check_gets_no_second_copy(box, shop, gate, site):
    hook = shop.hook(site, "clean")
    hook.status = 400
    box.run()
    box.add(gate, checks=limit(9999))
    hook.status = 200
    box.succeed(), box.succeed(requeue=True)
    assert shop.ids() == sorted(hook.ids) == [1, 2, 3]


def test_an_export_of_the_rejected_rows_gets_each_once(box, shop, gate, site):
    hook = shop.hook(site, f"{gate}.rows_rejected")
    hook.status = 400
    box.run()
    hook.status = 200
    box.succeed(), box.succeed(requeue=True)
    assert hook.ids == [2, 3]


@pytest.mark.parametrize("days, ids", [(0, [1, 2, 3]), (1, [2, 3])])
def test_a_dated_file_gets_them_once(box, shop, gate, days, ids):
    box.export("report", "clean", "{{ run_date:%d }}.csv")
    box.succeed(date=date(2027, 1, 10))
    box.add(gate, checks=limit(9999))
    box.succeed(date=date(2027, 1, 10 + days), requeue=True)
    assert sorted(row["id"] for row in box.read(f"{10 + days}.csv")) == ids


@pytest.mark.parametrize("days", [0, 1])
def test_a_dated_file_gets_them_once_however_often_they_were_tried(box, shop, gate, days):
    box.export("report", "clean", "out/{{ run_date }}.csv")
    for id in (4, 5, 6):
        box.succeed(date=date(2027, 1, 10), requeue=True)
        shop.add(id)
    box.add(gate, checks=limit(9999))
    box.succeed(date=date(2027, 1, 10 + days))
    box.succeed(date=date(2027, 1, 10 + days), requeue=True)
    assert box.states()[gate].waiting_rows == 0
    assert sorted(row["id"] for row in box.read("out/*.csv")) == shop.ids() == [1, 2, 3, 4, 5, 6]


def test_a_row_stops_waiting_once_a_later_one_with_its_key_has_passed(box, shop, gate):
    shop.mirror("clean")
    box.succeed()
    shop.sql("UPDATE orders SET amount = 7, updated_at = '2026-01-02 10:00:00' WHERE id = 2")
    box.succeed()
    box.add(gate, checks=[])
    box.succeed(requeue=True)
    assert shop.mirrored() == {1: 10, 2: 7, 3: 5000}


def test_waiting_rows_take_little_room(box, shop, gate):
    box.succeed(), box.succeed()
    [file] = box.store.results.rglob("*.quarantined*")
    assert file.stat().st_size < 100_000


def test_a_row_that_is_quarantined_after_a_rollback_is_not_delivered_twice(box, shop, kept):
    kept.from_files(mode="append")
    shop.load(source="t.result_new")
    first = kept.night("id,amount\n1,1\n")
    kept.night("id,amount\n2,2\n3,500\n")
    kept.roll_back(first)
    for most in (100, 100, 1000):
        box.add("t", checks=limit(most))
        box.succeed(requeue=True)
    assert shop.ids() == [id for id, _ in kept.table()] == [1, 2, 3]


@pytest.mark.parametrize("is_of_files", [True, False])
@pytest.mark.parametrize("nights_in_the_backup", [1, 2])
def test_a_restored_database_gets_requeued_rows_once(box, shop, is_of_files, nights_in_the_backup):
    database = box.root / "warehouse.db"
    source = "files" if is_of_files else "orders"
    box.add("files", template="read_file", params={"path": {"path": "in/*.csv", "only": "new"}})
    shop.load(source=source)

    def night(id, amount):
        shop.add(id, amount=amount)
        box.file(f"in/{id}.csv", f"id,amount\n{id},{amount}\n")
        box.succeed()

    box.add(source, checks=limit(100))
    backups = []
    for id, amount in [(1, 10), (2, 500)]:
        night(id, amount)
        backups.append(database.read_bytes())
    box.add(source, checks=limit(1000))
    box.succeed(requeue=True)
    night(3, 10), night(4, 10)
    database.write_bytes(backups[nights_in_the_backup - 1])
    night(5, 10)
    assert shop.ids() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("has_a_second_file", [False, True])
def test_a_requeued_row_is_neither_lost_nor_waiting_when_its_file_gains_another(box, kept, has_a_second_file):
    kept.from_files(mode="append")
    box.add("source", checks=limit(100))
    kept.night("id,amount\n1,10\n2,500\n", name="a")
    box.add("source", checks=limit(1000))
    box.succeed(requeue=True)
    box.add("source", checks=limit(100))
    if has_a_second_file:
        kept.deliver("id,amount\n", name="b")
    kept.night("id,amount\n1,10\n2,500\n3,10\n", name="a")
    assert box.states()["source"].waiting_rows == 0
    assert kept.table() == [(1, 10), (2, 500), (3, 10)]


def test_rows_that_failed_a_requeue_stop_waiting_when_their_file_is_corrected(box, kept):
    kept.from_files(mode="append")
    box.add("source", checks=limit(100))
    kept.night("id,amount\n1,10\n2,500\n", name="a")
    box.succeed(requeue=True)
    kept.night("id,amount\n1,10\n2,500\n3,10\n", name="a")
    box.add("source", checks=limit(1000))
    box.succeed(requeue=True)
    assert sorted(kept.table()) == [(1, 10), (2, 500), (3, 10)]


def test_a_requeue_and_a_correction_in_one_run_leave_just_the_rows_that_still_fail(box, kept):
    kept.from_files(mode="append")
    box.add("source", checks=limit(100))
    kept.night("n,amount\n1,10\n2,500\n3,600\n", name="a")
    kept.deliver("n,amount\n1,10\n2,500\n3,60\n", name="a")
    box.succeed(requeue=True)
    box.add("source", checks=limit(1000))
    box.succeed(requeue=True)
    assert sorted(kept.table()) == [(1, 10), (2, 500), (3, 60)]


def test_requeued_rows_of_another_file_of_the_batch_outlive_a_correction(box, kept):
    kept.from_files(mode="append")
    box.add("source", checks=limit(100))
    kept.deliver("n,amount\n1,10\n2,500\n", name="a")
    kept.night("n,amount\n3,10\n4,600\n", name="b")
    kept.deliver("n,amount\n3,10\n4,60\n", name="b")
    box.add("source", checks=limit(1000))
    box.succeed(requeue=True)
    assert sorted(kept.table()) == [(1, 10), (2, 500), (3, 10), (4, 60)]


def test_a_row_that_is_corrected_under_its_watermark_value_stops_waiting(box, shop):
    shop.source(checks=limit(100))
    shop.load()
    shop.add(1), shop.add(2, amount=500)
    box.succeed()
    shop.sql("UPDATE orders SET amount = 50 WHERE id = 2")
    box.succeed()
    assert (shop.ids(), box.states()["orders"].waiting_rows) == ([1, 2], 0)


@pytest.mark.parametrize("is_kept", [False, True])
def test_a_later_form_that_passes_on_its_requeue_ends_the_wait_of_an_earlier_one(box, shop, is_kept):
    def check_up_to(most):
        checks = [{"kind": "between", "field": "amount", "max": most, "on_fail": "quarantine"}]
        box.add("orders", checks=checks, **({"keep": {"mode": "upsert", "key": ["id"]}} if is_kept else {}))

    check_up_to(100)
    shop.mirror("orders.rows_new" if is_kept else "orders")
    shop.add(1)
    box.succeed()
    for hour, amount in ((11, 700), (12, 500)):
        shop.sql(f"UPDATE orders SET amount = {amount}, updated_at = '2026-01-01 {hour}:00:00'")
        box.succeed()
    for most in (100, 600, 1000):
        check_up_to(most)
        box.succeed(requeue=True)
    assert shop.mirrored() == {1: 500}


@pytest.mark.parametrize("is_corrected", [False, True])
def test_without_a_key_a_requeue_asks_if_a_later_row_has_their_id(box, shop, site, gate, is_corrected):
    hook = shop.hook(site, "clean")
    box.succeed()
    shop.sql(f"UPDATE orders SET amount = 50, updated_at = '2026-01-05 10:00:00' WHERE id = {2 if is_corrected else 1}")
    box.succeed()
    box.add(gate, checks=[])
    run = box.run(requeue=True)
    if is_corrected:
        assert "later rows that correct them" in run.nodes["load"].error
        assert shop.ids() == sorted(hook.ids) == [1, 2]
    else:
        assert shop.ids() == sorted(hook.ids) == [1, 1, 2, 3]


def test_a_row_that_is_read_again_after_a_restore_waits_once(box, shop, site, tmp_path_factory):
    shop.source(checks=limit(100))
    shop.load(mode="append")
    hook = shop.hook(site)
    shop.add(1), shop.add(4, amount=500)
    box.succeed()
    backup = tmp_path_factory.mktemp("backups") / "b.zip"
    assert box.command("backup", backup).returncode == 0
    shop.add(5, 6, at="2026-01-02 10:00:00")
    box.succeed()
    box.store.close()
    assert box.command("restore", backup, "--force").returncode == 0
    box.store = Store(box.root)
    shop.add(7, at="2026-01-03 10:00:00")
    shop.sql("UPDATE orders SET amount = 55, updated_at = '2026-01-03 10:00:00' WHERE id = 5")
    for answer in ("accept", "skip", "again"):
        take(box, box.run(), "hook", answer)
    box.succeed()
    assert box.states()["orders"].waiting_rows == 1
    box.add("orders", checks=[])
    box.succeed(requeue=True)
    assert shop.ids().count(4) == hook.ids.count(4) == 1


@pytest.mark.parametrize("is_corrected", [False, True])
def test_rows_of_a_first_backlog_wait_for_every_destination(box, shop, is_corrected):
    box.add("files", template="read_file", params={"path": {"path": "in/*.csv", "only": "new"}}, checks=limit(100))
    shop.load(source="files", mode="append"), shop.mirror("files")
    box.file("in/2026-01-01.csv", f"id,amount\n9,{500 if is_corrected else 5}\n10,500\n")
    box.file("in/2026-01-02.csv", "id,amount\n9,90\n")
    box.succeed()
    box.add("files", checks=[])
    run = box.run(requeue=True)
    if is_corrected:
        assert "later rows that correct them" in run.nodes["load"].error and shop.ids() == [9]
    else:
        assert shop.ids() == [9, 9, 10]
    assert shop.mirrored() == {9: 90, 10: 500}


def test_files_come_again_in_turn_after_a_rollback_past_a_requeue(box, kept):
    kept.from_files(mode="upsert", key=["id"], checks=limit(100))
    first = kept.night("id,amount\n1,1\n9,500\n", "2026-01-01")
    box.add("t", checks=limit(1000))
    box.succeed(requeue=True)
    kept.deliver("id,amount\n2,1\n", "2026-01-02")
    kept.night("id,amount\n2,2\n", "2026-01-03")
    kept.roll_back(first)
    box.succeed()
    assert sorted(kept.table()) == [(1, 1), (2, 2), (9, 500)]


@pytest.mark.parametrize("event", ["clone", "reset", "forget"])
def test_a_delivered_row_that_a_tighter_check_quarantines_on_a_second_read_is_not_doubled(box, shop, kept, event):
    kept.from_files(mode="upsert", key=["id"])
    box.add("source", checks=limit(1000))
    shop.load(source="source", mode="append"), shop.load("changes", "changes", "t.result_new", mode="append")
    kept.night("id,amount\n1,10\n2,500\n5,5000\n")
    box.add("source", checks=limit(100))
    if event == "clone":
        box.replace_state()
    elif event == "forget":
        shop.state("forget", "source")
    kept.deliver("id,amount\n3,30\n")
    stopped = box.run("source+", reset=True) if event == "reset" else box.run()
    for name in (name for name, report in stopped.nodes.items() if "add" in str(report.choices)):
        take(box, stopped, name, "add")
    box.succeed()
    box.add("source", checks=limit(1000))
    box.succeed(requeue=True)
    assert shop.ids() == shop.ids("changes") == [1, 2, 3]
