"""A `replace` with `by`: the rows that have the new rows' values there give way to them."""

from collections.abc import Sequence
from datetime import date

from querylane_tui.core.connectors.databases.driver import Driver, Load, TableName
from querylane_tui.core.connectors.databases.merging import Merge, refuse_cascades_behind
from querylane_tui.core.connectors.journal import Journal
from querylane_tui.core.local.values import column_sql, type_named
from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.quoting import identifier, literal


def replace_groups(driver: Driver, table: TableName, load: Load, by: Sequence[str], day: date | None) -> None:
    """Replaces the groups of the load's rows. If it has none, `day` is the one group to empty."""
    columns = [column for column in load.columns if column[0] in map(column_sql, by)]
    if day:
        groups = f"SELECT {literal(day)} AS {identifier(by[0])}"
        columns = [(value, type_named("DATE"), target) for value, _, target in columns]
    else:
        groups = f"SELECT DISTINCT {', '.join(value for value, _, _ in columns)} FROM {load.source}"
    refuse_cascades_behind(driver, table, deletes=True)
    _Groups(driver, table, load.of_other_rows(f'({groups}) AS "#"', columns)).replace_with(load)


def day_to_empty(load: Load, by: Sequence[str], journal: Journal) -> date | None:
    """Tells the delivery log which days the rows are of. For no rows, returns the day that they stand for, if any."""
    [(value, type, _), *others] = [column for column in load.columns if column[0] in map(column_sql, by)]
    days = None
    if type.id == "date" and not others:
        found = load.cursor.run(f"SELECT DISTINCT {value} FROM {load.source} WHERE {value} IS NOT NULL LIMIT 2")
        days = [day for (day,) in found]
    day = journal.day_to_empty(by[0], days)
    return None if others else day


class _Groups(Merge):
    """Stages each group's values once."""

    def __init__(self, driver: Driver, table: TableName, groups: Load) -> None:
        conditions = []
        for value, _, target in groups.columns:
            old, new = (f"{alias}.{driver.quote(target.name)}" for alias in "ts")
            same = f"{old} = {new}"
            # Matching nulls keeps a database from using an index, so only a column that has one pays for it.
            if groups.cursor.run(f"SELECT 1 FROM {groups.source} WHERE {value} IS NULL LIMIT 1"):
                same = f"({same} OR ({old} IS NULL AND {new} IS NULL))"
            conditions.append(same)
        references = [each for each in driver.references_to(table) if each.acts_on_delete]
        if references:
            driver.hold_rows(table)
        key = [target for _, _, target in groups.columns]
        super().__init__(driver, table, groups, key, references, matching=" AND ".join(conditions))

    def replace_with(self, load: Load) -> None:
        driver = self._driver
        is_replaced = f"EXISTS (SELECT 1 FROM {self._staged} AS s WHERE {self._matching})"
        for reference in self._references:
            self._refuse_cascade(reference, f"{self._table} AS t", is_replaced, "which the new rows replace")
        driver.delete(driver.delete_unless(self._table, f"(NOT {is_replaced})"))
        is_filtered = driver.is_filtered(self._name)
        if is_filtered and self.count_pairs():
            raise NodeError(f"{driver.name} doesn't let this user delete every row of {self._name} that it sees.")
        driver.load(self._table, load)
        if is_filtered and self.count_pairs() < load.cursor.one(f"SELECT count(*) FROM {load.source}")[0]:
            raise NodeError(
                f"Some rows aren't in {self._name} once they are written, so each run would add them again."
            )
