"""The actions on schedules, the daemon and the inbox."""

from collections.abc import Callable
from datetime import datetime

from rich.text import Text

from querylane_tui.core.daemon_control import start_daemon, stop_daemon
from querylane_tui.core.editing import edits
from querylane_tui.core.preferences import load_preferences, save_preference
from querylane_tui.core.wording import coming_time, local_time
from querylane_tui.screens.features.schedules.forms import NotificationsForm, ScheduleForm
from querylane_tui.screens.shared.actions import Action
from querylane_tui.screens.shared.dialogs import Confirmation, Option, Picker
from querylane_tui.screens.shared.feature import Feature
from querylane_tui.screens.shared.needs import A_NODE_OR_JOB
from querylane_tui.screens.shared.requests import OpenRun
from querylane_tui.screens.shared.shell import Shell
from querylane_tui.screens.shared.state import WorkspaceState
from querylane_tui.store.schedules import Notice
from querylane_tui.widgets.background import Background
from querylane_tui.widgets.theme import status, text


def _needs_the_daemon(state: WorkspaceState) -> bool:
    return bool(state.view and state.view.job.schedule and not state.snapshot.daemon)


class Schedules(Feature):
    def __init__(self, state: WorkspaceState, shell: Shell) -> None:
        super().__init__(state, shell)
        self._background = Background(shell.screen)

    def headline(self) -> Text:
        snapshot = self.state.snapshot
        every = (view.job.schedule for view in snapshot.jobs.values())
        schedules = [each for each in every if each and each.enabled]
        parts = []
        times = [each.next_after(snapshot.taken_at) for each in schedules if each.has_coming_times]
        if snapshot.daemon and times:
            coming = min(times, key=datetime.timestamp)
            parts.append(text((f"daemon: next {coming_time(coming)}", "dim")))
        elif snapshot.daemon:
            parts.append(text(("daemon: idle", "dim")))
        elif schedules:
            parts.append(text(status("warning", "⚠ no daemon")))
        if snapshot.unread:
            parts.append(text((f"inbox {snapshot.unread}", "bold yellow")))
        return text((" · ", "dim")).join(parts)

    @Action(
        "schedule", "Schedule the job", "outside", "L", needs=(A_NODE_OR_JOB,), short="Schedule", footer={"nodes": 120}
    )
    async def edit_schedule(self) -> None:
        state = self.state
        job = self.job
        table = await self.shell.ask(ScheduleForm(state.snapshot, job))
        if table is None:
            return
        state.apply(edits.set_schedule(state.root, job, table or None))
        if table and not state.snapshot.daemon:
            self.shell.say(text(status("warning", "Saved, but nothing will run it until the daemon starts: M")))

    @Action(
        "daemon",
        "Start or stop the daemon",
        "outside",
        "M",
        short="Daemon",
        footer={"nodes": 50},
        offered_when=_needs_the_daemon,
    )
    async def switch_daemon(self) -> None:
        store = self.state.store
        pid = store.presence.daemon_pid()
        if pid:
            if await self._confirm("Stop the daemon", f"It is running, as process {pid}."):
                self._in_background("Stopping…", lambda: stop_daemon(store), "The daemon has stopped.")
        elif await self._confirm("Start the daemon", "It runs the schedules, and goes on after you log out."):
            done = "The daemon is running. `querylane-tui daemon install` starts it at boot."
            self._in_background("Starting…", lambda: start_daemon(store), done)

    @Action("inbox", "Inbox", "outside", "i", footer={"nodes": 40}, offered_when=lambda state: state.snapshot.unread)
    async def open_inbox(self) -> None:
        book = self.state.store.schedules
        notices = book.inbox()
        question = "Nothing yet. A scheduled run that fails, stops or has check warnings is listed here."
        if notices:
            question = ""
            book.mark_read(notices[0].id)
            self.state.reload()
        run = await self.shell.ask(Picker("Inbox", list(map(_option_for, notices)), question=question))
        if run:
            await self.shell.request(OpenRun(run))

    @Action("notifications", "Settings > Notifications", "outside", "comma")
    async def edit_notifications(self) -> None:
        table = await self.shell.ask(NotificationsForm(load_preferences().notifications))
        for key, value in (table or {}).items():
            save_preference(("notifications", key), value)

    async def _confirm(self, choice: str, question: str) -> bool:
        options = [Option(choice, True), Option("Leave it", False)]
        return bool(await self.shell.ask(Confirmation("Daemon", options, question=question)))

    def _in_background(self, meanwhile: str, work: Callable[[], object], afterwards: str) -> None:
        def done(outcome: object) -> None:
            self.state.reload()
            self.shell.say(afterwards)

        self.shell.say(meanwhile)
        self._background.do(work, done, self.shell.complain)


def _option_for(notice: Notice) -> Option:
    mark = " " if notice.is_read else "●"
    return Option(f"{mark} {notice.title}", notice.run, local_time(notice.sent_at, "%b %d %H:%M"), below=notice.body)
