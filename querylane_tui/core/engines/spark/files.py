"""Files that the cluster reads and writes itself."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from pyspark.sql import types

from querylane_tui.core.connectors.resource_settings import format_of
from querylane_tui.core.connectors.resources import RemoteFiles, RemoteFolder, SourceFiles
from querylane_tui.core.engines.spark.access import is_plain
from querylane_tui.core.engines.spark.cluster import Cluster
from querylane_tui.core.engines.spark.datatypes import leaves
from querylane_tui.core.engines.spark.delimited import read_delimited
from querylane_tui.core.engines.spark.dialect import identifier
from querylane_tui.core.engines.spark.values import column_sql, row_json_sql, text_sql
from querylane_tui.core.engines.spark.warehouse import Stored
from querylane_tui.core.problems import EngineLost, NodeError
from querylane_tui.core.wording import counted


def read_files(cluster: Cluster, source: RemoteFiles, notes: list[str]) -> str:
    """Returns a view."""
    settings, url = source.settings, source.url
    format = settings.format or format_of(Path(url))
    kind = "parquet" if format == "parquet" else "text"
    try:
        found = cluster.ask(lambda spark: spark.read.schema("value STRING").format(kind).load(url).inputFiles())
    except NodeError as error:
        if "PATH_NOT_FOUND" not in str(error):
            raise
        found = []
    if not found:
        raise NodeError(
            f"The cluster finds no file at {settings.path}. It passes over names that start with _ or a dot."
        )
    notes.append(f"The cluster read {counted(len(found), 'file')} at {settings.path} as {format}.")
    if format == "parquet":
        return _parquet(cluster, [url])
    if format == "jsonl":  # servers type JSON by a sample, or round its numbers
        notes.append("Each line is text in the column value. from_json(value, 'id BIGINT, …') gives it types.")
        return cluster.view(lambda spark: spark.read.text(url).selectExpr("value").where("trim(value) <> ''"))
    return read_delimited(cluster, source, settings.delimiter or ("\t" if format == "tsv" else ","))


def read_shared(cluster: Cluster, source: SourceFiles, notes: list[str]) -> str | None:
    """A view of Parquet files on this machine, if the cluster has the very same ones."""
    settings, paths = source.settings, [os.path.abspath(path) for path in source.required]
    formats = {settings.format or format_of(Path(path)) for path in paths}
    if formats != {"parquet"} or settings.types or settings.filename or not all(map(is_plain, paths)):
        return None
    urls = [f"file://{path}" for path in paths]
    try:
        listing = cluster.view(lambda spark: spark.read.format("binaryFile").load(urls))
        there = cluster.rows(f"SELECT length, unix_seconds(modificationTime) FROM {listing}")
        if sorted(there) != sorted((status.st_size, int(status.st_mtime)) for status in map(os.stat, paths)):
            return None
        view = _parquet(cluster, urls)
    except EngineLost:
        raise
    except NodeError:  # it doesn't have them, or they hold a type that only DuckDB reads
        return None
    notes.append(f"The cluster shares {settings.path}, and read it as Parquet.")
    return view


def _parquet(cluster: Cluster, urls: Sequence[str]) -> str:
    """Unless told, Spark takes the columns of one file and drops those that only others have."""
    return cluster.view(lambda spark: spark.read.option("mergeSchema", True).parquet(*urls))


def plan_write(cluster: Cluster, rows: Stored, target: RemoteFolder) -> tuple[Callable[[], None], str]:
    """Returns the write, and a note for the Log."""
    format, name = format_of(Path(target.url)), target.settings.path
    options: dict[str, str] = {}
    select = rows.select
    if format != "parquet":
        if blobs := [
            column for column, type in rows.columns if any(isinstance(leaf, types.BinaryType) for leaf in leaves(type))
        ]:
            raise NodeError(
                f"Column {blobs[0]} is binary, which a text file would change. Use hex() or base64() on it."
            )
        texts = (f"{text_sql(column_sql(column), type)} AS {identifier(column)}" for column, type in rows.columns)
        picked = f"{row_json_sql(rows.columns)} AS value" if format == "jsonl" else ", ".join(texts)
        select = f"SELECT {picked} FROM ({rows.select}) AS `#`"
    if format in ("csv", "tsv"):
        options = {"header": "true", "escape": '"', "sep": "\t" if format == "tsv" else ","}
        options |= {"ignoreLeadingWhiteSpace": "false", "ignoreTrailingWhiteSpace": "false"}
    frame, kind = cluster.frame(select), "parquet" if format == "parquet" else "text" if format == "jsonl" else "csv"
    mode = "overwrite" if target.settings.overwrite else "error"

    def write() -> None:
        try:
            cluster.ask(lambda _: frame.write.mode(mode).options(**options).format(kind).save(target.url), firmly=True)
        except NodeError as error:
            if not re.search("already exists", str(error)):
                raise
            raise NodeError(
                f"{name} is already there, and a cluster can't replace a folder in one step."
                " Put {{ run_date }} in its name, or set overwrite = true."
            ) from error

    return write, f"Wrote {counted(rows.rows, 'row')} to the folder {name}."
