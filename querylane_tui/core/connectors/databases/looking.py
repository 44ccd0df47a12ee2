"""Looks at what a table has, for a write that the ledger alone can't vouch for."""

from collections.abc import Sequence

from duckdb.sqltypes import DuckDBPyType

from querylane_tui.core.connectors.databases.driver import Driver, Load, TableName, TargetColumn
from querylane_tui.core.connectors.journal import Difference
from querylane_tui.core.local.values import INTEGERS, NUMBERS, kind_of
from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.quoting import Scalar, identifier

MISSING_ROWS = 'temp."#missing"'
_COMPARED_ROWS = 32
_COMPARED_COLUMNS = 12


def is_empty(driver: Driver, table: TableName) -> bool:
    return not finds(driver, f"SELECT 1 FROM {driver.quote_table(table)} LIMIT 1", [])


def count_rows(driver: Driver, table: TableName) -> int:
    return int(driver.ask(f"SELECT count(*) FROM {driver.quote_table(table)}")[0][0])


def compare(driver: Driver, table: TableName, load: Load, rows: str) -> Difference | None:
    """Fetches the table, and leaves those of `rows` that it lacks in MISSING_ROWS. Returns None if it can't be read."""
    cursor = load.cursor
    names = [identifier(name) for name, _ in cursor.describe(f"FROM {rows}")]
    theirs = ", ".join(f"TRY_CAST({identifier(target.name)} AS {type})" for _, type, target in load.columns)
    ours = ", ".join(
        f"{_as_the_table_has_it(*column)} AS {name}" for column, name in zip(load.columns, names, strict=True)
    )
    failures: tuple[type[Exception], ...] = (NodeError, *driver.errors)
    try:
        with driver.trying():
            fetched = driver.fetch_table(table, cursor, load.file.with_name(f"{load.file.name}-present")).select
        cursor.run(
            f'CREATE OR REPLACE TEMP TABLE {MISSING_ROWS} AS SELECT {ours} FROM {rows} AS "#"'
            f" EXCEPT ALL SELECT {theirs} FROM ({fetched})"
        )
    except failures:
        cursor.check_cancelled()
        return None
    counts = ", ".join(f"(SELECT count(*) FROM {each})" for each in (MISSING_ROWS, rows, f"({fetched})"))
    missing, offered, present = cursor.one(f"SELECT {counts}")
    return Difference(missing, others=present - (offered - missing))


def _as_the_table_has_it(value: str, type: DuckDBPyType, target: TargetColumn) -> str:
    """Text that goes into a column of times or numbers comes back in another spelling."""
    stored = target.duckdb_type
    if (
        kind_of(type) == "varchar"
        and stored
        and (stored.id in NUMBERS or stored.id.startswith(("date", "time", "bool")))
    ):
        return f"coalesce(CAST(TRY_CAST({value} AS {stored}) AS VARCHAR), {value})"
    return value


def has_some_of(driver: Driver, table: TableName, load: Load) -> bool:
    """Whether the table may have some of the rows already.

    It compares whole numbers and text only, since a time may be the time of the load. Without any such column, the
    answer is yes.
    """
    compared = [
        (value, driver.beside_parameters(driver.quote(target.name)))
        for value, type, target in load.columns
        if (type.id in INTEGERS and target.duckdb_type is not None and target.duckdb_type.id in INTEGERS)
        or (kind_of(type) == "varchar" and driver.is_text(target) and "json" not in target.declared.lower())
    ][:_COMPARED_COLUMNS]
    if not compared:
        return True
    select = f"SELECT {', '.join(value for value, _ in compared)} FROM {load.source}"
    rows = load.cursor.run(f"({select} LIMIT {_COMPARED_ROWS}) UNION ALL ({select} USING SAMPLE {_COMPARED_ROWS})")
    alternatives = []
    for row in rows:
        tests = (
            f"{name} IS NULL" if value is None else f"{name} = {driver.placeholder}"
            for value, (_, name) in zip(row, compared, strict=True)
        )
        alternatives.append(f"({' AND '.join(tests)})")
    query = (
        f"SELECT 1 FROM {driver.beside_parameters(driver.quote_table(table))} WHERE {' OR '.join(alternatives)} LIMIT 1"
    )
    return finds(driver, query, [value for row in rows for value in row if value is not None])


def finds(driver: Driver, query: str, parameters: Sequence[Scalar]) -> bool:
    """Whether the query has a row.

    A table that this user may not read could hold anything, so an error counts as yes.
    """
    try:
        with driver.trying():
            return bool(driver.ask(query, parameters))
    except driver.errors:
        return True
