"""A kept table while a run changes it. Stored rows never change: the run adds segments, and lists the rows that go."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

from msgspec.structs import replace

from querylane_tui.core.engines.base import Session, StoredTable
from querylane_tui.core.engines.rows import Rows
from querylane_tui.core.engines.segments import ORDER, PLACE, SEGMENT, VersionRows
from querylane_tui.core.run.kept.merging import to_merge
from querylane_tui.core.sql.dialect import Dialect
from querylane_tui.store.records import Output, Segment, Version


class DraftTable:
    """Its methods raise NodeError or Cancelled."""

    def __init__(self, session: Session, dialect: Dialect, result: str, output: str, base: Version | None) -> None:
        self.session = session
        self.dialect = dialect
        self.segments = list(base.segments if base else ())
        self.added_columns = base.added_columns if base else ()
        self._removals = base.removals if base else None
        self._result = result
        self._output = output
        self._names = count()
        self._numbers = count(1 + max((segment.number for segment in self.segments), default=0))

    @property
    def version(self) -> Version:
        """The table as it is now. It must have a segment."""
        segments = (*(segment for segment in self.segments[:-1] if segment.live_rows), self.segments[-1])
        has_removals = any(segment.removed for segment in segments)
        return Version(self._output, segments, self._removals if has_removals else None, (), self.added_columns)

    @property
    def stored(self) -> StoredTable:
        return StoredTable(self._result, self._output, self.version)

    def queries(self) -> VersionRows:
        return VersionRows(self.stored, self.session.numbered, self.dialect)

    def own(self, name: str) -> StoredTable:
        """Returns a table of the run's own result."""
        return StoredTable(self._result, name)

    def rows(self) -> Rows:
        name = self.new_name()
        self.session.bind(name, self.stored)
        return self.session.rows(name, None)

    def new_name(self) -> str:
        return f"#kept:{next(self._names)}"

    def stage(self, select: str) -> tuple[str, int]:
        """Holds a query's rows for now. Returns their FROM source, and their number."""
        name = self.new_name()
        rows = self.session.stage(name, select)
        return self.session.source(name), rows

    def ask(self, select: str) -> list[tuple[Any, ...]]:
        return self.rows().ask(select)

    def add(self, select: str, name: str | None = None) -> Output:
        """Adds a query's rows as the last segment, whose columns are then the table's."""
        segment, output = self._store(select, name)
        self.segments.append(segment)
        return output

    def add_no_rows(self, name: str | None = None) -> Output:
        return self.add(f"SELECT * FROM ({self.queries().select(segments=self.segments[-1:])}) AS t WHERE false", name)

    def remove(self, select: str) -> int:
        """Removes the rows whose SEGMENT and PLACE the query gives. Returns their number."""
        quote = self.dialect.identifier
        source, rows = self.stage(f"SELECT {quote(SEGMENT)} AS segment, {quote(PLACE)} AS place FROM ({select}) AS t")
        if not rows:
            return 0
        every = f"SELECT segment, place FROM {source} AS t"
        earlier = self.queries().removals
        if earlier:
            numbers = ", ".join(str(segment.number) for segment in self.version.segments if segment.removed)
            every += f" UNION ALL SELECT segment, place FROM {earlier} AS r WHERE segment IN ({numbers})"
        # In order, the list compresses well and a reader skips what other segments have lost.
        self._removals, _ = self._store(f"SELECT * FROM ({every}) AS u ORDER BY segment, place")
        counts: dict[int, int] = dict(self.ask(f"SELECT segment, count(*) FROM {source} AS t GROUP BY segment"))
        self.segments = [replace(each, removed=each.removed + counts.get(each.number, 0)) for each in self.segments]
        return rows

    def live_rows_of(self, segments: Sequence[Segment], casts: Mapping[str, str] | None = None) -> str:
        """Returns a query of the rows that these segments have left, in their order."""
        quote = self.dialect.identifier
        queries = self.queries()
        values = [f"{(casts or {}).get(name, quote(name))} AS {quote(name)}" for name in queries.columns]
        numbers = {segment.number for segment in segments}
        chosen = [segment for segment in self.version.segments if segment.number in numbers]
        rows = queries.select(segments=chosen, with_places=True)
        return f"SELECT {', '.join(values)} FROM ({rows}) AS {quote('#')} ORDER BY {quote(ORDER)}"

    def rewrite(self, segments: Sequence[Segment], casts: Mapping[str, str] | None = None) -> None:
        """Puts one new segment in the place of these neighbours. With `casts`, they must be all the segments."""
        merged, _ = self._store(self.live_rows_of(segments, casts))
        self.segments = list(self.version.segments)
        start = self.segments.index(segments[0])
        self.segments[start : start + len(segments)] = [merged]

    def compact(self) -> None:
        self.segments = list(self.version.segments)
        merged = to_merge(self.segments)
        if merged:
            self.rewrite(merged)

    def _store(self, select: str, name: str | None = None) -> tuple[Segment, Output]:
        name = name or self.new_name()
        output = self.session.store(name, select)
        return Segment(self._result.rpartition("/")[2], name, output.rows, next(self._numbers)), output
