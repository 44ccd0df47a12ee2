"""Finds out how a write ended that a run began and never recorded, where no ledger has said."""

from querylane_tui.core.connectors.resources import Destination, Request
from querylane_tui.core.delivery import choices
from querylane_tui.core.delivery.choices import Question
from querylane_tui.core.delivery.journal import WriteJournal
from querylane_tui.core.delivery.model import Writer
from querylane_tui.core.delivery.writers import targets_of
from querylane_tui.core.problems import NodeError
from querylane_tui.core.run.execution.context import RunContext
from querylane_tui.store.deliveries import Begun


def recover(context: RunContext, writer: Writer, begun: Begun, notes: list[str]) -> None:
    """Raises NodeError, OSError or Cancelled."""
    log = context.log
    journal = WriteJournal.resuming(log, writer, begun)
    targets = targets_of(log.job.nodes[writer.node], log.environment_of(begun.date, begun.variables))
    resource = targets[writer.number].resource if targets else None
    if isinstance(resource, Request) and begun.outbox and (context.store.results / begun.outbox).exists():
        _resume(context, writer, journal, resource, notes)
    elif isinstance(resource, Destination) and begun.draft:
        journal.look_at(resource.fingerprint())
    elif not begun.rows or writer.can_be_repeated:
        journal.refused()
    elif log.answer_to(writer.node, question_about(begun)) == "skip":
        _count_as_made(context, writer, begun)
    else:
        journal.refused()


def question_about(begun: Begun) -> Question:
    why = "the file of its requests is gone" if begun.outbox else "its destination can't say what arrived"
    return choices.unfinished_write(begun.token, begun.date, begun.rows, why)


def _count_as_made(context: RunContext, writer: Writer, begun: Begun) -> None:
    context.log.count_as_made(context.log.destination(writer), begun)
    context.log.save()


def _resume(context: RunContext, writer: Writer, journal: WriteJournal, request: Request, notes: list[str]) -> None:
    from querylane_tui.core.connectors.http.writing import send_frozen

    log = context.log
    begun = journal.begun
    if log.answers(writer.node).to(choices.unsent_requests(begun, "")) == "skip":
        _count_as_made(context, writer, begun)
        return
    is_from_a_backup = log.destination(writer).doubted_since is not None
    if is_from_a_backup and log.answer_to(writer.node, choices.requests_of_a_backup(begun)) == "skip":
        _count_as_made(context, writer, begun)
        return
    is_taken_back = any(log.facts.batches[id].rollback == "undone" for id in begun.batches if id in log.facts.batches)
    if is_taken_back and log.answer_to(writer.node, choices.requests_of_a_rollback(begun)) == "skip":
        _count_as_made(context, writer, begun)
        return
    notes.append(f"Resumed the rows of {begun.date} at request {begun.accepted + 1:,}.")
    outbox = context.store.results / (begun.outbox or "")
    try:
        with context.engine.local_cursor() as cursor:
            send_frozen(outbox, begun.rows, request, journal, cursor.cancelled, notes, resume_at=begun.accepted)
    except NodeError as error:
        raise log.stop(writer.node, choices.unsent_requests(journal.begun, str(error))) from error
