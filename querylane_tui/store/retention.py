"""Which result files and runs a job still needs."""

import sqlite3

from querylane_tui.store.database import Database
from querylane_tui.store.deliveries import QUARANTINE_MARK, Deliveries, KeptTable
from querylane_tui.store.pins import pinned
from querylane_tui.store.records import Basis, Version, from_json, to_json

REJECTED_RUNS_KEPT = 10
DEBUG_RUNS_KEPT = 3
KEPT_MARK = ".kept-"
"""Is in the name of each result that can hold rows of a kept table."""


def release_results(database: Database, environment: str, job: str, log: Deliveries) -> set[str]:
    """Forgets the results that nothing needs, and returns those that stay. Call it holding the job's lock."""
    with database.writing(flush=True) as db:
        rows = db.execute(
            "SELECT e.run, e.node, e.result, r.debug, e.status, iif(instr(e.result, ?), e.basis, NULL) AS kept_basis,"
            "  coalesce(e.run IN (p.published_run, p.failed_run), false) AS current"
            " FROM executions e INDEXED BY executions_with_results CROSS JOIN runs r ON r.id = e.run"
            " LEFT JOIN publications p ON (p.environment, p.job, p.node) = (r.environment, r.job, e.node)"
            " WHERE e.result IS NOT NULL AND r.environment = ? AND r.job = ?",
            (KEPT_MARK, environment, job),
        ).fetchall()
        held = pinned(db, environment)
        readable = _readable(rows, log) | {row for row in rows if (row["run"], row["node"]) in held}
        needed = log.results() | {row["result"] for row in readable}
        quarantined = {(each.run, each.execution): each.result for each in log.quarantined.values()}
        # A later run that reuses a result is its owner from then on.
        inherited = {row["result"] for row in readable if not row["kept_basis"]}
        segments = set()
        for row in rows:
            key = (row["run"], row["node"])
            basis = from_json(row["kept_basis"] or "{}", Basis)
            if row["result"] not in needed or (row["result"] in inherited and row not in readable):
                # The run goes on showing its quarantined rows, from the small file that holds just those.
                left = quarantined[key] if QUARANTINE_MARK in quarantined.get(key, "") else None
                db.execute("UPDATE executions SET result = ? WHERE run = ? AND node = ?", (left, *key))
                if left and basis.version:
                    _expire(db, key, basis)
            elif basis.version and row in readable:
                segments |= basis.version.results(row["result"])
            elif basis.version and basis.version.segments:
                # The log needs only this file's own tables, so the version that it was part of expires.
                _expire(db, key, basis)
    return needed | segments


def _expire(db: sqlite3.Connection, key: tuple[int, str], basis: Basis) -> None:
    assert basis.version
    basis.version = Version(basis.version.output, ())
    db.execute("UPDATE executions SET basis = ? WHERE run = ? AND node = ?", (to_json(basis), *key))


def _readable(rows: list[sqlite3.Row], log: Deliveries) -> set[sqlite3.Row]:
    """Returns the executions whose rows stay for the user to look at."""
    debug = sorted({row["run"] for row in rows if row["debug"]})[-DEBUG_RUNS_KEPT:]
    rejected = sorted({row["run"] for row in rows if row["status"] == "failed" and not row["debug"]})
    rejected = rejected[-REJECTED_RUNS_KEPT:]
    # What a node's latest failure read stays too, so that its rows can be traced.
    failing = {row["run"] for row in rows if row["status"] == "failed" and row["current"]}
    found = set()
    for row in rows:
        run = row["run"]
        table = log.tables.get(row["node"], KeptTable())
        is_recent = run in debug or run in failing or (row["status"] == "failed" and run in rejected)
        # A table that was only tried would hold on to the segments of its day for as long as it stayed.
        if row["kept_basis"] and table.versions and run < table.versions[0].parent:
            is_recent = False
        if row["current"] or is_recent or table.version(run):
            found.add(row)
    return found


def forget_old_runs(database: Database, environment: str, job: str, kept: int) -> None:
    """Deletes all but the last `kept` runs. A run stays if a node's state or a kept result comes from it."""
    own = "environment = :environment AND job = :job"
    with database.writing() as db:
        db.execute(
            f"DELETE FROM runs WHERE {own} AND status <> 'running'"
            f" AND id <= (SELECT id FROM runs WHERE {own} ORDER BY id DESC LIMIT 1 OFFSET :kept)"
            f" AND id NOT IN (SELECT coalesce(published_run, 0) FROM publications WHERE {own}"
            f"  UNION SELECT coalesce(failed_run, 0) FROM publications WHERE {own})"
            " AND NOT EXISTS (SELECT 1 FROM executions WHERE run = runs.id AND result IS NOT NULL)",
            {"environment": environment, "job": job, "kept": kept},
        )
