"""The command lines that show a desktop notification and open a terminal. Text is always an argument, never code."""

import html
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from querylane_tui.store.schedules import Notice
from querylane_tui.store.state import Store

CLICKED = "default"
_TERMINALS = {
    **dict.fromkeys(["xdg-terminal-exec"], ()),
    **dict.fromkeys(["x-terminal-emulator", "konsole", "alacritty"], ("-e",)),
    "gnome-terminal": ("--",),
    "xfce4-terminal": ("-x",),
    "kitty": (),
    "foot": (),
    "xterm": ("-e",),
}
_PLYER = (
    "import sys, plyer; plyer.notification.notify(title=sys.argv[1], message=sys.argv[2], app_name='querylane-tui')"
)


def has_desktop() -> bool:
    has_bus = os.environ.get("DBUS_SESSION_BUS_ADDRESS") or os.path.exists(f"{os.environ.get('XDG_RUNTIME_DIR')}/bus")
    return sys.platform == "darwin" or bool(has_bus or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def notifying_commands(root: Path, notice: Notice, platform: str = sys.platform) -> list[list[str]]:
    """The best first. One that prints CLICKED has seen a click."""
    body = f"Job {notice.body}"  # so that it can't start like an option, which some of these would take it for
    if platform == "darwin":
        click = shlex.join(
            [sys.executable, "-m", "querylane_tui.daemon.desktop", str(root), notice.job, str(notice.run)]
        )
        script = [
            "-e",
            "on run argv",
            "-e",
            "display notification (item 2 of argv) with title (item 1 of argv)",
            "-e",
            "end run",
        ]
        commands = [
            ["terminal-notifier", "-title", notice.title, "-message", body, "-execute", click],
            ["osascript", *script, notice.title, body],
        ]
    else:
        words = [
            "--",
            notice.title,
            html.escape(body, quote=False).replace("\\", "\\\\"),
        ]  # it reads markup and escapes
        commands = [
            ["notify-send", "-a", "querylane-tui", *actions, *words] for actions in (["-A", f"{CLICKED}=Open"], [])
        ]
    return [*commands, [sys.executable, "-c", _PLYER, notice.title, body]]


def terminal_command(command: list[str], platform: str = sys.platform) -> list[str] | None:
    if platform == "darwin":
        tell = 'tell application "Terminal" to'
        return [
            "osascript",
            "-e",
            "on run argv",
            "-e",
            f"{tell} do script (item 1 of argv)",
            "-e",
            f"{tell} activate",
            "-e",
            "end run",
            shlex.join(command),
        ]
    for name in filter(None, [os.environ.get("TERMINAL"), *_TERMINALS]):
        if shutil.which(name):
            return [name, *_TERMINALS.get(Path(name).name, ("-e",)), *command]
    return None


def open_run(root: Path, job: str, run: int) -> bool:
    """In the app that is open, else in a new terminal. False if there is neither."""
    with Store(root) as store:
        if store.presence.ask_an_app_to_open(run):
            return True
    command = terminal_command([sys.executable, "-m", "querylane_tui", str(root), "--job", job, "--run", str(run)])
    if command:
        quiet = subprocess.DEVNULL
        subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)
    return command is not None


if __name__ == "__main__":
    open_run(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
