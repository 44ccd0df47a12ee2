"""After a rollback or a reset, and for an earlier file, no reader gets a row twice or an old value over a new one."""

from datetime import date

import pytest

from tests.choices import offered, take


def day(number):
    return date(2026, 1, number)


def filed(box):
    return sorted(line for file in box.root.glob("out/*.csv") for line in file.read_text().splitlines()[1:])


@pytest.fixture
def appended(box, kept):
    kept.from_files(mode="append")
    box.export("out", "t.result_new", "out/{{ run_date }}.csv")
    return kept


def test_after_a_rollback_another_days_file_gets_only_the_corrected_row(box, appended):
    first = appended.night("id,n\n1,1\n", date=day(1))
    appended.night("id,n\n2,2\n3,9\n", name="b", date=day(2))
    appended.roll_back(first)
    appended.night("id,n\n2,2\n3,3\n", name="b", date=day(3))
    assert filed(box) == ["1,1", "2,2", "3,3", "3,9"]


def test_after_a_reset_a_file_and_a_request_get_only_what_the_table_has_gained(box, appended, shop, site):
    hook = shop.hook(site, "t.result_new")
    appended.night("id,n\n1,1\n", date=day(1))
    appended.deliver("id,n\n2,2\n")
    box.succeed("t", reset=True, date=day(2))
    appended.night("id,n\n3,3\n", date=day(2))
    assert (filed(box), hook.ids) == (["1,1", "2,2", "3,3"], [1, 2, 3])


@pytest.mark.parametrize("is_reset", [False, True])
def test_a_dated_file_asks_before_it_gets_a_source_from_its_start(box, shop, is_reset):
    box.export("out", "orders", "out/{{ run_date }}.csv")
    shop.add(1)
    box.succeed(date=day(1))
    if not is_reset:
        shop.state("forget", "orders")
    assert set(offered(box.run(date=day(2), reset=is_reset), "out")) == {"again", "skip"}
    assert len(filed(box)) == 1


@pytest.mark.parametrize("mode", ["upsert", "history"])
@pytest.mark.parametrize("name", ["2026-01-02", "a copy"])
def test_an_earlier_file_or_a_copy_of_one_changes_no_later_value(box, kept, mode, name):
    kept.from_files(mode=mode, key=["id"])
    kept.night("id,n\n1,1\n", name="2026-01-01")
    kept.night("id,n\n1,3\n", name="2026-01-03")
    before = kept.table()
    kept.deliver("id,n\n1,1\n" if name == "a copy" else "id,n\n1,2\n", name=name)
    take(box, box.run(), "t", "skip")
    box.succeed()
    assert kept.table() == before


def test_an_earlier_file_changes_no_later_value_of_a_history_in_a_database(box, shop):
    box.add("files", template="read_file", params={"path": {"path": "in/*.csv", "only": "new"}})
    shop.load(source="files", mode="history", key=["id"])
    for name, rows in [("03", "1,3"), ("01", "2,1"), ("02", "1,2")]:
        box.file(f"in/2026-01-{name}.csv", f"id,n\n{rows}\n")
        run = box.run()
    assert "would change 1 row" in run.nodes["load"].error
    assert sorted(shop.db("SELECT id, n FROM fact")) == [(1, 3), (2, 1)]


@pytest.fixture
def by_day(box, shop):
    """A day's file replaces its day in a kept table, whose new rows are appended in this job and in another."""
    box.add(
        "t", template="read_file", params={"path": "in/{{ run_date }}.csv"}, keep={"mode": "replace", "by": ["day"]}
    )
    shop.load(source="t.result_new")
    shop.load("days", "days", "t.result_new", mode="replace", by=["day"])
    board = box.other("board")
    board.add("new", "-- @input t\nFROM {{ t }}", inputs={"t": "main/t.result_new"})
    board.add(
        "copy", template="write_table", params={"table": {"connection": "db", "name": "copy"}}, inputs={"source": "new"}
    )

    def run(*ids):
        box.file("in/2026-01-01.csv", "id,day\n" + "".join(f"{id},2026-01-01\n" for id in ids))
        return box.run(date=day(1)), board.run()

    run(1, 2)
    return run


def test_a_day_that_has_gained_a_row_adds_just_that_to_an_append(shop, by_day):
    assert [run.status for run in by_day(1, 2, 3)] == ["success", "success"]
    assert shop.ids() == shop.ids("days") == shop.ids("copy") == [1, 2, 3]


def test_a_day_that_has_lost_a_row_stops_an_append(shop, by_day):
    own, other = by_day(1, 3)
    assert own.nodes["load"].choices and other.nodes["new"].choices
    assert shop.ids() == shop.ids("copy") == [1, 2]


def test_a_correction_of_an_earlier_file_brings_an_upsert_only_what_it_changes(box, kept, shop):
    kept.from_files(mode="upsert", key=["id"])
    shop.mirror("source")
    kept.night("id,amount\n1,1\n", name="2026-01-01")
    kept.night("id,amount\n1,2\n", name="2026-01-02")
    kept.night("id,amount\n1,1\n2,1\n", name="2026-01-01")
    assert dict(kept.table()) == shop.mirrored() == {1: 2, 2: 1}


@pytest.mark.parametrize("select", [(), ("t",)])
def test_an_upsert_is_built_anew_from_files_that_change_a_key(box, kept, shop, select):
    kept.from_files(mode="upsert", key=["id"])
    shop.mirror("source")
    shop.load(source="t.result_new")
    kept.night("id,amount\n1,1\n2,1\n", name="b")
    kept.night("id,amount\n1,2\n", name="a")
    box.succeed(*select, reset=True)
    box.succeed()
    assert dict(kept.table()) == shop.mirrored() == {1: 2, 2: 1}
    assert shop.ids() == [1, 1, 2]


def test_files_of_several_days_that_change_a_key_are_taken_day_by_day(box, kept, shop):
    kept.from_files(mode="upsert", key=["id"])
    shop.mirror("source")
    for night in ([2, 1], [4, 3]):
        for number in night:
            kept.deliver(f"id,amount\n1,{number}\n", name=f"2026-01-0{number}")
        box.succeed()
        assert dict(kept.table()) == shop.mirrored() == {1: night[0]}


def test_rows_of_a_mended_source_query_do_not_come_back_as_they_were(box, shop, kept):
    def reading(amount):
        query = f"SELECT id, {amount} AS amount, updated_at FROM orders WHERE updated_at > {{{{ since }}}}"
        shop.source(query, keep={"mode": "upsert", "key": ["id"]})

    reading("amount")
    shop.load(mode="sync", key=["id"])
    shop.add(1)
    good = box.succeed()
    reading("amount * 100")
    shop.add(2)
    box.succeed()
    reading("amount")
    kept.roll_back(good)
    assert "-s orders+ --reset" in box.run().nodes["orders"].choices[0].effect
    box.succeed("orders+", reset=True), box.succeed()
    assert shop.db("SELECT id, amount FROM fact ORDER BY id") == [(1, 10), (2, 10)]


@pytest.mark.parametrize("is_kept", [False, True])
def test_rows_from_before_a_column_was_added_are_not_added_again(box, shop, is_kept):
    if is_kept:
        shop.source(keep={"mode": "append"})
    shop.load(source="orders.rows_new" if is_kept else "orders", mode="append", new_columns="add")
    shop.add(1, 2)
    box.succeed()
    for id, column in ((3, "a"), (4, "b")):
        shop.sql(f"ALTER TABLE orders ADD COLUMN {column} TEXT DEFAULT 'none'")
        shop.sql("INSERT INTO orders (id, amount, updated_at) VALUES (?, 10, ?)", id, f"2026-01-0{id} 10:00:00")
        box.succeed()
    shop.sql("INSERT INTO orders (id, amount, updated_at) VALUES (5, 10, '2026-01-05 10:00:00')")
    stopped = box.run(reset=True)
    assert "lacks 1 row. It has 3 rows with nulls" in stopped.nodes["load"].error
    take(box, stopped, "load", "add")
    box.succeed(reset=True)
    assert shop.db("SELECT id, a, b FROM fact ORDER BY id") == [
        (1, None, None),
        (2, None, None),
        (3, "none", None),
        (4, "none", "none"),
        (5, "none", "none"),
    ]


def test_a_kept_table_knows_its_rows_from_before_a_column_was_added(box, shop):
    shop.source(keep={"mode": "append"})
    shop.add(1)
    box.succeed()
    shop.sql("ALTER TABLE orders ADD COLUMN a TEXT DEFAULT 'none'")
    shop.sql("INSERT INTO orders (id, amount, updated_at) VALUES (2, 10, '2026-01-02 10:00:00')")
    box.succeed()
    shop.sql("INSERT INTO orders (id, amount, updated_at) VALUES (3, 10, '2026-01-03 10:00:00')")
    shop.state("forget", "orders")
    take(box, box.run(), "orders", "add")
    box.succeed()
    assert sorted((row["id"], row["a"]) for row in box.rows("orders", "rows")) == [(1, None), (2, "none"), (3, "none")]


def test_a_value_in_a_new_column_is_no_change_for_those_that_add_rows(box, shop, site):
    shop.source(keep={"mode": "upsert", "key": ["id"]})
    hook = shop.hook(site, "orders.rows_new")
    box.export("out", "orders.rows_new", "out/{{ run_date }}.csv")
    shop.add(1, at="2026-01-01 10:00:00")
    box.succeed(date=day(1))
    shop.add(2, 3, at="2026-01-02 10:00:00")
    box.succeed(date=day(2))
    shop.sql("ALTER TABLE orders ADD COLUMN currency TEXT DEFAULT 'EUR'")
    shop.sql("UPDATE orders SET amount = 20 WHERE id = 3")
    box.succeed(date=day(3))
    shop.sql("INSERT INTO orders (id, amount, updated_at) VALUES (4, 10, '2026-01-04 10:00:00')")
    box.succeed(date=day(4), reset=True)
    assert hook.ids == [int(line[0]) for line in filed(box)] == [1, 2, 3, 3, 4]
    assert {row["currency"] for row in box.rows("orders", "rows")} == {"EUR"}


@pytest.mark.parametrize("names", [("o_2026-01-01", "o_2026-01-02"), ("a", "b")])
def test_a_reset_gives_an_upsert_its_files_in_turn_and_an_append_all_at_once(box, shop, names):
    box.add("files", template="read_file", params={"path": {"path": "in/*.csv", "only": "new"}})
    shop.load(source="files", mode="append"), shop.mirror("files")
    for amount, name in enumerate(names):
        box.file(f"in/{name}.csv", f"id,amount\n1,{amount}\n")
        box.succeed()
    box.file("in/o_2026-01-03.csv", "id,amount\n2,5\n")
    box.succeed(reset=True), box.succeed("mirror", reset=True), box.succeed()
    assert (shop.ids(), shop.mirrored()) == ([1, 1, 2], {1: 1, 2: 5})


def test_a_first_run_takes_a_backlog_of_days_for_an_upsert_beside_an_append(box, shop):
    box.add("files", template="read_file", params={"path": {"path": "in/*.csv", "only": "new"}})
    shop.load(source="files", mode="append"), shop.mirror("files")
    box.file("in/o_2026-01-01.csv", "id,amount\n1,1\n3,3\n"), box.file("in/o_2026-01-02.csv", "id,amount\n1,2\n")
    box.succeed()
    box.file("in/o_2026-01-02.csv", "id,amount\n1,2\n2,2\n")
    box.succeed()
    assert (shop.ids(), shop.mirrored()) == ([1, 1, 2, 3], {1: 2, 2: 2, 3: 3})


@pytest.mark.parametrize("keep", [{"mode": "upsert", "key": ["id"]}, {"mode": "append"}])
def test_after_a_clone_a_kept_table_knows_its_days_from_a_reader_of_its_new_rows(box, shop, site, keep):
    box.add("t", template="read_file", params={"path": "in/{{ run_date }}.csv"}, keep=keep)
    shop.mirror("t.result_new")
    hook = shop.hook(site, "t.result_new")
    box.export("out", "t.result_new", "out/{{ run_date }}.csv")
    box.export("report", "t", "report.csv")
    for number in range(1, 5):
        box.file(f"in/{day(number)}.csv", f"id,amount\n{number},1\n")
    for number in range(1, 4):
        box.succeed(date=day(number))
    box.replace_state()
    assert "lacks 2026-01-01..2026-01-03" in box.run(date=day(4)).nodes["t"].error
    assert box.command("run", "main", "-s", "+t", "--date", "2026-01-01..2026-01-04").returncode == 0
    stopped = box.run(date=day(4))
    assert all("show that 2026-01-01..2026-01-03 was loaded" in stopped.nodes[name].error for name in ("hook", "out"))
    assert all("3 rows" in take(box, stopped, name, "skip") for name in ("hook", "out"))
    stopped = box.run(date=day(4))
    for name in (name for name, report in stopped.nodes.items() if report.choices):
        assert "No ledger had them before" in stopped.nodes[name].error and "1 row" in take(box, stopped, name, "again")
    box.succeed(date=day(4))
    assert hook.ids == [int(line[0]) for line in filed(box)] == list(shop.mirrored()) == [1, 2, 3, 4]
    assert len((box.root / "report.csv").read_text().splitlines()) == 5


def test_an_upsert_is_told_of_a_key_that_a_rollback_took_out(box, kept, shop):
    kept.from_files(mode="upsert", key=["id"])
    shop.mirror("t.result_new")
    first = kept.night("id,amount\n1,10\n")
    kept.night("id,amount\n7,70\n9,900\n", name="b")
    kept.roll_back(first)
    run = kept.night("id,amount\n7,70\n", name="b")
    assert "1 key out of t that this export's table still has: 9." in run.nodes["mirror"].messages[0].message


@pytest.mark.parametrize(("answer", "ids"), [("skip", [1, 7, 2]), ("accept", [1, 7, 8, 2])])
def test_a_half_sent_batch_that_was_rolled_back_is_not_sent_unasked(box, shop, kept, site, answer, ids):
    kept.from_files(mode="upsert", key=["id"])
    hook = shop.hook(site, "t.result_new", batch=1)
    good = kept.night("id\n1\n")
    hook.accepts = 1
    bad = kept.deliver("id\n7\n8\n")
    box.run()
    hook.accepts = None
    assert "had begun to send later rows" in kept.roll_back(good, forgets=True)
    bad.unlink(), kept.deliver("id\n2\n")
    take(box, box.run(), "hook", answer)
    box.succeed()
    assert hook.ids == ids


def test_after_a_clone_an_append_is_asked_about_a_row_that_an_earlier_day_has_gained(box, shop):
    box.add("t", template="read_file", params={"path": "in/{{ run_date }}.csv"}, keep={"mode": "append"})
    shop.load(source="t.result_new", mode="append")
    for number in (1, 2):
        box.file(f"in/{day(number)}.csv", f"id,amount\n{number},1\n")
        box.succeed(date=day(number))
    box.file(f"in/{day(1)}.csv", "id,amount\n1,1\n9,1\n")
    box.file(f"in/{day(3)}.csv", "id,amount\n3,1\n")
    box.replace_state()
    box.run(date=day(3))
    assert box.command("run", "main", "-s", "+t", "--date", "2026-01-01..2026-01-03").returncode == 0
    assert "the 1 row of which it has no copy" in take(box, box.run(date=day(3)), "load", "add")
    box.succeed(date=day(3))
    assert sorted(shop.ids()) == [1, 2, 3, 9]
