"""Links a run's executions to its books: the progress that a node starts from, and the batches that it leaves."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from querylane_tui.core.books.bookkeeper import Bookkeeper
from querylane_tui.core.books.variables import as_stored
from querylane_tui.core.gates.check import rejected_name
from querylane_tui.core.gates.checks import Unique
from querylane_tui.core.project.days import time_of_reading
from querylane_tui.core.project.job import Job, node_of
from querylane_tui.core.run.execution.context import RunContext
from querylane_tui.core.run.execution.node import NodeExecution
from querylane_tui.core.run.execution.restoring import anew_table
from querylane_tui.core.run.incremental.followed import followed_tables
from querylane_tui.core.run.incremental.read import PriorProgress
from querylane_tui.core.run.planning.plan import overrides_of
from querylane_tui.core.wording import counted
from querylane_tui.store.books import FILES_NAMED, Account, Batch, PendingProgress, QuarantinedRows, SourceState
from querylane_tui.store.records import Execution


class NewBatches(NamedTuple):
    progress: PendingProgress
    batches: list[Batch]
    """The edited rows of each output, and last the new rows."""


def prior_progress(context: RunContext, name: str) -> PriorProgress:
    bookkeeper = context.bookkeeper
    if not bookkeeper.job.nodes[name].is_incremental:
        return PriorProgress()
    keys = list(_declared_keys(bookkeeper.job, name))
    followed = followed_tables(context.plan, bookkeeper, bookkeeper.job.nodes[name])
    if context.plan.request.reset:
        return PriorProgress(keys=keys, followed=followed)
    kinds = {account.kind for account in bookkeeper.books.accounts.values() if name in account.sources}
    source_state = bookkeeper.books.source_states.get(name)
    return PriorProgress(
        bookkeeper.watermarks.get(name, {}),
        source_state.windows if source_state else {},
        partial(bookkeeper.progress.files, name),
        partial(bookkeeper.progress.samples_of, name),
        keys,
        only_upserts=kinds == {"upsert"},
        followed=followed,
        undone_files=_undone_files(context, name),
        takes_both_forms=context.plan.request.accept,
    )


def _undone_files(context: RunContext, source: str) -> dict[str, str]:
    books = context.bookkeeper.books
    found: dict[str, str] = {}
    for name, table in books.tables.items():
        found = dict.fromkeys(table.sent_files, "") | found
        taken = {id for version in table.versions for id in version.taken}
        for batch in books.owed_to(name):
            if batch.id in taken and batch.node == source:
                found |= dict.fromkeys(batch.files, context.bookkeeper.commands.state(f"skip {name}"))
    return found


def warn_of_absent_exports(context: RunContext, name: str, execution: NodeExecution) -> None:
    """Warns of the exports that are gone from the job while the node's rows pile up for them."""
    bookkeeper = context.bookkeeper
    absent = {}
    for account in bookkeeper.books.accounts.values():
        if account.export not in bookkeeper.job.nodes and name in map(node_of, account.sources):
            absent[account.export] = "kept table" if account.is_kept_table else "export"
    for taker, what in sorted(absent.items()):
        execution.warn(
            f"The {what} {taker} isn't in the job, so these rows are kept for it."
            f" If it is gone for good, {bookkeeper.commands.state(f'forget {taker}')}."
        )


def enter_batches(
    context: RunContext, executions: Mapping[str, NodeExecution], results: Mapping[str, Execution]
) -> None:
    """Adds to the books what these nodes have read and quarantined. Call it once for each node.

    The batches stay pending until an export or a kept table takes one.
    """
    bookkeeper = context.bookkeeper
    job = context.plan.job
    for name, execution in executions.items():
        if execution.report.status != "success" or job.nodes[name].is_export or job.nodes[name].keep:
            continue
        if job.nodes[name].is_incremental:
            enter_incremental_read(context, name, execution, results[name], batches_read(context, name, execution))
        else:
            # Each export is added to these rows when it is written without them.
            for quarantined in quarantined_today(context, name, results[name], name):
                bookkeeper.hold(quarantined, [])


def enter_incremental_read(
    context: RunContext, name: str, execution: NodeExecution, recorded: Execution, read: NewBatches
) -> None:
    bookkeeper = context.bookkeeper
    bookkeeper.add(*read)
    origin = [read.batches[-1].id]
    for quarantined in quarantined_in(context, name, recorded, name, origin):
        quarantined.is_outside_the_batch = True
        bookkeeper.hold(quarantined, [account.id for account in _takers(bookkeeper, quarantined)])
    for output, table in execution.incremental.unsure.items():
        quarantined = _quarantined_rows(context, name, recorded, name, output, table, origin)
        quarantined.is_outside_the_batch = True
        takers = _takers(bookkeeper, quarantined)
        bookkeeper.hold(quarantined, [account.id for account in takers if account.kind != "upsert"])


def quarantined_today(context: RunContext, name: str, execution: Execution, shown_as: str) -> list[QuarantinedRows]:
    """Returns what a node below a source has quarantined from this run's batches."""
    job = context.plan.job
    if not job.nodes[name].rejected:
        return []
    read = batches_of_this_run(context, job.sources_of(name))
    origin = [batch.id for batch in read if batch.rows] or [batch.id for batch in read]
    if not origin:
        return []
    return quarantined_in(context, name, execution, shown_as, origin)


def withheld_today(context: RunContext) -> list[QuarantinedRows]:
    """Returns the rows that the run's own nodes below its sources have quarantined, as the books have them."""
    return [
        each
        for each in context.bookkeeper.books.quarantined
        if each.run == context.recorder.run and each.execution == each.node and not each.is_outside_the_batch
    ]


def batches_of_this_run(context: RunContext, sources: Collection[str]) -> list[Batch]:
    every = context.bookkeeper.books.batches.values()
    return [each for each in every if each.node in sources and each.run == context.recorder.run and each.kind == "read"]


def are_todays(context: RunContext, batches: Sequence[Batch]) -> bool:
    """Whether the run's own nodes have made just these rows."""
    own = batches_of_this_run(context, {batch.node for batch in batches})
    return {batch.id for batch in batches} == {batch.id for batch in own}


def quarantined_in(
    context: RunContext, name: str, execution: Execution, shown_as: str, origin: Sequence[str]
) -> list[QuarantinedRows]:
    """Returns the rows that this execution's checks have quarantined."""
    outputs = execution.report.outputs
    found = []
    for output in context.plan.job.nodes[name].rejected.values():
        if anew_table(output) in outputs:
            table = anew_table(output)
        else:
            table = rejected_name(output)
        if table in outputs and outputs[table].rows:
            found.append(_quarantined_rows(context, name, execution, shown_as, output, table, origin))
    return found


def would_reach(job: Job, quarantined: QuarantinedRows, taker: str) -> bool:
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


def _takers(bookkeeper: Bookkeeper, quarantined: QuarantinedRows) -> list[Account]:
    return [
        account
        for account in bookkeeper.books.accounts.values()
        if quarantined.node in account.sources
        and (account.export not in bookkeeper.job.nodes or would_reach(bookkeeper.job, quarantined, account.export))
    ]


def _quarantined_rows(
    context: RunContext, name: str, execution: Execution, shown_as: str, output: str, table: str, origin: Sequence[str]
) -> QuarantinedRows:
    assert execution.result
    return QuarantinedRows(
        node=name,
        output=output,
        result=execution.result,
        table=table,
        outputs=execution.report.main_outputs,
        rows=execution.report.outputs[table].rows,
        run=execution.run,
        execution=shown_as,
        origin=list(origin),
    )


def new_batch_of_the_run(context: RunContext, id: str, **fields: Any) -> Batch:
    run = context.recorder.run
    environment = context.plan.environment
    return Batch(
        id=f"{run}:{id}",
        run=run,
        date=environment.run_date,
        variables=as_stored(environment),
        read_at=time_of_reading(context.plan.job, environment.run_date),
        **fields,
    )


def batches_read(context: RunContext, name: str, execution: NodeExecution) -> NewBatches:
    """Describes what an incremental node has read, without entering it in the books."""
    bookkeeper = context.bookkeeper
    request = context.plan.request
    incremental = execution.incremental
    node = bookkeeper.job.nodes[name]
    before = bookkeeper.books.source_states.get(name)
    outputs = {key: each for key, each in execution.report.outputs.items() if key not in incremental.unsure.values()}
    new_batch = partial(new_batch_of_the_run, context, node=name, result=execution.result, outputs=list(outputs))
    # A batch from the start may repeat what destinations have, unless the user has said where they are.
    from_start = request.reset or bookkeeper.reads_from_start(name)
    is_vouched_for = bool(before and before.is_set_by_hand) and not from_start
    batches = [
        new_batch(f"{name}:edited:{output}", kind="edited", tables={output: table}, rows=rows)
        for output, (table, rows) in incremental.edited.items()
    ]
    read = new_batch(
        name,
        kind="read",
        tables={key: key for key, output in outputs.items() if output.rows},
        rows=sum(output.rows for output in outputs.values()),
        rejected=sum(output.rows for output in outputs.values() if output.quarantined),
        position=context.recorder.redact(incremental.position),
        from_start=from_start,
        # Progress that was set back by hand starts early too, but not at the very beginning.
        has_everything=request.reset or (from_start and before is None),
        is_vouched_for=is_vouched_for,
        start=", ".join(f"{param} = {mark.text}" for param, mark in bookkeeper.watermarks.get(name, {}).items()),
        files=incremental.files[:FILES_NAMED],
        corrected=incremental.corrected,
        old_names=incremental.old_names,
    )
    source_state = SourceState(
        params=node.tracked,
        windows=incremental.new_progress.windows,
        overrides=overrides_of(request, bookkeeper, name),
        # What the user has set holds until there are rows to write.
        is_set_by_hand=is_vouched_for and not read.rows,
    )
    progress = PendingProgress(
        new_progress=incremental.new_progress, source_state=source_state, run=read.run, resets=request.reset
    )
    return NewBatches(progress, [*batches, read])


def requeue(context: RunContext) -> None:
    """Makes a batch of each lot of quarantined rows, owed to the exports that went without it."""
    bookkeeper = context.bookkeeper
    job = context.plan.job
    for number, quarantined in enumerate(list(bookkeeper.books.quarantined)):
        accounts = [account for account in bookkeeper.books.accounts.values() if account.id in quarantined.accounts]
        if quarantined.node not in job.nodes or not any(
            would_reach(job, quarantined, each.export) for each in (*bookkeeper.sinks, *bookkeeper.kept_sinks.values())
        ):
            continue
        bookkeeper.books.quarantined.remove(quarantined)
        batch = new_batch_of_the_run(
            context,
            f"{quarantined.node}:requeued:{number}",
            node=quarantined.node,
            kind="requeued",
            result=quarantined.result,
            outputs=quarantined.outputs,
            tables={quarantined.output: quarantined.table},
            rows=quarantined.rows,
            origin=[] if quarantined.is_outside_the_batch else quarantined.origin,
        )
        bookkeeper.owe(batch, accounts)
        context.recorder.log(
            quarantined.node,
            "books",
            [("info", f"Requeued {counted(quarantined.rows, 'row')} of run {quarantined.run}.")],
        )


def _declared_keys(job: Job, name: str) -> Iterator[Sequence[str]]:
    """Yields the node's keys: those of its `unique` checks, and then those of the upserts below it."""
    yield from (check.fields for check in job.nodes[name].checks if isinstance(check, Unique) and not check.where)
    for node in job.nodes.values():
        if node.keep and node.keep.key and name in job.sources_taken_by(node.name):
            yield node.keep.key
        if node.is_export and name in job.feeders([node.name]):
            values = (node.settings.params.get(key, param.default) for key, param in node.script.params.items())
            keys = (value.get("key") for value in values if isinstance(value, dict))
            yield from (key for key in keys if isinstance(key, list) and all(isinstance(each, str) for each in key))
