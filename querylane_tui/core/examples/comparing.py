"""How an output differs from the rows that an example expects."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from querylane_tui.core.engines.rows import Rows
from querylane_tui.core.examples.reading import MOST_ROWS
from querylane_tui.core.examples.values import Row, comparable, fetch, shown, typed_row, types_of
from querylane_tui.core.problems import unknown
from querylane_tui.core.wording import counted

_ROWS_SHOWN = 20


@dataclass
class Difference:
    summary: str
    head: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    """Each starts with `missing` or `extra`."""


def difference(expected: Sequence[Row], actual: Rows, total: int) -> Difference | None:
    """Compares the columns that any expected row has. A row that leaves one of them out expects a null."""
    every = types_of(actual)
    by_lower_case = {name.lower(): name for name in every}
    names = list(dict.fromkeys(name for row in expected for name in row))
    for name in names:
        if name.lower() not in by_lower_case:
            return Difference(unknown("column", name, every))
    counts = f"Expected {counted(len(expected), 'row')}, and got {total:,}"
    if total > 2 * MOST_ROWS:
        return Difference(f"{counts}.")
    types = {by_lower_case[name.lower()]: every[by_lower_case[name.lower()]] for name in names}
    if not expected:
        types = every
    wanted = [typed_row(row, types) for row in expected]
    got = fetch(actual, types, total)
    missing = _without(wanted, got)
    extra = _without(got, wanted)
    if not missing and not extra:
        return None
    lines = [["missing", *map(shown, row.values())] for row in missing[:_ROWS_SHOWN]]
    lines += [["extra", *map(shown, row.values())] for row in extra[:_ROWS_SHOWN]]
    # In this order, a row that differs in one value is beside the one that was meant.
    lines.sort(key=lambda line: line[1:2])
    return Difference(f"{counts}: {len(missing):,} missing, {len(extra):,} extra.", ["", *types], lines)


def _without(rows: Sequence[Row], others: Sequence[Row]) -> list[Row]:
    """Takes out one copy for each copy among the others."""
    copies = Counter(comparable(list(row.values())) for row in others)
    left = []
    for row in rows:
        key = comparable(list(row.values()))
        copies[key] -= 1
        if copies[key] < 0:
            left.append(row)
    return left
