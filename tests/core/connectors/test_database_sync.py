"""After a sync, a table has exactly its input's rows, and only the difference was written."""

import json
import random
import secrets
import subprocess
import sys
import threading
from collections import Counter

import pytest

from querylane_tui.core.connectors.databases import writing
from querylane_tui.core.problems import InvalidProject
from tests.choices import take
from tests.sandbox import LONG_RUN

KEYED = {"mode": "sync", "key": ["id"]}
TEXTS = [None, "", "a", "A", "á", "a ", "NULL", "1,2"]
COMPARED = "Every row was compared with the table."


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    """A few rows then take the way of many."""
    monkeypatch.setattr(writing, "ROWS_ALWAYS_COMPARED", 0)


def query(rows):
    def literal(value):
        return "NULL" if value is None else repr(value)

    listed = ", ".join(f"({', '.join(map(literal, row))})" for row in [*rows, (0, "", 0.5)])
    return f"SELECT id, CAST(word AS VARCHAR) AS word, CAST(x AS DOUBLE) AS x FROM (VALUES {listed}) AS t(id, word, x) WHERE id > 0"


def counts(report):
    assert report.status == "success", report.error
    return report.synced.added, report.synced.changed, report.synced.removed


def expected_counts(before, after, has_a_key):
    if not has_a_key:
        return (Counter(after) - Counter(before)).total(), 0, (Counter(before) - Counter(after)).total()
    old, new = ({row[0]: row for row in rows} for rows in (before, after))
    changed = sum(old[id] != new[id] for id in old.keys() & new.keys())
    return len(new.keys() - old.keys()), changed, len(old.keys() - new.keys())


@pytest.mark.parametrize("has_a_key", [True, False])
@pytest.mark.parametrize("seed", range(10 if LONG_RUN else 1))
def test_it_follows_a_plain_model_through_edits_by_hand_kills_and_clones(box, db, has_a_key, seed):
    chance = random.Random(seed)
    settings = KEYED if has_a_key else {"mode": "sync"}

    def table():
        return db("SELECT id, word, x FROM t")

    def row(id):
        return id, chance.choice(TEXTS), chance.choice([None, 0.1, 0.1 + 0.2, 1e30])

    rows = [row(id) for id in range(1, 7)]
    assert counts(db.write(query(rows), **settings)) == (6, 0, 0)
    for mishap in chance.sample(["", "", "", "deleted", "killed", "cloned", "nothing new"], 7):
        if mishap != "nothing new":
            rows = [chance.choice([each, each, row(each[0])]) for each in rows if chance.random() < 0.8]
            rows += [row(100 + chance.randrange(10**6)), *([] if has_a_key else rows[:1])]
        if mishap == "deleted":
            db(f"DELETE FROM t WHERE id = {table()[0][0]}")
        elif mishap == "cloned":
            box.replace_state()
        elif mishap == "killed":
            before = Counter(table())
            box.add("rows", query(rows))
            moment = chance.choice(["before", "after"]), str(chance.randint(1, 2))
            subprocess.run(
                [sys.executable, "-m", "tests.dying", *moment, "-C", box.root, "run", "main"], capture_output=True
            )
            assert Counter(table()) in (before, Counter(rows))
        before = table()
        assert counts(db.write(query(rows), **settings)) == expected_counts(before, rows, has_a_key), mishap
        assert Counter(table()) == Counter(rows)


def test_it_works_from_its_last_rows_until_the_count_differs_or_it_is_told_not_to(box, db):
    db.write("SELECT range AS id, 1 AS v FROM range(5)", **KEYED)
    report = db.write("SELECT range AS id, if(range = 2, 9, 1) AS v FROM range(1, 7)", **KEYED)
    assert counts(report) == (2, 1, 1) and COMPARED not in report.notes
    ledger = db("SELECT * FROM querylane_ledger")
    db("UPDATE t SET v = 5 WHERE id = 3")
    assert counts(box.run().nodes["load"]) == (0, 0, 0) and db("SELECT * FROM querylane_ledger") == ledger
    assert counts(box.run(fresh=True, debug=True).nodes["load"]) == (0, 1, 0)
    assert db("SELECT v FROM t WHERE id = 3") == [(5,)]
    assert counts(box.run(fresh=True).nodes["load"]) == (0, 1, 0)
    assert db("SELECT sum(v) FROM t") == [(14,)]


def test_a_kept_table_is_synced_from_its_last_version(box, sqlite, kept):
    kept.from_files(mode="upsert", key=["id"])
    box.add(
        "load",
        template="write_table",
        inputs={"source": "t"},
        params={"table": {"connection": "db", "name": "t", **KEYED}},
    )
    kept.night("id,v\n1,1\n2,1\n")
    for night in range(2, 14):
        kept.deliver(f"id,v\n1,{night}\n")
        box.succeed("+t")
    report = box.run().nodes["load"]
    assert counts(report) == (0, 1, 0) and COMPARED not in report.notes
    assert sqlite("SELECT * FROM t ORDER BY id") == [(1, 13), (2, 1)]


@pytest.mark.parametrize("settings", [KEYED, {"mode": "sync"}], ids=["key", "no key"])
def test_values_that_a_database_stores_in_its_own_form_are_no_change(box, db, settings):
    nan = "'nan'::DOUBLE" if db.type in ("postgres", "duckdb") else "1.5"
    rows = f"""SELECT 1 AS id, {nan} AS x, 1.50 AS money, '{{"b": 1, "a": [1.0]}}'::JSON AS doc, [1, NULL] AS list,
        TIMESTAMPTZ '2026-03-01 10:00:00.5+02' AS moment, DATE '2026-03-01' AS day, '\\xFF'::BLOB AS bytes, true AS flag"""
    db.write(rows, **settings)
    assert counts(box.run(fresh=True).nodes["load"]) == (0, 0, 0)
    assert db.write(rows.replace('"b": 1, "a": [1.0]', '"a": [1.0], "b": 1'), **settings).status == "success"
    assert counts(box.run(fresh=True).nodes["load"]) == (0, 0, 0)
    assert json.loads(str(db("SELECT doc FROM t")[0][0]).replace("'", '"')) == {"a": [1], "b": 1}


@pytest.mark.parametrize(
    "before, after",
    [
        ("INTERVAL 1 MONTH", "INTERVAL 30 DAY"),
        ("[]::INT[]", "NULL::INT[]"),
        ("'a' COLLATE NOCASE", "'A' COLLATE NOCASE"),
        ("1.0", "0.10"),
    ],
)
def test_values_that_hash_or_compare_alike_are_a_change(duckdb, before, after):
    duckdb.write(f"SELECT 1 AS id, {before} AS v", **KEYED)
    assert counts(duckdb.write(f"SELECT 1 AS id, {after} AS v", **KEYED)) == (0, 1, 0)


def test_values_that_change_places_are_a_change(sqlite):
    sqlite.write("FROM (VALUES (1, 1, 2), (2, 5, 7), (3, 6, 8)) AS t(id, a, b)", **KEYED)
    assert counts(sqlite.write("FROM (VALUES (1, 2, 1), (2, 6, 7), (3, 5, 8)) AS t(id, a, b)", **KEYED)) == (0, 3, 0)


def test_new_and_retyped_columns(box, db):
    settings = KEYED | {"new_columns": "add"}
    db.write("SELECT range AS id, 1 AS v FROM range(2)", **settings)
    assert counts(
        db.write("SELECT range AS id, 1.0::DOUBLE AS v, nullif(range, 0) AS w FROM range(2)", **settings)
    ) == (0, 1, 0)
    assert "can't hold unchanged" in db.write("SELECT 0 AS id, 1.5::DOUBLE AS v, NULL::BIGINT AS w", **settings).error
    assert db("SELECT * FROM t ORDER BY id") == [(0, 1, None), (1, 1, 1)]


def test_a_table_with_null_and_repeated_keys_is_set_right(db):
    db("CREATE TABLE t (id INT, v INT)", "INSERT INTO t VALUES (1, 1), (1, 1), (2, 1), (2, 5), (NULL, 1)")
    assert counts(db.write("SELECT range AS id, 1 AS v FROM range(1, 4)", **KEYED)) == (1, 0, 3)
    assert db("SELECT * FROM t ORDER BY id") == [(1, 1), (2, 1), (3, 1)]


@pytest.mark.parametrize(
    "rows, key, complaint",
    [
        ("(1, 1), (NULL, 2)", "id", "is null"),
        ("(1, 1), (1, 2)", "id", "is 1 in more than one row"),
        ("(1, 1), (1, 1)", "id", "is 1 in more than one row"),
        ("(1, 1)", "ids", "Did you mean 'id'"),
    ],
)
def test_a_bad_key_leaves_the_table_as_it_was(db, rows, key, complaint):
    db.write("FROM (VALUES (1, 1), (2, 2)) AS t(id, v)", **KEYED)
    assert complaint in db.write(f"FROM (VALUES {rows}) AS t(id, v)", mode="sync", key=[key]).error
    assert db("SELECT * FROM t ORDER BY id") == [(1, 1), (2, 2)]


def test_a_key_that_the_table_lacks_is_named(db):
    db("CREATE TABLE t (v INT)", "INSERT INTO t VALUES (7)")
    assert "Unknown column 'id'" in db.write("SELECT 1 AS id, 1 AS v", **KEYED, new_columns="add").error
    assert db("SELECT * FROM t") == [(7,)]


def test_keys_that_the_server_takes_for_one_are_refused(mysql):
    mysql("CREATE TABLE t (id VARCHAR(9) COLLATE utf8mb4_general_ci)", "INSERT INTO t VALUES ('a')")
    assert "collation" in mysql.write("SELECT 'A' AS id", **KEYED).error
    assert counts(mysql.write("SELECT 'A' AS id", mode="sync")) == (1, 0, 1)
    assert mysql("SELECT * FROM t") == [("A",)]


@pytest.mark.parametrize("settings", [KEYED, {"mode": "sync"}, {"mode": "upsert", "key": ["id"], "deletes": True}])
def test_a_user_who_may_not_delete_changes_nothing(server, settings):
    server.write("SELECT range AS id FROM range(3)", **settings)
    user = f"u{secrets.token_hex(4)}"
    is_postgres = server.type == "postgres"
    server(f"CREATE USER {user} {'PASSWORD' if is_postgres else 'IDENTIFIED BY'} 'secret-word'")
    tables = "ALL TABLES IN SCHEMA public" if is_postgres else "*"
    server(f"GRANT SELECT, INSERT, UPDATE{'' if is_postgres else ', CREATE TEMPORARY TABLES'} ON {tables} TO {user}")
    server.configure(user=user, password="secret-word")
    assert "denied" in server.write("SELECT range AS id FROM range(1, 5)", **settings).error
    assert server("SELECT id FROM t ORDER BY id") == [(0,), (1,), (2,)]


@pytest.mark.parametrize("settings", [KEYED, {"mode": "sync"}], ids=["key", "no key"])
@pytest.mark.parametrize("name", ["postgres", "mysql", "sqlite"])
def test_a_referring_table_is_never_changed(request, name, settings):
    db = request.getfixturevalue(name)
    db("CREATE TABLE t (id INT PRIMARY KEY, v INT)")
    db("CREATE TABLE child (id INT, FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE)")
    db.write("SELECT range AS id, 1 AS v FROM range(3)", **settings)
    db("INSERT INTO child VALUES (1)")
    assert counts(db.write("SELECT range AS id, 1 AS v FROM range(2)", **settings)) == (0, 0, 1)
    assert "child refer to" in db.write("SELECT 0::BIGINT AS id, 1 AS v", **settings).error
    assert db("SELECT * FROM child") == [(1,)]


def test_a_reader_sees_the_old_rows_or_the_new(server):
    server.write("SELECT range AS id, 1 AS v FROM range(20000)", **KEYED)
    seen = set()
    done = threading.Event()

    def read():
        while not done.is_set():
            seen.update(server("SELECT count(*), sum(v) FROM t"))

    reader = threading.Thread(target=read)
    reader.start()
    try:
        server.write("SELECT range AS id, 2 AS v FROM range(10000, 25000)", **KEYED)
    finally:
        done.set()
        reader.join()
    assert seen <= {(20000, 20000), (15000, 30000)} and seen


def test_a_debug_run_creates_nothing_and_needs_no_server(box, sqlite):
    box.add("rows", "SELECT 1 AS id")
    box.add(
        "load",
        template="write_table",
        inputs={"source": "rows"},
        params={"table": {"connection": "db", "name": "t", **KEYED}},
    )
    assert counts(box.run(debug=True).nodes["load"]) == (1, 0, 0)
    assert not (box.root / sqlite.settings["path"]).exists()


def test_an_empty_source_does_not_empty_the_table_unasked(box, sqlite):
    box.add("rows", template="read_file", params={"path": "in.csv"})
    box.add(
        "load",
        template="write_table",
        inputs={"source": "rows"},
        params={"table": {"connection": "db", "name": "t", **KEYED}},
    )
    box.file("in.csv", "id\n1\n")
    box.succeed()
    box.file("in.csv", "id\n")
    take(box, box.run(), "load", "accept")
    assert sqlite("SELECT * FROM t") == [(1,)]
    assert counts(box.run().nodes["load"]) == (0, 0, 1)


def test_new_rows_alone_and_a_kept_table_cannot_be_synced(box, sqlite, kept):
    kept.from_files(mode="append")
    box.add(
        "load",
        template="write_table",
        inputs={"source": "t.result_new"},
        params={"table": {"connection": "db", "name": "t", **KEYED}},
    )
    with pytest.raises(InvalidProject, match="Read all of t, and sync"):
        box.run()
    box.add("t", keep={"mode": "sync"})
    assert any("mode" in problem for problem in box.problems())


@pytest.mark.parametrize("is_fresh", [False, True])
@pytest.mark.parametrize("action", ["", "ON DELETE CASCADE"])
def test_a_parent_and_its_child_gain_and_lose_rows_together(box, server, action, is_fresh):
    server(
        "CREATE TABLE t (id INT PRIMARY KEY)",
        f"CREATE TABLE child (id INT, FOREIGN KEY (id) REFERENCES t (id) {action})",
    )
    server.write("SELECT range AS id FROM range(2)", **KEYED)
    table = {"connection": "db", "name": "child", **KEYED}
    box.add("child", template="write_table", inputs={"source": "rows"}, params={"table": table}, after=["load"])
    box.succeed()
    box.add("rows", "SELECT range AS id FROM range(1, 3)")
    box.succeed(fresh=is_fresh)
    assert server("SELECT id FROM t ORDER BY id") == server("SELECT id FROM child ORDER BY id") == [(1,), (2,)]


def test_a_database_in_another_character_set(mysql):
    mysql(f"ALTER DATABASE {mysql.schema} CHARACTER SET latin1")
    mysql.write("SELECT range AS id FROM range(2)", mode="sync")
    assert counts(mysql.write("SELECT range AS id FROM range(1, 3)", mode="sync")) == (1, 0, 1)


def test_a_clone_does_not_remove_rows_that_only_the_lost_table_had(box, shop):
    box.add("orders", keep={"mode": "upsert", "key": ["id"]})
    shop.load(**KEYED)
    shop.add(1, 2)
    box.succeed()
    shop.sql("DELETE FROM orders WHERE id = 1")
    shop.add(3, 4)
    box.replace_state()
    take(box, box.run(), "load", "accept")
    assert shop.ids() == [1, 2]
    box.succeed()
    assert shop.ids() == [2, 3, 4]


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "mysql"])
@pytest.mark.parametrize("is_cloned", [False, True])
def test_a_unique_value_may_pass_from_one_row_to_another(box, request, kind, is_cloned):
    db = request.getfixturevalue(kind)
    db("CREATE TABLE t (id INT PRIMARY KEY, seat INT UNIQUE)")
    db.write("FROM (VALUES (1, 1), (2, 2)) AS t(id, seat)", **KEYED)
    if is_cloned:
        box.replace_state()
    assert db.write("FROM (VALUES (1, 2), (2, 1)) AS t(id, seat)", **KEYED).error is None
    assert (
        "ique" in (error := db.write("FROM (VALUES (1, 5), (2, 5)) AS t(id, seat)", **KEYED).error.lower())
        or "duplicate" in error
    )
    assert db("SELECT id, seat FROM t ORDER BY id") == [(1, 2), (2, 1)]


def test_a_column_that_is_added_back_is_filled(box, sqlite):
    settings = KEYED | {"new_columns": "add"}
    sqlite.write(query([(1, "a", 0.5)]), **settings)
    sqlite("ALTER TABLE t DROP COLUMN word")
    assert counts(sqlite.write(query([(1, "a", 0.5)]), **settings)) == (0, 1, 0)


def test_what_another_job_writes_without_a_ledger_is_undone(box, sqlite):
    sqlite.write(query([(1, "a", 0.5)]), **KEYED)
    other = box.other("other")
    other.add("rows", query([(1, "b", 0.5)]))
    table = box.job.nodes["load"].settings.params["table"] | {"mode": "upsert"}
    other.add("load", template="write_table", inputs={"source": "rows"}, params={"table": table})
    other.succeed()
    assert counts(sqlite.write(query([(1, "a", 0.5)]), **KEYED)) == (0, 1, 0)


def test_a_column_that_the_rows_have_lost_keeps_no_old_values(db):
    db("CREATE TABLE t (id INT, revenue INT, remark INT)", "INSERT INTO t VALUES (1, 1, 7)")
    settings = KEYED | {"new_columns": "add"}
    db.write("SELECT 1 AS id, 100 AS revenue", **settings)
    assert db.write("SELECT 1 AS id, 800 AS gross", **settings).status == "success"
    assert db("SELECT * FROM t") == [(1, None, 7, 800)]
