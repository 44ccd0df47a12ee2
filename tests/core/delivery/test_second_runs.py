"""What a second run for one date writes, in a job without batches."""

import re
import shlex
import sqlite3
from contextlib import closing
from datetime import date

import pytest

from tests.choices import offered, take

DATED = "SELECT {{ run_date }} AS day, unnest(%s) AS id"


class Outputs:
    """The node `rows` feeds the append `load`, and then the request `send`."""

    def __init__(self, box, site):
        self.box = box
        self.site = site
        box.configure(connections={"db": {"type": "sqlite", "path": "a.db"}}, variables={"ids": "1"})
        self.load_into("t")
        request = {"request": {"url": site.url}}
        box.add("send", template="write_http", inputs={"source": "rows"}, params=request, after=["load"])

    def load_into(self, name):
        table = {"connection": "db", "name": name, "mode": "append"}
        self.box.add("load", template="write_table", inputs={"source": "rows"}, params={"table": table})

    def loaded(self, name="t"):
        with closing(sqlite3.connect(self.box.root / "a.db")) as db:
            return [id for (id,) in db.execute(f"SELECT id FROM {name}")]

    def sent(self):
        return [row["id"] for body in self.site.bodies for row in body]

    def fail_after_the_append(self):
        self.site.in_turn((400, {}), {})
        assert self.box.run().status == "failed"
        self.site.received.clear()


@pytest.fixture
def outputs(box, site):
    return Outputs(box, site)


def test_the_same_rows_of_a_day_are_written_once_unless_asked(box, outputs):
    box.add("rows", DATED % [1])
    box.succeed(), box.succeed()
    assert outputs.loaded() == outputs.sent() == [1]
    box.succeed(again=True)
    assert outputs.loaded() == outputs.sent() == [1, 1]


def test_a_days_append_can_be_kept_when_its_rows_have_changed(box, outputs):
    box.add("rows", DATED % [1])
    box.succeed()
    box.add("rows", DATED % [1, 2])
    take(box, box.run(), "load", "skip")
    take(box, box.run(), "send", "skip")
    assert box.succeed().nodes["load"].warnings == 1
    assert outputs.loaded() == [1]


@pytest.fixture(params=["failed", "succeeded"])
def appended(request, box, outputs):
    box.add("rows", DATED % [1])
    if request.param == "failed":
        outputs.fail_after_the_append()
    else:
        box.succeed()


def test_a_table_that_is_not_there_gets_the_days_rows(box, outputs, appended):
    (box.root / "a.db").unlink()
    box.succeed()
    assert outputs.loaded() == outputs.sent() == [1]
    outputs.load_into("other")
    box.succeed()
    assert outputs.loaded("other") == [1]


def test_another_table_that_is_there_is_not_taken_to_have_the_rows(box, outputs, appended):
    with closing(sqlite3.connect(box.root / "a.db")) as db:
        db.execute("CREATE TABLE other AS SELECT * FROM t WHERE false")
    outputs.load_into("other")
    assert set(offered(box.run(), "load")) == {"skip", "again"}


def test_the_advice_repeats_only_that_write_with_its_date_and_variables(box, outputs):
    sql = "-- @param ids: text\nSELECT {{ run_date }} AS day, length({{ ids }}) AS id"
    box.add("rows", sql, params={"ids": {"var": "ids"}})
    box.succeed(date=date(2026, 3, 1))
    note = box.succeed(date=date(2026, 3, 1), variables={"ids": "3"}).nodes["load"].notes[0]
    advice = re.search("`querylane-tui (.*?)`", note)[1]
    assert "--var ids=3" in advice and box.command(*shlex.split(advice)).returncode == 0
    assert (outputs.loaded(), outputs.sent()) == ([1, 1], [1])


def test_a_write_that_was_repaired_by_itself_is_not_repeated_with_the_rest(box, outputs):
    box.add("rows", "SELECT 1 AS id")
    outputs.fail_after_the_append()
    box.succeed("send"), box.succeed()
    assert outputs.loaded() == outputs.sent() == [1]
    box.succeed()
    assert outputs.loaded() == [1, 1]


def test_a_second_try_that_would_send_other_rows_asks(box, site):
    box.add("rows", "SELECT 1 AS id")
    for name, after in (("first", {}), ("last", {"after": ["first"]})):
        request = {"request": {"url": f"{site.url}/{name}"}}
        box.add(name, template="write_http", inputs={"source": "rows"}, params=request, **after)
    site.in_turn({}, (400, {}), {})
    assert box.run().status == "failed"
    box.add("rows", "SELECT unnest([1, 2]) AS id")
    assert set(offered(box.run(), "first")) == {"skip", "again"}


def test_an_export_that_waits_for_one_with_a_mistake_is_not_written(box, outputs):
    box.add("rows", "SELECT 1 AS id")
    box.add("load", colour="red")
    for command in (["validate"], ["run", "main"], ["run", "main", "-s", "send"]):
        done = box.command(*command)
        assert "colour" in done.stdout + done.stderr and "Traceback" not in done.stderr
    assert outputs.sent() == []
