"""Finds the writes that a run of format 1 may have made without recording its progress.

The migration can't do this, since it takes the job's files to know what each export is.
"""

from datetime import datetime

from msgspec.structs import replace

from querylane_tui.core.project.job import Job
from querylane_tui.store.deliveries import UNKNOWN_ROWS, UPGRADED, Deliveries, Destination, Written
from querylane_tui.store.history import History
from querylane_tui.store.records import Run

_MOST_RUNS = 1000


def note_unrecorded_writes(facts: Deliveries, job: Job, environment: str, history: History) -> None:
    """Progress used to move only when the whole job succeeded, so every write since such a run is in doubt."""
    for id, destination in facts.destinations.items():
        if not destination.is_kept_table and history.published(environment, job.name, destination.node):
            facts.destinations[id] = replace(destination, has_rows=True, gaps={})
    for run in _unfinished_runs(job, environment, history):
        day = datetime.fromisoformat(run.started_at).astimezone().date()
        for id, destination in facts.destinations.items():
            can_repeat_rows = destination.kind in ("append", "request") and not destination.is_kept_table
            if not can_repeat_rows or not _may_have_written(run, destination, job, history):
                continue
            if destination.sources:
                # What it has is known only if a single run wrote it, and wrote it whole.
                is_known = destination.unrecorded_run is None and run.nodes[destination.node].status == "success"
                facts.destinations[id] = replace(destination, unrecorded_run=run.id if is_known else 0)
            elif run.status != "success":
                written = destination.calendar.written | {day: Written(UPGRADED, UNKNOWN_ROWS)}
                facts.destinations[id] = replace(destination, calendar=replace(destination.calendar, written=written))
                facts.job[""] = replace(facts.whole_job, unfinished=facts.whole_job.unfinished | {day: UPGRADED})


def _unfinished_runs(job: Job, environment: str, history: History) -> list[Run]:
    """Returns the runs since the last one in which the whole job succeeded."""
    runs = []
    for listed in history.runs(job.name, environment, _MOST_RUNS):
        run = None if listed.debug else history.run(listed.id, with_successes=False)
        if run and run.status == "success" and _is_whole(run, job):
            break
        if run:
            runs.append(run)
    return runs


def _is_whole(run: Run, job: Job) -> bool:
    """Whether the run covered every source and export.

    History doesn't say how a run was selected, and the job may have gained nodes since.
    """
    return all(name in run.nodes for name, node in job.nodes.items() if node.is_export or node.is_incremental)


def _may_have_written(run: Run, destination: Destination, job: Job, history: History) -> bool:
    report = run.nodes.get(destination.node)
    if report is None:
        return False
    if history.execution(run.id, destination.node) is None:
        parents = job.parents.get(destination.node, [])
        return all(run.nodes[parent].status == "success" for parent in parents if parent in run.nodes)
    if report.status == "success":
        return True
    if not any(statement.origin.startswith("write") for statement in report.statements):
        return False
    error = report.error or ""
    if destination.kind == "request":
        return report.status == "cancelled" or "may have arrived" in error or " Sent 0 of " not in error
    return "commit failed" in error or "may not have been written" in error or "not taken back" in error
