"""Asks about a project's published results as they are now, for `sql` and for Python."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial

from querylane_tui.core.problems import NodeError
from querylane_tui.core.project.loader import JobLoader
from querylane_tui.core.project.project import Environment
from querylane_tui.core.queries.answer import Answer
from querylane_tui.core.queries.catalog import Catalog
from querylane_tui.core.queries.console import ConsoleQuery, ConsoleQuestion
from querylane_tui.core.queries.interrupting import interruptibly
from querylane_tui.core.run.planning.staleness import ProjectStates
from querylane_tui.store.state import Store


def catalog_of(environment: Environment, store: Store) -> Catalog:
    loader = JobLoader(environment.project.root)
    jobs = map(loader.load, environment.project.job_names())
    states = ProjectStates(environment, store)
    return Catalog({job.name: (job, states.of(job)) for job in jobs})


@contextmanager
def answer_to(text: str, environment: Environment, store: Store, first_rows: int | None = None) -> Iterator[Answer]:
    """The answer's rows are readable inside the block. Raises NodeError."""
    query = ConsoleQuery.whole(text)
    for tries_left in (2, 1, 0):
        with closing(ConsoleQuestion(query, catalog_of(environment, store), environment, store)) as question:
            try:
                answer = interruptibly(partial(question.ask, first_rows), question.interrupt)
            except NodeError:
                # A run may have replaced a result between our finding it and opening it.
                if tries_left and _has_lost_a_result(question):
                    continue
                raise
            yield answer
            return


def _has_lost_a_result(question: ConsoleQuestion) -> bool:
    if question.reads is None:
        return False
    results = (result for table in question.reads.results.values() for result in table.stored.results)
    return not all((question.results.folder / result).exists() for result in results)
