"""Parquet files as one table."""

import re
from collections.abc import Iterable, Mapping, Sequence

from querylane_tui.core.connectors.casts import declared_cast, refuse_changes, survives
from querylane_tui.core.connectors.files.header import filename_column
from querylane_tui.core.engines.duck.cursor import Cursor
from querylane_tui.core.problems import NodeError, unknown
from querylane_tui.core.sql.quoting import identifier, literal


def select_parquet(cursor: Cursor, files: Mapping[str, str], types: Mapping[str, str], *, filename: bool) -> str:
    """`files` gives each path by the name that the user knows."""

    def reading(paths: list[str], *, folders: bool = False) -> str:
        return f"read_parquet({literal(paths)}, union_by_name = true, hive_partitioning = {literal(folders)})"

    paths = list(files.values())
    try:
        columns = {name.lower(): type for name, type in cursor.describe(f"FROM {reading(paths)}")}
    except NodeError as error:
        broken = next((name for name, path in files.items() if f"{path}'" in str(error)), None)
        raise NodeError(f"{broken} is cut short or isn't Parquet." if broken else str(error)) from error
    groups = cursor.run(f"SELECT list(file_name) FROM ({layouts_sql(paths)}) GROUP BY layout") if paths[1:] else []
    for (alike,) in groups if groups[1:] else ():  # joining them widens types, and a wider type can still round
        own = {
            name: (identifier(name), type, columns[name.lower()])
            for name, type in cursor.describe(f"FROM {reading(alike)}")
        }
        refuse_changes(
            cursor,
            reading(alike),
            {name: (cast[0], survives(*cast), f"other files' {cast[2]}") for name, cast in own.items()},
        )
    keys = folder_keys(files)  # they give columns, unless they would hide one that the files have
    source = reading(paths, folders=bool(keys) and not keys & set(columns))
    values = {name: identifier(name) for name, _ in cursor.describe(f"FROM {source}")}
    for name, type in types.items():
        if name not in values:
            raise NodeError(f"types: {unknown('column', name, values)}")
        values[name] = declared_cast(cursor, source, name, values[name], type)
    picked = [f"{value} AS {identifier(name)}" for name, value in values.items()]
    picked += [filename_column(f"{literal(list(files))}[file_index::BIGINT + 1]", values)] if filename else []
    return f"SELECT {', '.join(picked)} FROM {source}"


def folder_keys(files: Iterable[str]) -> set[str]:
    """The `day` of folders like `day=1`, in lower case."""
    return {key.lower() for name in files for key in re.findall(r"([^/=]+)=[^/]*/", name)}


def layouts_sql(paths: Sequence[str]) -> str:
    """A query of each file's name and its columns, whatever their order."""
    return f"SELECT file_name, list_sort(list((name, duckdb_type))) AS layout FROM parquet_schema({literal(paths)}) GROUP BY 1"


def columns_by_file(cursor: Cursor, files: Mapping[str, str]) -> dict[str, list[str]]:
    """`files` gives each path by the name that the user knows."""
    names = {path: name for name, path in files.items()}
    found: dict[str, list[str]] = {}
    for (alike,) in cursor.run(f"SELECT list(file_name) FROM ({layouts_sql(list(names))}) GROUP BY layout"):
        described = cursor.describe(f"FROM read_parquet({literal(alike[0])}, hive_partitioning = false)")
        found |= {names[path]: [column for column, _ in described] for path in alike}
    return found
