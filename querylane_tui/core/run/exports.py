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
    batches: list[list[str]] = field(default_factory=list)
    """In order. Those of a batch share a database connection or a workbook, and take effect together."""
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
        problems=list(_clashes(job, resources)),
    )
    batch_of: dict[str, tuple[str, ...]] = {name: (name,) for name in names}
    for sharers in sharing.values():
        joined = tuple(name for name in names if any(name in batch_of[each] for each in sharers))
        batch_of |= dict.fromkeys(joined, joined)
    waits = {
        batch: {batch_of[other] for name in batch for other in job.nodes[name].after} - {batch}
        for batch in batch_of.values()
    }
    try:
        TopologicalSorter(waits).prepare()
    except CycleError as cycle:
        batch = max(cycle.args[1], key=len)
        complaint = f"{' and '.join(batch)} are written together, so no other export can come between them."
        exports.problems += [
            (name, job.nodes[batch[-1]].place("after").problem(complaint)) for name in batch if batch[1:]
        ]
    while waits:  # even with a cycle, since a partial run may leave it out
        batch = next((batch for batch, others in waits.items() if not others & waits.keys()), next(iter(waits)))
        exports.batches.append(list(batch))
        del waits[batch]
    return exports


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
