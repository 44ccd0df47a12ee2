"""The conditions that checks ask of a field, on the cluster."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import TYPE_CHECKING

from pyspark.sql import types

from querylane_tui.core.engines.base import Allowed, Bound, Misfit, Newest
from querylane_tui.core.engines.comparisons import allowed_texts
from querylane_tui.core.engines.duck import fields as local
from querylane_tui.core.engines.duck.rows import DuckRows
from querylane_tui.core.engines.duck.values import type_named
from querylane_tui.core.engines.spark.datatypes import name_of
from querylane_tui.core.engines.spark.dialect import literal
from querylane_tui.core.engines.spark.ferry import fetched
from querylane_tui.core.engines.spark.floats import FLOATS, has_sure_digits, is_finite
from querylane_tui.core.engines.spark.patterns import in_halves, longest_text, portable
from querylane_tui.core.engines.spark.ranges import outside_sql
from querylane_tui.core.engines.spark.values import Value
from querylane_tui.core.gates.patterns import Pattern

if TYPE_CHECKING:
    from querylane_tui.core.engines.spark.rows import SparkRows


@dataclass(frozen=True)
class SparkField:
    rows: "SparkRows"
    value: Value

    def is_empty(self) -> str:
        return self.value.is_empty()

    def is_null(self) -> str:
        return f"({self.value.sql} IS NULL)"

    def is_nan(self) -> str:
        return self.value.is_nan()

    def is_one_of(self, values: Sequence[Allowed]) -> str:
        is_float = isinstance(self.value.type, FLOATS)
        value, texts = self.value if is_float else self._spelled_exactly(), allowed_texts(values, for_floats=is_float)
        listed = ", ".join(map(literal, texts))
        by_text = " OR ".join(f"{text} IN ({listed})" for text in dict.fromkeys([value.text, value.comparable_text]))
        if not is_float:
            return f"({by_text})"
        # The numbers whose text is listed are found here, so that the cluster needn't spell any.
        number = local.Value("number", type := type_named(name_of(value.type)))
        candidates = f"SELECT TRY_CAST(unnest(?) AS {type}) AS number"
        found = self.rows.reach.cursor.run(
            f"FROM ({candidates}) WHERE isfinite(number) AND {number.is_one_of(values)}", [texts]
        )
        numbers = ", ".join(["0D", *(f"CAST('{each!r}' AS DOUBLE)" for (each,) in found)])
        return f"if(abs({value.sql}) > 0 AND {is_finite(value.sql)}, {value.key} IN ({numbers}), {by_text})"

    def keys_with(self, other: "SparkField") -> tuple[str, str]:
        """As they are where `=` is sure to round neither, else as text."""
        one, two = self.value, other.value
        if one.family == two.family == "number" and (one.type == two.type or (one.is_whole and two.is_whole)):
            return one.key, two.key
        if one.family == two.family == "moment":
            if any(isinstance(each.type, types.TimestampType) for each in (one, two)):
                return one.instant, two.instant
            return f"CAST({one.sql} AS TIMESTAMP_NTZ)", f"CAST({two.sql} AS TIMESTAMP_NTZ)"
        return self._spelled_exactly().comparable_text, other._spelled_exactly().comparable_text

    def matches(self, pattern: Pattern) -> str:
        text = self._spelled_exactly().text
        if (most := longest_text(pattern)) and self.rows.any(f"length({text}) > {most}"):
            raise Misfit(
                f"On Spark a pattern that repeats a ( ) group takes values of up to {most} characters. Repeat a [ ] class"
            )
        may_be_long = pattern.sees_halves and self.value.family not in ("number", "moment")
        return f"({in_halves(text) if may_be_long else text} RLIKE {literal(portable(pattern))})"

    def is_outside(self, low: Bound | None, high: Bound | None) -> str:
        try:
            return outside_sql(self.value, low, high)
        except Misfit:
            if self._has_values():
                raise
            return "false"  # a column of nulls has whatever type its reader gave it

    def newest(self, horizon: datetime) -> Newest:
        value = self.value
        if value.family != "moment":
            if self._has_values():
                raise Misfit(f"The field is {name_of(value.type)}, not a date or a time")
            return Newest(None, 0, 0)
        finite = replace(value, sql=f"if({value.is_finite}, {value.sql}, NULL)")
        is_ahead = f"({finite.instant} > {literal(horizon)})"
        tallies = f"max(if(NOT {is_ahead}, {value.sql}, NULL)) AS top, count_if({is_ahead}) AS ahead"
        cluster, cursor = self.rows.reach.cluster, self.rows.reach.cursor
        with fetched(cluster, f"SELECT {tallies} FROM {self.rows.source}", cursor) as table:
            top = DuckRows(cursor, table, cursor.describe(f"FROM {table}")).field("top")
            assert top
            (ahead,) = cursor.one(f"SELECT ahead FROM {table}")
            return top.newest(horizon)._replace(beyond_horizon=ahead or 0)

    def _spelled_exactly(self) -> Value:
        """Raises Misfit unless the text of every value is what it would be on this machine."""
        value = self.value
        is_unsure = isinstance(value.type, FLOATS) and self.rows.any(f"NOT {has_sure_digits(value.sql, value.type)}")
        if is_unsure or not value.has_exact_text:
            raise Misfit(
                f"Spark can't give the exact text of this {name_of(value.type)}. Cast it to text or to a decimal"
            )
        return value

    def _has_values(self) -> bool:
        return self.rows.any(f"NOT {self.is_empty()}")
