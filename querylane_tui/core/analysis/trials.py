"""Work on stored results and resources outside a run: trying settings before they are saved, suggesting, comparing."""

import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from querylane_tui.core.analysis.comparing import difference
from querylane_tui.core.analysis.difference import Difference
from querylane_tui.core.analysis.suggesting import Suggestion, suggest_checks
from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.filesystems.base import FileSystemType
from querylane_tui.core.connectors.resource_settings import RequestSettings
from querylane_tui.core.connectors.resources import Request, Resource
from querylane_tui.core.engines.base import Cells, Engine, Session, SessionScope, StoredTable
from querylane_tui.core.engines.rows import PathLeadsNowhere
from querylane_tui.core.gates.check import Check, referred_table
from querylane_tui.core.gates.check_runner import CheckRunner
from querylane_tui.core.gates.checks import References
from querylane_tui.core.gates.drift import DriftCheck
from querylane_tui.core.problems import Cancelled, NodeError, unknown
from querylane_tui.core.project.project import Project
from querylane_tui.core.project.results import Results
from querylane_tui.core.sql.macros import Macro, calls_in
from querylane_tui.core.sql.paths import parse_path
from querylane_tui.core.sql.quoting import identifier
from querylane_tui.core.sql.scanner import scan
from querylane_tui.core.wording import counted
from querylane_tui.store.records import CheckResult, Column

PREVIEW_ROWS = 8


@dataclass
class CheckTrial:
    fields: list[str] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)
    result: CheckResult | None = None


@dataclass
class Preview:
    columns: list[Column]
    rows: list[Cells]
    notes: list[str]


def macros_of(check: Check, project: Project) -> list[Macro]:
    return project.macros.behind(name for sql in check.expressions.values() for name in calls_in(scan(sql)))


class Trial:
    """Works in one thread, and can be interrupted from another. Methods raise NodeError or Cancelled."""

    def __init__(self, results: Results) -> None:
        self._results = results
        self._engine: Engine | None = None
        self._dropped = threading.Event()

    def interrupt(self) -> None:
        self._dropped.set()
        if self._engine:
            self._engine.interrupt()

    def check(
        self,
        table: StoredTable,
        rows_from: str | None,
        fields: Sequence[str],
        check: Check | None,
        others: Mapping[str, StoredTable],
    ) -> CheckTrial:
        """Tries a check on stored rows.

        Its SQL must have been inspected. `others` are the results that a `to` can name.
        """
        if isinstance(check, References) and check.to not in others:
            raise NodeError(unknown("node with a result", check.to, others))
        referred = {}
        if isinstance(check, References):
            referred = {referred_table(check.to): others[check.to]}
        macros = macros_of(check, self._results.project) if check else []
        with self._session(SessionScope({"rows": table} | referred, macros=macros)) as session:
            trial = CheckTrial()
            try:
                rows = session.rows("rows", parse_path(rows_from) if rows_from else None)
                trial.fields = rows.field_names()
                trial.absent = [name for name in fields if rows.field(name) is None]
            except PathLeadsNowhere:
                trial.absent = [rows_from or ""]
            if check:
                runner = CheckRunner(session, rows_from)
                runner.judge("rows", {1: check})
                trial.result = runner.results[1]
                if isinstance(check, DriftCheck) and trial.result.passed:
                    trial.result.detail = "The next run is compared with the published rows"
            return trial

    def suggest(self, table: StoredTable, rows_from: str | None) -> list[Suggestion]:
        with self._session(SessionScope({"rows": table})) as session:
            try:
                return suggest_checks(session.rows("rows", parse_path(rows_from) if rows_from else None))
            except PathLeadsNowhere:
                raise NodeError(f"Path {rows_from} is not in the result.") from None

    def compare(self, old: StoredTable, new: StoredTable, key: Sequence[str]) -> Difference:
        with self._session(SessionScope({"old": old, "new": new})) as session:
            return difference(session.rows("old", None), session.rows("new", None), key)

    def preview(self, resource: Resource) -> Preview:
        with self._session(SessionScope({}, resources={"rows": resource})) as session:
            rows = session.rows("rows", None)
            texts = ", ".join(value.text for value in rows.values().values())
            return Preview(rows.layout(), rows.ask(f"SELECT {texts} FROM {rows.first(PREVIEW_ROWS)}"), session.notes)

    def tables(self, connection: Connection) -> list[str]:
        """Returns a database's tables, each written as a `table` value takes it."""
        return [
            ".".join(identifier(part) if "." in part or '"' in part else part for part in table)
            for table in self.schema(connection)
        ]

    def schema(self, connection: Connection, table: Sequence[str] = ()) -> dict[tuple[str, ...], list[Column]]:
        """Returns a database's tables without their columns or, given a table's name, that one with its columns."""
        from querylane_tui.core.connectors.databases.database_type import connect

        with (
            tempfile.TemporaryDirectory() as scratch,
            closing(connect(connection, Path(scratch), writable=False)) as driver,
        ):
            try:
                if not table:
                    return {tuple(each): [] for each in driver.tables() if each.schema not in driver.system_schemas}
                found = driver.require(table)
                return {tuple(found): driver.columns(found)}
            except driver.errors as error:
                raise NodeError(driver.explain(error)) from error

    def children(self, connection: Connection, folder: str) -> list[str]:
        assert isinstance(connection.type, FileSystemType)
        try:
            return connection.type.open(connection).children(folder)
        except OSError as error:
            raise NodeError(f"{connection.name}: Can't list {folder or 'its folder'}: {error.strerror}.") from error

    def reach(self, connection: Connection) -> str:
        """Tests a connection, and says what was found at the other end. It changes nothing there."""
        for cause in connection.unreadable.values():
            raise NodeError(cause)
        if connection.is_database:
            return f"Connected, and found {counted(len(self.tables(connection)), 'table')}."
        if isinstance(connection.type, FileSystemType):
            return f"The folder holds {counted(connection.type.open(connection).count_entries(), 'name')}."
        from querylane_tui.core.connectors.http.client import Client

        with Client(
            Request(RequestSettings(timeout=10, query={}, headers={}), connection), self._dropped, writes=False
        ) as client:
            return client.probe()

    @contextmanager
    def _session(self, work: SessionScope) -> Iterator[Session]:
        connections = [self._results.connection_of(table.result) for table in work.inputs.values()]
        if len({each and each.name for each in connections}) > 1:
            raise NodeError("These results are on different engines. Run the job again.")
        with (
            tempfile.TemporaryDirectory(prefix="querylane-") as scratch,
            closing(self._results.engine(next(iter(connections), None), Path(scratch))) as self._engine,
        ):
            if self._dropped.is_set():
                raise Cancelled
            with self._engine.session(work) as session:
                yield session
