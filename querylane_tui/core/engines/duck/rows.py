"""DuckDB's SQL for the rows that checks judge."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from itertools import count
from typing import Any

from duckdb.sqltypes import DuckDBPyType

from querylane_tui.core.engines.duck.values import JSON, DuckValue, in_halves
from querylane_tui.core.engines.rows import Evidence, Newest, NotEvaluated, Rows
from querylane_tui.core.engines.values import JointType, Value
from querylane_tui.core.local.cursor import BATCH_ROWS, Cursor
from querylane_tui.core.local.differences import exact_values, hashes_as_another, row_hash
from querylane_tui.core.local.names import position_of
from querylane_tui.core.local.values import LISTS, Columns, column_sql, is_finite_sql, kind_of, members
from querylane_tui.core.local.widening import retyped_where_empty, wider_types
from querylane_tui.core.sql.backtracking import Matcher, PatternGaveUp
from querylane_tui.core.sql.dialect import DUCKDB
from querylane_tui.core.sql.paths import ValuePath
from querylane_tui.core.sql.patterns import Pattern
from querylane_tui.core.sql.quoting import literal
from querylane_tui.store.records import Column

DOCUMENT = "#json"
"""The name of the only column, where each row is a JSON object."""
LARGE_FROM_ROWS = 200_000
_INTEGER_KEYS = ("INTEGER", "BIGINT")
_MOST_BITS = 2**28
_TALLIES_A_SCAN = 200
"""DuckDB compares each aggregate of a query with every other."""
_temporary_names = (f'"#t{number}"' for number in count())


class DuckRows(Rows):
    dialect = DUCKDB
    order = ""
    position = "row_number() OVER ()"

    def __init__(
        self, cursor: Cursor, table: str, columns: Columns, keep: Callable[[str, str], Evidence] | None = None
    ) -> None:
        """`keep` stores the rows of a query under a name."""
        super().__init__(f'{table} AS "#"')
        self.cursor = cursor
        self.columns = columns
        self.table = table
        self.expected_count: int | None = None
        """About how many rows there are, if that is known. It decides only which SQL is quickest."""
        self.everything = "*"
        """The select list of the table's columns, without those that `marked` added."""
        self._keep = keep
        self._disproofs: dict[str, str] = {}
        """For a costly condition, a cheap aggregate that is true only if no row meets it."""

    def values(self) -> dict[str, DuckValue]:
        return {name: DuckValue.of(column_sql(name), type) for name, type in self.columns if name != DOCUMENT}

    def locate(self, path: ValuePath) -> Value | None:
        if self.columns[0][0] == DOCUMENT:
            return DuckValue(column_sql(DOCUMENT), JSON).follow(path)
        return super().locate(path)

    def row_at(self, position: int) -> "DuckRows":
        return self._staged(f"FROM {self.source} LIMIT 1 OFFSET {position}")

    def unnested(self, value: Value) -> "DuckRows":
        assert isinstance(value, DuckValue)
        items = value.sql
        type = value.type
        if value.family == "json":
            items = f"unnest(if(json_type({items}) = 'ARRAY', json_extract({items}, '$[*]'), [{items}]))"
        elif type.id in LISTS:
            items = f"unnest({items})"
            type = members(type)[0][1]
        if kind_of(type) in ("json", "map", "variant"):
            document = "if(json_type(to_json(item)) = 'OBJECT', to_json(item), json_object('value', item))"
            row = f'{document} AS "{DOCUMENT}"'
        elif type.id == "struct":
            row = "item.*"
        else:
            row = "item AS value"
        return self._staged(f"SELECT {row} FROM (SELECT {items} AS item FROM {self.source})")

    def first(self, count: int) -> str:
        return f'(FROM {self.table} LIMIT {count}) AS "#"'

    def every(self, stride: int) -> str:
        return f'(FROM {self.table} QUALIFY (row_number() OVER () - 1) % {stride} = 0) AS "#"'

    def ask(self, select: str) -> list[tuple[Any, ...]]:
        return self.cursor.run(select)

    def types_of(self, select: str) -> list[str]:
        return [str(type) for _, type in self.cursor.describe(select)]

    def stage(self, select: str) -> str:
        return self._staged(select).table

    def field_names(self) -> list[str]:
        """Returns the columns and the paths inside them. In JSON, those are the paths of the first rows."""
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
            if not isinstance(shapes, dict):
                return []
            return [Column(name, json.dumps(shape, sort_keys=True).replace('"', "")) for name, shape in shapes.items()]
        return [Column(name, str(type)) for name, type in self.columns]

    def lacks(self, keys: Sequence[str], other: Rows, other_keys: Sequence[str], among: str) -> str:
        return f"{_as_one(keys)} NOT IN (SELECT {_as_one(other_keys)} FROM {other.source} WHERE {among})"

    def marked(self, conditions: Sequence[str]) -> tuple["DuckRows", dict[str, str]]:
        marks = {condition: next(_temporary_names) for condition in conditions}
        added = ", ".join(f"coalesce({condition}, false) AS {mark}" for condition, mark in marks.items())
        select = f"SELECT *, {added} FROM {self.source}"
        if "FROM" in added.upper():  # a join may change the order of the rows
            numbered = f'(SELECT *, row_number() OVER () AS "#n" FROM {self.table}) AS "#"'
            select = f'SELECT * EXCLUDE ("#n"), {added} FROM {numbered} ORDER BY "#"."#n"'
        rows = self._staged(select)
        rows.columns = self.columns
        rows.everything = f"* EXCLUDE ({', '.join(marks.values())})"
        return rows, marks

    def shares(self, fields: Sequence[Value], among: str) -> str:
        is_large = (self.expected_count or 0) >= LARGE_FROM_ROWS
        if is_large and any(map(self._never_repeats, fields)):
            return "false"
        keys = [field.key for field in fields]
        repeated = (
            f"SELECT {_as_one(keys)} FROM {self.source} WHERE {among} GROUP BY {', '.join(keys)} HAVING count(*) > 1"
        )
        condition = f"{_as_one(keys)} IN ({repeated})"
        if self.expected_count and not is_large and len(fields) == 1 and fields[0].type_name in _INTEGER_KEYS:
            # Keys whose last bits differ are different. Most ids are close enough together for those to differ.
            mask = 2 ** (self.expected_count.bit_length() + 3) - 1
            bits = f"bitstring_agg(CAST({fields[0].sql} & {mask} AS INTEGER), 0, {mask})"
            self._disproofs[condition] = f"bit_count({bits}) = count({fields[0].sql})"
        return condition

    def matches(self, field: Value, pattern: Pattern) -> str:
        if pattern.re2 is None:
            return f"({field.text} NOT IN (FROM {self._mismatches(field, pattern)}))"
        text = in_halves(field.text) if pattern.sees_halves else field.text
        return f"regexp_matches({text}, {literal(pattern.re2)})"

    def newest(self, field: Value, horizon: datetime) -> Newest:
        assert isinstance(field, DuckValue)
        moment = field.sql
        if field.family == "json":
            moment = f"TRY_CAST({field.text} AS TIMESTAMPTZ)"
        # Compare the day first, since a date far enough ahead can't be cast to a time.
        is_ahead = (
            f"CASE WHEN CAST({moment} AS DATE) > {literal(horizon.date())} + 1 THEN true"
            f" ELSE CAST({moment} AS TIMESTAMPTZ) > {literal(horizon)} END"
        )
        tallies = f"max({moment}) FILTER (NOT {is_ahead}) AS top, count_if({is_ahead}) AS ahead"
        text, age, ahead = self.cursor.one(
            "SELECT CAST(top AS VARCHAR), epoch(now()) - epoch(CAST(top AS TIMESTAMPTZ)), ahead"
            f" FROM (SELECT {tallies} FROM {self.source} WHERE {is_finite_sql(moment, field.type)})"
        )
        return Newest(text, age or 0, ahead or 0)

    def count(self, conditions: Sequence[str]) -> list[int]:
        """It first tries each costly condition as false, in the same scan as its disproof."""
        costly = [each for each in self._disproofs if any(each in condition for condition in conditions)]
        hopeful = list(conditions)
        for each in costly:
            hopeful = [condition.replace(each, "false") for condition in hopeful]
        answers = self._aggregates([*map(_tally, hopeful), *(self._disproofs[each] for each in costly)])
        counts = answers[: len(conditions)]
        for each, is_disproved in zip(costly, answers[len(conditions) :], strict=True):
            if not is_disproved:
                del self._disproofs[each]
                affected = [n for n, condition in enumerate(conditions) if each in condition]
                for n, number in zip(
                    affected, self._aggregates([_tally(conditions[n]) for n in affected]), strict=True
                ):
                    counts[n] = number
        return counts

    def _aggregates(self, wanted: Sequence[str]) -> list[int]:
        answers: list[int | None] = []
        for start in range(0, len(wanted), _TALLIES_A_SCAN):
            together = ", ".join(wanted[start : start + _TALLIES_A_SCAN])
            answers += self.cursor.one(f"SELECT {together} FROM {self.source}")
        return [answer or 0 for answer in answers]

    def keep(self, name: str, condition: str) -> Evidence:
        assert self._keep
        return self._keep(name, f"SELECT {self.everything} FROM {self.source} WHERE {condition}")

    def joint_types(self, kept: Value, new: Value) -> Iterator[JointType]:
        assert isinstance(kept, DuckValue) and isinstance(new, DuckValue)
        for type in wider_types(retyped_where_empty(kept.sql, kept.type, new.type, self.any), new.type):
            kept_cast = None if type == kept.type else kept.cast_to(type)
            yield JointType(str(type), kept_cast, new.cast_to(type))

    def digest(self) -> str:
        # Digests are stored, so the exact hash is added only for the rows that need it.
        columns = self.cursor.describe(f"FROM {self.source}")
        exact = f"'+' || sum(CASE WHEN {hashes_as_another(columns)} THEN {row_hash(columns)} END)"
        parts = f"count(*), sum(hash(*COLUMNS(*))), {exact}"
        return str(self.cursor.one(f"SELECT concat_ws(' ', {parts}) FROM {self.source}")[0])

    def fingerprint(self, first_rows: int | None = None) -> str:
        types = [str(type) for _, type in self.columns]
        # Neither a hash nor a text shows which member such a value is of.
        if any(re.search(r"\b(UNION\(|VARIANT\b)", type) for type in types):
            return ""
        has_its_rowid = position_of("rowid", [name for name, _ in self.columns]) is None
        place = "rowid" if has_its_rowid else "row_number() OVER ()"
        values = ", ".join([place, *exact_values(self.columns)])
        limit = f" LIMIT {first_rows}" if first_rows else ""
        # A collation isn't in a type's name, and changes what a query below makes of the same text.
        texts = [(column_sql(name), type) for name, type in self.columns if "VARCHAR" in str(type)]
        is_plain = " AND ".join(f"get_type({value}) = get_type(CAST(NULL AS {type}))" for value, type in texts)
        rows = f"SELECT hash(hash({values})) AS hash, {is_plain or 'true'} AS is_plain FROM {self.source}{limit}"
        total, are_plain = self.cursor.one(f"SELECT sum(hash), coalesce(bool_and(is_plain), true) FROM ({rows})")
        if not are_plain:
            return ""
        return hashlib.blake2b(ascii((self.layout(), total)).encode(), digest_size=10).hexdigest()

    def _mismatches(self, field: Value, pattern: Pattern) -> str:
        """Tries each distinct text in a child process. Returns a table of those that don't match."""
        table = f"temp.{next(_temporary_names)}"
        self.cursor.run(f"CREATE TEMP TABLE {table} (text VARCHAR)")
        try:
            with Matcher(pattern, self.cursor.cancelled) as matcher:
                for batch in self._distinct_texts(field):
                    failing = json.dumps(matcher.mismatches(batch), ensure_ascii=False)
                    self.cursor.run(f"INSERT INTO {table} SELECT unnest(from_json(?, '[\"VARCHAR\"]'))", [failing])
        except PatternGaveUp as error:
            self.cursor.check_cancelled()
            raise NotEvaluated(str(error)) from None
        return table

    def _distinct_texts(self, field: Value) -> Iterator[list[str]]:
        table = f"temp.{next(_temporary_names)}"
        select = f"SELECT DISTINCT {field.text} AS text FROM {self.source} WHERE NOT {field.is_empty()}"
        (total,) = self.cursor.one(f"CREATE TEMP TABLE {table} AS {select}")
        for start in range(0, total, BATCH_ROWS):
            batch = self.cursor.run(f"FROM {table} WHERE rowid >= {start} AND rowid < {start + BATCH_ROWS}")
            yield [text for (text,) in batch]
        self.cursor.run(f"DROP TABLE {table}")

    def is_surely_a_key(self, value: Value) -> bool:
        return self._never_repeats(value) and not self.any(value.is_null())

    def _never_repeats(self, value: Value) -> bool:
        """Proves that an integer key is unique with one bit for each possible value, far quicker than a hash table.

        Returns False if unsure.
        """
        if value.type_name not in _INTEGER_KEYS:
            return False
        low, high, filled = self.cursor.one(
            f"SELECT min({value.sql}), max({value.sql}), count({value.sql}) FROM {self.source}"
        )
        if not filled or not filled - 1 <= high - low < min(64 * filled, _MOST_BITS):
            return False
        bits = f"bitstring_agg({value.sql}, ({low})::{value.type_name}, ({high})::{value.type_name})"
        return bool(self.cursor.one(f"SELECT bit_count({bits}) FROM {self.source}")[0] == filled)

    def _staged(self, select: str) -> "DuckRows":
        table = f"temp.{next(_temporary_names)}"
        self.cursor.run(f"CREATE TEMP TABLE {table} AS {select}")
        return DuckRows(self.cursor, table, self.cursor.describe(f"FROM {table}"), self._keep)


def _tally(condition: str) -> str:
    return "count(*)" if condition == "true" else f"count_if({condition})"


def _struct_shape(type: DuckDBPyType) -> object:
    if type.id == "struct":
        return {name: _struct_shape(inner) for name, inner in members(type)}
    return None


def _as_one(keys: Sequence[str]) -> str:
    if len(keys) == 1:
        return keys[0]
    return f"row({', '.join(keys)})"


def _paths(shape: object) -> Iterator[str]:
    if not isinstance(shape, dict):
        return
    for name, inner in shape.items():
        yield name
        yield from (f"{name}.{path}" for path in _paths(inner))
