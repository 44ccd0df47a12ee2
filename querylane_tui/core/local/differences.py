"""The exact difference between two large tables that are mostly the same."""

from itertools import count
from typing import NamedTuple

from duckdb.sqltypes import DuckDBPyType

from querylane_tui.core.local.cursor import Cursor
from querylane_tui.core.local.values import INTEGERS, Columns, column_sql, decimal_size, kind_of
from querylane_tui.core.sql.quoting import identifier

_BUCKET_MASK = f"{2**19 - 1}::UBIGINT"
_NESTED_TYPES = {"list", "array", "struct", "map"}
_HASHED_ALIKE = r"\[\]|\{\}|-(0\.0*)?1\b"
_PLAIN_TYPES = INTEGERS | {
    "boolean",
    "decimal",
    "date",
    "time",
    "timestamp",
    "timestamp with time zone",
    "uuid",
    "blob",
}
_numbers = count()


class RowDifference(NamedTuple):
    """A changed row is one removed and one added, and repeated rows keep their count."""

    added: str
    added_rows: int
    removed: str
    removed_rows: int


def exact_values(columns: Columns) -> list[str]:
    """Returns SQL for each column, whose `hash` and `=` tell any two values apart.

    As they are, a month equals 30 days, text follows its collation, and `[]` hashes as null does.
    A number of 128 bits hashes its two halves alike, so that 0 is as -1.
    """
    values = []
    for name, type in columns:
        value = column_sql(name)
        if kind_of(type) == "double" or kind_of(type) == "float":
            values += [value, f"signbit({value})"]
        elif _is_of_128_bits(type):
            values += [value, f"CAST({value} AS DOUBLE)"]
        elif kind_of(type) in _PLAIN_TYPES:
            values.append(value)
        else:
            values.append(f"encode(CAST({value} AS VARCHAR))")
    return values


def hashes_as_another(columns: Columns) -> str:
    """Returns the condition that a row may have a value whose plain `hash` is another's: an empty list, or a wide -1."""
    doubtful = (column_sql(name) for name, type in columns if _is_of_128_bits(type) or type.id in _NESTED_TYPES)
    return " OR ".join(f"regexp_matches(CAST({value} AS VARCHAR), '{_HASHED_ALIKE}')" for value in doubtful) or "false"


def _is_of_128_bits(type: DuckDBPyType) -> bool:
    return kind_of(type) in ("hugeint", "uhugeint") or (decimal_size(type) or (0, 0))[0] > 18


def row_hash(columns: Columns) -> str:
    """It is hashed twice, since sums of hashes that only combine their columns' could cancel out."""
    return f"hash(hash({', '.join(exact_values(columns))}))"


def difference_between(cursor: Cursor, new: str, old: str) -> RowDifference | None:
    """Returns None if the tables have other columns. Raises NodeError or Cancelled."""
    columns = cursor.describe(f"FROM {new}")
    if columns != cursor.describe(f"FROM {old}"):
        return None
    hashed = row_hash(columns)
    sides = [(new, 1), (old, -1)]
    hashes = " UNION ALL ".join(f'SELECT {hashed} AS hash, {sign} AS sign FROM {rows} AS "#"' for rows, sign in sides)
    balance = "sum(sign * CAST(hash >> 1 AS BIGINT))"
    (are_as_many,) = cursor.one(f"SELECT (SELECT count(*) FROM {new}) = (SELECT count(*) FROM {old})")
    if are_as_many and not cursor.one(f"SELECT {balance} FROM ({hashes})")[0]:
        nothing, _ = _stage(cursor, f"FROM {new} LIMIT 0")
        return RowDifference(nothing, 0, nothing, 0)
    # Sums of hashes find the few buckets of rows that differ, without either table having to fit in memory.
    buckets, _ = _stage(
        cursor, f"SELECT hash & {_BUCKET_MASK} AS bucket FROM ({hashes}) GROUP BY bucket HAVING {balance} <> 0"
    )
    candidates, _ = _stage(
        cursor,
        " UNION ALL ".join(
            f'SELECT "#".*, {sign} AS "#sign" FROM {rows} AS "#" WHERE ({hashed} & {_BUCKET_MASK}) IN (FROM {buckets})'
            for rows, sign in sides
        ),
    )
    firsts = ", ".join(f"any_value({column_sql(name)}) AS {identifier(name)}" for name, _ in columns)
    tally, _ = _stage(
        cursor,
        f'SELECT {firsts}, CAST(sum("#sign") AS BIGINT) AS "#copies" FROM {candidates} AS "#"'
        f' GROUP BY {", ".join(exact_values(columns))} HAVING sum("#sign") <> 0',
    )
    added, removed = (
        _stage(cursor, f'SELECT "#".* EXCLUDE ("#copies") FROM {tally} AS "#", unnest(range({sign} * "#"."#copies"))')
        for sign in (1, -1)
    )
    return RowDifference(*added, *removed)


def _stage(cursor: Cursor, select: str) -> tuple[str, int]:
    table = f'temp."#difference{next(_numbers)}"'
    (rows,) = cursor.one(f"CREATE TEMP TABLE {table} AS {select}")
    return table, rows
