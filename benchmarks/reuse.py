"""What reuse saves and what it costs, and what a review takes."""

import json
import shutil
import subprocess
from itertools import count

from benchmarks import peers, workloads
from benchmarks.measuring import COMMAND, IS_SMOKE, alternate, process, report
from benchmarks.pipelines import PIPELINES

ROUNDS = 5
_edits = count(1)


def after(step, measure):
    def measure_after_it():
        step()
        return measure()

    return measure_after_it


def editing(file, ending):
    """Returns a step that gives a node's query a new ending, of which `ending` is the pattern."""
    original = file.read_text()
    return lambda: file.write_text(f"{original} {ending.format(next(_edits))}")


def edit_that_changes_no_row(here, stages, data):
    node = "n0_1" if IS_SMOKE else "n5_0"
    edit = editing(here / f"ours/jobs/bench/{node}.sql", "WHERE id > -{}")
    ours = after(edit, process(COMMAND, "run", "bench", cwd=here / "ours"))
    if IS_SMOKE:
        ours()
        return
    dbt = peers.dbt2()
    project = peers.write_dbt(here / "dbt2", stages, data)
    dbt("build", cwd=project)()
    shutil.copytree(project / "target", here / "state")
    build = dbt("build", "-s", "state:modified+", "--state", here / "state", cwd=project)
    times = alternate({"ours": ours, "dbt": after(editing(project / f"models/{node}.sql", "WHERE id > -{}"), build)})
    report("many, after an edit that changes no row", times["ours"], times["dbt"], "dbt 2's state:modified+", 0.5)


def review_of_a_large_node(here, data):
    query = "SELECT * REPLACE (CAST(amount + {} AS DECIMAL(10, 2)) AS amount) FROM {{}}"

    def write(amount, ending=""):
        stages = [
            workloads.big()[0],
            workloads.Stage("priced", "orders", query.format(amount) + ending, workloads.BASIC_CHECKS),
        ]
        return workloads.write_project(here / "review", stages, data)

    home = write(0)
    process(COMMAND, "run", "bench", cwd=home)()

    def own_time():
        write(0)
        done = subprocess.run(
            [COMMAND, "run", "bench", "-s", "priced", "--fresh", "--json"], cwd=home, capture_output=True, check=True
        )
        return json.loads(done.stdout)["nodes"]["priced"]["seconds"]

    review = process(COMMAND, "review", cwd=home)
    times = alternate(
        {
            "its own time": own_time,
            "run": after(lambda: write(0), process(COMMAND, "run", "bench", "-s", "priced", "--fresh", cwd=home)),
            "every row changes": after(lambda: write(1), review),
            "a row in a thousand goes": after(lambda: write(0, " WHERE id % 1000 > 0"), review),
        },
        3,
    )
    for edit in list(times)[2:]:
        report(f"review, {edit}", times[edit], times["run"], "a run of that node", 2.5)
    report("that run", times["run"], times["its own time"], "the node's own time")


def main(folder):
    for name, stages, rows, _ in PIPELINES:
        here = folder / name
        data = workloads.write_orders(here / "orders.parquet", rows)
        home = workloads.write_project(here / "ours", stages, data)
        times = alternate(
            {
                "fresh": process(COMMAND, "run", "bench", "--fresh", cwd=home),
                "unchanged": process(COMMAND, "run", "bench", cwd=home),
            },
            ROUNDS,
        )
        report(f"{name}, unchanged", times["unchanged"], times["fresh"], "--fresh", 0.3 if name == "many" else 0.1)

        def other_rows(data=data, rows=rows):
            query = (
                f"SELECT * REPLACE (customer_id + {next(_edits)} AS customer_id) FROM ({workloads.orders_query(rows)})"
            )
            workloads.write_query(data, query)

        times = alternate(
            {
                "other rows": after(other_rows, process(COMMAND, "run", "bench", cwd=home)),
                "fresh": process(COMMAND, "run", "bench", "--fresh", cwd=home),
            },
            ROUNDS,
        )
        report(f"{name}, as many rows with other values", times["other rows"], times["fresh"], "--fresh", 1.03)
        if name == "many":
            edit_that_changes_no_row(here, stages, data)
        else:
            review_of_a_large_node(here, data)
