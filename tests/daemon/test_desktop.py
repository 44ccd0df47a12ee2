import os
import shlex
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from jeepney import DBusAddress, HeaderFields, MessageType, new_method_return, new_signal
from jeepney.bus_messages import message_bus
from jeepney.io.blocking import open_dbus_connection

from querylane_tui.daemon import desktop
from querylane_tui.store.schedules import Notice
from tests.sandbox import require, until

NAME = "org.freedesktop.Notifications"
ADDRESS = DBusAddress("/org/freedesktop/Notifications", interface=NAME)


@pytest.fixture
def shown(monkeypatch):
    """A private bus, with a notification server whose user clicks on everything."""
    require(shutil.which("dbus-daemon") and shutil.which("notify-send"), "dbus or notify-send")
    bus = subprocess.Popen(
        ["dbus-daemon", "--session", "--nofork", "--print-address"],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    )
    monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", bus.stdout.readline().strip())
    connection, notifications = open_dbus_connection(), []
    connection.send_and_get_reply(message_bus.RequestName(NAME))
    replies = {
        "GetCapabilities": ("as", (["actions", "body", "body-markup"],)),
        "GetServerInformation": ("ssss", ("test", "test", "1", "1.2")),
        "Notify": ("u", (7,)),
    }

    def serve():
        try:
            while call := connection.receive():
                member = call.header.fields.get(HeaderFields.member)
                if call.header.message_type is MessageType.method_call:
                    connection.send(new_method_return(call, *replies.get(member, ())))
                if member == "Notify":
                    notifications.append(call.body)
                    connection.send(new_signal(ADDRESS, "ActionInvoked", "us", (7, "default")))
                    connection.send(new_signal(ADDRESS, "NotificationClosed", "uu", (7, 2)))
        except OSError:
            connection.close()

    threading.Thread(target=serve, daemon=True).start()
    yield notifications
    bus.terminate()
    bus.communicate()


async def test_a_click_opens_the_run_in_a_new_terminal(box, fire, shown, monkeypatch, tmp_path):
    terminal = tmp_path / "terminal"
    terminal.write_text(f'#!/bin/sh\nprintf "%s\\n" "$@" > {tmp_path}/part && mv {tmp_path}/part {tmp_path}/opened')
    terminal.chmod(0o755)
    monkeypatch.setenv("TERMINAL", str(terminal))
    box.add("it", r"SELECT error('<b>&\n $(x)')")
    run = await fire()
    [(application, _, _, title, body, actions, *_)] = shown
    assert (application, title, actions) == ("querylane-tui", "Scheduled run failed", ["default", "Open"])
    assert body.endswith(r"&lt;b&gt;&amp;\n $(x)")
    until((tmp_path / "opened").exists)
    assert (tmp_path / "opened").read_text().splitlines() == [
        "-e",
        sys.executable,
        "-m",
        "querylane_tui",
        str(box.root),
        "--job",
        "main",
        "--run",
        str(run.id),
    ]


async def test_a_click_opens_the_run_in_the_app_that_is_open(box, fire, shown, opened):
    box.add("it", "SELECT 1", checks=[{"kind": "max_rows", "rows": 0}])
    async with opened() as user:
        await fire()
        await user.sees("Execution history", "Failed checks")


async def test_plyer_is_the_last_resort(box, fire, shown, monkeypatch):
    commands = desktop.notifying_commands
    monkeypatch.setattr(
        desktop, "notifying_commands", lambda *arguments: [["no-such-notifier"], commands(*arguments)[-1]]
    )
    box.add("it", "SELECT error('no')")
    await fire()
    assert [notification[3] for notification in shown] == ["Scheduled run failed"]
    assert "can't be clicked" in box.logged()[-1]["message"]


def test_the_command_lines_for_macos():
    root = Path("/Users/a b/it's")
    notifier, script, _ = desktop.notifying_commands(root, Notice("Title", '-x "y"', "main", 3), "darwin")
    assert notifier[:-1] == ["terminal-notifier", "-title", "Title", "-message", 'Job -x "y"', "-execute"]
    assert shlex.split(notifier[-1]) == [
        sys.executable,
        "-m",
        "querylane_tui.daemon.desktop",
        os.fspath(root),
        "main",
        "3",
    ]
    assert script == [
        "osascript",
        "-e",
        "on run argv",
        "-e",
        "display notification (item 2 of argv) with title (item 1 of argv)",
        "-e",
        "end run",
        "Title",
        'Job -x "y"',
    ]
    opening = desktop.terminal_command(["app", str(root)], "darwin")
    assert 'tell application "Terminal" to do script (item 1 of argv)' in opening and shlex.split(opening[-1]) == [
        "app",
        str(root),
    ]
