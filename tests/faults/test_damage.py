import subprocess

import pytest

from tests.sandbox import Sandbox

LARGE = "SELECT hash(n) AS x FROM range(1_000_000) AS t(n)"


def shown(box, node="it"):
    return box.command("show", "main", node, "--format", "csv")


def remount(disk, options):
    subprocess.run(["mount", "-o", f"remount,{options}", disk], check=True)


@pytest.fixture
def cramped(small_disk):
    remount(small_disk, "size=4m")
    box = Sandbox(small_disk / "shop")
    box.result_of("SELECT 1 AS x")
    box.close()
    return box


def test_a_result_too_large_for_the_disk_fails_and_leaves_the_last(cramped, small_disk):
    cramped.add("it", LARGE)
    done = cramped.command("run", "main")
    assert done.returncode == 1 and "No space left on device" in done.stdout + done.stderr
    assert shown(cramped).stdout == "x\n1\n"
    remount(small_disk, "size=64m")
    assert cramped.command("run", "main").returncode == 0


@pytest.mark.parametrize("free", [0, 16, 48, 64, 96, 200])
def test_a_disk_that_is_all_but_full_says_so_and_loses_nothing(cramped, small_disk, free):
    cramped.add("it", "SELECT 2 AS x")
    filler = small_disk / "filler"
    with pytest.raises(OSError):
        filler.write_bytes(bytes(5 * 2**20))
    with filler.open("r+b") as file:
        file.truncate(filler.stat().st_size - free * 1024)
    done = cramped.command("run", "main")
    said = done.stdout + done.stderr
    assert done.returncode == 1 and ("room" in said or "No space left" in said), said
    filler.unlink()
    assert shown(cramped).stdout == "x\n1\n"
    assert cramped.command("run", "main").returncode == 0


def test_a_read_only_project_says_so(cramped, small_disk):
    remount(small_disk, "ro")
    done = cramped.command("run", "main")
    assert done.returncode == 1 and "Read-only file system. It must be writable" in done.stderr
    remount(small_disk, "rw")
    assert shown(cramped).stdout == "x\n1\n"


def flip_the_middle(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 0xFF
    path.write_bytes(data)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:500_000]),
        flip_the_middle,
    ],
    ids=["deleted", "emptied", "cut", "flipped"],
)
def test_a_spoilt_result_is_never_read_as_data_and_a_run_mends_it(box, spoil):
    box.add("it", LARGE)
    box.add("child", "-- @input it\nSELECT bit_xor(x) AS x FROM {{ it }}")
    box.succeed()
    before = box.rows("child")
    spoil(next(box.store.results.rglob("*-it-*")))
    done = shown(box)
    assert done.returncode == 1 and "run its node again" in done.stderr, done.stderr
    partial = box.run("child", fresh=True)
    assert "it" in partial.nodes or "run its node again" in partial.nodes["child"].error
    assert box.rows("child") == before
    box.succeed("child")
    assert box.rows("child") == before
    box.succeed()
    assert box.rows("child") == before


def test_a_damaged_history_touches_no_result_and_can_be_set_aside(box):
    box.result_of("SELECT 1 AS x")
    box.store.close()
    history, results = box.store.folder / "history.sqlite", list(box.store.results.rglob("*.duckdb"))
    whole = history.read_bytes()
    history.write_bytes(whole[:4096] + b"\xff" * (len(whole) - 4096))
    for command in (["run", "main"], ["status", "main"], ["history"]):
        done = box.command(*command)
        assert done.returncode == 1 and "move it aside" in done.stderr
    assert list(box.store.results.rglob("*.duckdb")) == results
    history.rename(history.with_suffix(".damaged"))
    assert (box.command("run", "main").returncode, shown(box).stdout) == (0, "x\n1\n")
