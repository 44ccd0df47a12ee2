"""Subfolders, and the ways to select nodes."""

import pytest

from querylane_tui.core.editing import edits
from querylane_tui.core.problems import BadRequest
from querylane_tui.core.run.planning.scope import selected_nodes


@pytest.fixture
def layered(box):
    box.file("jobs/main/staging/stg_a.sql", "SELECT 1 AS x")
    box.file("jobs/main/staging/deep/stg_b.py", "def run():\n    return [{'x': 2}]\n")
    box.add("mart", "-- @input stg_a\nFROM {{ stg_a }}", tags=["daily", "money"])
    return box


@pytest.mark.parametrize(
    "word, names",
    [
        ("stg_*", {"stg_a", "stg_b"}),
        ("stg_[a]+", {"stg_a", "mart"}),
        ("+tag:money", {"stg_a", "mart"}),
        ("staging/", {"stg_a", "stg_b"}),
        ("staging/deep/", {"stg_b"}),
    ],
)
def test_what_a_word_selects(layered, word, names):
    assert selected_nodes(layered.job, (word,)) == names


@pytest.mark.parametrize(
    "word, complaint", [("x*", "No node of main matches"), ("tag:dayly", "'daily'"), ("stagin/", "'staging/'")]
)
def test_a_word_that_selects_nothing_is_refused(layered, word, complaint):
    with pytest.raises(BadRequest, match=complaint):
        selected_nodes(layered.job, (word,))


@pytest.mark.parametrize("second, code", [("stg_a.sql", "SELECT 2"), ("other/stg_a.py", "def run(): ...")])
def test_two_files_of_one_name_stop_the_job(layered, second, code):
    layered.file(f"jobs/main/{second}", code)
    done = layered.command("run", "main", "-s", "stg_b")
    assert done.returncode == 2 and f"jobs/main/{second}" in done.stderr and "staging/stg_a.sql" in done.stderr


def test_what_is_no_node(layered):
    for name in ("_old/gone.sql", ".cache/gone.sql", "env/lib/gone.sql", "env/pyvenv.cfg"):
        layered.file(f"jobs/main/{name}", "nonsense")
    layered.file("jobs/main/_shared.py", "def run(): ...")
    layered.file("jobs/main/script.py", "print(1)")
    (layered.root / "jobs/main/staging/loop").symlink_to("..")
    assert set(layered.job.nodes) == {"stg_a", "stg_b", "mart"}
    done = layered.command("validate")
    assert done.returncode == 0 and "jobs/main/script.py isn't a node" in done.stderr


def test_moving_a_file_keeps_its_result(layered):
    layered.succeed()
    (layered.root / "jobs/main/staging/stg_a.sql").rename(layered.root / "jobs/main/stg_a.sql")
    assert set(layered.standings().values()) == {"valid"}


def test_edits_keep_the_folder_the_suffix_and_the_examples(layered):
    def files():
        paths = (path for top in ("jobs", "tests") for path in (layered.root / top).rglob("*.*"))
        return {path.relative_to(layered.root).as_posix() for path in paths}

    layered.file("tests/main/stg_b.toml", "")
    job = layered.job
    edits.rename_node(layered.root, job, job.nodes["stg_b"], "c").apply()
    edits.duplicate_node(layered.root, layered.job, job.nodes["stg_a"], "d").apply()
    edits.move_job(layered.root, "main", "new").apply()
    inside = ("job.toml", "mart.sql", "staging/stg_a.sql", "staging/d.sql", "staging/deep/c.py")
    assert files() == {"tests/new/c.toml", *(f"jobs/new/{name}" for name in inside)}
    assert layered.project.job_names() == ["new"]
