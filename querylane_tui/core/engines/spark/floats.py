"""Floating-point numbers as `show` prints them. Java writes 1.0E7 for 10000000.0, and Rust 1e16 for 1e+16."""

from pyspark.sql import types

FLOATS = (types.FloatType, types.DoubleType)


def is_finite(value: str) -> str:
    return f"abs({value}) <= 1.7976931348623157e308"


def float_text(value: str) -> str:
    """Returns SQL for a float's text: the server's own digits, which always give the number back, in our layout."""
    spelled, mantissa, figures = _pieces(value)
    exponent = f"coalesce(try_cast(regexp_extract({spelled}, '[eE](-?[0-9]+)', 1) AS INT), 0)"
    zeros = f"length(regexp_extract(replace({mantissa}, '.', ''), '^0*', 0))"
    point = f"(instr(concat({mantissa}, '.'), '.') - 1 - {zeros} + {exponent})"
    power = f"CAST(abs({point} - 1) AS STRING)"
    return f"""CASE WHEN abs({value}) = 0 OR (abs({value}) >= 1e-3 AND abs({value}) < 1e7) THEN CAST({value} AS STRING)
        WHEN isnan({value}) THEN 'NaN'
        ELSE concat(if({value} < 0, '-', ''), CASE WHEN NOT {is_finite(value)} THEN 'Infinity'
            WHEN {point} BETWEEN -3 AND 0 THEN concat('0.', repeat('0', -{point}), {figures})
            WHEN {point} BETWEEN 1 AND 16
                THEN concat(rpad({figures}, {point}, '0'), '.', coalesce(nullif(substr({figures}, {point} + 1), ''), '0'))
            ELSE concat(regexp_replace({figures}, '^(.)(.+)', '$1.$2'), if({point} > 0, 'e+', 'e-'), if(length({power}) = 1, '0', ''), {power})
        END) END"""


def has_sure_digits(value: str, type: types.DataType) -> str:
    """Returns the condition that every engine prints the same digits.

    Java 17 can be a digit off at the ends of a type's precision.
    """
    size = f"abs({value})"
    digits = f"length({_pieces(value)[2]})"
    if isinstance(type, types.FloatType):
        sure = f"{size} < 1e7 AND {size} > 1e-37 AND ({digits} <= 6 OR {size} BETWEEN 1 AND 1e5 AND {digits} = 7)"
    else:
        sure = f"({digits} <= 15 AND {size} > 1e-307) OR {size} BETWEEN 1e-7 AND 1e12"
    return f"({size} = 0 OR NOT {is_finite(value)} OR ({sure}))"


def _pieces(value: str) -> tuple[str, str, str]:
    spelled = f"CAST(abs({value}) AS STRING)"
    mantissa = f"regexp_replace({spelled}, '[eE].*', '')"
    return spelled, mantissa, f"regexp_replace(replace({mantissa}, '.', ''), '^0+|0+$', '')"
