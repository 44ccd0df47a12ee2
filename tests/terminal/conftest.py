"""The real command, in a real tmux, and behind a real sshd on loopback."""

import getpass
import os
import shlex
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.sandbox import COMMAND, require, until


class Tmux:
    def __init__(self, socket_path):
        self._tmux = ["tmux", "-u", "-f", "/dev/null", "-S", socket_path]

    def __call__(self, *arguments, check=True):
        return subprocess.run([*self._tmux, *map(str, arguments)], capture_output=True, text=True, check=check).stdout

    def start(self, folder, command=COMMAND, size=(80, 24)):
        self(
            "set",
            "-g",
            "exit-empty",
            "off",
            ";",
            "set",
            "-g",
            "status",
            "off",
            ";",
            "new",
            "-d",
            "-x",
            size[0],
            "-y",
            size[1],
            "-c",
            folder,
            shlex.join(map(str, command)),
        )

    @property
    def screen(self):
        return self("capture-pane", "-p", check=False)

    def press(self, *keys):
        """In one write. A word that starts with `=` is typed."""
        self(
            "send",
            *(
                each
                for key in keys
                for each in ([r"\;" if c == ";" else c for c in key[1:]] if key.startswith("=") else [key])
            ),
        )

    def sees(self, *texts):
        try:
            until(lambda: all(text in self.screen for text in texts))
        except AssertionError:
            pytest.fail(f"Expected {texts}. The screen:\n{self.screen}")

    def quit(self):
        self.press("C-q")
        until(lambda: not self("list-sessions", check=False))


@pytest.fixture
def tmux(monkeypatch):
    require(shutil.which("tmux"), "tmux")
    monkeypatch.setenv("LANG", "C.UTF-8")
    with tempfile.TemporaryDirectory() as folder:  # short, as a socket's path must be
        terminal = Tmux(f"{folder}/tmux")
        yield terminal
        terminal("kill-server", check=False)


@pytest.fixture
def ssh(tmp_path):
    """Gives the `ssh` command line that opens the app in a folder."""
    sshd = require(shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin"), "sshd")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    key = tmp_path / "key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = {
        "ListenAddress": "127.0.0.1",
        "Port": port,
        "HostKey": key,
        "AuthorizedKeysFile": f"{key}.pub",
        "StrictModes": "no",
        "PidFile": "none",
    }
    options |= {
        "UsePAM": "yes" if os.geteuid() == 0 else "no",
        "PasswordAuthentication": "no",
        "KbdInteractiveAuthentication": "no",
    }
    server = subprocess.Popen(
        [sshd, "-D", "-e", "-f", "/dev/null", *(f"-o{name}={value}" for name, value in options.items())],
        stderr=subprocess.PIPE,
    )
    assert b"Server listening" in server.stderr.readline()

    def command(folder, **environment):
        settings = [
            f"{name}={value}"
            for name, value in {"XDG_CONFIG_HOME": os.environ["XDG_CONFIG_HOME"], **environment}.items()
        ]
        client = [
            "ssh",
            "-tt",
            "-q",
            "-F",
            "/dev/null",
            "-i",
            key,
            "-p",
            str(port),
            "-oStrictHostKeyChecking=no",
            "-oUserKnownHostsFile=/dev/null",
        ]
        return [
            *client,
            f"{getpass.getuser()}@127.0.0.1",
            shlex.join(["exec", "env", *settings, *COMMAND, str(folder)]),
        ]

    yield command
    server.terminate()
    server.communicate()
