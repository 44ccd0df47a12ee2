"""A run's memory limit, as what its DuckDB instances may hold between them."""

import os
from contextvars import ContextVar

import duckdb

allowance: ContextVar[int | None] = ContextVar("allowance", default=None)
"""The bytes for an instance that this thread opens. None outside a run."""

_PROCESS_BYTES = 200 * 10**6
_COUNTED_SHARE = 0.7
"""DuckDB's limit leaves out its vectors, its allocator's slack and more."""
_BYTES_A_NODE = 600 * 10**6
_BYTES_A_THREAD = 250 * 10**6


def default_limit(instance: duckdb.DuckDBPyConnection) -> int:
    """Half of the machine's memory, or of its container's. A new instance has 80% of that."""
    [(own,)] = instance.execute("SELECT parse_formatted_bytes(current_setting('memory_limit'))").fetchall()
    return int(own / 0.8 / 2)


def budget_of(limit: int) -> int:
    return int(max(limit - _PROCESS_BYTES, limit / 2) * _COUNTED_SHARE)


def nodes_at_once(budget: int) -> int:
    return max(budget // _BYTES_A_NODE, 1)


def hold_to(instance: duckdb.DuckDBPyConnection, memory: int, *, with_threads: bool = False) -> None:
    """Each thread needs room of its own, even to spill. Change the threads only while the instance is idle."""
    threads = max(memory // _BYTES_A_THREAD, 1)
    fewer = f"; SET threads = {threads}" if with_threads and threads < (os.cpu_count() or 1) else ""
    with instance.cursor() as cursor:
        cursor.execute(f"SET memory_limit = '{memory}B'{fewer}")
