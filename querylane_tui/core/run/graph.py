"""Takes a run's nodes through the graph: side by side where they can be, and exports last."""

import asyncio
import heapq
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from querylane_tui.core.delivery.environments import environment_conflict
from querylane_tui.core.delivery.pending import without_superseded
from querylane_tui.core.problems import Cancelled, NodeError
from querylane_tui.core.project.job import Node
from querylane_tui.core.run.control import Control
from querylane_tui.core.run.events import NodeStarted, RunPaused
from querylane_tui.core.run.execution.batches import absent_takers, enter
from querylane_tui.core.run.execution.context import RunContext
from querylane_tui.core.run.execution.node import NodeExecution
from querylane_tui.core.run.execution.quarantine import requeue, withhold
from querylane_tui.core.run.kept.staging import StagedTables, leave_as_it_was
from querylane_tui.core.run.planning.ordering import blocking_export, idle_nodes, waves
from querylane_tui.core.run.planning.preparation import Task
from querylane_tui.core.run.planning.staleness import basis_of, digests_of
from querylane_tui.core.run.pulse import Pulse
from querylane_tui.core.run.reuse.reusing import Reuse
from querylane_tui.core.wording import counted
from querylane_tui.store.deliveries import rows_in
from querylane_tui.store.records import Basis, Execution, NodeReport, RunStatus

if TYPE_CHECKING:
    from querylane_tui.core.run.execution.reading import SourceReading
    from querylane_tui.core.run.kept.execution import KeptExecution

T = TypeVar("T")
PARALLEL_NODES = min((os.cpu_count() or 1) + 3, 8)
"""More than there are cores, since a small node spends a third of its time waiting for the disk."""
PATIENCE_SECONDS = 0.6
"""How long a cancelled run waits for a query that ignores its interrupt."""


class Work(Protocol):
    """One node's work in a run."""

    @property
    def report(self) -> NodeReport: ...
    @property
    def result(self) -> str | None: ...
    def evaluate(self) -> None: ...


class GraphRun:
    def __init__(self, context: RunContext, control: Control) -> None:
        plan = context.plan
        self._context = context
        self._plan = plan
        self._job = plan.job
        self._tasks = plan.tasks
        self._engine = context.engine
        self._recorder = context.recorder
        self._log = context.log
        self._control = control
        self._thread_count = min(PARALLEL_NODES, self._engine.nodes_at_once)
        self._threads = ThreadPoolExecutor(self._thread_count, "node")
        self._unfinished_sources = {name for name, task in self._tasks.items() if task.node.is_source or task.call}
        self._batch_takers = {each.node for each in self._log.writers if each.sources and not each.is_kept_table}
        self._results = dict(plan.published)
        """The execution of each node that its children read."""
        self._started: dict[str, tuple[Work, Basis]] = {}
        self._plain: dict[str, NodeExecution] = {}
        self._readings: dict[str, SourceReading] = {}
        self.reports: dict[str, NodeReport] = {}
        self._held_back: set[str] = set()
        self._stopped = False
        self._kept: dict[str, KeptExecution] = {}
        self._staged = StagedTables(context)
        self._is_writing = False
        self._pulse = Pulse(self._engine, self._recorder.tell)
        self._reuse = Reuse(plan.job, plan.environment, plan.request, context.store, self._engine, context.new_result)

    @property
    def succeeded(self) -> set[str]:
        return {name for name, report in self.reports.items() if report.status == "success"}

    async def run(self) -> RunStatus:
        beating = asyncio.ensure_future(self._pulse.beat())
        try:
            await self._open_deliveries()
            self._divide_memory()
            for wave in waves(self._job, [name for name, task in self._tasks.items() if not task.node.is_export]):
                await self._evaluate_tables([name for name in wave if self._tasks[name].node.keep])
                if not any(task.node.can_stop for name, task in self._tasks.items() if name not in self.reports):
                    self._staged.end(self._why_tables_stay())
                await self._evaluate(self._able_to_run([name for name in wave if not self._tasks[name].node.keep]))
            if self._all_is_well():
                await self._evaluate(self._exports_with_rows())
            self._staged.end(self._why_tables_stay())
            self._skip_only_checked()
            self._refuse_environment_conflicts()
            if self._all_is_well() and not self._plan.request.debug:
                await self._write_exports()
            elif self._all_is_well():
                await self._try_syncs()
            self._record_unwritten()
            self._record_unreached()
            await self._close_deliveries()
        except BaseException:
            self._engine.interrupt()
            raise
        finally:
            beating.cancel()
            self._threads.shutdown(wait=False)
        return self._status()

    def _status(self) -> RunStatus:
        statuses = {report.status for report in self.reports.values()}
        if self._stopped:
            return "stopped"
        if self._control.cancelled.is_set() and statuses != {"success"}:
            return "cancelled"
        if "failed" in statuses:
            return "failed"
        return "success"

    async def _open_deliveries(self) -> None:
        log = self._log
        if log.flags.is_scheduled:
            log.note_attempt()
        if self._plan.request.requeue:
            await self._tidy_waiting_rows()  # the last run may have been killed before it did
            requeue(self._context)
        has_a_past = any(
            writer.has_a_ledger or writer.sources or writer.removes_rows or not writer.can_be_repeated
            for writer in self._context.writers
        )
        if has_a_past and not self._plan.request.debug:
            from querylane_tui.core.run.delivering.opening import open_deliveries

            await self._to_its_end(partial(open_deliveries, self._context))

    async def _close_deliveries(self) -> None:
        if self._plan.request.debug:
            return
        read_to_the_end: set[str] = set()
        if self._status() == "success" and self._plan.is_whole_job:
            # If a node below a source was skipped, its rows are read again next time.
            read_to_the_end = self.succeeded - self._job.feeders(self.reports.keys() - self.succeeded)
        self._log.commit_what_was_taken(read_to_the_end)
        await self._tidy_waiting_rows()

    async def _tidy_waiting_rows(self) -> None:
        if self._log.facts.quarantined and not self._plan.request.debug and not self._control.cancelled.is_set():
            from querylane_tui.core.run.delivering.waiting_rows import tidy_waiting_rows

            try:
                await self._to_its_end(partial(tidy_waiting_rows, self._context))
            except NodeError as error:
                self._recorder.log("", "delivery", [("warning", f"The quarantined rows stay as they are. {error}")])

    async def _to_its_end(self, work: Callable[[], None]) -> None:
        """Does work that changes the delivery log, and so is never given up on."""
        future = self._in_thread(work)
        await self._wait_for_any({future}, patience=float("inf"))
        with suppress(Cancelled):
            future.result()

    def _why_tables_stay(self) -> str | None:
        """A check that couldn't be evaluated hasn't passed."""
        if self._stopped:
            return "a check stopped the run"
        if self._all_is_well():
            return None
        for name in self._job.descendants(self._staged.tables) & self._tasks.keys():
            if self._job.nodes[name].can_stop and (self.reports.get(name) or self._report_of(name)).status != "success":
                return f"{name}, whose gates guard it, didn't succeed"
        return None

    def _able_to_run(self, wave: list[str]) -> list[str]:
        """Returns the nodes of a wave that the earlier waves let run."""
        failed = [name for name, report in self.reports.items() if report.status in ("failed", "cancelled")]
        blocked = self._job.descendants(failed)
        come_through = {name for name, report in self.reports.items() if report.status == "success"}
        able: dict[str, None] = {}
        for name in wave:
            parents = [parent for parent in self._job.parents[name] if parent in self._tasks]
            has_its_inputs = all(parent in come_through or parent in able for parent in parents)
            # A kept table runs without new rows too, since some may be pending and its readers need it.
            if name not in blocked and (has_its_inputs or self._tasks[name].node.keep):
                able[name] = None
        return list(able)

    def _kept_execution(self, task: Task, basis: Basis) -> "KeptExecution":
        from querylane_tui.core.run.kept.execution import KeptExecution

        results = dict(self._results)
        for parent in task.node.parents:
            had_nothing_to_read = parent not in results or results[parent].report.status == "skipped"
            if had_nothing_to_read:
                results.pop(parent, None)
                published = self._context.store.history.published(self._plan.environment.name, self._job.name, parent)
                if published and published.result:
                    results[parent] = published
                    basis.parents[parent] = published.run
        basis.inputs = basis_of(self._job, task.node, {**results, **self._plan.foreign}).inputs
        self._kept[task.node.name] = KeptExecution(self._context, task, results, dict(self._results))
        return self._kept[task.node.name]

    def _exports_with_rows(self) -> list[str]:
        skipped = [name for name, report in self.reports.items() if report.status == "skipped"]
        succeeded = {name for name, report in self.reports.items() if report.status == "success"}
        idle = idle_nodes(self._job, skipped, succeeded, self._batch_takers, self._plan.exports.workbooks)
        return [name for name, task in self._tasks.items() if task.node.is_export and name not in idle]

    def _is_to_write(self, export: str) -> bool:
        return export in self._tasks and export not in self.reports and export not in self._plan.only_checked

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
        for writer in self._log.writers:
            if writer.is_kept_table or not self._is_to_write(writer.node):
                continue
            conflict = environment_conflict(writer, self._job, self._plan.environment, self._context.store)
            if conflict:
                report = self._report_of(writer.node)
                report.fail(conflict)
                self._record(writer.node, report)

    def _skip_only_checked(self) -> None:
        for name, (execution, _) in self._started.items():
            if name in self._plan.only_checked and name not in self.reports:
                execution.report.skip(
                    "It was checked, since it could stop the job. It wasn't selected, so it wrote nothing."
                )
                self._record(name, execution.report)
            elif name not in self.reports and self._plan.has_appended(name, self._results):
                execution.report.skip("Its inputs have the rows that it has written already.")
                self._record(name, execution.report)

    def _divide_memory(self) -> None:
        """Divides the memory between the sources still to come, and whatever could run beside them."""
        shares = min(len(self._unfinished_sources) + 1, self._thread_count)
        if len(self._unfinished_sources) == 1:
            unfinished = self._tasks.keys() - self.reports.keys()
            runs_alone = unfinished <= self._job.descendants(self._unfinished_sources) | self._unfinished_sources
            if runs_alone:
                shares = 1
        self._engine.divide_memory(shares)

    def _all_is_well(self) -> bool:
        return not self._control.cancelled.is_set() and all(each.status != "failed" for each in self.reports.values())

    async def _evaluate_tables(self, names: list[str]) -> None:
        """Evaluates kept tables that stand side by side. None changes until the checks of them all have passed."""
        await self._evaluate(self._able_to_run(names))
        for name in names:
            if name in self._started and name not in self.reports:
                if not self._stopped:
                    self._staged.add(name, self._kept[name])
                else:
                    leave_as_it_was(self._report_of(name), "a check beside it stopped the run")
                self._record(name, self._report_of(name))
        for name in names:
            # A table that has never had a row may still have found files that need no loading.
            new = self._kept[name].intake.new if name in self._kept else None
            if new and not new.batches and self.reports[name].status == "skipped":
                enter(self._context, new)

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
        execution: Work
        if node.keep:
            execution = self._kept_execution(task, basis)
        elif node.is_incremental:
            from querylane_tui.core.run.execution.reading import SourceReading

            execution = self._readings[name] = SourceReading(self._context, task, self._results)
        else:
            execution = self._plain[name] = self._context.new_execution(task, self._results)
            # A note on a rename belongs to this run alone.
            if not (node.is_export or name in self._context.notes):
                log = partial(self._recorder.log, name)
                execution = self._reuse.execution(self._plain[name], task, basis, self._read_by(node), log)
        self._started[name] = execution, basis
        self._recorder.tell(NodeStarted(name))

        def work() -> None:
            # Take the digests before reading, so that a change during the read makes the result stale.
            basis.digests = digests_of(node, task.arguments, self._context.store.digest_key)
            basis.zone_in_effect = self._reuse.zone
            with self._pulse.following(name):
                execution.evaluate()
            if name in self._kept:
                basis.rows = self._kept[name].unchanged_rows()
            self._reuse.name_its_rows(name, Execution(self._recorder.run, execution.report, basis, execution.result))

        return work

    def _read_by(self, node: Node) -> dict[str, Execution]:
        own = {name: self._results[name] for name in node.parents if name in self._results}
        return own | {name: self._plan.foreign[name] for name in node.foreign_parents}

    def _basis(self, task: Task) -> Basis:
        basis = basis_of(self._job, task.node, self._read_by(task.node))
        # An export comes `after` others that have yet to be written.
        basis.parents |= {parent: self._recorder.run for parent in task.node.parents if parent in self._tasks}
        if "run_date" in task.arguments.today or task.node.reads_a_day:
            basis.run_date = self._plan.environment.run_date
        basis.restarts = task.node.name in self._plan.restarted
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
            return self.reports[name]
        future.result()
        self._enter_its_rows(name)
        # An export that has come through its gates is recorded later, once it has been written.
        # So is a kept table, once those beside it have come through too.
        node = self._tasks[name].node
        waits = node.is_export or (node.keep and not self._plan.request.debug)
        if not (waits and execution.report.status == "success"):
            self._record(name, execution.report)
        return execution.report

    def _enter_its_rows(self, name: str) -> None:
        """Gives the delivery log what a node has read or quarantined."""
        node = self._tasks[name].node
        has_succeeded = self._report_of(name).status == "success"
        if name in self._readings and (new := self._readings[name].new):
            enter(self._context, new)
        elif name in self._plain and has_succeeded and not node.is_export:
            withhold(self._context, name, self._plain[name])
        if has_succeeded and (node.is_incremental or node.keep):
            self._context.warnings.setdefault(name, []).extend(absent_takers(self._log, name))

    async def _write_exports(self) -> None:
        self._is_writing = True
        groups = self._plan.exports.groups
        if not groups:
            return
        from querylane_tui.core.run.delivering.exports import ExportWriter

        writer = ExportWriter(self._context, dict(self._results))
        for group in groups:
            names = list(filter(self._is_to_write, group))
            if not names or self._control.cancelled.is_set() or self._hold_back(names):
                continue
            ready = {name: self._plain[name] for name in names if name in self._plain}
            writing = self._in_thread(partial(writer.write, names, ready))
            # Never give up on a write, because history must say whether it happened.
            await self._wait_for_any({writing}, patience=float("inf"))
            for name, report in writing.result().items():
                self._record(name, report)

    async def _try_syncs(self) -> None:
        names = {writer.node for writer in self._log.writers if writer.syncs_a_table}
        ready = {name: each for name, each in self._plain.items() if name in names and self._is_to_write(name)}
        if not ready:
            return
        from querylane_tui.core.run.delivering.exports import ExportWriter

        await self._to_its_end(partial(ExportWriter(self._context, dict(self._results)).try_syncs, ready))
        for name, execution in ready.items():
            if execution.report.status != "success":
                self._record(name, execution.report)

    def _hold_back(self, names: list[str]) -> bool:
        """Skips a group of exports if an earlier export blocks it. Returns whether it did."""
        blocker = blocking_export(
            self._job,
            names,
            self.reports,
            held_back=self._held_back,
            batch_takers=self._batch_takers,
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
            if name in self.reports:
                continue
            if self._all_is_well():
                execution.report.notes.append("Nothing was written, because this is a debug run.")
            else:
                execution.report.skip("Nothing was written, because the run didn't come through.")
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
            # The export had no rows today, but got its pending ones.
            basis = self._basis(task)
            basis.digests = digests_of(task.node, task.arguments, self._context.store.digest_key)
        if name in self._kept and result:
            basis.version = self._kept[name].version
        if task.node.is_export or (task.node.keep and report.status != "success"):
            self._note_pending_rows(name, report)
        report.notes[:0] = self._context.notes.pop(name, ())
        for warning in self._context.warnings.pop(name, ()):
            report.warn(warning)
            self._recorder.log(name, "delivery", [("warning", warning)])
        execution = Execution(self._recorder.run, report, basis, result)
        self.reports[name] = report
        self._results[name] = execution
        self._stopped = self._stopped or report.stopped
        if name in self._unfinished_sources:
            self._unfinished_sources.remove(name)
            self._divide_memory()
        if not self._staged.holds_back(name, execution):
            self._recorder.record(name, execution)

    def _note_pending_rows(self, name: str, report: NodeReport) -> None:
        pending = [batch for batch in without_superseded(self._log.facts.pending_at(name)) if batch.rows]
        if not self._is_writing:
            # Nothing may come to take a tentative batch, which is then forgotten.
            pending = list(filter(self._log.is_committed, pending))
        report.owed = len(pending)
        if pending and report.status != "success":
            report.notes.append(
                f"It has yet to get {counted(rows_in(pending), 'row')}, read since run {pending[0].run}."
            )

    def _record_unreached(self) -> None:
        failed = [name for name, report in self.reports.items() if report.status == "failed"]
        blocked = self._job.descendants(name for name in failed if not self._job.nodes[name].is_export)
        for name in self._tasks:
            if name not in self.reports:
                self._record(name, NodeReport(status="blocked" if name in blocked else "skipped"))
