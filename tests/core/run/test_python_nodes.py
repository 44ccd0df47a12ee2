import os
import signal
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from querylane_tui.core.problems import NodeError
from tests.core.queries.test_preview import preview
from tests.sandbox import column, until

NEW_FILES = {"path": {"path": "in/*.csv", "only": "new"}}


def python(box, code, name="it", **settings):
    box.file(f"jobs/main/{name}.py", dedent(code).strip() + "\n")
    box.add(name, **settings)


def error_of(box, code):
    python(box, code)
    return box.run().nodes["it"].error


def returning(box, expression, imports=""):
    python(box, f"from datetime import *\nfrom decimal import Decimal\n{imports}\ndef run():\n    return {expression}")
    return box.run().nodes["it"]


def types(report):
    return {each.name: each.type for each in report.outputs["result"].columns}


def is_running(pid):
    return (
        subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()[:1]
        not in "Z"
    )


def test_every_type_comes_through_unchanged(box):
    box.add("a", "FROM test_all_types()")
    python(box, "# @input a\ndef run(a):\n    return a")
    box.add(
        "lost", "-- @input a\n-- @input it\nSELECT a::VARCHAR FROM {{ a }} EXCEPT ALL SELECT it::VARCHAR FROM {{ it }}"
    )
    run = box.succeed()
    assert run.nodes["it"].outputs["result"].columns == run.nodes["a"].outputs["result"].columns
    assert box.rows("lost") == []


@pytest.mark.zones
def test_dicts_keep_their_values_whatever_the_first_rows_hold(box):
    rows = """[{"n": 1}] * 30000 + [{
        "n": Decimal("0.125"), "big": 2**70, "f": 0.1 + 0.2, "zip": "007", "day": "2026-01-01", "b": b"\\x00\\\\",
        "at": datetime(2026, 1, 1, 12, tzinfo=timezone(timedelta(hours=2))), "d": date(1, 2, 3),
        "span": timedelta(hours=-1), "in": [{"k": None}, {"k": 1, "j": True}], "it's": float("nan"),
    }]"""
    report = returning(box, " ".join(rows.split()))
    assert report.error is None
    assert types(report) == {
        "n": "DECIMAL(18,3)",
        "big": "HUGEINT",
        "f": "DOUBLE",
        "zip": "VARCHAR",
        "day": "VARCHAR",
        "b": "BLOB",
        "at": "TIMESTAMP WITH TIME ZONE",
        "d": "DATE",
        "span": "INTERVAL",
        "it's": "DOUBLE",
        "in": "STRUCT(k BIGINT, j BOOLEAN)[]",
    }
    same = """n = 0.125 AND big = 1180591620717411303424 AND f = 0.1::DOUBLE + 0.2 AND zip = '007' AND b = from_hex('005C')
        AND "at" = '2026-01-01 10:00Z' AND d = '0001-02-03' AND epoch(span) = -3600 AND "in"[2].j AND isnan("it's")"""
    assert box.command("sql", f"SELECT count(*) AS n FROM main.it WHERE {same}", "--format", "csv").stdout == "n\n1\n"


@pytest.mark.zones
@pytest.mark.parametrize(
    "expression, complaint",
    [
        ("None", "is None. It must be a DuckDB relation"),
        ("'text'", "is of type str"),
        ("[(1, 2)]", "has a row 1 that is of type tuple"),
        ("{'id': 1}", "returned a dict with the keys id"),
        ("[{'a': 1}, {'a': '1'}]", "In row 2, a is text, and it was a whole number before"),
        ("[{'a': 0.5}, {'a': 2**53 + 1}]", "too large to be one"),
        ("[{'a': 0.5}, {'a': Decimal('0.5')}]", "a is a decimal, and it was a float"),
        ("[{'a': datetime.now()}, {'a': datetime.now(UTC)}]", "with a zone"),
        ("[{'a': {'b': {1}}}]", "a.b is of type set"),
        ("[{'a': 1, 'A': 2}]", "upper and lower case"),
        ("[{1: 1}]", "must be a name"),
        ("[{}]", "has no columns"),
    ],
)
def test_what_cannot_be_stored_unchanged_is_refused_at_run(box, expression, complaint):
    error = returning(box, expression).error
    assert error.startswith("jobs/main/it.py:4: ") and complaint in error


@pytest.mark.parametrize(
    "expression",
    [
        "pyarrow.table({'k': ['a'], 'n': [1]})",
        "pyarrow.table({'k': ['a'], 'n': [1]}).to_reader()",
        "pandas.DataFrame({'k': ['a'], 'n': [1]})",
        "pandas.DataFrame({'k': ['a'], 'n': [1]}).groupby('k').sum()",
        "[{'k': numpy.str_('a'), 'n': numpy.int64(1)}]",
    ],
)
def test_tables_of_other_libraries(box, expression):
    library = "numpy" if "numpy" in expression else expression.partition(".")[0]
    pytest.importorskip(library)
    assert returning(box, expression, f"import {library}").error is None
    assert box.rows("it") == [{"k": "a", "n": 1}]


def test_a_pandas_column_of_mixed_objects_is_refused(box):
    pytest.importorskip("pandas")
    frame = "pandas.DataFrame({'a': pandas.Series([2**60 + 1, 0.5], dtype=object)})"
    assert "too large to be one" in returning(box, frame, "import pandas").error


def test_outputs_parameters_messages_and_prints(box):
    box.add("a", column(1, 2, 2))
    code = """
        # @input a
        # @param least: number = 2
        # @output high
        # @output told
        import duckdb
        # @cache
        async def run(a, least, run_date, message, other=5):
            print("working")
            message("warning", "look")
            own = duckdb.connect().sql(f"SELECT DATE '{run_date}' AS day, {other} AS other")
            return {"high": duckdb.sql(f"SELECT DISTINCT x FROM a WHERE x >= {least}"), "told": own}
        """
    python(box, code)
    run = box.succeed()
    report = run.nodes["it"]
    assert (box.rows("it", "high"), box.rows("it", "told")) == ([{"x": 2}], [{"day": str(run.run_date), "other": 5}])
    assert (report.warnings, report.message_lines, report.notes) == (1, [9], ["Printed: working"])


def test_an_error_message_publishes_and_sends_nothing(box):
    python(box, "def run(message):\n    message('error', 'bad night')\n    return [{'x': 1}]")
    box.export("out", "it", "out.csv")
    assert box.run().nodes["it"].error == "bad night"
    assert box.standings()["it"] == "none" and not (box.root / "out.csv").exists()


@pytest.mark.parametrize(
    "body, line, complaint",
    [
        ("import sys; sys.exit(0)", 3, "called exit(0)"),
        ("import os; os._exit(0)", 1, "ended with code 0 before run() had returned"),
        ("import ctypes; ctypes.string_at(0)", 3, "killed: Segmentation fault"),
        ("input()", 3, "EOFError"),
        ("import absent_library", 3, "in a .venv"),
        ("yield {'a': 1 / 0}", 3, "ZeroDivisionError"),
    ],
)
def test_however_it_ends_the_run_goes_on_and_says_where(box, body, line, complaint):
    box.add("apart", column(1))
    error = error_of(box, f"def run():\n    pass\n    {body}")
    assert error.startswith(f"jobs/main/it.py:{line}: ") and complaint in error
    assert box.standings()["apart"] == "valid"


@pytest.mark.parametrize(
    "code, line, complaint",
    [
        ("def run(:", 1, "Not valid Python"),
        ("# @input a\ndef main(a): ...", 1, "needs `def run"),
        ("# @input a\ndef run(b): ...", 2, "Unknown name 'b'"),
        ("# @input a\ndef run(): ...", 1, "no argument a"),
        ("# @inpt a\ndef run(a): ...", 1, "Did you mean '@input'"),
        ("# @test t\ndef run(): ...", 1, "A test is SQL"),
        ("# @param p: file\ndef run(p): ...", 1, "needs `# @kind source`"),
        ("# @kind export\n# @param t: table\ndef run(t): ...", 2, "can't take a table"),
    ],
)
def test_mistakes_are_found_without_running_it(box, code, line, complaint):
    box.add("a", column(1))
    python(box, code)
    [problem] = box.job.all_problems
    assert problem.line == line and complaint in problem.text


def test_only_a_run_a_preview_or_an_example_executes_it(box):
    python(box, "open('ran', 'w')\ndef run():\n    return [{'x': 1}]")
    for command in (["validate"], ["status", "main"], ["test"], ["report", "-o", "r.html"], ["sql", "SELECT 1"]):
        box.command(*command)
    assert not (box.root / "ran").exists()
    assert preview(box, "it")[1] == [1]
    assert (box.root / "ran").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_endless_loop_ends_with_the_run_and_takes_its_children_along(box, number):
    code = """
        import os, pathlib, subprocess
        def run():
            child = subprocess.Popen(["sleep", "600"])
            pathlib.Path("writing").write_text(f"{os.getpid()} {child.pid}")
            os.rename("writing", "pids")
            while True:
                print("x" * 1000)
        """
    python(box, code)
    run = box.spawn("run", "main")
    until((box.root / "pids").exists)
    run.send_signal(number)
    assert run.wait(20) in (130, -signal.SIGKILL)
    until(lambda: not any(map(is_running, (box.root / "pids").read_text().split())))


def test_a_thread_or_a_process_left_behind_doesnt_hold_the_run_up(box):
    left = "subprocess.Popen(['sleep', '600']); threading.Thread(target=time.sleep, args=[600]).start()"
    assert error_of(box, f"import subprocess, threading, time\ndef run():\n    {left}\n    return [{{'x': 1}}]") is None


def test_a_module_of_the_project_counts_as_its_code(box):
    box.file("lib/rates.py", "from .base import RATE\n")
    box.file("lib/base.py", "RATE = 2\n")
    python(box, "from lib.rates import RATE\ndef run():\n    return [{'x': RATE}]")
    box.succeed()
    box.file("lib/base.py", "RATE = 3\n")
    assert box.standings() == {"it": "stale"}
    box.succeed()
    assert box.rows("it") == [{"x": 3}]


def test_it_runs_in_the_projects_venv(box):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", box.root / ".venv"], check=True)
    packages = next((box.root / ".venv").glob("lib/*/site-packages"))
    (packages / "vendor_sdk.py").write_text("ROWS = [{'x': 1}]")
    box.add("a", column(2))
    code = "# @input a\nimport importlib.util, vendor_sdk\ndef run(a):\n    assert not importlib.util.find_spec('textual')\n"
    python(box, code + "    return vendor_sdk.ROWS + [{'x': x} for (x,) in a.fetchall()]")
    box.succeed()
    assert box.rows("it") == [{"x": 1}, {"x": 2}]
    (box.root / ".venv/bin/python").unlink()
    assert "Make it anew" in box.run().nodes["it"].error


def test_a_source_gets_its_connection_and_no_secret_is_kept(box, monkeypatch):
    monkeypatch.setenv("VENDOR", "hunter2-hunter2")
    box.configure(connections={"vendor": {"type": "http", "url": "http://localhost:1", "token": {"env": "VENDOR"}}})
    code = "# @kind source\n# @param api: connection = \"vendor\"\ndef run(api):\n    print(api)\n    raise ConnectionError(api['token'])"
    python(box, code)
    report = box.run().nodes["it"]
    assert report.may_pass and "localhost:1" in report.notes[0]
    stored = b"".join(path.read_bytes() for path in box.store.folder.rglob("*") if path.is_file())
    assert b"hunter2" not in stored


def test_new_files_and_a_night_without_rows(box):
    code = """
        # @kind source
        # @param path: file
        def run(path):
            return [{"n": int(word)} for file in path for word in file.read_text().split()]
        """
    python(box, code, params=NEW_FILES)
    box.add("all", "-- @input it\nSELECT n + 0 AS n FROM {{ it }}", keep={"mode": "append"})
    for night, text in enumerate(["1 2", "", "3"]):
        box.file(f"in/{night}.csv", text)
        box.succeed()
    box.succeed()
    assert [row["n"] for row in box.rows("all", "result")] == [1, 2, 3]


def test_a_watermark_and_keep(box):
    code = "# @kind source\n# @param since: watermark(id) = 0\ndef run(since):\n    return [{'id': since}, {'id': since + 1}]"
    python(box, code, keep={"mode": "append"})
    python(box, "# @input it\ndef run(it):\n    return it.count('*')", "total", inputs={"it": "it.result"})
    for _ in range(3):
        box.succeed()
    assert [row["id"] for row in box.rows("it", "result")] == [0, 1, 2, 3]
    assert list(box.rows("total")[0].values()) == [4]


def test_a_file_export_appears_whole_or_not_at_all(box):
    box.add("a", column(1))
    code = '# @kind export\n# @input a\n# @param to: destination = "out/odd.dat"\ndef run(a, to):\n    '
    python(box, code + "to.write_text(repr(a.fetchall()))")
    box.succeed()
    assert "ZeroDivisionError" in error_of(box, code + "to.write_text('half'); 1 / 0")
    assert "wrote no file" in error_of(box, code + "pass")
    assert os.listdir(box.root / "out") == ["odd.dat"] and (box.root / "out/odd.dat").read_text() == "[(1,)]"
    with pytest.raises(NodeError, match="can't be previewed"):
        preview(box, "it")


def test_an_export_gets_each_batch_once_and_a_failure_is_not_retried_unasked(box):
    box.add("rows", template="read_file", params=NEW_FILES, checks=[{"kind": "unique", "fields": ["n"]}])
    code = """
        # @kind export
        # @input rows
        import os
        assert not os.path.exists("broken import")
        def run(rows):
            with open("sent", "a") as sent:
                sent.writelines(f"{n} " for (n,) in rows.fetchall())
            assert not os.path.exists("broken call")
        """
    python(box, code)

    def night(name, text, trouble=""):
        box.file(f"in/{name}.csv", f"n\n{text}\n")
        marker = box.file(trouble or "no trouble", "")
        run = box.run()
        marker.unlink()
        return run

    assert night(1, "1\n1").status == "stopped"
    assert night(1, "1").status == "success"
    assert night(2, "2", "broken import").status == "failed"
    assert "It may have sent some rows" in night(3, "3", "broken call").nodes["it"].error
    assert "can't say what arrived" in box.run().nodes["it"].error
    assert box.command("state", "main", "skip", "it").returncode == 0
    box.succeed()
    box.succeed()
    assert Path(box.root / "sent").read_text() == "1 2 3 "


def test_an_export_does_not_inherit_the_record_of_another_that_has_left(box):
    code = """
        # @kind export
        # @input rows
        def run(rows):
            open("{}", "a").write(str(len(rows.fetchall())))
        """
    box.add("rows", "SELECT {{ run_date }} AS day")
    python(box, code.format("first"), "first")
    box.succeed()
    box.tables.pop("first")
    (box.root / "jobs/main/first.py").unlink()
    python(box, code.format("second"), "second")
    box.succeed()
    assert (box.root / "second").read_text() == "1"
