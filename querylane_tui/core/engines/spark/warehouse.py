"""Results in the warehouse: each in a new folder, with a folder of Parquet files for each of its tables."""

import json
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from pyspark.sql import DataFrame
from pyspark.sql.types import LongType, StructField, StructType

from querylane_tui.core.engines.base import Numbered, StoredTable
from querylane_tui.core.engines.segments import ORDER, PLACE, VersionRows
from querylane_tui.core.engines.spark.cluster import Cluster
from querylane_tui.core.engines.spark.datatypes import SparkColumns, columns_of, in_sql, leaves, storable
from querylane_tui.core.engines.spark.dialect import SPARK, identifier
from querylane_tui.core.engines.spark.floats import FLOATS
from querylane_tui.core.engines.spark.receipts import Part, Receipt
from querylane_tui.core.local.names import unique_names
from querylane_tui.core.problems import EngineLost, NodeError
from querylane_tui.core.sql.compiler import Query
from querylane_tui.store.records import result_beside

ROW = "#row"
"""A hidden column that keeps the rows' order: the number of the partition, then ROW_BITS that count from 0 in it."""
ROW_BITS = 33


@dataclass(frozen=True)
class Stored:
    """A table of a result, on the cluster."""

    view: str
    """A view of the table's columns and ROW."""
    columns: SparkColumns
    rows: int
    is_sorted: bool
    has_gaps: bool = False
    """Whether ROW skips numbers inside a partition, as it does where a kept table has lost rows."""

    @property
    def select(self) -> str:
        """A query of the rows as a node sees them."""
        order = f" ORDER BY {identifier(ROW)}" if self.is_sorted else ""
        return f"SELECT {', '.join(identifier(name) for name, _ in self.columns)} FROM {self.view}{order}"

    @property
    def numbered(self) -> Numbered:
        names = [name for name, _ in self.columns]
        picked = ", ".join(map(identifier, names))
        return Numbered(
            f"(SELECT {picked}, {identifier(ROW)} AS {identifier(PLACE)} FROM {self.view})", names, self.rows
        )


def parquet_options(schema: StructType) -> dict[str, str]:
    """Turns statistics off for floats.

    Sail answers from a file's least and greatest value, which leave NaN out. Spark ignores the option.
    """
    if not any(isinstance(leaf, FLOATS) for leaf in leaves(schema)):
        return {}
    return {"statistics_enabled": "none"}


def parquet_view(cluster: Cluster, folder: str, schema: StructType, *, is_empty: bool) -> str:
    if is_empty:  # a server may write no file at all for it
        nulls = ", ".join(f"CAST(NULL AS {in_sql(type)}) AS {identifier(name)}" for name, type in columns_of(schema))
        return cluster.view_of(f"SELECT {nulls} FROM range(0, 0, 1, 1)")
    return cluster.view(lambda spark: spark.read.schema(schema).parquet(folder))


def open_stored(cluster: Cluster, file: Path, table: str) -> Stored:
    """Opens a stored table.

    It counts the rows, since a file that someone removed would otherwise only make them fewer.
    """
    part = (Receipt.read(file).parts or {}).get(table)
    try:
        if part is None:
            raise NodeError(f"It has no table {table}.")
        schema = StructType.fromJson(json.loads(part.schema))
        view = parquet_view(cluster, part.folder, schema, is_empty=not part.rows)
        rows = cluster.count(view)
        if rows != part.rows:
            raise NodeError(f"The warehouse has {rows:,} of its {part.rows:,} rows.")
    except EngineLost:
        raise
    except NodeError as error:
        raise NodeError(f"A stored result can't be read; run its node again ({file.stem}). {error}") from error
    return Stored(view, columns_of(schema)[:-1], part.rows, part.is_sorted)


def open_version(cluster: Cluster, table: StoredTable, open_part: Callable[[StoredTable], Stored]) -> Stored:
    """Opens a table that is spread over several results."""
    assert table.version
    rows = VersionRows(table, lambda part: open_part(part).numbered, SPARK)
    last = table.version.segments[-1]
    columns = open_part(StoredTable(result_beside(table.result, last.file), last.table)).columns
    listed = ", ".join(map(identifier, rows.columns))
    view = cluster.view_of(
        f"SELECT {listed}, {identifier(ORDER)} AS {identifier(ROW)} FROM ({rows.select(with_places=True)}) AS v"
    )
    total = table.version.rows
    if any(segment.rows is None for segment in table.version.segments):
        total = cluster.count(view)
    return Stored(view, columns, total, is_sorted=False, has_gaps=True)


class ResultWriter:
    """Writes one result."""

    def __init__(self, cluster: Cluster, warehouse: str, file: Path) -> None:
        self._cluster = cluster
        self._file = file
        environment, job = file.parts[-3:-1]
        folder = f"{warehouse.rstrip('/')}/env-{environment}/job-{job}/{file.stem}{secrets.token_hex(5)}"
        self._receipt = Receipt(cluster.name, folder, str(file.absolute()), cluster.session)
        self._parts: dict[str, Part] = {}
        self._numbers = count()
        self._is_begun = False

    def new_folder(self) -> str:
        if not self._is_begun:
            self._receipt.add_to(self._file)
            self._is_begun = True
        return f"{self._receipt.folder}/{next(self._numbers)}"

    def store(
        self, name: str | None, frame: DataFrame, query: Query | None = None, *, is_sorted: bool = False
    ) -> Stored:
        """Stores a frame as a table. A table without a name is only a step on the way."""
        cluster = self._cluster
        folder = self.new_folder()
        names = unique_names([ROW, *frame.columns])[1:]
        values = [storable(f"c{n}", type) for n, (_, type) in enumerate(columns_of(frame.schema))]
        picked = [f"{value} AS {identifier(column)}" for column, (value, _) in zip(names, values, strict=True)]
        fields = [StructField(column, type) for column, (_, type) in zip(names, values, strict=True)]
        schema = StructType([*fields, StructField(ROW, LongType())])
        numbered = frame.toDF(*(f"c{n}" for n in range(len(names)))).selectExpr(
            *picked, f"monotonically_increasing_id() AS {identifier(ROW)}"
        )
        cluster.ask(lambda _: numbered.write.mode("error").options(**parquet_options(schema)).parquet(folder), query)
        view = parquet_view(cluster, folder, schema, is_empty=False)
        rows = cluster.count(view)
        if not rows:
            has_files = cluster.ask(lambda spark: spark.read.schema(schema).parquet(folder).inputFiles())
            if not has_files and cluster.ask(lambda _: numbered.limit(1).count(), query):
                raise NodeError("The cluster can't read back what it wrote. Its machines must all share the warehouse.")
            view = parquet_view(cluster, folder, schema, is_empty=True)
        if name is not None:
            self._parts[name] = Part(folder, schema.json(), rows, is_sorted)
        return Stored(view, columns_of(schema)[:-1], rows, is_sorted)

    def close(self, *, is_whole: bool) -> None:
        """Records that every write has ended, or has been told to."""
        if self._is_begun:
            self._receipt.session = None
            self._receipt.parts = self._parts if is_whole else None
            self._receipt.add_to(self._file)
