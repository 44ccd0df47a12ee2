"""Reads a result on the cluster. Sorting, filtering and searching happen there, and only the rows asked for come back."""

import shutil
import tempfile
import threading
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import cache
from itertools import accumulate
from pathlib import Path

from pyspark.sql import types

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.file_exports import save_table
from querylane_tui.core.engines.arrangement import Arrangement
from querylane_tui.core.engines.base import LONGEST_CELL, Cells, StoredTable
from querylane_tui.core.engines.spark.access import SparkInspector
from querylane_tui.core.engines.spark.arrow_transfer import fetched
from querylane_tui.core.engines.spark.cluster import Cluster
from querylane_tui.core.engines.spark.datatypes import NESTED, TEXTS, is_known, layout_of
from querylane_tui.core.engines.spark.dialect import SPARK, identifier, literal, refuse_names_as_text
from querylane_tui.core.engines.spark.floats import is_finite
from querylane_tui.core.engines.spark.rows import ClusterAccess, SparkRows
from querylane_tui.core.engines.spark.values import SparkValue, as_filter, column_sql
from querylane_tui.core.engines.spark.warehouse import ROW, ROW_BITS, Stored, open_stored, open_version
from querylane_tui.core.local import values as local
from querylane_tui.core.local.cursor import Cursor, open_instance
from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.compiler import query_around
from querylane_tui.store.locks import share

_ROW = column_sql(ROW)
_ROWS_AT_ONCE = 200_000
"""The most rows in one answer, because Spark's driver holds a whole answer before it sends any."""


class SparkBrowser:
    def __init__(self, connection: Connection, results: Path, table: StoredTable) -> None:
        self._interrupted = threading.Event()
        with ExitStack() as cleanup:
            for result in table.results:
                # Retention leaves a shared file alone. A missing one is reported when it is opened.
                with suppress(FileNotFoundError):
                    cleanup.enter_context(share(results / result))
            self._scratch = Path(tempfile.mkdtemp(prefix="querylane-"))
            cleanup.callback(shutil.rmtree, self._scratch, ignore_errors=True)
            instance = cleanup.enter_context(open_instance(self._scratch / "spill", folders=[self._scratch]))
            self._cursor = cleanup.enter_context(closing(Cursor(instance)))
            self._cluster = cleanup.enter_context(closing(Cluster(connection, self._interrupted.is_set)))

            @cache
            def open_part(part: StoredTable) -> Stored:
                return open_stored(self._cluster, results / part.result, part.name)

            if table.version:
                self._stored = open_version(self._cluster, table, open_part)
            else:
                self._stored = open_part(table)
            self._cleanup = cleanup.pop_all()
        self._values = [SparkValue(column_sql(name), type) for name, type in self._stored.columns]
        self._everything = [f"{column_sql(name)} AS {identifier(name)}" for name, _ in self._stored.columns]
        self._source = f"{self._stored.view} AS `#`"
        self._where = "true"
        self._sort: tuple[str, bool] | None = None
        self._partitions: list[tuple[int, int]] | None = None
        self.layout = layout_of(self._stored.columns)
        self.numeric = [value.family == "number" for value in self._values]
        self.total = self._stored.rows
        self.rows = self.total

    def arrange(self, arrangement: Arrangement) -> None:
        self._interrupted.clear()
        conditions = []
        if arrangement.text:
            conditions = [self._contains(arrangement.text)]
        if arrangement.condition:
            SparkInspector(self._cluster.name).inspect_expression(arrangement.condition)
            refuse_names_as_text(
                query_around(arrangement.condition, SPARK), lambda: (each.name for each in self.layout)
            )
            conditions.append(SPARK.expression(arrangement.condition))
        where = as_filter(" AND ".join(conditions) or "true")
        self.rows = self._count(where) if conditions else self.total
        self._where = where
        self._sort = None
        if arrangement.sort is not None:
            self._sort = _orderable(self._values[arrangement.sort]), arrangement.descending

    def page(self, rows: range, columns: range, longest: int | None = LONGEST_CELL) -> list[Cells]:
        self._interrupted.clear()
        picked = [
            f"left({each.sql}, {longest})" if longest and isinstance(each.type, TEXTS) else each.sql
            for each in self._values[columns.start : columns.stop]
        ]
        found = self._fetch_texts(
            self._select([f"{sql} AS c{n}" for n, sql in enumerate(picked)], rows), local.row_text_sql
        )
        return [tuple(cell and cell[:longest] for cell in row) for row in found]

    def condition_for(self, row: int) -> str:
        raise NodeError("A trace needs rows on this machine, and these are on a cluster.")

    def find(self, text: str, after: int) -> tuple[int, int] | None:
        self._interrupted.clear()
        if not self.rows:
            return None
        if self._sort:
            numbered = f"row_number() OVER (ORDER BY {self._order()}) - 1 AS place, {self._contains(text)} AS matches"
            rows = f"(SELECT {numbered} FROM {self._source} WHERE {self._where}) WHERE matches"
            start = after
        else:  # numbering every row would bring them all to one machine
            rows = f"(SELECT {_ROW} AS place FROM {self._source} WHERE {self._where} AND {as_filter(self._contains(text))})"
            if after >= 0:
                start = self._cluster.rows(self._select([_ROW], range(after, after + 1)))[0][0]
            else:
                start = -1
        [(place,)] = self._cluster.rows(
            f"SELECT coalesce(min(if(place > {start}, place, NULL)), min(place)) FROM {rows}"
        )
        if place is None:
            return None
        if self._sort:
            row = place
        else:
            row = self._count(f"{self._where} AND {_ROW} < {place}")
        [cells] = self.page(range(row, row + 1), range(len(self._values)), None)
        return row, next((n for n, cell in enumerate(cells) if text.lower() in (cell or "").lower()), 0)

    def texts(self, limit: int | None = None) -> Iterator[list[Cells]]:
        return (self._fetch_texts(select, local.row_text_sql) for select in self._selects_in_pieces(limit))

    def json_rows(self, limit: int | None = None) -> Iterator[list[str]]:
        for select in self._selects_in_pieces(limit):
            yield [text or "" for (text,) in self._fetch_texts(select, local.row_json_sql)]

    def shown(self) -> SparkRows:
        self._interrupted.clear()
        view = self._cluster.view_of(f"SELECT * FROM {self._source} WHERE {self._where}")
        rows = SparkRows(
            ClusterAccess(self._cluster, self._cursor), Stored(view, self._stored.columns, self.rows, is_sorted=True)
        )
        rows.order = f"ORDER BY {self._order()}"
        return rows

    def statistics(self) -> list[Cells]:
        self._interrupted.clear()
        figures = []
        for value in self._values:
            key = _orderable(value)
            number = f"CAST({value.sql} AS DOUBLE)"
            estimate = f"concat('~', CAST(approx_count_distinct({value.text}) AS STRING))"
            figures += [
                f"count(*) - count({value.sql})",
                f"count(DISTINCT {key})" if self.rows <= 1_000_000 else estimate,
                f"min({key})",
                f"max({key})",
                f"round(avg(if({is_finite(number)}, {number}, NULL)), 4)" if value.family == "number" else "NULL",
            ]
        listed = ", ".join(f"{figure} AS c{n}" for n, figure in enumerate(figures))
        [row] = self._fetch_texts(f"SELECT {listed} FROM {self._source} WHERE {self._where}", local.row_text_sql)
        return [tuple(cell and cell[:LONGEST_CELL] for cell in row[n : n + 5]) for n in range(0, len(row), 5)]

    def export(
        self, target: Path, format: str | None = None, limit: int | None = None, formulas: str | None = None
    ) -> int:
        self._interrupted.clear()
        select = (
            f"SELECT {', '.join(self._everything)} FROM {self._source} WHERE {self._where} ORDER BY {self._order()}"
        )
        if limit is not None:
            select += f" LIMIT {limit}"
        with fetched(self._cluster, select, self._cursor) as table:
            return save_table(self._cursor, table, target, self._scratch, format, formulas)

    def interrupt(self) -> None:
        self._interrupted.set()
        self._cursor.interrupt()

    def close(self) -> None:
        self._cleanup.close()

    def _selects_in_pieces(self, limit: int | None) -> Iterator[str]:
        end = self.rows if limit is None else min(limit, self.rows)
        for start in range(0, end, _ROWS_AT_ONCE):
            yield self._select(self._everything, range(start, min(start + _ROWS_AT_ONCE, end)))

    def _select(self, picked: Sequence[str], rows: range) -> str:
        stop = min(rows.stop, self.rows)
        count = max(stop - rows.start, 0)
        head = f"SELECT {', '.join(picked)} FROM"
        if not count:
            return f"{head} {self._source} LIMIT 0"
        # A range of ROW lets Parquet skip all the rest.
        if self._where == "true" and not self._sort and not self._stored.has_gaps:
            return f"{head} {self._source} WHERE {_ROW} BETWEEN {self._number(rows.start)} AND {self._number(stop - 1)} ORDER BY {_ROW}"
        from_the_end = rows.start > self.rows // 2  # an OFFSET costs as much as the rows that it skips
        order = self._order(reverse=from_the_end)
        skipped = self.rows - stop if from_the_end else rows.start
        chosen = f"SELECT * FROM {self._source} WHERE {self._where} ORDER BY {order} LIMIT {count} OFFSET {skipped}"
        return f"{head} ({chosen}) AS `#` ORDER BY {self._order()}"

    def _order(self, *, reverse: bool = False) -> str:
        keys = [(_ROW, False)]
        if self._sort:
            keys.insert(0, self._sort)
        nulls = "FIRST" if reverse else "LAST"
        parts = []
        for key, descending in keys:
            direction = "DESC" if descending != reverse else "ASC"
            parts.append(f"{key} {direction} NULLS {nulls}")
        return ", ".join(parts)

    def _number(self, row: int) -> int:
        """Returns the ROW value of the row at this position."""
        if self._partitions is None:
            tally = f"SELECT shiftright({_ROW}, {ROW_BITS}), count(*) FROM {self._source} GROUP BY 1"
            self._partitions = sorted(self._cluster.rows(tally))
        starts = [0, *accumulate(size for _, size in self._partitions)]
        if starts[-1] != self.total:
            raise NodeError("A stored result can't be read; run its node again. Some of its files are gone.")
        index = bisect_right(starts, row) - 1
        return (self._partitions[index][0] << ROW_BITS) + row - starts[index]

    def _count(self, where: str) -> int:
        return self._cluster.count(f"{self._source} WHERE {where}")

    def _contains(self, text: str) -> str:
        texts = ", ".join(value.text for value in self._values)
        return f"contains(lower(concat_ws({literal(chr(31))}, {texts})), lower({literal(text)}))"

    def _fetch_texts(self, select: str, spelling: Callable[[local.Columns], str]) -> list[Cells]:
        with fetched(self._cluster, select, self._cursor) as table:
            return self._cursor.run(f'SELECT {spelling(self._cursor.describe(f"FROM {table}"))} FROM {table} AS "#"')


def _orderable(value: SparkValue) -> str:
    is_plain = is_known(value.type) and not isinstance(value.type, (*NESTED, types.BinaryType))
    if is_plain:
        return value.sql
    return value.text
