"""Which jobs a command names."""

import re
from collections.abc import Iterable, Sequence

from querylane_tui.core.problems import InvalidProject
from querylane_tui.core.project.job import Job
from querylane_tui.core.project.loader import JobLoader
from querylane_tui.core.project.project import Project
from querylane_tui.core.project.toml_file import read_text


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
            others = [loader.load(name) for name in project.job_names()]
            chosen += _jobs_below(project, job, others)
    return in_order_of_need(chosen)


def _jobs_below(project: Project, job: Job, others: Sequence[Job]) -> list[Job]:
    below = {job.name: job}
    pending = [job.name]
    while pending:
        name = pending.pop()
        for other in others:
            if other.name not in below and (name in other.upstream or _is_broken_and_names(project, other, name)):
                below[other.name] = other
                pending.append(other.name)
    return [other for other in others if other.name in below]


def _is_broken_and_names(project: Project, job: Job, other: str) -> bool:
    """Settings with a mistake don't show what a job needs, and leaving it out would hide the mistake."""
    if not job.all_problems:
        return False
    try:
        text = read_text(project.root, job.file.name)
    except InvalidProject:
        return (project.root / job.file.name).exists()
    return bool(re.search(rf"[\"']{re.escape(other)}[/\"']", text))


def in_order_of_need(jobs: Iterable[Job]) -> list[Job]:
    """Keeps the given order, except that a job comes after those of them that it needs."""
    chosen = {job.name: job for job in jobs}
    ordered = {each.name: each for job in chosen.values() for each in (*job.needs(), job) if each.name in chosen}
    return list(ordered.values())
