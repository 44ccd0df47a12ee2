"""The batches of an export that fails stay pending, and the others go on."""

import json
from datetime import date

import pytest

from tests.choices import take
from tests.sandbox import outcomes
from tests.shop import QUERY, Shop

MONDAY, TUESDAY = date(2027, 1, 4), date(2027, 1, 5)


def test_a_failing_export_holds_back_only_those_after_it(box, shop, site):
    hook = shop.hook(site)
    shop.load()
    box.export("last", "orders", {"path": "last.csv", "only_new": True}, after=["hook"])
    box.add("plain", "SELECT 1 AS n")
    box.export("aside", "plain", "aside.csv")
    hook.status = 400
    for id in (1, 2):
        shop.add(id)
        run = box.run()
        assert [outcomes(run)[name] for name in ("hook", "load", "last", "aside")] == [
            "failed",
            "success",
            "skipped",
            "success",
        ]
    assert (run.nodes["hook"].owed, box.states()["hook"].pending_rows) == (2, 2)
    assert "hook: 1 row of orders, read in run 1" in shop.state()
    hook.status = 200
    shop.add(3)
    assert box.succeed().nodes["hook"].notes[0].startswith("Pending since run 1: Sent 1 row")
    assert shop.ids() == hook.ids == [row["id"] for row in box.read("last.csv")] == [1, 2, 3]


def test_a_batch_that_nothing_took_is_read_again_as_it_is_then(box, shop, site):
    hook = shop.hook(site)
    hook.status = 400
    shop.add(1, amount=-1)
    box.run()
    shop.sql("UPDATE orders SET amount = 5")
    hook.status = 200
    box.succeed()
    assert [row["amount"] for row in hook.rows] == [5]


def test_a_batch_is_paid_with_its_own_date_and_variables_and_todays_code(box, shop, site):
    def label(word):
        code = f"-- @input orders\n-- @input day\n-- @param tag: text\nSELECT id, concat_ws(' ', day, {{{{ tag }}}}, '{word}') AS label FROM {{{{ orders }}}}, {{{{ day }}}}"
        box.add("labelled", code, params={"tag": {"var": "tag"}})

    shop.configure(variables={"tag": "usual"})
    box.add("day", "SELECT {{ run_date }} AS day")
    label("old")
    shop.load()
    hook = shop.hook(site, "labelled")
    hook.status = 400
    shop.add(1)
    box.run(date=MONDAY, variables={"tag": "special"})
    label("new")
    hook.status = 200
    shop.add(2)
    box.succeed(date=TUESDAY)
    assert [row["label"] for row in hook.rows] == ["2027-01-04 special new", "2027-01-05 usual new"]


def test_a_batch_keeps_a_date_variable_as_a_date(box, shop):
    shop.configure(variables={"period": MONDAY, "unused": float("inf")})
    shop.load()
    box.export("report", "orders", {"path": "{{ var.period:%d }}/report.csv", "only_new": True})
    obstacle = box.file("04", "")
    shop.add(1)
    assert "a file stands where" in shop.refusal("report")
    obstacle.unlink()
    box.succeed()
    assert [row["id"] for row in box.read("04/report.csv")] == [1]


def test_a_batch_that_fails_todays_checks_says_how_to_see_it_and_to_give_it_up(box, shop, site):
    shop.load()
    hook = shop.hook(site)
    hook.status = 400
    shop.add(1, amount=-1)
    box.run()
    hook.status = 200
    shop.source(checks=[{"kind": "between", "field": "amount", "min": 0}])
    shop.add(2)
    run = box.run()
    assert "show main orders@1 --run 2" in run.nodes["hook"].error and hook.ids == []
    assert json.loads(box.command("show", "main", "orders@1", "--run", 2, "--json").stdout)[0]["amount"] == -1
    assert "gives up the 1 row" in take(box, run, "hook", "skip")
    box.succeed()
    assert (shop.ids(), hook.ids) == ([1, 2], [2])


def test_a_batch_whose_file_is_gone_is_not_passed_over(box, shop, site):
    shop.load()
    hook = shop.hook(site)
    hook.status = 400
    for id in (1, 2):
        shop.add(id)
        box.run()
    next(box.store.results.rglob("1-orders-*")).unlink()
    hook.status = 200
    assert "is gone from the results" in shop.refusal("hook") and hook.ids == []
    shop.state("skip", "hook")
    box.succeed()
    assert hook.ids == [2]


def test_requests_resume_after_the_last_accepted_with_their_frozen_rows(box, shop, site):
    box.add("shuffled", "-- @input orders\nSELECT id, random() AS r FROM {{ orders }} ORDER BY r")
    hook = shop.hook(site, "shuffled", batch=2)
    hook.accepts = 2
    shop.add(*range(9))
    assert "Sent 4 of 9 rows" in shop.refusal("hook")
    hook.accepts = None
    box.succeed()
    assert (sorted(hook.ids), hook.repeats) == (list(range(9)), 0)
    assert not list(box.store.results.rglob("*.outbox"))


@pytest.mark.parametrize("when, number", [("after", 1), ("before", 2), ("after", 2)])
@pytest.mark.parametrize("has_a_watermark", [True, False])
def test_a_database_is_asked_what_became_of_a_killed_write(box, db, when, number, has_a_watermark):
    shop = Shop(box, db)
    shop.load()
    shop.add(1)
    if not has_a_watermark:
        box.add("orders", "SELECT 1 AS id")
    assert shop.die(when, number)
    box.succeed()
    assert shop.ids() == [1]


@pytest.mark.parametrize("when, number, left", [("after", 1, [1, 2]), ("before", 2, [2])])
def test_a_file_is_asked_too(box, shop, when, number, left):
    box.export("out", "orders", {"path": "out.csv", "only_new": True})
    shop.add(1)
    assert shop.die(when, number)
    shop.add(2)
    box.succeed()
    assert [row["id"] for row in box.read("out.csv")] == left


def test_each_write_of_one_export_has_its_own_account(box, shop, site):
    hook = shop.hook(site)
    shop.remove("hook")
    shop.db("CREATE TABLE fact (id INT CHECK (id < 0))")
    box.add(
        "both",
        f"""-- @kind export
        -- @input orders
        -- @param to: request = "{site.url}"
        -- @param db: connection = "db"
        -- @output sent
        COPY (SELECT id FROM {{{{ orders }}}}) TO {{{{ to }}}};
        -- @output stored
        INSERT INTO {{{{ db }}}}.fact SELECT id FROM {{{{ orders }}}}""",
    )
    shop.add(1)
    assert "CHECK" in shop.refusal("both")
    shop.db("DROP TABLE fact", "CREATE TABLE fact (id INT)")
    box.succeed()
    assert shop.ids() == hook.ids == [1]


def test_partial_and_stale_runs_keep_the_same_log(box, shop):
    shop.load()
    shop.load("copy", "second", connection="mirror")
    shop.add(1)
    box.succeed("orders")
    shop.add(2)
    assert list(box.succeed("load").nodes) == ["orders", "load"]
    assert "It has had every batch" in box.succeed("load").nodes["load"].notes[0]
    shop.add(3)
    assert list(box.succeed(stale_only=True).nodes) == ["copy"]
    box.succeed("+load")
    assert box.reasons()["copy"] == "It has yet to get 1 row"
    box.succeed()
    assert shop.ids() == [id for (id,) in shop.sql("SELECT id FROM second", file="mirror.db")] == [1, 2, 3]


def test_again_writes_the_last_batch_once_more(box, shop):
    shop.load()
    shop.add(1)
    box.succeed()
    box.succeed("load", again=True)
    assert shop.ids() == [1, 1]


def test_an_absent_export_gets_what_it_missed(box, shop):
    shop.load()
    shop.mirror()
    shop.add(1)
    box.succeed()
    table = shop.remove("load")
    shop.add(2)
    assert "forget load" in box.succeed().nodes["orders"].messages[0].message
    box.add("load", **table)
    box.succeed()
    assert shop.ids() == [1, 2]
    shop.remove("load")
    shop.state("forget", "load")
    assert box.succeed().warnings == 0


def test_a_dated_file_holds_its_whole_day_and_no_other(box, shop):
    box.add("total", "-- @input orders\nSELECT sum(id) AS id FROM {{ orders }}")
    box.export("report", "total", "{{ run_date }}.csv")
    for day, ids in ((MONDAY, [1]), (MONDAY, []), (MONDAY, [2]), (TUESDAY, [4]), (MONDAY, [8]), (TUESDAY, [16])):
        shop.add(*ids)
        box.succeed(date=day)
    box.succeed("report", date=TUESDAY)
    assert [(box.root / f"{day}.csv").read_text() for day in (MONDAY, TUESDAY)] == ["id\n11\n", "id\n20\n"]


def test_a_dated_file_that_the_log_doesnt_know_is_not_written_over(box, shop):
    box.export("report", "orders", "{{ run_date }}.csv")
    shop.add(1)
    box.succeed(date=MONDAY)
    file = box.file(f"{TUESDAY}.csv", "id\n99\n")
    box.succeed(date=TUESDAY)
    shop.add(2)
    assert "would drop them" in shop.refusal("report", date=TUESDAY) and file.read_text() == "id\n99\n"
    file.unlink()
    box.succeed(date=TUESDAY)
    assert [row["id"] for row in box.read(file.name)] == [2]


def test_replace_takes_only_new_rows_when_it_says_so(box, shop):
    shop.load(mode="replace")
    assert "only_new = true" in box.problems()[0]
    shop.load(mode="replace", only_new=True)
    for id in (1, 2):
        shop.add(id)
        box.succeed()
    assert shop.ids() == [2]


def test_the_later_outputs_of_a_source_are_made_again_from_the_batch(box, shop):
    shop.source(QUERY + ";\n-- @output counted\nSELECT count(*) AS id FROM {{ rows }}")
    shop.load(source="orders.rows")
    box.export("report", "orders.counted", "{{ run_date }}.csv")
    for ids in ([1, 2], [3]):
        shop.add(*ids)
        box.succeed(date=MONDAY)
    assert (box.root / f"{MONDAY}.csv").read_text() == "id\n3\n"


class TestWithoutBatches:
    @pytest.fixture
    def hook(self, box, shop, site):
        box.add("orders", "SELECT 1 AS id")
        shop.load(mode="append")
        hook = shop.hook(site, after=["load"])
        hook.status = 400
        box.run(date=MONDAY)
        hook.status = 200
        return hook

    def test_a_second_try_repeats_nothing(self, box, shop, hook):
        box.succeed(date=MONDAY)
        assert shop.ids() == hook.ids == [1]

    def test_other_rows_are_refused_until_the_user_chooses(self, box, shop, hook):
        box.add("orders", "SELECT 2 AS id")
        assert "may differ" in shop.refusal(date=MONDAY)
        shop.state("skip", "load")
        assert box.succeed(date=MONDAY).warnings == 1 and shop.ids() == [1]

    def test_a_firing_is_new_work(self, box, shop, hook):
        box.succeed(date=MONDAY, trigger="schedule")
        box.succeed(date=MONDAY, trigger="schedule")
        assert shop.ids() == [1, 1, 1]

    def test_a_date_that_succeeded_needs_again(self, box, shop, hook):
        box.succeed(date=MONDAY)
        box.succeed(date=TUESDAY)
        assert "--again" in box.succeed(date=MONDAY).nodes["load"].notes[0] and shop.ids() == [1, 1]
        box.succeed(date=MONDAY, again=True)
        assert shop.ids() == [1, 1, 1]


def test_requeued_rows_of_one_source_do_not_bring_another_sources_last_batch_again(box, shop):
    check = {"kind": "between", "field": "amount", "max": 100, "on_fail": "quarantine"}
    shop.source(f"{QUERY} AND id < 10", checks=[check])
    shop.source(f"{QUERY} AND id >= 10", name="others")
    box.add("both", "-- @input orders\n-- @input others\nFROM {{ orders }} UNION ALL FROM {{ others }}")
    shop.load(source="both")
    shop.add(1, 2, 10)
    shop.add(3, amount=500)
    box.succeed()
    shop.source(f"{QUERY} AND id < 10", checks=[check | {"max": 1000}])
    shop.add(11)
    box.succeed(requeue=True)
    assert shop.ids() == [1, 2, 3, 10, 11]


@pytest.mark.parametrize(
    "type, one, other", [("HUGEINT", "0", "-1"), ("DECIMAL(38, 2)", "0", "-0.01"), ("INT[]", "NULL", "[]")]
)
def test_rows_that_only_hash_alike_are_not_taken_for_the_last_append(box, type, one, other):
    box.add("t", f"SELECT 1 AS id, CAST({one} AS {type}) AS v", keep={"mode": "append"})
    box.succeed()
    box.add("t", f"SELECT 1 AS id, CAST({other} AS {type}) AS v")
    box.succeed("t")
    assert len(box.rows("t")) == 2
