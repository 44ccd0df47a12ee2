"""What a job on a cluster reads and writes, and a cluster as the source of a job on this machine."""

import gzip
import itertools
import os
import sqlite3
from contextlib import closing
from decimal import Decimal

import duckdb
import pytest

from tests.clusters import on_cluster
from tests.sandbox import outcomes

CSV = 'id,zip,amount,day,at,instant,ok,note,big\n1,00420,2.5,2026-01-02,2026-01-02 03:04:05.000006,2026-01-02T03:04:05Z,true," a, ""b"" é",12345678901234567890\n-2,NO,3,2026-01-03,2026-01-03,2026-01-02T03:04:05+02:00,FALSE,,1\n'
_numbers = itertools.count()


@pytest.fixture
def lake(tmp_path_factory):
    return tmp_path_factory.mktemp("lake")


@pytest.fixture
def schema(far, cluster, warehouse):
    on_cluster(far, cluster.url_with_tables, warehouse)
    name = f"shop{os.getpid()}_{next(_numbers)}"
    cluster.sql(
        f"CREATE DATABASE {name}",
        f"CREATE TABLE {name}.t (id INT, name STRING) USING parquet",
        f"INSERT INTO {name}.t VALUES (1, 'old')",
    )
    return name


def at_url(far, lake, files, pattern, **settings):
    for name, content in files.items():
        (lake / name).write_bytes(content.encode() if isinstance(content, str) else content)
    far.add("it", template="read_file", params={"path": {"path": f"file://{lake}/{pattern}", **settings}})
    return far.run().nodes["it"]


def by_id(rows):
    return sorted(rows, key=lambda row: row["id"])


@pytest.mark.parametrize(
    "name, content, settings",
    [
        ("a.csv", CSV, {}),
        ("a.csv", "\ufeff" + CSV.replace("\n", "\r\n") + "\r\n,,,,,,,,\r\n", {}),
        ("a.csv.gz", gzip.compress(CSV.encode()), {}),
        (
            "a.csv",
            CSV.replace(",", ";").replace("a; ", "a, ").replace(";;", ";NA;"),
            {"delimiter": ";", "null": ["NA"]},
        ),
    ],
    ids=["clean", "from Windows", "gzip", "settings"],
)
def test_a_csv_at_a_url_gives_what_it_gives_here(far, box, lake, name, content, settings):
    report = at_url(far, lake, {name: content}, name, **settings)
    assert report.error is None
    assert by_id(far.rows("it")) == by_id(box.read("a.csv", CSV))
    here = box.states()["it"].published.report.outputs["result"].columns
    assert report.outputs["result"].columns[:-1] == here[:-1]


def test_a_late_value_keeps_a_column_from_being_typed(far, lake):
    report = at_url(far, lake, {"1.csv": "id,zip\n" + "1,1\n" * 30000, "2.csv": "id,zip\n2.6,007\n"}, "*.csv")
    assert report.notes[1].endswith("an ISO date: zip.")
    assert by_id(far.rows("it"))[-1] == {"id": Decimal("2.6"), "zip": "007"}


@pytest.mark.parametrize(
    "files, complaint",
    [
        ({}, "finds no file"),
        ({"_a.csv": "a,b\n1,2\n"}, "finds no file"),
        ({"a.csv": "a;b\n1;2\n"}, "Set `delimiter`"),
        ({"a.csv": 'a,b\n1,"open\n2,x\n'}, "a line a row"),
        ({"a.csv": "a,b\n1,2\n3\n"}, "a line a row"),
        ({"a.csv": "Report\na,b\n1,2\n"}, "Title|a line a row|every file"),
        ({"a.csv": b"a,b\n1,Mu\xf1oz\n"}, "UTF-8"),
        ({"a.csv": "a,b\n1,2\n", "b.csv": "b,a\n2,1\n"}, "same header"),
        ({"a.csv": "a,b\n1,2\na,b\n3,4\n"}, "same header"),
    ],
)
def test_a_csv_that_spark_would_misread_is_refused(far, lake, files, complaint):
    error = at_url(far, lake, files, "*.csv").error
    assert any(each in error for each in complaint.split("|")), error


def test_json_lines_at_a_url_are_text_to_be_typed(far, lake):
    line = '{"id": 12345678901234567890123}'
    assert "from_json" in at_url(far, lake, {"a.jsonl": f"{line}\n\n"}, "a.jsonl").notes[1]
    assert far.rows("it") == [{"value": line}]


def test_parquet_here_is_read_by_a_cluster_that_shares_it_and_else_sent(far, box, cluster, warehouse):
    notes = []
    for each in (far, on_cluster(box, cluster.url, warehouse)):  # no server takes the brackets in the second's path
        duckdb.execute(f"COPY (SELECT 1 AS id) TO '{each.root}/a.parquet'")
        notes.append(each.load("a.parquet").notes[-1])
        assert each.rows("it") == [{"id": 1}]
    assert notes == ["The cluster shares a.parquet, and read it as Parquet.", "Sent 1 row from this machine to lake."]


def test_files_here_keep_the_products_reader_and_its_new_files(far, warehouse):
    far.file("in/1.csv", "Report\n\nid;name;amount\n1;Muñoz;1.234,50\n".encode("cp1252"))
    assert far.load("in/*.csv", only="new").error is None
    assert far.succeed().status == "success"
    assert far.rows("it") == [{"id": 1, "name": "Muñoz", "amount": Decimal("1234.50")}]
    assert outcomes(far.succeed()) == {"it": "skipped"}
    assert len(list(warehouse.glob("*/*/*"))) == 1


def test_what_spark_has_no_type_for_is_sent_unchanged(far, cluster, warehouse):
    row = "2::HUGEINT ** 3 AS f, 18446744073709551615::UBIGINT AS n, uuid() AS u, TIMESTAMP_NS '2026-01-02 03:04:05.123456789' AS ns, [{a: 1::UTINYINT}] AS nest, MAP {'k': DATE '2026-01-02'} AS m, 'a'::ENUM('a') AS e"
    with duckdb.connect(far.root / "a.duckdb") as database:
        database.execute(f"CREATE TABLE t AS SELECT {row}; CREATE TABLE endless AS SELECT DATE 'infinity' AS day")
    far.configure(
        connections={
            "lake": {"type": "spark", "url": cluster.url, "warehouse": str(warehouse)},
            "db": {"type": "duckdb", "path": "a.duckdb"},
        }
    )
    source = '-- @kind source\n-- @param db: connection = "db"\n'
    there = far.result_of(source + "SELECT t.* FROM {{ db }}.main.t")
    assert far.result_of(source + "-- @output o on db\nFROM t") == there
    assert "Column day has infinity" in far.error_of(source + "SELECT * FROM {{ db }}.endless")
    del far.job_settings["engine"]
    assert far.result_of(source + "FROM {{ db }}.t") == there


def test_exports_to_this_machine_go_through_the_products_writers(far, cluster, warehouse):
    far.configure(
        connections={
            "lake": {"type": "spark", "url": cluster.url, "warehouse": str(warehouse)},
            "db": {"type": "sqlite", "path": "a.db"},
        }
    )
    far.add("rows", "SELECT 1 AS id, '=1+1' AS text")
    far.export("book", "rows", "out.xlsx")
    far.add(
        "csv",
        "-- @kind export\n-- @input rows\n-- @param to: destination\n-- @param mark: text = \"'\"\nCOPY {{ rows }} TO {{ to }} (DELIMITER ';', QUOTE {{ mark }}, FORCE_QUOTE *)",
        params={"to": {"path": "out.csv", "formulas": "keep"}},
    )
    far.add(
        "table", template="write_table", inputs={"source": "rows"}, params={"table": {"connection": "db", "name": "t"}}
    )
    far.succeed()
    assert (far.root / "out.csv").read_text() == "'id';'text'\n'1';'=1+1'\n"
    with closing(sqlite3.connect(far.root / "a.db")) as database:
        assert database.execute("SELECT * FROM t").fetchall() == [(1, "=1+1")]
    assert far.read("out.xlsx") == [{"id": 1, "text": "=1+1"}]


@pytest.mark.parametrize("format", ["parquet", "csv", "tsv", "jsonl"])
def test_the_cluster_writes_a_folder_with_every_value(far, box, lake, format):
    nested = ", array(named_struct('a', 1.50, 'b', 'q\"')) AS nest" * (format in ("parquet", "jsonl"))
    far.add(
        "rows",
        rf"SELECT id, ' a,\t\"\\\né' AS text, 12345678901234567890.50 AS amount, 1e-7 AS f, TIMESTAMP_NTZ '2026-01-02 03:04:05.000006' AS at{nested} FROM range(0, 4, 1, 2)",
    )
    far.export("out", "rows", f"file://{lake}/out.{format}")
    assert far.succeed().nodes["out"].notes == [f"Wrote 4 rows to the folder file://{lake}/out.{format}."]
    assert by_id(box.read(f"{lake}/out.{format}/[!_]*", format=format)) == by_id(far.rows("rows"))


@pytest.mark.parametrize("formulas, written", [("escape", "'=1+1"), ("keep", "=1+1")])
def test_the_cluster_writes_no_formula_unasked(far, box, lake, formulas, written):
    far.add("rows", "SELECT * FROM VALUES (1, '=1+1'), (2, '- milk'), (-3, '+47 22 33') AS t(id, text)")
    far.export("out", "rows", f"file://{lake}/out.csv")
    assert "Column text has =1+1" in far.run().nodes["out"].error
    far.export("out", "rows", {"path": f"file://{lake}/out.csv", "formulas": formulas})
    far.succeed()
    assert [row["text"] for row in by_id(box.read(f"{lake}/out.csv/[!_]*", format="csv"))] == [
        "+47 22 33",
        written,
        "- milk",
    ]


def test_a_folder_is_replaced_only_when_asked_and_never_by_a_query_that_fails(far, lake):
    def write(query, **settings):
        far.add(
            "out",
            f"-- @kind export\n-- @param to: destination\nCOPY ({query}) TO {{{{ to }}}}",
            params={"to": {"path": f"file://{lake}/a.parquet", **settings}},
        )
        return far.run().nodes["out"].error, duckdb.execute(f"FROM '{lake}/a.parquet/*.parquet'").fetchall()

    assert write("SELECT 1 AS x") == (None, [(1,)])
    error, rows = write("SELECT 2 AS x")
    assert ("is already there" in error, rows) == (True, [(1,)])
    error, rows = write("SELECT 1 / id AS x FROM range(3)", overwrite=True)
    assert ("zero" in error, rows) == (True, [(1,)])
    assert write("SELECT 3 AS x", overwrite=True) == (None, [(3,)])


@pytest.mark.parametrize("engine", ["lake", None])
def test_a_source_reads_a_table_or_a_query_of_the_cluster(far, schema, engine):
    far.job_settings = {"engine": engine} if engine else {}
    source, old = (
        '-- @kind source\n-- @param lake: connection = "lake"\n-- @param name: text = "it\'s"\n',
        [{"id": 1, "name": "old"}],
    )
    far.add("table", template="read_table", params={"table": {"connection": "lake", "name": f"{schema}.t"}})
    assert far.result_of(source + f"SELECT t.* FROM {{{{ lake }}}}.{schema}.t WHERE id = 1") == far.rows("table") == old
    assert far.result_of(
        source + f"-- @output o on lake\nSELECT array(id * 1.50) AS x, {{{{ name }}}} AS name FROM {schema}.t"
    ) == [{"x": [Decimal("1.50")], "name": "it's"}]
    assert f"Did you mean '{schema}.t'" in far.error_of(source + f"SELECT * FROM {{{{ lake }}}}.{schema}.tt")


def test_a_query_on_the_cluster_cannot_write(far, cluster, schema):
    far.job_settings = {}
    assert "INSERT" in far.error_of(
        f"-- @kind source\n-- @param lake: connection = \"lake\"\n-- @output o on lake\nWITH a AS (SELECT 2, 'new') INSERT OVERWRITE TABLE {schema}.t SELECT * FROM a"
    )
    assert cluster.sql(f"SELECT * FROM {schema}.t") == [(1, "old")]


def test_a_file_cannot_be_read_as_a_table(far, lake):
    (lake / "secret.txt").write_text("x")
    assert "Unknown table 'text." in far.error_of(
        f'-- @kind source\n-- @param lake: connection = "lake"\nSELECT * FROM {{{{ lake }}}}.text.`{lake}/secret.txt`'
    )


def to_table(far, query, name, node="out", **settings):
    far.add("rows", query)
    far.add(node, template="write_table", inputs={"source": "rows"}, params={"table": {"name": name, **settings}})
    return far.run().nodes[node].error


def test_tables_are_created_added_to_and_replaced(far, cluster, schema):
    assert to_table(far, "SELECT 'new' AS name, 2.0 AS id", f"{schema}.t") is None
    assert cluster.sql(f"SELECT * FROM {schema}.t ORDER BY id") == [(1, "old"), (2, "new")]
    assert to_table(far, "SELECT '3' AS id", f"{schema}.t", mode="replace") is None
    assert cluster.sql(f"SELECT * FROM {schema}.t") == [(3, None)]
    assert to_table(far, "SELECT 1.50 AS amount", f"{schema}.other") is None
    far.add(
        "more",
        f'-- @kind export\n-- @param lake: connection = "lake"\nINSERT INTO {{{{ lake }}}}.{schema}.t SELECT 4, 5',
    )
    far.succeed("more")
    assert cluster.sql(f"SELECT * FROM {schema}.t, {schema}.other ORDER BY id") == [
        (3, None, Decimal("1.50")),
        (4, "5", Decimal("1.50")),
    ]


@pytest.mark.parametrize("value", ["2.6", "'00420'", "3000000000", "'x'"])
def test_a_value_that_a_table_would_change_fails_every_insert(far, cluster, schema, value):
    far.add(
        "good",
        f"-- @kind export\n-- @param lake: connection = \"lake\"\nINSERT INTO {{{{ lake }}}}.{schema}.t SELECT 4, 'new'",
    )
    error = to_table(far, f"SELECT {value} AS id", f"{schema}.t", mode="replace")
    assert error.endswith(f"Column id has '{value.strip(chr(39))}', which int in {schema}.t can't hold unchanged.")
    assert cluster.sql(f"SELECT * FROM {schema}.t") == [(1, "old")]


def test_an_upsert_needs_a_table_that_can_merge(far, cluster, schema):
    rows = "SELECT * FROM VALUES (1, 'changed'), (2, 'new') AS t(id, name)"
    assert "is 1 in more than one row" in to_table(
        far, "SELECT 1 AS id FROM range(2)", f"{schema}.t", mode="upsert", key=["id"]
    )
    assert to_table(far, rows, f"{schema}.t", mode="upsert", key=["id"])
    assert cluster.sql(f"SELECT * FROM {schema}.t") == [(1, "old")]
    if cluster.kind != "spark":  # which comes without Delta
        cluster.sql(f"CREATE TABLE {schema}.d USING delta AS SELECT * FROM {schema}.t")
        assert to_table(far, rows, f"{schema}.d", mode="upsert", key=["id"]) is None
        assert cluster.sql(f"SELECT * FROM {schema}.d ORDER BY id") == [(1, "changed"), (2, "new")]


def test_two_exports_fill_one_new_table(far, cluster, schema):
    far.add("first", template="write_table", inputs={"source": "rows"}, params={"table": f"{schema}.new"})
    assert to_table(far, "SELECT 1 AS id", f"{schema}.new") is None
    assert cluster.sql(f"SELECT * FROM {schema}.new") == [(1,), (1,)]


@pytest.mark.parametrize("place", ["{}/*/*.parquet", "file://{}/", "file://{}/zip=0*/*.parquet", "file://{}/zip=007"])
def test_a_column_that_folders_give_is_kept_unchanged_or_the_read_refused(far, cluster, lake, place):
    duckdb.execute(f"COPY (SELECT 1 AS id, '007' AS zip) TO '{lake}' (FORMAT parquet, PARTITION_BY zip)")
    if error := far.load(place.format(lake), format="parquet").error:
        assert (cluster.kind != "spark", "zip=" in place, "zip=" in error) == (True, True, True)
    else:
        assert far.rows("it") == [{"id": 1, "zip": "007"}]


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_a_column_that_one_file_lacks_is_null_there_or_the_read_refused(far, cluster, lake, scheme):
    duckdb.execute(f"COPY (SELECT 1 AS id) TO '{lake}/a.parquet'; COPY (SELECT 2 AS id, 5 AS n) TO '{lake}/b.parquet'")
    error = far.load(f"{scheme}{lake}/*.parquet").error
    if scheme and cluster.kind != "spark":
        assert "have different columns" in error
    else:
        assert by_id(far.rows("it")) == [{"id": 1, "n": None}, {"id": 2, "n": 5}]


@pytest.mark.parametrize(
    "value",
    ["uuid()", "TIMESTAMP_NS '2026-01-02 03:04:05.123456789'", "18446744073709551615::UBIGINT", "INTERVAL 1 MONTH"],
)
def test_parquet_that_a_cluster_would_read_differently_is_sent(far, box, lake, value):
    duckdb.execute(f"COPY (SELECT {value} AS x) TO '{lake}/a.parquet'")
    assert far.read(f"{lake}/a.parquet") == box.read(f"{lake}/a.parquet")


def test_a_csv_at_a_url_keeps_a_lone_null_and_a_long_quoted_value(far, lake):
    at_url(far, lake, {"a.csv": 'x\n""\n"' + '""a,' * 20_000 + '"\n'}, "a.csv")
    assert sorted(len(row["x"] or "") for row in far.rows("it")) == [0, 60_000]


def test_a_write_that_fails_names_those_that_stay(far, cluster, schema):
    far.add("first", template="write_table", inputs={"source": "rows"}, params={"table": f"{schema}.t"})
    assert to_table(far, "SELECT 2 AS id", "no_such_schema.t").endswith(
        f"Already written, and not taken back: {schema}.t."
    )
    assert cluster.sql(f"SELECT count(*) FROM {schema}.t") == [(2,)]
