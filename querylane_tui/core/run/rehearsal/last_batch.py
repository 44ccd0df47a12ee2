"""Lets an edited incremental source read again what its last batch had."""

from collections.abc import Sequence
from pathlib import Path

from querylane_tui.core.connectors.resources import SourceFiles
from querylane_tui.core.delivery.log import last_batch_of
from querylane_tui.core.delivery.positions import is_beyond
from querylane_tui.core.engines.base import Staging
from querylane_tui.core.problems import NodeError
from querylane_tui.core.project.job import Node, Source
from querylane_tui.core.run.incremental.loaded_copies import in_these_forms
from querylane_tui.core.run.planning.preparation import Task
from querylane_tui.core.wording import first_few
from querylane_tui.store.deliveries import Batch, Deliveries, FileId, Reach, Watermark
from querylane_tui.store.progress import Progress
from querylane_tui.store.state import Store


def starts_of(source: str, facts: Deliveries) -> dict[str, Watermark]:
    """Returns where each watermark's last batch or its lookback begins, whichever is earlier."""
    last = last_batch_of(facts, source)
    starts = {}
    for stream, reach in last.start.items() if last else ():
        param = stream.partition(".")[2]
        window = facts.sources[source].windows.get(param)
        if reach and window and window.since and is_beyond(reach, Reach(window.since)):
            starts[param] = window.since
        elif reach:
            starts[param] = reach.watermark
    return starts


def last_files(progress: Progress, source: Node) -> list[FileId]:
    """Returns those that a source's published result has, which may have been several batches."""
    last = last_batch_of(progress.deliveries(), source.name)
    if last is None:
        return []
    loaded = (file for param in source.tracked for file in progress.files(source.name, param, last.run - 1))
    files = [file for file in loaded if file.role != "copy"] or last.files
    return list({file.name: file for file in files}.values())


def choose_files(task: Task, files: Sequence[FileId], results: Path, staging: Staging) -> None:
    """Makes the task read these files, from their copies among the job's `results` if need be. Raises NodeError."""
    for source in task.arguments.resources.values():
        if not (isinstance(source, SourceFiles) and source.settings.only == "new"):
            continue
        found, lost = in_these_forms(source, files, results, staging)
        source.copies.update(found.copies)
        source.chosen.update(found.chosen | {name: source.listing[name] for name, *_ in lost if name in source.listing})
        if not source.chosen:
            names = first_few([file.name for file in files])
            raise NodeError(
                f"It can't be tried, since the files of its last run are gone: {names}. `run --debug` tries it on new ones."
            )


def is_the_last_change(batch: Batch, node: str, param: str, table: Source, store: Store, environment: str) -> bool:
    """Whether a batch of another job's new rows is just what that table's last run gave it, as a trial's rows are."""
    job, _, name = table.node.partition("/")
    kept = store.progress(environment, job).deliveries().tables.get(name)
    version = kept.version(kept.current) if kept else None
    published = store.history.published(environment, job, name)
    start, end = batch.start.get(f"{node}.{param}"), batch.end.get(f"{node}.{param}")
    if not (version and end and published and published.run == version.run):
        return False
    return (int(start.watermark.text) if start else 0, int(end.watermark.text)) == (version.parent, version.run)
