"""What the daemon costs while idle, and after a thousand runs. Linux only."""

import json
import os
import subprocess
import time
from contextlib import closing
from pathlib import Path

from benchmarks import workloads
from benchmarks.app import Terminal
from benchmarks.measuring import COMMAND, report, size

RUNS = size(1000, 4)
EARLY_RUNS = size(50, 2)
IDLE_SECONDS = size(20, 1)


def megabytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


def processor_seconds(pid):
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")


def main(folder):
    def schedule(rule):
        for job, sql in (("good", "SELECT 1"), ("bad", "SELECT error('no')")):
            workloads.write_files(folder, {f"jobs/{job}/it.sql": sql, f"jobs/{job}/job.toml": f"[schedule]\n{rule}"})

    def rest_after(runs):
        schedule('every = "1s"')
        while runs:
            runs -= json.loads(daemon.stdout.readline()).get("status") in ("success", "failed")
        schedule('cron = "@yearly"')
        time.sleep(size(4, 2))
        return megabytes(daemon.pid), len(os.listdir(f"/proc/{daemon.pid}/fd"))

    settings = '[notifications]\ncommand = ["true"]'
    workloads.write_files(folder, {"querylane.toml": "", "querylane-tui/settings.toml": settings})
    schedule('cron = "@yearly"')
    with closing(Terminal([COMMAND], folder)) as terminal:
        terminal.seconds_until("good")
        app = megabytes(terminal.pid)
    daemon = subprocess.Popen(
        [COMMAND, "daemon"], cwd=folder, stdout=subprocess.PIPE, env=os.environ | {"XDG_CONFIG_HOME": str(folder)}
    )
    try:
        time.sleep(3)
        before = processor_seconds(daemon.pid)
        time.sleep(IDLE_SECONDS)
        report("idle, processor time", processor_seconds(daemon.pid) - before, IDLE_SECONDS, "in", 0.01)
        report("idle, memory", megabytes(daemon.pid), app, "the app at its first frame", 1, "MB")
        early, late = rest_after(EARLY_RUNS), rest_after(RUNS - EARLY_RUNS)
        report(f"memory after {RUNS:,} runs", late[0], early[0], "after 50", 1.02, "MB")
        report(f"open files after {RUNS:,} runs", late[1], early[1], "after 50", 1, "files")
    finally:
        daemon.terminate()
        daemon.communicate()
