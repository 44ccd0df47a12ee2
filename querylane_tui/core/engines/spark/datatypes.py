"""Spark's types: in its own SQL, and by the names that history has for them on every engine."""

from collections.abc import Callable, Sequence

from pyspark.sql import types
from pyspark.sql.types import ArrayType, DataType, MapType, StructField, StructType

from querylane_tui.core.engines.spark.dialect import identifier
from querylane_tui.core.local.values import type_named
from querylane_tui.core.sql import quoting
from querylane_tui.store.records import Column

SparkColumns = Sequence[tuple[str, DataType]]
TEXTS = (types.StringType, types.CharType, types.VarcharType)
NESTED = (ArrayType, MapType, StructType)
_NAMES: dict[type, str] = {
    **dict.fromkeys(TEXTS, "VARCHAR"),
    types.BooleanType: "BOOLEAN",
    types.ByteType: "TINYINT",
    types.ShortType: "SMALLINT",
    types.IntegerType: "INTEGER",
    types.LongType: "BIGINT",
    types.FloatType: "FLOAT",
    types.DoubleType: "DOUBLE",
    types.DateType: "DATE",
    types.TimeType: "TIME",
    types.TimestampNTZType: "TIMESTAMP",
    types.TimestampType: "TIMESTAMP WITH TIME ZONE",
    types.DayTimeIntervalType: "INTERVAL",
    types.BinaryType: "BLOB",
}


def columns_of(schema: StructType) -> SparkColumns:
    return [(field.name, field.dataType) for field in schema.fields]


def leaves(type: DataType) -> list[DataType]:
    match type:
        case ArrayType():
            return leaves(type.elementType)
        case MapType():
            return leaves(type.keyType) + leaves(type.valueType)
        case StructType():
            return [leaf for field in type.fields for leaf in leaves(field.dataType)]
    return [type]


def with_leaves(type: DataType, change: Callable[[DataType], DataType]) -> DataType:
    """Returns the type with `change` applied to each leaf. Every part of the result may be null."""
    match type:
        case ArrayType():
            return ArrayType(with_leaves(type.elementType, change))
        case MapType():
            return MapType(with_leaves(type.keyType, change), with_leaves(type.valueType, change))
        case StructType():
            return StructType([StructField(each.name, with_leaves(each.dataType, change)) for each in type.fields])
    return change(type)


def in_sql(type: DataType) -> str:
    match type:
        case ArrayType():
            return f"ARRAY<{in_sql(type.elementType)}>"
        case MapType():
            return f"MAP<{in_sql(type.keyType)}, {in_sql(type.valueType)}>"
        case StructType():
            return f"STRUCT<{', '.join(f'{identifier(each.name)}: {in_sql(each.dataType)}' for each in type.fields)}>"
    return type.simpleString()


def is_known(type: DataType) -> bool:
    """Whether DuckDB has the same type, so that it can come to this machine as it is."""
    return all(leaf.__class__ in _NAMES or isinstance(leaf, types.DecimalType) for leaf in leaves(type))


def local_name(type: DataType) -> str:
    """Returns DuckDB's SQL for a type that `is_known`."""
    match type:
        case ArrayType():
            return f"{local_name(type.elementType)}[]"
        case MapType():
            return f"MAP({local_name(type.keyType)}, {local_name(type.valueType)})"
        case StructType():
            return f"STRUCT({', '.join(f'{quoting.identifier(each.name)} {local_name(each.dataType)}' for each in type.fields)})"
    return _NAMES.get(type.__class__) or type.simpleString()


def name_of(type: DataType) -> str:
    """Returns DuckDB's name for the type where it has one, so that Same columns holds when a job changes engine."""
    if is_known(type):
        return str(type_named(local_name(type)))
    return type.simpleString().upper()


def layout_of(columns: SparkColumns) -> list[Column]:
    return [Column(name, name_of(type)) for name, type in columns]


def storable(value: str, type: DataType) -> tuple[str, DataType]:
    """Returns the value and its type with each bare NULL cast to text, since Parquet has no type for one."""
    stored = with_leaves(type, lambda leaf: types.StringType() if isinstance(leaf, types.NullType) else leaf)
    has_void = any(isinstance(leaf, types.NullType) for leaf in leaves(type))
    if has_void:
        value = f"CAST({value} AS {in_sql(stored)})"
    return value, stored
