"""Whole runs, against a bare DuckDB script that stores and checks the same."""

import sys

from benchmarks import workloads
from benchmarks.measuring import COMMAND, alternate, process, report


def main(folder):
    for name, stages, rows in (("many", workloads.many(), 10_000), ("big", workloads.big(), 10_000_000)):
        data = workloads.write_orders(folder / name / "orders.parquet", rows)
        ours = workloads.write_project(folder / name / "ours", stages, data)
        bare = workloads.write_script(folder / name / "bare", stages, data)
        times = alternate(
            {"ours": process(COMMAND, "run", "bench", cwd=ours), "bare": process(sys.executable, "script.py", cwd=bare)}
        )
        report(name, times["ours"], times["bare"], "bare DuckDB", 1.0)
