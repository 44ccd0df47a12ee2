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
    "xdg-terminal-exec": (),
    "x-terminal-emulator": ("-e",),
    "konsole": ("-e",),
    "alacritty": ("-e",),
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
    """Returns the commands to try, the best first. A command that prints CLICKED has seen a click."""
    # Some of these programs would take a body that starts with a dash for an option.
    body = f"Job {notice.body}"
    last_resort = [sys.executable, "-c", _PLYER, notice.title, body]
    if platform == "darwin":
        on_click = [sys.executable, "-m", "querylane_tui.daemon.desktop", str(root), notice.job, str(notice.run)]
        display = _osascript("display notification (item 2 of argv) with title (item 1 of argv)")
        return [
            ["terminal-notifier", "-title", notice.title, "-message", body, "-execute", shlex.join(on_click)],
            [*display, notice.title, body],
            last_resort,
        ]
    # notify-send reads markup and backslash escapes in the body.
    words = ["--", notice.title, html.escape(body, quote=False).replace("\\", "\\\\")]
    notify_send = ["notify-send", "-a", "querylane-tui"]
    return [[*notify_send, "-A", f"{CLICKED}=Open", *words], [*notify_send, *words], last_resort]


def terminal_command(command: list[str], platform: str = sys.platform) -> list[str] | None:
    if platform == "darwin":
        tell = 'tell application "Terminal" to'
        return [*_osascript(f"{tell} do script (item 1 of argv)", f"{tell} activate"), shlex.join(command)]
    for name in filter(None, [os.environ.get("TERMINAL"), *_TERMINALS]):
        if shutil.which(name):
            return [name, *_TERMINALS.get(Path(name).name, ("-e",)), *command]
    return None


def _osascript(*statements: str) -> list[str]:
    """Returns the start of a command that runs AppleScript statements. What follows it becomes their `argv`."""
    command = ["osascript"]
    for line in ("on run argv", *statements, "end run"):
        command += ["-e", line]
    return command


def open_run(root: Path, job: str, run: int) -> bool:
    """Shows a run in the app that is open, or else in a new terminal. Returns False if there is neither."""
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
