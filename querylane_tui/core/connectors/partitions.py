"""`partition_by`: a Hive-style folder for each value, with one file in it.

A partition's one file has a fixed name, so it is replaced in one step, and nothing ever needs deleting.
"""

import glob
import shutil
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from urllib.parse import quote

from querylane_tui.core.connectors.delivery import Delivery
from querylane_tui.core.connectors.file_exports import parse_options
from querylane_tui.core.connectors.filesystems.base import CheckCancelled
from querylane_tui.core.connectors.formats.folders import NULL_FOLDER
from querylane_tui.core.connectors.formats.registry import FORMATS, format_of
from querylane_tui.core.connectors.journal import Journal
from querylane_tui.core.connectors.resources import Destination
from querylane_tui.core.local.cursor import Cursor
from querylane_tui.core.local.names import position_of
from querylane_tui.core.local.values import column_sql
from querylane_tui.core.problems import NodeError, unknown
from querylane_tui.core.sql.compiler import Query, Step
from querylane_tui.core.sql.quoting import identifier
from querylane_tui.core.wording import counted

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
    _refuse_other_files(destination, keys)
    format = FORMATS[format_of(settings.partition_file) or ""]
    room = delivery.room_for(destination)
    left_out = ", ".join(['"#n"', *map(identifier, keys)])
    files = {}
    total = 0
    for number, folder in enumerate(folders, 1):
        file = room / f"{number}-{settings.partition_file}"
        query = Query(f'SELECT * EXCLUDE ({left_out}) FROM {_SORTED} WHERE "#n" = {number}', step.query.lines[:1])
        total += format.write(cursor, query, file, dict(options))
        files[f"{destination.name.rstrip('/')}/{folder}/{settings.partition_file}"] = file
    delivery.at_last(settings.path, partial(_put_in_place, destination, files, room, cursor.check_cancelled), journal)
    return [f"Wrote {counted(total, 'row')} to {counted(len(folders), 'partition')} of {settings.path}."]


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


def _refuse_other_files(destination: Destination, keys: Sequence[str]) -> None:
    """Whoever reads the folder would get the rows of another layout, or of another writer, beside ours."""
    root = f"{destination.name.rstrip('/')}/"
    layout = [*(quote(key, safe="") for key in keys), destination.settings.partition_file]
    for name in destination.filesystem.matching(f"{glob.escape(root)}**"):
        parts = name.removeprefix(root).split("/")
        is_a_remark = any(part.startswith("_") and "=" not in part for part in parts)
        if [part.partition("=")[0] for part in parts] != layout and not is_a_remark:
            raise NodeError(f"{name} isn't a file of these partitions, so its rows could be read twice. Move it away.")


def _put_in_place(
    destination: Destination, files: dict[str, Path], room: Path, check_cancelled: CheckCancelled
) -> None:
    filesystem = destination.filesystem
    for done, (name, file) in enumerate(files.items()):
        draft = filesystem.new_draft(name, room)
        try:
            with filesystem.replacing(name, draft, check_cancelled):
                shutil.move(file, draft)
        except (NodeError, OSError) as error:
            cause = f"Can't write {name}: {error.strerror}" if isinstance(error, OSError) else str(error).rstrip(".")
            if done:
                cause += f". {done:,} of {len(files):,} partitions have their new rows, and the others their old ones"
            raise NodeError(cause) from error
