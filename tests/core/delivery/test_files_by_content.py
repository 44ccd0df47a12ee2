"""A file is known by its content: copies, renames and corrections."""

import gzip
import shutil
from datetime import date

import pytest

from tests.choices import offered, take
from tests.shop import Shop


def files(box, path="in/*.csv*", **settings):
    box.add("files", template="read_file", params={"path": {"path": path, "only": "new", **settings}})


@pytest.fixture
def loaded(box, shop):
    """An append has had a.csv and b.csv, in one batch."""
    files(box)
    shop.remove("orders")
    shop.load(source="files")
    box.file("in/a.csv", "id,amount\n1,1\n2,2\n")
    box.file("in/b.csv", "id,amount\n3,3\n")
    box.succeed()
    return shop


def amounts(shop):
    return shop.db("SELECT id, amount FROM fact ORDER BY 1, 2")


@pytest.mark.parametrize("how", ["copied", "renamed", "zipped", "in a copied folder"])
def test_a_loaded_file_under_another_name_is_not_appended(box, loaded, how):
    file = box.root / "in/a.csv"
    if how == "renamed":
        file.rename(file.with_stem("a_old"))
    elif how == "zipped":
        box.file("in/a.csv.gz", gzip.compress(file.read_bytes()))
    elif how == "copied":
        shutil.copy(file, file.with_stem("a (1)"))
    else:
        shutil.copytree(box.root / "in", box.root / "in/backup")
        files(box, "in/**/*.csv")
    box.file("in/c.csv", "id,amount\n4,4\n")
    assert "(as in/a.csv)" in box.succeed().nodes["files"].messages[0].message
    assert box.succeed().warnings == 0 and loaded.ids() == [1, 2, 3, 4]


def test_of_two_equal_files_in_one_batch_one_is_loaded(box, loaded):
    for name in ("c (1)", "c"):
        box.file(f"in/{name}.csv", "id,amount\n4,4\n")
    assert "in/c (1).csv (as in/c.csv)" in box.succeed().nodes["files"].messages[0].message
    assert loaded.ids() == [1, 2, 3, 4]


def test_with_a_filename_column_a_copy_has_other_rows(box, shop):
    files(box, filename=True)
    shop.load(source="files")
    for name in "ab":
        box.file(f"in/{name}.csv", "id\n1\n")
        box.succeed()
    assert shop.ids() == [1, 1]


def test_an_upsert_takes_a_copy_but_not_a_renamed_file(box, loaded):
    loaded.mirror("files")
    take(box, box.run(), "mirror", "catch-up")
    box.file("in/c.csv", "id,amount\n3,30\n")
    box.succeed()
    renamed = (box.root / "in/b.csv").rename(box.root / "in/b_old.csv")
    box.succeed()
    assert loaded.mirrored()[3] == 30
    box.file("in/d.csv", renamed.read_text())
    box.succeed()
    assert loaded.mirrored()[3] == 3 and loaded.ids() == [1, 2, 3, 3]


def test_a_file_that_has_only_grown_adds_its_new_rows(box, loaded):
    for end in (5000, 5002):
        box.file("in/c.csv", "id,amount\n" + "".join(f"{id},1\n" for id in range(10, end)))
        box.succeed()
    assert loaded.ids() == [1, 2, 3, *range(10, 5002)]


@pytest.mark.parametrize(
    "answer, effect, rows",
    [
        ("add", "Adds the 1 new row, and leaves the 1 old row", [(1, 1), (2, 2), (2, 20)]),
        ("again", "Adds its 2 rows", [(1, 1), (1, 1), (2, 2), (2, 20)]),
        ("skip", "gives up the new one with its 2 rows", [(1, 1), (2, 2)]),
    ],
)
def test_each_choice_about_a_correction_does_what_it_says_and_no_more(box, loaded, answer, effect, rows):
    box.file("in/a.csv", "id,amount\n1,1\n2,20\n")
    box.file("in/c.csv", "id,amount\n4,4\n")
    assert effect in take(box, box.run(), "load", answer)
    box.succeed()
    assert amounts(loaded) == [*rows, (3, 3), (4, 4)]


def test_a_correction_can_be_ignored_at_the_source(box, loaded):
    box.file("in/a.csv", "id,amount\n1,1\n9,9\n")
    loaded.state("set", "files", "in/a.csv")
    box.succeed()
    assert loaded.ids() == [1, 2, 3]


def test_a_correction_takes_the_place_of_a_form_that_is_still_pending(box, loaded, site):
    hook = loaded.hook(site, "files", after=["load"])
    loaded.mirror("files")
    take(box, box.run(), "mirror", "accept")
    loaded.db("ALTER TABLE fact RENAME amount TO gone")
    box.file("in/c.csv", "id,amount\n4,4\n5,5\n"), box.file("in/d.csv", "id,amount\n6,6\n")
    box.run()
    loaded.db("ALTER TABLE fact RENAME gone TO amount")
    box.file("in/c.csv", "id,amount\n4,4\n5,50\n")
    box.succeed()
    assert amounts(loaded)[3:] == sorted(tuple(row.values()) for row in hook.rows) == [(4, 4), (5, 50), (6, 6)]


def test_a_column_from_the_clock_is_no_change(box, shop):
    files(box)
    box.add("t", "-- @input files\nSELECT *, now() AS loaded_at FROM {{ files }}", keep={"mode": "append"})
    box.file("in/a.csv", "id,amount\n1,1\n2,2\n")
    box.succeed()
    box.file("in/a.csv", "id,amount\n1,1\n2,20\n")
    run = box.run()
    assert run.nodes["t"].choices[0].safe and "the 1 old row" in take(box, run, "t", "replace")
    box.succeed()
    assert [row["amount"] for row in box.rows("t")] == [1, 20]


def test_a_corrected_row_no_longer_waits_in_its_old_form(box, loaded):
    box.add("files", checks=[{"kind": "between", "field": "amount", "min": 0, "on_fail": "quarantine"}])
    box.file("in/c.csv", "id,amount\n4,4\n5,-5\n"), box.file("in/d.csv", "id,amount\n6,-6\n")
    box.succeed()
    box.file("in/c.csv", "id,amount\n4,4\n5,5\n")
    box.succeed()
    box.add("files", checks=[])
    box.succeed(requeue=True)
    assert amounts(loaded)[3:] == [(4, 4), (5, 5), (6, -6)]


@pytest.mark.parametrize("answer, asks_again", [("accept", False), ("replace", True)])
def test_a_file_with_nothing_of_its_old_form_is_asked_about(box, loaded, answer, asks_again):
    box.file("in/a.csv", "id,amount\n8,8\n")
    take(box, box.run(), "files", answer)
    run = box.run()
    assert set(offered(run, "load")) == {"add", "again", "skip"} if asks_again else loaded.ids() == [1, 2, 3, 8]


@pytest.mark.parametrize(
    "path, settings, contents", [("in/a.csv", {}, (1, 2, 3)), ("in/*.csv", {"reused_names": True}, (1, 2, 1))]
)
def test_deliveries_can_reuse_a_name(box, shop, path, settings, contents):
    files(box, path, **settings)
    shop.load(source="files")
    for id in contents:
        box.file("in/a.csv", f"id\n{id}\n")
        box.succeed()
    assert shop.ids() == sorted(contents)


def test_a_late_day_is_asked_about_apart_from_the_new_ones(box, shop):
    files(box)
    shop.mirror("files")
    box.file("in/2026-01-02.csv", "id,amount\n1,2\n")
    box.succeed()
    box.file("in/2026-01-01.csv", "id,amount\n1,1\n"), box.file("in/2026-01-03.csv", "id,amount\n2,3\n")
    take(box, box.run(), "mirror", "skip")
    box.succeed()
    assert shop.mirrored() == {1: 2, 2: 3}


@pytest.mark.parametrize("edit", ["a check", "a node below", "the settings"])
def test_an_edit_is_judged_on_the_last_rows_while_no_file_comes(box, loaded, edit):
    if edit == "a check":
        box.add("files", checks=[{"kind": "unique", "fields": ["id"]}])
    elif edit == "a node below":
        box.add("total", "-- @input files\nSELECT sum(amount) AS amount FROM {{ files }}")
    else:
        files(box, types={"amount": "DOUBLE"})
    box.succeed()
    assert set(box.standings().values()) == {"valid"} and loaded.ids() == [1, 2, 3]
    assert box.succeed().nodes["files"].status == "skipped"


def test_a_backfill_says_that_it_loaded_nothing(box, loaded):
    assert (
        "0 days loaded, 2 with nothing new"
        in box.command("run", "main", "--date", "2026-01-01..2026-01-02", "--again").stdout
    )


def test_thousands_of_files_fit_a_ledger(box, db):
    shop = Shop(box, db)
    files(box)
    shop.load(source="files")
    for id in range(700):
        box.file(f"in/delivery_{id:05}.csv", f"id\n{id}\n")
    box.succeed(date=date(2026, 1, 1))
    box.replace_state()
    box.file("in/a.csv", "id\n700\n")
    box.succeed()
    assert shop.ids() == list(range(701))


@pytest.mark.parametrize("answer, amount", [("skip", 77), ("again", 2)])
def test_a_copy_of_an_old_form_does_not_undo_its_correction_unasked(box, shop, answer, amount):
    files(box)
    shop.remove("orders")
    shop.mirror("files")
    old = "id,amount\n1,1\n2,2\n"
    for content in (old, "id,amount\n1,1\n2,77\n"):
        box.file("in/a.csv", content)
        box.succeed()
    box.file("in/backup.csv", old)
    take(box, box.run(), "mirror", answer)
    box.succeed(), box.succeed()
    assert shop.mirrored() == {1: 1, 2: amount}


@pytest.mark.parametrize("first, second, asks", [("a", "b", True), ("2026-01-01", "2026-01-02", False)])
def test_a_stray_copy_puts_no_old_value_back(box, shop, kept, first, second, asks):
    kept.from_files(mode="upsert", key=["id"])
    shop.mirror("source")
    kept.night("id,amount\n1,10\n", first), kept.night("id,amount\n1,99\n", second)
    kept.deliver("id,amount\n1,10\n", f"{first} (1)")
    for node in ("t", "mirror") if asks else ():
        take(box, box.run(), node, "skip")
    box.succeed()
    assert shop.mirrored() == dict(kept.table()) == {1: 99}


@pytest.mark.parametrize("come_together", [False, True])
def test_a_second_download_of_a_day_is_a_copy_also_with_a_filename_column(box, shop, come_together):
    files(box, filename=True)
    shop.remove("orders")
    shop.load(source="files")
    box.file("in/2026-01-01.csv", "id\n1\n")
    if not come_together:
        box.succeed()
    box.file("in/2026-01-01 (1).csv", "id\n1\n")
    box.succeed()
    assert shop.ids() == [1]


def test_a_reset_takes_waiting_files_day_by_day(box, kept):
    kept.from_files(mode="upsert", key=["id"])
    kept.night("id,amount\n1,1\n", "2026-01-01")
    kept.deliver("id,amount\n2,2\n", "2026-01-02"), kept.deliver("id,amount\n2,3\n", "2026-01-03")
    box.succeed(reset=True)
    assert dict(kept.table()) == {1: 1, 2: 3}


def resent_by_mistake(box, shop, kept):
    kept.from_files(mode="append")
    shop.load(source="source", mode="append")
    kept.night("id,amount\n1,10\n2,20\n", "2026-01-01")
    kept.night("id,amount\n1,10\n2,20\n", "2026-01-02")


def test_the_right_file_in_the_place_of_a_copy_takes_no_row_of_the_original(box, shop, kept):
    resent_by_mistake(box, shop, kept)
    kept.night("id,amount\n3,30\n4,40\n", "2026-01-02")
    assert [id for id, _ in kept.table()] == shop.ids() == [1, 2, 3, 4]


def test_a_copy_that_gains_a_row_does_not_double_the_others_unasked(box, shop, kept):
    resent_by_mistake(box, shop, kept)
    kept.deliver("id,amount\n1,10\n2,20\n3,30\n", "2026-01-02")
    box.succeed()
    assert [id for id, _ in kept.table()] == shop.ids() == [1, 2, 3]


@pytest.mark.parametrize("country, is_offered", [("FR", True), ("IT", False)])
def test_a_correction_takes_out_no_row_that_only_todays_lookup_makes_its_own(box, kept, country, is_offered):
    kept.from_files(mode="append")
    box.add("people", template="read_file", params={"path": "people.csv"})
    box.add("t", "-- @input source\n-- @input people\nFROM {{ source }} JOIN {{ people }} USING (person)")
    box.file("people.csv", "person,country\n1,GR\n2,FR\n")
    kept.night("person,page\n1,home\n2,cart\n", "a")
    box.file("people.csv", f"person,country\n1,GR\n2,{country}\n")
    kept.night("person,page\n2,cart\n", "b")
    kept.deliver("person,page\n1,home\n2,pay\n", "a")
    assert ("replace" in offered(box.run(), "t")) == is_offered


@pytest.mark.parametrize("later_nights", [0, 9])
def test_a_correction_takes_out_no_row_that_only_todays_sql_makes_its_own(box, kept, later_nights):
    kept.from_files("SELECT page, 1 AS weight FROM {{ source }}", mode="append")
    kept.night("page\nhome\ncart\n", "a")
    box.add("t", "-- @input source\nSELECT page, 2 AS weight FROM {{ source }}")
    kept.night("page\ncart\n", "b")
    for number in range(later_nights):
        kept.night(f"page\nother{number}\n")
    kept.deliver("page\nhome\npay\n", "a")
    assert "replace" not in offered(box.run(), "t")
