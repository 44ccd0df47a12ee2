import asyncio
import json
import sys
from datetime import UTC, datetime

import pytest
import tomlkit

from querylane_tui.core.preferences import preferences_folder
from querylane_tui.core.project.schedule import Schedule
from querylane_tui.daemon.scheduler import Daemon


class Pager:
    """The user's `command`, which keeps what it is given."""

    def __init__(self, file):
        self.file = file
        file.touch()
        self.configure()

    def configure(self, **settings):
        preferences_folder().mkdir(parents=True, exist_ok=True)
        command = [
            sys.executable,
            "-c",
            "import sys; open(sys.argv[1], 'a').write(sys.stdin.read() + '\\n')",
            str(self.file),
        ]
        (preferences_folder() / "settings.toml").write_text(
            tomlkit.dumps({"notifications": {"command": command} | settings})
        )

    @property
    def received(self):
        return [json.loads(line) for line in self.file.read_text().splitlines()]


@pytest.fixture
def pager(tmp_path):
    return Pager(tmp_path / "paged")


@pytest.fixture
def fire(box):
    """One firing, to the end of its notifications."""

    async def once(due=None, **rule):
        daemon = Daemon(box.root, box.store)
        await daemon.fire("main", Schedule(every="1h", **rule), due or datetime.now(UTC))
        await asyncio.gather(*daemon.announcer.notifiers._tasks)
        return box.store.history.runs()[0]

    return once
