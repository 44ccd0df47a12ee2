"""A job that reads new orders from SQLite by a watermark, and the exports that tests hang below it."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.databases import Database

QUERY = "SELECT * FROM orders WHERE updated_at > {{ since }}"


class Shop:
    def __init__(self, box, warehouse=None):
        self.box = box
        self.db = warehouse or Database(box, {"type": "sqlite", "path": "warehouse.db"})
        self.configure()
        self.sql("CREATE TABLE orders (id INTEGER, amount INTEGER, updated_at TEXT)")
        self.source()

    def configure(self, **settings):
        others = {name: {"type": "sqlite", "path": f"{name}.db"} for name in ("shop", "mirror")}
        self.box.configure(connections={"db": self.db.settings, **others}, **settings)

    def sql(self, statement, *values, file="shop.db"):
        with closing(sqlite3.connect(self.box.root / file)) as db, db:
            return db.execute(statement, values).fetchall()

    def source(self, query=QUERY, name="orders", watermark="watermark(updated_at)", start='"1970-01-01"', **settings):
        head = f'-- @kind source\n-- @param shop: connection = "shop"\n-- @param since: {watermark} = {start}\n'
        head += "".join(f"-- @param {param}: text\n" for param in settings.get("params", {}))
        self.box.add(name, f"{head}-- @output rows on shop\n{query}", **settings)

    def add(self, *ids, at=None, amount=10):
        for id in ids:
            self.sql("INSERT INTO orders VALUES (?, ?, ?)", id, amount, at or f"2026-01-01 10:{id:02}:00")

    def load(self, name="load", table="fact", source="orders", connection="db", **settings):
        params = {"table": {"connection": connection, "name": table, **settings}}
        self.box.add(name, template="write_table", inputs={"source": source}, params=params)

    def mirror(self, source="orders"):
        self.load("mirror", "latest", source, "mirror", mode="upsert", key=["id"])

    def hook(self, site, source="orders", after=None, **request):
        params = {"request": {"url": site.url, **request}}
        order = {"after": after} if after else {}
        self.box.add("hook", template="write_http", inputs={"source": source}, params=params, **order)
        return Hook(site)

    def remove(self, name):
        """Returns its table in job.toml."""
        table = self.box.tables.pop(name)
        (self.box.root / f"jobs/main/{name}.sql").unlink(missing_ok=True)
        self.box.add(next(iter(self.box.tables)))
        return table

    def rename(self, old, new):
        code = self.box.root / f"jobs/main/{old}.sql"
        if code.exists():
            code.rename(code.with_stem(new))
        for table in self.box.tables.values():
            if table.get("inputs") == {"source": old}:
                table["inputs"] = {"source": new}
        self.box.add(new, **self.box.tables.pop(old))

    def ids(self, table="fact"):
        return [id for (id,) in self.db(f"SELECT id FROM {table} ORDER BY id")]

    def mirrored(self):
        return dict(self.sql("SELECT id, amount FROM latest", file="mirror.db"))

    def state(self, *words):
        done = self.box.command("state", "main", *words)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def refusal(self, export="load", *select, **request):
        run = self.box.run(*select, **request)
        assert run.status == "failed"
        return run.nodes[export].error

    def die(self, when, number, *flags):
        """Runs the command, and has it killed `before` or `after` its nth entry in the delivery log. Returns whether it was."""
        command = [sys.executable, "-m", "tests.dying", when, str(number), "-C", self.box.root, "run", "main", *flags]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert "Traceback" not in done.stderr, done.stderr
        return done.returncode == -9


class Hook:
    """A webhook that takes a request once for each key, and refuses while `status` says so."""

    def __init__(self, site):
        self.status = 200
        self.accepts = None
        """How many more requests it takes before it refuses."""
        self.bodies = {}
        self.repeats = 0
        site.answer = self._answer

    def _answer(self, request):
        if self.status != 200 or self.accepts == 0:
            return (400 if self.status == 200 else self.status), {}
        self.accepts = self.accepts and self.accepts - 1
        key = request.headers["idempotency-key"]
        self.repeats += key in self.bodies
        assert self.bodies.setdefault(key, request.body) == request.body
        return {}

    @property
    def rows(self):
        return [row for body in self.bodies.values() for row in json.loads(body)]

    @property
    def ids(self):
        return [row["id"] for row in self.rows]


@pytest.fixture
def shop(box):
    return Shop(box)
