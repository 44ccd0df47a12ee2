"""Reads a version of a kept table, in SQL that every engine runs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from querylane_tui.core.engines.base import Numbered, StoredTable
from querylane_tui.core.problems import EngineLost, NodeError
from querylane_tui.core.sql.dialect import Dialect
from querylane_tui.store.records import Segment, result_beside

PLACE = "#place"
"""The column that tells the rows of one stored table apart, and grows with their order."""
SEGMENT = "#segment"
"""The column that has the number of a row's segment."""
ORDER = "#order"
"""The column that orders the rows of a whole version: its segment's position, and then PLACE_BITS for its place."""
PLACE_BITS = 53


class Matching(NamedTuple):
    """Narrows a version's rows, called `t`, to those for which some row of `source`, called `n`, meets a condition."""

    source: str
    condition: str


class VersionRows:
    """Opens a version's segments, and writes queries of its rows. Raises NodeError if one is lost or damaged."""

    def __init__(self, table: StoredTable, numbered: Callable[[StoredTable], Numbered], dialect: Dialect) -> None:
        assert table.version
        self.version = table.version
        self._dialect = dialect
        if not self.version.segments:
            raise NodeError("That version of the table is no longer kept.")

        def open_segment(segment: Segment) -> Numbered:
            with _naming_restore(segment):
                opened = numbered(StoredTable(result_beside(table.result, segment.file), segment.table))
                if segment.rows and opened.rows != segment.rows:
                    raise NodeError(f"It has {opened.rows:,} of its {segment.rows:,} rows.")
                return opened

        self._opened = {segment: open_segment(segment) for segment in self.version.segments}
        self.removals = None
        """The FROM source of the removed rows, which has the columns `segment` and `place`."""
        if self.version.removals:
            self.removals = open_segment(self.version.removals).source
        self.columns = self._opened[self.version.segments[-1]].columns

    def select(
        self,
        *,
        columns: Sequence[str] | None = None,
        segments: Sequence[Segment] | None = None,
        matching: Matching | None = None,
        with_places: bool = False,
    ) -> str:
        """Returns a query of the rows, in no set order. `with_places` adds the columns SEGMENT, PLACE and ORDER."""
        quote = self._dialect.identifier
        every = self.version.segments
        listed = [f"t.{quote(name)}" for name in columns or self.columns]

        def rows_of(segment: Segment) -> str:
            picked = list(listed)
            if with_places:
                start = every.index(segment) << PLACE_BITS
                picked.append(f"{segment.number} AS {quote(SEGMENT)}")
                picked.append(f"t.{quote(PLACE)}")
                picked.append(f"t.{quote(PLACE)} + {start} AS {quote(ORDER)}")
            return f"SELECT {', '.join(picked)} FROM {self._with_all_columns(segment)} AS t"

        chosen = [segment for segment in (every if segments is None else segments) if segment.rows != 0]
        selects = [rows_of(segment) + self._joins(segment, matching) for segment in chosen]
        if every[-1] not in chosen:
            # The last segment gives a type to the columns that the others lack.
            selects.append(f"{rows_of(every[-1])} WHERE false")
        return " UNION ALL ".join(selects)

    def _with_all_columns(self, segment: Segment) -> str:
        quote = self._dialect.identifier
        opened = self._opened[segment]
        own = {name.lower(): quote(name) for name in opened.columns}
        values = [f"{own.get(name.lower(), 'NULL')} AS {quote(name)}" for name in self.columns]
        return f"(SELECT {', '.join(values)}, {quote(PLACE)} FROM {opened.source} AS s)"

    def _joins(self, segment: Segment, matching: Matching | None) -> str:
        dialect = self._dialect
        joins = ""
        if matching:
            joins += f" {dialect.semi_join} {matching.source} AS n ON {matching.condition}"
        if segment.removed:
            removed = f"(SELECT place FROM {self.removals} AS r WHERE segment = {segment.number})"
            joins += f" {dialect.anti_join} {removed} AS r ON r.place = t.{dialect.identifier(PLACE)}"
        return joins


@contextmanager
def _naming_restore(segment: Segment) -> Iterator[None]:
    try:
        yield
    except EngineLost:
        raise
    except NodeError as error:
        cause = error.__cause__ if isinstance(error.__cause__, NodeError) else error
        raise NodeError(
            f"A part of a kept table, {segment.file}, is lost or damaged."
            f" `querylane-tui restore FILE` puts it back from a backup. {cause}"
        ) from error
