"""Finds a table's header among the first rows of a file or a sheet."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from querylane_tui.core.connectors.resource_settings import FileSettings
from querylane_tui.core.problems import NodeError

Row = Sequence[str]
SAMPLE_ROWS = 200
MOST_COLUMNS = 16_384
_NULL_WORDS = {"na", "n/a", "#n/a", "nan", "null", "none", "-", "?", "unknown"}
_YEAR = re.compile(r"(19|20)\d\d")
_DATE = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}([T ].*)?")
_NUMBER = re.compile(r"[-+(]?\d[\d.,' ]*\)?")


@dataclass(frozen=True)
class Header:
    names: tuple[str, ...]
    unnamed: frozenset[str]
    above: int
    """How many rows are above the table."""
    is_a_row: bool = True


def reach(row: Row) -> int:
    """The row's length, without the empty cells at its end."""
    return max((position for position, cell in enumerate(row, 1) if cell.strip()), default=0)


def find_header(name: str, rows: Sequence[Row], settings: FileSettings, *, width: int | None = None) -> Header:
    """Raises NodeError."""
    first = next((n for n in range(settings.skip or 0, len(rows)) if reach(rows[n])), None)
    if first is None:
        raise NodeError(f"{name} is empty: it has no header{' after the rows to skip' if settings.skip else ''}.")
    if settings.header is False:
        return _named(name, [""] * (width or max(map(reach, rows[first:]))), first, is_a_row=False)
    above = first if settings.skip is not None else _below_titles(rows, first)
    if settings.header is None and _is_data(rows[above], rows[above + 1 :]):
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


def _kind(cell: str) -> str:
    cell = cell.strip()
    if cell.lower() in _NULL_WORDS:
        return ""
    return "date" if _DATE.fullmatch(cell) else "number" if _NUMBER.fullmatch(cell) else "text" if cell else ""


def _column_kinds(body: Sequence[Row], width: int) -> list[str]:
    """What most of each column's values are."""
    kinds = [Counter(_kind(row[n]) for row in body[:50] if n < len(row) and row[n].strip()) for n in range(width)]
    return [counts.most_common(1)[0][0] if counts else "" for counts in kinds]


def _evidence(row: Row, body: Sequence[Row]) -> tuple[int, int]:
    """How many cells stand out from the numbers or dates below them, and how many are like them."""
    pairs = [
        (cell, kind)
        for cell, kind in zip(row, _column_kinds(body, len(row)), strict=True)
        if kind in ("number", "date")
    ]
    alike = sum(_kind(cell) == kind and not _YEAR.fullmatch(cell.strip()) for cell, kind in pairs)
    return sum(_kind(cell) not in ("", kind) for cell, kind in pairs), alike


def _is_data(row: Row, body: Sequence[Row]) -> bool:
    unlike, alike = _evidence(row, body)
    return alike > 0 and not unlike


def _below_titles(rows: Sequence[Row], first: int) -> int:
    """The first row as wide as the table, if it is plainly a header; else the first row of all."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    width = max(Counter(reach(row) for row in rows[first:] if reach(row)).items(), key=lambda item: item[::-1])[0]
    usual = max(Counter(filter(None, filled[first:])).items(), key=lambda item: item[::-1])[0]
    widest = max(filled[first : first + 20])
    if all(cell.strip() for cell in rows[first][1:width]) and len(rows[first]) >= width > 1:
        return first  # a whole header, if with the unnamed first column that pandas writes
    for n in range(first, min(len(rows), first + 50)):
        if reach(rows[n]) < width or filled[n] < (usual if filled[n] < widest else 0) * 0.75:
            continue
        above = [row for row in rows[first:n] if reach(row) > 1]
        if above[2:] and _evidence(above[0], above[1:]) > (0, 0) and len({_kind(row[1]) for row in above[1:]}) == 1:
            return first  # what is above is a table itself, and not ours to drop
        unlike, alike = _evidence(rows[n], rows[n + 1 :])
        is_text = all(_kind(cell) in ("text", "") or _YEAR.fullmatch(cell.strip()) for cell in rows[n])
        only_titles = max(filled[first:n], default=0) == 1 and (
            len(rows[first]) >= len(rows[n]) > 2 or rows[first][0].startswith("#")
        )
        set_apart = n > first and (not filled[n - 1] or only_titles)
        return n if (unlike and not alike) or (set_apart and is_text) else first
    return first


def filename_column(value: str, names: Iterable[str]) -> str:
    """For a select list. Raises NodeError."""
    if "filename" in map(str.lower, names):
        raise NodeError("The data has a column called filename, which `filename = true` would hide.")
    return f"{value} AS filename"
