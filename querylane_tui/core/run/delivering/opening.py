"""What a run does for its destinations before any node starts."""

from querylane_tui.core.delivery.choices import missing_rows, rows_of_an_edited_source
from querylane_tui.core.delivery.model import Writer
from querylane_tui.core.problems import NodeError
from querylane_tui.core.project.job import node_of
from querylane_tui.core.project.replacing import whole_table_sent_by
from querylane_tui.core.run.delivering.ledgers import read_ledgers
from querylane_tui.core.run.execution.context import RunContext
from querylane_tui.core.run.planning.staleness import changes_since
from querylane_tui.store.deliveries import Batch, Calendar, Gap


def open_deliveries(context: RunContext) -> None:
    """Reads the ledgers, and makes batches of what a destination lacks. A writer that can't go on gets an obstacle.

    It blocks. Raises Cancelled.
    """
    log = context.log
    reconciliation = read_ledgers(context)
    if reconciliation is None:
        return
    log.save_moved_progress()
    for node, notes in reconciliation.notes.items():
        context.notes.setdefault(node, []).extend(notes)
    context.warnings.update(reconciliation.warnings)
    for writer in context.writers:
        if writer.node in context.obstacles:
            continue
        try:
            _settle_gaps(context, writer, is_empty=writer.name in reconciliation.empty_tables)
            _ask_about_an_edited_source(context, writer)
        except NodeError as error:
            context.obstacles[writer.node] = error
        _warn_of_a_whole_table(context, writer)
        if writer.closes_keys:
            _bring_back_missed_deletes(context, writer)
    if log.flags.reset or any(log.destination(writer).gaps for writer in context.writers):
        from querylane_tui.core.run.delivering.catching_up import catch_up

        catch_up(context)


def _settle_gaps(context: RunContext, writer: Writer, *, is_empty: bool) -> None:
    """Finds out whether the destination is to get what it lacks. Raises NeedsChoice."""
    log = context.log
    if writer.node in log.flags.reset:
        log.move_to_its_address(writer, log.gaps(writer))
        if is_empty and not writer.is_kept_table and not writer.is_dated:
            log.update(log.destination(writer), calendar=Calendar())
        return
    gaps = {}
    for node, gap in log.gaps(writer).items():
        is_a_table = node in log.facts.tables and node != writer.node
        if node not in log.job.nodes or not (is_a_table or log.has_progress(node)) or node in context.plan.restarted:
            continue
        # A kept table has all the rows at hand, and an empty table can't get any twice.
        if gap.is_wanted:
            gaps[node] = gap
        elif (is_a_table and is_empty) or log.answer_to(
            writer.node,
            missing_rows(node, gap, is_empty=is_empty, can_compare=bool(writer.table) and writer.kind == "append"),
        ) == "catch-up":
            gaps[node] = Gap(is_wanted=True)
    log.move_to_its_address(writer, gaps)
    if gaps and writer.table and not is_empty:
        log.update(log.destination(writer), has_rows=True)


def _ask_about_an_edited_source(context: RunContext, writer: Writer) -> None:
    """A batch is what its source made of the rows, so an edit there can't mend it after a rollback. Raises NeedsChoice."""
    log = context.log
    table = log.facts.tables.get(writer.node)
    if table is None or writer.node in log.flags.reset:
        return
    undone = {id for version in table.versions for id in version.taken}
    batches = [each for each in log.pending(writer) if each.id in undone and each.rows and _is_outdated(context, each)]
    if batches:
        rebuild = log.commands.run("-s", f"{writer.node}+", "--reset")
        log.answer_to(writer.node, rows_of_an_edited_source(batches, rebuild))


def _is_outdated(context: RunContext, batch: Batch) -> bool:
    source = context.plan.job.nodes.get(batch.source)
    read = context.store.history.execution(batch.run, batch.source)
    if source is None or read is None or not source.is_incremental:
        return False
    return bool(changes_since(read, source, context.plan.environment, context.store) & {"code", "parameters"})


def _bring_back_missed_deletes(context: RunContext, writer: Writer) -> None:
    """A batch without rows isn't kept pending, but its keys may lack some of the destination's."""
    log = context.log
    destination = log.destination(writer)
    for source in (each for each in writer.sources if node_of(each) not in context.plan.tasks):
        last = log.last_batch(source)
        if (
            last
            and not last.rows
            and destination.id in last.destinations
            and not log.facts.has_landed(destination.id, last.id)
        ):
            log.make_pending(destination, [last])


def _warn_of_a_whole_table(context: RunContext, writer: Writer) -> None:
    job = context.plan.job
    new_rows = writer.kind == "request" and not writer.code and whole_table_sent_by(job, job.nodes[writer.node])
    if new_rows:
        context.warnings.setdefault(writer.node, []).append(
            f"Every run sends the whole kept table. To send only what a run added or changed, read {new_rows}."
        )
