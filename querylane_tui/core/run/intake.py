"""Which of a source's files this run reads."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from querylane_tui.core.connectors.resources import SourceFiles, stamp_of
from querylane_tui.core.problems import NodeError
from querylane_tui.store.progress import LoadedFile


class NothingToRead(Exception):
    """The node and what is below it are skipped, and the run can still succeed."""


def choose_files(source: SourceFiles, loaded: Sequence[tuple[str, str, str]]) -> list[LoadedFile]:
    """Narrows `source.chosen`, and returns what to remember of it. Raises NothingToRead or NodeError."""
    settings, found = source.settings, source.listing
    if not found:
        if source.may_be_missing:
            raise NothingToRead(f"No file matches {settings.path}.")
        raise NodeError(str(source.place().problem(source.missing())))
    names, remembered = list(found), []
    if settings.only == "newest":
        names = [max(names, key=lambda name: (found[name].st_mtime_ns, name))]
    elif settings.only == "new":
        stamps, contents = {(name, stamp) for name, _, stamp in loaded}, {(name, digest) for name, digest, _ in loaded}
        touched = [(name, stamp) for name, status in found.items() if (name, stamp := stamp_of(status)) not in stamps]
        remembered = [LoadedFile(name, _digest(source.base / name), stamp) for name, stamp in touched]
        names = [each.name for each in remembered if (each.name, each.digest) not in contents]
        if not names:
            raise NothingToRead(f"Every file that matches {settings.path} has been loaded.")
    source.chosen.update({source.base / name: stamp_of(found[name]) for name in names})
    return remembered


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "blake2b").hexdigest()[:32]
