"""Takes a run's nodes through the graph: side by side where they can be, and exports last."""

import asyncio
import heapq
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from querylane_tui.core.books.environments import trespass
from querylane_tui.core.run.batching import enter_batches, loaded_by, remark_on
from querylane_tui.core.run.context import RunContext
from querylane_tui.core.run.control import Control
from querylane_tui.core.run.dispatch import Dispatch
from querylane_tui.core.run.events import NodeStarted, RunPaused
from querylane_tui.core.run.execution import NodeExecution
from querylane_tui.core.run.preparation import Task
from querylane_tui.core.run.staleness import digests_of
from querylane_tui.core.wording import counted
from querylane_tui.store.records import Basis, Execution, NodeReport, RunStatus

T = TypeVar("T")
PARALLEL_NODES = min((os.cpu_count() or 1) + 1, 8)
PATIENCE_SECONDS = 0.6
"""How long a cancelled run waits for a query that ignores its interrupt."""


class GraphRun:
    def __init__(self, context: RunContext, control: Control) -> None:
        plan = context.plan
        self._context = context
        self._plan = plan
        self._job = plan.job
        self._tasks = plan.tasks
        self._engine = context.engine
        self._recorder = context.recorder
        self._keeper = context.keeper
        self._control = control
        self._lanes = min(PARALLEL_NODES, self._engine.nodes_at_once)
        self._threads = ThreadPoolExecutor(self._lanes, "node")
        self._sources = {name for name, task in self._tasks.items() if task.node.script.kind == "source"}
        """Those that haven't finished."""
        self._results = dict(plan.published)
        """What each node's children read."""
        self._started: dict[str, tuple[NodeExecution, Basis]] = {}
        self._reports: dict[str, NodeReport] = {}
        self._held_back: set[str] = set()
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
            self._refuse_trespassers()
            if self._all_is_well() and not self._plan.request.debug:
                await self._write_exports()
            self._record_unwritten()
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

    def read_to_the_end(self) -> set[str]:
        """The nodes whose rows went all the way. If a node below was skipped, they are read again next time."""
        stalled = self._job.feeders(name for name, report in self._reports.items() if report.status != "success")
        return {name for name, report in self._reports.items() if name not in stalled and report.status == "success"}

    def _idle(self) -> set[str]:
        """What can't go on today because a source had nothing to read, and the sheets that must wait with it."""
        job = self._job
        idle = {name for name, report in self._reports.items() if report.status == "skipped"}
        size = -1
        while size != len(idle):
            size = len(idle)
            idle |= {name for name, node in job.nodes.items() if idle.intersection(node.read_nodes)}
            idle |= {name for name in job.nodes if not self._is_fed(name) and idle.intersection(job.nodes[name].after)}
            idle = idle.union(*(sheets for sheets in self._plan.exports.workbooks if sheets & idle))
        return idle

    def _is_fed(self, export: str) -> bool:
        return any(outlet.sources for outlet in self._keeper.outlets_of(export))

    def _refuse_trespassers(self) -> None:
        """Before any write, so that a run in the wrong environment sends nothing at all."""
        if not self._all_is_well() or self._plan.request.debug:
            return
        for outlet in self._keeper.outlets:
            name = outlet.export
            is_to_write = name in self._tasks and name not in self._reports and name not in self._plan.only_checked
            if is_to_write and (why := trespass(outlet, self._job, self._plan.environment, self._context.store)):
                report = self._started[name][0].report if name in self._started else NodeReport()
                report.fail(why)
                self._record(name, report)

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
        execution = self._context.new_execution(task, self._results, loaded=loaded_by(self._context, name))
        basis = self._basis(task)
        self._started[name] = execution, basis
        self._recorder.tell(NodeStarted(name))

        def work() -> None:
            # Before reading, so that a change during it shows.
            basis.digests = digests_of(node, task.arguments, self._context.store.digest_key)
            execution.evaluate()

        return work

    def _basis(self, task: Task) -> Basis:
        runs = {
            parent: self._recorder.run if parent in self._tasks else self._results[parent].run
            for parent in task.node.parents
            if parent in self._tasks or parent in self._results  # an export that is only checked waits for none
        }
        uses_the_date = "run_date" in task.arguments.today
        return Basis(parents=runs, run_date=self._plan.environment.run_date if uses_the_date else None)

    def _in_thread(self, work: Callable[[], T]) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._threads, work)

    async def _some_of(
        self, futures: set[asyncio.Future[T]], patience: float = PATIENCE_SECONDS
    ) -> set[asyncio.Future[T]]:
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
        if execution.report.status == "success":
            remark_on(self._context, name, execution)
        if not (self._tasks[name].node.is_export and execution.report.status == "success"):
            self._record(name, execution.report)
        return execution.report

    async def _write_exports(self) -> None:
        executions = {name: execution for name, (execution, _) in self._started.items()}
        enter_batches(self._context, executions, self._results)
        dispatch = Dispatch(self._context, dict(self._results))
        for group in sorted(self._plan.exports.groups, key=self._precedence):
            names = [name for name in group if name in self._tasks and name not in self._reports]
            names = [name for name in names if name not in self._plan.only_checked]
            if not names or self._control.cancelled.is_set():
                continue
            if holder := self._holding_back(names):
                for name in names:
                    report = executions[name].report if name in executions else NodeReport()
                    report.status = "skipped"
                    report.notes.append(f"Nothing was written, because {holder} didn't come through.")
                    self._record(name, report)
                continue
            ready = {name: executions[name] for name in names if name in executions}
            # A write is never given up on: history must say whether it happened.
            writing = self._in_thread(partial(dispatch.write, names, ready))
            await self._some_of({writing}, patience=float("inf"))
            for name, report in writing.result().items():
                self._record(name, report)

    def _precedence(self, group: list[str]) -> int:
        """Appends go first, and then requests: if they find that the books are behind, no other export is written."""
        waits = any(other not in group for name in group for other in self._job.nodes[name].after)
        kinds = {outlet.kind for name in group for outlet in self._keeper.outlets_of(name) if outlet.sources}
        if waits or kinds.isdisjoint({"append", "request"}):
            return 2
        return 0 if "append" in kinds else 1

    def _holding_back(self, names: list[str]) -> str | None:
        """An export that takes batches can be paid later, so only `after` makes it wait, or makes others wait for it."""
        after = {other for name in names for other in self._job.nodes[name].after}
        is_fed = any(map(self._is_fed, names))
        for other, report in self._reports.items():
            has_failed = report.status in ("failed", "cancelled")
            is_behind = has_failed or other in self._held_back or report.owed > 0
            holds_all = self._keeper.may_be_behind or not (is_fed or self._is_fed(other))
            if (has_failed and holds_all) or (is_behind and other in after):
                self._held_back.update(names)
                return other
        return None

    def _record_unwritten(self) -> None:
        for name, (execution, _) in self._started.items():
            if name in self._reports:
                continue
            if self._all_is_well():
                execution.report.notes.append("Nothing was written, because this is a debug run.")
            else:
                execution.skip("Nothing was written, because the run didn't come through.")
            self._record(name, execution.report)

    def _record(self, name: str, report: NodeReport) -> None:
        started = self._started.get(name)
        basis = started[1] if started else Basis()
        if self._tasks[name].node.is_export:
            self._note_debts(name, report)
            if not started and report.status == "success":  # it was paid what it was owed
                basis = self._basis(self._tasks[name])
                basis.digests = digests_of(
                    self._job.nodes[name], self._tasks[name].arguments, self._context.store.digest_key
                )
        result = started[0].result if started and report.status != "cancelled" else None
        execution = Execution(self._recorder.run, report, basis, result)
        self._reports[name], self._results[name] = report, execution
        self._stopped = self._stopped or report.stopped
        if name in self._sources:
            self._sources.remove(name)
            self._divide_memory()
        self._recorder.record(name, execution)

    def _note_debts(self, name: str, report: NodeReport) -> None:
        owed = [batch for batch in self._keeper.books.owed_to(name) if batch.rows]
        report.owed = len(owed)
        if owed and report.status != "success":
            rows = counted(sum(batch.size for batch in owed), "row")
            report.notes.append(f"It has yet to get {rows}, read since run {owed[0].run}.")

    def _record_unreached(self) -> None:
        failed = [name for name, report in self._reports.items() if report.status == "failed"]
        blocked = self._job.descendants(name for name in failed if not self._job.nodes[name].is_export)
        for name in self._tasks:
            if name not in self._reports:
                self._record(name, NodeReport(status="blocked" if name in blocked else "skipped"))
