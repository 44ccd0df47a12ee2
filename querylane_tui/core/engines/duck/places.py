"""The places of rows in DuckDB's stored tables. A finished file never changes, so its row ids don't either."""

from querylane_tui.core.engines.base import Numbered
from querylane_tui.core.engines.segments import PLACE, PLACE_BITS, VersionRows
from querylane_tui.core.local.cursor import Cursor
from querylane_tui.core.sql.quoting import identifier


def numbered(cursor: Cursor, table: str) -> Numbered:
    names = [name for name, _ in cursor.describe(f"FROM {table}")]
    (rows,) = cursor.one(f"SELECT count(*) FROM {table}")
    # Columns are named by position, so that a column called `rowid` can't hide the real one.
    aliases = [f"c{n}" for n in range(len(names))]
    picked = [f"{alias} AS {identifier(name)}" for alias, name in zip(aliases, names, strict=True)]
    source = f"(SELECT {', '.join(picked)}, rowid AS {identifier(PLACE)} FROM {table} AS t({', '.join(aliases)}))"
    return Numbered(source, names, rows)


class Positions:
    """Translates between a row's position in a version and its ORDER value, without reading the version's rows."""

    def __init__(self, cursor: Cursor, rows: VersionRows) -> None:
        self._cursor = cursor
        self._segments = rows.version.segments
        removals = rows.removals or "(SELECT 0 AS segment, 0 AS place WHERE false)"
        cursor.run(
            "CREATE TEMP TABLE removed AS SELECT segment, place,"
            " place - row_number() OVER (PARTITION BY segment ORDER BY place) + 1 AS live_before"
            f" FROM {removals}"
        )

    def order_at(self, position: int) -> int:
        """Returns the ORDER value of the row at this position, or one past every row's if there is no such row."""
        for index, segment in enumerate(self._segments):
            if position < segment.live_rows:
                passed = self._count(segment.number, f"live_before <= {position}")
                return (index << PLACE_BITS) + position + passed
            position -= segment.live_rows
        return len(self._segments) << PLACE_BITS

    def position_of(self, order: int) -> int:
        index, place = divmod(order, 1 << PLACE_BITS)
        earlier = sum(segment.live_rows for segment in self._segments[:index])
        return earlier + place - self._count(self._segments[index].number, f"place < {place}")

    def _count(self, segment: int, condition: str) -> int:
        return int(self._cursor.one(f"SELECT count(*) FROM temp.removed WHERE segment = {segment} AND {condition}")[0])
