"""Small inputs of an awkward shape. Each must stay small and quick, and grow in step when it is ten times larger."""

import gzip
import json
import random
import resource
import subprocess
import time
from dataclasses import dataclass

import xlsxwriter

from benchmarks import workloads
from benchmarks.connectors import project
from benchmarks.measuring import COMMAND, size, with_peak_memory
from tests import servers

MOST_MEGABYTES = 500


@dataclass
class Case:
    home: object
    commands: tuple = (("run", "bench"),)
    code: int = 0
    open_files: int | None = None


def reading(folder, name, **settings):
    return project(folder, {"rows": {"template": "read_file", "params": {"path": {"path": name, **settings}}}})


def nested_lists(folder, scale):
    """The larger case has ten rows, and ten more levels."""
    depth = 9 if scale == 1 else 19
    export = {"template": "write_file", "inputs": {"source": "rows"}, "params": {"destination": "out.json"}}
    home = project(folder, {"rows": {"template": "read_file", "params": {"path": "rows.jsonl"}}, "out": export})
    (home / "rows.jsonl").write_text(f'{{"a": {"[" * depth}1.5{"]" * depth}}}\n' * scale)
    return Case(home, (("run", "bench"), ("show", "bench", "rows")))


def keyed_by_ids(folder, scale):
    chance = random.Random(1)
    home = reading(folder, "rows.jsonl")
    with (home / "rows.jsonl").open("w") as file:
        for number in range(3000 * scale):
            keys = [f"u{each}" for each in chance.sample(range(400), 4)]
            users = {key: {"name": "Some name", "score": chance.randrange(99), "seen": "2026-01-02"} for key in keys}
            print(json.dumps({"id": number, "users": users}), file=file)
    return Case(home, (("run", "bench"), ("show", "bench", "rows")))


def wide_suggestions(folder, scale):
    columns = ", ".join(f"'v' || (i * {n + 1}) % {n + 2} AS c{n}" for n in range(200 * scale))
    files = {"querylane.toml": 'memory_limit = "2GB"', "jobs/bench/rows.sql": f"SELECT {columns} FROM range(200) t(i)"}
    home = workloads.write_files(folder, files)
    subprocess.run([COMMAND, "run", "bench"], cwd=home, check=True, capture_output=True)
    return Case(home, (("suggest", "bench", "rows"),))


def one_huge_row(folder, scale):
    home = reading(folder, "rows.csv.gz")
    member = gzip.compress(b"x" * 10**8)
    (home / "rows.csv.gz").write_bytes(gzip.compress(b"id,text\n1,") + member * 10 * scale)
    return Case(home, code=1)


def stray_cell(folder, scale):
    home = reading(folder, "rows.xlsx", notes="keep")
    with xlsxwriter.Workbook(home / "rows.xlsx") as book:
        sheet = book.add_worksheet()
        for row in range(5):
            sheet.write_row(row, 0, [row * n if row else f"c{n}" for n in range(25 * scale)])
        sheet.write(1_048_575, 0, "stray")
    return Case(home)


def many_inputs(folder, scale):
    names = [f"n{number}" for number in range(300 * scale)]
    files = {f"jobs/bench/{name}.sql": "SELECT 1 AS n" for name in names}
    inputs = "".join(f"-- @input {name}\n" for name in names)
    groups = [" UNION ALL ".join(f"FROM {{{{ {name} }}}}" for name in names[n::30]) for n in range(30)]
    files["jobs/bench/everything.sql"] = inputs + " UNION ALL ".join(f"FROM ({group})" for group in groups)
    home = workloads.write_files(folder, files | {"querylane.toml": ""})
    subprocess.run([COMMAND, "run", "bench", "-s", "n*"], cwd=home, check=True, capture_output=True)
    return Case(home, (("run", "bench", "-s", "everything"),), open_files=256)


def selected_rows(folder, scale):
    """The larger case is the one of 54 MB."""
    home = reading(folder, "rows.json", select="data.items")
    row = {"name": "Some name", "amount": 12.5, "tags": ["a", "b"], "owner": {"id": 7, "city": "Oslo"}}
    items = [{"id": number} | row for number in range(50_000 * scale)]
    (home / "rows.json").write_text(json.dumps({"data": {"items": items}}))
    return Case(home)


def large_samples(folder, scale):
    check = {"kind": "allowed_values", "field": "text", "values": ["a"]}
    home = project(folder, {"rows": {"checks": [check]}})
    (home / "jobs/bench/rows.sql").write_text(
        f"SELECT repeat('x', {2_000_000 * scale}) || i AS text FROM range(5) t(i)"
    )
    return Case(home, code=3)


def upsert_without_an_index(folder, scale, settings):
    def export(mode):
        table = {"connection": "db", "name": f"bench.plain{scale}", **mode}
        nodes = {"load": {"template": "write_table", "inputs": {"source": "rows"}, "params": {"table": table}}}
        return project(folder, nodes, {"db": settings})

    home = export({})
    (home / "jobs/bench/rows.sql").write_text(
        f"SELECT i AS id, 'k' || i AS code, i AS n FROM range({10_000 * scale}) t(i)"
    )
    subprocess.run([COMMAND, "run", "bench"], cwd=home, check=True, capture_output=True)
    return Case(export({"mode": "upsert", "key": ["code"]}))


def cost(case):
    """Returns the seconds of the case's commands, and the greatest resident megabytes of one."""

    def limit_open_files():
        if case.open_files:
            resource.setrlimit(resource.RLIMIT_NOFILE, (case.open_files, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

    started = time.perf_counter()
    peak = 0
    for command in case.commands:
        done = subprocess.run(
            with_peak_memory(COMMAND, *command), cwd=case.home, capture_output=True, preexec_fn=limit_open_files
        )
        if done.returncode != case.code:
            raise SystemExit(f"{command} ended with {done.returncode}:\n{done.stderr[-800:].decode()}")
        peak = max(peak, int(done.stdout) / 10**6)
    return time.perf_counter() - started, peak


def measure(folder, shape, *more):
    figures = []
    for scale in size((1, 10), (1,)):
        case = shape(folder / f"{shape.__name__}{scale}", scale, *more)
        seconds, peak = cost(case)
        history = sum(file.stat().st_size for file in case.home.glob(".querylane/history.sqlite*")) / 10**6
        missed = "  MISSED" if scale == 1 and peak > MOST_MEGABYTES else ""
        figures.append(f"{seconds:.2f} s, {peak:.0f} MB, history {history:.1f} MB{missed}")
    print(f"  {shape.__name__}: {'; ten times larger: '.join(figures)}", flush=True)


SHAPES = (
    nested_lists,
    keyed_by_ids,
    wide_suggestions,
    one_huge_row,
    stray_cell,
    many_inputs,
    selected_rows,
    large_samples,
)


def main(folder):
    for shape in SHAPES:
        measure(folder, shape)
    with servers.mysql() as (settings, _):
        measure(folder, upsert_without_an_index, settings)
