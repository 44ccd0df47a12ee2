"""Finds out how a write ended that a run began and never recorded."""

from querylane_tui.core.books.bookkeeper import Bookkeeper
from querylane_tui.core.books.journal import BookJournal, RunFlags, as_final
from querylane_tui.core.books.sinks import Sink, Target, targets_of
from querylane_tui.core.connectors.resources import Destination, Request
from querylane_tui.core.engines.base import Engine
from querylane_tui.core.problems import NodeError
from querylane_tui.store.books import Attempt


def recover(bookkeeper: Bookkeeper, sink: Sink, engine: Engine, flags: RunFlags, notes: list[str]) -> None:
    """Settles the sink's open attempt, if it has one. Raises NodeError or Cancelled."""
    attempt = bookkeeper.account(sink).attempt
    if attempt is None:
        return
    journal = BookJournal(bookkeeper, sink, attempt, flags)
    targets = targets_of(bookkeeper.job.nodes[sink.export], bookkeeper.environment_of(attempt.date, attempt.variables))
    target = targets[sink.number] if targets else None
    if attempt.outbox and target and isinstance(target.resource, Request):
        _resume(bookkeeper, sink, attempt, target.resource, journal, engine, notes)
    elif attempt.draft and target and isinstance(target.resource, Destination):
        journal.look_at(target.resource.fingerprint())
    elif not attempt.rows or sink.kind in ("upsert", "whole", "groups"):
        # Making such a write once more changes nothing.
        journal.refused()
    elif attempt.in_ledger and target and _ledger_token(bookkeeper, sink, target, engine) == attempt.token:
        notes.append("The database has the write that an earlier run didn't get to record.")
        journal.landed()
    elif flags.again or (attempt.in_ledger and attempt.destination == sink.destination):
        journal.refused()
    else:
        raise _unknown_end(bookkeeper, sink, attempt, "its destination can't say whether they arrived")


def _resume(
    bookkeeper: Bookkeeper,
    sink: Sink,
    attempt: Attempt,
    request: Request,
    journal: BookJournal,
    engine: Engine,
    notes: list[str],
) -> None:
    from querylane_tui.core.connectors.http.writing import send_frozen

    outbox = bookkeeper.store.results / (attempt.outbox or "")
    if not outbox.exists():
        if not journal.flags.again:
            raise _unknown_end(bookkeeper, sink, attempt, f"the file of its requests, {outbox.name}, is gone")
        journal.refused()
        return
    notes.append(f"Resumed the rows of {attempt.date} at request {attempt.accepted + 1:,}.")
    attempt.digest = as_final(attempt.digest)  # the frozen rows are that date's, whatever the query gives now
    try:
        with engine.local_cursor() as cursor:
            send_frozen(outbox, attempt.rows, request, journal, cursor.cancelled, notes, resume_at=attempt.accepted)
    except NodeError as error:
        skip = bookkeeper.commands.state(f"skip {sink.export}")
        raise NodeError(f"{error} The next run resumes there. To give up the rest, {skip}.") from error


def _ledger_token(bookkeeper: Bookkeeper, sink: Sink, target: Target, engine: Engine) -> str | None:
    from querylane_tui.core.connectors.databases.writing import last_entry

    if target.connection is None:
        return None
    with engine.local_cursor() as cursor, engine.delivery() as delivery:
        driver = delivery.driver(target.connection, cursor.check_cancelled)
        entry = last_entry(driver, cursor, target.table, bookkeeper.account(sink).id)
    if not entry:
        return None
    return entry.token


def _unknown_end(bookkeeper: Bookkeeper, sink: Sink, attempt: Attempt, why: str) -> NodeError:
    commands = bookkeeper.commands
    return NodeError(
        f"A run ended while it wrote the rows of {attempt.date}, and {why}."
        f" If they are there, {commands.state(f'skip {sink.export}')}. If not, {commands.run('--again')}."
    )
