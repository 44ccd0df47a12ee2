"""Evaluates a node's checks. The checks of one table share one scan; failing rows are fetched only if there are any."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from querylane_tui.core.engines.base import Evidence, Misfit, NotEvaluated, PathLeadsNowhere, Rows, Session
from querylane_tui.core.gates.check import (
    QUARANTINE_TOLERANCE,
    Check,
    RowCheck,
    Surroundings,
    TableCheck,
    not_in_the_result,
    rejected_name,
)
from querylane_tui.core.gates.checks import FieldsPresent
from querylane_tui.core.gates.drift import DriftCheck
from querylane_tui.core.gates.paths import Path, parse_path
from querylane_tui.core.gates.presence import Presence, lost_columns
from querylane_tui.core.problems import EngineLost, NodeError
from querylane_tui.core.quantities import rows_allowed
from querylane_tui.core.wording import counted
from querylane_tui.store.records import CheckResult, NodeReport, Output, Provenance

EVERY_ROW, NO_ROW = "true", "false"
_QUARANTINED = ", quarantined"


@dataclass
class _Plan:
    failing: str = NO_ROW
    skipped: str = NO_ROW
    among: str = EVERY_ROW
    absent: list[str] = field(default_factory=list)
    """Its fields that are in no row."""
    obstacle: NotEvaluated | None = None

    @property
    def conditions(self) -> tuple[str, str, str]:
        return self.failing, self.skipped, self.among


@dataclass(frozen=True)
class _Subject:
    """The rows that some checks judge, with all that is known about them."""

    key: str
    rows: Rows
    around: Surroundings
    presence: Presence


def referred_table(to: str) -> str:
    """The name, among a node's inputs, of what a check's `to` names."""
    return f"to:{to}"


def published_table(output: str) -> str:
    """The name, among a node's inputs, of its own output as it was last published."""
    return f"published:{output}"


@dataclass
class Judge:
    """Checks are given and their results kept by their number in the node, from 1."""

    session: Session
    rows_from: str | None = None
    published: NodeReport | None = None
    accept: bool = False
    redact: Callable[[str], str] = str
    provenance: Mapping[str, Provenance] = field(default_factory=dict)
    inputs: Collection[str] = ()
    """The names of the tables that the session can read."""
    results: dict[int, CheckResult] = field(default_factory=dict)
    checked: dict[str, Output] = field(default_factory=dict)
    """What a later run's drift checks compare with."""
    steady_fields: dict[str, list[str]] = field(default_factory=dict)

    def judge(self, table: str, checks: Mapping[int, Check]) -> None:
        try:
            subject = self._subject(table)
            plans = {n: _plan(check, subject) for n, check in checks.items() if isinstance(check, RowCheck)}
            counts = _count(subject.rows, plans)
            self._conclude(subject, checks, plans, counts)
            if any(isinstance(check, DriftCheck) for check in checks.values()):
                self.checked[subject.key] = Output(counts[EVERY_ROW], subject.rows.layout())
        except PathLeadsNowhere:
            self._give_up(checks, f"Path {self.rows_from} is not in the result")
        except EngineLost:
            raise
        except NodeError as error:
            self._give_up(checks, f"Could not be evaluated: {error}")

    def quarantine(self, output: str, checks: Mapping[int, RowCheck]) -> dict[str, Output]:
        """Moves the failing rows to a second output, and returns both. Nothing, if they couldn't be told."""
        try:
            subject = self._subject(output)
            plans = {n: _plan(check, subject) for n, check in checks.items()}
            counts = _count(subject.rows, plans)
            has_failures = any(counts[plan.failing] for plan in plans.values())
            if has_failures:
                # From here on one verdict a row, even of a condition that answers differently each time.
                marked, marks = subject.rows.marked(_conditions(plans))
                subject = replace(subject, rows=marked)
                for plan in plans.values():
                    plan.failing, plan.skipped, plan.among = (marks.get(each, each) for each in plan.conditions)
                counts = _count(marked, plans)
            self._conclude(subject, checks, plans, counts)
            self._limit_quarantine(subject.rows, checks, plans, counts)
            reasons = [(checks[n].title, plan.failing) for n, plan in plans.items() if has_failures]
            return self.session.split(output, rejected_name(output), subject.rows, reasons)
        except EngineLost:
            raise
        except NodeError as error:
            self._give_up(checks, f"Could not be evaluated: {error}")
            return {}

    def _subject(self, table: str) -> _Subject:
        """Raises PathLeadsNowhere."""
        path = parse_path(self.rows_from) if self.rows_from else None
        key = f"{table}.{self.rows_from}" if self.rows_from else table
        rows = self.session.rows(table, path)
        provenance = self.provenance.get(table) or Provenance()
        published = self.published or NodeReport()

        def published_rows() -> Rows | None:
            is_stored = published_table(table) in self.inputs
            return self.session.rows(published_table(table), path) if is_stored else None

        around = Surroundings(
            referred=lambda to: self.session.rows(referred_table(to), None),
            before=(published.outputs | published.checked).get(key),
            accept=self.accept,
            redact=self.redact,
            gaps=_gaps_inside(provenance.gaps, path or ()),
        )
        presence = Presence(rows, provenance, bool(path), published.steady_fields.get(key, ()), published_rows)
        return _Subject(key, rows, around, presence)

    def _conclude(
        self, subject: _Subject, checks: Mapping[int, Check], plans: Mapping[int, _Plan], counts: Mapping[str, int]
    ) -> None:
        total = counts[EVERY_ROW]
        for n, check in checks.items():
            if isinstance(check, RowCheck):
                plan = plans[n]
                evidence = subject.rows.keep(f"check:{n}", plan.failing) if counts[plan.failing] else None
                result = _absence_result(check, plan, subject, total, evidence)
                self.results[n] = result or _row_result(check, plan, counts, evidence)
            elif isinstance(check, TableCheck):
                self.results[n] = _table_result(check, subject, total)
            if not isinstance(check, FieldsPresent):
                _warn_of(subject.around.gaps_in(check), self.results[n])
        fields = [name for check in checks.values() if _tolerates_absence(check) for name in check.field_names]
        if steady := subject.presence.steady(fields, total):
            self.steady_fields.setdefault(subject.key, []).extend(steady)

    def _limit_quarantine(
        self, rows: Rows, checks: Mapping[int, RowCheck], plans: Mapping[int, _Plan], counts: Mapping[str, int]
    ) -> None:
        """The default tolerance holds for the checks together, but for any that was told it may take more."""
        limited = [n for n, check in checks.items() if not _may_take_most(check, plans[n], counts)]
        failed = [n for n in limited if counts[plans[n].failing]]
        if len(failed) < 2:
            return
        is_checked = " OR ".join(f"({plans[n].among} AND NOT {plans[n].skipped})" for n in failed)
        rejected, checked = rows.count([" OR ".join(plans[n].failing for n in failed), is_checked])
        if rejected <= rows_allowed(QUARANTINE_TOLERANCE, checked):
            return
        for n in failed:
            result = self.results[n]
            result.stops = True
            result.detail = result.detail.replace(_QUARANTINED, "") + (
                f"; with the other checks that quarantine, {rejected:,} of {counted(checked, 'row')},"
                f" beyond the tolerance of {QUARANTINE_TOLERANCE}"
            )

    def _give_up(self, checks: Mapping[int, Check], why: str) -> None:
        self.results |= {
            n: _result(check, False, why, stops=bool(check.expressions) or None) for n, check in checks.items()
        }


def _gaps_inside(gaps: Mapping[str, str], path: Path) -> dict[str, str]:
    """By the names that the fields have among the rows at this path."""
    prefix = "".join(f"{step}." for step in path if isinstance(step, str))
    return {name.removeprefix(prefix): files for name, files in gaps.items() if name.startswith(prefix)}


def _may_take_most(check: RowCheck, plan: _Plan, counts: Mapping[str, int]) -> bool:
    checked = counts[plan.among] - counts[plan.skipped]
    return rows_allowed(check.allowance, checked) > rows_allowed(QUARANTINE_TOLERANCE, checked)


def _tolerates_absence(check: Check) -> bool:
    """Whether it skips the rows that lack its field, and so has nothing to judge when all do."""
    return isinstance(check, RowCheck) and check.skips_empty and not check.needs_its_fields


def _conditions(plans: Mapping[int, _Plan]) -> list[str]:
    every = dict.fromkeys(condition for plan in plans.values() for condition in plan.conditions)
    return [condition for condition in every if condition not in (EVERY_ROW, NO_ROW)]


def _count(rows: Rows, plans: Mapping[int, _Plan]) -> dict[str, int]:
    conditions = [EVERY_ROW, *_conditions(plans)]
    return {NO_ROW: 0, **dict(zip(conditions, rows.count(conditions), strict=True))}


def _both(first: str, second: str) -> str:
    return second if first == EVERY_ROW else first if second == EVERY_ROW else f"({first}) AND ({second})"


def _plan(check: RowCheck, subject: _Subject) -> _Plan:
    rows = subject.rows
    try:
        for expression in check.expressions.values():
            if lost := lost_columns(expression, rows):
                raise NotEvaluated(not_in_the_result(lost))
        among = rows.condition(check.where) if check.where else EVERY_ROW
        found = {name: rows.field(name) for name in check.field_names}
        fields = [field for field in found.values() if field is not None]
        if absent := [name for name, field in found.items() if field is None]:
            return _Plan(NO_ROW if check.skips_empty else among, among=among, absent=absent)
        skipped = check.skipped(rows, fields)
        judged = _both(among, f"NOT ({skipped})" if skipped and fields else EVERY_ROW)
        failing = check.failing(rows, fields, judged, subject.around)
        return _Plan(_both(judged, failing), _both(among, skipped) if skipped else NO_ROW, among)
    except NotEvaluated as error:
        return _Plan(obstacle=error)


def _absence_result(
    check: RowCheck, plan: _Plan, subject: _Subject, total: int, evidence: Evidence | None
) -> CheckResult | None:
    """None unless it fails for a field that is in no row."""
    if not plan.absent:
        return None
    presence, detail = subject.presence, not_in_the_result(plan.absent)
    is_optional = all(map(presence.is_optional, plan.absent))
    if is_optional and not total:  # JSON without rows doesn't say what its keys are
        return None
    if not is_optional or not _tolerates_absence(check):
        return _result(check, False, detail, evidence, stops=(check.needs_its_fields and total > 0) or None)
    if subject.around.accept or not any(map(presence.was_in_every_row, plan.absent)):
        return _result(check, False, detail, stops=False)
    result = _result(check, False, f"{detail}, and was in every row of the last published")
    result.can_be_accepted = result.stops
    return result


def _table_result(check: TableCheck, subject: _Subject, total: int) -> CheckResult:
    try:
        result = _result(check, *check.judge(subject.rows, total, subject.around))
    except Misfit as misfit:
        return _result(check, False, str(misfit), stops=True)
    result.can_be_accepted = result.stops and isinstance(check, DriftCheck)
    return result


def _row_result(check: RowCheck, plan: _Plan, counts: Mapping[str, int], evidence: Evidence | None) -> CheckResult:
    failing, skipped, among = (counts[condition] for condition in plan.conditions)
    if plan.obstacle:
        return _result(check, False, str(plan.obstacle), stops=isinstance(plan.obstacle, Misfit) or None)
    is_tolerated = failing <= rows_allowed(check.allowance, among - skipped)
    detail = f"{counted(failing, 'row')} {check.complaint}" if failing else f"{counted(among - skipped, 'row')} checked"
    if failing and check.on_fail == "quarantine" and is_tolerated:
        detail += _QUARANTINED
    elif failing and (check.allowance or check.on_fail == "quarantine"):
        detail += (
            f" of {among - skipped:,}, {'within' if is_tolerated else 'beyond'} the tolerance of {check.allowance}"
        )
    if skipped:
        detail += f"; {counted(skipped, 'row')} {check.skip_reason} skipped"
    if check.on_fail == "quarantine":
        return _result(check, not failing, detail, evidence, stops=not is_tolerated)
    return _result(check, is_tolerated, detail, evidence)


def _warn_of(gaps: Sequence[str], result: CheckResult) -> None:
    """The rows of a file that lacks the field weren't judged, so the check hasn't passed."""
    if gaps:
        result.passed = False
        result.detail = "; ".join([result.detail, *gaps])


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
