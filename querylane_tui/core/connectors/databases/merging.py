"""Replacing and upserting: the writes that change rows which a table has, and must change no other table."""

import secrets
from collections.abc import Sequence

from duckdb.sqltypes import DuckDBPyType

from querylane_tui.core.connectors.databases.driver import Driver, Load, Reference, TableName, TargetColumn
from querylane_tui.core.local.values import INTEGERS, NUMBERS
from querylane_tui.core.problems import NodeError

_PLAIN_TYPES = {"boolean", "date", "timestamp", "timestamp with time zone", "uuid"}


def upsert_rows(
    driver: Driver, table: TableName, load: Load, key: Sequence[TargetColumn], newest: TargetColumn | None = None
) -> None:
    written = {target.name for _, _, target in load.columns}
    changed = written - {target.name for target in key}
    references = [
        each for each in driver.references_to(table) if each.acts_on_update and changed & set(each.parent_columns)
    ]
    if changed:
        refuse_cascades_behind(driver, table, deletes=False, changed=changed)
    if references:
        driver.hold_rows(table)
    Merge(driver, table, load, key, references).update_and_insert(newest)


def replace_rows(driver: Driver, table: TableName, load: Load) -> None:
    """Replaces the table's rows.

    Rows that other tables refer to are updated in place, since deleting them would be refused or would cascade.
    """
    refuse_cascades_behind(driver, table, deletes=True)
    references = [each for each in driver.references_to(table) if each.child != table]
    if any(each.acts_on_delete or each.acts_on_update for each in references):
        driver.hold_rows(table)
    in_use = [each for each in references if _is_in_use(driver, each)]
    target_columns = {target.name: target for _, _, target in load.columns}
    cascading = [each for each in in_use if each.acts_on_delete]
    if cascading:
        unwritten = [name for name in cascading[0].parent_columns if name not in target_columns]
        if unwritten:
            raise NodeError(f"{_would_change(table, cascading[0])} Write the column {unwritten[0]} too, or upsert.")
    leading = cascading or [each for each in in_use if target_columns.keys() >= set(each.parent_columns)]
    if leading:
        key = [target_columns[name] for name in leading[0].parent_columns]
        merge = Merge(driver, table, load, key, in_use, may_repeat_keys=True)
        merge.delete_others()
        merge.update_and_insert()
    else:
        _delete_and_insert(driver, table, load)


def _delete_and_insert(driver: Driver, table: TableName, load: Load) -> None:
    """Replaces every row. It doesn't use TRUNCATE, which readers would see and MySQL would commit."""
    spelled = driver.quote_table(table)
    is_filtered = driver.is_filtered(table)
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
        driver.ask(f"SELECT 1 FROM {driver.quote_table(reference.child)} WHERE {filled} LIMIT 1")
    )


def refuse_cascades_behind(driver: Driver, table: TableName, *, deletes: bool, changed: set[str] | None = None) -> None:
    """Refuses a write through a view that could cascade, because we can't tell which rows of its tables are ours."""
    behind = driver.tables_behind(table)
    for base in behind:
        for reference in driver.references_to(base):
            is_updated = reference.acts_on_update and bool((changed or set()) & set(reference.parent_columns))
            acts = reference.acts_on_delete if deletes else is_updated
            if acts and reference.child not in behind and _is_in_use(driver, reference):
                raise NodeError(f"{_would_change(base, reference)} Write to {base} itself.")


def _would_change(table: TableName, reference: Reference) -> str:
    return f"Rows of {reference.child} refer to {table}, and this write could delete or change them."


def acting_references(driver: Driver, table: TableName) -> list[Reference]:
    return [each for each in driver.references_to(table) if each.acts_on_delete or each.acts_on_update]


def refuse_cascade(
    driver: Driver, table: TableName, reference: Reference, rows: str, is_affected: str, why: str
) -> None:
    """`rows` is what follows FROM, and has the table as `t`."""
    referred = [f"t.{driver.quote(name)}" for name in reference.parent_columns]
    if reference.is_readable:
        pairs = zip(referred, reference.columns, strict=True)
        refers = " AND ".join(f"{key} = c.{driver.quote(own)}" for key, own in pairs)
        rows += f" JOIN {driver.quote_table(reference.child)} AS c ON {refers}"
    for row in driver.ask(f"SELECT {', '.join(referred)} FROM {rows} WHERE {is_affected} LIMIT 1"):
        columns = ", ".join(reference.parent_columns)
        raise NodeError(f"{_would_change(table, reference)} One is {columns} {_listed(row)}, {why}.")


class Merge:
    """Merges rows into the table `t` through a temporary table `s`.

    So `t` needs no unique index, and its other keys play no part.
    """

    def __init__(
        self,
        driver: Driver,
        table: TableName,
        load: Load,
        key: Sequence[TargetColumn],
        references: Sequence[Reference],
        matching: str = "",
        *,
        may_repeat_keys: bool = False,
    ) -> None:
        """Stages the rows. `matching` pairs them with the table's, if their key alone doesn't."""
        self._driver = driver
        self._name = table
        self._table = driver.quote_table(table)
        self._target_columns = [target for _, _, target in load.columns]
        self._columns = load.columns
        self._key = key
        self._key_names = self._quoted(key)
        self._references = references
        self._matching = matching or " AND ".join(f"t.{name} = s.{name}" for name in self._key_names)
        self._staged = self._new_staged_table(self._target_columns)
        driver.load(self._staged, load)
        driver.analyze(self._staged)
        # Whole numbers are equal for the database just as they were for us.
        are_whole_numbers = all(
            type.id in INTEGERS and not driver.is_text(target) for _, type, target in load.columns if target in key
        )
        if may_repeat_keys or not are_whole_numbers:
            self._refuse_keys_taken_for_one()

    @property
    def _pairs(self) -> str:
        return f"{self._table} AS t JOIN {self._staged} AS s ON {self._matching}"

    def _new_staged_table(self, columns: Sequence[TargetColumn]) -> str:
        name = self._driver.quote(f"querylane_{secrets.token_hex(4)}")
        self._driver.stage(name, self._table, self._quoted(columns), self._key)
        return name

    def _count(self, rows: str) -> int:
        return int(self._driver.ask(f"SELECT count(*) FROM {rows}")[0][0])

    def count_pairs(self) -> int:
        return self._count(self._pairs)

    def delete_others(self, staged: str | None = None) -> None:
        stays = f"EXISTS (SELECT 1 FROM {staged or self._staged} AS s WHERE {self._matching})"
        for reference in self._references:
            if reference.acts_on_delete:
                self._refuse_cascade(reference, f"{self._table} AS t", f"NOT {stays}", "which the new rows lack")
        self._driver.delete(self._driver.delete_unless(self._table, stays))

    def delete_pairs(self) -> None:
        self._driver.delete(self._driver.delete_matching(self._table, self._staged, self._matching))

    def count_differing(self) -> int:
        return self._count(f"{self._pairs} WHERE {self._differs(self._columns)}")

    def update_and_insert(self, newest: TargetColumn | None = None) -> None:
        """With `newest`, a row isn't updated by one that has a lower value there."""
        driver = self._driver
        is_due = self._matching
        if newest:
            old, new = (f"{alias}.{driver.quote(newest.name)}" for alias in "ts")
            is_due += f" AND ({old} IS NULL OR {new} >= {old})"
        others = [target for target in self._target_columns if target not in self._key]
        self._refuse_changes_of(others)
        is_filtered = driver.is_filtered(self._name)
        updated = self._quoted([target for target in others if not target.is_fixed])
        if updated:
            if is_filtered:
                due = driver.ask(f"SELECT count(*) FROM {self._pairs} WHERE {is_due}")[0][0]
            else:
                due = 0
            done = driver.execute(driver.update_from(self._table, self._staged, updated, is_due))
            if done < int(due):
                raise NodeError(f"{driver.name} doesn't let this user update every row of {self._name} that it sees.")
        names = self._quoted([target for target in self._target_columns if not target.is_computed])
        new_rows = f"SELECT {', '.join(f's.{name}' for name in names)} FROM {self._unmatched()}"
        driver.execute(driver.insert_from(self._table, names, new_rows))
        if is_filtered or any(target.is_computed for target in self._key):
            for row in driver.ask(f"SELECT {self._key_of('s')} FROM {self._unmatched()} LIMIT 1"):
                raise NodeError(
                    f"The row whose {self._shown(row)} isn't in {self._name} once it is written,"
                    " so each run would add it again."
                )

    def _unmatched(self) -> str:
        return self._driver.unmatched(self._table, self._staged, self._matching, self._key_names[0])

    def _refuse_keys_taken_for_one(self) -> None:
        """Refuses keys that a collation takes for one, such as `abc` and `ABC`.

        One of the rows would get the other's values.
        """
        driver = self._driver
        listed = ", ".join(self._key_names)
        advice = "Make such keys the same, or give the column a collation that tells them apart."
        filled = " AND ".join(f"{name} IS NOT NULL" for name in self._key_names)
        keys = driver.staged_keys(self._staged, self._table, self._key_names)
        for row in driver.ask(
            f"SELECT {listed} FROM {keys} WHERE {filled} GROUP BY {listed} HAVING count(*) > 1 LIMIT 1"
        ):
            raise NodeError(f"For {self._name}, the {self._shown(row)} in more than one row. {advice}")
        texts = self._quoted([target for target in self._key if driver.is_text(target)])
        if not texts:
            return
        differ = " OR ".join(driver.differ(f"t.{name}", f"s.{name}") for name in texts)
        for row in driver.ask(
            f"SELECT {self._key_of('s')}, {self._key_of('t')} FROM {self._pairs} WHERE {differ} LIMIT 1"
        ):
            ours = row[: len(self._key)]
            theirs = row[len(self._key) :]
            raise NodeError(
                f"The {self._shown(ours)}, which {self._name} takes for its {_listed(theirs)}. {advice}"
                " If the key has only been spelled anew, change it in that table too."
            )

    def _refuse_changes_of(self, others: Sequence[TargetColumn]) -> None:
        """Refuses to change the values that other tables refer to, and those that the database keeps fixed."""
        for reference in self._references:
            referred = [target for target in others if target.name in reference.parent_columns]
            if referred and reference.acts_on_update:
                self._refuse_cascade(reference, self._pairs, self._changes(referred), "which the new rows change")
        for target in others:
            if target.is_fixed and self._driver.ask(
                f"SELECT 1 FROM {self._pairs} WHERE {self._changes([target])} LIMIT 1"
            ):
                raise NodeError(f"The {target.name} of a row in {self._name} can't be changed. Leave that column out.")

    def _refuse_cascade(self, reference: Reference, rows: str, is_affected: str, why: str) -> None:
        refuse_cascade(self._driver, self._name, reference, rows, is_affected, why)

    def _changes(self, target_columns: Sequence[TargetColumn]) -> str:
        changes = []
        for target, name in zip(target_columns, self._quoted(target_columns), strict=True):
            if self._driver.is_text(target):
                differs = self._driver.differ(f"t.{name}", f"s.{name}")
            else:
                differs = f"t.{name} <> s.{name}"
            changes.append(f"s.{name} IS NULL OR {differs}")
        return f"({' OR '.join(changes)})"

    def _differs(self, columns: Sequence[tuple[str, DuckDBPyType, TargetColumn]]) -> str:
        conditions = []
        for _, type, target in columns:
            if target in self._key:
                continue
            old, new = (f"{alias}.{self._driver.quote(target.name)}" for alias in "ts")
            # Numbers are compared as numbers, since 1.5 and 1.50 are the same. Some other types have no `<>`.
            is_plain = type.id in NUMBERS or (target.duckdb_type is not None and target.duckdb_type.id in _PLAIN_TYPES)
            differ = f"{old} <> {new}" if is_plain else self._driver.differ(old, new)
            conditions.append(f"({old} IS NULL) <> ({new} IS NULL) OR {differ}")
        return f"({' OR '.join(conditions) or '1 = 0'})"

    def _key_of(self, alias: str) -> str:
        return ", ".join(f"{alias}.{name}" for name in self._key_names)

    def _shown(self, key: Sequence[object]) -> str:
        return f"key ({', '.join(target.name for target in self._key)}) is {_listed(key)}"

    def _quoted(self, target_columns: Sequence[TargetColumn]) -> list[str]:
        return [self._driver.quote(target.name) for target in target_columns]


class Keys(Merge):
    """Stages keys alone, to delete the rows that have them or lack them. `is_current` narrows the table's rows."""

    def __init__(self, driver: Driver, table: TableName, keys: Load, is_current: str = "1 = 1") -> None:
        references = [each for each in driver.references_to(table) if each.acts_on_delete]
        super().__init__(driver, table, keys, [target for _, _, target in keys.columns], references)
        self._is_current = is_current
        self.is_absent = f"{is_current} AND NOT EXISTS (SELECT 1 FROM {self._staged} AS n WHERE {self._same_key})"
        """The condition that a row `t` has none of the keys."""

    @property
    def _same_key(self) -> str:
        return " AND ".join(f"t.{name} = n.{name}" for name in self._key_names)

    def count_absent(self) -> tuple[int, int]:
        """Returns how many of the table's rows have none of the keys, and how many it has."""
        present = self._count(f"{self._table} AS t WHERE {self._is_current}")
        return present - self._count(f"{self._pairs} WHERE {self._is_current}"), present

    def delete_absent(self) -> None:
        self._guard_referring_tables()
        self.delete_others()
        if self._driver.is_filtered(self._name) and self.count_absent()[0]:
            raise self._may_not_delete()

    def delete_these(self) -> None:
        self._guard_referring_tables()
        for reference in self._references:
            self._refuse_cascade(reference, self._pairs, "1 = 1", "which the new rows lack")
        self.delete_pairs()
        if self._driver.is_filtered(self._name) and self.count_pairs():
            raise self._may_not_delete()

    def _guard_referring_tables(self) -> None:
        refuse_cascades_behind(self._driver, self._name, deletes=True)
        if self._references:
            self._driver.hold_rows(self._name)

    def _may_not_delete(self) -> NodeError:
        return NodeError(f"{self._driver.name} doesn't let this user delete every row of {self._name} that it sees.")


def _listed(values: Sequence[object]) -> str:
    return ", ".join(f"'{value}'" for value in values)
