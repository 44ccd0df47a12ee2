"""Rows from a database, as a CSV file of text and the query that gives them their types back."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from querylane_tui.core.connectors.databases.driver import Fetched
from querylane_tui.core.connectors.formats.proof import decimal_type, size_questions
from querylane_tui.core.connectors.formats.spellings import DECIMAL, DOUBLE, VALUE
from querylane_tui.core.local.casts import PLAIN_NUMBER
from querylane_tui.core.local.cursor import Cursor
from querylane_tui.core.local.names import unique_names
from querylane_tui.core.sql.quoting import identifier, literal

NULL = "\\N"
ANY_NUMBER = "any number"
_USUAL_LINE_BYTES = 2_000_000


@dataclass(frozen=True)
class Conversion:
    """How a column's text is converted to its value."""

    type: str
    """A DuckDB type, or ANY_NUMBER for the DECIMAL that holds all the values."""
    prepare: str = VALUE
    doubtful: bool = False
    """Whether some value may not fit, such as MySQL's zero date. The column then stays text."""
    places: int = 0
    """The fewest decimal places that ANY_NUMBER gets."""

    def sql(self, text: str) -> str:
        return f"CAST({self.prepare.replace(VALUE, text)} AS {self.type})"


TEXT = Conversion("VARCHAR")
BYTES = Conversion("BLOB", f"unhex(substr({VALUE}, 3))")
"""Reads `\\x` and hex digits."""


def _stored_width(width: int) -> int:
    """A single column gets a constant one after it, which keeps a lone null from being a blank line."""
    return max(width, 2) if width else 0


def header_line(width: int) -> bytes:
    """Returns the spool's first line, from which DuckDB takes the line end."""
    return b",".join([b"c"] * _stored_width(width)) + b"\n"


def write_spool(
    file: Path, width: int, batches: Iterable[Sequence[Sequence[Any]]], cursor: Cursor, kinds: Sequence[set[type]] = ()
) -> int:
    """Writes rows of text, numbers and bytes to the file. Returns an upper bound on the longest line's bytes.

    `kinds` gathers the Python types of each column.
    """
    longest = 0
    end = ",1\n" if width == 1 else "\n"
    with file.open("w", encoding="utf-8", newline="") as spool:
        spool.write(header_line(width).decode())
        for batch in batches:
            cursor.check_cancelled()
            columns = list(zip(*batch, strict=True))
            types = [set(map(type, column)) for column in columns]
            for seen, each in zip(kinds, types, strict=False):
                seen |= each
            formats, fields = zip(*map(_as_fields, columns, types), strict=True)
            lines = list(map((",".join(formats) + end).__mod__, zip(*fields, strict=True)))
            longest = max(longest, max(map(len, lines)))
            spool.write("".join(lines))
    return 4 * longest


def _as_fields(column: Sequence[Any], types: set[type]) -> tuple[str, Sequence[Any]]:
    """Returns a format for the column, and its values. Most columns need no step of Python for each value."""
    if types <= {int, float}:
        return "%s", column
    if types == {str} and '"' not in "".join(column):
        return '"%s"', column
    return "%s", list(map(_as_field, column))


def _as_field(value: object) -> str:
    if value is None:
        return NULL
    if isinstance(value, bytes):
        return "\\x" + value.hex()
    return '"' + str(value).replace('"', '""') + '"'


def spool_source(file: Path, width: int, longest: int) -> str:
    columns = ", ".join(f"c{n}: 'VARCHAR'" for n in range(_stored_width(width)))
    return (
        f"read_csv({literal(str(file))}, columns = {{{columns}}}, header = true, auto_detect = false, hive_partitioning = false,"
        f""" delim = ',', quote = '"', escape = '"', nullstr = '{NULL}', allow_quoted_nulls = false,"""
        f" max_line_size = {max(longest + 100, _USUAL_LINE_BYTES)})"
    )


def typed_select(cursor: Cursor, source: str, names: Sequence[str], conversions: Sequence[Conversion]) -> Fetched:
    names = unique_names(names)
    settled = settle(cursor, source, conversions)
    values = [f"{conversion.sql(f'c{n}')} AS {identifier(names[n])}" for n, conversion in enumerate(settled)]
    inferred = [name for name, conversion in zip(names, conversions, strict=True) if conversion.type == ANY_NUMBER]
    return Fetched(f"SELECT {', '.join(values)} FROM {source}", inferred)


def settle(cursor: Cursor, source: str, conversions: Sequence[Conversion]) -> list[Conversion]:
    """Returns conversions that every value of the columns `c0`, `c1` and so on fits.

    It takes one scan, unless a value doesn't fit.
    """
    aggregates = [_aggregates(f"c{n}", conversion) for n, conversion in enumerate(conversions)]
    every = [question for asked in aggregates for question in asked]
    answers = iter(cursor.one(f"SELECT {', '.join(every)} FROM {source}") if every else ())
    settled = []
    for n, conversion in enumerate(conversions):
        misfits, *sizes = [next(answers) or 0 for _ in aggregates[n]] or [0]
        if misfits:
            conversion = _fallback(cursor, source, f"c{n}", conversion)
        elif sizes:
            whole_digits, places, _ = sizes
            conversion = Conversion(
                decimal_type(whole_digits, max(places, conversion.places)) or "VARCHAR", conversion.prepare
            )
        settled.append(conversion)
    return settled


def _aggregates(text: str, conversion: Conversion) -> list[str]:
    prepared = conversion.prepare.replace(VALUE, text)
    if conversion.type == ANY_NUMBER:
        return [f"count_if(NOT regexp_full_match({text}, '{PLAIN_NUMBER}'))", *size_questions(DECIMAL, prepared)]
    if conversion.doubtful:
        return [f"count_if({text} IS NOT NULL AND TRY_CAST({prepared} AS {conversion.type}) IS NULL)"]
    return []


def _fallback(cursor: Cursor, source: str, text: str, conversion: Conversion) -> Conversion:
    """Returns the conversion for a column whose first choice failed.

    No DECIMAL holds NaN or infinity, so DOUBLE is taken if it holds every other value too.
    """
    if conversion.type != ANY_NUMBER and not conversion.type.startswith("DECIMAL"):
        return TEXT
    misfits = cursor.run(f"SELECT 1 FROM {source} WHERE NOT {DOUBLE.fits(text)} AND {text} IS NOT NULL LIMIT 1")
    if misfits:
        return TEXT
    return Conversion("DOUBLE")
