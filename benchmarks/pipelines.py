"""Whole runs, against a bare DuckDB script, dbt and SQLMesh, which store and check the same."""

import sys

import duckdb

from benchmarks import peers, workloads
from benchmarks.measuring import COMMAND, alternate, peer, process, report

ROUNDS = 3
PIPELINES = (("many", workloads.many(), 10_000, 0.7), ("big", workloads.big(), 10_000_000, 0.55))


def results_of(project):
    return list(project.glob(".querylane/results/dev/bench/*"))


def megabytes(files):
    return sum(file.stat().st_size for file in files) / 10**6


def fingerprint(file, table):
    with duckdb.connect(file, read_only=True) as database:
        return database.sql(f"SELECT count(*), sum(hash(CAST(row AS VARCHAR))) FROM {table} AS row").fetchall()


def confirm_agreement(folder, stages):
    ours = {file.name.split("-")[1]: file for file in results_of(folder / "ours")}
    for stage in stages:
        expected = fingerprint(ours[stage.name], "result")
        for tool, schema in (("bare", "main"), ("dbt", "main"), ("dbt2", "main"), ("sqlmesh", "bench")):
            if fingerprint(folder / tool / "lake.duckdb", f"{schema}.{stage.name}") != expected:
                sys.exit(f"{tool} has other rows in {stage.name}")
    print(f"  all five agree on every row of {len(stages)} nodes")


def main(folder):
    dbt, sqlmesh = peer("dbt", "dbt-core<1.12", "dbt-duckdb") / "dbt", peer("sqlmesh", "sqlmesh") / "sqlmesh"
    dbt2 = peers.dbt2()
    for name, stages, rows, target in PIPELINES:
        here = folder / name
        data = workloads.write_orders(here / "orders.parquet", rows)
        ours = workloads.write_project(here / "ours", stages, data)
        bare = workloads.write_script(here / "bare", stages, data)
        in_dbt = peers.write_dbt(here / "dbt", stages, data)
        in_dbt2 = peers.write_dbt(here / "dbt2", stages, data)
        in_mesh = peers.write_sqlmesh(here / "sqlmesh", stages, data)
        process(sqlmesh, "plan", "--auto-apply", "--no-prompts", cwd=in_mesh)()
        restate = ("plan", "--auto-apply", "--no-prompts", "--restate-model", f"bench.{stages[0].name}")
        measurements = {
            "ours": process(COMMAND, "run", "bench", cwd=ours),
            "bare DuckDB": process(sys.executable, "script.py", cwd=bare),
            "bare DuckDB in memory": process(sys.executable, "script.py", ":memory:", cwd=bare),
            "dbt 2": dbt2("build", cwd=in_dbt2),
            "dbt 1": process(dbt, "build", cwd=in_dbt),
            "SQLMesh": process(sqlmesh, *restate, cwd=in_mesh),
        }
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
            times = alternate(
                {
                    "ours": process(COMMAND, "run", "bench", "-s", "n5_10", cwd=ours),
                    "dbt 2": dbt2("build", "--select", "n5_10", cwd=in_dbt2),
                    "opening DuckDB": process(sys.executable, "-c", "import duckdb; duckdb.connect()"),
                },
                5 * ROUNDS,
            )
            report("one node of many", times["ours"], times["dbt 2"], "dbt 2", 0.5)
            report("one node of many", times["ours"], times["opening DuckDB"], "opening DuckDB")
