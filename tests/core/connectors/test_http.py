import asyncio
import threading
from decimal import Decimal

import pytest

from querylane_tui.core.connectors.http.pacing import Pace
from querylane_tui.core.run.control import Control
from tests.sandbox import until
from tests.servers import make_certificate
from tests.web import HANG_UP

TOKEN = "tok-8f3a/9+x"
ITEMS = [{"id": n} for n in range(5)]


@pytest.fixture(autouse=True)
def api(box, site):
    box.configure(
        connections={
            "api": {"type": "http", "url": f"{site.url}/v1?key=k", "token": TOKEN, "headers": {"X-Team": "data"}}
        }
    )


def get(box, **request):
    box.add("it", template="read_http", params={"request": {"connection": "api", **request}})
    return box.run().nodes["it"]


def send(box, rows, **request):
    box.add("rows", f"FROM range({rows}) AS t(id)")
    box.add(
        "out", template="write_http", inputs={"source": "rows"}, params={"request": {"connection": "api", **request}}
    )
    return box.run().nodes["out"]


def test_a_request_is_built_from_its_settings_and_its_connection(box, site):
    site.in_turn(b'{"n": 12345678901234567890.5}')
    assert (
        get(
            box, url="/orders?a=1", query={"q": "x&y=é", "on": True}, headers={"X-Own": "1"}, body={"price": 1.10}
        ).error
        is None
    )
    [request] = site.received
    assert (request.method, request.path, request.query) == (
        "POST",
        "/v1/orders",
        {"key": "k", "a": "1", "q": "x&y=é", "on": "true"},
    )
    assert request.headers.items() >= {"authorization": f"Bearer {TOKEN}", "x-team": "data", "x-own": "1"}.items()
    assert (request.body, box.rows("it")) == (b'{"price":1.1}', [{"n": Decimal("12345678901234567890.5")}])


def part(start):
    return ITEMS[int(start) : int(start) + 2]


@pytest.mark.parametrize(
    "settings, answer",
    [
        (
            {"select": "a.items", "next": "more"},
            lambda at: {"a": {"items": part(at)}, "more": f"?at={at + 2}" if at < 4 else None},
        ),
        ({}, lambda at: (200, part(at), {"Link": f'</x>; rel="prev", <?at={at + 2}>; rel="next"' if at < 4 else ""})),
        ({"page": "at"}, lambda at: part(2 * at - 2)),
        ({"page": "at", "query": {"at": 0}}, lambda at: part(2 * at)),
        ({"offset": "at", "select": "items"}, lambda at: {"items": part(at)}),
        (
            {"select": "items", "cursor": {"path": "meta.next", "param": "at"}},
            lambda at: {"items": part(at), "meta": {"next": at + 2} if at < 4 else {}},
        ),
    ],
)
def test_every_kind_of_paging_gets_every_row(box, site, settings, answer):
    site.answer = lambda request: answer(int(request.query.get("at", 0)))
    assert get(box, **settings).error is None
    assert box.rows("it") == ITEMS
    assert all(request.query["key"] == "k" for request in site.received)


@pytest.mark.parametrize(
    "settings, answer, cause",
    [
        ({"next": "more"}, {"more": "/again"}, "leads back to an earlier one"),
        ({"page": "p"}, ITEMS, "repeats an earlier one"),
        ({"page": "p"}, {"items": []}, "`select` must lead to the list"),
        ({"select": "items"}, {"note": "quota"}, 'Path items is not in the reply. The reply: {"note": "quota"}'),
        ({}, b"<html>Sign in</html>", "Expected JSON, but the reply is HTML"),
        ({}, b'[{"id": 1},', "cut short"),
        ({}, (200, b"[]", {"Content-Length": 9}), "complete message body"),
        ({}, (401, {"bad": f"{'.' * 185}{TOKEN}"}), "401 Unauthorized"),
        ({}, (302, b"", {"Location": "/v1"}), "More than 10 redirects"),
        ({}, (429, b"", {"Retry-After": "86400"}), "It asks us to wait 86400 s"),
        ({"max_megabytes": 1}, b" " * 2**21, "larger than 1 MB"),
    ],
    ids=range(11),
)
def test_a_bad_reply_fails_the_node_with_its_cause_and_no_secret(box, site, settings, answer, cause):
    site.in_turn(ITEMS)
    get(box)
    site.in_turn(answer)
    error = get(box, **settings).error
    assert cause in error and TOKEN[:4] not in error
    assert box.rows("it") == ITEMS


def test_paging_that_never_ends_is_stopped(box, site):
    site.answer = lambda request: [request.query]
    assert "Raise `max_pages`" in get(box, page="p", max_pages=5).error


def test_a_read_is_retried_and_waits_as_it_is_told(box, site, monkeypatch):
    waits = []
    monkeypatch.setattr(Pace, "hold", lambda pace, seconds: waits.append(seconds))
    site.in_turn(HANG_UP, (503, b""), (429, b"", {"Retry-After": "7"}), ITEMS)
    assert (get(box).error, waits) == (None, [0, 0, 7])


def test_csv_and_empty_replies_are_read(box, site):
    site.in_turn((200, b"id;n\n1;2,5\n", {"Content-Type": "text/csv"}), (204, b""))
    assert (get(box).error, box.rows("it")) == (None, [{"id": 1, "n": Decimal("2.5")}])
    assert (get(box, select="items").error, box.rows("it")) == (None, [])


@pytest.mark.parametrize("how", ["redirect", "next", "link", "url"])
def test_credentials_stay_with_their_origin(box, site, sites, how):
    other = sites()
    cookie = {"Set-Cookie": "session=1"}
    answers = {
        "redirect": (307, b"", {"Location": other.url}),
        "next": (200, {"next": other.url}, {}),
        "link": (200, [], {"Link": f"<{other.url}>; rel=next"}),
    }
    site.answer = lambda request: (*answers[how][:2], answers[how][2] | cookie)
    settings = (
        {"url": other.url}
        if how == "url"
        else {"headers": {"X-Own": "1"}} | ({"next": "next"} if how == "next" else {})
    )
    assert get(box, **settings).error is None
    [request] = other.received
    assert not request.query and not {"authorization", "x-team", "x-own", "cookie"} & set(request.headers)


def test_certificates_are_verified(box, sites, tmp_path):
    certificate = make_certificate(tmp_path)
    connection = {"type": "http", "url": sites(certificate).url}
    box.configure(connections={"api": connection})
    assert "certificate verify failed" in get(box).error
    box.configure(connections={"api": connection | {"sslrootcert": str(certificate[0])}})
    assert get(box).error is None


def test_a_silent_server_times_out_and_can_be_cancelled(box, site):
    release = threading.Event()
    site.answer = lambda request: release.wait()
    assert "No complete reply within 0.05 s" in get(box, timeout=0.05).error
    box.add("it", params={"request": {"connection": "api", "url": "slow"}})

    async def cancelled():
        control = Control()
        run = asyncio.ensure_future(box.start(control=control))
        await asyncio.to_thread(until, lambda: site.received[-1].path.endswith("slow"))
        control.cancel()
        return await run

    assert asyncio.run(cancelled()).status == "cancelled"
    release.set()


def test_rows_go_in_batches_or_one_by_one_and_none_means_no_request(box, site):
    assert send(box, 5, batch=2).notes == ["Sent 5 rows by POST api."]
    send(box, 2, each=True, method="put")
    send(box, 0)
    assert site.bodies == [part(0), part(2), part(4), *part(0)]
    assert site.received[-1].method == "PUT"


@pytest.mark.parametrize(
    "second, ending",
    [
        (HANG_UP, "Sent 2 of 5 rows, and 2 more may have arrived."),
        ((502, b""), "Sent 2 of 5 rows, and 2 more may have arrived."),
        ((400, b""), "400 Bad Request. Sent 2 of 5 rows."),
        ((302, b"", {"Location": "/login"}), "302 Found. Sent 2 of 5 rows, and 2 more may have arrived."),
    ],
)
def test_a_write_that_may_have_landed_is_not_repeated_and_says_how_much_was_sent(box, site, second, ending):
    site.in_turn({}, second, {})
    assert send(box, 5, batch=2).error.endswith(ending)
    assert len(site.received) == 2


def test_a_write_that_was_turned_away_is_sent_again(box, site):
    site.in_turn((429, b""), (503, b"", {"Retry-After": "0"}), {})
    assert (send(box, 1).error, len(site.received)) == (None, 3)


@pytest.mark.parametrize(
    "request_, cause",
    [
        ({"url": "/x"}, "Give a whole URL"),
        ({"url": "http://x", "each": True}, "no effect in a source"),
        ({"url": "http://x", "page": "p", "next": "n"}, "Choose one"),
    ],
)
def test_settings_that_make_no_sense_are_refused(box, request_, cause):
    box.add("it", template="read_http", params={"request": request_})
    assert cause in box.problems()[0]
