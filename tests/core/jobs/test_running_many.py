"""`run` with several jobs, and the queue that it shares with the daemon."""

import asyncio
import json
import signal
from contextlib import ExitStack
from xml.etree import ElementTree

import pytest

from querylane_tui.core.project.models import ProjectSettings
from querylane_tui.core.run.many.queue import Limits, RunQueue
from tests.sandbox import NEVER_ENDS, column, until

READS = "-- @input source\nSELECT * FROM {{ source }}"
GB = 10**9


@pytest.fixture
def jobs(box):
    jobs = {name: box.other(name) for name in ("z_first", "middle", "last", "apart")}
    jobs["z_first"].add("a", column(1), checks=[{"kind": "unique", "fields": ["x"]}])
    jobs["middle"].add("a", READS, inputs={"source": "z_first/a"})
    jobs["last"].add("a", READS, inputs={"source": "middle/a"})
    jobs["apart"].add("a", column(1))
    return jobs


def ran(box, *arguments):
    done = box.command("run", *arguments, "--json")
    return done.returncode, [run["job"] for run in json.loads(done.stdout)], done.stderr


@pytest.mark.parametrize(
    "words, order",
    [
        (["--all"], ["apart", "z_first", "middle", "last"]),
        (["+last"], ["z_first", "middle", "last"]),
        (["z_first+"], ["z_first", "middle", "last"]),
        (["middle", "apart", "z_first", "middle"], ["z_first", "middle", "apart"]),
    ],
)
def test_jobs_go_in_order_of_need(box, jobs, words, order):
    assert ran(box, *words)[:2] == (0, order)


def test_a_stop_blocks_only_what_needs_it_and_outranks_a_failure(box, jobs):
    jobs["z_first"].add("a", column(1, 1))
    jobs["apart"].add("a", "SELECT error('no')")
    code, order, said = ran(box, "--all", "--junit", "out.xml")
    assert (code, order) == (3, ["apart", "z_first"])
    assert "last is blocked, since z_first didn't succeed" in said
    assert ElementTree.parse(box.root / "out.xml").getroot().get("errors") == "3"


def test_a_broken_job_does_not_stop_the_others(box, jobs):
    box.file("jobs/middle/job.toml", "not toml")
    code, order, said = ran(box, "--all")
    assert (code, order) == (1, ["apart", "z_first"])
    assert "jobs/middle/job.toml:1: " in said
    assert ran(box, "middle", "last")[:2] == (2, [])


def test_a_variable_needs_to_be_used_by_only_one_job(box, jobs):
    jobs["z_first"].add("a", "-- @param n: number\nSELECT {{ n }} AS x", params={"n": {"var": "n"}})
    assert ran(box, "+last", "--var", "n=7")[0] == 0
    assert jobs["last"].rows("a") == [{"x": 7}]
    assert "Unknown variable 'm'" in box.command("run", "+last", "--var", "n=7", "--var", "m=1").stderr


def test_a_backfill_takes_each_day_through_every_job(box, jobs):
    first = jobs["z_first"]
    first.add("a", "SELECT {{ run_date }} AS x")
    first.add("table", READS, inputs={"source": "a"}, keep={"mode": "append"})
    jobs["middle"].add("a", keep={"mode": "append"})
    assert box.command("run", "z_first", "--date", "2026-01-01").returncode == 0
    assert ran(box, "+middle", "--date", "2026-01-01..2026-01-02")[:2] == (0, ["z_first", "middle"] * 2)
    assert ran(box, "+middle", "--date", "2026-01-01..2026-01-02")[:2] == (0, [])
    days = [{"x": "2026-01-01"}, {"x": "2026-01-02"}]
    assert (first.rows("table", "result"), jobs["middle"].rows("a", "result")) == (days, days)


def test_jobs_run_side_by_side_and_ctrl_c_ends_them_all(box, jobs):
    for name in ("apart", "z_first"):
        jobs[name].add("a", NEVER_ENDS)
    child = box.spawn("run", "--all")
    until(lambda: [run.status for run in box.store.history.runs()] == ["running"] * 2)
    child.send_signal(signal.SIGINT)
    assert child.wait(30) == 130
    assert [run.status for run in box.store.history.runs()] == ["cancelled"] * 2


@pytest.mark.parametrize("words", [[], ["last", "--all"], ["last", "middle", "-s", "a"], ["+nope"]])
def test_bad_usage_runs_nothing(box, jobs, words):
    assert (box.command("run", *words).returncode, box.store.history.runs()) == (2, [])


class Line:
    def __init__(self, limits):
        self.queue = RunQueue(limits)
        self.places = {}
        self.turns = {}
        self.calls = []

    async def enter(self, *names, needs=(), due=0):
        for name in names:
            self.places[name] = ExitStack()
            self.turns[name] = self.places[name].enter_context(self.queue.place(name[0], needs, due))
            self.calls.append(asyncio.ensure_future(self.queue.take(self.turns[name])))

    async def running(self, *leaving):
        for name in leaving:
            self.places[name].close()
            del self.turns[name]
        await asyncio.sleep(0.01)
        return {name: turn.memory // GB for name, turn in self.turns.items() if turn.memory}


async def test_runs_share_one_budget():
    line = Line(Limits(runs_at_once=3, budget=12 * GB, most=8 * GB, least=2 * GB))
    await line.enter("a")
    assert await line.running() == {"a": 8}
    await line.enter("b", "c", "d", "e")
    assert await line.running() == {"a": 8, "b": 2, "c": 2}
    assert await line.running("a") == {"b": 2, "c": 2, "d": 8}
    assert await line.running("b", "c", "d") == {"e": 8}


async def test_a_job_waits_for_what_it_needs_and_that_for_it_to_take_its_inputs():
    line = Line(Limits(runs_at_once=9, budget=9 * GB, most=GB, least=GB))
    await line.enter("b", needs={"a"})
    await line.enter("a1")
    assert await line.running() == {"a1": 1}
    line.queue.give_back(line.turns["a1"])
    assert await line.running() == {}
    await line.enter("a2", due=1)
    assert await line.running("a1") == {"b": 1}
    line.queue.note_inputs_taken(line.turns["b"])
    assert await line.running() == {"b": 1, "a2": 1}


def test_a_memory_limit_is_each_runs_share():
    limits = Limits.of(ProjectSettings(memory_limit="2GB", memory_budget="5GB", runs_at_once=8))
    assert limits == Limits(8, 5 * GB, 2 * GB, 2 * GB)


@pytest.mark.parametrize("mistake", ["badkey = 1", "not TOML"])
def test_a_broken_job_below_is_not_left_out_in_silence(box, jobs, mistake):
    settings = box.root / "jobs/middle/job.toml"
    settings.write_text(settings.read_text().replace("[nodes.a", f"[nodes.a]\n{mistake}\n[nodes.a", 1))
    code, names, said = ran(box, "z_first+")
    assert (code, names) == (1, ["z_first"])
    assert "middle didn't start" in said and "last is blocked" in said
