"""Which part of a project reads a file."""

import os
from pathlib import Path

from querylane_tui.core.connectors.resources import SourceFiles
from querylane_tui.core.project.arguments import resolve_arguments
from querylane_tui.core.project.loader import JobLoader
from querylane_tui.core.project.project import Project


def reader_of(project: Project, file: Path) -> str | None:
    """Returns a node or a connection that reads the file in some environment, if there is one."""
    address = os.path.realpath(file)
    loader = JobLoader(project.root)
    for environment in map(project.environment, project.overrides):
        for name, connection in environment.connections.items():
            path = connection.path("path")
            if path and os.path.realpath(path) == address:
                return f"the connection {name}"
        for job in map(loader.load, project.job_names()):
            for node in (each for each in job.nodes.values() if each.is_source and not each.problems):
                resources = resolve_arguments(node, environment).resources.values()
                if any(isinstance(each, SourceFiles) and each.includes(address) for each in resources):
                    return f"{job.name}/{node.name}"
    return None
