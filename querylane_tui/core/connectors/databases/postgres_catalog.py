"""What PostgreSQL's catalog says about a table that is being written. Tables are given as they are spelled in SQL."""

from collections.abc import Sequence
from typing import Any

import psycopg

from querylane_tui.core.connectors.databases.driver import Reference, TableName
from querylane_tui.core.sql.quoting import identifier

_COLUMNS = """
SELECT attname, atttypid::int, atttypmod, format_type(atttypid, atttypmod), attgenerated <> '', attidentity = 'a'
FROM pg_attribute WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""

_NAMES_OF = """ARRAY(
    SELECT attname::text FROM unnest({numbers}) WITH ORDINALITY AS listed(number, place)
    JOIN pg_attribute ON attrelid = {table} AND attnum = number ORDER BY place)"""

# Of the actions, `a` and `r` refuse the change, and the others cascade or set a value.
_REFERENCES = f"""
SELECT nspname, relname,
    {_NAMES_OF.format(numbers="conkey", table="conrelid")}, {_NAMES_OF.format(numbers="confkey", table="confrelid")},
    confdeltype NOT IN ('a', 'r'), confupdtype NOT IN ('a', 'r'),
    has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(conrelid, 'SELECT') AND NOT row_security_active(conrelid)
FROM pg_constraint JOIN pg_class c ON c.oid = conrelid JOIN pg_namespace n ON n.oid = relnamespace
WHERE contype = 'f' AND conparentid = 0 AND confrelid = %s::regclass
ORDER BY 1, 2, conname"""

_TABLES_BEHIND = """
WITH RECURSIVE edges(outer_table, inner_table) AS NOT MATERIALIZED (
    SELECT inhparent, inhrelid FROM pg_inherits
    UNION ALL
    SELECT ev_class, refobjid FROM pg_rewrite r JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = r.oid
    WHERE refclassid = 'pg_class'::regclass AND refobjid <> ev_class AND ev_type = '1'
), behind(oid) AS (
    SELECT inner_table FROM edges WHERE outer_table = to_regclass(%s)
    UNION
    SELECT inner_table FROM behind JOIN edges ON outer_table = behind.oid
)
SELECT nspname, relname FROM behind JOIN pg_class USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind IN ('r', 'p') ORDER BY 1, 2"""

# Those of identity columns, and those that a column's default draws from.
_SEQUENCES = """
SELECT attname, seqrelid::regclass::text, seqincrement, seqstart, seqmin, seqmax,
    has_sequence_privilege(seqrelid, 'UPDATE'), has_sequence_privilege(seqrelid, 'SELECT, USAGE'),
    has_column_privilege(attrelid, attnum, 'SELECT')
FROM pg_attribute JOIN pg_sequence ON seqrelid IN (
    SELECT objid FROM pg_depend
    WHERE classid = 'pg_class'::regclass AND deptype = 'i' AND refobjid = attrelid AND refobjsubid = attnum
    UNION ALL
    SELECT refobjid FROM pg_attrdef d JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = d.oid
    WHERE adrelid = attrelid AND adnum = attnum AND pg_get_expr(adbin, adrelid) LIKE 'nextval(%%::regclass)'
)
WHERE attrelid = %s::regclass AND atttypid IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype, 'numeric'::regtype)"""


class PostgresCatalog:
    def __init__(self, db: psycopg.Connection[Any]) -> None:
        self._db = db

    def search_path(self) -> list[str]:
        return self._value("SELECT current_schemas(false)::text[]") or ["public"]

    def columns(self, table: str) -> list[tuple[str, int, int, str, bool, bool]]:
        """Returns each column's name, type, modifier and declared type, and whether it is computed or a strict
        identity.
        """
        return self._db.execute(_COLUMNS, [table]).fetchall()

    def references_to(self, table: str) -> list[Reference]:
        found = self._db.execute(_REFERENCES, [table])
        return [Reference(TableName(schema, name), *rest) for schema, name, *rest in found]

    def tables_behind(self, table: str) -> list[TableName]:
        return [TableName(*row) for row in self._db.execute(_TABLES_BEHIND, [table])]

    def is_filtered(self, table: str) -> bool:
        query = "SELECT relkind = 'v' OR row_security_active(oid) FROM pg_class WHERE oid = %s::regclass"
        return bool(self._value(query, table))

    def advance_sequences(self, table: str, columns: Sequence[str] | None) -> list[str]:
        """Moves sequences past the ids that were written, or the next row without an id would clash.

        `columns` is None for every column.
        """
        notes = []
        for column, sequence, step, start, least, most, can_set, can_read, sees_ids in self._db.execute(
            _SEQUENCES, [table]
        ).fetchall():
            if not sees_ids or (columns is not None and column not in columns):
                continue
            name = identifier(column)
            ids = f"FROM {table} WHERE {name} BETWEEN {least} AND {most}"
            end = "max" if step > 0 else "min"
            furthest = self._value(f"SELECT {end}({name})::bigint {ids}")
            last = None
            if can_read:
                last = self._value("SELECT pg_sequence_last_value(%s::regclass)", sequence)
            following = start if last is None else last + step
            if furthest is None or (furthest - following) * step < 0:
                continue
            if can_set and can_read:
                self._value("SELECT setval(%s::regclass, %s)", sequence, furthest)
            else:
                notes.append(
                    f"This user can't move {sequence} past the ids that were written, so a row added without one"
                    f" may clash. Its owner can: GRANT SELECT, UPDATE ON SEQUENCE {sequence} TO this user."
                )
        return notes

    def _value(self, query: str, *parameters: object) -> Any:
        return self._db.execute(query.encode(), parameters or None).fetchall()[0][0]
