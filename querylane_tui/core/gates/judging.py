"""Evaluates a node's checks. The checks of one table share one scan; failing rows are fetched only if there are any."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from querylane_tui.core.engines.base import Evidence, Misfit, NotEvaluated, PathLeadsNowhere, Rows, Session
from querylane_tui.core.gates.check import Check, RowCheck, Surroundings, TableCheck, not_in_the_result, rejected_name
from querylane_tui.core.gates.drift import DriftCheck
from querylane_tui.core.gates.paths import parse_path
from querylane_tui.core.problems import EngineLost, NodeError
from querylane_tui.core.quantities import rows_allowed
from querylane_tui.core.wording import counted
from querylane_tui.store.records import CheckResult, NodeReport, Output

EVERY_ROW, NO_ROW = "true", "false"


@dataclass
class _Plan:
    failing: str = NO_ROW
    skipped: str = NO_ROW
    among: str = EVERY_ROW
    absent: list[str] = field(default_factory=list)
    obstacle: NotEvaluated | None = None

    @property
    def conditions(self) -> tuple[str, str, str]:
        return self.failing, self.skipped, self.among


def referred_table(to: str) -> str:
    """The name, among a node's inputs, of what a check's `to` names."""
    return f"to:{to}"


@dataclass
class Judge:
    """Checks are given and their results kept by their number in the node, from 1."""

    session: Session
    rows_from: str | None = None
    published: NodeReport | None = None
    accept: bool = False
    redact: Callable[[str], str] = str
    results: dict[int, CheckResult] = field(default_factory=dict)
    checked: dict[str, Output] = field(default_factory=dict)
    """What a later run's drift checks compare with."""

    def judge(self, table: str, checks: Mapping[int, Check]) -> None:
        try:
            rows = self.session.rows(table, parse_path(self.rows_from) if self.rows_from else None)
            key = f"{table}.{self.rows_from}" if self.rows_from else table
            around = self._surroundings(key)
            plans = {n: _plan(check, rows, around) for n, check in checks.items() if isinstance(check, RowCheck)}
            counts = _count(rows, plans)
            self._conclude(rows, checks, plans, counts, around)
            if any(isinstance(check, DriftCheck) for check in checks.values()):
                self.checked[key] = Output(counts[EVERY_ROW], rows.layout())
        except PathLeadsNowhere:
            self._give_up(checks, f"Path {self.rows_from} is not in the result")
        except EngineLost:
            raise
        except NodeError as error:
            self._give_up(checks, f"Could not be evaluated: {error}")

    def quarantine(self, output: str, checks: Mapping[int, RowCheck]) -> dict[str, Output]:
        """Moves the failing rows to a second output, and returns both. Nothing, if they couldn't be told."""
        try:
            rows, around = self.session.rows(output, None), self._surroundings(output)
            plans = {n: _plan(check, rows, around) for n, check in checks.items()}
            counts = _count(rows, plans)
            if has_failures := any(counts[plan.failing] for plan in plans.values()):
                # From here on one verdict a row, even of a condition that answers differently each time.
                rows, marks = rows.marked(_conditions(plans))
                for plan in plans.values():
                    plan.failing, plan.skipped, plan.among = (marks.get(each, each) for each in plan.conditions)
                counts = _count(rows, plans)
            self._conclude(rows, checks, plans, counts, around)
            reasons = [(checks[n].title, plan.failing) for n, plan in plans.items() if has_failures]
            return self.session.split(output, rejected_name(output), rows, reasons)
        except EngineLost:
            raise
        except NodeError as error:
            self._give_up(checks, f"Could not be evaluated: {error}")
            return {}

    def _surroundings(self, key: str) -> Surroundings:
        before = (self.published.outputs | self.published.checked).get(key) if self.published else None
        return Surroundings(lambda to: self.session.rows(referred_table(to), None), before, self.accept, self.redact)

    def _conclude(
        self,
        rows: Rows,
        checks: Mapping[int, Check],
        plans: Mapping[int, _Plan],
        counts: Mapping[str, int],
        around: Surroundings,
    ) -> None:
        for n, check in checks.items():
            if isinstance(check, RowCheck):
                evidence = rows.keep(f"check:{n}", plans[n].failing) if counts[plans[n].failing] else None
                self.results[n] = _row_result(check, plans[n], counts, evidence)
            elif isinstance(check, TableCheck):
                try:
                    self.results[n] = _result(check, *check.judge(rows, counts[EVERY_ROW], around))
                except Misfit as misfit:
                    self.results[n] = _result(check, False, str(misfit), stops=True)

    def _give_up(self, checks: Mapping[int, Check], why: str) -> None:
        self.results |= {
            n: _result(check, False, why, stops=bool(check.expressions) or None) for n, check in checks.items()
        }


def _conditions(plans: Mapping[int, _Plan]) -> list[str]:
    every = dict.fromkeys(condition for plan in plans.values() for condition in plan.conditions)
    return [condition for condition in every if condition not in (EVERY_ROW, NO_ROW)]


def _count(rows: Rows, plans: Mapping[int, _Plan]) -> dict[str, int]:
    conditions = [EVERY_ROW, *_conditions(plans)]
    return {NO_ROW: 0, **dict(zip(conditions, rows.count(conditions), strict=True))}


def _both(first: str, second: str) -> str:
    return second if first == EVERY_ROW else first if second == EVERY_ROW else f"({first}) AND ({second})"


def _plan(check: RowCheck, rows: Rows, around: Surroundings) -> _Plan:
    try:
        among = rows.condition(check.where) if check.where else EVERY_ROW
        found = {name: rows.field(name) for name in check.field_names}
        fields = [field for field in found.values() if field is not None]
        if absent := [name for name, field in found.items() if field is None]:
            return _Plan(NO_ROW if check.skips_empty else among, among=among, absent=absent)
        skipped = check.skipped(rows, fields)
        judged = _both(among, f"NOT ({skipped})" if skipped and fields else EVERY_ROW)
        failing = check.failing(rows, fields, judged, around)
        return _Plan(_both(judged, failing), _both(among, skipped) if skipped else NO_ROW, among)
    except NotEvaluated as error:
        return _Plan(obstacle=error)


def _row_result(check: RowCheck, plan: _Plan, counts: Mapping[str, int], evidence: Evidence | None) -> CheckResult:
    failing, skipped, among = (counts[condition] for condition in plan.conditions)
    if plan.obstacle:
        return _result(check, False, str(plan.obstacle), stops=isinstance(plan.obstacle, Misfit) or None)
    if plan.absent and counts[EVERY_ROW]:
        # The kinds that merely had nothing to judge only warn.
        stops = check.needs_its_fields if check.skips_empty else None
        return _result(check, False, not_in_the_result(plan.absent), evidence, stops)
    is_tolerated = failing <= rows_allowed(check.allowance, among - skipped)
    detail = f"{counted(failing, 'row')} {check.complaint}" if failing else f"{counted(among - skipped, 'row')} checked"
    if failing and check.on_fail == "quarantine" and is_tolerated:
        detail += ", quarantined"
    elif failing and (check.allowance or check.on_fail == "quarantine"):
        detail += (
            f" of {among - skipped:,}, {'within' if is_tolerated else 'beyond'} the tolerance of {check.allowance}"
        )
    if skipped:
        detail += f"; {counted(skipped, 'row')} {check.skip_reason} skipped"
    if check.on_fail == "quarantine":
        return _result(check, not failing, detail, evidence, stops=not is_tolerated)
    return _result(check, is_tolerated, detail, evidence)


def _result(
    check: Check, passed: bool, detail: str, evidence: Evidence | None = None, stops: bool | None = None
) -> CheckResult:
    """Unless told, a failure stops the job if the check does more than warn."""
    return CheckResult(
        kind=check.kind,
        on_fail=check.on_fail,
        passed=passed,
        failing_rows=evidence.rows if evidence else 0,
        samples=evidence.samples if evidence else [],
        detail=detail,
        title=check.title,
        stops=not passed and (check.on_fail != "warn" if stops is None else stops),
        evidence=evidence.table if evidence else None,
        hint=check.hint,
    )


def by_table(checks: Sequence[Check], default: str) -> dict[str, dict[int, Check]]:
    tables: dict[str, dict[int, Check]] = {}
    for number, check in enumerate(checks, 1):
        tables.setdefault(check.output or default, {})[number] = check
    return tables
