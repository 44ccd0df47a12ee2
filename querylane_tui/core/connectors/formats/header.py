"""A table's header, and the names that it gives the columns."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from querylane_tui.core.connectors.formats.memory import Memory
from querylane_tui.core.connectors.formats.options import ReadOptions
from querylane_tui.core.connectors.formats.preamble import TextRow, filled_width, header_position, is_data
from querylane_tui.core.local.names import unique_names
from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.quoting import identifier
from querylane_tui.core.wording import counted

SAMPLE_ROWS = 200
LONGEST_PREAMBLE = 2000
MOST_COLUMNS = 16_384


@dataclass(frozen=True)
class Header:
    names: tuple[str, ...]
    unnamed: frozenset[str]
    above: int
    """How many rows are above the table."""
    cells: tuple[str, ...]
    """The row as the file has it, or nothing if no row names the columns."""
    layout: str = ""
    """Where the columns have no names of their own, all that shows their order: their number, or the groups above."""

    @property
    def is_a_row(self) -> bool:
        return bool(self.cells)


def sample_of(rows: Iterable[TextRow], skip: int | None) -> list[TextRow]:
    """Returns the first rows, with enough of the table even below a long preamble."""
    sample: list[TextRow] = []
    wanted = SAMPLE_ROWS + (skip or 0)
    is_preamble = True
    for row in rows:
        is_preamble = (
            is_preamble and len(sample) < LONGEST_PREAMBLE and filled_width(row) < 2 and len("".join(row)) < 1000
        )
        if is_preamble:
            wanted += 1
        sample.append(row)
        if len(sample) == wanted:
            break
    return sample


def find_header(
    name: str, rows: Sequence[TextRow], settings: ReadOptions, memory: Memory, *, width: int | None = None
) -> Header:
    """Finds the header among the first rows. Raises NodeError."""
    first = next((n for n in range(settings.skip or 0, len(rows)) if filled_width(rows[n])), None)
    if first is None:
        raise NodeError(f"{name} is empty: it has no header{' after the rows to skip' if settings.skip else ''}.")
    if settings.header is False:
        header = _named(name, [""] * (width or max(map(filled_width, rows[first:]))), first, is_a_row=False)
        # Only delimiters show a last column that is empty, and ragged rows have no number of their own.
        lengths = {len(row) for row in rows[first:] if filled_width(row) > 1}
        is_regular = width is None and len(lengths) == 1
        return replace(header, layout=counted(max(lengths), "column")) if is_regular else header
    if settings.skip is not None:
        above = first
    else:
        above = _known_header_at_the_end(rows, memory.names) or header_position(name, rows, first)
    if settings.header is None and is_data(rows[above], rows[above + 1 :]):
        raise NodeError(
            f"{name}:{above + 1}: This row looks like data. Set `header` to false if it is, or to true if it names the columns."
            + (" If the header is above it, lower `skip`." if settings.skip else "")
        )
    header = replace(_named(name, rows[above], above), layout=" | ".join(_groups_above(rows, above)))
    cells = [cell.strip() for cell in header.cells]
    # `id` and `ID` keep their columns when they change places.
    if all(cells) and len(set(cells)) == len(cells):
        return replace(header, names=tuple(memory.names_of(cells)))
    return header


def _known_header_at_the_end(rows: Sequence[TextRow], known: Collection[str]) -> int | None:
    """On a day without rows, nothing else tells the header from the account lines above it."""
    last = max(n for n, row in enumerate(rows) if filled_width(row))
    names = {cell.strip().lower() for cell in rows[last]} - {""}
    # A column that has always been empty isn't known.
    is_known = len(names.intersection(known)) > max(1, len(names) / 2)
    is_the_only_one = all(sum(cell.strip().lower() in known for cell in row) < 2 for row in rows[:last])
    return last if is_known and is_the_only_one else None


def _groups_above(rows: Sequence[TextRow], header: int) -> tuple[str, ...]:
    names = [cell.strip() for cell in rows[header] if cell.strip()]
    groups = tuple(cell.strip() for cell in rows[header - 1] if cell.strip()) if header else ()
    # Groups such as months are others in each delivery, and are meant by their position.
    are_names = len(groups) > 1 and not any(map(str.isdigit, "".join(groups)))
    return groups if are_names and len(set(names)) < len(names) else ()


def _named(name: str, cells: TextRow, above: int, *, is_a_row: bool = True) -> Header:
    if len(cells) > MOST_COLUMNS:
        raise NodeError(f"{name} has more than {MOST_COLUMNS:,} columns.")
    if re.search("[\0\udc80-\udcff]", "".join(cells)):
        raise NodeError(f'{name} isn\'t text in a known encoding. Set `encoding`, such as "utf-16-le", or `format`.')
    names = unique_names([cell.strip() for cell in cells])
    unnamed = frozenset(name for name, cell in zip(names, cells, strict=True) if is_a_row and not cell.strip())
    return Header(tuple(names), unnamed, above, tuple(cells) if is_a_row else ())


def filename_column(value: str, name: str, names: Iterable[str]) -> str:
    """Returns the `filename` item of a select list. Raises NodeError if the data has such a column."""
    if name in map(str.lower, names):
        raise NodeError(f"The data has a column called {name}, which `filename = true` would hide.")
    return f"{value} AS {identifier(name)}"
