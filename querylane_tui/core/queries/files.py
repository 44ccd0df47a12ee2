"""The data files that a query outside a node may read: those in the project, and in its folder connections."""

import os
from collections.abc import Iterator
from pathlib import Path

from querylane_tui.core.connectors.filesystems.folder import LocalFolder
from querylane_tui.core.connectors.indirect import is_indirect
from querylane_tui.core.connectors.resource_settings import FileSettings
from querylane_tui.core.connectors.resources import SourceFiles
from querylane_tui.core.problems import NodeError, Place
from querylane_tui.core.project.loader import JobLoader
from querylane_tui.core.project.project import Environment, Project
from querylane_tui.store.state import STATE_FOLDER


def data_files(path: str, environment: Environment) -> SourceFiles:
    """`path` may be a glob. Raises NodeError."""
    root = environment.project.root
    files = SourceFiles(FileSettings(path=path, types={}), LocalFolder(root), lambda: Place("", 0))
    folders = (each.path("root") for each in environment.connections.values() if each.type.name == "folder")
    allowed = [_real(root, str(each)) for each in (root, *folders) if each]
    secrets = {_real(root, name) for name in _files_of_secrets(environment.project)}
    # The pattern counts too, so that the answer doesn't tell which files there are elsewhere.
    for name in (path, *files.listing):
        real = _real(root, name)
        if not any(map(real.is_relative_to, allowed)):
            raise NodeError(f"{name} is outside the project and its folder connections. A node can read it.")
        if STATE_FOLDER in real.parts or real in secrets:
            raise NodeError(f"{name} holds the project's state or a secret, which a query can't read.")
    if not files.listing:
        raise NodeError(files.missing())
    files.chosen.update(files.listing)
    return files


def _real(root: Path, name: str) -> Path:
    return Path(os.path.realpath(root / os.path.expanduser(name)))


def _files_of_secrets(project: Project) -> Iterator[str]:
    """Those of every environment count."""
    jobs = map(JobLoader(project.root).load, project.job_names())
    waiting: list[object] = [project.file.data, *(node.table for job in jobs for node in job.nodes.values())]
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict):
            yield from [value["file"]] if is_indirect(value) and "file" in value else ()
            waiting += value.values()
        elif isinstance(value, list):
            waiting += value
