"""Printing. Colour appears only on a terminal, and users' text never steers one."""

import os
import unicodedata
from collections.abc import Collection, Sequence

import click
import msgspec

from querylane_tui.core.wording import inert
from querylane_tui.store.records import to_json

COLOURS = {
    **dict.fromkeys(["success", "valid", "ok"], "green"),
    **dict.fromkeys(["failed", "stopped", "error", "interrupted", "late", "missing"], "red"),
    **dict.fromkeys(["warning", "warnings", "stale", "cancelled", "extra"], "yellow"),
    "running": "cyan",
}


def coloured(text: str, meaning: str) -> str:
    if os.environ.get("NO_COLOR") or meaning not in COLOURS:
        return text
    return click.style(text, fg=COLOURS[meaning])


def print_json(value: object) -> None:
    click.echo(msgspec.json.format(to_json(value)))


def width_of(text: str) -> int:
    """Returns how many cells of a terminal the text takes."""
    if text.isascii():
        return len(text)
    width = 0
    for character in text:
        if unicodedata.east_asian_width(character) in "WF":
            width += 2
        elif not unicodedata.combining(character):
            width += 1
    return width


def print_table(
    head: Sequence[str], rows: Sequence[Sequence[str]], *, right: Collection[int] = (), status_at: int | None = None
) -> None:
    """Prints aligned columns. Those in `right` are aligned to the right, and the one at `status_at` is coloured."""
    cells = [[inert(cell) for cell in row] for row in (head, *rows)]
    widths = [max(map(width_of, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["─" * width for width in widths])
    for row in cells:
        padded = []
        for position, (cell, width) in enumerate(zip(row, widths, strict=True)):
            gap = " " * (width - width_of(cell))
            if position == status_at:
                cell = coloured(cell, cell)
            if position in right:
                padded.append(gap + cell)
            else:
                padded.append(cell + gap)
        click.echo("  ".join(padded).rstrip())
