"""A preview runs unsaved text on the published inputs, and changes nothing."""

import json
from contextlib import closing

import pytest

from querylane_tui.core.problems import NodeError
from querylane_tui.core.queries.preview import Preview
from querylane_tui.core.sql.structure import Cursor

CODE = """\
-- @input a
-- @output small
WITH doubled AS (SELECT id * 2 AS id FROM {{ a }})
SELECT * FROM doubled WHERE id < 3;
-- @output total
SELECT sum(id) AS n FROM {{ small }};
-- @test none_is_zero: warning
FROM {{ small }} WHERE id = 0
"""


def preview(box, node, code=None, at=None, first_rows=1000, states=None):
    cursor = Cursor(code.index(at), code.index(at)) if at else None
    drafts = {f"jobs/main/{node}.sql": code} if code else {}
    question = Preview(
        "main",
        node,
        cursor,
        drafts=drafts,
        states=states or box.states(),
        environment=box.project.environment(),
        store=box.store,
    )
    with closing(question):
        answer = question.ask(first_rows)
        with closing(box.results.browse(answer.stored)) as table:
            return answer, [value for batch in table.json_rows() for row in batch for value in json.loads(row).values()]


@pytest.fixture
def job(box):
    box.add("a", "SELECT n AS id FROM range(3) AS t(n)")
    box.add("b", "SELECT 1")
    box.succeed()
    return box


@pytest.mark.parametrize(
    "at, title, values",
    [
        (None, "", [2]),
        ("id * 2", "the CTE doubled", [0, 2, 4]),
        ("id < 3", "", [0, 2]),
        ("id = 0", "test none_is_zero", [0]),
    ],
)
def test_it_shows_what_the_cursor_is_in_and_leaves_no_trace(job, at, title, values):
    results = sorted(job.store.results.rglob("*"))
    answer, found = preview(job, "b", CODE, at)
    assert (answer.title, found) == (title, values)
    assert (len(job.store.history.runs()), set(job.reasons().values())) == (1, {"valid"})
    assert sorted(job.store.results.rglob("*")) == results


def test_a_cte_is_shown_although_the_rest_is_unfinished_and_an_error_has_its_line(job):
    code = CODE.replace("WHERE id < 3", "WHERE")
    assert preview(job, "b", code, "id * 2")[1] == [0, 2, 4]
    for broken, at, line in ((code, "SELECT * FROM", 4), (CODE.replace("sum(id)", "sum(nope)"), None, 6)):
        with pytest.raises(NodeError) as failure:
            preview(job, "b", broken, at)
        assert failure.value.line == line


def test_checks_judge_every_row_and_not_only_the_first(job):
    job.add("b", checks=[{"kind": "between", "field": "id", "max": 1}])
    code = "-- @input a\nFROM {{ a }}"
    first, values = preview(job, "b", code, first_rows=2)
    assert (values, first.is_partial, first.has_gates_to_try, first.execution.report.checks) == ([0, 1], True, True, [])
    [check] = preview(job, "b", code, first_rows=None)[0].execution.report.checks
    assert (check.failing_rows, check.columns) == (1, ["id"])


def test_an_input_that_is_stale_or_missing_is_named(job):
    job.add("a", "SELECT 5 AS id")
    job.add("new", "SELECT 1")
    assert preview(job, "b", CODE)[0].cautions == ["a is stale. Its code changed."]
    with pytest.raises(NodeError, match="Run new first"):
        preview(job, "b", "-- @input new\nFROM {{ new }}")


@pytest.mark.parametrize("first_rows", [1000, None])
def test_an_export_shows_its_rows_and_writes_nothing(job, site, first_rows):
    job.export("file", "a", "out.csv")
    job.add("hook", template="write_http", inputs={"source": "a"}, params={"request": {"url": site.url}})
    for node in ("file", "hook"):
        assert preview(job, node, first_rows=first_rows)[1] == [0, 1, 2]
    assert not (job.root / "out.csv").exists() and not site.bodies


def test_an_incremental_source_and_a_kept_table_load_nothing(box, kept, shop):
    kept.from_files(mode="append")
    kept.night("id\n1\n")
    kept.deliver("id\n2\n")
    shop.source()
    shop.add(7)
    before = kept.state()
    assert preview(box, "source")[1] == [1, 2] and preview(box, "t", first_rows=None)[1] == [1]
    assert preview(box, "orders")[1][0] == 7
    assert kept.state() == before


@pytest.mark.zones
def test_a_preview_is_in_the_zone_of_the_job(box):
    box.job_settings = {"schedule": {"cron": "0 6 * * *", "timezone": "Asia/Tokyo"}}
    box.add("it", "SELECT TIMESTAMPTZ '2026-03-02 01:00:00+09'::DATE AS day")
    assert preview(box, "it")[1] == ["2026-03-02"]
