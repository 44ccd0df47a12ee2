"""An ordinary night, with nothing pending, against the same night on the commit that released format 2."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import datetime, timedelta
from itertools import count
from pathlib import Path

from benchmarks.connectors import project
from benchmarks.measuring import alternate, process, report, size

RELEASED = "e71b955"
REPOSITORY = Path(__file__).parents[1]
SOURCE = """-- @kind source
-- @param shop: connection = "shop"
-- @param since: watermark(updated_at) = "1970-01-01"
-- @output rows on shop
SELECT * FROM orders WHERE updated_at > {{ since }}
"""
CONNECTIONS = {name: {"type": "sqlite", "path": f"{name}.db"} for name in ("shop", "warehouse")}
EXPORTS = {
    "load": {"template": "write_table", "params": {"table": {"connection": "warehouse", "name": "fact"}}},
    "report": {"template": "write_file", "params": {"destination": "out/{{ run_date }}.csv"}},
}


def night_of(home, code, rows, *, from_files, loaded_files=0):
    """A day's rows arrive, and the job loads them."""
    files = {"template": "read_file", "params": {"path": {"path": "in/*.csv", "only": "new"}}}
    project(home, EXPORTS | ({"source": files} if from_files else {}), CONNECTIONS)
    (home / "in").mkdir()
    if not from_files:
        (home / "jobs/bench/source.sql").write_text(SOURCE)
    # With its bytecode kept, as an installed program has it.
    settings = {"PYTHONPATH": code, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(home / "bytecode")}
    days = count()
    for number in range(loaded_files):
        (home / f"in/old-{number}.csv").write_text(f"id,amount,updated_at\n{-1 - number},1,2019-01-01 00:00:00\n")

    def measure():
        day = next(days)
        start = datetime(2020, 1, 1) + timedelta(day)
        orders = [(day * rows + n, n % 97, str(start + timedelta(seconds=n * 86400 // rows))) for n in range(rows)]
        if from_files:
            (home / f"in/{day}.csv").write_text(
                "id,amount,updated_at\n" + "".join("{},{},{}\n".format(*each) for each in orders)
            )
        else:
            with closing(sqlite3.connect(home / "shop.db")) as db, db:
                db.execute("CREATE TABLE IF NOT EXISTS orders (id INTEGER, amount INTEGER, updated_at TEXT)")
                db.execute("CREATE INDEX IF NOT EXISTS by_time ON orders (updated_at)")
                db.executemany("INSERT INTO orders VALUES (?, ?, ?)", orders)
        command = [sys.executable, "-P", "-m", "querylane_tui", "run", "bench", "--date", str(start.date())]
        return process(*command, cwd=home, env=settings)()

    return measure


def main(folder):
    released = folder / "released"
    released.mkdir()
    archive = subprocess.run(
        ["git", "archive", RELEASED, "querylane_tui"], cwd=REPOSITORY, capture_output=True, check=True
    )
    subprocess.run(["tar", "-x", "-C", released], input=archive.stdout, check=True)
    cases = {
        f"{rows:,} rows from {'a new file' if from_files else 'a watermark'}": (rows, from_files, 0)
        for from_files in (False, True)
        for rows in size((1000, 200_000), (100,))
    }
    cases["1,000 rows from a new file, after 50,000 loaded ones"] = (1000, True, size(50_000, 10))
    for name, (rows, from_files, loaded_files) in cases.items():
        nights = {
            version: night_of(
                folder / f"{name} {version}", str(code), rows, from_files=from_files, loaded_files=loaded_files
            )
            for version, code in {"ours": REPOSITORY, "released": released}.items()
        }
        # The rounds reach past the week that a watermark watches.
        times = alternate(nights, 15)
        report(name, times["ours"], times["released"], RELEASED, 1.05)
