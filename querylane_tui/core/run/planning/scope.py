"""Pure rules for which nodes a run covers."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from msgspec import Struct

from querylane_tui.core.problems import BadRequest, unknown
from querylane_tui.core.project.job import Job
from querylane_tui.core.run.planning.staleness import NodeState
from querylane_tui.core.run.request import RunRequest


def selected_nodes(job: Job, select: tuple[str, ...]) -> set[str]:
    """Returns the nodes that a selection names. Raises BadRequest."""
    if not select:
        return set(job.nodes)
    selected = set()
    for word in select:
        names = _named_by(word.strip("+"), job)
        selected.update(names)
        if word.startswith("+"):
            selected |= job.ancestors(names)
        if word.endswith("+"):
            selected |= job.descendants(names)
    return selected


def _named_by(word: str, job: Job) -> list[str]:
    """Takes a node's name, a pattern, `tag:NAME`, or a subfolder with its slash. Raises BadRequest if none fits."""
    nodes = job.nodes.values()
    if word.startswith("tag:"):
        tag = word.removeprefix("tag:")
        names = [node.name for node in nodes if tag in (node.settings.tags or ())]
        complaint = unknown("tag", tag, sorted({each for node in nodes for each in node.settings.tags or ()}))
    elif word.endswith("/"):
        names = [node.name for node in nodes if f"{node.folder}/".startswith(word)]
        complaint = unknown("folder", word, sorted({f"{node.folder}/" for node in nodes if node.folder}))
    elif any(sign in word for sign in "*?["):
        names = [node.name for node in nodes if fnmatchcase(node.name, word)]
        complaint = f"No node of {job.name} matches '{word}'."
    elif word not in job.nodes and any(f"{node.folder}/".startswith(f"{word}/") for node in nodes):
        raise BadRequest(f"Unknown node '{word}'. For the subfolder, write {word}/.")
    else:
        return [job.node(word).name]
    if not names:
        raise BadRequest(complaint)
    return names


class Scope(Struct, frozen=True):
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
    kept = {name for name, node in job.nodes.items() if node.keep}
    while True:
        outdated = invalid | job.descendants(scope)
        joining = job.ancestors(scope) & outdated
        takers = kept & scope
        if not request.debug:
            takers |= {name for name in scope if job.nodes[name].is_export}
        feeders = job.partial_feeders(takers)
        joining |= (feeders - kept) & to_read_again
        # A workbook is written whole.
        joining |= {name for sheets in workbooks if sheets & scope for name in sheets}
        if not request.debug:
            gates = _gates_beside_exports(job, scope) & outdated
            only_checked |= {name for name in gates if job.nodes[name].is_export}
            joining |= gates - only_checked
        joining |= {parent for name in only_checked for parent in job.nodes[name].read_nodes} & outdated
        if joining <= scope:
            break
        scope |= joining
    return Scope([name for name in job.nodes if name in scope or name in only_checked], only_checked - scope)


def _gates_beside_exports(job: Job, scope: set[str]) -> set[str]:
    """Returns the nodes that judge the same rows as these exports and kept tables take, and could stop them."""
    sources = job.ancestors(name for name in scope if job.nodes[name].is_export)
    gates = job.descendants(sources)
    # A kept table takes its rows before any export is checked, and before the nodes below kept tables run.
    kept = {name for name, node in job.nodes.items() if node.keep}
    beside_tables = job.descendants(job.partial_feeders(kept & scope) - kept) - kept - job.descendants(kept)
    gates |= {name for name in beside_tables if not job.nodes[name].is_export}
    # Nor does it keep rows that a gate below it refuses.
    gates |= job.descendants(kept & scope)
    return {name for name in gates if job.nodes[name].can_stop}
