import asyncio
from itertools import pairwise

import pytest

from querylane_tui.core.run import graph
from querylane_tui.core.run.control import Control
from querylane_tui.core.run.events import NodeFinished, NodeStarted, RunPaused
from querylane_tui.store.errors import AlreadyRunning
from tests.sandbox import NEVER_ENDS, column, outcomes

STOP = [{"kind": "min_rows", "rows": 9}]


def chain(box, *names):
    box.add(names[0], "SELECT 1 AS x")
    for parent, name in pairwise(names):
        box.add(name, "-- @input up\nSELECT x + 1 AS x FROM {{ up }}", inputs={"up": parent})


def test_events_come_in_order_and_after_history_has_them(box):
    chain(box, "a", "b")
    seen = []

    def listen(event):
        seen.append((type(event).__name__, getattr(event, "node", None)))
        if isinstance(event, NodeFinished):
            assert box.states()[event.node].state == "valid"

    box.succeed(listener=listen)
    assert seen == [
        ("RunStarted", None),
        ("NodeStarted", "a"),
        ("NodeFinished", "a"),
        ("NodeStarted", "b"),
        ("NodeFinished", "b"),
        ("RunFinished", None),
    ]


def test_independent_nodes_run_side_by_side(box):
    box.add("slow", NEVER_ENDS)
    box.add("quick", "SELECT 1")
    control = Control()
    run = box.run(control=control, listener=lambda event: isinstance(event, NodeFinished) and control.cancel())
    assert (run.status, outcomes(run)) == ("cancelled", {"slow": "cancelled", "quick": "success"})


def test_an_error_blocks_descendants_but_a_stop_check_starts_nothing_more(box, monkeypatch):
    monkeypatch.setattr(graph, "PARALLEL_NODES", 1)
    chain(box, "a", "b")
    box.add("other", "SELECT 1 AS x")
    box.export("out", "other", "out.csv")
    box.add("a", "SELECT error('no') AS x")
    assert outcomes(box.run()) == {"a": "failed", "b": "blocked", "other": "success", "out": "skipped"}
    box.add("a", "SELECT 1 AS x", checks=STOP)
    assert outcomes(box.run()) == {"a": "failed", "b": "blocked", "other": "skipped", "out": "skipped"}
    assert not (box.root / "out.csv").exists()


def test_outputs_are_published_together_or_not_at_all(box):
    code = "-- @output a\nSELECT {0} AS x;\n-- @output b\nSELECT if({0} = 2, error('no'), x) AS x FROM {{{{ a }}}}"
    box.add("it", code.format(1))
    box.succeed()
    box.add("it", code.format(2))
    failed = box.run()
    assert box.rows("it", "a") == box.rows("it", "b") == [{"x": 1}]
    assert box.rows("it", "a", run=failed.id) == [{"x": 2}]


def test_no_export_is_written_until_every_exports_gates_pass(box):
    box.add("rows", column(1, 1))
    box.export("first", "rows", "first.csv")
    box.export("second", "rows", "second.csv", checks=[{"kind": "unique", "fields": ["x"]}])
    run = box.run()
    assert outcomes(run) == {"rows": "success", "first": "skipped", "second": "failed"}
    assert not list(box.root.glob("*.csv"))
    assert box.rows("second", run.nodes["second"].checks[0].evidence, run=run.id) == [{"x": 1}, {"x": 1}]


def test_a_failed_write_skips_the_later_ones(box):
    box.add("rows", column(1))
    box.file("wall", "")
    for name in ("a.csv", "wall/b.csv", "c.csv"):
        box.export(name[-5], "rows", name)
    run = box.run()
    assert outcomes(run) == {"rows": "success", "a": "success", "b": "failed", "c": "skipped"}
    assert run.nodes["b"].error == "Can't write wall/b.csv: a file stands where a folder is needed."


@pytest.mark.parametrize(
    "select, expected",
    [(["c"], "c"), (["+c"], "abc"), (["b+"], "bcd"), (["+b+"], "abcd"), (["a", "c"], "abc"), (["a", "a"], "a")],
)
def test_a_selection_takes_in_what_would_be_stale_between_its_nodes(box, select, expected):
    chain(box, *"abcd")
    box.succeed()
    assert "".join(box.succeed(*select).nodes) == expected


def test_a_stale_run_with_nothing_stale_runs_nothing(box):
    chain(box, "a", "b")
    box.succeed()
    assert box.succeed(stale_only=True).nodes == {}


def test_a_debug_run_leaves_published_results_valid_even_when_it_fails(box):
    box.configure(variables={"n": 1})
    box.add(
        "a",
        "-- @param n: number\nFROM range({{ n }})",
        params={"n": {"var": "n"}},
        checks=[{"kind": "max_rows", "rows": 1}],
    )
    box.succeed()
    run = box.run(debug=True, variables={"n": "3"})
    assert (run.status, len(box.rows("a", run=run.id)), box.reasons()) == ("stopped", 3, {"a": "valid"})


def test_a_stepping_run_waits_after_each_node(box):
    chain(box, *"abcd")
    control, pauses = Control(stepping=True), []

    def listen(event):
        if isinstance(event, RunPaused):
            pauses.append((event.after, event.before))
            asyncio.get_running_loop().call_soon(control.step if event.after == "a" else control.resume)

    assert box.succeed(debug=True, control=control, listener=listen).debug
    assert pauses == [("a", "b"), ("b", "c")]


@pytest.mark.parametrize(
    "sql, checks",
    [
        (NEVER_ENDS, []),
        ("SELECT 1;\n-- @message\nSELECT 'info' AS level, '' AS message FROM range(10_000_000_000)", []),
        (column("repeat('a', 90) || '!'"), [{"kind": "matches_pattern", "field": "x", "pattern": "^(?=(a|aa)+$)"}]),
    ],
)
def test_cancelling_ends_any_work_and_fails_nothing(box, monkeypatch, sql, checks):
    monkeypatch.setattr(graph.GraphRun._wait_for_any, "__defaults__", (float("inf"),))  # the work must really end
    box.add("it", sql, checks=checks)
    box.add("next", "-- @input it\nFROM {{ it }}")
    control = Control()
    run = box.run(
        control=control,
        listener=lambda e: isinstance(e, NodeStarted) and asyncio.get_running_loop().call_later(0.4, control.cancel),
    )
    assert (run.status, outcomes(run)) == ("cancelled", {"it": "cancelled", "next": "skipped"})
    assert box.states()["it"].failure is None
    assert not list(box.store.results.rglob("*.duckdb*"))


def test_a_job_runs_once_at_a_time_in_each_environment(box):
    box.configure(environments={"prod": {}})
    box.add("a", "SELECT 1")
    with box.store.claim("dev", "main"):
        with pytest.raises(AlreadyRunning):
            box.run()
        box.succeed(environment="prod")


def test_every_type_reaches_the_next_node_exactly(box):
    box.add("a", "FROM test_all_types()")
    differing = "(FROM {{ a }} EXCEPT ALL FROM test_all_types())"
    retyped = "(SELECT column_type FROM (DESCRIBE FROM {{ a }}) EXCEPT SELECT column_type FROM (DESCRIBE FROM test_all_types()))"
    assert box.result_of(
        f"-- @input a\nSELECT (SELECT count(*) FROM {differing}) AS rows, (SELECT count(*) FROM {retyped}) AS types"
    ) == [{"rows": 0, "types": 0}]
    assert len(box.rows("a")) == 3  # and each can be written as strict JSON
