"""A partial run writes nothing that the whole job would have kept back."""

import pytest

from tests.sandbox import column, outcomes

UNIQUE = {"kind": "unique", "fields": ["x"]}
READS = "-- @input source\nFROM {{ source }};\n"


@pytest.fixture
def job(box):
    box.add("source", column(1, 1))
    box.export("send", "source", "out.csv")
    return box


@pytest.mark.parametrize(
    "sql, checks, status",
    [
        (READS, [UNIQUE], "stopped"),
        (READS, [UNIQUE | {"on_fail": "quarantine"}], "stopped"),
        (READS, [{"kind": "between", "field": "gone", "min": 1, "on_fail": "warn"}], "stopped"),
        (READS + "-- @test none\nFROM {{ result }}", [], "failed"),
        (READS + "-- @message\nSELECT 'error' AS level, 'No' AS message", [], "failed"),
    ],
)
@pytest.mark.parametrize("selection", ["send", "+send"])
def test_a_gate_beside_the_export_joins_the_run(job, sql, checks, status, selection):
    job.add("gate", sql, checks=checks)
    assert job.run(selection).status == status
    assert not (job.root / "out.csv").exists()


def test_a_gate_brings_its_own_ancestors_and_nothing_else(job):
    job.add("between", READS)
    job.add("other", column(1))
    job.add("gate", "-- @input between\n-- @input other\nFROM {{ other }}", checks=[UNIQUE])
    job.add("mild", READS + "-- @test none: warning\nFROM {{ result }}", checks=[UNIQUE | {"on_fail": "warn"}])
    job.add("elsewhere", column(1, 1), checks=[UNIQUE])
    assert set(job.succeed("+send").nodes) == {"source", "between", "other", "gate", "send"}
    assert set(job.succeed("send").nodes) == {"send"}
    job.add("source", column(2, 2))
    assert set(job.succeed("source").nodes) == {"source"}
    assert set(job.succeed("send").nodes) == {"between", "gate", "send"}
    assert set(job.succeed("+send", debug=True).nodes) == {"source", "send"}


def test_another_export_is_checked_and_not_written(job):
    job.export("first", "source", "first.csv")
    job.export("guarded", "source", "guarded.csv", checks=[UNIQUE], after=["first"])
    assert job.run("+send").status == "stopped"
    job.add("source", column(1, 2))
    assert outcomes(job.succeed("+send")) == {"source": "success", "send": "success", "guarded": "skipped"}
    assert [path.name for path in job.root.glob("*.csv")] == ["out.csv"]
