import subprocess

import pytest

from benchmarks.measuring import with_peak_memory
from querylane_tui.core.project.loader import MOST_NODES
from querylane_tui.core.project.toml_file import LARGEST_FILE
from tests.sandbox import COMMAND

PAST_A_LIMIT = {
    "size": ("it.sql", "SELECT 1" + " " * LARGEST_FILE, "at most 8 MB"),
    "brackets": ("it.sql", f"SELECT {'(' * 100_000}1{')' * 100_000}", "deep"),
    "subqueries": ("it.sql", f"{'FROM (' * 20_000}SELECT 1{')' * 20_000}", "deep"),
    "operators": ("it.sql", "SELECT 1" + "+1" * 50_000, "deep"),
    "toml": ("job.toml", f"[nodes.it]\nparams.a = {'[' * 100_000}{']' * 100_000}", "nested too deeply"),
    "path": ("job.toml", f"[nodes.it]\nrows_from = 'a{'.a' * 100_000}'", "at most 64 steps"),
    "pattern": (
        "job.toml",
        f"[[nodes.it.checks]]\nkind = 'matches_pattern'\nfield = 'x'\npattern = '{'(' * 4000}{')' * 4000}'",
        "deep",
    ),
    "nodes": ("job.toml", "".join(f"[nodes.n{number}]\n" for number in range(MOST_NODES)), "at most 10,000 nodes"),
}


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_input_past_a_limit_is_refused_before_anything_runs(box, case):
    name, text, complaint = PAST_A_LIMIT[case]
    box.add("it", "SELECT 1 AS x")
    box.file(f"jobs/main/{name}", text)
    done = box.command("run", "main", timeout=40)
    assert done.returncode == 2 and complaint in done.stderr and len(done.stderr) < 1000, done.stderr[:300]


@pytest.mark.parametrize(
    "size, complaint", [("lots", "isn't a size like"), ("2", "isn't a size like"), ("100MB", "at least 500MB")]
)
def test_a_memory_limit_must_make_sense(box, size, complaint):
    box.add("it", "SELECT 1")
    box.configure(memory_limit=size)
    assert complaint in box.command("run", "main").stderr


def test_sources_and_transforms_keep_to_one_memory_limit_by_spilling(box):
    box.configure(memory_limit="500MB")
    box.file("one.csv", "a\n1\n")
    wide = "SELECT repeat('x', 100) || n AS id FROM range(3_000_000) AS t(n)"
    unique = [{"kind": "unique", "fields": ["id"]}]
    box.add("source", f'-- @kind source\n-- @param f: file = "one.csv"\n{wide}, {{{{ f }}}}', checks=unique)
    box.add("transform", wide, checks=unique)
    done = subprocess.run(with_peak_memory(*COMMAND, "run", "main"), cwd=box.root, capture_output=True, check=True)
    assert int(done.stdout) < 500 * 10**6


def test_work_that_cannot_spill_names_the_setting(box):
    box.configure(memory_limit="500MB")
    assert "Raise memory_limit in querylane.toml" in box.error_of("SELECT list(n) FROM range(200_000_000) AS t(n)")
