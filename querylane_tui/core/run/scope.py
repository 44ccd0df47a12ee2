"""Pure rules for which nodes a run covers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from querylane_tui.core.project.job import Job
from querylane_tui.core.run.request import RunRequest
from querylane_tui.core.run.staleness import NodeState


def selected_nodes(job: Job, select: tuple[str, ...]) -> set[str]:
    """Returns the nodes that a selection names. Raises BadRequest."""
    if not select:
        return set(job.nodes)
    selected = set()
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
    """The nodes, in run order."""
    only_checked: set[str]
    """The exports among them that join only for their gates, and write nothing."""


def scope_of(
    job: Job, request: RunRequest, states: Mapping[str, NodeState], workbooks: Sequence[set[str]], untaken: set[str]
) -> Scope:
    """Returns the selection, with every node and gate on its way that isn't valid or wouldn't stay so. Raises BadRequest.

    `untaken` are the incremental nodes whose published rows are no batch, and so must be read again to be written.
    """
    invalid = {name for name, state in states.items() if state.state != "valid"}
    scope = selected_nodes(job, request.select)
    if request.stale_only and not request.reset:
        scope &= invalid
    incremental = {name for name, node in job.nodes.items() if node.is_incremental}
    to_read_again = incremental if request.reset else incremental & untaken
    only_checked: set[str] = set()
    while True:
        outdated = invalid | job.descendants(scope)
        joining = job.ancestors(scope) & outdated
        # A workbook is written whole.
        joining |= {name for sheets in workbooks if sheets & scope for name in sheets}
        if not request.debug:
            exports = [name for name in scope if job.nodes[name].is_export]
            joining |= job.feeders(exports) & to_read_again
            gates = _gates_beside_exports(job, scope) & outdated
            only_checked |= {name for name in gates if job.nodes[name].is_export}
            joining |= gates - only_checked
        joining |= {parent for name in only_checked for parent in job.nodes[name].read_nodes} & outdated
        if joining <= scope:
            break
        scope |= joining
    return Scope([name for name in job.nodes if name in scope or name in only_checked], only_checked - scope)


def _gates_beside_exports(job: Job, scope: set[str]) -> set[str]:
    """Returns the nodes that judge the same rows as these exports write, and that could stop them in a whole run."""
    sources = job.ancestors(name for name in scope if job.nodes[name].is_export)
    return {name for name in job.descendants(sources) if job.nodes[name].can_stop}
