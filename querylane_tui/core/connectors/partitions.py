"""`partition_by`: a Hive-style folder for each value, with one file in it.

A partition's one file has a fixed name, so it is replaced in one step.
"""

import hashlib
import shutil
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from querylane_tui.core.connectors.delivery import Delivery
from querylane_tui.core.connectors.file_exports import parse_options, with_formulas
from querylane_tui.core.connectors.formats.folders import NULL_FOLDER
from querylane_tui.core.connectors.formats.registry import FORMATS, format_of
from querylane_tui.core.connectors.journal import Journal, Offer
from querylane_tui.core.connectors.partition_record import Partition
from querylane_tui.core.connectors.partition_swap import Swap, escaped
from querylane_tui.core.connectors.resources import Destination
from querylane_tui.core.local.cursor import Cursor
from querylane_tui.core.local.differences import row_hash
from querylane_tui.core.local.names import position_of
from querylane_tui.core.local.values import column_sql
from querylane_tui.core.problems import NodeError, unknown
from querylane_tui.core.sql.compiler import Query, Step
from querylane_tui.core.sql.quoting import identifier, literal
from querylane_tui.core.wording import counted, first_few

MOST_PARTITIONS = 10_000
_LONGEST_FOLDER = 255
_SORTED = 'temp."#partitions"'
_READERS = {
    "parquet": "read_parquet({}, union_by_name = true, hive_partitioning = false)",
    "sheets": "read_csv({}, all_varchar = true, header = true, union_by_name = true, hive_partitioning = false)",
    "json": "read_json_objects({}, hive_partitioning = false)",
}


def write_partitions(
    cursor: Cursor, step: Step, rows: str, destination: Destination, delivery: Delivery, journal: Journal
) -> list[str]:
    """Makes the files of a table's rows, for the delivery to put in place. Returns notes for the Log. Raises NodeError."""
    settings = destination.settings
    options = parse_options(step.options)
    if "FORMAT" in options:
        raise NodeError("With `partition_by`, the format is a setting of the destination: `format`.")
    format = FORMATS[format_of(settings.partition_file) or ""]
    keys = _keys(cursor, rows, settings.partition_by or ())
    folders = _sort_into_partitions(cursor, rows, keys)
    swap = Swap(destination, keys, journal, cursor.check_cancelled)
    swap.wanted = dict(
        zip(folders, _partitions(cursor, rows, with_formulas(options, format, settings.formulas)), strict=True)
    )
    total = sum(partition.rows for partition in swap.wanted.values())
    if journal.admit(Offer(total, lambda: repr(swap.wanted), swap.facts())) == "skip":
        return []
    swap.choose_removals()
    room = delivery.room_for(destination)
    left_out = ", ".join(['"#n"', *map(identifier, keys)])
    for number, folder in enumerate(folders, 1):
        if not swap.is_up_to_date(folder):
            file = swap.files[folder] = room / f"{number}-{settings.partition_file}"
            query = Query(f'SELECT * EXCLUDE ({left_out}) FROM {_SORTED} WHERE "#n" = {number}', step.query.lines[:1])
            format.write(cursor, query, file, with_formulas(options, format, settings.formulas))
    swap.confirm_losses(partial(_count_lost_rows, cursor, destination, list(swap.files.values()), room))
    delivery.at_last(settings.path, partial(swap.carry_out, room), journal)
    written = sum(swap.wanted[folder].rows for folder in swap.files)
    notes = []
    if swap.files or not folders:
        notes.append(f"Wrote {counted(written, 'row')} to {counted(len(swap.files), 'partition')} of {settings.path}.")
    if len(swap.files) < len(folders):
        notes.append(f"{counted(len(folders) - len(swap.files), 'partition')} had the same rows already.")
    if swap.removals:
        notes.append(f"Removed {counted(len(swap.removals), 'partition')} without rows: {first_few(swap.removals)}.")
    return notes


def _count_lost_rows(
    cursor: Cursor, destination: Destination, new_files: Sequence[Path], room: Path, old_names: Sequence[str]
) -> int:
    """Compares files with files, so that a text format has changed the values of both in the same way."""
    own_name = destination.settings.partition_file
    old_files = [room / f"old-{number}-{own_name}" for number in range(len(old_names))]
    for name, file in zip(old_names, old_files, strict=True):
        with destination.filesystem.open(name) as original, file.open("wb") as copy:
            shutil.copyfileobj(original, copy)
    reader = _READERS[FORMATS[format_of(own_name) or ""].family]
    old, new = (reader.format(literal(list(map(str, files)))) for files in (old_files, new_files))
    if not new_files:
        return int(cursor.one(f"SELECT count(*) FROM {old}")[0])
    known = {name for name, _ in cursor.describe(f"FROM {new}")}
    shared = [f"CAST({identifier(name)} AS VARCHAR)" for name, _ in cursor.describe(f"FROM {old}") if name in known]
    listed = ", ".join(shared or ["1"])
    return int(
        cursor.one(f"SELECT count(*) FROM (SELECT {listed} FROM {old} EXCEPT ALL SELECT {listed} FROM {new})")[0]
    )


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
    if value == "":
        raise NodeError(
            f"{key} is empty in some rows, and Spark can't read a folder {key}=. Give those a value, or NULL with nullif({key}, '')."
        )
    name = f"{escaped(key)}={NULL_FOLDER if value is None else escaped(value)}"
    if len(name.encode()) > _LONGEST_FOLDER:
        raise NodeError(f"A value of {key} is too long for a folder's name.")
    return name
