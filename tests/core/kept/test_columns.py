"""A kept table's columns and types, from night to night."""

from datetime import date, datetime
from decimal import Decimal

import pytest


@pytest.mark.parametrize(
    "first, second, type, values",
    [
        ("2.50", "3", "DECIMAL(18,2)", [Decimal("2.50"), Decimal("3.00")]),
        ("007", "12", "VARCHAR", ["007", "12"]),
        ("ab", "2026-01-02", "VARCHAR", ["ab", "2026-01-02"]),
        ("3", "2.5", "DECIMAL(18,1)", [Decimal("3.0"), Decimal("2.5")]),
        ("2.5", "2.125", "DECIMAL(18,3)", [Decimal("2.500"), Decimal("2.125")]),
        ("1", "9" * 30, "HUGEINT", [1, int("9" * 30)]),
        ("2026-01-02", "2026-01-02 10:00", "TIMESTAMP", ["2026-01-02T00:00:00", "2026-01-02T10:00:00"]),
        ("", "5", "BIGINT", [None, 5]),
        ("5", "", "BIGINT", [5, None]),
    ],
)
def test_values_take_the_kept_type_or_widen_it(kept, first, second, type, values):
    kept.from_files(mode="append")
    kept.night(f"id,x\n1,{first}\n")
    kept.night(f"id,X\n2,{second}\n")
    assert (kept.types()["x"], [x for _, x in kept.table()]) == (type, values)


@pytest.mark.parametrize(
    "first, second",
    [("5", "n/a"), ("5", "007"), ("2026-01-02", "soon"), ("9007199254740993", "1e-07")],
)
def test_a_value_that_does_not_fit_fails_and_leaves_the_table(kept, first, second):
    kept.from_files(mode="append")
    kept.night(f"id,x\n1,{first}\n")
    before = kept.table()
    assert "can't hold unchanged" in kept.bad_night(f"id,x\n2,{second}\n")
    assert kept.table() == before


@pytest.mark.zones
def test_a_new_column_is_null_in_older_rows_and_a_lost_one_fails(kept):
    kept.from_files(mode="history", key=["id"])
    first = kept.night("id,a\n1,x\n2,y\n")
    kept.night("b,id,a\n,1,x\nz,2,y\n")
    assert list(kept.types()) == ["id", "a", "b", "valid_from", "valid_to"]
    assert [(*row[:3], row[4] is None) for row in kept.table()] == [
        (1, "x", None, True),
        (2, "y", None, False),
        (2, "y", "z", True),
    ]
    assert "lack the column a" in kept.bad_night("id,b\n3,z\n")
    assert len(kept.table(run=first.id)[0]) == 4


def test_json_keys_come_and_go_at_any_depth(kept):
    kept.from_files(suffix="jsonl", mode="upsert", key=["id"])
    kept.night('{"id": 1, "note": "a", "at": {"x": 1}, "tags": [{"k": 1}]}')
    kept.night('{"id": 2, "at": {"y": "b", "x": 2.5}, "tags": [{"v": true}]}')
    kept.night('{"id": 3, "at": {"y": "c"}, "tags": []}')
    assert kept.table() == [
        (1, "a", {"x": 1, "y": None}, [{"k": 1, "v": None}]),
        (2, None, {"x": Decimal("2.5"), "y": "b"}, [{"k": None, "v": True}]),
        (3, None, {"x": None, "y": "c"}, []),
    ]
    assert "can't hold unchanged" in kept.bad_night('{"id": 4, "at": {"x": "text"}}')


def test_awkward_names_and_types_survive_merging(box, kept):
    columns = """{{ run_date }} AS rowid, 'x' AS "a ""b", MAP {'k': [1]} AS t, INTERVAL 3 DAY AS n, 'nan'::DOUBLE AS place, 1 AS segment"""
    box.add("t", f"SELECT {columns}", keep={"mode": "upsert", "key": ["rowid"]})
    for day in [*range(1, 13), 3]:
        run = box.succeed(date=date(2026, 1, day))
    assert run.nodes["t"].kept.summary == "nothing new"
    assert [row[0] for row in kept.table()] == [f"2026-01-{day:02}" for day in range(1, 13)]
    assert len({str(row[1:]) for row in kept.table()}) == 1


@pytest.mark.parametrize("rows, complaint", [("1,a\n1,b", "is 1 in more than one row"), (",a\n2,b", "null in a row")])
@pytest.mark.parametrize("mode", ["upsert", "history"])
def test_a_null_or_repeated_key_fails(kept, mode, rows, complaint):
    kept.from_files(mode=mode, key=["id"])
    assert complaint in kept.bad_night(f"id,v\n{rows}\n")
    kept.night("id,v\n7,a\n")
    assert complaint in kept.bad_night(f"id,v\n{rows}\n")


@pytest.mark.zones
def test_history_of_past_days_starts_at_midnight_in_the_schedules_zone(box, kept):
    box.job_settings = {"schedule": {"cron": "0 6 * * *", "timezone": "Pacific/Auckland"}}
    box.add("t", "SELECT 1 AS id, {{ run_date }} AS v", keep={"mode": "history", "key": ["id"]})
    for day in (5, 6):
        box.succeed(date=date(2026, 1, day))
    (_, _, began, ended), (_, _, next_began, _) = kept.table()
    assert datetime.fromisoformat(began) == datetime.fromisoformat("2026-01-05T00:00+13:00")
    assert ended == next_began

    assert "days must come in order" in box.succeed(date=date(2026, 1, 4)).nodes["t"].messages[0].message
    assert len(kept.table()) == 2
