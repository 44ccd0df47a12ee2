"""The history schema. Add a step at the end; a released step never changes."""

import sqlite3
from collections.abc import Callable, Sequence

from querylane_tui.store.errors import StoreError

Change = str | Callable[[sqlite3.Connection], None]


def _convert_books(db: sqlite3.Connection) -> None:
    if db.execute("SELECT 1 FROM books").fetchone():
        from querylane_tui.store.format_2 import convert_books

        convert_books(db)


STEPS: list[list[Change]] = [
    [
        """CREATE TABLE runs (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            job TEXT NOT NULL,
            environment TEXT NOT NULL,
            branch TEXT,
            trigger TEXT NOT NULL,
            debug INTEGER NOT NULL,
            status TEXT NOT NULL,
            warnings INTEGER NOT NULL DEFAULT 0,
            started_at TEXT NOT NULL,
            finished_at TEXT,
            error TEXT,
            scope TEXT NOT NULL
        )""",
        "CREATE INDEX runs_by_job ON runs (job, id)",
        "CREATE INDEX runs_by_environment ON runs (job, environment, id)",
        "CREATE INDEX runs_in_flight ON runs (id) WHERE status = 'running'",
        """CREATE TABLE executions (
            run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
            node TEXT NOT NULL,
            status TEXT NOT NULL,
            result TEXT,
            basis TEXT NOT NULL,
            report TEXT NOT NULL,
            PRIMARY KEY (run, node)
        )""",
        "CREATE INDEX executions_with_results ON executions (run) WHERE result IS NOT NULL",
        """CREATE TABLE publications (
            environment TEXT NOT NULL,
            job TEXT NOT NULL,
            node TEXT NOT NULL,
            published_run INTEGER,
            failed_run INTEGER,
            PRIMARY KEY (environment, job, node)
        )""",
        """CREATE TABLE watermarks (
            environment TEXT NOT NULL, job TEXT NOT NULL, node TEXT NOT NULL, param TEXT NOT NULL,
            field TEXT NOT NULL, kind TEXT NOT NULL, text TEXT NOT NULL,
            PRIMARY KEY (environment, job, node, param)
        )""",
        """CREATE TABLE loaded_files (
            environment TEXT NOT NULL, job TEXT NOT NULL, node TEXT NOT NULL, param TEXT NOT NULL,
            name TEXT NOT NULL, digest TEXT NOT NULL, stamp TEXT NOT NULL,
            PRIMARY KEY (environment, job, node, param, name, digest)
        )""",
        "CREATE TABLE schedules (job TEXT PRIMARY KEY, rule TEXT NOT NULL, since TEXT NOT NULL, announced INTEGER NOT NULL)",
        """CREATE TABLE inbox (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            sent_at TEXT NOT NULL,
            title TEXT NOT NULL,
            body TEXT NOT NULL,
            job TEXT NOT NULL,
            run INTEGER NOT NULL,
            is_read INTEGER NOT NULL DEFAULT false
        )""",
    ],
    [
        """CREATE TABLE books (
            environment TEXT NOT NULL, job TEXT NOT NULL, document TEXT NOT NULL,
            PRIMARY KEY (environment, job)
        )""",
        """INSERT INTO books SELECT DISTINCT environment, job, '{"is_upgraded": true}' FROM (
            SELECT environment, job FROM runs
            UNION SELECT environment, job FROM watermarks
            UNION SELECT environment, job FROM loaded_files
        )""",
        "ALTER TABLE loaded_files ADD COLUMN run INTEGER",
        """CREATE TABLE file_samples (
            environment TEXT NOT NULL, job TEXT NOT NULL, node TEXT NOT NULL, run INTEGER NOT NULL,
            sample TEXT NOT NULL,
            PRIMARY KEY (environment, job, node, run)
        )""",
        """CREATE TABLE destinations (
            digest TEXT NOT NULL, environment TEXT NOT NULL, job TEXT NOT NULL, export TEXT NOT NULL,
            PRIMARY KEY (digest, environment, job, export)
        )""",
    ],
    [
        "ALTER TABLE runs ADD COLUMN run_date TEXT",
        "CREATE TABLE identity (token TEXT NOT NULL)",
        "INSERT INTO identity VALUES (lower(hex(randomblob(4))))",
    ],
    [
        "ALTER TABLE runs ADD COLUMN is_whole INTEGER NOT NULL DEFAULT true",
        "ALTER TABLE schedules ADD COLUMN trouble TEXT NOT NULL DEFAULT ''",
        """CREATE TABLE pins (
            environment TEXT NOT NULL, reader TEXT NOT NULL, run INTEGER NOT NULL, node TEXT NOT NULL,
            PRIMARY KEY (environment, reader, run, node)
        )""",
    ],
    [
        """CREATE TABLE delivery_log (
            environment TEXT NOT NULL, job TEXT NOT NULL, kind TEXT NOT NULL, key TEXT NOT NULL, document TEXT NOT NULL,
            PRIMARY KEY (environment, job, kind, key)
        )""",
        "ALTER TABLE loaded_files ADD COLUMN batch TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE loaded_files ADD COLUMN day TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE loaded_files ADD COLUMN role TEXT NOT NULL DEFAULT 'new'",
        "UPDATE loaded_files SET batch = coalesce(run, 0) || ':' || node, run = coalesce(run, 0)",
        "CREATE INDEX loaded_files_by_digest ON loaded_files (environment, job, node, param, digest)",
        "CREATE INDEX loaded_files_by_run ON loaded_files (environment, job, node, param, run)",
        _convert_books,
        "DROP TABLE books",
        "DROP TABLE file_samples",
    ],
]


def migrate(db: sqlite3.Connection, steps: Sequence[Sequence[Change]] = STEPS) -> None:
    """Brings the schema up to date. A step and its version number commit together."""
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version > len(steps):
        raise StoreError("The history was written by a newer querylane-tui. Upgrade to open it.")
    for number, statements in enumerate(steps[version:], version + 1):
        with db:
            db.execute("BEGIN IMMEDIATE")
            for statement in statements:
                if isinstance(statement, str):
                    db.execute(statement)
                else:
                    statement(db)
            db.execute(f"PRAGMA user_version = {number}")
