"""Connection URLs, new columns and schemas, and fetching only a part of a table."""

from urllib.parse import quote

import pytest

from querylane_tui.core.connectors.databases.narrowing import Need
from querylane_tui.core.engines.duck import external_io
from querylane_tui.core.problems import InvalidProject

TABLE = """CREATE TABLE t (id INTEGER, price DECIMAL(6, 2), name VARCHAR(9), pad CHAR(3), day DATE, f REAL, other INTEGER)"""
ROWS = """INSERT INTO t VALUES (1, 1.50, 'a', 'a', '2026-01-01', 0.1, 7), (2, 2.25, 'A', 'b', '2026-01-02', 0.2, 7),
    (3, NULL, 'b ', NULL, NULL, NULL, 8), (NULL, 0.10, 'B', 'c', '2026-01-03', 0.3, 9)"""
QUERIES = """
SELECT id FROM $t WHERE id > 1 AND name = 'A'
SELECT name FROM $t WHERE name > 'a' OR id = 1
SELECT name FROM $t WHERE name <> 'a' AND name < 'b'
SELECT id FROM $t WHERE name IN ('a', 'b') AND pad = 'a'
SELECT id FROM $t WHERE 2 <= id AND id BETWEEN 1.5 AND 3 AND price IS NULL
SELECT id FROM $t WHERE price = 0.1::FLOAT OR f = 0.1::FLOAT
SELECT id FROM $t WHERE price IN (1.5, 0.1e0)
SELECT id FROM $t WHERE day >= DATE '2026-01-03' - INTERVAL 1 DAY
SELECT id FROM $t WHERE day = '2026-01-02 10:00:00' AND id = '2'
SELECT id FROM $t WHERE name COLLATE nocase = 'a'
SELECT count(*) FROM $t
SELECT x FROM $t AS x WHERE id = 1
SELECT x.to_json() FROM $t AS x
SELECT name.upper(), #1 FROM $t
SELECT b FROM $t AS x(a, b) WHERE a = 1
SELECT COLUMNS('^p') FROM $t
SELECT count(*) FROM (SELECT DISTINCT * EXCLUDE (id, price) FROM $t)
SELECT count(*) FROM (FROM $t UNION FROM $t)
SELECT id FROM $t NATURAL JOIN (SELECT 7 AS other)
SELECT n, x.id FROM range(5) AS r(n) LEFT JOIN $t AS x ON x.other = n + 5 WHERE x.id IS NULL
SELECT n FROM range(5) AS r(n) LEFT JOIN $t AS x ON x.id = n WHERE x.price > 2
SELECT n FROM range(5) AS r(n) ASOF JOIN $t AS x ON n >= x.id WHERE x.other = 7
SELECT a.id, b.name FROM $t AS a JOIN $t AS b USING (other) WHERE a.id = 1
SELECT n FROM range(3) AS r(n) WHERE EXISTS (SELECT 1 FROM $t WHERE id = n AND n > 1)
SELECT (SELECT max(n) FROM range(9) AS r(n) WHERE n < other) FROM $t
WITH s AS (FROM $t), r AS (SELECT id AS key FROM s) SELECT * FROM r
WITH s AS (FROM $t) SELECT s FROM s
WITH s AS (FROM $t LIMIT 2) SELECT name FROM s WHERE id > 1
SELECT id, row_number() OVER (ORDER BY id) AS n FROM $t QUALIFY n = 2
PIVOT $t ON other USING count(*)
""".strip().split("\n")


def source(sql):
    return '-- @kind source\n-- @param db: connection = "db"\n' + sql.replace("$t", "{{ db }}.t")


def test_fetching_a_part_never_changes_the_answer(box, db, monkeypatch):
    db(TABLE, ROWS)
    names = [f"q{number}" for number in range(len(QUERIES))]
    for name, sql in zip(names, QUERIES, strict=True):
        box.add(name, source(sql))

    def answers():
        run = box.succeed()
        return {
            sql: (run.nodes[name].outputs["result"].columns, sorted(map(repr, box.rows(name))))
            for name, sql in zip(names, QUERIES, strict=True)
        }

    narrowed = answers()
    monkeypatch.setattr(external_io, "need_of", lambda sql, path: Need())
    assert narrowed == answers()


def test_what_goes_to_the_server(box, server):
    server(TABLE, ROWS)
    sql = "-- @output a\nSELECT id FROM $t WHERE day >= {{ run_date }} - 9000 AND name = 'a' AND f > 0\n"
    sql += "-- @output b\nWITH s AS (SELECT * FROM $t) SELECT price FROM s"
    box.add("it", source(sql))
    first, second = (note.replace("`", '"') for note in box.succeed().nodes["it"].notes)
    assert first.startswith("Fetched 4 of 7 columns") and first.endswith(', where "day" >= … AND "name" = ….')
    assert second.startswith("Fetched 1 of 7 columns")
    assert (len(box.rows("it", "a")), len(box.rows("it", "b"))) == (1, 4)
    assert box.command("sql", "SELECT price FROM db.t WHERE id = 2", "--format", "csv").stdout == "price\n2.25\n"


@pytest.mark.parametrize("settings", [{}, {"mode": "upsert", "key": ["id"]}, {"mode": "history", "key": ["id"]}])
def test_a_new_column_is_added_only_on_request(box, db, settings):
    assert db.write("SELECT 1 AS id", **settings).error is None
    wider = "SELECT 2 AS id, DATE '2026-01-01' AS \"New one\""
    assert 'set new_columns = "add"' in db.write(wider, **settings).error
    assert "Added the column New one" in " ".join(db.write(wider, new_columns="add", **settings).notes)
    assert sorted((row["id"], row["New one"]) for row in db.read("t")) == [(1, None), (2, "2026-01-01")]


@pytest.mark.parametrize("kind", ["postgres", "mysql", "duckdb"])
def test_a_missing_schema_is_created(box, request, kind):
    db = request.getfixturevalue(kind)
    schema = f"new_{abs(hash(box.root))}"
    assert f"Created the schema {schema}." in db.write("SELECT 1 AS id", f"{schema}.t").notes
    assert db.write("SELECT 1 AS id", f"{schema.upper()}.u").error is None
    assert db.read(f"{schema}.u") == [{"id": 1}]


def test_a_url_stands_for_the_keys_and_its_password_is_a_secret(box, server, monkeypatch):
    keys = server.settings
    login = f"{keys['user']}:{quote(keys.get('password', ''), safe='')}"
    scheme = {"postgres": "postgresql+psycopg", "mysql": "mysql"}[keys["type"]]
    monkeypatch.setenv("URL", f"{scheme}://{login}@{keys['host']}:{keys['port']}/{keys['database']}?sslmode=prefer")
    server("CREATE TABLE t (id INTEGER)", "INSERT INTO t VALUES (1)")
    for url in ({"env": "URL"}, {"command": ["printenv", "URL"]}):
        box.configure(connections={"db": {"type": keys["type"], "url": url}})
        assert server.read("t") == [{"id": 1}]
    for wrong in ("postgres://me:can/ary@host/db", "postgres://me:can#ary@host/db", "http://me:canary@host"):
        box.configure(connections={"db": {"type": "postgres", "url": wrong}})
        with pytest.raises(InvalidProject, match="Write it as postgresql://") as refusal:
            server.read("t")
        assert "can" not in str(refusal.value)
