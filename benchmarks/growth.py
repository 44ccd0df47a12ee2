"""Ten times the work, against the work."""

import sqlite3
import subprocess
from contextlib import closing

from benchmarks import workloads
from benchmarks.app import first_frame
from benchmarks.measuring import COMMAND, alternate, process, report, size, with_peak_memory


def compare(what, measure, small, large, target, rounds=1):
    times = alternate({"small": measure(small), "large": measure(large)}, rounds)
    report(what, times["large"], times["small"], "a tenth", target)


def command(*arguments):
    return lambda project: process(COMMAND, *arguments, cwd=project)


def opening(project):
    return first_frame([COMMAND], project, "n0_9")


def nodes(folder, data):
    projects = [
        workloads.write_project(folder / f"{chains}", workloads.many(chains), data)
        for chains in size((10, 100), (1, 2))
    ]
    compare("2,000 nodes, run", command("run", "bench", "--fresh"), *projects, 10)
    compare("2,000 nodes, status", command("status", "bench"), *projects, 10, 3)
    compare("2,000 nodes, the app's first frame", opening, *projects, 1.3, 5)
    compare(
        "2,000 nodes, until the app takes keys",
        lambda each: first_frame([COMMAND], each, "Run job"),
        *projects,
        None,
        5,
    )


def rows(folder):
    small, large = (
        workloads.write_project(
            folder / f"{count}", workloads.big(), workloads.write_orders(folder / f"{count}.parquet", count)
        )
        for count in size((5_000_000, 50_000_000), (100, 1000))
    )
    compare("50M rows", command("run", "bench", "--fresh"), small, large, 10)
    (large / "querylane.toml").write_text('memory_limit = "2GB"')
    done = subprocess.run(
        with_peak_memory(COMMAND, "run", "bench", "--fresh"), cwd=large, capture_output=True, check=True
    )
    report("50M rows, peak memory", int(done.stdout) / 10**9, 2, "memory_limit", 1, "GB")


def history(folder, data):
    def with_runs(count):
        project = workloads.write_project(folder / f"{count}", workloads.many()[:10], data)
        (project / "querylane.toml").write_text("keep_runs = 1_000_000")
        command("run", "bench")(project)()
        with closing(sqlite3.connect(project / ".querylane/history.sqlite")) as db, db:
            columns = "job, environment, trigger, debug, status, started_at, finished_at, scope"
            db.executemany(f"INSERT INTO runs ({columns}) SELECT {columns} FROM runs WHERE id = 1", [()] * count)
            db.execute(
                "INSERT INTO executions SELECT id, node, e.status, NULL, basis, report FROM runs, executions e WHERE id > 1 AND run = 1"
            )
        return project

    projects = with_runs(size(10_000, 10)), with_runs(size(100_000, 100))
    compare("100,000 runs in history, run", command("run", "bench", "--fresh"), *projects, 1.5, 3)
    compare("100,000 runs in history, history", command("history"), *projects, 1.5, 3)
    compare("100,000 runs in history, the app's first frame", opening, *projects, 1.5, 3)


def messages(folder):
    def with_messages(count):
        sql = f"SELECT 1;\n-- @message\nSELECT 'warning' AS level, 'Row ' || n AS message FROM range({count}) AS t(n)"
        return workloads.write_files(folder / f"{count}", {"querylane.toml": "", "jobs/bench/it.sql": sql})

    compare(
        "1M messages",
        command("run", "bench", "--fresh"),
        *map(with_messages, size((100_000, 1_000_000), (10, 100))),
        10,
    )


def main(folder):
    data = workloads.write_orders(folder / "orders.parquet", 10_000)
    nodes(folder / "nodes", data)
    history(folder / "history", data)
    messages(folder / "messages")
    rows(folder / "rows")
