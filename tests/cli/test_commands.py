import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from querylane_tui.cli import COMMANDS
from querylane_tui.core.gates.checks import CHECK_KINDS
from tests.sandbox import COMMAND, NEVER_ENDS, column, until


def test_exit_codes_tell_the_outcomes_apart(box):
    box.add("fine", "SELECT 1")
    box.add("fails", "SELECT error('no')")
    box.add("stops", "SELECT 1", checks=[{"kind": "max_rows", "rows": 0}])
    box.add("invalid", "SELEC")
    codes = {
        node: box.command("run", "main", "-s", node).returncode
        for node in ("fine", "fails", "invalid", "absent", "stops")
    }
    assert codes == {"fine": 0, "fails": 1, "invalid": 2, "absent": 2, "stops": 3}
    with box.store.claim("dev", "main"):
        assert box.command("run", "main").returncode == 4


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_cancels_the_run(box, number):
    box.add("it", NEVER_ENDS)
    child = box.spawn("run", "main", "--json")
    until(box.store.history.runs)
    child.send_signal(number)
    assert (json.loads(child.stdout.read())["status"], child.wait()) == ("cancelled", 130)


def test_the_project_is_found_from_below_or_by_option(box, tmp_path):
    box.load("a.csv", "x\n1\n")
    assert box.command("run", "main", cwd=box.root / "jobs/main").returncode == 0
    assert box.command("-C", box.root, "run", "main", cwd=tmp_path).returncode == 0
    assert box.command("run", "main", "-C", box.root, cwd=tmp_path).returncode == 0
    lost = box.command("run", "main", cwd=tmp_path)
    assert lost.returncode == 2 and "querylane-tui init" in lost.stderr


def test_show_prints_every_format_exactly(box):
    box.result_of(
        "SELECT 12.50 AS price, '' AS blank, NULL AS nothing, 'a,\"b' AS text, TIMESTAMP '2026-01-02 03:04:05' AS at"
    )
    assert (
        box.command("show", "main", "it", "--format", "csv").stdout
        == 'price,blank,nothing,text,at\n12.50,"",,"a,""b",2026-01-02T03:04:05\n'
    )
    assert (
        box.command("show", "main", "it", "--json").stdout
        == '[{"price":12.50,"blank":"","nothing":null,"text":"a,\\"b","at":"2026-01-02T03:04:05"}]\n'
    )
    assert box.command("show", "main", "it").stdout.splitlines()[2].split() == [
        "12.50",
        "NULL",
        'a,"b',
        "2026-01-02T03:04:05",
    ]


def test_show_says_when_a_result_is_stale_or_gone(box):
    first = box.result_of("SELECT 1 AS x")
    box.add("it", "SELECT 2 AS x")
    stale = box.command("show", "main", "it", "--json")
    assert (json.loads(stale.stdout), stale.stderr) == (first, "This result, of run 1, is stale. Its code changed.\n")
    box.succeed()
    assert "no longer kept" in box.command("show", "main", "it", "--run", 1).stderr


def test_a_reader_that_leaves_early_is_no_error(box):
    box.result_of("FROM range(200000)")
    child = box.spawn("show", "main", "it", "--format", "csv", stderr=subprocess.PIPE)
    child.stdout.readline()
    child.stdout.close()
    assert (child.stderr.read(), child.wait()) == (b"", 0)
    box.children.remove(child)


def test_output_in_a_pipe_is_plain_and_data_cannot_steer_the_terminal(box):
    code = column("chr(27) || '[2J'") + ";\n-- @message\nSELECT 'warning' AS level, x AS message FROM {{ result }}"
    box.add("it", code, checks=[{"kind": "allowed_values", "field": "x", "values": ["a"], "on_fail": "warn"}])
    run, shown = box.command("run", "main"), box.command("show", "main", "it")
    assert "Warnings: 2" in run.stdout and run.stderr == "[1/1] it: success\n"
    assert "␛[2J" in run.stdout and "\x1b" not in run.stdout + shown.stdout


def test_progress_is_live_on_a_terminal(box):
    box.add("it", NEVER_ENDS)
    ours, theirs = pty.openpty()
    child = box.spawn("run", "main", stderr=theirs, env=os.environ | {"TERM": "xterm"})
    screen = b""
    while "▶ it".encode() not in screen:
        screen += os.read(ours, 4096)
    child.terminate()
    assert b"0/1" in screen + os.read(ours, 4096) and child.wait() == 130


def test_status_and_history_need_neither_duckdb_nor_textual(box):
    box.load("a.csv", "x\n1\n")
    for arguments in (["status", "main"], ["history"], ["--help"]):
        done = subprocess.run(
            [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments], cwd=box.root, capture_output=True, text=True
        )
        imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
        assert done.returncode == 0 and not imported & {"duckdb", "textual", "sqlglot", "rich"}


@pytest.mark.parametrize(
    "words, expected",
    [
        ("run m", "main"),
        ("run main -s a", "alpha"),
        ("show main b", "beta"),
        ("val", "validate"),
        ("run --env d", "dev"),
    ],
)
def test_the_shell_completes_commands_jobs_and_nodes(box, words, expected):
    box.add("alpha", "SELECT 1")
    box.add("beta", "SELECT 1")
    shell = {
        "_QUERYLANE_TUI_COMPLETE": "bash_complete",
        "COMP_WORDS": f"querylane-tui {words}",
        "COMP_CWORD": str(len(words.split())),
    }
    assert box.command(env=os.environ | shell).stdout.split() == [f"plain,{expected}"]


def test_a_mistyped_command_suggests_the_right_one(box):
    assert "Did you mean 'status'?" in box.command("stauts").stderr


def test_every_command_is_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs/cli.md").read_text()
    assert [name for name in COMMANDS if f"`{name}" not in manual] == []


def test_the_demo_shows_both_outcomes_and_keeps_edits(box, tmp_path):
    demo = tmp_path / "demo"
    box.command("demo", demo, "--no-open")
    runs = [json.loads(box.command("run", job, "--json", cwd=demo).stdout) for job in ("orders", "stock", "vendor")]
    assert [(run["status"], run["warnings"]) for run in runs] == [("success", 5), ("stopped", 0), ("success", 1)]
    assert {check["kind"] for node in runs[0]["nodes"].values() for check in node["checks"]} >= set(
        list(CHECK_KINDS)[:7]
    )
    assert [path.name for path in (demo / "out/dev").iterdir()] == ["daily.csv"]
    (demo / "jobs/stock/low.sql").write_text("mine")
    (demo / "jobs/orders/daily.sql").unlink()
    box.command("demo", demo, "--no-open")
    assert (demo / "jobs/stock/low.sql").read_text() == "mine" and not (demo / "jobs/orders/daily.sql").exists()


def test_the_demos_table_grows_by_a_day_with_each_date(box, tmp_path):
    demo = tmp_path / "demo"
    box.command("demo", demo, "--no-open")
    assert box.command("run", "visits", "--date", "2026-11-01..2026-11-03", cwd=demo).returncode == 0
    assert len(json.loads(box.command("show", "visits", "by_day", "--json", cwd=demo).stdout)) == 3


def test_init_makes_a_valid_project_once(box, tmp_path):
    assert box.command("init", tmp_path / 'new "one"').returncode == 0
    assert box.command("validate", cwd=tmp_path / 'new "one"').stdout == "No problems.\n"
    assert box.command("init").returncode == 2


def test_history_prints_one_run_and_names_what_is_not_there(box):
    box.result_of("SELECT 1 AS x")
    assert "Run 1 of main: success" in box.command("history", "--run", 1).stdout
    assert json.loads(box.command("history", "main", "--run", 1, "--json").stdout)["nodes"]["it"]["status"] == "success"
    for arguments, complaint in [
        (["--run", 2], "There is no run 2."),
        (["other", "--run", 1], "There is no run 1 of other."),
        (["mian"], "Did you mean 'main'"),
        (["--env", "prod"], "Unknown environment 'prod'"),
    ]:
        done = box.command("history", *arguments)
        assert done.returncode == 2 and complaint in done.stderr
