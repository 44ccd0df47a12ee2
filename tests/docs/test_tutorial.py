"""The tutorial's commands work in one shell, and print what it says that they print."""

import os
import re
import subprocess
import sys
from pathlib import Path

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial.md"
DIVIDER = "-- the next block --"


def steps():
    """Returns each block of commands, with the lines of output that the tutorial shows for it."""
    found = []
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```$", TUTORIAL.read_text(), re.MULTILINE | re.DOTALL):
        if language == "sh":
            found.append((block, []))
        else:
            found[-1][1].extend(block.splitlines())
    return found


def without_times(output):
    return [re.sub(r"( ·)? +[\d.]+ m?s\b", "", line).rstrip() for line in output.splitlines()]


def test_the_tutorial_can_be_followed(tmp_path):
    script = f"echo '{DIVIDER}'\n".join(commands for commands, _ in steps())
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    try:
        done = subprocess.run(
            ["sh", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=180
        )
    finally:
        subprocess.run(["querylane-tui", "daemon", "stop"], cwd=tmp_path / "shop", env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert "The daemon has stopped." in done.stdout
    for (_, promised), output in zip(steps(), done.stdout.split(DIVIDER), strict=True):
        # Searching an iterator uses it up, so the lines must come in this order.
        printed = iter(without_times(output))
        for line in promised:
            assert line in printed, f"{line!r} is not in:\n{output}"
