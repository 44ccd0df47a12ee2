"""Printing. Colour appears only on a terminal, and users' text never steers one."""

import os
import unicodedata
from collections.abc import Collection, Sequence

import click
import msgspec

from querylane_tui.core.wording import inert
from querylane_tui.store.records import to_json

COLOURS = {
    **dict.fromkeys(["success", "valid"], "green"),
    **dict.fromkeys(["failed", "stopped", "error", "interrupted"], "red"),
    **dict.fromkeys(["warning", "stale", "cancelled"], "yellow"),
    "running": "cyan",
}


def coloured(text: str, meaning: str) -> str:
    if os.environ.get("NO_COLOR") or meaning not in COLOURS:
        return text
    return click.style(text, fg=COLOURS[meaning])


def print_json(value: object) -> None:
    click.echo(msgspec.json.format(to_json(value)))


def width_of(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(each) in "WF" else not unicodedata.combining(each) for each in text)


def print_table(
    head: Sequence[str], rows: Sequence[Sequence[str]], *, right: Collection[int] = (), meaning: int | None = None
) -> None:
    """The column at `meaning` holds a status, which is coloured."""
    cells = [[inert(cell) for cell in row] for row in (head, *rows)]
    widths = [max(map(width_of, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["─" * width for width in widths])
    for row in cells:
        padded = []
        for position, (cell, width) in enumerate(zip(row, widths, strict=True)):
            gap = " " * (width - width_of(cell))
            text = coloured(cell, cell) if position == meaning else cell
            padded.append(gap + text if position in right else text + gap)
        click.echo("  ".join(padded).rstrip())
