"""Runs the console's queries and previews beside the screen, and shows their answers in the Data tab."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from rich.text import Text

from querylane_tui.core.engines.registry import LOCAL_ENGINE
from querylane_tui.core.problems import BadRequest, Cancelled, NodeError
from querylane_tui.core.queries.answer import Answer
from querylane_tui.core.sql.structure import Cursor
from querylane_tui.core.wording import age
from querylane_tui.screens.shared.actions import Action
from querylane_tui.screens.shared.dialogs import Option, Picker
from querylane_tui.screens.shared.feature import Feature
from querylane_tui.screens.shared.needs import IN_THE_CONSOLE, SOME_SQL
from querylane_tui.screens.shared.requests import FeatureRequest, GoToLine, LoadAllRows, OpenQuery
from querylane_tui.screens.shared.shell import Shell
from querylane_tui.screens.shared.state import Reply, WorkspaceState
from querylane_tui.widgets.background import Background
from querylane_tui.widgets.node_tree import CONSOLE, Item
from querylane_tui.widgets.theme import status, text

if TYPE_CHECKING:
    from querylane_tui.core.queries.question import Question

FIRST_ROWS = 1000
_NOTICEABLE_SECONDS = 0.15
_WARM_UP_EVERY_SECONDS = 0.5
NewQuestion = Callable[[], "Question"]


class Queries(Feature):
    def __init__(self, state: WorkspaceState, shell: Shell) -> None:
        super().__init__(state, shell)
        self.is_slow = False
        """Whether the question under way has taken long enough to be worth showing."""
        self._subject = CONSOLE
        self._background = Background(shell.screen)
        self._task: asyncio.Task[None] | None = None
        self._answered: dict[Item, tuple[Question, NewQuestion]] = {}
        """For each reply, the question that holds its rows, and how to ask it again."""

    def headline(self) -> Text:
        if self.state.question and self.is_slow:
            return text(status("running", "▶ query"))
        return Text()

    def start(self) -> None:
        self.shell.screen.set_interval(_WARM_UP_EVERY_SECONDS, self._warm_up)

    def _warm_up(self) -> None:
        """Has an instance ready for the next question, and one for the grid that shows its answer."""

        def work() -> None:
            for module in ("console", "preview"):
                import_module(f"querylane_tui.core.queries.{module}")
            LOCAL_ENGINE.warm_up(instances=2)

        if not self.state.question:
            self._background.always(work)

    def draw(self) -> None:
        state = self.state
        if state.question and self._subject not in (CONSOLE, state.selected):
            state.question.interrupt()
        for subject in self._answered.keys() - state.replies.keys():
            self._release(subject)

    async def handle(self, request: FeatureRequest) -> None:
        match request:
            case LoadAllRows():
                await self._load_all()
            case OpenQuery():
                await self._append(request.sql)
                await self.shell.perform("run_query")

    def leave(self) -> None:
        if self.state.question:
            self.state.question.interrupt()

    def close(self) -> None:
        self._background.close(wait=2)
        for subject in list(self._answered):
            self._release(subject)

    @Action(
        "preview",
        "Preview the SQL, the selection or a CTE",
        "everywhere",
        "ctrl+j,f6",
        "e",
        (SOME_SQL,),
        short="Preview",
        footer={"code": 5, "nodes": 75},
    )
    async def preview(self) -> None:
        cursor = self.shell.cursor_in_code()
        if self.state.is_in_console:
            await self._try(self._console_question(cursor, takes_ctes=True))
        else:
            await self._try(self._preview(cursor if self.shell.tab.id == "code" else None))

    @Action("run_query", "Run the console's query at the cursor", "code", needs=(IN_THE_CONSOLE,))
    async def run_query(self) -> None:
        await self._try(self._console_question(self.shell.cursor_in_code(), takes_ctes=False))

    @Action(
        "console",
        "Console: query every result and connection",
        "everywhere",
        "shift+f6",
        "semicolon",
        short="Console",
        footer={"nodes": 95},
        offered_when=lambda state: not state.is_in_console,
    )
    def open_console(self) -> None:
        self.state.select(CONSOLE)
        self.shell.show_tab("code")

    @Action(
        "past_queries",
        "Search the console's past queries",
        "code",
        needs=(IN_THE_CONSOLE,),
    )
    async def choose_a_past_query(self) -> None:
        queries = self.state.console.queries()
        if not queries:
            raise BadRequest("The console has run no query yet.")
        options = [Option(" ".join(each.text.split()), each.text, age(each.at)) for each in queries]
        chosen = await self.shell.ask(Picker("Past queries", options))
        if chosen:
            await self._append(chosen)

    async def _try(self, new_question: NewQuestion) -> None:
        subject = self.state.selected
        if self.shell.tab.id != "log":
            self.shell.show_tab("data", focus=False)
        answer = await self._ask(subject, new_question, FIRST_ROWS)
        if answer and answer.has_gates_to_try:
            await self._ask(subject, new_question, None)

    async def _append(self, sql: str) -> None:
        state = self.state
        state.select(CONSOLE)
        self.shell.show_tab("code")
        before = state.console.text.rstrip()
        if before and not before.endswith(";"):
            # The line may end in a comment.
            before += "\n;" if "--" in before.rpartition("\n")[2] else ";"
        state.console.text = f"{before}\n\n{sql}".lstrip()
        state.changed()
        await self.shell.request(GoToLine(None))

    def _console_question(self, cursor: Cursor, *, takes_ctes: bool) -> NewQuestion:
        from querylane_tui.core.queries.console import ConsoleQuery, ConsoleQuestion

        state = self.state
        query = ConsoleQuery.at(state.console.text, cursor, takes_ctes=takes_ctes)

        def new_question() -> ConsoleQuestion:
            return ConsoleQuestion(query, state.snapshot.catalog, state.snapshot.environment, state.store)

        return new_question

    def _preview(self, cursor: Cursor | None) -> NewQuestion:
        from querylane_tui.core.queries.preview import Preview

        state = self.state
        preview = partial(Preview, self.job.name, self.node.name, cursor, drafts=state.drafts.texts, store=state.store)
        job = self.job.name

        def new_question() -> Preview:
            own = state.snapshot.jobs[job].states if job in state.snapshot.jobs else {}
            states = own | state.snapshot.states_by_path
            return preview(states=states, environment=state.snapshot.environment)

        return new_question

    async def _load_all(self) -> None:
        state = self.state
        subject = state.selected
        if self._task and state.question and self._subject == subject:
            await asyncio.wait([self._task])
        if state.selected == subject and state.answer and state.answer.is_partial and not state.question:
            _, new_question = self._answered[subject]
            await self._ask(subject, new_question, None)

    async def _ask(self, subject: Item, new_question: NewQuestion, first_rows: int | None) -> Answer | None:
        """Asks in the place of any question under way. Without `first_rows`, it completes the answer that is shown."""
        state = self.state
        if state.question:
            state.question.interrupt()
        question = new_question()
        state.question = question
        self._subject = subject
        self._task = asyncio.current_task()
        self.is_slow = False
        timer = self.shell.screen.set_timer(_NOTICEABLE_SECONDS, partial(setattr, self, "is_slow", True))
        answer = None
        error = None
        try:
            answer = await asyncio.to_thread(question.ask, first_rows)
        except Cancelled:
            pass
        except (NodeError, BadRequest, OSError) as failure:
            error = _in_words(failure)
        finally:
            timer.stop()
            is_wanted = state.question is question and subject in (CONSOLE, state.selected)
            if state.question is question:
                state.question = None
            if not (answer and is_wanted):
                question.interrupt()
                _close_soon(question)
        if not is_wanted:
            return None
        self._show(subject, answer, error, completes=first_rows is None)
        if answer:
            self._release(subject)
            self._answered[subject] = question, new_question
        self._remember(question)
        return answer

    def _show(self, subject: Item, answer: Answer | None, error: str | None, *, completes: bool) -> None:
        state = self.state
        shown = state.replies.get(subject)
        if answer and completes and shown:
            reply = replace(shown, answer=answer, error=None)
        elif answer:
            reply = Reply(answer)
        elif completes and shown:
            reply = replace(shown, error=error or "Cancelled.")
        else:
            reply = Reply(None, error or "Cancelled.")
        state.replies = state.replies | {subject: reply}
        if subject == state.selected and not completes:
            state.chosen_table = None

    def _remember(self, question: "Question") -> None:
        """Adds a query to the console's history, unless it was refused: such text may hold credentials."""
        if question.text_to_remember:
            with suppress(OSError):
                self.state.console.remember(question.text_to_remember, self.state.snapshot.environment.redactor)

    def _release(self, subject: Item) -> None:
        if subject in self._answered:
            question, _ = self._answered.pop(subject)
            _close_soon(question)


def _close_soon(question: "Question") -> None:
    """Deleting a large answer takes a while, and on a cluster it takes a request."""
    threading.Thread(target=question.close, daemon=True).start()


def _in_words(error: Exception) -> str:
    if isinstance(error, NodeError) and error.line:
        return f"Line {error.line}: {error}"
    return str(error)
