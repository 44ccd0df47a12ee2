"""Writes tests/store/format-N.tar.xz: a project that a released version left in mid-life.

Run it with that version first on the path: PYTHONPATH=CHECKOUT python scripts/make_old_state.py N
"""

import os
import signal
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

ORDERS = """-- @kind source
-- @param shop: connection = "shop"
-- @param since: watermark(updated_at) = "1970-01-01"
-- @output rows on shop
SELECT * FROM orders WHERE updated_at > {{ since }}
"""
PROJECT = """name = "shop"
[connections]
shop = { type = "sqlite", path = "shop.db" }
db = { type = "sqlite", path = "warehouse.db" }
"""
FILES = '[nodes.files]\ntemplate = "read_file"\nparams = { path = { path = "in/*.csv", only = "new" } }\n'
DIES_AFTER_THE_COMMIT = """
import os, signal
from querylane_tui.cli import main
from querylane_tui.core.books.journal import BookJournal
BookJournal.landed = lambda journal: os.kill(os.getpid(), signal.SIGKILL)
main()
"""


def table(node, source, name, connection="db"):
    params = f'{{ table = {{ connection = "{connection}", name = "{name}" }} }}'
    return f'\n[nodes.{node}]\ntemplate = "write_table"\ninputs = {{ source = "{source}" }}\nparams = {params}\n'


def report(source, path):
    return f'\n[nodes.report]\ntemplate = "write_file"\ninputs = {{ source = "{source}" }}\nparams = {{ destination = "{path}" }}\n'


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(content)


def sql(file, statement, *values):
    with closing(sqlite3.connect(file)) as db, db:
        db.execute(statement, values)


def order(id, amount=10):
    sql("shop.db", "CREATE TABLE IF NOT EXISTS orders (id INTEGER, amount INTEGER, updated_at TEXT)")
    sql("shop.db", "INSERT INTO orders VALUES (?, ?, ?)", id, amount, f"2026-01-01 10:{id:02}:00")


def command(code, *arguments, start=("-m", "querylane_tui")):
    assert subprocess.run([sys.executable, "-P", *start, *arguments]).returncode == code


def format_1():
    write("querylane.toml", PROJECT)
    write("jobs/main/orders.sql", ORDERS)
    write("jobs/main/job.toml", table("load", "orders", "fact") + report("orders", "out/report.csv"))
    write("jobs/drop/job.toml", FILES + table("load", "files", "dropped"))
    write("in/1.csv", "id\n1\n")
    command(0, "run", "drop")
    for id in (1, 2):
        order(id)
        command(0, "run", "main")
    # The last run appends order 3, and then fails to write the report.
    order(3)
    os.remove("out/report.csv")
    os.mkdir("out/report.csv")
    command(1, "run", "main")
    os.rmdir("out/report.csv")


def format_2():
    write("querylane.toml", PROJECT + 'second = { type = "sqlite", path = "second.db" }\n')
    # A kept table that has been rolled back, with an append below it.
    write("jobs/drop/job.toml", FILES + 'keep = { mode = "append" }\n' + table("load", "files.result_new", "dropped"))
    for id in (1, 2, 3):
        write(f"in/{id}.csv", f"id\n{id}\n")
        command(0, "run", "drop")
    command(0, "rollback", "drop", "--to", "1")
    # Loaded days, with one missing.
    write("jobs/days/stock.sql", "SELECT day({{ run_date }}) AS id")
    write("jobs/days/job.toml", table("load", "stock", "days"))
    for day in (1, 2, 4):
        command(0, "run", "days", "--date", f"2026-01-0{day}")
    # Order 2 is quarantined, `second` has yet to get order 3, and the write of order 4 has landed without a record.
    write("jobs/main/orders.sql", ORDERS)
    check = '[nodes.orders]\nchecks = [{ kind = "between", field = "amount", max = 100, on_fail = "quarantine" }]\n'
    exports = table("load", "orders", "fact") + table("second", "orders", "fact", "second")
    write("jobs/main/job.toml", check + exports + report("orders", "out/{{ run_date }}.csv"))
    order(1), order(2, amount=500)
    command(0, "run", "main", "--date", "2026-01-01")
    command(0, "backup", "state.zip")
    order(3)
    sql("second.db", "ALTER TABLE fact RENAME amount TO gone")
    command(1, "run", "main", "--date", "2026-01-01")
    sql("second.db", "ALTER TABLE fact RENAME gone TO amount")
    order(4)
    command(-signal.SIGKILL, "run", "main", "--date", "2026-01-01", start=("-c", DIES_AFTER_THE_COMMIT))


def anonymous(member):
    member.uname = member.gname = ""
    return None if "/logs" in member.name or "/scratch" in member.name else member


[number] = sys.argv[1:]
archive_path = Path(__file__).resolve().parents[1] / f"tests/store/format-{number}.tar.xz"
with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    {"1": format_1, "2": format_2}[number]()
    with tarfile.open(archive_path, "w:xz") as archive:
        archive.add(".", filter=anonymous)
