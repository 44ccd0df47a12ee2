"""The texts about runs, trends and schedules that several features show."""

from collections.abc import Iterator
from datetime import UTC, datetime

from rich.text import Text

from querylane_tui.core.analysis.trends import Trend
from querylane_tui.core.project.schedule import Schedule
from querylane_tui.core.queries.answer import Answer
from querylane_tui.core.wording import age, duration, local_time, rounded
from querylane_tui.screens.shared.state import ResultTable, WorkspaceState
from querylane_tui.store.records import Run
from querylane_tui.widgets.listing import Entry
from querylane_tui.widgets.log_entries import LogLine, heading, line_entry, report_entries
from querylane_tui.widgets.node_tree import SYMBOLS
from querylane_tui.widgets.theme import status, text


def remark(words: str) -> Entry:
    """Returns a dim line for a list, which the cursor skips."""
    return Entry(text((words, "dim")), lead=Text(), selectable=False)


def sparkline(trend: Trend) -> Text:
    line = Text(end="")
    for bar, passed in trend.bars():
        if not trend.is_gate:
            line.append(bar, "cyan")
        elif passed:
            line.append(bar, "green")
        else:
            line.append(bar, "red")
    return line


def usual_range(trend: Trend) -> Text:
    if trend.usual_range is None:
        return Text()
    low, high = map(rounded, trend.usual_range)
    return text((f" · usually {low} to {high}", "dim"))


def failing_since(trend: Trend | None) -> Text:
    if trend and trend.failing_since:
        return text((f" · failing since run {trend.failing_since}", "yellow"))
    return Text()


def run_outcome(run: Run) -> Text:
    number = f"debug #{run.id}" if run.debug else f"#{run.id}"
    outcome = text(status(run.status, f"{SYMBOLS[run.status]} {number} {run.status}"))
    if run.status != "running":
        outcome.append(f" · Warnings: {run.warnings}", "yellow" if run.warnings else "")
    return outcome


def run_entries(run: Run) -> Iterator[Entry]:
    when = f" · {local_time(run.started_at)}"
    if run.seconds is not None:
        when += f" · {duration(run.seconds)}"
    if run.is_for_another_day:
        when = f" · for {run.run_date}{when}"
    yield Entry(text(run_outcome(run), (when, "dim")), selectable=False)
    if run.error:
        yield line_entry(LogLine("error", run.error))
    if run.status == "stopped":
        yield heading(status("failed", "Failed checks"))
        for name, report in run.nodes.items():
            for check in report.checks:
                if check.stops:
                    yield line_entry(LogLine("error", f"{name}: {check.summary}", name, run.id, check.evidence))
    failures_first = sorted(run.nodes.items(), key=lambda item: (item[1].status != "failed", not item[1].warnings))
    for name, report in failures_first:
        outcome = (
            status(report.status, "reused") if report.reused and report.status == "success" else status(report.status)
        )
        yield heading(status(report.status, f"{SYMBOLS[report.status]} "), (name, "bold"), " ", outcome)
        yield from (entry for entry in report_entries(name, run.id, report, samples=5) if entry.value.level != "passed")


def file_caption(state: WorkspaceState) -> Text:
    """Returns the upper pane's caption: where the selection's code is, and whether it has unsaved text."""
    if state.is_in_console:
        return text(("console", "dim"))
    template = state.node.settings.template if state.node else None
    caption = text((state.file or template or "", "dim"))
    if state.file in state.drafts.by_file:
        return text(caption, status("warning", " * unsaved"))
    return caption


def result_caption(state: WorkspaceState, table: ResultTable | None, position: str = "") -> Text:
    """Returns the lower pane's caption: the standing, run and age of this table, or else of the latest execution."""
    if state.answer:
        return _answer_caption(state, state.answer, table, position)
    executions = state.executions()
    facts = []
    if table:
        standing = table.standing
        execution = table.execution
        if standing != "failing" and len(execution.report.outputs) > 1:
            facts.append(table.title)
    elif executions:
        standing, execution = executions[-1]
        if standing == "rejected":
            standing = "failed"
    else:
        return Text()
    facts += [position, f"#{execution.run}"]
    if execution.report.started_at:
        facts.append(age(execution.report.started_at))
    return text(status(standing), " · ", " · ".join(filter(None, facts)))


def _answer_caption(state: WorkspaceState, answer: Answer, table: ResultTable | None, position: str) -> Text:
    what = "query" if state.is_in_console else "preview"
    facts = [answer.title.removeprefix("the ")]
    if table and table.standing != "failing" and len(answer.execution.report.outputs) > 1:
        facts = [table.title]
    if answer.is_partial and position:
        position = position.replace(" of ", " of the first ") if " of " in position else f"first {position}"
    facts += [position, duration(answer.execution.report.seconds)]
    return text(status("info", what), " · ", " · ".join(filter(None, facts)))


def schedule_in_words(schedule: Schedule) -> Text:
    coming = "Disabled"
    if schedule.enabled and schedule.after:
        coming = "Each time that the whole of it has succeeded, by a schedule or by hand"
    elif schedule.enabled:
        coming = "Next: " + " · ".join(map(_firing_time, schedule.firings(datetime.now(UTC), 3)))
    return text(status("info", schedule.in_words()), "\n", (coming, "dim"), lines=True)


def _firing_time(firing: datetime) -> str:
    if firing.second:
        return f"{firing:%a %d %b %H:%M:%S}"
    return f"{firing:%a %d %b %H:%M}"
