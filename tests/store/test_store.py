import json
import signal
import sqlite3
import stat
import subprocess

import pytest

from querylane_tui.store.errors import StoreError
from querylane_tui.store.files import draft_of, replacing, write_atomically
from querylane_tui.store.log import ROTATED_FILES_KEPT, JsonLog
from querylane_tui.store.migrations import STEPS, migrate
from querylane_tui.store.retention import DEBUG_RUNS_KEPT, REJECTED_RUNS_KEPT
from querylane_tui.store.state import Store
from tests.sandbox import NEVER_ENDS, until


def result_files(box):
    return list(box.store.results.rglob("*.duckdb*"))


def test_state_is_private_and_unseen_by_git(box):
    subprocess.run(["git", "init", "-q"], cwd=box.root, check=True)
    listed = subprocess.run(["git", "status", "--porcelain"], cwd=box.root, capture_output=True, text=True).stdout
    assert (stat.S_IMODE(box.store.folder.stat().st_mode), listed) == (0o700, "?? querylane.toml\n")


def test_a_migration_applies_whole_or_not_at_all(tmp_path):
    db = sqlite3.connect(tmp_path / "h", isolation_level=None)
    migrate(db)
    with pytest.raises(sqlite3.OperationalError):
        migrate(db, [*STEPS, ["CREATE TABLE later (x)", "nonsense"]])
    assert db.execute("PRAGMA user_version").fetchone() == (len(STEPS),)
    migrate(db, [*STEPS, ["CREATE TABLE later (x)"]])
    with pytest.raises(StoreError, match="newer querylane-tui"):
        migrate(db)


def test_a_damaged_history_is_named_and_left_alone(tmp_path):
    history = tmp_path / ".querylane/history.sqlite"
    history.parent.mkdir()
    history.write_text("not a database, " * 100)
    with pytest.raises(StoreError, match="move it aside"):
        Store(tmp_path)
    assert history.read_text() == "not a database, " * 100


def test_retention_keeps_the_published_the_recently_rejected_and_recent_debug_results(box):
    box.add("it", "SELECT 1 AS x")
    for _ in range(3):
        box.succeed()
    assert len(result_files(box)) == 1
    box.add("it", "SELECT 2 AS x", checks=[{"kind": "max_rows", "rows": 0}])
    runs = [box.run(debug=debug).id for debug in [False] * (REJECTED_RUNS_KEPT + 1) + [True] * (DEBUG_RUNS_KEPT + 1)]
    assert len(result_files(box)) == 1 + REJECTED_RUNS_KEPT + DEBUG_RUNS_KEPT
    assert (box.rows("it"), box.rows("it", run=runs[1])) == ([{"x": 1}], [{"x": 2}])
    assert box.store.history.execution(runs[0], "it").result is None


def test_old_runs_go_unless_a_node_still_shows_them(box):
    box.configure(keep_runs=2, environments={"prod": {}})
    box.add("old", "SELECT 1 AS x")
    box.add("broken", "SELECT error('no')")
    box.add("busy", "SELECT 1 AS x")
    kept = [box.succeed("busy", environment="prod").id, box.succeed("old").id, box.run("broken").id]
    recent = [box.succeed("busy").id for _ in range(5)][-2:]
    assert sorted(run.id for run in box.store.history.runs()) == kept + recent
    assert (box.rows("old"), box.reasons()["broken"]) == ([{"x": 1}], f"Run {kept[2]} failed")
    assert box.store.history.execution(recent[0] - 1, "busy") is None


def test_a_reader_keeps_its_rows_when_the_result_is_replaced(box):
    box.add("it", "FROM range(300000) AS t(x)")
    box.succeed()
    with box.browse("it") as reading:
        box.result_of("SELECT 1 AS x")
        assert sum(map(len, reading.texts())) == 300_000


def test_a_killed_run_reads_interrupted_and_its_leftovers_are_swept(box):
    box.add("first", "SELECT 1 AS x")
    box.add("second", "-- @input first\nFROM {{ first }}")
    box.succeed()
    box.add("first", "SELECT 2 AS x")
    box.add("second", f"-- @input first\n{NEVER_ENDS}")
    child = box.spawn("run", "main")
    until(lambda: list(box.store.results.rglob("2-second-*")))
    assert box.store.history.run(2).status == "running"
    child.send_signal(signal.SIGKILL)
    child.wait()
    assert box.store.history.run(2).status == "interrupted"
    assert (box.rows("first"), box.rows("second")) == ([{"x": 2}], [{"x": 1}])
    box.succeed("first")
    assert len(result_files(box)) == 2


def test_the_log_rotates_and_recovers_from_a_torn_line(tmp_path):
    log = JsonLog(tmp_path, rotate_at=1000)
    log.path.write_text('{"torn')
    log.write({"run": 1}, [{"message": "a\nb"}])
    assert json.loads(log.path.read_text().splitlines()[1])["message"] == "a\nb"
    for number in range(ROTATED_FILES_KEPT + 2):
        log.write({"run": number}, [{"message": "x" * 1000}])
    assert [json.loads(path.read_text())["run"] for path in sorted(tmp_path.glob("*.jsonl.*"))] == [6, 5, 4, 3, 2]


def test_replacing_keeps_the_mode_and_the_link_and_clears_a_dead_writers_draft(tmp_path):
    folder = tmp_path / "out"
    target, link = folder / "real.csv", folder / "link.csv"
    dead = draft_of(target)
    dead.parent.mkdir(parents=True)
    dead.write_text("half")
    target.write_text("old")
    target.chmod(0o600)
    link.symlink_to(target)
    with pytest.raises(RuntimeError), replacing(draft_of(link)) as draft:
        draft.write_text("bad")
        raise RuntimeError
    assert target.read_text() == "old"
    write_atomically(link, b"new")
    assert (target.read_text(), stat.S_IMODE(target.stat().st_mode), link.is_symlink()) == ("new", 0o600, True)
    assert sorted(folder.iterdir()) == [link, target]
