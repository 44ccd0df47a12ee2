"""The cluster's own tables: reading them, and inserting rows that they can hold unchanged."""

from collections.abc import Callable, Sequence
from typing import Any

from pyspark.sql import DataFrame, types
from pyspark.sql.types import ArrayType, DataType, MapType, StructType

from querylane_tui.core.connectors.databases.writing import Insertion, bad_key
from querylane_tui.core.connectors.journal import TableFacts
from querylane_tui.core.engines.spark.access import inspect_native
from querylane_tui.core.engines.spark.cluster import Cluster
from querylane_tui.core.engines.spark.datatypes import TEXTS, columns_of, in_sql, with_leaves
from querylane_tui.core.engines.spark.dialect import identifier
from querylane_tui.core.engines.spark.values import SparkValue, column_sql, row_json_sql, text_sql, without_zeros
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


def facts_of(cluster: Cluster, parts: Sequence[str]) -> TableFacts:
    """Describes a table before an append. A cluster has no transaction over two tables, and so no ledger."""

    def is_empty() -> bool:
        return not has_table(cluster, parts) or not cluster.rows(f"SELECT 1 FROM {_quoted(parts)} LIMIT 1")

    return TableFacts(f"{'.'.join(parts)} on {cluster.name}", None, is_empty, has_some_of_the_rows=lambda: True)


def digest_of(cluster: Cluster, rows: Stored) -> str:
    """Returns a digest that is the same for the same rows in any order."""
    row = row_json_sql(rows.columns)
    [(total,)] = cluster.rows(f"SELECT sum(crc32(CAST(md5({row}) AS BINARY))) FROM {rows.view} AS `#`")
    return f"{rows.rows} {total}"


def plan_insertion(
    cluster: Cluster, rows: Stored, insertion: Insertion, new: NewTables
) -> tuple[Callable[[], None], str]:
    """Finds every fault that can be found before the write. Returns the write, and a note for the Log."""
    table = _quoted(insertion.table)
    shown = ".".join(insertion.table)
    names = [name for name, _ in rows.columns]
    key = insertion.key_among(names)
    _refuse_bad_keys(cluster, rows, key)
    if insertion.creates and table.lower() not in new and not has_table(cluster, insertion.table):
        frame = cluster.frame(rows.select)
        new[table.lower()] = frame.schema
        return (
            lambda: cluster.ask(lambda _: frame.write.mode("error").saveAsTable(table), even_if_cancelled=True),
            insertion.note(rows.rows, shown, cluster.name, is_new=True),
        )
    schema = new.get(table.lower()) or cluster.frame(f"SELECT * FROM {required_table(cluster, insertion.table)}").schema
    table_columns = columns_of(schema)
    targets = [
        table_columns[position] for position in insertion.positions(names, [name for name, _ in table_columns], shown)
    ]
    values = [SparkValue(column_sql(name), type) for name, type in rows.columns]
    _refuse_changes(cluster, rows, dict(zip(targets, values, strict=True)), shown)
    given = {name: _cast(value, type) for value, (name, type) in zip(values, targets, strict=True)}
    if insertion.mode != "upsert":  # Sail wants every column. One with a default says so in its metadata.
        left_out = [each for each in schema.fields if each.name not in given and not set(each.metadata) - _REMARKS]
        given |= {each.name: f"CAST(NULL AS {in_sql(each.dataType)})" for each in left_out}
    listed = [identifier(name) for name in given]
    select = (
        f"SELECT {', '.join(f'{sql} AS {identifier(name)}' for name, sql in given.items())} FROM {rows.view} AS `#`"
    )
    if insertion.mode == "upsert":
        keys = [listed[names.index(name)] for name in key]
        same = " AND ".join(f"t.{each} = s.{each}" for each in keys)
        changes = ", ".join(f"{each} = s.{each}" for each in listed if each not in keys)
        statement = (
            f"MERGE INTO {table} AS t USING ({select}) AS s ON {same} {changes and f'WHEN MATCHED THEN UPDATE SET {changes}'}"
            f" WHEN NOT MATCHED THEN INSERT ({', '.join(listed)}) VALUES ({', '.join(f's.{each}' for each in listed)})"
        )
    else:
        verb = "OVERWRITE" if insertion.mode == "replace" else "INTO"
        statement = f"INSERT {verb} TABLE {table} ({', '.join(listed)}) {select}"
    return lambda: cluster.run(statement, even_if_cancelled=True), insertion.note(
        rows.rows, shown, cluster.name, is_new=False
    )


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


def _cast(value: SparkValue, type: DataType) -> str:
    if _alike(value.type, type):
        return value.sql
    if isinstance(type, TEXTS):
        return value.text
    return f"try_cast({value.sql} AS {in_sql(type)})"


def _alike(one: DataType, other: DataType) -> bool:
    return in_sql(one).lower() == in_sql(other).lower()


def _refuse_changes(cluster: Cluster, rows: Stored, values: dict[tuple[str, DataType], SparkValue], table: str) -> None:
    asked = {column: value for column, value in values.items() if not _alike(value.type, column[1])}
    misfits = [
        f"max(CASE WHEN {value.sql} IS NOT NULL AND NOT coalesce({_survives(value, type)}, false) THEN {value.text} END) AS m{n}"
        for n, ((_, type), value) in enumerate(asked.items())
    ]
    if asked:
        found = cluster.rows(f"SELECT {', '.join(misfits)} FROM {rows.view} AS `#`")[0]
    else:
        found = ()
    for (name, type), lost in zip(asked, found, strict=True):
        if lost is not None:
            raise would_change(name, lost, f"{type.simpleString()} in {table}")


def _survives(value: SparkValue, type: DataType) -> str:
    if isinstance(type, TEXTS):
        if isinstance(value.type, types.BinaryType):
            return "false"
        return "true"
    if any(isinstance(each, ArrayType | MapType | StructType) for each in (value.type, type)):
        shapes = (with_leaves(each, lambda _: types.StringType()) for each in (value.type, type))
        if not _alike(*shapes):  # Spark would fill a struct by position, whatever the names
            return "false"
    cast = SparkValue(_cast(value, type), type)
    if value.family == "varchar":
        if cast.family == "moment":
            text = f"replace({value.text}, ' ', 'T')"
        else:
            text = value.text
        if cast.family == "number":
            return f"{without_zeros(text)} = {cast.comparable_text}"
        return f"{text} = {cast.text}"
    back = text_sql(f"try_cast({cast.sql} AS {in_sql(value.type)})", value.type)
    return f"{back} = {value.text}"
