"""Turns a run's memory limit into what its DuckDB instances may hold between them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import duckdb

allowance: ContextVar[int | None] = ContextVar("allowance", default=None)
"""The bytes that an instance may hold if this thread opens it. It is None outside a run."""

_PROCESS_BYTES = 200 * 10**6
_COUNTED_SHARE = 0.7
"""The share of real use that DuckDB's own limit counts. It leaves out vectors, the allocator's slack and more."""
_BYTES_A_NODE = 600 * 10**6
_BYTES_A_THREAD = 250 * 10**6


def default_limit(instance: duckdb.DuckDBPyConnection) -> int:
    """Returns half of the machine's or the container's memory.

    A new instance reports 80% of that memory as its limit.
    """
    [(own,)] = instance.execute("SELECT parse_formatted_bytes(current_setting('memory_limit'))").fetchall()
    return int(own / 0.8 / 2)


def budget_of(limit: int) -> int:
    return int(max(limit - _PROCESS_BYTES, limit / 2) * _COUNTED_SHARE)


@contextmanager
def within(limit: int | None) -> Iterator[None]:
    """Holds the instances that this thread opens meanwhile to a limit, if there is one."""
    token = allowance.set(budget_of(limit) if limit else None)
    try:
        yield
    finally:
        allowance.reset(token)


def nodes_at_once(budget: int) -> int:
    return max(budget // _BYTES_A_NODE, 1)


def limit_instance(instance: duckdb.DuckDBPyConnection, memory: int, *, with_threads: bool = False) -> None:
    """Limits an instance's memory.

    Each thread needs room of its own, even to spill, so `with_threads` lowers their number too.
    Use that only while the instance is idle.
    """
    settings = f"SET memory_limit = '{memory}B'"
    threads = max(memory // _BYTES_A_THREAD, 1)
    if with_threads and threads < (os.cpu_count() or 1):
        settings += f"; SET threads = {threads}"
    with instance.cursor() as cursor:
        cursor.execute(settings)
