"""Every row arrives once, however an API pages. An end that may hide rows is an error."""

from urllib.parse import quote

import pytest

from tests.paged_apis import APIS, PAGE_SIZE, Crossref, Solr, TwitterTimeline
from tests.web import HANG_UP

ROWS = [{"id": number} for number in range(1, 8)]
BY_TIME = {"path": "[-1].at", "param": "from"}


def read(box, site, **settings):
    box.add("it", template="read_http", params={"request": {"url": site.url} | settings})
    return box.run().nodes["it"]


def numbers(box, site, **settings):
    assert read(box, site, **settings).error is None
    return [row["n"] for row in box.rows("it")]


def losing(answer, *turns, how=HANG_UP):
    """The server answers every request, but its replies to these don't arrive."""
    served = []

    def lossy(request):
        served.append(answer(request))
        return how if len(served) in turns else served[-1]

    return lossy


@pytest.mark.parametrize("api", APIS, ids=lambda api: api.__name__)
def test_every_row_arrives_once_wherever_the_last_page_ends(box, site, api):
    for count in (7, 6, 5, 3, 2, 1, 0):
        site.answer = api(count)
        assert numbers(box, site, **api.request) == list(range(count))


@pytest.mark.parametrize("api", APIS, ids=lambda api: api.__name__)
def test_every_row_arrives_once_whichever_reply_is_lost(box, site, api):
    for count, turn in [(7, 1), (7, 2), (7, 3), (7, 4), (5, 2)]:
        site.answer = losing(api(count), turn)
        assert numbers(box, site, **api.request) == list(range(count))


@pytest.mark.parametrize("status, starts", [(504, 2), (429, 1)])
def test_a_scroll_starts_again_unless_the_request_surely_was_not_served(box, site, status, starts):
    api = Crossref(7)
    if status == 429:
        site.answer = lambda request: (429, b"") if len(site.received) == 2 else api(request)
    else:
        site.answer = losing(api, 2, how=(status, b""))
    report = read(box, site, **api.request)
    assert (box.rows("it"), len(api.places)) == (api.rows, starts)
    assert any("started again" in note for note in report.notes) == (starts == 2)


def test_a_scroll_that_keeps_losing_replies_fails(box, site):
    site.answer = losing(Crossref(7), 2, 5, 8)
    assert "Page 2 was lost" in read(box, site, **Crossref.request).error


@pytest.mark.parametrize("turn", [2, 3, 4])
def test_a_cursor_that_moves_costs_one_more_request_for_a_lost_reply(box, site, turn):
    site.answer = losing(Solr(7), turn)
    assert numbers(box, site, **Solr.request) == list(range(7))
    assert len(site.received) == 5


def from_a_time_on(times, *, with_ids):
    rows = [{"n": n, "at": at} | ({"id": n} if with_ids else {}) for n, at in enumerate(times)]
    return lambda request: [row for row in rows if row["at"] >= int(request.query.get("from", 0))][:PAGE_SIZE]


@pytest.mark.parametrize("with_ids", [True, False])
@pytest.mark.parametrize("times", [[1, 2, 2, 3, 4], [1, 2, 3, 3, 4], [1, 2, 3, 4, 4]])
def test_rows_that_share_the_cursors_value_arrive_once(box, site, times, with_ids):
    site.answer = from_a_time_on(times, with_ids=with_ids)
    assert numbers(box, site, cursor=BY_TIME) == list(range(5))


def test_a_row_that_takes_the_place_of_one_with_the_same_time_is_kept(box, site):
    first, second, third = ({"id": n, "n": n, "at": at} for n, at in enumerate([1, 2, 2]))
    site.in_turn([first, second], [third])
    assert numbers(box, site, cursor=BY_TIME) == [0, 1, 2]


def test_a_full_page_of_one_value_is_no_end(box, site):
    site.answer = from_a_time_on([1, 2, 2, 2, 2, 3], with_ids=True)
    assert "can't get past page 2" in read(box, site, cursor=BY_TIME).error


def test_a_key_that_rows_share_is_refused_where_the_next_page_starts_after_it(box, site):
    rows = [{"at": at} for at in (1, 2, 2, 2, 3)]
    site.answer = lambda request: [row for row in rows if row["at"] > int(request.query.get("from", 0))][:PAGE_SIZE]
    assert "Page by a value that is unique" in read(box, site, cursor=BY_TIME).error


@pytest.mark.parametrize("counter", ["page", "offset"])
@pytest.mark.parametrize("key, expected", [("id", [0, 1, 2, 3]), ("other", [0, 1, 2, 1, 2, 3])])
def test_rows_that_new_ones_push_onto_the_next_page_arrive_once_if_they_have_ids(box, site, counter, key, expected):
    rows = [{key: n, "n": n} for n in range(4)]
    site.in_turn(rows[:3], rows[1:], [])
    assert numbers(box, site, **{counter: "at"}) == expected


def test_a_link_that_stays_is_not_asked_again_for_a_lost_page(box, site):
    scroll = Crossref(5)

    def answer(request):
        message = scroll(request)["message"]
        link = f"?cursor={quote(message['next-cursor'])}" if len(message["items"]) == PAGE_SIZE else None
        return {"items": message["items"], "next": link}

    site.answer = losing(answer, 2)
    assert numbers(box, site, select="items", next="next", query={"cursor": "*"}) == list(range(5))


def test_only_the_first_page_is_read_on_request(box, site):
    site.in_turn({"data": [{"n": 1}], "has_more": True})
    assert "set max_pages = 1" in read(box, site, select="data").error
    assert numbers(box, site, select="data", max_pages=1) == [1]


def test_a_wrong_parameter_is_found_even_if_the_rows_change(box, site):
    site.answer = TwitterTimeline(7)
    assert "Is `maxid` the right parameter" in read(box, site, cursor={"path": "[-1].id", "param": "maxid"}).error


@pytest.mark.parametrize("end", [[], ROWS[6:]])
def test_a_cursor_that_stays_is_followed_while_its_rows_are_new(box, site, end):
    site.in_turn(*({"hits": rows, "scroll": "same"} for rows in (ROWS[:3], ROWS[3:6], ROWS[6:], end)))
    assert read(box, site, select="hits", cursor={"path": "scroll", "param": "scroll"}).error is None
    assert box.rows("it") == ROWS


@pytest.mark.parametrize(
    "answers, settings, complaint",
    [
        (
            [{"data": ROWS, "next": "a"}],
            {"cursor": {"path": "next", "param": "wrong"}},
            "Is `wrong` the right parameter",
        ),
        ([{"data": ROWS}], {"cursor": {"path": "data[-1].id", "param": "wrong"}}, "Is `wrong` the right parameter"),
        ([{"data": ROWS}], {"cursor": {"path": "data[-1].key", "param": "a"}}, "nothing at data[-1].key"),
        ([{"data": ROWS, "next": "a"}, (404, {})], {"cursor": {"path": "next", "param": "a"}}, "That was page 2"),
        ([{"data": ROWS, "more": True}, (404, {})], {"page": "p", "more": "more"}, "That was page 2"),
        ([{"data": ROWS, "more": True}], {"more": "more"}, "there is more, and not where"),
        ([{"data": ROWS}], {"page": "p", "more": "more"}, "no true or false at more"),
        ([(404, {})], {"page": "p"}, "404"),
        ([{"data": ROWS, "has_more": True}, (404, {})], {"page": "p"}, "`has_more` said that there is more"),
        ([{"data": [{"id": None}]}], {"cursor": {"path": "data[-1].id", "param": "a"}}, "nothing at data[-1].id"),
    ],
)
def test_an_end_that_may_hide_rows_is_an_error(box, site, answers, settings, complaint):
    site.in_turn(*answers)
    assert complaint in read(box, site, select="data", **settings).error


def test_a_wrong_cursor_path_is_told_from_a_last_page(box, site):
    cursor = {"path": "meta.next", "param": "after"}
    site.answer = lambda request: {"data": [{"id": 1}], "meta": {"next_cursor": "b"}}
    assert "`meta.next_cursor` shows that there is more" in read(box, site, select="data", cursor=cursor).error
    site.answer = lambda request: {"data": [{"id": 1}], "has_more": False, "meta": {"next_cursor": None}}
    assert read(box, site, select="data", cursor=cursor).status == "success"
