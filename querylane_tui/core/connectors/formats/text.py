"""A text file as plain UTF-8, which is all that DuckDB reads."""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, AnyStr

from querylane_tui.core.problems import NodeError

if TYPE_CHECKING:
    from _typeshed import SupportsRead

LONGEST_ROW = 32 * 2**20
_CHUNK = 2**20
_ENCODINGS = {"utf_8": "UTF-8", "utf_16": "UTF-16", "cp1252": "Windows-1252"}
_LATIN_OR_ASIAN = [
    "cp1252",
    "cp1250",
    "iso8859_2",
    "cp1254",
    "cp1257",
    "cp850",
    "mac_roman",
    "gb18030",
    "big5",
    "cp932",
    "cp949",
]
_OTHER_ALPHABETS = ["cp1251", "koi8_r", "cp1253", "cp1255", "cp1256", "cp874"]
"""The encodings whose words have no Latin letters in them. A Western word such as `ØSTERÅ` has some."""
_WORD = re.compile(rb"[@-~\x80-\xff]{2,}")
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{3}|[\x81\x8d\x8f\x90\x9d\x9f\xa5\xaf\xb1\xb3\xb6\xb9\xbc\xbe]")
"""Matches what Windows-1252 text rarely has: three accents in a row, a byte that means nothing, or a sign such as ³
inside a word.
"""
_PUNCTUATION = "€£©®°²µ«»‘’“”–—…•™´\xa0".encode("cp1252")


@dataclass(frozen=True)
class TextFile:
    name: str
    """What the user calls the file."""
    path: Path
    encoding: str = "UTF-8"
    """The encoding of the original file."""

    def open(self) -> IO[str]:
        """Opens the file. Bad bytes pass as lone surrogates, so that the reader can give their line."""
        return self.path.open(encoding="utf-8-sig", errors="surrogateescape", newline="")

    def lines(self, file: IO[str]) -> Iterator[str]:
        """Yields the lines of the open file, and never holds more of one than a row may have. Raises NodeError."""
        while line := file.readline(LONGEST_ROW + 1):
            if len(line) > LONGEST_ROW:
                raise too_long(self.name)
            yield line


def too_long(name: str) -> NodeError:
    return NodeError(f"{name} has a row of more than {LONGEST_ROW >> 20} MB.")


def copy_stream(source: "SupportsRead[AnyStr]", target: IO[AnyStr], check_cancelled: Callable[[], None]) -> None:
    """Copies a stream in pieces, so that a cancelled run needn't wait for the end."""
    while chunk := source.read(_CHUNK):
        check_cancelled()
        target.write(chunk)


def as_utf8(name: str, path: Path, encoding: str | None, copy: Path, check_cancelled: Callable[[], None]) -> TextFile:
    """Returns the file itself if it is plain UTF-8, and otherwise a copy that is."""
    try:
        with path.open("rb") as file:
            encoding = _encoding_of(name, file, encoding, check_cancelled)
            if encoding == "utf_8":
                return TextFile(name, path)
            file.seek(0)
            with copy.open("w", encoding="utf-8", newline="") as target:
                copy_stream(io.TextIOWrapper(file, encoding, newline=""), target, check_cancelled)
    except UnicodeError:
        raise NodeError(
            f"{name} isn't {_ENCODINGS.get(encoding or '', encoding)} text throughout. If it isn't cut short, set `encoding`."
        ) from None
    return TextFile(name, copy, _ENCODINGS.get(encoding, encoding))


def _encoding_of(name: str, file: io.BufferedIOBase, given: str | None, check_cancelled: Callable[[], None]) -> str:
    """Returns UTF-8, UTF-16 by its BOM, or else the given encoding or Windows-1252.

    If none is given and the file has another, it raises NodeError, naming the likely one.
    """
    first_line = file.readline(200)
    if first_line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return given if given and "32" in given else "utf_16"
    file.seek(0)
    while (chunk := file.read(_CHUNK)) and chunk.isascii():
        check_cancelled()
    chunk += file.read(_CHUNK)
    # A source that once needed the setting may have moved to UTF-8, which other text hardly ever passes for.
    if given:
        return "utf_8" if chunk and b"\0" not in chunk and _is_utf8(chunk) else given
    # One line of UTF-8 beyond ASCII settles it. The reader names any later line that isn't.
    if _is_utf8(next((line for line in chunk.splitlines(keepends=True) if not line.isascii()), b"")):
        return "utf_8"
    _refuse_unless_western(name, first_line, chunk)
    return "cp1252"


def _is_utf8(start: bytes) -> bool:
    """The bytes may end within a character, but must have a whole one beyond ASCII if they have any such byte."""
    try:
        return start.isascii() or not codecs.getincrementaldecoder("utf-8")().decode(start).isascii()
    except UnicodeError:
        return False


def _refuse_unless_western(name: str, first_line: bytes, chunk: bytes) -> None:
    # Given whole rows, the detector would weigh digits and plain words, and miss a few Cyrillic names among them.
    words = [word for word in dict.fromkeys(_WORD.findall(chunk)) if not word.translate(None, _PUNCTUATION).isascii()]
    _, differing = _likelier_than_western(first_line, words)
    # Names from many countries can sway it, so the words that would be read differently have the last say.
    likely, differing = _likelier_than_western(first_line, differing)
    if differing:
        raise NodeError(
            f"{name} isn't UTF-8, and looks like {likely}, in which it has '{differing[0].decode(likely, 'replace')[:40]}'."
            f' Set `encoding` to "{likely}", or to "cp1252" if that word is wrong.'
        )


def _likelier_than_western(first_line: bytes, words: list[bytes]) -> tuple[str, list[bytes]]:
    """Returns the likeliest encoding, and the words that it would change. There are none unless it is clearly ahead."""
    if not words:
        return "cp1252", []
    import chardet

    sample = b" ".join([first_line, *words])
    has_other_words = any(not re.search(rb"[A-Za-z]", word) for word in words)
    encodings = list(_LATIN_OR_ASIAN)
    if has_other_words:
        encodings += _OTHER_ALPHABETS
    guesses = chardet.detect_all(sample, ignore_threshold=True, include_encodings=encodings, compat_names=False)
    likely = guesses[0]["encoding"] or "cp1252"
    western_score = next((each["confidence"] for each in guesses if each["encoding"] == "cp1252"), 0)
    differing = [word for word in words if word.decode(likely, "replace") != word.decode("cp1252", "replace")]
    is_ahead = guesses[0]["confidence"] > _lead_needed(differing) * western_score
    return likely, differing if is_ahead else []


def _lead_needed(words: list[bytes]) -> float:
    """Returns how many times Windows-1252's score another encoding must have.

    One word, such as `Crêpe`, proves little.
    """
    if any(_NOT_WESTERN.search(word.translate(None, _PUNCTUATION)) for word in words):
        return 1.2
    if len(words) > 2:
        return 2
    return 4
