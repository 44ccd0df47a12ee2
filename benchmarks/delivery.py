"""Making up many nights at once, against a tenth as many. And the disk that a quarantined row takes."""

import asyncio
import sqlite3
from contextlib import closing

from benchmarks.connectors import project
from benchmarks.measuring import COMMAND, process, report, size
from querylane_tui.core.project.project import load_project
from querylane_tui.core.run.request import RunRequest
from querylane_tui.core.run.runner import run_job
from querylane_tui.store.state import Store

CONNECTIONS = {"warehouse": {"type": "sqlite", "path": "warehouse.db"}}
FILES = {"template": "read_file", "params": {"path": {"path": "in/*.csv", "only": "new"}}}
LOAD = {
    "template": "write_table",
    "inputs": {"source": "source"},
    "params": {"table": {"connection": "warehouse", "name": "fact"}},
}
KEPT = {"inputs": {"source": "source"}, "keep": {"mode": "append"}}


def job(home, most, takers):
    check = {"kind": "between", "field": "amount", "max": most, "on_fail": "quarantine"}
    project(home, {"source": FILES | {"checks": [check]}, **takers}, CONNECTIONS)
    if "kept" in takers:
        (home / "jobs/bench/kept.sql").write_text("-- @input source\nFROM {{ source }}")


def live_through(home, nights):
    """Each night has 100 rows, of which one is quarantined."""
    (home / "in").mkdir()
    with Store(home) as store:
        for night in range(nights):
            rows = "".join(f"{night * 100 + n},{500 if n == 50 else n}\n" for n in range(100))
            (home / f"in/{night:03}.csv").write_text(f"id,amount\n{rows}")
            assert asyncio.run(run_job(load_project(home), store, RunRequest(job="bench"))).status == "success"


def lose_the_table(home):
    """As after a restore of the database to before its first night."""
    with closing(sqlite3.connect(home / "warehouse.db")) as db, db:
        db.execute("DELETE FROM fact")
        db.execute("UPDATE querylane_ledger SET token = '', writes = 0, reached = '{}'")
        db.execute("DELETE FROM querylane_ledger WHERE account LIKE '%:%'")


def main(folder):
    few, many = size((25, 250), (2, 3))
    times = {}
    for nights in (few, many):
        home = folder / str(nights)
        job(home, 100, {"load": LOAD, "kept": KEPT})
        live_through(home, nights)
        waiting = sum(file.stat().st_size for file in home.glob(".querylane/results/*/*/*.quarantined*")) / nights
        job(home, 1000, {"load": LOAD, "kept": KEPT})
        times["Requeuing", nights] = process(COMMAND, "run", "bench", "--requeue", cwd=home)()
        lose_the_table(home)
        times["Catching up", nights] = process(COMMAND, "run", "bench", cwd=home)()
        with closing(sqlite3.connect(home / "warehouse.db")) as db:
            assert db.execute("SELECT count(*), count(DISTINCT id) FROM fact").fetchone() == (100 * nights,) * 2
    for work in ("Requeuing", "Catching up"):
        report(f"{work} {many} nights", times[work, many], times[work, few], f"{few} nights", 12)
    print(f"  a night's one quarantined row: {waiting / 1000:.0f} kB")
