"""Nights on which one source has news and another hasn't, and watermarks that could go astray."""

import sqlite3
from contextlib import closing

import pytest

from tests.sandbox import outcomes


@pytest.fixture
def drops(box):
    box.configure(connections={"db": {"type": "sqlite", "path": "db.sqlite"}})
    for name in "ab":
        box.add(
            name, template="read_file", params={"path": {"path": f"{name}/*.csv", "only": "new", "if_missing": "skip"}}
        )
    box.file("a/1.csv", "id\n1\n")
    return box


def append(box, name, **settings):
    table = {"connection": "db", "name": name, "mode": "append"}
    box.add(f"t{name}", template="write_table", inputs={"source": name}, params={"table": table}, **settings)


def loaded(box):
    with closing(sqlite3.connect(box.root / "db.sqlite")) as db:
        return db.execute("SELECT id FROM a").fetchall()


def test_rows_that_must_wait_are_written_once(drops):
    append(drops, "a")
    drops.add("both", "-- @input a\n-- @input b\nFROM {{ a }}, {{ b }}")
    drops.export("joined", "both", {"path": "both.csv", "only_new": True})
    assert "1 row must wait until b has something" in drops.succeed().nodes["joined"].notes[0]
    drops.file("a/2.csv", "id\n2\n")
    drops.file("b/1.csv", "n\n7\n")
    drops.succeed(), drops.succeed()
    assert loaded(drops) == [(1,), (2,)]
    assert sorted((drops.root / "both.csv").read_text().split()) == ["1,7", "2,7", "id,n"]


def test_an_export_that_only_comes_after_holds_nothing_back(drops):
    append(drops, "a"), append(drops, "b")
    drops.add("word", "SELECT 'done' AS text")
    drops.export("announce", "word", "done.csv", after=["ta", "tb"])
    drops.succeed(), drops.succeed()
    assert loaded(drops) == [(1,)]


def test_a_workbook_waits_for_all_its_sheets(drops):
    for name in "ab":
        drops.export(f"sheet_{name}", name, {"path": "r.xlsx", "sheet": name, "only_new": True})
    drops.succeed()
    assert not (drops.root / "r.xlsx").exists()
    drops.file("b/1.csv", "n\n1\n")
    assert set(outcomes(drops.succeed()).values()) == {"success"}


def test_a_reference_to_only_the_new_rows_is_refused_unless_they_came_together(drops):
    drops.add(
        "lines", "-- @input a\nFROM {{ a }}", checks=[{"kind": "references", "fields": ["id"], "to": to} for to in "ab"]
    )
    [problem] = drops.problems()
    assert "b reads only what is new" in problem


def test_exports_that_cannot_be_ordered_do_not_keep_another_from_being_written(drops):
    append(drops, "a")
    drops.export("middle", "a", {"path": "m.csv", "only_new": True}, after=["ta"])
    append(drops, "b", after=["middle"])
    drops.export("other", "a", {"path": "o.csv", "only_new": True})
    drops.succeed("other")
    assert (drops.root / "o.csv").exists()


def marks(box):
    return {name: mark.text for name, mark in box.store.progress("dev", "main").watermarks().get("it", {}).items()}


def source(*queries, names=("since",), start="0"):
    head = "".join(f"-- @param {name}: watermark(u) = {start}\n" for name in names)
    return f"-- @kind source\n{head}" + "".join(f"-- @output o{n}\n{query};\n" for n, query in enumerate(queries))


def test_each_watermark_follows_the_output_that_uses_it(box):
    box.result_of(
        source("SELECT 100 AS u WHERE u > {{ one }}", "SELECT 5 AS u WHERE u > {{ two }}", names=("one", "two"))
    )
    assert marks(box) == {"one": "100", "two": "5"}
    assert "could follow o0 or o1" in box.error_of(source(*["SELECT 100 AS u WHERE u > {{ since }}"] * 2))


def test_a_stray_value_is_no_watermark(box):
    assert "can't follow" in box.error_of(source("SELECT 'N/A' AS u WHERE u > {{ since }}", start='"2020-01-01"'))
    assert marks(box) == {}


@pytest.mark.parametrize("field, mark", [("v", "30"), ("u", "2")])
def test_a_watermark_passes_quarantined_rows_unless_its_column_is_in_doubt(box, field, mark):
    check = {"kind": "between", "field": field, "max": 9, "on_fail": "quarantine"}
    box.result_of(source("FROM (VALUES (1, 1), (2, 1), (30, 30)) AS t(u, v) WHERE u > {{ since }}"), checks=[check])
    assert marks(box) == {"since": mark}
