"""A stored result as the Data grid sees it: sorted, filtered, and read a page at a time."""

import shutil
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from querylane_tui.core.connectors.files.writing import write_rows
from querylane_tui.core.connectors.resource_settings import format_of
from querylane_tui.core.engines.duck.browsing import Cells, StoredTable
from querylane_tui.core.engines.duck.values import NUMBERS, column_sql, text_sql
from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.access import Inspector
from querylane_tui.core.sql.compiler import Query
from querylane_tui.core.sql.parameters import accept_expression, expression_sql
from querylane_tui.core.sql.quoting import literal
from querylane_tui.core.workbench.arrangement import Arrangement
from querylane_tui.store.files import draft_of, replacing

LONGEST_CELL = 120


class Browser(StoredTable):
    def __init__(self, file: Path, table: str) -> None:
        super().__init__(file, table)
        self.total = self.rows
        self._stored = self.table
        # By position, so that a column called `rowid` can't hide the real one.
        self._aliases = f"t({', '.join(f'c{n}' for n in range(len(self.columns)))})"
        self._texts = [text_sql(f"t.c{n}", type) for n, (_, type) in enumerate(self.columns)]
        self.numeric = [type.id in NUMBERS for _, type in self.columns]

    def arrange(self, arrangement: Arrangement) -> None:
        """Copies the chosen rows in their order, after which any page is as quick as the first."""
        if arrangement == Arrangement():
            self.table, self.rows = self._stored, self.total
            self.cursor.run("DROP TABLE IF EXISTS temp.arranged")
            return
        conditions = [self._condition(arrangement.condition)] if arrangement.condition else []
        if arrangement.text:
            conditions.append(
                _contains([text_sql(column_sql(name), type) for name, type in self.columns], arrangement.text)
            )
        order = ""
        if arrangement.sort is not None:
            order = f" ORDER BY {column_sql(self.columns[arrangement.sort][0])} {'DESC' if arrangement.descending else 'ASC'}"
        select = f'SELECT * FROM {self._stored} AS "#" WHERE {" AND ".join(conditions) or "true"}{order}'
        (self.rows,) = self.cursor.one(f"CREATE OR REPLACE TEMP TABLE arranged AS {select}")
        self.table = "temp.arranged"

    def page(self, rows: range, columns: range, longest: int | None = LONGEST_CELL) -> list[Cells]:
        texts = [f"left({text}, {longest})" if longest else text for text in self._texts[columns.start : columns.stop]]
        return self.cursor.run(
            f"SELECT {', '.join(texts)} FROM {self._numbered} WHERE rowid >= {rows.start} AND rowid < {rows.stop} ORDER BY rowid"
        )

    def find(self, text: str, after: int) -> tuple[int, int] | None:
        """The row and column of the next match, going round to the top."""
        for part in (f"rowid > {after}", f"rowid <= {after}"):
            for (row,) in self.cursor.run(
                f"SELECT rowid FROM {self._numbered} WHERE {part} AND {_contains(self._texts, text)} LIMIT 1"
            ):
                [cells] = self.page(range(row, row + 1), range(len(self.columns)), None)
                return row, next((n for n, cell in enumerate(cells) if text.lower() in (cell or "").lower()), 0)
        return None

    def statistics(self) -> list[Cells]:
        """For each column: nulls, distinct values (estimated in a large result), least, greatest and mean."""
        found = []
        for n, (_, type) in enumerate(self.columns):
            value = f"t.c{n}"
            distinct = (
                f"count(DISTINCT {value})" if self.rows <= 1_000_000 else f"'~' || approx_count_distinct({value})"
            )
            mean = (
                f"round(avg(TRY_CAST({value} AS DOUBLE)) FILTER (isfinite({value}::DOUBLE)), 4)"
                if self.numeric[n]
                else "NULL"
            )
            inner = f"SELECT count(*) - count({value}) AS a, {distinct} AS b, min({value}) AS least, max({value}) AS most, {mean} AS c"
            ends = ", ".join(f"left({text_sql(f's.{end}', type)}, {LONGEST_CELL})" for end in ("least", "most"))
            found.append(
                self.cursor.one(f"SELECT a::TEXT, b::TEXT, {ends}, c::TEXT FROM ({inner} FROM {self._numbered}) AS s")
            )
        return found

    def export(self, target: Path) -> int:
        from querylane_tui.core.connectors.files.workbook_writing import Workbook

        written = self.scratch / "export" / target.name
        written.parent.mkdir(exist_ok=True)
        if format_of(target) == "xlsx":
            workbook = Workbook(written, self.scratch)
            rows, _ = workbook.add_sheet(None, self.cursor, self.table)
            workbook.close()
        else:
            rows = write_rows(self.cursor, Query(f"FROM {self.table}", (1,)), written, {})
        with replacing(draft_of(target)) as draft:
            shutil.move(written, draft)
        return rows

    @property
    def _numbered(self) -> str:
        return f"{self.table} AS {self._aliases}"

    def _condition(self, text: str) -> str:
        try:
            condition = expression_sql(accept_expression(text))
        except ValueError as error:
            raise NodeError(str(error)) from None
        with closing(Inspector()) as inspector:
            inspector.inspect(Query(f"SELECT {condition}", (1,) * (condition.count("\n") + 1)))
        return condition


def _contains(texts: Sequence[str], wanted: str) -> str:
    return f"contains(lower(concat_ws(chr(31), {', '.join(texts)})), lower({literal(wanted)}))"
