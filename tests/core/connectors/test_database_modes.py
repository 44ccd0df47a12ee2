"""`replace` with `by`, and `history`, on every database."""

import random
from collections import Counter
from datetime import date

import pytest

from tests.kept_model import MODES, Model, as_values, random_rows


@pytest.mark.parametrize("mode", ["replace", "history", "history with deletes"])
def test_nights_agree_with_the_model(db, mode):
    chance = random.Random(mode)
    nights = []
    for _ in range(6):
        rows = random_rows(chance)
        assert db.write(as_values(rows), **MODES[mode]).error is None
        nights.append((None, rows))
    listed = "id, part, v" if mode == "replace" else "id, part, v, valid_to IS NULL"
    assert Counter(db(f"SELECT {listed} FROM t")) == Model(mode, nights).counted()


@pytest.mark.zones
def test_history_compares_every_type_and_leaves_no_gap(db):
    row = "SELECT 1 AS id, {} AS n, DATE '2026-01-02' AS day, [1, 2] AS list, {{a: 'x'}} AS nest, true AS flag, 0.1::DOUBLE AS f"
    for n in ("1.5", "1.50", "2.25", "2.25"):
        assert db.write(row.format(n), mode="history", key=["id"]).error is None
    assert db("SELECT count(*) FROM t") == [(2,)]
    assert db("SELECT count(*) FROM t AS a JOIN t AS b ON a.valid_to = b.valid_from") == [(1,)]


def test_history_refuses_bad_keys_its_own_columns_and_days_out_of_order(box, db):
    history = {"mode": "history", "key": ["id"]}
    assert "null in a row" in db.write("SELECT NULL::INT AS id", **history).error
    assert "adds the column valid_to" in db.write("SELECT 1 AS id, 2 AS valid_to", **history).error
    assert db.write("SELECT 1 AS id, 1 AS v", **history).error is None
    box.add("rows", "SELECT 1 AS id, 2 AS v")
    assert "days must come in order" in box.succeed(date=date(2026, 1, 1)).nodes["load"].messages[0].message
    box.replace_state()
    assert "Days must come in order" in box.run(date=date(2026, 1, 1)).nodes["load"].error
    assert db("SELECT v FROM t WHERE valid_to IS NULL") == [(1,)]


def test_a_day_without_rows_empties_that_day(box, db):
    db.write("SELECT {{ run_date }} - 1 AS day, 1 AS n", mode="replace", by=["day"])
    for day in (2, 3):
        box.succeed(date=date(2026, 1, day))
    box.add("rows", "SELECT {{ run_date }} - 1 AS day, 1 AS n WHERE false")
    box.succeed(date=date(2026, 1, 3))
    assert [str(day) for (day,) in db("SELECT day FROM t ORDER BY day")][:-1] == ["2026-01-01"]


def test_replacing_a_group_does_not_cascade(server):
    server(
        "CREATE TABLE t (id INT PRIMARY KEY, part INT)",
        "CREATE TABLE child (id INT, FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE)",
        "INSERT INTO t VALUES (1, 1), (2, 2)",
        "INSERT INTO child VALUES (1)",
    )
    assert server.write("SELECT 3 AS id, 2 AS part", mode="replace", by=["part"]).error is None
    assert "which the new rows replace" in server.write("SELECT 1 AS id, 1 AS part", mode="replace", by=["part"]).error
    assert (server("SELECT id FROM t ORDER BY id"), server("SELECT * FROM child")) == ([(1,), (3,)], [(1,)])


def test_replacing_groups_is_refused_below_an_incremental_source(box, shop):
    shop.load(mode="replace", by=["id"])
    complaint = "would drop the earlier ones with the same id"
    assert complaint in box.problems()[0]


@pytest.mark.parametrize("mode", ["upsert", "history"])
def test_sqlite_matches_times_whatever_zone_they_were_written_in(box, sqlite, mode):
    rows = "SELECT TIMESTAMPTZ '2026-01-01 10:00:00.25+00' AS moment, 1 AS n"
    for zone in ("Asia/Tokyo", "Europe/Oslo"):
        box.job_settings = {"schedule": {"cron": "0 6 * * *", "timezone": zone}}
        assert sqlite.write(rows, mode=mode, key=["moment"]).error is None
        assert sqlite("SELECT moment FROM t") == [("2026-01-01 10:00:00.25+00:00",)]
        sqlite("UPDATE t SET moment = '2026-01-01 19:00:00.25+09:00'")


def test_sqlite_knows_the_newer_row_when_the_clocks_go_back(box, sqlite):
    box.job_settings = {"schedule": {"cron": "0 6 * * *", "timezone": "America/Los_Angeles"}}
    for n, moment in enumerate(["01:40:00-07", "01:10:00-08"]):
        sqlite.write(
            f"SELECT 1 AS id, {n} AS n, TIMESTAMPTZ '2026-11-01 {moment}' AS t", mode="upsert", key=["id"], newest="t"
        )
    assert sqlite("SELECT n FROM t") == [(1,)]
