"""DuckDB instances that are made ahead of need, since making one takes longer than a small query does."""

from collections import deque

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
