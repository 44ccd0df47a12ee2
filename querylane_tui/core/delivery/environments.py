"""Keeps an export from writing where another environment does."""

from querylane_tui.core.connectors.journal import TableFacts
from querylane_tui.core.delivery.model import Writer
from querylane_tui.core.delivery.writers import destinations_of
from querylane_tui.core.problems import InvalidProject, NodeError
from querylane_tui.core.project.job import Job
from querylane_tui.core.project.models import DEFAULT_ENVIRONMENT
from querylane_tui.core.project.project import Environment
from querylane_tui.store.state import Store

ADVICE = (
    "Give each environment its own destination, with {{ environment }} or a connection,"
    " or set `shared = true` on the export."
)


def environment_conflict(writer: Writer, job: Job, environment: Environment, store: Store) -> str | None:
    """Says why the writer may not write in this environment, if it may not.

    Any other environment may take over from dev.
    """
    if writer.is_shared:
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
        return writer.address in destinations_of(job.nodes[writer.node], theirs, store.digest_key)

    writers = store.progress(environment.name, job.name).writers_of(writer.address)
    for name in others:
        # In format 1, history recorded that an export wrote, and not where.
        wrote_unrecorded = (
            environment.name == DEFAULT_ENVIRONMENT
            and store.progress(name, job.name).deliveries().whole_job.is_upgraded
            and store.history.published(name, job.name, writer.node)
        )
        if name in writers or (wrote_unrecorded and writes_there(name)):
            return f"The environment {name} has written there, so {environment.name} doesn't. {ADVICE}"
    scheduled = job.schedule and (job.schedule.environment or project.settings.default_environment)
    if environment.name == DEFAULT_ENVIRONMENT and scheduled and scheduled in others and writes_there(scheduled):
        return f"The job's schedule writes there in {scheduled}, so {environment.name} doesn't. {ADVICE}"
    return None


def refuse_other_environments(writer: Writer, table: TableFacts, environment: Environment) -> None:
    """Refuses a table that another environment has written. The ledger also knows of those on other machines."""
    if writer.is_shared:
        return
    for entry in table.entries or ():
        is_another = entry.environment not in (environment.name, DEFAULT_ENVIRONMENT)
        if is_another and (entry.project, entry.target) == (environment.project.name, writer.table):
            raise NodeError(
                f"The environment {entry.environment} has written {table.name}, so {environment.name} doesn't. {ADVICE}"
            )
