"""Previews, `sql` and Python on the results of a job that runs on a cluster."""

import pytest

import querylane_tui
from querylane_tui.core.problems import NodeError
from tests.core.queries.test_preview import preview


@pytest.fixture
def job(far):
    far.add("a", "SELECT id FROM range(3)")
    far.add("b", "-- @input a\nSELECT * FROM {{ a }}", checks=[{"kind": "unique", "fields": ["id"]}])
    far.succeed()
    return far


def test_a_preview_runs_on_the_cluster_and_leaves_nothing_there(job):
    def stored():
        return {path.name for path in job.store.results.rglob("*") if path.is_file()}

    before = stored()
    code = "-- @input a\nWITH big AS (SELECT id * 10 AS id FROM {{ a }})\nSELECT sum(id) AS id FROM big"
    answer, values = preview(job, "b", code)
    assert (values, [check.passed for check in answer.execution.report.checks]) == ([30], [True])
    assert sorted(preview(job, "b", code, at="id * 10")[1]) == [0, 10, 20]
    with pytest.raises(NodeError, match="nope"):
        preview(job, "b", "-- @input a\nSELECT nope FROM {{ a }}")
    assert stored() == before
    assert job.reasons() == {"a": "valid", "b": "valid"}


def test_sql_and_python_read_its_results(job):
    assert job.command("sql", "SELECT sum(id) AS n FROM main.b", "--format", "csv").stdout == "n\n3\n"
    with querylane_tui.open(job.root) as project:
        assert sorted(project.table("main", "a").fetchall()) == [(0,), (1,), (2,)]
