import os
import signal
import threading
from datetime import date

import pytest

from querylane_tui.core.connectors.formats.tables import SheetTable
from querylane_tui.core.problems import InvalidProject
from tests.sandbox import outcomes, until

DAY = date(2027, 1, 4)


def incoming(box, name="files", path="in/*.csv", **settings):
    box.add(name, template="read_file", params={"path": {"path": path, **settings}})


def ids(box, node="files"):
    return [row["id"] for row in box.rows(node)]


def test_the_date_and_the_environment_reach_sql_paths_and_requests(box, site):
    box.configure(variables={"region": "a b&c=d?#"})
    box.add(
        "api",
        template="read_http",
        params={
            "request": {
                "url": site.url + "/{{ var.region }}/{{ run_date:%Y/%m }}",
                "query": {"on": "{{ run_date }}", "r": "{{ var.region }}"},
            }
        },
    )
    box.add("it", "SELECT {{ run_date }} + 1 AS next, {{ run_date:%b }} AS month, {{ environment }} AS name")
    box.export("out", "it", "{{ environment }}/{{ var.region }}_{{run_date:%Y%m%d}}.csv")
    box.succeed(date=DAY)
    assert (box.root / "dev/a b&c=d?#_20270104.csv").read_text() == "next,month,name\n2027-01-05,Jan,dev\n"
    assert (site.received[0].path, site.received[0].query) == (
        "/a%20b%26c%3Dd%3F%23/2027/01",
        {"on": "2027-01-04", "r": "a b&c=d?#"},
    )


@pytest.mark.parametrize("value", ["../up", "a/b", "..", "", "~root"])
def test_a_variable_cannot_lead_to_another_folder(box, value):
    box.configure(variables={"v": value})
    box.add("it", "SELECT 1")
    box.export("out", "it", "{{ var.v }}/x.csv")
    with pytest.raises(InvalidProject, match="one plain name"):
        box.run()


def test_a_variable_is_no_glob(box):
    box.configure(variables={"v": "*"})
    box.file("in/a.csv", "id\n1\n")
    assert "No file matches" in box.load("in/{{ var.v }}.csv").error


def test_a_result_stays_valid_for_its_day_but_is_not_built_on_for_another(box):
    box.file("20270104.csv", "id\n1\n")
    incoming(box, path="{{ run_date:%Y%m%d }}.csv")
    box.add("plain", "SELECT 1")
    box.add("it", "-- @input files\n-- @input plain\nFROM {{ files }}")
    box.succeed(date=DAY)
    assert set(box.reasons().values()) == {"valid"}
    assert list(box.succeed("it", date=DAY).nodes) == ["it"]
    assert outcomes(box.run("it", date=date(2027, 1, 5))) == {"files": "failed", "it": "blocked"}


def test_new_files_go_by_name_and_content(box):
    incoming(box, only="new", filename=True, reused_names=True)
    first = box.file("in/1.csv", "id\n1\n")
    box.file("in/2.csv", "id\n1\n")
    box.succeed()
    assert box.rows("files") == [{"id": 1, "filename": "in/1.csv"}, {"id": 1, "filename": "in/2.csv"}]
    box.file("in/2.csv", "id\n1\n")
    assert outcomes(box.succeed()) == {"files": "skipped"}
    before = first.stat()
    first.write_text("id\n7\n")
    os.utime(first, ns=(before.st_atime_ns, before.st_mtime_ns))
    box.succeed()
    assert ids(box) == [7]
    box.succeed(reset=True)
    assert ids(box) == [7, 1]


@pytest.mark.parametrize(
    "attempt", [{"debug": True}, {"select": ["files"]}, {"variables": {"fail": "true"}}, {"environment": "prod"}]
)
def test_progress_is_made_only_when_an_export_of_that_environment_takes_the_rows(box, attempt):
    box.configure(variables={"fail": False}, environments={"prod": {}})
    box.file("in/1.csv", "id\n1\n")
    box.add(
        "files",
        '-- @kind source\n-- @param f: file = {"path": "in/*.csv", "only": "new"}\n-- @param since: watermark(id) = 0\nFROM {{ f }} WHERE id > {{ since }}',
    )
    code = "-- @kind export\n-- @input files\n-- @param fail: boolean\n-- @param to: destination = \"{{ environment }}-{{ run_date }}.csv\"\nCOPY (SELECT if({{ fail }}, error('no'), id) FROM {{ files }}) TO {{ to }}"
    box.add("out", code, params={"fail": {"var": "fail"}})
    box.run(*attempt.pop("select", []), **attempt)
    assert box.succeed().nodes["files"].outputs["result"].rows == 1


def test_rows_that_a_skipped_node_never_saw_are_read_again(box):
    incoming(box, only="new")
    incoming(box, "rates", "rates.csv", if_missing="skip")
    box.add("joined", "-- @input files\n-- @input rates\nSELECT id FROM {{ files }}, {{ rates }}")
    box.add("aside", "SELECT 1 AS x")
    box.export("out", "aside", "aside.csv")
    box.export("sent", "joined", {"path": "joined.csv", "only_new": True})
    box.export("last", "aside", "last.csv", after=["sent"])
    box.file("in/1.csv", "id\n1\n")
    assert [name for name, status in outcomes(box.succeed()).items() if status == "success"] == [
        "files",
        "aside",
        "out",
    ]
    box.file("rates.csv", "rate\n2\n")
    box.succeed()
    assert ids(box, "joined") == [1]


def test_a_file_that_changes_during_the_read_is_not_marked_loaded(box, monkeypatch):
    incoming(box, only="new")
    box.file("in/1.csv", "id\n1\n")
    with monkeypatch.context() as patch:
        select = SheetTable.select
        patch.setattr(SheetTable, "select", lambda table: (select(table), box.file("in/1.csv", "id\n1\n2\n"))[0])
        assert "changed while it was being read" in box.run().nodes["files"].error
    box.succeed()
    assert ids(box) == [1, 2]


def test_a_request_that_was_in_flight_at_a_kill_is_repeated_with_its_key(box, site):
    held = threading.Event()
    site.answer = lambda request: held.wait()
    box.file("in/1.csv", "id\n1\n")
    incoming(box, only="new")
    box.add("out", template="write_http", inputs={"source": "files"}, params={"request": site.url})
    child = box.spawn("run", "main")
    until(lambda: site.received)
    child.send_signal(signal.SIGKILL)
    child.wait()
    held.set()
    box.succeed()
    assert site.bodies == [[{"id": 1}]] * 2
    assert len({request.headers["idempotency-key"] for request in site.received}) == 1


def test_the_newest_file_and_a_missing_folder(box):
    incoming(box, only="new")
    assert "No file matches in/*.csv" in box.run().nodes["files"].error
    incoming(box, path="in/*.json", only="newest", filename=True)
    box.file("in/a.json", '{"id": 1}')
    os.utime(box.file("in/b.json", '{"id": 2}'), (0, 0))
    box.succeed()
    assert box.rows("files") == [{"id": 1, "filename": "in/a.json"}]


@pytest.mark.zones
@pytest.mark.parametrize(
    "start, values",
    [
        ("0", ["9007199254740993", "9007199254740994", "1"]),
        ("0", ["0.1::DOUBLE", "0.30000000000000004::DOUBLE", "0.2::DOUBLE"]),
        ('"1970-01-01"', ["DATE '2026-01-01'", "DATE '2026-01-02'", "'infinity'::DATE"]),
        (
            '"1970-01-01"',
            [
                "TIMESTAMPTZ '2026-01-01 00:00:00.000001+02'",
                "TIMESTAMPTZ '2026-01-01 00:00:00.000002+02'",
                "NULL::TIMESTAMPTZ",
            ],
        ),
        ('""', ["'a''1'", "'a''2'", "'A'"]),
    ],
)
def test_a_watermark_is_exact_and_never_moves_back(box, start, values):
    def load(value, condition="true"):
        return box.result_of(
            f"-- @param since: watermark(v) = {start}\nSELECT {value} AS v, v = {{{{ since }}}} AS reached WHERE {condition}"
        )

    for value in values:
        load(value)
    load(values[0], "false")
    assert load(values[1])[0]["reached"] and box.reasons() == {"it": "valid"}


def test_a_watermark_without_its_column_fails(box):
    assert "Did you mean 'updated'" in box.error_of("-- @param since: watermark(update) = 0\nSELECT 1 AS updated")


@pytest.mark.parametrize(
    "name, full, empty", [("a.json", '[{"amount": 2.5}]', "[]"), ("a.csv", "amount\n2.5\n", "amount\n")]
)
def test_an_empty_night_has_the_columns_of_the_night_before(box, name, full, empty):
    incoming(box, path=name)
    box.add("total", "-- @input files\nSELECT sum(amount) AS total FROM {{ files }} WHERE amount > 1")
    for content in (full, empty, empty):
        box.file(name, content)
        box.succeed()
    assert box.rows("total") == [{"total": None}]


@pytest.mark.zones
def test_exports_to_one_database_share_a_transaction_in_their_order(box, db):
    db(
        "CREATE TABLE parent (id INT PRIMARY KEY)",
        "CREATE TABLE child (id INT CHECK (id < 2), FOREIGN KEY (id) REFERENCES parent (id))",
    )
    for name, after in (("child", {"after": ["parent"]}), ("parent", {}), ("fresh", {"after": ["parent"]})):
        box.add(
            name,
            template="write_table",
            inputs={"source": "rows"},
            params={"table": {"connection": "db", "name": name}},
            **after,
        )
    box.add("rows", "SELECT 2 AS id")
    assert outcomes(box.run()) == {"rows": "success", "parent": "skipped", "child": "failed", "fresh": "skipped"}
    assert db("SELECT * FROM parent") == []
    box.add("rows", "SELECT 1 AS id")
    box.succeed()
    assert db("SELECT * FROM child") == db("SELECT * FROM fresh") == [(1,)]


def test_a_partial_run_writes_a_workbook_whole(box):
    for name in "ab":
        box.add(name, f"SELECT '{name}' AS x")
        box.export(f"{name}_out", name, {"path": "book.xlsx", "sheet": name})
    assert list(box.succeed("a_out").nodes) == ["a", "b", "a_out", "b_out"]
    assert box.read("book.xlsx", sheet="b") == [{"x": "b"}]


@pytest.mark.parametrize(
    "afters, cause",
    [
        ({"a": ["b"], "b": ["a"]}, "a waits for b waits for a"),
        ({"a": ["rows"]}, "Unknown export 'rows'"),
        ({"m": ["a"], "b": ["m"]}, "a and b are written together"),
    ],
)
def test_an_impossible_order_is_refused(box, afters, cause):
    box.add("rows", "SELECT 1")
    for name in "amb":
        destination = "m.csv" if name == "m" else {"path": "book.xlsx", "sheet": name}
        box.export(name, "rows", destination, **({"after": afters[name]} if name in afters else {}))
    [problem] = box.problems()
    assert cause in problem
