"""After lost state, nothing is replaced from a kept table that lacks its past, in this job or in another."""

import gzip
import shutil
from datetime import date

import pytest

from tests.choices import take

TABLES = [{"mode": "sync", "key": ["id"]}, {"mode": "replace"}]


@pytest.fixture
def mart(box):
    other = box.other("mart")
    other.add("rows", "-- @input source\nFROM {{ source }}", inputs={"source": "main/t"})
    return other


def load(mart, **table):
    params = {"table": {"connection": "db", "name": "fact", **table}}
    mart.add("load", template="write_table", inputs={"source": "rows"}, params=params)


def clone(box, mart):
    box.replace_state()
    mart.store = box.store


@pytest.mark.parametrize("table", TABLES, ids=["sync", "replace"])
@pytest.mark.parametrize("is_archived", [False, True])
def test_a_table_is_not_made_from_fewer_files_of_another_job(box, shop, kept, mart, table, is_archived):
    kept.from_files(mode="append")
    load(mart, **table)
    for id in (1, 2):
        kept.night(f"id\n{id}\n"), mart.succeed()
    if is_archived:
        (box.root / "in/001.csv").unlink()
    clone(box, mart)
    kept.night("id\n3\n4\n")
    if is_archived:
        run = mart.run()
        assert "lose the rows of in/001.csv" in run.nodes["load"].error and shop.ids() == [1, 2]
        kept.night("id\n1\n", name="001")
    mart.succeed()
    assert shop.ids() == [1, 2, 3, 4]


@pytest.mark.parametrize("table", TABLES, ids=["sync", "replace"])
def test_a_table_is_not_made_from_fewer_days_of_another_job(box, shop, mart, table):
    box.add("t", "SELECT day({{ run_date }}) AS id", keep={"mode": "append"})
    load(mart, **table)
    box.succeed(date=date(2026, 1, 1)), mart.succeed()
    clone(box, mart)
    box.succeed(date=date(2026, 1, 2))
    assert "lack 2026-01-01" in mart.run().nodes["load"].error
    box.succeed(date=date(2026, 1, 1)), mart.succeed()
    assert shop.ids() == [1, 2]


def test_a_sync_asks_before_it_removes_what_another_jobs_watermark_had_read(box, shop, mart):
    box.add("t", "-- @input orders\nFROM {{ orders }}", keep={"mode": "append"})
    load(mart, **TABLES[0])
    shop.add(1, 2)
    box.succeed(), mart.succeed()
    shop.sql("DELETE FROM orders WHERE id = 1")
    shop.add(3, 4)
    clone(box, mart)
    box.succeed()
    take(mart, mart.run(), "load", "accept")
    assert shop.ids() == [1, 2]
    mart.succeed()
    assert shop.ids() == [2, 3, 4]


def test_a_sync_of_another_jobs_plain_node_needs_no_decision(box, shop, mart):
    load(mart, **TABLES[0])
    box.add("t", "SELECT range AS id FROM range(3)")
    box.succeed(), mart.succeed()
    clone(box, mart)
    box.add("t", "SELECT 1 AS id")
    box.succeed(), mart.succeed()
    assert shop.ids() == [1]


def test_partitions_are_not_made_from_fewer_files_of_another_job(box, kept, mart):
    kept.from_files(mode="append")
    mart.export("out", "rows", {"path": "out", "partition_by": ["id"], "format": "csv", "mode": "sync"})
    kept.night("id,v\n1,a\n"), mart.succeed()
    (box.root / "in/001.csv").unlink()
    clone(box, mart)
    kept.night("id,v\n2,b\n")
    assert "lose the rows of in/001.csv" in mart.run().nodes["out"].error


def test_partitions_are_not_made_from_a_backup_that_lacks_a_file(box, kept, tmp_path):
    kept.from_files(mode="append")
    box.export("out", "t", {"path": "out", "partition_by": ["id"], "format": "csv"})
    kept.night("id,v\n1,a\n")
    assert box.command("backup", tmp_path / "state.zip").returncode == 0
    kept.night("id,v\n2,b\n")
    (box.root / "in/002.csv").unlink()
    assert box.command("restore", tmp_path / "state.zip", "--force").returncode == 0
    kept.deliver("id,v\n3,c\n")
    assert "lose the rows of in/002.csv" in box.run().nodes["out"].error


@pytest.fixture
def orders(box, shop, kept):
    """A kept upsert of dated files with a sync below it. Returns a function that lists the synced rows."""
    kept.from_files(mode="upsert", key=["id"])
    shop.load(source="t", **TABLES[0])
    kept.night("id,v\n1,1\n2,2\n", "2026-11-01")
    return lambda: shop.sql("SELECT * FROM fact ORDER BY id", file="warehouse.db")


def test_giving_up_a_late_file_after_a_clone_leaves_the_other_new_files(box, kept, orders):
    kept.night("id,v\n1,3\n", "2026-11-03")
    box.replace_state()
    kept.deliver("id,v\n1,2\n", "2026-11-02"), kept.deliver("id,v\n4,4\n", "2026-11-04")
    assert take(box, box.run(), "t", "skip").endswith(" of 2026-11-02.")
    box.succeed()
    assert orders() == [(1, 3), (2, 2), (4, 4)]


@pytest.mark.parametrize("is_still_there", [False, True])
def test_a_clone_names_the_files_that_were_given_up_and_does_not_miss_them(box, kept, orders, is_still_there):
    good = kept.night("id,v\n3,3\n", "2026-11-02")
    bad = kept.deliver("id,v\n9,9\n", "2026-11-03")
    box.succeed()
    assert "take them away there too" in kept.roll_back(good, forgets=True)
    box.succeed()
    if not is_still_there:
        bad.unlink()
    box.replace_state()
    run = kept.night("id,v\n4,4\n", "2026-11-04")
    assert "had given up in/2026-11-03.csv" in str(run.nodes["t"].messages)
    assert [id for id, _ in orders()] == [1, 2, 3, 4] + [9] * is_still_there


def test_a_sync_asks_before_it_follows_a_table_that_goes_without_a_file(box, kept, orders):
    (box.root / "in/2026-11-01.csv").unlink()
    box.replace_state()
    kept.deliver("id,v\n3,3\n4,4\n5,5\n", "2026-11-02")
    take(box, box.run(), "t", "accept")
    assert "would lose 2 rows" in box.run().nodes["load"].error


def test_a_clone_takes_a_corrected_file_before_the_days_that_followed_it(box, kept, orders):
    kept.night("id,v\n1,2\n", "2026-11-02")
    box.replace_state()
    kept.night("id,v\n1,1\n2,20\n", "2026-11-01")
    assert orders() == [(1, 2), (2, 20)]


def test_a_clone_asks_before_a_sync_loses_the_rows_of_a_files_old_form(box, kept, orders):
    kept.deliver("id,v\n1,1\n", "2026-11-01")
    take(box, box.run(), "t", "accept")
    box.succeed()
    box.replace_state()
    kept.deliver("id,v\n3,3\n", "2026-11-02")
    assert "would lose 1 row" in box.run().nodes["load"].error
    assert orders() == [(1, 1), (2, 2)]


def test_a_clone_finds_a_renamed_file_by_its_content(box, kept, orders):
    (box.root / "in/2026-11-01.csv").rename(box.root / "in/2026-11-01_done.csv")
    box.replace_state()
    kept.night("id,v\n3,3\n", "2026-11-02")
    assert orders() == [(1, 1), (2, 2), (3, 3)]


def test_a_clone_reads_a_file_that_has_been_compressed_since(box, kept, orders):
    box.add("source", params={"path": {"path": "in/*.csv*", "only": "new"}})
    file = box.root / "in/2026-11-01.csv"
    file.with_suffix(".csv.gz").write_bytes(gzip.compress(file.read_bytes()))
    file.unlink()
    box.replace_state()
    kept.night("id,v\n3,3\n", "2026-11-02")
    assert orders() == [(1, 1), (2, 2), (3, 3)]


def test_a_table_restored_to_before_a_correction_can_replace_the_old_rows(box, shop, kept, tmp_path):
    kept.from_files(mode="append")
    shop.load(source="t", mode="sync")
    kept.night("id,v\n1,1\n2,2\n", "a")
    backup = shutil.copytree(box.store.folder, tmp_path / "backup")
    kept.deliver("id,v\n1,1\n2,20\n", "a")
    take(box, box.run(), "t", "replace")
    box.succeed()
    box.replace_state(backup)
    take(box, box.run(), "t", "replace")
    box.succeed()
    assert kept.table() == [(1, 1), (2, 20)] and shop.ids() == [1, 2]


def test_a_reader_that_is_behind_and_had_rows_waiting_gets_the_files_of_other_ledgers(box, shop, kept):
    quarantine = {"kind": "between", "field": "v", "min": 0, "on_fail": "quarantine"}
    kept.from_files(mode="append", checks=[quarantine])
    shop.load(source="t.result_new")
    shop.mirror("source")
    kept.night("id,v\n1,1\n2,-1\n")
    kept.deliver("id,v\n3,3\n")
    box.succeed("+mirror")
    box.replace_state()
    kept.deliver("id,v\n4,4\n")
    while (run := box.run()).status != "success":
        take(box, run, "load", "add")
    assert shop.ids() == [1, 3, 4]
