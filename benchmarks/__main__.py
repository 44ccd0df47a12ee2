import compileall
import importlib
import os
import platform
import sys
import tempfile
from pathlib import Path

SUITES = (
    "pipelines",
    "reuse",
    "trace",
    "growth",
    "shapes",
    "checks",
    "connectors",
    "places",
    "daily",
    "kept",
    "released",
    "delivery",
    "sync",
    "daemon",
    "app",
    "writing",
    "jobs",
    "projects",
    "usual",
    "spark",
)

# An installed package has its bytecode, and so do the peers.
compileall.compile_dir(Path(__file__).parents[1] / "querylane_tui", quiet=1)
print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
for suite in sys.argv[1:] or SUITES:
    print(f"\n{suite}")
    with tempfile.TemporaryDirectory(prefix="querylane-bench-") as folder:
        importlib.import_module(f"benchmarks.{suite}").main(Path(folder))
