"""The rows that checks judge: a table, or what `rows_from` finds inside it."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from typing import Any

from duckdb.sqltypes import DuckDBPyType

from querylane_tui.core.engines.base import Allowed, Bound, Evidence, Misfit, Newest, NotEvaluated, PathLeadsNowhere
from querylane_tui.core.engines.comparisons import meanings_of, starts_of
from querylane_tui.core.engines.duck.cursor import BATCH_ROWS, Cursor
from querylane_tui.core.engines.duck.fields import JSON, Value
from querylane_tui.core.engines.duck.ranges import outside_sql
from querylane_tui.core.engines.duck.values import INSTANTS, LISTS, Columns, column_sql, is_finite_sql, kind_of, members
from querylane_tui.core.gates.backtracking import Matcher, PatternGaveUp
from querylane_tui.core.gates.paths import Path
from querylane_tui.core.gates.patterns import Pattern
from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.parameters import expression_sql
from querylane_tui.core.sql.quoting import literal
from querylane_tui.store.records import Column

DOCUMENT = "#json"
"""The name of the only column, where each row is a JSON object."""
LARGE_FROM_ROWS = 200_000
_SMALL_INTEGERS = {"tinyint", "smallint", "integer", "bigint"}
_MOST_BITS = 2**28
_temporary_names = (f'"#t{number}"' for number in count())


class DuckRows:
    order = ""
    position = "row_number() OVER ()"

    def __init__(
        self, cursor: Cursor, table: str, columns: Columns, keep: Callable[[str, str], Evidence] | None = None
    ) -> None:
        """`keep` stores the rows of a query under a name."""
        self.cursor = cursor
        self.columns = columns
        self.table = table
        self.source = f'{table} AS "#"'
        self.is_large = False
        """Whether a further query that may save work is worth its own cost."""
        self.everything = "*"
        """The select list of its columns, without any marks."""
        self._keep = keep
        self._conditions: set[str] = set()

    def inside(self, path: Path) -> "DuckRows":
        """Raises PathLeadsNowhere."""
        rows = self
        if isinstance(first := path[0], int):
            rows, path = self._staged(f"FROM {self.source} LIMIT 1 OFFSET {first}"), path[1:]
            if not rows.any("true"):
                raise PathLeadsNowhere
            if not path:
                return rows
        value = rows._locate(path)
        if value is None or value.type.id == "null":
            if rows.any("true"):
                raise PathLeadsNowhere
            return rows
        is_json = kind_of(value.type) == "json"
        if rows.any(f"{value.sql} IS NULL" + (f" OR json_type({value.sql}) = 'NULL'" if is_json else "")):
            raise PathLeadsNowhere
        if is_json:
            items, type = (
                f"unnest(if(json_type({value.sql}) = 'ARRAY', json_extract({value.sql}, '$[*]'), [{value.sql}]))",
                JSON,
            )
        elif value.type.id in LISTS:
            items, type = f"unnest({value.sql})", members(value.type)[0][1]
        else:
            items, type = value.sql, value.type
        if kind_of(type) in ("json", "map", "variant"):
            row = (
                "if(json_type(to_json(item)) = 'OBJECT', to_json(item), json_object('value', item))"
                + f' AS "{DOCUMENT}"'
            )
        else:
            row = "item.*" if type.id == "struct" else "item AS value"
        return self._staged(f"SELECT {row} FROM (SELECT {items} AS item FROM {rows.source})")

    def values(self) -> dict[str, Value]:
        return {name: Value(column_sql(name), type).opened() for name, type in self.columns if name != DOCUMENT}

    def first(self, count: int) -> str:
        return f'(FROM {self.table} LIMIT {count}) AS "#"'

    def every(self, stride: int) -> str:
        return f'(FROM {self.table} QUALIFY (row_number() OVER () - 1) % {stride} = 0) AS "#"'

    def ask(self, select: str) -> list[tuple[Any, ...]]:
        return self.cursor.run(select)

    def stage(self, select: str) -> str:
        return self._staged(select).table

    def field(self, name: str) -> "DuckField | None":
        return next((DuckField(self, value) for value in self._places(name) if self._has(value)), None)

    def is_optional(self, name: str) -> bool:
        return any(value.exists for value in self._places(name))

    def field_names(self) -> list[str]:
        """The columns and the paths inside them; in JSON, those of the first rows."""
        names: list[str] = []
        for name, type in self.columns:
            inside = _struct_shape(type)
            if kind_of(type) == "json":
                sample = f"SELECT {column_sql(name)} AS item FROM {self.source} LIMIT 1000"
                inside = json.loads(self.cursor.one(f"SELECT json_group_structure(item) FROM ({sample})")[0] or "null")
            names += _paths(inside if name == DOCUMENT else {name: inside})
        return names

    def layout(self) -> list[Column]:
        if self.columns[0][0] == DOCUMENT:
            (structure,) = self.cursor.one(f"SELECT json_group_structure({column_sql(DOCUMENT)}) FROM {self.source}")
            shapes = json.loads(re.sub(r'"(?:U?BIGINT|DOUBLE)"(?!:)', '"NUMBER"', structure or "{}"))
            named = shapes.items() if isinstance(shapes, dict) else ()
            return [Column(name, json.dumps(shape, sort_keys=True).replace('"', "")) for name, shape in named]
        return [Column(name, str(type)) for name, type in self.columns]

    def condition(self, expression: str) -> str:
        sql = expression_sql(expression)
        if sql not in self._conditions:
            try:
                columns = self.cursor.describe(f"SELECT {sql} FROM {self.source} WHERE {sql} IS NULL")
            except NodeError as error:
                raise Misfit(" ".join(str(error).split())) from error
            if (types := [str(type) for _, type in columns]) != ["BOOLEAN"]:
                raise Misfit(f"{expression} must be true or false, and is {', '.join(types)}")
            self._conditions.add(sql)
        return sql

    def lacks(self, own: Sequence["DuckField"], fields: Sequence["DuckField"]) -> str:
        pairs = [_comparable(ours.value, theirs.value) for ours, theirs in zip(own, fields, strict=True)]
        known, key = (side[0] if len(side) == 1 else f"row({', '.join(side)})" for side in zip(*pairs, strict=True))
        empty = " OR ".join(field.is_empty() for field in own)
        return f"{key} NOT IN (SELECT {known} FROM {self.source} WHERE NOT ({empty}))"

    def marked(self, conditions: Sequence[str]) -> tuple["DuckRows", dict[str, str]]:
        marks = {condition: next(_temporary_names) for condition in conditions}
        added = ", ".join(f"coalesce({condition}, false) AS {mark}" for condition, mark in marks.items())
        select = f"SELECT *, {added} FROM {self.source}"
        if "FROM" in added.upper():  # a join may change the order of the rows
            numbered = f'(SELECT *, row_number() OVER () AS "#n" FROM {self.table}) AS "#"'
            select = f'SELECT * EXCLUDE ("#n"), {added} FROM {numbered} ORDER BY "#"."#n"'
        rows = self._staged(select)
        rows.columns, rows.everything = self.columns, f"* EXCLUDE ({', '.join(marks.values())})"
        return rows, marks

    def shares(self, fields: Sequence["DuckField"], among: str) -> str:
        if self.is_large and any(self._never_repeats(field.value) for field in fields):
            return "false"
        keys = [field.value.key for field in fields]
        key = keys[0] if len(keys) == 1 else f"row({', '.join(keys)})"
        return (
            f"{key} IN (SELECT {key} FROM {self.source} WHERE {among} GROUP BY {', '.join(keys)} HAVING count(*) > 1)"
        )

    def count(self, conditions: Sequence[str]) -> list[int]:
        tallies = ("count(*)" if each == "true" else f"count_if({each})" for each in conditions)
        counts = self.cursor.one(f"SELECT {', '.join(tallies)} FROM {self.source}")
        return [number or 0 for number in counts]

    def keep(self, name: str, condition: str) -> Evidence:
        assert self._keep
        return self._keep(name, f"SELECT {self.everything} FROM {self.source} WHERE {condition}")

    def _never_repeats(self, value: Value) -> bool:
        """A bit for each possible integer proves it for the usual key, far quicker than a hash table. False if unsure."""
        if value.type.id not in ("integer", "bigint"):
            return False
        low, high, filled = self.cursor.one(
            f"SELECT min({value.sql}), max({value.sql}), count({value.sql}) FROM {self.source}"
        )
        if not filled or not filled - 1 <= high - low < min(64 * filled, _MOST_BITS):
            return False
        bits = f"bitstring_agg({value.sql}, ({low})::{value.type}, ({high})::{value.type})"
        return bool(self.cursor.one(f"SELECT bit_count({bits}) FROM {self.source}")[0] == filled)

    def _staged(self, select: str) -> "DuckRows":
        table = f"temp.{next(_temporary_names)}"
        self.cursor.run(f"CREATE TEMP TABLE {table} AS {select}")
        return DuckRows(self.cursor, table, self.cursor.describe(f"FROM {table}"), self._keep)

    def _places(self, name: str) -> Iterator[Value]:
        return filter(None, map(self._locate, meanings_of(name)))

    def _locate(self, path: Path) -> Value | None:
        names = [name for name, _ in self.columns]
        if names == [DOCUMENT]:
            return Value(column_sql(DOCUMENT), JSON).follow(path)
        for index, rest in starts_of(path, names):
            if value := Value(column_sql(names[index]), self.columns[index][1]).follow(rest):
                return value
        return None

    def _has(self, value: Value) -> bool:
        return value.exists is None or self.any(value.exists)

    def any(self, condition: str) -> bool:
        return bool(self.cursor.run(f"SELECT 1 FROM {self.source} WHERE {condition} LIMIT 1"))


def _comparable(one: Value, other: Value) -> tuple[str, str]:
    """As they are where `=` is sure to round neither, else as text."""
    kinds = {one.type.id, other.type.id}
    if one.family == other.family == "moment":
        # Left to itself, IN takes a time without a zone for UTC, where `=` takes it for this machine's.
        cast = "::TIMESTAMPTZ" if kinds & INSTANTS else ""
        cast += "_NS" if cast and any(kind.endswith("_ns") for kind in kinds) else ""
        return one.sql + cast, other.sql + cast
    if one.family == other.family == "number" and (one.type == other.type or kinds <= _SMALL_INTEGERS):
        return one.sql, other.sql
    return one.comparable_text, other.comparable_text


def _struct_shape(type: DuckDBPyType) -> object:
    return {name: _struct_shape(inner) for name, inner in members(type)} if type.id == "struct" else None


def _paths(shape: object) -> Iterator[str]:
    for name, inner in shape.items() if isinstance(shape, dict) else ():
        yield name
        yield from (f"{name}.{path}" for path in _paths(inner))


@dataclass(frozen=True)
class DuckField:
    rows: DuckRows
    value: Value

    def is_empty(self) -> str:
        return self.value.is_empty()

    def is_null(self) -> str:
        return f"({self.value.sql} IS NULL)"

    def is_nan(self) -> str:
        return self.value.is_nan()

    def is_one_of(self, values: Sequence[Allowed]) -> str:
        return self.value.is_one_of(values)

    def is_outside(self, low: Bound | None, high: Bound | None) -> str:
        try:
            return outside_sql(self.rows.cursor, self.value, low, high)
        except Misfit:
            if self._has_values():
                raise
            return "false"  # a column of nulls has whatever type its reader gave it

    def newest(self, horizon: datetime) -> Newest:
        value = self.value
        if value.family not in ("moment", "json"):
            if self._has_values():
                raise Misfit(f"The field is {value.type}, not a date or a time")
            return Newest(None, 0, 0)
        moment = value.sql if value.family == "moment" else f"TRY_CAST({value.text} AS TIMESTAMPTZ)"
        # By day first, since a date far enough ahead has no time to be cast to.
        is_ahead = (
            f"CASE WHEN CAST({moment} AS DATE) > {literal(horizon.date())} + 1 THEN true"
            f" ELSE CAST({moment} AS TIMESTAMPTZ) > {literal(horizon)} END"
        )
        tallies = f"max({moment}) FILTER (NOT {is_ahead}) AS top, count_if({is_ahead}) AS ahead"
        text, age, ahead = self.rows.cursor.one(
            "SELECT CAST(top AS VARCHAR), epoch(now()) - epoch(CAST(top AS TIMESTAMPTZ)), ahead"
            f" FROM (SELECT {tallies} FROM {self.rows.source} WHERE {is_finite_sql(moment, value.type)})"
        )
        return Newest(text, age or 0, ahead or 0)

    def _has_values(self) -> bool:
        return self.rows.any(f"NOT {self.is_empty()}")

    def matches(self, pattern: Pattern) -> str:
        if pattern.re2 is not None:
            text = self.value.text_in_halves if pattern.sees_halves else self.value.text
            return f"regexp_matches({text}, {literal(pattern.re2)})"
        cursor, mismatches = self.rows.cursor, f"temp.{next(_temporary_names)}"
        cursor.run(f"CREATE TEMP TABLE {mismatches} (text VARCHAR)")
        try:
            with Matcher(pattern, cursor.cancelled) as matcher:
                for batch in self._distinct_texts():
                    failing = json.dumps(matcher.mismatches(batch), ensure_ascii=False)
                    cursor.run(f"INSERT INTO {mismatches} SELECT unnest(from_json(?, '[\"VARCHAR\"]'))", [failing])
        except PatternGaveUp as error:
            cursor.check_cancelled()
            raise NotEvaluated(str(error)) from None
        return f"({self.value.text} NOT IN (FROM {mismatches}))"

    def _distinct_texts(self) -> Iterator[list[str]]:
        cursor, texts = self.rows.cursor, f"temp.{next(_temporary_names)}"
        select = f"SELECT DISTINCT {self.value.text} AS text FROM {self.rows.source} WHERE NOT {self.is_empty()}"
        [(total,)] = cursor.run(f"CREATE TEMP TABLE {texts} AS {select}")
        for start in range(0, total, BATCH_ROWS):
            yield [
                text for (text,) in cursor.run(f"FROM {texts} WHERE rowid >= {start} AND rowid < {start + BATCH_ROWS}")
            ]
        cursor.run(f"DROP TABLE {texts}")
