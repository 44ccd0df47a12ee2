"""Row checks and suggestions on a stored result of 10M rows, in this process."""

import time

import duckdb

from benchmarks import workloads
from benchmarks.measuring import COMMAND, alternate, process, report, size
from querylane_tui.core.analysis.trials import Trial
from querylane_tui.core.engines.base import SessionScope, StoredTable
from querylane_tui.core.gates.check_runner import CheckRunner
from querylane_tui.core.gates.checks import CHECK_KINDS
from querylane_tui.core.project.project import Project
from querylane_tui.core.project.results import Results
from querylane_tui.core.settings import parse_variant

RANGES = [("id", 0, 10**9), ("customer_id", 0, 500_000), ("amount", 0, 1000), ("placed", "2020-01-01", "2030-01-01")]
CONDITIONS = [
    "amount >= 0 OR status = 'refunded'",
    "length(email) > 5",
    "sku LIKE 'SKU-%'",
    "customer_id < id + 500000",
    "status <> 'lost'",
    "year(placed) >= 2025",
]


def timed(work):
    def measure():
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return measure


def main(folder):
    data = workloads.write_orders(folder / "orders.parquet", size(10_000_000, 1000))
    project = workloads.write_project(folder, [workloads.Stage("orders", None, "FROM {}")], data)
    process(COMMAND, "run", "bench", cwd=project)()
    [file] = project.glob(".querylane/results/dev/bench/*")
    table = StoredTable(file.name, "result")
    tables = [{"kind": "between", "field": field, "min": low, "max": high} for field, low, high in RANGES]
    tables += [{"kind": "condition", "sql": sql} for sql in CONDITIONS]
    checks = dict(enumerate((parse_variant(CHECK_KINDS, "kind", "kind", each) for each in tables), 1))
    failing = [f"{field} NOT BETWEEN {low!r} AND {high!r}" for field, low, high in RANGES]
    failing += [f"NOT ({sql})" for sql in CONDITIONS]

    results = Results(file.parent, Project(folder))

    def judge():
        engine = results.engine(None, folder, file.parent)
        with engine.session(SessionScope({"rows": table})) as session:
            (judging := CheckRunner(session)).judge("rows", checks)
        engine.close()
        assert all(result.passed for result in judging.results.values())

    def by_hand(sql):
        def query():
            with duckdb.connect(file, read_only=True) as database:
                database.execute(sql).fetchall()

        return timed(query)

    counting = f"SELECT {', '.join(f'count_if({each})' for each in failing)} FROM result"
    times = alternate({"ours": timed(judge), "theirs": by_hand(counting)})
    report("ten row checks", times["ours"], times["theirs"], "one query", 1.2)
    suggesting = timed(lambda: Trial(results).suggest(table, None))
    times = alternate({"ours": suggesting, "theirs": by_hand("SUMMARIZE result")}, 3)
    report("suggestions", times["ours"], times["theirs"], "SUMMARIZE", 2)
