"""A table's header, and the names that it gives the columns."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from querylane_tui.core.connectors.files.preamble import Row, header_position, is_data, reach
from querylane_tui.core.connectors.resource_settings import FileSettings
from querylane_tui.core.problems import NodeError

SAMPLE_ROWS = 200
LONGEST_PREAMBLE = 2000
MOST_COLUMNS = 16_384


@dataclass(frozen=True)
class Header:
    names: tuple[str, ...]
    unnamed: frozenset[str]
    above: int
    """How many rows are above the table."""
    is_a_row: bool = True


def sample_of(rows: Iterable[Row], skip: int | None) -> list[Row]:
    """The first rows: enough of the table, even below a long preamble."""
    sample: list[Row] = []
    wanted = SAMPLE_ROWS + (skip or 0)
    is_preamble = True
    for row in rows:
        is_preamble = is_preamble and len(sample) < LONGEST_PREAMBLE and reach(row) < 2 and len("".join(row)) < 1000
        wanted += is_preamble
        sample.append(row)
        if len(sample) == wanted:
            break
    return sample


def find_header(name: str, rows: Sequence[Row], settings: FileSettings, *, width: int | None = None) -> Header:
    """Raises NodeError."""
    first = next((n for n in range(settings.skip or 0, len(rows)) if reach(rows[n])), None)
    if first is None:
        raise NodeError(f"{name} is empty: it has no header{' after the rows to skip' if settings.skip else ''}.")
    if settings.header is False:
        return _named(name, [""] * (width or max(map(reach, rows[first:]))), first, is_a_row=False)
    above = first if settings.skip is not None else header_position(name, rows, first)
    if settings.header is None and is_data(rows[above], rows[above + 1 :]):
        raise NodeError(
            f"{name}:{above + 1}: This row looks like data. Set `header` to false if it is, or to true if it names the columns."
        )
    return _named(name, rows[above], above)


def unique_names(names: Sequence[str]) -> list[str]:
    """A name for every column, different from the others in SQL, which ignores case."""
    taken = {name.lower() for name in names}
    given: dict[str, str] = {}
    for position, name in enumerate(names, 1):
        stem = candidate = name or f"column{position}"
        number = 1
        while candidate.lower() in given or (candidate != name and candidate.lower() in taken):
            number += 1
            candidate = f"{stem}_{number}"
        given[candidate.lower()] = candidate
    return list(given.values())


def _named(name: str, cells: Row, above: int, *, is_a_row: bool = True) -> Header:
    if len(cells) > MOST_COLUMNS:
        raise NodeError(f"{name} has more than {MOST_COLUMNS:,} columns.")
    if re.search("[\0\udc80-\udcff]", "".join(cells)):
        raise NodeError(f"{name} isn't text in a known encoding. Set `encoding` or `format`.")
    names = unique_names([cell.strip() for cell in cells])
    unnamed = frozenset(name for name, cell in zip(names, cells, strict=True) if is_a_row and not cell.strip())
    return Header(tuple(names), unnamed, above, is_a_row)


def filename_column(value: str, names: Iterable[str]) -> str:
    """For a select list. Raises NodeError."""
    if "filename" in map(str.lower, names):
        raise NodeError("The data has a column called filename, which `filename = true` would hide.")
    return f"{value} AS filename"
