"""The `.querylane/` folder."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from types import TracebackType
from typing import Self

from querylane_tui.store.database import Database
from querylane_tui.store.errors import StoreError
from querylane_tui.store.files import write_atomically
from querylane_tui.store.history import History
from querylane_tui.store.locks import hold, is_held
from querylane_tui.store.log import JsonLog
from querylane_tui.store.presence import Presence
from querylane_tui.store.progress import Progress
from querylane_tui.store.retention import KEPT_MARK, forget_old_runs, release_results
from querylane_tui.store.schedules import ScheduleBook

STATE_FOLDER = ".querylane"
QUERY_SCRATCH = "scratch/.queries"


class Store:
    def __init__(self, project_root: Path) -> None:
        self.folder = project_root / STATE_FOLDER
        self.results = self.folder / "results"
        try:
            self.folder.mkdir(mode=0o700, exist_ok=True)
            if not (self.folder / ".gitignore").exists():
                self.folder.chmod(0o700)
                (self.folder / ".gitignore").write_text("*\n")
            self._identity = self.folder.stat()
            self.database = Database(self.folder / "history.sqlite")
        except OSError as error:
            raise StoreError(
                f"Can't keep state in {self.folder}: {error.strerror}. It must be writable, and have room."
            ) from error
        self.history = History(self.database, self.folder / "locks")
        self.schedules = ScheduleBook(self.database)
        self.presence = Presence(self.folder / "locks")

    @property
    def is_in_place(self) -> bool:
        """Whether the state folder's path still leads to the folder that was opened."""
        try:
            return os.path.samestat(self._identity, self.folder.stat()) and (self.folder / "history.sqlite").exists()
        except (FileNotFoundError, NotADirectoryError):
            return False
        except OSError:  # A network error may pass, so it doesn't mean that the folder has gone.
            return True

    def progress(self, environment: str, job: str) -> Progress:
        return Progress(self.database, environment, job)

    @cached_property
    def log(self) -> JsonLog:
        return JsonLog(self.folder / "logs")

    @cached_property
    def digest_key(self) -> bytes:
        """The key for the digests in history.

        With it, a copy of history can't be used to test guesses of a password.
        """
        path = self.folder / "key"
        with hold(self.folder / "locks" / "key"):
            if not path.exists():
                write_atomically(path, secrets.token_bytes(32))
            return path.read_bytes()

    @cached_property
    def kept_mark(self) -> str:
        """What stands before the suffix of a kept table's files. It says which history they belong to."""
        with self.database.reading() as db:
            return KEPT_MARK + str(db.execute("SELECT token FROM identity").fetchone()[0])

    @contextmanager
    def claim(self, environment: str, job: str) -> Iterator[Path]:
        """Takes the sole right to run a job and touch its result files. Yields an empty folder for scratch work."""
        busy = f"{job} is already running in {environment}."
        with hold(self.folder / "locks" / "jobs" / environment / job, busy=busy):
            scratch = self.folder / "scratch" / environment / job
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir(parents=True, exist_ok=True)
            self.results_of(environment, job).mkdir(parents=True, exist_ok=True)
            try:
                yield scratch
            finally:
                shutil.rmtree(scratch, ignore_errors=True)

    @contextmanager
    def query_scratch(self) -> Iterator[Path]:
        """Yields an empty folder for a query outside any run. It first deletes those of processes that have died."""
        folders = self.folder / QUERY_SCRATCH
        with ExitStack() as cleanup:
            with hold(self.folder / "locks" / "queries"):
                for other in folders.glob("*"):
                    if not is_held(other / "lock"):
                        shutil.rmtree(other, ignore_errors=True)
                folder = folders / secrets.token_hex(4)
                cleanup.enter_context(hold(folder / "lock"))
            cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
            yield folder

    def results_of(self, environment: str, job: str) -> Path:
        return self.results / environment / job

    def new_result(self, environment: str, job: str, run: int, node: str) -> str:
        # The random part keeps names apart when history is lost and run numbers start again.
        return f"{environment}/{job}/{run}-{node}-{secrets.token_hex(3)}"

    def sweep(self, environment: str, job: str, runs_kept: int) -> list[str]:
        """Forgets old runs. Returns the files that nothing needs: replaced results, and what killed runs left."""
        log = self.progress(environment, job).deliveries()
        kept = release_results(self.database, environment, job, log)
        kept.update(f"{environment}/{job}/{copy}" for copy in log.copies())
        kept.update(self.orphaned_segments(environment, job))
        forget_old_runs(self.database, environment, job, runs_kept)
        found = (f"{environment}/{job}/{path.name}" for path in self.results_of(environment, job).iterdir())
        return [result for result in found if result not in kept]

    def orphaned_segments(self, environment: str, job: str) -> list[str]:
        """Returns the files of kept tables that a lost history made. They may be the only copy of their rows."""
        files = self.results_of(environment, job).glob(f"*{KEPT_MARK}*")
        return [f"{environment}/{job}/{file.name}" for file in files if self.kept_mark not in file.name]

    def close(self) -> None:
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()
