"""Reads every ledger before the run changes anything, and brings the delivery log into line with them."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from querylane_tui.core.delivery.model import Writer
from querylane_tui.core.delivery.reconciling import LedgerView, Reconciliation
from querylane_tui.core.delivery.writers import Target, targets_of
from querylane_tui.core.problems import NodeError
from querylane_tui.core.run.delivering.dated_files import look_at_its_files
from querylane_tui.core.run.execution.context import RunContext
from querylane_tui.core.run.kept.ledger import unreconciled_ledger

if TYPE_CHECKING:
    from querylane_tui.core.connectors.databases.driver import Driver


def read_ledgers(context: RunContext) -> Reconciliation | None:
    """Returns None if nothing may be written, in which case every writer has an obstacle. Raises Cancelled."""
    log = context.log
    reconciliation = Reconciliation(log)
    in_the_run = context.writers
    errors = _compare(context, reconciliation, in_the_run)
    context.obstacles.update(errors)
    if reconciliation.needs_every_ledger:
        others = _compare(context, reconciliation, [each for each in log.writers if each not in in_the_run])
        # A table can be compared with its rows later on, which a request can't.
        cannot_look = any(each.would_double_rows and not each.has_a_ledger for each in in_the_run)
        if cannot_look or reconciliation.has_found_a_loss:
            errors |= others
    for node, error in errors.items():
        if reconciliation.needs_every_ledger:
            held = NodeError(f"Nothing was written, since the ledger of {node} must be read first. {error}")
            held.__cause__ = error
            for writer in in_the_run:
                context.obstacles.setdefault(writer.node, held)
            return None
    reconciliation.apply()
    for writer in reconciliation.unchecked_files:
        look_at_its_files(context, reconciliation, writer)
    return reconciliation


def _compare(context: RunContext, reconciliation: Reconciliation, writers: list[Writer]) -> dict[str, NodeError]:
    log = context.log
    errors = {}
    by_connection: dict[str, list[tuple[Writer, Target]]] = {}
    for writer in (each for each in writers if each.has_a_ledger):
        if writer.is_kept_table:
            try:
                _compare_a_kept_table(context, reconciliation, writer)
            except NodeError as error:
                errors[writer.node] = error
            continue
        target = targets_of(log.job.nodes[writer.node], log.environment)[writer.number]
        assert target.connection
        by_connection.setdefault(target.connection.name, []).append((writer, target))
    for together in by_connection.values():
        try:
            errors |= _compare_in_one_database(context, reconciliation, together)
        except (NodeError, OSError) as error:
            failure = error if isinstance(error, NodeError) else NodeError(str(error))
            errors |= {writer.node: failure for writer, _ in together}
    return errors


def _compare_a_kept_table(context: RunContext, reconciliation: Reconciliation, writer: Writer) -> None:
    table = context.log.facts.tables.get(writer.node)
    if not (table and table.current):
        reconciliation.empty_tables.add(writer.name)
    view = unreconciled_ledger(context.log, writer)
    if view:
        reconciliation.compare(writer, view)


def _compare_in_one_database(
    context: RunContext, reconciliation: Reconciliation, together: list[tuple[Writer, Target]]
) -> dict[str, NodeError]:
    connection = together[0][1].connection
    assert connection
    file = connection.path("path")
    # Connecting would create the file.
    if file and not Path(file).exists():
        for writer, target in together:
            reconciliation.compare(writer, LedgerView(name=".".join(target.table), exists=False, is_empty=True))
        return {}
    errors = {}
    with context.engine.local_cursor() as cursor, context.engine.delivery() as delivery:
        driver = delivery.driver(connection, cursor.check_cancelled)
        with driver.working(cursor):
            for writer, target in together:
                try:
                    reconciliation.compare(writer, _view(context, driver, writer, target))
                except NodeError as error:
                    errors[writer.node] = error
    return errors


def _view(context: RunContext, driver: "Driver", writer: Writer, target: Target) -> LedgerView:
    from querylane_tui.core.connectors.databases import looking
    from querylane_tui.core.connectors.databases.ledger import Ledger, NoLedger

    destination = context.log.destination(writer)
    if destination.begun:
        # The server may still be committing for the run that died.
        driver.take_turn(driver.find(target.table) or driver.qualify(target.table))
    found = driver.find(target.table)
    table = found or driver.qualify(target.table)
    ledger = Ledger(driver, table.schema)
    has_used_it = destination.token or (destination.begun and destination.begun.recorded_through is not None)
    needs_it = writer.kind == "append" and writer.sources
    entries = []
    with suppress(*(() if has_used_it or needs_it else (NoLedger,))):
        entries = ledger.entries()
    return LedgerView(
        name=f"{table} on {driver.name}",
        exists=bool(found),
        is_empty=not found or looking.is_empty(driver, table),
        entries=entries,
        pages=ledger.pages,
    )
