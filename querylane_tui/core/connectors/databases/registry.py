"""Every kind of database. A driver is imported only when a node connects with it."""

from typing import TYPE_CHECKING

from querylane_tui.core.connectors.databases.database_type import DatabaseType
from querylane_tui.core.connectors.databases.settings import DatabaseFile, PostgresServer, Server

if TYPE_CHECKING:
    from querylane_tui.core.connectors.databases.driver import Driver


def _postgres() -> "type[Driver]":
    from querylane_tui.core.connectors.databases.postgres_driver import Postgres

    return Postgres


def _mysql() -> "type[Driver]":
    from querylane_tui.core.connectors.databases.mysql_driver import MySql

    return MySql


def _sqlite() -> "type[Driver]":
    from querylane_tui.core.connectors.databases.sqlite_driver import Sqlite

    return Sqlite


def _duckdb() -> "type[Driver]":
    from querylane_tui.core.connectors.databases.duckdb_driver import DuckFile

    return DuckFile


DATABASES = [
    DatabaseType("postgres", PostgresServer, _postgres),
    DatabaseType("mysql", Server, _mysql),
    DatabaseType("sqlite", DatabaseFile, _sqlite),
    DatabaseType("duckdb", DatabaseFile, _duckdb, runs_in_process=True),
]
