"""Compares two executions of one node."""

from collections.abc import Callable, Sequence

from querylane_tui.core.analysis.difference import ColumnChanges, Difference
from querylane_tui.core.engines.base import StoredTable
from querylane_tui.core.gates.checks import Unique
from querylane_tui.core.problems import BadRequest
from querylane_tui.core.project.job import Node
from querylane_tui.core.project.project import Project
from querylane_tui.store.history import History
from querylane_tui.store.records import Execution, Output

Compare = Callable[[StoredTable, StoredTable, Sequence[str]], Difference]
"""Takes the old rows, the new ones and their key. Raises NodeError."""


def latest_unpublished(history: History, environment: str, job: str, node: str) -> Execution | None:
    """Returns the node's latest debug or rejected rows."""
    run = history.last_unpublished_run(environment, job, node)
    return history.execution(run, node) if run else None


def found_in(history: History, project: Project, job: str, node: str, place: str) -> Execution:
    """Returns a node's rows in an environment, or in a run by its id. Raises BadRequest."""
    if place in project.overrides or not place.isdecimal():
        execution = history.published(project.environment(place).name, job, node)
        if not (execution and execution.result):
            raise BadRequest(f"{node} has no published rows in {place}.")
        return execution
    if len(place) > 18 or getattr(history.run(int(place), with_successes=False), "job", None) != job:
        raise BadRequest(f"There is no run {place} of {job}.")
    execution = history.execution(int(place), node)
    if not (execution and execution.report.outputs):
        raise BadRequest(f"{node} has no rows in run {place}.")
    kept = with_its_rows(history, job, node, execution)
    if kept is None:
        raise BadRequest(f"The rows that {node} had in run {place} are no longer kept.")
    return kept


def with_its_rows(history: History, job: str, node: str, execution: Execution) -> Execution | None:
    """Returns the execution with a stored result of its rows, which may by now be a later run's."""
    if execution.result:
        return execution
    for load in history.stored_successes("", job).get(node, ()):
        later = load()
        if all(later.rows_of(name) == execution.rows_of(name) for name in execution.report.outputs):
            return Execution(execution.run, execution.report, later.basis, later.result)
    return None


def differences(compare: Compare, node: Node, old: Execution | None, new: Execution | None) -> dict[str, Difference]:
    """Compares each output of two executions, apart from a kept table's new rows, which are of two nights."""
    before, after = (each.report.outputs if each else {} for each in (old, new))
    names = [name for name, output in (after | before).items() if not output.is_new_rows]
    return {name: difference_in(compare, name, key_of(node, name), old, new) for name in names}


def difference_in(
    compare: Compare, output: str, key: Sequence[str], old: Execution | None, new: Execution | None
) -> Difference:
    before, after = (each and each.report.outputs.get(output) for each in (old, new))
    if not (old and new and before and after):
        before, after = before or Output(0, []), after or Output(0, [])
        return Difference.of_whole_tables(before.rows, before.columns, after.rows, after.columns)
    if old.rows_of(output) == new.rows_of(output):
        return Difference(ColumnChanges.between(before.columns, after.columns))
    return compare(StoredTable.of(old, output), StoredTable.of(new, output), key)


def key_of(node: Node, output: str) -> Sequence[str]:
    if node.keep and node.keep.mode == "upsert" and output in (node.kept_output, node.new_output):
        return node.keep.key or ()
    checks = (check for check in node.checks if isinstance(check, Unique) and check.output in (None, output))
    return next((check.fields for check in checks if not (check.where or node.settings.rows_from)), [])
