"""Suggestions and comparisons for a node, from the results that history has of it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from querylane_tui.core.analysis.comparing import Difference
from querylane_tui.core.analysis.snapshot import last_tables
from querylane_tui.core.analysis.suggesting import FEWEST_ROWS, Suggestion
from querylane_tui.core.analysis.trials import Trial
from querylane_tui.core.engines.base import StoredTable
from querylane_tui.core.gates.checks import Unique
from querylane_tui.core.problems import BadRequest
from querylane_tui.core.project.job import Node
from querylane_tui.core.queries.answer import NO_RUN
from querylane_tui.core.redaction import Redactor
from querylane_tui.core.run.planning.staleness import NodeState
from querylane_tui.store.records import Execution

NOTHING_TO_SUGGEST = (
    f"There is nothing to suggest. It takes {FEWEST_ROWS} rows, and leaves out the checks that are there."
)


def suggestions(trial: Trial, node: Node, states: Mapping[str, NodeState], redact: Redactor) -> list[Suggestion]:
    """Suggests checks, from published rows if there are any.

    It leaves out checks that the node has, or that hold a secret. Raises BadRequest or NodeError.
    """
    trusted = dict(states)
    trusted |= {name: replace(state, failure=None) for name, state in states.items() if state.published}
    tables = {name: table for name, (table, _) in last_tables(trusted, node.checked_sources).items()}
    if not tables:
        raise BadRequest(f"{node.name} has no result to suggest checks from. Run it first.")
    found = []
    for name, table in tables.items():
        for suggestion in trial.suggest(table, node.settings.rows_from):
            if len(node.checkable) > 1:
                suggestion.table["output"] = name
            shown = f"{suggestion.table} {suggestion.evidence}"
            if not suggestion.is_among(node.checks) and redact(shown) == shown:
                found.append(suggestion)
    return found


def comparison(
    trial: Trial, node: Node, published: Execution | None, other: Execution | None
) -> Iterator[str | Difference]:
    """Yields how each output differs from its published rows, with titles between.

    Raises BadRequest or NodeError.
    """
    if not (published and published.result and published.report.outputs):
        raise BadRequest(f"{node.name} has no published rows to compare with.")
    if not (other and other.result and other.report.outputs) or other.run == published.run:
        raise BadRequest(f"There are no rejected or debug rows of {node.name} to compare.")
    subject = "The preview" if other.run == NO_RUN else f"Run {other.run}"
    yield f"{subject} against the published run {published.run}"
    old = published.report.outputs
    new = other.report.outputs
    # One night's new rows have nothing to do with another's.
    names = [name for name in old | new if not (node.keep and name == node.new_output)]
    for name in names:
        if name not in new:
            yield f"{name} is only in run {published.run}"
        elif name not in old:
            yield f"{name} is only in {subject.lower()}"
        else:
            if len(names) > 1:
                yield name
            keys = (
                check.fields
                for check in node.checks
                if isinstance(check, Unique)
                and check.output in (None, name)
                and not (check.where or node.settings.rows_from)
            )
            key = next(keys, [])
            if node.keep and node.keep.mode == "upsert" and name == node.kept_output:
                key = node.keep.key or key
            yield trial.compare(StoredTable.of(published, name), StoredTable.of(other, name), key)
