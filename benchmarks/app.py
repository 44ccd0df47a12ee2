"""The app as a terminal sees it: the time from a key, or from the start, to the bytes that answer it."""

import fcntl
import os
import pty
import select
import struct
import subprocess
import termios
import time
from contextlib import closing
from statistics import median

import duckdb

from benchmarks import workloads
from benchmarks.measuring import COMMAND, IS_SMOKE, alternate, peer, process, report, size

BIG_ROWS = size(10_000_000, 2000)
END, F9 = b"\x1b[F", b"\x1b[20~"


class Terminal:
    def __init__(self, command, folder):
        self._ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
        environment = os.environ | {"TERM": "xterm-256color", "HOME": str(folder), "XDG_CONFIG_HOME": str(folder)}
        self._asked = time.perf_counter()
        self._child = subprocess.Popen(command, cwd=folder, stdin=theirs, stdout=theirs, stderr=theirs, env=environment)
        self.pid = self._child.pid
        os.close(theirs)

    def press(self, keys):
        self._asked = time.perf_counter()
        os.write(self._ours, keys)
        return self

    def seconds_until(self, wanted):
        received = b""
        while wanted.encode() not in received:
            assert select.select([self._ours], [], [], 60)[0], f"never saw {wanted}"
            received += os.read(self._ours, 2**16)
        return time.perf_counter() - self._asked

    def rest(self, seconds):
        """Returns what came meanwhile."""
        deadline, received = time.monotonic() + seconds, b""
        while (left := deadline - time.monotonic()) > 0:
            received += os.read(self._ours, 2**16) if select.select([self._ours], [], [], left)[0] else b""
        return received

    def close(self):
        self._child.kill()
        self._child.wait()
        os.close(self._ours)


def first_frame(command, folder, wanted):
    def measure():
        with closing(Terminal(command, folder)) as terminal:
            return terminal.seconds_until(wanted)

    return measure


def browse(project, rows):
    """Seconds to open a result by moving onto its node, and to jump to its end."""
    [(last_email,)] = duckdb.sql(f"SELECT email FROM ({workloads.orders_query(rows)}) WHERE id = {rows - 1}").fetchall()
    opening, jumping = [], []
    with closing(Terminal([COMMAND], project)) as terminal:
        terminal.rest(3)
        for _ in range(size(9, 1)):
            terminal.press(b"1\x1b[H").rest(0.5)
            opening.append(terminal.press(b"j").seconds_until("@example"))
            terminal.press(b"3").rest(0.5)
            jumping.append(terminal.press(END).seconds_until(last_email))
    return median(opening), median(jumping)


def typing(project):
    """The median seconds from a key to its echo, when idle and while the job runs."""
    with closing(Terminal([COMMAND], project)) as terminal:
        terminal.rest(3)

        def echoes():
            terminal.press(b"\x1b[1;5F\r-- ").rest(0.3)
            times = []
            for letter in "αβγδεζηθικλμνξοπρστυφχψω":
                times.append(terminal.press(letter.encode()).seconds_until(letter))
                assert b"success" not in terminal.rest(0.06) or not running, "the run ended too soon"
            return median(times)

        running = False
        terminal.press(b"\r")
        idle = echoes()
        terminal.press(F9).seconds_until("0/4")
        running = True
        return idle, echoes()


def main(folder):
    projects = {}
    for name, stages, rows in (
        ("many", workloads.many(size(10, 1)), 10_000),
        ("small", workloads.big(), 1000),
        ("big", workloads.big(), BIG_ROWS),
    ):
        projects[name] = workloads.write_project(
            folder / name, stages, workloads.write_orders(folder / f"{name}.parquet", rows)
        )
        process(COMMAND, "run", "bench", cwd=projects[name])()
    small, big = browse(projects["small"], 1000), browse(projects["big"], BIG_ROWS)
    report("opening 10M rows", big[0], small[0], "1,000 rows", 2)
    report("jumping to the end of 10M rows", big[1], small[1], "1,000 rows", 2)
    # The rest needs a peer, and a run that lasts.
    if IS_SMOKE:
        return
    harlequin = [peer("harlequin", "harlequin") / "harlequin"]
    times = alternate(
        {
            "ours": first_frame([COMMAND], projects["many"], "n0_9"),
            "theirs": first_frame(harlequin, folder, "Data Catalog"),
        },
        9,
    )
    report("first frame, 200 nodes", times["ours"], times["theirs"], "Harlequin", 0.85)
    idle, busy = typing(projects["big"])
    report("typing during a 10M-row run", busy, idle, "idle", 2)
