"""What a write to a table is to do, as its settings or its SQL say."""

from collections.abc import Sequence
from dataclasses import dataclass

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.resource_settings import name_parts
from querylane_tui.core.connectors.resources import DatabaseTable, Resource
from querylane_tui.core.connectors.write_modes import (
    VALID_FROM,
    VALID_TO,
    Mode,
    has_own_column,
)
from querylane_tui.core.local.names import position_of
from querylane_tui.core.problems import NodeError, unknown
from querylane_tui.core.sql.compiler import Step
from querylane_tui.core.wording import counted


@dataclass(frozen=True)
class Insertion:
    table: Sequence[str]
    mode: Mode = "append"
    key: Sequence[str] = ()
    creates: bool = False
    by_position: Sequence[str] | None = None
    """For SQL's own INSERT, the columns that it lists. An empty list means all of the table's."""
    by: Sequence[str] = ()
    deletes: bool = False
    adds_columns: bool = False
    newest: str | None = None

    def positions(self, names: Sequence[str], known: Sequence[str], table: str) -> list[int]:
        """Returns the position among the table's columns of each of the query's columns. Raises NodeError."""
        if self.by_position is None:
            wanted = names
        else:
            wanted = self.by_position or known
        if len(wanted) != len(names):
            raise NodeError(
                f"The query has {counted(len(names), 'column')} for {len(wanted)} of {table}. List the columns, or add BY NAME."
            )
        return [_position(name, known, table, self._advice_on(name)) for name in wanted]

    def _advice_on(self, column: str) -> str:
        if position_of(column, [*self.key, *self.by]) is not None:
            return " The table's rows are found by it, so if it was renamed, rename it there too, with ALTER TABLE."
        if self.creates and not self.adds_columns:
            return ' To have it added, set new_columns = "add". If it was renamed, rename it in the table too.'
        return ""

    def columns_to_add(self, names: Sequence[str], known: Sequence[str]) -> list[str]:
        return [name for name in names if self.adds_columns and position_of(name, known) is None]

    def key_among(self, names: Sequence[str]) -> list[str]:
        return [names[_position(name, names, "key")] for name in self.key]

    def by_among(self, names: Sequence[str]) -> list[str]:
        return [names[_position(name, names, "by")] for name in self.by]

    def newest_among(self, names: Sequence[str]) -> str | None:
        return self.newest and names[_position(self.newest, names, "newest")]

    def refuse_own_columns(self, names: Sequence[str]) -> None:
        for name in (VALID_FROM, VALID_TO):
            if self.mode == "history" and position_of(name, names) is not None:
                raise has_own_column(name)

    def note(self, rows: int, table: str, connection: str, *, is_new: bool) -> str:
        wording = {
            "append": "Added {} to",
            "replace": "Put {} in place of all in",
            "upsert": "Upserted {} into",
            "sync": "Added {} to",
            "history": "Kept the history of {} in",
        }
        if self.by:
            wording["replace"] = "Put {} in place of their groups in"
        note = f"{wording[self.mode].format(counted(rows, 'row'))} {table} on {connection}"
        if is_new:
            return f"{note}, a new table."
        return f"{note}."


def insertion_of(step: Step, target: Resource) -> tuple[Connection, Insertion]:
    """Describes the write of a `table` value, or of SQL's own INSERT on a connection."""
    if isinstance(target, DatabaseTable):
        settings = target.settings
        return target.connection, Insertion(
            name_parts(settings.name),
            settings.mode,
            settings.key or (),
            creates=True,
            by=settings.by or (),
            deletes=settings.deletes,
            adds_columns=settings.new_columns == "add",
            newest=settings.newest,
        )
    assert isinstance(target, Connection)
    return target, Insertion(step.table, by_position=step.columns)


def _position(name: str, names: Sequence[str], where: str, advice: str = "") -> int:
    position = position_of(name, names)
    if position is None:
        raise NodeError(f"{where}: {unknown('column', name, names)}{advice}")
    return position


def bad_key(key: Sequence[str], repeated: str | None) -> NodeError:
    if repeated is None:
        return NodeError(
            f"The key ({', '.join(key)}) is null in a row. Filter such rows out, or fill it with coalesce()."
        )
    return NodeError(f"The key ({', '.join(key)}) is {repeated} in more than one row.")
