"""Partitions that have lost their rows, and those that haven't changed."""

import os

import pytest

from querylane_tui.core.problems import InvalidProject
from tests.choices import take


def night(box, *rows, **request):
    box.add("rows", f"FROM (VALUES {', '.join(map(str, rows))}) AS t(id, state)")
    return box.run(**request)


def lake(place):
    names = [name for name in place.names() if name.endswith(".csv")]
    return {name.split("/")[1].partition("=")[2]: [int(id) for id in place.get(name).split()[1:]] for name in names}


def export(place, source="rows", **settings):
    place.export(source, "lake", partition_by=["state"], format="csv", **settings)


def test_a_sync_rewrites_what_has_changed_and_removes_what_has_no_rows(box, place):
    export(place, mode="sync")
    night(box, (1, "open"), (2, "paid"), (3, "void"))
    box.replace_state()
    notes = night(box, (1, "paid"), (2, "paid"), (3, "void")).nodes["out"].notes
    assert notes == [
        "Wrote 2 rows to 1 partition of lake.",
        "1 partition had the same rows already.",
        "Removed 1 partition without rows: state=open.",
    ]
    assert lake(place) == {"paid": [1, 2], "void": [3]}
    place.put("lake/state=void/data.csv", "id\n99\n")
    box.succeed()
    assert lake(place) == {"paid": [1, 2], "void": [3]}
    assert "to 2 partitions" in box.succeed(fresh=True).nodes["out"].notes[0]


@pytest.mark.parametrize("answer, left", [("replace", {}), ("accept", {"open": [1]})])
def test_without_a_mode_a_partition_that_has_lost_its_rows_is_asked_about(box, folder, answer, left):
    export(folder)
    night(box, (1, "open"), (2, "paid"))
    run = night(box, (1, "paid"), (2, "paid"))
    assert lake(folder) == {"open": [1], "paid": [2]}
    take(box, run, "out", answer)
    box.succeed(), box.succeed()
    assert lake(folder) == {"paid": [1, 2], **left}


def test_partitions_of_another_writer_are_not_removed(box, folder):
    folder.put("lake/state=old/data.csv", "id\n7\n")
    export(folder, mode="sync")
    take(box, night(box, (1, "open")), "out", "accept")
    box.succeed()
    folder.put("lake/state=theirs/data.csv", "id\n8\n")
    take(box, night(box, (1, "paid")), "out", "accept")
    box.succeed(), box.succeed()
    assert lake(folder) == {"old": [7], "theirs": [8], "paid": [1]}


def test_a_partition_that_a_restore_has_brought_back_is_asked_about(box, folder):
    export(folder, mode="sync")
    night(box, (1, "open")), night(box, (1, "paid"))
    folder.put("lake/state=open/data.csv", "id\n1\n")
    take(box, box.run(), "out", "replace")
    box.succeed()
    assert lake(folder) == {"paid": [1]}


@pytest.mark.parametrize("format, purged", [("csv", 2), ("parquet", 2), ("parquet", 0), ("jsonl", 2), ("json", 0)])
def test_a_clone_counts_the_rows_that_grown_partitions_would_lose(box, place, format, purged):
    box.add("rows", keep={"mode": "upsert", "key": ["id"]})
    place.export("rows", "lake", partition_by=["state"], format=format)
    night(box, *((id, "open") for id in (1, 2, 3)))
    box.replace_state()
    box.add("rows", f"SELECT range AS id, 'open' AS state FROM range({1 + purged}, 7)")
    error = box.run().nodes["out"].error
    assert "would lose 2 rows" in error if purged else error is None


def test_a_clone_that_lacks_the_old_files_does_not_shrink_the_folder(box, folder, kept):
    kept.from_files(mode="upsert", key=["id"])
    export(folder, "t")
    kept.night("id,state\n1,open\n", name="a")
    kept.night("id,state\n2,paid\n", name="b")
    (box.root / "in/a.csv").unlink()
    box.replace_state()
    assert "have 1 row where it has 2" in box.run().nodes["out"].error
    kept.deliver("id,state\n3,open\n", name="c")
    assert "lose the rows of in/a.csv" in box.run().nodes["out"].error
    assert lake(folder) == {"open": [1], "paid": [2]}


def test_nothing_is_swapped_unless_all_could_be_staged(box, folder):
    export(folder, mode="sync")
    night(box, (1, "a"), (2, "b"))
    (folder.folder / "lake/state=c/data.csv").mkdir(parents=True)
    assert "state=c" in night(box, (3, "a"), (4, "c")).nodes["out"].error
    assert lake(folder) == {"a": [1], "b": [2]}
    assert not list(folder.folder.rglob("*staged"))


def test_the_next_run_completes_a_swap_that_was_cut_short(box, folder, monkeypatch):
    export(folder, mode="sync")
    night(box, (1, "a"), (2, "b"))
    replace = os.replace

    def fail_for_a(source, target):
        if "state=a" in str(target):
            raise OSError(5, "Input/output error")
        replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", fail_for_a)
        assert "until the run is repeated" in night(box, (3, "a"), (4, "c")).nodes["out"].error
    assert lake(folder) == {"a": [1], "b": [2], "c": [4]}
    night(box, (3, "a"))
    assert lake(folder) == {"a": [3]}


def test_only_new_rows_cannot_feed_a_sync(box, folder):
    box.add("rows", template="read_file", params={"path": {"path": "in/*.csv", "only": "new"}})
    export(folder, mode="sync")
    with pytest.raises(InvalidProject, match="Give rows `keep`"):
        box.run()


@pytest.mark.parametrize("type, last", [("HUGEINT", "-1"), ("DECIMAL(38,2)", "-0.01")])
def test_a_sum_that_hashes_as_the_last_one_is_written(box, type, last):
    box.add("rows", f"SELECT 'a' AS part, 0::{type} AS total")
    box.export("out", "rows", {"path": "out", "partition_by": ["part"], "mode": "sync", "format": "csv"})
    box.succeed()
    box.add("rows", f"SELECT 'a' AS part, ({last})::{type} AS total")
    box.succeed()
    assert [file.read_text().split() for file in box.root.glob("out/*/*.csv")] == [["total", last]]
