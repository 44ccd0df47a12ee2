"""Finds the two versions of each kept table that a node follows in another job: today's, and the one that it last read."""

from querylane_tui.core.books.bookkeeper import Bookkeeper
from querylane_tui.core.engines.base import StoredTable
from querylane_tui.core.project.job import Node
from querylane_tui.core.project.linking import foreign_node
from querylane_tui.core.run.incremental.new_rows import FollowedTable
from querylane_tui.core.run.planning.plan import RunPlan
from querylane_tui.store.books import A_VERSION
from querylane_tui.store.records import Execution


def followed_tables(plan: RunPlan, bookkeeper: Bookkeeper, node: Node) -> dict[str, FollowedTable]:
    return {name: _followed(plan, bookkeeper, node, name) for name in node.followed}


def foreign_results(plan: RunPlan, bookkeeper: Bookkeeper) -> set[str]:
    """Returns the other jobs' result files that a run reads."""
    tables = [StoredTable.of(each, output) for each in plan.foreign.values() for output in each.report.outputs]
    for task in plan.tasks.values():
        tables += (each.had for each in followed_tables(plan, bookkeeper, task.node).values() if each.had)
    return {result for table in tables for result in table.results}


def stored_version(bookkeeper: Bookkeeper, label: str, run: int) -> StoredTable | None:
    """Returns the table of `job/node` as a run left it, if that is still kept."""
    job, _, node = label.partition("/")
    execution = bookkeeper.store.history.execution(run, node)
    if execution and (execution.result or "").startswith(f"{bookkeeper.environment.name}/{job}/"):
        return _kept_table(execution)
    return None


def _followed(plan: RunPlan, bookkeeper: Bookkeeper, node: Node, input: str) -> FollowedTable:
    label = node.foreign_inputs[input].node
    owner = foreign_node(plan.job.upstream, label)
    execution = plan.foreign[label]
    table = _kept_table(execution)
    assert owner and owner.keep and table
    mark = bookkeeper.watermarks.get(node.name, {}).get(input)
    if mark is None or mark.kind != A_VERSION or plan.request.reset:
        return FollowedTable(label, owner.keep, execution.run, table)
    had = None
    if mark.column == label:
        had = stored_version(bookkeeper, label, int(mark.text))
    obstacle = None
    if had is None:
        commands = bookkeeper.commands
        obstacle = (
            f"It last read {mark.column} as of run {mark.text}, which isn't a version that {label} has."
            f" To go on from another, {commands.state(f'set {node.name}.{input} RUN')}."
            f" To read all its rows, {commands.run('--reset')}."
        )
    return FollowedTable(label, owner.keep, execution.run, table, had, obstacle)


def _kept_table(execution: Execution) -> StoredTable | None:
    version = execution.basis.version
    if version and version.segments and execution.report.status == "success":
        return StoredTable.of(execution, version.output)
    return None
