import os

import pytest

from tests.sandbox import outcomes

CODE = "-- @kind source\n-- @param f: file\n-- @param n: number\n-- @param m: number = 0\nFROM {{ f }}"
PARAMS = {"f": {"path": "a.csv", "connection": "here"}, "n": {"var": "n"}}
SETTINGS = {"variables": {"n": 1, "unused": 1}, "connections": {"here": {"type": "folder", "root": "in"}}}


@pytest.fixture(autouse=True)
def published(box):
    box.configure(**SETTINGS)
    box.file("in/a.csv", "x\n1\n")
    box.add("top", CODE, params=PARAMS)
    box.add("middle", "-- @input top\nFROM {{ top }}")
    box.export("out", "middle", "out.csv")
    box.succeed()


@pytest.mark.parametrize(
    "change, reason",
    [
        (lambda box: box.add("top", CODE + " LIMIT 5"), "Its code changed"),
        (lambda box: box.add("top", params=PARAMS | {"m": 2}), "Its parameters changed"),
        (lambda box: box.add("top", checks=[{"kind": "min_rows", "rows": 1}]), "Its checks changed"),
        (lambda box: box.add("top", rows_from="x"), "Its checks changed"),
        (lambda box: box.configure(**SETTINGS | {"variables": {"n": 2}}), "A variable that it uses changed"),
        (
            lambda box: box.configure(**SETTINGS | {"connections": {"here": {"type": "folder", "root": "./in"}}}),
            "Its connection's settings changed",
        ),
        (lambda box: box.file("in/a.csv", "x\n2\n"), "Its source file changed"),
        (lambda box: (box.root / "in/a.csv").unlink(), "Its source file changed"),
        (lambda box: box.add("top", "-- @oops\n" + CODE), "It has a problem at jobs/main/top.sql:1"),
        (lambda box: next(box.store.results.rglob("*-top-*")).unlink(), "Its result file is missing"),
    ],
)
def test_a_change_makes_the_node_and_all_below_it_stale(box, change, reason):
    change(box)
    assert box.reasons() == {"top": reason, "middle": "top is stale", "out": "middle is stale"}


def test_what_cannot_change_a_result_leaves_it_valid(box):
    box.add("top", "-- @label Nice\n-- @description Words\n" + CODE, params=dict(reversed(PARAMS.items())))
    box.configure(**SETTINGS | {"variables": {"n": 1, "unused": 2}})
    os.utime(box.root / "in/a.csv", (0, 0))
    assert set(box.reasons().values()) == {"valid"}


def test_a_parent_makes_its_children_stale_only_with_other_rows(box):
    box.succeed("top", fresh=True)
    assert set(box.reasons().values()) == {"valid"}
    file = box.root / "in/a.csv"
    file.write_text(file.read_text() + file.read_text().splitlines()[-1].replace("1", "7") + "\n")
    box.succeed("top")
    assert box.reasons() == {"top": "valid", "middle": "top has new rows", "out": "middle is stale"}
    assert list(box.succeed(stale_only=True).nodes) == ["middle", "out"]


def test_a_failed_attempt_keeps_the_node_stale_even_after_the_edit_is_undone(box):
    box.add("top", CODE + " WHERE error('no')")
    failed = box.run()
    box.add("top", CODE)
    assert box.reasons()["top"] == f"Run {failed.id} failed"
    assert outcomes(box.succeed("out")) == dict.fromkeys(["top", "middle", "out"], "success")
    assert box.states()["top"].failure is None


def test_a_result_recorded_without_an_engine_is_this_machines(box):
    box.result_of("SELECT 1 AS x")
    with box.store.database.writing() as db:
        db.execute("UPDATE executions SET basis = CAST(json_remove(CAST(basis AS TEXT), '$.digests.engine') AS BLOB)")
    assert "engine" not in box.states()["it"].published.basis.digests
    assert set(box.reasons().values()) == {"valid"}
