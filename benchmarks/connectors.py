"""Getting data in and out, against the plainest tool that does the same."""

import gzip
import shutil
import subprocess
import sys
import zipfile

import duckdb
import tomlkit

from benchmarks import workloads
from benchmarks.measuring import COMMAND, alternate, process, report, size
from tests import servers

_COLUMNS = "id bigint, customer_id int, email text, status text, sku text, amount numeric(10, 2), placed date"
_PEAK = """
import sys, tracemalloc
from querylane_tui.cli import main
import querylane_tui.core.run.runner
tracemalloc.start()
try:
    main()
finally:
    print(tracemalloc.get_traced_memory()[1], file=sys.stderr)
"""


def project(folder, nodes, connections=None):
    files = {
        "querylane.toml": tomlkit.dumps({"connections": connections or {}}),
        "jobs/bench/job.toml": tomlkit.dumps({"nodes": nodes}),
    }
    return workloads.write_files(folder, files)


def python_megabytes(folder, *arguments):
    done = subprocess.run(
        [sys.executable, "-c", _PEAK, "run", "bench", "--fresh", *arguments],
        cwd=folder,
        capture_output=True,
        text=True,
        check=True,
    )
    return int(done.stderr.split()[-1]) / 2**20


def csv(folder):
    peaks = []
    for rows in size((300_000, 3_000_000), (1000, 10_000)):
        home = project(folder / f"csv{rows}", {"orders": {"template": "read_file", "params": {"path": "orders.csv"}}})
        workloads.write_orders(home / "orders.csv", rows)
        peaks.append(python_megabytes(home))
    load = "import duckdb; duckdb.connect('out.duckdb').execute(\"CREATE OR REPLACE TABLE t AS FROM read_csv('orders.csv')\").close()"
    times = alternate(
        {
            "ours": process(COMMAND, "run", "bench", "--fresh", cwd=home),
            "duckdb": process(sys.executable, "-c", load, cwd=home),
        }
    )
    report(f"{(home / 'orders.csv').stat().st_size / 1e6:.0f} MB of CSV", times["ours"], times["duckdb"], "read_csv", 2)
    report("Python memory for 10 times the CSV", peaks[1], peaks[0], "against", 2, "MB")


def archive(folder):
    rows = size(1_000_000, 1000)
    homes = {
        kind: project(folder / kind, {"orders": {"template": "read_file", "params": {"path": f"orders.csv.{kind}"}}})
        for kind in ("zip", "gz")
    }
    plain = folder / "orders.csv"
    workloads.write_orders(plain, rows)
    with zipfile.ZipFile(homes["zip"] / "orders.csv.zip", "w", zipfile.ZIP_DEFLATED) as packed:
        packed.write(plain, plain.name)
    with plain.open("rb") as source, gzip.open(homes["gz"] / "orders.csv.gz", "wb", compresslevel=6) as packed:
        shutil.copyfileobj(source, packed)
    times = alternate({kind: process(COMMAND, "run", "bench", "--fresh", cwd=home) for kind, home in homes.items()})
    report("1M rows of CSV in a zip", times["zip"], times["gz"], "the same in a gzip", 1.2)


def psql_on(settings, folder):
    """Returns a function that makes a measurement of one command."""
    login = {
        "PGHOST": "127.0.0.1",
        "PGPORT": str(settings["port"]),
        "PGUSER": "tester",
        "PGPASSWORD": settings["password"],
        "PGDATABASE": "postgres",
    }

    def psql(command):
        return process(servers.program("psql"), "-v", "ON_ERROR_STOP=1", "-c", command, cwd=folder, env=login)

    return psql


def postgres(folder, settings):
    psql = psql_on(settings, folder)
    peaks = []
    for rows in size((200_000, 2_000_000), (100, 1000)):
        psql(
            f"DROP TABLE IF EXISTS orders, copied; CREATE TABLE orders ({_COLUMNS}); CREATE TABLE copied (LIKE orders)"
        )()
        duckdb.execute(f"COPY ({workloads.orders_query(rows)}) TO '{folder}/orders.csv' (HEADER false)")
        psql(r"\copy orders FROM 'orders.csv' CSV")()
        read = {"template": "read_table", "params": {"table": {"connection": "db", "name": "orders"}}}
        write = {"template": "write_table", "params": {"table": {"connection": "db", "name": "copied"}}}
        home = project(folder / "postgres", {"source": read, "load": write}, {"db": settings})
        peaks.append(python_megabytes(home))

    def emptied(measure):
        return lambda: (psql("TRUNCATE copied; CHECKPOINT")(), measure())[1]

    ours = {node: process(COMMAND, "run", "bench", "-s", node, cwd=home) for node in ("source", "load")}
    times = alternate({"ours": ours["source"], "psql": psql(r"\copy orders TO 'out.csv' CSV")})
    report("2M rows from PostgreSQL", times["ours"], times["psql"], r"\copy", 2)
    times = alternate({"ours": emptied(ours["load"]), "psql": emptied(psql(r"\copy copied FROM 'orders.csv' CSV"))})
    report("2M rows to PostgreSQL", times["ours"], times["psql"], r"\copy", 2)
    report("Python memory for 10 times the rows, from and to", peaks[1], peaks[0], "against", 2, "MB")


def main(folder):
    csv(folder)
    archive(folder)
    with servers.postgres() as (settings, _):
        postgres(folder, settings)
