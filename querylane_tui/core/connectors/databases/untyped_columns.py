"""A column that is made for only nulls or empty lists is text, and gets the type of its first values."""

from collections.abc import Collection, Mapping

from duckdb.sqltypes import DuckDBPyType

from querylane_tui.core.connectors.databases.driver import Driver, TableName
from querylane_tui.core.local.cursor import Cursor
from querylane_tui.core.local.values import LISTS, column_sql
from querylane_tui.core.problems import NodeError

Types = Mapping[str, DuckDBPyType]
_TEXT = "VARCHAR"
_LIST_OF_TEXT = "VARCHAR[]"


def without_values(cursor: Cursor, rows: str, types: Types, names: Collection[str]) -> list[str]:
    """Returns those of the named columns that are text only for the lack of a better type."""
    values = {}
    for name, type in types.items():
        if name in names and str(type) == _TEXT:
            values[name] = f"count({column_sql(name)})"
        elif name in names and str(type) == _LIST_OF_TEXT:
            values[name] = f"max(len({column_sql(name)}))"
    if not values:
        return []
    counts = cursor.one(f'SELECT {", ".join(values.values())} FROM {rows} AS "#"')
    return [name for name, count in zip(values, counts, strict=True) if not count]


def typed_at_last(driver: Driver, table: TableName, types: Types) -> dict[str, DuckDBPyType]:
    """Returns those of a table's untyped columns that are still text there, and whose rows now have another type."""
    typed = {name: type for name, type in types.items() if str(type) != _TEXT}
    found = {}
    for target in driver.target_columns(table) if typed else ():
        type = typed.get(target.name)
        if type is None:
            continue
        declared = target.declared.lower()
        is_another_list = type.id in LISTS and str(type) != _LIST_OF_TEXT
        is_text = declared in ("text", "longtext", "varchar") and driver.type_for(type, 0).lower() != declared
        if is_text or (is_another_list and declared in ("text[]", "varchar[]")):
            found[target.name] = type
    return found


def give_them_their_types(driver: Driver, table: TableName, types: Types) -> list[str]:
    """As text, `31/12/2026` and `1.234,50` would be stored in a spelling that no delivery had. Returns notes."""
    notes = []
    for name, type in types.items():
        try:
            is_retyped = driver.retype_if_empty(table, name, type)
        except driver.errors as error:
            raise NodeError(
                f"The column {name} of {table} is text only because it had no values, and can't become"
                f" {driver.type_for(type, 0)}: {error}. Change its type there, or keep it text with `types`."
            ) from error
        if is_retyped:
            notes.append(f"The column {name} of {table} had no values, and now has the type of its first ones.")
    return notes
