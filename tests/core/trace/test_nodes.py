"""A trace goes from node to node, across jobs and nights, and says where it can't."""

import json
from datetime import date

import pytest

from querylane_tui.core.problems import BadRequest, NodeError
from tests.choices import take
from tests.core.trace.tracing import ids, trace

QUARANTINE = [{"kind": "between", "field": "n", "max": 100, "on_fail": "quarantine", "tolerance": "100%"}]


@pytest.fixture
def shop(box):
    box.file("orders.csv", "id,k,n\n1,7,10\n2,7,500\n3,8,30\n4,7,5\n")
    box.add("orders", template="read_file", params={"path": "orders.csv"})
    box.add("clean", "-- @input orders\nFROM {{ orders }} WHERE id < 4", checks=QUARANTINE)
    box.add("sums", "-- @input clean\nSELECT k, sum(n) AS total FROM {{ clean }} GROUP BY k")
    box.export("out", "sums", "sums.csv")


def test_a_quarantined_row_is_no_part_of_a_sum_and_has_its_own_source(box, shop):
    box.succeed()
    found = trace(box, "sums", "k = 7")
    assert (ids(found["main/orders"]), found["main/orders"].remark) == ([1], "1 row came from orders.csv, in run 1.")
    assert ids(trace(box, "clean.result_rejected", "true")["main/orders"]) == [2]


def test_forward_a_row_is_exported_quarantined_or_dropped(box, shop):
    box.succeed()
    exported, quarantined, dropped = (trace(box, "orders", f"id = {id}", is_upward=False) for id in (1, 2, 4))
    assert exported["main/sums"].every_row == [{"k": 7, "total": 10}] and "out" in exported["main/sums"].remark
    assert (quarantined["main/clean"].rows, ids(quarantined["main/clean.result_rejected"])) == (0, [2])
    assert "end here" in dropped["main/clean"].remark and "main/sums" not in dropped


def test_two_ways_to_one_row_count_it_once(box, shop):
    box.add("both", "-- @input orders\n-- @input clean\nSELECT o.id FROM {{ orders }} o JOIN {{ clean }} c USING (k)")
    box.succeed()
    found = trace(box, "both", "id IN (1, 4)")["main/orders"]
    assert (found.rows, ids(found)) == (2, [1, 4])


def test_an_output_that_reads_another(box, shop):
    box.add(
        "two",
        "-- @input orders\n-- @output few\nFROM {{ orders }} WHERE k = 7;\n-- @output count\nSELECT count(*) AS n FROM {{ few }}",
    )
    box.succeed()
    assert ids(trace(box, "two.count", "true")["main/orders"]) == [1, 2, 4]
    assert trace(box, "orders", "id = 1", is_upward=False)["main/two.count"].every_row == [{"n": 3}]


def test_across_jobs(box, shop):
    box.file("jobs/board/top.sql", "-- @input sums\nFROM {{ sums }} ORDER BY total DESC LIMIT 1")
    box.file("jobs/board/job.toml", '[nodes.top]\ninputs = { sums = "main/sums" }\n')
    assert box.command("run", "--all").returncode == 0
    assert ids(trace(box, "top", "true", job="board")["main/orders"]) == [3]
    assert [trace(box, "orders", f"id = {id}", is_upward=False)["board/top"].rows for id in (1, 3)] == [0, 1]


@pytest.mark.parametrize("mode", ["upsert", "history"])
def test_a_kept_row_goes_back_to_the_run_and_the_file_that_brought_it(box, mode):
    box.add(
        "t",
        template="read_file",
        params={"path": {"path": "in/*.csv", "only": "new"}},
        keep={"mode": mode, "key": ["id"]},
    )
    for name, rows in (("a", "1,1\n2,1"), ("b", "2,2"), ("c", "3,3")):
        box.file(f"in/{name}.csv", f"id,n\n{rows}\n")
        box.succeed()
    assert (
        trace(box, "t", "id = 1 OR n = 2")["main/t"].remark
        == "1 row came from in/b.csv, in run 2. 1 row came from in/a.csv, in run 1."
    )


def test_a_kept_table_below_a_source_is_followed_into_each_nights_rows(box):
    box.add("raw", template="read_file", params={"path": {"path": "in/*.csv", "only": "new"}})
    box.add("t", "-- @input raw\nSELECT id, n * 2 AS n FROM {{ raw }}", keep={"mode": "append"})
    for id in (1, 2):
        box.file(f"in/{id}.csv", f"id,n\n{id},5\n")
        box.succeed()
    nodes = json.loads(box.command("trace", "main", "t", "--where", "n = 10", "--json").stdout)["nodes"]
    assert (nodes["main/raw"]["exact"], sorted(row["id"] for row in nodes["main/raw"]["samples"])) == (True, [1, 2])
    assert "in/1.csv" in nodes["main/raw"]["remark"]


def test_an_edit_or_a_result_that_is_gone_is_not_guessed_past(box, shop):
    box.succeed()
    box.add("clean", "-- @input orders\nFROM {{ orders }}")
    assert "edited since run 1" in trace(box, "sums", "true")["main/orders"].why
    box.file("orders.csv", "id,k,n\n9,9,9\n")
    box.succeed("+clean")
    assert "no longer kept" in trace(box, "sums", "true")["main/clean"].why
    assert "another run's clean" in trace(box, "clean", "true", is_upward=False)["main/sums"].why


@pytest.mark.parametrize("where", ["nothing = 1", "k", "k = 99", "k IN (FROM 'orders.csv')", "true); DROP TABLE x; --"])
def test_a_bad_condition_is_refused(box, shop, where):
    box.succeed()
    with pytest.raises((BadRequest, NodeError)):
        trace(box, "sums", where)


def test_the_command_gives_rows_or_a_columns_lineage(box, shop):
    box.succeed()
    assert '{"id":3,"k":8,"n":30}' in box.command("trace", "main", "sums", "--where", "k = 8").stdout
    assert "← orders: n" in box.command("trace", "main", "sums", "--column", "total").stdout
    assert "Did you mean 'total'" in box.command("trace", "main", "sums", "--column", "totl").stderr


def test_forward_a_row_reaches_only_its_own_day(box):
    box.add("c", template="read_file", params={"path": "c.csv"})
    sql = "-- @input c\nSELECT {{ run_date }} AS day, plan, count(*) AS n FROM {{ c }} GROUP BY ALL"
    box.add("snap", sql, keep={"mode": "replace", "by": ["day"]})
    for number in (1, 2):
        box.file("c.csv", f"id,plan\n{number},pro\n"), box.succeed(date=date(2026, 1, number))
    found = trace(box, "c", "id = 2", is_upward=False)["main/snap"]
    # The file may have had the same row on other nights.
    assert [row["day"] for row in found.every_row] == ["2026-01-02"] and "other run dates too" in found.why


def traced_by_command(box, *words):
    return json.loads(box.command("trace", "main", *words, "--json").stdout)["nodes"]


def test_a_row_that_stopped_the_run_below_a_kept_table_is_traced_to_its_source(box, kept):
    kept.from_files(mode="upsert", key=["id"])
    box.add("e", "-- @input t\nFROM {{ t }}", checks=[{"kind": "between", "field": "v", "max": 100}])
    kept.night("id,v\n1,1\n")
    kept.deliver("id,v\n2,500\n3,1\n")
    box.run()
    found = traced_by_command(box, "e", "--where", "v > 100", "--run", "2")["main/source"]
    assert (found["exact"], found["samples"]) == (True, [{"id": 2, "v": 500}]) and found["runs"] == [2]


def test_forward_from_an_earlier_night_goes_on_from_todays_table(box, kept):
    kept.from_files(mode="upsert", key=["id"])
    box.add("total", "-- @input t\nSELECT sum(v) AS v FROM {{ t }}")
    kept.night("id,v\n1,1\n"), kept.night("id,v\n2,5\n")
    found = traced_by_command(box, "source", "--where", "id = 1", "--run", "1", "--forward")["main/total"]
    assert (found["exact"], found["samples"]) == (True, [{"v": 6}])


def test_a_closed_version_goes_back_to_the_run_that_opened_it(box, kept):
    kept.from_files(mode="history", key=["id"])
    kept.night("id,v\n1,1\n"), kept.night("id,v\n1,2\n")
    found = traced_by_command(box, "t", "--where", "v = 1")["main/source"]
    assert (found["exact"], found["samples"]) == (True, [{"id": 1, "v": 1}])


@pytest.mark.parametrize("aggregate", ["string_agg(DISTINCT status, ',')", "list(DISTINCT status)"])
@pytest.mark.parametrize("shape", ["{}", "SELECT *, 1 AS one FROM ({})"])
def test_forward_a_row_is_never_said_to_end_at_an_aggregate_that_goes_by_order(box, aggregate, shape):
    box.file("o.csv", "id,k,status\n1,a,paid\n2,a,open\n3,b,paid\n4,b,void\n5,b,open\n")
    box.add("o", template="read_file", params={"path": "o.csv"})
    box.add("agg", "-- @input o\n" + shape.format(f"SELECT k, {aggregate} AS s FROM {{{{ o }}}} GROUP BY 1"))
    box.succeed()
    for id in range(1, 6):
        found = trace(box, "o", f"id = {id}", is_upward=False)["main/agg"]
        assert found.rows == 1 or "another value" in found.why


@pytest.mark.parametrize(("run", "is_open"), [(1, False), (3, True)])
def test_forward_a_row_goes_to_its_own_version_of_a_history(box, run, is_open):
    box.add("c", template="read_file", params={"path": "c.csv"}, keep={"mode": "upsert", "key": ["id"]})
    box.add("dim", "-- @input c\nFROM {{ c }}", keep={"mode": "history", "key": ["id"]})
    for day, status in enumerate(["active", "paused", "active"], 1):
        box.file("c.csv", f"id,status\n1,{status}\n")
        box.succeed(date=date(2026, 12, day))
    (version,) = trace(box, "c", "id = 1", run=run, is_upward=False)["main/dim"].every_row
    assert (version["valid_from"][:10], version["valid_to"] is None) == (f"2026-12-0{run}", is_open)


def test_a_row_that_is_not_there_may_be_in_a_stopped_run(box, shop):
    box.add("sums", checks=[{"kind": "between", "field": "total", "max": 50}])
    box.succeed()
    box.file("orders.csv", "id,k,n\n1,9,60\n")
    box.run()
    with pytest.raises(BadRequest, match="give --run 2"):
        trace(box, "sums", "k = 9")
    assert ids(trace(box, "sums", "k = 9", run=2)["main/orders"]) == [1]


def test_forward_from_a_kept_table_its_new_rows_and_its_snapshots_are_not_passed_over(box, kept):
    kept.from_files(mode="append")
    box.export("out", "t.result_new", "out/{{ run_date }}.csv")
    sql = "-- @input t\nSELECT {{ run_date }} AS day, sum(n) AS total FROM {{ t }}"
    box.add("snap", sql, keep={"mode": "replace", "by": ["day"]})
    kept.night("id,n\n1,5\n", date=date(2026, 3, 1))
    kept.night("id,n\n2,7\n", date=date(2026, 3, 2))
    found = trace(box, "t", "id = 1", is_upward=False)
    assert "The export out takes its new rows" in found["main/t"].remark and "other run dates" in found["main/snap"].why


def test_a_requeued_row_is_not_said_to_be_of_that_nights_file(box):
    box.add("t", template="read_file", params={"path": {"path": "in/*", "only": "new"}}, keep={"mode": "append"})
    box.add("t", checks=QUARANTINE)
    box.file("in/a.csv", "id,n\n1,500\n2,1\n")
    box.succeed()
    box.add("t", checks=[QUARANTINE[0] | {"max": 1000}])
    assert box.command("run", "main", "--requeue").returncode == 0
    assert trace(box, "t", "id = 1")["main/t"].remark.startswith("Run 2 requeued 1 row")


def test_forward_says_that_a_stopped_or_undone_table_lacks_the_rows(box, kept):
    kept.from_files(mode="upsert", key=["id"], checks=[{"kind": "between", "field": "n", "max": 100}])
    first = kept.night("id,n\n1,5\n")
    kept.night("id,n\n2,7\n")
    assert not trace(box, "source", "id = 2", is_upward=False)["main/t"].remark
    kept.roll_back(first)
    assert "aren't published" in trace(box, "source", "id = 2", is_upward=False)["main/t"].remark
    kept.bad_night("id,n\n3,500\n")
    assert "aren't published" in trace(box, "source", "id = 3", run=3, is_upward=False)["main/t"].remark


def test_forward_says_how_a_row_ended(box, kept):
    kept.from_files(mode="upsert", key=["id"], checks=QUARANTINE)
    kept.night("id,n\n1,5\n2,500\n3,3\n")
    kept.night("id,n\n1,6\n")
    for id, how in ((1, "has since changed"), (2, "quarantined")):
        assert how in trace(box, "source", f"id = {id}", run=1, is_upward=False)["main/t"].remark


@pytest.fixture
def rates(box, kept):
    kept.from_files(mode="upsert", key=["id"])
    box.add("t", "-- @input source\n-- @input fx\nSELECT id, n * rate AS n FROM {{ source }} JOIN {{ fx }} USING (cur)")
    box.file("fx.csv", "cur,rate\nUSD,2\nGBP,3\n")
    box.add("fx", template="read_file", params={"path": "fx.csv"})
    box.add("snap", "-- @input t\nSELECT {{ run_date }} AS d, sum(n) AS total FROM {{ t }}", keep={"mode": "append"})
    kept.night("id,cur,n\n1,GBP,10\n2,USD,10\n", date=date(2026, 3, 1))
    kept.night("id,cur,n\n2,USD,50\n", date=date(2026, 3, 2))


def test_a_lookup_row_is_not_said_to_end_at_a_table_with_earlier_nights(box, rates):
    assert "other runs too" in trace(box, "fx", "cur = 'GBP'", is_upward=False)["main/t"].why
    assert not trace(box, "source", "id = 2", is_upward=False)["main/t"].why
    done = box.command("trace", "main", "fx", "--where", "cur = 'GBP'", "--forward", "--run", 1, "--json")
    assert json.loads(done.stdout)["nodes"]["main/t"]["samples"] == [{"id": 1, "n": 30}]


def test_a_replaced_row_may_still_count_in_a_snapshot(box, rates):
    assert "while t had them" in trace(box, "source", "id = 2", run=1, is_upward=False)["main/snap"].why


def test_a_lookup_row_that_pairs_with_nothing_tonight_may_be_in_a_table_further_down(box, kept, rates):
    box.add("joined", "-- @input source\n-- @input fx\nFROM {{ source }} JOIN {{ fx }} USING (cur)")
    box.add("log", "-- @input joined\nFROM {{ joined }}", keep={"mode": "append"})
    take(box, box.run(date=date(2026, 3, 2)), "log", "accept")
    kept.night("id,cur,n\n3,GBP,1\n", date=date(2026, 3, 3))
    kept.night("id,cur,n\n4,USD,1\n", date=date(2026, 3, 4))
    found = trace(box, "fx", "cur = 'GBP'", is_upward=False)
    assert not found["main/joined"].rows and "other runs" in found["main/log"].why


def test_a_row_is_not_said_to_be_of_the_file_that_the_source_reads_today(box):
    for name, id in (("eu", 1), ("us", 2)):
        box.file(f"{name}.csv", f"id\n{id}\n")
        box.add("a", template="read_file", params={"path": f"{name}.csv"}, keep={"mode": "upsert", "key": ["id"]})
        box.succeed()
    assert "us.csv" in trace(box, "a", "id = 2")["main/a"].remark
    assert "`history --run 1` shows" in trace(box, "a", "id = 1")["main/a"].remark
    assert "eu.csv" in box.command("history", "--run", 1).stdout


@pytest.mark.parametrize(
    "sql, keep",
    [
        ("FROM {{ source }}", {"mode": "upsert"}),
        ("FROM {{ source }}", {"mode": "history"}),
        ("SELECT id, min(n) AS n FROM {{ source }} GROUP BY id", {"mode": "upsert", "only_new": True}),
    ],
)
def test_days_that_one_run_took_in_turn_are_not_traced_as_one_batch(box, kept, sql, keep):
    kept.from_files(sql, key=["id"], **keep)
    kept.deliver("id,n\n1,9\n", "2026-03-01")
    kept.night("id,n\n1,8\n2,3\n", "2026-03-02")
    assert "several batches in turn" in trace(box, "source", "n = 9", is_upward=False)["main/t"].why
    above = trace(box, "t", "n = 8")["main/source"]
    assert (above.every_row, bool(above.why)) == (([], True) if "min" in sql else ([{"id": 1, "n": 8}], False))


def test_an_export_that_came_later_is_not_named(box, kept):
    kept.from_files(mode="upsert", key=["id"])
    kept.night("id,n\n1,9\n"), kept.night("id,n\n1,8\n")
    box.export("out", "t.result_new", "out/{{ run_date }}.csv")
    box.run()
    assert not trace(box, "source", "n = 9", run=1, is_upward=False)["main/t.result_new"].remark


def test_a_table_that_has_yet_to_get_the_rows_has_not_dropped_them(box, kept):
    kept.from_files(mode="upsert", key=["id"])
    kept.night("id,n\n1,9\n")
    kept.deliver("id,n\n2,8\n")
    box.succeed("source")
    assert trace(box, "source", "id = 2", is_upward=False)["main/t"].why == "t has yet to get the rows of run 2"
