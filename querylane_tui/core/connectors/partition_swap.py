"""Decides which partitions of a folder change, and puts their files in place."""

import glob
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import quote, unquote

from msgspec.structs import replace

from querylane_tui.core.connectors.filesystems.base import CheckCancelled
from querylane_tui.core.connectors.journal import Journal, TableFacts
from querylane_tui.core.connectors.partition_record import Contents, Partition, PartitionRecord
from querylane_tui.core.connectors.resources import Destination
from querylane_tui.core.problems import NodeError


def escaped(text: str) -> str:
    """Escapes a part of a folder's name. Spark takes each %XX for one character, so those beyond ASCII stay as they are."""
    return "".join(quote(each, safe="") if each.isascii() else each for each in text)


class Swap:
    """The changes to one folder. An export that has only some of the partitions keeps no record, and removes none."""

    def __init__(
        self, destination: Destination, keys: Sequence[str], journal: Journal, check_cancelled: CheckCancelled
    ) -> None:
        self.wanted: dict[str, Partition] = {}
        self.files: dict[str, Path] = {}
        self.removals: list[str] = []
        self._destination = destination
        self._keys = keys
        self._journal = journal
        self._check_cancelled = check_cancelled
        self._present = _present_partitions(destination, keys)
        self._record = None if journal.on_lost_partitions == "leave" else PartitionRecord(destination, journal.owner)
        self._recorded = self._record.read() if self._record else None
        recorded = self._recorded.partitions if self._recorded else {}
        self._own = {folder: each for folder, each in recorded.items() if folder in self._present}
        self._left = [folder for folder in self._recorded.left if folder in self._present] if self._recorded else []

    def facts(self) -> TableFacts:
        rows = sum(partition.rows for partition in self._own.values())
        return TableFacts(
            name=self._destination.settings.path, exists=True, is_empty=lambda: not rows, count=lambda: rows
        )

    def choose_removals(self) -> None:
        """Raises NodeError if the user has yet to say."""
        journal = self._journal
        # A folder that has the same values under another spelling would hold its rows a second time.
        names = {unquote(folder): folder for folder in self.wanted}
        self.removals = [folder for folder in self._present if names.get(unquote(folder), folder) != folder]
        if self._record is None:
            return
        has_a_record = self._recorded is not None
        absent = [folder for folder in self._present if unquote(folder) not in names and folder not in self._left]
        own = [folder for folder in absent if folder in self._own]
        is_meant = journal.on_lost_partitions == "remove"
        if own and (is_meant or journal.may_remove(own, are_its_own=True)):
            self.removals += own
        # A restored folder may have partitions that its record doesn't know, whose rows a sync would leave there twice.
        unknown = [folder for folder in absent if folder not in self._own]
        if unknown and (is_meant or not has_a_record) and not self._destination.settings.shared:
            if journal.may_remove(unknown, are_its_own=False):
                self.removals += unknown
            else:
                self._left += unknown

    def confirm_losses(self, count_lost: Callable[[Sequence[str]], int]) -> None:
        """`count_lost` counts the rows of these files that the new files lack. Raises NodeError."""
        if self._recorded and self._own:
            going = [self._file_of(folder) for folder in self._own if folder in self.files or folder in self.removals]
            self._journal.confirm_losses(lambda: count_lost(going) if going else 0, self._recorded.files)

    def is_up_to_date(self, folder: str) -> bool:
        own = self._own.get(folder)
        if own is None or self._journal.is_fresh:
            return False
        return (own.digest, own.stamp) == (self.wanted[folder].digest, self._present[folder])

    def carry_out(self, scratch: Path) -> None:
        """Raises NodeError."""
        filesystem = self._destination.filesystem
        is_recorded = self._own.keys() == self.wanted.keys() and self._left == (
            self._recorded.left if self._recorded else []
        )
        if is_recorded and not (self.files or self.removals):
            return
        name = self._destination.settings.path
        has_begun = False
        try:
            with ExitStack() as staged:
                for folder, file in self.files.items():
                    name = self._file_of(folder)
                    staged.enter_context(filesystem.staging(name, file, self._check_cancelled))
                name = self._destination.settings.path
                # If the swap is cut short, the next run must know these for its own, and not trust them.
                unsure = {folder: Partition(self.wanted[folder].rows) for folder in self.files}
                removed = {folder: self._own.get(folder, Partition(0)) for folder in self.removals}
                self._write_the_record(self._staying() | removed | unsure, scratch)
                has_begun = True
            for folder in self.removals:
                filesystem.remove(self._file_of(folder))
            if self._record:
                stamps = _present_partitions(self._destination, self._keys)
                written = {folder: replace(self.wanted[folder], stamp=stamps.get(folder, "")) for folder in self.files}
                self._write_the_record(self._staying() | written, scratch)
        except (NodeError, OSError) as error:
            cause = f"Can't write {name}: {error.strerror}" if isinstance(error, OSError) else str(error).rstrip(".")
            if has_begun:
                cause += (
                    ". Some partitions may have their new rows and others their old ones, until the run is repeated"
                )
            raise NodeError(cause) from error

    def _staying(self) -> dict[str, Partition]:
        return {folder: each for folder, each in self._own.items() if folder in self.wanted}

    def _write_the_record(self, partitions: dict[str, Partition], scratch: Path) -> None:
        if self._record:
            gone_without = (folder for folder in self._own if folder not in self.wanted and folder not in self.removals)
            left = [folder for folder in (*self._left, *gone_without) if folder not in self.wanted]
            self._record.write(Contents(partitions, self._journal.loaded_files(), left), scratch, self._check_cancelled)

    def _file_of(self, folder: str) -> str:
        return f"{self._destination.name.rstrip('/')}/{folder}/{self._destination.settings.partition_file}"


def _present_partitions(destination: Destination, keys: Sequence[str]) -> dict[str, str]:
    """Returns the stamp of each partition's file, by its folder.

    Any other file is refused, since whoever reads the folder would get its rows beside ours.
    """
    root = f"{destination.name.rstrip('/')}/"
    layout = [*keys, destination.settings.partition_file]
    stamps = {}
    for name, status in destination.filesystem.matching(f"{glob.escape(root)}**").items():
        parts = name.removeprefix(root).split("/")
        if [unquote(part.partition("=")[0]) for part in parts] == layout:
            stamps["/".join(parts[:-1])] = status.stamp
        elif not any(part.startswith("_") and "=" not in part for part in parts):
            raise NodeError(
                f"{name} isn't a file of these partitions, so its rows could be read twice."
                " Move it away or, after a change of partition_by or format, empty the folder."
            )
    return stamps
