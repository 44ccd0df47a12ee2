"""A fresh database of each kind, as the connection `db` of the sandbox."""

import secrets
import sqlite3
from contextlib import closing

import duckdb
import psycopg
import pymysql
import pytest

from tests import servers
from tests.sandbox import require


class Database:
    def __init__(self, box, settings, folder=None):
        self.box, self.settings, self.folder, self.type = box, settings, folder, settings["type"]
        self.schema = {"postgres": "public", "mysql": settings.get("database")}.get(self.type, "main")
        self.configure()

    @property
    def is_mariadb(self):
        return "MariaDB" in self("SELECT version()")[0][0]

    def configure(self, **changes):
        self.box.configure(connections={"db": self.settings | changes})

    def open(self):
        login = {key: self.settings.get(key) for key in ("host", "port", "user", "password")}
        if self.type == "postgres":
            return psycopg.connect(**login, dbname=self.settings["database"], autocommit=True)
        if self.type == "mysql":
            return pymysql.connect(
                **login | {"password": login["password"].encode()},
                database=self.settings.get("database"),
                autocommit=True,
            )
        path = self.box.root / self.settings["path"]
        return sqlite3.connect(path, isolation_level=None) if self.type == "sqlite" else duckdb.connect(path)

    def __call__(self, *statements):
        """The rows of the last."""
        with closing(self.open()) as connection:
            cursor = connection.cursor()
            for statement in statements:
                cursor.execute(statement)
            return [tuple(row) for row in cursor.fetchall()] if cursor.description else None

    def read(self, table):
        self.box.add("back", template="read_table", params={"table": {"connection": "db", "name": table}})
        self.box.succeed("back")
        return self.box.rows("back")

    def types(self):
        return [column.type for column in self.box.states()["back"].published.report.outputs["result"].columns]

    def write(self, query, table="t", **settings):
        """The export's report."""
        self.box.add("rows", query)
        self.box.add(
            "load",
            template="write_table",
            inputs={"source": "rows"},
            params={"table": {"connection": "db", "name": table, **settings}},
        )
        return self.box.run("+load").nodes["load"]


@pytest.fixture(scope="session")
def postgres_server():
    require(servers.program("initdb"), "PostgreSQL")
    with servers.postgres("--fsync=off") as running:
        yield running


@pytest.fixture(scope="session")
def mysql_server():
    require(servers.program("mariadbd"), "MariaDB")
    with servers.mysql() as running:
        yield running


def on_server(box, settings, folder):
    name = f"d{secrets.token_hex(4)}"
    Database(box, settings)(f"CREATE DATABASE {name}")
    return Database(box, settings | {"database": name}, folder)


@pytest.fixture
def postgres(box, postgres_server):
    return on_server(box, *postgres_server)


@pytest.fixture
def mysql(box, mysql_server):
    return on_server(box, *mysql_server)


@pytest.fixture
def sqlite(box):
    return Database(box, {"type": "sqlite", "path": "my db.sqlite"})


@pytest.fixture(name="duckdb")
def duckdb_file(box):
    return Database(box, {"type": "duckdb", "path": "my db.duckdb"})


@pytest.fixture(params=["postgres", "mysql"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["postgres", "mysql", "sqlite", "duckdb"])
def db(request):
    return request.getfixturevalue(request.param)
