"""The fields that only some of a glob's files have."""

from collections.abc import Collection, Mapping

_FILES_NAMED = 3


def gaps_among(fields_by_file: Mapping[str, Collection[str]]) -> dict[str, str]:
    """For each field that some files lack, names those files. Fields are matched in any letter case."""
    files_by_layout: dict[frozenset[str], list[str]] = {}
    spellings: dict[str, str] = {}
    for file, fields in fields_by_file.items():
        files_by_layout.setdefault(frozenset(field.lower() for field in fields), []).append(file)
        for field in fields:
            spellings.setdefault(field.lower(), field)
    gaps = {}
    for key, field in spellings.items():
        lacking = [file for layout, files in files_by_layout.items() if key not in layout for file in files]
        if lacking:
            gaps[field] = _listed(lacking)
    return gaps


def _listed(files: list[str]) -> str:
    named = ", ".join(sorted(files)[:_FILES_NAMED])
    others = len(files) - _FILES_NAMED
    if others > 0:
        return f"{named} and {others:,} more"
    return named
