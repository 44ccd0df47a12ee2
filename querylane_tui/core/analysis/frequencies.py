"""A column's most common values, and how its numbers or times are spread."""

from dataclasses import dataclass
from typing import NamedTuple

from querylane_tui.core.analysis.plotting import histogram
from querylane_tui.core.engines.base import LONGEST_CELL
from querylane_tui.core.engines.rows import Rows

MOST_VALUES = 100


class Frequency(NamedTuple):
    text: str | None
    rows: int
    condition: str | None
    """SQL that picks the rows with this value. A value that is too long to show has none."""


@dataclass
class Frequencies:
    distinct: int
    values: list[Frequency]
    """The most common first."""
    bins: list[tuple[str, int]]
    """For a column of many numbers or times, how many rows are in each stretch."""


def frequencies(rows: Rows, column: str) -> Frequencies:
    """Raises NodeError."""
    value = rows.values()[column]
    counted = f"SELECT {value.text} AS v, count(*) AS n FROM {rows.source} GROUP BY 1"
    found = rows.ask(
        f"SELECT left(v, {LONGEST_CELL + 1}), n, count(*) OVER () FROM ({counted}) AS c"
        f" ORDER BY n DESC, v NULLS LAST LIMIT {MOST_VALUES}"
    )
    distinct = found[0][2] if found else 0
    values = [Frequency(text, count, _condition(rows, column, text)) for text, count, _ in found]
    bins = []
    if distinct > 10 and value.family in ("number", "moment"):
        bins = histogram(rows, value)
    return Frequencies(distinct, values, bins)


def _condition(rows: Rows, column: str, text: str | None) -> str | None:
    family = rows.values()[column].family
    name = rows.dialect.readable_name(column)
    if text is None:
        return f"{name} IS NULL"
    if len(text) > LONGEST_CELL or family not in ("number", "moment", "varchar", "uuid", "boolean"):
        return None
    is_whole = family == "number" and text.removeprefix("-").isdigit()
    if is_whole or family == "boolean":
        return f"{name} = {text}"
    return f"{name} = {rows.dialect.literal(text)}"
