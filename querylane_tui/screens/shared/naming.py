"""The names of new jobs, nodes and templates."""

import re
from collections.abc import Collection

from querylane_tui.core.editing.edits import new_name_complaint
from querylane_tui.core.project.job import Job
from querylane_tui.core.project.layout import job_file
from querylane_tui.core.project.toml_file import TomlFile
from querylane_tui.screens.shared.dialogs import Prompt
from querylane_tui.screens.shared.shell import Shell


async def ask_name(shell: Shell, what: str, suggested: str, taken: Collection[str]) -> str | None:
    """`what` is `job`, `node` or `template`."""

    def examine(name: str) -> str | None:
        return new_name_complaint(f"A {what}", name.strip(), list(taken))

    name = await shell.ask(Prompt(f"Name of the {what}", suggested, examine))
    return name and name.strip()


def first_job() -> Job:
    """Returns the job that the first node of an empty project will make."""
    return Job("main", TomlFile(job_file("main")))


def free_name(wish: str, taken: Collection[str]) -> str:
    """Makes a valid name from a wish, numbered if it is taken."""
    stem = re.sub(r"\W+", "_", wish).strip("_").lower()[:40] or "node"
    lowered = {name.lower() for name in taken}
    name = stem
    number = 1
    while name in lowered:
        number += 1
        name = f"{stem}_{number}"
    return name
