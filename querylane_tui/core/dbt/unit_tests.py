"""dbt's unit tests, as examples."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import duckdb

from querylane_tui.core.dbt.database import OFFLINE, built_types
from querylane_tui.core.dbt.manifest import Fixture, Manifest, UnitTest
from querylane_tui.core.dbt.plan import Plan, PlannedNode
from querylane_tui.core.editing.recording import table_lines
from querylane_tui.core.editing.toml_editor import as_toml, dotted
from querylane_tui.core.examples.values import Row, typed_row
from querylane_tui.core.local.values import row_json_sql
from querylane_tui.core.sql.quoting import identifier, literal


class _NoExample(Exception):
    """Says why a unit test can't be one."""


def add_unit_tests(plan: Plan, manifest: Manifest, dbt_folder: Path) -> None:
    with closing(duckdb.connect(config=OFFLINE | {"enable_external_access": False})) as database:
        for test in manifest.unit_tests.values():
            node = plan.nodes.get(next(iter(test.depends_on.nodes), ""))
            try:
                if node is None or node.is_left:
                    raise _NoExample("its model isn't imported")
                node.examples.append("\n".join(_lines_of(test, node, database, dbt_folder)))
            except (_NoExample, duckdb.Error) as why:
                plan.remarks.append(
                    f"{test.original_file_path}: The unit test {test.name} isn't an example, since {why}."
                )


def _lines_of(
    test: UnitTest, node: PlannedNode, database: duckdb.DuckDBPyConnection, dbt_folder: Path
) -> Iterator[str]:
    overrides = {kind: dict(values or {}) for kind, values in (test.overrides or {}).items()}
    # The imported SQL is that of a full refresh.
    if overrides.get("macros", {}).get("is_incremental") is False:
        del overrides["macros"]["is_incremental"]
    if any(overrides.values()):
        raise _NoExample("it overrides macros or variables")
    yield from ("[[example]]", f"name = {as_toml(test.name)}")
    for given in test.given:
        name = _input_for(given.input, node)
        rows, types = _rows_of(given, built_types(dbt_folder, node.inputs[name].origin), database)
        if types:
            yield f"{dotted(('types', name))} = {as_toml(types)}"
        yield from table_lines(("given", name), rows)
    yield from table_lines(("expect",), _rows_of(test.expect, built_types(dbt_folder, node.origin), database)[0])


def _input_for(call: str, node: PlannedNode) -> str:
    """Takes `ref('a')`, `ref('package', 'a', v=2)` or `source('raw', 'a')`."""
    names = re.findall(r"""[(,]\s*['"]([^'"]+)['"]""", call)
    is_a_source = call.lstrip().startswith("source")
    found = [
        name
        for name, source in node.inputs.items()
        if names[-1:] == [source.origin.name] and (not is_a_source or source.origin.source_name in (names[0], ""))
    ]
    if len(found) != 1:
        raise _NoExample(f"its input {call} isn't one of the node's")
    return found[0]


def _rows_of(
    fixture: Fixture, types: Mapping[str, str], database: duckdb.DuckDBPyConnection
) -> tuple[list[Row], dict[str, str]]:
    """Returns the rows with their types. dbt casts each value to its column's type, and an example casts none."""
    if isinstance(fixture.rows, str) and fixture.format != "sql":
        raise _NoExample("the manifest doesn't have its rows")
    select = fixture.rows if isinstance(fixture.rows, str) else _select_of(fixture.rows or [], types)
    if not select:
        return [], dict(types)
    relation = database.sql(f"FROM ({select}\n)")
    columns = dict(zip(relation.columns, relation.types, strict=True))
    texts = database.execute(f'SELECT {row_json_sql(list(columns.items()))} FROM ({select}\n) AS "#"').fetchall()
    rows = [typed_row(json.loads(text, parse_float=Decimal), columns) for (text,) in texts]
    return rows, {name: str(type) for name, type in columns.items()}


def _select_of(rows: list[Row], types: Mapping[str, str]) -> str:
    by_lower_case = {name.lower(): type for name, type in types.items()}
    names = list(dict.fromkeys(name for row in rows for name in row))

    def value_of(row: Row, name: str) -> str:
        value = row.get(name)
        sql = literal(json.dumps(value) if isinstance(value, dict) else value)
        return f"CAST({sql} AS {by_lower_case[name.lower()]})" if name.lower() in by_lower_case else sql

    selects = (", ".join(f"{value_of(row, name)} AS {identifier(name)}" for name in names) for row in rows)
    return " UNION ALL ".join(f"SELECT {each}" for each in selects if each)
