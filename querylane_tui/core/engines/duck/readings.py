"""What a run's record takes from a table."""

from typing import Any

from duckdb.sqltypes import DuckDBPyType

from querylane_tui.core.engines.base import SAMPLE_ROWS
from querylane_tui.core.engines.duck.cursor import Cursor
from querylane_tui.core.engines.duck.rows import DOCUMENT
from querylane_tui.core.engines.duck.values import (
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
from querylane_tui.core.sql.quoting import literal
from querylane_tui.store.records import Row, from_json


def samples_of(cursor: Cursor, table: str) -> list[Row]:
    columns = cursor.describe(f"FROM {table}")
    row = json_sql(column_sql(DOCUMENT), columns[0][1]) if columns[0][0] == DOCUMENT else row_json_sql(columns)
    return [
        from_json(text, Row) for (text,) in cursor.run(f'SELECT {row} FROM (FROM {table} LIMIT {SAMPLE_ROWS}) AS "#"')
    ]


def greatest_of(
    cursor: Cursor, table: str, name: str, type: DuckDBPyType, above: Any, among: str = "true"
) -> tuple[str, str] | None:
    """As `Session.greatest`."""
    others = {"date": "date", "varchar": "text"}
    kind = (
        "number" if type.id in NUMBERS else "moment" if type.id.startswith("timestamp") else others.get(kind_of(type))
    )
    if kind is None:
        raise NodeError(f"A watermark is a number, a date, a time or text, and {name} is {type}.")
    value = column_sql(name)
    # Nothing could follow infinity.
    finite = is_finite_sql(value, type) if kind in ("date", "moment") or type.id in FLOATS else "true"
    rows = f'{table} AS "#" WHERE {finite} AND {among} AND {value} > {literal(above)}'
    (text,) = cursor.one(f"SELECT {text_sql('top', type)} FROM (SELECT max({value}) AS top FROM {rows})")
    return None if text is None else (kind, text)
