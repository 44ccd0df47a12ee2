import pytest

from querylane_tui.core.engines.duck.access import DuckInspector

READS = [
    "FROM {{ source }}",
    "SELECT source.k, {{ source }}.n FROM {{ source }}",
    "WITH source AS (SELECT * FROM {{ source }}) FROM source",
    "WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < 3) FROM up",
    "PIVOT {{ source }} ON k USING sum(n) AS total, count(*)",
    "WITH wide AS (PIVOT {{ source }} JOIN range(3) r(m) ON n = m ON k USING sum(m)) FROM wide",
    "PIVOT {{ source }} ON k IN (SELECT k FROM {{ source }}) USING sum(n)",
    "FROM {{ source }} PIVOT (sum(n) FOR k IN ('a', 'b'))",
    "SELECT {{ source }}.* FROM {{ source }}",
    "SUMMARIZE PIVOT {{ source }} ON k USING sum(n)",
    "UNPIVOT {{ source }} ON n",
    "SUMMARIZE {{ source }}",
    "DESCRIBE SELECT * FROM {{ source }}",
    "FROM histogram({{ source }}, n)",
    "SELECT list_transform([1], lambda x: x + 1), MAP {{'a': 1}: 2} FROM range(1), unnest([1]), json_each('[1]')",
    "VALUES (1), (2)",
    "SELECT " + " + ".join(["1"] * 400),
]
ESCAPES = [
    ("FROM 'secret.csv'", "The file 'secret.csv' can't be read directly. Declare it"),
    ("FROM secret.csv", "The file 'secret.csv'"),
    ("FROM read_csv('secret.csv')", "read_csv() can't read 'secret.csv'"),
    ("SELECT (SELECT content FROM system.main.READ_TEXT('secret.csv'))", "can't read 'secret.csv'"),
    ("FROM source", "declare `-- @input source` and write {{ source }}"),
    ('WITH "secret.csv" AS (FROM \'secret.csv\') FROM "secret.csv"', "The file 'secret.csv'"),
    ("SELECT (WITH t AS (SELECT 1) FROM t) FROM t", "'t' isn't a CTE"),
    ('FROM "#result0".result', "isn't declared"),
    ("FROM information_schema.tables", "isn't declared"),
    ("FROM query('SELECT 1')", "query() isn't allowed"),
    ("FROM query_table('source')", "query_table() isn't allowed"),
    ("FROM histogram(duckdb_tables, oid)", "isn't a CTE"),
    ("FROM glob('*')", "glob() isn't allowed"),
    ("FROM duckdb_settings()", "isn't allowed"),
    ("SHOW TABLES", "nothing to SHOW"),
    ("PIVOT 'secret.csv' ON k USING sum(n)", "The file 'secret.csv'"),
    ("PIVOT {{ source }} ON k USING sum((SELECT 1 FROM 'secret.csv'))", "The file 'secret.csv'"),
    ("WITH w AS (COPY (SELECT 1) TO 'out.csv') SELECT 1", "COPY isn't allowed inside a query"),
    ("WITH w AS (DELETE FROM {{ source }} RETURNING *) PIVOT w ON k USING sum(n)", "DELETE isn't allowed"),
    ("WITH w AS (SELECT 1) INSERT INTO t FROM w", "isn't allowed here"),
    ("CREATE TABLE t AS SELECT 1", "CREATE isn't allowed here"),
    ("SET threads = 1", "SET isn't allowed here"),
    ("ATTACH 'x.db'", "ATTACH isn't allowed here"),
    ("COPY (SELECT 1) TO 'out.csv'", "Only an export writes"),
]


@pytest.fixture(autouse=True)
def source(box):
    box.add("source", "FROM (VALUES ('a', 1), ('b', 2)) AS t(k, n)")
    box.file("secret.csv", "k,n\nhidden,1\n")


@pytest.mark.parametrize("query", READS, ids=range(len(READS)))
def test_read_only_queries_run(box, query):
    assert box.result_of(f"-- @input source\n{query}")


@pytest.mark.parametrize("query, cause", ESCAPES)
@pytest.mark.parametrize("directive", ["output other", "message", "test t"])
def test_anything_else_is_refused_at_its_line_in_every_block(box, directive, query, cause):
    box.add("it", f"-- @input source\n-- @output fine\nSELECT 1;\n-- @{directive}\n{query}")
    [problem] = box.problems()
    assert problem.startswith("jobs/main/it.sql:5: ") and cause in problem


@pytest.mark.parametrize("kind", ["-- @kind transform", '-- @kind source\n-- @param path: file = "mine.csv"'])
@pytest.mark.parametrize(
    "query", ["FROM read_csv('{}/secret.csv')", "WITH w AS (COPY (SELECT 1) TO '{}/out.csv') FROM w"]
)
def test_the_engine_holds_even_if_the_inspection_is_fooled(box, monkeypatch, kind, query):
    monkeypatch.setattr(DuckInspector, "inspect", lambda *arguments: None)
    box.file("mine.csv", "a\n1\n")
    assert "Permission Error" in box.error_of(f"{kind}\n{query.format(box.root)}")
    assert not (box.root / "out.csv").exists()


def test_a_source_hands_only_its_own_file_to_duckdbs_readers(box):
    box.file("mine.csv", "zip,n\n" + "1,1\n" * 30_000 + "007,2.6\n")
    head = '-- @kind source\n-- @param path: file = "mine.csv"\n'
    assert box.result_of(head + "SELECT zip, n::TEXT AS n FROM read_csv({{ path }}) OFFSET 30000") == [
        {"zip": "007", "n": "2.6"}
    ]
    box.add("it", head + "FROM read_csv([{{ path }}, 'secret.csv'])")
    assert "can't read 'secret.csv'" in box.problems()[0]


@pytest.mark.parametrize(
    "statement, cause",
    [
        ("COPY {{ source }} TO 'out.csv'", "An export's statement is COPY"),
        ("SELECT 1", "An export's statement is COPY"),
        ("COPY (FROM 'secret.csv') TO {{ to }}", "The file 'secret.csv'"),
        ("COPY {{ source }} TO {{ to }} (PARTITION_BY (k))", "one file that appears whole"),
        ("COPY {{ source }} TO {{ to }} (NULLSTR (FROM 'secret.csv'))", "secret.csv"),
        ("COPY {{ source }} TO {{ to }};\n-- @message\nFROM {{ to }}", "is a destination"),
    ],
)
def test_an_export_writes_only_to_its_destination(box, statement, cause):
    box.add("it", f'-- @kind export\n-- @input source\n-- @param to: destination = "out.csv"\n{statement}')
    [problem] = box.problems()
    assert cause in problem


def test_a_syntax_error_is_placed_by_line(box):
    box.add("it", "-- @label ééééééééééé\nSELECT 'ééééééééééééééé',\n  2 FORM x\n\n")
    assert box.problems() == ['jobs/main/it.sql:3: Syntax error at or near "x"']
