"""Compares the rows that an export is to write with those that it has had."""

from collections.abc import Iterable
from copy import copy

from msgspec.structs import replace

from querylane_tui.core.connectors.journal import Difference
from querylane_tui.core.delivery.changes import Comparer
from querylane_tui.core.delivery.model import Withdrawn, Write, Writer
from querylane_tui.core.engines.base import StoredTable
from querylane_tui.core.problems import NodeError
from querylane_tui.core.run.execution.batches import new_batch
from querylane_tui.core.run.execution.comparing import steady_columns_at
from querylane_tui.core.run.execution.context import RunContext
from querylane_tui.core.run.execution.node import NodeExecution
from querylane_tui.core.run.execution.withdrawn_keys import withdrawn_rows
from querylane_tui.store.deliveries import Batch, Input


def without_what_it_had(
    context: RunContext, export: str, execution: NodeExecution, had: NodeExecution
) -> tuple[NodeExecution, Difference]:
    """Returns the export's execution with only the rows that `had` lacks. Raises NodeError or Cancelled."""
    job = context.plan.job
    reduced = copy(execution)
    reduced.inputs = dict(execution.inputs)
    missing = others = 0
    with context.side_session(export) as (session, result):
        comparer = Comparer(session, job.nodes[export].script.dialect)
        for input in job.batch_inputs_of(export):
            new, old = (comparer.bind(each.inputs[input]) for each in (execution, had))
            changes = comparer.changes(new, old, steady_columns_at(context, export, session, new))
            session.store(input, comparer.everything(changes.added))
            reduced.inputs[input] = StoredTable(result, input)
            missing += changes.difference.missing
            others += changes.difference.others
    return reduced, Difference(missing, others)


def withdrawn_from(
    context: RunContext, writer: Writer, execution: NodeExecution, had: NodeExecution, aside: Iterable[StoredTable]
) -> Withdrawn | None:
    """Returns the keys that only `had` has. `aside` are the quarantined rows. Raises NodeError or Cancelled."""
    job = context.plan.job
    with context.side_session() as (session, _):
        comparer = Comparer(session, job.nodes[writer.node].script.dialect)
        others = list(map(comparer.bind, aside))
        for input in job.batch_inputs_of(writer.node):
            new, old = (comparer.bind(each.inputs[input]) for each in (execution, had))
            if found := withdrawn_rows(session, comparer, writer.key, old, [new, *others]):
                return found.keys
    return None


def with_the_unrecorded_run(context: RunContext, writer: Writer, write: Write) -> Write:
    """A run of format 1 that wrote, and then failed, moved no progress. Its sources' results say what it wrote."""
    run = context.log.destination(writer).unrecorded_run
    had = [_batch_of_the_run(context, run, source) for source in writer.sources] if run else []
    if not had or not all(had):
        return write
    return replace(write, had=tuple(filter(None, had)))


def _batch_of_the_run(context: RunContext, run: int, source: str) -> Batch | None:
    execution = context.store.history.execution(run, source)
    if execution is None or execution.result is None or execution.report.status != "success":
        return None
    outputs = execution.report.main_outputs
    rows = sum(execution.report.outputs[name].rows for name in outputs)
    tables = {name: name for name in outputs}
    return new_batch(
        context, source=source, kind="read", result=execution.result, outputs=outputs, tables=tables, rows=rows
    )


def shares_rows(context: RunContext, export: str, rows: StoredTable, last: Input | None) -> bool | None:
    """Whether the export's last input had some of these rows. Returns None if that is no longer kept."""
    if last is None:
        return None
    try:
        with context.side_session() as (session, _):
            comparer = Comparer(session, context.plan.job.nodes[export].script.dialect)
            new, old = comparer.bind(rows), comparer.bind(StoredTable(*last))
            steady = steady_columns_at(context, export, session, new)
            columns = [name for name in comparer.shared_columns(new, old) if name in steady]
            return comparer.stage(comparer.matching(new, old, columns))[1] > 0
    except NodeError:
        return None
