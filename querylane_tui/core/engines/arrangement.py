"""The grid's filter and sort order."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Arrangement:
    """Which of a result's rows the grid shows, and in what order."""

    text: str = ""
    condition: str = ""
    sort: int | None = None
    descending: bool = False
