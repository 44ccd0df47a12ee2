"""Reads all the keys of a watermark's source, for destinations with `deletes`, and the rows that the watermark missed."""

from collections.abc import Sequence
from typing import Any

from querylane_tui.core.delivery.changes import Comparer
from querylane_tui.core.engines.base import Session, StoredTable
from querylane_tui.core.local.names import position_of
from querylane_tui.core.problems import NodeError, TransientError, may_pass, unknown
from querylane_tui.core.run.planning.watermark_use import WatermarkUse
from querylane_tui.core.sql.dialect import Dialect

ALL_KEYS = "#all-keys"
"""The name of the keys, in a result and among the next execution's inputs."""
_MOST_KEYS_LISTED = 1000


def tables_on_their_way(tables: Sequence[StoredTable]) -> dict[str, StoredTable]:
    return {f"#on-their-way:{number}": table for number, table in enumerate(tables)}


class KeyReader:
    """Its methods raise NodeError or Cancelled."""

    def __init__(self, session: Session, dialect: Dialect, use: WatermarkUse, output: str, start: Any) -> None:
        """`start` is the parameter's own start. Rows before it aren't wanted."""
        self._session = session
        self._comparer = Comparer(session, dialect)
        self._use = use
        self._output = output
        self._start = start

    def read(self, key: Sequence[str], known: Sequence[str]) -> str | None:
        """Stores the keys. Returns a name for the rows whose key none of the `known` tables has, if there are any."""
        session = self._session
        comparer = self._comparer
        columns = session.columns(self._output)
        key = [columns[_position(name, columns)] for name in key]
        try:
            session.stage_rows("#keys", self._use.everything(self._output, self._start, key))
        except NodeError as error:
            raise (TransientError if may_pass(error) else NodeError)(
                f"Reading its keys for 'deletes': {error}"
            ) from error
        missed, count = "#keys", 1
        for table in known:
            if count and len(comparer.shared_columns("#keys", table)) == len(key):
                missed, count = comparer.stage(comparer.lacking(missed, table, key))
        session.store(ALL_KEYS, comparer.everything("#keys"))
        if not count:
            return None
        session.stage_rows(
            "#missed", self._use.everything(self._output, self._start, among=self._listed(missed, key[0], count))
        )
        return comparer.stage(comparer.matching("#missed", missed, key))[0]

    def _listed(self, table: str, column: str, count: int) -> tuple[str, list[Any]] | None:
        """Returns the column with its values, if they are few and plain enough to be written into a query."""
        if count > _MOST_KEYS_LISTED:
            return None
        rows = self._session.rows(table, None)
        values = [value for (value,) in rows.ask(f"SELECT DISTINCT {rows.values()[column].sql} FROM {rows.source}")]
        return (column, values) if set(map(type, values)) in ({int}, {str}) else None


def _position(name: str, columns: Sequence[str]) -> int:
    position = position_of(name, columns)
    if position is None:
        raise NodeError(
            f"A destination with 'deletes' needs its key in this output. {unknown('column', name, columns)}"
        )
    return position
