"""The rows that checks judge, on the cluster."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from pyspark.sql import types
from pyspark.sql.types import ArrayType, DataType, MapType, StructType

from querylane_tui.core.engines.base import SAMPLE_ROWS, Evidence, Misfit, PathLeadsNowhere
from querylane_tui.core.engines.comparisons import meanings_of, starts_of
from querylane_tui.core.engines.duck.cursor import Cursor
from querylane_tui.core.engines.duck.readings import samples_of
from querylane_tui.core.engines.spark.cluster import Cluster
from querylane_tui.core.engines.spark.datatypes import Columns, columns_of, layout_of, name_of
from querylane_tui.core.engines.spark.dialect import SPARK, identifier, refuse_names_as_text
from querylane_tui.core.engines.spark.ferry import fetched
from querylane_tui.core.engines.spark.fields import SparkField
from querylane_tui.core.engines.spark.values import Value, as_filter, column_sql
from querylane_tui.core.engines.spark.warehouse import ROW, Place, Stored
from querylane_tui.core.gates.paths import Path
from querylane_tui.core.problems import EngineLost, NodeError
from querylane_tui.core.sql.compiler import query_around
from querylane_tui.store.records import Column

_numbers = count()


@dataclass(frozen=True)
class Reach:
    """What a node's rows are worked on with."""

    cluster: Cluster
    cursor: Cursor
    """On this machine, to spell the few values that come back."""
    place: Place | None = None
    """None where there is nowhere to keep rows."""
    spare: Place | None = None
    """For rows that are only a step on the way."""

    def evidence(self, name: str, stored: Stored) -> Evidence:
        if not stored.rows:
            return Evidence(name, 0, [])
        listed = ", ".join(identifier(column) for column, _ in stored.columns)
        first = f"SELECT {listed} FROM {stored.view} ORDER BY {identifier(ROW)} LIMIT {SAMPLE_ROWS}"
        with fetched(self.cluster, first, self.cursor) as table:
            return Evidence(name, stored.rows, samples_of(self.cursor, table))


class SparkRows:
    """A condition that looks at other rows is a column of a join, since not every server takes a subquery there."""

    def __init__(self, reach: Reach, stored: Stored) -> None:
        self.reach = reach
        self.stored = stored
        self.source = f"{stored.view} AS `#`"
        self.order = f"ORDER BY {column_sql(ROW)}"
        self.position = column_sql(ROW)
        self._joins: dict[str, str] = {}
        self._conditions: set[str] = set()

    def inside(self, path: Path) -> "SparkRows":
        """Raises PathLeadsNowhere."""
        rows = self
        if isinstance(first := path[0], int):
            rows, path = self._staged(f"SELECT * FROM {self.source} {self.order} LIMIT 1 OFFSET {first}"), path[1:]
            if not rows.stored.rows:
                raise PathLeadsNowhere
            if not path:
                return rows
        try:
            value = rows._locate(path)
        except Misfit as misfit:
            raise NodeError(str(misfit)) from None
        if value is None or rows.any(f"{value.sql} IS NULL"):
            if rows.stored.rows:
                raise PathLeadsNowhere
            return rows
        items, type = (
            (f"explode({value.sql})", value.type.elementType)
            if isinstance(value.type, ArrayType)
            else (value.sql, value.type)
        )
        if isinstance(type, MapType | types.VariantType):
            raise NodeError(f"On Spark rows_from can't make rows of {name_of(type)}. Cast it to a struct")
        row = (
            ", ".join(f"item.{each} AS {each}" for each in map(identifier, type.names))
            if isinstance(type, StructType)
            else "item AS value"
        )
        return self._staged(
            f"SELECT {row}, {identifier(ROW)} FROM (SELECT {items} AS item, {column_sql(ROW)} FROM {rows.source})"
        )

    def values(self) -> dict[str, Value]:
        return {name: Value(column_sql(name), type) for name, type in self.stored.columns}

    def first(self, count: int) -> str:
        return f"(SELECT * FROM {self.stored.view} LIMIT {count}) AS `#`"

    def every(self, stride: int) -> str:
        return f"(SELECT * FROM {self.stored.view} WHERE {identifier(ROW)} % {stride} = 0) AS `#`"

    def ask(self, select: str) -> list[tuple[Any, ...]]:
        return self.reach.cluster.rows(select)

    def stage(self, select: str) -> str:
        return self.reach.cluster.view_of(select)

    def field(self, name: str) -> SparkField | None:
        value = self._place(name)
        return SparkField(self, value) if value and (value.exists is None or self.any(value.exists)) else None

    def is_optional(self, name: str) -> bool:
        value = self._place(name)
        return bool(value and value.exists)

    def field_names(self) -> list[str]:
        return list(_paths(self.stored.columns))

    def layout(self) -> list[Column]:
        return layout_of(self.stored.columns)

    def condition(self, expression: str) -> str:
        sql = SPARK.expression(expression)
        if sql not in self._conditions:
            try:
                refuse_names_as_text(query_around(expression, SPARK), self.values)
                columns = columns_of(
                    self.reach.cluster.frame(f"SELECT {sql} FROM {self.source} WHERE {sql} IS NULL").schema
                )
            except EngineLost:
                raise
            except NodeError as error:
                raise Misfit(" ".join(str(error).split())) from error
            if (names := [name_of(type) for _, type in columns]) != ["BOOLEAN"]:
                raise Misfit(f"{expression} must be true or false, and is {', '.join(names)}")
            self._conditions.add(sql)
        return sql

    def lacks(self, own: Sequence[SparkField], fields: Sequence[SparkField]) -> str:
        known, keys = zip(*(a.keys_with(b) for a, b in zip(own, fields, strict=True)), strict=True)
        empty = " OR ".join(field.is_empty() for field in own)
        return f"NOT {fields[0].rows._is_among(keys, known, f'{self.source} WHERE NOT ({empty})')}"

    def shares(self, fields: Sequence[SparkField], among: str) -> str:
        keys, rows = [field.value.key for field in fields], f"{self.source} WHERE {among}"
        repeats = "HAVING count(*) > 1"
        if not self.ask(f"SELECT 1 FROM ({_distinct(keys, rows, 'k')} {repeats}) LIMIT 1"):
            return "false"
        return self._is_among(keys, keys, rows, repeats)

    def marked(self, conditions: Sequence[str]) -> tuple["SparkRows", dict[str, str]]:
        marks = {condition: f"#mark{next(_numbers)}" for condition in conditions}
        added = [f"coalesce({condition}, false) AS {identifier(mark)}" for condition, mark in marks.items()]
        whole = self.store(None, added, "true", conditions)
        stored = Stored(whole.view, self.stored.columns, whole.rows, whole.is_sorted)
        return SparkRows(self.reach, stored), {condition: column_sql(mark) for condition, mark in marks.items()}

    def count(self, conditions: Sequence[str]) -> list[int]:
        counts = {"true": self.stored.rows}
        if asked := [each for each in conditions if each not in counts]:
            tallies = ", ".join(f"count_if({each}) AS n{n}" for n, each in enumerate(asked))
            counts |= zip(asked, self.ask(f"SELECT {tallies} FROM {self._joined(asked)}")[0], strict=True)
        return [counts[each] or 0 for each in conditions]

    def keep(self, name: str, condition: str) -> Evidence:
        if self.reach.place is None:
            return Evidence(name, self.count([condition])[0], [])
        return self.reach.evidence(name, self.store(name, [], condition, [condition]))

    def store(self, name: str | None, added: Sequence[str], where: str, conditions: Sequence[str] = ()) -> Stored:
        """The rows that meet `where`, with `added` columns. `conditions` are all that either of them uses."""
        place = self.reach.place if name else self.reach.spare
        assert place
        picked = ", ".join([*(column_sql(column) for column, _ in self.stored.columns), *added])
        is_sorted = self.stored.is_sorted
        select = f"SELECT {picked} FROM {self._joined(conditions)} WHERE {as_filter(where)} {self.order * is_sorted}"
        return place.store(name, self.reach.cluster.frame(select), is_sorted=is_sorted)

    def any(self, condition: str) -> bool:
        return bool(self.ask(f"SELECT 1 FROM {self.source} WHERE {as_filter(condition)} LIMIT 1"))

    def _is_among(self, keys: Sequence[str], known: Sequence[str], rows: str, having: str = "") -> str:
        alias = f"#join{next(_numbers)}k"
        same = " AND ".join(f"{key} = `{alias}{n}`" for n, key in enumerate(keys))
        condition = f"(`{alias}0` IS NOT NULL)"
        self._joins[condition] = f" LEFT JOIN ({_distinct(known, rows, alias)} {having}) AS `{alias}` ON {same}"
        return condition

    def _joined(self, conditions: Sequence[str]) -> str:
        return self.source + "".join(
            join for part, join in self._joins.items() if any(part in each for each in conditions)
        )

    def _staged(self, select: str) -> "SparkRows":
        frame = self.reach.cluster.frame(select)
        view = self.reach.cluster.view(lambda _: frame)
        rows = self.reach.cluster.count(view)
        return SparkRows(self.reach, Stored(view, columns_of(frame.schema)[:-1], rows, is_sorted=False))

    def _place(self, name: str) -> Value | None:
        return next(filter(None, map(self._locate, meanings_of(name))), None)

    def _locate(self, path: Path) -> Value | None:
        values = self.values()
        found = (list(values.values())[index].follow(rest) for index, rest in starts_of(path, list(values)))
        return next(filter(None, found), None)


def _distinct(keys: Sequence[str], rows: str, prefix: str) -> str:
    names = ", ".join(f"`{prefix}{n}`" for n in range(len(keys)))
    picked = ", ".join(f"{key} AS `{prefix}{n}`" for n, key in enumerate(keys))
    return f"SELECT {names} FROM (SELECT {picked} FROM {rows}) GROUP BY {names}"


def _paths(columns: Columns) -> Iterator[str]:
    for name, type in columns:
        yield name
        yield from (f"{name}.{path}" for path in _paths(_members(type)))


def _members(type: DataType) -> Columns:
    return columns_of(type) if isinstance(type, StructType) else ()
