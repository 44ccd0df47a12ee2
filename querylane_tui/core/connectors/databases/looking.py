"""Looks at what a table has, for a write that the ledger alone can't vouch for."""

from collections.abc import Sequence

from duckdb.sqltypes import DuckDBPyType

from querylane_tui.core.connectors.databases.driver import Driver, Load, TableName, TargetColumn
from querylane_tui.core.connectors.journal import Difference
from querylane_tui.core.local.cursor import Cursor
from querylane_tui.core.local.values import INTEGERS, NUMBERS, kind_of
from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.quoting import Scalar, identifier

MISSING_ROWS = 'temp."#missing"'
_UNFILLED_ROWS = 'temp."#unfilled"'
_OTHER_ROWS = 'temp."#others"'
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
    columns = dict(zip(names, load.columns, strict=True))
    theirs = ", ".join(
        f"TRY_CAST({identifier(target.name)} AS {type}) AS {name}" for name, (_, type, target) in columns.items()
    )
    ours = ", ".join(f"{_as_the_table_has_it(*column)} AS {name}" for name, column in columns.items())
    failures: tuple[type[Exception], ...] = (NodeError, *driver.errors)
    try:
        with driver.trying():
            fetched = driver.fetch_table(table, cursor, load.file.with_name(f"{load.file.name}-present")).select
        offered_rows, present_rows = f'SELECT {ours} FROM {rows} AS "#"', f"SELECT {theirs} FROM ({fetched})"
        lacking = _store(cursor, MISSING_ROWS, f"{offered_rows} EXCEPT ALL {present_rows}")
        missing = lacking
        by_target = {target.name.lower(): name for name, (_, _, target) in columns.items()}
        in_order = [by_target[name.lower()] for name, _ in cursor.describe(fetched) if name.lower() in by_target]
        if lacking and len(in_order) > 1:
            missing = _match_unfilled_rows(cursor, f"{present_rows} EXCEPT ALL {offered_rows}", in_order, lacking)
    except failures:
        cursor.check_cancelled()
        return None
    offered, present = cursor.one(f"SELECT (SELECT count(*) FROM {rows}), (SELECT count(*) FROM ({fetched}))")
    return Difference(missing, others=present - (offered - missing), unfilled=lacking - missing)


def _match_unfilled_rows(cursor: Cursor, others: str, columns: Sequence[str], missing: int) -> int:
    """Takes those rows out of MISSING_ROWS that the table has from before it gained columns. Returns how many are left.

    `others` is a query of the table's rows that have no exact copy, and `columns` are in the table's order.
    """
    for width in reversed(range(1, len(columns))):
        if not (missing and _store(cursor, _UNFILLED_ROWS, f"FROM ({others}) WHERE {columns[width]} IS NULL")):
            break
        _store(cursor, _OTHER_ROWS, _without(_UNFILLED_ROWS, MISSING_ROWS, columns[:width]))
        missing = _store(cursor, MISSING_ROWS, _without(MISSING_ROWS, _UNFILLED_ROWS, columns[:width]))
        others = f"FROM {_OTHER_ROWS}"
    return missing


def _without(rows: str, others: str, columns: Sequence[str]) -> str:
    """Returns a query of the rows, less one for each of the others that is the same in these columns."""
    listed = ", ".join(columns)
    numbered = f'SELECT *, row_number() OVER (PARTITION BY {listed}) AS "#copy" FROM'
    same = " AND ".join(f"a.{name} IS NOT DISTINCT FROM b.{name}" for name in (*columns, '"#copy"'))
    return f'SELECT * EXCLUDE ("#copy") FROM ({numbered} {rows}) AS a ANTI JOIN ({numbered} {others}) AS b ON {same}'


def _store(cursor: Cursor, table: str, select: str) -> int:
    return int(cursor.one(f"CREATE OR REPLACE TEMP TABLE {table} AS {select}")[0])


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
