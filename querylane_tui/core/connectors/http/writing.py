"""`COPY … TO {{ request }}`: rows as JSON, in batches or one at a time."""

from collections.abc import Iterator
from itertools import islice

from querylane_tui.core.connectors.http.client import Client, MayHaveLanded
from querylane_tui.core.connectors.resources import Request
from querylane_tui.core.engines.duck.cursor import Cursor
from querylane_tui.core.engines.duck.values import row_json_sql
from querylane_tui.core.problems import Cancelled, NodeError
from querylane_tui.core.wording import counted


def send_rows(cursor: Cursor, table: str, request: Request, notes: list[str]) -> None:
    """What was sent can't be taken back, so a failure says how much that was."""
    settings, sent = request.settings, 0
    (total,) = cursor.one(f"SELECT count(*) FROM {table}")
    select = f'SELECT {row_json_sql(cursor.describe(f"FROM {table}"))} FROM {table} AS "#"'
    rows: Iterator[str] = (text for batch in cursor.stream(select) for (text,) in batch)
    with Client(request, cursor.cancelled, writes=True) as client:
        try:
            while batch := list(islice(rows, 1 if settings.each else settings.batch)):
                cursor.check_cancelled()
                reply = client.send(client.first, (batch[0] if settings.each else f"[{','.join(batch)}]").encode())
                client.refuse_reported_error(reply.document)
                sent += len(batch)
        except NodeError as error:
            unsure = f", and {len(batch):,} more may have arrived" if isinstance(error, MayHaveLanded) else ""
            raise NodeError(f"{error} Sent {sent:,} of {counted(total, 'row')}{unsure}.") from error
        except Cancelled:
            notes.append(
                f"Cancelled after sending {sent:,} of {counted(total, 'row')}; one more request may have arrived."
            )
            raise
        notes.append(
            f"Sent {counted(sent, 'row')} by {client.title}." if sent else "There were no rows, so nothing was sent."
        )
