"""How far each node has loaded: its watermarks and its files."""

import sqlite3
from collections.abc import Iterable, Mapping

from msgspec import Struct

from querylane_tui.store.database import Database


class Watermark(Struct, frozen=True):
    column: str
    kind: str
    """number, date, moment or text"""
    text: str


class LoadedFile(Struct, frozen=True):
    name: str
    digest: str
    stamp: str
    """Its size, times and inode. While they are the same, it needn't be read to know its digest."""


class Advance(Struct):
    """What one node's execution adds, by parameter, if the whole job comes through."""

    watermarks: dict[str, Watermark] = {}
    files: dict[str, list[LoadedFile]] = {}


class Progress:
    def __init__(self, database: Database, environment: str, job: str) -> None:
        self._database = database
        self._key = (environment, job)

    def watermarks(self) -> dict[str, dict[str, Watermark]]:
        """By node and parameter."""
        found: dict[str, dict[str, Watermark]] = {}
        with self._database.reading() as db:
            for node, param, *mark in db.execute(
                "SELECT node, param, field, kind, text FROM watermarks WHERE environment = ? AND job = ?", self._key
            ):
                found.setdefault(node, {})[param] = Watermark(*mark)
        return found

    def files(self, node: str, param: str) -> list[tuple[str, str, str]]:
        """The name, digest and stamp of each, the oldest first."""
        query = "SELECT name, digest, stamp FROM loaded_files WHERE environment = ? AND job = ? AND node = ? AND param = ? ORDER BY rowid"
        with self._database.reading() as db:
            cursor = db.cursor()
            cursor.row_factory = None
            return cursor.execute(query, (*self._key, node, param)).fetchall()

    def reset(self, nodes: Iterable[str]) -> None:
        with self._database.writing(flush=True) as db:
            for table in ("watermarks", "loaded_files") if (keys := [(*self._key, node) for node in nodes]) else ():
                db.executemany(f"DELETE FROM {table} WHERE environment = ? AND job = ? AND node = ?", keys)

    def rename(self, node: str | None, *, job: str, new_node: str | None = None) -> None:
        """Copies one node's progress, or the whole job's, to its new name. The old stays, for an undo."""
        with self._database.writing(flush=True) as db:
            for table, rest in (
                ("watermarks", "param, field, kind, text"),
                ("loaded_files", "param, name, digest, stamp"),
            ):
                db.execute(f"DELETE FROM {table} WHERE job = ? AND node = coalesce(?, node)", (job, new_node))
                copied = f"SELECT environment, ?, coalesce(?, node), {rest} FROM {table} WHERE job = ? AND node = coalesce(?, node)"
                db.execute(f"INSERT INTO {table} {copied}", (job, new_node, self._key[1], node))

    def advance(self, db: sqlite3.Connection, advances: Mapping[str, Advance]) -> None:
        """Inside the transaction that ends the run."""
        for node, advance in advances.items():
            marks = [
                (*self._key, node, param, mark.column, mark.kind, mark.text)
                for param, mark in advance.watermarks.items()
            ]
            files = [
                (*self._key, node, param, each.name, each.digest, each.stamp)
                for param, loaded in advance.files.items()
                for each in loaded
            ]
            db.executemany("INSERT OR REPLACE INTO watermarks VALUES (?, ?, ?, ?, ?, ?, ?)", marks)
            db.executemany("INSERT OR REPLACE INTO loaded_files VALUES (?, ?, ?, ?, ?, ?, ?)", files)
