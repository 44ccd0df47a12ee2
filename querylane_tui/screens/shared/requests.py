"""What one feature can ask of another, without knowing it. The shell offers a request to every feature."""

import datetime
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class StartRun:
    select: tuple[str, ...] = ()
    debug: bool = False
    date: datetime.date | None = None
    last_date: datetime.date | None = None
    again: bool = False
    reset: bool = False


@dataclass(frozen=True)
class OpenRun:
    """Selects a run's job, and shows the run in the history."""

    run: int


@dataclass(frozen=True)
class AddLinkedNode:
    """Opens the form for a new node that links to a template."""

    template: str
    params: Mapping[str, object]
    name: str | None = None


@dataclass(frozen=True)
class EditConnection:
    name: str


@dataclass(frozen=True)
class DeleteConnection:
    name: str


@dataclass(frozen=True)
class GoToLine:
    """Opens the editor at a line of the selected file, or at its end."""

    line: int | None


@dataclass(frozen=True)
class ShowWarnings:
    """Opens the selection's Log at its first warning."""


@dataclass(frozen=True)
class LoadAllRows:
    """Completes an answer that has only its first rows. It returns once that has ended, in whatever way."""


@dataclass(frozen=True)
class OpenQuery:
    """Adds a query to the console, and runs it."""

    sql: str


@dataclass(frozen=True)
class LoadSchema:
    """Has a database asked, in the background, for its tables or for the columns of one."""

    connection: str
    table: tuple[str, ...] = ()
    is_refresh: bool = False


@dataclass(frozen=True)
class TraceRow:
    """Traces the row of the shown table that meets the condition."""

    condition: str
    columns: tuple[str, ...]


FeatureRequest = (
    StartRun
    | OpenRun
    | AddLinkedNode
    | EditConnection
    | DeleteConnection
    | GoToLine
    | ShowWarnings
    | LoadAllRows
    | OpenQuery
    | LoadSchema
    | TraceRow
)
