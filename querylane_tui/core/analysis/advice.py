"""Suggestions for a node, from the results that history has of it."""

from collections.abc import Mapping
from dataclasses import replace

from querylane_tui.core.analysis.snapshot import last_tables
from querylane_tui.core.analysis.suggesting import FEWEST_ROWS, Suggestion
from querylane_tui.core.analysis.trials import Trial
from querylane_tui.core.problems import BadRequest
from querylane_tui.core.project.job import Node
from querylane_tui.core.redaction import Redactor
from querylane_tui.core.run.planning.staleness import NodeState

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
