"""`rollback`: moves a job's kept tables and their delivery log in one transaction, and says what that did and didn't do."""

import sqlite3
from collections.abc import Iterator, Sequence

from querylane_tui.core.delivery.choices import spelled
from querylane_tui.core.delivery.days import in_words
from querylane_tui.core.delivery.log import DeliveryLog
from querylane_tui.core.delivery.rollback import TableMove, roll_back
from querylane_tui.core.problems import BadRequest
from querylane_tui.core.run.kept import ledger
from querylane_tui.core.run.state.corrections import save_a_correction
from querylane_tui.core.wording import counted
from querylane_tui.store.deliveries import A_VERSION


def rollback(log: DeliveryLog, run: int, *, forgets: bool = False, only_tells: bool = False) -> list[str]:
    """Returns the job's kept tables to what they were after this run, and returns a report. Raises BadRequest."""
    job = log.job.name
    environment = log.environment.name
    history = log.store.history
    found = history.run(run, with_successes=False)
    if found is None or (found.job, found.environment) != (job, environment):
        raise BadRequest(f"There is no run {run} of {job} in {environment}.")
    if not log.facts.tables:
        raise BadRequest(f"{job} has no kept table in {environment}.")
    moves = roll_back(log, run, forgets=forgets)
    if not moves:
        return [f"The tables of {job} are as they were after run {run} already."]
    report = [line for move in moves for line in _report_of(move, log)]
    report += _other_exports(log, moves, run)

    def point_at_the_versions(db: sqlite3.Connection) -> None:
        for move in moves:
            history.point_at(db, environment, job, move.node, move.to_run)

    if not only_tells:
        # A ledger that is ahead of the history would bring the later version back.
        for move in moves:
            ledger.delete(log, move.node)
        save_a_correction(log, point_at_the_versions)
        for move in moves:
            ledger.describe(log, move.node)
        log.save()
    return report


def _report_of(move: TableMove, log: DeliveryLog) -> Iterator[str]:
    """Raises BadRequest if the version's files are missing."""
    store = log.store
    commands = log.commands
    execution = store.history.execution(move.to_run, move.node) if move.to_run else None
    if execution and execution.basis.version:
        version = execution.basis.version
        if not all((store.results / each).exists() for each in version.results(execution.result or "")):
            raise BadRequest(
                f"A part of {move.node} as of run {move.to_run} is lost."
                " `querylane-tui restore FILE` puts it back from a backup."
            )
        yield f"{move.node}: as of run {move.to_run}, with {counted(version.rows, 'row')}."
    else:
        yield f"{move.node}: no table, since its first rows came later."
    if move.pending_rows:
        yield (
            f"  It has {counted(move.pending_rows, 'pending row')} again, which the next run takes through today's code and"
            f" checks. To give up their oldest batch, {spelled(commands.state('skip', move.node))}."
        )
    if move.forgotten_rows:
        yield f"  It won't get the {counted(move.forgotten_rows, 'row')} that came later."
        yield "  A clone would read them again from their source, so take them away there too."
    if move.days and move.node in log.job.nodes and log.job.loads_by_date(move.node):
        yield f"  These days are missing now, until you run them with --date FIRST..LAST: {in_words(move.days)}."
    for export, rows in move.delivered.items():
        if any(each.begun and each.begun.outbox for each in log.facts.of_node(export)):
            yield f"  {export} had begun to send later rows. The next run asks before it sends the rest."
            continue
        yield f"  Not taken back: {export} has delivered {counted(rows, 'later row')}. It won't have the same row twice."
    node = log.job.nodes.get(move.node)
    only_adds = any(each.would_double_rows and each.node in move.delivered for each in log.writers)
    if only_adds and node and node.keep and node.keep.key:
        yield "  A row with other values goes out as a change, which an append, a request or a file may then have in both forms."
    for reader in _readers_in_other_jobs(move, log):
        yield f"  Not taken back: {reader} has read later rows. If they don't come back, it stops and asks."


def _readers_in_other_jobs(move: TableMove, log: DeliveryLog) -> Iterator[str]:
    environment = log.environment
    label = f"{log.job.name}/{move.node}"
    undone = {str(version.run) for version in move.undone}
    for job in environment.project.job_names():
        for node, marks in log.store.progress(environment.name, job).watermarks().items():
            if any(mark.kind == A_VERSION and mark.column == label and mark.text in undone for mark in marks.values()):
                yield f"{job}/{node}"


def _other_exports(log: DeliveryLog, moves: Sequence[TableMove], run: int) -> list[str]:
    job = log.job
    publications = log.store.history.publications(log.environment.name, job.name)
    named = {export for move in moves for export in move.delivered}
    lines = []
    for name, node in job.nodes.items():
        published = publications[name].published if name in publications else None
        if node.is_export and name not in named and published and published.run > run:
            lines.append(f"Not taken back: what {name} has written, last in run {published.run}.")
            if any(writer.syncs_a_table or writer.on_lost_partitions == "remove" for writer in log.writers_of(name)):
                lines[-1] += " Its next sync follows the tables, as they are then."
    return lines
