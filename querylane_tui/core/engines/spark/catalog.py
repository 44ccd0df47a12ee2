"""The cluster's own tables: reading them, and inserting rows that they can hold unchanged."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import date
from typing import Any

from pyspark.sql import DataFrame, types
from pyspark.sql.types import DataType, StructType

from querylane_tui.core.connectors.databases.insertion import Insertion, bad_key
from querylane_tui.core.connectors.journal import Journal, TableFacts
from querylane_tui.core.connectors.write_modes import VALID_FROM, VALID_TO
from querylane_tui.core.engines.spark.access import inspect_native
from querylane_tui.core.engines.spark.casts import are_alike, cast_to, survives
from querylane_tui.core.engines.spark.cluster import Cluster
from querylane_tui.core.engines.spark.datatypes import columns_of, in_sql, name_of
from querylane_tui.core.engines.spark.dialect import identifier, literal
from querylane_tui.core.engines.spark.merges import Merges
from querylane_tui.core.engines.spark.values import SparkValue, column_sql, row_json_sql
from querylane_tui.core.engines.spark.warehouse import Stored
from querylane_tui.core.local.casts import would_change
from querylane_tui.core.problems import NodeError, unknown

NewTables = dict[str, StructType]
"""The tables that an earlier export of the run is about to create."""
_REMARKS = {"comment"}


def table_names(cluster: Cluster, schema: str | None = None) -> list[tuple[str, str]]:
    if schema:
        schemas = [schema]
    else:
        schemas = [row[0] for row in cluster.rows("SHOW DATABASES")]
    return [
        (each, row[1]) for each in schemas for row in cluster.rows(f"SHOW TABLES IN {identifier(each)}") if not row[2]
    ]


def has_table(cluster: Cluster, parts: Sequence[str]) -> bool:
    return cluster.ask(lambda spark: spark.catalog.tableExists(_quoted(parts)))


def required_table(cluster: Cluster, parts: Sequence[str]) -> str:
    """Returns a table's quoted name.

    It asks the catalog first, since Spark would read parquet.`/any/file` as a table too.
    """
    if not has_table(cluster, parts):
        known = (".".join(table[-len(parts) :]) for table in table_names(cluster))
        raise NodeError(f"{cluster.name}: {unknown('table', '.'.join(parts), known)}")
    return _quoted(parts)


def native_frame(cluster: Cluster, sql: str, values: Sequence[Any]) -> DataFrame:
    """Returns a native query's frame. The query goes in brackets, where the server takes nothing but a query."""
    inspect_native(sql)
    return cluster.frame(f"SELECT * FROM ({sql}\n)", values=list(values))


def facts_of(cluster: Cluster, rows: Stored, insertion: Insertion) -> TableFacts:
    """Describes a table before a write. A cluster has no transaction over two tables, and so no ledger."""
    table = _quoted(insertion.table)

    def count(source: str) -> int:
        if not has_table(cluster, insertion.table):
            return 0
        return int(cluster.rows(f"SELECT count(*) FROM {source}")[0][0])

    def count_overwritten() -> int:
        names = [name for name, _ in rows.columns]
        same_key = " AND ".join(f"t.{name} = s.{name}" for name in map(identifier, insertion.key_among(names)))
        same_row = " AND ".join(f"(t.{name} IS NOT DISTINCT FROM s.{name})" for name in map(identifier, names))
        return count(f"{table} AS t JOIN {rows.view} AS s ON {same_key} WHERE NOT ({same_row})")

    return TableFacts(
        name=f"{'.'.join(insertion.table)} on {cluster.name}",
        # A catalog may leave out a table that has rows, so its absence proves nothing.
        exists=True,
        is_empty=lambda: not count(f"(SELECT 1 AS one FROM {table} LIMIT 1) AS t"),
        count=lambda: count(table),
        count_overwritten=count_overwritten,
    )


def digest_of(cluster: Cluster, rows: Stored) -> str:
    """Returns a digest that is the same for the same rows in any order."""
    row = row_json_sql(rows.columns)
    [(total,)] = cluster.rows(f"SELECT sum(crc32(CAST(md5({row}) AS BINARY))) FROM {rows.view} AS `#`")
    return f"{rows.rows} {total}"


def plan_insertion(
    cluster: Cluster, rows: Stored, insertion: Insertion, new: NewTables, journal: Journal
) -> tuple[Callable[[], None], str]:
    """Finds every fault that can be found before the write. Returns the write, and a note for the Log."""
    table = _quoted(insertion.table)
    shown = ".".join(insertion.table)
    moment = ""
    if insertion.mode == "history":
        insertion.refuse_own_columns([name for name, _ in rows.columns])
        moment = literal(journal.valid_from())
        rows = _with_validity(cluster, rows, moment)
    names = [name for name, _ in rows.columns]
    key = insertion.key_among(names)
    newest = insertion.newest_among(names)
    if newest:
        rows = _newest_of_each_key(cluster, rows, key, newest)
    _refuse_bad_keys(cluster, rows, key)
    by = insertion.by_among(names)
    day = _day_to_empty(cluster, rows, by, journal) if by else None
    if insertion.creates and table.lower() not in new and not has_table(cluster, insertion.table):
        frame = cluster.frame(rows.select)
        new[table.lower()] = frame.schema
        return (
            lambda: cluster.ask(lambda _: frame.write.mode("error").saveAsTable(table), even_if_cancelled=True),
            insertion.note(rows.rows, shown, cluster.name, is_new=True),
        )
    schema = new.get(table.lower()) or cluster.frame(f"SELECT * FROM {required_table(cluster, insertion.table)}").schema
    table_columns = columns_of(schema)
    for name in insertion.columns_to_add(names, [name for name, _ in table_columns]):
        raise NodeError(f"{shown} has no column {name}, and the cluster's tables aren't altered. Add it there.")
    targets = [
        table_columns[position] for position in insertion.positions(names, [name for name, _ in table_columns], shown)
    ]
    values = [SparkValue(column_sql(name), type) for name, type in rows.columns]
    _refuse_changes(cluster, rows, dict(zip(targets, values, strict=True)), shown)
    given = {name: cast_to(value, type) for value, (name, type) in zip(values, targets, strict=True)}
    # Sail wants every column. One with a default says so in its metadata.
    if not key:
        left_out = [each for each in schema.fields if each.name not in given and not set(each.metadata) - _REMARKS]
        given |= {each.name: f"CAST(NULL AS {in_sql(each.dataType)})" for each in left_out}
    listed = [identifier(name) for name in given]
    select = (
        f"SELECT {', '.join(f'{sql} AS {identifier(name)}' for name, sql in given.items())} FROM {rows.view} AS `#`"
    )
    merges = Merges(table, select, {name: name_of(schema[name].dataType) for name in given})
    keys = [listed[names.index(name)] for name in key or by]
    if insertion.mode == "upsert":
        statement = merges.upsert(keys, newest and listed[names.index(newest)])
    elif insertion.mode == "history":
        statement = merges.history(keys, moment, deletes=insertion.deletes)
    elif by:
        statement = merges.replace(keys, day)
    else:
        verb = "OVERWRITE" if insertion.mode == "replace" else "INTO"
        statement = f"INSERT {verb} TABLE {table} ({', '.join(listed)}) {select}"
    return lambda: cluster.run(statement, even_if_cancelled=True), insertion.note(
        rows.rows, shown, cluster.name, is_new=False
    )


def _newest_of_each_key(cluster: Cluster, rows: Stored, key: Sequence[str], newest: str) -> Stored:
    ranking = f"PARTITION BY {', '.join(map(identifier, key))} ORDER BY {identifier(newest)} DESC NULLS LAST"
    ranked = f"SELECT *, rank() OVER ({ranking}) AS querylane_rank FROM {rows.view}"
    return replace(rows, view=cluster.view_of(f"SELECT * FROM ({ranked}) AS r WHERE querylane_rank = 1"))


def _with_validity(cluster: Cluster, rows: Stored, moment: str) -> Stored:
    view = cluster.view_of(
        f"SELECT *, {moment} AS {VALID_FROM}, CAST(NULL AS TIMESTAMP) AS {VALID_TO} FROM {rows.view}"
    )
    columns = [*rows.columns, (VALID_FROM, types.TimestampType()), (VALID_TO, types.TimestampType())]
    return replace(rows, view=view, columns=columns)


def _day_to_empty(cluster: Cluster, rows: Stored, by: Sequence[str], journal: Journal) -> date | None:
    days = None
    if len(by) == 1 and isinstance(dict(rows.columns)[by[0]], types.DateType):
        day = identifier(by[0])
        days = [
            each for (each,) in cluster.rows(f"SELECT DISTINCT {day} FROM {rows.view} WHERE {day} IS NOT NULL LIMIT 2")
        ]
    found = journal.day_to_empty(by[0], days)
    return found if len(by) == 1 else None


def _quoted(parts: Sequence[str]) -> str:
    return ".".join(map(identifier, parts))


def _refuse_bad_keys(cluster: Cluster, rows: Stored, key: Sequence[str]) -> None:
    if key:
        columns = ", ".join(map(identifier, key))
        nulls = " OR ".join(f"{identifier(name)} IS NULL" for name in key)
        shown = f"concat_ws(', ', {', '.join(f'CAST({identifier(name)} AS STRING)' for name in key)})"
        faults = f"SELECT {nulls}, {shown} FROM {rows.view} GROUP BY {columns} HAVING count(*) > 1 OR {nulls} LIMIT 1"
        for is_null, repeated in cluster.rows(faults):
            raise bad_key(key, None if is_null else repeated)


def _refuse_changes(cluster: Cluster, rows: Stored, values: dict[tuple[str, DataType], SparkValue], table: str) -> None:
    asked = {column: value for column, value in values.items() if not are_alike(value.type, column[1])}
    misfits = [
        f"max(CASE WHEN {value.sql} IS NOT NULL AND NOT coalesce({survives(value, type)}, false) THEN {value.text} END) AS m{n}"
        for n, ((_, type), value) in enumerate(asked.items())
    ]
    if asked:
        found = cluster.rows(f"SELECT {', '.join(misfits)} FROM {rows.view} AS `#`")[0]
    else:
        found = ()
    for (name, type), lost in zip(asked, found, strict=True):
        if lost is not None:
            raise would_change(name, lost, f"{type.simpleString()} in {table}")
