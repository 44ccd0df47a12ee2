"""Whole runs, against a bare DuckDB script, dbt and SQLMesh, which store and check the same."""

import sys

import duckdb

from benchmarks import peers, workloads
from benchmarks.measuring import COMMAND, IS_SMOKE, alternate, peer, process, report, size

ROUNDS = 3
PIPELINES = (("many", workloads.many(size(10, 1)), 10_000, 0.7), ("big", workloads.big(), size(10_000_000, 1000), 0.55))


def results_of(project):
    return list(project.glob(".querylane/results/dev/bench/*"))


def megabytes(files):
    return sum(file.stat().st_size for file in files) / 10**6


def fingerprint(file, table):
    with duckdb.connect(file, read_only=True) as database:
        return database.sql(f"SELECT count(*), sum(hash(CAST(row AS VARCHAR))) FROM {table} AS row").fetchall()


def confirm_agreement(folder, stages):
    ours = {file.name.split("-")[1]: file for file in results_of(folder / "ours")}
    lakes = list(folder.glob("*/lake.duckdb"))
    for stage in stages:
        expected = fingerprint(ours[stage.name], "result")
        for lake in lakes:
            schema = "bench" if lake.parent.name == "sqlmesh" else "main"
            if fingerprint(lake, f"{schema}.{stage.name}") != expected:
                sys.exit(f"{lake.parent.name} has other rows in {stage.name}")
    print(f"  all {len(lakes) + 1} agree on every row of {len(stages)} nodes")


def in_peers(here, stages, data):
    dbt = peer("dbt", "dbt-core<1.12", "dbt-duckdb") / "dbt"
    sqlmesh = peer("sqlmesh", "sqlmesh") / "sqlmesh"
    in_mesh = peers.write_sqlmesh(here / "sqlmesh", stages, data)
    process(sqlmesh, "plan", "--auto-apply", "--no-prompts", cwd=in_mesh)()
    restate = ("plan", "--auto-apply", "--no-prompts", "--restate-model", f"bench.{stages[0].name}")
    return {
        "dbt 2": peers.dbt2()("build", cwd=peers.write_dbt(here / "dbt2", stages, data)),
        "dbt 1": process(dbt, "build", cwd=peers.write_dbt(here / "dbt", stages, data)),
        "SQLMesh": process(sqlmesh, *restate, cwd=in_mesh),
    }


def one_node(here):
    measurements = {
        "ours": process(COMMAND, "run", "bench", "--fresh", "-s", "n0_10" if IS_SMOKE else "n5_10", cwd=here / "ours"),
        "opening DuckDB": process(sys.executable, "-c", "import duckdb; duckdb.connect()"),
    }
    if not IS_SMOKE:
        measurements["dbt 2"] = peers.dbt2()("build", "--select", "n5_10", cwd=here / "dbt2")
    times = alternate(measurements, 5 * ROUNDS)
    for other in list(times)[1:]:
        report("one node of many", times["ours"], times[other], other, 0.5 if other == "dbt 2" else None)


def main(folder):
    for name, stages, rows, target in PIPELINES:
        here = folder / name
        data = workloads.write_orders(here / "orders.parquet", rows)
        ours = workloads.write_project(here / "ours", stages, data)
        bare = workloads.write_script(here / "bare", stages, data)
        measurements = {
            "ours": process(COMMAND, "run", "bench", "--fresh", cwd=ours),
            "bare DuckDB": process(sys.executable, "script.py", cwd=bare),
            "bare DuckDB in memory": process(sys.executable, "script.py", ":memory:", cwd=bare),
        }
        if not IS_SMOKE:
            measurements |= in_peers(here, stages, data)
        measurements["ours"]()
        first = megabytes(results_of(ours))
        times = alternate(measurements, ROUNDS)
        for other in list(times)[1:]:
            report(name, times["ours"], times[other], other, target if other == "bare DuckDB" else None)
        confirm_agreement(here, stages)
        stored = megabytes(results_of(ours))
        report(f"{name}, stored", stored, megabytes([bare / "lake.duckdb"]), "bare DuckDB", 3, "MB")
        report(f"{name}, stored after {ROUNDS + 2} runs", stored, first, "after one", 1.02, "MB")
        if name == "many":
            one_node(here)
