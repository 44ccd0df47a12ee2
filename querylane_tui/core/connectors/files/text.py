"""A text file as plain UTF-8, which is all that DuckDB reads."""

import gzip
import io
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, AnyStr

from querylane_tui.core.problems import NodeError

_CHUNK = 64 * 1024
_ENCODINGS = {"utf_8": "UTF-8", "utf_16": "UTF-16", "cp1252": "Windows-1252"}


@dataclass(frozen=True)
class TextFile:
    name: str
    """What the user calls it."""
    path: Path
    encoding: str = "UTF-8"
    """What it was before."""

    def open(self) -> IO[str]:
        """Bad bytes pass as lone surrogates, so that whoever meets them can give their line."""
        return self.path.open(encoding="utf-8-sig", errors="surrogateescape", newline="")


def pour(source: IO[AnyStr], target: IO[AnyStr], check_cancelled: Callable[[], None]) -> None:
    while chunk := source.read(16 * _CHUNK):
        check_cancelled()
        target.write(chunk)


def as_utf8(name: str, path: Path, encoding: str | None, copy: Path, check_cancelled: Callable[[], None]) -> TextFile:
    """The file itself if it is plain UTF-8, else a copy that is."""
    zipped = name.lower().endswith(".gz")
    try:
        with gzip.open(path) if zipped else path.open("rb") as file:
            encoding = encoding or _encoding_of(file, check_cancelled)
            if encoding == "utf_8" and not zipped:
                return TextFile(name, path)
            file.seek(0)
            with copy.open("w", encoding="utf-8", newline="") as target:
                pour(io.TextIOWrapper(file, encoding, newline=""), target, check_cancelled)
    except UnicodeError:
        raise NodeError(
            f"{name} isn't {_ENCODINGS.get(encoding or '', encoding)} text throughout. Set `encoding`."
        ) from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise NodeError(f"{name} is cut short or isn't gzip: {error}") from None
    return TextFile(name, copy, _ENCODINGS.get(encoding, encoding))


def _encoding_of(file: io.BufferedIOBase, check_cancelled: Callable[[], None]) -> str:
    while (sample := file.read(_CHUNK)) and sample.isascii():
        check_cancelled()
    if not sample:
        return "utf_8"
    while sample[-1] > 127 and len(sample) < 2 * _CHUNK and (more := file.read(2)):
        sample += more  # to the end of a character
    from charset_normalizer import from_bytes

    # Its ranking misjudges tiny files, so of the encodings that fit, ours decides.
    fitting = from_bytes(sample, cp_isolation=list(_ENCODINGS), threshold=100, preemptive_behaviour=False)
    return min((match.encoding for match in fitting), key=list(_ENCODINGS).index, default="utf_8")
