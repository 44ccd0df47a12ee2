"""Suggestions and comparisons for a node, from the results that history has of it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from querylane_tui.core.engines.base import Table
from querylane_tui.core.gates.checks import Unique
from querylane_tui.core.problems import BadRequest
from querylane_tui.core.project.job import Node
from querylane_tui.core.redaction import Redactor
from querylane_tui.core.run.staleness import NodeState
from querylane_tui.core.workbench.snapshot import last_tables
from querylane_tui.core.workbench.suggesting import FEWEST_ROWS, Suggestion
from querylane_tui.core.workbench.trials import Trial
from querylane_tui.store.records import Execution

NOTHING_TO_SUGGEST = (
    f"There is nothing to suggest. It takes {FEWEST_ROWS} rows, and leaves out the checks that are there."
)


def suggestions(trial: Trial, node: Node, states: Mapping[str, NodeState], redact: Redactor) -> list[Suggestion]:
    """From published rows if there are any. None that the node has, or that holds a secret. Raises BadRequest or NodeError."""
    trusted = {name: replace(state, failure=None) if state.published else state for name, state in states.items()}
    tables = {name: table for name, (table, _) in last_tables(trusted, node.checked_sources).items()}
    if not tables:
        raise BadRequest(f"{node.name} has no result to suggest checks from. Run it first.")
    found = [
        Suggestion(each.table | ({"output": name} if len(node.checkable) > 1 else {}), each.evidence)
        for name, table in tables.items()
        for each in trial.suggest(table, node.settings.rows_from)
    ]
    return [
        each
        for each in found
        if not each.is_among(node.checks) and redact(shown := f"{each.table} {each.evidence}") == shown
    ]


def comparison(
    trial: Trial, node: Node, published: Execution | None, other: Execution | None
) -> Iterator[tuple[str, str]]:
    """As `Difference.lines`, for every output. Raises BadRequest or NodeError."""
    if not (published and published.result and published.report.outputs):
        raise BadRequest(f"{node.name} has no published rows to compare with.")
    if not (other and other.result and other.report.outputs) or other.run == published.run:
        raise BadRequest(f"There are no rejected or debug rows of {node.name} to compare.")
    yield "title", f"Run {other.run} against the published run {published.run}"
    old, new = published.report.outputs, other.report.outputs
    for name in old | new:
        if len(old | new) > 1:
            yield (
                "title",
                name
                if name in old and name in new
                else f"{name} is only in run {(other if name in new else published).run}",
            )
        if name in old and name in new:
            keys = (
                check.fields
                for check in node.checks
                if isinstance(check, Unique)
                and check.output in (None, name)
                and not (check.where or node.settings.rows_from)
            )
            yield from trial.compare(Table(published.result, name), Table(other.result, name), next(keys, [])).lines()
