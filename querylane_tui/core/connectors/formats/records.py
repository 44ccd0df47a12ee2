"""A delimited file's records, found without parsing them. Their count proves that DuckDB's reader has them all."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

_CHUNK = 2**22
_TAIL_BYTES = 2**16
_LINE_END = re.compile(rb"[^\r\n][\r\n]")


def lines_in(path: Path, check_cancelled: Callable[[], None]) -> int:
    """That is the number of records, unless a line is blank or a value has a line break. It is the quicker count."""
    lines = 0
    last = b"\n"
    for chunk in _chunks(path, check_cancelled):
        lines += chunk.count(b"\n")
        last = chunk[-1:]
    return lines + (last != b"\n")


def records_in(path: Path, check_cancelled: Callable[[], None]) -> int:
    """Counts the lines that aren't blank and end outside quotes. A stray quote gives a wrong count."""
    records = 0
    is_quoted = False
    last = b"\n"
    for chunk in _chunks(path, check_cancelled):
        parts = chunk.split(b'"')
        outside = last + b'"'.join(parts[is_quoted::2])
        is_quoted ^= len(parts) % 2 == 0
        records += len(_LINE_END.findall(outside))
        last = b'"' if is_quoted else chunk[-1:]
    return records + (last not in b"\r\n")


def delimiters_in(path: Path, delimiter: str, check_cancelled: Callable[[], None]) -> int:
    """Counts those outside quotes."""
    delimiters = 0
    is_quoted = False
    for chunk in _chunks(path, check_cancelled):
        parts = chunk.split(b'"')
        delimiters += b"".join(parts[is_quoted::2]).count(delimiter.encode())
        is_quoted ^= len(parts) % 2 == 0
    return delimiters


def lines_from_the_end(path: Path) -> Iterator[bytes]:
    """Stops before the file's first line, or before a very long one."""
    end = path.stat().st_size
    with path.open("rb") as file:
        while True:
            start = file.seek(max(end - _TAIL_BYTES, 0))
            lines = file.read(end - start).splitlines(keepends=True)[1:]  # the first is the header, or a part of a line
            yield from reversed(lines)
            end -= sum(map(len, lines))
            if not (start and lines):
                return


def _chunks(path: Path, check_cancelled: Callable[[], None]) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK):
            check_cancelled()
            yield chunk
