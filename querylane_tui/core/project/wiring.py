"""Connects inputs to outputs, and puts a job's nodes in run order."""

import heapq
from collections.abc import Sequence

from querylane_tui.core.gates.checks import References
from querylane_tui.core.problems import Place, unknown
from querylane_tui.core.project.job import Job, Node, Source
from querylane_tui.core.project.linking import note_what_is_read, why_not_readable
from querylane_tui.core.project.replacing import why_not_in_this_mode

_Sources = tuple[dict[str, Source], dict[str, Source]]
"""Where to enter a source of the node's own job, and one of another."""


def wire(job: Job, job_names: Sequence[str]) -> None:
    """The jobs upstream must have been wired."""
    broken = {name for name, node in job.nodes.items() if node.problems}
    for node in job.nodes.values():
        for name, line in node.script.inputs.items():
            wired = node.settings.inputs.get(name)
            complaint = _connect(job, node, (node.inputs, node.foreign_inputs), name, wired or name, job_names, broken)
            if complaint and node.name not in broken:
                if not wired and name not in job.nodes:
                    complaint += f' Wire the input in job.toml: inputs = {{ {name} = "node" }}.'
                if wired or node.settings.template:
                    place = node.place("inputs", name)
                else:
                    place = node.place_in_code(line)
                node.problems.append(place.problem(complaint))
        if node.name not in broken:
            _order(job, node, broken)
            for index, check in _references(node):
                complaint = _connect(
                    job, node, (node.referred, node.foreign_referred), check.to, check.to, job_names, broken
                )
                if complaint:
                    node.problems.append(node.place("checks", index, "to").problem(complaint))
    _sort(job)
    note_what_is_read(job)
    for node in job.nodes.values():
        for index, check in _references(node):
            source = node.referred.get(check.to)
            if source:
                _refuse_a_part(job, node, source, node.place("checks", index, "to"))
        if node.keep and (complaint := why_not_in_this_mode(job, node.name, node.keep)):
            node.problems.append(node.place("keep").problem(complaint))


def _refuse_a_part(job: Job, node: Node, referred: Source, place: Place) -> None:
    """Refuses a reference to a node that has only new rows, since older keys would look unknown.

    Two tables of one delivery may refer to each other, unless one of them is kept, and so has older rows too.
    """
    other = job.nodes[referred.node]
    if referred.output in other.whole_outputs:
        return
    apart = {other.name}
    if not other.keep:
        apart |= job.partial_feeders([other.name])
    if not node.keep:
        apart -= {node.name} | job.partial_feeders([node.name])
    partial = sorted(name for name in apart if job.nodes[name].is_incremental or job.nodes[name].keep)
    if partial:
        advice = "Refer to a node that has all of them, such as one that keeps them."
        source = job.nodes[partial[0]]
        what = f"{source.new_rows} has" if source.keep else f"{source.name} reads"
        node.problems.append(place.problem(f"{what} only what is new, so older keys aren't there. {advice}"))


def _references(node: Node) -> list[tuple[int, References]]:
    return [(index, check) for index, check in enumerate(node.checks) if isinstance(check, References)]


def _connect(
    job: Job, node: Node, sources: _Sources, name: str, reference: str, job_names: Sequence[str], broken: set[str]
) -> str | None:
    own, foreign = sources
    owner, slash, rest = reference.removeprefix(f"{job.name}/").partition("/")
    if not slash:
        parent_name, _, output = owner.partition(".")
        parent = job.nodes.get(parent_name)
        if parent is None:
            complaint = unknown("node", parent_name, (other for other in job.nodes if other != node.name))
            if output and parent_name in job_names:
                complaint += f" A node of another job is written {parent_name}/{output}."
            return complaint
        own[name] = Source(parent_name, output or next(iter(parent.script.outputs), ""))
        return _why_no_output(parent, parent_name, output, is_broken=parent_name in broken)
    if owner not in job_names:
        return unknown("job", owner, (other for other in job_names if other != job.name))
    other = job.upstream.get(owner)
    if other is None:  # it closes a cycle, which has been reported
        return None
    parent_name, _, output = rest.partition(".")
    parent = other.nodes.get(parent_name)
    if parent is None and other.problems:
        return f"The job {owner} has a problem at {other.problems[0].file}:{other.problems[0].line}."
    if parent is None:
        return unknown(f"node of {owner}", parent_name, other.nodes)
    label = f"{owner}/{parent_name}"
    foreign[name] = Source(label, output or next(iter(parent.script.outputs), ""))
    is_broken = bool(parent.problems or other.problems)
    return why_not_readable(job, other) or _why_no_output(parent, label, output, is_broken=is_broken)


def _why_no_output(parent: Node, label: str, output: str, *, is_broken: bool) -> str | None:
    outputs = parent.script.outputs
    if parent.is_export:
        return f"'{label}' is an export, which has no output to read."
    if is_broken:
        return None
    known = [*outputs, *parent.added_outputs]
    if output and output not in known:
        return unknown("output", output, known)
    if not output and len(outputs) > 1:
        return f"'{label}' has several outputs. Name one: {', '.join(f'{label}.{each}' for each in outputs)}."
    return None


def _order(job: Job, node: Node, broken: set[str]) -> None:
    if not node.settings.after:
        return
    exports = [name for name, other in job.nodes.items() if other.is_export or name in broken]
    for name in node.settings.after:
        if node.is_export and name in exports:
            node.after.append(name)
        else:
            if node.is_export:
                complaint = unknown("export", name, exports)
            else:
                complaint = "Only an export takes 'after'; other nodes follow their inputs."
            node.problems.append(node.place("after").problem(complaint))


def _sort(job: Job) -> None:
    """Orders the nodes: parents first, exports last, and otherwise as they are written."""
    rank = {name: (node.is_export, position, name) for position, (name, node) in enumerate(job.nodes.items())}
    waiting = {name: set(parents) for name, parents in job.parents.items()}
    ready = sorted(rank[name] for name, parents in waiting.items() if not parents)
    order = []
    while ready:
        name = heapq.heappop(ready)[-1]
        order.append(name)
        del waiting[name]
        for child in job.children[name]:
            waiting[child].remove(name)
            if not waiting[child]:
                heapq.heappush(ready, rank[child])
    _report_cycles(job, waiting)
    job.nodes = {name: job.nodes[name] for name in [*order, *waiting]}


def _report_cycles(job: Job, stuck: dict[str, set[str]]) -> None:
    """Reports each cycle. Every stuck node has a stuck parent, so following parents always ends in one."""
    seen: set[str] = set()
    for name in stuck:
        trail = []
        while name not in seen:
            seen.add(name)
            trail.append(name)
            name = min(stuck[name])
        if name in trail:
            cycle = trail[trail.index(name) :]
            links = [_link(job.nodes[each], parent) for each, parent in zip(cycle, [*cycle[1:], name], strict=True)]
            chain = "".join(f"{each} {verb} " for each, (verb, _) in zip(cycle, links, strict=True))
            place = next((place for verb, place in links if verb == "refers to"), links[0][1])
            problem = place.problem(f"These nodes form a cycle: {chain}{name}.")
            for member in cycle:
                job.nodes[member].problems.append(problem)


def _link(node: Node, parent: str) -> tuple[str, Place]:
    """Returns how a node depends on its parent, and where that is written."""
    for key, source in node.inputs.items():
        if source.node != parent:
            continue
        if key in node.settings.inputs:
            return "reads", node.place("inputs", key)
        return "reads", node.place_in_code(node.script.inputs[key])
    for index, check in _references(node):
        if check.to.partition(".")[0] == parent:
            return "refers to", node.place("checks", index, "to")
    return "waits for", node.place("after")
