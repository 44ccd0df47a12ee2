"""Keeps copies of the latest loaded files, so that a correction can be compared with what it corrects."""

import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from querylane_tui.core.connectors.filesystems.base import FileStatus
from querylane_tui.core.connectors.formats.registry import PACKED_SUFFIXES
from querylane_tui.core.connectors.resources import SourceFiles, plain_path
from querylane_tui.core.engines.base import Staging
from querylane_tui.core.run.incremental.new_files import FoundFile, digests_of
from querylane_tui.store.deliveries import LOADED_SUFFIX, FileId

MOST_BYTES = 256 * 2**20
MOST_FILES = 1000
LARGEST_FILE = 32 * 2**20


def keep_copies(
    source: SourceFiles, files: Iterable[FoundFile | FileId], folder: Path, kept: Mapping[str, int]
) -> dict[str, int]:
    """Copies files into the job's results folder. Returns the sizes of the copies that are to stay, the oldest first."""
    small = {file.digest: file for file in files if source.listing[file.name].size <= LARGEST_FILE}
    sizes = {digest: size for digest, size in kept.items() if digest not in small}
    sizes |= {digest: source.listing[file.name].size for digest, file in small.items()}
    staying: dict[str, int] = {}
    room = MOST_BYTES
    for digest, size in reversed(list(sizes.items())[-MOST_FILES:]):
        room -= size
        if room < 0:
            break
        staying[digest] = size
    for digest in staying.keys() & small.keys():
        name = small[digest].name
        path = source.copies.get(name) or source.filesystem.local_path(name)
        copy = folder / (digest + LOADED_SUFFIX)
        try:
            if path and not copy.exists():
                shutil.copyfile(path, copy)
        except OSError:  # without the copy, a correction is only asked about with less to go by
            copy.unlink(missing_ok=True)
            del staying[digest]
    return dict(reversed(staying.items()))


def only(source: SourceFiles, names: Iterable[str]) -> SourceFiles:
    """Returns the source with just these of today's files chosen."""
    return source.with_chosen({name: source.listing[name] for name in names})


def in_these_forms(
    source: SourceFiles, files: Iterable[FileId], folder: Path | None, staging: Staging
) -> tuple[SourceFiles, list[FileId]]:
    """Returns the source with these forms chosen, and those that are lost. `folder` has the copies, if they may serve."""
    found = replace(source, chosen={}, copies={})
    lost = []
    for file in files:
        staging.check_cancelled()
        has_a_copy = folder is not None and _choose_the_copy(found, file, folder, staging)
        if not (has_a_copy or _choose_the_original(found, source, file, staging)):
            found.copies.pop(file.name, None)
            lost.append(file)
    return found, lost


def packed_like(name: str, source: SourceFiles, todays_name: str, staging: Staging) -> Path | None:
    """Returns the one chosen file in a form that can be read under its old name, if there is one.

    A file that has been compressed since is unpacked.
    """
    path = source.copies.get(todays_name) or source.local_paths[0]
    then, now = (next(filter(each.lower().endswith, PACKED_SUFFIXES), None) for each in (name, todays_name))
    if then == now:
        return path
    if then:
        return None
    from querylane_tui.core.connectors.formats.archives import pieces_of, save

    copy = staging.new_folder() / Path(name).name
    copy.parent.mkdir(parents=True)
    with path.open("rb") as file:
        for piece, chunks in pieces_of(todays_name, file, source.settings.member):
            if copy.exists():
                return None
            save(piece, chunks, copy, staging.check_cancelled, has_lines=False)
    return copy


def _choose_the_copy(found: SourceFiles, file: FileId, folder: Path, staging: Staging) -> bool:
    copy = folder / (file.digest + LOADED_SUFFIX)
    if not copy.exists():
        return False
    # A reader goes by the end of the path.
    path = staging.new_folder() / plain_path(file.name)
    path.parent.mkdir(parents=True)
    found.copies[file.name] = Path(shutil.copyfile(copy, path))
    if file.digest not in digests_of(found, file.name):
        del found.copies[file.name]
        return False
    found.chosen[file.name] = FileStatus(path.stat().st_size, 0, "")
    return True


def _choose_the_original(found: SourceFiles, source: SourceFiles, file: FileId, staging: Staging) -> bool:
    if file.name not in source.listing:
        return False
    if source.filesystem.is_remote:
        found.copies.update(source.download([file.name], staging.new_folder(), staging.check_cancelled))
    with suppress(FileNotFoundError):
        # A server's file that was marked as loaded by hand has no digest.
        if file.digest in ("", *digests_of(found, file.name)):
            found.chosen[file.name] = source.listing[file.name]
    return file.name in found.chosen
