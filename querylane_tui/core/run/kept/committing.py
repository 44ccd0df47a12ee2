"""Enters a kept table's new version in the delivery log. The run saves that once every gate below has passed."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from querylane_tui.core.delivery.days import has_day
from querylane_tui.core.delivery.log import DeliveryLog
from querylane_tui.core.delivery.rollback import with_version
from querylane_tui.core.delivery.variables import as_stored
from querylane_tui.core.project.job import Node
from querylane_tui.core.run.execution.batches import enter, new_batch
from querylane_tui.core.run.execution.context import RunContext
from querylane_tui.core.run.kept.execution import KeptExecution
from querylane_tui.core.run.kept.new_rows import Part
from querylane_tui.core.wording import counted
from querylane_tui.store.deliveries import Batch, KeptTable, KeptVersion, Read, Source


def commit(context: RunContext, node: Node, execution: KeptExecution) -> None:
    """Settles the table's batches, which moves their sources' progress, and makes its new rows pending for its readers."""
    log = context.log
    intake = execution.intake
    writer = log.kept[node.name]
    table = log.facts.tables.get(node.name, KeptTable())
    is_rebuilt = execution.base is None and bool(table.current)
    passed_on = [_batch_of(context, node, execution, part, is_rebuilt=is_rebuilt) for part in execution.parts]
    if intake.new:
        enter(context, intake.new)
    if is_rebuilt:
        _forget_its_past(context, node)
    if intake.given_up:
        log.skip(log.destination(writer), intake.given_up)
    for lot in intake.lots:
        if lot.skip:
            lot.journal.settle_unwritten(lot.skip)
        else:
            log.land(log.destination(writer), lot.journal.begun)
    if change := execution.report.kept:
        destination = log.destination(writer)
        log.update(destination, replaced_rows=destination.replaced_rows + change.changed + change.removed)
    log.note_attempt()
    _pass_on(context, node, execution, passed_on)
    _warn_of_removed_rows(context, node, execution)
    taken = [batch for lot in intake.lots if lot.write and not lot.skip for batch in lot.write.settles]
    if is_rebuilt or execution.report.kept or (table.current and any(batch.rows for batch in taken)):
        version = KeptVersion(
            run=log.run,
            parent=table.current,
            date=context.plan.environment.run_date,
            mode=node.keep.mode if node.keep else "",
            taken=tuple(batch.id for batch in taken),
            passed_on=tuple(batch.id for batch in passed_on),
            calendar=log.destination(writer).calendar,
        )
        table = with_version(table, version)
    if table.versions:
        log.facts.tables[node.name] = replace(table, undone_run=0) if intake.lots else table


def _warn_of_removed_rows(context: RunContext, node: Node, execution: KeptExecution) -> None:
    change = execution.report.kept
    if not (change and change.removed and node.keep and node.keep.mode == "upsert" and node.keep.deletes):
        return
    for reader in context.log.writers:
        if node.new_rows in reader.sources and reader.replaces == "rows" and not reader.closes_keys:
            rows = counted(change.removed, "row")
            context.warnings.setdefault(reader.node, []).append(
                f"{node.name} has removed {rows}, which stay here. To remove them too, set deletes = true."
            )


def _forget_its_past(context: RunContext, node: Node) -> None:
    log = context.log
    destination = log.destination(log.kept[node.name])
    log.update(destination, skipped_files={}, recorded_through=-1)
    for rows in list(log.facts.quarantined.values()):
        if destination.id in rows.destinations and rows.run < log.run:
            log.release(rows, destination.id)


def _pass_on(context: RunContext, node: Node, execution: KeptExecution, batches: list[Batch]) -> None:
    log = context.log
    origins = {origin for batch in batches for origin in batch.origins}
    undone = (each for each in log.facts.batches.values() if each.rollback == "undone" and each.source == node.new_rows)
    log.add([replace(batch, rollback="redone") for batch in undone if not origins.isdisjoint(batch.origins)])
    log.add(batches)
    whole = [
        batch
        for batch, part in zip(batches, execution.parts, strict=True)
        if not part.is_a_rest and (part.lot or batch is batches[0])
    ]
    log.advance(Read(node=node.new_rows, run=log.run, source=Source(last=whole[-1].id)))
    environment = context.plan.environment
    if len(whole) == 1 and (whole[0].date, whole[0].variables) == (environment.run_date, as_stored(environment)):
        context.todays[node.new_rows] = whole[0].id


def _batch_of(context: RunContext, node: Node, execution: KeptExecution, part: Part, *, is_rebuilt: bool) -> Batch:
    log = context.log
    writer = log.kept[node.name]
    lot = part.lot
    sources = lot.batches if lot and not lot.skip else ()
    tables = {name: each for name, each in part.tables.items() if each[1]}
    outputs = execution.report.outputs
    is_by_date = lot is not None and writer.loads_by_date
    is_from_the_start = any(batch.from_start for batch in sources) if sources else not is_by_date
    starts_anew = execution.base is None and part is execution.parts[0] and (is_rebuilt or is_from_the_start)
    is_a_new_day = lot is not None and (is_rebuilt or not has_day(log.destination(writer).calendar.days, lot.date))
    taken_out = lot.taken_out if lot and not part.is_a_rest else None
    batch = new_batch(
        context,
        source=node.new_rows,
        kind="read",
        result=execution.result,
        outputs=list(part.tables),
        tables={name: stored for name, (stored, _) in tables.items()},
        rows=sum(rows for _, rows in tables.values()),
        rejected=sum(rows for name, (_, rows) in tables.items() if outputs[name].quarantined),
        destinations=tuple(part.takers),
        files=tuple(file for source in sources for file in source.files),
        start={stream: reach for source in reversed(sources) for stream, reach in source.start.items()},
        end={stream: reach for source in sources for stream, reach in source.end.items()},
        # A table with a key has settled the order of the days for its readers.
        dates=lot.journal.dates if lot and not (node.keep and node.keep.key) else None,
        origins=part.origins,
        from_start=starts_anew,
        has_everything=starts_anew,
        requeued="" if part.is_a_rest else "".join(source.requeued for source in sources),
        had_by=part.had_by,
        doubted_by=(*part.doubted_by, *_doubting_readers(log, node, part, sources)),
        is_known=bool(sources) and all(source.is_known and source.kind != "requeued" for source in sources),
        lost_rows=part.lost_rows if tables or taken_out else 0,
        opens_its_day=is_by_date and is_a_new_day and not part.is_a_rest,
        emptied=lot.emptied if lot else None,
    )
    if sources:
        batch = replace(batch, date=sources[-1].date, variables=sources[-1].variables, read_at=sources[-1].read_at)
    if taken_out:
        table, rows = taken_out
        old_form = replace(batch, tables={node.new_output: table}, rows=rows, rejected=0)
        return replace(batch, old_form=old_form, withdraws=True)
    return batch


def _doubting_readers(log: DeliveryLog, node: Node, part: Part, sources: Sequence[Batch]) -> Iterator[str]:
    """A table that lacks a corrected file's old form can't tell which of its rows the readers have had."""
    missed = log.destination(log.kept[node.name]).skipped_files
    for source in sources:
        yield from source.doubted_by
        # The readers may still have rows that this table had taken out, and has now got back.
        is_an_append = log.kept[node.name].would_double_rows
        if source.every_form and is_an_append and log.destination(log.kept[node.name]).id not in source.had_by:
            yield from part.takers
        if source.old_form is None and any(file.name in missed for file in source.corrects):
            yield from part.takers
