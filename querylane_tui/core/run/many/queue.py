"""Decides when each of many runs starts, and how much memory it gets. The daemon and `run --all` both use it."""

import asyncio
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from querylane_tui.core.project.models import LEAST_MEMORY, ProjectSettings
from querylane_tui.core.quantities import bytes_in

_MOST_BY_DEFAULT = 4
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class Limits:
    runs_at_once: int
    budget: int
    """The bytes that all runs may have together."""
    most: int
    least: int
    """The range of one run's share."""

    @classmethod
    def of(cls, settings: ProjectSettings) -> "Limits":
        machine = _machine_memory()
        # Each run uses every core, so more runs than cores only overlap their waiting.
        runs = settings.runs_at_once or min(max(os.cpu_count() or 1, 2), _MOST_BY_DEFAULT)
        budget = bytes_in(settings.memory_budget) if settings.memory_budget else machine * 3 // 4
        if settings.memory_bytes:
            share = min(settings.memory_bytes, budget) if settings.memory_budget else settings.memory_bytes
            return cls(runs, max(budget, share), share, share)
        most = min(machine // 2, budget)
        return cls(runs, budget, most, min(max(budget // runs // 2, LEAST_MEMORY), most))


def _machine_memory() -> int:
    sizes = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            sizes.append(int(Path(path).read_text()))
    return min(sizes)


@dataclass(eq=False)
class Turn:
    job: str
    due: float
    needs: Collection[str]
    """The jobs upstream, near and far."""
    in_step_with: Collection[str] = ()
    """The jobs whose runs that were due earlier must end before this one starts."""
    memory: int = 0
    """The run's share, while it has its turn."""
    has_its_inputs: bool = False
    """Whether the run has got hold of what it reads, so that the jobs upstream may run again."""
    call: asyncio.Future[None] | None = field(default=None, repr=False)
    """Is there while the run asks for its turn."""

    @property
    def rank(self) -> tuple[float, int]:
        # A job needs more jobs than any that it needs does.
        return self.due, len(self.needs)


class RunQueue:
    """Runs go in the order in which they were due, and a job after those that it needs."""

    def __init__(self, limits: Limits, gathering_seconds: float = 0) -> None:
        """It waits for `gathering_seconds` of quiet before it decides, so that it knows all that is due together."""
        self.limits = limits
        self._gathering_seconds = gathering_seconds
        self._turns: list[Turn] = []
        self._timer: asyncio.TimerHandle | None = None

    @contextmanager
    def place(
        self, job: str, needs: Collection[str], due: float = 0, in_step_with: Collection[str] = ()
    ) -> Iterator[Turn]:
        """Holds a run's place in the order. It can take several turns there, one for each attempt."""
        turn = Turn(job, due, needs, in_step_with)
        self._turns.append(turn)
        try:
            yield turn
        finally:
            self._turns.remove(turn)
            self._decide_soon()

    async def take(self, turn: Turn) -> None:
        """Returns once the run may start."""
        turn.call = asyncio.get_running_loop().create_future()
        self._decide_soon()
        try:
            await turn.call
        finally:
            turn.call = None

    def note_inputs_taken(self, turn: Turn) -> None:
        turn.has_its_inputs = True
        self._decide_soon()

    def give_back(self, turn: Turn) -> None:
        """Ends an attempt. The run keeps its place, so that the jobs that need it wait for its next."""
        turn.memory = 0
        turn.has_its_inputs = False
        self._decide_soon()

    def _decide_soon(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(self._gathering_seconds, self._decide)

    def _decide(self) -> None:
        limits = self.limits
        running = [turn for turn in self._turns if turn.memory]
        asking = [turn for turn in self._turns if turn.call and not turn.call.done()]
        ready = sorted(filter(self._is_free, asking), key=lambda turn: turn.rank)
        free_memory = limits.budget - sum(turn.memory for turn in running)
        starting = ready[: max(min(limits.runs_at_once - len(running), free_memory // limits.least), 0)]
        for turn in starting:
            assert turn.call
            turn.memory = min(free_memory // len(starting), limits.most)
            turn.call.set_result(None)

    def _is_free(self, turn: Turn) -> bool:
        for other in self._turns:
            if other.job in turn.in_step_with and other.due < turn.due:
                return False
            is_ahead = bool(other.memory) or other.rank < turn.rank
            if is_ahead and other.job in turn.needs:
                return False
            is_about_to_read = bool(other.memory or other.call) and not other.has_its_inputs
            if is_ahead and is_about_to_read and turn.job in other.needs:
                return False
        return True
