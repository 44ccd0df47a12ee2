"""The wider types that a kept column can take, to hold values that don't fit its own."""

from collections.abc import Iterator

import duckdb
from duckdb.sqltypes import DuckDBPyType

from querylane_tui.core.local.values import FLOATS, INTEGERS, LISTS, NUMBERS, decimal_size, members, type_named

_MOST_DIGITS = 38
_TIMES = ("date", "timestamp_s", "timestamp_ms", "timestamp", "timestamp_ns")


def wider_types(kept: DuckDBPyType, new: DuckDBPyType) -> Iterator[DuckDBPyType]:
    """Yields the kept type and then wider ones, the narrowest first. Only the values can say which of them will do."""
    yield kept
    if kept.id in LISTS | {"struct"}:
        yield _nested(kept, new, widens=False)
        yield _nested(kept, new, widens=True)
    else:
        yield from _wider_leaves(kept, new)


def _nested(kept: DuckDBPyType, new: DuckDBPyType, *, widens: bool) -> DuckDBPyType:
    """Returns the kept type with the new one's struct fields added, and with `widens` its leaves wider too."""
    if kept.id in LISTS and new.id in LISTS:
        return duckdb.list_type(_nested(members(kept)[0][1], members(new)[0][1], widens=widens))
    if kept.id == new.id == "struct":
        added = {name.lower(): (name, type) for name, type in members(new)}
        fields = {}
        for name, type in members(kept):
            _, new_type = added.pop(name.lower(), (name, type))
            fields[name] = _nested(type, new_type, widens=widens)
        return duckdb.struct_type(fields | dict(added.values()))
    if widens and kept != new:
        return next(_wider_leaves(kept, new), kept)
    return kept


def _wider_leaves(kept: DuckDBPyType, new: DuckDBPyType) -> Iterator[DuckDBPyType]:
    if kept.id in INTEGERS and new.id in INTEGERS:
        yield type_named("BIGINT")
        yield type_named("HUGEINT")
    elif kept.id in NUMBERS and new.id in NUMBERS:
        if not {kept.id, new.id} & FLOATS:
            places = max((decimal_size(each) or (0, 0))[1] for each in (kept, new))
            # Readers use the same two sizes. Up to 18 digits, a decimal is as quick as an integer.
            yield from (type_named(f"DECIMAL({digits}, {places})") for digits in (18, _MOST_DIGITS) if digits > places)
        yield type_named("DOUBLE")
    elif kept.id in _TIMES and new.id in _TIMES:
        yield max(kept, new, key=lambda type: _TIMES.index(type.id))
    elif kept.id == "enum" and new.id == "enum":
        yield new
