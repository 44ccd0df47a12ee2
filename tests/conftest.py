import subprocess

import pytest
from hypothesis import HealthCheck, settings

from tests.sandbox import LONG_RUN, Sandbox

pytest_plugins = [
    "tests.clusters",
    "tests.databases",
    "tests.file_servers",
    "tests.kept",
    "tests.pilot",
    "tests.sftp_server",
    "tests.shop",
    "tests.web",
]

settings.register_profile(
    "seeded",
    max_examples=20_000 if LONG_RUN else 100,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    """No test reads or writes the settings of whoever runs it."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("TMUX", "NO_COLOR", "DISPLAY", "WAYLAND_DISPLAY", "DBUS_SESSION_BUS_ADDRESS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def box(tmp_path):
    sandbox = Sandbox(tmp_path / "my [shop]")  # a space and a glob's brackets, as real folders have
    yield sandbox
    sandbox.close()


@pytest.fixture
def small_disk(tmp_path):
    """A file system of 1 MB."""
    folder = tmp_path / "disk"
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", folder], capture_output=True).returncode:
        pytest.skip("a small file system can't be mounted without root")
    yield folder
    subprocess.run(["umount", "-l", folder], check=True)
