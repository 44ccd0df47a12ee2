"""Evaluates a node's checks. The checks of one table share one scan; failing rows are fetched only if there are any."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime

from querylane_tui.core.engines.base import Session
from querylane_tui.core.engines.rows import CheckMismatch, Evidence, NotEvaluated, PathLeadsNowhere, Rows
from querylane_tui.core.gates.check import (
    QUARANTINE_TOLERANCE,
    Check,
    CheckContext,
    EarlierRows,
    RowCheck,
    TableCheck,
    not_in_the_result,
    reasons_column,
    referred_table,
    rejected_name,
)
from querylane_tui.core.gates.checks import FieldsPresent
from querylane_tui.core.gates.drift import DriftCheck
from querylane_tui.core.gates.presence import FieldPresence, lost_columns
from querylane_tui.core.gates.usual import Usual
from querylane_tui.core.problems import EngineLost, NodeError
from querylane_tui.core.quantities import rows_allowed
from querylane_tui.core.sql.paths import ValuePath, parse_path
from querylane_tui.core.wording import counted
from querylane_tui.store.history import PastReport
from querylane_tui.store.records import CheckResult, NodeReport, Output, Provenance

EVERY_ROW = "true"
NO_ROW = "false"
_QUARANTINED = ", quarantined"
_FEW_ROWS = 9


@dataclass
class _Plan:
    """The SQL conditions of one row check."""

    failing: str = NO_ROW
    skipped: str = NO_ROW
    among: str = EVERY_ROW
    absent: list[str] = field(default_factory=list)
    """The check's fields that are in no row."""
    obstacle: NotEvaluated | None = None

    @property
    def conditions(self) -> tuple[str, str, str]:
        return self.failing, self.skipped, self.among


@dataclass(frozen=True)
class _CheckedTable:
    """The rows that some checks judge, with all that is known about them."""

    key: str
    rows: Rows
    context: CheckContext
    presence: FieldPresence


def published_table(output: str) -> str:
    """Returns the name, among a node's inputs, of its own output as it was last published."""
    return f"published:{output}"


@dataclass
class CheckRunner:
    """Evaluates one node's checks. Checks and their results go by their number in the node, from 1."""

    session: Session
    rows_from: str | None = None
    published: NodeReport | None = None
    accept: bool = False
    redact: Callable[[str], str] = str
    provenance: Mapping[str, Provenance] = field(default_factory=dict)
    inputs: Collection[str] = ()
    """The names of the tables that the session can read."""
    as_of: datetime | None = None
    run_date: date = field(default_factory=date.today)
    past: Callable[[], Iterable[PastReport]] = tuple
    kept: tuple[str, Sequence[str]] | None = None
    """An output whose rows are about to join its published ones, and the columns by which they replace those."""
    is_a_batch: bool = False
    results: dict[int, CheckResult] = field(default_factory=dict)
    checked: dict[str, Output] = field(default_factory=dict)
    """What a later run's drift checks will compare with."""
    steady_fields: dict[str, list[str]] = field(default_factory=dict)

    @property
    def _always_tolerated(self) -> int:
        """On a quiet night, one bad row can be most of a batch."""
        return _FEW_ROWS if self.is_a_batch else 0

    def judge(self, table: str, checks: Mapping[int, Check]) -> None:
        try:
            checked_table = self._checked_table(table)
            plans = {n: _plan(check, checked_table) for n, check in checks.items() if isinstance(check, RowCheck)}
            counts = _count(checked_table.rows, plans)
            self._conclude(checked_table, checks, plans, counts)
            if any(isinstance(check, DriftCheck) for check in checks.values()):
                self.checked[checked_table.key] = Output(counts[EVERY_ROW], checked_table.rows.layout())
        except PathLeadsNowhere:
            self._give_up(checks, f"Path {self.rows_from} is not in the result")
        except EngineLost:
            raise
        except NodeError as error:
            self._give_up(checks, f"Could not be evaluated: {error}")

    def passing(self, table: str, checks: Mapping[int, RowCheck]) -> set[int]:
        """Returns the checks that surely pass on every row of the table. It records nothing."""
        checked_table = self._checked_table(table)
        plans = {n: _plan(check, checked_table) for n, check in checks.items()}
        counts = _count(checked_table.rows, plans)
        return {
            n
            for n, plan in plans.items()
            if not (plan.obstacle or plan.absent or counts[plan.failing] or checked_table.context.gaps_in(checks[n]))
        }

    def declare(self, number: int, check: Check, *, passed: bool, detail: str) -> None:
        """Records the result of a check that was judged in another way."""
        self.results[number] = _result(check, passed, detail)

    def quarantine(self, output: str, checks: Mapping[int, RowCheck]) -> dict[str, Output]:
        """Moves the failing rows to a second output, and returns the outputs that changed.

        It returns none if the checks couldn't be evaluated.
        """
        try:
            checked_table = self._checked_table(output)
            plans = {n: _plan(check, checked_table) for n, check in checks.items()}
            counts = _count(checked_table.rows, plans)
            has_failures = any(counts[plan.failing] for plan in plans.values())
            if has_failures:
                # Fix each row's verdict, since a condition may answer differently each time that it is asked.
                marked, marks = checked_table.rows.marked(_conditions(plans))
                checked_table = replace(checked_table, rows=marked)
                for plan in plans.values():
                    plan.failing, plan.skipped, plan.among = (marks.get(each, each) for each in plan.conditions)
                counts = _count(marked, plans)
            self._conclude(checked_table, checks, plans, counts)
            self._limit_quarantine(checked_table.rows, checks, plans, counts)
            reasons = []
            if has_failures:
                reasons = [(checks[n].title, plan.failing) for n, plan in plans.items()]
            return self._split(output, checked_table.rows, reasons)
        except EngineLost:
            raise
        except NodeError as error:
            self._give_up(checks, f"Could not be evaluated: {error}")
            return {}

    def _split(self, output: str, rows: Rows, reasons: Sequence[tuple[str, str]]) -> dict[str, Output]:
        """Rejects each row that meets a reason's condition, and gives it a column with the titles of those reasons."""
        dialect = rows.dialect
        is_rejected = " OR ".join(condition for _, condition in reasons) or None
        titles = [f"if({condition}, {dialect.literal(title)}, NULL)" for title, condition in reasons] or ["''"]
        column = f"concat_ws('; ', {', '.join(titles)}) AS {dialect.identifier(reasons_column(rows.values()))}"
        rejected = rejected_name(output)
        outputs = self.session.split(output, rejected, rows, is_rejected, column)
        outputs[rejected].quarantined = True
        return outputs

    def _checked_table(self, table: str) -> _CheckedTable:
        """Gathers what is known about a table. Raises PathLeadsNowhere."""
        path = None
        key = table
        if self.rows_from:
            path = parse_path(self.rows_from)
            key = f"{table}.{self.rows_from}"
        rows = self.session.rows(table, path)
        provenance = self.provenance.get(table) or Provenance()
        published = self.published or NodeReport()

        def published_rows() -> Rows | None:
            is_stored = published_table(table) in self.inputs
            if not is_stored:
                return None
            return self.session.rows(published_table(table), path)

        context = CheckContext(
            referred=lambda to: self.session.rows(referred_table(to), None),
            before=(published.outputs | published.checked).get(key),
            accept=self.accept,
            redact=self.redact,
            gaps=_gaps_inside(provenance.gaps, path or ()),
            earlier=self._earlier_rows(table),
            as_of=self.as_of,
            run_date=self.run_date,
            past=self.past,
        )
        presence = FieldPresence(rows, provenance, bool(path), published.steady_fields.get(key, ()), published_rows)
        return _CheckedTable(key, rows, context, presence)

    def _earlier_rows(self, table: str) -> EarlierRows | None:
        if self.kept is None or self.kept[0] != table:
            return None
        return EarlierRows(self.session.rows(published_table(table), None), replaced_by=self.kept[1])

    def _conclude(
        self,
        checked_table: _CheckedTable,
        checks: Mapping[int, Check],
        plans: Mapping[int, _Plan],
        counts: Mapping[str, int],
    ) -> None:
        total = counts[EVERY_ROW]
        for n, check in checks.items():
            if isinstance(check, RowCheck):
                plan = plans[n]
                evidence = None
                if counts[plan.failing]:
                    evidence = checked_table.rows.keep(f"check:{n}", plan.failing)
                result = _absence_result(check, plan, checked_table, total, evidence)
                self.results[n] = result or _row_result(check, plan, counts, evidence, self._always_tolerated)
            elif isinstance(check, TableCheck):
                self.results[n] = _table_result(check, checked_table, total)
            if not isinstance(check, FieldsPresent):
                _warn_of(checked_table.context.gaps_in(check), self.results[n])
        fields = [name for check in checks.values() if _tolerates_absence(check) for name in check.field_names]
        steady = checked_table.presence.steady(fields, total)
        if steady:
            self.steady_fields.setdefault(checked_table.key, []).extend(steady)

    def _limit_quarantine(
        self, rows: Rows, checks: Mapping[int, RowCheck], plans: Mapping[int, _Plan], counts: Mapping[str, int]
    ) -> None:
        """Applies the default tolerance to the checks together, leaving out any check that was given a higher one."""
        limited = [n for n, check in checks.items() if not _may_take_most(check, plans[n], counts)]
        failed = [n for n in limited if counts[plans[n].failing]]
        if len(failed) < 2:
            return
        is_checked = " OR ".join(f"({plans[n].among} AND NOT {plans[n].skipped})" for n in failed)
        rejected, checked = rows.count([" OR ".join(plans[n].failing for n in failed), is_checked])
        if rejected <= rows_allowed(QUARANTINE_TOLERANCE, checked) or rejected <= self._always_tolerated:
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


def _gaps_inside(gaps: Mapping[str, str], path: ValuePath) -> dict[str, str]:
    """Returns the gaps under the names that their fields have among the rows at this path."""
    prefix = "".join(f"{step}." for step in path if isinstance(step, str))
    return {name.removeprefix(prefix): files for name, files in gaps.items() if name.startswith(prefix)}


def _may_take_most(check: RowCheck, plan: _Plan, counts: Mapping[str, int]) -> bool:
    checked = counts[plan.among] - counts[plan.skipped]
    return rows_allowed(check.allowance, checked) > rows_allowed(QUARANTINE_TOLERANCE, checked)


def _tolerates_absence(check: Check) -> bool:
    """Whether the check skips the rows that lack its field, and so has nothing to judge when all do."""
    return isinstance(check, RowCheck) and check.skips_empty and not check.needs_its_fields


def _conditions(plans: Mapping[int, _Plan]) -> list[str]:
    every = dict.fromkeys(condition for plan in plans.values() for condition in plan.conditions)
    return [condition for condition in every if condition not in (EVERY_ROW, NO_ROW)]


def _count(rows: Rows, plans: Mapping[int, _Plan]) -> dict[str, int]:
    conditions = [EVERY_ROW, *_conditions(plans)]
    return {NO_ROW: 0, **dict(zip(conditions, rows.count(conditions), strict=True))}


def _both(first: str, second: str) -> str:
    if first == EVERY_ROW:
        return second
    if second == EVERY_ROW:
        return first
    return f"({first}) AND ({second})"


def _plan(check: RowCheck, checked_table: _CheckedTable) -> _Plan:
    rows = checked_table.rows
    try:
        for expression in check.expressions.values():
            lost = lost_columns(expression, rows)
            if lost:
                raise NotEvaluated(not_in_the_result(lost))
        if check.where:
            among = rows.condition(check.where)
        else:
            among = EVERY_ROW
        found = {name: rows.field(name) for name in check.field_names}
        fields = [field for field in found.values() if field is not None]
        absent = [name for name, field in found.items() if field is None]
        if absent:
            failing = NO_ROW if check.skips_empty else among
            return _Plan(failing, among=among, absent=absent)
        plan = _Plan(among=among)
        judged = among
        skipped = check.skipped(rows, fields)
        if skipped:
            plan.skipped = _both(among, skipped)
            if fields:
                judged = _both(among, f"NOT ({skipped})")
        plan.failing = _both(judged, check.failing(rows, fields, judged, checked_table.context))
        return plan
    except NotEvaluated as error:
        return _Plan(obstacle=error)


def _absence_result(
    check: RowCheck, plan: _Plan, checked_table: _CheckedTable, total: int, evidence: Evidence | None
) -> CheckResult | None:
    """Returns the failure of a check whose field is in no row, or None if that isn't what is wrong."""
    if not plan.absent:
        return None
    presence = checked_table.presence
    detail = not_in_the_result(plan.absent)
    is_optional = all(map(presence.is_optional, plan.absent))
    if is_optional and not total:  # JSON without rows doesn't say what its keys are
        return None
    if not is_optional or not _tolerates_absence(check):
        return _result(check, False, detail, evidence, stops=(check.needs_its_fields and total > 0) or None)
    if checked_table.context.accept or not any(map(presence.was_in_every_row, plan.absent)):
        return _result(check, False, detail, stops=False)
    result = _result(check, False, f"{detail}, and was in every row of the last published")
    result.can_be_accepted = result.stops
    return result


def _table_result(check: TableCheck, checked_table: _CheckedTable, total: int) -> CheckResult:
    try:
        if isinstance(check, Usual):
            passed, detail, measurement = check.measure(checked_table.rows, total, checked_table.context)
            result = _result(check, passed, detail)
            result.measurement = measurement
        else:
            result = _result(check, *check.judge(checked_table.rows, total, checked_table.context))
    except CheckMismatch as mismatch:
        return _result(check, False, str(mismatch), stops=True)
    result.can_be_accepted = result.stops and (isinstance(check, DriftCheck) or result.measurement is not None)
    return result


def _row_result(
    check: RowCheck, plan: _Plan, counts: Mapping[str, int], evidence: Evidence | None, always_tolerated: int
) -> CheckResult:
    failing, skipped, among = (counts[condition] for condition in plan.conditions)
    if plan.obstacle:
        return _result(check, False, str(plan.obstacle), stops=isinstance(plan.obstacle, CheckMismatch) or None)
    is_tolerated = failing <= rows_allowed(check.allowance, among - skipped)
    if check.on_fail == "quarantine" and check.tolerance is None and failing <= always_tolerated:
        is_tolerated = True
    if failing:
        detail = f"{counted(failing, 'row')} {check.complaint}"
    else:
        detail = f"{counted(among - skipped, 'row')} checked"
    if failing and check.on_fail == "quarantine" and is_tolerated:
        detail += _QUARANTINED
    elif failing and (check.allowance or check.on_fail == "quarantine"):
        verdict = "within" if is_tolerated else "beyond"
        detail += f" of {among - skipped:,}, {verdict} the tolerance of {check.allowance}"
    if skipped:
        detail += f"; {counted(skipped, 'row')} {check.skip_reason} skipped"
    if check.on_fail == "quarantine":
        return _result(check, not failing, detail, evidence, stops=not is_tolerated)
    return _result(check, is_tolerated, detail, evidence)


def _warn_of(gaps: Sequence[str], result: CheckResult) -> None:
    """Fails a result whose field has gaps.

    The rows of a file that lacks the field weren't judged, so the check hasn't passed.
    """
    if gaps:
        result.passed = False
        result.detail = "; ".join([result.detail, *gaps])


def _result(
    check: Check, passed: bool, detail: str, evidence: Evidence | None = None, stops: bool | None = None
) -> CheckResult:
    """Makes a check's result. By default, a failure stops the job if the check does more than warn."""
    if stops is None:
        stops = check.on_fail != "warn"
    result = CheckResult(
        kind=check.kind,
        on_fail=check.on_fail,
        passed=passed,
        failing_rows=0,
        samples=[],
        detail=detail,
        title=check.title,
        stops=stops and not passed,
        hint=check.hint,
    )
    if evidence:
        result.failing_rows = evidence.rows
        result.samples = evidence.samples
        result.evidence = evidence.table
        result.columns = [name for row in evidence.samples[:1] for name in row if check.mentions(name)]
    return result


def by_table(checks: Sequence[Check], default: str, left_out: Collection[int] = ()) -> dict[str, dict[int, Check]]:
    tables: dict[str, dict[int, Check]] = {}
    for number, check in enumerate(checks, 1):
        if number not in left_out:
            tables.setdefault(check.output or default, {})[number] = check
    return tables
