"""Takes a run's nodes through the graph: side by side where they can be, and exports last."""

import asyncio
import heapq
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from querylane_tui.core.books.days import WHOLE_JOB
from querylane_tui.core.books.environments import environment_conflict
from querylane_tui.core.books.payloads import without_superseded
from querylane_tui.core.run.control import Control
from querylane_tui.core.run.events import NodeStarted, RunPaused
from querylane_tui.core.run.execution.batches import enter_batches, prior_progress, requeue, warn_of_absent_exports
from querylane_tui.core.run.execution.context import RunContext
from querylane_tui.core.run.execution.node import NodeExecution
from querylane_tui.core.run.planning.ordering import blocking_export, idle_nodes, waves, write_priority
from querylane_tui.core.run.planning.preparation import Task
from querylane_tui.core.run.planning.staleness import digests_of
from querylane_tui.core.wording import counted
from querylane_tui.store.database import ExtraWrite
from querylane_tui.store.records import Basis, Execution, NodeReport, RunStatus

if TYPE_CHECKING:
    from querylane_tui.core.run.kept.execution import KeptExecution

T = TypeVar("T")
PARALLEL_NODES = min((os.cpu_count() or 1) + 3, 8)
"""More than there are cores, since a small node spends a third of its time waiting for the disk."""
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
        self._bookkeeper = context.bookkeeper
        self._control = control
        self._thread_count = min(PARALLEL_NODES, self._engine.nodes_at_once)
        self._threads = ThreadPoolExecutor(self._thread_count, "node")
        self._unfinished_sources = {name for name, task in self._tasks.items() if task.node.is_source or task.call}
        self._batch_takers = {sink.export for sink in self._bookkeeper.sinks if sink.sources}
        self._results = dict(plan.published)
        """The execution of each node that its children read."""
        self._started: dict[str, tuple[NodeExecution, Basis]] = {}
        self._reports: dict[str, NodeReport] = {}
        self._held_back: set[str] = set()
        self._stopped = False
        self._kept: dict[str, KeptExecution] = {}
        self._entered: set[str] = set()
        """The nodes whose batches the books have."""
        self._has_requeued = False
        self._is_writing = False

    async def run(self) -> RunStatus:
        try:
            self._divide_memory()
            for wave in waves(self._job, [name for name, task in self._tasks.items() if not task.node.is_export]):
                await self._evaluate_tables([name for name in wave if self._tasks[name].node.keep])
                await self._evaluate(self._able_to_run([name for name in wave if not self._tasks[name].node.keep]))
            if self._all_is_well():
                await self._evaluate(self._exports_with_rows())
            self._skip_only_checked()
            self._refuse_environment_conflicts()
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
        if "failed" in statuses:
            return "failed"
        return "success"

    def read_to_the_end(self) -> set[str]:
        """Returns the nodes whose rows went all the way.

        If a node below one was skipped, it is read again next time.
        """
        stalled = self._job.feeders(name for name, report in self._reports.items() if report.status != "success")
        return {name for name, report in self._reports.items() if name not in stalled and report.status == "success"}

    def loaded_the_date(self) -> list[str]:
        """Returns the exports and kept tables that have had the run date's rows, and WHOLE_JOB if every node has."""
        succeeded = [name for name, report in self._reports.items() if report.status == "success"]
        loaded = [name for name in succeeded if self._tasks[name].node.is_export]
        loaded += [name for name in succeeded if name in self._kept and self._kept[name].intake.lots]
        if not self._plan.request.select and len(succeeded) == len(self._reports):
            loaded.append(WHOLE_JOB)
        return loaded

    def _able_to_run(self, wave: list[str]) -> list[str]:
        """Returns the nodes of a wave that the earlier waves let run."""
        failed = [name for name, report in self._reports.items() if report.status in ("failed", "cancelled")]
        blocked = self._job.descendants(failed)
        come_through = {name for name, report in self._reports.items() if report.status == "success"}
        able: dict[str, None] = {}
        for name in wave:
            parents = [parent for parent in self._job.parents[name] if parent in self._tasks]
            has_its_inputs = all(parent in come_through or parent in able for parent in parents)
            # A kept table runs without new rows too, since it may be owed some and its readers need it.
            if name not in blocked and (has_its_inputs or self._tasks[name].node.keep):
                able[name] = None
        return list(able)

    def _enter_batches(self) -> None:
        """Gives the books what the nodes that have finished have read, before something takes it."""
        if self._plan.request.requeue and not self._has_requeued:
            self._has_requeued = True
            requeue(self._context)
        finished = [name for name in self._started if name in self._reports and name not in self._entered]
        self._entered.update(finished)
        enter_batches(self._context, {name: self._started[name][0] for name in finished}, self._results)

    def _kept_execution(self, task: Task, basis: Basis) -> NodeExecution:
        from querylane_tui.core.run.kept.execution import KeptExecution

        self._enter_batches()
        results = dict(self._results)
        for parent in task.node.parents:
            had_nothing_to_read = parent not in results or results[parent].report.status == "skipped"
            if had_nothing_to_read:
                results.pop(parent, None)
                published = self._context.store.history.published(self._plan.environment.name, self._job.name, parent)
                if published and published.result:
                    results[parent] = published
                    basis.parents[parent] = published.run
        self._kept[task.node.name] = KeptExecution(self._context, task, results, dict(self._results))
        return self._kept[task.node.name]

    def _commit_of(self, name: str, report: NodeReport) -> Callable[[ExtraWrite], None] | None:
        """Returns what publishes a kept table together with its books, if that is to be done."""
        if name not in self._kept or report.status != "success" or self._plan.request.debug:
            return None
        from querylane_tui.core.run.kept.committing import commit

        return partial(commit, self._context, self._tasks[name].node, self._kept[name])

    def _exports_with_rows(self) -> list[str]:
        skipped = [name for name, report in self._reports.items() if report.status == "skipped"]
        succeeded = {name for name, report in self._reports.items() if report.status == "success"}
        idle = idle_nodes(self._job, skipped, succeeded, self._batch_takers, self._plan.exports.workbooks)
        return [name for name, task in self._tasks.items() if task.node.is_export and name not in idle]

    def _is_to_write(self, export: str) -> bool:
        return export in self._tasks and export not in self._reports and export not in self._plan.only_checked

    def _report_of(self, name: str) -> NodeReport:
        """Returns the report of a node that has started, or a new report for one that hasn't."""
        if name in self._started:
            execution, _ = self._started[name]
            return execution.report
        return NodeReport()

    def _refuse_environment_conflicts(self) -> None:
        """Fails the exports that would write where another environment does, before any export has written."""
        if not self._all_is_well() or self._plan.request.debug:
            return
        for sink in self._bookkeeper.sinks:
            if not self._is_to_write(sink.export):
                continue
            conflict = environment_conflict(sink, self._job, self._plan.environment, self._context.store)
            if conflict:
                report = self._report_of(sink.export)
                report.fail(conflict)
                self._record(sink.export, report)

    def _skip_only_checked(self) -> None:
        for name, (execution, _) in self._started.items():
            if name in self._plan.only_checked and name not in self._reports:
                execution.skip("It was checked, since it could stop the job. It wasn't selected, so it wrote nothing.")
                self._record(name, execution.report)

    def _divide_memory(self) -> None:
        """Divides the memory between the sources still to come, and whatever could run beside them."""
        shares = min(len(self._unfinished_sources) + 1, self._thread_count)
        if len(self._unfinished_sources) == 1:
            unfinished = self._tasks.keys() - self._reports.keys()
            runs_alone = unfinished <= self._job.descendants(self._unfinished_sources) | self._unfinished_sources
            if runs_alone:
                shares = 1
        self._engine.divide_memory(shares)

    def _all_is_well(self) -> bool:
        return not self._control.cancelled.is_set() and all(each.status != "failed" for each in self._reports.values())

    async def _evaluate_tables(self, names: list[str]) -> None:
        """Evaluates kept tables that stand side by side. None changes until the checks of them all have passed."""
        await self._evaluate(self._able_to_run(names))
        for name in names:
            if name in self._started and name not in self._reports:
                execution, _ = self._started[name]
                if self._stopped:
                    execution.report.kept = None
                    execution.skip("Its table stays as it was, since a check beside it stopped the run.")
                self._record(name, execution.report)

    async def _evaluate(self, names: list[str]) -> None:
        position = {name: index for index, name in enumerate(names)}
        waiting = {name: {parent for parent in self._job.parents[name] if parent in position} for name in names}
        ready = [position[name] for name in names if not waiting[name]]
        running: dict[asyncio.Future[None], str] = {}
        while True:
            while ready and len(running) < self._nodes_at_once():
                name = names[heapq.heappop(ready)]
                await self._pause_before(name)
                if self._stopped or self._control.cancelled.is_set():
                    break
                running[self._in_thread(self._start(name))] = name
            if not running:
                return
            for future in await self._wait_for_any(set(running)):
                name = running.pop(future)
                if self._finish(name, future).status != "success":
                    continue
                for child in self._job.children[name]:
                    if child in waiting:
                        waiting[child].remove(name)
                        if not waiting[child]:
                            heapq.heappush(ready, position[child])

    def _nodes_at_once(self) -> int:
        if self._control.stepping:
            return 1
        return self._thread_count

    async def _pause_before(self, name: str) -> None:
        if self._control.stepping and self._started and not self._stopped and not self._control.cancelled.is_set():
            self._control.pause()
            self._recorder.tell(RunPaused(after=next(reversed(self._started)), before=name))
            await self._control.until_told()

    def _start(self, name: str) -> Callable[[], None]:
        task = self._tasks[name]
        node = task.node
        basis = self._basis(task)
        if node.keep:
            execution = self._kept_execution(task, basis)
        else:
            execution = self._context.new_execution(task, self._results, loaded=prior_progress(self._context, name))
        self._started[name] = execution, basis
        self._recorder.tell(NodeStarted(name))

        def work() -> None:
            # Take the digests before reading, so that a change during the read makes the result stale.
            basis.digests = digests_of(node, task.arguments, self._context.store.digest_key)
            execution.evaluate()

        return work

    def _basis(self, task: Task) -> Basis:
        basis = Basis()
        for parent in task.node.parents:
            # An export that is only checked may have a parent that is in neither place.
            if parent in self._tasks:
                basis.parents[parent] = self._recorder.run
            elif parent in self._results:
                basis.parents[parent] = self._results[parent].run
        for parent in task.node.foreign_parents:
            basis.parents[parent] = self._plan.foreign[parent].run
        if "run_date" in task.arguments.today or task.node.reads_a_day:
            basis.run_date = self._plan.environment.run_date
        return basis

    def _in_thread(self, work: Callable[[], T]) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._threads, work)

    async def _wait_for_any(
        self, futures: set[asyncio.Future[T]], patience: float = PATIENCE_SECONDS
    ) -> set[asyncio.Future[T]]:
        """Waits for the first futures to finish. In a cancelled run it returns them all, finished or given up on."""
        cancelled: asyncio.Future[Any] = asyncio.ensure_future(self._control.cancelled.wait())
        try:
            await asyncio.wait([*futures, cancelled], return_when=asyncio.FIRST_COMPLETED)
        finally:
            cancelled.cancel()
        if not self._control.cancelled.is_set():
            return {future for future in futures if future.done()}
        deadline = time.monotonic() + patience
        while not all(future.done() for future in futures) and time.monotonic() < deadline:
            # Keep interrupting, because an interrupt that comes between two queries is lost.
            self._engine.interrupt()
            await asyncio.wait(futures, timeout=0.02)
        return futures

    def _finish(self, name: str, future: asyncio.Future[None]) -> NodeReport:
        execution, _ = self._started[name]
        if not future.done():
            self._record(name, NodeReport(status="cancelled", started_at=execution.report.started_at))
            return self._reports[name]
        future.result()
        if execution.report.status == "success":
            warn_of_absent_exports(self._context, name, execution)
        # An export that has come through its gates is recorded later, once it has been written.
        # So is a kept table, once those beside it have come through too.
        node = self._tasks[name].node
        waits = node.is_export or (node.keep and not self._plan.request.debug)
        if not (waits and execution.report.status == "success"):
            self._record(name, execution.report)
        return execution.report

    async def _write_exports(self) -> None:
        executions = {name: execution for name, (execution, _) in self._started.items()}
        self._is_writing = True
        self._enter_batches()
        groups = self._plan.exports.groups
        if not groups:
            return
        from querylane_tui.core.run.delivering.exports import ExportWriter

        writer = ExportWriter(self._context, dict(self._results))
        for group in sorted(groups, key=lambda each: write_priority(self._job, each, self._bookkeeper.sinks)):
            names = list(filter(self._is_to_write, group))
            if not names or self._control.cancelled.is_set() or self._hold_back(names):
                continue
            ready = {name: executions[name] for name in names if name in executions}
            writing = self._in_thread(partial(writer.write, names, ready))
            # Never give up on a write, because history must say whether it happened.
            await self._wait_for_any({writing}, patience=float("inf"))
            for name, report in writing.result().items():
                self._record(name, report)

    def _hold_back(self, names: list[str]) -> bool:
        """Skips a group of exports if an earlier export blocks it. Returns whether it did."""
        blocker = blocking_export(
            self._job,
            names,
            self._reports,
            held_back=self._held_back,
            batch_takers=self._batch_takers,
            books_may_be_behind=self._bookkeeper.may_be_behind,
        )
        if blocker is None:
            return False
        self._held_back.update(names)
        for name in names:
            report = self._report_of(name)
            report.status = "skipped"
            report.notes.append(f"Nothing was written, because {blocker} didn't come through.")
            self._record(name, report)
        return True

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
        task = self._tasks[name]
        basis = Basis()
        result = None
        if name in self._started:
            started, basis = self._started[name]
            if report.status != "cancelled":
                result = started.result
        elif task.node.is_export and report.status == "success":
            # The export had no rows today, but was paid what it was owed.
            basis = self._basis(task)
            basis.digests = digests_of(task.node, task.arguments, self._context.store.digest_key)
        if name in self._kept and result:
            basis.version = self._kept[name].version
        if task.node.is_export or (task.node.keep and report.status != "success"):
            self._note_debts(name, report)
        execution = Execution(self._recorder.run, report, basis, result)
        self._reports[name] = report
        self._results[name] = execution
        self._stopped = self._stopped or report.stopped
        if name in self._unfinished_sources:
            self._unfinished_sources.remove(name)
            self._divide_memory()
        self._recorder.record(name, execution, self._commit_of(name, report))

    def _note_debts(self, name: str, report: NodeReport) -> None:
        owed = [batch for batch in without_superseded(self._bookkeeper.books.owed_to(name)) if batch.rows]
        if not self._is_writing:
            # Nothing may come to take a pending batch, which is then forgotten.
            owed = list(filter(self._bookkeeper.is_kept, owed))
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
