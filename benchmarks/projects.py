"""Python nodes, examples and `validate`."""

from benchmarks import workloads
from benchmarks.measuring import COMMAND, alternate, process, report, size

EXAMPLE = """[[example]]
name = "adds one"
given.rows = [
  { id = 1, customer_id = 1, email = "a@example.com", status = "paid", sku = "A", amount = 1.50, placed = 2025-01-01 },
  { id = 2, customer_id = 1, email = "b@example.com", status = "open", sku = "B", amount = 2.25, placed = 2025-01-02 },
]
expect = [{ id = 1, amount = %s }, { id = 2, amount = %s }]
"""


def python_node(folder):
    data = workloads.write_orders(folder / "large.parquet", size(10_000_000, 1000))
    project = workloads.write_project(folder / "python", [workloads.Stage("rows", None, "FROM {}")], data)
    nodes = {
        "jobs/bench/in_sql.sql": "-- @input rows\nFROM {{ rows }}",
        "jobs/bench/in_python.py": "# @input rows\ndef run(rows):\n    return rows\n",
    }
    workloads.write_files(project, nodes)
    process(COMMAND, "run", "bench", cwd=project)()
    times = alternate(
        {
            node: process(COMMAND, "run", "bench", "--fresh", "-s", node, cwd=project)
            for node in ("in_sql", "in_python")
        },
        3,
    )
    report("10M rows through a Python node", times["in_python"], times["in_sql"], "the node in SQL", 2)


def main(folder):
    data = workloads.write_orders(folder / "orders.parquet", 10_000)
    stages = workloads.many(size(10, 1))
    plain = workloads.write_project(folder / "many", stages, data)
    tested = workloads.write_project(folder / "tested", stages, data)
    amounts = {stage.name: (2.5, 3.25) if stage.parent else (1.5, 2.25) for stage in stages}
    workloads.write_files(tested, {f"tests/bench/{name}.toml": EXAMPLE % each for name, each in amounts.items()})
    times = alternate(
        {
            "run": process(COMMAND, "run", "bench", "--fresh", cwd=plain),
            "validate": process(COMMAND, "validate", cwd=plain),
            "test": process(COMMAND, "test", cwd=tested),
        }
    )
    report("200 examples", times["test"], times["run"], "a run of many", 1)
    report("validate on many", times["validate"], times["run"], "a run", 0.5)
    python_node(folder)
