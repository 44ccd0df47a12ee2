"""Spark's SQL for the rows that checks judge."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from typing import Any

from pyspark.sql import types
from pyspark.sql.types import ArrayType, DataType, MapType, StructType

from querylane_tui.core.engines.duck.rows import DuckRows
from querylane_tui.core.engines.duck.samples import samples_of
from querylane_tui.core.engines.duck.values import DuckValue
from querylane_tui.core.engines.rows import SAMPLE_ROWS, CheckMismatch, Evidence, Newest, Rows
from querylane_tui.core.engines.spark.arrow_transfer import fetched
from querylane_tui.core.engines.spark.casts import joint_types
from querylane_tui.core.engines.spark.catalog import digest_of
from querylane_tui.core.engines.spark.cluster import Cluster
from querylane_tui.core.engines.spark.datatypes import SparkColumns, columns_of, layout_of, name_of
from querylane_tui.core.engines.spark.dialect import SPARK, identifier, refuse_names_as_text
from querylane_tui.core.engines.spark.floats import has_sure_digits, is_finite
from querylane_tui.core.engines.spark.patterns import in_halves, longest_text, portable
from querylane_tui.core.engines.spark.values import SparkValue, as_filter, column_sql
from querylane_tui.core.engines.spark.warehouse import ROW, ResultWriter, Stored
from querylane_tui.core.engines.values import JointType, Value
from querylane_tui.core.local.cursor import Cursor
from querylane_tui.core.local.values import type_named
from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.compiler import query_around
from querylane_tui.core.sql.patterns import Pattern
from querylane_tui.store.records import Column

_numbers = count()


@dataclass(frozen=True)
class ClusterAccess:
    """What a node's rows are worked on with: the cluster, and the results that are being written there."""

    cluster: Cluster
    cursor: Cursor
    """A cursor on this machine, which formats the few values that come back."""
    result: ResultWriter | None = None
    """The node's result, or None where there is nowhere to keep rows."""
    temporary: ResultWriter | None = None
    """A temporary result, for rows that are only a step on the way."""

    def evidence(self, name: str, stored: Stored) -> Evidence:
        if not stored.rows:
            return Evidence(name, 0, [])
        listed = ", ".join(identifier(column) for column, _ in stored.columns)
        first = f"SELECT {listed} FROM {stored.view} ORDER BY {identifier(ROW)} LIMIT {SAMPLE_ROWS}"
        with fetched(self.cluster, first, self.cursor) as table:
            return Evidence(name, stored.rows, samples_of(self.cursor, table))


class SparkRows(Rows):
    """Rows on the cluster.

    A condition that looks at other rows is a column of a join, since not every server takes a subquery there.
    """

    dialect = SPARK

    def __init__(self, access: ClusterAccess, stored: Stored) -> None:
        super().__init__(f"{stored.view} AS `#`")
        self.access = access
        self.stored = stored
        self.order = f"ORDER BY {column_sql(ROW)}"
        self.position = column_sql(ROW)
        self._joins: dict[str, str] = {}

    def values(self) -> dict[str, SparkValue]:
        return {name: SparkValue(column_sql(name), type) for name, type in self.stored.columns}

    def row_at(self, position: int) -> "SparkRows":
        return self._staged(f"SELECT * FROM {self.source} {self.order} LIMIT 1 OFFSET {position}")

    def unnested(self, value: Value) -> "SparkRows":
        assert isinstance(value, SparkValue)
        items = value.sql
        type = value.type
        if isinstance(type, ArrayType):
            items = f"explode({items})"
            type = type.elementType
        if isinstance(type, MapType | types.VariantType):
            raise NodeError(f"On Spark rows_from can't make rows of {name_of(type)}. Cast it to a struct")
        if isinstance(type, StructType):
            row = ", ".join(f"item.{each} AS {each}" for each in map(identifier, type.names))
        else:
            row = "item AS value"
        return self._staged(
            f"SELECT {row}, {identifier(ROW)} FROM (SELECT {items} AS item, {column_sql(ROW)} FROM {self.source})"
        )

    def first(self, count: int) -> str:
        return f"(SELECT * FROM {self.stored.view} LIMIT {count}) AS `#`"

    def every(self, stride: int) -> str:
        return f"(SELECT * FROM {self.stored.view} WHERE {identifier(ROW)} % {stride} = 0) AS `#`"

    def ask(self, select: str) -> list[tuple[Any, ...]]:
        return self.access.cluster.rows(select)

    def stage(self, select: str) -> str:
        return self.access.cluster.view_of(select)

    def field_names(self) -> list[str]:
        return list(_paths(self.stored.columns))

    def layout(self) -> list[Column]:
        return layout_of(self.stored.columns)

    def condition(self, expression: str) -> str:
        try:
            refuse_names_as_text(query_around(expression, SPARK), self.values)
        except NodeError as error:
            raise CheckMismatch(str(error)) from error
        return super().condition(expression)

    def types_of(self, select: str) -> list[str]:
        return [name_of(type) for _, type in columns_of(self.access.cluster.frame(select).schema)]

    def exact_text(self, field: Value) -> str:
        self._require_exact_text(field)
        return field.comparable_text

    def is_listed(self, field: Value, texts: Sequence[str]) -> str:
        if not field.is_float:
            self._require_exact_text(field)
            return field.has_text_among(texts)
        # DuckDB finds the numbers whose text is listed, because a server may print other digits.
        type = type_named(field.type_name)
        has_a_listed_text = DuckValue("number", type).has_text_among(texts)
        candidates = f"SELECT TRY_CAST(unnest(?) AS {type}) AS number"
        found = self.access.cursor.run(f"FROM ({candidates}) WHERE isfinite(number) AND {has_a_listed_text}", [texts])
        numbers = ", ".join(["0D", *(f"CAST('{each!r}' AS DOUBLE)" for (each,) in found)])
        is_ordinary = f"abs({field.sql}) > 0 AND {is_finite(field.sql)}"
        return f"if({is_ordinary}, {field.key} IN ({numbers}), {field.has_text_among(texts)})"

    def matches(self, field: Value, pattern: Pattern) -> str:
        self._require_exact_text(field)
        text = field.text
        most = longest_text(pattern)
        if most and self.any(f"length({text}) > {most}"):
            raise CheckMismatch(
                f"On Spark a pattern that repeats a ( ) group takes values of up to {most} characters. Repeat a [ ] class"
            )
        if pattern.sees_halves and field.family not in ("number", "moment"):
            text = in_halves(text)
        return f"({text} RLIKE {SPARK.literal(portable(pattern))})"

    def newest(self, field: Value, horizon: datetime) -> Newest:
        assert isinstance(field, SparkValue)
        finite = SparkValue(f"if({field.is_finite}, {field.sql}, NULL)", field.type)
        is_ahead = f"({finite.instant} > {SPARK.literal(horizon)})"
        tallies = f"max(if(NOT {is_ahead}, {field.sql}, NULL)) AS top, count_if({is_ahead}) AS ahead"
        cursor = self.access.cursor
        # DuckDB gives the newest value its text and its age.
        with fetched(self.access.cluster, f"SELECT {tallies} FROM {self.source}", cursor) as table:
            local = DuckRows(cursor, table, cursor.describe(f"FROM {table}"))
            (ahead,) = cursor.one(f"SELECT ahead FROM {table}")
            return local.newest(local.values()["top"], horizon)._replace(beyond_horizon=ahead or 0)

    def lacks(self, keys: Sequence[str], other: Rows, other_keys: Sequence[str], among: str) -> str:
        return f"NOT {self._is_among(keys, other_keys, f'{other.source} WHERE {among}')}"

    def joint_types(self, kept: Value, new: Value) -> Iterator[JointType]:
        assert isinstance(kept, SparkValue) and isinstance(new, SparkValue)
        return joint_types(kept, new)

    def digest(self) -> str:
        return digest_of(self.access.cluster, self.stored)

    def shares(self, fields: Sequence[Value], among: str) -> str:
        keys = [field.key for field in fields]
        rows = f"{self.source} WHERE {among}"
        repeats = "HAVING count(*) > 1"
        if not self.ask(f"SELECT 1 FROM ({_distinct(keys, rows, 'k')} {repeats}) LIMIT 1"):
            return "false"
        return self._is_among(keys, keys, rows, repeats)

    def marked(self, conditions: Sequence[str]) -> tuple["SparkRows", dict[str, str]]:
        marks = {condition: f"#mark{next(_numbers)}" for condition in conditions}
        added = [f"coalesce({condition}, false) AS {identifier(mark)}" for condition, mark in marks.items()]
        whole = self.store(None, added, "true", conditions)
        stored = Stored(whole.view, self.stored.columns, whole.rows, whole.is_sorted)
        return SparkRows(self.access, stored), {condition: column_sql(mark) for condition, mark in marks.items()}

    def count(self, conditions: Sequence[str]) -> list[int]:
        counts = {"true": self.stored.rows}
        asked = [each for each in conditions if each not in counts]
        if asked:
            tallies = ", ".join(f"count_if({each}) AS n{n}" for n, each in enumerate(asked))
            counts |= zip(asked, self.ask(f"SELECT {tallies} FROM {self._joined(asked)}")[0], strict=True)
        return [counts[each] or 0 for each in conditions]

    def keep(self, name: str, condition: str) -> Evidence:
        if self.access.result is None:
            return Evidence(name, self.count([condition])[0], [])
        return self.access.evidence(name, self.store(name, [], condition, [condition]))

    def store(self, name: str | None, added: Sequence[str], where: str, conditions: Sequence[str] = ()) -> Stored:
        """Stores the rows that meet `where`, with `added` columns.

        `conditions` are all those that either of them uses.
        """
        result = self.access.result if name else self.access.temporary
        assert result
        picked = ", ".join([*(column_sql(column) for column, _ in self.stored.columns), *added])
        is_sorted = self.stored.is_sorted
        select = f"SELECT {picked} FROM {self._joined(conditions)} WHERE {as_filter(where)}"
        if is_sorted:
            select += f" {self.order}"
        return result.store(name, self.access.cluster.frame(select), is_sorted=is_sorted)

    def any(self, condition: str) -> bool:
        return super().any(as_filter(condition))

    def _require_exact_text(self, field: Value) -> None:
        """Raises CheckMismatch unless the text of every value is what it would be on this machine."""
        assert isinstance(field, SparkValue)
        is_unsure = field.is_float and self.any(f"NOT {has_sure_digits(field.sql, field.type)}")
        if is_unsure or not field.has_exact_text:
            raise CheckMismatch(
                f"Spark can't give the exact text of this {field.type_name}. Cast it to text or to a decimal"
            )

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
        frame = self.access.cluster.frame(select)
        view = self.access.cluster.view(lambda _: frame)
        rows = self.access.cluster.count(view)
        return SparkRows(self.access, Stored(view, columns_of(frame.schema)[:-1], rows, is_sorted=False))


def _distinct(keys: Sequence[str], rows: str, prefix: str) -> str:
    names = ", ".join(f"`{prefix}{n}`" for n in range(len(keys)))
    picked = ", ".join(f"{key} AS `{prefix}{n}`" for n, key in enumerate(keys))
    return f"SELECT {names} FROM (SELECT {picked} FROM {rows}) GROUP BY {names}"


def _paths(columns: SparkColumns) -> Iterator[str]:
    for name, type in columns:
        yield name
        yield from (f"{name}.{path}" for path in _paths(_members(type)))


def _members(type: DataType) -> SparkColumns:
    if not isinstance(type, StructType):
        return ()
    return columns_of(type)
