"""The history's dialog: runs above, and the chosen run below."""

from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from querylane_tui.core.wording import duration, local_time
from querylane_tui.screens.shared.dialogs import Dialog
from querylane_tui.screens.shared.shell import Shell
from querylane_tui.screens.shared.summaries import remark, run_entries
from querylane_tui.store.history import History
from querylane_tui.store.records import Run
from querylane_tui.widgets.bars import Line
from querylane_tui.widgets.listing import Entry, Listing
from querylane_tui.widgets.log_entries import LogLine
from querylane_tui.widgets.node_tree import SYMBOLS
from querylane_tui.widgets.textual_internals import add_bindings
from querylane_tui.widgets.theme import status, text

_PAGE = 200


class HistoryScreen(Dialog[tuple[Run, LogLine | None]]):
    """Closes with a run and the line to go to, or with a run and no line to run it again."""

    DEFAULT_CSS = """
    HistoryScreen #runs { height: auto; max-height: 35%; }
    HistoryScreen #details { height: 1fr; border-top: solid $faint; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [Binding("q,f8", "close")]

    def __init__(
        self, history: History, job: str | None, shell: Shell, start: int | None = None, notice: Text | None = None
    ) -> None:
        super().__init__()
        self._notice = Line(notice)
        self._shell = shell
        self._history = history
        self._own_job = job
        self._job = job
        self._start = start
        self._limit = _PAGE
        self._runs = Listing(id="runs")
        self._details = Listing(id="details")
        self._run: Run | None = None
        self._hints = [
            ("Enter", "Open", None),
            ("Tab", "Runs or details", None),
            shell.keys.hint("rerun"),
            shell.keys.hint("all_jobs"),
        ]
        add_bindings(self, shell.keys.default_bindings("history"))

    def compose(self) -> ComposeResult:
        yield from self.framed(
            "Execution history", self._notice, self._runs, self._details, hints=self._hints, large=True
        )

    def on_mount(self) -> None:
        self.load()

    def load(self) -> None:
        runs = self._history.runs(self._job, limit=self._limit)
        wanted = self._runs.value or self._start
        if wanted and all(run.id != wanted for run in runs):
            # The run that was asked for is older than the page.
            old = self._history.run(wanted)
            if old and self._job in (None, old.job):
                runs.append(old)
        cursor = next((index for index, run in enumerate(runs) if run.id == wanted), 0)
        self._runs.show([_entry(run) for run in runs] or [remark("Nothing has run yet.")], cursor)
        self._show_run()

    def on_listing_moved(self, event: Listing.Moved) -> None:
        if event.listing is self._runs and self._runs.cursor == self._limit - 1:
            self._limit *= 2
            self.load()
        elif event.listing is self._runs:
            self._show_run()

    def on_listing_chosen(self, event: Listing.Chosen) -> None:
        if event.listing is self._runs:
            self.set_focus(self._details)
        elif self._run:
            self.dismiss((self._run, event.value))

    async def action_do(self, id: str) -> None:
        await self._shell.perform(id)

    def switch_jobs(self) -> None:
        """Switches between the runs of every job and those of the selected one."""
        self._job = None if self._job else self._own_job
        self.load()

    def run_again(self) -> None:
        if self._run:
            self.dismiss((self._run, None))

    def _show_run(self) -> None:
        run = None
        if self._runs.value:
            run = self._history.run(self._runs.value)
        if run != self._run:
            self._run = run
            self._details.show(list(run_entries(run)) if run else [])


def _entry(run: Run) -> Entry:
    took = "" if run.seconds is None else duration(run.seconds)
    trigger = "debug" if run.debug else run.trigger
    warnings_style = "yellow" if run.warnings else "dim"
    line = text(
        f"#{run.id:<5}",
        status(run.status, f"{SYMBOLS[run.status]} {run.status:<12}"),
        (f"Warnings: {run.warnings}".ljust(12) + " ", warnings_style),
        str(run.run_date or "").ljust(11),
        f"{run.job} · {run.environment} ",
        (f"· {local_time(run.started_at, '%b %d %H:%M')} {trigger} {took}", "dim"),
    )
    return Entry(line, run.id)
