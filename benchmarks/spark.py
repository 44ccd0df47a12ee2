"""`big` on a cluster, against a Spark script that stores and checks the same."""

import subprocess
import sys

import duckdb
import tomlkit

from benchmarks import workloads
from benchmarks.measuring import COMMAND, IS_SMOKE, alternate, peer, process, report, size
from tests import clusters

ROUNDS = 3
SCRIPT = """
import shutil, warnings
warnings.simplefilter("ignore")
from pyspark.sql import SparkSession

spark = SparkSession.builder.remote({url!r}).create()
shutil.rmtree({lake!r}, ignore_errors=True)
spark.read.parquet({data!r}).createOrReplaceTempView("source")
for name, query, checks in {stages!r}:
    spark.sql(query).write.parquet(f"{lake}/{{name}}")
    spark.read.parquet(f"{lake}/{{name}}").createOrReplaceTempView(name)
    for check in checks:
        assert not any(spark.sql(check).first())
spark.stop()
"""


def checks_by_hand(stage):
    """As a careful author writes them: one scan for all that looks at a row, and one query for the key."""
    one_scan = f"""SELECT count_if(email IS NULL OR trim(email) = ''), count_if(status NOT IN {tuple(workloads.STATUSES)}),
        count_if(NOT sku RLIKE '^[A-Z0-9-]+$'), count(*) NOT BETWEEN 1 AND 1000000000 FROM {stage.name}"""
    repeats = workloads.violations({"kind": "unique", "fields": ["id"]}, stage.name)
    return [one_scan, f"SELECT count(*) FROM ({repeats})"] if stage.checks else []


def project_on(server, folder, data):
    workloads.write_project(folder, workloads.big(), f"file://{data}")
    lake = {"type": "spark", "url": server.url, "warehouse": str(folder / "warehouse")}
    job = (folder / "jobs/bench/job.toml").read_text()
    files = {
        "querylane.toml": tomlkit.dumps({"connections": {"lake": lake}}),
        "jobs/bench/job.toml": f'engine = "lake"\n{job}',
    }
    return workloads.write_files(folder, files)


def script_on(server, folder, data):
    stages = [(each.name, each.query.format(each.parent or "source"), checks_by_hand(each)) for each in workloads.big()]
    script = SCRIPT.format(url=server.url, lake=str(folder / "lake"), data=str(data), stages=stages)
    return workloads.write_files(folder, {"script.py": script})


def confirm_agreement(ours, theirs):
    for stage in workloads.big():
        folders = (f"{ours}/warehouse/*/*/*-{stage.name}-*/0", f"{theirs}/lake/{stage.name}")
        tables = (f"(SELECT COLUMNS('^[a-z]') FROM '{folder}/*.parquet')" for folder in folders)
        one, other = (
            duckdb.sql(f"SELECT count(*), sum(hash(row::VARCHAR)) FROM {table} AS row").fetchall() for table in tables
        )
        if one != other:
            sys.exit(f"The script has other rows in {stage.name}")


def peak_megabytes(project):
    def measure():
        # Through a fresh interpreter, since a child's peak starts at that of the process that forked it.
        peak = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True);"
        peak += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
        return (
            int(subprocess.check_output([sys.executable, "-c", peak, COMMAND, "run", "bench", "--fresh"], cwd=project))
            / 1000
        )

    return measure


def main(folder):
    if not IS_SMOKE:
        clusters.SPARK_SUBMIT = str(peer("spark", "pyspark>=4,<5") / "spark-submit")
    small, large = (
        workloads.write_orders(folder / f"{rows}.parquet", rows) for rows in size((1_000_000, 10_000_000), (100, 1000))
    )
    for kind in size(("sail", "spark"), ("sail",)):
        with clusters.serving(kind, here := folder / kind) as server:
            ours, theirs = project_on(server, here / "ours", large), script_on(server, here / "theirs", large)
            measurements = {
                "ours": process(COMMAND, "run", "bench", "--fresh", cwd=ours),
                "script": process(sys.executable, "script.py", cwd=theirs),
            }
            times = alternate(measurements, ROUNDS)
            confirm_agreement(ours, theirs)
            report(f"big on {kind}", times["ours"], times["script"], "a script", 1.3)
            peaks = alternate(
                {"small": peak_megabytes(project_on(server, here / "small", small)), "large": peak_megabytes(ours)}, 1
            )
            report(f"the client's memory on {kind}, 10M rows", peaks["large"], peaks["small"], "1M", 1.05, "MB")
