"""What the user must know before trusting the rows in view, or why there are none."""

from rich.text import Text

from querylane_tui.core.queries.answer import Answer
from querylane_tui.core.wording import counted
from querylane_tui.screens.shared.state import Reply, ResultTable, WorkspaceState
from querylane_tui.store.records import CheckResult, TestResult
from querylane_tui.widgets.theme import status, text


def notice_for(state: WorkspaceState, table: ResultTable | None) -> Text:
    if state.reply:
        return _notice_of_a_reply(state, state.reply, table)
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


def _notice_of_a_reply(state: WorkspaceState, reply: Reply, table: ResultTable | None) -> Text:
    lines = []
    if reply.error:
        lines.append(text(status("error", f"✗ {reply.error}")))
    if table and table.standing == "failing":
        lines.append(text(status("warning", f"All failing rows of {table.title}, in the preview")))
    elif reply.answer:
        lines.append(_verdict(state, reply.answer))
        lines += [text(status("warning", f"⚠ {caution}")) for caution in reply.answer.cautions]
    return Text("\n").join(filter(None, lines))


def _verdict(state: WorkspaceState, answer: Answer) -> Text:
    """Says what a run would make of the previewed rows."""
    report = answer.execution.report
    if answer.has_gates_to_try:
        return text(("Trying the checks…", "dim")) if state.question else Text()
    gates: list[TestResult | CheckResult] = [*report.tests, *report.checks]
    if report.error:
        return text(status("error", f"✗ Would fail: {report.error}"))
    warnings = [gate.summary for gate in gates if gate.level == "warning"]
    warnings += [message.message for message in report.messages if message.level == "warning"]
    if warnings:
        more = f" (+{report.warnings - 1} more in the Log)" if report.warnings > 1 else ""
        return text(status("warning", f"⚠ Would warn: {warnings[0]}{more}"))
    if gates:
        return text(status("success", f"✓ Would pass {counted(len(gates), 'check')}"))
    return Text()


def _why_no_rows(state: WorkspaceState) -> Text:
    if state.is_in_console:
        advice = (
            f"Try FROM job.node. {state.key_in_text('run_node')} runs the query at the cursor, and changes nothing."
        )
        return text((advice, "dim"))
    failure = state.node_state.failure
    published = state.node_state.published
    if failure:
        return text(status("failed", f"✗ Run {failure.run} failed: {failure.report.error}"))
    if state.node and state.node.is_export:
        notes = " ".join(published.report.notes) if published else ""
        return text((f"An export has no rows of its own. {notes}", "dim"))
    advice = f"Press {state.key('run_node')} to run this node, {state.key('run_job')} for the whole job, or {state.key('preview')} to preview."
    return text((f"No result yet. {advice}", "dim"))
