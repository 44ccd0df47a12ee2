"""A project that format 2 left in mid-life, as scripts/make_old_state.py made it with commit e71b955."""

import shutil

import pytest

from tests.store.old_projects import answer, sql, unpack


@pytest.fixture
def old(box):
    unpack(box, 2)
    return box


def succeed(box, *arguments):
    done = box.command(*arguments)
    assert done.returncode == 0, done.stdout + done.stderr


def ids(box, table, file="warehouse.db"):
    return sql(box, file, f"SELECT id FROM {table} ORDER BY id")


def test_it_opens_whole(old):
    state = answer(old, "state", "main")
    assert [(each["export"], each["rows"]) for each in state["unfinished"]] == [("load", 1)]
    assert ("second", 1) in [(each["export"], each["rows"]) for each in state["owed"]]
    [waiting] = state["quarantined"]
    assert answer(old, "show", "main", waiting["show"], "--run", waiting["run"])[0]["id"] == 2
    [table] = answer(old, "state", "drop")["tables"]
    assert [(version["rows"], version["is_undone"]) for version in table["versions"]] == [
        (3, True),
        (2, True),
        (1, False),
    ]
    assert "Missing days of days in dev: 2026-01-03" in old.command("history").stdout


def test_pending_unfinished_and_quarantined_rows_each_arrive_once(old):
    sql(old, "shop.db", "INSERT INTO orders VALUES (5, 10, '2026-01-01 10:05:00')")
    succeed(old, "run", "main", "--date", "2026-01-01")
    settings = old.root / "jobs/main/job.toml"
    settings.write_text(settings.read_text().replace("max = 100", "max = 1000"))
    succeed(old, "run", "main", "--date", "2026-01-01", "--requeue")
    filed = sorted(int(line[0]) for line in (old.root / "out/2026-01-01.csv").read_text().splitlines()[1:])
    assert ids(old, "fact") == ids(old, "fact", "second.db") == filed == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("is_then_cloned", [False, True])
def test_a_table_goes_forward_from_its_rollback(old, is_then_cloned):
    for id in (4, 5):
        old.file(f"in/{id}.csv", f"id\n{id}\n")
        succeed(old, "run", "drop")
        if is_then_cloned and id == 4:
            shutil.rmtree(old.store.folder)
    assert ids(old, "dropped") == [row["id"] for row in answer(old, "show", "drop", "files")] == [1, 2, 3, 4, 5]


def test_a_clone_compares_its_rows_with_a_table_whose_ledger_has_only_words(old):
    shutil.rmtree(old.store.folder)
    old.file("in/4.csv", "id\n4\n")
    succeed(old, "run", "drop")
    assert ids(old, "dropped") == [1, 2, 3, 4]


def test_loaded_days_stay_loaded(old):
    succeed(old, "run", "days", "--date", "2026-01-04")
    assert old.command("run", "days", "--date", "2026-01-01").returncode == 1
    succeed(old, "run", "days", "--date", "2026-01-01..2026-01-05")
    assert ids(old, "days") == [1, 2, 3, 4, 5]


def test_its_backup_is_restored_and_goes_on(old):
    shutil.rmtree(old.store.folder)
    succeed(old, "restore", "state.zip")
    report = answer(old, "run", "main", "--date", "2026-01-02")["nodes"]
    assert [name for name, node in report.items() if node["choices"]] == []
    assert ids(old, "fact") == ids(old, "fact", "second.db") == [1, 3, 4]
