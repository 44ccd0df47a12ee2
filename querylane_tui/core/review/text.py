"""A review for a terminal."""

from collections.abc import Iterator, Sequence

from querylane_tui.core.review.findings import Findings
from querylane_tui.core.wording import inert

_WIDEST_CELL = 60


def as_text(findings: Findings) -> str:
    lines = list(_table([Findings.HEADINGS, *(each.row for each in findings.found)])) if findings.found else []
    for finding in findings.found:
        details = [text for _, text in finding.remarks()]
        if finding.difference:
            details += (line for _, line in finding.difference.lines())
        if details:
            lines += ["", finding.name, *(f"  {line}" for each in details for line in each.splitlines())]
    ending = [*findings.footnotes, findings.verdict]
    return "\n".join(inert(line) for line in (*lines, *([""] if lines else []), *ending))


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    cut = [[cell if len(cell) <= _WIDEST_CELL else f"{cell[: _WIDEST_CELL - 1]}…" for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cut, strict=True)]
    for row in cut:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
