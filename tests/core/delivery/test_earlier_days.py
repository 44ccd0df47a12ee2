"""Rows that come late don't undo those of a later day."""

from datetime import date

import pytest

from tests.choices import offered, take

QUARANTINE = {"kind": "between", "field": "v", "min": 0, "on_fail": "quarantine"}


@pytest.mark.parametrize("is_kept", [True, False])
@pytest.mark.parametrize("latest, changed", [([1, 4], "2 rows"), ([1], "1 row"), ([1, 3, 4], "1 row")])
def test_an_earlier_snapshot_asks_before_it_deletes_or_brings_back_keys(box, shop, is_kept, latest, changed):
    deletes = {"mode": "upsert", "key": ["id"], "deletes": True}
    box.add("t", template="read_file", params={"path": "{{ run_date }}.csv"}, **({"keep": deletes} if is_kept else {}))
    shop.load(source="t", **({"mode": "sync"} if is_kept else deletes))
    for day, ids in ((1, [1, 3]), (2, [1, 3]), (3, latest)):
        box.file(f"2026-12-0{day}.csv", "id,v\n" + "".join(f"{id},0\n" for id in ids))
    box.succeed(date=date(2026, 12, 1)), box.succeed(date=date(2026, 12, 3))
    run = box.run(date=date(2026, 12, 2))
    node = "t" if is_kept else "load"
    assert f"would change {changed}" in run.nodes[node].error
    take(box, run, node, "skip")
    box.succeed(date=date(2026, 12, 2))
    assert shop.ids() == latest


@pytest.mark.parametrize(
    "names, keep, at, expected",
    [
        (["2026-12-03", "2026-12-02"], {}, 2, (2, 3, -5)),
        (["a", "b"], {"newest": "day"}, 2, (2, 3, -5)),
        (["a", "b"], {"newest": "day"}, 4, (2, 4, 11)),
    ],
)
def test_only_a_newer_row_ends_the_wait_of_a_quarantined_one(box, kept, names, keep, at, expected):
    kept.from_files(mode="upsert", key=["id"], checks=[QUARANTINE], **keep)
    kept.night("id,day,v\n2,3,-5\n3,3,30\n", names[0])
    kept.night(f"id,day,v\n2,{at},11\n", names[1])
    assert ("Quarantined" in kept.state()) == (at < 3)
    box.add("t", checks=[])
    box.succeed(requeue=True)
    assert expected in kept.table()


def test_newest_is_no_safe_way_to_take_a_correction_below_a_kept_table(box, shop, kept):
    kept.from_files(mode="append")
    shop.mirror("t.result_new")
    kept.night("id,amount\n1,1\n2,2\n", "2026-01-01")
    kept.night("id,amount\n3,3\n", "2026-01-02")
    kept.deliver("id,amount\n1,1\n2,8\n", "2026-01-01")
    take(box, box.run(), "t", "replace")
    [choice] = [each for each in box.run().nodes["mirror"].choices if "newest" in each.effect]
    assert not choice.safe


@pytest.mark.parametrize("is_kept", [False, True])
def test_an_earlier_day_with_the_rows_that_it_had_changes_nothing(box, shop, site, is_kept):
    keep = {"keep": {"mode": "upsert", "key": ["id"]}} if is_kept else {}
    box.add("t", template="read_file", params={"path": "in/{{ run_date }}.csv"}, **keep)
    source = "t.result_new" if is_kept else "t"
    shop.mirror(source), shop.load(source=source, mode="append")
    for number in (1, 2):
        box.file(f"in/2026-01-0{number}.csv", f"id,amount\n7,{number}\n")
        box.succeed(date=date(2026, 1, number))
    box.succeed(date=date(2026, 1, 1))
    assert (shop.mirrored(), shop.ids()) == ({7: 2}, [7, 7])
    box.file("in/2026-01-01.csv", "id,amount\n7,5\n")
    replaying = offered(box.run(date=date(2026, 1, 1)), "t" if is_kept else "mirror")["--again"]
    assert replaying.safe != is_kept


def test_a_day_that_a_request_has_missed_is_missing_until_it_is_sent(box, shop, site):
    box.add("day", "SELECT day({{ run_date }}) AS id")
    hook = shop.hook(site, "day")
    for number, hook.status in ((1, 200), (2, 400), (4, 200)):
        box.run(date=date(2026, 1, number))
    assert "Missing days of main in dev: 2026-01-02\n" in box.command("history").stdout
    assert box.command("status", "--check").returncode
    box.command("run", "main", "--date", "2026-01-02..2026-01-02")
    assert (hook.ids, box.command("status", "--check").returncode) == ([1, 4, 2], 0)


@pytest.mark.parametrize("amount", [2, 5])
def test_a_backfill_after_a_rollback_asks_an_export_about_a_corrected_day(box, shop, amount):
    box.add("day", template="read_file", params={"path": "in/{{ run_date }}.csv"})
    box.add("t", "-- @input source\nFROM {{ source }}", inputs={"source": "day"}, keep={"mode": "append"})
    shop.mirror("day")
    for number in (1, 2, 3):
        box.file(f"in/2026-01-0{number}.csv", f"id,amount\n{number},{number}\n")
        box.succeed(date=date(2026, 1, number))
    box.command("rollback", "main", "--to", "1")
    box.file("in/2026-01-02.csv", f"id,amount\n2,{amount}\n")
    done = box.command("run", "main", "--date", "2026-01-02..2026-01-03")
    assert ("would change 1 row" in done.stdout) == (amount != 2) == bool(done.returncode)


def test_a_requeue_says_that_a_days_rows_do_not_wait(box):
    box.add("day", "SELECT {{ run_date }} AS day, unnest([-1, 1, 2]) AS v", checks=[QUARANTINE])
    box.succeed()
    assert "run its --date again" in box.succeed(requeue=True).nodes["day"].notes[0]
