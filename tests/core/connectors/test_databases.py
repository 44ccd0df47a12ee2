import asyncio
import re
import sys
import threading
from decimal import Decimal

import pytest

from querylane_tui.core.run.control import Control
from tests import servers
from tests.sandbox import until

SOURCE = '-- @kind source\n-- @param c: connection = "db"\n'
EXPORT = '-- @kind export\n-- @input rows\n-- @param c: connection = "db"\n'
EVERYWHERE = {
    "big": "9223372036854775807",
    "small": "(-5)::TINYINT",
    "money": "-1234567890.12",
    "float": "0.30000000000000004::DOUBLE",
    "flag": "true",
    "text": "'it''s \"q\", \\N \\ ' || chr(13) || chr(10) || 'é🍩 '",
    "marker": "'\\N'",
    "blank": "''",
    "code": "'00420'",
    "day": "DATE '1815-12-10'",
    "moment": "TIMESTAMP '2026-12-31 23:59:59.999999'",
    "bytes": "'\\x00\\xFF,'::BLOB",
    'Odd `"name"': "1",
}
NOT_IN_SQLITE = {
    "huge": "170141183460469231731687303715884105",
    "exact": "12345678901234567890.123456789",
    "clock": "TIME '23:59:58.5'",
}
WITH_RICH_TYPES = {
    "instant": "TIMESTAMPTZ '2026-06-01 12:00:00+05:30'",
    "forever": "'infinity'::DATE",
    "ancient": "TIMESTAMP '0044-03-15 (BC) 12:00:00'",
    "odd": "['nan', '-inf']::DOUBLE[]",
    "gap": "INTERVAL '-1 month' + INTERVAL '2 days 3.000004 seconds'",
    "id": "'123e4567-e89b-12d3-a456-426614174000'::UUID",
    "document": """'{"a":[1,null]}'::JSON""",
    "tags": "['a,\"b\\', NULL, 'NULL', '']",
    "nest": "{'a': [[1], [2, 3]]}",
    "mood": "'ok'::ENUM('ok')",
}


def select(values):
    return "SELECT " + ", ".join(f'{sql} AS "{name.replace(chr(34), chr(34) * 2)}"' for name, sql in values.items())


def test_values_come_back_from_a_new_table_as_they_went_in(box, db):
    values = (
        EVERYWHERE
        | (NOT_IN_SQLITE if db.type != "sqlite" else {})
        | (WITH_RICH_TYPES if db.type in ("postgres", "duckdb") else {})
    )
    report = db.write(f"{select(values)} UNION ALL BY NAME SELECT 2 AS small")
    assert (report.error, report.notes) == (None, [f"Added 2 rows to {db.schema}.t on db, a new table."])
    assert db.read("t") == box.rows("rows")


def test_a_new_table_is_wide_enough_for_tomorrow(db):
    db.write("SELECT 1::TINYINT AS n, 1.5 AS price, 'a'::ENUM('a') AS word")
    assert db.write("SELECT 9000000000 AS n, 123456.789 AS price, repeat('x', 70000) AS word").error is None


@pytest.mark.zones
def test_postgres_types(postgres):
    postgres(
        "CREATE TYPE mood AS ENUM ('ok')",
        "CREATE DOMAIN price AS numeric(6, 2)",
        "ALTER ROLE tester SET DateStyle = 'SQL, DMY'",
    )
    cases = {
        "1.5::price": ("DECIMAL(6,2)", Decimal("1.5")),
        "1 / 3.0": ("DECIMAL(38,20)", Decimal("0.33333333333333333333")),
        "10::numeric ^ 40": ("VARCHAR", "1" + "0" * 40 + "." + "0" * 16),
        "'NaN'::numeric": ("DOUBLE", "NaN"),
        "7::numeric": ("DECIMAL(18,0)", 7),
        "12.34::money": ("DECIMAL(19,2)", Decimal("12.34")),
        "0.1::real": ("FLOAT", Decimal("0.1")),
        "'ok'::mood": ("VARCHAR", "ok"),
        "'10.0.0.0/8'::cidr": ("VARCHAR", "10.0.0.0/8"),
        "'2026-01-02'::date": ("DATE", "2026-01-02"),
        "'-infinity'::timestamptz": ("TIMESTAMP WITH TIME ZONE", "-infinity"),
        "'10:00+02'::timetz": ("TIME WITH TIME ZONE", "10:00:00+02:00"),
        "'{{1,2},{3,NULL}}'::int[]": ("INTEGER[][]", [[1, 2], [3, None]]),
        "'{1.25,3}'::numeric[]": ("DECIMAL(18,2)[]", [Decimal("1.25"), 3]),
        "'{}'::mood[]": ("VARCHAR[]", []),
        "'{\"n\": 0.1234567890123456789}'::jsonb": ("JSON", {"n": Decimal("0.1234567890123456789")}),
    }
    postgres(f"CREATE VIEW v AS SELECT {', '.join(f'{sql} AS c{n}' for n, sql in enumerate(cases))}")
    [row] = postgres.read("V")
    assert list(zip(postgres.types(), row.values(), strict=True)) == list(cases.values())


@pytest.mark.zones
def test_mysql_types(box, mysql):
    cases = {
        ("BIGINT UNSIGNED", "18446744073709551615"): ("UBIGINT", 2**64 - 1),
        ("INT(5) ZEROFILL", "7"): ("UINTEGER", 7),
        ("DECIMAL(8,2)", "-1.50"): ("DECIMAL(8,2)", Decimal("-1.5")),
        ("DECIMAL(65,30)", "1.25"): ("DECIMAL(18,2)", Decimal("1.25")),
        ("DATE", "'0000-00-00'"): ("VARCHAR", "0000-00-00"),
        ("TIME", "'100:00:00'"): ("VARCHAR", "100:00:00"),
        ("TIMESTAMP NULL", "'2026-01-02 03:04:05'"): ("TIMESTAMP WITH TIME ZONE", None),
        ("ENUM('a', 'b')", "'b'"): ("VARCHAR", "b"),
        ("FLOAT", "1234567.5"): ("FLOAT", Decimal("1234567.5")),
        ("BIT(9)", "257"): ("UBIGINT", 257),
        ("VARBINARY(4)", "x'00ff'"): ("BLOB", "\\x00\\xFF"),
    }
    columns, values = (
        ", ".join(f"c{n} {type}" for n, (type, _) in enumerate(cases)),
        ", ".join(value for _, value in cases),
    )
    mysql("SET time_zone = '+02:00', sql_mode = ''", f"CREATE TABLE t ({columns})", f"INSERT INTO t VALUES ({values})")
    [row] = mysql.read("t")
    assert list(zip(mysql.types(), (row | {"c6": None}).values(), strict=True)) == list(cases.values())
    assert box.result_of("-- @input back\nSELECT c6 = '2026-01-02 01:04:05Z' AS same FROM {{ back }}") == [
        {"same": True}
    ]
    assert mysql.write("SELECT TIMESTAMPTZ '2026-06-01 12:00:00+05:30' AS moment", "zoned").error is None
    assert mysql.read("zoned") == [{"moment": "2026-06-01T06:30:00"}]


def test_sqlite_columns_get_the_type_that_all_their_values_have(sqlite):
    sqlite(
        "CREATE TABLE t (mixed INT, numbers, far, day DATE, vague DATE)",
        "INSERT INTO t VALUES (1, 1, 9007199254740993, '2026-01-02', '2026-01-02'), ('x', 2.5, 0.5, NULL, '2026-01-02 10:00')",
    )
    rows = sqlite.read("t")
    assert sqlite.types() == ["VARCHAR", "DOUBLE", "VARCHAR", "DATE", "VARCHAR"]
    assert rows[0] == {
        "mixed": "1",
        "numbers": 1,
        "far": "9007199254740993",
        "day": "2026-01-02",
        "vague": "2026-01-02",
    }


def test_a_source_reads_tables_in_outputs_messages_and_tests(box, db):
    db("CREATE TABLE people (id INT, name VARCHAR(9))", "INSERT INTO people VALUES (1, 'a'), (2, NULL)")
    table = f"{{{{ c }}}}.{db.schema}.people"
    code = f"SELECT people.id FROM {table} WHERE name = 'a';\n-- @message\nSELECT 'info' AS level, count(*)::TEXT AS message FROM {{{{ c }}}}.PEOPLE;"
    box.add("it", f"{SOURCE}{code}\n-- @test named: warning\nFROM {table} WHERE name IS NULL")
    report = box.succeed().nodes["it"]
    assert (box.rows("it"), report.messages[0].message, report.tests[0].failing_rows) == ([{"id": 1}], "2", 1)
    assert f"Did you mean '{db.schema}.people'?" in box.error_of(SOURCE + "FROM {{ c }}.peple")


def test_a_native_query_binds_its_values(box, db):
    nasty = "x' OR '1'='1 \\' %s ? --"
    db.write("SELECT unnest([1, 2, 3]) AS n, 'x'' OR ''1''=''1 \\'' %s ? --' AS word, DATE '2026-01-02' AS day")
    declared = '-- @param w: text\n-- @param ns: list<number> = [1, 3]\n-- @param d: date = "2026-01-01"\n-- @param col: identifier = "n"\n'
    query = "-- @output found on c\nSELECT {{ col }} FROM t WHERE word = {{ w }} AND word LIKE 'x%' AND n IN {{ ns }} AND day > {{ d }} ORDER BY n -- end"
    box.add(
        "it",
        f"{SOURCE}{declared}{query}\n-- @output total\nSELECT sum(n) AS n FROM {{{{ found }}}}",
        params={"w": nasty},
    )
    box.succeed("it")
    assert (box.rows("it", "found"), box.rows("it", "total")) == ([{"n": 1}, {"n": 3}], [{"n": 4}])


@pytest.mark.parametrize("query, word", [("DELETE FROM t", "DELETE"), ("SELECT * INTO u FROM t", "INTO")])
def test_a_native_query_that_plainly_writes_is_refused_before_the_run(box, db, query, word):
    box.add("it", f"{SOURCE}-- @output x on c\n{query}")
    assert box.problems() == [f"jobs/main/it.sql:4: {word} isn't allowed here: a query on a connection only reads."]


@pytest.mark.parametrize(
    "type, setup, query, refusal",
    [
        (
            "postgres",
            "CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM t RETURNING n'",
            "SELECT wipe()",
            "in a read-only transaction",
        ),
        ("postgres", "SELECT 1", "WITH gone AS (DELETE FROM t RETURNING *) SELECT * FROM gone", "data-modifying"),
        (
            "mysql",
            "CREATE FUNCTION wipe() RETURNS int DETERMINISTIC BEGIN DELETE FROM t; RETURN 1; END",
            "SELECT wipe()",
            "in a READ ONLY transaction",
        ),
        ("sqlite", "SELECT 1", "WITH x AS (SELECT 1) DELETE FROM t", "attempt to write a readonly database"),
        ("duckdb", "SELECT 1", "WITH gone AS (DELETE FROM t RETURNING *) SELECT * FROM gone", "in read-only mode"),
    ],
)
def test_a_write_hidden_in_a_native_query_is_refused_by_the_database(request, box, type, setup, query, refusal):
    db = request.getfixturevalue(type)
    db("CREATE TABLE t (n INT)", "INSERT INTO t VALUES (1)", setup)
    assert refusal in box.error_of(f"{SOURCE}-- @output x on c\n{query}")
    assert db("SELECT n FROM t") == [(1,)]
    # The same query does delete the row when nothing prevents it.
    db(query)
    assert db("SELECT n FROM t") == []


def test_append_replace_and_upsert(db):
    db("CREATE TABLE t (id INT, region VARCHAR(9), n INT, note VARCHAR(9) DEFAULT 'kept')")
    rows = "FROM (VALUES {}) AS v(ID, region, n)"
    db.write(rows.format("(9, 'z', 9)"))
    db.write(rows.format("(1, 'a', 1), (1, 'b', 2)"), mode="replace")
    db("UPDATE t SET note = 'mine'")
    for _ in range(2):
        assert db.write(rows.format("(1, 'b', 20), (2, 'a', 3)"), mode="upsert", key=["id", "region"]).error is None
    assert db("SELECT * FROM t ORDER BY n") == [(1, "a", 1, "mine"), (2, "a", 3, "kept"), (1, "b", 20, "mine")]


def test_an_upsert_creates_its_table_and_refuses_doubtful_keys(db):
    for n in (1, 2):
        assert db.write(f"SELECT unnest(['a', 'A', 'a ']) AS k, {n} AS n", mode="upsert", key=["k"]).error is None
    assert db("SELECT count(*), sum(n) FROM t") == [(3, 6)]
    assert "is b in more than one row" in db.write("SELECT unnest(['b', 'b']) AS k", mode="upsert", key=["k"]).error
    assert "null in a row" in db.write("SELECT NULL::TEXT AS k", mode="upsert", key=["k"]).error


@pytest.mark.parametrize(
    "declared, good, bad, holds_anything",
    [
        ("INT", "2.0", "2.6", ""),
        ("INT", "'420'", "'00420'", ""),
        ("DECIMAL(6,2)", "2.5::DOUBLE", "2.555", "sqlite"),
        ("DECIMAL(6,2)", "'2.50'", "'02.5'", ""),
        ("DOUBLE PRECISION", "0.1", "9007199254740993", ""),
        ("VARCHAR(3)", "'abc'", "'abc '", "sqlite duckdb"),
        ("DATE", "TIMESTAMP '2026-01-02'", "TIMESTAMP '2026-01-02 10:00:00'", "sqlite"),
        ("DATE", "'2026-01-02'", "'2026-01-02 10:00:00'", "sqlite"),
        ("TIMESTAMP(0)", "TIMESTAMP '2026-01-02 10:00:00'", "TIMESTAMP '2026-01-02 10:00:00.5'", "sqlite"),
    ],
)
def test_a_value_that_would_change_fails_the_export_and_leaves_the_table(db, declared, good, bad, holds_anything):
    db(f"CREATE TABLE t (v {declared})")
    assert db.write(f"SELECT {good} AS v").error is None
    before = db("SELECT * FROM t")
    error = db.write(f"SELECT {bad} AS v", mode="replace").error
    if db.type in holds_anything:
        assert error is None
    else:
        assert "can't hold unchanged" in error and db("SELECT * FROM t") == before


def test_a_late_failure_undoes_the_whole_export(db):
    db("CREATE TABLE t (n INT CHECK (n < 30000))", "INSERT INTO t VALUES (-1)")
    assert "constraint" in db.write("FROM range(30001) AS r(n)", mode="replace").error.lower()
    assert "Did you mean 'n'" in db.write("SELECT 1 AS nn", mode="replace").error
    assert db("SELECT n FROM t") == [(-1,)]


def test_a_nodes_inserts_are_one_transaction(box, db):
    db("CREATE TABLE a (x INT, y INT)", "CREATE TABLE b (x INT NOT NULL)")
    box.add("rows", "SELECT 1 AS y, 2 AS x")
    into = f"INSERT INTO {{{{ c }}}}.{db.schema}.a"
    code = f"-- @output one\n{into} FROM {{{{ rows }}}};\n-- @output two\n{into} BY NAME FROM {{{{ rows }}}};\n-- @output three\n{into} (y) (SELECT 3);\n"
    assert "null" in box.error_of(EXPORT + code + "-- @output four\nINSERT INTO {{ c }}.b VALUES (NULL)").lower()
    assert db("SELECT * FROM a") == []
    box.add("it", EXPORT + code)
    box.succeed()
    assert db("SELECT * FROM a ORDER BY y") == [(2, 1), (1, 2), (None, 3)]


def test_mysql_leaves_no_table_behind_and_refuses_one_that_cannot_roll_back(mysql):
    assert re.search("(?i)Incorrect double value|Data truncated", mysql.write("SELECT 'inf'::DOUBLE AS x").error)
    assert mysql("SHOW TABLES") == []
    mysql("CREATE TABLE t (x INT) ENGINE = MyISAM")
    assert "can't undo a failed write" in mysql.write("SELECT 1 AS x").error


@pytest.mark.parametrize(
    "change, cause",
    [({"password": "wrong-secret"}, "tester"), ({"port": 1}, "refused"), ({"database": "absent"}, "absent")],
)
def test_a_connection_that_fails_gives_its_cause_and_keeps_the_result(box, server, change, cause):
    server.write("SELECT 1 AS n")
    server.read("t")
    server.configure(**change)
    error = box.run("back").nodes["back"].error
    assert error.startswith("Can't connect to db: ") and cause in error and "wrong-secret" not in error
    assert box.rows("back") == [{"n": 1}]


def test_tls_settings_are_passed_on(box, server, tmp_path):
    encrypted = "SELECT ssl::int AS n FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
    if server.type == "mysql":
        schema = "information_schema" if server.is_mariadb else "performance_schema"
        encrypted = f"SELECT variable_value <> '' AS n FROM {schema}.session_status WHERE variable_name = 'SSL_CIPHER'"
    box.add("it", f"{SOURCE}-- @output x on c\n{encrypted}")
    ours, strange = str(server.folder / "server.crt"), str(servers.make_certificate(tmp_path)[0])
    for settings, expected in [
        ({}, 1),
        ({"sslmode": "disable"}, 0),
        ({"sslmode": "verify-ca", "sslrootcert": ours}, 1),
        ({"sslmode": "verify-full", "sslrootcert": ours, "host": "localhost"}, 1),
        ({"sslmode": "verify-full", "sslrootcert": ours}, None),
        ({"sslmode": "verify-ca", "sslrootcert": strange}, None),
    ]:
        server.configure(**settings)
        assert (box.rows("it")[0]["n"] if box.run().status == "success" else None) == expected, settings


def endless(box, server):
    rows = (
        "generate_series(1, 100000) AS a(n), generate_series(1, 100000) AS b"
        if server.type == "postgres"
        else ", ".join(f"information_schema.collations AS c{n}" for n in range(5))
    )
    box.add("it", f"{SOURCE}-- @output x on c\nSELECT 'endless' AS word FROM {rows}")
    if server.type == "postgres":
        return lambda: server("SELECT pid FROM pg_stat_activity WHERE state = 'active' AND query LIKE 'COPY%endless%'")
    return lambda: server("SELECT id FROM information_schema.processlist WHERE info LIKE 'SELECT ''endless%'")


def test_cancel_reaches_the_server(box, server):
    sleep = "pg_sleep" if server.type == "postgres" else "sleep"
    box.add("it", f"{SOURCE}-- @output x on c\nSELECT {sleep}(600) AS dozing")
    view, text = (
        ("pg_stat_activity WHERE state = 'active' AND", "query")
        if server.type == "postgres"
        else ("information_schema.processlist WHERE", "info")
    )
    dozing = f"SELECT 1 FROM {view} {text} LIKE '%(600)%' AND {text} NOT LIKE '%LIKE%'"

    async def cancelled():
        control = Control()
        run = asyncio.ensure_future(box.start(control=control))
        await asyncio.to_thread(until, lambda: server(dozing))
        control.cancel()
        return await run

    assert asyncio.run(cancelled()).status == "cancelled"
    until(lambda: not server(dozing))


def test_a_server_that_drops_us_mid_stream_fails_the_node(box, server):
    sessions = endless(box, server)
    end = "SELECT pg_terminate_backend({})" if server.type == "postgres" else "KILL {}"
    threading.Thread(target=lambda: server(end.format(until(sessions)[0][0]))).start()
    run = box.run()
    assert (run.status, box.reasons()) == ("failed", {"it": f"Run {run.id} failed"})
    assert "connection" in run.nodes["it"].error.lower()


def test_a_missing_driver_gives_the_install_command(box, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "querylane_tui.core.connectors.databases.postgres_driver", raising=False)
    box.configure(connections={"db": {"type": "postgres"}})
    assert "pip install 'psycopg" in box.error_of(SOURCE + "FROM {{ c }}.t")


def test_reading_a_missing_file_does_not_create_it(box, sqlite):
    assert "There is no file my db.sqlite" in box.error_of(SOURCE + "FROM {{ c }}.t")
    assert not list(box.root.glob("*.sqlite"))
