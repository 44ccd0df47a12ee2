"""Hands a session's tables to a Python node's process, and takes its outputs back.

Rows cross in DuckDB's own files, which hold every type exactly, and which neither side needs to convert.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.delivery import Delivery
from querylane_tui.core.connectors.journal import Journal, Offer
from querylane_tui.core.connectors.resources import Destination, SourceFiles
from querylane_tui.core.engines.base import SessionScope
from querylane_tui.core.engines.duck.external_io import ExternalIO
from querylane_tui.core.engines.duck.rows import DuckRows
from querylane_tui.core.local.attachments import Attachments, attach_new
from querylane_tui.core.local.cursor import Cursor
from querylane_tui.core.problems import Cancelled, NodeError
from querylane_tui.core.python.call import RESULT, Call, Order
from querylane_tui.core.python.parsing import MESSAGE, import_folders
from querylane_tui.core.python.process import NodeProcess
from querylane_tui.core.sql.compiler import Step
from querylane_tui.core.sql.quoting import identifier
from querylane_tui.core.wording import counted

_SHARED_SETTINGS = ("memory_limit", "threads", "disabled_compression_methods", "fsync_mode", "TimeZone")


def columns_key(output: str) -> str:
    """Returns the name under which a report has the columns that the function gave an output."""
    return f"python:{output}"


@dataclass
class PythonIO:
    call: Call
    work: SessionScope
    cursor: Cursor
    attachments: Attachments
    external: ExternalIO
    scratch: Path
    notes: list[str]
    source_of: Callable[[str], str]
    """Returns what follows FROM for an input or a resource."""
    stored_at: Callable[[str], tuple[str, str] | None]
    """Returns the file and the table of an input that is stored in one piece."""

    def compute(self, step: Step, result: Path, alias: str) -> None:
        """Calls the function, which stores every output in the result that is attached under this alias."""
        order = self._order(step, {})
        order.outputs = self.call.program.outputs
        order.attach_result = attach_new(result, RESULT)
        for name in order.outputs:
            order.last_columns[name] = {each.name: each.type for each in self.work.columns.get(columns_key(name), [])}
        with self.attachments.lent(result, alias):
            self._run(self._process(order))

    def write(self, step: Step, delivery: Delivery, journal: Journal) -> None:
        target = self.work.resources.get(step.target or "")
        if isinstance(target, Destination):
            self._write_file(step, target, delivery.draft(target, journal))
            return
        tables = [DuckRows(self.cursor, self.source_of(name), ()) for name in sorted(step.query.tables)]
        total = sum(rows.total() for rows in tables)
        if journal.admit(Offer(total, lambda: " ".join(rows.digest() for rows in tables))) == "skip":
            return
        if journal.takes_batches and not total:
            journal.begin()
            journal.landed()
            self.notes.append("There were no new rows, so run() wasn't called.")
        else:
            self._send(step, journal)
            self.notes.append(f"Handed {counted(total, 'row')} to run().")

    def _write_file(self, step: Step, target: Destination, draft: Path) -> None:
        assert step.target
        self._run(self._process(self._order(step, {step.target: draft})))
        if not draft.is_file():
            raise NodeError(f"run() wrote no file at the path that it got as {step.target}.")
        self.notes.append(f"Wrote {target.settings.path}.")

    def _send(self, step: Step, journal: Journal) -> None:
        """Nobody can tell what a function has sent when it fails, so the write then stays open until the user decides.

        The exception is one that couldn't connect, and had reached nothing before.
        """
        process = self._process(self._order(step, {}))
        has_a_database = any(isinstance(each, Connection) and each.is_database for each in self.work.resources.values())
        journal.begin()
        try:
            self._run(process)
        except (NodeError, Cancelled, OSError) as error:
            # A database's driver connects where Python can't see it.
            has_sent_nothing = not process.has_begun or (process.has_reached_nothing and not has_a_database)
            if has_sent_nothing:
                journal.refused()
            elif isinstance(error, NodeError):
                raise NodeError(f"{str(error).rstrip('.')}. It may have sent some rows.", error.line) from None
            raise
        journal.landed()

    def _process(self, order: Order) -> NodeProcess:
        return NodeProcess(order, self.call.root, self.work.on_message)

    def _run(self, process: NodeProcess) -> None:
        try:
            process.run(self.cursor.check_cancelled)
        finally:
            self.notes += process.notes

    def _order(self, step: Step, drafts: Mapping[str, Path]) -> Order:
        program = self.call.program
        tables = self._tables(sorted(step.query.tables))
        names = [name for name in program.arguments if name in self.call.values and name not in tables]
        asked = ", ".join(f"current_setting('{name}')" for name in _SHARED_SETTINGS)
        settings = dict(zip(_SHARED_SETTINGS, map(str, self.cursor.one(f"SELECT {asked}")), strict=True))
        return Order(
            file=program.file,
            text=program.text,
            import_folders=[str(self.call.root / folder) for folder in import_folders(program.file)],
            values={name: drafts.get(name) or self._value(name) for name in names},
            tables=tables,
            message_argument=MESSAGE if program.emits_messages else None,
            scratch=str(self.scratch),
            settings=settings | {"temp_directory": str(self.scratch / "python-spill")},
        )

    def _tables(self, names: Sequence[str]) -> dict[str, tuple[str, str]]:
        """Copies into one file the tables that aren't stored in one piece."""
        found = {name: place for name in names if (place := self.stored_at(name))}
        others = [name for name in names if name not in found]
        if not others:
            return found
        file = self.scratch / "inputs.duckdb"
        alias = self.attachments.create(file)
        for name in others:
            source = self.source_of(name)
            self.cursor.run(f"CREATE TABLE {alias}.{identifier(name)} AS FROM {source}")
            found[name] = str(file), name
        self.attachments.detach(alias, finish=True)
        return found

    def _value(self, name: str) -> Any:
        resource = self.work.resources.get(name)
        if isinstance(resource, Connection):
            return _settings_of(resource.opened())
        if not isinstance(resource, SourceFiles):
            return self.call.values[name]
        paths = [Path(path) for path in self.external.files[name].paths_by_name().values()]
        # The number of files differs from night to night, and the argument's type mustn't.
        if resource.is_a_glob and resource.settings.only != "newest":
            return paths
        return paths[0]


def _settings_of(connection: Connection) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for (key, *inner), value in connection.values.items():
        if inner:
            settings.setdefault(str(key), {})[inner[0]] = value
        else:
            settings[str(key)] = value
    return settings
