"""Which jobs a command names."""

from collections.abc import Iterable, Sequence

from querylane_tui.core.project.job import Job
from querylane_tui.core.project.loader import JobLoader
from querylane_tui.core.project.project import Project


def selected_jobs(project: Project, loader: JobLoader, words: Sequence[str]) -> list[Job]:
    """Takes `job`, `+job` with those that it needs, and `job+` with those that need it. Raises BadRequest.

    Without words, it returns every job that has something to run or to mend.
    """
    if not words:
        jobs = map(loader.load, project.job_names())
        return in_order_of_need(job for job in jobs if job.nodes or job.problems)
    chosen = []
    for word in words:
        job = loader.load(project.require_job(word.strip("+")))
        chosen.append(job)
        if word.startswith("+"):
            chosen += job.needs()
        if word.endswith("+"):
            others = map(loader.load, project.job_names())
            chosen += (other for other in others if any(each is job for each in other.needs()))
    return in_order_of_need(chosen)


def in_order_of_need(jobs: Iterable[Job]) -> list[Job]:
    """Keeps the given order, except that a job comes after those of them that it needs."""
    chosen = {job.name: job for job in jobs}
    ordered = {each.name: each for job in chosen.values() for each in (*job.needs(), job) if each.name in chosen}
    return list(ordered.values())
