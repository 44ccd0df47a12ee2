"""Values inside a row, and Spark SQL that spells them exactly as `show` prints them."""

from dataclasses import dataclass

from pyspark.sql import types
from pyspark.sql.types import ArrayType, DataType, MapType, StructType

from querylane_tui.core.engines.base import Misfit
from querylane_tui.core.engines.comparisons import BLANKS, position_of
from querylane_tui.core.engines.spark.datatypes import NESTED, TEXTS, Columns, leaves, name_of
from querylane_tui.core.engines.spark.dialect import identifier, literal
from querylane_tui.core.engines.spark.floats import FLOATS, float_text, is_finite
from querylane_tui.core.gates.paths import Path
from querylane_tui.core.sql.quoting import json_object_sql

MOMENTS = (types.DateType, types.TimestampType, types.TimestampNTZType)
_SPELLED = (*TEXTS, *MOMENTS, types.NumericType, types.BooleanType, types.TimeType, types.NullType)
_ZEROS = literal(r"(\.[0-9]*[1-9])0+\z|\.0+\z")


def column_sql(name: str) -> str:
    """A column of the table aliased `#`."""
    return f"`#`.{identifier(name)}"


@dataclass(frozen=True)
class Value:
    sql: str
    type: DataType
    exists: str | None = None
    """The condition under which a row has it, where the type doesn't promise that: maps and list positions."""

    def follow(self, path: Path) -> "Value | None":
        """None if the type has no such place. Raises Misfit."""
        value: Value | None = self
        for step in path:
            value = value and value._step(step)
        return value

    def _step(self, step: str | int) -> "Value | None":
        match self.type, step:
            case ArrayType(), int():
                return Value(f"get({self.sql}, {step})", self.type.elementType, f"size({self.sql}) > {step}")
            case MapType(keyType=types.StringType()), str():
                key = literal(step)
                return Value(
                    f"try_element_at({self.sql}, {key})", self.type.valueType, f"map_contains_key({self.sql}, {key})"
                )
            case StructType(), str() if (index := position_of(step, self.type.names)) is not None:
                field = self.type.fields[index]
                return Value(f"{self.sql}.{identifier(field.name)}", field.dataType, self.exists)
            case types.VariantType(), _:
                raise Misfit("On Spark a path can't lead into a VARIANT. Cast it to a struct")
        return None

    @property
    def family(self) -> str:
        for family, kinds in (("number", types.NumericType), ("moment", MOMENTS), ("varchar", TEXTS)):
            if isinstance(self.type, kinds):
                return family
        return self.type.typeName()

    @property
    def is_whole(self) -> bool:
        return isinstance(self.type, types.IntegralType | types.DateType)

    @property
    def seconds(self) -> str:
        if isinstance(self.type, types.TimestampType):
            return f"unix_micros({self.sql}) / 1e6"
        clock = "" if self.is_whole else f" + hour({self.sql}) * 3600 + minute({self.sql}) * 60 + second({self.sql})"
        return f"(unix_date(CAST({self.sql} AS DATE)) * 864e2{clock})"

    @property
    def instant(self) -> str:
        """Of a moment. A clock time that comes twice in a night is the second, as in DuckDB."""
        first = f"CAST({self.sql} AS TIMESTAMP)"
        if not isinstance(self.type, types.TimestampNTZType):
            return first
        later = (f"{first} + INTERVAL {minutes} MINUTES" for minutes in (60, 30))
        same_clock = (f"WHEN CAST({each} AS STRING) = CAST({self.sql} AS STRING) THEN {each}" for each in later)
        return f"CASE {' '.join(same_clock)} ELSE {first} END"

    @property
    def is_finite(self) -> str:
        """Spark has no infinite date, but finds one far past the year 9999 in DuckDB's Parquet."""
        if self.family == "moment":
            return f"{self.sql} <= CAST('9999-12-31{'' if self.is_whole else ' 23:59:59.999999'}' AS {self.type.simpleString()})"
        return is_finite(self.sql) if isinstance(self.type, FLOATS) else "true"

    @property
    def text(self) -> str:
        return text_sql(self.sql, self.type)

    @property
    def comparable_text(self) -> str:
        return without_zeros(self.text) if isinstance(self.type, types.FractionalType) else self.text

    @property
    def key(self) -> str:
        """Equal for values that Unique counts as the same. Raises Misfit."""
        if isinstance(self.type, FLOATS):  # one zero and one NaN, whatever their signs
            return f"if(isnan({self.sql}), CAST('NaN' AS DOUBLE), CAST({self.sql} AS DOUBLE) + 0D)"
        if any(isinstance(leaf, (*FLOATS, types.VariantType)) for leaf in leaves(self.type)):
            raise Misfit(f"Spark can't compare values of {name_of(self.type)} exactly. Name the fields inside it")
        formats = (
            "'timestampFormat', 'yyyy-MM-dd HH:mm:ss.SSSSSSxxx', 'timestampNTZFormat', 'yyyy-MM-dd HH:mm:ss.SSSSSS'"
        )
        return (
            f"to_json({self.sql}, map({formats}))" if "map<" in self.type.simpleString() else self.sql
        )  # no grouping by a map

    @property
    def has_exact_text(self) -> bool:
        """Whether, by its type, `text` is what it would be on this machine. For a float it depends on the value."""
        inside = isinstance(self.type, NESTED)
        return all(
            isinstance(leaf, _SPELLED) and not (inside and isinstance(leaf, FLOATS)) for leaf in leaves(self.type)
        )

    def is_empty(self) -> str:
        if isinstance(self.type, types.VariantType):
            return Value(f"CAST({self.sql} AS STRING)", types.StringType()).is_empty()
        if not isinstance(self.type, TEXTS):
            return f"({self.sql} IS NULL)"
        blank = literal(rf"\A{BLANKS}\z")  # most text starts with a visible ASCII character, which spares it the regex
        return (
            f"(CASE WHEN {self.text} BETWEEN '!' AND '~' THEN false ELSE coalesce({self.text} RLIKE {blank}, true) END)"
        )

    def is_nan(self) -> str:
        return f"coalesce(isnan({self.sql}), false)" if isinstance(self.type, FLOATS) else "false"


def as_filter(condition: str) -> str:
    """Sail fails on a lambda in a filter that it hands to its Parquet reader, and hands on none that has rand()."""
    return f"(({condition}) OR rand() < 0)" if " -> " in condition else condition


def without_zeros(number: str) -> str:
    return f"regexp_replace({number}, {_ZEROS}, '$1')"


def text_sql(value: str, type: DataType, depth: int = 0) -> str:
    """NULL for null."""
    plain = f"CAST({value} AS STRING)"
    if isinstance(type, TEXTS):  # a collation on the column must not make `a` equal to `A`
        return (
            value if getattr(type, "collation", "UTF8_BINARY") == "UTF8_BINARY" else f"collate({value}, 'UTF8_BINARY')"
        )
    if isinstance(type, NESTED):
        return f"CASE WHEN {value} IS NOT NULL THEN {json_sql(value, type, depth)} END"
    if isinstance(type, FLOATS):
        return float_text(value)
    if isinstance(type, types.TimestampType):
        return f"concat(replace({plain}, ' ', 'T'), date_format({value}, 'xxx'))"
    if isinstance(type, types.TimestampNTZType):
        return f"replace({plain}, ' ', 'T')"
    return f"hex({value})" if isinstance(type, types.BinaryType) else plain


def json_sql(value: str, type: DataType, depth: int = 0) -> str:
    """Never NULL."""
    item = f"item{depth}"
    if isinstance(type, ArrayType):
        each = json_sql(item, type.elementType, depth + 1)
        spelled = f"concat('[', array_join(transform({value}, {item} -> {each}), ','), ']')"
    elif isinstance(type, MapType):
        key, entry = (
            _string(text_sql(f"{item}.key", type.keyType, depth + 1)),
            json_sql(f"{item}.value", type.valueType, depth + 1),
        )
        spelled = f"concat('{{', array_join(transform(map_entries({value}), {item} -> concat({key}, ':', {entry})), ','), '}}')"
    elif isinstance(type, StructType):
        fields = [
            (each.name, json_sql(f"{value}.{identifier(each.name)}", each.dataType, depth)) for each in type.fields
        ]
        spelled = json_object_sql(fields, literal)
    elif isinstance(type, FLOATS):
        text = text_sql(value, type)
        spelled = f"if({is_finite(value)}, {text}, concat('\"', {text}, '\"'))"
    elif isinstance(type, types.NumericType | types.BooleanType):
        spelled = text_sql(value, type)
    else:
        spelled = f"to_json({value})" if isinstance(type, types.VariantType) else _string(text_sql(value, type))
    return f"CASE WHEN {value} IS NULL THEN 'null' ELSE {spelled} END"


def row_json_sql(columns: Columns) -> str:
    return json_object_sql([(name, json_sql(column_sql(name), type)) for name, type in columns], literal)


def _string(text: str) -> str:
    return rf"regexp_replace(to_json(array({text})), '\\A.|.\\z', '')"
