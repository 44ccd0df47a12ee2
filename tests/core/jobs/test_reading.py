"""A job reads the published results of another, under the rules that hold inside one."""

from datetime import date

import pytest

from querylane_tui.core.analysis.lineage import ColumnId, ColumnLineage
from querylane_tui.core.analysis.snapshot import take_snapshot
from querylane_tui.core.problems import InvalidProject
from querylane_tui.core.run.events import RunStarted
from tests.core.queries.test_preview import preview
from tests.sandbox import column

READS = "-- @input source\nSELECT * FROM {{ source }}"
UNIQUE = {"kind": "unique", "fields": ["x"]}


@pytest.fixture
def up(box):
    up = box.other("up")
    up.add("a", column(1, 2))
    box.add("n", READS, inputs={"source": "up/a"})
    return up


def refusal(box, *select, **request):
    with pytest.raises(InvalidProject) as refused:
        box.run(*select, **request)
    return str(refused.value)


def test_it_is_refused_until_the_other_job_has_run_in_this_environment(box, up):
    box.configure(environments={"prod": {}})
    up.succeed()
    assert refusal(box, environment="prod").startswith("jobs/main/job.toml:2: up has never run in prod")
    assert box.problems() == []
    box.succeed()
    assert box.rows("n") == [{"x": 1}, {"x": 2}]


def test_staleness_passes_through_a_chain_of_jobs(box, up):
    last = box.other("last")
    last.add("z", READS, inputs={"source": "main/n"})
    for job in (up, box, last):
        job.succeed()
    up.add("a", column(3))
    assert (box.reasons(), last.reasons()) == ({"n": "up/a is stale"}, {"z": "main/n is stale"})
    assert "up/a has no valid result. Its code changed" in refusal(box)
    up.succeed()
    assert box.reasons() == {"n": "up/a has new rows"}
    assert list(box.succeed(stale_only=True).nodes) == ["n"]


def test_a_partial_run_needs_only_what_it_reads(box, up):
    box.add("own", column(1))
    assert list(box.succeed("own").nodes) == ["own"]


def test_a_check_beside_the_result_must_have_had_its_say(box, up):
    up.add("gate", "-- @input a\nFROM {{ a }}", checks=[UNIQUE])
    up.succeed("a")
    assert "up/gate has yet to check the same rows" in refusal(box)
    up.succeed()
    box.succeed()
    up.add("a", column(5, 5))
    assert up.run().status == "stopped"
    assert up.reasons()["a"] == "valid"
    assert "up/gate judges the same rows, and failed" in refusal(box)


def test_a_write_that_fails_in_the_other_job_holds_nothing_up(box, up):
    box.file("taken/file", "")
    up.export("out", "a", "taken/file/a.csv", checks=[UNIQUE])
    assert up.run().status == "failed"
    box.succeed()


def test_references_and_exports_reach_another_job(box, up):
    box.add(
        "n", column(1, 3), inputs={}, checks=[{"kind": "references", "fields": ["x"], "to": "up/a", "on_fail": "warn"}]
    )
    box.export("out", "up/a", "a.csv", checks=[UNIQUE])
    up.succeed()
    assert box.succeed().nodes["n"].checks[0].samples == [{"x": 3}]
    assert (box.root / "a.csv").read_text() == "x\n1\n2\n"


def test_a_run_keeps_its_version_while_the_other_job_runs_again(box, up):
    box.add("later", "-- @input n\n-- @input a\nSELECT sum(x) AS x FROM {{ a }}", inputs={"a": "up/a"})
    up.succeed()

    def replace_it(event):
        if isinstance(event, RunStarted):
            up.add("a", column(100))
            up.succeed()

    box.succeed(listener=replace_it)
    assert box.rows("later") == [{"x": 3}]
    assert box.reasons()["n"] == "up/a has new rows"
    up.succeed()
    assert len(list(box.store.results_of("dev", "up").iterdir())) == 1


def test_a_day_is_loaded_only_from_that_days_rows(box, up):
    up.add("a", "SELECT {{ run_date }} AS day")
    box.add("n", keep={"mode": "append"})
    up.succeed(date=date(2026, 1, 1))
    assert "up/a has the rows of 2026-01-01, and this run is for" in refusal(box)
    box.succeed(date=date(2026, 1, 1))


def test_a_kept_table_is_good_for_any_day(box, up):
    up.add("a", "SELECT {{ run_date }} AS day", keep={"mode": "append"})
    up.succeed(date=date(2026, 1, 1))
    box.succeed(date=date(2026, 2, 2))


@pytest.mark.parametrize(
    "reference, complaint",
    [
        ("upp/a", "Unknown job 'upp'. Did you mean 'up'?"),
        ("up/b", "Unknown node of up 'b'"),
        ("up/a.nope", "Unknown output 'nope'"),
        ("up/out", "'up/out' is an export"),
        ("up.a", "A node of another job is written up/a."),
        ("up/", "Unknown node of up ''"),
        ("../up/a", "Unknown job '..'"),
    ],
)
def test_a_wrong_name_is_refused_at_its_line(box, up, reference, complaint):
    up.export("out", "a", "a.csv")
    box.add("n", inputs={"source": reference})
    [problem] = box.problems()
    assert problem.startswith("jobs/main/job.toml:2: ") and complaint in problem


def test_a_job_may_name_itself(box):
    box.add("a", column(1))
    box.add("n", READS, inputs={"source": "main/a"})
    box.succeed()


def test_each_job_of_a_cycle_is_told_and_those_below_it_are_stale(box, up):
    below = box.other("below")
    below.add("z", READS, inputs={"source": "main/n"})
    for job in (up, box, below):
        job.succeed()
    up.job_settings["schedule"] = {"after": ["main"]}
    up.add("a")
    cycle = "These jobs form a cycle: main reads up runs after main."
    assert (box.problems(), up.problems()) == ([f"jobs/main/job.toml:2: {cycle}"], [f"jobs/up/job.toml:2: {cycle}"])
    assert below.reasons() == {"z": "main/n is stale"}


def test_a_schedule_after_an_unknown_job_or_another_environment_is_refused(box, up):
    box.configure(environments={"prod": {}})
    box.job_settings["schedule"] = {"after": ["pu"]}
    box.add("n")
    assert box.problems()[0].startswith("jobs/main/job.toml:2: Unknown job 'pu'")
    box.job_settings["schedule"] = {"after": "up"}
    box.add("n")
    up.job_settings["schedule"] = {"every": "1h", "environment": "prod"}
    up.add("a")
    assert "up is scheduled in prod, and this waits for its runs in dev" in box.problems()[0]


def test_reading_across_engines_is_refused(box, up):
    box.configure(connections={"lake": {"type": "spark", "url": "sc://127.0.0.1:1", "warehouse": "/w"}})
    up.job_settings["engine"] = "lake"
    up.add("a")
    assert "up runs on lake, and main on this machine" in box.problems()[0]


def test_a_preview_and_lineage_cross_jobs(box, up):
    box.add("n", "-- @input source\nSELECT x * 2 AS y FROM {{ source }}")
    up.succeed()
    box.succeed()
    snapshot = take_snapshot(box.root, None, box.store)
    assert preview(box, "n", states=snapshot.states_by_path)[1] == [2, 4]
    above = ColumnLineage(snapshot, "main", "n").upstream(ColumnId(("n", "result"), "y"))
    below = ColumnLineage(snapshot, "up", "a").downstream(ColumnId(("a", "result"), "x"))
    assert ([hop.label for hop in above], [hop.label for hop in below]) == (["n: y", "up/a: x"], ["main/n: y"])
