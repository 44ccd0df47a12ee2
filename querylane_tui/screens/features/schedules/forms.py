"""The forms for a schedule and for notifications."""

import shlex
from collections.abc import Mapping
from typing import Any
from zoneinfo import available_timezones

from querylane_tui.core.analysis.snapshot import Snapshot
from querylane_tui.core.preferences import Notifications
from querylane_tui.core.problems import unknown
from querylane_tui.core.project.job import Job
from querylane_tui.core.project.schedule import Schedule
from querylane_tui.core.settings import InvalidSettings, parse
from querylane_tui.screens.shared.form import Form, Texts
from querylane_tui.screens.shared.summaries import schedule_in_words
from querylane_tui.widgets.form_fields import FormField, fields_of, read_fields
from querylane_tui.widgets.theme import text

_REPEATING = {"on": "Every time", "off": "Once, and then the recovery"}


class ScheduleForm(Form[dict[str, Any]]):
    """Closes with the schedule's table, which is empty for no schedule."""

    def __init__(self, snapshot: Snapshot, job: Job) -> None:
        table = job.file.data.get("schedule")
        fresh = {"cron": "0 6 * * *"}
        if snapshot.branch:
            fresh["branch"] = snapshot.branch
        self._before: Mapping[str, Any] = table if isinstance(table, dict) else fresh
        self._environments = list(snapshot.project.overrides)
        self._fields = fields_of(Schedule, self._before)
        by_name = {each.name: each for each in self._fields}
        by_name["environment"].choices = {"": "the project's default"} | {name: name for name in self._environments}
        by_name["timezone"].suggest = lambda typed: sorted(available_timezones()) if typed else []
        others = (view.job for view in snapshot.jobs.values() if view.job.name != job.name)
        self._leaders = [other.name for other in others if all(each.name != job.name for each in other.needs())]
        by_name["after"].suggest = lambda typed: self._leaders
        super().__init__(f"Schedule of {job.name}", self._fields, self._table)

    def look_ahead(self, result: dict[str, Any] | None) -> None:
        if result is None:
            self.outlook.show(None)
        elif result:
            self.outlook.show(schedule_in_words(parse(Schedule, result)))
        else:
            self.outlook.show(text("No schedule"))

    def _table(self, texts: Texts) -> dict[str, Any]:
        table = read_fields(self._fields, texts, self._before)
        rules = [key for key in ("cron", "every", "after") if key in table]
        if not rules:
            return {}
        for key in rules:
            # The one that was just typed replaces the other.
            if len(rules) > 1 and table[key] == self._before.get(key):
                del table[key]
        for leader in parse(Schedule, table).after or ():
            if leader not in self._leaders:
                raise InvalidSettings({("after",): unknown("job that can come before it", leader, self._leaders)})
        return table


class NotificationsForm(Form[dict[str, Any]]):
    """Closes with the keys of `[notifications]`. None removes a key."""

    def __init__(self, settings: Notifications) -> None:
        switch = "on" if settings.scheduled_runs else "off"
        command = shlex.join(settings.command)
        urls = " ".join(settings.urls)
        fields = [
            FormField("scheduled_runs", "Scheduled runs", switch, choices={"on": "On", "off": "Off"}),
            FormField("repeat", "Same trouble", "on" if settings.repeat else "off", choices=_REPEATING),
            FormField("command", "Command", command, "Gets each notification as JSON on stdin; no shell"),
            FormField(
                "urls", "Apprise URLs", urls, "For Slack, mail and others, with spaces between", hidden_text=True
            ),
        ]
        super().__init__("Settings > Notifications", fields, self._table)

    def _table(self, texts: Texts) -> dict[str, Any]:
        try:
            command = shlex.split(texts["command"])
        except ValueError as error:
            raise InvalidSettings({("command",): f"{error}."}) from None
        return {
            "scheduled_runs": texts["scheduled_runs"] == "on",
            "repeat": None if texts["repeat"] == "on" else False,
            "command": command or None,
            "urls": texts["urls"].split() or None,
        }
