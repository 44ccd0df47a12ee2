"""Columns from Hive-style folders, such as `day=1`, for the formats whose readers don't know them."""

from collections.abc import Iterable, Sequence
from urllib.parse import unquote

from querylane_tui.core.connectors.formats.file_set import FileSet
from querylane_tui.core.connectors.formats.proof import TextColumn, prove
from querylane_tui.core.connectors.formats.spellings import cell_spellings
from querylane_tui.core.local.casts import declared_cast
from querylane_tui.core.local.names import position_of
from querylane_tui.core.sql.quoting import identifier, literal

NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"


def keys_under_wildcards(pattern: str, names: Iterable[str]) -> list[str]:
    """Returns the keys of the folders that a glob leaves open. Without a column, their values would be lost."""
    spelled_out = set(pattern.split("/"))
    folders = (folder for name in names for folder in name.split("/")[:-1] if folder not in spelled_out)
    return list(dict.fromkeys(folder.partition("=")[0] for folder in folders if folder.find("=") > 0))


def with_folder_columns(files: FileSet, select: str, keys: Sequence[str], *, keeps_filename: bool) -> str:
    """Adds a column for each key that the files lack. `select` has the column `files.filename`."""
    assert files.filename
    cursor = files.cursor
    file = identifier(files.filename)
    names = f"(SELECT unnest({literal([each.name for each in files.files])}) AS {file})"
    own = [name for name, _ in cursor.describe(select)]
    spellings = cell_spellings(files.options)
    columns = [
        TextColumn(unquote(key), _value_sql(file, key), spellings)
        for key in keys
        if position_of(unquote(key), own) is None
    ]
    prove(cursor, names, columns)
    picked = [f"* EXCLUDE ({file})"]
    for column in columns:
        type = files.options.types.get(column.name)
        # A folder such as 02-03-2026 could be read in two ways.
        value = column.sql if (column.rival and column.family == "date") or type else column.typed(column.sql)
        if type:
            value = declared_cast(cursor, names, column.name, value, type)
        picked.append(f"{value} AS {identifier(column.name)}")
    if keeps_filename:
        picked.append(file)
    return f"SELECT {', '.join(picked)} FROM ({select})"


def _value_sql(file: str, key: str) -> str:
    text = f"split_part(string_split('/' || {file}, {literal(f'/{key}=')})[2], '/', 1)"
    return f"nullif(coalesce(try(url_decode({text})), {text}), '{NULL_FOLDER}')"
