"""Another job gets each row of a kept table once, however the two jobs' runs fall."""

import random
from collections import Counter

import pytest

from querylane_tui.core.editing import edits
from querylane_tui.core.run.state import corrections, setting
from querylane_tui.core.run.state.rollback import rollback
from querylane_tui.store.renaming import rename_job, rename_node

READS = "-- @input source\nSELECT * FROM {{ source }}"
KEEPS = {
    "append": {"mode": "append"},
    "upsert": {"mode": "upsert", "key": ["id"]},
    "replace": {"mode": "replace", "by": ["id"]},
    "history": {"mode": "history", "key": ["id"]},
}


class Pair:
    """The job `up` keeps a table, and `main` appends its new rows to one of its own."""

    def __init__(self, box, mode, up=None):
        self.box = box
        self.up = up or box.other("up")
        self.up.add("t", "SELECT 1", keep=KEEPS[mode])
        box.add("new", READS, inputs={"source": "up/t.result_new"})
        box.add("got", READS, inputs={"source": "new"}, keep=KEEPS["append"])

    def night(self, *rows, columns="id, v"):
        self.up.add("t", f"SELECT * FROM (VALUES {', '.join(map(str, rows))}) AS t({columns})")
        return self.up.succeed().id

    def read(self, **request):
        self.box.succeed(**request)
        return sorted((row["id"], row["v"]) for row in self.box.rows("new"))

    def got(self):
        return sorted((row["id"], row["v"]) for row in self.box.rows("got", "result"))

    def log(self, box):
        return corrections.opened_log(box.job, box.project.environment(), box.store)

    def roll_back(self, run):
        with self.log(self.up) as log:
            rollback(log, run)
        self.up.add("t", "SELECT 1 AS id, 1 AS v WHERE false")
        self.up.succeed()


@pytest.mark.parametrize("seed", range(3))
def test_appended_rows_arrive_once(box, seed):
    chance = random.Random(seed)
    pair = Pair(box, "append")
    every = []
    for night in range(25):
        rows = [(chance.randrange(3), chance.randrange(2)) for _ in range(chance.randint(1, 4))] + [(night, 9)]
        pair.night(*rows)
        every += rows
        # The reader sits out more nights than the table keeps versions.
        for _ in range(0 if 5 < night < 18 else chance.randrange(3)):
            pair.read()
    pair.read()
    assert Counter(pair.got()) == Counter(every)


@pytest.mark.parametrize(
    "mode, second, expected",
    [
        ("upsert", [(1, 1), (2, 5), (3, 1)], [(2, 5), (3, 1), (4, 1)]),
        ("history", [(1, 1), (2, 5)], [(2, 1), (2, 5), (4, 1)]),
        ("replace", [(1, 1), (2, 1), (2, 5)], [(2, 5), (4, 1)]),
    ],
)
def test_each_mode_passes_on_what_was_added_or_changed(box, mode, second, expected):
    pair = Pair(box, mode)
    pair.night((1, 1), (2, 1))
    assert pair.read() == [(1, 1), (2, 1)]
    pair.night(*second)
    pair.night((4, 1))
    assert (pair.read(), pair.read()) == (expected, [])


def test_a_new_column_or_a_wider_type_repeats_no_row(box):
    pair = Pair(box, "append")
    pair.night((1, 1))
    pair.read()
    pair.night((2, 2.5, "x"), columns="id, v, note")
    assert [id for id, _ in pair.read()] == [2]


def test_a_failed_run_loses_nothing(box):
    pair = Pair(box, "append")
    pair.night((1, 1))
    pair.read()
    pair.night((2, 1))
    box.add("new", checks=[{"kind": "max_rows", "rows": 0}])
    assert box.run().status == "stopped"
    box.add("new", checks=[])
    pair.night((3, 1))
    assert pair.read() == [(2, 1), (3, 1)]


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_after_a_rollback_it_waits_and_then_repeats_nothing(box, mode):
    pair = Pair(box, mode)
    first = pair.night((1, 1))
    pair.night((2, 1))
    pair.read()
    pair.roll_back(first)
    assert "up/t no longer has 1 row that this node has had" in box.run().nodes["new"].error
    pair.night((2, 1), (3, 1))
    assert pair.read() == [(3, 1)]


def test_a_loss_can_be_accepted(box):
    pair = Pair(box, "append")
    first = pair.night((1, 1))
    pair.night((2, 1))
    pair.read()
    pair.roll_back(first)
    pair.night((2, 7))
    assert box.run().status == "failed"
    assert (pair.read(accept=True), pair.read()) == ([(2, 7)], [])


def test_a_value_that_a_rollback_restores_is_passed_on(box):
    pair = Pair(box, "upsert")
    first = pair.night((1, 1), (2, 1))
    pair.night((1, 5))
    pair.read()
    pair.roll_back(first)
    assert pair.read() == [(1, 1)]


def test_renaming_the_table_or_its_job_keeps_the_place(box):
    pair = Pair(box, "append")
    pair.night((1, 1))
    pair.read()
    up = pair.up
    rename_node(box.store, "up", "t", "u")
    edits.rename_node(box.root, up.job, up.job.nodes["t"], "u", [box.job]).apply()
    rename_job(box.store, "up", "top")
    edits.move_job(box.root, "up", "top", [box.job]).apply()
    assert box.job.nodes["new"].settings.inputs == {"source": "top/u.result_new"}
    box.file("jobs/top/u.sql", "SELECT 2 AS id, 1 AS v")
    box.other("top").succeed()
    assert pair.read() == [(2, 1)]


def test_another_table_is_not_taken_for_the_same(box):
    pair = Pair(box, "append")
    pair.up.add("other", "SELECT 7 AS id, 7 AS v", keep=KEEPS["upsert"])
    run = pair.night((1, 1))
    pair.read()
    box.add("new", inputs={"source": "up/other.result_new"})
    assert "It last read up/t" in box.run().nodes["new"].error
    with pair.log(box) as log:
        setting.set_progress(log, "new", str(run))
    assert pair.read() == []


def test_a_kept_table_can_follow_one_directly(box):
    pair = Pair(box, "upsert")
    box.add("got", inputs={"source": "up/t.result_new"}, keep=KEEPS["upsert"])
    for rows in ([(1, 1), (2, 1)], [(2, 2)]):
        pair.night(*rows)
        pair.read()
    assert pair.got() == [(1, 1), (2, 2)]


def test_rows_that_only_a_last_run_has_are_not_delivered_by_another_job(box):
    up = box.other("up")
    box.file("drop/1.csv", "x\n1\n")
    up.add("files", template="read_file", params={"path": {"path": "drop/*.csv", "only": "new"}})
    up.add("clean", READS, inputs={"source": "files"})
    box.add("n", READS, inputs={"source": "up/clean"})
    assert box.problems() == []
    last = box.other("last")
    last.export("out", "main/n", "out.csv")
    assert "main/n has only the rows of its last run" in last.problems()[0]
    box.add("n", checks=[{"kind": "references", "fields": ["x"], "to": "up/clean"}])
    assert "older keys aren't there" in box.problems()[0]


def shop_with_files(box, path="drop/*.csv"):
    box.add("t", template="read_file", params={"path": {"path": path, "only": "new"}}, keep=KEEPS["append"])
    return box


def roll_back(box, run):
    with corrections.opened_log(box.job, box.project.environment(), box.store) as log:
        return "\n".join(rollback(log, run))


def test_a_file_that_waits_in_the_other_job_holds_nothing_up(box):
    up = shop_with_files(box.other("up"))
    box.add("new", READS, inputs={"source": "up/t.result_new"})
    box.add("got", READS, inputs={"source": "new"}, keep=KEEPS["append"])
    box.file("drop/1.csv", "id\n1\n")
    first = up.succeed().id
    box.file("drop/2.csv", "id\n2\n")
    box.succeed()
    up.succeed()
    box.succeed()
    assert box.rows("got", "result") == [{"id": 1}, {"id": 2}]
    assert "main/new has read later rows" in roll_back(up, first)


def test_a_file_corrected_in_every_row_replaces_what_a_rollback_took_out(box):
    shop_with_files(box).file("drop/1.csv", "id,v\n1,1\n")
    first = box.succeed().id
    box.file("drop/2.csv", "id,v\n21,9\n22,9\n")
    box.succeed()
    roll_back(box, first)
    box.file("drop/2.csv", "id,v\n21,7\n22,7\n")
    box.succeed()
    assert [row["v"] for row in box.rows("t", "result")] == [1, 7, 7]


@pytest.mark.parametrize("id, values", [(2, [1, 7]), (3, [1, 9, 7])])
def test_under_a_name_that_every_delivery_has_a_shared_key_makes_a_correction(box, id, values):
    shop_with_files(box, "today.csv").file("today.csv", "id,v\n1,1\n")
    first = box.succeed().id
    box.file("today.csv", "id,v\n2,9\n")
    box.succeed()
    roll_back(box, first)
    box.file("today.csv", f"id,v\n{id},7\n")
    box.succeed()
    assert [row["v"] for row in box.rows("t", "result")] == values
