"""Reads every kept table of a snapshot, so that a backup with a damaged one never replaces a good backup."""

import sqlite3
from contextlib import closing

from querylane_tui.core.engines.base import StoredTable
from querylane_tui.core.engines.registry import LOCAL_ENGINE
from querylane_tui.core.problems import NodeError
from querylane_tui.core.project.project import Project
from querylane_tui.core.project.results import Results
from querylane_tui.store.backup import HISTORY, Snapshot
from querylane_tui.store.records import Basis, from_json
from querylane_tui.store.retention import KEPT_MARK

_PUBLISHED = (
    "SELECT p.environment, p.job, p.node, result, basis FROM publications p"
    " JOIN executions e ON (e.run, e.node) = (p.published_run, p.node) WHERE instr(result, ?)"
)


def verify_kept_tables(project: Project, snapshot: Snapshot) -> list[str]:
    """Returns the tables that it couldn't read, because their rows aren't on this machine. Raises NodeError."""
    with closing(sqlite3.connect(snapshot.folder / HISTORY)) as db:
        published = db.execute(_PUBLISHED, [KEPT_MARK]).fetchall()
    results = Results(snapshot.folder / "results", project)
    elsewhere = []
    for environment, job, node, result, basis in published:
        name = f"{job}/{node} in {environment}"
        version = from_json(basis, Basis).version
        if not result.endswith(LOCAL_ENGINE.suffix):
            elsewhere.append(name)
        elif version:
            try:
                with closing(results.browse(StoredTable(result, version.output, version))) as table:
                    table.shown().digest()
            except NodeError as error:
                raise NodeError(f"No backup was made, because {name} can't be read. {error}") from error
    return elsewhere
