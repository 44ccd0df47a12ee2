"""Keeps a source's column types from one batch to the next, where they come from the values."""

from collections.abc import Collection, Sequence

from querylane_tui.core.local.casts import survives
from querylane_tui.core.local.cursor import Cursor
from querylane_tui.core.local.values import INTEGERS, column_sql, type_named
from querylane_tui.core.redaction import MASK
from querylane_tui.core.sql.quoting import identifier
from querylane_tui.store.records import Column


def with_last_types(cursor: Cursor, select: str, last: Sequence[Column], inferred: Collection[str]) -> str:
    """Gives an `inferred` column its last type back, if it now has only nulls, or only numbers which that type holds."""
    columns = cursor.describe(select)
    last_types = {column.name: column.type for column in last if MASK not in column.type}
    fits = {}
    for name, type in columns:
        if name not in inferred or last_types.get(name, str(type)) == str(type):
            continue
        value = column_sql(name)
        before = type_named(last_types[name])
        is_narrower = before.id in ("decimal", "double") and type.id in INTEGERS | {"decimal"}
        holds = "false"
        if is_narrower:
            holds = f"coalesce({survives(value, type, before)}, false)"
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
    if casts:
        return f'SELECT * REPLACE ({", ".join(casts)}) FROM ({select}) AS "#"'
    return select
