"""What an export would write, found without reaching its destination."""

from collections.abc import Mapping

from querylane_tui.core.connectors.resources import DatabaseTable, Destination, RemoteFolder, Request, database_of
from querylane_tui.core.engines.base import SessionScope, StoredTable
from querylane_tui.core.queries.preview import as_an_output
from querylane_tui.core.review.findings import PlannedWrite
from querylane_tui.core.run.planning.preparation import Task
from querylane_tui.core.run.rehearsal.rehearsal import Stage
from querylane_tui.core.sql.compiler import Step
from querylane_tui.store.records import Execution


def planned_writes(task: Task, results: Mapping[str, Execution], stage: Stage) -> list[PlannedWrite]:
    """Raises NodeError or Cancelled."""
    sources = task.node.all_inputs
    inputs = {name: StoredTable.of(results[each.node], each.output) for name, each in sources.items()}
    writes = []
    with stage.engine.session(SessionScope(inputs, macros=task.arguments.macros)) as session:
        for step in (each for each in task.steps if each.block.role == "write"):
            # Calling a Python export would send its rows.
            if step.block.is_python or _copies_its_input(step):
                read = sources if step.block.is_python else step.query.tables
                rows = sum(results[sources[name].node].report.outputs[sources[name].output].rows for name in read)
            else:
                rows = session.stage_rows(f"#write:{step.block.line}", as_an_output(step))
            mode, to = _place_of(step, task)
            writes.append(PlannedWrite(to, rows, mode))
    return writes


def _copies_its_input(step: Step) -> bool:
    words = step.query.sql.upper().split()
    return len(step.query.tables) == 1 and words[:-1] in (["FROM"], ["SELECT", "*", "FROM"])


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
