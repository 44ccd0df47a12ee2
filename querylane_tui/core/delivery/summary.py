"""A job's delivery log as `state` and the app show them. These shapes are also the `--json` output."""

from datetime import date

from msgspec import Struct

from querylane_tui.store.deliveries import Deliveries
from querylane_tui.store.history import History
from querylane_tui.store.progress import Progress
from querylane_tui.store.records import TableChange


class WatermarkState(Struct):
    node: str
    parameter: str
    column: str
    value: str
    reads_from: str | None
    """Where the next run starts, if it looks back."""


class FilesState(Struct):
    node: str
    parameter: str
    files: list[str]
    """The names, the oldest first."""


class Pending(Struct):
    export: str
    node: str
    kind: str
    run: int
    date: date
    rows: int


class UnfinishedWrite(Struct):
    export: str
    date: date
    rows: int
    requests_accepted: int | None


class Quarantined(Struct):
    node: str
    run: int
    rows: int
    show: str
    """The name by which `show` finds the rows in that run."""
    waits_for: list[str]
    """The exports and kept tables that went without them."""


class TableVersion(Struct):
    run: int
    date: date
    rows: int
    change: TableChange
    is_undone: bool
    """Whether a rollback has taken it back."""


class TableState(Struct):
    node: str
    run: int
    """The version in force, or 0 if there is none."""
    versions: list[TableVersion]
    """The newest first."""


class Summary(Struct):
    watermarks: list[WatermarkState] = []
    loaded_files: list[FilesState] = []
    owed: list[Pending] = []
    unfinished: list[UnfinishedWrite] = []
    quarantined: list[Quarantined] = []
    tables: list[TableState] = []


def summarise(progress: Progress, history: History) -> Summary:
    facts = progress.deliveries()
    summary = Summary(tables=table_states(facts, history))
    watermarks = progress.watermarks()
    sources = dict(facts.sources)
    # A run that died has left progress, which the next run will store.
    for read in facts.reads.values():
        if read.source:
            watermarks[read.node] = watermarks.get(read.node, {}) | read.watermarks
            sources[read.node] = read.source
    for node, marks in watermarks.items():
        for param, mark in marks.items():
            window = sources[node].windows.get(param) if node in sources else None
            since = None
            if window and window.since and window.since != mark:
                since = window.since.text
            summary.watermarks.append(WatermarkState(node, param, mark.column, mark.text, since))
    for node, param in progress.file_params():
        summary.loaded_files.append(FilesState(node, param, [file.name for file in progress.files(node, param)]))
    for node in dict.fromkeys(destination.node for destination in facts.destinations.values()):
        for batch in facts.pending_at(node):
            if batch.rows:
                summary.owed.append(Pending(node, batch.source, batch.kind, batch.run, batch.date, batch.size))
    for destination in facts.destinations.values():
        begun = destination.begun
        if begun:
            accepted = begun.accepted if begun.outbox else None
            summary.unfinished.append(UnfinishedWrite(destination.node, begun.date, begun.rows, accepted))
    for rows in facts.quarantined.values():
        takers = sorted({facts.destinations[id].node for id in rows.destinations if id in facts.destinations})
        summary.quarantined.append(
            Quarantined(rows.node, rows.run, rows.rows, f"{rows.execution}.{rows.table}", takers)
        )
    return summary


def table_states(facts: Deliveries, history: History) -> list[TableState]:
    states = []
    for node, table in facts.tables.items():
        line = table.line_to(table.current)
        versions = []
        for version in reversed(table.versions):
            execution = history.execution(version.run, node)
            if execution and execution.basis.version:
                change = execution.report.kept or TableChange()
                rows = execution.basis.version.rows
                versions.append(TableVersion(version.run, version.date, rows, change, version not in line))
        states.append(TableState(node, table.current, versions))
    return states
