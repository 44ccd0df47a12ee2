"""Cuts the long values of a report, which history would otherwise store again every night."""

from typing import Any

from querylane_tui.store.records import NodeReport, Row, to_json

LONGEST_CELL = 2000
LONGEST_TEXT = 10_000


def shorten(report: NodeReport) -> None:
    """Works in place. Redact the report first, since half a secret can't be recognised."""
    report.error = report.error and _cut(report.error, LONGEST_TEXT)
    report.notes = [_cut(note, LONGEST_TEXT) for note in report.notes]
    for message in report.messages:
        message.message = _cut(message.message, LONGEST_TEXT)
    for test in report.tests:
        test.samples = list(map(_short_row, test.samples))
    for check in report.checks:
        check.samples = list(map(_short_row, check.samples))
        check.detail = _cut(check.detail, LONGEST_TEXT)


def _short_row(row: Row) -> Row:
    return {name: _short_cell(cell) for name, cell in row.items()}


def _short_cell(cell: Any) -> Any:
    text = cell if isinstance(cell, str) else to_json(cell).decode()
    return cell if len(text) <= LONGEST_CELL else _cut(text, LONGEST_CELL)


def _cut(text: str, longest: int) -> str:
    if len(text) <= longest:
        return text
    return text[: longest - 1] + "…"
