"""The benchmark pipelines, and the orders that they read."""

from dataclasses import dataclass

import duckdb
import tomlkit

STATUSES = ["paid", "open", "refunded"]
BASIC_CHECKS = (
    {"kind": "not_empty", "fields": ["email"]},
    {"kind": "unique", "fields": ["id"]},
    {"kind": "allowed_values", "field": "status", "values": STATUSES},
)
EVERY_CHECK = (
    *BASIC_CHECKS,
    {"kind": "min_rows", "rows": 1},
    {"kind": "max_rows", "rows": 10**9},
    {"kind": "fields_present", "fields": ["sku"]},
    {"kind": "matches_pattern", "field": "sku", "pattern": "^[A-Z0-9-]+$"},
)


@dataclass(frozen=True)
class Stage:
    name: str
    parent: str | None
    query: str
    """With `{}` for the table that it reads."""
    checks: tuple = ()


def many(chains=10):
    """Chains of 20 small nodes with three checks each, all below one source."""
    query = "SELECT id, customer_id, email, status, sku, amount + 1 AS amount, placed FROM {}"
    stages = [Stage("n0_0", None, "SELECT * FROM {}", BASIC_CHECKS)]
    for chain, depth in (divmod(number, 20) for number in range(1, chains * 20)):
        stages.append(Stage(f"n{chain}_{depth}", f"n{chain}_{depth - 1}" if depth else "n0_0", query, BASIC_CHECKS))
    return stages


def big():
    return [
        Stage("orders", None, "SELECT * FROM {}", EVERY_CHECK),
        Stage("kept", "orders", "SELECT * FROM {} WHERE status <> 'refunded'"),
        Stage("by_customer", "kept", "SELECT customer_id, count(*) AS n, sum(amount) AS revenue FROM {} GROUP BY 1"),
        Stage("top", "by_customer", "SELECT * FROM {} ORDER BY revenue DESC, customer_id LIMIT 100"),
    ]


def orders_query(rows):
    return f"""
        SELECT id, customer_id, 'user' || customer_id || '@example.com' AS email, {STATUSES}[id % 3 + 1] AS status,
            'SKU-' || hash(7 * id) % 20_000 AS sku, CAST(hash(3 * id) % 100_000 / 100 AS DECIMAL(10, 2)) AS amount,
            DATE '2025-01-01' + CAST(id % 700 AS INTEGER) AS placed
        FROM (SELECT id, CAST(hash(id) % 500_000 AS INTEGER) AS customer_id FROM range({rows}) AS ids(id))"""


def write_orders(path, rows):
    return write_query(path, orders_query(rows))


def write_query(path, query):
    path.parent.mkdir(parents=True, exist_ok=True)
    duckdb.execute(f"COPY ({query}) TO '{path}'")
    return path


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def write_project(folder, stages, data):
    files, nodes = {"querylane.toml": 'name = "bench"\n'}, {}
    for stage in stages:
        head = "-- @input rows\n" if stage.parent else f'-- @kind source\n-- @param rows: file = "{data}"\n'
        files[f"jobs/bench/{stage.name}.sql"] = head + stage.query.format("{{ rows }}")
        nodes[stage.name] = {"checks": list(stage.checks)} | (
            {"inputs": {"rows": stage.parent}} if stage.parent else {}
        )
    return write_files(folder, files | {"jobs/bench/job.toml": tomlkit.dumps({"nodes": nodes})})


def violations(check, table):
    """The query that someone without a check library would write."""
    field = check.get("field") or check.get("fields", [""])[0]
    match check["kind"]:
        case "not_empty":
            return f"SELECT * FROM {table} WHERE {field} IS NULL OR trim({field}) = ''"
        case "unique":
            return f"SELECT {field} FROM {table} WHERE {field} IS NOT NULL GROUP BY {field} HAVING count(*) > 1"
        case "allowed_values":
            return f"SELECT * FROM {table} WHERE {field} NOT IN {tuple(check['values'])}"
        case "matches_pattern":
            return f"SELECT * FROM {table} WHERE NOT regexp_matches({field}, '{check['pattern']}')"
        case "fields_present":
            return f"SELECT {field} FROM {table} LIMIT 0"
    return f"SELECT count(*) AS n FROM {table} HAVING count(*) {'<' if check['kind'] == 'min_rows' else '>'} {check['rows']}"


def write_script(folder, stages, data):
    statements = []
    for stage in stages:
        statements.append(f"CREATE TABLE {stage.name} AS {stage.query.format(stage.parent or repr(str(data)))}")
        statements += [f"SELECT count(*) FROM ({violations(check, stage.name)})" for check in stage.checks]
    script = f"""
import os, sys, duckdb
[path] = sys.argv[1:] or ["lake.duckdb"]
if os.path.exists(path):
    os.remove(path)
with duckdb.connect(path) as database:
    for statement in {statements!r}:
        database.execute(statement).fetchall()
"""
    return write_files(folder, {"script.py": script})
