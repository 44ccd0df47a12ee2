"""A node's progress, pending and quarantined rows: seeing and correcting them."""

from collections.abc import Callable
from functools import partial

from querylane_tui.core.delivery.log import DeliveryLog
from querylane_tui.core.delivery.summary import Summary, summarise
from querylane_tui.core.problems import BadRequest
from querylane_tui.core.project.job import Job, Node
from querylane_tui.core.run.state import corrections
from querylane_tui.core.run.state.setting import set_progress
from querylane_tui.core.wording import counted
from querylane_tui.screens.shared.actions import Action
from querylane_tui.screens.shared.dialogs import Confirmation, Option, Picker, Prompt, Viewer
from querylane_tui.screens.shared.feature import Feature
from querylane_tui.screens.shared.links import open_line
from querylane_tui.screens.shared.needs import A_NODE
from querylane_tui.store.renaming import rename_job, rename_node
from querylane_tui.widgets.log_entries import LogLine
from querylane_tui.widgets.node_tree import Item
from querylane_tui.widgets.theme import text


class Deliveries(Feature):
    @Action("progress", "Progress, pending and quarantined rows", "outside", "B", needs=(A_NODE,), short="Delivery")
    async def show(self) -> None:
        state = self.state
        job = self.job
        node = self.node
        environment = state.snapshot.environment.name
        summary = summarise(state.store.progress(environment, job.name), state.store.history)
        options = [*self._options(job, node, summary), *self._leftovers(job, node)]
        if not options:
            raise BadRequest("This node has no progress, and no pending or quarantined rows.")
        marks = [f"{each.parameter} is {each.value}." for each in summary.watermarks if each.node == node.name]
        picker = Picker(f"{node.name} in {environment}", [*options, Option("Leave it", None)], question=" ".join(marks))
        match await self.shell.ask(picker):
            case "files":
                files = [name for each in summary.loaded_files if each.node == node.name for name in each.files]
                listing = text("\n".join(reversed(files)), lines=True, longest=2**31)
                await self.shell.ask(Viewer("Loaded files, the latest first", listing))
            case ("set", param):
                await self._set(job, node, param)
            case ("move", old):
                rename_node(state.store, job.name, old, node.name)
                self._report(f"{node.name} goes on from where {old} was.")
            case ("move-job", old):
                rename_job(state.store, old, job.name)
                self._report(f"{job.name} goes on from where {old} was.")
            case ("forget", export):
                await self._confirmed(
                    job, f"Drop what {export} has yet to get?", partial(corrections.forget, name=export)
                )
            case "reset":
                await self._confirmed(job, "Read everything again?", partial(corrections.forget, name=node.name))
            case "skip":
                await self._confirmed(job, "Never write those rows?", partial(corrections.skip, target=node.name))
            case ("see", run, table):
                await open_line(self.state, self.shell, LogLine("", "", run=run, table=table), job.name)
            case "requeue":
                state.select(Item("node", job.name, node.name))
                await self.shell.perform("requeue")
            case "drop":
                await self._confirmed(
                    job, "Forget those rows?", partial(corrections.forget_quarantined, node=node.name)
                )

    def _options(self, job: Job, node: Node, summary: Summary) -> list[Option]:
        options = []
        files = sum(len(each.files) for each in summary.loaded_files if each.node == node.name)
        if files:
            options.append(Option("See the loaded files", "files", counted(files, "file")))
        for param in (tracked.partition("(")[0] for tracked in node.tracked):
            options.append(Option(f"Set {param}", ("set", param), "say how far it has been loaded"))
        with_progress = {each.node for each in summary.watermarks} | {each.node for each in summary.loaded_files}
        if node.name in with_progress:
            options.append(Option("Reset", "reset", "the next run reads everything again"))
        if node.is_incremental:
            for old in sorted(with_progress - job.nodes.keys()):
                options.append(Option(f"Take over from {old}", ("move", old), "if this was its name"))
        pending = [each for each in summary.owed if each.export == node.name]
        if any(each.export == node.name for each in summary.unfinished):
            options.append(Option("Count the unfinished write as made", "skip"))
        elif pending:
            options.append(
                Option(
                    "Skip the oldest pending batch",
                    "skip",
                    f"{counted(pending[0].rows, 'row')} of run {pending[0].run}",
                )
            )
        held = [each for each in summary.quarantined if each.node == node.name]
        if held:
            for each in held[-5:]:
                label = f"See those quarantined in run {each.run}"
                if not each.show.startswith(f"{node.name}."):
                    command = f"show {job.name} {each.show} --run {each.run}"
                    options.append(Option(label, None, disabled=command))
                else:
                    see = ("see", each.run, each.show.partition(".")[2])
                    options.append(Option(label, see, counted(each.rows, "row")))
            options.append(Option("Requeue the job's quarantined rows", "requeue"))
            options.append(Option("Forget the quarantined rows", "drop"))
        elif published := self.state.node_state.published:
            for name, output in published.report.outputs.items():
                if output.quarantined and output.rows:
                    detail = f"{counted(output.rows, 'row')}, which the next run checks again"
                    options.append(Option("See the quarantined rows", ("see", published.run, name), detail))
        return options

    def _leftovers(self, job: Job, node: Node) -> list[Option]:
        """For a source, offers to deal with the state of exports and jobs that are no longer in the project."""
        state = self.state
        if not node.is_incremental:
            return []
        progress = state.store.progress(state.snapshot.environment.name, job.name)
        exports = {each.node for each in progress.deliveries().destinations.values() if node.name in each.sources}
        options = [
            Option(f"Forget the export {export}", ("forget", export), "it isn't in the job")
            for export in sorted(exports - job.nodes.keys())
        ]
        for old in progress.jobs_with_a_log():
            if old not in state.snapshot.jobs:
                options.append(Option(f"Take over from the job {old}", ("move-job", old), "if this was its name"))
        return options

    async def _set(self, job: Job, node: Node, param: str) -> None:
        is_a_watermark = param in node.followed or node.script.params[param].type == "watermark"
        if is_a_watermark:
            label = "Go on after"
        else:
            label = "Count as loaded the files that match"
        typed = await self.shell.ask(Prompt(label))
        if typed:
            self._correct(job, partial(set_progress, target=f"{node.name}.{param}", value=typed.strip()))

    async def _confirmed(self, job: Job, question: str, correction: Callable[[DeliveryLog], str]) -> None:
        if await self.shell.ask(Confirmation(question, [Option("No", False), Option("Yes", True)])):
            self._correct(job, correction)

    def _correct(self, job: Job, correction: Callable[[DeliveryLog], str]) -> None:
        state = self.state
        with corrections.opened_log(job, state.snapshot.environment, state.store) as log:
            said = correction(log)
        self._report(said)

    def _report(self, said: str) -> None:
        self.state.reload()
        self.shell.say(said)
