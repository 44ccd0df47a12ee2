"""What a user or a schedule asks to have run."""

import datetime

from msgspec import Struct

from querylane_tui.store.records import Trigger

MOST_DAYS = 20_000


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
    first_attempt: int | None = None
    """For a firing that is tried again, the id of its first run."""
    date: datetime.date | None = None
    last_date: datetime.date | None = None
    """For a backfill, its last day. `date` is its first."""
    backfill_until: datetime.date | None = None
    """For one day of a backfill, that backfill's last."""
    reset: bool = False
    accept: bool = False
    again: bool = False
    requeue: bool = False
    fresh: bool = False
    lender: str | None = None
    """The environment that lends the rows of its sources and kept tables."""
    timeout: float | None = None
    memory_limit: int | None = None
    """The run's share of a memory budget, in bytes."""
    is_one_of_many: bool = False
    """Whether other jobs run with the same variables, so that this one needn't use them all."""

    @property
    def names_its_date(self) -> bool:
        return self.date is not None and self.trigger != "schedule"


def parse_days(text: str) -> tuple[datetime.date, datetime.date | None]:
    """Reads a day, or FIRST..LAST for a backfill. Raises ValueError."""
    try:
        days = [datetime.datetime.strptime(part.strip(), "%Y-%m-%d").date() for part in text.split("..", 1)]
    except ValueError:
        raise ValueError("Expected a date like 2026-12-31, or a stretch like 2026-12-01..2026-12-31.") from None
    if not all(1000 <= day.year < 9999 for day in days):
        raise ValueError("Expected a year from 1000 to 9998.")
    if len(days) == 1:
        return days[0], None
    first, last = days
    if last < first:
        raise ValueError("The last day is before the first.")
    if (last - first).days >= MOST_DAYS:
        raise ValueError(f"A backfill has at most {MOST_DAYS:,} days.")
    return first, last
