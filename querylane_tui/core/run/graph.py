"""Takes a run's nodes through the graph: side by side where they can be, and exports last."""

import asyncio
import heapq
import os
import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

from querylane_tui.core.engines.base import Engine, Table
from querylane_tui.core.gates.judging import published_table, referred_table
from querylane_tui.core.project.job import Job, Node
from querylane_tui.core.project.project import Environment
from querylane_tui.core.run.control import Control
from querylane_tui.core.run.events import NodeStarted, RunPaused
from querylane_tui.core.run.execution import NodeExecution, Past, deliver
from querylane_tui.core.run.exports import Exports
from querylane_tui.core.run.plan import RunRequest
from querylane_tui.core.run.preparation import Task
from querylane_tui.core.run.recorder import Recorder
from querylane_tui.core.run.staleness import digests_of
from querylane_tui.store.progress import Advance
from querylane_tui.store.records import Basis, Execution, NodeReport, Provenance, RunStatus
from querylane_tui.store.state import Store

PARALLEL_NODES = min((os.cpu_count() or 1) + 1, 8)
PATIENCE_SECONDS = 0.6
"""How long a cancelled run waits for a query that ignores its interrupt."""


@dataclass(frozen=True, repr=False)
class RunPlan:
    job: Job
    environment: Environment
    tasks: Mapping[str, Task]
    published: Mapping[str, Execution]
    """Of the nodes outside the run."""
    exports: Exports
    only_checked: Collection[str]
    """The exports that are in the run for their gates, and write nothing."""
    request: RunRequest


class GraphRun:
    def __init__(self, plan: RunPlan, engine: Engine, store: Store, recorder: Recorder, control: Control) -> None:
        self._plan = plan
        self._job = plan.job
        self._tasks = plan.tasks
        self._engine = engine
        self._recorder = recorder
        self._control = control
        self._key = store.digest_key
        self._progress = store.progress(plan.environment.name, plan.job.name)
        self._last_of = partial(store.history.published, plan.environment.name, plan.job.name)
        self._new_result = partial(store.new_result, plan.environment.name, plan.job.name, recorder.run)
        self._lanes = min(PARALLEL_NODES, engine.nodes_at_once)
        self._threads = ThreadPoolExecutor(self._lanes, "node")
        self._sources = {name for name, task in self._tasks.items() if task.node.script.kind == "source"}
        """Those that haven't finished."""
        self._results = dict(plan.published)
        """What each node's children read."""
        self._started: dict[str, tuple[NodeExecution, Basis]] = {}
        self._reports: dict[str, NodeReport] = {}
        self._stopped = False

    async def run(self) -> RunStatus:
        try:
            self._divide_memory()
            await self._evaluate([name for name, task in self._tasks.items() if not task.node.is_export])
            if self._all_is_well():
                idle = self._idle()
                await self._evaluate(
                    [name for name, task in self._tasks.items() if task.node.is_export and name not in idle]
                )
            self._skip_only_checked()
            for batch in self._plan.exports.batches:
                await self._write([name for name in batch if name in self._started and name not in self._reports])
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

    def advances(self) -> dict[str, Advance]:
        """Of the nodes whose rows went all the way. If a node below was skipped, they are read again next time."""
        stalled = self._job.feeders(name for name, report in self._reports.items() if report.status != "success")
        return {
            name: execution.advance
            for name, (execution, _) in self._started.items()
            if name not in stalled and execution.report.status == "success"
        }

    def _idle(self) -> set[str]:
        """What can't go on because a source had nothing to read, and the exports that must wait with it."""
        job, size = self._job, 0
        empty = {name for name, report in self._reports.items() if report.status == "skipped"}
        idle = empty | job.descendants(empty)
        below = set(idle)
        while size != (size := len(idle)):
            # Rows that will be read again mustn't be written now, or they would be written twice.
            held = [name for name in job.feeders(idle) if job.nodes[name].is_incremental]
            idle |= {name for name in job.descendants(held) if job.nodes[name].is_export}
            idle = idle.union(*(sheets for sheets in self._plan.exports.workbooks if sheets & idle))
            idle |= job.descendants(idle)
        why = f"It waits, with the rest of its rows' work, until {' and '.join(sorted(empty))} has something to read."
        for name in self._tasks:
            if name in idle and name not in below:
                self._record(name, NodeReport(status="skipped", notes=[why]))
        return idle

    def _skip_only_checked(self) -> None:
        for name, (execution, _) in self._started.items():
            if name in self._plan.only_checked and name not in self._reports:
                execution.skip("It was checked, since it could stop the job. It wasn't selected, so it wrote nothing.")
                self._record(name, execution.report)

    def _divide_memory(self) -> None:
        """Between the sources to come, and whatever could run beside them."""
        leads_all = len(self._sources) == 1 and self._tasks.keys() - self._reports.keys() <= (
            self._job.descendants(self._sources) | self._sources
        )
        self._engine.divide_memory(1 if leads_all else min(len(self._sources) + 1, self._lanes))

    def _all_is_well(self) -> bool:
        return not self._control.cancelled.is_set() and all(each.status != "failed" for each in self._reports.values())

    async def _evaluate(self, names: list[str]) -> None:
        position = {name: index for index, name in enumerate(names)}
        waiting = {name: {parent for parent in self._job.parents[name] if parent in position} for name in names}
        ready = [position[name] for name in names if not waiting[name]]
        running: dict[asyncio.Future[None], str] = {}
        while True:
            while ready and len(running) < (1 if self._control.stepping else self._lanes):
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
        sources = node.inputs | {referred_table(to): source for to, source in node.referred.items()}
        inputs = {key: Table(self._results[parent].result or "", output) for key, (parent, output) in sources.items()}
        last = self._last_of(name) if node.script.kind == "source" or node.checks else None
        if last and last.result and last.result.endswith(self._engine.suffix):
            inputs |= {published_table(output): Table(last.result, output) for output in last.report.outputs}
        past = Past(
            last.report if last else None,
            (lambda param: ()) if self._plan.request.reset else partial(self._progress.files, name),
            self._plan.request.accept,
            self._recorder.redact,
            self._provenance_of_inputs(node),
        )
        execution = NodeExecution(
            task,
            inputs,
            self._new_result(name) + self._engine.suffix,
            self._engine,
            partial(self._recorder.log, name),
            past,
        )
        runs = {
            parent: self._recorder.run if parent in self._tasks else self._results[parent].run
            for parent in node.parents
            if parent in self._tasks or parent in self._results  # an export that is only checked waits for none
        }
        basis = Basis(
            parents=runs, run_date=self._plan.environment.run_date if "run_date" in task.arguments.today else None
        )
        self._started[name] = execution, basis
        self._recorder.tell(NodeStarted(name))

        def work() -> None:
            # Before reading, so that a change during it shows.
            basis.digests = digests_of(node, task.arguments, self._key)
            execution.evaluate()

        return work

    def _provenance_of_inputs(self, node: Node) -> dict[str, Provenance]:
        outputs = {key: self._results[parent].report.outputs.get(name) for key, (parent, name) in node.inputs.items()}
        return {key: output.provenance for key, output in outputs.items() if output and output.provenance}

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

    async def _write(self, names: list[str]) -> None:
        executions = [self._started[name][0] for name in names]
        if names and self._all_is_well() and not self._plan.request.debug:
            # A write is never given up on: history must say whether it happened.
            for future in await self._some_of(
                {self._in_thread(partial(deliver, executions, self._engine))}, patience=float("inf")
            ):
                future.result()
        else:
            for execution in executions:
                if self._all_is_well():
                    execution.report.notes.append("Nothing was written, because this is a debug run.")
                else:
                    execution.skip("Nothing was written, because the run didn't come through.")
        for name, execution in zip(names, executions, strict=True):
            self._record(name, execution.report)

    def _record(self, name: str, report: NodeReport) -> None:
        started = self._started.get(name)
        result = started[0].result if started and report.status != "cancelled" else None
        execution = Execution(self._recorder.run, report, started[1] if started else Basis(), result)
        self._reports[name], self._results[name] = report, execution
        self._stopped = self._stopped or report.stopped
        if name in self._sources:
            self._sources.remove(name)
            self._divide_memory()
        self._recorder.record(name, execution)

    def _record_unreached(self) -> None:
        failed = [name for name, report in self._reports.items() if report.status == "failed"]
        blocked = self._job.descendants(name for name in failed if not self._job.nodes[name].is_export)
        for name in self._tasks:
            if name not in self._reports:
                self._record(name, NodeReport(status="blocked" if name in blocked else "skipped"))
