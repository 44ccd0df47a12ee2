"""Kept tables: a night's upsert into a large table, and what a year of nights leaves."""

import json
from datetime import date, timedelta
from itertools import count

import duckdb

from benchmarks import workloads
from benchmarks.connectors import project
from benchmarks.measuring import COMMAND, IS_SMOKE, alternate, peer, process, report, size
from querylane_tui.store.state import Store

NIGHT_ROWS = size(20_000, 20)
NIGHTS = size(365, 3)
FIRST_DAY = date(2025, 1, 1)
KEPT = {
    "keep": {"mode": "upsert", "key": ["id"]},
    "checks": [
        {"kind": "unique", "fields": ["id"]},
        {"kind": "not_empty", "fields": ["email"]},
        {"kind": "between", "field": "amount", "min": 0},
    ],
}
SUMMARY = (
    "-- @input orders\nSELECT status, count(*), sum(amount), max(email), sum(hash(id)) FROM {{ orders }} GROUP BY ALL"
)


def rows_of_night(night, start):
    """Night 0 has `start` rows. Each later one changes rows from all over the table, and adds as many new ones."""
    half = NIGHT_ROWS // 2
    known = f"({start} + ({night} - 1) * {half})"
    return f"""
        WITH ids(id) AS (
            FROM range(CASE WHEN {night} = 0 THEN {start} ELSE 0 END)
            UNION ALL SELECT n * ({known} // {half}) + CAST(hash(n, {night}) % ({known} // {half}) AS BIGINT)
                FROM range({half}) AS t(n) WHERE {night} > 0
            UNION ALL SELECT {known} + n FROM range({half}) AS t(n) WHERE {night} > 0
        )
        SELECT id, 'user' || hash(id) % 1000000 || '@example.com' AS email,
            ['paid', 'open', 'refunded'][1 + CAST(hash(id, {night}) % 3 AS INTEGER)] AS status,
            CAST(hash({night}, id) % 100000 / 100 AS DECIMAL(10, 2)) AS amount
        FROM ids"""


def nightly(home, start, command):
    """Makes a measurement of the next night's run, and loads night 0."""
    nights = count()

    def measure():
        duckdb.sql(f"COPY ({rows_of_night(next(nights), start)}) TO '{home}/tonight.parquet'")
        return process(*command, cwd=home)()

    measure()
    return measure


def write_dbt(folder):
    output = {"type": "duckdb", "path": "lake.duckdb", "threads": 2}
    columns = [{"name": "id", "data_tests": ["unique"]}, {"name": "email", "data_tests": ["not_null"]}]
    settings = {
        "dbt_project.yml": {"name": "bench", "profile": "bench", "flags": {"send_anonymous_usage_stats": False}},
        "profiles.yml": {"bench": {"target": "dev", "outputs": {"dev": output}}},
        "models/schema.yml": {"version": 2, "models": [{"name": "orders", "columns": columns}]},
    }
    files = {
        "models/orders.sql": "{{ config(materialized='incremental', unique_key='id') }} SELECT * FROM 'tonight.parquet'",
        "tests/amount.sql": "SELECT * FROM {{ ref('orders') }} WHERE amount < 0",
    }
    return workloads.write_files(folder, files | {name: json.dumps(each) for name, each in settings.items()})


def upserts(folder):
    nodes = {"orders": {"template": "read_file", "params": {"path": "tonight.parquet"}, **KEPT}}
    run = (COMMAND, "run", "bench")
    measurements = {
        "large": nightly(project(folder / "large", nodes), size(10_000_000, 1000), run),
        "small": nightly(project(folder / "small", nodes), size(100_000, 100), run),
    }
    if not IS_SMOKE:
        dbt = peer("dbt", "dbt-core<1.12", "dbt-duckdb") / "dbt"
        measurements["dbt"] = nightly(write_dbt(folder / "dbt"), 10_000_000, (dbt, "build"))
    times = alternate(measurements, 9)
    report("20,000 rows into 10M", times["large"], times["small"], "into 100,000", 1.5)
    if "dbt" in times:
        report("20,000 rows into 10M", times["large"], times["dbt"], "dbt's incremental model", 0.2)


def megabytes(home):
    return sum(file.stat().st_size for file in home.glob(".querylane/results/dev/bench/*")) / 10**6


def summary_alone(home):
    """Makes a measurement of the summary's own query, as its run reports it."""

    def measure():
        process(COMMAND, "run", "bench", "-s", "summary", "--date", FIRST_DAY + timedelta(NIGHTS), cwd=home)()
        with Store(home) as store:
            return store.history.publications("dev", "bench")["summary"].published.report.seconds

    return measure


def a_year(folder):
    grown = project(folder / "grown", {"orders": KEPT})
    night = f"({{{{ run_date }}}} - DATE '{FIRST_DAY}')"
    workloads.write_files(grown, {"jobs/bench/orders.sql": rows_of_night(night, size(1_000_000, 1000))})
    last = FIRST_DAY + timedelta(NIGHTS)
    seconds = process(COMMAND, "run", "bench", "--date", f"{FIRST_DAY}..{last}", cwd=grown)()
    print(f"  a backfill of 365 nights: {seconds:.0f} s")

    at_once = project(folder / "at_once", {"orders": {"template": "read_file", "params": {"path": "all.parquet"}}})
    export = {"template": "write_file", "inputs": {"source": "orders"}, "params": {"destination": "all.parquet"}}
    project(grown, {"orders": KEPT, "export": export})
    process(COMMAND, "run", "bench", "-s", "export", "--date", last, cwd=grown)()
    (grown / "all.parquet").rename(at_once / "all.parquet")
    process(COMMAND, "run", "bench", cwd=at_once)()
    report("the disk after 365 nights", megabytes(grown), megabytes(at_once), "stored at once", 2, "MB")

    homes = {"grown": grown, "at once": at_once}
    for home in homes.values():
        workloads.write_files(home, {"jobs/bench/summary.sql": SUMMARY})
    read = {
        name: process(COMMAND, "run", "bench", "--fresh", "-s", "summary", "--date", last, cwd=homes[name])
        for name in homes
    }
    times = alternate(read, 9)
    report("a run that sums up every row", times["grown"], times["at once"], "stored at once", 1.5)
    times = alternate({name: summary_alone(home) for name, home in homes.items()}, 9)
    report("that node alone", times["grown"], times["at once"], "stored at once", 1.5)


def main(folder):
    upserts(folder)
    a_year(folder)
