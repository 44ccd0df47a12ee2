"""Models and snapshots, as nodes. One keeps its rows only where that means what it means in dbt."""

import re
from typing import Any

from querylane_tui.core.dbt.compiled_sql import with_refs
from querylane_tui.core.dbt.manifest import DbtNode, Manifest
from querylane_tui.core.dbt.plan import Plan, PlannedNode
from querylane_tui.core.sql.dialect import DUCKDB

_PLAIN = ("view", "table", "ephemeral")
_CHANGES_A_MERGE = ("incremental_predicates", "predicates", "merge_", "insert_condition", "update_condition")
_DEPENDS_ON_THE_MOMENT = re.compile(r"\b(var|env_var)\s*\(|\b(run_started_at|invocation_id|target\.|modules\.datetime)")
_ASKS_THE_DATABASE = {"run_query", "statement", "get_columns_in_relation"}
_PYTHON_ADAPTER = """

class _Dbt:
    \"\"\"Gives `model` its inputs as dbt did.\"\"\"

    def __init__(self, tables):
        self.tables = tables

    def ref(self, *names, v=None, version=None):
        wanted = version if v is None else v
        return self.tables[names[-1] if wanted is None else f"{{names[-1]}} v{{wanted}}"]

    def source(self, source, table):
        return self.tables[f"{{source}}.{{table}}"]

    def config(self, **settings):
        pass


def run({arguments}):
    import duckdb

    return model(_Dbt({{{tables}}}), duckdb.default_connection())"""


def make_model(node: PlannedNode, plan: Plan, manifest: Manifest) -> None:
    model = node.origin
    materialized = model.config.get("materialized", "view")
    if node.is_python:
        _python_model(node, plan, manifest)
        return
    reads_itself = False

    def name_of(id: str) -> str:
        nonlocal reads_itself
        reads_itself |= plan.nodes[id] is node
        return node.input_for(plan.nodes[id])

    node.code = with_refs(model.compiled_code or "", plan.relations, name_of).removesuffix(";")
    _carry_over_its_contract(node, plan)
    macros = manifest.macros_behind(model)
    if reads_itself:
        plan.leave(node, "its SQL reads its own table. `dbt build --full-refresh` usually gives SQL that doesn't.")
    elif model.resource_type == "snapshot":
        _snapshot(node, plan)
    elif materialized == "incremental":
        _incremental(node, plan, has_a_filter="is_incremental" in macros or "is_incremental" in (model.raw_code or ""))
    elif materialized == "external":
        plan.remark(model, "wrote a file. Add an export that does.")
    elif materialized not in _PLAIN:
        plan.remark(model, f"is a plain node, and not the materialization {materialized}.")
    if model.config.get("pre-hook") or model.config.get("post-hook"):
        plan.remark(model, "has hooks, which don't run here.")
    if model.config.get("sql_header") or "set_sql_header" in (model.raw_code or ""):
        plan.remark(model, "has a sql_header, which doesn't run here.")
    if _DEPENDS_ON_THE_MOMENT.search(model.raw_code or "") or macros & _ASKS_THE_DATABASE:
        plan.remark(model, "has what its variables, the clock or the database gave when it was compiled.")


def _carry_over_its_contract(node: PlannedNode, plan: Plan) -> None:
    """dbt inserts the rows of a model with a contract into a table of its columns and types."""
    model = node.origin
    if not (model.config.get("contract") or {}).get("enforced"):
        return
    columns = model.columns.values()
    if model.config.get("materialized") in ("table", "incremental") and all(column.data_type for column in columns):
        names = [DUCKDB.readable_name(column.name.strip('"')) for column in columns]
        casts = (f"CAST({name} AS {column.data_type}) AS {name}" for name, column in zip(names, columns, strict=True))
        node.code = "SELECT\n    " + ",\n    ".join(casts) + f"\nFROM (\n{node.code}\n)"
    plan.remark(model, "has a contract, which nothing enforces here. The check `same_columns` notices a change.")
    constraints = [*model.constraints, *(each for column in columns for each in column.constraints)]
    if constraints:
        kinds = ", ".join(sorted({str(each.get("type")) for each in constraints}))
        plan.remark(model, f"has constraints ({kinds}), which aren't carried over. Add checks for them.")


def _key_of(model: DbtNode) -> list[str] | None:
    """Returns the columns of the unique_key, or None if it is an expression."""
    key = model.config.get("unique_key") or []
    names = [str(name).strip().strip('"') for name in (key if isinstance(key, list) else [key])]
    return names if all(name.isidentifier() for name in names) else None


def _incremental(node: PlannedNode, plan: Plan, *, has_a_filter: bool) -> None:
    model = node.origin
    key = _key_of(model)
    strategy = model.config.get("incremental_strategy") or "delete+insert"
    is_plain = not any(value for name, value in model.config.items() if name.startswith(_CHANGES_A_MERGE))
    appends = strategy == "append" or key == []
    if key is None or not is_plain or strategy not in ("append", "delete+insert", "merge", "default"):
        why = "no mode of `keep` means the same as its settings"
    elif appends and has_a_filter:
        why = "appending without its is_incremental() filter would double rows"
    else:
        if appends:
            node.table["keep"] = {"mode": "append"}
        elif strategy == "merge":
            node.table["keep"] = {"mode": "upsert", "key": key}
        else:
            node.table["keep"] = {"mode": "replace", "by": key}
        filtered = ", and every run reads all its input, without the is_incremental() filter" if has_a_filter else ""
        plan.remark(model, f"keeps its rows, but starts without those of dbt's table{filtered}.")
        return
    plan.remark(model, f"is built anew by every run, so rows that leave its inputs leave it too: {why}.")


def _snapshot(node: PlannedNode, plan: Plan) -> None:
    snapshot = node.origin
    config = snapshot.config
    key = _key_of(snapshot)
    deletes = config.get("hard_deletes") or ("invalidate" if config.get("invalidate_hard_deletes") else "ignore")
    compares_all = config.get("strategy") == "check" and config.get("check_cols") == "all"
    is_plain = not (config.get("updated_at") or config.get("dbt_valid_to_current")) and deletes != "new_record"
    if not (key and compares_all and is_plain):
        plan.leave(node, 'keep = { mode = "history" } compares every column, and dates a change by its run.')
        return
    keep: dict[str, Any] = {"mode": "history", "key": key, "output": "kept"}
    if deletes == "invalidate":
        keep["deletes"] = True
    node.table["keep"] = keep
    node.output = "snapshot"
    own_names = config.get("snapshot_meta_column_names") or {}
    renamed = [f"{name} AS {own_names.get(f'dbt_{name}') or f'dbt_{name}'}" for name in ("valid_from", "valid_to")]
    with_dbts_names = f"SELECT * RENAME ({', '.join(renamed)}) FROM {{{{ kept }}}}"
    node.code = f"-- @output kept\n{node.code}\n\n-- @output snapshot\n{with_dbts_names}"
    plan.remark(snapshot, "starts without dbt's history, and has no dbt_scd_id or dbt_updated_at.")


def _python_model(node: PlannedNode, plan: Plan, manifest: Manifest) -> None:
    model = node.origin
    tables: list[str] = []
    for id in (each for each in model.depends_on.nodes if each in plan.nodes):
        origin = manifest.sources.get(id) or manifest.nodes[id]
        known_as = ".".join(filter(None, [origin.source_name, origin.name]))
        names = [] if origin.version is None else [f"{known_as} v{origin.version}"]
        if str(origin.version) == str(origin.latest_version):
            names.append(known_as)
        tables += (f"{name!r}: {node.input_for(plan.nodes[id])}" for name in names)
    code = (model.raw_code or "").strip()
    node.code = code + "\n" + _PYTHON_ADAPTER.format(arguments=", ".join(node.inputs), tables=", ".join(tables))
    is_a_table = model.config.get("materialized") == "table"
    if not is_a_table or re.search(r"\.(this|is_incremental|config\.(meta_)?get)\b|\bdef run\b", code):
        plan.leave(node, "it needs more of dbt than ref() and source().")
