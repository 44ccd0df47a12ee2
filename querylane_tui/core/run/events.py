"""What a run tells its listener. Secrets are already gone from every event."""

from collections.abc import Callable
from datetime import date

from msgspec import Struct

from querylane_tui.core.problems import Problem
from querylane_tui.core.wording import counted, duration
from querylane_tui.store.records import NodeReport, Run

_BAR_WIDTH = 8


class RunStarted(Struct, tag=True):
    run: int
    nodes: list[str]


class NodeStarted(Struct, tag=True):
    node: str


class NodeProgress(Struct, tag=True):
    """A node is still at work."""

    node: str
    seconds: float
    share: float | None
    """How far its present query has come, by the engine's estimate."""

    @property
    def bar(self) -> str:
        if self.share is None:
            return duration(self.seconds)
        filled = int(_BAR_WIDTH * self.share)
        return f"{'━' * filled}{'─' * (_BAR_WIDTH - filled)} {self.share:.0%} {duration(self.seconds)}"


class NodeFinished(Struct, tag=True):
    """A node has finished, and its execution is in history."""

    node: str
    report: NodeReport


class RunPaused(Struct, tag=True):
    """A stepping run waits to be told to go on."""

    after: str
    before: str


class RunFinished(Struct, tag=True):
    run: Run


class DayStarted(Struct, tag=True):
    """A backfill is about to run one of its days. They are numbered from 1."""

    day: date
    number: int
    total: int


class BackfillFinished(Struct, tag=True):
    succeeded: int
    left_out: int
    """The number of days that had succeeded before."""
    remaining: list[date]
    idle: int = 0
    """The number of days that ran, and had nothing new to read."""

    @property
    def summary(self) -> str:
        parts = [f"{counted(self.succeeded, 'day')} loaded"]
        if self.idle:
            parts.append(f"{self.idle:,} with nothing new to read")
        if self.left_out:
            parts.append(f"{self.left_out:,} left out that had succeeded before")
        if self.remaining:
            parts.append(f"{len(self.remaining):,} still to do, from {self.remaining[0]}")
        return f"Backfill: {', '.join(parts)}."


class RunRefused(Struct, tag=True):
    """What `run_job` raised, from a run in a process of its own."""

    text: str
    problems: list[Problem] = []
    busy: bool = False


Event = (
    RunStarted
    | NodeStarted
    | NodeProgress
    | NodeFinished
    | RunPaused
    | RunFinished
    | RunRefused
    | DayStarted
    | BackfillFinished
)
Listener = Callable[[Event], None]
