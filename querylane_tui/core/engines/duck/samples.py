"""What a run's record takes from a table: sample rows, and a watermark's greatest value."""

from duckdb.sqltypes import DuckDBPyType

from querylane_tui.core.engines.duck.rows import DOCUMENT
from querylane_tui.core.engines.rows import SAMPLE_ROWS
from querylane_tui.core.local.cursor import Cursor
from querylane_tui.core.local.values import (
    FLOATS,
    NUMBERS,
    column_sql,
    is_finite_sql,
    json_sql,
    kind_of,
    row_json_sql,
    text_sql,
)
from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.quoting import Scalar, identifier, literal
from querylane_tui.store.records import Row, from_json


def samples_of(cursor: Cursor, table: str) -> list[Row]:
    columns = cursor.describe(f"FROM {table}")
    if columns[0][0] == DOCUMENT:
        row = json_sql(column_sql(DOCUMENT), columns[0][1])
    else:
        row = row_json_sql(columns)
    cells = [
        f"{_start_of(column_sql(name))} AS {identifier(name)}" if kind_of(type) == "varchar" else column_sql(name)
        for name, type in columns
    ]
    first_rows = f'SELECT {", ".join(cells)} FROM {table} AS "#" LIMIT {SAMPLE_ROWS}'
    return [from_json(text, Row) for (text,) in cursor.run(f'SELECT {row} FROM ({first_rows}) AS "#"')]


def _start_of(text: str) -> str:
    """Keeps far more than history does, which cuts a value only after its secrets are masked."""
    return f"left({text}, 100_000)"


def greatest_of(
    cursor: Cursor, table: str, name: str, type: DuckDBPyType, above: Scalar, among: str = "true"
) -> tuple[str, str] | None:
    """Does the work of `Session.greatest` on a DuckDB table."""
    if type.id in NUMBERS:
        kind = "number"
    elif type.id.startswith("timestamp"):
        kind = "moment"
    elif type.id == "date":
        kind = "date"
    elif kind_of(type) == "varchar":
        kind = "text"
    else:
        raise NodeError(f"A watermark is a number, a date, a time or text, and {name} is {type}.")
    value = column_sql(name)
    # Nothing could follow infinity.
    finite = "true"
    if kind in ("date", "moment") or type.id in FLOATS:
        finite = is_finite_sql(value, type)
    rows = f'{table} AS "#" WHERE {finite} AND {among} AND {value} > {literal(above)}'
    (text,) = cursor.one(f"SELECT {text_sql('top', type)} FROM (SELECT max({value}) AS top FROM {rows})")
    if text is None:
        return None
    return kind, text
