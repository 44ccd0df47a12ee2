"""Kills and full disks leave a kept table at its old version or its new one."""

import random
import subprocess
import sys
import time

import pytest

from tests.faults.test_damage import remount
from tests.kept import Keeper
from tests.sandbox import LONG_RUN, Sandbox, until

ROWS = 30_000
KILLS = 150 if LONG_RUN else 10


def night(number):
    """Replaces a third of the keys, so that many nights also rewrite a worn segment."""
    ids = range(ROWS) if number == 0 else range(number % 3, ROWS, 3)
    return "id,night\n" + "".join(f"{id},{number}\n" for id in ids)


def nights_in(box):
    """Returns the last night of each third of the keys, once it has made sure that every key is there once."""
    rows = box.rows("t")
    assert sorted(row["id"] for row in rows) == list(range(ROWS))
    return sorted({(row["id"] % 3, row["night"]) for row in rows})


def after(last):
    return sorted({number % 3: max(number, 0) for number in range(last - 2, last + 1)}.items())


def dying(box, *arguments):
    command = [sys.executable, "-m", "tests.dying", *map(str, arguments), "-C", box.root]
    return subprocess.run(command, capture_output=True, timeout=120).returncode


def test_a_kill_at_any_moment_leaves_the_old_version_or_the_new(box, kept):
    kept.from_files(mode="upsert", key=["id"])
    kept.night(night(0))
    started = time.monotonic()
    kept.night(night(1))
    span = time.monotonic() - started
    chance = random.Random(12)
    codes = set()
    for number in range(2, 2 + KILLS):
        kept.deliver(night(number))
        moment = chance.choice([("before", 1), ("after", 1), *[("seconds", chance.uniform(0, 1.5 * span))] * 4])
        codes.add(dying(box, *moment, "run", "main"))
        assert nights_in(box) in (after(number - 1), after(number)), moment
        box.succeed()
        assert nights_in(box) == after(number), moment
    assert -9 in codes and len(list(box.store.results.rglob("*.kept-*"))) < 20


def test_a_killed_backup_leaves_the_last_one_whole(box, kept, tmp_path):
    saved = tmp_path / "backups/saved"
    saved.parent.mkdir()
    kept.from_files(
        "SELECT id, night, md5(CAST(n AS TEXT)) AS filler FROM {{ source }}, range(500_000) AS t(n)", mode="append"
    )
    kept.night("id,night\n1,1\n")
    assert box.command("backup", saved).returncode == 0
    kept.night("id,night\n2,2\n")
    child = box.spawn("backup", str(saved))
    until(lambda: len(list(saved.parent.iterdir())) > 1 or child.poll() is not None)
    child.kill()
    child.wait()
    assert box.command("restore", saved, "--force").returncode == 0
    assert box.states()["t"].published.report.outputs["result"].rows in (500_000, 1_000_000)
    assert box.command("backup", saved).returncode == 0
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.parametrize("free", [0, 300, 900, 1500])
def test_a_full_disk_leaves_the_table_whole(small_disk, free):
    remount(small_disk, "size=16m")
    box = Sandbox(small_disk / "shop")
    kept = Keeper(box)
    kept.from_files(mode="upsert", key=["id"])
    kept.night(night(0))
    kept.deliver(night(1))
    filler = small_disk / "filler"
    with pytest.raises(OSError):
        filler.write_bytes(bytes(17 * 2**20))
    with filler.open("r+b") as file:
        file.truncate(filler.stat().st_size - free * 1024)
    done = box.command("run", "main")
    filler.unlink()
    assert nights_in(box) == after(int(done.returncode == 0)), done.stdout + done.stderr
    assert free or done.returncode == 1
    box.succeed()
    assert nights_in(box) == after(1)
    box.close()
