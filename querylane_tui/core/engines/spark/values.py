"""Spark's SQL for a value inside a row, and for its text exactly as `show` prints it."""

from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal
from typing import Self

from pyspark.sql import types
from pyspark.sql.types import ArrayType, DataType, MapType, StructType

from querylane_tui.core.engines.rows import CheckMismatch
from querylane_tui.core.engines.spark.datatypes import NESTED, TEXTS, SparkColumns, in_sql, leaves, name_of
from querylane_tui.core.engines.spark.dialect import SPARK, identifier, literal
from querylane_tui.core.engines.spark.floats import FLOATS, float_text, is_finite
from querylane_tui.core.engines.values import BLANKS, Bound, Value, beyond_decimal
from querylane_tui.core.local.names import position_of
from querylane_tui.core.sql.quoting import json_object_sql

MOMENTS = (types.DateType, types.TimestampType, types.TimestampNTZType)
_SPELLED = (*TEXTS, *MOMENTS, types.NumericType, types.BooleanType, types.TimeType, types.NullType)
_ZEROS = literal(r"(\.[0-9]*[1-9])0+\z|\.0+\z")


def column_sql(name: str) -> str:
    """Refers to a column of the table aliased `#`."""
    return f"`#`.{identifier(name)}"


@dataclass(frozen=True)
class SparkValue(Value):
    dialect = SPARK
    sql: str
    type: DataType
    exists: str | None = None

    @property
    def family(self) -> str:
        for family, kinds in (("number", types.NumericType), ("moment", MOMENTS), ("varchar", TEXTS)):
            if isinstance(self.type, kinds):
                return family
        return self.type.typeName()

    def member(self, step: str | int) -> Self | None:
        match self.type, step:
            case ArrayType(), int():
                sql = f"get({self.sql}, {step})"
                return replace(self, sql=sql, type=self.type.elementType, exists=f"size({self.sql}) > {step}")
            case MapType(keyType=types.StringType()), str():
                sql = f"try_element_at({self.sql}, {literal(step)})"
                exists = f"map_contains_key({self.sql}, {literal(step)})"
                return replace(self, sql=sql, type=self.type.valueType, exists=exists)
            case StructType(), str():
                position = position_of(step, self.type.names)
                if position is not None:
                    field = self.type.fields[position]
                    return replace(self, sql=f"{self.sql}.{identifier(field.name)}", type=field.dataType)
            case types.VariantType(), _:
                raise CheckMismatch("On Spark a path can't lead into a VARIANT. Cast it to a struct")
        return None

    @property
    def type_name(self) -> str:
        return name_of(self.type)

    @property
    def null(self) -> str:
        return f"CAST(NULL AS {in_sql(self.type)})"

    @property
    def decimal_size(self) -> tuple[int, int] | None:
        if isinstance(self.type, types.DecimalType):
            return self.type.precision, self.type.scale
        return None

    @property
    def is_float(self) -> bool:
        return isinstance(self.type, FLOATS)

    @property
    def is_whole(self) -> bool:
        return isinstance(self.type, types.IntegralType | types.DateType)

    @property
    def seconds(self) -> str:
        if isinstance(self.type, types.TimestampType):
            return f"unix_micros({self.sql}) / 1e6"
        if self.is_whole:
            clock = ""
        else:
            clock = f" + hour({self.sql}) * 3600 + minute({self.sql}) * 60 + second({self.sql})"
        return f"(unix_date(CAST({self.sql} AS DATE)) * 864e2{clock})"

    @property
    def instant(self) -> str:
        """The SQL of a moment as an instant. A clock time that comes twice in a night is the second, as in DuckDB."""
        first = f"CAST({self.sql} AS TIMESTAMP)"
        if not isinstance(self.type, types.TimestampNTZType):
            return first
        later = (f"{first} + INTERVAL {minutes} MINUTES" for minutes in (60, 30))
        same_clock = (f"WHEN CAST({each} AS STRING) = CAST({self.sql} AS STRING) THEN {each}" for each in later)
        return f"CASE {' '.join(same_clock)} ELSE {first} END"

    @property
    def is_finite(self) -> str:
        """The condition that the value is finite.

        Spark has no infinite date, but finds one far past the year 9999 in DuckDB's Parquet.
        """
        if self.family == "moment":
            last = "9999-12-31" if self.is_whole else "9999-12-31 23:59:59.999999"
            return f"{self.sql} <= CAST('{last}' AS {self.type.simpleString()})"
        if isinstance(self.type, FLOATS):
            return is_finite(self.sql)
        return "true"

    @property
    def text(self) -> str:
        return text_sql(self.sql, self.type)

    @property
    def comparable_text(self) -> str:
        if isinstance(self.type, types.FractionalType):
            return without_zeros(self.text)
        return self.text

    @property
    def key(self) -> str:
        if isinstance(self.type, FLOATS):  # one zero and one NaN, whatever their signs
            return f"if(isnan({self.sql}), CAST('NaN' AS DOUBLE), CAST({self.sql} AS DOUBLE) + 0D)"
        if any(isinstance(leaf, (*FLOATS, types.VariantType)) for leaf in leaves(self.type)):
            raise CheckMismatch(
                f"Spark can't compare values of {name_of(self.type)} exactly. Name the fields inside it"
            )
        formats = (
            "'timestampFormat', 'yyyy-MM-dd HH:mm:ss.SSSSSSxxx', 'timestampNTZFormat', 'yyyy-MM-dd HH:mm:ss.SSSSSS'"
        )
        # No grouping by a map.
        if "map<" in self.type.simpleString():
            return f"to_json({self.sql}, map({formats}))"
        return self.sql

    @property
    def has_exact_text(self) -> bool:
        """Whether, by its type, `text` is what it would be on this machine. For a float, that depends on the value."""
        inside = isinstance(self.type, NESTED)
        return all(
            isinstance(leaf, _SPELLED) and not (inside and isinstance(leaf, FLOATS)) for leaf in leaves(self.type)
        )

    def is_empty(self) -> str:
        if isinstance(self.type, types.VariantType):
            return SparkValue(f"CAST({self.sql} AS STRING)", types.StringType()).is_empty()
        return super().is_empty()

    def is_blank(self) -> str:
        return f"{self.text} RLIKE " + literal(rf"\A{BLANKS}\z")

    def compare(self, operator: str, bound: Bound) -> str:
        if isinstance(bound, datetime):
            type = types.TimestampType() if bound.tzinfo else types.TimestampNTZType()
            own, other = self.moment_keys(SparkValue(literal(bound), type))
            return f"{own} {operator} {other}"
        assert isinstance(bound, int | Decimal)
        if self.is_float:
            return f"{self.key} {operator} CAST(CAST('{bound}' AS {self.type.simpleString()}) AS DOUBLE) + 0D"
        if isinstance(bound, int) and abs(bound) < 2**63:
            return super().compare(operator, bound)
        return beyond_decimal(self.sql, 20, 0, operator, bound)

    def moment_keys(self, other: Value) -> tuple[str, str]:
        assert isinstance(other, SparkValue)
        if any(isinstance(each.type, types.TimestampType) for each in (self, other)):
            return self.instant, other.instant
        return f"CAST({self.sql} AS TIMESTAMP_NTZ)", f"CAST({other.sql} AS TIMESTAMP_NTZ)"


def as_filter(condition: str) -> str:
    """Keeps a condition with a lambda away from Sail's Parquet reader, which fails on one.

    Sail pushes down no filter that has rand().
    """
    if " -> " in condition:
        return f"(({condition}) OR rand() < 0)"
    return condition


def without_zeros(number: str) -> str:
    return f"regexp_replace({number}, {_ZEROS}, '$1')"


def text_sql(value: str, type: DataType, depth: int = 0) -> str:
    """Returns SQL for the value as `show` prints it. A null stays NULL."""
    plain = f"CAST({value} AS STRING)"
    if isinstance(type, TEXTS):  # a collation on the column must not make `a` equal to `A`
        if getattr(type, "collation", "UTF8_BINARY") == "UTF8_BINARY":
            return value
        return f"collate({value}, 'UTF8_BINARY')"
    if isinstance(type, NESTED):
        return f"CASE WHEN {value} IS NOT NULL THEN {json_sql(value, type, depth)} END"
    if isinstance(type, FLOATS):
        return float_text(value)
    if isinstance(type, types.TimestampType):
        return f"concat(replace({plain}, ' ', 'T'), date_format({value}, 'xxx'))"
    if isinstance(type, types.TimestampNTZType):
        return f"replace({plain}, ' ', 'T')"
    if isinstance(type, types.BinaryType):
        return f"hex({value})"
    return plain


def json_sql(value: str, type: DataType, depth: int = 0) -> str:
    """Returns SQL for the value as JSON text. A null becomes the text `null`."""
    item = f"item{depth}"
    if isinstance(type, ArrayType):
        each = json_sql(item, type.elementType, depth + 1)
        json = f"concat('[', array_join(transform({value}, {item} -> {each}), ','), ']')"
    elif isinstance(type, MapType):
        key = _string(text_sql(f"{item}.key", type.keyType, depth + 1))
        entry = json_sql(f"{item}.value", type.valueType, depth + 1)
        json = f"concat('{{', array_join(transform(map_entries({value}), {item} -> concat({key}, ':', {entry})), ','), '}}')"
    elif isinstance(type, StructType):
        fields = [
            (each.name, json_sql(f"{value}.{identifier(each.name)}", each.dataType, depth)) for each in type.fields
        ]
        json = json_object_sql(fields, literal)
    elif isinstance(type, FLOATS):
        text = text_sql(value, type)
        json = f"if({is_finite(value)}, {text}, concat('\"', {text}, '\"'))"
    elif isinstance(type, types.NumericType | types.BooleanType):
        json = text_sql(value, type)
    elif isinstance(type, types.VariantType):
        json = f"to_json({value})"
    else:
        json = _string(text_sql(value, type))
    return f"CASE WHEN {value} IS NULL THEN 'null' ELSE {json} END"


def row_json_sql(columns: SparkColumns) -> str:
    return json_object_sql([(name, json_sql(column_sql(name), type)) for name, type in columns], literal)


def _string(text: str) -> str:
    return rf"regexp_replace(to_json(array({text})), '\\A.|.\\z', '')"
