"""Keeps an export from writing where another environment does."""

from querylane_tui.core.books.sinks import Sink, destinations_of
from querylane_tui.core.problems import InvalidProject
from querylane_tui.core.project.job import Job
from querylane_tui.core.project.models import DEFAULT_ENVIRONMENT
from querylane_tui.core.project.project import Environment
from querylane_tui.store.state import Store

ADVICE = (
    "Give each environment its own destination, with {{ environment }} or a connection,"
    " or set `shared = true` on the export."
)


def environment_conflict(sink: Sink, job: Job, environment: Environment, store: Store) -> str | None:
    """Says why the sink may not write in this environment, if it may not.

    Any other environment may take over from dev.
    """
    if sink.is_shared:
        return None
    project = environment.project
    others = [name for name in project.overrides if name not in (environment.name, DEFAULT_ENVIRONMENT)]
    if not others:
        return None

    def writes_there(name: str) -> bool:
        try:
            theirs = project.environment(name)
        except InvalidProject:
            return False
        return sink.destination in destinations_of(job.nodes[sink.export], theirs, store.digest_key)

    writers = store.progress(environment.name, job.name).writers_of(sink.destination)
    for name in others:
        # Before the books were kept, history recorded that an export wrote, and not where.
        wrote_unrecorded = (
            environment.name == DEFAULT_ENVIRONMENT
            and store.progress(name, job.name).books().is_upgraded
            and store.history.published(name, job.name, sink.export)
        )
        if name in writers or (wrote_unrecorded and writes_there(name)):
            return f"The environment {name} has written there, so {environment.name} doesn't. {ADVICE}"
    scheduled = job.schedule and (job.schedule.environment or project.settings.default_environment)
    if environment.name == DEFAULT_ENVIRONMENT and scheduled and scheduled in others and writes_there(scheduled):
        return f"The job's schedule writes there in {scheduled}, so {environment.name} doesn't. {ADVICE}"
    return None
