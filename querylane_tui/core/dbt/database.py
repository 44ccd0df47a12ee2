"""dbt's own database, which has the types of its tables and their rows."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import duckdb

from querylane_tui.core.dbt.manifest import DbtNode
from querylane_tui.core.editing.nearby_files import DATABASE_SUFFIXES
from querylane_tui.core.sql.quoting import identifier, literal

OFFLINE: dict[str, Any] = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}


def database_file(dbt_folder: Path, node: DbtNode) -> Path | None:
    """dbt-duckdb calls a database by the name of its file."""
    files = (*dbt_folder.glob("*"), *dbt_folder.glob("*/*"))
    return next((each for each in files if each.stem == node.database and each.suffix in DATABASE_SUFFIXES), None)


def built_types(dbt_folder: Path, node: DbtNode) -> dict[str, str]:
    """Returns the types that dbt gave a table's columns, or none if its database can't say."""
    file = database_file(dbt_folder, node)
    query = "SELECT column_name, data_type FROM duckdb_columns() WHERE schema_name = ? AND table_name = ?"
    if file is None:
        return {}
    try:
        with opened(dbt_folder, file) as database:
            return dict(database.execute(query, [node.schema, node.table_name]).fetchall())
    except duckdb.Error:
        return {}


@contextmanager
def opened(dbt_folder: Path, file: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    """Opens it to read, under the name that its views know it by. Raises duckdb.Error."""
    with closing(duckdb.connect(config=OFFLINE)) as database:
        name = identifier(file.stem)
        database.execute(f"ATTACH {literal(str(file))} AS {name} (TYPE duckdb, READ_ONLY); USE {name}")
        database.execute(f"SET file_search_path = {literal(str(dbt_folder))}")
        yield database
