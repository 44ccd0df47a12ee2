"""Nothing but `drop` takes a kept table away, and a backup brings one back."""

import shutil
import zipfile

import pytest

from querylane_tui.core.problems import BadRequest, NodeError
from querylane_tui.store.renaming import rename_node
from querylane_tui.store.state import Store


@pytest.fixture
def grown(kept):
    kept.from_files(mode="upsert", key=["id"])
    for night in (1, 2, 3):
        kept.night(f"id,v\n{night},a\n{night + 1},b\n{night + 10},c\n")
    return kept


ROWS = [(1, "a"), (2, "a"), (3, "a"), (4, "b"), (11, "c"), (12, "c"), (13, "c")]


def segments(box):
    return sorted(box.store.results.rglob("*.kept-*"))


def reopen(box):
    box.store.close()
    box.store = Store(box.root)


def test_files_and_versions_stay_few_over_many_nights(box, kept):
    box.configure(keep_runs=3)
    kept.from_files(mode="upsert", key=["id"])
    runs = [kept.night(f"id,v\n{night},new\n{night // 2 + 100},{night}\n") for night in range(40)]
    for _ in range(9):
        box.succeed()
    assert len(kept.table()) == 60 and len(kept.table(run=runs[-8].id)) == 50
    assert len(list(box.store.results.rglob("*.duckdb"))) < 30


def test_a_rollback_past_the_oldest_version_is_refused(kept):
    kept.from_files(mode="append")
    runs = [kept.night(f"id\n{night}\n") for night in range(9)]
    with pytest.raises(BadRequest, match="oldest version of t that is still kept is that of run 2"):
        kept.roll_back(runs[0])
    kept.roll_back(runs[1])
    assert kept.table() == [(0,), (1,)]


def test_a_node_that_is_deleted_or_loses_its_keep_leaves_its_table(box, grown):
    settings = box.tables["t"].pop("keep")
    box.add("t")
    with pytest.raises(BadRequest, match="no longer has `keep`"):
        box.run()
    code = (box.root / "jobs/main/t.sql").read_text()
    (box.root / "jobs/main/t.sql").unlink()
    del box.tables["t"]
    box.add("source")
    assert "The kept table t isn't in the job" in grown.night("id,v\n5,a\n").nodes["source"].messages[0].message
    assert "11" in box.command("show", "main", "t").stdout
    box.add("t", code, keep=settings)
    box.succeed()
    assert sorted(grown.table()) == sorted([*ROWS, (5, "a")])
    grown.state("drop", "t")
    box.run()
    assert segments(box) == []


def test_a_table_follows_a_renamed_node_and_job(box, grown):
    first = box.store.history.runs()[-1]
    box.add("u", (box.root / "jobs/main/t.sql").read_text() + "WHERE true", **box.tables.pop("t"))
    (box.root / "jobs/main/t.sql").unlink()
    with pytest.raises(BadRequest, match="move t u"):
        box.run()
    assert rename_node(box.store, "main", "t", "u")
    grown.roll_back(first)
    (box.root / "jobs/main").rename(box.root / "jobs/next")
    assert "move-job main" in box.command("run", "next").stderr
    grown.state("move-job", "main", job="next")
    assert box.command("run", "next").returncode == 0
    assert len(box.command("show", "next", "u", "--format", "csv").stdout.splitlines()) == 1 + len(ROWS)


def test_lost_history_does_not_take_the_tables_files_with_it(box, grown):
    before = segments(box)
    box.store.close()
    for file in box.store.folder.glob("history.sqlite*"):
        file.unlink()
    reopen(box)
    for ledger in box.store.results.rglob("*.ledger"):
        ledger.unlink()
    with pytest.raises(BadRequest, match="restore"):
        box.run()
    shutil.rmtree(box.root / "in")
    grown.night("id,v\n9,z\n", accept=True)
    assert set(before) < set(segments(box))


@pytest.mark.parametrize("harm", ["delete", "cut", "flip"])
def test_a_lost_or_damaged_segment_is_an_error_and_restore_mends_it_without_going_back(box, grown, tmp_path, harm):
    assert box.command("backup", tmp_path / "saved").returncode == 0
    first = box.store.results / box.states()["t"].published.result
    grown.night("id,v\n5,a\n")
    content = first.read_bytes()
    if harm == "delete":
        first.unlink()
    else:
        first.write_bytes(content[:5000] if harm == "cut" else content[:13000] + bytes(len(content) - 13000))
    with pytest.raises(NodeError, match="querylane-tui restore"):
        grown.table()
    done = box.command("backup", tmp_path / "saved")
    assert done.returncode == 1 and "restore" in done.stderr
    assert "Put back 1" in box.command("restore", tmp_path / "saved").stdout
    assert len(grown.table()) == len(ROWS) + 1


def test_restore_goes_back_over_newer_state_only_if_asked(box, grown, tmp_path):
    box.command("backup", tmp_path / "saved")
    grown.night("id,v\n5,a\n")
    done = box.command("restore", tmp_path / "saved")
    assert done.returncode == 2 and "--force" in done.stderr and len(grown.table()) == 8
    assert box.command("restore", tmp_path / "saved", "--force").returncode == 0
    assert sorted(grown.table()) == ROWS
    box.succeed()
    assert len(grown.table()) == 8


def test_restore_replaces_a_damaged_history_and_refuses_what_is_no_backup(box, grown, tmp_path):
    saved = tmp_path / "saved"
    box.command("backup", saved)
    assert saved.stat().st_mode & 0o077 == 0
    whole = saved.read_bytes()
    with zipfile.ZipFile(saved) as archive:
        inside = archive.infolist()[-1].header_offset + 1000
    for content in (b"", b"id\n1\n", whole[:-100], whole[:inside] + b"changed" + whole[inside + 7 :]):
        box.file("other", content)
        done = box.command("restore", "other")
        assert done.returncode == 1 and "backup" in done.stderr
    assert "isn't written over" in box.command("backup", "querylane.toml").stderr
    box.store.close()
    (box.store.folder / "history.sqlite").write_bytes(b"not a database" * 100)
    assert box.command("restore", saved).returncode == 0
    reopen(box)
    assert sorted(grown.table()) == ROWS and set(box.reasons().values()) == {"valid"}


def test_a_table_outlives_its_history(box, grown):
    before = grown.table()
    box.store.close()
    for file in box.store.folder.glob("history.sqlite*"):
        file.unlink()
    reopen(box)
    grown.night("id,v\n9,z\n")
    assert grown.table() == [*before, (9, "z")]


def test_a_table_that_is_only_renamed_goes_on_by_itself(box, grown):
    before = grown.table()
    box.add("u", (box.root / "jobs/main/t.sql").read_text(), **box.tables.pop("t"))
    (box.root / "jobs/main/t.sql").unlink()
    assert "renamed" in grown.night("id,v\n9,z\n").nodes["u"].notes[0]
    assert grown.table("u") == [*before, (9, "z")]
