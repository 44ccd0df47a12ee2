"""Replacing and upserting: the writes that change rows which a table has, and must change no other table."""

import secrets
from collections.abc import Sequence
from typing import Any

from querylane_tui.core.connectors.databases.driver import Driver, Load, Reference, Slot, TableName
from querylane_tui.core.problems import NodeError


def upsert_rows(driver: Driver, table: TableName, load: Load, key: Sequence[Slot]) -> None:
    written = {slot.name for _, _, slot in load.columns}
    changed = written - {slot.name for slot in key}
    references = [
        each for each in driver.references_to(table) if each.acts_on_update and changed & set(each.parent_columns)
    ]
    if changed:
        _refuse_cascades_behind(driver, table, deletes=False, changed=changed)
    if references:
        driver.hold_rows(table)
    _Merge(driver, table, load, key, references).update_and_insert()


def replace_rows(driver: Driver, table: TableName, load: Load) -> None:
    """The rows that other tables refer to are updated, since deleting them would be refused or would cascade."""
    _refuse_cascades_behind(driver, table, deletes=True)
    references = [each for each in driver.references_to(table) if each.child != table]
    if any(each.acts_on_delete or each.acts_on_update for each in references):
        driver.hold_rows(table)
    in_use = [each for each in references if _is_in_use(driver, each)]
    slots = {slot.name: slot for _, _, slot in load.columns}
    cascading = [each for each in in_use if each.acts_on_delete]
    for name in cascading[0].parent_columns if cascading else ():
        if name not in slots:
            raise NodeError(f"{_would_change(table, cascading[0])} Write the column {name} too, or upsert.")
    if leading := cascading or [each for each in in_use if slots.keys() >= set(each.parent_columns)]:
        merge = _Merge(driver, table, load, [slots[name] for name in leading[0].parent_columns], in_use)
        merge.delete_others()
        merge.update_and_insert()
    else:
        _delete_and_insert(driver, table, load)


def _delete_and_insert(driver: Driver, table: TableName, load: Load) -> None:
    """Not TRUNCATE, which readers would see and MySQL would commit."""
    spelled, is_filtered = driver.spell(table), driver.is_filtered(table)
    driver.delete(f"DELETE FROM {spelled}")
    if is_filtered and driver.ask(f"SELECT 1 FROM {spelled} LIMIT 1"):
        raise NodeError(f"{driver.name} doesn't let this user delete every row of {table}.")
    driver.load(spelled, load)
    if is_filtered:
        (written,) = load.cursor.one(f"SELECT count(*) FROM {load.source}")
        if int(driver.ask(f"SELECT count(*) FROM {spelled}")[0][0]) < written:
            raise NodeError(f"Some rows aren't in {table} once they are written, so each run would add them again.")


def _is_in_use(driver: Driver, reference: Reference) -> bool:
    filled = " AND ".join(f"{driver.quote(name)} IS NOT NULL" for name in reference.columns)
    return not reference.is_readable or bool(
        driver.ask(f"SELECT 1 FROM {driver.spell(reference.child)} WHERE {filled} LIMIT 1")
    )


def _refuse_cascades_behind(
    driver: Driver, table: TableName, *, deletes: bool, changed: set[str] | None = None
) -> None:
    """Through a view, we can't tell which of a table's rows are ours."""
    behind = driver.tables_behind(table)
    for base in behind:
        for reference in driver.references_to(base):
            is_updated = reference.acts_on_update and bool((changed or set()) & set(reference.parent_columns))
            acts = reference.acts_on_delete if deletes else is_updated
            if acts and reference.child not in behind and _is_in_use(driver, reference):
                raise NodeError(f"{_would_change(base, reference)} Write to {base} itself.")


def _would_change(table: TableName, reference: Reference) -> str:
    return f"Rows of {reference.child} refer to {table}, and this write could delete or change them."


class _Merge:
    """Goes through a temporary table `s`, so that the table `t` needs no unique index and no other key counts."""

    def __init__(
        self, driver: Driver, table: TableName, load: Load, key: Sequence[Slot], references: Sequence[Reference]
    ) -> None:
        self._driver = driver
        self._name = table
        self._table = driver.spell(table)
        self._staged = driver.quote(f"querylane_{secrets.token_hex(4)}")
        self._slots = [slot for _, _, slot in load.columns]
        self._key = key
        self._key_names = self._quoted(key)
        self._references = references
        self._matching = " AND ".join(f"t.{name} = s.{name}" for name in self._key_names)
        self._pairs = f"{self._table} AS t JOIN {self._staged} AS s ON {self._matching}"
        self._unmatched = (
            f"{self._staged} AS s LEFT JOIN {self._table} AS t ON {self._matching} WHERE t.{self._key_names[0]} IS NULL"
        )
        driver.stage(self._staged, self._table, self._quoted(self._slots), key)
        driver.load(self._staged, load)
        self._refuse_keys_taken_for_one()

    def delete_others(self) -> None:
        stays = f"EXISTS (SELECT 1 FROM {self._staged} AS s WHERE {self._matching})"
        for reference in self._references:
            if reference.acts_on_delete:
                self._refuse_cascade(reference, f"{self._table} AS t", f"NOT {stays}", "which the new rows lack")
        self._driver.delete(self._driver.delete_unless(self._table, stays))

    def update_and_insert(self) -> None:
        driver = self._driver
        others = [slot for slot in self._slots if slot not in self._key]
        self._refuse_changes_of(others)
        is_filtered = driver.is_filtered(self._name)
        if updated := self._quoted([slot for slot in others if not slot.is_fixed]):
            due = driver.ask(f"SELECT count(*) FROM {self._pairs}")[0][0] if is_filtered else 0
            done = driver.execute(driver.update_from(self._table, self._staged, updated, self._matching))
            if done < int(due):
                raise NodeError(f"{driver.name} doesn't let this user update every row of {self._name} that it sees.")
        names = self._quoted([slot for slot in self._slots if not slot.is_computed])
        new_rows = f"SELECT {', '.join(f's.{name}' for name in names)} FROM {self._unmatched}"
        driver.execute(driver.insert_from(self._table, names, new_rows))
        if is_filtered or any(slot.is_computed for slot in self._key):
            for row in driver.ask(f"SELECT {self._key_of('s')} FROM {self._unmatched} LIMIT 1"):
                raise NodeError(
                    f"The row whose {self._shown(row)} isn't in {self._name} once it is written,"
                    " so each run would add it again."
                )

    def _refuse_keys_taken_for_one(self) -> None:
        """A collation may take `abc` for `ABC`, and one of the two rows would then get the other's values."""
        driver, listed = self._driver, ", ".join(self._key_names)
        advice = "Make such keys the same, or give the column a collation that tells them apart."
        filled = " AND ".join(f"{name} IS NOT NULL" for name in self._key_names)
        keys = driver.staged_keys(self._staged, self._table, self._key_names)
        for row in driver.ask(
            f"SELECT {listed} FROM {keys} WHERE {filled} GROUP BY {listed} HAVING count(*) > 1 LIMIT 1"
        ):
            raise NodeError(f"For {self._name}, the {self._shown(row)} in more than one row. {advice}")
        texts = self._quoted([slot for slot in self._key if driver.is_text(slot)])
        if not texts:
            return
        differ = " OR ".join(driver.differ(f"t.{name}", f"s.{name}") for name in texts)
        for row in driver.ask(
            f"SELECT {self._key_of('s')}, {self._key_of('t')} FROM {self._pairs} WHERE {differ} LIMIT 1"
        ):
            ours, theirs = row[: len(self._key)], row[len(self._key) :]
            raise NodeError(f"The {self._shown(ours)}, which {self._name} takes for its {_listed(theirs)}. {advice}")

    def _refuse_changes_of(self, others: Sequence[Slot]) -> None:
        """Of the values that other tables refer to, and of those that the database keeps as they are."""
        for reference in self._references:
            referred = [slot for slot in others if slot.name in reference.parent_columns]
            if referred and reference.acts_on_update:
                self._refuse_cascade(reference, self._pairs, self._changes(referred), "which the new rows change")
        for slot in others:
            if slot.is_fixed and self._driver.ask(f"SELECT 1 FROM {self._pairs} WHERE {self._changes([slot])} LIMIT 1"):
                raise NodeError(f"The {slot.name} of a row in {self._name} can't be changed. Leave that column out.")

    def _refuse_cascade(self, reference: Reference, rows: str, is_affected: str, why: str) -> None:
        quote = self._driver.quote
        referred = [f"t.{quote(name)}" for name in reference.parent_columns]
        if reference.is_readable:
            refers = " AND ".join(
                f"{key} = c.{quote(own)}" for key, own in zip(referred, reference.columns, strict=True)
            )
            rows += f" JOIN {self._driver.spell(reference.child)} AS c ON {refers}"
        for row in self._driver.ask(f"SELECT {', '.join(referred)} FROM {rows} WHERE {is_affected} LIMIT 1"):
            columns = ", ".join(reference.parent_columns)
            raise NodeError(f"{_would_change(self._name, reference)} One is {columns} {_listed(row)}, {why}.")

    def _changes(self, slots: Sequence[Slot]) -> str:
        changes = []
        for slot, name in zip(slots, self._quoted(slots), strict=True):
            differs = (
                self._driver.differ(f"t.{name}", f"s.{name}") if self._driver.is_text(slot) else f"t.{name} <> s.{name}"
            )
            changes.append(f"s.{name} IS NULL OR {differs}")
        return f"({' OR '.join(changes)})"

    def _key_of(self, alias: str) -> str:
        return ", ".join(f"{alias}.{name}" for name in self._key_names)

    def _shown(self, key: Sequence[Any]) -> str:
        return f"key ({', '.join(slot.name for slot in self._key)}) is {_listed(key)}"

    def _quoted(self, slots: Sequence[Slot]) -> list[str]:
        return [self._driver.quote(slot.name) for slot in slots]


def _listed(values: Sequence[Any]) -> str:
    return ", ".join(f"'{value}'" for value in values)
