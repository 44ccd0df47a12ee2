"""What an export would write, found without reaching its destination."""

from querylane_tui.core.connectors.databases.insertion import bad_key
from querylane_tui.core.connectors.resource_settings import TableSettings
from querylane_tui.core.connectors.resources import DatabaseTable, Destination, RemoteFolder, Request, database_of
from querylane_tui.core.delivery.writers import copied_input
from querylane_tui.core.engines.base import SessionScope, StoredTable
from querylane_tui.core.engines.rows import Rows
from querylane_tui.core.local.names import position_of
from querylane_tui.core.problems import NodeError
from querylane_tui.core.project.job import Node, Source
from querylane_tui.core.queries.preview import as_an_output
from querylane_tui.core.review.findings import PlannedWrite
from querylane_tui.core.run.execution.empty_sources import empty_source_in, report_in
from querylane_tui.core.run.planning.preparation import Task
from querylane_tui.core.run.rehearsal.rehearsal import Rehearsal, Stage
from querylane_tui.core.sql.compiler import Step


def planned_writes(rehearsal: Rehearsal, task: Task, stage: Stage) -> list[PlannedWrite]:
    """Raises Cancelled, or NodeError for rows that any table would refuse."""
    node = task.node
    results = rehearsal.results
    inputs = {name: StoredTable.of(results[each.node], each.output) for name, each in node.all_inputs.items()}
    is_of_a_batch = bool(rehearsal.job.sources_of(node.name)) and (
        node.name in rehearsal.published or rehearsal.follows_earlier_batches(node)
    )
    writes = []
    with stage.engine.session(SessionScope(inputs, macros=task.arguments.macros)) as session:
        for number, step in enumerate(each for each in task.steps if each.block.role == "write"):
            mode, to = _place_of(step, task)
            write = PlannedWrite(to, 0, mode, is_of_a_batch)
            writes.append(write)
            # Calling a Python export would send its rows.
            if step.block.is_python:
                write.rows = sum(session.rows(name, None).total() for name in inputs)
                continue
            name = copied_input(node, number) or f"#write:{step.block.line}"
            if name not in inputs:
                session.stage_rows(name, as_an_output(step))
            rows = session.rows(name, None)
            write.rows = rows.total()
            target = task.arguments.resources.get(step.target or "")
            if isinstance(target, DatabaseTable):
                _refuse_bad_keys(rows, target.settings, may_repeat=rehearsal.has_several_days(node))
                _refuse_emptying(rehearsal, node, write.rows, target.settings)
                if name in inputs and target.settings.new_columns != "add":
                    write.new_columns = _new_columns(rehearsal, node, node.all_inputs[name], rows)
    return writes


def _refuse_bad_keys(rows: Rows, table: TableSettings, *, may_repeat: bool) -> None:
    key = table.key or []
    values = [value for name in key if (value := rows.field(name))]
    if len(values) < len(key) and rows.total():
        raise NodeError(f"Its rows lack a column of the key, {', '.join(key)}.")
    if not values or (len(values) == 1 and rows.is_surely_a_key(values[0])):
        return
    if rows.any(" OR ".join(value.is_null() for value in values)):
        raise bad_key(key, None)
    if not (table.newest or may_repeat):
        shown = f"concat_ws(', ', {', '.join(value.text for value in values)})"
        for (repeated,) in rows.ask(f"SELECT {shown} FROM {rows.source} WHERE {rows.shares(values, 'true')} LIMIT 1"):
            raise bad_key(key, repeated)


def _refuse_emptying(rehearsal: Rehearsal, node: Node, rows: int, table: TableSettings) -> None:
    removes_rows = table.mode == "sync" or (table.mode == "replace" and not table.by) or table.deletes
    if rows or not removes_rows or node.name not in rehearsal.published:
        return
    results = rehearsal.results
    source = empty_source_in(
        rehearsal.job,
        node.name,
        lambda name: report_in(results.get(name)),
        lambda job, name: results.get(f"{job}/{name}"),
    )
    if source:
        raise NodeError(f"{source} reads no rows, so the run would stop to ask before it empties the table.")


def _new_columns(rehearsal: Rehearsal, export: Node, source: Source, rows: Rows) -> list[str]:
    written = rehearsal.last_read(export, source.node)
    before = written.report.outputs.get(source.output) if written else None
    known = [column.name for column in before.columns] if before else list(rows.values())
    return [name for name in rows.values() if position_of(name, known) is None]


def _place_of(step: Step, task: Task) -> tuple[str, str]:
    """Returns a verb, and where the rows go."""
    target = task.arguments.resources.get(step.target or "")
    if isinstance(target, DatabaseTable):
        mode = target.settings.mode or "append"
        verb = {"append": "append to", "upsert": "upsert into", "history": "add to the history in"}.get(mode, mode)
        return verb, f"{target.settings.name} on {target.connection.name}"
    if isinstance(target, Destination | RemoteFolder):
        return "write", target.settings.path
    if isinstance(target, Request):
        # A URL may be a secret in itself, as a chat's webhook is.
        return "send to", target.connection.name if target.connection else "its request"
    connection = database_of(target)
    if connection:
        return "insert into", f"{'.'.join(step.table)} on {connection.name}"
    return "give", "its Python function"
