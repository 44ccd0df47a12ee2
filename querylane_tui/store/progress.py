"""How far each node has loaded, and the job's books. They change together, in one transaction."""

import sqlite3
from collections.abc import Collection, Iterable, Mapping

from querylane_tui.store.books import Books, PendingProgress, Sample, Watermark
from querylane_tui.store.database import Database, ExtraWrite
from querylane_tui.store.records import from_json, to_json

SAMPLES_KEPT = 100
NODE_TABLES = ("watermarks", "loaded_files", "file_samples")
_OWN = "environment = ? AND job = ?"


class Progress:
    """One job's progress and books in one environment. Change them only while holding the job's lock."""

    def __init__(self, database: Database, environment: str, job: str) -> None:
        self._database = database
        self._key = (environment, job)

    def books(self) -> Books:
        with self._database.reading() as db:
            row = db.execute(f"SELECT document FROM books WHERE {_OWN}", self._key).fetchone()
        if row:
            return from_json(row[0], Books)
        return Books()

    def watermarks(self) -> dict[str, dict[str, Watermark]]:
        """Returns the watermarks, by node and parameter."""
        found: dict[str, dict[str, Watermark]] = {}
        with self._database.reading() as db:
            for node, param, *mark in db.execute(
                f"SELECT node, param, field, kind, text FROM watermarks WHERE {_OWN}", self._key
            ):
                found.setdefault(node, {})[param] = Watermark(*mark)
        return found

    def files(self, node: str, param: str) -> list[tuple[str, str, str]]:
        """Returns the name, digest and stamp of each loaded file, the oldest first."""
        query = f"SELECT name, digest, stamp FROM loaded_files WHERE {_OWN} AND node = ? AND param = ? ORDER BY rowid"
        with self._database.reading() as db:
            cursor = db.cursor()
            cursor.row_factory = None
            return cursor.execute(query, (*self._key, node, param)).fetchall()

    def file_params(self) -> list[tuple[str, str]]:
        """Returns each node and parameter that has loaded files."""
        with self._database.reading() as db:
            found = db.execute(f"SELECT DISTINCT node, param FROM loaded_files WHERE {_OWN}", self._key)
            return [(node, param) for node, param in found]

    def samples_of(self, node: str, name: str) -> list[Sample] | None:
        """Returns the samples of the batches that loaded this file name, or None if its last version has no sample."""
        with self._database.reading() as db:
            found = db.execute(
                "SELECT sample FROM loaded_files LEFT JOIN file_samples USING (environment, job, node, run)"
                f" WHERE {_OWN} AND node = ? AND name = ? ORDER BY loaded_files.rowid DESC LIMIT {SAMPLES_KEPT}",
                (*self._key, node, name),
            ).fetchall()
        if not found or found[0][0] is None:
            return None
        return [sample for (stored,) in found if stored for sample in from_json(stored, list[Sample])]

    def save(
        self,
        books: Books,
        moving: Mapping[str, PendingProgress] | None = None,
        *,
        forgotten: Iterable[str] = (),
        claims: Mapping[str, str] | None = None,
        also: ExtraWrite | None = None,
    ) -> None:
        """Stores the books and the new progress together.

        `claims` gives the export for each destination that this environment is about to write.
        """
        with self._database.writing(flush=True) as db:
            self.save_in(db, books, moving or {}, forgotten)
            if also:
                also(db)
            db.executemany(
                "INSERT OR REPLACE INTO destinations VALUES (?, ?, ?, ?)",
                [(destination, *self._key, export) for destination, export in (claims or {}).items()],
            )

    def save_in(
        self,
        db: sqlite3.Connection,
        books: Books,
        moving: Mapping[str, PendingProgress],
        forgotten: Iterable[str] = (),
    ) -> None:
        for node in (*forgotten, *(node for node, pending in moving.items() if pending.resets)):
            for table in NODE_TABLES:
                db.execute(f"DELETE FROM {table} WHERE {_OWN} AND node = ?", (*self._key, node))
        for node, pending in moving.items():
            self._advance(db, node, pending)
        db.execute("INSERT OR REPLACE INTO books VALUES (?, ?, ?)", (*self._key, to_json(books)))

    def writers_of(self, destination: str) -> list[str]:
        """Returns the environments that have written to the destination."""
        with self._database.reading() as db:
            found = db.execute("SELECT DISTINCT environment FROM destinations WHERE digest = ?", (destination,))
            return [environment for (environment,) in found]

    def jobs_writing(self, destination: str) -> list[str]:
        """Returns the jobs that have written to the destination in this environment."""
        with self._database.reading() as db:
            query = "SELECT DISTINCT job FROM destinations WHERE digest = ? AND environment = ?"
            return [job for (job,) in db.execute(query, (destination, self._key[0]))]

    def release_destinations(self, export: str) -> None:
        with self._database.writing() as db:
            db.execute(f"DELETE FROM destinations WHERE {_OWN} AND export = ?", (*self._key, export))

    def jobs_with_books(self) -> list[str]:
        """Returns the jobs that have books in this environment."""
        with self._database.reading() as db:
            return [
                job for (job,) in db.execute("SELECT job FROM books WHERE environment = ? ORDER BY 1", self._key[:1])
            ]

    def accounts_of_jobs(self, jobs: Collection[str]) -> set[str]:
        """Returns the ids of those jobs' accounts in this environment."""
        books = (Progress(self._database, self._key[0], job).books() for job in jobs)
        return {account.id for each in books for account in each.accounts.values()}

    def _advance(self, db: sqlite3.Connection, node: str, pending: PendingProgress) -> None:
        """Moves a node's watermarks, and records its files as loaded."""
        key = *self._key, node
        new_progress = pending.new_progress
        db.executemany(
            "INSERT OR REPLACE INTO watermarks VALUES (?, ?, ?, ?, ?, ?, ?)",
            [(*key, param, mark.column, mark.kind, mark.text) for param, mark in new_progress.watermarks.items()],
        )
        # A file that was only touched keeps its place and its sample.
        db.executemany(
            "INSERT INTO loaded_files VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET stamp = excluded.stamp",
            [
                (*key, param, each.name, each.digest, each.stamp, pending.run if each.is_sampled else None)
                for param, loaded in new_progress.files.items()
                for each in loaded
            ],
        )
        if any(each.is_sampled for loaded in new_progress.files.values() for each in loaded):
            own = f"{_OWN} AND node = ?"
            last_kept = f"SELECT run FROM file_samples WHERE {own} ORDER BY run DESC LIMIT 1 OFFSET {SAMPLES_KEPT}"
            sample = to_json(new_progress.samples)
            db.execute("INSERT OR REPLACE INTO file_samples VALUES (?, ?, ?, ?, ?)", (*key, pending.run, sample))
            db.execute(f"DELETE FROM file_samples WHERE {own} AND run <= ({last_kept})", key * 2)
