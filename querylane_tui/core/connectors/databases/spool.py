"""Rows from a database, as a CSV file of text and the query that gives them their types back."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from querylane_tui.core.connectors.casts import PLAIN_NUMBER
from querylane_tui.core.connectors.databases.driver import Fetched
from querylane_tui.core.connectors.files.header import unique_names
from querylane_tui.core.connectors.files.proof import decimal_type, size_questions
from querylane_tui.core.connectors.files.spellings import DECIMAL, DOUBLE, VALUE
from querylane_tui.core.engines.duck.cursor import Cursor
from querylane_tui.core.sql.quoting import identifier, literal

NULL = "\\N"
ANY_NUMBER = "any number"
_USUAL_LINE_BYTES = 2_000_000


@dataclass(frozen=True)
class Reading:
    """How a column's text becomes its value."""

    type: str
    """A DuckDB type, or ANY_NUMBER for the DECIMAL that holds all the values."""
    prepare: str = VALUE
    doubtful: bool = False
    """Whether some value may not fit, such as MySQL's zero date. The column then stays text."""
    places: int = 0
    """The fewest decimal places that ANY_NUMBER gets."""

    def sql(self, text: str) -> str:
        return f"CAST({self.prepare.replace(VALUE, text)} AS {self.type})"


TEXT = Reading("VARCHAR")
BYTES = Reading("BLOB", f"unhex(substr({VALUE}, 3))")
"""From `\\x` and hex digits."""


def header_line(width: int) -> bytes:
    """DuckDB takes the line end from the first line. A last, constant column keeps a lone null from being a blank line."""
    return b",".join([b"c"] * (width + (width == 1))) + b"\n"


def write_spool(file: Path, width: int, batches: Iterable[Sequence[Sequence[str | None]]], cursor: Cursor) -> int:
    """Returns a bound on the longest line's bytes."""
    longest, end = 0, ",1\n" if width == 1 else "\n"
    with file.open("w", encoding="utf-8", newline="") as spool:
        spool.write(header_line(width).decode())
        for batch in batches:
            cursor.check_cancelled()
            lines = [
                ",".join([NULL if text is None else '"' + text.replace('"', '""') + '"' for text in row]) + end
                for row in batch
            ]
            longest = max(longest, *map(len, lines), 0)
            spool.writelines(lines)
    return 4 * longest


def spool_source(file: Path, width: int, longest: int) -> str:
    columns = ", ".join(f"c{n}: 'VARCHAR'" for n in range(width + (width == 1)))
    return (
        f"read_csv({literal(str(file))}, columns = {{{columns}}}, header = true, auto_detect = false, hive_partitioning = false,"
        f""" delim = ',', quote = '"', escape = '"', nullstr = '{NULL}', allow_quoted_nulls = false,"""
        f" max_line_size = {max(longest + 100, _USUAL_LINE_BYTES)})"
    )


def typed_select(cursor: Cursor, source: str, names: Sequence[str], readings: Sequence[Reading]) -> Fetched:
    names = unique_names(names)
    settled = settle(cursor, source, readings)
    values = [f"{reading.sql(f'c{n}')} AS {identifier(names[n])}" for n, reading in enumerate(settled)]
    inferred = [name for name, reading in zip(names, readings, strict=True) if reading.type == ANY_NUMBER]
    return Fetched(f"SELECT {', '.join(values)} FROM {source}", inferred)


def settle(cursor: Cursor, source: str, readings: Sequence[Reading]) -> list[Reading]:
    """For the columns `c0`, `c1` and so on, the readings that every value fits. One scan, unless one doesn't."""
    questions = [_questions(f"c{n}", reading) for n, reading in enumerate(readings)]
    every = [question for asked in questions for question in asked]
    answers = iter(cursor.one(f"SELECT {', '.join(every)} FROM {source}") if every else ())
    settled = []
    for n, reading in enumerate(readings):
        misfits, *sizes = [next(answers) or 0 for _ in questions[n]] or [0]
        if misfits:
            reading = _fallback(cursor, source, f"c{n}", reading)
        elif sizes:
            whole_digits, places, _ = sizes
            reading = Reading(decimal_type(whole_digits, max(places, reading.places)) or "VARCHAR", reading.prepare)
        settled.append(reading)
    return settled


def _questions(text: str, reading: Reading) -> list[str]:
    prepared = reading.prepare.replace(VALUE, text)
    if reading.type == ANY_NUMBER:
        return [f"count_if(NOT regexp_full_match({text}, '{PLAIN_NUMBER}'))", *size_questions(DECIMAL, prepared)]
    if reading.doubtful:
        return [f"count_if({text} IS NOT NULL AND TRY_CAST({prepared} AS {reading.type}) IS NULL)"]
    return []


def _fallback(cursor: Cursor, source: str, text: str, reading: Reading) -> Reading:
    """No DECIMAL holds NaN or infinity. A DOUBLE does, and is taken if it holds every other value too."""
    if reading.type != ANY_NUMBER and not reading.type.startswith("DECIMAL"):
        return TEXT
    misfits = cursor.run(f"SELECT 1 FROM {source} WHERE NOT {DOUBLE.fits(text)} AND {text} IS NOT NULL LIMIT 1")
    return TEXT if misfits else Reading("DOUBLE")
