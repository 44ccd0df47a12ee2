"""Finds what an environment has published, and keeps it from retention for as long as it is read."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import date
from zoneinfo import ZoneInfo

from querylane_tui.core.engines.base import StoredTable
from querylane_tui.core.problems import BadRequest
from querylane_tui.store.pins import pin, unpin
from querylane_tui.store.records import Execution
from querylane_tui.store.state import Store

Published = dict[str, Execution]
"""By `job/node`."""


@contextmanager
def borrowed(store: Store, environment: str, jobs: Iterable[str], reader: str) -> Iterator[Published]:
    """Yields what these jobs have published. Raises BadRequest if the environment has never run."""
    jobs = list(jobs)
    if not store.history.runs(None, environment, limit=1):
        raise BadRequest(
            f"Nothing has run in {environment} on this machine. Run a job there first, or name another environment."
        )
    published = _published(store, environment, jobs)
    # A run there may have replaced a result since it was found.
    while not pin(store.database, environment, reader, published):
        published = _published(store, environment, jobs)
    try:
        yield published
    finally:
        unpin(store.database, environment, reader)


def _published(store: Store, environment: str, jobs: Iterable[str]) -> Published:
    return {
        f"{job}/{node}": publication.published
        for job in jobs
        for node, publication in store.history.publications(environment, job).items()
        if publication.published
    }


def of_the_job(published: Mapping[str, Execution], job: str) -> dict[str, Execution]:
    return {name.partition("/")[2]: each for name, each in published.items() if name.startswith(f"{job}/")}


def files_of(published: Mapping[str, Execution]) -> set[str]:
    tables = (
        StoredTable.of(each, output) for each in published.values() if each.result for output in each.report.outputs
    )
    return {result for table in tables for result in table.results}


def day_of(published: Mapping[str, Execution]) -> date | None:
    """Returns the latest run date that a job's published rows were made for, if they depend on one."""
    return max((each.basis.run_date for each in published.values() if each.basis.run_date), default=None)


def machine_zone_of(published: Mapping[str, Execution]) -> str | None:
    """Returns the zone of the machine that has last run a job, unless its schedule named one or it is nameless."""
    latest = max(published.values(), key=lambda each: each.run, default=None)
    if latest is None or latest.basis.zone:
        return None
    with suppress(LookupError, ValueError, OSError):
        return ZoneInfo(latest.basis.zone_in_effect).key
    return None
