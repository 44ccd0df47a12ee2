"""Starts a trace at the row under the cursor, and at any row that the trace has found."""

from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

from querylane_tui.core.engines.base import StoredTable
from querylane_tui.core.problems import BadRequest
from querylane_tui.core.project.job import Source
from querylane_tui.screens.features.tracing.dialog import Onward, TraceDialog
from querylane_tui.screens.shared.feature import Feature
from querylane_tui.screens.shared.links import open_line
from querylane_tui.screens.shared.requests import FeatureRequest, TraceRow
from querylane_tui.screens.shared.waiting import Waiting
from querylane_tui.widgets.log_entries import LogLine

if TYPE_CHECKING:
    from querylane_tui.core.trace.tracing import Start


class Tracing(Feature):
    async def handle(self, request: FeatureRequest) -> None:
        if isinstance(request, TraceRow):
            start = self._start_of(request)
            has_inputs = bool(self.state.snapshot.jobs[start.job].job.nodes[start.node].all_inputs)
            await self._walk(start, is_upward=has_inputs or start.among is not None or bool(self.node.keep))

    def _start_of(self, request: TraceRow) -> "Start":
        from querylane_tui.core.trace.picking import source_of_failing_rows
        from querylane_tui.core.trace.tracing import Start

        shown = self.state.shown_table()
        assert shown
        job, node, execution = self.job.name, self.node, shown.execution
        if shown.standing != "failing":
            return Start(job, node.name, shown.table, execution, request.condition)
        source = source_of_failing_rows(node, execution.report, shown.table, request.columns)
        other, own = source.split()
        # An export's checks are of its inputs.
        if source != Source(node.name, own.output):
            read = self.state.store.history.execution(execution.basis.parents.get(source.node, 0), own.node)
            if read is None:
                raise BadRequest(f"The rows of {source.node} that it read are no longer kept.")
            execution = read
        among = StoredTable.of(shown.execution, shown.table)
        return Start(other or job, own.node, own.output, execution, request.condition, among)

    async def _walk(self, start: "Start", *, is_upward: bool) -> None:
        from querylane_tui.core.trace.tracing import Start, Trace

        state = self.state
        run = state.store.history.run(start.execution.run, with_successes=False)
        environment = state.snapshot.project.environment(run.environment if run else None)
        with closing(Trace(start, environment, state.store, is_upward=is_upward)) as trace:
            found = await self.shell.ask(Waiting("Trace", trace.findings, trace.interrupt))
            if not found:
                return
            answer = await self.shell.ask(TraceDialog(found[0], trace.results, is_upward=is_upward))
        if answer is None:
            return
        traced = answer.traced if isinstance(answer, Onward) else answer
        node = state.snapshot.jobs[traced.job].job.node(traced.node)
        output = traced.output or "".join(node.script.outputs[:1])
        if isinstance(answer, Onward) and traced.execution:
            onward = Start(traced.job, traced.node, output, traced.execution, answer.condition)
            self.shell.attempt(partial(self._walk, onward, is_upward=answer.is_upward))
        else:
            line = next((block.line for block in node.script.blocks if block.name == output), 1)
            await open_line(state, self.shell, LogLine("", traced.remark, traced.node, line=line), traced.job)
