"""A job's books as `state` and the app show them. These shapes are also the `--json` output."""

from datetime import date

from msgspec import Struct

from querylane_tui.store.books import Books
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


class Debt(Struct):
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
    owed: list[Debt] = []
    unfinished: list[UnfinishedWrite] = []
    quarantined: list[Quarantined] = []
    tables: list[TableState] = []


def summarise(progress: Progress, history: History) -> Summary:
    books = progress.books()
    summary = Summary(tables=table_states(books, history))
    watermarks = progress.watermarks()
    # A run that died has left progress, which the next run will store.
    for node, pending in books.unconfirmed.items():
        watermarks[node] = watermarks.get(node, {}) | pending.new_progress.watermarks
    for node, marks in watermarks.items():
        source_state = books.source_states.get(node)
        if node in books.unconfirmed:
            source_state = books.unconfirmed[node].source_state
        for param, mark in marks.items():
            window = source_state.windows.get(param) if source_state else None
            since = None
            if window and window.since and window.since != mark:
                since = window.since.text
            summary.watermarks.append(WatermarkState(node, param, mark.column, mark.text, since))
    for node, param in progress.file_params():
        summary.loaded_files.append(FilesState(node, param, [name for name, _, _ in progress.files(node, param)]))
    for export in dict.fromkeys(account.export for account in books.accounts.values()):
        owed = [batch for batch in books.owed_to(export) if batch.rows]
        summary.owed += (Debt(export, batch.node, batch.kind, batch.run, batch.date, batch.size) for batch in owed)
    for account in books.accounts.values():
        attempt = account.attempt
        if attempt:
            accepted = attempt.accepted if attempt.outbox else None
            summary.unfinished.append(UnfinishedWrite(account.export, attempt.date, attempt.rows, accepted))
    for quarantined in books.quarantined:
        summary.quarantined.append(
            Quarantined(
                quarantined.node, quarantined.run, quarantined.rows, f"{quarantined.execution}.{quarantined.table}"
            )
        )
    return summary


def table_states(books: Books, history: History) -> list[TableState]:
    states = []
    for node, table in books.tables.items():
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
