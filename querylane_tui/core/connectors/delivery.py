"""Writes that take effect together, or not at all."""

import shutil
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.databases.database_type import connect
from querylane_tui.core.connectors.filesystems.base import CheckCancelled
from querylane_tui.core.connectors.journal import Journal
from querylane_tui.core.connectors.resources import Destination
from querylane_tui.core.problems import Cancelled, EngineLost, NodeError
from querylane_tui.store.locks import taking_turns

if TYPE_CHECKING:
    from querylane_tui.core.connectors.databases.driver import Driver
    from querylane_tui.core.connectors.formats.workbook_writing import Workbook


class _File(NamedTuple):
    destination: Destination
    replacement: ExitStack
    """Closing it puts the draft in the file's place."""
    journals: list[Journal]


class Delivery(ExitStack):
    """Collects writes.

    `finish` closes the workbooks, commits, and puts the files in place. Leaving the block undoes the rest.
    """

    def __init__(self, scratch: Path, check_cancelled: CheckCancelled) -> None:
        super().__init__()
        self._scratch = scratch
        self._drivers: dict[str, Driver] = {}
        self._workbooks: dict[str, Workbook] = {}
        self._check_cancelled = check_cancelled
        self._files: dict[Path, _File] = {}
        self._tables: list[tuple[Journal, str, bool]] = []
        self._last_steps: list[tuple[Journal, str, Callable[[], None]]] = []

    def draft(self, destination: Destination, journal: Journal) -> Path:
        """Returns the path at which to write the destination's new content."""
        name = destination.settings.path
        draft = destination.draft_in(self._scratch)
        replacement = self.enter_context(ExitStack())
        try:
            replacement.enter_context(destination.filesystem.replacing(destination.name, draft, self._check_cancelled))
        except (FileExistsError, NotADirectoryError) as error:
            raise NodeError(f"Can't write {name}: a file stands where a folder is needed.") from error
        except OSError as error:
            raise NodeError(f"Can't write {name}: {error.strerror}.") from error
        self._files[draft] = _File(destination, replacement, [journal])
        return draft

    def room_for(self, destination: Destination) -> Path:
        """Returns a folder for the files of a partitioned destination, which lasts as long as the block."""
        folder = destination.draft_in(self._scratch).parent
        folder.mkdir(parents=True, exist_ok=True)
        self.callback(shutil.rmtree, folder, ignore_errors=True)
        return folder

    def workbook(self, destination: Destination, journal: Journal) -> "Workbook":
        """Returns the destination's workbook, which the exports that write its sheets share."""
        from querylane_tui.core.connectors.formats.workbook_writing import Workbook

        address = destination.address
        if address in self._workbooks:
            self._files[self._workbooks[address].path].journals.append(journal)
        else:
            self._workbooks[address] = Workbook(self.draft(destination, journal), self._scratch)
        return self._workbooks[address]

    def driver(self, connection: Connection, check_cancelled: Callable[[], None]) -> "Driver":
        if connection.name not in self._drivers:
            file = connection.path("path")
            # A database that is one file has one writer, and waits for another only briefly.
            if file:
                self.enter_context(taking_turns(Path(file), check_cancelled))
            self._drivers[connection.name] = self.enter_context(
                closing(connect(connection, self._scratch, writable=True))
            )
        return self._drivers[connection.name]

    def on_commit(self, connection: Connection, journal: Journal, *, in_ledger: bool) -> None:
        """Notes a write whose rows are in that connection's transaction."""
        self._tables.append((journal, connection.name, in_ledger))

    def at_last(self, name: str, write: Callable[[], None], journal: Journal) -> None:
        """Defers a write that no transaction can take back, until all the rows are ready."""
        self._last_steps.append((journal, name, write))

    def finish(self) -> None:
        """Makes every write take effect. Call it last inside the block. Raises NodeError."""
        for workbook in self._workbooks.values():
            workbook.close()
        for driver in self._drivers.values():
            try:
                for step in reversed(driver.last_steps):
                    step()
            except driver.errors as error:
                raise driver.failure(driver.name, error) from error
        self._take_last_steps()
        for name, driver in self._drivers.items():
            self._commit(name, driver)
        for draft, file in self._files.items():
            self._put_in_place(draft, file)

    def _put_in_place(self, draft: Path, file: _File) -> None:
        fingerprint = file.destination.filesystem.draft_fingerprint(draft)
        for journal in file.journals:
            journal.begin(draft=fingerprint)
        try:
            file.replacement.close()
        except (NodeError, OSError, Cancelled):
            # If the server can't be asked either, the next run asks it.
            with suppress(NodeError):
                found = file.destination.fingerprint()
                for journal in file.journals:
                    journal.look_at(found)
            raise
        for journal in file.journals:
            journal.landed()

    def _take_last_steps(self) -> None:
        written: list[str] = []
        for journal, name, write in self._last_steps:
            journal.begin()
            try:
                write()
            except NodeError as error:
                complaint = f"{str(error).rstrip('.')}."
                if isinstance(error, EngineLost):
                    complaint += f" {name} may or may not have been written."
                else:
                    journal.refused()
                if written:
                    complaint += f" Already written, and not taken back: {', '.join(written)}."
                raise NodeError(complaint) from error
            journal.landed()
            written.append(name)

    def _commit(self, name: str, driver: "Driver") -> None:
        journals = [(journal, in_ledger) for journal, connection, in_ledger in self._tables if connection == name]
        for journal, in_ledger in journals:
            journal.begin(in_ledger=in_ledger)
        try:
            driver.commit()
        except driver.errors as error:
            if driver.has_refused(error):
                for journal, _ in journals:
                    journal.refused()
            raise driver.failure(f"{driver.name}: The commit failed", error) from error
        for journal, _ in journals:
            journal.landed()
