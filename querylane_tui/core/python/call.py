"""What passes between a run and the process of a Python node."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from querylane_tui.core.sql.script import Program


@dataclass(frozen=True, repr=False)
class Call:
    """A node's function, and the values of its parameters."""

    root: Path
    program: "Program"
    values: Mapping[str, Any]


@dataclass(repr=False)
class Order:
    """All that the process is told. It holds only types that any Python has."""

    file: str
    text: str
    import_folders: list[str]
    values: dict[str, Any]
    tables: dict[str, tuple[str, str]]
    """The DuckDB file and the table behind each argument that is a relation."""
    message_argument: str | None
    scratch: str
    settings: dict[str, str]
    """Those of the process's DuckDB."""
    outputs: tuple[str, ...] = ()
    attach_result: str = ""
    """The statement that opens the file for the outputs, under the name `RESULT`."""
    last_columns: dict[str, dict[str, str]] = field(default_factory=dict)
    """The type of each column that each output had last time, for dicts that don't show theirs."""


RESULT = '"#result"'
