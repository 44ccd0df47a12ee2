"""A project that format 1 left in mid-life, as scripts/make_old_state.py made it with commit 2077aba."""

import pytest

from tests.store.old_projects import answer, sql, unpack


@pytest.fixture
def old(box):
    unpack(box, 1)
    return box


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


def test_the_rows_of_a_failed_run_reach_just_the_export_that_lacks_them(old):
    assert "only_new" in old.command("run", "main").stderr
    settings = old.root / "jobs/main/job.toml"
    settings.write_text(settings.read_text().replace("report.csv", "{{ run_date }}.csv"))
    for id in (4, 5):
        sql(old, "shop.db", f"INSERT INTO orders VALUES ({id}, 10, '2026-01-01 10:0{id}:00')")
        assert old.command("run", "main", "--date", "2026-01-02").returncode == 0
    assert sql(old, "warehouse.db", "SELECT id FROM fact") == [1, 2, 3, 4, 5]
    assert [line[0] for line in (old.root / "out/2026-01-02.csv").read_text().splitlines()[1:]] == ["3", "4", "5"]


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
