"""What may have gone with lost state: quarantined rows, a part of a dated file, and replaced forms of rows."""

from collections.abc import Sequence

from msgspec.structs import replace

from querylane_tui.core.delivery import choices
from querylane_tui.core.delivery.log import DeliveryLog
from querylane_tui.core.delivery.model import Writer
from querylane_tui.core.delivery.positions import count_quarantined, is_of_files, on_its_way, streams_of, tables_above
from querylane_tui.core.project.keys import declared_keys
from querylane_tui.store.deliveries import REQUEUED, rows_in


def settle_losses(log: DeliveryLog, writer: Writer, setting: Sequence[str]) -> None:
    """Call it once the kept tables have caught up, since they may quarantine those rows anew. Raises NeedsChoice.

    `setting` starts the command that says how far the destination has come, if one value can.
    """
    losses = log.destination(writer).losses
    if losses.file:
        has_files = any(is_of_files(log.job, stream) for stream in streams_of(log.job, writer.node))
        log.answer_to(writer.node, choices.incomplete_dated_file(losses.file, setting, has_files=has_files))
        log.note_losses(writer, file="")
    if losses.replaced_rows:
        log.answer_to(writer.node, choices.replaced_forms(losses.replaced_rows))
        log.note_losses(writer, replaced_rows=0)
    if losses.quarantined:
        requeued = rows_in(batch for batch in on_its_way(log, writer) if batch.requeued)
        lost = losses.quarantined - count_quarantined(log, writer) - requeued
        if lost > 0:
            reads_the_source = writer.keeps_earlier_rows and not tables_above(log.job, writer.node)
            rereading = log.commands.run("-s", writer.node, "--reset") if reads_the_source else ()
            log.answer_to(writer.node, choices.lost_quarantined_rows(lost, rereading))
        log.note_losses(writer, quarantined=0)


def doubt_waiting_rows(
    log: DeliveryLog, corrected_batches: set[str], *, has_a_ledger_spoken: bool, is_any_ahead: bool
) -> None:
    """A backup's quarantined rows may have been requeued since, corrected, or overtaken by later rows with their keys."""
    facts = log.facts
    requeued = {id for each in facts.destinations.values() for id in each.calendar.requeued}
    blind = tuple(log.destination(each).id for each in log.writers if each.would_double_rows and not each.has_a_ledger)
    has_gone_on = is_any_ahead or not has_a_ledger_spoken
    for rows in list(facts.quarantined.values()):
        is_corrected = not corrected_batches.isdisjoint(rows.loaded_in)
        may_be_overtaken = has_gone_on and rows.node in log.job.nodes and any(declared_keys(log.job, rows.node))
        if is_corrected or may_be_overtaken:
            facts.quarantined[rows.id] = replace(rows, doubted_by=(*rows.destinations, *blind))
        elif REQUEUED + rows.id in requeued or not has_a_ledger_spoken:
            facts.quarantined[rows.id] = replace(rows, doubted_by=blind)
    for batch in list(facts.batches.values()):
        if batch.requeued and (batch.requeued in requeued or not has_a_ledger_spoken):
            log.add([replace(batch, doubted_by=blind)])
