"""How far each node has loaded, and the job's delivery log. They change together, in one transaction."""

import sqlite3
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import cache
from typing import Any, get_args, get_type_hints

import msgspec

from querylane_tui.store.database import Database
from querylane_tui.store.deliveries import Deliveries, FileId, Read, Watermark
from querylane_tui.store.records import to_json

NODE_TABLES = ("watermarks", "loaded_files")
_OWN = "environment = ? AND job = ?"
_FILE_ID = ", ".join(FileId._fields)


class Progress:
    """One job's progress and delivery log in one environment. Change them only while holding the job's lock."""

    def __init__(self, database: Database, environment: str, job: str) -> None:
        self._database = database
        self._key = (environment, job)

    def deliveries(self) -> Deliveries:
        with self._database.reading() as db:
            return read_deliveries(db, *self._key)

    def watermarks(self) -> dict[str, dict[str, Watermark]]:
        """Returns the watermarks, by node and parameter."""
        found: dict[str, dict[str, Watermark]] = {}
        for node, param, *mark in self._ask(f"SELECT node, param, field, kind, text FROM watermarks WHERE {_OWN}"):
            found.setdefault(node, {})[param] = Watermark(*mark)
        return found

    def stamps(self, node: str, param: str) -> dict[str, str]:
        """Returns the stamp of each loaded file's latest form, by name."""
        query = f"SELECT name, stamp FROM loaded_files WHERE {_OWN} AND node = ? AND param = ? ORDER BY rowid"
        return dict(self._ask(query, node, param))

    def files(self, node: str, param: str, after_run: int = -1) -> list[FileId]:
        """Returns every form of the files that later runs loaded, the oldest first."""
        query = (
            f"SELECT {_FILE_ID} FROM loaded_files WHERE {_OWN} AND node = ? AND param = ? AND run > ? ORDER BY rowid"
        )
        return [FileId(*row) for row in self._ask(query, node, param, after_run)]

    def files_like(self, node: str, param: str, name: str, digests: Sequence[str]) -> list[tuple[FileId, str]]:
        """Returns the loaded files that have this name or one of these digests, with their stamps, the oldest first."""
        select = f"SELECT rowid, {_FILE_ID}, stamp FROM loaded_files WHERE {_OWN} AND node = ? AND param = ?"
        rows = set(self._ask(f"{select} AND name = ?", node, param, name))
        for digest in digests:
            rows.update(self._ask(f"{select} AND digest = ?", node, param, digest))
        return [(FileId(*row[1:-1]), row[-1]) for row in sorted(rows)]

    def runs_of_batches(self, node: str) -> dict[str, int]:
        """Returns the run that recorded each batch of the node's files."""
        return dict(self._ask(f"SELECT DISTINCT batch, run FROM loaded_files WHERE {_OWN} AND node = ?", node))

    def count_files(self, node: str, batch: str) -> int:
        return int(
            self._ask(f"SELECT count(*) FROM loaded_files WHERE {_OWN} AND node = ? AND batch = ?", node, batch)[0][0]
        )

    def file_params(self) -> list[tuple[str, str]]:
        """Returns each node and parameter that has loaded files."""
        return self._ask(f"SELECT DISTINCT node, param FROM loaded_files WHERE {_OWN}")

    def has_files(self, node: str, param: str) -> bool:
        query = f"SELECT 1 FROM loaded_files WHERE {_OWN} AND node = ? AND param = ? LIMIT 1"
        return bool(self._ask(query, node, param))

    def save(self, db: sqlite3.Connection, before: Deliveries, after: Deliveries, reads: Iterable[Read] = ()) -> None:
        """Stores the records that differ from those `before`, and moves the progress of these reads."""
        for read in reads:
            if read.resets:
                self.forget(db, read.node)
            self._advance(db, read)
        write_deliveries(db, *self._key, before, after)

    def forget(self, db: sqlite3.Connection, node: str) -> None:
        for table in NODE_TABLES:
            db.execute(f"DELETE FROM {table} WHERE {_OWN} AND node = ?", (*self._key, node))

    def claim(self, db: sqlite3.Connection, address: str, export: str) -> None:
        """Records that this environment writes there."""
        db.execute("INSERT OR IGNORE INTO destinations VALUES (?, ?, ?, ?)", (address, *self._key, export))

    def release_destinations(self, db: sqlite3.Connection, export: str) -> None:
        db.execute(f"DELETE FROM destinations WHERE {_OWN} AND export = ?", (*self._key, export))

    def writers_of(self, address: str) -> list[str]:
        """Returns the environments that have written there."""
        with self._database.reading() as db:
            found = db.execute("SELECT DISTINCT environment FROM destinations WHERE digest = ?", (address,))
            return [environment for (environment,) in found]

    def jobs_writing(self, address: str) -> list[str]:
        """Returns the jobs that have written there in this environment."""
        with self._database.reading() as db:
            query = "SELECT DISTINCT job FROM destinations WHERE digest = ? AND environment = ?"
            return [job for (job,) in db.execute(query, (address, self._key[0]))]

    def jobs_with_a_log(self) -> list[str]:
        """Returns the jobs that have a delivery log in this environment."""
        with self._database.reading() as db:
            query = "SELECT DISTINCT job FROM delivery_log WHERE environment = ? ORDER BY 1"
            return [job for (job,) in db.execute(query, self._key[:1])]

    def _ask(self, query: str, *values: object) -> list[Any]:
        with self._database.reading() as db:
            cursor = db.cursor()
            cursor.row_factory = None
            return cursor.execute(query, (*self._key, *values)).fetchall()

    def _advance(self, db: sqlite3.Connection, read: Read) -> None:
        """Moves a node's watermarks, and records its files as loaded."""
        key = *self._key, read.node
        db.executemany(
            "INSERT OR REPLACE INTO watermarks VALUES (?, ?, ?, ?, ?, ?, ?)",
            [(*key, param, mark.column, mark.kind, mark.text) for param, mark in read.watermarks.items()],
        )
        insert = (
            f"INTO loaded_files (environment, job, node, param, {_FILE_ID}, stamp, run)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
        )
        for param, files in read.files.items():
            # A file without a batch was only touched, and keeps its place. Any other becomes its name's latest form.
            for statement, has_a_batch in (
                (f"INSERT OR REPLACE {insert}", True),
                (f"INSERT {insert} ON CONFLICT DO UPDATE SET stamp = excluded.stamp", False),
            ):
                chosen = (each for each in files if bool(each.file.batch) == has_a_batch)
                db.executemany(statement, [(*key, param, *each.file, each.stamp, read.run) for each in chosen])


def read_deliveries(db: sqlite3.Connection, environment: str, job: str) -> Deliveries:
    found = Deliveries()
    query = f"SELECT kind, key, document FROM delivery_log WHERE {_OWN} ORDER BY rowid"
    for kind, key, document in db.execute(query, (environment, job)):
        getattr(found, kind)[key] = _decoder(kind).decode(document)
    return found


def write_deliveries(db: sqlite3.Connection, environment: str, job: str, before: Deliveries, after: Deliveries) -> None:
    for kind in Deliveries.__struct_fields__:
        old, new = getattr(before, kind), getattr(after, kind)
        db.executemany(
            f"DELETE FROM delivery_log WHERE {_OWN} AND kind = ? AND key = ?",
            [(environment, job, kind, key) for key in old.keys() - new.keys()],
        )
        db.executemany(
            "INSERT INTO delivery_log VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET document = excluded.document",
            [
                (environment, job, kind, key, to_json(record))
                for key, record in new.items()
                if old.get(key) is not record
            ],
        )


@cache
def _decoder(kind: str) -> msgspec.json.Decoder[Any]:
    _, record = get_args(get_type_hints(Deliveries)[kind])
    return msgspec.json.Decoder(record, float_hook=Decimal)
