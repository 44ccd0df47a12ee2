"""Files that the cluster reads and writes itself."""

import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from urllib.parse import unquote

from pyspark.sql import types
from pyspark.sql.connect.session import SparkSession

from querylane_tui.core.connectors.formats.formulas import FORMULA, guarded_name, refusal_of
from querylane_tui.core.connectors.formats.gaps import gaps_among
from querylane_tui.core.connectors.formats.parquet import folder_keys, layouts_sql
from querylane_tui.core.connectors.formats.registry import format_of
from querylane_tui.core.connectors.resources import RemoteFiles, RemoteFolder, SourceFiles
from querylane_tui.core.engines.spark.access import is_plain
from querylane_tui.core.engines.spark.cluster import Cluster
from querylane_tui.core.engines.spark.datatypes import columns_of, layout_of, leaves
from querylane_tui.core.engines.spark.delimited import read_delimited
from querylane_tui.core.engines.spark.dialect import identifier, literal
from querylane_tui.core.engines.spark.values import column_sql, row_json_sql, text_sql
from querylane_tui.core.engines.spark.warehouse import Stored, parquet_options
from querylane_tui.core.local.cursor import Cursor
from querylane_tui.core.problems import EngineLost, NodeError
from querylane_tui.core.sql import quoting
from querylane_tui.core.wording import counted
from querylane_tui.store.records import Column, Provenance


def read_files(cluster: Cluster, source: RemoteFiles, notes: list[str]) -> tuple[str, Provenance]:
    """Reads files at a URL. Returns a view, and what is known of its columns."""
    settings = source.settings
    url = source.url
    format = settings.format or format_of(url)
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
        view = _parquet_at(cluster, source, found)
        return view, Provenance(gaps=_parquet_gaps(cluster, view, found))
    if format == "jsonl":  # servers type JSON by a sample, or round its numbers
        notes.append("Each line is text in the column value. from_json(value, 'id BIGINT, …') gives it types.")
        view = cluster.view(lambda spark: spark.read.text(url).selectExpr("value").where("trim(value) <> ''"))
        return view, Provenance()
    delimiter = settings.delimiter or ("\t" if format == "tsv" else ",")
    return read_delimited(cluster, source, delimiter, _keys_in_urls(found), notes), Provenance()


def _keys_in_urls(files: Sequence[str]) -> set[str]:
    return {unquote(key).lower() for key in folder_keys(files)}


def _parquet_at(cluster: Cluster, source: RemoteFiles, found: Sequence[str]) -> str:
    options = {"mergeSchema": "true"}  # or Spark drops the columns that only some files have
    keys = _keys_in_urls(found)
    if keys:
        options["basePath"] = unquote(re.split(r"/[^/=]+=[^/]*/", found[0])[0])
    frame = cluster.described(lambda spark: spark.read.options(**options).parquet(source.url))
    lost = keys - {name.lower() for name in frame.columns}
    if lost:
        raise NodeError(
            f"The cluster would drop the column {min(lost)}. Name the folder above those like {min(lost)}=…, with no glob."
        )
    # Sail makes up values for a column that one file lacks.
    if (
        found[1:]
        and _is_sail(cluster)
        and len({frozenset(cluster.ask(partial(_columns_in, file))) for file in found}) > 1
    ):
        raise NodeError(f"The files at {source.settings.path} have different columns, which this server would misread.")
    return cluster.view(lambda _: frame)


def _is_sail(cluster: Cluster) -> bool:
    return bool(cluster.rows("SELECT version()")[0][0].startswith("0."))


def _parquet_gaps(cluster: Cluster, view: str, found: Sequence[str]) -> dict[str, str]:
    """Finds the columns that only some files have.

    One scan finds the files in which a column has no value, and only those are opened.
    """
    if not found[1:] or _is_sail(cluster):  # there, files that differ are refused
        return {}
    columns = cluster.frame(f"SELECT * FROM {view}").columns
    has_a_blank = " OR ".join(f"count({identifier(column)}) = 0" for column in columns)
    rows = f"SELECT *, input_file_name() AS `#file` FROM {view}"
    suspects = [file for (file,) in cluster.rows(f"SELECT `#file` FROM ({rows}) GROUP BY 1 HAVING {has_a_blank}")]
    from_folders = [column for column in columns if column.lower() in _keys_in_urls(found)]
    own = {file: cluster.ask(partial(_columns_in, unquote(file))) + from_folders for file in suspects}
    return gaps_among({"": columns} | own)


def _columns_in(file: str, spark: SparkSession) -> list[str]:
    return spark.read.parquet(file).columns


def may_be_shared(source: SourceFiles) -> bool:
    settings = source.settings
    paths = [os.path.abspath(path) for path in source.local_paths]
    formats = {settings.format or format_of(path) for path in paths}
    return (
        formats == {"parquet"}
        and not (settings.types or settings.filename or source.copies or folder_keys(paths))
        and all(map(is_plain, paths))
    )


def read_shared(cluster: Cluster, source: SourceFiles, cursor: Cursor) -> str | None:
    """Returns a view of Parquet files on this machine, if the cluster has the very same files and types them as DuckDB
    does.
    """
    paths = [os.path.abspath(path) for path in source.local_paths]
    urls = [f"file://{path}" for path in paths]
    try:
        if cursor.run(f"SELECT count(DISTINCT layout) FROM ({layouts_sql(paths)})") != [(1,)]:
            return None
        listing = cluster.view(lambda spark: spark.read.format("binaryFile").load(urls))
        there = cluster.rows(f"SELECT length, unix_seconds(modificationTime) FROM {listing}")
        if sorted(there) != sorted((status.st_size, int(status.st_mtime)) for status in map(os.stat, paths)):
            return None
        frame = cluster.described(lambda spark: spark.read.parquet(*urls))
        here = [
            Column(name, str(type)) for name, type in cursor.describe(f"FROM read_parquet({quoting.literal(paths[0])})")
        ]
        has_intervals = any("INTERVAL" in each.type for each in here)  # the two store them in different ways
        if layout_of(columns_of(frame.schema)) == here and not has_intervals:
            return cluster.view(lambda _: frame)
        return None
    except EngineLost:
        raise
    except NodeError:  # it doesn't have them, or they hold a type that only DuckDB reads
        return None


def plan_write(cluster: Cluster, rows: Stored, target: RemoteFolder) -> tuple[Callable[[], None], str]:
    """Prepares a write to a URL. Returns the write, and a note for the Log."""
    format = format_of(target.url)
    name = target.settings.path
    options: dict[str, str] = {}
    select = rows.select
    if format != "parquet":
        blobs = [
            column for column, type in rows.columns if any(isinstance(leaf, types.BinaryType) for leaf in leaves(type))
        ]
        if blobs:
            raise NodeError(
                f"Column {blobs[0]} is binary, which a text file would change. Use hex() or base64() on it."
            )
        if format == "jsonl":
            picked = f"{row_json_sql(rows.columns)} AS value"
        else:
            picked = ", ".join(_cells(cluster, rows, target.settings.formulas))
        select = f"SELECT {picked} FROM ({rows.select}) AS `#`"
    if format in ("csv", "tsv"):
        options = {"header": "true", "escape": '"', "sep": "\t" if format == "tsv" else ","}
        options |= {"ignoreLeadingWhiteSpace": "false", "ignoreTrailingWhiteSpace": "false"}
    frame = cluster.frame(select)
    if format == "parquet":
        kind = "parquet"
    elif format == "jsonl":
        kind = "text"
    else:
        kind = "csv"
    options |= parquet_options(frame.schema)
    mode = "overwrite" if target.settings.overwrite else "error"

    def write() -> None:
        try:
            cluster.ask(
                lambda _: frame.write.mode(mode).options(**options).format(kind).save(target.url),
                even_if_cancelled=True,
            )
        except NodeError as error:
            if "already exists" not in str(error):
                raise
            raise NodeError(
                f"{name} is already there, and a cluster can't replace a folder in one step."
                " Put {{ run_date }} in its name, or set overwrite = true."
            ) from error

    return write, f"Wrote {counted(rows.rows, 'row')} to the folder {name}."


def _cells(cluster: Cluster, rows: Stored, formulas: str | None) -> list[str]:
    """Returns the select list of a CSV file. Raises NodeError for text that a spreadsheet would run."""
    cells = {column: text_sql(column_sql(column), type) for column, type in rows.columns}
    # Java's stack would overflow on a long value.
    is_a_formula = {
        column: f"left({cells[column]}, 500) RLIKE {literal(FORMULA)}"
        for column, type in rows.columns
        if isinstance(type, types.StringType) and formulas != "keep"
    }
    if formulas == "escape":
        for column, condition in is_a_formula.items():
            cells[column] = f"if({condition}, concat(chr(39), {cells[column]}), {cells[column]})"
    elif is_a_formula:
        samples = (
            f"min(if({condition}, {cells[column]}, NULL)) AS {identifier(column)}"
            for column, condition in is_a_formula.items()
        )
        [found] = cluster.rows(f"SELECT {', '.join(samples)} FROM ({rows.select}) AS `#`")
        for column, value in zip(is_a_formula, found, strict=True):
            if value is not None:
                raise refusal_of(column, value)
    return [f"{cell} AS {identifier(guarded_name(column, formulas))}" for column, cell in cells.items()]
