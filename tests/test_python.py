"""The Python interface."""

import gc
import os
import signal
import threading
from datetime import date
from decimal import Decimal

import pytest

import querylane_tui
from querylane_tui.api import BadRequest, NodeError, StaleResult
from tests.sandbox import NEVER_ENDS, until


async def test_a_job_is_run_and_read_inside_an_event_loop(box):
    box.add("a", "-- @param n: number\nSELECT {{ n }} AS n, {{ run_date }} AS day", params={"n": {"var": "n"}})
    box.add("b", "-- @output x\nSELECT 1.50 AS n;\n-- @output y\nSELECT 2 AS n")
    with querylane_tui.open(box.root / "jobs") as project:
        run = project.run("main", variables={"n": 1.5}, date=date(2026, 1, 2))
        assert (run.status, run.nodes["a"].outputs["result"].rows) == ("success", 1)
        with pytest.warns(StaleResult):
            joined = project.table("main", "a").join(project.table("main", "b.x"), "n")
        assert joined.fetchall() == [(Decimal("1.5"), date(2026, 1, 2))]
        assert project.sql("SELECT n FROM main.b_y").fetchall() == [(2,)]


def test_a_relation_keeps_its_rows_while_its_job_runs_again(box, kept):
    kept.from_files(mode="upsert", key=["id"])
    kept.night("id,v\n1,a\n2,a\n")
    kept.night("id,v\n1,b\n")
    relations = [
        querylane_tui.open(box.root).table("main", "t"),
        querylane_tui.open(box.root).sql("FROM main.t ORDER BY v"),
    ]
    source = querylane_tui.open(box.root).table("main", "source")
    gc.collect()
    for night in range(10):
        kept.night(f"id,v\n1,{night}x\n2,{night}x\n")
    assert [each.fetchall() for each in relations] == [[(2, "a"), (1, "b")]] * 2
    assert source.fetchall() == [(1, "b")]


def test_mistakes_raise_and_a_failed_run_is_returned(box):
    box.add("a", "SELECT error('no')")
    project = querylane_tui.open(box.root)
    assert project.run("main", "a").status == "failed"
    with pytest.raises(NodeError, match="no published rows"):
        project.table("main", "a")
    with pytest.raises(NodeError, match="Only a query"):
        project.sql("DROP TABLE main.a")
    with pytest.raises(BadRequest, match="Unknown environment"):
        querylane_tui.open(box.root, env="nope")


def test_an_interrupt_cancels_the_run(box):
    box.add("a", NEVER_ENDS)

    def interrupt():
        until(lambda: list(box.store.results.rglob("*.duckdb")))
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        querylane_tui.open(box.root).run("main")
    assert box.store.history.runs()[0].status == "cancelled"


def test_a_date_can_be_text_and_a_folder_must_exist(box):
    box.add("a", "SELECT {{ run_date }} AS day")
    with querylane_tui.open(box.root) as project:
        assert str(project.run("main", date="2026-01-02").run_date) == "2026-01-02"
        with pytest.raises(BadRequest, match="Expected a date"):
            project.run("main", date="soon")
    with pytest.raises(BadRequest, match="no folder"):
        querylane_tui.open(box.root / "typo")
