"""The lines of the Log tab."""

from collections.abc import Iterator

from rich.text import Text

from querylane_tui.core.analysis.snapshot import JobView
from querylane_tui.core.problems import Problem
from querylane_tui.core.wording import local_time
from querylane_tui.screens.shared.state import WorkspaceState
from querylane_tui.screens.shared.summaries import failing_since, remark, run_entries, sparkline, usual_range
from querylane_tui.widgets.listing import Entry
from querylane_tui.widgets.log_entries import LogLine, heading, line_entry, problem_entries, report_entries, sql_entries
from querylane_tui.widgets.node_tree import CONNECTIONS
from querylane_tui.widgets.theme import status, text


def log_entries(state: WorkspaceState) -> list[Entry]:
    if state.reply or state.is_in_console:
        return list(_reply_entries(state))
    entries = list(problem_entries(_problems(state)))
    if state.refusal:
        entries.append(heading(status("failed", "The run couldn't start")))
        entries += [line_entry(LogLine("error", line)) for line in state.refusal.split("\n")]
    if state.selected.parent == CONNECTIONS:
        return entries + list(_connection_entries(state))
    if state.node:
        entries += _skipping_entries(state, state.node.name)
        if not state.executions() and not _problems(state) and not state.refusal:
            entries.append(remark("Nothing has run yet."))
        return entries + list(_node_entries(state, state.node.name))
    if state.view:
        return entries + list(_job_entries(state, state.view)) or [remark("Nothing has run yet.")]
    return entries or [remark(f"Press {state.key('add_node')} to add a node: from a data file, or in SQL.")]


def _reply_entries(state: WorkspaceState) -> Iterator[Entry]:
    if state.reply is None:
        yield remark("The console's queries leave no trace in the history of runs.")
    elif state.reply.error:
        yield line_entry(LogLine("error", state.reply.error))
    if state.answer:
        execution = state.answer.execution
        yield heading(
            status("info", "Query" if state.is_in_console else "Preview"), " · nothing was saved or published"
        )
        yield from report_entries(state.selected.name, execution.run, execution.report)
        yield from sql_entries(execution.report)


def _problems(state: WorkspaceState) -> list[Problem]:
    problems = list(state.snapshot.problems)
    if state.view and state.node:
        problems += state.view.job.problems + state.view.problems[state.node.name]
    elif state.view:
        problems += state.view.job.all_problems
    return problems


def _connection_entries(state: WorkspaceState) -> Iterator[Entry]:
    yield from problem_entries(state.snapshot.environment.broken.get(state.selected.name or "", []))
    if state.selected == CONNECTIONS:
        yield remark("Enter adds a connection.")
    else:
        yield remark("Enter edits and tests it. b browses its tables or files.")


def _job_entries(state: WorkspaceState, view: JobView) -> Iterator[Entry]:
    run = state.pinned
    if run is None and view.last_run:
        # The snapshot's copy leaves out the reports of the nodes that succeeded.
        run = state.store.history.run(view.last_run.id)
    if run:
        yield from run_entries(run)


def _skipping_entries(state: WorkspaceState, node: str) -> Iterator[Entry]:
    report = state.run_reports().get(state.selected.job or "", {}).get(node)
    if report and report.status == "skipped":
        yield from (line_entry(LogLine("skipped", note)) for note in report.notes)


def _node_entries(state: WorkspaceState, node: str) -> Iterator[Entry]:
    latest_first = state.executions()[::-1]
    for standing, execution in latest_first:
        when = f" · run {execution.run}"
        if execution.report.started_at:
            when += f" · {local_time(execution.report.started_at, '%b %d %H:%M:%S')}"
        if standing == "rejected":
            yield heading(status("failed", "Failed attempt"), when)
        else:
            yield heading(status(standing, f"{standing.capitalize()} result"), when)
        yield from report_entries(node, execution.run, execution.report)

    trends = state.trends()
    if any(len(trend.points) > 1 for trend in trends.values()):
        yield heading("Trends, the latest run on the right")
        for title, trend in trends.items():
            label = text(title, usual_range(trend), failing_since(trend))
            yield Entry(label, LogLine("trend", title), sparkline(trend), Text(), selectable=False)

    for _, execution in latest_first:
        yield heading(f"Executed SQL · run {execution.run}")
        yield from sql_entries(execution.report)
