"""Which nodes a run covers."""

import datetime
from collections.abc import Mapping, Sequence

from msgspec import Struct

from querylane_tui.core.project.job import Job
from querylane_tui.core.run.staleness import NodeState
from querylane_tui.store.records import Trigger


class RunRequest(Struct, frozen=True, kw_only=True):
    job: str
    environment: str | None = None
    select: tuple[str, ...] = ()
    """`node`, `+node` with its ancestors, `node+` with its descendants. None at all means the whole job."""
    stale_only: bool = False
    debug: bool = False
    stepping: bool = False
    variables: dict[str, str] = {}
    trigger: Trigger = "manual"
    date: datetime.date | None = None
    reset: bool = False
    accept: bool = False
    timeout: float | None = None


def selected_nodes(job: Job, select: tuple[str, ...]) -> set[str]:
    """Raises BadRequest."""
    selected = set() if select else set(job.nodes)
    for word in select:
        name = job.node(word.strip("+")).name
        selected.add(name)
        if word.startswith("+"):
            selected |= job.ancestors([name])
        if word.endswith("+"):
            selected |= job.descendants([name])
    return selected


def scope_of(
    job: Job, selected: set[str], states: Mapping[str, NodeState], workbooks: Sequence[set[str]], *, stale_only: bool
) -> list[str]:
    """The selection, and every ancestor that isn't valid or wouldn't stay so: no gate can be skipped."""
    invalid = {name for name, state in states.items() if state.state != "valid"}
    scope = selected & invalid if stale_only else set(selected)
    size = 0
    while size != (size := len(scope)):
        scope = scope.union(*(sheets for sheets in workbooks if sheets & scope))  # a workbook is written whole
        ancestors = job.ancestors(scope)
        scope |= ancestors & invalid
        scope |= ancestors & job.descendants(scope)
    return [name for name in job.nodes if name in scope]
