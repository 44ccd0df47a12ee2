"""The lines of the Checks tab."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from querylane_tui.core.analysis.trends import Trend, check_key
from querylane_tui.core.gates.check import Check
from querylane_tui.core.project.job import Node
from querylane_tui.screens.shared.state import WorkspaceState
from querylane_tui.screens.shared.summaries import failing_since, remark, sparkline
from querylane_tui.store.records import CheckResult
from querylane_tui.widgets.form_fields import as_text
from querylane_tui.widgets.listing import Entry
from querylane_tui.widgets.theme import status, text

ADD_CHECK = -1
"""The value of the list's last line, in place of a check's position."""

_MARKS = {"success": "✓ ", "warning": "⚠ ", "error": "✗ "}


def check_entries(state: WorkspaceState, node: Node) -> Iterator[Entry]:
    # Where any check is invalid, the valid ones can't be matched to their tables.
    if len(node.checks) == len(node.check_tables):
        yield from _valid_entries(state, node)
    else:
        for index, table in enumerate(node.check_tables):
            kind = table.get("kind", "?") if isinstance(table, dict) else table
            yield Entry(text(as_text(kind), ("  See the problem in the Log", "dim")), index, Text(), _not_run())
    yield Entry(text(("+ Add check", "blue")), ADD_CHECK)
    if node.settings.rows_from:
        yield remark(f"Rows from: {node.settings.rows_from}")


def _valid_entries(state: WorkspaceState, node: Node) -> Iterator[Entry]:
    latest = state.latest_execution()
    results = []
    if latest and state.node_state.reason != "Its checks changed":
        results = latest.report.checks
    keys: list[str] = []
    for index, check in enumerate(node.checks):
        keys.append(check_key(check.title, keys))
        result = result_of(node, results, index)
        yield _entry(index, check, result, state.trends().get(keys[-1]) if result else None)


def result_of(node: Node, results: Sequence[CheckResult], index: int) -> CheckResult | None:
    """Returns the result of the node's check at this position. A run without new rows may have only some results."""
    if len(results) == len(node.checks):
        return results[index]
    if index >= len(node.checks):
        return None
    return next((result for result in results if result.title == node.checks[index].title), None)


def _entry(index: int, check: Check, result: CheckResult | None, trend: Trend | None) -> Entry:
    mark = _not_run()
    detail = "Not run yet"
    if result and (result.title, result.on_fail) == (check.title, check.on_fail):
        meaning = "success" if result.passed else result.level
        mark = text(status(meaning, _MARKS[meaning]))
        detail = result.detail
    if result and result.hint and not result.passed:
        detail += f". {result.hint}"
    right = text((check.on_fail, "dim"))
    if trend and len(trend.points) > 1:
        right = text(sparkline(trend), " ", right)
    return Entry(text(check.title, (f"  {detail}", "dim"), failing_since(trend)), index, right, mark)


def _not_run() -> Text:
    return text(status("none", "○ "))
