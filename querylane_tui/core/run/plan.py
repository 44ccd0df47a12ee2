"""Which nodes a run covers."""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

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
    again: bool = False
    requeue: bool = False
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


@dataclass(frozen=True)
class Scope:
    nodes: list[str]
    """In run order."""
    only_checked: set[str]
    """The exports among them that join for their gates alone, and write nothing."""


def scope_of(
    job: Job, request: RunRequest, states: Mapping[str, NodeState], workbooks: Sequence[set[str]], untaken: set[str]
) -> Scope:
    """The selection, and every gate on the way that isn't valid or wouldn't stay so. Raises BadRequest.

    `untaken` are the incremental nodes whose published rows are no batch, and so must be read again to be written.
    """
    invalid = {name for name, state in states.items() if state.state != "valid"}
    scope = selected_nodes(job, request.select)
    if request.stale_only and not request.reset:
        scope &= invalid
    incremental = {name for name, node in job.nodes.items() if node.is_incremental}
    only_checked: set[str] = set()
    while True:
        joining = {name for sheets in workbooks if sheets & scope for name in sheets}  # a workbook is written whole
        outdated = invalid | job.descendants(scope)
        joining |= job.ancestors(scope) & outdated
        exports = [name for name in scope if job.nodes[name].is_export and not request.debug]
        joining |= job.feeders(exports) & (set(job.nodes) if request.reset else untaken) & incremental
        gates = set() if request.debug else _gates_beside_exports(job, scope) & outdated
        only_checked |= {name for name in gates if job.nodes[name].is_export}
        joining |= gates - only_checked
        joining |= {parent for name in only_checked for parent in job.nodes[name].read_nodes} & outdated
        if joining <= scope:
            break
        scope |= joining
    return Scope([name for name in job.nodes if name in scope or name in only_checked], only_checked - scope)


def _gates_beside_exports(job: Job, scope: set[str]) -> set[str]:
    """The nodes that judge the same rows as these exports write, and in a whole run could stop them."""
    sources = job.ancestors(name for name in scope if job.nodes[name].is_export)
    return {name for name in job.descendants(sources) if job.nodes[name].can_stop}
