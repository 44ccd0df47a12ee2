"""What a reply says about the rest of its list: that it goes on, or how many rows or pages it has."""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import Any, NamedTuple

from querylane_tui.core.connectors.http.pages import MISSING, Page, value_at
from querylane_tui.core.sql.paths import parse_path

FLAGS = {"true": True, "1": True, "false": False, "0": False, "none": False}

# Names are compared in lower case, and without anything but their letters.
_ONWARD = re.compile(
    r"(odata)?(has|is)?(next|more)(page|chunk|records|results|items)?"
    r"(cursor|token|url|uri|link|href|index|offset|start|marker|available|incollection)?"
    r"|continuation[a-z]*|lastevaluatedkey|istruncated|exceededtransferlimit|sforcelocator"
    r"|continue|remainingitemcount|paginationtoken|next[a-z]*(token|cursor|marker|cursormark|batch)|more[a-z]+url"
)
_PARTIAL = re.compile(r"(incomplete|partial)(results|search)|(is)?partial|truncated|timedout")
_TOKEN = re.compile(r"cursor|after|offset|marker|pagetoken|bookmark|position")
"""Some APIs leave these out of their last page, and others give them on every page."""
_AT_THE_END = re.compile(r"(is)?last(page)?|endof(stream|records|results)")
_TOTAL = re.compile(
    r"total(count|num|number|size|results|elements|items|records|entries|rows|hits|matches|(record|result|row)count)?"
    r"|(record|item|row|result)s(total|filtered)|numfound|(n|nb|num|estimatedtotal)?hits|hitcount|odatacount|numbermatched"
)
_PAGES = re.compile(r"totalpages?(count)?|pagecount|pagestotal|lastpage|numpages|nbpages|pages")
_PAGE_SIZE = re.compile(r"maxresults|limit|perpage|pagesize")
_NAMES_OF_A_PAGE = ("data", "results", "records", "rows", "value")
_HEADER_PREFIX = re.compile(r"x-(wp-|ms-|pagination-)?|pagination-|cb-")


class Stated(NamedTuple):
    number: int
    where: str
    is_sure: bool = True
    """A `count` may be that of the page alone."""


class _Member(NamedTuple):
    path: tuple[str, ...]
    value: object

    @property
    def name(self) -> str:
        return re.sub("[^a-z]", "", self.path[-1].lower())

    @property
    def where(self) -> str:
        return ".".join(self.path)


class Signs:
    def __init__(self, page: Page, select: str | None) -> None:
        self._rows_at = tuple(map(str, parse_path(select))) if select else ()
        self._in_the_body = list(self._outside_the_rows(page.document, ())) if select else []
        self._document = page.document
        self._asked = page.reply.url.params.values()
        self._is_a_list = page.is_a_list
        self._row_count = len(page.rows or ())
        headers = page.reply.headers
        self.rows_inside: int | None = None
        """For a reply that is read as one row, but is plainly a page of a list, the length of that list."""
        self._range = page.reply.range_total
        self._headers = {
            name: _Member((_HEADER_PREFIX.sub("", name, count=1),), value) for name, value in headers.items()
        }
        # A reply that is read as one row may have a list of records in it, which is cut short all the same.
        lists = [] if page.is_a_list else list(_lists_of_records(value_at(page.document, select), self._rows_at))
        selected = value_at(page.document, select)
        records = list(selected.values()) if select and isinstance(selected, dict) else []
        self._is_keyed = len(records) > 1 and all(_is_alike(each, records[0]) for each in records)
        """Whether the one row is plainly records by their ids."""
        if self._is_keyed:
            self.rows_inside = len(records)
        elif len(lists) == 1:
            self._rows_at, records = lists[0]
            members = self._outside_the_rows(page.document, ())
            beside = [each for each in members if each not in self._in_the_body]
            # One record may have a `next` or a `total` of its own, and a list of its parts.
            is_a_page = self._rows_at[-1].lower() in _NAMES_OF_A_PAGE
            self._in_the_body += (each for each in beside if is_a_page or each.name not in ("next", "more", "last"))
            if is_a_page or any(_PAGE_SIZE.fullmatch(each.name) for each in self._in_the_body):
                self.rows_inside = len(records)

    def _outside_the_rows(self, value: object, path: tuple[str, ...]) -> Iterator[_Member]:
        if isinstance(value, list):  # of links, each with its relation
            links = (
                each for each in value if isinstance(each, dict) and "next" in (each.get("rel"), each.get("relation"))
            )
            yield from (_Member((*path, "next"), each.get("href") or each.get("url")) for each in links)
        members = value if isinstance(value, dict) else {}
        leads_to_the_rows = len(path) < len(self._rows_at) and path == self._rows_at[: len(path)]
        if isinstance(value, list) and (leads_to_the_rows or not path):  # the rows are in one of its elements
            members = {str(position): each for position, each in enumerate(value)}
            # Deeper down, the other elements are other lists, with signs of their own.
            if path:
                members = {key: each for key, each in members.items() if key == self._rows_at[len(path)]}
        for key, inner in members.items():
            if (*path, key) != self._rows_at:
                yield _Member((*path, key), inner)
                yield from self._outside_the_rows(inner, (*path, key))

    @property
    def onward(self) -> str | None:
        """Where the reply points to another page."""
        for member in self._in_the_body:
            if _points_onward(member):
                return _innermost(member).where
        total = self.total
        if (
            self.rows_inside is not None
            and total
            and (total.is_sure or self._is_keyed)
            and total.number > self.rows_inside
        ):
            return total.where
        in_a_header = (name for name, member in self._headers.items() if _points_onward(member))
        return next(in_a_header, None) or self._token

    @property
    def full_page(self) -> str | None:
        """Where a reply that says nothing of a rest shows that it has stopped at a round number of the server's own."""
        rows = self._row_count
        if not rows or rows % 100 or str(rows) in self._asked:
            return None
        if any(_ONWARD.fullmatch(each.name) or _AT_THE_END.fullmatch(each.name) for each in self._in_the_body):
            return None
        # QuickBooks, which has a `startPosition`, states the page's length as its total.
        if self.total and self.total.is_sure and not any(each.name == "startposition" for each in self._in_the_body):
            return None
        sizes = (
            each.where for each in self._in_the_body if _PAGE_SIZE.fullmatch(each.name) and each.value == str(rows)
        )
        range = self._headers.get("content-range")
        return "content-range" if range and str(range.value).endswith(f"0-{rows - 1}/*") else next(sizes, None)

    @property
    def promises_more(self) -> bool:
        """Unlike a token or a link, which some APIs give on every page, a flag leaves no doubt."""
        return any(_points_onward(each) and isinstance(each.value, bool) for each in self._in_the_body)

    @property
    def denies_more(self) -> bool:
        return any(_ONWARD.fullmatch(each.name) and each.value is False for each in self._in_the_body)

    def at(self, path: str) -> Any:
        """Returns the link or the token at a place that `onward` may name, or MISSING."""
        found = MISSING if self._document is None else value_at(self._document, path)
        if found is MISSING:
            found = next((each.value for each in self._in_the_body if each.where == path), MISSING)
        header = self._headers.get(path.lower())
        if found is MISSING and header:
            return None if header.value == "null" else header.value
        return found

    @property
    def _token(self) -> str | None:
        """A token counts unless the reply has a plainer way to tell of more, or it is one of a page's `cursors`."""
        if any(_ONWARD.fullmatch(each.name) or _AT_THE_END.fullmatch(each.name) for each in self._in_the_body):
            return None
        tokens = (each for each in self._in_the_body if _TOKEN.fullmatch(each.name) and "cursors" not in each.path)
        in_a_header = (name for name, each in self._headers.items() if name.endswith("-after") and each.name == "after")
        return next((each.where for each in tokens if self._is_a_token(each)), None) or next(in_a_header, None)

    def _is_a_token(self, member: _Member) -> bool:
        value = member.value
        if not (isinstance(value, str) and _is_filled(value)):
            return False
        if member.name == "position":  # more often a plain word
            return len(value) > 20 and " " not in value
        # A number or a date more likely repeats the request, but some cursors are the time of the last row.
        if re.fullmatch(r"[-+*\d:.TZ ]+", value):
            is_a_time = member.name == "cursor" and len(value) > 9
            is_the_next_row = member.name == "offset" and self._row_count > 1 and value == str(self._row_count)
            return (is_a_time or is_the_next_row) and value not in self._asked
        return True

    @property
    def partial(self) -> str | None:
        """Where the reply says that the server gave up before it had found all the rows."""
        for member in self._in_the_body:
            is_beside_the_rows = len(member.path) > 1 and member.path[:-1] == self._rows_at[: len(member.path) - 1]
            has_an_error = (
                is_beside_the_rows and member.name == "error" and isinstance(member.value, dict) and member.value
            )
            if has_an_error or _says_it_is_partial(member):
                return member.where
        # Without `select`, a flag may be the record's own. No record has this one.
        if isinstance(self._document, dict) and self._document.get("jobComplete") is False:
            return "jobComplete"
        return None

    @property
    def total(self) -> Stated | None:
        """The number of rows in all pages."""
        if self._range:
            return Stated(int(self._range), "content-range")
        rows = _Member(self._rows_at, None).name if self._rows_at else ""
        rows = rows or "rows"  # where their place has no name
        total = self._stated(_TOTAL) or self._stated(re.compile(f"total{rows}(count)?"))
        count = self._stated(re.compile(f"(row|record|result|item|{rows}?)?count|numrows"))
        return total or (count and count._replace(is_sure=False))

    @property
    def pages(self) -> Stated | None:
        return self._stated(_PAGES)

    def _stated(self, names: re.Pattern[str]) -> Stated | None:
        """Of several numbers, those nearest to the rows count, and of those the least."""
        found = []
        for member in self._in_the_body if self._is_a_list or self.rows_inside is not None else ():
            value = member.value.get("value") if isinstance(member.value, dict) else member.value
            if names.fullmatch(member.name) and _is_whole(value):
                shared = len(
                    list(takewhile(lambda pair: pair[0] == pair[1], zip(member.path, self._rows_at, strict=False)))
                )
                found.append((-shared, len(member.path), Stated(int(str(value)), member.where)))
        if found:
            return min(found)[2]
        headers = ((name, each) for name, each in self._headers.items() if names.fullmatch(each.name))
        return next((Stated(int(str(each.value)), name) for name, each in headers if _is_whole(each.value)), None)


def marks_the_end(path: str) -> bool:
    """Whether a flag such as `is_last` is true on the last page, and not on the others."""
    return bool(_AT_THE_END.fullmatch(_Member((path.rpartition(".")[2],), None).name))


def _lists_of_records(value: object, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], list[object]]]:
    """Yields an object's own lists, each with its path, or else those of the objects in it."""
    members = value if isinstance(value, dict) else {}
    own = [key for key, each in members.items() if isinstance(each, list) and each and isinstance(each[0], dict)]
    yield from (((*path, key), members[key]) for key in own)
    for key, inner in () if own else members.items():
        yield from _lists_of_records(inner, (*path, key))


def _is_alike(one: object, other: object) -> bool:
    return isinstance(one, dict) and isinstance(other, dict) and bool(one.keys() & other.keys())


def _is_whole(value: object) -> bool:
    return isinstance(value, str) and value.isascii() and value.isdecimal() and len(value) < 19


def _says_it_is_partial(member: _Member) -> bool:
    if member.where == "_shards.failed" or member.name == "rowstruncated":
        return _is_filled(member.value)
    if member.name == "alldata":
        return member.value is False
    if member.name == "warnings" and isinstance(member.value, list):
        return "results truncated" in str(member.value).lower()
    return bool(_PARTIAL.fullmatch(member.name) or member.where == "preview") and member.value is True


def _points_onward(member: _Member) -> bool:
    if _AT_THE_END.fullmatch(member.name):
        return member.value is False
    return bool(_ONWARD.fullmatch(member.name)) and _is_filled(member.value)


def _innermost(member: _Member) -> _Member:
    """Of an object such as `{"after": …, "link": …}`, returns the link, or else the first value."""
    if not isinstance(member.value, dict):
        return member
    inner = [_Member((*member.path, key), value) for key, value in member.value.items() if _is_filled(value)]
    return _innermost(next((each for each in inner if each.name in ("link", "href", "url")), inner[0]))


def _is_filled(value: object) -> bool:
    if isinstance(value, dict):
        return any(map(_is_filled, value.values()))
    text = str(value).lower()
    return bool(value) and text not in ("null", "-1") and FLAGS.get(text, True)
