"""Casts on the cluster, and the conditions that they change no value."""

from collections.abc import Iterator

from pyspark.sql import types
from pyspark.sql.types import ArrayType, DataType, MapType, StructType

from querylane_tui.core.engines.spark.datatypes import TEXTS, in_sql, name_of, with_leaves
from querylane_tui.core.engines.spark.values import SparkValue, text_sql, without_zeros
from querylane_tui.core.engines.values import Cast, JointType


def cast_to(value: SparkValue, type: DataType) -> str:
    if are_alike(value.type, type):
        return value.sql
    if isinstance(type, TEXTS):
        return value.text
    return f"try_cast({value.sql} AS {in_sql(type)})"


def are_alike(one: DataType, other: DataType) -> bool:
    return in_sql(one).lower() == in_sql(other).lower()


def survives(value: SparkValue, type: DataType) -> str:
    if isinstance(type, TEXTS):
        if isinstance(value.type, types.BinaryType):
            return "false"
        return "true"
    if any(isinstance(each, ArrayType | MapType | StructType) for each in (value.type, type)):
        shapes = (with_leaves(each, lambda _: types.StringType()) for each in (value.type, type))
        if not are_alike(*shapes):  # Spark would fill a struct by position, whatever the names
            return "false"
    cast = SparkValue(cast_to(value, type), type)
    if value.family == "varchar":
        if cast.family == "moment":
            text = f"replace({value.text}, ' ', 'T')"
        else:
            text = value.text
        if cast.family == "number":
            return f"{without_zeros(text)} = {cast.comparable_text}"
        return f"{text} = {cast.text}"
    back = text_sql(f"try_cast({cast.sql} AS {in_sql(value.type)})", value.type)
    return f"{back} = {value.text}"


def joint_types(kept: SparkValue, new: SparkValue) -> Iterator[JointType]:
    def exact(value: SparkValue, type: DataType) -> Cast:
        is_exact = "true" if are_alike(value.type, type) else survives(value, type)
        return Cast(cast_to(value, type), is_exact)

    yield JointType(kept.type_name, None, exact(new, kept.type))
    for type in _wider_types(kept, new):
        yield JointType(name_of(type), exact(kept, type), exact(new, type))


def _wider_types(kept: SparkValue, new: SparkValue) -> Iterator[DataType]:
    if kept.family == new.family == "number":
        if kept.is_whole and new.is_whole:
            yield types.LongType()
        elif not (kept.is_float or new.is_float):
            places = max((each.decimal_size or (0, 0))[1] for each in (kept, new))
            yield types.DecimalType(38, places)
        yield types.DoubleType()
    elif isinstance(kept.type, types.DateType) and new.family == "moment":
        yield new.type
