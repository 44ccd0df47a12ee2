from typing import TYPE_CHECKING

import click

from querylane_tui.cli.options import current_project, environment_option, folder_option, job_argument, json_option
from querylane_tui.core.problems import BadRequest, unknown
from querylane_tui.core.wording import counted, inert

if TYPE_CHECKING:
    from querylane_tui.core.books.summary import Summary
    from querylane_tui.core.project.job import Job
    from querylane_tui.core.project.project import Environment
    from querylane_tui.store.state import Store

_ACTIONS = {
    "set": ("NODE VALUE", [2]),
    "skip": ("EXPORT", [1]),
    "move": ("OLD NEW", [2]),
    "move-job": ("OLD", [1]),
    "forget": ("NODE", [1]),
    "forget-quarantined": ("[NODE]", [0, 1]),
}
"""Each one's arguments, and how many there may be."""


@click.command("state", short_help="Show or correct what a job has loaded and owes.")
@job_argument
@click.argument("words", nargs=-1, metavar="[ACTION ...]")
@environment_option
@json_option
@folder_option
def command(job: str, words: tuple[str, ...], environment: str | None, as_json: bool) -> None:
    """Show JOB's watermarks, loaded files, debts and quarantined rows, or change them.

    \b
    Actions:
      set NODE VALUE             go on after this watermark, or count these files as loaded
      skip EXPORT                give up its oldest debt, or count its unfinished write as made
      move OLD NEW               after renaming a node
      move-job OLD               after renaming the job OLD to JOB
      forget NODE                a source's progress, or all about an export
      forget-quarantined [NODE]  the rows that wait for `run --requeue`
    """
    from querylane_tui.cli.output import print_json
    from querylane_tui.core.books.summary import summarise
    from querylane_tui.core.project.loader import JobLoader
    from querylane_tui.store.state import Store

    project = current_project()
    chosen = project.environment(environment)
    project.require_job(job)
    with Store(project.root) as store:
        said = None
        if words:
            said = _act(JobLoader(project.root).load(job), chosen, store, *words)
        summary = summarise(store.progress(chosen.name, job))
    if as_json:
        print_json(summary)
        return
    if said:
        lines = [said]
    else:
        lines = _lines(job, summary) or [f"{job} has loaded nothing and owes nothing in {chosen.name}."]
    for line in lines:
        click.echo(inert(chosen.redactor(line)))


def _act(job: "Job", environment: "Environment", store: "Store", action: str, *arguments: str) -> str:
    from querylane_tui.core.run import corrections
    from querylane_tui.store.renaming import rename_job, rename_node

    if action not in _ACTIONS:
        raise BadRequest(unknown("action", action, _ACTIONS))
    usage, counts = _ACTIONS[action]
    if len(arguments) not in counts:
        raise BadRequest(f"Write it as: querylane-tui state {job.name} {action} {usage}")
    if action == "move":
        old, new = arguments
        job.node(new)
        if old in job.nodes or not rename_node(store, job.name, old, new):
            raise BadRequest(f"{old} is still in the job." if old in job.nodes else f"Nothing is stored for {old}.")
        return f"{new} goes on from where {old} was, in every environment."
    if action == "move-job":
        [old] = arguments
        is_present = old in environment.project.job_names()
        if is_present or not rename_job(store, old, job.name):
            raise BadRequest(f"{old} is still a job." if is_present else f"Nothing is stored for a job {old}.")
        return f"{job.name} goes on from where {old} was, in every environment."
    with corrections.opened_books(job, environment, store) as bookkeeper:
        if action == "set":
            return corrections.set_progress(bookkeeper, *arguments)
        if action == "skip":
            return corrections.skip(bookkeeper, *arguments)
        if action == "forget":
            return corrections.forget(bookkeeper, *arguments)
        return corrections.forget_quarantined(bookkeeper, next(iter(arguments), None))


def _lines(job: str, summary: "Summary") -> list[str]:
    sections = {
        "Watermarks": [
            f"{each.node}.{each.parameter} = {each.value}"
            + (f", and the next run looks back to {each.reads_from}" if each.reads_from else "")
            for each in summary.watermarks
        ],
        "Loaded files": [
            f"{each.node}.{each.parameter}: {counted(len(each.files), 'file')}, the last {each.files[-1]}"
            for each in summary.loaded_files
        ],
        "Owed": [
            f"{each.export}: {counted(each.rows, 'row')} of {each.node}, {each.kind} in run {each.run} for {each.date}"
            for each in summary.owed
        ],
        "Unfinished writes": [
            f"{each.export}: {counted(each.rows, 'row')} for {each.date}"
            + ("" if each.requests_accepted is None else f", {counted(each.requests_accepted, 'request')} accepted")
            for each in summary.unfinished
        ],
        "Quarantined": [
            f"{each.node}: {counted(each.rows, 'row')}. querylane-tui show {job} {each.show} --run {each.run}"
            for each in summary.quarantined
        ],
    }
    return [line for title, items in sections.items() if items for line in (title, *(f"  {item}" for item in items))]
