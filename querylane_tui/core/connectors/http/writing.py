"""`COPY … TO {{ request }}`: rows as JSON requests, which are frozen in a file and then sent from it."""

import threading
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from querylane_tui.core.connectors.http.client import Client, MayHaveLanded
from querylane_tui.core.connectors.journal import Journal
from querylane_tui.core.connectors.resources import Request
from querylane_tui.core.local.cursor import Cursor
from querylane_tui.core.local.values import row_json_sql
from querylane_tui.core.problems import Cancelled, NodeError
from querylane_tui.core.wording import counted
from querylane_tui.store.files import sync


def send_rows(cursor: Cursor, table: str, total: int, request: Request, journal: Journal, notes: list[str]) -> None:
    outbox = journal.freeze()
    select = f'SELECT {row_json_sql(cursor.describe(f"FROM {table}"))} FROM {table} AS "#"'
    _write_outbox((text for batch in cursor.stream(select) for (text,) in batch), request, outbox)
    cursor.check_cancelled()
    send_frozen(outbox, total, request, journal, cursor.cancelled, notes)


def send_frozen(
    outbox: Path,
    total: int,
    request: Request,
    journal: Journal,
    cancelled: threading.Event,
    notes: list[str],
    resume_at: int | None = None,
) -> None:
    """Sends the saved requests. What was sent can't be taken back, so a failure says how much that was."""
    sent = 0
    in_flight = 0
    with Client(request, cancelled, writes=True) as client:
        if resume_at is None:
            journal.begin()
        try:
            for number, (in_flight, body) in enumerate(_read_outbox(outbox)):
                if number >= (resume_at or 0):
                    client.idempotency_key = f"{journal.token}-{number + 1}"
                    client.refuse_reported_error(client.send(client.first, body).document)
                    journal.accepted(number + 1)
                sent += in_flight
        except NodeError as error:
            may_have_landed = isinstance(error, MayHaveLanded)
            if not sent and not may_have_landed and resume_at is None:
                journal.refused()
            unsure = ""
            if may_have_landed:
                unsure = f", and {in_flight:,} more may have arrived"
            raise NodeError(f"{error} Sent {sent:,} of {counted(total, 'row')}{unsure}.") from error
        except Cancelled:
            notes.append(
                f"Cancelled after sending {sent:,} of {counted(total, 'row')}; one more request may have arrived."
            )
            raise
        journal.landed()
        if sent:
            notes.append(f"Sent {'the rest of ' if resume_at else ''}{counted(sent, 'row')} by {client.title}.")
        else:
            notes.append("There were no rows, so nothing was sent.")


def _write_outbox(rows: Iterator[str], request: Request, outbox: Path) -> None:
    """Saves the requests. Each is a line with its number of rows and of bytes, followed by its body."""
    settings = request.settings
    rows_a_request = 1 if settings.each else settings.batch
    with outbox.open("wb") as file:
        while batch := list(islice(rows, rows_a_request)):
            text = batch[0] if settings.each else f"[{','.join(batch)}]"
            body = text.encode()
            file.write(b"%d %d\n%b" % (len(batch), len(body), body))
    sync(outbox)
    sync(outbox.parent)


def _read_outbox(outbox: Path) -> Iterator[tuple[int, bytes]]:
    with outbox.open("rb") as file:
        while line := file.readline():
            rows, size = map(int, line.split())
            yield rows, file.read(size)
