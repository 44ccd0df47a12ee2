"""Which result files and runs a job still needs."""

from querylane_tui.store.database import Database

REJECTED_RUNS_KEPT = 10
DEBUG_RUNS_KEPT = 3


def release_results(database: Database, environment: str, job: str, in_books: set[str]) -> set[str]:
    """Forgets the results that nothing needs, and returns those that stay. Call it holding the job's lock."""
    with database.writing(flush=True) as db:
        rows = db.execute(
            "SELECT e.run, e.node, e.result, r.debug, e.status,"
            "  coalesce(e.run IN (p.published_run, p.failed_run), false) AS current"
            " FROM executions e INDEXED BY executions_with_results CROSS JOIN runs r ON r.id = e.run"
            " LEFT JOIN publications p ON (p.environment, p.job, p.node) = (r.environment, r.job, e.node)"
            " WHERE e.result IS NOT NULL AND r.environment = ? AND r.job = ?",
            (environment, job),
        ).fetchall()
        debug = sorted({row["run"] for row in rows if row["debug"]})[-DEBUG_RUNS_KEPT:]
        rejected = sorted({row["run"] for row in rows if row["status"] == "failed" and not row["debug"]})
        rejected = rejected[-REJECTED_RUNS_KEPT:]
        kept = in_books | {
            row["result"]
            for row in rows
            if row["current"] or row["run"] in debug or (row["status"] == "failed" and row["run"] in rejected)
        }
        db.executemany(
            "UPDATE executions SET result = NULL WHERE run = ? AND node = ?",
            [(row["run"], row["node"]) for row in rows if row["result"] not in kept],
        )
    return kept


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
