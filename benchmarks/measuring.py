import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

COMMAND = str(Path(sys.executable).with_name("querylane-tui"))
PEERS = Path(__file__).parents[1] / ".venv" / "peers"
IS_SMOKE = bool(os.environ.get("SMOKE"))
"""`make bench-smoke`: tiny inputs, one round and no peers. It shows that the suites run, and its figures mean nothing."""


def size(full, tiny):
    return tiny if IS_SMOKE else full


def peer(name, *requirements):
    """The `bin` folder of an environment that holds only this peer."""
    folder = PEERS / name
    if not (folder / ".ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", *requirements], check=True, stderr=subprocess.DEVNULL)
        (folder / ".ready").touch()
    return folder / "bin"


def process(*command, cwd=None, env=None):
    """Makes a measurement of a whole process's seconds."""

    def measure():
        started = time.perf_counter()
        done = subprocess.run(
            list(map(str, command)), cwd=cwd, env=os.environ | (env or {}), capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(f"{command} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
        return time.perf_counter() - started

    return measure


def alternate(measurements, rounds=5):
    """The median of each, taken in turns after one round of warming up."""
    if IS_SMOKE:
        return {name: measure() for name, measure in measurements.items()}
    taken = [{name: measure() for name, measure in measurements.items()} for _ in range(rounds + 1)][1:]
    return {name: median(each[name] for each in taken) for name in measurements}


def report(what, ours, theirs, against, target=None, unit="s"):
    verdict = "" if target is None else f"  target {target:.2f}: {'met' if ours / theirs <= target else 'MISSED'}"
    print(f"  {what}: {ours:.4g} {unit}, {against} {theirs:.4g} {unit}, ratio {ours / theirs:.2f}{verdict}", flush=True)


def with_peak_memory(*command):
    """Returns a command that runs this one, and then prints its peak resident bytes.

    A child starts with its parent's peak, so the parent must be a small one.
    """
    launcher = (
        "import resource, subprocess, sys; code = subprocess.call(sys.argv[1:], stdout=sys.stderr);"
        " print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024); sys.exit(code)"
    )
    return [sys.executable, "-S", "-c", launcher, *map(str, command)]
