"""Data files that the user may mean."""

import os
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from querylane_tui.core.connectors.formats.registry import can_be_read

_MOST_LOOKED_AT = 2000
_NOT_DATA = {"node_modules", "venv", "__pycache__", "site-packages"}


DATABASE_SUFFIXES = (".db", ".sqlite", ".sqlite3", ".duckdb", ".ddb")


def nearby_files(root: Path, typed: str, is_wanted: Callable[[str], object] = can_be_read) -> list[str]:
    """Returns the data files, or others that are wanted, in and below the folder typed so far, the nearest first.

    Outside the project, it lists folders and doesn't enter them.
    """
    start = typed[: typed.rfind("/") + 1]
    inside = not start.startswith(("/", "~", ".."))
    found: list[str] = []
    pending = deque([start])
    seen = 0
    while pending and seen < _MOST_LOOKED_AT:
        folder = pending.popleft()
        with suppress(OSError, ValueError), os.scandir(root / os.path.expanduser(folder)) as entries:
            for entry in sorted(islice(entries, _MOST_LOOKED_AT), key=lambda each: each.name):
                seen += 1
                if entry.name.startswith(".") or entry.name in _NOT_DATA:
                    continue
                if entry.is_dir() and inside:
                    pending.append(f"{folder}{entry.name}/")
                elif entry.is_dir():
                    found.append(f"{folder}{entry.name}/")
                elif is_wanted(entry.name):
                    found.append(folder + entry.name)
    return found
