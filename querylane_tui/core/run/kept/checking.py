"""Spares a kept table's old rows the checks that they have passed, wherever that gives the same verdict."""

import hashlib
import secrets
from collections.abc import Collection, Mapping, Sequence

from querylane_tui.core.engines.segments import Matching
from querylane_tui.core.gates.check import Check, RowCheck
from querylane_tui.core.gates.check_runner import CheckRunner
from querylane_tui.core.gates.checks import Unique
from querylane_tui.core.local.names import position_of
from querylane_tui.core.project.job import Node
from querylane_tui.core.run.kept.draft import DraftTable
from querylane_tui.core.sql.macros import Macro, with_bodies
from querylane_tui.core.sql.scanner import scan
from querylane_tui.core.sql.volatility import is_volatile
from querylane_tui.core.wording import counted

_PLAIN_FAMILIES = {"number", "moment", "varchar", "uuid", "boolean"}
"""The values that a join takes for equal exactly when a Unique check does."""


def digest_of(check: Check, key: bytes, macros: Sequence[Macro]) -> str:
    """Returns text that is equal for two checks which give the same rows the same verdict."""
    settings = check.model_dump_json(exclude={"hint", "on_fail", "tolerance"})
    for sql in check.expressions.values():
        tokens = list(scan(sql))
        expanded = with_bodies(tokens, macros)
        if expanded == tokens:
            continue
        settings += repr([macro.code for macro in macros])
        # A macro that reads the clock may give another verdict at any time.
        if is_volatile(" ".join(token.text for token in expanded if token.is_code)):
            settings += secrets.token_hex()
    return hashlib.blake2b(settings.encode(), key=key, digest_size=8).hexdigest()


class NewRowChecks:
    """Judges a table by its new rows. It only ever finds that a check passes; any other is left to the whole table."""

    def __init__(self, node: Node, table: DraftTable, runner: CheckRunner, new_rows: int) -> None:
        self._node = node
        self._table = table
        self._runner = runner
        self._new_rows = new_rows

    def pass_where_proven(self, checks: Mapping[int, Check], proven: Collection[int]) -> None:
        """Records a result for each check that the old rows had passed, and that the new ones pass too."""
        row_checks = {n: check for n, check in checks.items() if n in proven and isinstance(check, RowCheck)}
        alone = {n: check for n, check in row_checks.items() if check.judges_each_row_alone}
        passing = set(alone)
        if alone and self._new_rows:
            passing = self._runner.passing(self._node.new_output, alone)
        for n, check in row_checks.items():
            if isinstance(check, Unique) and not check.has_volatile_sql and self._stays_unique(n, check):
                passing.add(n)
        detail = f"{counted(self._new_rows, 'new row')} checked"
        older = self._table.version.rows - self._new_rows
        if older:
            detail += f", and {older:,} passed before"
        for n in passing:
            self._runner.declare(n, checks[n], passed=True, detail=detail)

    def stop_where_quarantine_missed(self) -> None:
        """Stops the job if a new row repeats another in a way that its own batch couldn't show."""
        for n, check in enumerate(self._node.checks, 1):
            is_of_the_table = (check.output or self._node.kept_output) == self._node.kept_output
            if not (isinstance(check, Unique) and check.on_fail == "quarantine" and is_of_the_table):
                continue
            if self._stays_unique(n, check) is False:
                detail = "New rows would share a value with others in the table, and can't be told from them to be quarantined"
                self._runner.declare(n, check, passed=False, detail=detail)

    def _stays_unique(self, number: int, check: Unique) -> bool | None:
        """Says whether no new row shares its fields with another row, or returns None if a join can't tell."""
        keep = self._node.keep
        assert keep
        is_the_key = keep.mode == "upsert" and set(keep.key or ()) <= set(check.fields)
        if is_the_key or not self._new_rows:
            return True
        session = self._table.session
        values = session.rows(self._node.new_output, None).values()
        columns = list(values)
        positions = [position_of(name, columns) for name in check.fields]
        fields = [columns[position] for position in positions if position is not None]
        if len(fields) < len(positions) or any(values[name].family not in _PLAIN_FAMILIES for name in fields):
            return None
        quote = self._table.dialect.identifier
        same = " AND ".join(f"t.{name} = n.{name}" for name in map(quote, fields))
        # Only rows with a new row's fields can have come to repeat, and only the check's own columns need be read.
        rivals = self._table.queries().select(
            columns=[name for name in columns if check.mentions(name)],
            matching=Matching(session.source(self._node.new_output), same),
        )
        name = self._table.new_name()
        session.stage(name, rivals)
        return number in self._runner.passing(name, {number: check})
