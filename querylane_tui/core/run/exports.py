"""A job's exports taken together: which are written as one, in what order, and which would destroy data."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.resources import (
    DatabaseTable,
    Destination,
    RemoteFiles,
    RemoteFolder,
    Resource,
    SourceFiles,
    canonical,
)
from querylane_tui.core.problems import Problem
from querylane_tui.core.project.arguments import resolve_arguments
from querylane_tui.core.project.job import Job
from querylane_tui.core.project.project import Environment


@dataclass
class Exports:
    groups: list[list[str]] = field(default_factory=list)
    """In order. Those of a group share a database connection or a workbook, and take effect together."""
    workbooks: list[set[str]] = field(default_factory=list)
    problems: list[tuple[str, Problem]] = field(default_factory=list)
    """Each with the name of its export."""


def plan_exports(job: Job, environment: Environment) -> Exports:
    names = [name for name, node in job.nodes.items() if node.is_export]
    outside = [node for node in job.nodes.values() if names and node.script.kind != "transform" and not node.problems]
    resources = {node.name: resolve_arguments(node, environment).resources for node in outside}
    sharing: dict[str, list[str]] = {}
    for name in names:
        for target in resources.get(name, {}).values():
            connection = target.connection if isinstance(target, DatabaseTable) else target
            if isinstance(connection, Connection) and connection.is_database:
                sharing.setdefault(f"connection {connection.name}", []).append(name)
            elif isinstance(target, Destination) and target.settings.sheet:
                sharing.setdefault(os.path.realpath(target.path), []).append(name)
    exports = Exports(
        workbooks=[set(sharers) for key, sharers in sharing.items() if os.path.isabs(key)],
        problems=[*_clashes(job, resources), *_emptied_tables(job, resources)],
    )
    group_of: dict[str, tuple[str, ...]] = {name: (name,) for name in names}
    for sharers in sharing.values():
        joined = tuple(name for name in names if any(name in group_of[each] for each in sharers))
        group_of |= dict.fromkeys(joined, joined)
    waits = {
        group: {group_of[other] for name in group for other in job.nodes[name].after} - {group}
        for group in group_of.values()
    }
    try:
        TopologicalSorter(waits).prepare()
    except CycleError as cycle:
        group = max(cycle.args[1], key=len)
        complaint = f"{' and '.join(group)} are written together, so no other export can come between them."
        exports.problems += [
            (name, job.nodes[group[-1]].place("after").problem(complaint)) for name in group if group[1:]
        ]
    while waits:  # even with a cycle, since a partial run may leave it out
        group = next((group for group, others in waits.items() if not others & waits.keys()), next(iter(waits)))
        exports.groups.append(list(group))
        del waits[group]
    return exports


def _emptied_tables(job: Job, resources: Mapping[str, Mapping[str, Resource]]) -> Iterator[tuple[str, Problem]]:
    """A `replace` that gets only new rows drops all the others, and on a quiet night leaves none."""
    for name, own in resources.items():
        for param, target in own.items():
            if not isinstance(target, DatabaseTable) or target.settings.mode != "replace" or target.settings.only_new:
                continue
            sources = job.sources_of(name)
            roots = [each for each in job.feeders([name]) if not job.nodes[each].inputs]
            # With the table's own rows among its inputs, the job may well keep the earlier ones.
            reads_it = any(
                isinstance(each, Connection | DatabaseTable) and getattr(each, "connection", each) is target.connection
                for root in roots
                if not job.nodes[root].is_incremental
                for each in resources.get(root, {}).values()
            )
            if sources and not reads_it:
                complaint = (
                    f"{sources[0]} reads only new rows, so this replace would drop all earlier ones."
                    ' Use mode = "upsert" or "append". If the table is to hold just the latest, set only_new = true.'
                )
                yield name, job.nodes[name].place("params", param).problem(complaint)


def _clashes(job: Job, resources: Mapping[str, Mapping[str, Resource]]) -> Iterator[tuple[str, Problem]]:
    writers: dict[str, list[tuple[str, str | None]]] = {}
    for name, own in resources.items():
        for param, target in own.items():
            if not isinstance(target, Destination | RemoteFolder):
                continue
            path, place, sheet = (
                os.path.realpath(target.path) if isinstance(target, Destination) else canonical(target.url),
                job.nodes[name].place("params", param),
                target.settings.sheet,
            )
            for other, other_sheet in writers.setdefault(path, []):
                if not (sheet and other_sheet) or sheet.lower() == other_sheet.lower():
                    advice = " For one workbook, give each its own `sheet`." if path.lower().endswith(".xlsx") else ""
                    yield (
                        name,
                        place.problem(
                            f"{other} writes {target.settings.path} too, and only one would be left.{advice}"
                        ),
                    )
                    break
            writers[path].append((name, sheet))
            for above in sorted(job.ancestors([name]) & resources.keys()):
                if any(
                    isinstance(source, SourceFiles | RemoteFiles) and source.includes(path)
                    for source in resources[above].values()
                ):
                    yield (
                        name,
                        place.problem(
                            f"This would overwrite {target.settings.path}, which {above} reads. Write to another file."
                        ),
                    )
