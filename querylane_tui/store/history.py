"""Runs, node executions, and the pointers that say which results are published."""

import sqlite3
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import date
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from querylane_tui.store.database import Database, ExtraWrite
from querylane_tui.store.locks import hold, is_held
from querylane_tui.store.records import (
    Basis,
    Execution,
    NodeReport,
    Publication,
    Run,
    RunStatus,
    Trigger,
    from_json,
    now,
    to_json,
)

_RUN = (
    "id, job, environment, branch, trigger, debug, status, warnings, started_at, finished_at, error, run_date, is_whole"
)


class PastReport(NamedTuple):
    run: int
    day: date
    report: NodeReport


class History:
    def __init__(self, database: Database, locks: Path) -> None:
        self._database = database
        self._locks = locks

    @contextmanager
    def running(
        self,
        job: str,
        environment: str,
        scope: Sequence[str],
        *,
        branch: str | None,
        trigger: Trigger,
        debug: bool,
        run_date: date | None = None,
        is_whole: bool = True,
    ) -> Iterator[int]:
        """Starts a run. It counts as alive for as long as this block, and its process, last."""
        with ExitStack() as alive:
            with self._database.writing() as db:
                (run,) = db.execute(
                    "INSERT INTO runs (job, environment, branch, trigger, debug, status, started_at, scope, run_date,"
                    " is_whole) VALUES (?, ?, ?, ?, ?, 'running', ?, ?, ?, ?) RETURNING id",
                    (
                        job,
                        environment,
                        branch,
                        trigger,
                        debug,
                        now(),
                        to_json(scope).decode(),
                        run_date and str(run_date),
                        is_whole,
                    ),
                ).fetchone()
                # A run that was killed just after it ended leaves its lock file behind.
                for other in self._locks.glob("run-*"):
                    if not is_held(other):
                        other.unlink(missing_ok=True)
                alive.enter_context(hold(self._heartbeat(run)))
                alive.callback(self._heartbeat(run).unlink, missing_ok=True)
            yield run

    def record(self, node: str, execution: Execution, *, publishes: bool = True) -> None:
        """Stores an execution and, in the same transaction, publishes its success or notes its failure."""
        with self._database.writing() as db:
            self.record_in(db, node, execution, publishes=publishes)

    def record_in(self, db: sqlite3.Connection, node: str, execution: Execution, *, publishes: bool = True) -> None:
        report = execution.report
        run = execution.run
        db.execute(
            "INSERT INTO executions (run, node, status, result, basis, report) VALUES (?, ?, ?, ?, ?, ?)",
            (run, node, report.status, execution.result, to_json(execution.basis), to_json(report)),
        )
        if report.warnings:
            db.execute("UPDATE runs SET warnings = warnings + ? WHERE id = ?", (report.warnings, run))
        if publishes and report.status in ("success", "failed"):
            if report.status == "success":
                pointer = "published_run"
                cleared = ", failed_run = NULL"
            else:
                pointer = "failed_run"
                cleared = ""
            db.execute(
                f"INSERT INTO publications (environment, job, node, {pointer})"
                " SELECT environment, job, ?, id FROM runs WHERE id = ? AND NOT debug"
                f" ON CONFLICT DO UPDATE SET {pointer} = excluded.{pointer}{cleared}",
                (node, run),
            )

    def point_at(self, db: sqlite3.Connection, environment: str, job: str, node: str, run: int) -> None:
        """Makes an earlier execution the node's published one. With run 0, the node has none."""
        key = (environment, job, node)
        db.execute("DELETE FROM publications WHERE environment = ? AND job = ? AND node = ?", key)
        if run:
            db.execute(
                "INSERT INTO publications (environment, job, node, published_run) VALUES (?, ?, ?, ?)", (*key, run)
            )

    def unpublish_others(self, db: sqlite3.Connection, environment: str, job: str, staying: Collection[str]) -> None:
        """Lets go of the results of the job's nodes, apart from these."""
        own = "environment = ? AND job = ?"
        published = [node for (node,) in db.execute(f"SELECT node FROM publications WHERE {own}", (environment, job))]
        for node in published:
            if node not in staying:
                self.point_at(db, environment, job, node, 0)

    def forget_rows(self, db: sqlite3.Connection, environment: str, job: str, node: str) -> None:
        """Takes a node's rows out of all its executions: the samples, and the results that they can be read from."""
        own = "node = ? AND run IN (SELECT id FROM runs WHERE environment = ? AND job = ?)"
        db.execute("PRAGMA secure_delete = ON")
        for run, text in db.execute(
            f"SELECT run, report FROM executions WHERE {own}", (node, environment, job)
        ).fetchall():
            report = from_json(text, NodeReport)
            for test in report.tests:
                test.samples = []
            for check in report.checks:
                check.samples = []
            update = "UPDATE executions SET report = ?, result = NULL WHERE run = ? AND node = ?"
            db.execute(update, (to_json(report), run, node))

    def finish(self, run: int, status: RunStatus, error: str | None = None, also: ExtraWrite = lambda db: None) -> None:
        """Ends a run. `also` makes further writes in the same transaction."""
        with self._database.writing(flush=True) as db:
            db.execute(
                "UPDATE runs SET status = ?, error = ?, finished_at = ? WHERE id = ?", (status, error, now(), run)
            )
            also(db)

    def record_unstarted(
        self,
        job: str,
        environment: str,
        branch: str | None,
        status: RunStatus,
        cause: str,
        run_date: date | None = None,
    ) -> Run:
        """Records a firing that was skipped, or that failed before any node could run."""
        with self._database.writing() as db:
            added = db.execute(
                "INSERT INTO runs (job, environment, branch, trigger, debug, status, started_at, finished_at, error, scope,"
                f" run_date) VALUES (?, ?, ?, 'schedule', false, ?, ?, ?, ?, '[]', ?) RETURNING {_RUN}",
                (job, environment, branch, status, now(), now(), cause, run_date and str(run_date)),
            )
            return _run(added.fetchall()[0])

    def note_death(self, run: int, cause: str) -> None:
        self.mark_interrupted()
        with self._database.writing() as db:
            db.execute(
                "UPDATE runs SET error = ?, finished_at = ? WHERE id = ? AND status = 'interrupted'",
                (cause, now(), run),
            )

    def runs(self, job: str | None = None, environment: str | None = None, limit: int = 100) -> list[Run]:
        """Returns runs without their nodes, the newest first."""
        self.mark_interrupted()
        filters = {name: value for name, value in (("job", job), ("environment", environment)) if value is not None}
        where = " AND ".join(f"{name} = ?" for name in filters) or "true"
        with self._database.reading() as db:
            rows = db.execute(
                f"SELECT {_RUN} FROM runs WHERE {where} ORDER BY id DESC LIMIT ?", (*filters.values(), limit)
            )
            return [_run(row) for row in rows]

    def last_run(self, job: str, environment: str, *, before: int = 0) -> int:
        """Returns the id of the job's last run that had nodes and wasn't a debug run, or 0."""
        with self._database.reading() as db:
            query = (
                "SELECT id FROM runs WHERE job = ? AND environment = ? AND id <> ? AND NOT debug AND scope <> '[]'"
                " ORDER BY id DESC LIMIT 1"
            )
            row = db.execute(query, (job, environment, before)).fetchone()
        return int(row[0]) if row else 0

    def dates_run_after(self, job: str, environment: str, run: int) -> list[date]:
        with self._database.reading() as db:
            found = db.execute(
                "SELECT DISTINCT run_date FROM runs"
                " WHERE job = ? AND environment = ? AND id > ? AND NOT debug AND run_date IS NOT NULL",
                (job, environment, run),
            )
            return [date.fromisoformat(day) for (day,) in found]

    def days_of_failed_firings(self, job: str, environment: str) -> list[date]:
        """Returns the run dates, in order, whose last whole run was a scheduled one that didn't succeed."""
        with self._database.reading() as db:
            found = db.execute(
                "SELECT run_date FROM runs WHERE job = ? AND environment = ? AND is_whole AND NOT debug"
                " AND run_date IS NOT NULL GROUP BY run_date"
                " HAVING max(iif(trigger = 'schedule' AND status IN ('failed', 'stopped', 'interrupted'), id, 0))"
                " > max(iif(status = 'success', id, 0))",
                (job, environment),
            )
            return [date.fromisoformat(day) for (day,) in found]

    def run_of(self, result: str) -> int | None:
        """Returns the run that has this result, if it is still kept."""
        with self._database.reading() as db:
            query = (
                "SELECT run FROM executions INDEXED BY executions_with_results WHERE result IS NOT NULL AND result = ?"
            )
            row = db.execute(query, (result,)).fetchone()
        return int(row[0]) if row else None

    def is_running(self, job: str, environment: str) -> bool:
        with self._database.reading() as db:
            query = (
                "SELECT id FROM runs INDEXED BY runs_in_flight WHERE status = 'running' AND job = ? AND environment = ?"
            )
            return any(is_held(self._heartbeat(run)) for (run,) in db.execute(query, (job, environment)))

    def whole_runs(self, job: str, environment: str, limit: int = 1) -> list[Run]:
        """Returns the runs of the whole job, the newest first. Debug runs and skipped firings are left out."""
        with self._database.reading() as db:
            rows = db.execute(
                f"SELECT {_RUN} FROM runs WHERE job = ? AND environment = ? AND is_whole AND NOT debug"
                " AND status <> 'skipped' ORDER BY id DESC LIMIT ?",
                (job, environment, limit),
            )
            return [_run(row) for row in rows]

    def run(self, run: int, *, with_successes: bool = True) -> Run | None:
        """Returns a run with its nodes.

        Without `with_successes`, a successful node has only its status, which is quicker.
        """
        self.mark_interrupted()
        with self._database.reading() as db:
            row = db.execute(f"SELECT {_RUN}, scope FROM runs WHERE id = ?", (run,)).fetchone()
            if row is None:
                return None
            reports = dict(
                db.execute(
                    "SELECT node, iif(? OR status <> 'success', report, json_object('status', status)) FROM executions WHERE run = ?",
                    (with_successes, run),
                ).fetchall()
            )
        found = _run(row)
        unreached = NodeReport(status="pending" if found.status == "running" else "skipped")
        found.nodes = {
            node: from_json(reports[node], NodeReport) if node in reports else unreached
            for node in from_json(row["scope"], list[str])
        }
        return found

    def execution(self, run: int, node: str) -> Execution | None:
        with self._database.reading() as db:
            row = db.execute("SELECT * FROM executions WHERE run = ? AND node = ?", (run, node)).fetchone()
        if not row:
            return None
        return _execution(row)

    def rewrite_bases(self, job: str, node: str, rewrite: Callable[[Basis], Basis]) -> None:
        """Changes what a node's results were made from, in every environment, as a rename above it does."""
        own = "node = ? AND run IN (SELECT id FROM runs WHERE job = ?)"
        with self._database.writing() as db:
            for run, basis in db.execute(f"SELECT run, basis FROM executions WHERE {own}", (node, job)).fetchall():
                rewritten = to_json(rewrite(from_json(basis, Basis)))
                db.execute("UPDATE executions SET basis = ? WHERE run = ? AND node = ?", (rewritten, run, node))

    def published(self, environment: str, job: str, node: str) -> Execution | None:
        with self._database.reading() as db:
            row = db.execute(
                "SELECT published_run FROM publications WHERE environment = ? AND job = ? AND node = ?",
                (environment, job, node),
            ).fetchone()
        if not row:
            return None
        return self.execution(row[0], node)

    def reports(self, environment: str, job: str, node: str, up_to: int = 2**62) -> Iterator[PastReport]:
        """Yields a node's reports, the newest first. Debug runs are left out."""
        before = up_to + 1
        while True:
            with self._database.reading() as db:
                page = db.execute(
                    "SELECT id, coalesce(run_date, date(started_at)), report"
                    " FROM runs CROSS JOIN executions e ON e.run = id AND node = ?"
                    " WHERE job = ? AND environment = ? AND id < ? AND NOT debug AND e.status IN ('success', 'failed')"
                    " ORDER BY id DESC LIMIT 20",
                    (node, job, environment, before),
                ).fetchall()
            if not page:
                return
            for run, day, report in page:
                yield PastReport(run, date.fromisoformat(day), from_json(report, NodeReport))
            before = page[-1]["id"]

    def publications(self, environment: str, job: str) -> dict[str, Publication]:
        found: dict[str, Publication] = {}
        with self._database.reading() as db:
            rows = db.execute(
                "SELECT e.* FROM publications p JOIN executions e"
                " ON e.node = p.node AND e.run IN (p.published_run, p.failed_run)"
                " WHERE p.environment = ? AND p.job = ?",
                (environment, job),
            ).fetchall()
        for row in rows:
            publication = found.setdefault(row["node"], Publication())
            if row["status"] == "success":
                publication.published = _execution(row)
            else:
                publication.failure = _execution(row)
        return found

    def stored_successes(self, environment: str, job: str) -> dict[str, list[Callable[[], Execution]]]:
        """Returns, by node, a loader for each success that has a result: this environment's first, the newest first."""
        with self._database.reading() as db:
            rows = db.execute(
                "SELECT e.* FROM executions e INDEXED BY executions_with_results CROSS JOIN runs r ON r.id = e.run"
                " WHERE e.result IS NOT NULL AND e.status = 'success' AND r.job = ?"
                " ORDER BY r.environment <> ?, r.debug, r.id DESC",
                (job, environment),
            ).fetchall()
        found: dict[str, list[Callable[[], Execution]]] = {}
        for row in rows:
            found.setdefault(row["node"], []).append(partial(_execution, row))
        return found

    def last_unpublished_run(self, environment: str, job: str, node: str) -> int:
        """Returns the latest run whose debug or rejected rows of this node are still kept, or 0."""
        with self._database.reading() as db:
            (run,) = db.execute(
                "SELECT max(e.run) FROM executions e INDEXED BY executions_with_results CROSS JOIN runs r ON r.id = e.run"
                " WHERE e.result IS NOT NULL AND (r.debug OR e.status = 'failed')"
                " AND r.environment = ? AND r.job = ? AND e.node = ?",
                (environment, job, node),
            ).fetchone()
        return int(run or 0)

    def nodes_read_by_other_jobs(self, environment: str, job: str) -> set[str]:
        with self._database.reading() as db:
            rows = db.execute(
                "SELECT parent.key FROM publications p JOIN executions e ON (e.run, e.node) = (p.published_run, p.node),"
                " json_each(CAST(e.basis AS TEXT), '$.parents') AS parent"
                " WHERE p.environment = ? AND p.job <> ? AND instr(parent.key, ?) = 1",
                (environment, job, f"{job}/"),
            )
            return {name.partition("/")[2] for (name,) in rows}

    def unsuccessful(self, runs: Collection[int]) -> set[int]:
        """Returns those of these runs that haven't succeeded."""
        with self._database.reading() as db:
            query = "SELECT id FROM runs WHERE id IN (SELECT value FROM json_each(?)) AND status <> 'success'"
            return {run for (run,) in db.execute(query, (to_json(list(runs)).decode(),))}

    def mark_interrupted(self) -> None:
        """Closes the runs whose process has died."""
        with self._database.reading() as db:
            in_flight = [run for (run,) in db.execute("SELECT id FROM runs WHERE status = 'running'")]
        for run in in_flight:
            if not is_held(self._heartbeat(run)):
                with self._database.writing() as db:
                    db.execute("UPDATE runs SET status = 'interrupted' WHERE id = ? AND status = 'running'", (run,))
                self._heartbeat(run).unlink(missing_ok=True)

    def _heartbeat(self, run: int) -> Path:
        # This isn't the job's lock, because probing that one would make a starting run think the job busy.
        return self._locks / f"run-{run}"


def _run(row: sqlite3.Row) -> Run:
    return msgspec.convert(dict(row), Run, strict=False)


def _execution(row: sqlite3.Row) -> Execution:
    return Execution(row["run"], from_json(row["report"], NodeReport), from_json(row["basis"], Basis), row["result"])
