"""A write changes the table that it names, exactly as told, and no other."""

import asyncio
import re
import secrets
from contextlib import closing
from decimal import Decimal

import pytest

from querylane_tui.core.connectors.databases.database_type import connect
from querylane_tui.core.run.control import Control
from querylane_tui.store.locks import taking_turns

UPSERT = {"mode": "upsert", "key": ["id"]}


@pytest.fixture(params=["postgres", "mysql", "sqlite"])
def cascading(request):
    return request.getfixturevalue(request.param)


def family(db, action):
    db(
        "CREATE TABLE t (id INT PRIMARY KEY, code VARCHAR(9) UNIQUE)",
        f"CREATE TABLE child (parent INT, FOREIGN KEY (parent) REFERENCES t (id) {action})",
        "INSERT INTO t VALUES (1, 'a'), (2, 'b')",
        "INSERT INTO child VALUES (1)",
    )


def rows(*listed, names="id, code"):
    return f"FROM (VALUES {', '.join(map(repr, listed))}) AS v({names})"


@pytest.mark.parametrize("action", ["ON DELETE CASCADE", "ON DELETE SET NULL"])
def test_replace_keeps_the_rows_that_refer_to_the_table(cascading, action):
    family(db := cascading, action)
    assert db.write(rows((1, "new"), (3, "b")), mode="replace").error is None
    assert "id '1', which the new rows lack" in db.write(rows((3, "c")), mode="replace").error
    assert "Write the column id too" in db.write("SELECT 'z' AS code", mode="replace").error
    assert "more than one row" in db.write(rows((1, "x"), (1, "y")), mode="replace").error
    assert (db("SELECT * FROM t ORDER BY id"), db("SELECT * FROM child")) == ([(1, "new"), (3, "b")], [(1,)])


def test_replace_keeps_the_rows_that_a_plain_key_refers_to(cascading):
    family(db := cascading, "")
    assert db.write(rows((1, "new"), (3, "b")), mode="replace").error is None
    assert re.search("which the new rows lack|(?i:foreign key)", db.write(rows((3, "c")), mode="replace").error)
    assert db("SELECT * FROM t ORDER BY id") == [(1, "new"), (3, "b")]


@pytest.mark.parametrize("on_child", ["USAGE", "SELECT"])
@pytest.mark.parametrize("action", ["ON DELETE CASCADE", ""])
def test_a_key_that_mysql_hides_from_the_user_does_not_cascade(mysql, on_child, action):
    family(mysql, action)
    user = f"u{secrets.token_hex(4)}"
    mysql(
        f"CREATE USER {user} IDENTIFIED BY 'secret-word'",
        f"GRANT CREATE TEMPORARY TABLES ON {mysql.schema}.* TO {user}",
        f"GRANT SELECT, INSERT, UPDATE, DELETE ON t TO {user}",
        f"GRANT {on_child} ON child TO {user}",
    )
    mysql.configure(user=user, password="secret-word")
    if action:
        assert mysql.write(rows((1, "new")), mode="replace").error is None
    else:
        assert re.search("foreign key|child", mysql.write(rows((3, "c")), mode="replace").error)
    assert mysql("SELECT * FROM child JOIN t ON id = parent") == [(1, 1, "new" if action else "a")]


@pytest.mark.parametrize("policy", ["REPLACE", "IGNORE"])
def test_sqlite_drops_no_row_on_a_conflict(sqlite, policy):
    sqlite(f"CREATE TABLE t (id INT, code TEXT UNIQUE ON CONFLICT {policy})", "INSERT INTO t VALUES (7, 'a')")
    assert "UNIQUE" in sqlite.write(rows((1, "a"), (2, "b"))).error
    assert sqlite("SELECT * FROM t") == [(7, "a")]


def test_replace_writes_no_row_that_its_view_hides(server):
    server("CREATE TABLE t (id INT, code VARCHAR(9))", "CREATE VIEW v AS SELECT * FROM t WHERE id = 1")
    assert "each run would add them again" in server.write(rows((1, "a"), (2, "b")), "v", mode="replace").error
    assert server("SELECT * FROM t") == []


def test_an_upsert_does_not_cascade_a_new_id(cascading):
    family(db := cascading, "ON UPDATE CASCADE")
    assert db.write(rows((1, "a"), (20, "b")), mode="upsert", key=["code"]).error is None
    assert "which the new rows change" in db.write(rows((10, "a")), mode="upsert", key=["code"]).error
    assert db("SELECT * FROM child") == [(1,)]


def test_replace_does_not_cascade_through_a_view(server):
    family(server, "ON DELETE CASCADE")
    server("CREATE VIEW v AS SELECT * FROM t")
    assert f"Write to {server.schema}.t itself" in server.write(rows((1, "a")), "v", mode="replace").error
    assert server("SELECT * FROM child") == [(1,)]


@pytest.mark.parametrize("settings", [{"mode": "replace"}, UPSERT], ids=["replace", "upsert"])
@pytest.mark.parametrize("exists", [True, False])
def test_overlapping_runs_take_turns(box, db, settings, exists):
    if exists:
        db("CREATE TABLE t (id BIGINT, n BIGINT)")
    box.add("rows", "SELECT range AS id, 1 AS n FROM range(20000)")
    table = {"connection": "db", "name": "t", **settings}
    box.add("load", template="write_table", inputs={"source": "rows"}, params={"table": table})
    for job in ("second", "third"):
        for file in (box.root / "jobs/main").iterdir():
            box.file(f"jobs/{job}/{file.name}", file.read_bytes())
    runs = [box.spawn("run", job) for job in ("main", "second", "third")]
    assert [run.wait() for run in runs] == [0, 0, 0]
    assert db("SELECT count(*) FROM t") == [(20000,)]
    assert not list(box.root.glob(".*turn"))


async def test_a_write_waits_for_its_turn_and_can_be_cancelled_meanwhile(box, db, tmp_path):
    db.write("SELECT 1 AS id")
    connection = box.project.environment().connections["db"]
    if "path" in db.settings:
        holder = taking_turns(box.root / db.settings["path"], lambda: None)
    else:
        driver = connect(connection, tmp_path, writable=True)
        driver.take_turn(driver.require(["t"]))
        holder = closing(driver)
    with holder:
        control = Control()
        run = asyncio.ensure_future(box.start(control=control))
        assert not (await asyncio.wait([run], timeout=0.7))[0]
        control.cancel()
        assert (await run).status == "cancelled"
    assert db("SELECT count(*) FROM t") == [(1,)]


CASELESS = {
    "postgres": "citext",
    "mysql": "VARCHAR(9) COLLATE utf8mb4_general_ci",
    "sqlite": "TEXT COLLATE NOCASE",
    "duckdb": "TEXT COLLATE NOCASE",
}


def test_keys_that_the_server_takes_for_one_are_refused(db):
    if db.type == "postgres":
        db("CREATE EXTENSION citext")
    db(f"CREATE TABLE t (id {CASELESS[db.type]}, code INT)")
    assert "in more than one row" in db.write(rows(("abc", 1), ("ABC", 2)), **UPSERT).error
    for code in (1, 2):
        assert db.write(rows(("abc", code)), **UPSERT).error is None
    assert f"is 'ABC', which {db.schema}.t takes for its 'abc'" in db.write(rows(("ABC", 3)), **UPSERT).error
    assert db("SELECT * FROM t") == [("abc", 2)]


@pytest.mark.parametrize(
    "kind, declared, good, bad",
    [
        ("mysql", "BINARY(3)", "'abc'::BLOB", "'ab'::BLOB"),
        ("mysql", "ENUM('a', 'it''s')", "'it''s'", "'A'"),
        ("mysql", "ENUM('2', '1')", "1", "0"),
        ("mysql", "SET('a', 'b')", "'a,b'", "'b,a'"),
        ("mysql", "FLOAT", "1234567.5", "16777217"),
        ("postgres", "name", "repeat('x', 63)", "repeat('é', 32)"),
        ("postgres", "name[]", "['x']", "[repeat('x', 64)]"),
        ("postgres", '"char"', "'x'", "'xy'"),
        ("postgres", "numeric(10, 2)", "'nan'::DOUBLE", "'inf'::DOUBLE"),
    ],
)
def test_a_value_comes_back_the_same_or_is_refused(request, box, kind, declared, good, bad):
    db = request.getfixturevalue(kind)
    db(f"CREATE TABLE t (v {declared})")
    assert db.write(f"SELECT {good} AS v").error is None
    assert str(db.read("t")) == str(box.rows("rows")).replace("1}", "'1'}")
    assert "can't hold unchanged" in db.write(f"SELECT {bad} AS v").error


def test_json_numbers_reach_mysql_whole_or_not_at_all(mysql):
    mysql("CREATE TABLE t (v JSON)")
    fine = """SELECT '{"a": [18446744073709551615, 0.5, 1e3], "s": "0.1234567890123456789"}'::JSON AS v"""
    assert mysql.write(fine).error is None
    error = mysql.write("SELECT {n: 0.1234567890123456789} AS v", mode="replace").error
    if mysql.is_mariadb:
        assert "0.1234567890123456789" in mysql("SELECT v FROM t")[0][0]
    else:
        assert "has '0.1234567890123456789', which MySQL's JSON can't hold" in error


def test_the_whole_search_path_is_searched(postgres):
    postgres("CREATE SCHEMA tester", "CREATE TABLE public.sales (n INT)")
    assert postgres.write("SELECT 1 AS n", "sales").notes == ["Added 1 row to public.sales on db."]
    assert postgres.read("sales") == [{"n": 1}]
    assert postgres.write("SELECT 1 AS n", "other").notes == ["Added 1 row to tester.other on db, a new table."]


@pytest.mark.parametrize("declared", ["serial", "INT GENERATED ALWAYS AS IDENTITY"])
@pytest.mark.parametrize("settings", [{}, {"mode": "replace"}, UPSERT], ids=["append", "replace", "upsert"])
@pytest.mark.parametrize("target", ["t", "v"])
def test_a_sequence_goes_on_after_the_ids_that_were_written(postgres, declared, settings, target):
    postgres(f"CREATE TABLE t (id {declared} PRIMARY KEY, code TEXT)", "CREATE VIEW v AS SELECT * FROM t")
    assert postgres.write(rows((1, "a"), (7, "b")), target, **settings).error is None
    assert postgres("INSERT INTO t (code) VALUES ('c') RETURNING id") == [(8,)]
    assert postgres.write(rows((2, "d")), target, **settings).error is None
    assert postgres("INSERT INTO t (code) VALUES ('e') RETURNING id") == [(9,)]


def test_an_upsert_leaves_an_identity_as_it_is(postgres):
    postgres("CREATE TABLE t (id INT GENERATED ALWAYS AS IDENTITY, code TEXT, n INT)")
    by_code = {"mode": "upsert", "key": ["code"]}
    for n in (1, 2):
        assert postgres.write(rows((5, "a", n), names="id, code, n"), **by_code).error is None
    assert "can't be changed" in postgres.write(rows((6, "a", 3), names="id, code, n"), **by_code).error
    assert postgres("SELECT * FROM t") == [(5, "a", 2)]


def test_a_computed_column_can_be_the_key(cascading):
    (db := cascading)("CREATE TABLE t (n INT, code VARCHAR(9), id INT GENERATED ALWAYS AS (n * 2) STORED)")
    for code in "ab":
        assert db.write(rows((2, code, 1), names="id, code, n"), **UPSERT).error is None
    assert "each run would add it again" in db.write(rows((7, "c", 3), names="id, code, n"), **UPSERT).error
    assert "computes id" in db.write(rows((2, "d"))).error
    assert db("SELECT * FROM t") == [(1, "b", 2)]


def test_every_mode_writes_through_a_view(server):
    server("CREATE TABLE t (id INT, code VARCHAR(9))", "CREATE VIEW v AS SELECT * FROM t WHERE id < 10")
    server("INSERT INTO t VALUES (50, 'outside'), (3, 'old')")
    assert server.write(rows((1, "a")), "v", mode="replace").error is None
    assert server.write(rows((2, "b")), "v").error is None
    assert server.write(rows((1, "a"), (2, "c"), (4, "d")), "v", **UPSERT).error is None
    assert "each run would add it again" in server.write(rows((60, "e")), "v", **UPSERT).error
    assert server("SELECT * FROM t ORDER BY id") == [(1, "a"), (2, "c"), (4, "d"), (50, "outside")]


def test_row_level_security_is_obeyed_and_drops_nothing(postgres):
    user = f"u{secrets.token_hex(4)}"
    postgres(
        f"CREATE USER {user} PASSWORD 'pw-of-the-loader'",
        "CREATE TABLE t (id INT, code TEXT)",
        "INSERT INTO t VALUES (50, 'hidden')",
        f"GRANT ALL ON t TO {user}",
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY",
        "CREATE POLICY own ON t USING (id < 10)",
    )
    postgres.configure(user=user, password="pw-of-the-loader")
    for settings in ({}, {"mode": "replace"}, UPSERT):
        assert postgres.write(rows((1, "a")), **settings).error is None
    assert "row-level security" in postgres.write(rows((60, "b"))).error
    postgres(
        *(f"CREATE POLICY no_{verb} ON t AS RESTRICTIVE FOR {verb} USING (false)" for verb in ("UPDATE", "DELETE"))
    )
    assert "update every row" in postgres.write(rows((1, "b")), **UPSERT).error
    assert "delete every row" in postgres.write(rows((1, "b")), mode="replace").error
    assert postgres("SELECT * FROM t ORDER BY id") == [(1, "a"), (50, "hidden")]


def test_a_server_that_requires_primary_keys_gets_them(box, mysql):
    setting = "innodb_force_primary_key" if mysql.is_mariadb else "sql_require_primary_key"
    mysql(f"SET GLOBAL {setting} = ON")
    try:
        assert mysql.write(rows((1, "a"))).error is None
        assert mysql.write(rows((1, "b"), (2, "c")), **UPSERT).error is None
        box.add(
            "more",
            '-- @kind export\n-- @input rows\n-- @param c: connection = "db"\nINSERT INTO {{ c }}.t VALUES (3, NULL)',
        )
        box.succeed("more")
    finally:
        mysql(f"SET GLOBAL {setting} = OFF")
    assert mysql.read("t") == [{"id": 1, "code": "b"}, {"id": 2, "code": "c"}, {"id": 3, "code": None}]


def test_nan_in_a_sized_numeric_is_read(postgres):
    postgres(
        "CREATE TABLE t (small numeric(10, 2), long numeric(30, 2), list numeric(10, 2)[])",
        "INSERT INTO t VALUES ('NaN', 'NaN', '{NaN}'), (12.34, 12345678901234567890.12, '{1.5}')",
    )
    assert postgres.read("t")[1] == {
        "small": Decimal("12.34"),
        "long": "12345678901234567890.12",
        "list": [Decimal("1.5")],
    }
    assert postgres.types() == ["DOUBLE", "VARCHAR", "DOUBLE[]"]


def test_the_host_comes_from_pghost(box, postgres, monkeypatch):
    box.configure(connections={"db": {key: value for key, value in postgres.settings.items() if key != "host"}})
    monkeypatch.setenv("PGHOST", "/no/such/socket")
    assert "/no/such/socket" in postgres.write("SELECT 1 AS n").error
    monkeypatch.setenv("PGHOST", "127.0.0.1")
    assert postgres.write("SELECT 1 AS n").error is None


def test_a_duckdb_sequence_goes_on_too(duckdb):
    duckdb("CREATE SEQUENCE ids", "CREATE TABLE t (id INT DEFAULT nextval('ids'), code TEXT)")
    for id, following in ((7, 8), (2, 9)):
        assert duckdb.write(rows((id, "a"))).error is None
        assert duckdb("INSERT INTO t (code) VALUES ('b') RETURNING id") == [(following,)]
