"""Differences and reviews, as the app shows them. They have been redacted."""

from collections.abc import Iterator
from textwrap import wrap
from typing import TYPE_CHECKING

from rich.text import Text

from querylane_tui.widgets.grid import cell_text
from querylane_tui.widgets.small_table import table_lines
from querylane_tui.widgets.theme import text

if TYPE_CHECKING:
    from querylane_tui.core.analysis.difference import Difference, RowSample
    from querylane_tui.core.review.findings import Findings

_STYLES = {"heading": "blue", "added": "green", "removed": "red", "changed": "yellow"}
_LEVELS = {"error": "red", "warning": "yellow", "note": "dim"}
_PROSE_WIDTH = 72
"""Tables scroll sideways, and sentences shouldn't have to."""


def review_lines(findings: "Findings") -> Iterator[Text]:
    yield text((findings.verdict, "bold" if findings.status == "success" else "bold red"))
    if findings.found:
        styles = ["" if each.report.status == "success" else "red" for each in findings.found]
        rows = [[text((cell, style)) for cell in each.row] for each, style in zip(findings.found, styles, strict=True)]
        yield from table_lines([text((name, "dim underline")) for name in findings.HEADINGS], rows, widest=48)
    yield from (text((line, "dim")) for note in findings.footnotes for line in wrap(note, _PROSE_WIDTH))
    for finding in findings.found:
        remarks = ((level, line) for level, words in finding.remarks() for line in wrap(words, _PROSE_WIDTH))
        lines = [text((line, _LEVELS[level])) for level, line in remarks]
        lines += difference_lines(finding.difference) if finding.difference else ()
        if lines:
            yield from (Text(), text((finding.name, "bold")), *lines)


def difference_lines(difference: "Difference") -> Iterator[Text]:
    for role, piece in difference.parts():
        if isinstance(piece, str):
            yield text((piece, _STYLES[role]))
        elif piece.examples:
            yield from (text("  ", line) for line in _table_of(difference, piece, role))


def _table_of(difference: "Difference", rows: "RowSample", role: str) -> list[Text]:
    def cell(value: str | None, style: str) -> Text:
        shown = cell_text(value)
        shown.stylize(style)
        return shown

    positions = difference.shown_positions(rows)
    cells = [[cell(value, _STYLES[role]) for value in row] for row in rows.examples]
    if rows.before:
        cells = [
            [
                cell(now[n], "") if then[n] == now[n] else text(cell(then[n], "red"), " → ", cell(now[n], "bold green"))
                for n in positions
            ]
            for then, now in zip(rows.before, rows.examples, strict=True)
        ]
    return table_lines([text((difference.names[n], "dim underline")) for n in positions], cells, widest=48)
