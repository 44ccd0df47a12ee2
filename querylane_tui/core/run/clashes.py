"""Exports that would destroy what the job reads, or what another export wrote."""

import os
from collections.abc import Iterator

from querylane_tui.core.connectors.resources import Destination, SourceFiles
from querylane_tui.core.problems import Problem
from querylane_tui.core.project.arguments import resolve_arguments
from querylane_tui.core.project.job import Job
from querylane_tui.core.project.project import Environment


def clashes(job: Job, environment: Environment) -> Iterator[tuple[str, Problem]]:
    """Each with the name of its export."""
    outside = [node for node in job.nodes.values() if node.script.kind != "transform" and not node.problems]
    if not any(node.is_export for node in outside):
        return
    resources = {node.name: resolve_arguments(node, environment).resources for node in outside}
    writers: dict[str, list[tuple[str, str | None]]] = {}
    for name, own in resources.items():
        for param, target in own.items():
            if not isinstance(target, Destination):
                continue
            path, place, sheet = (
                os.path.realpath(target.path),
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
            for above in sorted(job.ancestors([name]) & resources.keys()) if os.path.exists(path) else ():
                sources = [each for each in resources[above].values() if isinstance(each, SourceFiles)]
                if any(os.path.realpath(file) == path for source in sources for file in source.find()):
                    yield (
                        name,
                        place.problem(
                            f"This would overwrite {target.settings.path}, which {above} reads. Write to another file."
                        ),
                    )
