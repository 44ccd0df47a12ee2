"""A node's row counts, tests and checks over its last runs."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from querylane_tui.store.records import NodeReport

RUNS_SHOWN = 12
_BARS = "▁▂▃▄▅▆▇█"


@dataclass
class Trend:
    is_gate: bool
    points: list[tuple[int, bool]] = field(default_factory=list)
    """The oldest first: rows or failing rows, and whether it passed."""
    failing_since: int | None = None
    has_passed: bool = False

    def bars(self) -> list[tuple[str, bool]]:
        """A gate's failure is never as low as a pass, so it shows without colour."""
        values = [value for value, _ in self.points]
        low = 0 if self.is_gate else min(values)
        shares = [
            (value - low) / (max(values) - low) if max(values) > low else 0.5 * (not self.is_gate) for value in values
        ]
        if not self.is_gate:
            return [(_BARS[round(share * 7)], True) for share in shares]
        return [
            (_BARS[bool(value) if passed else 3 + round(share * 4) if value else 7], passed)
            for share, (value, passed) in zip(shares, self.points, strict=True)
        ]


def trends(reports: Iterable[tuple[int, NodeReport]]) -> dict[str, Trend]:
    """By title, of what the latest has. It reads `reports`, newest first, only as far back as a failure goes."""
    found: dict[str, Trend] = {}
    for seen, (run, report) in enumerate(
        each for each in reports if each[1].outputs or each[1].tests or each[1].checks
    ):
        if seen >= RUNS_SHOWN and all(trend.has_passed for trend in found.values()):
            break
        points = {f"Rows in {name}": (False, output.rows, True) for name, output in report.outputs.items()}
        points |= {f"Test {test.name}": (True, test.failing_rows, test.passed) for test in report.tests}
        for check in report.checks:
            points[check_key(check.title, points)] = True, check.failing_rows, check.passed
        for title, (is_gate, value, passed) in points.items():
            if not seen:
                found[title] = Trend(is_gate)
            if trend := found.get(title):
                trend.points[:0] = [(value, passed)] * (seen < RUNS_SHOWN)
                trend.has_passed |= passed
                trend.failing_since = trend.failing_since if trend.has_passed else run
    return found


def check_key(title: str, taken: Iterable[str]) -> str:
    """Two checks can have one title."""
    same = sum(each == title or each.startswith(f"{title} #") for each in taken)
    return f"{title} #{same + 1}" if same else title
