import pytest

from querylane_tui.core.analysis.lineage import ColumnId, ColumnLineage
from querylane_tui.core.analysis.snapshot import take_snapshot
from querylane_tui.core.analysis.validating import validate
from querylane_tui.core.editing.completion import Vocabulary, complete
from tests.sandbox import column


def problems(box):
    return [str(each) for each in validate(box.project.environment(), None, look_outside=True).problems]


def test_every_form_of_macro_works_in_any_order(box):
    box.file(
        "macros/a.sql", "-- Calls one that comes later.\ncreate or replace macro Quad(x) as twice(twice(x)) -- ;\n;"
    )
    box.file(
        "macros/more/b.sql",
        """
        CREATE FUNCTION twice(x INTEGER, factor := 2) AS x * factor;
        CREATE MACRO "add up"(a) AS a, (a, b) AS a + b;
        CREATE MACRO days(n) AS TABLE SELECT 1 AS one, (i) AS day FROM range(n) AS t(i);
        CREATE MACRO pair(a) AS TABLE (SELECT a AS v), (a, b) AS TABLE (SELECT a AS v UNION SELECT b);
        """,
    )
    sql = 'SELECT quad(1) AS a, twice(1, factor := 5) AS b, "add up"(1, 2) AS c, max(day) + max(v) AS d FROM days(3), pair(1, 4)'
    assert box.result_of(sql) == [{"a": 4, "b": 5, "c": 3, "d": 6}]


def test_only_a_change_of_meaning_makes_its_users_stale(box):
    text = "CREATE MACRO inner_one(x) AS x + {};\nCREATE MACRO outer_one(x) AS inner_one(x);\n"
    box.file("macros/m.sql", text.format(1))
    box.add("direct", "SELECT inner_one(1) AS x")
    box.add("indirect", "SELECT outer_one(1) AS x")
    box.add("checked", column(1), checks=[{"kind": "condition", "sql": "outer_one(x) > 0"}])
    box.add("apart", "SELECT 'inner_one(1)' AS inner_one")
    box.succeed()
    box.file("macros/m.sql", "-- A comment.\n" + text.format("  1") + "CREATE MACRO unused() AS 1;")
    assert set(box.standings().values()) == {"valid"}
    box.file("macros/m.sql", text.format(2))
    assert box.standings() == {"direct": "stale", "indirect": "stale", "checked": "stale", "apart": "valid"}
    assert box.reasons()["direct"] == "A macro that it uses changed"


@pytest.mark.parametrize(
    "text, line, complaint",
    [
        ("CREATE MACRO m(x) AS m(x);", 1, "m() calls itself,"),
        ("CREATE MACRO n(x) AS m(x);\nCREATE MACRO m(x) AS n(x);", 2, "calls itself, through n()"),
        ("CREATE MACRO m(x) AS\n  (SELECT max(v) FROM 'private.csv');", 2, "can't be read directly"),
        ("CREATE MACRO m(x) AS\n\n  (FROM query_table(x));", 3, "query_table() isn't allowed"),
        ("CREATE MACRO m(x, y := getenv('HOME')) AS y;", 1, "getenv() isn't allowed"),
        ("CREATE MACRO m(x) AS x) + (1;", 1, "closes nothing"),
        ("CREATE MACRO m(x) AS\n  x +;", 2, "yntax error"),
        ("CREATE MACRO m(x) AS\n  x + y;", 2, '"y"'),
        ("CREATE MACRO m(x) AS x\nCREATE MACRO n(x) AS x;", 2, "needs a ;"),
        ("CREATE MACRO m(x) AS 1;\nCREATE MACRO M(x) AS 2;", 2, "already made at macros/m.sql:1"),
        ("CREATE MACRO m(x) AS {{ run_date }};", 1, "as an argument"),
        ("CREATE MACRO m;", 1, "parameters in brackets"),
    ],
)
def test_a_mistake_is_reported_at_its_line_and_spoils_only_its_users(box, text, line, complaint):
    box.file("macros/m.sql", text)
    box.add("user", "SELECT m(1) AS x")
    box.add("apart", column(1))
    assert any(each.startswith(f"macros/m.sql:{line}: ") and complaint in each for each in problems(box)), problems(box)
    box.succeed("apart")
    done = box.command("run", "main")
    assert done.returncode in (1, 2) and f"macros/m.sql:{line}: " in done.stdout + done.stderr


@pytest.mark.parametrize(
    "text, complaint",
    [
        ("CREATE MACRO glob(x) AS TABLE SELECT 1;", "DuckDB has its own"),
        ("CREATE MACRO read_text(x) AS TABLE SELECT 1;", "DuckDB has its own"),
        ("CREATE MACRO count(x) AS 1;", "DuckDB has its own"),
        ("CREATE MACRO coalesce(x) AS 1;", "DuckDB has its own"),
        ("CREATE TABLE t AS SELECT 1;", "holds only statements like"),
        ("{% macro m(x) %} 1 {% endmacro %}", "Jinja"),
    ],
)
def test_what_a_macro_file_cannot_hold(box, text, complaint):
    box.file("macros/m.sql", text)
    [problem] = problems(box)
    assert complaint in problem


def test_an_error_in_the_body_names_the_macros_line(box):
    box.file("macros/m.sql", "CREATE MACRO first_one() AS 1;\n\nCREATE MACRO m(x) AS\n  first_one() +\n  year(x);")
    assert "In m(), at macros/m.sql:5: " in box.error_of("SELECT m([1]) AS x")


def test_sql_and_lineage_know_macros(box):
    box.file("macros/m.sql", "CREATE MACRO half(x) AS x / 2; CREATE MACRO ones() AS TABLE SELECT 1 AS one;")
    box.add("a", "SELECT 4 AS x, 0 AS y")
    box.add("b", "-- @input a\nSELECT half(x) AS h, one FROM {{ a }}, ones()")
    box.succeed()
    assert (
        box.command("sql", "SELECT half(h) + one AS v FROM main.b NATURAL JOIN ones()", "--format", "csv").stdout
        == "v\n2.0\n"
    )
    tracer = ColumnLineage(take_snapshot(box.root, None, box.store), "main", "b")
    assert [hop.label for hop in tracer.upstream(ColumnId(("b", "result"), "h"))] == ["b: h", "a: x"]
    assert "Can't tell" in next(tracer.upstream(ColumnId(("b", "result"), "one"))).remark


def test_a_changed_macro_judges_a_kept_tables_old_rows_again(box):
    box.file("macros/m.sql", "CREATE MACRO is_fine(x) AS x > 0;")
    box.add("t", column(1), keep={"mode": "upsert", "key": ["x"]}, checks=[{"kind": "condition", "sql": "is_fine(x)"}])
    box.succeed()
    box.file("macros/m.sql", "CREATE MACRO is_fine(x) AS x > 1;")
    box.add("t", column(2))
    assert box.run().status == "stopped"


def test_a_macro_that_reads_the_clock_doesnt_make_old_rows_look_new(box):
    box.file("macros/m.sql", "CREATE MACRO stamp() AS random();")
    sql = "-- @param since: watermark(n) = 0\nSELECT n, stamp() AS seen FROM range(1, 4) AS t(n) WHERE n >= {{ since }}"
    box.add("new", sql)
    box.add("t", "-- @input new\nFROM {{ new }}", keep={"mode": "append"})
    box.succeed()
    assert box.succeed().warnings == 0
    assert len(box.rows("t", "result")) == 3


def test_a_spark_job_that_uses_one_is_refused(box):
    box.configure(connections={"lake": {"type": "spark", "url": "sc://localhost:1", "warehouse": "file:///nowhere"}})
    box.job_settings["engine"] = "lake"
    box.file("macros/m.sql", "CREATE MACRO half(x) AS x / 2;")
    box.add("a", "SELECT\n  half(1) AS x")
    assert problems(box) == [
        "jobs/main/a.sql:2: half() is a DuckDB macro, at macros/m.sql:1, and this job runs on lake."
    ]


def test_completion_offers_each_macro_where_it_fits(box):
    box.file("macros/m.sql", "CREATE MACRO half(x) AS x / 2; CREATE MACRO halves(n) AS TABLE SELECT 1;")
    known = Vocabulary(macros=list(box.project.macros.by_name.values()))
    offered = {
        text: [each.insert for each in complete(text, len(text), known)[1]] for text in ("SELECT hal", "FROM hal")
    }
    assert offered == {"SELECT hal": ["half("], "FROM hal": ["halves("]}
