"""Which names a glob matches. It is the same on every file system."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cache

_SUFFIX = re.compile(r"(\*[^/]*\.)([a-z]+)$")
_WHILE_IT_IS_WRITTEN = (".filepart", ".part", ".partial", ".crdownload")


def matches(parts: Sequence[str], pattern: Sequence[str], *, as_a_start: bool = False) -> bool:
    """Matches a path part by part. `**` stands for any number of folders.

    With `as_a_start`, the path is a folder's, and it says whether something inside could match.
    """

    def with_no_folders(positions: set[int]) -> set[int]:
        for position, each in enumerate(pattern[:-1]):
            if each == "**" and position in positions:
                positions.add(position + 1)
        return positions

    positions = with_no_folders({0})
    for number, part in enumerate(parts, 1):
        is_a_folder = as_a_start or number < len(parts)
        following = set()
        for position in (each for each in positions if each < len(pattern)):
            wanted = pattern[position]
            if fnmatchcase(part, in_either_case(wanted)) and not _is_passed_over(part, wanted, is_a_folder=is_a_folder):
                following |= {position, position + 1} if wanted == "**" else {position + 1}
        positions = with_no_folders(following)
    if as_a_start:
        return any(position < len(pattern) for position in positions)
    return len(pattern) in positions


@cache
def in_either_case(pattern: str) -> str:
    """Lets `*.csv` find `B.CSV` too, as Windows programs name their files."""
    return _SUFFIX.sub(lambda found: found[1] + "".join(f"[{each}{each.upper()}]" for each in found[2]), pattern)


def may_be_passed_over(path: str) -> bool:
    """A quick test, for a path without hidden names."""
    return "/_" in f"/{path}" or path.endswith(_WHILE_IT_IS_WRITTEN)


def _is_passed_over(name: str, wanted: str, *, is_a_folder: bool) -> bool:
    """Writers keep their unfinished files and their logs in folders such as `_temporary`. `_day=1` is a partition."""
    if wanted[:1] == name[:1]:
        return False
    if is_a_folder:
        return name.startswith(("_", ".")) and "=" not in name
    is_unfinished = name.endswith(_WHILE_IT_IS_WRITTEN) and wanted.endswith("*")
    return name.startswith(".") or is_unfinished
