"""Finds the two versions of each kept table that a node follows in another job: today's, and the one that it last read."""

from querylane_tui.core.delivery.choices import spelled
from querylane_tui.core.delivery.log import DeliveryLog
from querylane_tui.core.engines.base import StoredTable
from querylane_tui.core.project.job import Node
from querylane_tui.core.project.linking import foreign_node
from querylane_tui.core.run.incremental.new_rows import FollowedTable
from querylane_tui.core.run.planning.plan import RunPlan
from querylane_tui.store.deliveries import A_VERSION, KeptTable, Watermark
from querylane_tui.store.records import Execution


def foreign_results(plan: RunPlan, log: DeliveryLog) -> set[str]:
    """Returns the other jobs' result files that a run may read. A ledger can send it back to any version."""
    tables: list[StoredTable | None] = []
    tables += (StoredTable.of(each, output) for each in plan.foreign.values() for output in each.report.outputs)
    for node in log.job.nodes.values():
        for input in node.followed:
            label = node.foreign_inputs[input].node
            job, _, name = label.partition("/")
            table = log.store.progress(log.environment.name, job).deliveries().tables.get(name, KeptTable())
            runs = {version.run for version in table.versions}
            mark = log.watermarks.get(node.name, {}).get(input)
            if mark and mark.kind == A_VERSION:
                runs.add(int(mark.text))
            tables += (stored_version(log, label, run) for run in runs)
    return {result for table in tables if table for result in table.results}


def stored_version(log: DeliveryLog, label: str, run: int) -> StoredTable | None:
    """Returns the table of `job/node` as a run left it, if that is still kept."""
    job, _, node = label.partition("/")
    execution = log.store.history.execution(run, node)
    if execution and (execution.result or "").startswith(f"{log.environment.name}/{job}/"):
        return _kept_table(execution)
    return None


def followed_table(plan: RunPlan, log: DeliveryLog, node: Node, input: str, mark: Watermark | None) -> FollowedTable:
    """`mark` is the version that was last read."""
    label = node.foreign_inputs[input].node
    owner = foreign_node(plan.job.upstream, label)
    execution = plan.foreign[label]
    table = _kept_table(execution)
    assert owner and owner.keep and table
    if mark is None or mark.kind != A_VERSION:
        return FollowedTable(label, owner.keep, execution.run, table)
    had = None
    if mark.column == label:
        had = stored_version(log, label, int(mark.text))
    obstacle = None
    if had is None:
        obstacle = (
            f"It last read {mark.column} as of run {mark.text}, which isn't a version that {label} has."
            f" To go on from another, {spelled(log.commands.state('set', f'{node.name}.{input}', 'RUN'))}."
            f" To read all its rows, {spelled(log.commands.state('forget', node.name))}."
        )
    return FollowedTable(label, owner.keep, execution.run, table, had, obstacle)


def _kept_table(execution: Execution) -> StoredTable | None:
    version = execution.basis.version
    if version and version.segments and execution.report.status == "success":
        return StoredTable.of(execution, version.output)
    return None
