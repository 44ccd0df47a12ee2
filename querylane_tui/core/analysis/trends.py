"""A node's row counts, tests and checks over its last runs."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from querylane_tui.store.history import PastReport
from querylane_tui.store.records import Measurement

RUNS_SHOWN = 12
_BARS = "▁▂▃▄▅▆▇█"


@dataclass
class Trend:
    is_gate: bool
    points: list[tuple[int, bool]] = field(default_factory=list)
    """For each run, the oldest first: the rows or failing rows, and whether it passed."""
    measurements: list[Measurement | None] = field(default_factory=list)
    """For each of those runs, what a `usual` check measured."""
    failing_since: int | None = None
    has_passed: bool = False

    def bars(self) -> list[tuple[str, bool]]:
        """Returns a bar for each run, and whether the run passed."""
        if any(self.measurements):
            return self._measured_bars()
        values = [value for value, _ in self.points]
        if self.is_gate:
            return [(_gate_bar(value, passed, max(values)), passed) for value, passed in self.points]
        low = min(values)
        spread = max(values) - low
        if not spread:
            return [(_BARS[4], True)] * len(values)
        return [(_BARS[round((value - low) / spread * 7)], True) for value in values]

    @property
    def usual_range(self) -> tuple[float, float] | None:
        latest = self.measurements[-1]
        if latest is None or latest.low is None or latest.high is None:
            return None
        return latest.low, latest.high

    def _measured_bars(self) -> list[tuple[str, bool]]:
        """The scale takes in the usual range, so that values within it don't look like swings."""
        scale = [*(each.value for each in self.measurements if each), *(self.usual_range or ())]
        low = min(scale)
        spread = max(scale) / 2 - low / 2
        bars = []
        for measurement, (_, passed) in zip(self.measurements, self.points, strict=True):
            if measurement is None:
                bars.append(("·", passed))
            elif spread:
                bars.append((_BARS[round((measurement.value / 2 - low / 2) / spread * 7)], passed))
            else:
                bars.append((_BARS[4], passed))
        return bars


def _gate_bar(failing_rows: int, passed: bool, most: int) -> str:
    """A failure's bar is never as low as a pass's, so that it shows without colour."""
    if passed:
        return _BARS[min(failing_rows, 1)]
    if not failing_rows:
        return _BARS[7]
    return _BARS[3 + round(failing_rows / most * 4)]


def trends(reports: Iterable[PastReport]) -> dict[str, Trend]:
    """Returns the trend of each output and gate of the latest run, by title.

    It reads `reports`, the newest first, only as far back as a failure goes.
    """
    found: dict[str, Trend] = {}
    with_findings = (each for each in reports if each.report.outputs or each.report.tests or each.report.checks)
    for seen, (run, _, report) in enumerate(with_findings):
        if seen >= RUNS_SHOWN and all(trend.has_passed for trend in found.values()):
            break
        points = {f"Rows in {name}": (False, output.rows, True) for name, output in report.outputs.items()}
        points |= {f"Test {test.name}": (True, test.failing_rows, test.passed) for test in report.tests}
        measurements = {}
        for check in report.checks:
            key = check_key(check.title, points)
            points[key] = True, check.failing_rows, check.passed
            measurements[key] = check.measurement
        for title, (is_gate, value, passed) in points.items():
            if not seen:
                found[title] = Trend(is_gate)
            trend = found.get(title)
            if trend:
                if seen < RUNS_SHOWN:
                    trend.points.insert(0, (value, passed))
                    trend.measurements.insert(0, measurements.get(title))
                trend.has_passed |= passed
                if not trend.has_passed:
                    trend.failing_since = run
    return found


def check_key(title: str, taken: Iterable[str]) -> str:
    """Returns a key for a check's title, numbered if another check has the same title."""
    same = sum(each == title or each.startswith(f"{title} #") for each in taken)
    if same:
        return f"{title} #{same + 1}"
    return title
