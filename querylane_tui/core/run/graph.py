"""Takes a run's nodes through the graph: side by side where they can be, and exports last."""

import asyncio
import heapq
import os
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from querylane_tui.core.engines.base import Engine, Table
from querylane_tui.core.project.job import Job
from querylane_tui.core.run.control import Control
from querylane_tui.core.run.events import NodeStarted, RunPaused
from querylane_tui.core.run.execution import NodeExecution
from querylane_tui.core.run.preparation import Task
from querylane_tui.core.run.recorder import Recorder
from querylane_tui.core.run.staleness import digests_of
from querylane_tui.store.records import Basis, Execution, NodeReport, RunStatus
from querylane_tui.store.state import Store

PARALLEL_NODES = min((os.cpu_count() or 1) + 1, 8)
PATIENCE_SECONDS = 0.6
"""How long a cancelled run waits for a query that ignores its interrupt."""


class GraphRun:
    def __init__(
        self,
        job: Job,
        environment: str,
        tasks: Mapping[str, Task],
        published: Mapping[str, Execution],
        engine: Engine,
        store: Store,
        recorder: Recorder,
        control: Control,
    ) -> None:
        self._job = job
        self._tasks = tasks
        self._engine = engine
        self._recorder = recorder
        self._control = control
        self._key = store.digest_key
        self._new_result = partial(store.new_result, environment, job.name, recorder.run)
        self._threads = ThreadPoolExecutor(PARALLEL_NODES, "node")
        self._results = dict(published)
        """What each node's children read."""
        self._started: dict[str, tuple[NodeExecution, Basis]] = {}
        self._reports: dict[str, NodeReport] = {}
        self._stopped = False

    async def run(self, *, debug: bool) -> RunStatus:
        exports = [name for name, task in self._tasks.items() if task.node.is_export]
        try:
            await self._evaluate([name for name in self._tasks if not self._tasks[name].node.is_export])
            if self._all_is_well():
                await self._evaluate(exports)
            for name in exports:
                if name in self._started and name not in self._reports:
                    await self._write(name, debug=debug)
            self._record_unreached()
        except BaseException:
            self._engine.interrupt()
            raise
        finally:
            self._threads.shutdown(wait=False)
        statuses = {report.status for report in self._reports.values()}
        if self._stopped:
            return "stopped"
        if self._control.cancelled.is_set() and statuses != {"success"}:
            return "cancelled"
        return "failed" if "failed" in statuses else "success"

    def _all_is_well(self) -> bool:
        return not self._control.cancelled.is_set() and all(each.status == "success" for each in self._reports.values())

    async def _evaluate(self, names: list[str]) -> None:
        position = {name: index for index, name in enumerate(names)}
        waiting = {name: {parent for parent in self._job.parents[name] if parent in position} for name in names}
        ready = [position[name] for name in names if not waiting[name]]
        running: dict[asyncio.Future[None], str] = {}
        while True:
            while ready and len(running) < (1 if self._control.stepping else PARALLEL_NODES):
                name = names[heapq.heappop(ready)]
                await self._pause_before(name)
                if self._stopped or self._control.cancelled.is_set():
                    break
                running[self._in_thread(self._start(name))] = name
            if not running:
                return
            for future in await self._some_of(set(running)):
                name = running.pop(future)
                if self._finish(name, future).status != "success":
                    continue
                for child in self._job.children[name]:
                    if child in waiting:
                        waiting[child].remove(name)
                        if not waiting[child]:
                            heapq.heappush(ready, position[child])

    async def _pause_before(self, name: str) -> None:
        if self._control.stepping and self._started and not self._stopped and not self._control.cancelled.is_set():
            self._control.pause()
            self._recorder.tell(RunPaused(after=next(reversed(self._started)), before=name))
            await self._control.until_told()

    def _start(self, name: str) -> Callable[[], None]:
        task = self._tasks[name]
        node = task.node
        inputs = {
            key: Table(self._results[parent].result or "", output) for key, (parent, output) in node.inputs.items()
        }
        execution = NodeExecution(task, inputs, self._new_result(name), self._engine, partial(self._recorder.log, name))
        basis = Basis(parents={parent: self._results[parent].run for parent in node.parents})
        self._started[name] = execution, basis
        self._recorder.tell(NodeStarted(name))

        def work() -> None:
            basis.digests = digests_of(
                node, task.arguments, self._key
            )  # before reading, so that a change during it shows
            execution.evaluate()

        return work

    def _in_thread(self, work: Callable[[], None]) -> asyncio.Future[None]:
        return asyncio.get_running_loop().run_in_executor(self._threads, work)

    async def _some_of(
        self, futures: set[asyncio.Future[None]], patience: float = PATIENCE_SECONDS
    ) -> set[asyncio.Future[None]]:
        """The first to finish or, in a cancelled run, all of them: finished or given up on."""
        cancelled: asyncio.Future[Any] = asyncio.ensure_future(self._control.cancelled.wait())
        try:
            await asyncio.wait([*futures, cancelled], return_when=asyncio.FIRST_COMPLETED)
        finally:
            cancelled.cancel()
        if not self._control.cancelled.is_set():
            return {future for future in futures if future.done()}
        deadline = time.monotonic() + patience
        while not all(future.done() for future in futures) and time.monotonic() < deadline:
            self._engine.interrupt()  # again and again: one that comes between two queries is lost
            await asyncio.wait(futures, timeout=0.02)
        return futures

    def _finish(self, name: str, future: asyncio.Future[None]) -> NodeReport:
        execution, _ = self._started[name]
        if not future.done():
            self._record(name, NodeReport(status="cancelled", started_at=execution.report.started_at))
            return self._reports[name]
        future.result()
        if not (self._tasks[name].node.is_export and execution.report.status == "success"):
            self._record(name, execution.report)
        return execution.report

    async def _write(self, name: str, *, debug: bool) -> None:
        execution, _ = self._started[name]
        report = execution.report
        if not self._all_is_well():
            report.status = "skipped"
            report.notes.append("Nothing was written, because the run didn't come through.")
        elif debug:
            report.notes.append("Nothing was written, because this is a debug run.")
        else:
            # A write is never given up on: history must say whether it happened.
            for future in await self._some_of({self._in_thread(execution.write)}, patience=float("inf")):
                future.result()
        self._record(name, report)

    def _record(self, name: str, report: NodeReport) -> None:
        started = self._started.get(name)
        result = started[0].result if started and report.status != "cancelled" else None
        execution = Execution(self._recorder.run, report, started[1] if started else Basis(), result)
        self._reports[name], self._results[name] = report, execution
        self._stopped = self._stopped or report.stopped
        self._recorder.record(name, execution)

    def _record_unreached(self) -> None:
        blocked = self._job.descendants(name for name, report in self._reports.items() if report.status == "failed")
        for name in self._tasks:
            if name not in self._reports:
                self._record(name, NodeReport(status="blocked" if name in blocked else "skipped"))
