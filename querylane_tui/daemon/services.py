"""The file that has systemd or launchd keep a project's daemon running."""

import glob
import hashlib
import os
import plistlib
import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from querylane_tui.core.daemon_control import daemon_command
from querylane_tui.store.state import STATE_FOLDER


@dataclass(frozen=True)
class Service:
    path: Path
    content: bytes
    advice: str


def service_for(root: Path, variables: list[str], platform: str = sys.platform) -> Service:
    """Returns the service for this platform. `variables` are the environment variables that the connections need."""
    slug = re.sub(r"[^A-Za-z0-9]+", "-", root.name).strip("-").lower()
    name = f"querylane-{slug}-{hashlib.sha256(os.fsencode(root)).hexdigest()[:6]}"
    needed = ""
    if variables:
        needed = f" This project needs: {', '.join(variables)}."
    if platform == "darwin":
        return _launchd(root, name, needed)
    return _systemd(root, name, needed)


def _systemd(root: Path, name: str, needed: str) -> Service:
    def quoted(word: str) -> str:
        return '"' + re.sub(r'([\\"])', r"\\\1", word).replace("\n", "\\n").replace("%", "%%").replace("$", "$$") + '"'

    secrets = root / STATE_FOLDER / "daemon.env"
    secrets_pattern = glob.escape(str(secrets)).replace("%", "%%")
    # A secret's command is found where the user's shell finds it.
    path = os.environ.get("PATH", os.defpath)
    unit = f"""[Unit]
Description=querylane-tui schedules ({name})

[Service]
ExecStart={" ".join(map(quoted, daemon_command(root)))}
Environment={quoted(f"PATH={path}").replace("$$", "$")}
EnvironmentFile=-{secrets_pattern}
Restart=always
RestartSec=10
# Only the daemon gets SIGTERM, so that it can let its runs finish.
KillMode=mixed
TimeoutStopSec=30

[Install]
WantedBy=default.target
"""
    advice = f"""Start it now and at every boot:
  systemctl --user daemon-reload
  systemctl --user enable --now {name}
  loginctl enable-linger    # so that it runs while you are logged out

It doesn't see your shell's variables. Put each secret, as NAME=value, in {secrets}.{needed}"""
    folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "systemd/user"
    return Service(folder / f"{name}.service", os.fsencode(unit), advice)


def _launchd(root: Path, name: str, needed: str) -> Service:
    path = Path.home() / "Library/LaunchAgents" / f"{name}.plist"
    agent = {
        "Label": name,
        "ProgramArguments": daemon_command(root),
        "RunAtLoad": True,
        "KeepAlive": True,
        "ExitTimeOut": 30,
        "EnvironmentVariables": {"PATH": os.environ.get("PATH", os.defpath)},
        "StandardErrorPath": str(root / STATE_FOLDER / "daemon.err"),
    }
    advice = f"""Start it now and at every login:
  launchctl bootstrap gui/$(id -u) {shlex.quote(str(path))}

It doesn't see your shell's variables. In querylane.toml, give each secret as {{ file = "…" }}.{needed}"""
    return Service(path, plistlib.dumps(agent), advice)
