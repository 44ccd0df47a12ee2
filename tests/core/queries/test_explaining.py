"""`explain`, and what the console takes besides `job.node`."""

import json

import pytest


@pytest.fixture
def joined(box):
    box.add("a", "SELECT range AS id FROM range(1000)")
    box.add(
        "b",
        "-- @input a\nSELECT x.id FROM {{ a }} x JOIN {{ a }} y ON x.id = y.id * 2",
        checks=[{"kind": "between", "field": "id", "max": 900, "on_fail": "warn"}],
    )
    box.succeed()


def test_a_node_is_profiled_and_nothing_is_recorded(box, joined):
    timings = json.loads(box.command("explain", "main", "b", "--json").stdout)
    assert [each["rows"] for each in timings["outputs"][0]["operators"] if each["name"] == "hash join"] == [500]
    assert [each["failing_rows"] for each in timings["checks"]] == [49]
    assert len(box.store.history.runs()) == 1


def test_history_lists_the_slowest_first(box, joined):
    box.add("slow", "-- @input b\nSELECT count(DISTINCT md5(range::VARCHAR)) AS n FROM range(1_000_000)")
    box.succeed()
    assert box.command("history", "--run", 2, "--slowest").stdout.split()[1] == "slow"


def test_the_console_explains_and_takes_a_bare_name(box, joined):
    steps = json.loads(box.command("sql", "EXPLAIN FROM b ORDER BY id % 7", "--json").stdout)
    assert ("order by", 500) in [(each["step"].strip(), each["rows"]) for each in steps]
    box.file("jobs/other/b.sql", "SELECT 1")
    box.command("run", "other")
    assert "main.b or other.b" in box.command("sql", "FROM b").stderr


def test_it_reads_files_only_where_it_may(box, tmp_path_factory):
    outside, shared = tmp_path_factory.mktemp("outside"), tmp_path_factory.mktemp("shared")
    for folder in (box.root, outside, shared):
        (folder / "a.csv").write_text("zip;n\n00420;1\n")
    (box.root / "link.csv").symlink_to(outside / "a.csv")
    box.file("key.json", '{"token": "hunter2hunter2"}'), box.file(".querylane/x.json", "{}")
    secret = {"type": "http", "url": "http://localhost", "token": {"file": "key.json"}}
    box.configure(
        connections={"drop": {"type": "folder", "root": str(shared)}},
        environments={"prod": {"connections": {"api": secret}}},
    )
    for path in ("a.csv", shared / "*.csv"):
        assert json.loads(box.command("sql", f"SELECT zip FROM '{path}'", "--json").stdout) == [{"zip": "00420"}]
    for path in (outside / "a.csv", "link.csv", "../a.csv", "*.csv"):
        assert "outside the project" in box.command("sql", f"FROM '{path}'").stderr
    for path in ("key.json", "k*.json", ".querylane/x.json"):
        assert "can't read" in box.command("sql", f"FROM '{path}'").stderr


def test_a_count_that_reads_no_row_is_explained(box, joined):
    box.add("n", "-- @input b\nSELECT count(*) AS n FROM {{ b }}")
    for command in (["explain", "main", "n"], ["sql", "EXPLAIN SELECT count(*) FROM b"]):
        done = box.command(*command)
        assert done.returncode == 0 and "No row had to be read" in done.stdout, done.stderr


def test_a_file_that_needs_a_setting_is_sent_to_a_node(box):
    box.add("a", "SELECT 1")
    box.file("days.csv", "day\n01/02/2026\n")
    assert "read the file with a `read_file` node" in box.command("sql", "FROM 'days.csv'").stderr
