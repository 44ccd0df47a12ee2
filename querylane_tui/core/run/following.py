"""When a schedule with `after` is due."""

from collections.abc import Sequence
from datetime import datetime

from querylane_tui.store.history import History
from querylane_tui.store.records import Run

_MOST_RUNS_FOLLOWED = 1000


def runs_to_follow(history: History, job: str, leaders: Sequence[str], environment: str, since: datetime) -> list[Run]:
    """Returns the leaders' successful runs since then, the oldest first, once the last run of each is one of them."""
    for own in history.whole_runs(job, environment):
        # A run by hand has done what the firing would.
        if own.trigger == "manual":
            since = max(since, datetime.fromisoformat(own.started_at))

    def is_new(run: Run) -> bool:
        return run.status == "success" and end_of(run) > since

    if not all(any(map(is_new, history.whole_runs(leader, environment))) for leader in leaders):
        return []
    runs = (run for leader in leaders for run in history.whole_runs(leader, environment, _MOST_RUNS_FOLLOWED))
    return sorted(filter(is_new, runs), key=end_of)


def end_of(run: Run) -> datetime:
    return datetime.fromisoformat(run.finished_at or run.started_at)
