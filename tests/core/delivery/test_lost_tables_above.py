"""After lost state, nothing is replaced from a kept table that lacks its past, in this job or in another."""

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
