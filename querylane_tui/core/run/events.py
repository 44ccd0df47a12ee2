"""What a run tells its listener. Secrets are already gone from every event."""

from collections.abc import Callable

from msgspec import Struct

from querylane_tui.core.problems import Problem
from querylane_tui.store.records import NodeReport, Run


class RunStarted(Struct, tag=True):
    run: int
    nodes: list[str]


class NodeStarted(Struct, tag=True):
    node: str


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


class RunRefused(Struct, tag=True):
    """What `run_job` raised, from a run in a process of its own."""

    text: str
    problems: list[Problem] = []
    busy: bool = False


Event = RunStarted | NodeStarted | NodeFinished | RunPaused | RunFinished | RunRefused
Listener = Callable[[Event], None]
