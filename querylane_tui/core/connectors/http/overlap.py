"""Finds the rows at the start of a page that the page before it ended with."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise, takewhile

from querylane_tui.core.connectors.http.pages import as_json, value_at
from querylane_tui.core.connectors.resource_settings import RequestSettings

Rows = Sequence[object]
_NAME_OF_AN_ID = re.compile(r"(?i:(^|_)(id|uuid|guid|gid|sid|sha|key|number))$|[a-z](Id|ID|Number)$")


class LastRowKey:
    """A value of the last row that serves as the cursor. Some APIs start a page with the rows that have it."""

    def __init__(self, path_in_a_row: str) -> None:
        self._path = path_in_a_row

    @classmethod
    def of(cls, settings: RequestSettings) -> "LastRowKey | None":
        """Returns None unless the request's cursor is a value of the last row that it selects."""
        last_row = f"{settings.select or ''}[-1]"
        if settings.cursor is None or not settings.cursor.path.startswith(last_row):
            return None
        return cls(settings.cursor.path.removeprefix(last_row).removeprefix("."))

    def is_the_same_throughout(self, rows: Rows) -> bool:
        return all(self._key(row) == self._key(rows[-1]) for row in rows)

    def may_have_hidden_rows(self, previous: Rows, rows: Rows) -> bool:
        """Whether rows can share a key, and the API has gone on after the last key instead of from it."""
        has_ties = any(self._key(one) == self._key(other) for one, other in pairwise(previous))
        return has_ties and self._key(rows[0]) != self._key(previous[-1])

    def has_gone_back(self, previous: Rows, rows: Rows) -> bool:
        """Whether a row has come again that isn't the cursor's own, so that the last row wasn't the furthest."""
        others = {as_json(row) for row in previous if self._key(row) != self._key(previous[-1])}
        return any(as_json(row) in others for row in rows)

    def repeated(self, previous: Rows, rows: Rows) -> list[int]:
        """Returns the places of the rows that have come again. They may have changed in between."""
        key = self._key(previous[-1])
        ending = takewhile(lambda row: self._key(row) == key, reversed(previous))
        # Rows that share a key, such as a time, are told apart by their `id`, or else by their order.
        unmatched = Counter(map(_id_of, ending))
        places = []
        for place, row in enumerate(takewhile(lambda row: self._key(row) == key, rows)):
            if unmatched[_id_of(row)] > 0:
                unmatched[_id_of(row)] -= 1
                places.append(place)
        return places

    def _key(self, row: object) -> object:
        return value_at(row, self._path)


def pushed_over(previous: Rows, rows: Rows) -> list[int]:
    """Returns the places of the rows that new ones ahead of them have pushed onto the next counted page.

    Equal rows may be right, so these count only where every row has an id of its own.
    """
    first = rows[0]
    if not isinstance(first, dict) or first not in previous:
        return []
    if not any(_is_unique(key, previous) for key in _ids_of(rows)):
        return []
    ending = previous[previous.index(first) :]
    if rows[: len(ending)] != ending:
        return []
    return list(range(len(ending)))


class SeenRows:
    """Without a steady order, counted pages can have one row twice, and so lack another."""

    def __init__(self) -> None:
        self._hashes: set[int] = set()

    def has_any_again(self, rows: Rows) -> bool:
        """Remembers a page's rows. As in `pushed_over`, equal ones count only if they have ids."""
        hashes = {hash(repr(row)) for row in rows}
        has_equal_rows = not self._hashes.isdisjoint(hashes)
        self._hashes |= hashes
        if not (has_equal_rows and len(rows) > 1 and isinstance(rows[0], dict)):
            return False
        return not {"id", "Id", *list(rows[0])[:1]}.isdisjoint(_ids_of(rows))


def _ids_of(rows: Rows) -> list[str]:
    """Returns the keys that are named like an id, and that tell these rows apart."""
    keys = rows[0] if isinstance(rows[0], dict) else ()
    return [key for key in keys if _NAME_OF_AN_ID.search(key) and _is_unique(key, rows)]


def _is_unique(key: str, rows: Rows) -> bool:
    return len({_id_of(row, key) for row in rows} - {"null"}) == len(rows)


def _id_of(row: object, key: str = "id") -> str:
    return as_json(row.get(key) if isinstance(row, dict) else None)
