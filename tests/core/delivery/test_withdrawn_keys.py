"""An upsert removes nothing by itself, so it asks about a key that a corrected file no longer has."""

import pytest

from tests.choices import offered, take

UPSERT = {"mode": "upsert", "key": ["id"]}
SMALL = [{"kind": "between", "field": "v", "max": 100, "on_fail": "quarantine"}]


def export(box, source, **table):
    params = {"table": {"connection": "db", "name": "fact", **table}}
    box.add("load", template="write_table", inputs={"source": source}, params=params)


def mistype_a_key(box, kept):
    """The file had 3 for 4. Returns the run that finds its correction."""
    kept.night("id,v\n1,1\n3,3\n", "a")
    kept.deliver("id,v\n1,1\n4,3\n", "a")
    return box.run()


@pytest.mark.parametrize("newest", [{}, {"newest": "v"}], ids=["in order", "newest"])
@pytest.mark.parametrize(("answer", "rows"), [("replace", [(1, 1), (4, 3)]), ("accept", [(1, 1), (3, 3), (4, 3)])])
def test_a_kept_upsert_removes_or_keeps_the_row_as_it_is_told(box, kept, newest, answer, rows):
    kept.from_files(**UPSERT, **newest)
    run = mistype_a_key(box, kept)
    assert "in/a.csv has been corrected, and no longer has the key of 1 row that it brought: 3." in run.nodes["t"].error
    assert sorted(kept.table()) == [(1, 1), (3, 3)]
    take(box, run, "t", answer)
    box.succeed()
    assert sorted(kept.table()) == rows


def test_a_history_closes_the_key(box, kept):
    kept.from_files(mode="history", key=["id"])
    assert take(box, mistype_a_key(box, kept), "t", "replace").startswith("Closes the 1 row")
    box.succeed()
    assert sorted((id, valid_to is None) for id, _, _, valid_to in kept.table()) == [(1, True), (3, False), (4, True)]


def test_a_key_that_a_later_file_has_changed_stays_unasked(box, kept):
    kept.from_files(**UPSERT)
    kept.night("id,v\n1,1\n3,3\n", "a")
    kept.night("id,v\n3,30\n", "b")
    kept.night("id,v\n1,1\n", "a")
    assert sorted(kept.table()) == [(1, 1), (3, 30)]


@pytest.mark.parametrize("gate", ["source", "t"])
def test_a_key_whose_row_is_only_quarantined_is_not_withdrawn(box, shop, kept, gate):
    kept.from_files(**UPSERT)
    box.add(gate, checks=SMALL)
    export(box, "source", **UPSERT)
    kept.night("id,v\n1,1\n3,3\n", "a")
    kept.night("id,v\n1,1\n3,300\n", "a")
    assert sorted(kept.table()) == [(1, 1), (3, 3)]


def test_a_file_with_one_fixed_name_may_leave_keys_out(box, kept):
    kept.from_files(**UPSERT)
    box.add("source", params={"path": {"path": "in/a.csv", "only": "new"}})
    assert mistype_a_key(box, kept).status == "success"
    assert sorted(kept.table()) == [(1, 1), (3, 3), (4, 3)]


def test_an_export_says_which_rows_to_take_out(box, shop, kept):
    kept.from_files(**UPSERT)
    shop.remove("t")
    export(box, "source", **UPSERT)
    run = mistype_a_key(box, kept)
    assert (list(offered(run, "load")), shop.ids()) == (["accept"], [1, 3])
    assert run.nodes["load"].error.endswith("that it brought: 3.")
    take(box, run, "load", "accept")
    box.succeed()
    assert shop.ids() == [1, 3, 4]


@pytest.mark.parametrize("keep", [UPSERT, {"mode": "append"}], ids=["upsert", "append"])
def test_an_upsert_below_a_kept_table_asks_in_turn(box, shop, kept, keep):
    kept.from_files(**keep)
    export(box, "t.result_new", **UPSERT)
    take(box, mistype_a_key(box, kept), "t", "replace")
    run = box.run()
    assert run.nodes["load"].error.endswith("that it brought: 3.")
    take(box, run, "load", "accept")
    box.succeed()
    assert shop.ids() == [1, 3, 4]


def test_an_upsert_below_a_kept_append_takes_a_changed_value_unasked(box, shop, kept):
    kept.from_files(mode="append")
    export(box, "t.result_new", **UPSERT)
    kept.night("id,v\n1,1\n3,3\n", "a")
    kept.deliver("id,v\n1,1\n3,4\n", "a")
    take(box, box.run(), "t", "replace")
    box.succeed()
    assert shop.db("SELECT id, v FROM fact ORDER BY id") == [(1, 1), (3, 4)]


def test_an_upsert_with_deletes_below_a_kept_table_follows_it(box, shop, kept):
    kept.from_files(**UPSERT)
    export(box, "t.result_new", **UPSERT, deletes=True)
    take(box, mistype_a_key(box, kept), "t", "replace")
    box.succeed()
    assert shop.ids() == [1, 4]


def test_an_append_below_a_kept_table_hears_of_a_correction_that_only_removes(box, shop, kept):
    kept.from_files(mode="append")
    export(box, "t.result_new", mode="append")
    kept.night("id,v\n1,1\n3,3\n", "a")
    kept.deliver("id,v\n1,1\n", "a")
    take(box, box.run(), "t", "replace")
    assert take(box, box.run(), "load", "add") == "Goes on, and leaves the 1 old row for you to take out."
    kept.night("id,v\n5,5\n", "b")
    assert shop.ids() == [1, 3, 5]
