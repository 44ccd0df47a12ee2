"""What a trace of one row takes, beside a run of its job."""

import json
import subprocess

from benchmarks import workloads
from benchmarks.measuring import COMMAND, alternate, process, report, size

ROUNDS = 5
PIPELINES = (
    ("many", workloads.many(size(10, 1)), 10_000, "n0_1", "n0_19"),
    ("big", workloads.big(), size(10_000_000, 1000), "orders", "top"),
)


def main(folder):
    for name, stages, rows, first, last in PIPELINES:
        data = workloads.write_orders(folder / name / "orders.parquet", rows)
        home = workloads.write_project(folder / name / "ours", stages, data)
        run = process(COMMAND, "run", "bench", "--fresh", cwd=home)
        run()
        show = [COMMAND, "show", "bench", last, "--format", "json", "--limit", "1"]
        [row] = json.loads(subprocess.run(show, cwd=home, capture_output=True, check=True).stdout)
        key = next(iter(row))
        times = alternate(
            {
                "run": run,
                "upward": process(COMMAND, "trace", "bench", last, "--where", f"{key} = {row[key]}", cwd=home),
                "forward": process(COMMAND, "trace", "bench", first, "--where", "id = 7", "--forward", cwd=home),
            },
            ROUNDS,
        )
        for way in ("upward", "forward"):
            report(f"{name}, one row {way}", times[way], times["run"], "a run", 0.5)
