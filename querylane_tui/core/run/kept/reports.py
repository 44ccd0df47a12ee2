"""Carries what was reported about each lot of new rows over to the kept node's own report."""

from collections.abc import Sequence

from querylane_tui.core.engines.base import Session, StoredTable
from querylane_tui.core.gates.messages import MESSAGES_KEPT
from querylane_tui.core.run.kept.intake import Lot
from querylane_tui.core.sql.dialect import Dialect
from querylane_tui.store.records import CheckResult, NodeReport, TestResult


def gather_reports(
    report: NodeReport, lots: Sequence[Lot], session: Session, dialect: Dialect
) -> dict[int, CheckResult]:
    """Adds the lots' notes, messages and tests to the report, and returns the results of their checks.

    Where several lots met one gate, its last failure stands for them all.
    """
    tests: dict[str, tuple[Lot, TestResult]] = {}
    checks: dict[int, tuple[Lot, CheckResult]] = {}
    for lot in lots:
        own = lot.execution.report
        report.notes += own.notes
        report.statements += own.statements
        report.sources |= own.sources
        report.checked |= own.checked
        report.steady_fields |= own.steady_fields
        room = max(MESSAGES_KEPT - len(report.messages), 0)
        report.messages += own.messages[:room]
        report.message_lines += own.message_lines[:room]
        report.messages_omitted += own.messages_omitted + len(own.messages[room:])
        if not lot.is_recorded:
            report.warnings += own.warnings
        for test in own.tests:
            if test.name not in tests or not test.passed:
                tests[test.name] = lot, test
        for number, check in lot.execution.check_results.items():
            if number not in checks or not check.passed:
                checks[number] = lot, check
    report.tests += [test for _, test in tests.values()]
    evidence = [(lot, test.evidence) for lot, test in tests.values()]
    evidence += [(lot, check.evidence) for lot, check in checks.values()]
    for lot, table in evidence:
        if table:
            rows = session.numbered(StoredTable(lot.execution.result or "", table))
            session.store(table, f"SELECT {', '.join(map(dialect.identifier, rows.columns))} FROM {rows.source} AS t")
    return {number: check for number, (_, check) in checks.items()}
