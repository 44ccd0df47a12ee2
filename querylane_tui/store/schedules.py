"""What the daemon remembers between its starts, and the inbox."""

from msgspec import Struct, convert

from querylane_tui.store.database import Database
from querylane_tui.store.records import now

INBOX_KEPT = 1000


class ScheduleState(Struct):
    """What the daemon knows of one job's schedule."""

    rule: str
    """The last good schedule, as JSON."""
    since: str
    """Firings after this moment haven't been made."""
    announced: int
    """The last scheduled run whose end was seen."""
    trouble: str = ""
    """What was wrong with that run, in a form that stays the same while the trouble does."""


class Notice(Struct):
    title: str
    body: str
    job: str
    run: int
    id: int = 0
    sent_at: str = ""
    is_read: bool = False


class ScheduleBook:
    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> dict[str, ScheduleState]:
        with self._database.reading() as db:
            return {row["job"]: convert(dict(row), ScheduleState) for row in db.execute("SELECT * FROM schedules")}

    def remember(self, job: str, rule: str, since: str) -> None:
        with self._database.writing(flush=True) as db:
            db.execute(
                "INSERT INTO schedules VALUES (?, ?, ?, (SELECT coalesce(max(id), 0) FROM runs), '')"
                " ON CONFLICT DO UPDATE SET rule = excluded.rule, since = excluded.since",
                (job, rule, since),
            )

    def forget(self, job: str) -> None:
        with self._database.writing() as db:
            db.execute("DELETE FROM schedules WHERE job = ?", (job,))

    def announce(self, job: str, run: int, notice: Notice | None, trouble: str | None = None) -> None:
        with self._database.writing() as db:
            db.execute(
                "UPDATE schedules SET announced = max(announced, ?), trouble = coalesce(?, trouble) WHERE job = ?",
                (run, trouble, job),
            )
            if notice:
                added = "INSERT INTO inbox (sent_at, title, body, job, run) VALUES (?, ?, ?, ?, ?)"
                last = db.execute(added, (now(), notice.title, notice.body, job, run)).lastrowid or 0
                db.execute("DELETE FROM inbox WHERE id <= ?", (last - INBOX_KEPT,))

    def inbox(self) -> list[Notice]:
        with self._database.reading() as db:
            return [
                convert(dict(row), Notice, strict=False) for row in db.execute("SELECT * FROM inbox ORDER BY id DESC")
            ]

    def unread(self) -> int:
        with self._database.reading() as db:
            return int(db.execute("SELECT count(*) FROM inbox WHERE NOT is_read").fetchone()[0])

    def mark_read(self, up_to: int) -> None:
        with self._database.writing() as db:
            db.execute("UPDATE inbox SET is_read = true WHERE id <= ? AND NOT is_read", (up_to,))
