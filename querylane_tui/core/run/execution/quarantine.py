"""The rows that checks take out of a batch, as they enter the delivery log and leave it again."""

import hashlib
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from querylane_tui.core.gates.check import rejected_name
from querylane_tui.core.project.job import Job, node_of
from querylane_tui.core.run.execution.batches import new_batch, todays_batches
from querylane_tui.core.run.execution.context import PassedRows, RunContext
from querylane_tui.core.run.execution.node import NodeExecution
from querylane_tui.core.run.execution.restoring import anew_table
from querylane_tui.core.wording import counted
from querylane_tui.store.deliveries import REQUEUED, Batch, Quarantined, age_of


def quarantined_in(
    context: RunContext, name: str, execution: NodeExecution, batches: Sequence[Batch]
) -> list[Quarantined]:
    """Returns the rows that this execution's checks have taken out of these batches, and notes those that passed."""
    outputs = execution.report.outputs
    batches = [batch for batch in batches if batch.rows] or batches
    found = []
    for output in context.plan.job.nodes[name].rejected.values():
        table = anew_table(output) if anew_table(output) in outputs else rejected_name(output)
        if table in outputs and outputs[table].rows:
            found.append(quarantined_rows(context, name, execution, output, table, batches))
    if execution.result and execution.report.status == "success":
        context.passed.append(PassedRows(name, execution.result, outputs, batches))
    return found


def quarantined_rows(
    context: RunContext, name: str, execution: NodeExecution, output: str, table: str, batches: Sequence[Batch]
) -> Quarantined:
    assert execution.result
    rows = Quarantined(
        id=hashlib.blake2b(f"{execution.result} {table}".encode(), digest_size=6).hexdigest(),
        node=name,
        output=output,
        result=execution.result,
        table=table,
        outputs=execution.report.main_outputs,
        rows=execution.report.outputs[table].rows,
        run=context.recorder.run,
        execution=name,
        origins=tuple(batch.id for batch in batches),
        loaded_in=tuple({id: None for batch in batches for id in _loaded_in(batch)}),
        first_turn=max((batch.first_turn or batch.turn for batch in batches), default=0),
        doubted_by=tuple({id: None for batch in batches for id in _doubted_by(context, batch)}),
    )
    # The rows had waited for these too, until state was lost.
    log = context.log
    had = {id for batch in batches if batch.kind == "reread" for id in batch.had_by}
    waiting = (
        each for each in log.writers if log.destination(each).id in had and would_reach(log.job, rows, each.node)
    )
    return replace(rows, destinations=tuple(log.destination(each).id for each in waiting))


def _loaded_in(batch: Batch) -> Iterable[str]:
    # Below a kept table, a correction brings only the rows that it changes, so the others must go on waiting.
    if batch.source != node_of(batch.source):
        return ()
    return batch.loaded_in or (file.batch for file in batch.files)


def _doubted_by(context: RunContext, batch: Batch) -> Iterable[str]:
    """Whoever has had rows that are read again may also have had their quarantined ones.

    They may have been requeued, or have passed the checks of that time.
    """
    log = context.log
    if batch.kind == "requeued":
        return batch.doubted_by
    adding = (log.destination(each) for each in log.writers if each.would_double_rows)
    may_repeat = [each.id for each in adding if each.id in batch.doubted_by or (batch.from_start and each.has_rows)]
    if batch.kind != "reread":
        return may_repeat
    in_doubt = (each.id for each in log.facts.destinations.values() if each.doubted_since is not None)
    return [*may_repeat, *batch.had_by, *(id for id in in_doubt if id not in batch.destinations)]


def withhold(context: RunContext, name: str, execution: NodeExecution) -> None:
    """Notes what a node below a source has taken out of today's batches. It waits for each write that goes without it."""
    log = context.log
    batches = todays_batches(context, log.job.sources_of(name)) if log.job.nodes[name].rejected else []
    for rows in quarantined_in(context, name, execution, batches) if batches else ():
        context.withheld.append(rows)
        if not _reaches_a_writer(context, rows):
            log.hold(rows, [])


def would_reach(job: Job, quarantined: Quarantined, taker: str) -> bool:
    """Whether the quarantined rows would have reached this export or kept table as part of their batch.

    An export that reads only the rejected rows has had them. Behind a kept table, rows come in that table's batches.
    """
    if quarantined.node == taker:
        return True
    owner = job.nodes[quarantined.node]
    readers = [job.nodes[name] for name in job.partial_feeders([taker]) if not job.nodes[name].keep]
    return not owner.keep and any(
        source.node == owner.name and source.output not in owner.rejected
        for node in (job.nodes[taker], *readers)
        for source in node.inputs.values()
    )


def _reaches_a_writer(context: RunContext, rows: Quarantined) -> bool:
    log = context.log
    return rows.node in log.job.nodes and any(would_reach(log.job, rows, writer.node) for writer in log.writers)


def requeue(context: RunContext) -> None:
    """Makes a batch of each lot of quarantined rows, for the destinations that went without it."""
    log = context.log
    if not log.facts.quarantined:
        for name in (name for name in context.plan.tasks if log.job.nodes[name].rejected):
            context.notes.setdefault(name, []).append(
                "No rows wait to be requeued. Only those of a batch do: for those of a day, run its --date again."
            )
    for rows in sorted(log.facts.quarantined.values(), key=age_of):
        if not _reaches_a_writer(context, rows):
            continue
        del log.facts.quarantined[rows.id]
        batch = new_batch(
            context,
            id=REQUEUED + rows.id,
            requeued=REQUEUED + rows.id,
            source=rows.node,
            kind="requeued",
            result=rows.result,
            outputs=rows.outputs,
            tables={rows.output: rows.table},
            rows=rows.rows,
            destinations=rows.destinations,
            origins=rows.origins,
            loaded_in=rows.loaded_in,
            first_turn=age_of(rows),
            doubted_by=rows.doubted_by,
            is_known=not rows.is_outside_the_batch,
        )
        log.add([batch])
        context.recorder.log(
            rows.node, "delivery", [("info", f"Requeued {counted(rows.rows, 'row')} of run {rows.run}.")]
        )
