"""What a job takes from the machine that it runs on, and what it doesn't."""

import os
import sys
from datetime import date

import pytest

from querylane_tui.core.extras import command_to_install
from querylane_tui.daemon.services import service_for

DAY = "SELECT TIMESTAMPTZ '2026-03-02 01:00:00+09'::DATE AS day"
POOL = """import multiprocessing

def square(n):
    return n * n

def run():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return [{"n": n} for n in pool.map(square, [2, 3])]
"""


@pytest.mark.zones
def test_a_schedules_zone_is_that_of_the_jobs_sql(box):
    box.job_settings = {"schedule": {"cron": "0 6 * * *", "timezone": "Asia/Tokyo"}}
    box.file("jobs/main/code.py", f'import duckdb\n\ndef run():\n    return duckdb.sql("{DAY}")\n')
    box.file("tests/main/it.toml", '[[example]]\nname = "a"\nexpect = [{ day = 2026-03-02 }]\n')
    box.add("it", DAY)
    box.succeed(date=date(2026, 3, 2))
    assert box.rows("it") == box.rows("code") == [{"day": "2026-03-02"}]
    done = box.command("test")
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_python_node_can_spawn_processes(box):
    box.file("jobs/main/it.py", POOL)
    box.add("it")
    assert box.succeed() and box.rows("it") == [{"n": 4}, {"n": 9}]


def test_the_service_has_the_users_path(box):
    unit = service_for(box.root, [], "linux").content.decode()
    assert f'Environment="PATH={os.environ["PATH"]}"' in unit


def test_an_extra_is_installed_where_the_product_is(tmp_path, monkeypatch):
    assert command_to_install("s3").startswith(f"{sys.executable} -m pip install 'botocore")
    (tmp_path / "pipx_metadata.json").touch()
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    assert command_to_install("sftp").startswith("pipx inject querylane-tui 'paramiko")


def test_validate_counts_a_file_that_cannot_be_read(box):
    box.load("a.csv", "a,b\n1,2,3\n")
    done = box.command("validate")
    assert (done.returncode, "This row has 3 values" in done.stdout) == (2, True)
