"""Rows between the cluster and DuckDB on this machine, a batch at a time.

DuckDB spells what is shown, reads the files that are here and writes those that go here, whichever engine a job has.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count

import pyarrow
from duckdb.sqltypes import DuckDBPyType
from pyspark.sql import DataFrame, types
from pyspark.sql.connect.dataframe import DataFrame as ConnectFrame
from pyspark.sql.connect.plan import LocalRelation
from pyspark.sql.connect.session import SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from querylane_tui.core.engines.spark.cluster import Cluster
from querylane_tui.core.engines.spark.datatypes import NESTED, columns_of, is_known, local_name, storable
from querylane_tui.core.engines.spark.warehouse import parquet_options
from querylane_tui.core.local import values as local
from querylane_tui.core.local.cursor import Cursor, explain
from querylane_tui.core.local.names import unique_names
from querylane_tui.core.problems import Cancelled, NodeError
from querylane_tui.core.sql.compiler import Query
from querylane_tui.core.sql.quoting import identifier, literal

_BATCH_ROWS = 2048
_LOAD_BYTES = 16 * 2**20
"""The size of one upload. A server takes messages of up to 128 MB."""
_AS_THEY_ARE = {
    *("boolean", "tinyint", "smallint", "integer", "bigint", "float", "double", "decimal"),
    *("varchar", "blob", "date", "timestamp", "timestamp with time zone"),
}
_WIDENED = {
    **dict.fromkeys(["utinyint", "usmallint", "uinteger"], "BIGINT"),
    **dict.fromkeys(["ubigint", "hugeint", "uhugeint"], "DECIMAL(38, 0)"),
    **dict.fromkeys(["timestamp_s", "timestamp_ms"], "TIMESTAMP"),
}
_numbers = count()


def fetch(cluster: Cluster, frame: DataFrame, cursor: Cursor, query: Query | None = None) -> str:
    """Copies a frame's rows, in their order, to a temporary table of the cursor's.

    A type that DuckDB lacks comes as text.
    """
    picked = []
    declared = []
    for n, (_, own) in enumerate(columns_of(frame.schema)):
        value, type = storable(f"c{n}", own)
        if is_known(type):
            declared.append(local_name(type))
        else:
            declared.append("VARCHAR")
            is_nested = isinstance(type, (*NESTED, types.VariantType))
            value = f"to_json({value})" if is_nested else f"CAST({value} AS STRING)"
        picked.append(f"{value} AS c{n}")
    names = unique_names(frame.columns)
    table = f'temp."#fetched{next(_numbers)}"'
    cursor.run(
        f"CREATE TEMP TABLE {table} ({', '.join(map(' '.join, zip(map(identifier, names), declared, strict=True)))})"
    )
    batches = cluster.batches(frame.toDF(*(f"c{n}" for n in range(len(names)))).selectExpr(*picked), query)
    for load in _loads(batches):
        with cursor.explaining():
            cursor.connection.register("#arriving", load)
            cursor.connection.execute(f'INSERT INTO {table} FROM "#arriving"')
            cursor.connection.unregister("#arriving")
    return table


@contextmanager
def fetched(cluster: Cluster, select: str, cursor: Cursor) -> Iterator[str]:
    table = fetch(cluster, cluster.frame(select), cursor)
    try:
        yield table
    finally:
        with suppress(NodeError, Cancelled):
            cursor.run(f"DROP TABLE {table}")


def send(cluster: Cluster, cursor: Cursor, select: str, folder: str, notes: list[str]) -> tuple[types.StructType, int]:
    """Writes the rows of a DuckDB query to a folder of the warehouse. Returns their schema and their number."""
    columns = cursor.describe(select)
    rows = 0
    picked = ", ".join(f"{_for_spark(name, type)} AS {identifier(name)}" for name, type in columns)
    as_text = [
        name for name, type in columns if _carrier(type) == "VARCHAR" and local.kind_of(type) not in ("varchar", "enum")
    ]
    if as_text:
        notes.append(f"Spark has no exact type for {', '.join(as_text)}, which it gets as text.")
    with cursor.explaining():
        reader = cursor.connection.sql(f'SELECT {picked} FROM ({select}) AS "#"').to_arrow_reader(_BATCH_ROWS)
        schema = from_arrow_schema(reader.schema, prefer_timestamp_ntz=True)
        try:
            for load in _loads(pyarrow.Table.from_batches([batch]) for batch in reader):
                cluster.ask(lambda spark, load=load: _append(spark, load, schema, folder))  # type: ignore[misc]
                rows += load.num_rows
        except (OSError, pyarrow.ArrowException) as error:  # DuckDB's own, by way of Arrow
            cursor.check_cancelled()
            raise NodeError(explain(error)[0]) from error
    return schema, rows


def _append(spark: SparkSession, load: pyarrow.Table, schema: types.StructType, folder: str) -> None:
    # Not createDataFrame: that caches a large table on the server until the session ends.
    ConnectFrame(LocalRelation(load, schema.json()), spark).write.mode("append").options(
        **parquet_options(schema)
    ).parquet(folder)


def _loads(batches: Iterable[pyarrow.Table]) -> Iterator[pyarrow.Table]:
    held: list[pyarrow.Table] = []
    size = 0
    for batch in batches:
        held.append(batch)
        size += batch.nbytes
        if size >= _LOAD_BYTES:
            yield pyarrow.concat_tables(held)
            held = []
            size = 0
    if held:
        yield pyarrow.concat_tables(held)


def _for_spark(name: str, type: DuckDBPyType) -> str:
    value = local.column_sql(name)
    carrier = _carrier(type)
    if carrier == "VARCHAR":
        return f"CAST({local.text_sql(value, type)} AS VARCHAR)"
    if type.id == "date" or type.id.startswith("timestamp"):
        refusal = literal(f"Column {name} has infinity, which Spark has no date for.")
        return f"CASE WHEN isinf({value}) THEN error({refusal}) ELSE CAST({value} AS {carrier}) END"
    return f"CAST({value} AS {carrier})"


def _carrier(type: DuckDBPyType) -> str:
    """Returns a type that Spark has too, and that holds every value of this one."""
    kind = local.kind_of(type)
    if kind in local.LISTS:
        return f"{_carrier(local.members(type)[0][1])}[]"
    if kind == "map":
        return f"MAP({', '.join(_carrier(inner) for _, inner in local.members(type))})"
    if kind == "struct":
        return f"STRUCT({', '.join(f'{identifier(name)} {_carrier(inner)}' for name, inner in local.members(type))})"
    if kind in _AS_THEY_ARE:
        return str(type)
    return _WIDENED.get(kind, "VARCHAR")
