from collections import defaultdict
from typing import TYPE_CHECKING

import click

from querylane_tui.cli.options import current_project, environment_option, folder_option, job_argument, json_option
from querylane_tui.core.problems import BadRequest, unknown
from querylane_tui.core.wording import counted, inert

if TYPE_CHECKING:
    from querylane_tui.core.delivery.summary import Summary
    from querylane_tui.core.project.job import Job
    from querylane_tui.core.project.project import Environment
    from querylane_tui.store.state import Store

_ACTIONS = {
    "choose": ("NODE CHOICE", [2]),
    "set": ("NODE VALUE", [2]),
    "skip": ("EXPORT, or DAY", [1]),
    "move": ("OLD NEW", [2]),
    "move-job": ("OLD", [1]),
    "forget": ("NODE", [1]),
    "forget-quarantined": ("[NODE]", [0, 1]),
    "drop": ("NODE", [1]),
}
"""For each action, the usage of its arguments and how many of them there may be."""


@click.command("state", short_help="Show or correct what a job has delivered.")
@job_argument
@click.argument("words", nargs=-1, metavar="[ACTION ...]")
@environment_option
@json_option
@folder_option
def command(job: str, words: tuple[str, ...], environment: str | None, as_json: bool) -> None:
    """Show JOB's watermarks, loaded files, pending and quarantined rows and kept tables, or change them.

    \b
    Actions:
      choose NODE CHOICE         take a choice, as the run that stopped has printed it
      set NODE VALUE             go on after this watermark, or count these files as loaded;
                                 for an export, say how far it has come
      skip EXPORT                give up its oldest pending batch, or count its unfinished write as made
      skip DAY                   give up a missing day, or FIRST..LAST
      move OLD NEW               after renaming a node
      move-job OLD               after renaming the job OLD to JOB
      forget NODE                a source's progress, a kept table's pending rows, or all about an export
      forget-quarantined [NODE]  the rows that wait for `run --requeue`
      drop NODE                  delete a kept table, with all its versions
    """
    from querylane_tui.cli.output import print_json
    from querylane_tui.core.delivery.summary import summarise
    from querylane_tui.core.project.loader import JobLoader
    from querylane_tui.store.state import Store

    project = current_project()
    chosen = project.environment(environment)
    project.require_job(job)
    with Store(project.root) as store:
        said = None
        if words:
            said = _act(JobLoader(project.root).load(job), chosen, store, *words)
        summary = summarise(store.progress(chosen.name, job), store.history)
    if as_json:
        print_json(summary)
        return
    if said:
        lines = [said]
    else:
        lines = _lines(job, summary) or [
            f"{job} has no watermark, loaded file or kept table in {chosen.name}, and nothing is pending."
        ]
    for line in lines:
        click.echo(inert(chosen.redactor(line)))


def _act(job: "Job", environment: "Environment", store: "Store", action: str, *arguments: str) -> str:
    from querylane_tui.core.run.state import corrections
    from querylane_tui.core.run.state.setting import set_progress
    from querylane_tui.store.renaming import rename_job, rename_node

    if action not in _ACTIONS:
        raise BadRequest(unknown("action", action, _ACTIONS))
    usage, counts = _ACTIONS[action]
    if len(arguments) not in counts:
        raise BadRequest(f"Write it as: querylane-tui state {job.name} {action} {usage}")
    if action == "move":
        old, new = arguments
        job.node(new)
        if old in job.nodes:
            raise BadRequest(f"{old} is still in the job.")
        if not rename_node(store, job.name, old, new):
            raise BadRequest(f"Nothing is stored for {old}.")
        return f"{new} goes on from where {old} was, in every environment."
    if action == "move-job":
        [old] = arguments
        if old in environment.project.job_names():
            raise BadRequest(f"{old} is still a job.")
        if not rename_job(store, old, job.name):
            raise BadRequest(f"Nothing is stored for a job {old}.")
        return f"{job.name} goes on from where {old} was, in every environment."
    with corrections.opened_log(job, environment, store) as log:
        if action == "set":
            return set_progress(log, *arguments)
        if action == "choose":
            return corrections.choose(log, *arguments)
        if action == "skip":
            return corrections.skip(log, *arguments)
        if action == "drop":
            return corrections.drop(log, *arguments)
        if action == "forget":
            return corrections.forget(log, *arguments)
        return corrections.forget_quarantined(log, next(iter(arguments), None))


def _lines(job: str, summary: "Summary") -> list[str]:
    sections: dict[str, list[str]] = defaultdict(list)
    for mark in summary.watermarks:
        line = f"{mark.node}.{mark.parameter} = {mark.value}"
        if mark.reads_from:
            line += f", and the next run looks back to {mark.reads_from}"
        sections["Watermarks"].append(line)
    for loaded in summary.loaded_files:
        line = f"{loaded.node}.{loaded.parameter}: {counted(len(loaded.files), 'file')}, the last {loaded.files[-1]}"
        sections["Loaded files"].append(line)
    for batch in summary.owed:
        rows = counted(batch.rows, "row")
        sections["Pending"].append(
            f"{batch.export}: {rows} of {batch.node}, {batch.kind} in run {batch.run} for {batch.date}"
        )
    for write in summary.unfinished:
        line = f"{write.export}: {counted(write.rows, 'row')} for {write.date}"
        if write.requests_accepted is not None:
            line += f", {counted(write.requests_accepted, 'request')} accepted"
        sections["Unfinished writes"].append(line)
    for held in summary.quarantined:
        names = ["its own table" if name == held.node else name for name in held.waits_for]
        takers = f" for {', '.join(names)}" if names else ""
        line = (
            f"{held.node}: {counted(held.rows, 'row')}{takers}. querylane-tui show {job} {held.show} --run {held.run}"
        )
        sections["Quarantined"].append(line)
    for table in summary.tables:
        for version in table.versions:
            line = f"run {version.run}, for {version.date}: {counted(version.rows, 'row')} ({version.change.summary})"
            if version.run == table.run:
                line += ", in force"
            elif version.is_undone:
                line += ", rolled back"
            sections[f"Versions of {table.node}"].append(line)
    lines = []
    for title, items in sections.items():
        lines.append(title)
        lines += [f"  {item}" for item in items]
    return lines
