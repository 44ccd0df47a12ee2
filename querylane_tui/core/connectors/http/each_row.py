"""A request for each row of another node: a few at once, and under one rate."""

import json
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from decimal import Decimal
from itertools import count
from typing import Any

from querylane_tui.core.connectors.http.client import Client
from querylane_tui.core.connectors.http.pacing import Pace
from querylane_tui.core.connectors.http.replies import Refusal
from querylane_tui.core.connectors.resources import Request
from querylane_tui.core.local.cursor import Cursor
from querylane_tui.core.local.names import position_of
from querylane_tui.core.local.values import column_sql, row_json_sql
from querylane_tui.core.problems import Cancelled, NodeError, unknown
from querylane_tui.core.sql.quoting import identifier
from querylane_tui.core.wording import counted

MOST_REQUESTS = 100_000
USUAL_RATE = 10
Fetch = Callable[[Client, str], None]
"""Fetches the pages of the request that the client is aimed at, and saves them under names with this start."""
_numbers = count()


class RowRequests:
    """Rows that agree in the columns which the request uses share one request. Methods raise NodeError or Cancelled."""

    def __init__(self, cursor: Cursor, source: str, columns: Sequence[str]) -> None:
        self._cursor = cursor
        self._columns = columns
        self._table = f'temp."#requests{next(_numbers)}"'
        known = [name for name, _ in cursor.describe(f"FROM {source}")]
        for name in columns:
            if position_of(name, known) is None:
                raise NodeError(f"{{{{ row.{name} }}}}: {unknown('column', name, known)}")
        listed = ", ".join(f"{column_sql(name)} AS {identifier(name)}" for name in columns)
        # With an empty value, /orders/{id} would ask for all orders.
        is_empty = " OR ".join(f"coalesce(CAST({column_sql(name)} AS VARCHAR), '') = ''" for name in columns)
        (self._without_a_value,) = cursor.one(f'SELECT count(*) FROM {source} AS "#" WHERE {is_empty}')
        values = f'SELECT DISTINCT {listed} FROM {source} AS "#" WHERE NOT ({is_empty}) ORDER BY ALL'
        (self._total,) = cursor.one(
            f'CREATE TEMP TABLE {self._table} AS SELECT row_number() OVER () AS "#n", * FROM ({values})'
        )
        if self._total > MOST_REQUESTS:
            raise NodeError(
                f"That would be {self._total:,} requests, and a node makes at most {MOST_REQUESTS:,}. Give it fewer rows."
            )

    def make(self, request: Request, fetch: Fetch) -> list[str]:
        """Returns notes for the Log."""
        settings = request.settings
        waiting = iter(self._rows())
        stopped = threading.Event()
        pace = Pace(float(settings.per_second or USUAL_RATE), stopped)
        missing = []

        def work() -> None:
            with Client(request, stopped, writes=False, pace=pace) as client:
                for number, row in waiting:
                    client.aim(row)
                    try:
                        fetch(client, f"request {number:07} page")
                    except Refusal as refusal:
                        if refusal.status != 404:
                            raise
                        if settings.if_missing != "skip":
                            raise NodeError(f'{refusal} To pass over such rows, set if_missing = "skip".') from None
                        missing.append(number)

        with self._cursor.on_cancel(stopped.set), ThreadPoolExecutor(settings.at_once) as threads:
            workers = [threads.submit(work) for _ in range(min(settings.at_once, self._total))]
            wait(workers, return_when=FIRST_EXCEPTION)
            stopped.set()
        self._cursor.check_cancelled()
        for error in filter(None, (worker.exception() for worker in workers)):
            if not isinstance(error, Cancelled):
                raise error
        notes = []
        if self._without_a_value:
            notes.append(
                f"No request was made for {counted(self._without_a_value, 'row')} without {' or '.join(self._columns)}."
            )
        if missing and len(missing) == self._total:
            notes.append(f"Not one of {counted(self._total, 'request')} found anything. Is the URL right?")
        elif missing:
            notes.append(f"{counted(len(missing), 'request')} found nothing.")
        return notes

    def beside_their_rows(self, replies: str, file_column: str) -> str:
        """Returns a query of the replies' rows, each with the values that it was asked for as `row_…`."""
        own = [name for name, _ in self._cursor.describe(replies)]
        for name in self._columns:
            if position_of(f"row_{name}", own) is not None:
                raise NodeError(
                    f"The replies have a column row_{name}, which {{{{ row.{name} }}}} would hide. Rename {name}."
                )
        file = identifier(file_column)
        asked = ", ".join(f"q.{identifier(name)} AS {identifier(f'row_{name}')}" for name in self._columns)
        number = f"CAST(split_part(r.{file}, ' ', 2) AS BIGINT)"
        numbered = f'SELECT *, row_number() OVER () AS "#place" FROM ({replies})'
        return (
            f'SELECT {asked}, r.* EXCLUDE ({file}, "#place") FROM ({numbered}) AS r JOIN {self._table} AS q'
            f' ON q."#n" = {number} ORDER BY r."#place"'
        )

    def _rows(self) -> list[tuple[int, dict[str, Any]]]:
        values = row_json_sql(self._cursor.describe(f"FROM {self._table}")[1:])
        rows = self._cursor.run(f'SELECT "#n", {values} FROM {self._table} AS "#" ORDER BY 1')
        return [(number, json.loads(text, parse_float=Decimal)) for number, text in rows]
