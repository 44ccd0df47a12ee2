"""Judges a kept table as it is between two lots of one run, as if the earlier one had had a run of its own."""

from querylane_tui.core.delivery.choices import spelled
from querylane_tui.core.engines.base import Session, StoredTable
from querylane_tui.core.gates.check import RowCheck
from querylane_tui.core.problems import NodeError
from querylane_tui.core.run.execution.context import RunContext
from querylane_tui.core.run.execution.node import NodeContext, NodeExecution
from querylane_tui.core.run.kept.intake import Lot
from querylane_tui.core.run.planning.preparation import Task
from querylane_tui.core.wording import first_few


def judge_on_the_way(
    context: RunContext, task: Task, execution: NodeExecution, session: Session, table: StoredTable, last: Lot
) -> None:
    """Only gates that can stop the run count, and of the checks those that judge rows. Raises NodeError or Cancelled."""
    node = task.node
    if not node.can_stop:
        return
    session.bind(node.kept_output, table)
    checks = {
        number: check
        for number, check in execution.checks.get(node.kept_output, {}).items()
        if isinstance(check, RowCheck) and check.on_fail == "stop" and not check.tolerance
    }
    passing = execution.check_runner(session).passing(node.kept_output, checks) if checks else set()
    complaints = [check.title for number, check in checks.items() if number not in passing]
    alone = NodeContext(published=None, accept_changes=False, redact=str, provenance={})
    trial = NodeExecution(task, execution.inputs, execution.result_name, context.engine, _no_log, alone)
    at_hand = {node.kept_output, *execution.inputs} - set(context.plan.job.batch_inputs_of(node.name))
    trial.run_blocks(
        session, lambda step: step.block.severity == "error" and step.query.tables <= at_hand and not step.query.files
    )
    if trial.report.status == "failed":
        complaints.append((trial.report.error or "").rstrip("."))
    if complaints:
        names = [file.name for batch in last.batches for file in batch.files]
        rows = first_few(names) if names else f"the rows of {last.date}"
        rebuild = spelled(context.log.commands.run("-s", f"{node.name}+", "--reset"))
        raise NodeError(
            f"Once it has taken {rows}, the table fails {'; '.join(complaints)}."
            " Later rows replace the bad ones, but its readers would get both."
            f" If its source has the right rows by now, {rebuild} builds it from those."
        )


def _no_log(*_: object) -> None:
    """The messages that count are those of the finished table."""
