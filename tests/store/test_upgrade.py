"""A project that format 1 left in mid-life, as scripts/make_old_state.py made it with commit 2077aba."""

import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest


@pytest.fixture
def old(box):
    box.store.close()
    for file in box.store.folder.glob("history.*"):
        file.unlink()
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(box.root, filter="data")
    return box


def sql(box, file, statement):
    with closing(sqlite3.connect(box.root / file)) as db, db:
        return [value for value, *_ in db.execute(statement)]


def answer(box, *arguments):
    return json.loads(box.command(*arguments, "--json").stdout)


def test_it_opens_whole(old):
    assert [run["status"] for run in answer(old, "history")] == ["failed", "success", "success", "success"]
    assert answer(old, "show", "main", "orders")[0]["id"] == 3
    assert answer(old, "state", "main")["watermarks"][0]["value"] == "2026-01-01 10:02:00"
    assert answer(old, "state", "drop")["loaded_files"][0]["files"] == ["in/1.csv"]
    assert answer(old, "status", "main")["nodes"]["orders"]["state"] == "valid"


def test_a_job_that_had_succeeded_goes_on(old):
    old.file("in/2.csv", "id\n2\n")
    assert [old.command("run", "drop").returncode for _ in range(2)] == [0, 0]
    assert sql(old, "warehouse.db", "SELECT id FROM dropped") == [1, 2]


@pytest.mark.parametrize("has_the_row", [True, False])
def test_a_job_whose_last_run_may_have_written_asks(old, has_the_row):
    sql(old, "shop.db", "INSERT INTO orders VALUES (4, 10, '2026-01-01 10:04:00')")
    assert "Run 4, of an earlier version, may have written" in answer(old, "run", "main")["nodes"]["load"]["error"]
    if has_the_row:
        old.command("state", "main", "set", "orders", "2026-01-01 10:03:00")
    else:
        sql(old, "warehouse.db", "DELETE FROM fact WHERE id = 3")
    assert old.command("run", "main", *([] if has_the_row else ["--again"])).returncode == 0
    sql(old, "shop.db", "INSERT INTO orders VALUES (5, 10, '2026-01-01 10:05:00')")
    assert old.command("run", "main").returncode == 0
    assert sql(old, "warehouse.db", "SELECT id FROM fact") == [1, 2, 3, 4, 5]


def test_a_node_with_an_old_result_can_start_to_keep_its_rows_and_be_backed_up(old, tmp_path):
    settings = old.root / "jobs/drop/job.toml"
    [source, *_] = answer(old, "status", "drop")["nodes"]
    old.file("jobs/drop/every.sql", f"-- @input {source}\nFROM {{{{ {source} }}}}")
    settings.write_text(settings.read_text() + '\n[nodes.every]\nkeep = { mode = "append" }\n')
    old.file("in/2.csv", "id\n2\n")
    assert "hasn't had the rows" in answer(old, "run", "drop")["nodes"]["every"]["error"]
    assert old.command("run", "drop", "--accept").returncode == 0
    assert old.command("backup", tmp_path / "saved").returncode == 0
    old.replace_state()
    assert old.command("restore", tmp_path / "saved").returncode == 0
    assert answer(old, "show", "drop", "every") == [{"id": 2}]
    assert answer(old, "show", "main", "orders")[0]["id"] == 3
