"""Evaluates a node's checks. The checks of one table share one scan; failing rows are fetched only if there are any."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from querylane_tui.core.engines.base import Evidence, NotEvaluated, PathLeadsNowhere, Rows, Session
from querylane_tui.core.gates.checks import Check, RowCheck, TableCheck, not_in_the_result
from querylane_tui.core.gates.paths import parse_path
from querylane_tui.core.problems import NodeError
from querylane_tui.core.wording import counted
from querylane_tui.store.records import CheckResult

EVERY_ROW, NO_ROW = "true", "false"


@dataclass
class _Plan:
    failing: str = NO_ROW
    skipped: str = NO_ROW
    absent: list[str] = field(default_factory=list)
    obstacle: str | None = None


def judge_checks(
    session: Session, checks: Sequence[Check], default_table: str, rows_from: str | None
) -> list[CheckResult]:
    results: dict[int, CheckResult] = {}
    for table in dict.fromkeys(check.output or default_table for check in checks):
        numbered = {n: check for n, check in enumerate(checks, 1) if (check.output or default_table) == table}
        try:
            results |= _judge_table(session.rows(table, parse_path(rows_from) if rows_from else None), numbered)
        except PathLeadsNowhere:
            results |= {
                n: _result(check, False, f"Path {rows_from} is not in the result") for n, check in numbered.items()
            }
        except NodeError as error:
            results |= {n: _result(check, False, f"Could not be evaluated: {error}") for n, check in numbered.items()}
    return [results[n] for n in sorted(results)]


def _judge_table(rows: Rows, checks: Mapping[int, Check]) -> dict[int, CheckResult]:
    plans = {n: _plan(check, rows) for n, check in checks.items() if isinstance(check, RowCheck)}
    conditions = [EVERY_ROW, *(condition for plan in plans.values() for condition in (plan.failing, plan.skipped))]
    conditions = [condition for condition in dict.fromkeys(conditions) if condition != NO_ROW]
    counts = {NO_ROW: 0, **dict(zip(conditions, rows.count(conditions), strict=True))}
    results = {}
    for n, check in checks.items():
        if isinstance(check, TableCheck):
            results[n] = _result(check, *check.judge(rows, counts[EVERY_ROW]))
        elif isinstance(check, RowCheck):
            evidence = rows.keep(f"check:{n}", plans[n].failing) if counts[plans[n].failing] else None
            results[n] = _row_result(check, plans[n], counts, evidence)
    return results


def _plan(check: RowCheck, rows: Rows) -> _Plan:
    found = {name: rows.field(name) for name in check.field_names}
    fields = [field for field in found.values() if field is not None]
    if absent := [name for name, field in found.items() if field is None]:
        return _Plan(NO_ROW if check.skips_empty else EVERY_ROW, absent=absent)
    skipped = " OR ".join(field.is_empty() for field in fields) if check.skips_empty else NO_ROW
    judged = f"NOT ({skipped})"
    try:
        return _Plan(f"{judged} AND ({check.failing(rows, fields, judged)})", skipped)
    except NotEvaluated as error:
        return _Plan(obstacle=str(error))


def _row_result(check: RowCheck, plan: _Plan, counts: Mapping[str, int], evidence: Evidence | None) -> CheckResult:
    total, failing, skipped = counts[EVERY_ROW], counts[plan.failing], counts[plan.skipped]
    if plan.obstacle:
        return _result(check, False, plan.obstacle)
    if plan.absent and total:
        result = _result(check, False, not_in_the_result(plan.absent), evidence)
        result.stops = result.stops and not check.skips_empty  # it had nothing to judge, which only warns
        return result
    detail = f"{counted(failing, 'row')} {check.complaint}" if failing else f"{counted(total - skipped, 'row')} checked"
    if skipped:
        detail += f"; {counted(skipped, 'row')} with an empty field skipped"
    return _result(check, not failing, detail, evidence)


def _result(check: Check, passed: bool, detail: str, evidence: Evidence | None = None) -> CheckResult:
    return CheckResult(
        kind=check.kind,
        on_fail=check.on_fail,
        passed=passed,
        failing_rows=evidence.rows if evidence else 0,
        samples=evidence.samples if evidence else [],
        detail=detail,
        title=check.title,
        stops=not passed and check.on_fail == "stop",
        evidence=evidence.table if evidence else None,
    )
