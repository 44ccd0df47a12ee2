"""Keeps a source's column types from one batch to the next, where they come from the values."""

from collections.abc import Collection, Sequence

from querylane_tui.core.connectors.casts import survives
from querylane_tui.core.engines.duck.cursor import Cursor
from querylane_tui.core.engines.duck.values import INTEGERS, column_sql, type_named
from querylane_tui.core.redaction import MASK
from querylane_tui.core.sql.quoting import identifier
from querylane_tui.store.records import Column


def with_last_types(cursor: Cursor, select: str, last: Sequence[Column], inferred: Collection[str]) -> str:
    """An `inferred` column gets its last type back if it now has only nulls, or only numbers that the type holds."""
    columns = cursor.describe(select)
    last_types = {column.name: column.type for column in last if MASK not in column.type}
    fits = {}
    for name, type in columns:
        if name not in inferred or last_types.get(name, str(type)) == str(type):
            continue
        value = column_sql(name)
        before = type_named(last_types[name])
        is_narrower = before.id in ("decimal", "double") and type.id in INTEGERS | {"decimal"}
        holds = f"coalesce({survives(value, type, before)}, false)" if is_narrower else "false"
        fits[name] = f"count(*) FILTER ({value} IS NOT NULL AND NOT {holds}) = 0"
    if not fits:
        return select
    answers = cursor.one(f'SELECT {", ".join(fits.values())} FROM ({select}) AS "#"')
    casts = [
        # Through text, since no cast leads from some types to others, even for a null.
        f"CAST(CAST({column_sql(name)} AS VARCHAR) AS {last_types[name]}) AS {identifier(name)}"
        for name, fit in zip(fits, answers, strict=True)
        if fit
    ]
    return f'SELECT * REPLACE ({", ".join(casts)}) FROM ({select}) AS "#"' if casts else select
