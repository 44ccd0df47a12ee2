"""`partition_by`: a Hive-style folder for each value, with one file in it.

A partition's one file has a fixed name, so it is replaced in one step.
"""

import glob
import hashlib
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from urllib.parse import quote

from msgspec.structs import replace

from querylane_tui.core.connectors.delivery import Delivery
from querylane_tui.core.connectors.file_exports import parse_options
from querylane_tui.core.connectors.filesystems.base import CheckCancelled
from querylane_tui.core.connectors.formats.folders import NULL_FOLDER
from querylane_tui.core.connectors.formats.registry import FORMATS, format_of
from querylane_tui.core.connectors.journal import Journal, Offer, TableFacts
from querylane_tui.core.connectors.partition_record import Contents, Partition, PartitionRecord
from querylane_tui.core.connectors.resources import Destination
from querylane_tui.core.local.cursor import Cursor
from querylane_tui.core.local.differences import row_hash
from querylane_tui.core.local.names import position_of
from querylane_tui.core.local.values import column_sql
from querylane_tui.core.problems import NodeError, unknown
from querylane_tui.core.sql.compiler import Query, Step
from querylane_tui.core.sql.quoting import identifier
from querylane_tui.core.wording import counted, first_few

MOST_PARTITIONS = 10_000
_LONGEST_FOLDER = 255
_SORTED = 'temp."#partitions"'


def write_partitions(
    cursor: Cursor, step: Step, rows: str, destination: Destination, delivery: Delivery, journal: Journal
) -> list[str]:
    """Makes the files of a table's rows, for the delivery to put in place. Returns notes for the Log. Raises NodeError."""
    settings = destination.settings
    options = parse_options(step.options)
    if "FORMAT" in options:
        raise NodeError("With `partition_by`, the format is a setting of the destination: `format`.")
    keys = _keys(cursor, rows, settings.partition_by or ())
    folders = _sort_into_partitions(cursor, rows, keys)
    swap = _Swap(destination, keys, journal, cursor.check_cancelled)
    swap.wanted = dict(zip(folders, _partitions(cursor, rows, options), strict=True))
    total = sum(partition.rows for partition in swap.wanted.values())
    if journal.admit(Offer(total, lambda: repr(swap.wanted), swap.facts())) == "skip":
        return []
    swap.choose_removals()
    format = FORMATS[format_of(settings.partition_file) or ""]
    room = delivery.room_for(destination)
    left_out = ", ".join(['"#n"', *map(identifier, keys)])
    for number, folder in enumerate(folders, 1):
        if not swap.is_up_to_date(folder):
            file = swap.files[folder] = room / f"{number}-{settings.partition_file}"
            query = Query(f'SELECT * EXCLUDE ({left_out}) FROM {_SORTED} WHERE "#n" = {number}', step.query.lines[:1])
            format.write(cursor, query, file, dict(options))
    delivery.at_last(settings.path, partial(swap.carry_out, room), journal)
    written = sum(swap.wanted[folder].rows for folder in swap.files)
    notes = [f"Wrote {counted(written, 'row')} to {counted(len(swap.files), 'partition')} of {settings.path}."]
    if len(swap.files) < len(folders):
        notes.append(f"{counted(len(folders) - len(swap.files), 'partition')} had the same rows already.")
    if swap.removals:
        notes.append(f"Removed {counted(len(swap.removals), 'partition')} without rows: {first_few(swap.removals)}.")
    return notes


class _Swap:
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

    def facts(self) -> TableFacts:
        rows = sum(partition.rows for partition in self._own.values())
        return TableFacts(
            name=self._destination.settings.path, exists=True, is_empty=lambda: not rows, count=lambda: rows
        )

    def choose_removals(self) -> None:
        """Raises NodeError if the user has yet to say."""
        journal = self._journal
        if self._record is None:
            return
        if self._recorded and self._own:
            sizes = ((each.rows, self.wanted.get(folder, Partition(0)).rows) for folder, each in self._own.items())
            journal.confirm_losses(sum(max(before - after, 0) for before, after in sizes), self._recorded.files)
        has_a_record = self._recorded is not None
        if not has_a_record and self._destination.settings.shared:
            return
        lost = [folder for folder in (self._own if has_a_record else self._present) if folder not in self.wanted]
        is_meant = has_a_record and journal.on_lost_partitions == "remove"
        if lost and (is_meant or journal.may_remove(lost, are_its_own=has_a_record)):
            self.removals = lost

    def is_up_to_date(self, folder: str) -> bool:
        own = self._own.get(folder)
        if own is None or self._journal.is_fresh:
            return False
        return (own.digest, own.stamp) == (self.wanted[folder].digest, self._present[folder])

    def carry_out(self, scratch: Path) -> None:
        """Raises NodeError."""
        filesystem = self._destination.filesystem
        if not (self.files or self.removals) and self._own.keys() == self.wanted.keys():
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
            self._record.write(Contents(partitions, self._journal.loaded_files()), scratch, self._check_cancelled)

    def _file_of(self, folder: str) -> str:
        return f"{self._destination.name.rstrip('/')}/{folder}/{self._destination.settings.partition_file}"


def _partitions(cursor: Cursor, rows: str, options: dict[str, str]) -> list[Partition]:
    """Returns the size and the digest of each of the sorted partitions."""
    columns = cursor.describe(f"FROM {rows}")
    [(zone,)] = cursor.run("SELECT current_setting('TimeZone')")
    shape = [(name, str(type)) for name, type in columns], sorted(options.items()), zone
    found = cursor.run(f'SELECT count(*), sum({row_hash(columns)}) FROM {_SORTED} AS "#" GROUP BY "#n" ORDER BY "#n"')
    return [
        Partition(size, hashlib.blake2b(repr((shape, hashes)).encode(), digest_size=12).hexdigest())
        for size, hashes in found
    ]


def _keys(cursor: Cursor, rows: str, wanted: Sequence[str]) -> list[str]:
    columns = cursor.describe(f"FROM {rows}")
    names = [name for name, _ in columns]
    keys = []
    for name in wanted:
        position = position_of(name, names)
        if position is None:
            raise NodeError(f"partition_by: {unknown('column', name, names)}")
        # Its text would depend on the machine's time zone, and so would the partition's name.
        if "TIME ZONE" in str(columns[position][1]):
            raise NodeError(f"partition_by: {name} is a time with a zone. Partition by a date that is made from it.")
        keys.append(names[position])
    if len(set(keys)) < len(keys) or len(keys) == len(names):
        raise NodeError("partition_by must name each column once, and leave at least one for the files.")
    return keys


def _sort_into_partitions(cursor: Cursor, rows: str, keys: Sequence[str]) -> list[str]:
    """Numbers the partitions from 1, and returns their folders. Sorted rows spare each file a scan of them all."""
    texts = ", ".join(f"CAST({column_sql(key)} AS VARCHAR)" for key in keys)
    found = cursor.run(f'SELECT DISTINCT {texts} FROM {rows} AS "#" ORDER BY ALL LIMIT {MOST_PARTITIONS + 1}')
    if len(found) > MOST_PARTITIONS:
        raise NodeError(f"That would be more than {MOST_PARTITIONS:,} partitions. Partition by something coarser.")
    numbered = f'SELECT *, dense_rank() OVER (ORDER BY {texts}) AS "#n" FROM {rows} AS "#" ORDER BY "#n", rowid'
    cursor.run(f"CREATE OR REPLACE TEMP TABLE {_SORTED} AS {numbered}")
    folders = ["/".join(map(_folder, keys, values)) for values in found]
    alike = {each.lower() for each in folders} if sys.platform == "darwin" else set(folders)
    if len(alike) < len(folders):
        raise NodeError("Two values of partition_by would have one folder, as `a` and `A` have on macOS.")
    return folders


def _folder(key: str, value: str | None) -> str:
    name = f"{quote(key, safe='')}={NULL_FOLDER if value is None else quote(value, safe='')}"
    if len(name) > _LONGEST_FOLDER:
        raise NodeError(f"A value of {key} is too long for a folder's name.")
    return name


def _present_partitions(destination: Destination, keys: Sequence[str]) -> dict[str, str]:
    """Returns the stamp of each partition's file, by its folder.

    Any other file is refused, since whoever reads the folder would get its rows beside ours.
    """
    root = f"{destination.name.rstrip('/')}/"
    layout = [*(quote(key, safe="") for key in keys), destination.settings.partition_file]
    stamps = {}
    for name, status in destination.filesystem.matching(f"{glob.escape(root)}**").items():
        parts = name.removeprefix(root).split("/")
        if [part.partition("=")[0] for part in parts] == layout:
            stamps["/".join(parts[:-1])] = status.stamp
        elif not any(part.startswith("_") and "=" not in part for part in parts):
            raise NodeError(f"{name} isn't a file of these partitions, so its rows could be read twice. Move it away.")
    return stamps
