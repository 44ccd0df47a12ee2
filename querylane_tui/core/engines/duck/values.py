"""DuckDB's SQL for a value inside a row."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Self

from duckdb.sqltypes import DuckDBPyType

from querylane_tui.core.engines.values import BLANKS, Bound, Cast, Value
from querylane_tui.core.local.casts import survives
from querylane_tui.core.local.names import position_of
from querylane_tui.core.local.values import (
    FLOATS,
    INSTANTS,
    INTEGERS,
    LISTS,
    NUMBERS,
    decimal_size,
    json_member_sql,
    json_sql,
    kind_of,
    member_sql,
    members,
    text_sql,
)
from querylane_tui.core.sql.dialect import DUCKDB
from querylane_tui.core.sql.patterns import HALF_OFFSET
from querylane_tui.core.sql.quoting import literal

JSON = DuckDBPyType("JSON")


@dataclass(frozen=True)
class DuckValue(Value):
    dialect = DUCKDB

    sql: str
    type: DuckDBPyType
    exists: str | None = None

    @classmethod
    def of(cls, sql: str, type: DuckDBPyType, exists: str | None = None) -> Self:
        """Makes a value, taking a VARIANT as JSON."""
        if type.id == "variant":
            return cls(f"CAST({sql} AS JSON)", JSON, exists)
        return cls(sql, type, exists)

    @property
    def family(self) -> str:
        kind = kind_of(self.type)
        if kind in NUMBERS:
            return "number"
        if kind == "date" or kind.startswith("timestamp"):
            return "moment"
        return kind

    @property
    def type_name(self) -> str:
        return str(self.type)

    @property
    def null(self) -> str:
        return f"CAST(NULL AS {self.type})"

    def cast_to(self, type: DuckDBPyType) -> Cast:
        if type == self.type:
            return Cast(self.sql, "true")
        if kind_of(type) == "json":
            return Cast(
                f"CASE WHEN {self.sql} IS NOT NULL THEN CAST({json_sql(self.sql, self.type)} AS JSON) END", "true"
            )
        if kind_of(type) == "varchar" and self.type.id != "blob":
            return Cast(f"CASE WHEN {self.sql} IS NOT NULL THEN {self.text} END", "true")
        # DuckDB would take 1 for true, and "yes" too.
        if "boolean" in (type.id, self.type.id):
            is_spelt_so = f"lower({self.text}) IN ('true', 'false')" if self.type.id == "varchar" else "false"
            return Cast(f"TRY_CAST({self.sql} AS {type})", is_spelt_so)
        return Cast(f"TRY_CAST({self.sql} AS {type})", survives(self.sql, self.type, type))

    @property
    def decimal_size(self) -> tuple[int, int] | None:
        return decimal_size(self.type)

    @property
    def is_whole(self) -> bool:
        return self.type.id in INTEGERS or self.type.id == "date"

    @property
    def is_float(self) -> bool:
        return self.type.id in FLOATS

    @property
    def text(self) -> str:
        # A collation on the column must not make `a` equal to `A`.
        return f"({text_sql(self.sql, self.type)} COLLATE C)"

    @property
    def comparable_text(self) -> str:
        trimmed = rf"regexp_replace({self.text}, '(\.\d*[1-9])0+$|\.0+$', '\1')"
        if self.family == "json":
            return f"CASE WHEN json_type({self.sql}) = 'DOUBLE' THEN {trimmed} ELSE {self.text} END"
        if self.is_float or self.decimal_size:
            return trimmed
        return self.text

    @property
    def key(self) -> str:
        if self.family == "json":
            return self.comparable_text
        return self.sql

    @property
    def seconds(self) -> str:
        return f"epoch({self.sql})"

    def member(self, step: str | int) -> Self | None:
        kind = kind_of(self.type)
        if kind == "json":
            sql = json_member_sql(self.sql, step)
            return self.of(sql, JSON, f"{sql} IS NOT NULL")
        if kind in LISTS and isinstance(step, int):
            [(_, item_type)] = members(self.type)
            return self.of(f"({self.sql})[{step + 1}]", item_type, f"len({self.sql}) > {step}")
        if kind == "map" and isinstance(step, str):
            (_, key_type), (_, value_type) = members(self.type)
            if key_type.id == "varchar":
                key = literal(step)
                return self.of(f"({self.sql})[{key}]", value_type, f"map_contains({self.sql}, {key})")
        if kind == "struct" and isinstance(step, str):
            fields = members(self.type)
            position = position_of(step, [name for name, _ in fields])
            if position is not None:
                return self.of(member_sql(self.sql, self.type, position), fields[position][1], self.exists)
        return None

    def is_blank(self) -> str:
        return f"regexp_full_match({self.text}, '{BLANKS}')"

    def is_nothing(self) -> str:
        if self.family == "json":
            return f"({self.sql} IS NULL OR json_type({self.sql}) = 'NULL')"
        return super().is_nothing()

    def is_nan(self) -> str:
        if self.family == "json":
            return f"coalesce(lower(CAST({self.sql} AS VARCHAR)) IN ('nan', '-nan'), false)"
        return super().is_nan()

    def compare(self, operator: str, bound: Bound) -> str:
        if self.family != "json":
            return super().compare(operator, bound)
        if isinstance(bound, int | Decimal):
            type = "DOUBLE"
        elif isinstance(bound, datetime):
            type = "TIMESTAMPTZ"
        else:
            type = "DATE"
        # A JSON value of another kind than the bound counts as beyond it.
        typed = f"TRY_CAST({self.text} AS {type})"
        return f"coalesce({typed} {operator} {literal(bound)} OR NOT isfinite({typed}), true)"

    def moment_keys(self, other: Value) -> tuple[str, str]:
        assert isinstance(other, DuckValue)
        kinds = {self.type.id, other.type.id}
        if kinds.isdisjoint(INSTANTS):
            return self.sql, other.sql
        # Left to itself, IN takes a time without a zone for UTC, where `=` takes it for this machine's.
        type = "TIMESTAMPTZ_NS" if any(kind.endswith("_ns") for kind in kinds) else "TIMESTAMPTZ"
        return f"{self.sql}::{type}", f"{other.sql}::{type}"


def in_halves(text: str) -> str:
    """Returns SQL for the text as `patterns.split_halves` gives it."""
    code = "(unicode(letter) - 65536)"
    halves = f"chr({0xD800 + HALF_OFFSET} + {code} // 1024) || chr({0xDC00 + HALF_OFFSET} + {code} % 1024)"
    letters = f"regexp_extract_all({text}, '(?s).')"
    split = f"array_to_string(list_transform({letters}, lambda letter: if({code} < 0, letter, {halves})), '')"
    has_long = rf"strlen({text}) <> length({text}) AND regexp_matches({text}, '[\x{{10000}}-\x{{10FFFF}}]')"
    return f"CASE WHEN {has_long} THEN {split} ELSE {text} END"
