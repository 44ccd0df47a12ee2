"""DuckDB instances that are made ahead of need, since making one takes longer than a small query does."""

import threading
from collections import deque
from contextlib import suppress

import duckdb

_spares: deque[duckdb.DuckDBPyConnection] = deque()


def new_instance() -> duckdb.DuckDBPyConnection:
    """Returns an instance that nothing has used. It isn't locked yet."""
    try:
        return _spares.pop()
    except IndexError:
        return _connect()


def keep_spares(count: int) -> None:
    while len(_spares) < count:
        _spares.append(_connect())


def prepare_in_background() -> None:
    """Makes the instances that a run needs on another core, while this one imports modules and reads the project.

    That thread imports nothing, since two threads that import one package can deadlock.
    """

    def prepare() -> None:
        with suppress(Exception):  # the run will meet the same error, and report it
            duckdb.default_connection()  # which parses the names of types
            keep_spares(3)

    threading.Thread(target=prepare).start()


def _connect() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "allow_persistent_secrets": False,
            "python_enable_replacements": False,
            "enable_external_file_cache": False,
        }
    )
