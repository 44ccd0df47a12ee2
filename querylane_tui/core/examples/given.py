"""Turns an example's sparse rows into a table."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from difflib import get_close_matches
from typing import Any

import duckdb

from querylane_tui.core.engines.rows import Rows
from querylane_tui.core.examples.values import Row, comparable, fetch, shown, typed_row, types_of
from querylane_tui.core.local.objects import Misfit, Shape, json_of
from querylane_tui.core.local.values import type_named
from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.quoting import identifier, literal
from querylane_tui.core.sql.scanner import Token
from querylane_tui.core.sql.structure import unquoted
from querylane_tui.store.records import Column, to_json

NULL_TYPE = '"NULL"'
_NEARLY_THE_SAME = 0.8
_MISSING = re.compile(
    r'Referenced column "(.+?)" (?:was )?not found'
    r'|"[^"]+" does not have a column named "(.+?)"'
    r'|Column "(.+?)" (?:does not exist on \w+ side|in \w+ list not found)'
)
Added = Mapping[str, Sequence[str]]
"""For each table, the columns that a query needs, and that no row has."""


@dataclass(frozen=True)
class GivenTable:
    rows: Sequence[Row]
    columns: list[Column]
    declared: Collection[str]
    document: str
    """The rows as JSON."""

    def select(self, added: Sequence[str] = ()) -> str:
        nulls = [f"NULL AS {identifier(name)}" for name in added]
        if not self.columns:
            return f"SELECT {', '.join(nulls or ['NULL AS value'])} FROM range({len(self.rows)})"
        # JSON's own values come as text, which keeps their numbers from being read as ours are.
        types = {name: "VARCHAR" if type == "JSON" else type for name, type in self._types.items()}
        values = [f"CAST(r.{identifier(name)} AS {type}) AS {identifier(name)}" for name, type in self._types.items()]
        parsed = f"from_json({literal(self.document)}, {literal(json.dumps([types]))})"
        return f"SELECT {', '.join([*values, *nulls])} FROM (SELECT unnest({parsed}) AS r)"

    def refuse_changes(self, stored: Rows) -> None:
        """Raises NodeError for a value that its declared type doesn't hold."""
        types = {name: type for name, type in types_of(stored).items() if name in self.declared and str(type) != "JSON"}
        for row, got in zip(self.rows, fetch(stored, types, len(self.rows)), strict=True):
            for name, value in typed_row(row, types).items():
                # Text may be any spelling that the type reads, such as "1 hour".
                is_read = isinstance(value, str) and got[name] is not None and not isinstance(got[name], int | Decimal)
                if not is_read and comparable(value) != comparable(got[name]):
                    raise NodeError(f"{name} has {shown(value)}, which {types[name]} can't hold unchanged.")

    @property
    def _types(self) -> dict[str, str]:
        return {column.name: column.type for column in self.columns}


def given_table(rows: Sequence[Row], declared: Mapping[str, str]) -> GivenTable:
    """A column's type follows from its values, unless it is declared. Raises NodeError."""
    types = {name: _checked(type) for name, type in declared.items()}
    shape = Shape(kind="STRUCT")
    converted = []
    for number, row in enumerate(rows, 1):
        try:
            converted.append({name: _json(value, shape.inner(name), types.get(name)) for name, value in row.items()})
        except Misfit as misfit:
            raise NodeError(f"In row {number}, {misfit} Give the column a type in `types`.") from None
    every = {name: each.type(NULL_TYPE) for name, each in shape.fields.items()} | types
    return GivenTable(rows, [Column(*each) for each in every.items()], types, json.dumps(converted))


def _checked(type: str) -> str:
    try:
        return str(type_named(type))
    except duckdb.Error:
        raise NodeError(f"'{type}' isn't a DuckDB type.") from None


def _json(value: Any, shape: Shape, declared: str | None) -> Any:
    value = _plain(value)
    if declared == "JSON" and not isinstance(value, str | None):
        return to_json(value).decode()
    return json_of(value, Shape(shape.name) if declared else shape)


def _plain(value: Any) -> Any:
    """Turns TOML's `{}` into None, and its `nan` and `inf` into floats."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()} or None
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, Decimal) and not value.is_finite():
        return float(value)
    return value


def missing_column(error: str | None) -> str | None:
    """Returns the column that DuckDB's error says isn't there."""
    match = _MISSING.search(error or "")
    if match is None:
        return None
    return match[match.lastindex or 0]


def add_missing_columns(columns: Mapping[str, Collection[str]], attempt: Callable[[Added], str | None]) -> Added:
    """Finds the columns that sparse rows leave out, by trying each one that is missed in each table in turn.

    `attempt` returns the error of the node's SQL, if it has one. Its last call is with the columns that are returned.
    """
    added: dict[str, list[str]] = {table: [] for table in columns}
    error = attempt(added)
    while name := missing_column(error):
        lacking = [table for table in columns if name.lower() not in map(str.lower, [*columns[table], *added[table]])]
        for table in lacking:
            more = added | {table: [*added[table], name]}
            later = attempt(more)
            if _what_is_missed(later) != _what_is_missed(error):
                added = more
                error = later
                break
        else:
            attempt(added)
            break
    return added


def _what_is_missed(error: str | None) -> str:
    match = _MISSING.search(error or "")
    return match[0] if match else ""


def near_miss(name: str, known: Sequence[str]) -> str | None:
    """Where only some columns are known, a name that is nearly one of them is taken for a slip. `line2` isn't."""

    def letters(word: str) -> str:
        return re.sub(r"\d", "", word.lower())

    alike = {each.lower(): each for each in known if letters(each) != letters(name) and abs(len(each) - len(name)) <= 1}
    return next((alike[each] for each in get_close_matches(name.lower(), alike, n=1, cutoff=_NEARLY_THE_SAME)), None)


def not_named_in(tokens: Iterable[Token], columns: Sequence[str]) -> list[str]:
    """A query that names both `amount` and `amounts` means both."""
    named = {unquoted(token).lower() for token in tokens}
    return [name for name in columns if name.lower() not in named]
