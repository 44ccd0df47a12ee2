"""The wider types that a kept column can take, to hold values that don't fit its own."""

from collections.abc import Callable, Iterator

import duckdb
from duckdb.sqltypes import DuckDBPyType

from querylane_tui.core.local.values import (
    FLOATS,
    INTEGERS,
    LISTS,
    NUMBERS,
    decimal_size,
    kind_of,
    member_sql,
    members,
    type_named,
)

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


def retyped_where_empty(
    value: str, kept: DuckDBPyType, new: DuckDBPyType, holds_for_any: Callable[[str], bool], depth: int = 0
) -> DuckDBPyType:
    """Gives the new type to the parts that are text only because they have had nothing but nulls and empty lists.

    `holds_for_any` says whether some row meets a condition on `value`.
    """
    if kept == new:
        return kept
    if kept.id in LISTS and new.id in LISTS:
        item = f"item{depth}"

        def holds_for_any_item(condition: str) -> bool:
            return holds_for_any(f"len(list_filter({value}, lambda {item}: {condition})) > 0")

        inner = retyped_where_empty(item, members(kept)[0][1], members(new)[0][1], holds_for_any_item, depth + 1)
        return duckdb.list_type(inner) if kept.id == "list" else kept
    if kept.id == new.id == "struct":
        others = {name.lower(): type for name, type in members(new)}
        fields = {
            name: retyped_where_empty(
                member_sql(value, kept, n), type, others.get(name.lower(), type), holds_for_any, depth
            )
            for n, (name, type) in enumerate(members(kept))
        }
        return duckdb.struct_type(fields)
    return new if kind_of(kept) in ("varchar", "json") and not holds_for_any(f"{value} IS NOT NULL") else kept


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
