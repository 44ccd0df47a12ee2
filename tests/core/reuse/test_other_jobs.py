"""A run from another environment reads other jobs' rows as the project's files now give them."""

import json
from datetime import date

import pytest

from querylane_tui.core.problems import InvalidProject


@pytest.fixture
def board(box):
    box.configure(environments={"prod": {}})
    box.file("a.csv", "v\n10\n")
    box.add("a", template="read_file", params={"path": "a.csv"})
    scale(box, 1)
    board = box.other("board")
    board.add("kpi", "-- @input t\nFROM {{ t }}", inputs={"t": "main/t"})
    box.succeed(environment="prod")
    return board


def scale(box, factor):
    box.add("t", f"-- @input a\nSELECT sum(v) * {factor} AS v FROM {{{{ a }}}}")


def kpi(board):
    board.succeed(lender="prod")
    return board.rows("kpi")[0]["v"]


def test_a_tried_edit_counts_until_it_is_taken_back(box, board):
    scale(box, 2), box.succeed(lender="prod")
    assert kpi(board) == 20
    scale(box, 1)
    assert kpi(board) == 10


@pytest.mark.parametrize("since", ["nothing was tried", "another edit", "another night"])
def test_an_edit_must_be_tried_on_the_latest_rows(box, board, since):
    if since != "nothing was tried":
        scale(box, 3 if since == "another edit" else 2), box.succeed(lender="prod")
    if since == "another night":
        scale(box, 1), box.succeed(environment="prod")
    scale(box, 2)
    with pytest.raises(InvalidProject, match=r"Run \+board with --from prod"):
        board.run(lender="prod")
    assert box.command("run", "+board", "--from", "prod").returncode == 0
    assert board.rows("kpi") == [{"v": 20}]


def test_an_edit_below_a_kept_table_reaches_the_next_job(box, board):
    box.add("a", keep={"mode": "upsert", "key": ["v"]})
    box.succeed(environment="prod")
    scale(box, 2), box.succeed(lender="prod")
    assert kpi(board) == 20


def test_a_job_reads_what_the_one_above_has_just_made_with_this_environments_variables(box, board):
    box.configure(variables={"k": 1}, environments={"prod": {"variables": {"k": 2}}})
    scale(box, "{{ var.k }}"), box.succeed(environment="prod")
    assert kpi(board) == 20
    box.succeed(lender="prod")
    assert kpi(board) == 10


@pytest.mark.parametrize("has_a_node_between", [False, True])
def test_a_snapshot_that_is_a_night_behind_is_not_said_to_change_its_last_day(box, has_a_node_between):
    box.add("a", template="read_file", params={"path": "a.csv"})
    below = box.other("below")
    below.add("rows", "-- @input a\nFROM {{ a }}", inputs={"a": "main/a"})
    snapshot = "-- @input a\nSELECT {{ run_date }} AS day, sum(v) AS total FROM {{ a }}"
    inputs = {"a": "rows" if has_a_node_between else "main/a"}
    below.add("daily", snapshot, inputs=inputs, keep={"mode": "replace", "by": ["day"]})
    box.file("a.csv", "v\n1\n")
    box.succeed(date=date(2026, 1, 1)), below.succeed(date=date(2026, 1, 1))
    box.file("a.csv", "v\n1\n2\n")
    box.succeed(date=date(2026, 1, 2))
    below.add("rows", "-- @input a\nSELECT v FROM {{ a }}")
    below.add("daily", snapshot.replace("sum(v)", "sum(v + 0)"))
    nodes = json.loads(box.command("review", "--json").stdout)["nodes"]
    assert not any(nodes["below/daily"]["rows"].values())
    assert "rows of 2026-01-02, which isn't its last day" in nodes["below/daily"]["reach"]
    assert "more than the edit may show" in nodes["below/rows"]["reach"]


@pytest.mark.parametrize("value, is_refused", [("v * 2", True), ("v * 1", False)])
def test_an_edit_to_another_jobs_kept_table_is_not_passed_over(box, board, value, is_refused):
    box.add("k", "-- @input a\nSELECT 1 AS id, v FROM {{ a }}", keep={"mode": "upsert", "key": ["id"]})
    board.add("kpi", inputs={"t": "main/k"})
    box.succeed(environment="prod")
    box.add("k", f"-- @input a\nSELECT 1 AS id, {value} AS v FROM {{{{ a }}}}")
    assert "Run +board with --from prod" in box.command("run", "board", "--from", "prod").stderr
    done = box.command("run", "+board", "--from", "prod")
    assert (done.returncode != 0, "An edit changes the kept table main/k" in done.stderr) == (is_refused, is_refused)


@pytest.mark.parametrize("nights, changed", [(1, 1), (2, 0)])
def test_a_follower_is_compared_only_on_the_rows_that_it_read(box, kept, nights, changed):
    kept.from_files(mode="append")
    below = box.other("below")
    below.add("new", "-- @input t\nSELECT id, v FROM {{ t }}", inputs={"t": "main/t.result_new"})
    kept.night("id,v\n0,1\n"), below.succeed()
    for id in range(1, nights + 1):
        kept.night(f"id,v\n{id},1\n")
    below.succeed()
    below.add("new", "-- @input t\nSELECT id, v * 2 AS v FROM {{ t }}")
    node = json.loads(box.command("review", "--json").stdout)["nodes"]["below/new"]
    assert node["rows"] == {"added": 0, "removed": 0, "changed": changed}
    assert ("no rows are compared" in node["reach"]) == (not changed)
