"""Writes that take effect together, or not at all."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.resources import Destination
from querylane_tui.core.problems import EngineLost, NodeError
from querylane_tui.store.files import replacing
from querylane_tui.store.locks import taking_turns

if TYPE_CHECKING:
    from querylane_tui.core.connectors.databases.driver import Driver
    from querylane_tui.core.connectors.files.workbook_writing import Workbook


class Delivery(ExitStack):
    """`finish` closes the workbooks and commits; leaving the block without an error then puts the files in place."""

    def __init__(self, scratch: Path) -> None:
        super().__init__()
        self._scratch = scratch
        self._drivers: dict[str, Driver] = {}
        self._workbooks: dict[Path, Workbook] = {}
        self.last_steps: list[tuple[str, Callable[[], None]]] = []
        """Writes that no transaction can take back, each with the name of its target. Their rows are ready."""

    def draft(self, destination: Destination) -> Path:
        name, path = destination.settings.path, destination.path
        if path.exists() and not path.is_file():
            raise NodeError(f"Can't write {name}: it isn't a regular file.")
        try:
            return self.enter_context(replacing(destination.draft))
        except OSError as error:
            blocked = isinstance(error, FileExistsError | NotADirectoryError)
            raise NodeError(
                f"Can't write {name}: {'a file stands where a folder is needed' if blocked else error.strerror}."
            ) from error

    def workbook(self, destination: Destination) -> "Workbook":
        from querylane_tui.core.connectors.files.workbook_writing import Workbook

        if (path := destination.path.resolve()) not in self._workbooks:
            self._workbooks[path] = Workbook(self.draft(destination), self._scratch)
        return self._workbooks[path]

    def driver(self, connection: Connection, check_cancelled: Callable[[], None]) -> "Driver":
        from querylane_tui.core.connectors.databases.driver import connect

        if connection.name not in self._drivers:
            if file := connection.path("path"):  # such a database has one writer, and waits for another only briefly
                self.enter_context(taking_turns(Path(file), check_cancelled))
            self._drivers[connection.name] = self.enter_context(
                closing(connect(connection, self._scratch, writable=True))
            )
        return self._drivers[connection.name]

    def finish(self) -> None:
        """The last step inside the block. Raises NodeError."""
        for workbook in self._workbooks.values():
            workbook.close()
        for done, (name, write) in enumerate(self.last_steps):
            try:
                write()
            except NodeError as error:
                stay = ", ".join(target for target, _ in self.last_steps[:done])
                unsure = f" {name} may or may not have been written." if isinstance(error, EngineLost) else ""
                earlier = f" Already written, and not taken back: {stay}." if stay else ""
                raise NodeError(f"{str(error).rstrip('.')}.{unsure}{earlier}") from error
        for driver in self._drivers.values():
            try:
                driver.commit()
            except driver.errors as error:
                raise NodeError(f"{driver.name}: The commit failed: {driver.explain(error)}") from error
