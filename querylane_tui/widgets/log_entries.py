"""An execution as the lines of the Log."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from querylane_tui.core.problems import Problem
from querylane_tui.core.wording import counted, duration
from querylane_tui.store.records import NodeReport, Row
from querylane_tui.widgets.listing import Entry
from querylane_tui.widgets.small_table import sample_lines
from querylane_tui.widgets.theme import STYLES, Part, status, text

RANKS = {"error": 2, "warning": 1}


@dataclass(frozen=True)
class LogLine:
    """A line of the Log. Enter on it opens its rows if it has any, or else its line of code, or else its whole text."""

    level: str
    words: str
    node: str | None = None
    run: int | None = None
    table: str | None = None
    line: int | None = None
    file: str | None = None


def heading(*parts: Part) -> Entry:
    return Entry(text(("── ", "dim"), *parts), selectable=False)


def problem_entries(problems: Sequence[Problem]) -> Iterator[Entry]:
    for problem in problems:
        yield line_entry(LogLine("error", str(problem), line=problem.line, file=problem.file))


def report_entries(node: str | None, run: int, report: NodeReport, *, samples: int = 2) -> Iterator[Entry]:
    """Yields a report's lines. What went wrong comes first, since a small pane shows only the first lines."""

    def line(level: str, words: str, table: str | None = None, at: int | None = None) -> LogLine:
        return LogLine(level, words, node, run, table, at)

    def with_samples(found: LogLine, rows: Sequence[Row], columns: Sequence[str]) -> Iterator[Entry]:
        yield line_entry(found)
        for row in sample_lines(rows[:samples], columns, f"bold {STYLES[found.level]}"):
            yield Entry(text(" " * 8, row), found, selectable=False)

    gates: list[tuple[LogLine, Sequence[Row], Sequence[str]]] = []
    gates += [(line(test.level, test.summary, test.evidence, test.line), test.samples, ()) for test in report.tests]
    gates += [
        (line(check.level, check.summary, check.evidence), check.samples, check.columns) for check in report.checks
    ]
    if report.error is not None and report.error not in [found.words for found, _, _ in gates]:
        yield line_entry(line("error", report.error, at=report.error_line))
    for found, rows, columns in sorted(gates, key=lambda gate: -RANKS.get(gate[0].level, 0)):
        if found.level != "passed":
            yield from with_samples(found, rows, columns)
    for message, at in zip(report.messages, report.message_lines, strict=True):
        if (message.level, message.message) != ("error", report.error):
            yield line_entry(line(message.level, message.message, at=at))
    if report.messages_omitted:
        yield line_entry(line("", f"… and {report.messages_omitted} more"))
    for name, output in report.outputs.items():
        facts = [name, counted(output.rows, "row"), duration(output.seconds)]
        if output.is_new_rows and report.kept is not None:
            facts[-1] = report.kept.summary
        yield line_entry(line("output", " · ".join(facts), name))
    yield from (line_entry(found) for found, _, _ in gates if found.level == "passed")
    yield from (line_entry(line("note", note)) for note in report.notes)
    if report.reused:
        yield line_entry(line("note", "Reused: a stored result had the same code, settings and input rows."))
    elif report.why_computed:
        yield line_entry(line("note", f"Not reused. {report.why_computed}."))


def sql_entries(report: NodeReport) -> Iterator[Entry]:
    for statement in report.statements:
        yield Entry(
            text(status("sql", "sql     "), (" ".join(statement.sql[:500].split()), "dim")),
            LogLine("sql", statement.sql),
        )


def line_entry(line: LogLine) -> Entry:
    colour = "success" if line.level == "passed" else line.level
    entry = Entry(text(line.words, lines=True), line, lead=text(status(colour, line.level.ljust(8))))
    if line.table and line.level != "output":
        entry.right = text(("⏎ rows", "blue"))
    return entry
