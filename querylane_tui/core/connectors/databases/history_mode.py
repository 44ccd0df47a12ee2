"""The mode `history` for a database's table: a row that differs is closed, and a new one opens for its key."""

import secrets
from collections.abc import Sequence

from querylane_tui.core.connectors.databases.driver import Driver, Load, TableName, TargetColumn
from querylane_tui.core.connectors.databases.merging import Keys, Merge
from querylane_tui.core.problems import NodeError


class HistoryMerge(Merge):
    """The load's last two columns are `valid_from` and `valid_to`. Both hold the time of the change."""

    def __init__(self, driver: Driver, table: TableName, load: Load, key: Sequence[TargetColumn]) -> None:
        self._load = load
        *_, valid_from, valid_to = (driver.quote(target.name) for _, _, target in load.columns)
        self._valid_from = valid_from
        self._valid_to = valid_to
        same_key = [f"t.{driver.quote(target.name)} = s.{driver.quote(target.name)}" for target in key]
        super().__init__(driver, table, load, key, (), matching=" AND ".join([*same_key, f"t.{valid_to} IS NULL"]))

    def close_absent_keys(self, moment: str, keys: Keys) -> None:
        """`moment` is a FROM source of one row with the load's `valid_to`."""
        driver = self._driver
        staged = driver.quote(f"querylane_{secrets.token_hex(4)}")
        driver.stage(staged, self._table, [self._valid_to], ())
        driver.load(staged, self._load.of_other_rows(moment, self._load.columns[-1:]))
        self._close(staged, keys.is_absent)

    def count_differing(self) -> int:
        return self._count(f"{self._pairs} WHERE {self._differs(self._columns[:-2])}")

    def close_and_open(self) -> None:
        driver = self._driver
        self._close(self._staged, f"{self._matching} AND {self._differs(self._columns[:-2])}")
        names = self._quoted(self._target_columns[:-1])
        opening = f"SELECT {', '.join(f's.{name}' for name in names)} FROM {self._unmatched()}"
        driver.execute(driver.insert_from(self._table, names, opening))
        if driver.is_filtered(self._name):
            for row in driver.ask(f"SELECT {self._key_of('s')} FROM {self._unmatched()} LIMIT 1"):
                raise NodeError(
                    f"The row whose {self._shown(row)} isn't in {self._name} once it is written,"
                    " so each run would add it again."
                )

    def _close(self, staged: str, condition: str) -> None:
        driver = self._driver
        rows = f"{self._table} AS t JOIN {staged} AS s ON {condition}"
        began_later = driver.is_later(f"t.{self._valid_from}", f"s.{self._valid_to}")
        for row in driver.ask(f"SELECT {self._key_of('t')} FROM {rows} WHERE {began_later} LIMIT 1"):
            raise NodeError(
                f"In {self._name}, the row whose {self._shown(row)} began after these rows' day. Days must come in order."
            )
        driver.execute(driver.update_from(self._table, staged, [self._valid_to], condition))
        if driver.is_filtered(self._name) and driver.ask(f"SELECT 1 FROM {rows} LIMIT 1"):
            raise NodeError(f"{driver.name} doesn't let this user update every row of {self._name} that it sees.")
