import base64
import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import sys
import termios

import pytest

from querylane_tui.screens.features.watching import LOOK_EVERY_SECONDS
from tests.sandbox import until


class Wire:
    """The bytes that an ssh client gives its terminal."""

    def __init__(self, command):
        self._ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
        self.client = subprocess.Popen(
            command, stdin=theirs, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"}
        )
        os.close(theirs)
        self.received = b""

    def listen(self, seconds):
        chunk = os.read(self._ours, 65536) if select.select([self._ours], [], [], seconds)[0] else b""
        self.received += chunk
        return chunk

    def expect(self, wanted):
        until(lambda: (self.listen(0.05), wanted in self.received)[1])

    def send(self, data):
        os.write(self._ours, data)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.client.kill()
        self.client.wait()
        os.close(self._ours)


def test_a_packet_of_keys_and_a_paste_arrive_in_order(box, ssh):
    box.add("it", "SELECT 1")
    with Wire(ssh(box.root)) as wire:
        wire.expect(b"SELECT")
        wire.send(
            b"\r\x1b[B-- abc\x7fd\x1b[D\x1b[Dx\x05\r\x1b[200~-- pasted\r\n-- twice\r\x1b[201~\x13\x0fnodes\rnxy\x7fz\x1b[Dq\r"
        )
        renamed = box.root / "jobs/main/xqz.sql"
        until(lambda: (wire.listen(0.05), renamed.exists())[1])
    assert renamed.read_text() == "SELECT 1\n-- axbd\n-- pasted\n-- twice\n"


def test_copy_reaches_the_terminal_and_an_idle_app_sends_nothing(box, ssh):
    box.result_of("SELECT 'gr' || 'üße' AS word")
    with Wire(ssh(box.root)) as wire:
        wire.expect("grüße".encode())
        wire.send(b"3y")
        wire.expect(b"\x1b]52;c;" + base64.b64encode("grüße".encode()))
        wire.send(b"2")
        until(lambda: not wire.listen(1.5))
        assert wire.listen(4 * LOOK_EVERY_SECONDS) == b""


def test_copy_reaches_tmux(box, tmux):
    box.result_of("SELECT 'co' || 'pied' AS word")
    tmux.start(box.root)
    tmux.sees("copied")
    tmux.press("3", "y")
    assert until(lambda: tmux("show-buffer", check=False)) == "copied"


@pytest.mark.parametrize(
    "environment, allowed", [({"NO_COLOR": "1"}, []), ({}, [*range(30, 38), *range(90, 98), *range(40, 48), 100])]
)
def test_with_few_colours_or_none_the_cursor_is_shown_in_reverse(box, ssh, environment, allowed):
    box.result_of("SELECT 'fo' || 'und' AS word")
    with Wire(ssh(box.root, **environment)) as wire:
        wire.expect(b"found")
        codes = {
            int(code) for sequence in re.findall(rb"\x1b\[([\d;]+)m", wire.received) for code in sequence.split(b";")
        }
    assert 7 in codes and codes <= {0, 1, 2, 3, 4, 7, 39, 49, *allowed}


def test_after_a_hang_up_the_run_has_finished_and_the_text_is_back(box, ssh, tmux):
    box.add("slow", "SELECT count(sleep_ms(2000)) AS waited")
    box.add("next", "-- @input slow\nFROM {{ slow }}")
    with Wire(ssh(box.root)) as wire:
        wire.expect(b"sleep_ms")
        wire.send(b"R")
        wire.expect(b"0/2")
        wire.send(b"\r-- not saved yet\r-- ~")
        wire.expect(b"~")
    assert until(lambda: (run := box.store.history.run(1)).status != "running" and run).status == "success"
    tmux.start(box.root, ssh(box.root))
    tmux.sees("-- not saved yet", "#1 success")
    assert "not saved" not in (box.root / "jobs/main/slow.sql").read_text()


def test_a_crash_report_holds_no_secret(box, tmux, tmp_path):
    box.configure(connections={"db": {"type": "postgres", "password": "hunter-77"}})
    crash = "import querylane_tui.screens.panes as p; p.Panes.zoom = lambda self, pane: int(self._screen.state.snapshot.project.file.text)"
    tmux.start(
        box.root,
        ["sh", "-c", f'"$0" -c "{crash}; import querylane_tui.__main__"; read _', sys.executable],
        size=(200, 100),
    )
    tmux.sees("Nodes")
    tmux.press("z")
    tmux.sees("This is a fault", "***")
    assert "hunter" not in tmux.screen
