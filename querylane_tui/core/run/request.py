"""What a user or a schedule asks to have run."""

import datetime

from msgspec import Struct

from querylane_tui.store.records import Trigger


class RunRequest(Struct, frozen=True, kw_only=True):
    job: str
    environment: str | None = None
    select: tuple[str, ...] = ()
    """The selected nodes: `node`, `+node` with its ancestors, or `node+` with its descendants.

    With none, the whole job runs.
    """
    stale_only: bool = False
    debug: bool = False
    stepping: bool = False
    variables: dict[str, str] = {}
    trigger: Trigger = "manual"
    date: datetime.date | None = None
    reset: bool = False
    accept: bool = False
    again: bool = False
    requeue: bool = False
    timeout: float | None = None
