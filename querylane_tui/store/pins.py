"""The results that other jobs are reading, or will compare with, and that retention therefore spares."""

import sqlite3
from collections.abc import Mapping

from querylane_tui.store.database import Database
from querylane_tui.store.deliveries import A_VERSION
from querylane_tui.store.records import Basis, Execution, from_json


def pin(database: Database, environment: str, reader: str, executions: Mapping[str, Execution]) -> bool:
    """Makes these executions, by `job/node`, the ones that a job holds. Returns False if one has just been released.

    The pins of a killed run stay until the job's next, which may have to finish what it began.
    """
    with database.writing() as db:
        _unpin(db, environment, reader)
        for name, execution in executions.items():
            key = execution.run, name.partition("/")[2]
            row = db.execute("SELECT result, basis FROM executions WHERE run = ? AND node = ?", key).fetchone()
            if not row or row["result"] != execution.result:
                return False
            if from_json(row["basis"], Basis).version != execution.basis.version:
                return False
            db.execute("INSERT INTO pins VALUES (?, ?, ?, ?)", (environment, reader, *key))
    return True


def unpin(database: Database, environment: str, reader: str) -> None:
    with database.writing() as db:
        _unpin(db, environment, reader)


def pinned(db: sqlite3.Connection, environment: str) -> set[tuple[int, str]]:
    """Returns the run and the node of each execution that some job holds."""
    found = db.execute(
        "SELECT run, node FROM pins WHERE environment = :environment UNION"
        " SELECT CAST(text AS INTEGER), substr(field, instr(field, '/') + 1) FROM watermarks"
        " WHERE environment = :environment AND kind = :kind",
        {"environment": environment, "kind": A_VERSION},
    )
    return {(run, node) for run, node in found}


def _unpin(db: sqlite3.Connection, environment: str, reader: str) -> None:
    db.execute("DELETE FROM pins WHERE environment = ? AND reader = ?", (environment, reader))
