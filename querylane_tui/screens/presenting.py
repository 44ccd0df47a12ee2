"""What the workspace's lists and bars say about the selection."""

from collections.abc import Iterator

from rich.text import Text

from querylane_tui.core.analysis.trends import Trend, check_key
from querylane_tui.core.project.job import Node
from querylane_tui.core.wording import age, counted, duration, local_time
from querylane_tui.screens.desk import Desk, Rows
from querylane_tui.screens.scheduling import schedule_in_words
from querylane_tui.store.records import Run
from querylane_tui.widgets.form_fields import as_text, shown_value
from querylane_tui.widgets.graph_drawing import graph_rows
from querylane_tui.widgets.listing import Entry
from querylane_tui.widgets.log_entries import LogLine, heading, line_entry, problem_entries, report_entries, sql_entries
from querylane_tui.widgets.looks import fitted, status, text
from querylane_tui.widgets.node_tree import CONNECTIONS, SYMBOLS, Item, node_marks

ADD_CHECK = -1


def remark(words: str) -> Entry:
    return Entry(text((words, "dim")), lead=Text(), selectable=False)


def sparkline(trend: Trend) -> Text:
    return text(*((bar, "cyan" if not trend.is_gate else "green" if passed else "red") for bar, passed in trend.bars()))


def _failing_since(trend: Trend | None) -> Text:
    if trend and trend.failing_since:
        return text((f" · failing since run {trend.failing_since}", "yellow"))
    return Text()


def run_outcome(run: Run) -> Text:
    warnings = ("" if run.status == "running" else f" · Warnings: {run.warnings}", "yellow" if run.warnings else "")
    return text(status(run.status, f"{SYMBOLS[run.status]} {'debug ' * run.debug}#{run.id} {run.status}"), warnings)


def whereabouts(desk: Desk) -> Text:
    snapshot = desk.snapshot
    job = ""
    if desk.selected.job:
        job = text((" › ", "dim"), (desk.selected.job, "bold"))
    branch = ""
    if snapshot.branch:
        branch = text((" · ", "dim"), snapshot.branch)
    engine = ""
    if desk.view and desk.view.job.engine:
        engine = text((f" on {desk.view.job.engine}", "dim"))
    return text(
        (snapshot.project.name, "bold"), job, engine, (" · ", "dim"), (snapshot.environment.name, "cyan"), branch
    )


def caution(desk: Desk, rows: Rows | None) -> Text:
    """What the user must know before trusting the rows, or why there are none."""
    node = desk.node
    state = desk.state
    if rows is None:
        if state.failure:
            return text(status("failed", f"✗ Run {state.failure.run} failed: {state.failure.report.error}"))
        if node and node.is_export:
            notes = ""
            if state.published:
                notes = " ".join(state.published.report.notes)
            return text((f"An export has no rows of its own. {notes}", "dim"))
        return text(("No result yet. Press r to run this node, or R for the whole job.", "dim"))
    run = rows.execution.run
    if rows.execution.result is None:
        return text(status("warning", f"The rows of run {run} are no longer kept."))
    match rows.standing:
        case "stale":
            others = ""
            if state.failure and state.failure.result:
                others = " Press o for its rows."
            return text(status("stale", f"↻ Stale, from run {run}. {state.reason}.{others}"))
        case "rejected":
            return text(status("rejected", f"✗ Rejected in run {run}, not published: {rows.execution.report.error}"))
        case "failing":
            return text(status("warning", f"All failing rows of {rows.title}, in run {run}"))
        case "debug" | "past":
            return text(
                status(
                    "info",
                    f"From {'debug ' * (rows.standing == 'debug')}run {run}. Esc goes back to what is published.",
                )
            )
    return Text()


def result_caption(desk: Desk, rows: Rows | None, position: str) -> Text:
    standing, execution = (rows.standing, rows.execution) if rows else next(reversed(desk.executions()), ("", None))
    if execution is None:
        return Text()
    if standing == "rejected" and not rows:
        standing = "failed"
    several = rows and rows.standing != "failing" and len(execution.report.outputs) > 1
    facts = [
        rows.title if rows and several else "",
        position,
        f"#{execution.run}",
        age(started) if (started := execution.report.started_at) else "",
    ]
    return text(status(standing), " · ", " · ".join(filter(None, facts)))


def log_entries(desk: Desk) -> Iterator[Entry]:
    view = desk.view
    node = desk.node
    problems = desk.snapshot.problems + (
        view.job.problems + view.problems[node.name] if view and node else view.job.all_problems if view else []
    )
    yield from problem_entries(problems)
    if desk.refusal:
        yield heading(status("failed", "The run couldn't start"))
        yield from (line_entry(LogLine("error", line)) for line in desk.refusal.split("\n"))
    if view and not node and (run := desk.pinned or (view.last_run and desk.store.history.run(view.last_run.id))):
        yield from run_entries(run)
    if (
        node
        and (report := desk.progress().get(desk.selected.job or "", {}).get(node.name))
        and report.status == "skipped"
    ):
        yield from (line_entry(LogLine("skipped", note)) for note in report.notes)
    executions = desk.executions()
    for standing, execution in reversed(executions):
        started = execution.report.started_at
        when = ""
        if started:
            when = f" · {local_time(started, '%b %d %H:%M:%S')}"
        if standing == "rejected":
            yield heading(status("failed", "Failed attempt"), f" · run {execution.run}{when}")
        else:
            yield heading(status(standing, f"{standing.capitalize()} result"), f" · run {execution.run}{when}")
        yield from report_entries(desk.selected.name or "", execution.run, execution.report)
    if node and any(len(trend.points) > 1 for trend in desk.trends().values()):
        yield heading("Trends, the latest run on the right")
        for title, trend in desk.trends().items():
            yield Entry(
                text(title, _failing_since(trend)), LogLine("trend", title), sparkline(trend), Text(), selectable=False
            )
    for _, execution in reversed(executions):
        yield heading(f"Executed SQL · run {execution.run}")
        yield from sql_entries(execution.report)
    if desk.selected.parent == CONNECTIONS:
        yield from problem_entries(desk.snapshot.environment.broken.get(desk.selected.name or "", []))
        yield remark(
            "Enter adds a connection."
            if desk.selected == CONNECTIONS
            else "Enter edits and tests it. b browses a database's tables."
        )
    elif not (problems or executions or desk.refusal or (view and not node and view.last_run)):
        yield remark("Nothing has run yet." if view else "Press a to add a node: from a data file, or in SQL.")


def run_entries(run: Run) -> Iterator[Entry]:
    if run.seconds is None:
        took = ""
    else:
        took = f" · {duration(run.seconds)}"
    yield Entry(text(run_outcome(run), (f" · {local_time(run.started_at)}{took}", "dim")), selectable=False)
    if run.error:
        yield line_entry(LogLine("error", run.error))
    if run.status == "stopped":
        yield heading(status("failed", "Failed checks"))
        for name, report in run.nodes.items():
            for check in report.checks:
                if check.stops:
                    yield line_entry(LogLine("error", f"{name}: {check.summary}", name, run.id, check.evidence))
    for name, report in sorted(run.nodes.items(), key=lambda item: (item[1].status != "failed", not item[1].warnings)):
        yield heading(status(report.status, f"{SYMBOLS[report.status]} "), (name, "bold"), " ", status(report.status))
        yield from (entry for entry in report_entries(name, run.id, report, samples=5) if entry.value.level != "passed")


def check_entries(desk: Desk) -> Iterator[Entry]:
    node = desk.node
    executions = desk.executions()
    assert node
    results = executions[-1][1].report.checks if executions else []
    is_current = desk.state.reason != "Its checks changed"
    keys: list[str] = []
    for index, table in enumerate(node.check_tables):
        check = None
        if len(node.checks) == len(node.check_tables):
            check = node.checks[index]
        result = None
        if check and is_current and index < len(results):
            result = results[index]
        if result and check and (result.title, result.on_fail) == (check.title, check.on_fail):
            meaning = "success" if result.passed else result.level
            mark = status(meaning, {"success": "✓ ", "warning": "⚠ ", "error": "✗ "}[meaning])
            detail = result.detail
        else:
            mark = status("none", "○ ")
            detail = "Not run yet" if check else "See the problem in the Log"
        if check:
            title = check.title
        else:
            title = as_text(table.get("kind", "?") if isinstance(table, dict) else table)
        keys.append(check_key(title, keys))
        trend = desk.trends().get(keys[-1]) if result else None
        right = text(
            sparkline(trend) + " " if trend and trend.points[1:] else "", (check.on_fail if check else "", "dim")
        )
        hint = ""
        if result and result.hint and not result.passed:
            hint = f". {result.hint}"
        yield Entry(text(title, (f"  {detail}{hint}", "dim"), _failing_since(trend)), index, right, text(mark))
    yield Entry(text(("+ Add check", "blue")), ADD_CHECK)
    if node.settings.rows_from:
        yield remark(f"Rows from: {node.settings.rows_from}")


def _job_settings(desk: Desk) -> Iterator[Entry]:
    rule = desk.view.job.schedule if desk.view else None
    yield Entry(
        schedule_in_words(rule) if rule else text(("None", "dim")), "schedule", lead=text(("Schedule       ", "blue"))
    )
    if rule and rule.enabled:
        idle = status("warning", "Not running, so the schedule won't fire")
    else:
        idle = "Not running", "dim"
    yield Entry(text("Running" if desk.snapshot.daemon else idle), "daemon", lead=text(("Daemon         ", "blue")))
    yield Entry(text(("For scheduled runs", "dim")), "notifications", lead=text(("Notifications  ", "blue")))


def _progress(desk: Desk, node: Node) -> Iterator[tuple[str, str, Text]]:
    """How far the node has loaded, and the rows that wait at it."""
    progress = desk.store.progress(desk.snapshot.environment.name, desk.selected.job or "")
    for name, mark in progress.watermarks().get(node.name, {}).items():
        yield "progress", f"{name} is now", text(status("info", mark.text), (f" in {mark.column}", "dim"))
    for name in node.script.params:
        files = progress.files(node.name, name)
        if files:
            yield (
                "progress",
                "Loaded",
                text(status("info", counted(len(files), "file")), (f", last {files[-1][0]}", "dim")),
            )
    state = desk.view.states.get(node.name) if desk.view else None
    if state and state.owed_rows:
        yield "progress", "Owed", text(status("warning", counted(state.owed_rows, "row")))
    if state and state.waiting_rows:
        yield "progress", "Quarantined", text(status("warning", counted(state.waiting_rows, "row")))


def setting_entries(desk: Desk) -> Iterator[Entry]:
    node = desk.node
    if node is None:
        yield from _job_settings(desk)
        return
    script = node.script
    settings = node.settings
    rows = [(f"inputs.{name}", f"Input {name}", text(settings.inputs.get(name, name))) for name in script.inputs]
    if node.chart:
        rows += [(f"chart.{key}", key, text(as_text(value))) for key, value in node.chart if value]
    for name, param in script.params.items() if not node.chart else ():
        given = None
        if name in settings.params:
            given = text(as_text(shown_value(settings.params[name])))
        unset = text(
            status("error", "needs a value")
            if param.default is None
            else (f"{as_text(param.default)} (default)", "dim")
        )
        rows.append((f"params.{name}", name, unset if given is None else given))
    rows += [("after", "After", text(", ".join(node.after)))] if node.after else []
    rows += _progress(desk, node)
    width = min(max((len(label) for _, label, _ in rows), default=0) + 2, 24)
    for key, label, value in rows:
        yield Entry(value, key, lead=fitted(text((label, "blue")), width))
    if not rows:
        yield remark("No inputs or parameters. Declare them in the code: -- @input name, -- @param name: text")
    about = " · ".join(
        filter(None, [script.label, script.description, settings.template and f"Template {settings.template}"])
    )
    if about:
        yield remark(about)


def graph_entries(desk: Desk) -> Iterator[Entry]:
    view = desk.view
    assert view
    rows = list(graph_rows(view.job))
    live = desk.progress().get(view.job.name, {})
    width = max((len(left) + len(right) for _, left, right in rows), default=0)
    for name, left, right in rows:
        node = view.job.nodes[name]
        symbol, marks = node_marks(view, node, live)
        if node.chart:
            kind = "chart"
        else:
            kind = node.script.kind.name.replace("transform", "")
        facts = [node.script.label, kind, counted(len(node.checks), "check") if node.checks else ""]
        drawing = text((left, "dim"), symbol, (right.ljust(width - len(left)), "dim"))
        yield Entry(
            text(drawing, name, ("  " + " · ".join(filter(None, facts)), "dim")),
            Item("node", view.job.name, name),
            marks,
        )
    if not rows:
        yield remark("This job has no nodes yet. Press a to add one.")
