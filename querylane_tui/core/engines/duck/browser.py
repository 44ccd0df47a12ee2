"""Reads a stored result, beside any number of writers and other readers."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path

from querylane_tui.core.engines.arrangement import Arrangement
from querylane_tui.core.engines.base import LONGEST_CELL, Cells, StoredTable
from querylane_tui.core.engines.duck.access import DuckInspector
from querylane_tui.core.engines.duck.places import Positions
from querylane_tui.core.engines.duck.reading import TableOpener, in_order
from querylane_tui.core.engines.duck.rows import DuckRows
from querylane_tui.core.engines.segments import VersionRows
from querylane_tui.core.local.attachments import files_of
from querylane_tui.core.local.cursor import Cursor, open_instance
from querylane_tui.core.local.values import NUMBERS, column_sql, row_json_sql, row_text_sql, text_sql
from querylane_tui.core.sql.dialect import DUCKDB
from querylane_tui.core.sql.quoting import identifier, literal
from querylane_tui.store.records import Column


class DuckBrowser:
    def __init__(self, results: Path, table: StoredTable) -> None:
        self.scratch = Path(tempfile.mkdtemp(prefix="querylane-"))
        files = [file for result in table.results for file in files_of(results / result)]
        self._instance = open_instance(self.scratch / "spill", folders=[self.scratch], files=files)
        self.cursor = Cursor(self._instance)
        self._version: VersionRows | None = None
        opener = TableOpener(self._instance, self.cursor)
        try:
            if table.version:
                self._version = opener.version(results, table)
                self._stored = f"({in_order(self._version)})"
                self.total = table.version.rows
            else:
                self._stored = opener.source(results, table)
                self.total = self.cursor.one(f"SELECT count(*) FROM {self._stored}")[0]
            self.table = self._stored
            self.columns = self.cursor.describe(f"FROM {self.table}")
        except BaseException:
            self.close()
            raise
        self.rows = self.total
        self.layout = [Column(name, str(type)) for name, type in self.columns]
        self.numeric = [type.id in NUMBERS for _, type in self.columns]
        # Columns are named by position, so that a column called `rowid` can't hide the real one.
        self._aliases = [f"c{n}" for n in range(len(self.columns))]
        self._texts = [text_sql(f"t.c{n}", type) for n, (_, type) in enumerate(self.columns)]

    def texts(self, limit: int | None = None) -> Iterator[list[Cells]]:
        return self.cursor.stream(f"SELECT {row_text_sql(self.columns)} FROM {self._first(limit)}")

    def json_rows(self, limit: int | None = None) -> Iterator[list[str]]:
        for batch in self.cursor.stream(f"SELECT {row_json_sql(self.columns)} FROM {self._first(limit)}"):
            yield [text for (text,) in batch]

    def shown(self) -> DuckRows:
        if self._version and self.table == self._stored:
            # Summing rows up needs no order, which would cost a sort of them all.
            return DuckRows(self.cursor, f"({self._version.select()})", self.columns)
        return DuckRows(self.cursor, self.table, self.columns)

    def arrange(self, arrangement: Arrangement) -> None:
        """Copies the chosen rows in their order, after which any page is as quick as the first."""
        if arrangement == Arrangement():
            self.table = self._stored
            self.rows = self.total
            self.cursor.run("DROP TABLE IF EXISTS temp.arranged")
            return
        conditions = []
        if arrangement.condition:
            conditions = [self._condition(arrangement.condition)]
        if arrangement.text:
            conditions.append(
                _contains([text_sql(column_sql(name), type) for name, type in self.columns], arrangement.text)
            )
        order = ""
        if arrangement.sort is not None:
            direction = "DESC" if arrangement.descending else "ASC"
            order = f" ORDER BY {column_sql(self.columns[arrangement.sort][0])} {direction}"
        select = f'SELECT * FROM {self._stored} AS "#" WHERE {" AND ".join(conditions) or "true"}{order}'
        (self.rows,) = self.cursor.one(f"CREATE OR REPLACE TEMP TABLE arranged AS {select}")
        self.table = "temp.arranged"

    def page(self, rows: range, columns: range, longest: int | None = LONGEST_CELL) -> list[Cells]:
        texts = self._texts[columns.start : columns.stop]
        if longest:
            texts = [f"left({text}, {longest})" for text in texts]
        in_range = f"rowid >= {self._id_at(rows.start)} AND rowid < {self._id_at(rows.stop)}"
        return self.cursor.run(f"SELECT {', '.join(texts)} FROM {self._numbered} WHERE {in_range} ORDER BY rowid")

    def condition_for(self, row: int) -> str:
        marks = ["hash({})" if "TIME ZONE" in column.type else "md5(CAST({} AS VARCHAR))" for column in self.layout]
        listed = ", ".join(mark.format(f"t.c{n}") for n, mark in enumerate(marks))
        found = self.cursor.one(f"SELECT {listed} FROM {self._numbered} WHERE rowid = {self._id_at(row)}")
        return " AND ".join(
            f"{mark.format(identifier(column.name))} IS NOT DISTINCT FROM {literal(value)}"
            for mark, column, value in zip(marks, self.layout, found, strict=True)
        )

    def find(self, text: str, after: int) -> tuple[int, int] | None:
        start = self._id_at(after + 1)
        for part in (f"rowid >= {start}", f"rowid < {start}"):
            matches = f"SELECT rowid FROM {self._numbered} WHERE {part} AND {_contains(self._texts, text)}"
            if self._is_in_segments:
                matches += " ORDER BY rowid"
            for (row,) in self.cursor.run(f"{matches} LIMIT 1"):
                if self._is_in_segments:
                    row = self._positions.position_of(row)
                [cells] = self.page(range(row, row + 1), range(len(self.columns)), None)
                return row, next((n for n, cell in enumerate(cells) if text.lower() in (cell or "").lower()), 0)
        return None

    def statistics(self) -> list[Cells]:
        found = []
        for n, (_, type) in enumerate(self.columns):
            value = f"t.c{n}"
            if self.rows <= 1_000_000:
                distinct = f"count(DISTINCT {value})"
            else:
                distinct = f"'~' || approx_count_distinct({value})"
            mean = "NULL"
            if self.numeric[n]:
                mean = f"round(avg(TRY_CAST({value} AS DOUBLE)) FILTER (isfinite({value}::DOUBLE)), 4)"
            inner = f"SELECT count(*) - count({value}) AS a, {distinct} AS b, min({value}) AS least, max({value}) AS most, {mean} AS c"
            ends = ", ".join(f"left({text_sql(f's.{end}', type)}, {LONGEST_CELL})" for end in ("least", "most"))
            found.append(
                self.cursor.one(f"SELECT a::TEXT, b::TEXT, {ends}, c::TEXT FROM ({inner} FROM {self._numbered}) AS s")
            )
        return found

    def export(
        self, target: Path, format: str | None = None, limit: int | None = None, formulas: str | None = None
    ) -> int:
        from querylane_tui.core.connectors.file_exports import save_table

        return save_table(self.cursor, self._first(limit), target, self.scratch, format, formulas)

    def interrupt(self) -> None:
        self.cursor.interrupt()

    def close(self) -> None:
        self.cursor.close()
        self._instance.close()
        shutil.rmtree(self.scratch, ignore_errors=True)

    def _first(self, limit: int | None) -> str:
        if limit is None:
            return f'{self.table} AS "#"'
        return f'{self.table} AS "#" LIMIT {limit}'

    @property
    def _numbered(self) -> str:
        """The shown rows as `t`, with a `rowid` that grows with their order."""
        if self._version and self._is_in_segments:
            aliases = ", ".join([*self._aliases, "segment", "place", "rowid"])
            return f"({self._version.select(with_places=True)}) AS t({aliases})"
        return f"{self.table} AS t({', '.join(self._aliases)})"

    @property
    def _is_in_segments(self) -> bool:
        return self._version is not None and self.table == self._stored

    @cached_property
    def _positions(self) -> Positions:
        assert self._version
        return Positions(self.cursor, self._version)

    def _id_at(self, position: int) -> int:
        if self._is_in_segments:
            return self._positions.order_at(position)
        return position

    def _condition(self, text: str) -> str:
        with closing(DuckInspector()) as inspector:
            inspector.inspect_expression(text)
        return DUCKDB.expression(text)


def _contains(texts: Sequence[str], wanted: str) -> str:
    return f"contains(lower(concat_ws(chr(31), {', '.join(texts)})), lower({literal(wanted)}))"
