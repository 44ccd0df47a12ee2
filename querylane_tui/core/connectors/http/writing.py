"""`COPY … TO {{ request }}`: rows as JSON requests, which are frozen in a file and then sent from it."""

import threading
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from querylane_tui.core.connectors.http.client import Client, MayHaveLanded
from querylane_tui.core.connectors.resources import Request
from querylane_tui.core.connectors.tickets import Ticket
from querylane_tui.core.engines.duck.cursor import Cursor
from querylane_tui.core.engines.duck.values import row_json_sql
from querylane_tui.core.problems import Cancelled, NodeError
from querylane_tui.core.wording import counted
from querylane_tui.store.files import sync


def send_rows(cursor: Cursor, table: str, total: int, request: Request, ticket: Ticket, notes: list[str]) -> None:
    outbox = ticket.freeze()
    select = f'SELECT {row_json_sql(cursor.describe(f"FROM {table}"))} FROM {table} AS "#"'
    _freeze((text for batch in cursor.stream(select) for (text,) in batch), request, outbox)
    cursor.check_cancelled()
    send_frozen(outbox, total, request, ticket, cursor.cancelled, notes)


def send_frozen(
    outbox: Path,
    total: int,
    request: Request,
    ticket: Ticket,
    cancelled: threading.Event,
    notes: list[str],
    resume_at: int | None = None,
) -> None:
    """What was sent can't be taken back, so a failure says how much that was."""
    sent = in_flight = 0
    with Client(request, cancelled, writes=True) as client:
        if resume_at is None:
            ticket.begin()
        try:
            for number, (in_flight, body) in enumerate(_thaw(outbox)):
                if number >= (resume_at or 0):
                    client.idempotency_key = f"{ticket.token}-{number + 1}"
                    client.refuse_reported_error(client.send(client.first, body).document)
                    ticket.accepted(number + 1)
                sent += in_flight
        except NodeError as error:
            may_have_landed = isinstance(error, MayHaveLanded)
            if not sent and not may_have_landed and resume_at is None:
                ticket.refused()
            unsure = f", and {in_flight:,} more may have arrived" if may_have_landed else ""
            raise NodeError(f"{error} Sent {sent:,} of {counted(total, 'row')}{unsure}.") from error
        except Cancelled:
            notes.append(
                f"Cancelled after sending {sent:,} of {counted(total, 'row')}; one more request may have arrived."
            )
            raise
        ticket.landed()
        notes.append(
            f"Sent {counted(sent, 'row')} by {client.title}." if sent else "There were no rows, so nothing was sent."
        )


def _freeze(rows: Iterator[str], request: Request, outbox: Path) -> None:
    """Each request is a line with its number of rows and of bytes, and then its body."""
    settings = request.settings
    with outbox.open("wb") as file:
        while batch := list(islice(rows, 1 if settings.each else settings.batch)):
            body = (batch[0] if settings.each else f"[{','.join(batch)}]").encode()
            file.write(b"%d %d\n%b" % (len(batch), len(body), body))
    sync(outbox)
    sync(outbox.parent)


def _thaw(outbox: Path) -> Iterator[tuple[int, bytes]]:
    with outbox.open("rb") as file:
        while line := file.readline():
            rows, size = map(int, line.split())
            yield rows, file.read(size)
