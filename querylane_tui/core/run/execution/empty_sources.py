"""Finds a source that has read no rows, and doesn't say that it may."""

from collections.abc import Callable
from functools import partial

from querylane_tui.core.gates.checks import MinRows
from querylane_tui.core.project.job import Job, Node
from querylane_tui.core.run.execution.context import RunContext
from querylane_tui.store.records import Execution, NodeReport


def empty_source_above(context: RunContext, name: str, report_of: Callable[[str], NodeReport | None]) -> str | None:
    """`report_of` gives the report that each of the job's nodes has in this run."""
    published = partial(context.store.history.published, context.plan.environment.name)
    return empty_source_in(context.plan.job, name, report_of, published)


def empty_source_in(
    job: Job,
    name: str,
    report_of: Callable[[str], NodeReport | None],
    published: Callable[[str, str], Execution | None],
) -> str | None:
    """`published` gives the result of another job's node."""
    nodes = [
        job.nodes[name],
        *(job.nodes[each] for each in sorted(job.partial_feeders([name])) if not job.nodes[each].keep),
    ]
    for node in nodes:
        if _must_have_rows(node) and _is_empty(report_of(node.name)):
            return node.name
        for other, source in (each.split() for key, each in node.foreign_inputs.items() if key not in node.followed):

            def report_there(name: str, other: str = other) -> NodeReport | None:
                return report_in(published(other, name))

            if _is_empty(report_there(source.node)) and (
                found := empty_source_in(job.upstream[other], source.node, report_there, published)
            ):
                return found if "/" in found else f"{other}/{found}"
    return None


def report_in(execution: Execution | None) -> NodeReport | None:
    return execution.report if execution else None


def _must_have_rows(node: Node) -> bool:
    may_be_empty = any(isinstance(check, MinRows) and not check.rows for check in node.checks)
    return node.is_source and not node.is_incremental and not may_be_empty


def _is_empty(report: NodeReport | None) -> bool:
    return report is not None and any(not report.outputs[name].rows for name in report.main_outputs)
