"""Trying a query: from the key to the first rows on a terminal, against Harlequin."""

from contextlib import ExitStack, closing
from itertools import count

import duckdb

from benchmarks import workloads
from benchmarks.app import Terminal
from benchmarks.connectors import project
from benchmarks.measuring import COMMAND, IS_SMOKE, alternate, peer, process, report, size

QUERY = "FROM {} SELECT id, email, amount, 'try' || 7 * 100"
"""Each try types a new last number, so that its rows can be told from those before."""
CTRL_J, CTRL_R, CTRL_END, BACKSPACE, F2 = b"\n", b"\x12", b"\x1b[1;5F", b"\x7f", b"\x1bOQ"


def tries(terminal, key, to_the_editor):
    numbers = count(101)

    def measure():
        number = next(numbers)
        for typed in (to_the_editor, BACKSPACE * 3, str(number).encode()):
            terminal.press(typed).rest(0.3)
        seconds = terminal.press(key).seconds_until(f"try{7 * number}")
        terminal.rest(0.7)
        return seconds

    return measure


def in_our_editor(folder, rows):
    data = workloads.write_orders(folder.with_suffix(".parquet"), rows)
    home = project(folder, {"orders": {"template": "read_file", "params": {"path": str(data)}}})
    process(COMMAND, "run", "bench", cwd=home)()
    workloads.write_files(home, {"jobs/bench/query.sql": "-- @input orders\n" + QUERY.format("{{ orders }}")})
    terminal = Terminal([COMMAND], home)
    terminal.rest(3)
    terminal.press(b"j\r" + CTRL_END).rest(1)
    return terminal


def in_harlequin(folder, rows):
    folder.mkdir()
    with duckdb.connect(folder / "lake.duckdb") as lake:
        lake.execute(f"CREATE TABLE orders AS {workloads.orders_query(rows)}")
    terminal = Terminal([peer("harlequin", "harlequin") / "harlequin", "lake.duckdb"], folder)
    terminal.rest(5)
    terminal.press(b"\x1b[200~" + QUERY.format("orders").encode() + b"\x1b[201~").rest(1)
    return terminal


def main(folder):
    with ExitStack() as terminals:
        measurements = {}
        for name, opened, rows, key in (
            ("preview", in_our_editor, 1000, CTRL_J),
            ("large preview", in_our_editor, size(10_000_000, 2000), CTRL_J),
            ("run", in_our_editor, 1000, CTRL_R),
            ("Harlequin", in_harlequin, 1000, CTRL_J),
            ("large Harlequin", in_harlequin, 10_000_000, CTRL_J),
        ):
            if IS_SMOKE and opened is in_harlequin:
                continue
            terminal = terminals.enter_context(closing(opened(folder / name.replace(" ", "_"), rows)))
            measurements[name] = tries(terminal, key, F2 if opened is in_harlequin else CTRL_END)
        times = alternate(measurements, 7)
    report("preview on 10M rows", times["large preview"], times["preview"], "on 1,000", 2)
    if IS_SMOKE:
        return
    report("preview on 1,000 rows", times["preview"], times["Harlequin"], "Harlequin", 1)
    report("preview on 10M rows", times["large preview"], times["large Harlequin"], "Harlequin", 1)
    report("the run key on 1,000 rows", times["run"], times["Harlequin"], "Harlequin", 1.3)
