"""A project's state in one file: history with its delivery logs, and the results that it points to."""

import os
import shutil
import sqlite3
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from zlib import crc32

from msgspec.structs import replace

from querylane_tui.store.deliveries import LEDGER_SUFFIX
from querylane_tui.store.errors import NewerState, StoreError
from querylane_tui.store.files import draft_of, replacing, sync, write_atomically
from querylane_tui.store.locks import hold
from querylane_tui.store.migrations import migrate
from querylane_tui.store.progress import read_deliveries, write_deliveries
from querylane_tui.store.records import Basis, from_json
from querylane_tui.store.retention import KEPT_MARK
from querylane_tui.store.state import STATE_FOLDER, Store

HISTORY = "history.sqlite"
SET_ASIDE = "before-restore"
_KEY = "key"
_RESULTS = "results/"
_TRIES = 3


@dataclass
class Snapshot:
    """The state at one moment, which later runs don't change."""

    folder: Path
    results: list[str] = field(default_factory=list)


@contextmanager
def snapshot_of(store: Store) -> Iterator[Snapshot]:
    """Takes a snapshot while runs go on. A result never changes, so a second link to it is as good as a copy."""
    with _work_folder(store.folder) as folder:
        for _ in range(_TRIES):
            with store.database.reading() as db:
                db.execute("SELECT 1 FROM runs LIMIT 1")
                with closing(sqlite3.connect(folder / HISTORY)) as copy:
                    db.backup(copy)
                    copy.execute("PRAGMA journal_mode = DELETE")
                needed = _needed_results(db)
            # A run that has ended meanwhile may have deleted some, and then the next try has its new ones.
            missing = {result for result in needed if not _link(store.results / result, folder / _RESULTS / result)}
            if not missing:
                break
        for result in sorted(missing):
            if KEPT_MARK in result:
                raise StoreError(
                    f"A part of a kept table, {result}, is lost, so no backup was made."
                    " `querylane-tui restore FILE` puts it back from an earlier one."
                )
        (folder / _KEY).write_bytes(store.digest_key)
        yield Snapshot(folder, sorted(needed - missing))


def write_backup(snapshot: Snapshot, path: Path) -> None:
    """Writes the file, which appears whole or not at all."""
    if path.exists() and not _is_a_backup(path):
        raise StoreError(f"{path} is there and isn't a backup, so it isn't written over.")
    with replacing(draft_of(path)) as draft:
        draft.touch(0o600)
        with draft.open("wb") as file, zipfile.ZipFile(file, "w", strict_timestamps=False) as archive:
            for name in (HISTORY, _KEY, *(_RESULTS + result for result in snapshot.results)):
                archive.write(snapshot.folder / name, name)


def restore(root: Path, path: Path, *, replaces_newer_state: bool) -> str:
    """Puts a backup's state in place, and says what it did. Raises StoreError, NewerState or AlreadyRunning."""
    if not _is_a_backup(path):
        raise StoreError(f"{path} isn't a backup of querylane-tui, or is cut short.")
    try:
        with zipfile.ZipFile(path) as archive:
            damaged = archive.testzip()
            if damaged:
                raise zipfile.BadZipFile(f"{damaged} has changed")
            with _open_or_start_anew(root) as store, _work_folder(store.folder) as folder:
                return _restore(store, archive, folder, replaces_newer_state=replaces_newer_state)
    except (zipfile.BadZipFile, sqlite3.DatabaseError) as error:
        raise StoreError(f"The backup {path} can't be used: {error}.") from error


def _restore(store: Store, archive: zipfile.ZipFile, folder: Path, *, replaces_newer_state: bool) -> str:
    with ExitStack() as cleanup:
        saved = cleanup.enter_context(closing(sqlite3.connect(archive.extract(HISTORY, folder), isolation_level=None)))
        migrate(saved)
        with store.database.reading() as db:
            jobs = _jobs(db) | _jobs(saved)
        for environment, job in sorted(jobs):
            cleanup.enter_context(store.claim(environment, job))
        with store.database.reading() as db:
            newer = _newer_state(db, saved)
            needed_now = _needed_results(db)
        if newer and not replaces_newer_state:
            mended = _put_back(store, archive, needed_now, folder)
            if not mended:
                raise NewerState(
                    f"This project has {newer} that the backup lacks, so nothing was restored."
                    " To go back to the backup all the same, add --force."
                )
            return f"Put back {mended:,} lost or damaged files. The project has {newer} that the backup lacks, and keeps its history."
        if newer:
            _set_aside(store)
        # History comes last, so that it never points to a file that isn't there.
        _put_back(store, archive, _needed_results(saved), folder)
        write_atomically(store.folder / _KEY, archive.read(_KEY))
        _mark_as_restored(saved)
        store.database.replace_with(saved)
        (runs,) = saved.execute("SELECT count(*) FROM runs").fetchone()
    said = f"Restored the history of {runs:,} run{'' if runs == 1 else 's'}, with the results and kept tables."
    if newer:
        said += f" The state from before is in {store.folder / SET_ASIDE}."
    return said


def _newer_state(db: sqlite3.Connection, saved: sqlite3.Connection) -> str | None:
    """Says what a history has that the backup's lacks."""
    runs = "SELECT id, started_at FROM runs"
    theirs = set(saved.execute(runs))
    oldest = min((started for _, started in theirs), default="")
    # Runs from before the backup's oldest have only been tidied away.
    unknown = [id for id, started in db.execute(runs) if (id, started) not in theirs and started >= oldest]
    if unknown:
        return "runs"
    records = "SELECT environment, job, kind, key, document FROM delivery_log WHERE kind <> 'job'"
    if not set(map(tuple, db.execute(records))) <= set(saved.execute(records)):
        return "records of loaded rows"
    return None


def _jobs(db: sqlite3.Connection) -> set[tuple[str, str]]:
    return {tuple(row) for row in db.execute("SELECT DISTINCT environment, job FROM delivery_log")}


def _mark_as_restored(saved: sqlite3.Connection) -> None:
    """Destinations may have had more since the backup, which each job's next run must find out."""
    for job in _jobs(saved):
        before = read_deliveries(saved, *job)
        after = before.copy()
        after.job[""] = replace(before.whole_job, is_restored=True)
        write_deliveries(saved, *job, before, after)


def _needed_results(db: sqlite3.Connection) -> set[str]:
    needed = set()
    for result, basis in db.execute("SELECT result, basis FROM executions WHERE result IS NOT NULL"):
        needed.add(result)
        version = from_json(basis, Basis).version
        if version:
            needed |= version.results(result)
    for environment, job in _jobs(db):
        log = read_deliveries(db, environment, job)
        needed |= log.results() | {f"{environment}/{job}/{copy}" for copy in log.copies()}
    return needed


def _put_back(store: Store, archive: zipfile.ZipFile, results: set[str], folder: Path) -> int:
    """Writes those of the results that are missing or differ from the backup's. Returns how many there were."""
    written = 0
    for member in archive.infolist():
        result = member.filename.removeprefix(_RESULTS)
        parts = PurePosixPath(result).parts
        if result not in results or len(parts) != 3 or ".." in parts or result.startswith("/"):
            continue
        target = store.results / result
        if target.exists() and _checksum(target) == member.CRC:
            continue
        extracted = Path(archive.extract(member, folder))
        sync(extracted)
        target.parent.mkdir(parents=True, exist_ok=True)
        extracted.replace(target)
        sync(target.parent)
        written += 1
    return written


def _set_aside(store: Store) -> None:
    aside = store.folder / SET_ASIDE
    shutil.rmtree(aside, ignore_errors=True)
    with store.database.reading() as db:
        needed = _needed_results(db)
        aside.mkdir()
        with closing(sqlite3.connect(aside / HISTORY)) as copy:
            db.backup(copy)
    (aside / _KEY).write_bytes(store.digest_key)
    for result in needed:
        _link(store.results / result, aside / _RESULTS / result)
    # These describe the newer kept tables, which the next run would otherwise take up again.
    for ledger in store.results.glob(f"*/*/*{LEDGER_SUFFIX}"):
        ledger.unlink()


def _open_or_start_anew(root: Path) -> Store:
    """A history that can't be read is set aside, since that is when a backup is needed most."""
    history = root / STATE_FOLDER / HISTORY
    if history.exists() and not _is_sound(history):
        for suffix in ("", "-wal", "-shm"):
            with suppress(FileNotFoundError):
                os.replace(f"{history}{suffix}", f"{history}.damaged{suffix}")
    return Store(root)


def _is_sound(history: Path) -> bool:
    try:
        with closing(sqlite3.connect(history, timeout=30)) as db:
            return bool(db.execute("PRAGMA quick_check(1)").fetchone()[0] == "ok")
    except sqlite3.DatabaseError as error:
        return error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _is_a_backup(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return {HISTORY, _KEY} <= set(archive.namelist())
    except (zipfile.BadZipFile, IsADirectoryError):
        return False


def _link(file: Path, link: Path) -> bool:
    link.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileNotFoundError, FileExistsError):
        os.link(file, link)
    return link.exists()


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        for chunk in iter(lambda: file.read(2**20), b""):
            checksum = crc32(chunk, checksum)
    return checksum


@contextmanager
def _work_folder(state: Path) -> Iterator[Path]:
    """Yields an empty folder. What a killed backup left there would hold on to old results, so it goes first."""
    folder = state / "scratch" / ".backup"
    with hold(state / "locks" / "backup", busy="A backup or a restore is under way."):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
