"""The `state` command's corrections and refusals, and the writes that end in doubt."""

from datetime import date

import pytest

from tests.choices import take
from tests.shop import Shop


@pytest.mark.parametrize(
    "words, complaint",
    [
        (["sett"], "Did you mean 'set'"),
        (["set", "orders"], "state main set NODE VALUE"),
        (["set", "load", "1"], "load has no watermark"),
        (["set", "orders.snice", "1"], "Did you mean 'since'"),
        (["move", "orders", "load"], "orders is still in the job"),
        (["move", "gone", "orders"], "Nothing is stored for gone"),
        (["move-job", "main"], "main is still a job"),
        (["move-job", "gone"], "Nothing is stored for a job gone"),
        (["forget", "ordres"], "Did you mean 'orders'"),
        (["skip", "lod"], "Did you mean 'load'"),
        (["skip", "load"], "Nothing is pending for load"),
        (["skip", "2026-13-01"], "Expected a date"),
        (["choose", "load", "skip:abc"], "the state has moved on"),
        (["forget-quarantined", "orders"], "No quarantined rows wait at orders"),
    ],
)
def test_a_correction_that_makes_no_sense_is_refused_and_changes_nothing(box, shop, words, complaint):
    shop.load()
    shop.add(1)
    box.succeed()
    before = box.store.progress("dev", "main").deliveries()
    done = box.command("state", "main", *words)
    assert done.returncode == 2 and complaint in done.stderr
    assert box.store.progress("dev", "main").deliveries() == before


def test_a_number_is_set_as_a_number(box, shop):
    shop.source("SELECT * FROM orders WHERE id > {{ since }}", watermark="watermark(id)", start="0")
    shop.load()
    shop.add(9, 10, 11)
    assert "since can't be ten" in box.command("state", "main", "set", "orders", "ten").stderr
    shop.state("set", "orders", "9")
    box.succeed()
    assert shop.ids() == [10, 11]


@pytest.fixture
def half_sent(box, shop, site):
    """A webhook that took the first of three requests, and refused the second."""
    hook = shop.hook(site, batch=1)
    hook.accepts = 1
    shop.add(1, 2, 3)
    assert "Sent 1 of 3 rows" in shop.refusal("hook")
    return hook


def test_requests_resume_through_a_second_failure_and_a_rename(box, shop, half_sent):
    half_sent.accepts = 1
    assert "resumes there" in box.run().nodes["hook"].choices[0].effect
    assert "hook: 3 rows" in shop.state() and "2 requests accepted" in shop.state()
    (box.root / "jobs/main").rename(box.root / "jobs/next")
    assert box.command("state", "next", "move-job", "main").returncode == 0
    half_sent.accepts = None
    assert box.command("run", "next").returncode == 0
    assert (half_sent.ids, half_sent.repeats) == ([1, 2, 3], 0)


def test_requests_whose_file_is_gone_are_not_guessed_at(box, shop, half_sent):
    [outbox] = box.store.results.rglob("*.outbox")
    outbox.unlink()
    half_sent.accepts = None
    assert "the file of its requests" in shop.refusal("hook")
    assert half_sent.ids == [1]
    box.succeed(again=True)
    assert set(half_sent.ids) == {1, 2, 3}


def test_the_rest_of_a_write_can_be_given_up(box, shop, half_sent):
    assert "haven't been accepted" in take(box, box.run(), "hook", "skip")
    half_sent.accepts = None
    shop.add(4)
    box.succeed()
    assert half_sent.ids == [1, 4]


def test_quarantined_rows_follow_a_renamed_job_and_node(box, shop):
    check = {"kind": "between", "field": "amount", "max": 100, "on_fail": "quarantine"}
    shop.source(checks=[check])
    shop.load()
    shop.add(1, 2)
    shop.add(3, amount=500)
    box.succeed()
    shop.source(checks=[check | {"max": 1000}])
    shop.rename("orders", "sales")
    shop.state("move", "orders", "sales")
    (box.root / "jobs/main").rename(box.root / "jobs/next")
    assert box.command("state", "next", "move-job", "main").returncode == 0
    assert box.command("run", "next", "--requeue").returncode == 0
    assert shop.ids() == [1, 2, 3]


def test_rows_whose_commit_was_refused_arrive_once_later(box, postgres):
    shop = Shop(box, postgres)
    postgres("CREATE TABLE fact (id INT UNIQUE DEFERRABLE INITIALLY DEFERRED, amount INT, updated_at TEXT)")
    shop.load()
    shop.add(1)
    box.succeed()
    postgres("INSERT INTO fact VALUES (2, 0, 'in the way')")
    shop.add(2, 3)
    assert "The commit failed" in shop.refusal()
    assert "Unfinished" not in shop.state()
    postgres("DELETE FROM fact WHERE id = 2")
    box.succeed()
    assert shop.ids() == [1, 2, 3]


@pytest.mark.parametrize("accepted, is_in_doubt", [(0, False), (1, True)])
def test_requests_of_a_failed_run_of_format_1_are_asked_about(box, shop, site, accepted, is_in_doubt):
    hook = shop.hook(site, batch=1)
    hook.accepts = accepted
    shop.add(1, 2)
    assert f"Sent {accepted} of 2 rows" in shop.refusal("hook")
    # History as its migration leaves it: runs, but no progress from one that failed.
    with box.store.database.writing() as db:
        db.execute("DELETE FROM delivery_log")
        db.execute("""INSERT INTO delivery_log VALUES ('dev', 'main', 'job', '', '{"is_upgraded": true}')""")
        db.execute("DELETE FROM watermarks")
    hook.accepts = None
    if is_in_doubt:
        assert "may have written" in shop.refusal("hook")
        assert hook.ids == [1]
    else:
        box.succeed()
        assert hook.ids == [1, 2]


@pytest.mark.parametrize("beside", [[], ["in/other.csv"]], ids=["alone", "with another file"])
def test_a_renamed_file_is_not_in_the_days_file_twice(box, beside):
    box.add("drop", template="read_file", params={"path": {"path": "in/*.csv", "only": "new"}})
    box.export("report", "drop", "out/{{ run_date }}.csv")
    old = box.file("in/old.csv", "id\n4\n")
    for name in beside:
        box.file(name, "id\n5\n")
    box.succeed()
    [report] = (box.root / "out").iterdir()
    before = report.read_text()
    old.rename(old.with_stem("new"))
    box.succeed()
    assert report.read_text() == before


def quarantine_a_row_and_widen_the_check(box):
    def limit(most):
        box.add("source", checks=[{"kind": "between", "field": "amount", "max": most, "on_fail": "quarantine"}])

    box.add("source", template="read_file", params={"path": {"path": "in/*.csv", "only": "new"}})
    box.export("out", "source", "out/{{ run_date }}.csv")
    limit(100)
    box.file("in/a.csv", "id,amount\n1,1\n2,500\n")
    box.succeed(date=date(2026, 1, 1))
    limit(1000)


def filed_ids(box):
    return sorted(int(line.split(",")[0]) for file in box.root.glob("out/*") for line in file.read_text().split()[1:])


@pytest.mark.parametrize("answer, ids", [("go-on", [1, 2, 3]), ("accept", [1, 2, 2, 3])])
def test_rows_that_come_back_into_a_file_are_asked_about(box, shop, kept, answer, ids):
    kept.from_files(mode="append")
    shop.load(source="source", mode="append")
    box.export("out", "source", "out/{{ run_date }}.csv")
    kept.night("id\n1\n2\n", "a", date=date(2026, 1, 1))
    for day, content, answers in ((2, "id\n1\n", "add"), (3, "id\n1\n2\n3\n", answer)):
        kept.deliver(content, "a")
        while (run := box.run(date=date(2026, 1, day))).status != "success":
            take(box, run, next(name for name, report in run.nodes.items() if report.choices), answers)
    kept.night("id\n4\n", "b", date=date(2026, 1, 3))
    assert shop.ids() == filed_ids(box) == sorted(id for (id,) in kept.table()) == [*ids, 4]


@pytest.mark.parametrize(
    "content, rows", [("1,1\n2,500\n3,3\n", ["1,1", "2,500", "3,3"]), ("1,1\n2,20\n", ["1,1", "2,20"])]
)
def test_a_days_file_has_a_requeued_row_once_after_a_correction(box, content, rows):
    quarantine_a_row_and_widen_the_check(box)
    box.succeed(date=date(2026, 1, 1), requeue=True)
    box.file("in/a.csv", "id,amount\n" + content)
    box.succeed(date=date(2026, 1, 1))
    assert sorted((box.root / "out/2026-01-01.csv").read_text().split()[1:]) == rows


def test_a_row_that_was_requeued_into_a_later_file_does_not_return_to_its_own_days(box):
    quarantine_a_row_and_widen_the_check(box)
    box.succeed(date=date(2026, 1, 2), requeue=True)
    box.file("in/a.csv", "id,amount\n1,1\n2,500\n3,3\n")
    assert box.run(date=date(2026, 1, 1)).nodes["out"].choices
    assert filed_ids(box) == [1, 2]
