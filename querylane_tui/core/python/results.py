"""Stores what a Python node returns. This runs in the node's own process."""

import glob
import json
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import duckdb

from querylane_tui.core.local.objects import Misfit, Shape, json_of
from querylane_tui.core.python.call import RESULT, Order
from querylane_tui.core.sql.quoting import identifier, literal

_KINDS = "a DuckDB relation, an Arrow, pandas or Polars table, or a list of dicts"
_LEAST_ROW_BYTES = 16 * 2**20


class WrongResult(Exception):
    """What `run` returned can't be stored. The text says why."""


def store(returned: Any, order: Order, connection: duckdb.DuckDBPyConnection) -> None:
    """Raises WrongResult, or whatever computing the rows raises."""
    if not order.outputs:
        return
    tables = _by_output(returned, order.outputs)
    for name in order.outputs:
        what = f"The output {name}" if len(order.outputs) > 1 else "What run() returned"
        try:
            relation = _as_a_relation(tables[name], name, order, connection)
        except (WrongResult, Misfit) as wrong:
            raise WrongResult(f"{what} {wrong}") from None
        # The relation may belong to a connection of the node's own, and only a relation leads to that.
        handle = relation.query("#rows", "SELECT 1")
        assert handle is not None
        handle.query("#handle", order.attach_result)
        relation.query("#rows", f'CREATE TABLE {RESULT}.{identifier(name)} AS FROM "#rows"')
        handle.query("#handle", f"CHECKPOINT {RESULT}")
        handle.query("#handle", f"DETACH {RESULT}")


def _by_output(returned: Any, outputs: tuple[str, ...]) -> Mapping[str, Any]:
    is_a_dict = isinstance(returned, dict)
    if is_a_dict and returned.keys() == set(outputs):
        return dict(returned)
    if len(outputs) == 1 and not is_a_dict:
        return {outputs[0]: returned}
    if not is_a_dict:
        raise WrongResult(f"run() must return a dict with the keys {', '.join(outputs)}, not {_kind_of(returned)}.")
    keys = ", ".join(map(str, list(returned)[:10])) or "none"
    advice = "Declare each with `# @output name`. For one row, return a list of one dict."
    raise WrongResult(f"run() returned a dict with the keys {keys}, and the outputs are {', '.join(outputs)}. {advice}")


def _as_a_relation(
    rows: Any, name: str, order: Order, connection: duckdb.DuckDBPyConnection
) -> duckdb.DuckDBPyRelation:
    libraries = {kind.__module__.partition(".")[0] for kind in type(rows).__mro__}
    if isinstance(rows, duckdb.DuckDBPyRelation):
        return rows
    if "pandas" in libraries and hasattr(rows, "columns"):
        connection.execute(f"SET pandas_analyze_sample = {max(len(rows), 1)}")  # or it types a column by a sample
        _refuse_mixed_columns(rows)
        # A named index, as `groupby` leaves, is data that DuckDB would drop.
        named = [level for level in rows.index.names if level is not None and level not in rows.columns]
        return connection.from_df(rows.reset_index(named) if named else rows)
    if "polars" in libraries and hasattr(rows, "collect"):
        rows = rows.collect()
    if hasattr(rows, "__arrow_c_stream__") and type(rows).__name__ not in ("Series", "ChunkedArray"):
        return connection.from_arrow(_Stream(rows))
    if isinstance(rows, str | bytes | Mapping) or not isinstance(rows, Iterable):
        raise WrongResult(f"is {_kind_of(rows)}. It must be {_KINDS}.")
    return _from_dicts(rows, Path(order.scratch, f"{name}.jsonl"), order.last_columns.get(name, {}), connection)


def _refuse_mixed_columns(frame: Any) -> None:
    """DuckDB would turn a column of several kinds of object into text or floats."""
    infer_kind = sys.modules["pandas"].api.types.infer_dtype
    for name, column in frame.items():
        if column.dtype == object and infer_kind(column).startswith("mixed"):
            shape = Shape(str(name))
            try:
                for value in column.dropna():
                    json_of(value, shape)
            except Misfit as misfit:
                raise WrongResult(f"can't be stored unchanged: {misfit}") from None


class _Stream:
    """Shows DuckDB nothing but a table's Arrow stream. For a table that it knows, it would import pyarrow."""

    def __init__(self, table: Any) -> None:
        self._table = table

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self._table.__arrow_c_stream__(requested_schema)


def _from_dicts(
    rows: Iterable[Any], file: Path, last_columns: Mapping[str, str], connection: duckdb.DuckDBPyConnection
) -> duckdb.DuckDBPyRelation:
    """Passes the rows through a file, so that a generator's needn't fit in memory."""
    shape = Shape()
    longest = _LEAST_ROW_BYTES
    number = 0
    with file.open("w", encoding="ascii") as lines:
        for number, row in enumerate(rows, 1):
            if not isinstance(row, Mapping):
                raise WrongResult(f"has a row {number:,} that is {_kind_of(row)}. It must be {_KINDS}.")
            try:
                line = json.dumps(json_of(row, shape))
            except Misfit as misfit:
                raise WrongResult(f"can't be stored unchanged. In row {number:,}, {misfit}") from None
            longest = max(longest, len(line) + 1)
            lines.write(line + "\n")
    types = {name: each.type(last_columns.get(name, "VARCHAR")) for name, each in shape.fields.items()}
    if not number:
        nulls = [f"NULL::{type} AS {identifier(name)}" for name, type in (last_columns or {"value": "VARCHAR"}).items()]
        return connection.sql(f"SELECT {', '.join(nulls)} WHERE false")
    if not types:
        raise WrongResult("has no columns.")
    columns = ", ".join(f"{literal(name)}: {literal(type)}" for name, type in types.items())
    options = f"format = 'newline_delimited', hive_partitioning = false, maximum_object_size = {longest}"
    return connection.sql(f"FROM read_json({literal(glob.escape(str(file)))}, columns = {{{columns}}}, {options})")


def _kind_of(value: Any) -> str:
    if value is None:
        return "None"
    return f"of type {type(value).__name__}"
