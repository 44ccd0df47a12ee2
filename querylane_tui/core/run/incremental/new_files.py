"""Sorts a source's files by their content: those that were loaded, and those that are new, changed or copies."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import date, timedelta
from io import BufferedIOBase
from itertools import chain
from typing import BinaryIO, NamedTuple, cast

from msgspec import Struct

from querylane_tui.core.connectors.filesystems.base import digest_of, digest_of_chunks
from querylane_tui.core.connectors.formats.registry import PACKED_SUFFIXES
from querylane_tui.core.connectors.resources import SourceFiles
from querylane_tui.core.delivery.copies import is_named_after
from querylane_tui.core.engines.base import Staging
from querylane_tui.core.problems import NodeError, TransientError
from querylane_tui.store.deliveries import FileId, LoadedFile

_MARK_OF_A_COPY = re.compile(r"(?i)(?: ?\(\d\d?\)| (?:- )?copy)+(?=\.[^/]*$)")
_DATE = re.compile(r"(?<!\d)((?:19|20)\d\d)([-_/.]?)(0[1-9]|1[0-2])\2(0[1-9]|[12]\d|3[01])")

_YEAR_LAST = re.compile(r"(?<!\d)(\d\d)([-_.])(\d\d)\2(20\d\d)(?!\d)")


class NothingToRead(Exception):
    """A source has nothing new. It and the nodes below it are skipped, and the run can still succeed."""


class FoundFile(NamedTuple):
    name: str
    digest: str
    stamp: str
    earlier: FileId | None = None
    """The form that its name had, or the file that it is a copy of."""


class SortedFiles(Struct):
    new: list[FoundFile] = []
    changed: list[FoundFile] = []
    """These have other content under a loaded name."""
    copies: list[FoundFile] = []
    """These deliver a loaded file's content a second time."""
    needless: list[FoundFile] = []
    """These are loaded files under another name, and copies of others among the new ones."""
    likely_copies: list[FoundFile] = []
    """These new ones are named as copies of loaded files, and may have their rows in other bytes."""
    overlapping: list[str] = []
    """These new ones began as copies, and still have rows of their originals."""
    touched: list[LoadedFile] = []
    """These have a new stamp, and the content that they had."""
    growing: list[str] = []
    """These are still being uploaded."""


def require_files(source: SourceFiles) -> None:
    """Raises NothingToRead or NodeError if no file matches."""
    if source.listing:
        return
    if source.may_be_missing:
        raise NothingToRead(f"No file matches {source.settings.path} in {source.filesystem.root}.")
    raise TransientError(str(source.place().problem(source.missing())))


def choose_all(source: SourceFiles) -> None:
    """Sets the files that are read where nothing counts as loaded. Raises NothingToRead or NodeError."""
    require_files(source)
    found = source.listing
    names = list(found)
    if source.settings.only == "newest":
        names = [max(names, key=lambda name: (found[name].modified_ns, name))]
    source.chosen.update({name: found[name] for name in names})


def require_finished_uploads(source: SourceFiles, check_cancelled: Callable[[], None]) -> None:
    """For the chosen files of a source that keeps no progress. Raises NothingToRead, NodeError or Cancelled."""
    for name in source.still_growing(list(source.chosen), check_cancelled):
        if source.settings.only:
            raise NothingToRead(f"{name} is still being uploaded, and is left for the next run.")
        raise TransientError(f"{name} is still being uploaded. Run again when it is complete.")


class FileSorter(Struct):
    source: SourceFiles
    stamps: dict[str, str]
    """The stamp of each loaded name."""
    files_like: Callable[[str, Sequence[str]], list[tuple[FileId, str]]]
    names_matter: bool
    """Whether the same content gives other rows under another name."""
    day: str | None
    """The run date, if the rows depend on it."""

    def sort(self, staging: Staging) -> SortedFiles:
        """Raises NothingToRead, NodeError or OSError."""
        source = self.source
        # On S3, a folder is gone with its last file.
        if self.stamps and not (source.listing or source.filesystem.has_empty_folders):
            raise NothingToRead(f"No file matches {source.settings.path} in {source.filesystem.root}.")
        require_files(source)
        # A file with a known stamp needn't be read.
        unknown = [name for name, status in source.listing.items() if self.stamps.get(name) != status.stamp]
        if source.filesystem.has_content_versions:
            versions = {name: self.stamps.get(name, "").split(" ", 2)[-1] for name in unknown}
            unknown = [name for name in unknown if versions[name] != source.listing[name].version]
        growing = source.still_growing(unknown, staging.check_cancelled)
        # A writer may make a file long before it fills it.
        unknown = [name for name in unknown if name not in growing and source.listing[name].size]
        if source.filesystem.is_remote:
            source.copies.update(source.download(unknown, staging.new_folder(), staging.check_cancelled))
        files = SortedFiles(growing=growing)
        firsts: dict[tuple[str, object], FileId] = {}
        # Of `mon.csv` and `mon (1).csv`, the shorter name is the original.
        for name in sorted(unknown, key=len):
            staging.check_cancelled()
            self._sort_one(name, files, firsts)
        for each in (files.new, files.changed, files.copies, files.needless):
            each.sort()
        return files

    def _sort_one(self, name: str, files: SortedFiles, firsts: dict[tuple[str, object], FileId]) -> None:
        digests = digests_of(self.source, name)
        found = FoundFile(name, digests[0], self.source.listing[name].stamp)
        like = self.files_like(name, digests) if self.stamps else []
        own = [file for file, _ in like if file.name == name]
        if own and own[-1].digest in digests:
            files.touched.append(LoadedFile(FileId(name, own[-1].digest), found.stamp))
            return
        twins = [(file, stamp) for file, stamp in like if file.name != name and _folders(file.name) == _folders(name)]
        renamed = [file for file, stamp in twins if self._was_renamed(file.name, stamp, found)]
        plain = _without_a_copys_mark(name)
        copied = [
            file for file, _ in twins if (not self.names_matter or file.name == plain) and self.day in (None, file.day)
        ]
        has_gone_back = any(file.digest in digests for file in own)
        is_a_delivery_of_its_own = has_gone_back or (bool(own) and self.source.settings.reused_names)
        first = firsts.setdefault((found.digest, plain if self.names_matter else _folders(name)), FileId(*found[:2]))
        if renamed and not is_a_delivery_of_its_own:
            files.needless.append(found._replace(earlier=renamed[0]))
        elif first.name != name:
            files.needless.append(found._replace(earlier=first))
        elif copied and not is_a_delivery_of_its_own:
            original = copied[0]
            # A second file for the same day tells a destination nothing that it hasn't had.
            day = dates_in([name])
            is_stray = day and day == dates_in([original.name]) and is_named_after(name, original.name)
            (files.needless if is_stray else files.copies).append(found._replace(earlier=original))
        elif own and not self.source.settings.reused_names:
            files.changed.append(found._replace(earlier=own[-1]))
        else:
            files.new.append(found)
            unmarked = _MARK_OF_A_COPY.sub("", name)
            if unmarked != name and unmarked in self.stamps and not self.source.settings.reused_names:
                files.likely_copies.append(found._replace(earlier=self.files_like(unmarked, ())[-1][0]))

    def _was_renamed(self, old: str, old_stamp: str, found: FoundFile) -> bool:
        """A rename keeps the modification time, except on S3, where only the name can tell it from a second delivery."""
        if old in self.source.listing:
            return False
        if old_stamp.split()[1:2] == found.stamp.split()[1:2]:
            return True
        return self.source.filesystem.has_content_versions and is_named_after(found.name, old)


def digests_of(source: SourceFiles, name: str) -> list[str]:
    """Returns the digest of a file's content, and then that of its bytes if it is compressed."""
    with _opened(source, name) as file:
        digests = [digest_of(file)]
    if name.lower().endswith(PACKED_SUFFIXES):
        # The reader says what is wrong with a file that can't be unpacked.
        with suppress(NodeError):
            digests.insert(0, _digest_of_the_content(source, name))
    return digests


def _digest_of_the_content(source: SourceFiles, name: str) -> str:
    from querylane_tui.core.connectors.formats.archives import pieces_of

    with _opened(source, name) as file:
        pieces = pieces_of(name, cast(BinaryIO, file), source.settings.member)
        return digest_of_chunks(chunk for _, chunks in pieces for chunk in chunks)


def digests_of_members(source: SourceFiles, name: str) -> list[str]:
    """For a zip of which several files may be read, returns a digest of each that has more than a header."""
    from querylane_tui.core.connectors.formats.archives import pieces_of

    digests = []
    with _opened(source, name) as file:
        for _, chunks in pieces_of(name, cast(BinaryIO, file), source.settings.member):
            first = next(chunks, b"")
            is_a_header = b"\n" not in first.strip() and not first.lstrip().startswith((b"{", b"[{"))
            if not is_a_header:
                digests.append(digest_of_chunks(chain([first], chunks))[:16])
    return digests


def _opened(source: SourceFiles, name: str) -> BufferedIOBase:
    if name in source.copies:
        return source.copies[name].open("rb")
    return source.filesystem.open(name)


def _without_a_copys_mark(name: str) -> str:
    """An equal file for the same day, named as a browser or a file manager names copies, is no delivery of its own."""
    return _MARK_OF_A_COPY.sub("", name) if dates_in([name]) else name


def _folders(name: str) -> tuple[str, ...]:
    """Returns the folders, such as `day=1`, that give a file's rows a column."""
    return tuple(folder for folder in name.split("/")[:-1] if "=" in folder)


def _with_the_year_last(name: str) -> list[tuple[str, str, str, str]]:
    """As `_DATE` would find it. With dots the day is first. Otherwise the numbers must show which is the day."""
    for first, sign, second, year in _YEAR_LAST.findall(name)[-1:]:
        if sign == "." or int(first) > 12 or first == second:
            return [(year, sign, second, first)]
        if int(second) > 12:
            return [(year, sign, first, second)]
    return []


def dates_in(names: Iterable[str]) -> tuple[date, date] | None:
    """Returns the first and the last day that the names spell. One in the future is taken for some other number."""
    days = []
    for name in names:
        for year, _, month, day in _DATE.findall(name)[-1:] or _with_the_year_last(name):
            with suppress(ValueError):
                days.append(date(int(year), int(month), int(day)))
    tomorrow = date.today() + timedelta(days=1)
    days = [day for day in days if day <= tomorrow]
    return (min(days), max(days)) if days else None
