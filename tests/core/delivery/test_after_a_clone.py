"""What a clone or a restore meets together with a second job, a correction, a quarantine or a half-sent batch."""

from datetime import date

import pytest

from tests.choices import offered, take
from tests.shop import Hook

UPSERT = {"mode": "upsert", "key": ["id"]}


def day(number):
    return date(2026, 1, number)


def limit(most):
    return [{"kind": "between", "field": "amount", "max": most, "on_fail": "quarantine"}]


def test_the_ledger_of_a_sync_does_not_vouch_for_a_request_beside_it(box, shop, kept, site):
    kept.from_files(mode="append")
    board, hook = box.other("board"), Hook(site)
    for name, source in (("new", "main/t.result_new"), ("whole", "main/t")):
        board.add(name, "-- @input source\nFROM {{ source }}", inputs={"source": source})
    board.add("hook", template="write_http", inputs={"source": "new"}, params={"request": {"url": site.url}})
    table = {"connection": "db", "name": "fact", "mode": "sync"}
    board.add("load", template="write_table", inputs={"source": "whole"}, params={"table": table})
    kept.night("id\n1\n"), board.succeed()
    box.replace_state()
    board.store = box.store
    kept.night("id\n2\n")
    choices = board.run().nodes["hook"].choices
    assert hook.ids == [1] and choices and not any("VALUE" in choice.effect for choice in choices)


@pytest.mark.parametrize("is_a_night_later", [False, True])
def test_a_correction_after_a_clone_puts_no_old_value_back(box, shop, kept, is_a_night_later):
    kept.from_files(**UPSERT)
    shop.mirror("t.result_new")
    kept.night("id,amount\n1,1\n2,2\n", "2026-01-01", date=day(1))
    kept.night("id,amount\n1,50\n3,3\n", "2026-01-02", date=day(2))
    box.replace_state()
    if is_a_night_later:
        box.succeed(date=day(3))
    kept.deliver("id,amount\n1,1\n2,7\n", "2026-01-01")
    if is_a_night_later:
        assert take(box, box.run(date=day(4)), "t", "again") == "Puts its values over the 1 row."
    box.succeed(date=day(4))
    assert shop.mirrored() == dict(kept.table()) == {1: 50, 2: 7, 3: 3}


def test_rows_that_are_quarantined_anew_wait_for_every_destination(box, shop, kept):
    kept.from_files(mode="append")
    box.add("source", checks=limit(100))
    shop.load(source="t.result_new", mode="append"), shop.mirror("source")
    box.export("out", "source", "out/{{ run_date }}.csv")
    kept.night("id,amount\n1,1\n2,500\n", date=day(1))
    box.replace_state()
    kept.night("id,amount\n3,1\n", date=day(2))
    box.add("source", checks=limit(1000))
    run = box.run(requeue=True, date=day(3))
    while asking := [name for name, report in run.nodes.items() if report.choices]:
        for name in asking:
            take(box, run, name, "add" if "add" in offered(run, name) else "again")
        run = box.run(date=day(3))
    filed = [line for file in sorted(box.root.glob("out/*")) for line in file.read_text().split()[1:]]
    assert (shop.ids(), sorted(shop.mirrored()), sorted(filed)) == ([1, 2, 3], [1, 2, 3], ["1,1", "2,500", "3,1"])


@pytest.mark.parametrize("answer, repeats", [("skip", 0), ("again", 2)])
def test_the_rest_of_a_backups_requests_is_asked_about(box, shop, site, tmp_path, answer, repeats):
    hook = shop.hook(site, batch=1)
    shop.load()
    shop.add(1, 2, 3)
    hook.accepts = 1
    box.run()
    assert box.command("backup", tmp_path / "state.zip").returncode == 0
    hook.accepts = None
    box.succeed()
    assert box.command("restore", tmp_path / "state.zip", "--force").returncode == 0
    run = box.run()
    assert hook.repeats == 0
    take(box, run, "hook", answer)
    box.succeed()
    assert (hook.ids, hook.repeats) == ([1, 2, 3], repeats)


@pytest.mark.parametrize("has_a_waiting_row", [False, True])
@pytest.mark.parametrize("source", ["orders", "orders.rows_new"])
def test_a_dated_file_is_asked_about_rows_that_came_late_for_the_ledgers(box, shop, source, has_a_waiting_row):
    box.add("orders", **({"keep": UPSERT} if "." in source else {}))
    if has_a_waiting_row:
        box.add("orders", checks=[{"kind": "between", "field": "id", "min": 2, "on_fail": "quarantine"}])
        shop.add(1, 8)
    shop.mirror(source)
    box.export("out", source, "out/{{ run_date }}.csv")
    shop.add(9)
    box.succeed(date=day(1))
    box.replace_state()
    shop.add(5, 10)
    stopped = box.run(date=day(2))
    if has_a_waiting_row and source == "orders":
        take(box, stopped, "mirror", "accept"), take(box, stopped, "out", "accept")
        stopped = box.run(date=day(2))
    take(box, stopped, "out", "again")
    box.succeed(date=day(2))
    assert {5, 10} <= {
        int(line.split(",")[0]) for line in (box.root / "out/2026-01-02.csv").read_text().splitlines()[1:]
    }


@pytest.mark.parametrize("name, content", [("2026-01-01", "1,1\n2,22\n5,5\n"), ("2025-12-31", "2,22\n5,5\n")])
def test_rows_that_were_given_up_return_to_a_table_and_to_its_readers_alike(box, shop, kept, name, content):
    kept.from_files(**UPSERT)
    shop.mirror("t.result_new")
    kept.night("id,amount\n1,1\n2,2\n", "2026-01-01", date=day(1))
    kept.night("id,amount\n3,3\n", "2026-01-02", date=day(2))
    kept.deliver("id,amount\n" + content, name)
    take(box, box.run(date=day(3)), "t", "skip")
    kept.night("id,amount\n4,4\n", "2026-01-03", date=day(3))
    box.replace_state()
    if (run := box.run(date=day(4))).status == "failed":
        take(box, run, "t", "again")
    box.succeed(date=day(4))
    assert shop.mirrored() == dict(kept.table())


@pytest.mark.parametrize("table", [{"mode": "sync", "key": ["amount"]}, {"mode": "replace"}])
def test_totals_are_not_made_from_an_archive_that_has_lost_rows(box, shop, table):
    box.add("orders", keep=UPSERT)
    box.add("totals", "-- @input orders\nSELECT amount, count(*) AS id FROM {{ orders }} GROUP BY ALL")
    shop.load(source="totals", **table)
    shop.add(1, 2, 3)
    box.succeed()
    shop.sql("DELETE FROM orders WHERE id < 3")
    box.replace_state()
    assert "would lose 1 row" in shop.refusal() and shop.ids() == [3]


def test_again_does_not_write_over_the_rows_of_an_old_days_file(box, kept):
    kept.from_files(mode="append")
    box.export("out", "source", "out/{{ run_date }}.csv")
    for number in (1, 2, 3, 4):
        kept.night(f"id\n{number}\n", date=day(number))
    kept.deliver("id\n5\n")
    assert box.run(date=day(1), again=True).nodes["out"].choices
    assert (box.root / "out/2026-01-01.csv").read_text() == "id\n1\n"


def settle(box, answers, **request):
    """Runs until nothing asks. `answers` has each node's, in the order of preference."""
    run = box.run(**request)
    while asking := [name for name, report in run.nodes.items() if report.choices]:
        for name in asking:
            is_of_new_rows = "No ledger had them before" in run.nodes[name].error
            take(
                box,
                run,
                name,
                next(each for each in (["again"] if is_of_new_rows else answers[name]) if each in offered(run, name)),
            )
        run = box.run(**request | {"requeue": False})
    assert run.status == "success"


@pytest.mark.parametrize("answer, ids", [("skip", [1, 3, 2]), ("again", [1, 1, 3, 2])])
def test_a_row_that_waits_anew_reaches_a_request_and_a_file_once(box, shop, kept, site, answer, ids):
    kept.from_files(mode="append")
    box.add("source", checks=limit(100))
    shop.load(source="t.result_new", mode="append")
    hook = shop.hook(site, "source")
    box.export("out", "source", "out/{{ run_date }}.csv")
    kept.night("id,amount\n1,1\n2,500\n", date=day(1))
    box.replace_state()
    kept.deliver("id,amount\n3,1\n")
    settle(box, {"hook": [answer]}, date=day(2))
    box.add("source", checks=limit(1000))
    settle(box, dict.fromkeys(["hook", "out", "load"], ("add", "again")), date=day(3), requeue=True)
    filed = [line for file in box.root.glob("out/*") for line in file.read_text().split()[1:]]
    assert (hook.ids, shop.ids(), sorted(filed)) == (ids, [1, 2, 3], ["1,1", "2,500", "3,1"])


def test_a_waiting_row_that_passes_in_a_clone_reaches_a_table_beside_the_kept_one(box, shop, kept):
    kept.from_files(mode="append")
    box.add("source", checks=limit(100))
    shop.load(source="source", mode="append")
    kept.night("id,amount\n1,1\n2,500\n", date=day(1))
    box.add("source", checks=limit(1000))
    box.replace_state()
    settle(box, {"load": ["add"]}, date=day(2))
    assert shop.ids() == [1, 2]


def test_an_answer_that_comes_nights_later_raises_no_doubt_about_the_nights_since(box, shop, site):
    hook = shop.hook(site)
    shop.load()
    shop.add(1)
    box.succeed(date=day(1))
    box.replace_state()
    for number in (2, 3):
        shop.add(number)
        run = box.run(date=day(number))
    take(box, run, "hook", "skip")
    take(box, box.run(date=day(4)), "hook", "again"), box.succeed(date=day(4))
    assert hook.ids == [1, 2, 3]


def test_a_file_that_came_after_a_backup_can_be_corrected(box, shop, kept, tmp_path):
    kept.from_files(mode="append")
    shop.load(source="source", mode="append")
    kept.night("id\n1\n")
    assert box.command("backup", tmp_path / "state.zip").returncode == 0
    kept.night("id\n2\n", "b")
    assert box.command("restore", tmp_path / "state.zip", "--force").returncode == 0
    box.succeed()
    kept.night("id\n2\n3\n", "b")
    assert shop.ids() == [1, 2, 3]


@pytest.mark.parametrize("table", [{"mode": "append"}, UPSERT])
def test_a_table_asks_about_quarantined_rows_that_went_with_the_history(box, shop, table):
    box.add("orders", checks=limit(100))
    shop.load(**table)
    shop.add(1), shop.add(2, amount=500)
    box.succeed()
    box.replace_state()
    shop.add(3)
    run = box.run()
    assert "1 quarantined row" in run.nodes["load"].error and shop.ids() == [1]
    assert "-s load --reset" in take(box, run, "load", "accept")
    box.succeed()
    box.succeed("load", reset=True)
    assert shop.ids() == [1, 3]
    box.add("orders", checks=limit(1000))
    requeued = box.run(requeue=True)
    # An append may have had the row while a looser check let it through.
    if table["mode"] == "append":
        take(box, requeued, "load", "add")
    box.succeed()
    assert shop.ids() == [1, 2, 3]


def test_a_dated_file_asks_about_a_waiting_row_that_passes_in_a_clone(box, shop, kept):
    kept.from_files(mode="append")
    box.add("source", checks=limit(100))
    shop.load(source="t.result_new", mode="append")
    box.export("out", "source", "out/{{ run_date }}.csv")
    kept.night("id,amount\n1,1\n2,500\n", date=day(1))
    box.add("source", checks=limit(1000))
    box.replace_state()
    assert "1 quarantined row" in box.run(date=day(2)).nodes["out"].error


def test_a_dated_file_asks_about_a_day_that_it_never_got(box, shop):
    shop.load()
    box.export("out", "orders", "out/{{ run_date }}.csv")
    obstacle = box.file("out", "")
    shop.add(1)
    assert box.run(date=day(1)).status == "failed" and shop.ids() == [1]
    obstacle.unlink()
    box.replace_state()
    shop.add(2)
    run = box.run(date=day(2))
    assert "2026-01-01.csv, which is missing" in run.nodes["out"].error
    take(box, run, "out", "accept")
    box.succeed(date=day(2))
    assert [file.name for file in box.root.glob("out/*")] == ["2026-01-02.csv"]


@pytest.mark.parametrize("has_failed", [False, True])
def test_a_dated_file_asks_about_a_days_second_run_only_if_it_missed_that(box, shop, has_failed):
    shop.load()
    box.export("out", "orders", "out/{{ run_date }}.csv")
    shop.add(1)
    box.succeed(date=day(1))
    shop.add(2)
    box.succeed(*(["+load"] if has_failed else []), date=day(1))
    box.replace_state()
    shop.add(3)
    run = box.run(date=day(2))
    assert bool(run.nodes["out"].choices) == has_failed and not run.nodes["out"].warnings


@pytest.mark.parametrize("is_restored", [False, True])
@pytest.mark.parametrize("checked", ["orders", "t"])
def test_a_row_waits_once_in_a_table_with_deletes(box, shop, tmp_path, checked, is_restored):
    keep = {"keep": UPSERT | {"deletes": True}}
    if checked == "t":
        box.add("t", "-- @input orders\nFROM {{ orders }}")
    box.add(checked, checks=limit(100), **keep)
    shop.load(source=checked, mode="sync", key=["id"])
    shop.mirror("orders" if checked == "t" else "orders.rows_new")
    shop.add(1), shop.add(2, amount=500)
    box.succeed()
    assert box.command("backup", tmp_path / "state.zip").returncode == 0
    shop.add(3, at="2026-01-03 10:00:00")
    box.succeed()
    if is_restored:
        assert box.command("restore", tmp_path / "state.zip", "--force").returncode == 0
    else:
        box.replace_state()
    settle(box, {})
    waiting = box.store.progress("dev", "main").deliveries().quarantined
    assert [rows.rows for rows in waiting.values()] == [1] and shop.ids() == [1, 3]


@pytest.mark.parametrize("source", ["orders", "orders.rows_new", "t.result_new"])
def test_a_backups_waiting_row_is_not_put_over_its_correction_unasked(box, shop, tmp_path, source):
    def check_up_to(most):
        box.add("orders", checks=limit(most), **({"keep": UPSERT} if "rows_new" in source else {}))

    check_up_to(100)
    if source == "t.result_new":
        box.add("t", "-- @input orders\nFROM {{ orders }}", keep=UPSERT)
    shop.mirror(source), shop.load(source=source, mode="append")
    shop.add(1), shop.add(2, amount=500)
    box.succeed()
    assert box.command("backup", tmp_path / "state.zip").returncode == 0
    shop.sql("UPDATE orders SET amount = 5, updated_at = '2026-01-01 11:00:00' WHERE id = 2")
    box.succeed()
    assert box.command("restore", tmp_path / "state.zip", "--force").returncode == 0
    answers = dict.fromkeys(["orders", "t", "mirror", "load"], ("skip",))
    settle(box, answers)
    check_up_to(1000)
    settle(box, answers, requeue=True)
    assert shop.mirrored() == {1: 10, 2: 5} and shop.ids() == [1, 2]


def test_deletes_go_on_after_a_clone_beside_a_check_that_has_set_nothing_aside(box, shop):
    box.add("orders", keep=UPSERT | {"deletes": True}, checks=limit(100))
    shop.load(source="orders.rows_new", deletes=True, **UPSERT)
    shop.add(1, 2, 3)
    box.succeed()
    box.replace_state()
    shop.sql("DELETE FROM orders WHERE id = 1")
    shop.add(4, 5)
    box.succeed()
    assert shop.ids() == [2, 3, 4, 5]


def test_a_doubt_about_deletes_ends_with_its_answer(box, shop):
    box.add("orders", keep=UPSERT | {"deletes": True})
    shop.load(source="orders.rows_new", deletes=True, **UPSERT)
    shop.add(1, 2, 3, 4)
    box.succeed()
    box.replace_state()
    shop.sql("DELETE FROM orders WHERE id = 1")
    settle(box, {"load": ["accept"]})
    shop.sql("DELETE FROM orders WHERE id = 2")
    box.succeed()
    assert shop.ids() == [3, 4]


def test_a_night_that_was_delivered_and_then_given_up_is_not_appended_again(box, shop, kept):
    kept.from_files(**UPSERT)
    shop.load(source="t.result_new", mode="append")
    first = kept.night("id\n1\n")
    kept.night("id\n2\n")
    kept.roll_back(first, forgets=True)
    kept.night("id\n3\n")
    box.replace_state()
    kept.night("id\n4\n")
    assert shop.ids() == [1, 2, 3, 4]


def test_a_clone_does_not_append_a_rejected_row_again(box, shop):
    box.add("orders", keep=UPSERT | {"deletes": True}, checks=limit(100))
    shop.load(source="orders.rows_rejected", mode="append")
    shop.add(1), shop.add(2, amount=500)
    box.succeed()
    shop.add(3, at="2026-01-03 10:00:00")
    box.succeed()
    box.replace_state()
    box.succeed()
    assert shop.ids() == [2]


@pytest.mark.parametrize("is_requeued_first", [False, True])
@pytest.mark.parametrize("keep", [{"mode": "append"}, UPSERT], ids=["append", "upsert"])
@pytest.mark.parametrize("checked", ["source", "t"])
def test_a_backups_waiting_row_outlives_a_correction_of_its_file(
    box, shop, kept, tmp_path, is_requeued_first, keep, checked
):
    kept.from_files(**keep)
    box.add(checked, checks=limit(100))
    shop.load(source="t.result_new", mode="append")
    kept.night("id,amount\n1,1\n2,500\n", "a")
    assert box.command("backup", tmp_path / "state.zip").returncode == 0
    if is_requeued_first:
        box.add(checked, checks=limit(1000))
        box.succeed(requeue=True)
    kept.night("id,amount\n1,1\n2,500\n3,3\n", "a")
    assert box.command("restore", tmp_path / "state.zip", "--force").returncode == 0
    answers = dict.fromkeys(["t", "load"], ("add",))
    settle(box, answers)
    box.add(checked, checks=limit(1000))
    settle(box, answers, requeue=True)
    assert shop.ids() == sorted(id for id, _ in kept.table()) == [1, 2, 3]


def test_the_tables_of_one_transaction_ask_together_and_one_accept_answers_all(box, shop):
    box.add("orders", keep=UPSERT)
    tables = ["a", "b", "c"]
    for name in tables:
        shop.load(name, name, mode="sync", key=["id"])
    shop.add(1, 2)
    box.succeed()
    shop.sql("DELETE FROM orders WHERE id = 1")
    box.replace_state()
    run = box.run()
    assert all(run.nodes[name].choices and shop.ids(name) == [1, 2] for name in tables)
    box.succeed(accept=True)
    assert all(shop.ids(name) == [2] for name in tables)


def test_an_accepted_question_stays_answered_while_another_export_fails(box, shop):
    box.add("orders", keep=UPSERT)
    shop.load(mode="sync", key=["id"])
    shop.add(1, 2)
    box.succeed()
    shop.sql("DELETE FROM orders WHERE id = 1")
    box.replace_state()
    box.run()
    shop.load("early", "other", mode="sync", key=["absent"])
    box.add("load", after=["early"])
    assert box.run(accept=True).status == "failed"
    shop.load("early", "other", mode="sync", key=["id"])
    box.succeed()
    assert shop.ids() == [2]


def test_a_growing_table_with_deletes_goes_on_after_a_restore(box, shop, tmp_path):
    box.add("orders", keep=UPSERT | {"deletes": True})
    shop.load(source="orders.rows_new", deletes=True, **UPSERT)
    shop.add(1, 2, 3)
    box.succeed()
    assert box.command("backup", tmp_path / "state.zip").returncode == 0
    for id in (1, 2, 3):
        shop.sql(f"DELETE FROM orders WHERE id = {id}")
        shop.add(10 + id, 20 + id, at=f"2026-01-0{id + 1} 10:00:00")
        if id == 3:
            assert box.command("restore", tmp_path / "state.zip", "--force").returncode == 0
        box.succeed()
    assert shop.ids() == [11, 12, 13, 21, 22, 23]


def test_a_backups_table_puts_no_old_value_and_no_deleted_row_back(box, shop, tmp_path):
    box.add("orders", keep=UPSERT | {"deletes": True}, checks=limit(100))
    shop.load("mirror", "latest", "orders.rows_new", "mirror", deletes=True, **UPSERT)
    shop.load(mode="sync", key=["id"])
    shop.add(1, 2, 3)
    box.succeed()
    assert box.command("backup", tmp_path / "state.zip").returncode == 0
    shop.sql("DELETE FROM orders WHERE id = 2")
    for hour, amount in ((11, 77), (12, 500)):
        shop.sql(f"UPDATE orders SET amount = {amount}, updated_at = '2026-01-01 {hour}:00:00' WHERE id = 1")
        box.succeed()
    assert box.command("restore", tmp_path / "state.zip", "--force").returncode == 0
    run = box.run()
    assert run.nodes["load"].choices
    take(box, run, "mirror", "skip")
    assert box.run().nodes["mirror"].status == "success"
    assert shop.mirrored() == dict(shop.db("SELECT id, amount FROM fact")) == {1: 77, 3: 10}


@pytest.mark.parametrize("is_by_flag", [False, True])
def test_an_accepted_loss_holds_for_no_greater_one(box, shop, is_by_flag):
    box.add("orders", keep=UPSERT | {"deletes": True})
    shop.load(mode="sync", key=["id"])
    shop.add(1, 2, 3, 4)
    box.succeed()
    box.replace_state()
    shop.sql("DELETE FROM orders WHERE id = 1")
    run = box.run()
    if not is_by_flag:
        take(box, run, "load", "accept")
    shop.sql("DELETE FROM orders WHERE id = 2")
    assert "have 2 rows where it has 4" in shop.refusal(accept=is_by_flag)
    shop.add(5, at="2026-01-02 10:00:00")
    box.succeed(accept=True)
    assert shop.ids() == [3, 4, 5]


def test_a_dated_file_is_asked_about_requeued_rows_apart_from_tonights(box, shop, kept):
    kept.from_files(mode="append")
    box.add("source", checks=limit(100))
    shop.load(source="t.result_new", mode="append")
    box.export("out", "source", "out/{{ run_date }}.csv")
    kept.night("id,amount\n1,1\n2,500\n", date=day(1))
    box.replace_state()
    box.succeed(date=day(2))
    box.add("source", checks=limit(1000))
    kept.deliver("id,amount\n3,1\n")
    settle(box, {"out": ["skip"], "load": ["add"]}, date=day(3), requeue=True)
    assert (box.root / "out/2026-01-03.csv").read_text() == "id,amount\n3,1\n"


@pytest.mark.parametrize("has_a_table", [False, True])
def test_rows_from_the_start_do_not_go_unasked_into_a_file_beside_earlier_ones(box, shop, has_a_table):
    box.export("out", "orders", "out/{{ run_date }}.csv")
    if has_a_table:
        shop.mirror()
    shop.add(1), box.succeed(date=day(1))
    box.replace_state()
    shop.add(2)
    run = box.run(date=day(2), reset=has_a_table)
    assert "earlier days' files have rows" in run.nodes["out"].error
    assert not (box.root / "out/2026-01-02.csv").exists()


def test_a_database_that_was_away_for_a_night_is_no_sign_of_lost_state(box, shop, site):
    shop.mirror()
    hook = shop.hook(site)
    shop.add(1), box.succeed(date=day(1))
    (box.root / "mirror.db").rename(box.root / "away.db")
    shop.add(2), box.run(date=day(2))
    (box.root / "away.db").replace(box.root / "mirror.db")
    shop.add(3), box.succeed(date=day(3))
    assert hook.ids == sorted(shop.mirrored()) == [1, 2, 3]


def test_a_request_names_the_day_that_no_ledger_has(box, shop, site):
    box.add("day", "SELECT day({{ run_date }}) AS id, 1 AS amount")
    shop.mirror("day")
    hook = shop.hook(site, "day")
    box.succeed(date=day(1))
    box.replace_state()
    run = box.run(date=day(2))
    assert "rows of 2026-01-02. The job's ledgers end on 2026-01-01" in run.nodes["hook"].error
    box.command(*run.nodes["hook"].choices[0].command), box.succeed(date=day(2))
    assert hook.ids == [1, 2]


def test_a_request_that_was_ahead_of_the_tables_asks_before_it_repeats(box, shop, site):
    shop.load(mode="append")
    hook = shop.hook(site)
    shop.add(1), box.succeed()
    shop.db("CREATE TRIGGER down BEFORE INSERT ON fact BEGIN SELECT raise(abort, 'down'); END")
    shop.add(2), box.run()
    shop.db("DROP TRIGGER down")
    box.replace_state()
    take(box, box.run(), "hook", "skip")
    run = box.run()
    assert "No ledger had them before" in run.nodes["hook"].error and next(iter(offered(run, "hook"))) == "again"
    take(box, run, "hook", "skip"), box.succeed()
    assert hook.ids == shop.ids() == [1, 2]
