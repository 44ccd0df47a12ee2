"""What the readers of a table's new rows end up with, when it is corrected after a rollback."""

from datetime import date

import pytest

from tests.choices import offered
from tests.databases import Database

FIRST, SECOND = date(2026, 1, 1), date(2026, 1, 2)


@pytest.fixture
def db(box):
    return Database(box, {"type": "sqlite", "path": "db.sqlite"})


def export(box, name, **mode):
    table = {"connection": "db", "name": name, **mode}
    box.add(name, template="write_table", inputs={"source": "t.result_new"}, params={"table": table})


def day(box, when, *rows, **keep):
    listed = ", ".join(map(str, rows))
    box.add("t", f"SELECT *, {{{{ run_date }}}} AS day FROM (VALUES {listed}) AS v(id, v)", keep=keep)
    return box.run(date=when)


def filed(box, when):
    return [line.rpartition(",")[0] for line in (box.root / f"out/{when}.csv").read_text().splitlines()[1:]]


def test_rows_that_the_old_code_left_out_reach_an_append_once_through_two_rollbacks(box, kept, db):
    kept.from_files("FROM {{ source }} WHERE v < 100", mode="append")
    export(box, "log")
    box.export("file", "t.result_new", "out/{{ run_date }}.csv")
    first = kept.night("id,v\n1,1\n", date=FIRST)
    kept.night("id,v\n2,2\n2,2\n3,300\n4,4000\n", date=SECOND)
    for limit, ids in ((1000, [1, 2, 2, 3]), (1000, [1, 2, 2, 3]), (10000, [1, 2, 2, 3, 4])):
        kept.roll_back(first)
        box.add("t", f"-- @input source\nFROM {{{{ source }}}} WHERE v < {limit}")
        box.succeed()
        assert db("SELECT id FROM log") == [(id,) for id in ids]
        assert filed(box, SECOND) == [str(id) for id in ids[1:]]


def test_a_corrected_day_replaces_its_file_and_asks_before_it_is_appended(box, kept, db):
    export(box, "log")
    box.export("file", "t.result_new", "out/{{ run_date }}.csv")
    first = day(box, FIRST, (1, 1), mode="append")
    day(box, SECOND, (21, 1), (22, 2), mode="append")
    kept.roll_back(first)
    run = day(box, SECOND, (21, 1), (22, 200), (23, 3), mode="append")
    assert "Adds the 2 rows that it hasn't had" in offered(run, "log")["add"].effect
    db("DELETE FROM log WHERE id = 22")
    box.succeed("log", again=True)
    box.succeed("file")
    assert db("SELECT id, v FROM log") == [(1, 1), (21, 1), (22, 200), (23, 3)]
    assert filed(box, SECOND) == ["21,1", "22,200", "23,3"]


def test_an_upsert_gets_back_the_value_that_the_bad_day_overwrote(box, kept, db):
    keep = {"mode": "upsert", "key": ["id"]}
    export(box, "mirror", **keep)
    box.export("file", "t.result_new", "out/{{ run_date }}.csv")
    first = day(box, FIRST, (1, 1), **keep)
    day(box, SECOND, (1, 999), (2, 2), **keep)
    kept.roll_back(first)
    assert day(box, SECOND, (2, 5), (3, 3), **keep).status == "success"
    assert db("SELECT id, v FROM mirror ORDER BY id") == [(1, 1), (2, 5), (3, 3)]
    assert filed(box, SECOND) == ["2,5", "3,3"]


def test_a_replace_gets_back_a_whole_group_and_loses_an_emptied_day(box, kept, db):
    keep = {"mode": "replace", "by": ["day"]}
    export(box, "mirror", only_new=True, **keep)
    first = day(box, FIRST, (1, 1), (2, 2), **keep)
    day(box, FIRST, (1, 1), (2, 999), **keep)
    kept.roll_back(first)
    day(box, SECOND, (3, 3), **keep)
    assert db("SELECT id, v FROM mirror ORDER BY id") == [(1, 1), (2, 2), (3, 3)]
    box.add("t", "SELECT 1 AS id, 1 AS v, {{ run_date }} AS day WHERE false")
    box.succeed(date=SECOND)
    assert db("SELECT id, v FROM mirror ORDER BY id") == [(1, 1), (2, 2)]


def test_tables_below_get_each_night_on_its_own_and_with_its_own_time(box, kept):
    kept.from_files(mode="upsert", key=["id"])
    for name, keep in (("log", {"mode": "append"}), ("changes", {"mode": "history", "key": ["id"]})):
        box.add(name, "-- @input rows\nFROM {{ rows }}", inputs={"rows": "t.result_new"}, keep=keep)
    first = kept.night("id,v\n2,20\n")
    kept.night("id,v\n2,21\n3,1\n")
    kept.night("id,v\n2,22.5\n")
    before = kept.table("log"), sorted(kept.table("changes"), key=str)
    kept.roll_back(first)
    box.succeed()
    assert (kept.table("log"), sorted(kept.table("changes"), key=str)) == before
    assert (3, 1) in kept.table("t", "result_new")


def test_a_stop_in_one_table_leaves_those_beside_it_as_they_were(box, kept):
    kept.from_files(mode="append")
    checks = [{"kind": "between", "field": "id", "min": 0}]
    box.add("u", "-- @input source\nFROM {{ source }}", keep={"mode": "append"}, checks=checks)
    kept.night("id\n1\n")
    kept.deliver("id\n-5\n", "bad")
    assert (box.run().status, kept.table()) == ("stopped", [(1,)])
    kept.night("id\n5\n", "bad")
    assert kept.table() == kept.table("u") == [(1,), (5,)]


def test_no_day_is_emptied_by_a_column_that_does_not_follow_the_run_date(box, kept):
    box.add(
        "t", "SELECT DATE '2026-01-02' AS day WHERE {{ run_date }} IS NOT NULL", keep={"mode": "replace", "by": ["day"]}
    )
    for number in (2, 1):
        box.succeed(date=date(2026, 1, number))
    box.add("t", "SELECT {{ run_date }} AS day WHERE false")
    for number in (1, 2):
        box.succeed(date=date(2026, 1, number))
    assert kept.table() == [("2026-01-02",)]
