"""Follows a request from its first page to its last. An end that can't be told from a loss of rows is an error."""

import hashlib
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import httpx

from querylane_tui.core.connectors.http.client import Client
from querylane_tui.core.connectors.http.overlap import LastRowKey, SeenRows, pushed_over
from querylane_tui.core.connectors.http.pages import (
    MISSING,
    NoRows,
    Number,
    Page,
    as_json,
    read_page,
    value_at,
    without_rows,
)
from querylane_tui.core.connectors.http.replies import Refusal
from querylane_tui.core.connectors.http.signs import FLAGS, Signs, marks_the_end
from querylane_tui.core.connectors.http.tally import Tally
from querylane_tui.core.problems import NodeError, TransientError
from querylane_tui.core.sql.paths import parse_path
from querylane_tui.store.records import to_json

_NOTHING = (MISSING, None, "", False)
_NO_CURSOR = ("0", "-1")
_POSITION = re.compile(r"(?i)\W?(page\W?_?(number|num|no|offset)?|offset|skip|start_?(at|index)?)\W?")
_CODES = ("code", "errcode", "error_code")
_PAGING = "`next`, `cursor`, `page` or `offset`"


class LostPlace(TransientError):
    """The server may have moved past a page that never arrived. Only starting again surely gives every row."""


class _Ask(NamedTuple):
    url: httpx.URL
    body: bytes | None


def _goes_by_position(url: httpx.URL) -> bool:
    """Whether a link or a token only counts pages or rows, so that a deletion moves the later ones."""
    return any(_POSITION.fullmatch(name) and value.isdecimal() for name, value in url.params.items())


class Pager:
    """Its methods raise NodeError or Cancelled."""

    def __init__(self, client: Client, notes: list[str]) -> None:
        self._client = client
        self._settings = client.settings
        self._notes = notes
        self._counter = self._settings.page or self._settings.offset
        self._token: Any = None
        """The cursor of the latest request."""
        self._seen = SeenRows()
        self._single_steps = 0
        """How many pages in a row have started just one row after the one before."""
        self._last_row = LastRowKey.of(self._settings)
        settings = self._settings
        parameter = settings.cursor.param if settings.cursor else self._counter
        start = client.first.params.get(parameter) if parameter else None
        self._is_paged = bool(parameter or settings.next)
        self._may_count_from_zero = bool(settings.page) and start is None
        self._may_count_from_one = bool(settings.offset) and start is None
        self._takes_one_reply = settings.max_pages == 1 and not self._is_paged
        starts_at_the_top = start in (None, "", "0", "*") or (start == "1" and bool(settings.page))
        self.tally = Tally(believes_totals=settings.total and starts_at_the_top and not self._takes_one_reply)

    def pages(self) -> Iterator[Page]:
        last = None
        for last in self._pages():
            yield last
        if last and not self._takes_one_reply:
            self._require_every_row(last)

    def _pages(self) -> Iterator[Page]:
        ask: _Ask | None = self._first()
        asked: set[_Ask] = set()
        seen: dict[bytes, int] = {}
        last: Page | None = None
        first_size = 0
        while ask:
            page = self._fetch(ask, last)
            if page is None or self._is_a_repeat(page, seen, first_size, cursor_stayed=ask in asked):
                return
            first_size = first_size or len(page.rows or ())
            new = self._without_overlap(page, last)
            self._count(new, ask)
            following = None if self._takes_one_reply else self._following(ask, page)
            if self._last_row and following == ask:
                self._require_the_end(self._last_row, page, last)
                following = None
            if self._may_have_skipped(page, ask, following, asked):
                raise LostPlace(
                    f"{self._client.title}: Page {page.number} was lost, and asking again may have skipped it."
                )
            asked.add(ask)
            # A scroll's cursor stays while its rows move on. Any other way back would repeat rows.
            if following in asked and not (following == ask and self._settings.cursor):
                raise self._error(f"Page {page.number} leads back to an earlier one.")
            if following and page.number == self._settings.max_pages:
                raise self._error(f"Page {page.number} isn't the last. Raise `max_pages` if that is right.")
            yield new
            ask = following
            last = page

    def _first(self) -> _Ask:
        url = self._client.first
        if self._counter:
            url = url.copy_set_param(self._counter, url.params.get(self._counter, "1" if self._settings.page else "0"))
        body = self._settings.body
        if body is None and self._settings.cursor and self._settings.cursor.place == "body":
            body = {}
        if body is None:
            return _Ask(url, None)
        return _Ask(url, body.encode() if isinstance(body, str) else to_json(body))

    def _fetch(self, ask: _Ask, last: Page | None) -> Page | None:
        """Returns None for a refusal after the last page. For a token or a link, it more likely means that one has expired."""
        try:
            reply = self._client.send(*ask)
        except Refusal as refusal:
            may_be_the_end = last and (self._counter or self._last_row) and not self._settings.more
            if may_be_the_end and self.tally.is_complete and refusal.status not in (401, 403):
                return None
            if may_be_the_end and last and refusal.status == 404:
                self._end_at_a_404(last)
                return None
            if last:
                raise NodeError(f"{str(refusal).rstrip('.')}. That was page {last.number + 1}.") from None
            raise
        try:
            page = read_page(self._client, reply, last.number + 1 if last else 1)
        except NoRows as lack:
            # Past the end, some APIs leave the list out.
            if last and self._counter and (self.tally.is_complete or self.tally.is_confirmed_by(lack.document)):
                return None
            if last and self._counter and not self.tally.shortfall and self._is_an_empty_form(lack.document, last):
                return None
            raise
        if last and not self.tally.is_complete:
            self._refuse_what_is_no_page(page, last)
        return page

    def _is_an_empty_form(self, document: object, last: Page) -> bool:
        """Whether a reply is the one before it, with nothing changed but that its rows are left out."""
        if not isinstance(last.document, dict) or self._signs_of(last).onward:
            return False
        rest = {key: value for key, value in last.document.items() if key != self._settings.select}
        return bool(rest) and document == rest

    def _refuse_what_is_no_page(self, page: Page, last: Page) -> None:
        """An error or an empty reply with a good status would otherwise pass for the end of the list."""
        signs = self._signs_of(last)
        is_blank = not page.reply.body and page.reply.status == 200 and bool(signs.onward or last.reply.next_link)
        lacks_its_list = page.document is not None and value_at(page.document, self._settings.select) is None
        has_another_shape = last.rows is not None and last.is_a_list and not page.is_a_list
        # Each API has its own codes, and gives every page that it means well the same.
        has_another_code = not page.rows and any(
            value_at(page.document, key) != value_at(last.document, key) for key in _CODES
        )
        if is_blank or has_another_code or has_another_shape or (lacks_its_list and signs.promises_more):
            raise TransientError(
                f"{self._client.title}: Page {page.number} has no list of rows, as page {last.number} had."
                f"{self._client.excerpt(page.reply)}"
            )

    def _end_at_a_404(self, last: Page) -> None:
        sign = self._signs_of(last).onward
        if sign:
            raise self._error(f"Page {last.number + 1} wasn't found (404), though `{sign}` said that there is more.")
        self._notes.append("A page that wasn't found (404) was taken as the end.")

    def _signs_of(self, page: Page) -> Signs:
        return Signs(page, self._settings.select)

    def _count(self, page: Page, ask: _Ask) -> None:
        signs = self._signs_of(page)
        if signs.partial and not self._takes_one_reply:
            raise TransientError(f"{self._client.title}: The reply's `{signs.partial}` says that it lacks some rows.")
        self.tally.add(page, signs)
        if self._may_count_from_zero:
            self.tally.remember(page)
        is_counted = self._counter or _goes_by_position(ask.url)
        if (is_counted or page.number == 1) and self._seen.has_any_again(page.rows or ()):
            raise LostPlace(
                f"{self._client.title}: Page {page.number} has a row of an earlier one, so another may be missing."
                " Ask the API for a steady order, such as by id."
            )
        if self.tally.has_shrunk and is_counted:
            raise LostPlace(
                f"{self._client.title}: Rows were deleted between two pages, which moves others past the reader."
            )

    def _require_every_row(self, last: Page) -> None:
        """Whatever ended the paging, the replies mustn't have said that there is more."""
        if self._may_count_from_zero and not (self.tally.is_complete and self.tally.rows):
            self._refuse_a_page_zero()
        shortfall = self.tally.shortfall if last.rows is not None else None
        if self._is_paged and shortfall:
            raise self._error(
                f"{shortfall} The API may give only so many: ask for fewer, as with a range of dates. If that number"
                " is no count of them, set total = false. To take one reply as it is, set no paging and max_pages = 1."
            )
        sign = self._signs_of(last).onward if last.number == 1 and not self.tally.is_complete else None
        path = self._settings.cursor.path if self._settings.cursor else self._settings.next
        if sign and path and "[-" not in path and self._signs_of(last).at(path) is MISSING:
            raise self._error(f"Page 1 has nothing at {path}, but its `{sign}` shows that there is more.")
        if not self._is_paged and last.number == 1 and (shortfall or (sign and not self._settings.more)):
            cause = shortfall or f"The reply's `{sign}` shows that there are more pages."
            no_count = " If that number is no count of rows, set total = false." if shortfall else ""
            paging = self._paging_for(last, sign) if sign else _PAGING
            raise self._error(
                f"{cause} To read them all, set {paging}. To read only the first, set max_pages = 1.{no_count}"
            )
        full = self._signs_of(last).full_page if last.number == 1 and not self._is_paged else None
        if full and not self._settings.more:
            raise self._error(
                f"The reply has {len(last.rows or ()):,} rows, which by its `{full}` is a full page, so there may be more."
                f" To read them all, set {_PAGING}, or ask for a larger page. To take it as it is, set max_pages = 1."
            )
        if shortfall:
            raise self._error(f"{shortfall} If that number is no count of them, set total = false.")

    def _paging_for(self, page: Page, sign: str) -> str:
        """Returns the setting that follows a link or a token, or else all that there are."""
        value = self._signs_of(page).at(sign)
        if not isinstance(value, str) or value.isdecimal() or value.lower() in FLAGS:
            return _PAGING
        if value.startswith(("http://", "https://", "/", "?")):
            return f'next = "{sign}"'
        return f'cursor = {{ path = "{sign}", param = "…" }}, with the name under which the API takes that token'

    def _probe(self, parameter: str, value: int) -> Page | None:
        first = self._first()
        try:
            reply = self._client.probe_page(first.url.copy_set_param(parameter, value), first.body)
            return read_page(self._client, reply, 0) if reply else None
        except TransientError:
            raise
        except NodeError:  # the API says that there is no such page
            return None

    def _refuse_a_page_zero(self) -> None:
        name = self._settings.page or ""
        page = self._probe(name, 0)
        if page and page.rows and not self.tally.has_seen_any(page):
            raise self._error(
                f"Page 0 has other rows than the pages from 1 on. If the API counts from 0, set query = {{ {name} = 0 }}."
                f" Otherwise set query = {{ {name} = 1 }}."
            )

    def _without_overlap(self, page: Page, last: Page | None) -> Page:
        if not (last and last.rows and page.rows):
            return page
        is_one_row_on = page.rows[: len(last.rows) - 1] == last.rows[1:] != last.rows[:-1]
        # New rows may push a page on once, but hardly twice in a row.
        self._single_steps = self._single_steps + 1 if is_one_row_on else 0
        if self._settings.page and self._single_steps > 1:
            name = self._settings.page
            raise self._error(
                f"Page {page.number} starts one row after the page before it, so `{name}` counts rows."
                f' Set offset = "{name}" in the place of `page`.'
            )
        repeated = []
        if self._last_row:
            if self._last_row.may_have_hidden_rows(last.rows, page.rows):
                raise self._error(
                    f"Rows of page {last.number} share their cursor, so the next page may have passed over some. "
                    "Page by a value that is unique."
                )
            if page.rows != last.rows and self._last_row.has_gone_back(last.rows, page.rows):
                raise self._error(
                    f"Page {page.number} has rows of page {last.number} again. If pages list their furthest row first,"
                    " take the cursor from [0], and not from [-1]."
                )
            repeated = self._last_row.repeated(last.rows, page.rows)
        else:
            repeated = pushed_over(last.rows, page.rows)
        if not repeated and page.rows[0] == last.rows[-1] and self._counts_from_one(last):
            repeated = [0]
        return without_rows(page, self._settings.select, repeated)

    def _counts_from_one(self, page: Page) -> bool:
        """Such an API takes the offset 0 for 1, so its second page starts with the last row of this, the first."""
        if not (self._may_count_from_one and page.number == 1 and page.rows):
            return False
        name = self._settings.offset or ""
        from_one = self._probe(name, 1)
        if from_one is None or from_one.rows != page.rows:
            return False
        if all(row == page.rows[0] for row in page.rows):
            raise self._error(
                "The first rows are equal, so nothing shows where the offset starts."
                f" Set query = {{ {name} = 0 }} or query = {{ {name} = 1 }}."
            )
        return True

    def _is_a_repeat(self, page: Page, seen: dict[bytes, int], first_size: int, *, cursor_stayed: bool) -> bool:
        """Whether a cursor that stays has given the last page once more. Any other repeat is an error."""
        cursor = self._settings.cursor
        parameter = cursor.param if cursor else self._counter
        if self._last_row or not (parameter and page.rows):
            return False
        first = seen.setdefault(hashlib.sha256(repr(page.rows).encode()).digest(), page.number)
        if first == page.number:
            return False
        # Past the end, some APIs give the last page again.
        if self._counter and self.tally.is_complete:
            return True
        is_the_last_again = 1 < first == page.number - 1 and not self._settings.more
        if is_the_last_again and (cursor_stayed or (self._settings.page and len(page.rows) < first_size)):
            return True
        if is_the_last_again and self._counter:
            raise self._error(
                f"Page {page.number} repeats the one before it, which is full, so the API may stop short of the end."
                " Ask for another page size, or for fewer rows at a time."
            )
        # Pages of equal rows may be right, as long as a token moves on.
        if cursor and not cursor_stayed and self._cursor_moves(page):
            return False
        raise self._error(f"Page {page.number} repeats an earlier one. Is `{parameter}` the right parameter?")

    def _cursor_moves(self, page: Page) -> bool:
        assert self._settings.cursor
        return bool(self._signs_of(page).at(self._settings.cursor.path) != self._token)

    def _require_the_end(self, key: LastRowKey, page: Page, last: Page | None) -> None:
        """The page ends with the id that was asked for. Only a short page that holds nothing else is surely the last."""
        cursor = self._settings.cursor
        assert cursor and page.rows
        if not key.is_the_same_throughout(page.rows):
            raise self._error(f"Page {page.number} repeats an earlier one. Is `{cursor.param}` the right parameter?")
        is_short = len(page.rows) == 1 or (last is not None and len(page.rows) < len(last.rows or ()))
        if self._has_more(page) or not is_short:
            raise self._error(
                f"Paging can't get past page {page.number}: all its rows have the value at {cursor.path}. "
                "Page by a value that is unique, or ask for larger pages."
            )

    def _may_have_skipped(self, page: Page, ask: _Ask, following: _Ask | None, asked: set[_Ask]) -> bool:
        """A scroll's server keeps the place itself, so asking again after a lost reply gives the page after it."""
        if self._counter or self._last_row or page.number == 1 or not page.reply.follows_a_lost_one:
            return False
        if following:
            return following == ask
        # At the second page, no token or link has yet been seen to move.
        return ask in asked or page.number == 2

    def _following(self, ask: _Ask, page: Page) -> _Ask | None:
        has_more = self._has_more(page)
        if has_more is False:
            return None
        following = (
            self._by_counter(ask, page, has_more) if self._counter else self._by_link_or_cursor(ask, page, has_more)
        )
        if has_more and following is None:
            raise self._error(f"Page {page.number} says that there is more, and not where. Check `cursor` or `next`.")
        return following

    def _has_more(self, page: Page) -> bool | None:
        if not self._settings.more:
            return None
        flag = value_at(page.document, self._settings.more)
        if flag is MISSING and page.rows == []:
            return False
        if str(flag).lower() not in FLAGS:
            raise self._error(f"Page {page.number} has no true or false at {self._settings.more}.")
        return FLAGS[str(flag).lower()] != marks_the_end(self._settings.more)

    def _by_counter(self, ask: _Ask, page: Page, has_more: bool | None) -> _Ask | None:
        assert self._counter
        reached = ask.url.params[self._counter]
        if not reached.isdecimal() or page.rows is None:
            raise self._error(f"Counting pages needs JSON replies, and a whole number in `{self._counter}`.")
        if not page.rows:
            if not (has_more or (self._signs_of(page).promises_more and not self.tally.is_complete)):
                return None
            if self._settings.offset:
                raise self._error(f"Page {page.number} has no rows, and says that there is more.")
        last_page = self.tally.last_page
        if self._settings.page and last_page and page.number >= last_page.number and self.tally.is_complete:
            return None
        step = 1 if self._settings.page else len(page.rows)
        return ask._replace(url=ask.url.copy_set_param(self._counter, int(reached) + step))

    def _by_link_or_cursor(self, ask: _Ask, page: Page, has_more: bool | None) -> _Ask | None:
        cursor = self._settings.cursor
        path = cursor.path if cursor else self._settings.next
        found = self._signs_of(page).at(path) if path else page.reply.next_link
        is_from_a_list = "[-" in (path or "")
        if found in _NOTHING and is_from_a_list and page.rows:
            raise self._error(f"Page {page.number} has rows, and nothing at {path}.")
        if found is MISSING and page.number == 1 and not is_from_a_list:
            self._notes.append(f"The reply has no {path}, so it was taken as the only page.")
        # Some APIs link onward from every page, also past the end.
        is_past_the_end = page.rows == [] and not has_more and self.tally.rows
        if is_past_the_end and (self.tally.is_complete or self._signs_of(page).denies_more):
            return None
        if found in _NOTHING or (found in _NO_CURSOR and not is_from_a_list):
            return None
        if cursor:
            following = self._with_cursor(found)
            has_ended = following == ask and not page.rows
            return None if has_ended else following
        try:
            return ask._replace(url=page.reply.url.join(found))
        except (httpx.InvalidURL, TypeError):
            raise self._error(f"What is at {path or 'the Link header'} isn't a URL.") from None

    def _with_cursor(self, token: Any) -> _Ask:
        cursor = self._settings.cursor
        assert cursor
        self._token = token
        first = self._first()
        if cursor.place == "query":
            text = token if isinstance(token, str) else as_json(token)
            return first._replace(url=first.url.copy_set_param(cursor.param, str(text)))
        try:
            body = json.loads(first.body or b"{}", parse_float=Number, parse_int=Number)
            *parents, last = parse_path(cursor.param)
            holder = body
            for step in parents:
                holder = holder[step] if isinstance(step, int) else holder.setdefault(step, {})
            holder[last] = token
        except (ValueError, TypeError, LookupError, AttributeError):
            raise self._error(f"The body isn't a JSON object that can take the cursor at {cursor.param}.") from None
        return first._replace(body=as_json(body).encode())

    def _error(self, text: str) -> NodeError:
        return NodeError(f"{self._client.title}: {text}")
