"""Column names, which SQL matches in any letter case."""

from collections.abc import Sequence


def position_of(name: str, names: Sequence[str]) -> int | None:
    """Returns the position of a name. As SQL does, it falls back to another letter case."""
    if name in names:
        return names.index(name)
    return next((index for index, other in enumerate(names) if other.lower() == name.lower()), None)


def unique_names(names: Sequence[str]) -> list[str]:
    """Gives every column a name that differs from the others, even in another letter case."""
    taken = {name.lower() for name in names}
    given: dict[str, str] = {}
    for position, name in enumerate(names, 1):
        stem = name or f"column{position}"
        candidate = stem
        number = 1
        while candidate.lower() in given or (candidate != name and candidate.lower() in taken):
            number += 1
            candidate = f"{stem}_{number}"
        given[candidate.lower()] = candidate
    return list(given.values())
