"""The script that a Python node's process starts with, in an interpreter that may not have our package."""

import sys
from pathlib import Path

if __name__ == "__main__":
    own_paths = list(sys.path)
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("The project's .venv needs Python 3.11 or later.")
    _, orders, reports, version, duckdb_folder = sys.argv
    # Our own DuckDB is surest to read our files, but it is built for one version of Python.
    if version == sys.implementation.cache_tag:
        sys.path.insert(0, duckdb_folder)
    try:
        import duckdb  # noqa: F401
    except ImportError:
        sys.exit("The project's .venv has another version of Python, so it needs its own: pip install duckdb")
    sys.path[:] = [*own_paths, str(Path(__file__).parents[3])]
    from querylane_tui.core.python.child import main

    sys.path[:] = own_paths
    main(int(orders), int(reports))
