"""Enters a kept table's new version in the books, in the transaction that publishes it."""

from querylane_tui.core.books.kept import add_version
from querylane_tui.core.project.job import Node
from querylane_tui.core.run.execution.batches import (
    enter_incremental_read,
    new_batch_of_the_run,
    quarantined_today,
    would_reach,
)
from querylane_tui.core.run.execution.context import RunContext
from querylane_tui.core.run.kept.execution import KeptExecution
from querylane_tui.store.books import Batch, KeptTable, KeptVersion, PassedOn, SourceState
from querylane_tui.store.database import ExtraWrite
from querylane_tui.store.records import Basis, Execution


def commit(context: RunContext, node: Node, execution: KeptExecution, publish: ExtraWrite) -> None:
    """Pays the table's debts, moves its sources' progress, and makes its new rows owed to their readers."""
    bookkeeper = context.bookkeeper
    intake = execution.intake
    attempt = execution.attempt
    account = bookkeeper.account(execution.sink)
    _enter_what_it_read(context, node, execution)
    attempt.batches = [batch.id for batch in intake.paid]
    on_the_way = [each for lot in intake.lots for each in lot.quarantined]
    attempt.quarantined += [each for each in on_the_way if would_reach(context.plan.job, each, node.name)]
    table = bookkeeper.books.tables.get(node.name, KeptTable())
    starts_anew = execution.base is None
    is_rebuilt = starts_anew and bool(table.current)
    passed_on = [_pass_on(context, node, execution, table, number) for number in range(len(execution.parts))]
    taken = [batch for lot in intake.lots for batch in lot.batches]
    if is_rebuilt or execution.report.kept or (table.current and any(batch.rows for batch in taken)):
        version = KeptVersion(
            run=context.recorder.run,
            parent=table.current,
            date=attempt.date,
            mode=node.keep.mode if node.keep else "",
            taken=[batch.id for batch in taken],
            passed_on=passed_on,
            digest=attempt.digest,
            valid_from=attempt.valid_from or (None if starts_anew else account.valid_from),
        )
        if is_rebuilt:
            version.days_before = bookkeeper.books.days.pop(node.name, [])
            account.succeeded = []
            account.completed = {}
            account.valid_from = None
        add_version(table, version)
        bookkeeper.books.tables[node.name] = table
    _forget_what_is_redone(table, execution, taken)
    account.attempt = attempt
    bookkeeper.settle(account, also=publish)


def _enter_what_it_read(context: RunContext, node: Node, execution: KeptExecution) -> None:
    intake = execution.intake
    if intake.today is None:
        return
    books = context.bookkeeper.books
    today = Execution(context.recorder.run, intake.today.report, Basis(), intake.today.result)
    if intake.read:
        enter_incremental_read(context, node.name, intake.today, today, intake.read)
    else:
        execution.attempt.quarantined += quarantined_today(context, node.name, today, node.name)
    for quarantined in (*books.quarantined, *execution.attempt.quarantined):
        if quarantined.result == today.result:
            quarantined.shown_in = execution.result


def _pass_on(context: RunContext, node: Node, execution: KeptExecution, table: KeptTable, number: int) -> PassedOn:
    part = execution.parts[number]
    bookkeeper = context.bookkeeper
    outputs = execution.report.outputs
    sources = part.lot.batches if part.lot else ()
    tables = {name: each for name, each in part.tables.items() if each[1]}
    starts_anew = execution.base is None and number == 0
    batch = new_batch_of_the_run(
        context,
        f"{node.new_rows}:{number}",
        node=node.new_rows,
        kind="read",
        result=execution.result,
        outputs=list(part.tables),
        tables={name: stored for name, (stored, _) in tables.items()},
        rows=sum(rows for _, rows in tables.values()),
        rejected=sum(rows for name, (_, rows) in tables.items() if outputs[name].quarantined),
        from_start=starts_anew,
        has_everything=starts_anew,
        is_amendment=part.is_amendment,
        emptied=part.lot.emptied if part.lot else None,
        files=sorted({file for source in sources for file in source.files}),
        # A corrected file brings back rows that a rollback took out of the table, and not out of its exports.
        corrected=sorted({file for source in sources for file in source.replaced_files} & set(table.sent_files)),
    )
    if sources:
        batch.date = sources[-1].date
        batch.variables = sources[-1].variables
        batch.read_at = sources[-1].read_at
    takers = [account for account in bookkeeper.books.accounts.values() if account.id in part.takers]
    for account in takers:
        undone = part.replaces.get(account.id, ())
        account.filed = {address: [id for id in ids if id not in undone] for address, ids in account.filed.items()}
    bookkeeper.owe(batch, takers)
    if part.lot or number == 0:
        bookkeeper.books.source_states[node.new_rows] = SourceState(last=batch.id)
    return PassedOn(batch.id, part.origins, part.takers, {id: list(batches) for id, batches in part.had.items()})


def _forget_what_is_redone(table: KeptTable, execution: KeptExecution, taken: list[Batch]) -> None:
    origins = [origin for part in execution.parts for origin in part.origins]
    for origin in (*origins, *(batch.id for batch in execution.intake.paid)):
        table.delivered.pop(origin, None)
    if execution.intake.lots:
        table.undone_run = 0
    files = {file for batch in taken for file in (*batch.files, *batch.old_names)}
    table.absent_files = [file for file in table.absent_files if file not in files]
    table.sent_files = [file for file in table.sent_files if file not in files]
