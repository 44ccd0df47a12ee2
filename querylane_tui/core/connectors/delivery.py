"""Writes that take effect together, or not at all."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.resources import Destination
from querylane_tui.core.connectors.tickets import Ticket
from querylane_tui.core.problems import EngineLost, NodeError
from querylane_tui.store.files import replacing
from querylane_tui.store.locks import taking_turns

if TYPE_CHECKING:
    from querylane_tui.core.connectors.databases.driver import Driver
    from querylane_tui.core.connectors.files.workbook_writing import Workbook


class Delivery(ExitStack):
    """`finish` closes the workbooks, commits, and puts the files in place. Leaving the block undoes all else."""

    def __init__(self, scratch: Path) -> None:
        super().__init__()
        self._scratch = scratch
        self._drivers: dict[str, Driver] = {}
        self._workbooks: dict[Path, tuple[Workbook, Path]] = {}
        self._drafts = self.enter_context(ExitStack())
        self._files: list[tuple[Ticket, Path]] = []
        self._tables: list[tuple[Ticket, str, bool]] = []
        self._last_steps: list[tuple[Ticket, str, Callable[[], None]]] = []

    def draft(self, destination: Destination, ticket: Ticket) -> Path:
        name, path = destination.settings.path, destination.path
        if path.exists() and not path.is_file():
            raise NodeError(f"Can't write {name}: it isn't a regular file.")
        try:
            draft = self._drafts.enter_context(replacing(destination.draft))
        except OSError as error:
            blocked = isinstance(error, FileExistsError | NotADirectoryError)
            raise NodeError(
                f"Can't write {name}: {'a file stands where a folder is needed' if blocked else error.strerror}."
            ) from error
        self._files.append((ticket, draft))
        return draft

    def workbook(self, destination: Destination, ticket: Ticket) -> "Workbook":
        from querylane_tui.core.connectors.files.workbook_writing import Workbook

        path = destination.path.resolve()
        if path in self._workbooks:
            workbook, draft = self._workbooks[path]
            self._files.append((ticket, draft))
        else:
            draft = self.draft(destination, ticket)
            workbook = Workbook(draft, self._scratch)
            self._workbooks[path] = workbook, draft
        return workbook

    def driver(self, connection: Connection, check_cancelled: Callable[[], None]) -> "Driver":
        from querylane_tui.core.connectors.databases.driver import connect

        if connection.name not in self._drivers:
            if file := connection.path("path"):  # such a database has one writer, and waits for another only briefly
                self.enter_context(taking_turns(Path(file), check_cancelled))
            self._drivers[connection.name] = self.enter_context(
                closing(connect(connection, self._scratch, writable=True))
            )
        return self._drivers[connection.name]

    def on_commit(self, connection: Connection, ticket: Ticket, *, in_ledger: bool) -> None:
        """For rows that are in that connection's transaction."""
        self._tables.append((ticket, connection.name, in_ledger))

    def at_last(self, name: str, write: Callable[[], None], ticket: Ticket) -> None:
        """For a write that no transaction can take back, once its rows are ready."""
        self._last_steps.append((ticket, name, write))

    def finish(self) -> None:
        """The last step inside the block. Raises NodeError."""
        for workbook, _ in self._workbooks.values():
            workbook.close()
        self._take_last_steps()
        for name, driver in self._drivers.items():
            self._commit(name, driver)
        for ticket, draft in self._files:
            ticket.begin(draft=draft)
        try:
            self._drafts.close()
        finally:
            for ticket, draft in self._files:
                ticket.look_at(draft.parent.parent / draft.name)

    def _take_last_steps(self) -> None:
        for done, (ticket, name, write) in enumerate(self._last_steps):
            ticket.begin()
            try:
                write()
            except NodeError as error:
                if not isinstance(error, EngineLost):
                    ticket.refused()
                stay = ", ".join(target for _, target, _ in self._last_steps[:done])
                unsure = f" {name} may or may not have been written." if isinstance(error, EngineLost) else ""
                earlier = f" Already written, and not taken back: {stay}." if stay else ""
                raise NodeError(f"{str(error).rstrip('.')}.{unsure}{earlier}") from error
            ticket.landed()

    def _commit(self, name: str, driver: "Driver") -> None:
        tickets = [(ticket, in_ledger) for ticket, connection, in_ledger in self._tables if connection == name]
        for ticket, in_ledger in tickets:
            ticket.begin(in_ledger=in_ledger)
        try:
            driver.commit()
        except driver.errors as error:
            if driver.has_refused(error):
                for ticket, _ in tickets:
                    ticket.refused()
            raise NodeError(f"{driver.name}: The commit failed: {driver.explain(error)}") from error
        for ticket, _ in tickets:
            ticket.landed()
