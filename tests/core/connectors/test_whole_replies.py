"""A reply that says there is more gives all the rows, or fails."""

import gzip
import time
import zlib

import pytest

from querylane_tui.core.connectors.http import pacing
from tests.paged_apis import DjangoOffsets, DjangoPageNumbers, GitHubGraphQL, HubSpot, MicrosoftGraph, Salesforce, Slack

FIVE = [{"id": id} for id in range(1, 6)]
CSV = b"id\n" + b"".join(b"%d\n" % n for n in range(10_000))


def read(box, site, **settings):
    box.add("it", template="read_http", params={"request": {"url": site.url} | settings})
    return box.run().nodes["it"]


@pytest.mark.parametrize("api", [MicrosoftGraph, Salesforce, HubSpot, Slack, GitHubGraphQL, DjangoOffsets])
def test_a_first_page_is_read_alone_only_on_request(box, site, api):
    site.answer = api(7)
    request = {key: value for key, value in api.request.items() if key in ("select", "body")} | {"query": {"offset": 0}}
    assert "max_pages = 1" in read(box, site, **request).error
    assert read(box, site, **request, max_pages=1).error is None and 0 < len(box.rows("it")) < 7
    site.answer = api(1)
    assert read(box, site, **request).error is None


@pytest.mark.parametrize(
    "more, headers",
    [
        ({"meta": {"page": {"total": "5"}}}, {}),
        ({"total_pages": 3}, {}),
        ({"links": [{"rel": "self", "href": "/"}, {"rel": "next", "href": "/2"}]}, {}),
        ({"isLast": False}, {}),
        ({"rowCount": 5}, {}),
        ({"link": [{"relation": "next", "url": "/2"}]}, {}),
        ({"offset": "itrA1/recB2"}, {}),
        ({"cursor": "bXk"}, {}),
        ({"after": "t3_abc", "before": None}, {}),
        ({"metadata": {"continue": "ZW5j"}}, {}),
        ({"count": 2, "total": 5}, {}),
        ({"count": 2, "next": "/2"}, {}),
        ({"_shards": {"total": 2}, "total": {"value": 5}}, {}),
        ({"pagination": {"more_items_in_collection": True}}, {}),
        ({"pagination": {"next_start": 2}}, {}),
        ({"bookmark": "g1AAA"}, {}),
        ({"cursor": "2026-11-02T10:00:00.000Z"}, {}),
        ({"topic_list": {"more_topics_url": "/latest?page=1"}}, {}),
        ({"PaginationToken": "abc"}, {}),
        ({"next_batch": "p19"}, {}),
        ({"position": "aFMtV3R0eXBlPVJFU1RfQVBJ%3D"}, {}),
        ({"endOfRecords": False}, {}),
        ({"hitCount": 5}, {}),
        ({"itemsTotal": 5}, {}),
        ({}, {"x-ms-continuation-NextPartitionKey": "1!8!U21pdGg-"}),
        ({"meta": {"hits": 5, "offset": 0}}, {}),
        ({"estimatedTotalHits": 5}, {}),
        ({}, {"CB-AFTER": "2"}),
        ({}, {"X-Next-Page": "2"}),
        ({}, {"X-Total-Count": "5"}),
        ({}, {"Content-Range": "0-1/5"}),
    ],
)
def test_any_sign_of_more_rows_fails_a_request_without_paging(box, site, more, headers):
    site.in_turn((200, {"rows": FIVE[:2], **more}, headers))
    assert "max_pages = 1" in read(box, site, select="rows").error


@pytest.mark.parametrize(
    "rest, headers",
    [
        ({"total": "129.90"}, {}),
        ({"total": 129.9}, {}),
        ({"cursor": "bXk", "has_more": False}, {}),
        ({"paging": {"cursors": {"after": "bXk"}}}, {}),
        ({"offset": "0", "after": "2026-01-01T00:00:00Z"}, {}),
        ({"total": 5, "next": "/past-the-end"}, {}),
        ({"links": {"next": {"href": None}}, "has_more": False, "next_page": 0}, {"X-Next-Page": ""}),
        ({"included": [{"links": {"next": "/others"}}]}, {}),
        ({"recordsTotal": 90, "recordsFiltered": 5}, {}),
    ],
)
def test_a_whole_list_is_not_taken_for_a_part(box, site, rest, headers):
    site.in_turn((200, {"rows": [row | {"next": 7, "total": 99} for row in FIVE], **rest}, headers))
    assert read(box, site, select="rows").error is None


def test_a_reply_that_is_one_row_may_have_a_total_and_not_a_cursor(box, site):
    site.in_turn({"lines": FIVE, "total": 130, "next": "ship"})
    assert read(box, site).error is None
    site.in_turn({"lines": FIVE, "nextPageToken": "abc"})
    assert "nextPageToken" in read(box, site).error


@pytest.mark.parametrize("stated", [{}, {"totalElements": 5}, {"totalPages": 3}])
@pytest.mark.parametrize("count", [1, 5])
def test_pages_that_count_from_zero_lose_no_row(box, site, stated, count):
    stated = {key: count if value == 5 else (count + 1) // 2 for key, value in stated.items()}
    site.answer = lambda request: {"rows": FIVE[:count][2 * int(request.query["page"]) :][:2], **stated}
    assert "query = { page = 0 }" in read(box, site, select="rows", page="page").error
    assert read(box, site, select="rows", page="page", query={"page": 0}).error is None
    assert box.rows("it") == FIVE[:count]


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("values", [[1, 2, 3], [1, 2, 3, 4, 5, 6, 7], [1, 2, 3, 3, 4], [1, 1, 1, 1, 2]])
def test_an_offset_may_count_from_zero_or_one(box, site, first, values):
    rows = [{"value": value} for value in values]
    site.answer = lambda request: rows[max(int(request.query["offset"]) - first, 0) :][:3]
    error = read(box, site, offset="offset").error
    if values[:3] == [1, 1, 1]:
        assert "query = { offset = 1 }" in error
        error = read(box, site, offset="offset", query={"offset": first}).error
    assert error is None and box.rows("it") == rows


def test_an_empty_object_ends_a_list_whose_rows_have_all_come(box, site):
    site.in_turn({"count": 5, "rows": FIVE}, {})
    assert read(box, site, select="rows", offset="offset").error is None
    site.in_turn({"count": 9, "rows": FIVE}, {})
    assert read(box, site, select="rows", offset="offset").error


@pytest.mark.parametrize("page_zero", [(400, {}), (500, {}), [], FIVE[:2], FIVE[3:]])
def test_pages_that_count_from_one_need_no_setting(box, site, page_zero):
    site.answer = lambda request: FIVE[2 * n - 2 :][:2] if (n := int(request.query["page"])) else page_zero
    assert read(box, site, page="page").error is None and box.rows("it") == FIVE


@pytest.mark.parametrize("stated", [{"total": 5}, {"total_pages": 3}])
@pytest.mark.parametrize("beyond", ["refuses", "repeats"])
def test_paging_ends_where_the_replies_say(box, site, stated, beyond):
    def answer(request):
        page = int(request.query["page"])
        if page > 3 and beyond == "refuses":
            return 400, {}
        return {"rows": FIVE[2 * min(page, 3) - 2 :][:2], **stated}

    site.answer = answer
    assert read(box, site, select="rows", page="page").error is None and box.rows("it") == FIVE


def test_a_capped_offset_fails_unless_the_total_is_disowned(box, site):
    site.answer = lambda request: {"rows": FIVE[:4][int(request.query["at"]) :][:2], "total": 5}
    assert "says 5 rows, and 4 came" in read(box, site, select="rows", offset="at").error
    assert read(box, site, select="rows", offset="at", total=False).error is None
    assert read(box, site, select="rows", offset="at", query={"at": 2}).error is None


def test_an_early_404_is_no_end(box, site):
    api = DjangoPageNumbers(7)
    site.answer = lambda request: (404, {}) if request.query["page"] == "2" else api(request)
    assert "`next` said that there is more" in read(box, site, **api.request).error


def test_a_deletion_between_two_pages_starts_the_read_again(box, site):
    api = DjangoOffsets(7)

    def answer(request):
        if len(site.received) == 2:
            del api.rows[0]
        return api(request)

    site.answer = answer
    assert read(box, site, **api.request).error is None and box.rows("it") == api.rows


@pytest.mark.parametrize("status, complaint", [(202, "isn't ready"), (206, "Partial Content")])
def test_a_status_that_promises_no_whole_reply_fails(box, site, status, complaint):
    site.in_turn((status, FIVE))
    assert complaint in read(box, site).error


def test_a_file_is_counted_against_its_headers(box, site):
    site.in_turn((200, b"id\n1\n", {"Content-Type": "text/csv", "X-Total-Count": "2"}))
    assert "say 2 rows, and 1 came" in read(box, site).error


@pytest.mark.parametrize(
    "encoding, body",
    [
        ("gzip", gzip.compress(CSV[:20_000]) + gzip.compress(CSV[20_000:])),
        ("deflate", zlib.compress(CSV)),
        ("deflate", zlib.compress(CSV, wbits=-15)),
    ],
    ids=["two members", "deflate", "raw deflate"],
)
def test_a_compressed_reply_is_whole_or_fails(box, site, encoding, body):
    headers = {"Content-Type": "text/csv", "Content-Encoding": encoding}
    site.in_turn((200, body, headers))
    assert read(box, site).outputs["result"].rows == 10_000
    site.in_turn((200, body[:-100], headers))
    assert "cut short" in read(box, site).error


def test_a_write_that_is_redirected_may_have_arrived(box, site):
    box.add("rows", "SELECT 1 AS id")
    box.add("send", template="write_http", inputs={"source": "rows"}, params={"request": {"url": site.url}})
    site.in_turn((302, b"", {"Location": "/thanks"}))
    assert "1 more may have arrived" in box.run().nodes["send"].error
    site.in_turn({})
    box.run()
    assert len({request.headers["idempotency-key"] for request in site.received}) == 1


@pytest.mark.parametrize("status", [403, 429])
@pytest.mark.parametrize("reset", [lambda: 30, lambda: int(time.time()) + 30, lambda: int(time.time() + 30) * 1000])
def test_a_rate_limit_is_waited_out(box, site, monkeypatch, status, reset):
    held = []
    monkeypatch.setattr(pacing.Pace, "hold", lambda self, seconds: held.append(seconds))
    site.in_turn((status, {}, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": reset()}), FIVE)
    assert read(box, site).error is None and 10 < held[0] <= 31


def test_a_page_past_the_total_may_leave_its_list_out(box, site):
    site.in_turn((200, {"total": 5, "rows": FIVE}, {}), (200, {"total": 5}, {}))
    assert read(box, site, select="rows", page="page").error is None and box.rows("it") == FIVE


def test_rows_beside_their_description_in_a_list_are_counted(box, site):
    site.in_turn((200, [{"total": 5}, FIVE], {}), (200, [{"total": 9}, FIVE], {}))
    assert read(box, site, select="[1]").error is None and box.rows("it") == FIVE
    assert "total = false" in read(box, site, select="[1]").error


def test_more_may_name_a_flag_that_marks_the_last_page(box, site):
    pages = [{"rows": FIVE[:2], "end_of_stream": False}, {"rows": FIVE[2:], "end_of_stream": True}]
    site.in_turn(*((200, page | {"url": f"/{n}"}, {}) for n, page in enumerate(pages)))
    assert read(box, site, select="rows", next="url", more="end_of_stream").error is None and box.rows("it") == FIVE


def test_links_past_the_total_are_not_followed(box, site):
    site.in_turn(*((200, {"rows": rows, "total": 5, "next": f"/{len(rows)}"}, {}) for rows in (FIVE, [])))
    assert read(box, site, select="rows", next="next").error is None and box.rows("it") == FIVE


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        *((flag, True) for flag in ("timed_out", "incomplete_results", "truncated", "partial", "preview")),
        ("rows_truncated", 5),
        ("jobComplete", False),
        ("warnings", ["results truncated due to limit"]),
    ],
)
def test_a_search_that_gave_up_fails_though_its_total_has_come(box, site, flag, value):
    site.in_turn((200, {"rows": FIVE, "total": 5, flag: value}, {}))
    assert f"`{flag}` says that it lacks some rows" in read(box, site, select="rows").error


@pytest.mark.parametrize("failure", [{"status": "error"}, {"status": "OVER_LIMIT", "error_message": "Over the quota"}])
def test_a_failure_beside_an_empty_list_is_no_empty_night(box, site, failure):
    site.in_turn((200, {"rows": [], **failure}, {}))
    assert "reports an error" in read(box, site, select="rows").error


@pytest.mark.parametrize(
    "onward, place",
    [
        ({"link": [{"relation": "self", "url": "/"}, {"relation": "next", "url": "/?p=2"}]}, "link.next"),
        ({"paging": {"next": {"after": "2", "link": "/?p=2"}}}, "paging.next.link"),
    ],
)
def test_the_place_that_an_error_names_can_be_followed(box, site, onward, place):
    site.answer = lambda request: {"rows": FIVE[2:]} if "p" in request.query else {"rows": FIVE[:2], **onward}
    assert f"`{place}`" in read(box, site, select="rows").error
    assert read(box, site, select="rows", next=place).error is None
    assert box.rows("it") == FIVE


def test_a_token_in_a_header_can_be_followed(box, site):
    pages = {None: (b"id\n1\n2\n", "MTAw"), "MTAw": (b"id\n3\n4\n5\n", "null")}

    def answer(request):
        body, token = pages[request.query.get("locator")]
        return 200, body, {"Content-Type": "text/csv", "Sforce-Locator": token}

    site.answer = answer
    assert "`sforce-locator`" in read(box, site).error
    assert read(box, site, cursor={"path": "Sforce-Locator", "param": "locator"}).error is None
    assert box.rows("it") == FIVE


@pytest.mark.parametrize("second", [b"", {"rows": {}, "message": "Slow down"}, {"rows": None}])
def test_a_later_reply_that_is_no_page_is_not_the_end(box, site, second):
    site.in_turn({"rows": FIVE[:2], "has_more": True, "next": "2"}, (200, second, {"Content-Type": "application/json"}))
    assert "no list of rows" in read(box, site, select="rows", cursor={"path": "next", "param": "c"}).error


def test_an_error_code_beside_no_rows_is_an_error(box, site):
    site.in_turn({"code": 0, "rows": FIVE}, {"code": 429, "rows": None})
    assert "reports an error" in read(box, site, select="rows", offset="skip").error


def test_a_search_that_lost_a_shard_fails(box, site):
    site.answer = lambda request: {"_shards": {"failed": 1}, "rows": FIVE}
    assert "_shards.failed" in read(box, site, select="rows").error


@pytest.mark.parametrize("total, fails", [(7, True), (5, False)])
def test_a_page_that_is_read_as_one_row_must_be_whole_too(box, site, total, fails):
    site.in_turn({"maxResults": 5, "total": total, "issues": FIVE})
    assert bool(read(box, site).error) == fails


@pytest.mark.parametrize("count", [0, 5])
def test_an_object_without_its_list_has_no_rows(box, site, count):
    site.answer = lambda request: {"Found": {"Invoice": FIVE} if int(request.query["skip"]) < count else {}}
    assert read(box, site, select="Found.Invoice", offset="skip").error is None
    assert box.rows("it") == FIVE[:count]


@pytest.mark.parametrize("key", ["id", "sha"])
def test_a_row_that_is_pushed_onto_a_linked_page_comes_once(box, site, key):
    rows = [{key: number} for number in range(5)]
    site.in_turn({"rows": rows[:3], "next": "?page=2"}, {"rows": rows[2:], "next": None})
    assert read(box, site, select="rows", next="next").error is None and box.rows("it") == rows


def test_a_deletion_between_links_that_count_rows_starts_the_read_again(box, site):
    rows = [{"id": number} for number in range(7)]

    def answer(request):
        if len(site.received) == 2:
            del rows[0]
        offset = int(request.query.get("offset", 0))
        link = f"?offset={offset + 3}" if offset + 3 < len(rows) else None
        return {"count": len(rows), "next": link, "results": rows[offset : offset + 3]}

    site.answer = answer
    assert read(box, site, select="results", next="next").error is None and box.rows("it") == rows


def test_a_total_that_is_named_after_the_rows_counts(box, site):
    site.in_turn({"transactions": [{"id": 1}], "total_transactions": 25})
    assert "`total_transactions` says 25 rows" in read(box, site, select="transactions").error


def test_a_reply_with_only_a_count_of_nothing_has_no_rows(box, site):
    site.in_turn({"resultSizeEstimate": 0})
    assert read(box, site, select="messages").error is None and box.rows("it") == []


def test_an_empty_page_that_promises_more_is_not_the_end(box, site):
    pages = [[{"id": 1}], [], [{"id": 2}]]
    site.in_turn(*({"rows": rows, "has_more": rows is not pages[-1]} for rows in pages), {"rows": []})
    assert read(box, site, select="rows", page="page", query={"page": 1}).error is None
    assert box.rows("it") == [{"id": 1}, {"id": 2}]


@pytest.mark.parametrize(
    "refusal", [{"rows": [], "status": "INVALID_REQUEST"}, {"status": "0", "message": "NOTOK", "rows": "Too many"}]
)
def test_a_refusal_on_a_later_page_is_not_the_end(box, site, refusal):
    site.in_turn({"rows": [{"id": 1}], "token": "a"}, refusal)
    assert "reports an error" in read(box, site, select="rows", cursor={"path": "token", "param": "t"}).error


@pytest.mark.parametrize("select", [{}, {"select": "data"}, {"select": "data.orders"}])
def test_a_list_that_goes_on_is_noticed_from_above_it(box, site, select):
    site.in_turn({"data": {"orders": {"nodes": [{"id": 1}], "pageInfo": {"hasNextPage": True}}}})
    assert "`data.orders.pageInfo.hasNextPage`" in read(box, site, **select).error


def test_a_reply_past_the_end_may_state_the_count_alone(box, site):
    site.in_turn({"rows": [{"id": 1}, {"id": 2}], "rowCount": 3}, {"rows": [{"id": 3}], "rowCount": 3}, {"rowCount": 3})
    assert read(box, site, select="rows", offset="offset").error is None and len(box.rows("it")) == 3


def test_pages_that_list_their_furthest_row_first_do_not_repeat_rows(box, site):
    site.in_turn(*([{"id": id} for id in ids] for ids in ((3, 2, 1), (4, 3, 2), ())))
    assert "from [0]" in read(box, site, cursor={"path": "[-1].id", "param": "after"}).error


@pytest.mark.parametrize(
    "sign", [{"next_chunk_index": 1}, {"meta": {"numRows": 7}}, {"incompleteSearch": True}, {"allData": False}]
)
def test_further_signs_of_a_partial_reply(box, site, sign):
    site.in_turn({"rows": [{"id": 1}]} | sign)
    assert next(iter(sign)) in read(box, site, select="rows").error


@pytest.mark.parametrize(
    "more, advice", [({"links": {"next": "/2"}}, 'next = "links.next"'), ({"next_cursor": "x"}, 'path = "next_cursor"')]
)
def test_the_error_names_the_setting_that_fits(box, site, more, advice):
    site.answer = lambda request: {"rows": FIVE[:2], **more}
    assert advice in read(box, site, select="rows").error


def test_a_cursor_that_repeats_the_request_is_no_sign(box, site):
    site.answer = lambda request: {"rows": FIVE, "cursor": request.query["cursor"], "position": "goalkeeper"}
    assert read(box, site, select="rows", query={"cursor": "2026-11-02T10:00:00Z"}).error is None


def test_an_offset_just_past_the_rows_points_onward(box, site):
    site.answer = lambda request: {"rows": FIVE, "offset": request.query.get("offset", "5")}
    assert "offset" in read(box, site, select="rows").error
    assert read(box, site, select="rows", query={"offset": 5}).error is None


@pytest.mark.parametrize("rows", [5, 4])
def test_a_last_page_that_comes_again_is_the_end_only_if_it_is_short(box, site, rows):
    site.answer = lambda request: FIVE[2 * min(max(int(request.query["page"]), 1), (rows + 1) // 2) - 2 :][:2]
    error = read(box, site, page="page").error
    assert (error is None and box.rows("it") == FIVE) if rows == 5 else "which is full" in error


@pytest.mark.parametrize("key", ["id", "InvoiceID", "order_number"])
def test_a_row_that_comes_twice_is_taken_once_or_shows_a_loss(box, site, key):
    for second, is_whole in (((3, 4, 5), True), ((2, 5, 6), False)):
        pages = {"1": (1, 2, 3), "2": second}
        site.answer = lambda request, pages=pages: [{key: n} for n in pages.get(request.query["page"], ())]
        error = read(box, site, page="page").error
        assert (error is None and len(box.rows("it")) == 5) if is_whole else "steady order" in error


@pytest.mark.parametrize(
    "reply, is_a_page",
    [
        ({"data": FIVE, "paging": {"next": "/2"}}, True),
        ({"d": {"results": FIVE, "__next": "/2"}}, True),
        ({"data": FIVE, "total": 7}, True),
        ({"items": FIVE, "total": 70, "next": "/orders/2"}, False),
    ],
)
def test_a_page_is_known_without_select(box, site, reply, is_a_page):
    site.answer = lambda request: reply
    assert bool(read(box, site).error) == is_a_page


@pytest.mark.parametrize("code, failing_page", [(40100, 1), (40100, 2), (99991400, 2)])
@pytest.mark.parametrize("nothing", [{}, None, []])
def test_an_error_code_is_no_end_of_the_list(box, site, code, failing_page, nothing):
    def answer(request):
        if int(request.query["page"]) >= failing_page:
            return {"code": code, "message": "Too many requests", "data": nothing}
        return {"code": 0, "message": "OK", "data": {"list": FIVE}}

    site.answer = answer
    assert read(box, site, select="data.list", page="page", query={"page": 1}).error


@pytest.mark.parametrize("stated", [{"total_number": 7}, {"total_page": 3}, {"page_count": 3}])
def test_further_names_of_a_total(box, site, stated):
    site.answer = lambda request: {"rows": FIVE, **stated}
    assert next(iter(stated)) in read(box, site, select="rows").error


def test_an_error_beside_the_rows_fails_however_deep_they_are(box, site):
    site.in_turn((200, {"results": [{"tables": [{"rows": FIVE}], "error": {"code": "TooLarge"}}]}, {}))
    assert "`results.0.error` says" in read(box, site, select="results[0].tables[0].rows").error


def test_a_page_may_have_nothing_but_the_next_token(box, site):
    pages = [{"rows": FIVE[:2], "token": "a"}, {"token": "b"}, {"rows": FIVE[2:]}]
    site.in_turn(*((200, page, {}) for page in pages))
    assert read(box, site, select="rows", cursor={"path": "token", "param": "t"}).error is None
    assert box.rows("it") == FIVE


def test_a_total_may_be_stated_on_the_first_page_alone(box, site):
    pages = [{"rows": FIVE[:3], "total": 5}, {"rows": FIVE[3:], "total": 0}, {"rows": [], "total": 0}]
    site.in_turn(*((200, page, {}) for page in pages))
    assert read(box, site, select="rows", offset="offset").error is None and box.rows("it") == FIVE


def test_a_pages_number_is_no_offset(box):
    box.add("it", template="read_http", params={"request": {"url": "http://127.0.0.1/", "offset": "page"}})
    assert 'Write page = "page"' in str(box.problems())


def test_an_offset_that_is_given_as_a_page_number_is_named(box, site):
    site.answer = lambda request: FIVE[int(request.query["start"]) :][:3]
    assert 'Set offset = "start"' in read(box, site, page="start").error
    assert read(box, site, offset="start").error is None and box.rows("it") == FIVE


@pytest.mark.parametrize("rows, is_refused", [(100, True), (99, False)])
@pytest.mark.parametrize("api", ["PostgREST", "QuickBooks"])
def test_a_page_that_is_full_at_the_servers_own_size_is_not_whole(box, site, api, rows, is_refused):
    page = [{"id": id} for id in range(rows)]
    request = {}
    if api == "PostgREST":
        site.in_turn((200, page, {"Content-Range": f"0-{rows - 1}/*"}))
    else:
        site.in_turn({"QueryResponse": {"Invoice": page, "startPosition": 1, "maxResults": rows, "totalCount": rows}})
        request = {"select": "QueryResponse.Invoice"}
    assert ("is a full page" in (read(box, site, **request).error or "")) == is_refused
    assert read(box, site, **request, max_pages=1).error is None
    assert read(box, site, **request, query={"limit": rows}).error is None


@pytest.mark.parametrize("end, is_whole", [({"type": "byPage"}, True), ({"type": "busy"}, False)])
def test_a_last_page_may_leave_out_its_rows(box, site, end, is_whole):
    site.in_turn({"rows": FIVE, "type": "byPage"}, end)
    assert (read(box, site, select="rows", offset="startRow").error is None) == is_whole


def test_a_count_of_nothing_under_meta_is_no_rows(box, site):
    site.in_turn({"meta": {"result_count": 0}})
    assert read(box, site, select="data").error is None and box.rows("it") == []


@pytest.mark.parametrize("count, is_whole", [(5, True), (2346, False)])
def test_records_that_are_keyed_by_id_are_counted(box, site, count, is_whole):
    site.in_turn({"result": {"trades": {f"T{row['id']}": row for row in FIVE}, "count": count}})
    assert (read(box, site, select="result.trades").error is None) == is_whole


@pytest.mark.parametrize(
    "end", [{"rows": FIVE[3:], "to": 0}, {"rows": FIVE[3:], "to": -1}, {"rows": FIVE[3:], "to": "b"}]
)
def test_a_cursor_ends_at_zero_or_at_an_empty_page_that_denies_more(box, site, end):
    site.in_turn({"rows": FIVE[:3], "to": "a"}, end, {"rows": [], "to": "c", "has_more": False}, (500, {}))
    assert read(box, site, select="rows", cursor={"path": "to", "param": "from"}).error is None
    assert box.rows("it") == FIVE
