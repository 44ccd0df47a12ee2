"""The last listing of each pattern on a server, for those who mustn't wait for one, as the app mustn't."""

import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from querylane_tui.core.connectors.filesystems.base import FileStatus
from querylane_tui.core.problems import NodeError

Listing = dict[str, FileStatus]
RENEW_AFTER = timedelta(minutes=1)
_listings: dict[str, tuple[datetime, Listing]] = {}
_asked_at: dict[str, datetime] = {}


def listed_since(address: str, moment: datetime) -> Listing | None:
    """An older listing may lack files that a later run has seen."""
    at, listing = _listings.get(address, (moment, None))
    return listing if at >= moment else None


def watch(address: str, scan: Callable[[], Listing]) -> Listing:
    """Returns the last listing at once, and has it renewed beside the caller if it is old."""
    now = datetime.now(UTC)

    def renew() -> None:
        with suppress(NodeError, OSError):  # a run will say what is wrong
            _listings[address] = now, scan()

    if address not in _asked_at or now - _asked_at[address] > RENEW_AFTER:
        _asked_at[address] = now
        threading.Thread(target=renew, daemon=True).start()
    return _listings.get(address, (now, {}))[1]
