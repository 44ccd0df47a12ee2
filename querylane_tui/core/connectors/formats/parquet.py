"""Parquet files as one table."""

import re
from collections.abc import Iterable, Mapping, Sequence

from duckdb.sqltypes import DuckDBPyType

from querylane_tui.core.connectors.formats.file_set import FileSet
from querylane_tui.core.connectors.formats.header import filename_column
from querylane_tui.core.local.casts import CastProof, declared_cast, refuse_changes, survives
from querylane_tui.core.local.cursor import Cursor
from querylane_tui.core.problems import NodeError, unknown
from querylane_tui.core.sql.quoting import identifier, literal


def read_parquet(files: FileSet) -> str:
    cursor = files.cursor
    paths = {file.name: str(file.path) for file in files.files}
    columns = _joint_columns(cursor, paths)
    layouts = _files_by_layout(cursor, list(paths.values()))
    if len(layouts) > 1:
        _refuse_lossy_union(cursor, layouts, columns)

    # Folders such as `day=1` give columns, unless they would hide one that the files have.
    keys = folder_keys(paths)
    source = _reading(list(paths.values()), with_folders=bool(keys) and keys.isdisjoint(columns))
    values = {name: identifier(name) for name, _ in cursor.describe(f"FROM {source}")}
    for name, type in files.options.types.items():
        if name not in values:
            raise NodeError(f"types: {unknown('column', name, values)}")
        values[name] = declared_cast(cursor, source, name, values[name], type)
    picked = [f"{value} AS {identifier(name)}" for name, value in values.items()]
    if files.filename:
        picked.append(filename_column(f"{literal(list(paths))}[file_index::BIGINT + 1]", files.filename, values))

    files.note_read(["Parquet"])
    if len(paths) > 1:
        files.note_gaps(_columns_by_file(cursor, paths, layouts))
    return f"SELECT {', '.join(picked)} FROM {source}"


def folder_keys(files: Iterable[str]) -> set[str]:
    """Returns the keys of Hive-style folders, such as the `day` of `day=1`, in lower case."""
    return {key.lower() for name in files for key in re.findall(r"([^/=]+)=[^/]*/", name)}


def layouts_sql(paths: Sequence[str]) -> str:
    """Returns a query of each file's name and its columns, whatever their order."""
    return f"SELECT file_name, list_sort(list((name, duckdb_type))) AS layout FROM parquet_schema({literal(paths)}) GROUP BY 1"


def _reading(paths: Sequence[str], *, with_folders: bool = False) -> str:
    return f"read_parquet({literal(paths)}, union_by_name = true, hive_partitioning = {literal(with_folders)})"


def _joint_columns(cursor: Cursor, paths: Mapping[str, str]) -> dict[str, DuckDBPyType]:
    """Returns the type of each column of the files taken together, by its name in lower case."""
    try:
        described = cursor.describe(f"FROM {_reading(list(paths.values()))}")
    except NodeError as error:
        for name, path in paths.items():
            if f"{path}'" in str(error):
                raise NodeError(f"{name} is cut short or isn't Parquet.") from error
        raise
    return {name.lower(): type for name, type in described}


def _files_by_layout(cursor: Cursor, paths: list[str]) -> list[list[str]]:
    if len(paths) == 1:
        return [paths]
    return [group for (group,) in cursor.run(f"SELECT list(file_name) FROM ({layouts_sql(paths)}) GROUP BY layout")]


def _refuse_lossy_union(cursor: Cursor, layouts: list[list[str]], joint: Mapping[str, DuckDBPyType]) -> None:
    """Joining files of different layouts widens their types, and a wider type can still round a value."""
    for paths in layouts:
        proofs = {}
        for name, type in cursor.describe(f"FROM {_reading(paths)}"):
            value = identifier(name)
            wider = joint[name.lower()]
            proofs[name] = CastProof(value, survives(value, type, wider), f"other files' {wider}")
        refuse_changes(cursor, _reading(paths), proofs)


def _columns_by_file(cursor: Cursor, paths: Mapping[str, str], layouts: list[list[str]]) -> dict[str, list[str]]:
    names = {path: name for name, path in paths.items()}
    found: dict[str, list[str]] = {}
    for group in layouts:
        columns = [column for column, _ in cursor.describe(f"FROM {_reading(group[:1])}")]
        found |= {names[path]: columns for path in group}
    return found
