"""Writes tests/store/format-1.tar.xz: a project that an older version left in mid-life.

Run it with that version first on the path: PYTHONPATH=CHECKOUT python scripts/make_old_state.py
"""

import os
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

FILES = {
    "querylane.toml": """name = "shop"
[connections]
shop = { type = "sqlite", path = "shop.db" }
db = { type = "sqlite", path = "warehouse.db" }
""",
    "jobs/main/orders.sql": """-- @kind source
-- @param shop: connection = "shop"
-- @param since: watermark(updated_at) = "1970-01-01"
-- @output rows on shop
SELECT * FROM orders WHERE updated_at > {{ since }}
""",
    "jobs/main/job.toml": """[nodes.load]
template = "write_table"
inputs = { source = "orders" }
params = { table = { connection = "db", name = "fact" } }

[nodes.report]
template = "write_file"
inputs = { source = "orders" }
params = { destination = "out/report.csv" }
""",
    "jobs/drop/job.toml": """[nodes.files]
template = "read_file"
params = { path = { path = "in/*.csv", only = "new" } }

[nodes.load]
template = "write_table"
inputs = { source = "files" }
params = { table = { connection = "db", name = "dropped" } }
""",
    "in/1.csv": "id\n1\n",
}


def order(root, id):
    with closing(sqlite3.connect(root / "shop.db")) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS orders (id INTEGER, amount INTEGER, updated_at TEXT)")
        db.execute("INSERT INTO orders VALUES (?, 10, ?)", (id, f"2026-01-01 10:{id:02}:00"))


def run(root, job, code):
    assert subprocess.run([sys.executable, "-P", "-m", "querylane_tui", "run", job], cwd=root).returncode == code


def anonymous(member):
    member.uname = member.gname = ""
    return member


with tempfile.TemporaryDirectory() as folder:
    root = Path(folder)
    for name, content in FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    run(root, "drop", 0)
    for id in (1, 2):
        order(root, id)
        run(root, "main", 0)
    # The last run appends order 3, and then fails to write the report.
    order(root, 3)
    os.remove(root / "out/report.csv")
    os.mkdir(root / "out/report.csv")
    run(root, "main", 1)
    os.rmdir(root / "out/report.csv")
    with tarfile.open(Path(__file__).parents[1] / "tests/store/format-1.tar.xz", "w:xz") as archive:
        archive.add(root, ".", filter=anonymous)
