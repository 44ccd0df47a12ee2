"""Unpacks compressed files and zips. Nothing is written under a name that an archive gives."""

import bz2
import gzip
import lzma
import re
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from querylane_tui.core.connectors.filesystems.globs import in_either_case
from querylane_tui.core.connectors.formats.registry import PACKED_SUFFIXES, format_to_read
from querylane_tui.core.connectors.formats.text import LONGEST_ROW, too_long
from querylane_tui.core.problems import NodeError
from querylane_tui.core.wording import first_few

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ALWAYS_UNPACKED_BYTES = 2**30
GREATEST_RATIO = 300
"""Real data shrinks far less. Past both limits, a file is made to fill the disk."""
_CHUNK = 2**20
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zst": zstd.open}
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile, NotImplementedError)
_ABOUT_THE_DATA = re.compile(r"(?i)(read.?me|licen[cs]e|copying|citation)([-_ ][^.]*)?(\.txt|\.md)?$")
_ARCHIVES = (*PACKED_SUFFIXES, ".tar", ".tgz", ".7z", ".rar")


def is_packed(name: str) -> bool:
    return name.lower().endswith(PACKED_SUFFIXES)


def pieces_of(name: str, file: IO[bytes], member: str | None) -> Iterator[tuple[str, Iterator[bytes]]]:
    """Yields the name and the content of each file that is packed in this one. Raises NodeError, also while reading."""
    size = file.seek(0, 2)
    file.seek(0)
    room = [max(ALWAYS_UNPACKED_BYTES, GREATEST_RATIO * size)]

    def chunks(open: Callable[[], IO[bytes]]) -> Iterator[bytes]:
        with _explaining(name), open() as content:
            while chunk := content.read(_CHUNK):
                room[0] -= len(chunk)
                if room[0] < 0:
                    raise _too_large(name)
                yield chunk

    suffix = PurePosixPath(name.lower()).suffix
    if suffix in _OPENERS:
        yield name, chunks(lambda: _OPENERS[suffix](file))
        return
    with ExitStack() as stack:
        with _explaining(name):
            archive = stack.enter_context(zipfile.ZipFile(file))
        chosen = _chosen_members(name, archive, member)
        if sum(each.file_size for each in chosen) > room[0]:
            raise _too_large(name)
        for each in chosen:
            yield f"{name}/{each.filename}", chunks(partial(archive.open, each))


def save(
    name: str, chunks: Iterator[bytes], copy: Path, check_cancelled: Callable[[], None], *, has_lines: bool
) -> None:
    """A file whose rows are lines is refused as soon as one is too long, before it can fill the disk."""
    in_this_line = 0
    with copy.open("wb") as target:
        for chunk in chunks:
            check_cancelled()
            target.write(chunk)
            in_this_line = 0 if b"\n" in chunk or b"\r" in chunk else in_this_line + len(chunk)
            if has_lines and in_this_line > LONGEST_ROW:
                raise too_long(name)


def _chosen_members(name: str, archive: zipfile.ZipFile, member: str | None) -> list[zipfile.ZipInfo]:
    files = {}
    for each in archive.infolist():
        parts = each.filename.replace("\\", "/").split("/")
        if ".." in parts:
            raise NodeError(f"{name} has a file whose name leads out of it: {each.filename[:100]}.")
        is_a_by_product = parts[0] == "__MACOSX" or parts[-1].startswith((".", "~$")) or not parts[-1]
        if not is_a_by_product:
            files[each] = "/".join(parts)
    names = sorted(files.values())
    if member:
        glob = in_either_case(member)
        chosen = [each for each in names if fnmatchcase(each, glob) or fnmatchcase(each.rpartition("/")[2], glob)]
    else:
        data = [each for each in names if _may_be_data(each)] or names
        chosen = [each for each in data if not _ABOUT_THE_DATA.match(each.rpartition("/")[2])] or data
    if not chosen:
        raise NodeError(
            f"{name} has no file{f' that matches {member}' if member else ''}. It has: {first_few(names) or 'nothing'}."
        )
    if len(chosen) > 1 and not member:
        raise NodeError(f"{name} has several files: {first_few(chosen)}. Set `member` to one, or to a glob.")
    nested = [each for each in chosen if each.lower().endswith(_ARCHIVES)]
    if nested:
        raise NodeError(f"{name} has another archive inside it, {nested[0]}, which isn't unpacked.")
    wanted = set(chosen)
    members = sorted((each for each in files if files[each] in wanted), key=lambda each: files[each])
    if any(each.flag_bits & 1 for each in members):
        raise NodeError(f"{name} has a password.")
    return members


def _may_be_data(name: str) -> bool:
    """Hive's part files have no suffix. Markers such as `_SUCCESS` have none either."""
    path = PurePosixPath(name)
    is_bare = not path.suffix and not path.name.startswith("_")
    return is_bare or bool(format_to_read(name)) or name.lower().endswith(_ARCHIVES)


def _too_large(name: str) -> NodeError:
    return NodeError(
        f"{name} unpacks to more than {ALWAYS_UNPACKED_BYTES >> 30} GB and {GREATEST_RATIO} times its size. If that is right, unpack it first."
    )


@contextmanager
def _explaining(name: str) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, OSError) as error:
        # gzip and bzip2 report damage as an OSError without a number.
        if isinstance(error, OSError) and error.errno:
            raise
        suffix = PurePosixPath(name.lower()).suffix
        kind = {".gz": "gzip", ".bz2": "bzip2", ".zst": "zstd"}.get(suffix, suffix[1:])
        raise NodeError(f"{name} is cut short or isn't {kind}: {error}") from None
