"""What `validate` says of a job on Spark. It needs neither a cluster nor the client."""

import subprocess
import sys

import pytest

from querylane_tui.core.sql.lineage import origins
from querylane_tui.core.sql.statements import compile_block
from tests.clusters import on_cluster

SOURCE = '-- @kind source\n-- @param lake: connection = "lake"\n'


@pytest.fixture
def job(box):
    on_cluster(box, "sc://127.0.0.1:1", "s3://bucket/warehouse").add("orders", "SELECT 1 AS id")
    return box


@pytest.mark.parametrize(
    "query",
    [
        r"""SELECT 'it\'s; {{ not }} -- one', "a; string", r'\', `a;b` FROM {{ orders }}""",
        "WITH a AS (SELECT * FROM {{ orders }}), b AS (SELECT * FROM A) SELECT * FROM b UNION ALL SELECT * FROM a",
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3) SELECT * FROM n",
        "WITH a AS (SELECT 1 AS id) SELECT (SELECT max(id) FROM a) FROM (WITH b AS (SELECT * FROM a) SELECT * FROM b)",
        "SELECT /*+ BROADCAST(o) */ * FROM {{ orders }} o LATERAL VIEW explode(array(1)) t AS x",
        "SELECT * FROM range(3), explode(array(1, 2)), LATERAL posexplode(array(1))",
        "SELECT * FROM {{ orders }} PIVOT (count(*) FOR id IN (1, 2))",
        "SELECT * FROM VALUES (1, 'a') AS t(x, y) DISTRIBUTE BY x SORT BY y",
        "SELECT transform(array(1), x -> x + 1), INTERVAL '1' DAY, INTERVAL '2 days', DATE '2026-01-02', X'00', 'a' 'b'",
        "SELECT * FROM {{ orders }} a JOIN {{ orders }} USING (id) WHERE EXISTS (SELECT 1 FROM {{ orders }})",
        "SELECT secret, identifier, t.table FROM {{ orders }} t",
        "TABLE {{ orders }}",
    ],
)
def test_a_query_that_only_reads_is_accepted(job, query):
    job.add("it", f"-- @input orders\n{query}")
    assert job.problems() == []


@pytest.mark.parametrize(
    "query, complaint",
    [
        ("SELECT * FROM customers", "'customers' isn't a CTE"),
        ("SELECT * FROM shop.customers", "The table shop.customers isn't declared"),
        ("SELECT * FROM parquet.`/etc/data`", "The file '/etc/data' can't be read directly"),
        ("WITH customers AS (SELECT * FROM customers) SELECT * FROM customers", "'customers' isn't a CTE"),
        ("WITH a AS (SELECT * FROM b), b AS (SELECT 1) SELECT * FROM a", "'b' isn't a CTE"),
        ("SELECT * FROM (WITH a AS (SELECT 1) SELECT * FROM a), a", "'a' isn't a CTE"),
        ("SELECT 1 WHERE 1 IN (TABLE customers)", "'customers' isn't a CTE"),
        ("SELECT (SELECT max(id) FROM customers)", "'customers' isn't a CTE"),
        ("SELECT * FROM range(1), LATERAL read_files('/etc')", "read_files() isn't allowed"),
        ("SELECT * FROM read_files('/etc')", "read_files() isn't allowed"),
        ("SELECT * FROM IDENTIFIER('customers')", "identifier() isn't allowed"),
        ("SELECT `reflect` /* */ ('java.lang.System', 'getenv')", "reflect() isn't allowed"),
        ("SELECT TRANSFORM (id) USING 'cat' AS x FROM range(1)", "can't run a script"),
        ("DROP TABLE customers", "DROP isn't allowed here"),
        ("SET spark.sql.ansi.enabled = false", "SET isn't allowed here"),
        ("WITH a AS (SELECT 1) INSERT INTO customers SELECT * FROM a", "A statement that writes"),
        ("FROM range(1) INSERT INTO customers SELECT *", "isn't"),
        ("SELECT 1) UNION SELECT (2", "Syntax error at )"),
        ("SELECT 1 FROM WHERE", "isn't Spark SQL that can be inspected"),
    ],
)
def test_anything_else_is_refused_with_its_line(job, query, complaint):
    job.add("it", f"-- @input orders\n\n{query}")
    [problem] = job.problems()
    assert problem.startswith("jobs/main/it.sql:3: ")
    assert complaint in problem


def test_a_source_reads_only_through_its_connection(job):
    job.add("it", f"{SOURCE}SELECT * FROM {{{{ lake }}}}.shop.orders JOIN shop.other")
    assert job.problems() == [
        "jobs/main/it.sql:3: The table shop.other isn't declared. A node reads its `-- @input`s and outputs, each as {{ name }}."
    ]


@pytest.mark.parametrize(
    "check, complaint",
    [
        *(
            ({"kind": "matches_pattern", "field": "id", "pattern": each}, "exactly as JavaScript does")
            for each in ("a(?=b)", "(?<!a)b", r"(a)\1", r"\ba", r"a\B", "a{1001}")
        ),
        ({"kind": "condition", "sql": "id IN (SELECT id FROM customers)"}, "'customers' isn't a CTE"),
        ({"kind": "condition", "sql": r"'\'' = ') OR (' OR true) OR (true"}, "Expected one SQL expression"),
        ({"kind": "unique", "fields": ["id"], "where": "java_method('a', 'b') = 1"}, "java_method() isn't allowed"),
    ],
)
def test_a_check_that_spark_cannot_judge_exactly_is_refused(job, check, complaint):
    job.add("orders", checks=[check])
    [problem] = job.problems()
    assert problem.startswith("jobs/main/job.toml:")
    assert complaint in problem
    assert job.command("run", "main").returncode == 2


@pytest.mark.parametrize(
    "template, value, complaint",
    [
        ("read_file", "s3://bucket/orders.xlsx", "reads parquet, csv, tsv and jsonl"),
        ("read_file", {"path": "s3://bucket/*.csv", "only": "new"}, "'only' is for a file on this machine"),
        ("write_file", "s3://bucket/", "End its name in"),
        ("write_file", "s3://data.csv", "End its name in"),
        ("write_file", "s3://bucket/*/a.csv", "can't hold"),
        ("write_file", {"path": "a.csv", "overwrite": True}, "'overwrite' is for a URL"),
    ],
)
def test_what_a_cluster_cannot_do_with_a_file_is_refused(job, template, value, complaint):
    job.add("it", template=template, params={"path": value}) if template == "read_file" else job.export(
        "it", "orders", value
    )
    [problem] = job.problems()
    assert complaint in problem


def test_an_export_cannot_overwrite_what_the_job_reads_or_writes(job):
    job.add("load", template="read_file", params={"path": "s3://bucket/orders.parquet/*/part.parquet"})
    job.export("one", "load", {"path": "s3://bucket/orders.parquet", "overwrite": True})
    job.export("two", "orders", "s3://bucket/orders.parquet/")
    assert [problem.split(": ")[1][:20] for problem in job.problems()] == [
        "This would overwrite",
        "one writes s3://buck",
    ]


@pytest.mark.parametrize(
    "connection, complaint",
    [
        ({"type": "spark", "url": "sc://a"}, "querylane.toml:3: To run a job, lake needs a `warehouse`"),
        ({"type": "spark", "url": "sc://a", "warehouse": "data"}, "A warehouse is a URL or a whole path"),
        ({"type": "spark", "url": "spark://a:7077", "warehouse": "/data"}, "must look like sc://host:15002"),
        (
            {"type": "sqlite", "path": "a.db"},
            "jobs/main/job.toml:1: engine: The connection 'lake' is of type sqlite, and this needs spark.",
        ),
    ],
)
def test_the_engine_must_be_a_usable_connection(job, connection, complaint):
    job.configure(connections={"lake": connection})
    [problem] = job.problems()
    assert complaint in problem


def test_a_mistyped_engine_never_runs_here_instead(job):
    job.job_settings["engine"] = "lakr"
    job.add("orders")
    done = job.command("run", "main")
    assert (done.returncode, done.stderr.strip()) == (
        2,
        "jobs/main/job.toml:1: engine: Unknown connection 'lakr'. Did you mean 'lake'? Without `engine`, a job runs on this machine.",
    )


def test_a_job_on_this_machine_takes_no_url_and_writes_no_spark_table(job):
    del job.job_settings["engine"]
    job.export("file", "orders", "s3://bucket/a.csv")
    job.add(
        "table",
        template="write_table",
        inputs={"source": "orders"},
        params={"table": {"connection": "lake", "name": "t"}},
    )
    one, other = job.problems()
    assert "Only a job with an `engine` takes a URL" in one
    assert 'Only a job with engine = "lake" writes' in other


def without_the_client(box, *arguments):
    program = "import sys; sys.modules['pyspark'] = None; from querylane_tui.cli import main; main()"
    return subprocess.run([sys.executable, "-c", program, *arguments], cwd=box.root, capture_output=True, text=True)


def test_only_a_run_on_the_cluster_needs_the_client(job):
    assert [without_the_client(job, *each).returncode for each in (["validate"], ["status", "main"])] == [0, 0]
    done = without_the_client(job, "run", "main")
    assert done.returncode == 1
    assert "pip install 'pyspark-client" in done.stdout
    del job.job_settings["engine"]
    job.add("orders")
    assert without_the_client(job, "run", "main").returncode == 0


@pytest.mark.parametrize(
    "source", ["{}/a.parquet/*.parquet", "file://{}/./a.parquet", "file://{}/*.parquet", "file://{}/"]
)
def test_an_export_cannot_overwrite_its_source_under_another_spelling(job, tmp_path, source):
    job.add("load", template="read_file", params={"path": {"path": source.format(tmp_path), "format": "parquet"}})
    job.export("out", "load", {"path": f"file://{tmp_path}/a.parquet/", "overwrite": True})
    assert any("This would overwrite" in problem for problem in job.problems())


def test_lineage_follows_spark_sql(job):
    sql = "SELECT `order id` + o.rate AS total, 'it\\'s' AS label FROM {{ orders }} o"
    job.add("it", f"-- @input orders\n{sql}")
    script = job.job.nodes["it"].script
    query = compile_block(script, script.blocks[0], {}).query
    found = origins(query, {"orders": ["order id", "rate"]}, script.dialect.name)
    assert [origin.reads for origin in found] == [{("orders", "order id"), ("orders", "rate")}, set()]
