"""After a backfill, a rollback or a failed night, the published rows aren't those of one ordinary run."""

import json
from datetime import date

import pytest

SNAPSHOT = "-- @input people\nSELECT {{ run_date }} AS day, count(*) AS n FROM {{ people }}"


def day(number):
    return date(2026, 3, number)


def review(box):
    done = box.command("review", "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


@pytest.fixture
def nights(box):
    box.add("raw", template="read_file", params={"path": "in/{{ run_date }}.csv"})
    box.add("people", "-- @input raw\nFROM {{ raw }}", keep={"mode": "history", "key": ["id"]})
    box.add("daily", SNAPSHOT, keep={"mode": "replace", "by": ["day"]})
    runs = []
    for number, country in enumerate(("fr", "be", "nl"), 1):
        box.file(f"in/{day(number)}.csv", f"id,country\n1,{country}\n")
        runs.append(box.succeed(date=day(number)))
    return runs


@pytest.mark.parametrize("selected", [(), ("raw",)])
def test_an_earlier_days_rows_are_not_put_over_a_history(box, nights, selected):
    box.succeed(*selected, date=day(1), again=True)
    box.add("people", "-- @input raw\nSELECT id, trim(country) AS country FROM {{ raw }}")
    nodes = review(box)["nodes"]
    assert list(nodes) == ["main/people"] and not any(nodes["main/people"]["rows"].values())
    assert "rows of 2026-03-01, which isn't its last day" in nodes["main/people"]["reach"]


def test_a_day_that_was_run_again_is_no_edit(box, nights):
    box.succeed("raw", date=day(2), again=True)
    found = review(box)
    assert not found["nodes"] and "main/raw" in found["behind"]


def test_a_rollback_is_no_edit(box, kept, nights):
    kept.roll_back(nights[1])
    assert not review(box)["nodes"]


def test_a_removed_kept_table_is_said_to_stay(box, shop, nights):
    shop.remove("daily")
    node = review(box)["nodes"]["main/daily"]
    assert not any(node["rows"].values()) and "drop daily" in node["reach"]


def test_the_files_of_a_failed_night_are_tried_in_turn(box, kept):
    kept.from_files(mode="upsert", key=["id"])
    kept.night("id,v\n1,1\n", "2026-03-01")
    kept.deliver("id,v\n2,1\n", "2026-03-02"), kept.deliver("id,v\n2,2\n", "2026-03-03")
    box.add("t", "-- @input source\nSELECT id, error('broken') AS v FROM {{ source }}")
    assert box.run().status == "failed"
    box.add("t", "-- @input source\nSELECT id, v * 2 AS v FROM {{ source }}")
    assert review(box)["nodes"]["main/t"]["rows"]["added"] == 1


def test_an_edit_that_was_run_for_an_earlier_day_is_still_one(box, nights):
    box.add("daily", SNAPSHOT.replace("count(*)", "2 * count(*)"))
    box.succeed("daily", date=day(1), again=True)
    assert review(box)["nodes"]["main/daily"]["edit"] == "Its code changed"


def test_pending_rows_are_named(box, kept):
    kept.from_files(mode="append")
    first = kept.night("id\n1\n")
    kept.night("id\n2\n")
    kept.roll_back(first)
    assert "writes or asks about: main/t." in box.command("review").stdout


def test_rows_that_wait_at_the_source_are_no_doing_of_an_edit(box, shop):
    box.add("orders", keep={"mode": "upsert", "key": ["id"]})
    shop.add(1), box.succeed()
    shop.add(2, at="2026-01-02 10:00:00")
    shop.source("SELECT id, amount + 1 AS amount, updated_at FROM orders WHERE updated_at > {{ since }}")
    assert review(box)["nodes"]["main/orders"]["rows"] == {"added": 0, "removed": 0, "changed": 1}


def test_a_job_below_a_failing_export_is_blocked(box, shop):
    box.add("a", "SELECT 1 AS id")
    shop.load(source="a", mode="sync", key=["id"])
    below = box.other("below")
    below.add("b", "-- @input a\nFROM {{ a }}", inputs={"a": "main/a"})
    box.succeed(), below.succeed()
    box.add("a", "SELECT NULL::INT AS id")
    assert json.loads(box.command("review", "--json").stdout)["nodes"]["below/b"]["status"] == "blocked"


def test_a_variable_below_a_whole_kept_table_passes_no_row(box, kept):
    box.configure(variables={"least": 0})
    kept.from_files(mode="append")
    box.add("big", "-- @input t\nFROM {{ t }} WHERE id > {{ var.least }}")
    kept.night("id\n1\n")
    kept.night("id\n2\n", variables={"least": "1"})
    kept.night("id\n3\n")
    assert len(box.rows("big")) == 3


def changes_no_row(box):
    return not any(count for node in review(box)["nodes"].values() for count in node["rows"].values())


def test_after_a_quiet_night_a_table_is_not_said_to_lose_its_last_rows(box, shop):
    box.add("t", "-- @input orders\nFROM {{ orders }}", keep={"mode": "upsert", "key": ["id"]})
    shop.add(1, 2), box.succeed(), box.succeed()
    box.add("t", "-- @input orders\nFROM {{ orders }} WHERE true")
    assert changes_no_row(box) and "nothing to compare with" in review(box)["nodes"]["main/t"]["reach"]


def test_the_rows_of_a_stopped_reset_are_no_batch_and_its_advice_resets(box, kept):
    box.configure(environments={"qa": {}})
    kept.from_files("SELECT id, v FROM {{ source }}", mode="append")
    box.add("s", "-- @input t\nFROM {{ t }}", checks=[{"kind": "same_columns"}])
    kept.night("id,v\n1,1\n"), kept.night("id,v\n2,2\n")
    box.add("t", "-- @input source\nSELECT id, v + 1 AS v, 0 AS w FROM {{ source }}")
    stopped = box.command("run", "main", "-s", "t+", "--reset")
    assert box.command("run", "main", "--env", "qa", "--from", "dev", "--accept").returncode == 0
    assert len(box.rows("s", environment="qa")) == 2
    advice = stopped.stdout.partition("If the change is right: querylane-tui ")[2].splitlines()[0]
    assert box.command(*advice.split()).returncode == 0
    assert kept.table() == [(1, 2, 0), (2, 3, 0)]


def test_after_a_rollback_no_row_is_compared_with_another_nights(box, kept):
    kept.from_files(mode="append")
    box.add("s", "-- @input t\nFROM {{ t }}")
    first = kept.night("id,v\n1,1\n")
    box.add("t", "-- @input source\nSELECT id, abs(v) AS v FROM {{ source }}")
    kept.night("id,v\n2,-2\n")
    kept.roll_back(first)
    box.add("t", "-- @input source\nSELECT id, abs(v) * 10 AS v FROM {{ source }}")
    assert changes_no_row(box)
