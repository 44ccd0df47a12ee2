"""SQL pipelines in the terminal that don't let bad data through."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from querylane_tui.api import Project


def open(folder: str | os.PathLike[str] = ".", env: str | None = None) -> "Project":
    """Opens the project in or above this folder, in this environment or else its default one."""
    # Every command imports this module, and few of them need DuckDB.
    from pathlib import Path

    from querylane_tui.api import Project

    return Project(Path(folder), env)
