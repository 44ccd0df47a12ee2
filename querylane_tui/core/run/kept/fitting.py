"""Gives new rows the columns and types of their kept table, and the table the columns and wider types that they need."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from querylane_tui.core.connectors.write_modes import VALID_FROM, VALID_TO, has_own_column
from querylane_tui.core.engines.base import StoredTable
from querylane_tui.core.engines.rows import Rows
from querylane_tui.core.engines.segments import PLACE
from querylane_tui.core.engines.values import Cast, Value
from querylane_tui.core.local.casts import would_change
from querylane_tui.core.local.names import position_of
from querylane_tui.core.problems import NodeError
from querylane_tui.core.run.kept.draft import DraftTable
from querylane_tui.core.wording import first_few
from querylane_tui.store.records import Output


@dataclass(frozen=True)
class NewRows:
    """Rows with the kept table's columns and types, apart from those that the mode `history` adds."""

    source: str
    """Their FROM source, which also has PLACE."""
    types: dict[str, str]
    """The name of each column's type."""
    rows: int


class Fitting:
    def __init__(
        self, table: DraftTable, new: StoredTable, output: Output, *, has_history: bool, may_lack: Callable[[str], bool]
    ) -> None:
        """`may_lack` says whether the rows are from before a column was added."""
        self.notes: list[str] = []
        self.added_columns: list[str] = []
        self._table = table
        self._quote = table.dialect.identifier
        self._output = output
        self._may_lack = may_lack
        self._own_columns = (VALID_FROM, VALID_TO) if has_history else ()
        self._numbered = table.session.numbered(new)
        name = table.new_name()
        table.session.bind(name, new)
        self._new = table.session.rows(name, None)

    def fit(self) -> NewRows:
        """Changes the table's columns as needed, and returns the rows. Raises NodeError."""
        for name in self._own_columns:
            if position_of(name, self._numbered.columns) is not None:
                raise has_own_column(name)
        values = {name: self._column(name) for name in self._numbered.columns}
        if self._table.segments:
            values = self._fitted_values()
        else:
            self._start(values)
        types = {column.name: column.type for column in self._table.rows().layout()}
        source = f"({self._select([*self._listed(values), self._quote(PLACE)])})"
        return NewRows(source, {name: types[name] for name in values}, self._output.rows)

    def _start(self, values: dict[str, str]) -> None:
        listed = self._listed(values)
        listed += [f"CAST(NULL AS {self._table.dialect.instant}) AS {name}" for name in self._own_columns]
        self._table.add(f"{self._select(listed)} WHERE false")

    def _fitted_values(self) -> dict[str, str]:
        kept = self._table.rows()
        kept_values = {name: value for name, value in kept.values().items() if name not in self._own_columns}
        if not self._output.rows:
            # A query without rows may not know its columns.
            return {name: value.null for name, value in kept_values.items()}
        kept_types = {column.name: column.type for column in kept.layout()}
        new_types = {column.name: column.type for column in self._new.layout()}
        values = {}
        casts = {}
        unmatched = list(self._numbered.columns)
        for name, value in kept_values.items():
            position = position_of(name, unmatched)
            if position is None:
                values[name] = self._for_a_lost_column(name, value)
                continue
            own_name = unmatched.pop(position)
            values[name] = self._column(own_name)
            if kept_types[name] != new_types[own_name]:
                values[name], cast = self._in_one_type(name, kept, value, self._new.values()[own_name])
                if cast:
                    casts[name] = cast
        if casts:
            self._table.rewrite(self._table.version.segments, casts)
        if unmatched:
            self.add_columns(unmatched)
        return values | {name: self._column(name) for name in unmatched}

    def _for_a_lost_column(self, name: str, kept: Value) -> str:
        provenance = self._output.provenance
        if (provenance and provenance.keys_are_columns) or self._may_lack(name):
            return kept.null
        if all(position_of(each, self._numbered.columns) is None for each in self._table.rows().values()):
            raise NodeError(
                f"The new rows have the columns {first_few(self._numbered.columns)}, and none of the kept table's."
                " If they come from a file, see whether that lacks its header, or is the wrong one."
            )
        raise NodeError(
            f"The new rows lack the column {name}, which the kept table has. If it was renamed, give it its old name"
            f" in the SQL. If it is gone for good, select NULL AS {self._quote(name)}."
            f" If it comes and goes, add: UNION ALL BY NAME SELECT NULL AS {self._quote(name)} WHERE false"
        )

    def _in_one_type(self, name: str, kept_rows: Rows, kept: Value, new: Value) -> tuple[str, str | None]:
        """Returns the SQL of the new values, and that of the kept ones if their type must change."""
        if not self._new.any(f"NOT {new.is_null()}"):
            return kept.null, None
        # A column that has had only nulls got its type by chance.
        if not kept_rows.any(f"NOT {kept.is_null()}"):
            self.notes.append(f"Column {name} had no values, and is now {new.type_name}.")
            return new.sql, new.null
        examples = []
        for joint in kept_rows.joint_types(kept, new):
            example = _first_changed(self._new, new, joint.new)
            if example is not None:
                examples.append(example)
            elif joint.kept is None:
                return joint.new.sql, None
            elif _first_changed(kept_rows, kept, joint.kept) is None:
                self.notes.append(f"Column {name} was {kept.type_name}, and is now {joint.name}.")
                return joint.new.sql, joint.kept.sql
        error = would_change(name, examples[0], f"the kept table's {kept.type_name}")
        raise NodeError(
            f"{error} Cast it in the SQL, or set such rows aside with a check that quarantines."
            " To give the column another type, set it with `types` or in the SQL, and build the table anew with --reset."
        )

    def add_columns(self, names: Sequence[str]) -> None:
        kept = self._table.rows().values()
        new = self._new.values()
        nulls = {name: value.null for name, value in kept.items() if name not in self._own_columns}
        nulls |= {name: new[name].null for name in names}
        nulls |= {name: kept[name].null for name in self._own_columns}
        self._table.add(f"{self._select(self._listed(nulls))} WHERE false")
        self.added_columns += names
        self._table.added_columns += tuple(names)

    def _column(self, name: str) -> str:
        return f"{self._quote('#')}.{self._quote(name)}"

    def _listed(self, values: dict[str, str]) -> list[str]:
        return [f"{value} AS {self._quote(name)}" for name, value in values.items()]

    def _select(self, listed: Sequence[str]) -> str:
        return f"SELECT {', '.join(listed)} FROM {self._numbered.source} AS {self._quote('#')}"


def _first_changed(rows: Rows, value: Value, cast: Cast) -> str | None:
    """Returns the text of a value that the cast would change, if there is one."""
    if cast.is_exact == "true":
        return None
    is_changed = f"NOT {value.is_null()} AND NOT coalesce({cast.is_exact}, false)"
    found = rows.ask(f"SELECT {value.text} FROM {rows.source} WHERE {is_changed} LIMIT 1")
    return str(found[0][0]) if found else None
