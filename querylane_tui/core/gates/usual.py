"""The check `usual`: whether a metric is near what the node's earlier good runs had."""

import math
from collections.abc import Iterable, Iterator
from datetime import date
from typing import Annotated

from pydantic import Field as Setting

from querylane_tui.core.engines.rows import CheckMismatch, Rows
from querylane_tui.core.gates.check import CheckContext, TableCheck
from querylane_tui.core.gates.usual_range import (
    DAYS_REMEMBERED,
    DAYS_TO_LEARN,
    RUNS_REMEMBERED,
    RUNS_TO_LEARN,
    Point,
    UsualRange,
    usual_range,
)
from querylane_tui.core.problems import EngineLost, NodeError
from querylane_tui.core.settings import Name
from querylane_tui.core.wording import counted, rounded
from querylane_tui.store.records import Measurement

_ROW_COUNT = "count(*)"
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_RUNS_TO_CONFIRM = 3
"""Until this many runs have kept to an accepted level, the one before it is usual too."""

PastMeasurement = tuple[date, Measurement]


class Usual(TableCheck):
    label = "Usual"
    purpose = "Fails when a metric is far from earlier runs"
    metric: Annotated[Name, Setting(title="Metric", description="An aggregate, such as sum(amount)")] = _ROW_COUNT

    @property
    def expressions(self) -> dict[str, str]:
        if self.metric == _ROW_COUNT:
            return {}
        return {"metric": self.metric}

    @property
    def subject(self) -> str:
        subject = " ".join(self.metric.split())
        if self.output:
            return f"{subject} in {self.output}"
        return subject

    def measure(self, rows: Rows, total: int, context: CheckContext) -> tuple[bool, str, Measurement | None]:
        """Returns whether the check passed, what was found, and what later runs can learn. Raises CheckMismatch."""
        value = float(total) if self.metric == _ROW_COUNT else self._value(rows)
        if value is None:
            return False, "The metric has no value", None
        past = _before_later_levels(_remembered(self._past(context)), context.run_date)
        points = _on_the_latest_level(past)
        usual = usual_range(points, context.run_date)
        if usual is None:
            days = len({day for day, _ in points})
            learnt = f"{counted(len(points), 'earlier run')} on {counted(days, 'day')}"
            needed = f"{DAYS_TO_LEARN} days or {RUNS_TO_LEARN} runs"
            return (
                True,
                f"{rounded(value)}; still learning, with {learnt} of the {needed} that it needs",
                Measurement(value),
            )
        measurement = Measurement(value, usual.expected, usual.low, usual.high)
        stretch = f"the usual {rounded(usual.low)} to {rounded(usual.high)}"
        if usual.is_by_weekday:
            stretch += f" of a {_WEEKDAYS[context.run_date.weekday()]}"
        if value in usual:
            return True, f"{rounded(value)}, within {stretch}", measurement
        detail = f"{rounded(value)}, {'below' if value < usual.low else 'above'} {stretch}"
        before = _range_before_accepting(past, context.run_date)
        if before and value in before:
            measurement.is_a_new_level = True
            return True, f"{rounded(value)}, back at the level before the accepted one", measurement
        if context.accept:
            measurement.is_a_new_level = True
            return True, f"{detail}; accepted as the new level", measurement
        return False, detail, measurement

    def _value(self, rows: Rows) -> float | None:
        # With count(*) beside it, an expression that is no aggregate is an error.
        metric = rows.dialect.expression(self.metric)
        try:
            [(value, _)] = rows.ask(f"SELECT CAST({metric} AS DOUBLE), count(*) FROM {rows.source}")
        except EngineLost:
            raise
        except NodeError as error:
            raise CheckMismatch(
                f"The metric must be an aggregate that gives a number. {' '.join(str(error).split())}"
            ) from error
        if value is None or not math.isfinite(value):
            return None
        return float(value)

    def _past(self, context: CheckContext) -> Iterator[PastMeasurement]:
        """Yields what the check measured in runs in which both it and its node passed, the newest first."""
        title = context.redact(self.title)
        for number, (_, day, report) in enumerate(context.past()):
            if number >= RUNS_REMEMBERED:
                return
            results = (check for check in report.checks if check.title == title and check.passed)
            result = next(results, None)
            if report.status == "success" and result and result.measurement:
                yield day, result.measurement


def _remembered(past: Iterable[PastMeasurement]) -> Iterator[PastMeasurement]:
    days = set()
    for day, measurement in past:
        days.add(day)
        if len(days) > DAYS_REMEMBERED:
            return
        yield day, measurement


def _before_later_levels(past: Iterable[PastMeasurement], day: date) -> list[PastMeasurement]:
    """Orders measurements by day, the latest first. A day that is run again is judged by the level of its own time."""
    ordered = sorted(past, key=lambda each: each[0], reverse=True)
    next_level = min(
        (each for each, measurement in ordered if measurement.is_a_new_level and each > day), default=date.max
    )
    return [each for each in ordered if each[0] < next_level]


def _on_the_latest_level(past: Iterable[PastMeasurement]) -> list[Point]:
    """Moves the values from before each accepted level onto it, which keeps their rhythm and their spread."""
    points = []
    factor = 1.0
    shift = 0.0
    for day, measurement in past:
        points.append((day, measurement.value * factor + shift))
        if not measurement.is_a_new_level or measurement.expected is None:
            continue
        if measurement.value * measurement.expected > 0:
            factor *= measurement.value / measurement.expected
        else:
            shift += (measurement.value - measurement.expected) * factor
    return points[::-1]


def _range_before_accepting(past: list[PastMeasurement], day: date) -> UsualRange | None:
    """An accepted value may have been a single odd day, such as a holiday, and not a new level."""
    for position, (_, measurement) in enumerate(past[:_RUNS_TO_CONFIRM]):
        if measurement.is_a_new_level:
            return usual_range(_on_the_latest_level(past[position + 1 :]), day)
    return None
