"""A sync into PostgreSQL against a replace of the same rows, and finding deletes against psql's copy of the keys."""

import json
import subprocess
from contextlib import closing

import duckdb
import psycopg

from benchmarks.connectors import project
from benchmarks.measuring import COMMAND, process, report, size, with_peak_memory
from tests import servers

ROWS = size(10_000_000, 2000)
CHANGED = size(20_000, 20)
COLUMNS = (
    "i AS id, i % 1000 AS customer, 'sku-' || i % 9973 AS sku, DATE '2020-01-01' + CAST(i % 2000 AS INT) AS placed"
)
SOURCE = """-- @kind source
-- @param db: connection = "db"
-- @param since: watermark(id) = -1
-- @output rows on db
SELECT * FROM kept WHERE id > {{ since }}
"""


def export(source, table, mode):
    settings = {"connection": "db", "name": table, "mode": mode} | ({"key": ["id"]} if mode == "sync" else {})
    return {"template": "write_table", "inputs": {"source": source}, "params": {"table": settings}}


def run(home, *options):
    """Returns each node's report, and the process's peak memory in megabytes."""
    command = with_peak_memory(COMMAND, "run", "bench", "--json", *options)
    done = subprocess.run(command, cwd=home, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return json.JSONDecoder().raw_decode(done.stderr[done.stderr.index("{") :])[0]["nodes"], int(done.stdout) / 2**20


def deliver(home, night, rows):
    """After the first night, half of the rows are changes from all over the table, and half are new."""
    ids = f"range({ROWS})"
    if night:
        ids = f"(FROM range(0, {ROWS}, {2 * ROWS // rows}) UNION ALL FROM range({ROWS}, {ROWS + rows // 2}))"
    select = f"SELECT {COLUMNS}, CAST((i % 997 + {night}) / 4 AS DECIMAL(10, 2)) AS amount FROM {ids} AS t(i)"
    duckdb.sql(f"COPY ({select}) TO '{home}/in/{night}.parquet'")


def syncing(folder, settings):
    files = {"template": "read_file", "params": {"path": {"path": "in/*.parquet", "only": "new"}}}
    nodes = {
        "orders": files | {"keep": {"mode": "upsert", "key": ["id"]}},
        "kept": export("orders", "kept", "sync"),
        "plain": export("derived", "plain", "sync"),
        "replaced": export("orders", "plain", "replace"),
    }
    home = project(folder / "sync", nodes, {"db": settings})
    (home / "jobs/bench/derived.sql").write_text("-- @input orders\nFROM {{ orders }}")
    (home / "in").mkdir()
    deliver(home, 0, ROWS)
    run(home, "-s", "+kept", "-s", "+plain")
    times = {}
    deliver(home, 1, CHANGED)
    for work in ("changes", "nothing"):
        for name in ("kept", "plain"):
            node = run(home, "-s", f"+{name}")[0][name]
            assert sum(node["synced"].values()) == (CHANGED if work == "changes" else 0)
            times[work, name] = node["seconds"]
    compared, memory = run(home, "-s", "kept", "--fresh")
    replace = run(home, "-s", "replaced")[0]["replaced"]["seconds"]
    for name in ("kept", "plain"):
        report(f"{CHANGED:,} changed rows of {ROWS:,}, {name}", times["changes", name], replace, "a replace", 0.1)
        report(f"no change, {name}", times["nothing", name], replace, "a replace", 0.05)
    report("comparing every row", compared["kept"]["seconds"], replace, "a replace", 1)
    print(f"  its peak memory: {memory:.0f} MB")


def finding_deletes(folder, settings):
    """The time that `deletes` adds to a run of a kept table, in which a few rows are gone."""
    homes = {}
    for deletes in (False, True):
        keep = {"mode": "upsert", "key": ["id"], "deletes": deletes}
        homes[deletes] = project(folder / f"deletes {deletes}", {"orders": {"keep": keep}}, {"db": settings})
        (homes[deletes] / "jobs/bench/orders.sql").write_text(SOURCE)
        run(homes[deletes])
    login = {key: settings[key] for key in ("host", "port", "user", "password")}
    with closing(psycopg.connect(**login, dbname=settings["database"], autocommit=True)) as db:
        db.execute(f"DELETE FROM kept WHERE id < {CHANGED}")
        db.execute("VACUUM ANALYZE kept")
    nodes = {deletes: run(home)[0]["orders"] for deletes, home in homes.items()}
    assert nodes[True]["kept"]["removed"] == CHANGED
    address = f"host={login['host']} port={login['port']} user={login['user']} dbname={settings['database']}"
    copy = f"\\copy (SELECT id FROM kept) TO '{folder}/keys.csv' CSV"
    psql = process(servers.program("psql"), address, "-c", copy, env={"PGPASSWORD": login["password"]})()
    report(f"finding deletes among {ROWS:,} keys", nodes[True]["seconds"] - nodes[False]["seconds"], psql, "\\copy", 2)


def main(folder):
    with servers.postgres() as (settings, _):
        syncing(folder, settings)
        finding_deletes(folder, settings)
