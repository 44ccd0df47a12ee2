"""Queries over published results and connections, which change nothing."""

import json
import signal
import subprocess
import threading
import time
from contextlib import closing

import duckdb
import pytest

from querylane_tui.core.editing.new_queries import node_of_query
from querylane_tui.core.problems import Cancelled, NodeError
from querylane_tui.core.queries.console import ConsoleQuery, ConsoleQuestion, resolve
from querylane_tui.core.queries.credentials import without_credentials
from querylane_tui.core.queries.history import ConsoleHistory
from querylane_tui.core.queries.published import answer_to, catalog_of
from querylane_tui.core.sql.structure import Cursor
from tests.sandbox import NEVER_ENDS, until


@pytest.fixture
def ask(box):
    box.add("a", "SELECT n AS id, 'x' || n % 2 AS kind FROM range(3) AS t(n)")
    box.add("b", "-- @output x\nSELECT 1 AS id;\n-- @output y\nSELECT 2 AS id")
    box.succeed()

    def rows_of(text):
        with (
            answer_to(text, box.project.environment(), box.store) as answer,
            closing(box.results.browse(answer.stored)) as table,
        ):
            return [tuple(json.loads(row).values()) for batch in table.json_rows() for row in batch]

    return rows_of


def files_in(box):
    ignored = ("history.sqlite-shm", "queries")
    files = (file for file in box.root.rglob("*") if file.is_file() and file.name not in ignored)
    return {file: file.read_bytes() for file in files}


@pytest.mark.parametrize(
    "text, rows",
    [
        ("SELECT a.id, main.b_x.id FROM MAIN.A JOIN main.b_x USING (id);", [(1, 1)]),
        ('FROM main."b.y" -- the second', [(2,)]),
        ("WITH a AS (SELECT 9) FROM a, main.b_y", [(9, 2)]),
        ("PIVOT main.a ON kind USING sum(id)", [(2, 1)]),
        ("SELECT column_name FROM (DESCRIBE main.a)", [("id",), ("kind",)]),
        ("SELECT {{ environment }}, ';'", [("dev", ";")]),
    ],
)
def test_a_query_reads_published_results(ask, text, rows):
    assert ask(text) == rows


@pytest.mark.parametrize(
    "text, complaint",
    [
        ("DROP TABLE main.a", "Only a query"),
        ("CREATE TABLE t AS FROM main.a", "Only a query"),
        ("COPY main.a TO 'out.csv'", "Only a query"),
        ("WITH w AS (COPY (SELECT 1) TO 'out.csv') SELECT 1", "COPY isn't allowed"),
        ("WITH w AS (DELETE FROM main.a RETURNING *) FROM w", "DELETE isn't allowed"),
        ("ATTACH 'other.db'", "Only a query"),
        ("SET threads = 1", "Only a query"),
        ("SELECT 1; DROP TABLE main.a", "one query at a time"),
        ("FROM read_text('querylane.toml')", "read_text() isn't allowed"),
        ("FROM query('SELECT 1')", "query() isn't allowed"),
        ("FROM 'in.csv'", "No file matches"),
        ("FROM main.b", "Name one: main.b_x, main.b_y"),
        ("FROM main.aa", "Did you mean 'main.a'"),
        ("FROM {{ a }}", "written job.node"),
        ("-- @on nowhere\nSELECT 1", "Unknown database connection"),
        (" ; ", "no query yet"),
        ("SELECT 'open", "nterminated"),
    ],
)
def test_anything_else_is_refused_and_changes_nothing(box, ask, text, complaint):
    before = files_in(box)
    with pytest.raises(NodeError) as refusal:
        ask(text)
    assert complaint in str(refusal.value) and files_in(box) == before


def test_a_name_that_two_results_share_is_refused(box, ask):
    box.add("b_x", "SELECT 7")
    box.succeed()
    with pytest.raises(NodeError, match="more than one result"):
        ask("FROM main.b_x")
    assert ask('FROM main."b_x.result"') == [(7,)]


def test_a_kept_table_is_read_whole(box, ask, kept):
    kept.from_files(mode="upsert", key=["id"])
    kept.night("id,v\n1,a\n2,a\n")
    kept.night("id,v\n2,b\n")
    assert (ask("FROM main.t ORDER BY id"), ask("FROM main.t_result_new")) == ([(1, "a"), (2, "b")], [(2, "b")])


def test_a_connection_is_read_and_cannot_be_written(box, ask, db):
    db("CREATE TABLE t (id INT)")
    db("INSERT INTO t VALUES (1), (5)")
    assert ask("SELECT kind FROM db.t JOIN main.a USING (id)") == [("x1",)]
    assert ask("-- @on db\nSELECT max(id) AS top FROM t") == [(5,)]
    for text in ("DELETE FROM t", "WITH gone AS (DELETE FROM t RETURNING id) SELECT * FROM gone", "SELECT 1 INTO u"):
        with pytest.raises(NodeError):
            ask(f"-- @on db\n{text}")
    assert db("SELECT count(*) FROM t") == [(2,)]


def test_a_function_with_effects_meets_a_read_only_transaction(box, ask, postgres):
    box.configure(connections={"db": postgres.settings})
    postgres("CREATE SEQUENCE numbers")
    with pytest.raises(NodeError, match="read-only transaction"):
        ask("-- @on db\nSELECT nextval('numbers')")


@pytest.mark.parametrize("after", [0, 0.3])
def test_an_endless_query_is_cancelled_and_leaves_no_file(box, after):
    environment = box.project.environment()
    question = ConsoleQuestion(
        ConsoleQuery.whole(NEVER_ENDS), catalog_of(environment, box.store), environment, box.store
    )
    threading.Timer(after, question.interrupt).start()
    with closing(question), pytest.raises(Cancelled):
        question.ask()
    assert not list((box.store.folder / "scratch/.queries").iterdir())


def test_what_a_killed_query_left_is_deleted_by_the_next(box, ask):
    child = box.spawn("sql", NEVER_ENDS)
    scratch = box.store.folder / "scratch/.queries"
    while not list(scratch.glob("*/answer*")):
        time.sleep(0.02)
    assert ask("SELECT 1") == [(1,)] and len(list(scratch.iterdir())) == 1
    child.kill()
    child.wait()
    assert ask("SELECT 1") == [(1,)] and not list(scratch.iterdir())


def test_a_result_larger_than_the_memory_limit_is_sorted_and_written(box):
    box.configure(memory_limit="500MB")
    query = "SELECT n, repeat(md5(n::TEXT), 4) AS text FROM range(3_000_000) AS t(n) ORDER BY text"
    assert "Wrote 3,000,000 rows" in box.command("sql", query, "-o", "big.parquet").stderr
    assert duckdb.sql(
        f"SELECT count(*) FROM read_parquet('{box.root}/big.parquet')".replace("[", "[[]")
    ).fetchall() == [(3_000_000,)]


@pytest.mark.parametrize(
    "marked, sql",
    [
        ("SELECT 1; SELECT |2;\nSELECT 3", "SELECT 2"),
        ("SELECT 1;|\n\nSELECT 3", "SELECT 1"),
        ("WITH a AS (SELECT 1), b AS (FROM |a) FROM b, c", "WITH a AS (SELECT 1),\nb AS (FROM a) SELECT * FROM b"),
        ("WITH a AS (SELECT |1), b AS (oops", "WITH a AS (SELECT 1) SELECT * FROM a"),
        (
            "WITH a(x) AS MATERIALIZED (SELECT 1) FROM (|FROM a|) t",
            "WITH a(x) AS MATERIALIZED (SELECT 1) SELECT * FROM (FROM a)",
        ),
        ("FROM (WITH a AS (FROM x) FROM a), (WITH b AS (FROM |y) FROM b)", "WITH b AS (FROM y) SELECT * FROM b"),
    ],
)
def test_the_cursor_picks_a_statement_a_cte_or_a_selection(marked, sql):
    start = marked.index("|")
    end = marked.rindex("|") - (marked.count("|") - 1)
    assert ConsoleQuery.at(marked.replace("|", ""), Cursor(start, end)).sql == sql


@pytest.mark.parametrize(
    "text",
    [
        "SELECT a.kind, b_y.id FROM main.a, main.b_y, main.a AS again WHERE a.id = again.id AND a.id = 1",
        "SELECT main.id FROM main.a AS main JOIN db.t USING (id)",
        "-- @on db\nSELECT id FROM t",
        "PIVOT main.a ON kind USING sum(id)",
    ],
)
def test_a_node_that_is_made_of_a_query_has_its_rows(box, ask, kept, text):
    box.configure(connections={"db": {"type": "duckdb", "path": "db.duckdb"}})
    with duckdb.connect(box.root / "db.duckdb") as db:
        db.execute("CREATE TABLE t AS SELECT 2 AS id")
    environment = box.project.environment()
    query = ConsoleQuery.whole(text)
    node = node_of_query(
        query, resolve(query, catalog_of(environment, box.store), environment), box.job, {"main": box.job}
    )
    box.add("made", node.code, **node.table)
    box.succeed()
    assert kept.table("made") == ask(text) != []


def test_history_lasts_without_repeats_or_secrets(box):
    box.configure(connections={"db": {"type": "postgres", "password": "s3cret"}})
    redact = box.project.environment().redactor
    history = ConsoleHistory(box.store.folder)
    for query in ("SELECT 1", "SELECT 's3cret', 'postgres://me:hunter2@host/db'", "SELECT 1"):
        history.remember(query, redact)
    history.text = "CREATE SECRET (SECRET 'hunter2'); ATTACH 'host=h password=hunter2' -- s3cret"
    history.flush(redact)
    again = ConsoleHistory(box.store.folder)
    assert [each.text for each in again.queries()] == ["SELECT 1", "SELECT '***', 'postgres://me:***@host/db'"]
    assert again.text == "CREATE SECRET (SECRET ***); ATTACH 'host=h password=***' -- ***"
    assert (box.store.folder / "console.json").stat().st_mode & 0o077 == 0


def test_the_command_prints_the_first_rows_of_an_endless_query_and_writes_each_format(box, ask):
    assert "The first 100 rows" in box.command("sql", "FROM range(10_000_000_000_000)").stdout
    assert box.command("sql", "-", "--format", "csv", stdin=None, input="\ufeffFROM main.b_x\r\n").stdout == "id\n1\n"
    assert box.command("sql", "-- a note\nFROM main.a", "--limit", 1, "--json").stdout == '[{"id":0,"kind":"x0"}]\n'
    assert "Line 2: " in box.command("sql", "SELECT\nnope FROM main.a").stderr
    for arguments in (["sql", "FROM main.a"], ["show", "main", "a"]):
        for name, format in (("o.csv", []), ("o.json", []), ("o.xlsx", []), ("rows", ["--format", "parquet"])):
            assert "Wrote 2 rows" in box.command(*arguments, "-o", name, "--limit", 2, *format).stderr
        assert (box.root / "rows").read_bytes()[:4] == b"PAR1"
        assert (box.root / "o.csv").read_text() == "id,kind\n0,x0\n1,x1\n"
        assert box.command(*arguments, "-o", "o.what").returncode == 2


@pytest.mark.parametrize(
    "sql",
    [
        "FROM t WHERE kind = 'password' AND name = 'bob' OR token = 'the' OR password = ''",
        "SELECT CASE WHEN kind = 'password' THEN 'reset' END, {'token': t, 'n': 1}, 'secret', 'public'",
    ],
)
def test_masking_leaves_ordinary_sql_alone(sql):
    assert without_credentials(sql) == sql


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT {'password': 'hunter2'}",
        """SELECT '{"api_key":"hunter2"}'""",
        "SELECT 'Bearer hunter2abcdefgh'",
        "SELECT 'password=''a hunter2'''",
        "SELECT 'postgres://me:x@hunter2@db/x'",
        "FROM t WHERE u.password='hunter2'",
        "SELECT f(access_token := 'hunter2')",
        "ALTER USER me IDENTIFIED BY 'hunter2",
        "-- the password 'hunter2'",
    ],
)
def test_masking_finds_marked_secrets(sql):
    assert "hunter2" not in without_credentials(sql)


def test_ctrl_c_ends_the_command(box):
    child = box.spawn("sql", NEVER_ENDS, stderr=subprocess.PIPE)
    until(lambda: list(box.store.folder.glob("scratch/.queries/*/answer*")))
    child.send_signal(signal.SIGINT)
    assert (child.wait(30), child.stderr.read().strip()) == (130, b"")


def test_rows_are_not_written_over_what_the_project_reads(box):
    box.configure(connections={"db": {"type": "sqlite", "path": "shop.db"}})
    box.file("shop.db", "")
    box.read("a.csv", "x\n1\n2\n")
    assert "which main/it reads" in box.command("show", "main", "it", "--limit", 1, "-o", "a.csv").stderr
    assert "the connection db" in box.command("sql", "SELECT 1", "-o", "shop.db", "--format", "csv").stderr
    assert (box.root / "a.csv").read_text() == "x\n1\n2\n"
