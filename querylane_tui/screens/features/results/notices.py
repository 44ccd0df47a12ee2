"""What the user must know before trusting the rows in view, or why there are none."""

from rich.text import Text

from querylane_tui.screens.shared.state import ResultTable, WorkspaceState
from querylane_tui.widgets.theme import status, text


def notice_for(state: WorkspaceState, table: ResultTable | None) -> Text:
    if table is None:
        return _why_no_rows(state)
    run = table.execution.run
    if table.execution.result is None:
        return text(status("warning", f"The rows of run {run} are no longer kept."))
    match table.standing:
        case "stale":
            failure = state.node_state.failure
            words = f"↻ Stale, from run {run}. {state.node_state.reason}."
            if failure and failure.result:
                words += f" Press {state.key('table')} for its rows."
            return text(status("stale", words))
        case "rejected":
            return text(status("rejected", f"✗ Rejected in run {run}, not published: {table.execution.report.error}"))
        case "failing":
            return text(status("warning", f"All failing rows of {table.title}, in run {run}"))
        case "debug":
            return text(status("info", f"From debug run {run}. Esc goes back to what is published."))
        case "past":
            return text(status("info", f"From run {run}. Esc goes back to what is published."))

    change = table.execution.report.kept
    if change is not None and table.execution.basis.version and table.table == table.execution.basis.version.output:
        return text((f"Kept table. Run {run}: {change.summary}. {state.key('table')} shows those rows.", "dim"))
    return Text()


def _why_no_rows(state: WorkspaceState) -> Text:
    failure = state.node_state.failure
    published = state.node_state.published
    if failure:
        return text(status("failed", f"✗ Run {failure.run} failed: {failure.report.error}"))
    if state.node and state.node.is_export:
        notes = " ".join(published.report.notes) if published else ""
        return text((f"An export has no rows of its own. {notes}", "dim"))
    advice = f"Press {state.key('run_node')} to run this node, or {state.key('run_job')} for the whole job."
    return text((f"No result yet. {advice}", "dim"))
