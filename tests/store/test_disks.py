import fcntl
import sqlite3
from contextlib import closing

import pytest

from querylane_tui.store import mounts
from querylane_tui.store.errors import StoreError
from querylane_tui.store.files import write_atomically
from querylane_tui.store.state import Store


def mounted(monkeypatch, folder, kind, options):
    monkeypatch.setattr(mounts, "_mounts", lambda: [("/", "ext4", "rw"), (str(folder), kind, options)])


def journal_of(root):
    with closing(sqlite3.connect(root / ".querylane/history.sqlite")) as db:
        return db.execute("PRAGMA journal_mode").fetchone()[0]


def test_history_on_nfs_shares_no_memory_and_stays_whole(box, monkeypatch):
    box.add("it", "SELECT 1")
    box.succeed()
    box.store.close()
    assert journal_of(box.root) == "wal"
    mounted(monkeypatch, box.root, "nfs4", "rw,local_lock=none")
    box.store = Store(box.root)
    assert (box.succeed().id, journal_of(box.root)) == (2, "delete")


@pytest.mark.parametrize("kind, options", [("nfs", "rw,nolock"), ("nfs4", "local_lock=all"), ("fuse.sshfs", "rw")])
def test_a_network_without_locks_is_refused_until_the_state_is_linked_to_a_disk(tmp_path, monkeypatch, kind, options):
    (project := tmp_path / "remote").mkdir()
    mounted(monkeypatch, project, kind, options)
    with pytest.raises(StoreError, match="symbolic link"):
        Store(project)
    (project / ".querylane").symlink_to((project / ".querylane").rename(tmp_path / "local"))
    with Store(project):
        assert journal_of(project) == "wal"


def test_this_machines_mounts_are_read():
    assert "/" in [path for path, _, _ in mounts._mounts()]


def test_a_file_and_its_folder_get_a_full_sync_where_the_system_has_one(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda descriptor, command: asked.append(command))
    write_atomically(tmp_path / "file", b"x")
    assert asked == [51, 51]
