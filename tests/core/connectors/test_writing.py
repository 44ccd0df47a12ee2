import gc
import gzip
import json
import sys
from decimal import Decimal

import duckdb
import pytest

from querylane_tui.core.problems import InvalidProject

TABLE = """FROM (VALUES
    (1, 'tab\tquote" comma, é', '0042', 12.50, 123456789012345678901::HUGEINT, DATE '2026-12-31', TIMESTAMP '2026-01-02 03:04:05.5', true),
    (2, 'two' || chr(10) || 'lines', NULL, -0.01, NULL, NULL, NULL, NULL)
) AS t(id, note, code, price, big, day, moment, flag)"""


def written(box, query, name, options=""):
    box.add("rows", query)
    box.add(
        "it",
        f'-- @kind export\n-- @input rows\n-- @param to: destination = "{name}"\nCOPY {{{{ rows }}}} TO {{{{ to }}}} {options}',
    )
    box.succeed()
    return (box.root / name).read_bytes()


@pytest.mark.parametrize("suffix", ["csv", "tsv", "json", "jsonl", "parquet", "csv.gz", "json.gz"])
def test_an_export_reads_back_the_same(box, suffix):
    box.add("rows", TABLE)
    box.export("out", "rows", f"out/x.{suffix}")
    assert box.succeed().nodes["out"].notes == [f"Wrote 2 rows to out/x.{suffix}."]
    assert box.read(f"out/x.{suffix}") == box.rows("rows")


def test_json_is_strict_and_exact(box):
    text = written(
        box, "SELECT ['nan'::DOUBLE, 0.1::FLOAT::TEXT::DOUBLE] AS odd, 1.10 AS price, chr(31) AS unit", "x.json"
    )
    assert text == b'[\n{"odd":["NaN",0.1],"price":1.10,"unit":"\\u001F"}\n]\n'
    assert json.loads(written(box, "SELECT 1 WHERE false", "x.json")) == []


def test_the_users_own_options_apply(box):
    assert written(box, "SELECT 1 AS a, 2 AS b", "x.txt", "(FORMAT csv, DELIMITER ';', HEADER false)") == b"1;2\n"
    assert (
        gzip.decompress(written(box, "SELECT 1.0 AS a", "x.out", "(FORMAT json, COMPRESSION gzip)")) == b'{"a":1.0}\n'
    )


def test_nested_values_are_json_in_a_csv(box):
    assert written(box, "SELECT 1 AS a, {'k': ['x']} AS b", "x.csv") == b'a,b\n1,"{""k"":[""x""]}"\n'


def test_a_null_in_a_single_column_stays_a_row(box):
    box.add("rows", "SELECT unnest([1, NULL, 2]) AS x")
    box.export("out", "rows", "x.csv")
    box.succeed()
    assert box.read("x.csv") == [{"x": 1}, {"x": None}, {"x": 2}]


def test_parquet_keeps_large_integers_at_any_depth(box):
    box.add("rows", "SELECT [{'total': sum(9007199254740993)}] AS x, INTERVAL '1.5 seconds' AS gap")
    box.export("out", "rows", "x.parquet")
    box.succeed()
    assert box.read("x.parquet") == [{"x": [{"total": Decimal(9007199254740993)}], "gap": "00:00:01.5"}]


@pytest.mark.parametrize(
    "value", ["INTERVAL '1 microsecond'", "[INTERVAL '-1 day']", "INTERVAL '2000 hours'", f"{2**127 - 1}"]
)
def test_parquet_refuses_what_it_would_change_and_the_old_file_stays(box, value):
    old = box.file("out/x.parquet", "old")
    box.add("rows", f"SELECT {value} AS v")
    box.export("out", "rows", "out/x.parquet")
    assert "which Parquet would change" in box.run().nodes["out"].error
    assert (old.read_text(), list(old.parent.iterdir())) == ("old", [old])


def test_a_glob_of_parquet_files_neither_rounds_nor_takes_a_column_from_a_folder(box):
    written(box, "SELECT 77 AS day, 9007199254740993 AS n", "k/day=1/a.parquet")
    assert box.rows("rows") == [{"day": 77, "n": 9007199254740993}]
    (box.root / "jobs/main/it.sql").unlink()
    assert box.read("k/*/*.parquet") == box.rows("rows")
    duckdb.execute(f"COPY (SELECT 1e0 AS n) TO '{box.root}/k/day=1/b.parquet'")
    assert "which other files' DOUBLE can't hold" in box.load("k/*/*.parquet").error


@pytest.mark.parametrize(
    "destinations, cause",
    [
        (["in.csv"], "would overwrite in.csv, which it reads"),
        (["x.csv", "./x.csv"], "out0 writes ./x.csv too"),
        (["x.cvs"], "format of x.cvs"),
        (["x.parquet.gz"], "compressed already"),
    ],
)
def test_a_destination_that_would_lose_data_is_refused_before_the_run(box, destinations, cause):
    box.read("in.csv", "x\n1\n")
    for number, destination in enumerate(destinations):
        box.export(f"out{number}", "it", destination)
    with pytest.raises(InvalidProject, match=cause):
        box.run()


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_a_full_disk_fails_the_export_and_leaves_the_old_file(box, small_disk, suffix, monkeypatch):
    old = small_disk / f"x.{suffix}"
    old.write_text("old")
    box.add("rows", "SELECT md5(n::TEXT) AS x FROM range(100000) AS t(n)")
    box.export("out", "rows", str(old))
    assert "No space left" in box.run().nodes["out"].error
    # XlsxWriter leaves its zip open, and it complains again when it is collected. That mustn't happen in another test.
    with monkeypatch.context() as quiet:
        quiet.setattr(sys, "unraisablehook", lambda complaint: None)
        gc.collect()
    assert (old.read_text(), list(small_disk.iterdir())) == ("old", [old])
