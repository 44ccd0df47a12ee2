"""Finds out how a write ended that a run began and never recorded."""

from querylane_tui.core.books.keeper import Keeper
from querylane_tui.core.books.outlets import Outlet, Target, targets_of
from querylane_tui.core.books.tickets import BookTicket, Consent, as_final
from querylane_tui.core.connectors.resources import Destination, Request
from querylane_tui.core.engines.base import Engine
from querylane_tui.core.problems import NodeError
from querylane_tui.store.books import Attempt


def recover(keeper: Keeper, outlet: Outlet, engine: Engine, consent: Consent, notes: list[str]) -> None:
    """Leaves the outlet without an open attempt. Raises NodeError or Cancelled."""
    attempt = keeper.account(outlet).attempt
    if attempt is None:
        return
    ticket = BookTicket(keeper, outlet, attempt, consent)
    targets = targets_of(keeper.job.nodes[outlet.export], keeper.environment_of(attempt.date, attempt.variables))
    target = targets[outlet.number] if targets else None
    if attempt.outbox and target and isinstance(target.resource, Request):
        _resume(keeper, outlet, attempt, target.resource, ticket, engine, notes)
    elif attempt.draft and target and isinstance(target.resource, Destination):
        ticket.look_at(target.resource.path)
    elif not attempt.rows or outlet.kind in ("upsert", "whole"):  # making it once more changes nothing
        ticket.refused()
    elif attempt.in_ledger and target and _ledger_token(keeper, outlet, target, engine) == attempt.token:
        notes.append("The database has the write that an earlier run didn't get to record.")
        ticket.landed()
    elif consent.again or (attempt.in_ledger and attempt.destination == outlet.destination):
        ticket.refused()
    else:
        raise _unknown_end(keeper, outlet, attempt, "its destination can't say whether they arrived")


def _resume(
    keeper: Keeper,
    outlet: Outlet,
    attempt: Attempt,
    request: Request,
    ticket: BookTicket,
    engine: Engine,
    notes: list[str],
) -> None:
    from querylane_tui.core.connectors.http.writing import send_frozen

    outbox = keeper.store.results / (attempt.outbox or "")
    if not outbox.exists():
        if not ticket.consent.again:
            raise _unknown_end(keeper, outlet, attempt, f"the file of its requests, {outbox.name}, is gone")
        ticket.refused()
        return
    notes.append(f"Resumed the rows of {attempt.date} at request {attempt.accepted + 1:,}.")
    attempt.digest = as_final(attempt.digest)  # the frozen rows are that date's, whatever the query gives now
    try:
        with engine.local_cursor() as cursor:
            send_frozen(outbox, attempt.rows, request, ticket, cursor.cancelled, notes, resume_at=attempt.accepted)
    except NodeError as error:
        skip = keeper.commands.state(f"skip {outlet.export}")
        raise NodeError(f"{error} The next run resumes there. To give up the rest, {skip}.") from error


def _ledger_token(keeper: Keeper, outlet: Outlet, target: Target, engine: Engine) -> str | None:
    from querylane_tui.core.connectors.databases.writing import last_entry

    if target.connection is None:
        return None
    with engine.local_cursor() as cursor, engine.delivery() as delivery:
        driver = delivery.driver(target.connection, cursor.check_cancelled)
        entry = last_entry(driver, cursor, target.table, keeper.account(outlet).id)
    return entry.token if entry else None


def _unknown_end(keeper: Keeper, outlet: Outlet, attempt: Attempt, why: str) -> NodeError:
    commands = keeper.commands
    return NodeError(
        f"A run ended while it wrote the rows of {attempt.date}, and {why}."
        f" If they are there, {commands.state(f'skip {outlet.export}')}. If not, {commands.run('--again')}."
    )
