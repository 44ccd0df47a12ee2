"""Reading a database night after night."""

import os
from decimal import Decimal

import pytest

SOURCE = '-- @kind source\n-- @param c: connection = "db"\n'
NATIVE = SOURCE + "-- @output x on c\n"
SINCE = SOURCE + "-- @param since: watermark({}) = {}\n-- @output x on c\n"


@pytest.mark.zones
@pytest.mark.parametrize("zone", ["Asia/Kolkata", "America/Los_Angeles"])
def test_a_watermark_with_a_zone_reads_each_row_once(box, server, zone):
    server(f"CREATE TABLE t (id INT, seen {'TIMESTAMP NULL' if server.type == 'mysql' else 'TIMESTAMPTZ'})")
    box.add("it", SINCE.format("seen", '"2001-01-01"') + "SELECT * FROM t WHERE seen > {{ since }}")
    for id in (1, 2, 3):
        server(f"INSERT INTO t VALUES ({id}, '2026-06-01 1{id}:30:00')")
        assert box.command("run", "main", env=os.environ | {"TZ": zone}).returncode == 0
        assert [row["id"] for row in box.rows("it")] == [id]


@pytest.mark.parametrize(
    "kind, declared",
    [
        ("postgres", "numeric"),
        ("mysql", "DECIMAL(65, 10)"),
        ("sqlite", "DECIMAL(10, 2)"),
        ("sqlite", "NUMERIC"),
        ("sqlite", "REAL"),
    ],
)
def test_quiet_and_whole_nights_keep_the_types(request, box, kind, declared):
    db = request.getfixturevalue(kind)
    db(f"CREATE TABLE t (id INT, amount {declared})")
    box.add("it", SINCE.format("id", 0) + "SELECT * FROM t WHERE id > {{ since }}", checks=[{"kind": "same_columns"}])
    box.add("total", "-- @input it\nSELECT sum(amount) AS total FROM {{ it }}")
    box.add(
        "load", template="write_table", inputs={"source": "it"}, params={"table": {"connection": "db", "name": "copy"}}
    )
    for id, amount in enumerate([None, "3", "2.5", None, "4", "NULL", "0.25"], 1):
        if amount:
            db(f"INSERT INTO t VALUES ({id}, {amount})")
        box.succeed()
    assert db("SELECT sum(amount) FROM copy") == [(Decimal("9.75"),)]


def test_a_computed_sqlite_column_keeps_its_last_type(box, sqlite):
    sqlite("CREATE TABLE t (n)")
    box.add("it", NATIVE + "SELECT n + 1 AS n FROM t", checks=[{"kind": "same_columns"}])
    for values in (["1.5"], [], ["2"]):
        sqlite("DELETE FROM t", *(f"INSERT INTO t VALUES ({value})" for value in values))
        assert box.succeed().nodes["it"].outputs["x"].columns[0].type == "DOUBLE"


def test_new_files_keep_their_types_too(box):
    box.add(
        "it",
        template="read_file",
        params={"path": {"path": "in/*.csv", "only": "new"}},
        checks=[{"kind": "same_columns"}],
    )
    for night, row in enumerate(["1.50,2026-01-01", "2,", ",2026-01-03"]):
        box.file(f"in/{night}.csv", f"amount,day\n{row}\n")
        box.succeed()
    box.file("in/9.csv", "amount,day\nn/a,2026-01-04\n")
    assert box.run().status == "stopped"


def test_a_native_query_has_every_digit_of_a_float_and_keeps_its_order(box, mysql):
    mysql("CREATE TABLE t (id INT, v FLOAT)", "INSERT INTO t VALUES (1, 16777216), (3, 0.1), (2, 1234567.5)")
    exact = [Decimal("0.1"), Decimal("1234567.5"), 16777216]
    for ending, count in (("", 3), (" LIMIT 2", 2)):
        found = box.result_of(
            NATIVE
            + f"WITH u AS (SELECT * FROM t) SELECT v, v FROM u WHERE '%' <> {{{{ environment }}}} ORDER BY id DESC{ending}"
        )
        assert [row["v_2"] for row in found] == exact[:count]


def test_mysqls_comments_and_names_can_hold_an_apostrophe(box, mysql):
    query = "# Bob's query; it goes into the report\nSELECT 1 AS `it's; {x}` # it isn't {{ nothing }}\n, {{ environment }} AS e; # done"
    message = "\n-- @message\nSELECT 'info' AS level, #1 || '' AS message FROM (SELECT 'it''s')"
    assert box.result_of(NATIVE + query + message) == [{"it's; {x}": 1, "e": "dev"}]


def test_postgres_keeps_its_hash_operators(box, postgres):
    query = """SELECT 5 # 1 AS x, {{ environment }} AS e, '{"a": "b"}'::jsonb\n#>> '{a}' AS v;"""
    assert box.result_of(NATIVE + query) == [{"x": 4, "e": "dev", "v": "b"}]
