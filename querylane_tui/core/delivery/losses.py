"""Asks about the rows that waited for a destination in a history that is lost, and that nothing has found again."""

from querylane_tui.core.delivery.choices import lost_quarantined_rows, missing_dated_file
from querylane_tui.core.delivery.log import DeliveryLog
from querylane_tui.core.delivery.model import Writer
from querylane_tui.core.delivery.positions import count_quarantined, on_its_way, tables_above
from querylane_tui.store.deliveries import rows_in


def settle_losses(log: DeliveryLog, writer: Writer) -> None:
    """Call it once the kept tables have caught up, since they may quarantine those rows anew. Raises NeedsChoice."""
    destination = log.destination(writer)
    if destination.expected_file:
        log.answer_to(writer.node, missing_dated_file(destination.expected_file))
        log.update(destination, expected_file="")
    if destination.expected_quarantined:
        requeued = rows_in(batch for batch in on_its_way(log, writer) if batch.requeued)
        lost = destination.expected_quarantined - count_quarantined(log, writer) - requeued
        if lost > 0:
            reads_the_source = writer.keeps_earlier_rows and not tables_above(log.job, writer.node)
            rereading = log.commands.run("-s", writer.node, "--reset") if reads_the_source else ()
            log.answer_to(writer.node, lost_quarantined_rows(lost, rereading))
        log.update(destination, expected_quarantined=0)
