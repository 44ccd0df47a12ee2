"""The modes that change a cluster table's rows, each as one MERGE, so that a table which takes it changes at once."""

from collections.abc import Mapping, Sequence
from datetime import date

from querylane_tui.core.connectors.write_modes import VALID_TO
from querylane_tui.core.engines.spark.dialect import SPARK, identifier, literal

_IS_NEW = "querylane_is_new"


class Merges:
    """`select` has the new rows, with the table's names and types. `types` has the name of each column's type."""

    def __init__(self, table: str, select: str, types: Mapping[str, str]) -> None:
        self._table = table
        self._select = select
        self._types = {identifier(name): type for name, type in types.items()}
        self._columns = list(self._types)

    def upsert(self, key: Sequence[str], newest: str | None = None) -> str:
        changes = ", ".join(f"{name} = s.{name}" for name in self._columns if name not in key)
        is_due = f"AND (t.{newest} IS NULL OR s.{newest} >= t.{newest}) " if newest else ""
        update = f"WHEN MATCHED {is_due}THEN UPDATE SET {changes}" if changes else ""
        return (
            f"MERGE INTO {self._table} AS t USING ({self._select}) AS s ON {_equal(key)} {update}"
            f" WHEN NOT MATCHED THEN {self._insert(self._columns)}"
        )

    def replace(self, by: Sequence[str], day: date | None) -> str:
        """`day` is a group to empty, if there are no rows."""
        if day:
            return f"DELETE FROM {self._table} WHERE {by[0]} = {literal(day)}"
        values = ", ".join(name if name in by else f"NULL AS {name}" for name in self._columns)
        groups = f"SELECT {values}, false AS {_IS_NEW} FROM (SELECT DISTINCT {', '.join(by)} FROM ({self._select}) AS n) AS g"
        same_group = " AND ".join(f"(t.{name} IS NOT DISTINCT FROM s.{name})" for name in by)
        return self._merge(self._select, groups, same_group, "DELETE", self._columns)

    def history(self, key: Sequence[str], moment: str, *, deletes: bool) -> str:
        """The new rows' last two columns are `valid_from`, which holds the `moment`, and a null `valid_to`."""
        same = [_equal(key)]
        for name in self._columns[:-2]:
            old, new = (SPARK.comparable(f"{alias}.{name}", self._types[name]) for alias in "ts")
            same.append(f"({old} IS NOT DISTINCT FROM {new})")
        is_unchanged = " AND ".join(same)
        current = f"(SELECT * FROM {self._table} WHERE {VALID_TO} IS NULL) AS t"
        new_rows = f"({self._select}) AS s"
        opening = f"SELECT s.* FROM {new_rows} LEFT ANTI JOIN {current} ON {is_unchanged}"
        values = ", ".join(f"t.{name}" for name in self._columns)
        closing = f"SELECT {values}, false AS {_IS_NEW} FROM {current} LEFT ANTI JOIN {new_rows} ON {is_unchanged}"
        if not deletes:
            closing += f" LEFT SEMI JOIN ({self._select}) AS k ON {_equal(key, 'k')}"
        is_current = f"{_equal(key)} AND t.{VALID_TO} IS NULL"
        return self._merge(opening, closing, is_current, f"UPDATE SET {VALID_TO} = {moment}", self._columns)

    def _merge(self, new: str, old: str, matching: str, action: str, inserted: Sequence[str]) -> str:
        """The source has the rows to add, which match nothing, and rows that name those to change."""
        source = f"SELECT *, true AS {_IS_NEW} FROM ({new}) AS n UNION ALL {old}"
        return (
            f"MERGE INTO {self._table} AS t USING ({source}) AS s ON {matching} AND NOT s.{_IS_NEW}"
            f" WHEN MATCHED THEN {action} WHEN NOT MATCHED AND s.{_IS_NEW} THEN {self._insert(inserted)}"
        )

    def _insert(self, columns: Sequence[str]) -> str:
        return f"INSERT ({', '.join(columns)}) VALUES ({', '.join(f's.{name}' for name in columns)})"


def _equal(key: Sequence[str], other: str = "s") -> str:
    return " AND ".join(f"t.{name} = {other}.{name}" for name in key)
