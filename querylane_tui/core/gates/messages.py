"""Message blocks and tests."""

from collections.abc import Callable, Sequence
from typing import Any

from querylane_tui.core.engines.base import Session
from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.compiler import Step
from querylane_tui.core.sql.script import MESSAGE_EXAMPLE
from querylane_tui.store.records import Message, NodeReport, TestResult

MESSAGES_KEPT = 100
LEVELS = ("info", "warning", "error")
Log = Callable[[str, Sequence[tuple[str, str]]], None]
"""Writes an origin's batch of (level, message) pairs to the JSON log."""


def run_message_block(session: Session, step: Step, report: NodeReport, log: Log) -> None:
    """Streams the block's rows into the report and the log. Raises NodeError if the block breaks its contract."""
    block = step.block
    names = [name.lower() for name in session.columns_of(step.query)]
    for needed in ("level", "message"):
        if names.count(needed) != 1:
            if needed not in names:
                found = "it has no column"
            else:
                found = f"it has {names.count(needed)} columns"
            raise NodeError(f"{found} named {needed}. It needs one of each: {MESSAGE_EXAMPLE}", block.line)
    for batch in session.stream(step.query, [names.index("level"), names.index("message")]):
        taken = 0
        try:
            for level, text in batch:
                take_message(level, text, report, block.line)
                taken += 1
        finally:
            log(block.origin, batch[:taken])


def take_message(level: Any, text: Any, report: NodeReport, line: int) -> None:
    if level not in LEVELS:
        raise NodeError(f"level must be 'info', 'warning' or 'error', not {_shown(level)}", line)
    if not isinstance(text, str):
        raise NodeError(f"message must be text, not {_shown(text)}", line)
    if len(report.messages) < MESSAGES_KEPT:
        report.messages.append(Message(level, text))
        report.message_lines.append(line)
    else:
        report.messages_omitted += 1
    if level == "warning":
        report.warnings += 1
    elif level == "error":
        report.fail(text, line)


def _shown(value: Any) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, str):
        return f"'{value}'"
    return f"of type {value[0]}"


def run_test(session: Session, step: Step, report: NodeReport, log: Log) -> None:
    block = step.block
    result = TestResult(block.name, block.severity, passed=False, failing_rows=0, line=block.line)
    report.tests.append(result)  # Added first, so that a test whose query breaks is on record as not passed.
    evidence = session.keep(block.origin, step.query)
    result.passed = evidence.rows == 0
    if result.passed:
        return
    result.failing_rows = evidence.rows
    result.samples = evidence.samples
    result.evidence = evidence.table
    log(block.origin, [(result.level, result.summary)])
    if block.severity == "warning":
        report.warnings += 1
    else:
        report.fail(result.summary, block.line)
