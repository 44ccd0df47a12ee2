"""A project of many jobs: running them all, asking how they are, and the size of a report."""

import sqlite3
from contextlib import closing

import tomlkit

from benchmarks import workloads
from benchmarks.measuring import COMMAND, alternate, process, report, size


def in_jobs(folder, stages, data, nodes_a_job):
    """Writes the stages as jobs of so many nodes, which read each other where the stages do."""
    job_of = {stage.name: f"job{number // nodes_a_job:03}" for number, stage in enumerate(stages)}
    files = {"querylane.toml": "keep_runs = 1_000_000"}
    tables = {job: {} for job in job_of.values()}
    for stage in stages:
        job = job_of[stage.name]
        head = "-- @input rows\n" if stage.parent else f'-- @kind source\n-- @param rows: file = "{data}"\n'
        files[f"jobs/{job}/{stage.name}.sql"] = head + stage.query.format("{{ rows }}")
        tables[job][stage.name] = {"checks": list(stage.checks)}
        if stage.parent:
            tables[job][stage.name]["inputs"] = {"rows": f"{job_of[stage.parent]}/{stage.parent}"}
    files |= {f"jobs/{job}/job.toml": tomlkit.dumps({"nodes": nodes}) for job, nodes in tables.items()}
    return workloads.write_files(folder, files)


def with_history(project, runs_a_job):
    process(COMMAND, "run", "--all", cwd=project)()
    with closing(sqlite3.connect(project / ".querylane/history.sqlite")) as db, db:
        (last,) = db.execute("SELECT max(id) FROM runs").fetchone()
        columns = "job, environment, trigger, debug, status, started_at, finished_at, scope"
        db.executemany(f"INSERT INTO runs ({columns}) SELECT {columns} FROM runs WHERE id <= ?", [(last,)] * runs_a_job)
    return project


def main(folder):
    data = workloads.write_orders(folder / "orders.parquet", 10_000)
    one, twenty = (in_jobs(folder / f"of{nodes}", workloads.many(size(10, 1)), data, nodes) for nodes in (200, 10))
    times = alternate({each: process(COMMAND, "run", "--all", "--fresh", cwd=each) for each in (one, twenty)})
    report("run --all, 20 jobs of 10 nodes", times[twenty], times[one], "one job of 200", 1.3)

    few = with_history(in_jobs(folder / "few", workloads.many()[:5], data, 5), size(1000, 10))
    hundred = with_history(in_jobs(folder / "hundred", workloads.many(size(25, 1)), data, 5), size(1000, 10))
    times = alternate({each: process(COMMAND, "status", cwd=each) for each in (few, hundred)}, 9)
    report("status, 100 jobs of 5 nodes with 100,000 runs", times[hundred], times[few], "one such job", 2)

    process(COMMAND, "report", "-o", "report.html", cwd=hundred)()
    report("their report", (hundred / "report.html").stat().st_size / 10**6, 5, "the limit", 1, "MB")
