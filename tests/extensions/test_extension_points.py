"""Each extension is one module beside this file and one registration, and then works all through the product."""

import gzip
import sqlite3
from contextlib import closing

import pytest

from querylane_tui.core.connectors.databases.registry import DATABASES
from querylane_tui.core.connectors.filesystems.registry import FILE_SYSTEMS
from querylane_tui.core.connectors.formats.registry import FORMATS
from querylane_tui.core.gates.checks import CHECK_KINDS
from querylane_tui.core.sql.node_kinds import NODE_KINDS, NodeKind
from querylane_tui.screens.registry import FEATURES
from tests.extensions.counting_feature import Counting
from tests.extensions.lines_format import Lines
from tests.extensions.memory_file_system import BUCKETS, MEMORY
from tests.extensions.notebook_database import NOTEBOOK
from tests.extensions.starts_with_check import StartsWith


@pytest.fixture
def notebook(box):
    """Returns a function that queries the database from outside."""

    def ask(query):
        with closing(sqlite3.connect(box.root / "notes")) as db:
            return db.execute(query).fetchall()

    DATABASES.append(NOTEBOOK)
    box.configure(connections={"db": {"type": "notebook", "shelf": "notes"}})
    yield ask
    DATABASES.remove(NOTEBOOK)


@pytest.fixture
def lines(monkeypatch):
    monkeypatch.setitem(FORMATS, Lines.name, Lines())


@pytest.fixture
def bucket(box):
    FILE_SYSTEMS.append(MEMORY)
    box.configure(connections={"store": {"type": "memory", "bucket": "drop"}})
    yield BUCKETS["drop"]
    FILE_SYSTEMS.remove(MEMORY)
    BUCKETS.clear()


@pytest.fixture
def counting():
    FEATURES.append(Counting)
    yield
    FEATURES.remove(Counting)


def write_table(box, source, **settings):
    table = {"connection": "db", "name": "t", **settings}
    box.add("load", template="write_table", inputs={"source": source}, params={"table": table})


def test_a_new_database_takes_every_mode_and_is_read_back(box, notebook):
    for mode, values in [("append", "(9, 'z')"), ("replace", "(1, 'a'), (2, 'b')"), ("upsert", "(2, 'B'), (3, NULL)")]:
        box.add("rows", f"FROM (VALUES {values}) AS v(id, name)")
        write_table(box, "rows", mode=mode, **({"key": ["id"]} if mode == "upsert" else {}))
        box.succeed()
    assert notebook("SELECT * FROM t ORDER BY id") == [(1, "a"), (2, "B"), (3, None)]
    box.add("rows", "SELECT 2.6 AS id")
    assert "can't hold unchanged" in box.run().nodes["load"].error
    source = '-- @kind source\n-- @param db: connection = "db"\n-- @param least: number = 2\n'
    box.add("back", source + "-- @output some on db\nSELECT * FROM t WHERE id >= {{ least }} ORDER BY id")
    box.succeed("back")
    assert box.rows("back") == [{"id": 2, "name": "B"}, {"id": 3, "name": None}]


def test_a_new_database_gets_every_row_once_and_goes_on_from_its_ledger(box, notebook):
    box.add("drop", template="read_file", params={"path": {"path": "in/*.csv", "only": "new"}})
    write_table(box, "drop")
    for night in (1, 2):
        box.file(f"in/{night}.csv", f"id\n{night}\n")
        box.succeed()
    box.replace_state()
    box.file("in/3.csv", "id\n3\n")
    box.succeed()
    assert notebook("SELECT id FROM t") == [(1,), (2,), (3,)]


async def test_the_app_browses_a_new_database_and_has_a_form_for_it(opened, box, notebook):
    notebook("CREATE TABLE pages (id BIGINT)")
    async with opened() as user:
        await user.press("b", "enter")
        await user.sees("main.pages")
        await user.press("escape", "N", "=note")
        await user.sees("Shelf")


def test_a_new_format_is_read_from_a_glob_and_written(box, lines):
    box.file("in/1.lines", "café au lait\r\ntea, hot\r\n".encode("cp1252"))
    box.file("in/2.lines.gz", gzip.compress(b"water\n"))
    box.add("drop", template="read_file", params={"path": {"path": "in/*.lines*", "only": "new", "filename": True}})
    box.export("out", "drop", {"path": "out/all.lines", "only_new": True})
    run = box.succeed()
    assert [row["filename"] for row in box.rows("drop")] == ["in/1.lines", "in/1.lines", "in/2.lines.gz"]
    assert "Read 2 files matching in/*.lines* as lines." in run.nodes["drop"].notes
    assert (box.root / "out/all.lines").read_text() == "café au lait\ntea, hot\nwater\n"
    assert box.succeed().nodes["drop"].status == "skipped"


def test_a_new_format_is_known_to_settings_and_their_errors(box, lines):
    assert box.read("notes.log", "one\n", format="lines") == [{"line": "one"}]
    box.add("it", params={"path": {"path": "notes.log", "format": "lnes"}})
    assert "Did you mean 'lines'" in box.problems()[0]
    box.add("it", params={"path": {"path": "notes.lines", "delimiter": ";"}})
    assert "'delimiter' has no effect on a lines file" in box.problems()[0]


def test_a_new_file_system_gives_new_files_and_takes_exports(box, bucket):
    source = {"connection": "store", "path": "in/*.csv", "only": "new"}
    box.add("drop", template="read_file", params={"path": source})
    box.export("out", "drop", {"connection": "store", "path": "out/{{ run_date }}.jsonl"})
    for night in (1, 2):
        bucket[f"in/{night}.csv"] = f"id;code\n{night};007\n".encode()
        box.succeed()
    [written] = [content for name, content in bucket.items() if name.startswith("out/")]
    assert written == b'{"id":1,"code":"007"}\n{"id":2,"code":"007"}\n'
    assert box.reasons()["drop"] == "valid"
    bucket["in/3.csv"] = b"id;code\n3;1\n"
    assert box.states()["drop"].state == "stale"


def test_a_new_kind_of_node_may_touch_only_what_it_declares(box, monkeypatch):
    monkeypatch.setitem(NODE_KINDS, "seed", NodeKind("seed", ("file",), reads_outside=True))
    box.file("a.csv", "n\n1\n")
    assert box.result_of('-- @kind seed\n-- @param f: file = "a.csv"\nFROM {{ f }}') == [{"n": 1}]
    box.add("it", '-- @kind seed\n-- @param r: request = "http://localhost/"\nFROM {{ r }}')
    assert "request" in box.problems()[0]


async def test_a_new_kind_of_check_quarantines_and_has_a_form(opened, box, monkeypatch):
    monkeypatch.setitem(CHECK_KINDS, "starts_with", StartsWith)
    check = {"kind": "starts_with", "field": "code", "prefix": "F", "on_fail": "quarantine"}
    [result] = box.judged("SELECT unnest(['FR', 'BEL', NULL]) AS code", check)
    assert (result.failing_rows, result.samples) == (1, [{"code": "BEL"}])
    assert box.rows("it") == [{"code": "FR"}, {"code": None}]
    async with opened() as user:
        await user.press("C", "enter")
        await user.sees("Starts with", "Prefix")


async def test_a_new_action_has_its_key_footer_palette_help_and_refusal(opened, box, counting):
    box.add("a", "SELECT 1 AS x")
    box.add("b", "-- @input a\nFROM {{ a }}")
    async with opened(size=(100, 100)) as user:
        await user.sees("Z Below")
        await user.press("Z")
        await user.sees("1 below a")
        await user.press("down", "ctrl+p", "=count the nodes", "enter")
        await user.sees("0 below b")
        await user.press("home", "Z")
        await user.sees("Select a node first")
        await user.press("?")
        await user.sees("Count the nodes below")
