"""Where a job's time goes: to which nodes, and to which of a node's operators and checks."""

from contextlib import closing
from textwrap import wrap
from typing import TYPE_CHECKING

from rich.text import Text

from querylane_tui.core.problems import BadRequest
from querylane_tui.core.wording import duration
from querylane_tui.screens.shared.actions import Action
from querylane_tui.screens.shared.dialogs import Option, Picker, Viewer
from querylane_tui.screens.shared.feature import Feature
from querylane_tui.screens.shared.needs import A_JOB_WITH_NODES
from querylane_tui.screens.shared.waiting import Waiting
from querylane_tui.widgets.small_table import table_lines
from querylane_tui.widgets.theme import text

if TYPE_CHECKING:
    from querylane_tui.core.queries.profile import Timings

_PROSE_WIDTH = 72


class Explaining(Feature):
    @Action(
        "explain",
        "Where the time goes: the slowest nodes, and a node's operators",
        "outside",
        "percent_sign",
        needs=(A_JOB_WITH_NODES,),
        short="Time",
        footer={"graph": 20},
    )
    async def explain(self) -> None:
        from querylane_tui.core.queries.profile import Profile

        state = self.state
        view = state.view
        assert view
        name = await self._choose_a_node()
        if name is None:
            return
        profile = Profile(
            view.job.name,
            name,
            None,
            drafts=state.drafts.texts,
            states=view.states | state.snapshot.states_by_path,
            environment=state.snapshot.environment,
            store=state.store,
        )

        def work() -> "Timings":
            with closing(profile):
                return profile.timings()

        title = f"Where the time of {name} goes"
        for timings in await self.shell.ask(Waiting(title, work, profile.interrupt)) or ():
            await self.shell.ask(Viewer(title, _lines_of(timings), wraps=False))

    async def _choose_a_node(self) -> str | None:
        view = self.state.view
        assert view
        seconds = view.seconds_by_node
        names = list(dict.fromkeys([*seconds, *filter(None, [self.state.selected.name])]))
        if not names:
            raise BadRequest("Run the job first, or select a node.")
        options = [Option(name, name, duration(seconds[name]) if name in seconds else "") for name in names]
        start = names.index(self.state.selected.name or names[0])
        question = "Enter runs one with a profile, and publishes nothing."
        chosen: str | None = await self.shell.ask(Picker("The slowest first", options, question=question, start=start))
        return chosen


def _lines_of(timings: "Timings") -> Text:
    rows = [[text(cell) for cell in row] for row in timings.table()]
    lines = [text((line, "yellow")) for caution in timings.cautions for line in wrap(caution, _PROSE_WIDTH)]
    lines += table_lines([text((name, "dim underline")) for name in timings.HEADINGS], rows, widest=200)
    lines += [Text(), *(text((line, "dim")) for line in wrap(timings.footnote, _PROSE_WIDTH))]
    return Text("\n").join(lines)
