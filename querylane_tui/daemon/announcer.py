"""Tells how scheduled runs have ended: in the JSON log, the inbox and the user's notifiers."""

from contextlib import suppress
from pathlib import Path

from querylane_tui.daemon.notices import FAILED, RECOVERED, notice_of, trouble_of
from querylane_tui.daemon.notifiers import Notifiers
from querylane_tui.store.records import Run
from querylane_tui.store.schedules import Notice
from querylane_tui.store.state import Store


class Announcer:
    def __init__(self, root: Path, store: Store) -> None:
        self.project_name = root.name
        self.notifiers = Notifiers(root, self.say)
        self._store = store

    def say(self, level: str, message: str, **context: object) -> None:
        if not self._store.is_in_place:  # writing would make the old folder again
            return
        with suppress(OSError):
            self._store.log.write({"project": self.project_name, **context}, [{"level": level, "message": message}])

    def raise_alarm(self, job: str, cause: str) -> Notice:
        """Notifies of trouble that no run records."""
        notice = Notice(FAILED, cause, job, 0)
        self.notifiers.send(self.project_name, notice, self.notifiers.settings())
        return notice

    def announce(self, run: Run) -> None:
        notice = notice_of(run)
        if notice is None:
            level = "info"
        elif run.status == "success":
            level = "warning"
        else:
            level = "error"
        message = notice.body if notice else f"{run.job}: {run.error or run.status}"
        self.say(level, message, job=run.job, run=run.id, status=run.status)
        # A skipped firing says nothing of how the run before it, which is still under way, will end.
        if run.status == "skipped":
            return
        trouble = trouble_of(run)
        known = self._store.schedules.all().get(run.job)
        earlier_trouble = known.trouble if known else ""
        if notice or earlier_trouble:
            settings = self.notifiers.settings()
            if not settings.repeat and trouble == earlier_trouble:
                notice = None
            elif not settings.repeat and not notice:
                notice = Notice(RECOVERED, f"{run.job}: Run {run.id} succeeded.", run.job, run.id)
            if notice and not self.notifiers.send(self.project_name, notice, settings):
                notice = None
            # Trouble that the user wasn't told of is news when notifications are on again.
            if not settings.scheduled_runs:
                trouble = ""
        self._store.schedules.announce(run.job, run.id, notice, trouble)

    def announce_unseen_ends(self) -> None:
        """Announces how a run ended that outlived the last daemon, or died with it."""
        for job, remembered in self._store.schedules.all().items():
            scheduled = (
                run
                for run in self._store.history.runs(job)
                if run.trigger == "schedule" and run.status not in ("skipped", "running")
            )
            last = next(scheduled, None)
            if last and last.id > remembered.announced:
                self.announce(self._store.history.run(last.id) or last)
