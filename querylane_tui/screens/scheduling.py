"""Schedules, the daemon, the inbox, and the settings for notifications."""

import shlex
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any
from zoneinfo import available_timezones

from rich.text import Text

from querylane_tui.core.analysis.snapshot import Snapshot
from querylane_tui.core.daemon_control import start_daemon, stop_daemon
from querylane_tui.core.editing import edits
from querylane_tui.core.preferences import load_preferences, save_preference
from querylane_tui.core.project.job import Job
from querylane_tui.core.project.schedule import Schedule
from querylane_tui.core.settings import InvalidSettings, parse
from querylane_tui.core.wording import coming_time, local_time
from querylane_tui.screens.dialogs import Option, Picker
from querylane_tui.screens.form import Form, Texts
from querylane_tui.widgets.background import Background
from querylane_tui.widgets.form_fields import FormField, fields_of, read_fields
from querylane_tui.widgets.looks import status, text

if TYPE_CHECKING:
    from querylane_tui.screens.workspace import Workspace


class ScheduleForm(Form[dict[str, Any]]):
    """Closes with the table, which is empty for no schedule."""

    def __init__(self, snapshot: Snapshot, job: Job) -> None:
        table = job.file.data.get("schedule")
        fresh = {"cron": "0 6 * * *"} | ({"branch": snapshot.branch} if snapshot.branch else {})
        self._before: Mapping[str, Any] = table if isinstance(table, dict) else fresh
        self._environments = list(snapshot.project.overrides)
        self._fields = fields_of(Schedule, self._before)
        by_name = {each.name: each for each in self._fields}
        by_name["environment"].choices = {"": "the project's default"} | {name: name for name in self._environments}
        by_name["timezone"].suggest = lambda typed: sorted(available_timezones()) if typed else []
        super().__init__(f"Schedule of {job.name}", self._fields, self._table)

    def look_ahead(self, result: dict[str, Any] | None) -> None:
        self.outlook.show(
            schedule_in_words(parse(Schedule, result)) if result else None if result is None else text("No schedule")
        )

    def _table(self, texts: Texts) -> dict[str, Any]:
        table = read_fields(self._fields, texts, self._before)
        if "cron" in table and "every" in table:  # the one just typed replaces the other
            del table["cron" if table["cron"] == self._before.get("cron") else "every"]
        if "cron" not in table and "every" not in table:
            return {}
        parse(Schedule, table)
        return table


def schedule_in_words(rule: Schedule) -> Text:
    coming = " · ".join(
        f"{each:%a %d %b %H:%M}{f':{each:%S}' * bool(each.second)}" for each in rule.firings(datetime.now(UTC), 3)
    )
    return text(
        status("info", rule.in_words()), "\n", (f"Next: {coming}" if rule.enabled else "Disabled", "dim"), lines=True
    )


def daemon_news(snapshot: Snapshot) -> Text:
    """For the header."""
    rules = [rule for view in snapshot.jobs.values() if (rule := view.job.schedule) and rule.enabled]
    parts = []
    if snapshot.daemon:
        coming = min((rule.next_after(snapshot.taken_at) for rule in rules), key=datetime.timestamp, default=None)
        parts.append(text((f"daemon: next {coming_time(coming)}" if coming else "daemon: idle", "dim")))
    elif rules:
        parts.append(text(status("warning", "⚠ no daemon")))
    if snapshot.unread:
        parts.append(text((f"inbox {snapshot.unread}", "bold yellow")))
    return text(*(each for part in parts for each in (part, (" · ", "dim"))))


class Scheduling:
    def __init__(self, workspace: "Workspace") -> None:
        self._workspace = workspace
        self._desk = workspace.desk
        self._background = Background(workspace)

    async def do_schedule(self) -> None:
        desk = self._desk
        workspace = self._workspace
        assert desk.view
        job = desk.view.job
        table = await workspace.ask(ScheduleForm(desk.snapshot, job))
        if table is not None:
            workspace.authoring.apply(edits.set_schedule(desk.root, job, table or None))
            if table and not desk.snapshot.daemon:
                workspace.say(text(status("warning", "Saved, but nothing will run it until the daemon starts: M")))

    async def do_daemon(self) -> None:
        workspace = self._workspace
        store = self._desk.store
        running = self._desk.store.presence.daemon_pid()
        if running:
            question = f"It is running, as process {running}."
        else:
            question = "It runs the schedules, and goes on after you log out."
        options = [Option("Stop the daemon" if running else "Start the daemon", True), Option("Leave it", False)]

        def done(outcome: object) -> None:
            workspace.reload()
            workspace.say(
                "The daemon has stopped."
                if running
                else "The daemon is running. `querylane-tui daemon install` starts it at boot."
            )

        if await workspace.ask(Picker("Daemon", options, question=question)):
            workspace.say("Stopping…" if running else "Starting…")
            self._background.do(
                lambda: stop_daemon(store) if running else start_daemon(store), done, workspace.complain
            )

    async def do_inbox(self) -> None:
        book = self._desk.store.schedules
        notices = book.inbox()
        options = [
            Option(
                f"{' ' if each.is_read else '●'} {each.title}",
                each.run,
                local_time(each.sent_at, "%b %d %H:%M"),
                below=each.body,
            )
            for each in notices
        ]
        book.mark_read(notices[0].id if notices else 0)
        self._workspace.reload()
        if notices:
            question = ""
        else:
            question = "Nothing yet. A scheduled run that fails, stops or has check warnings is listed here."
        run = await self._workspace.ask(Picker("Inbox", options, question=question))
        if run:
            await self._workspace.commanding.open_run(run)

    async def do_notifications(self) -> None:
        settings = load_preferences().notifications
        fields = [
            FormField(
                "scheduled_runs",
                "Scheduled runs",
                "on" if settings.scheduled_runs else "off",
                choices={"on": "On", "off": "Off"},
            ),
            FormField(
                "command", "Command", shlex.join(settings.command), "Gets each notification as JSON on stdin; no shell"
            ),
            FormField(
                "urls",
                "Apprise URLs",
                " ".join(settings.urls),
                "For Slack, mail and others, with spaces between",
                hidden_text=True,
            ),
        ]

        def chosen(texts: Texts) -> dict[str, Any]:
            try:
                command = shlex.split(texts["command"])
            except ValueError as error:
                raise InvalidSettings({("command",): f"{error}."}) from None
            return {
                "scheduled_runs": texts["scheduled_runs"] == "on",
                "command": command or None,
                "urls": texts["urls"].split() or None,
            }

        for key, value in (await self._workspace.ask(Form("Settings > Notifications", fields, chosen)) or {}).items():
            save_preference(("notifications", key), value)
