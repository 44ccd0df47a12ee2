"""What MySQL's and MariaDB's information schema says about a table that is being written."""

import re
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

from querylane_tui.core.connectors.databases.driver import Reference, TableName

Ask = Callable[[str, Sequence[str] | None], Sequence[tuple[Any, ...]]]

_THIS_TABLE = "BINARY table_schema = %s AND BINARY table_name = %s"
_COLUMNS = f"""
SELECT column_name, column_type, data_type, character_maximum_length, numeric_precision, numeric_scale,
    datetime_precision, coalesce(extra, '')
FROM information_schema.columns WHERE {_THIS_TABLE} ORDER BY ordinal_position"""
# MariaDB shows a key's rules to fewer users than the key itself. A rule that isn't shown may be any.
_REFERENCES = """
SELECT k.table_schema, k.table_name, k.constraint_name, r.delete_rule, r.update_rule, k.column_name, k.referenced_column_name
FROM information_schema.key_column_usage k
LEFT JOIN information_schema.referential_constraints r
    ON k.constraint_schema = r.constraint_schema AND k.constraint_name = r.constraint_name AND k.table_name = r.table_name
WHERE BINARY k.referenced_table_schema = %s AND BINARY k.referenced_table_name = %s
ORDER BY 1, 2, 3, k.ordinal_position"""
_REFUSING_RULES = ("RESTRICT", "NO ACTION")
_QUALIFIED_NAME = re.compile(r"`((?:[^`]|``)+)`\.`((?:[^`]|``)+)`")


class MySqlCatalog:
    def __init__(self, ask: Ask) -> None:
        self._ask = ask

    def columns(self, table: TableName) -> Sequence[tuple[Any, ...]]:
        return self._ask(_COLUMNS, table)

    def engine_without_transactions(self, table: TableName) -> str | None:
        engines = "SELECT engine FROM information_schema.tables JOIN information_schema.engines USING (engine)"
        return next(
            (engine for (engine,) in self._ask(f"{engines} WHERE {_THIS_TABLE} AND transactions <> 'YES'", table)), None
        )

    def references_to(self, table: TableName) -> list[Reference]:
        found = []
        for (schema, child, _, on_delete, on_update), rows in groupby(
            self._ask(_REFERENCES, table), lambda row: row[:5]
        ):
            columns, parent_columns = zip(*(row[5:] for row in rows), strict=True)
            acts_on_delete = on_delete not in _REFUSING_RULES
            acts_on_update = on_update not in _REFUSING_RULES
            found.append(Reference(TableName(schema, child), columns, parent_columns, acts_on_delete, acts_on_update))
        return found

    def shows_every_key(self) -> bool:
        """Whether this user sees every foreign key.

        The server hides those of tables on which the user has no privilege.
        """
        is_ours = "replace(grantee, %s, '') = current_user()"
        query = f"SELECT 1 FROM information_schema.user_privileges WHERE {is_ours} AND privilege_type = 'DELETE'"
        return bool(self._ask(query, ["'"]))

    def view_definition(self, table: TableName) -> str | None:
        query = f"SELECT view_definition FROM information_schema.views WHERE {_THIS_TABLE}"
        return next((definition or "" for (definition,) in self._ask(query, table)), None)

    def tables_behind(self, table: TableName) -> list[TableName]:
        """Returns the tables that a view reads.

        The server stores a view with each table's name in full. An alias with its column matches too, and harms
        nothing.
        """
        found: set[TableName] = set()
        pending = [table]
        while pending:
            named = _QUALIFIED_NAME.findall(self.view_definition(pending.pop()) or "")
            new = {TableName(*(part.replace("``", "`") for part in parts)) for parts in named} - found
            found |= new
            pending += new
        return sorted(found)

    def requires_primary_keys(self) -> bool:
        return "ON" in self._variables("sql_require_primary_key", "innodb_force_primary_key")

    def logs_statements(self) -> bool:
        """Whether the server's binary log holds statements. Such a server refuses to write under READ COMMITTED."""
        return self._variables("log_bin", "binlog_format") == {"ON", "STATEMENT"}

    def _variables(self, *names: str) -> set[str]:
        return {value for _, value in self._ask("SHOW VARIABLES WHERE variable_name IN (%s, %s)", names)}
