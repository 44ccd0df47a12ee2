"""What a reply says besides its status, and what it mustn't give away."""

import base64
import json
import selectors
import socket
import socketserver
import threading

import httpx
import pytest

from querylane_tui.core.connectors.http.proxies import proxy_for


def get(box, url="", **request):
    box.add("it", template="read_http", params={"request": {"url": url, **request}})
    return box.run().nodes["it"]


def send(box, url, **request):
    box.add("rows", "FROM range(3) AS t(id)")
    box.add("out", template="write_http", inputs={"source": "rows"}, params={"request": {"url": url, **request}})
    return box.run("+out").nodes["out"]


@pytest.mark.parametrize(
    "reply",
    [
        {"data": {"users": [{"id": 1}] * 100}, "errors": [{"message": "Too costly"}]},
        {"ok": False, "error": "Too costly"},
        {"success": False, "message": "Too costly"},
        {"jsonrpc": "2.0", "id": 1, "error": {"message": "Too costly"}},
        {"error": "Too costly"},
        {"data": None, "error": {"message": "Too costly"}},
        {"data": [], "errors": "Too costly"},
        {"Success": False, "Errors": ["Too costly"], "Data": []},
        [{"data": {"id": 1}}, {"data": None, "errors": [{"message": "Too costly"}]}],
    ],
)
def test_a_reply_that_reports_an_error_fails_unless_that_is_data(box, site, reply):
    site.in_turn(reply)
    assert "Too costly" in get(box, site.url).error
    assert get(box, site.url, errors_are_data=True).error is None
    site.in_turn({"ok": True}, reply)
    assert "Too costly" in (error := send(box, site.url, each=True).error) and "Sent 1 of 3 rows" in error
    assert send(box, site.url, errors_are_data=True).error is None


@pytest.mark.parametrize(
    "reply, settings",
    [
        ({"data": [1], "errors": []}, {}),
        ({"runs": 9, "errors": 2, "ok": 0}, {}),
        ([{"ok": False}], {}),
        ({"id": 7, "error": "The disk was full"}, {}),
        ({"mean": 4, "error": 0.5}, {}),
        ({"errors": [{"id": 1}]}, {"select": "errors"}),
    ],
)
def test_other_uses_of_those_keys_are_data(box, site, reply, settings):
    site.in_turn(reply)
    assert get(box, site.url, **settings).error is None


@pytest.mark.parametrize(
    "word, sent_as, said, settings",
    [
        ("Łódź", "cp1250", "windows-1250", {}),
        ("髙橋①", "cp932", '"Shift_JIS"', {}),
        ("朱镕基", "gbk", "gb2312", {}),
        ("Café €", "cp1252", "ISO-8859-1", {}),
        ("Café €", "utf-8", "ISO-8859-1", {}),
        ("Łódź", "utf-16", "utf-16", {}),
        ("Łódź", "utf-8-sig", "utf8mb4", {}),
        ("Łódź", "cp1250", "utf-8", {"encoding": "cp1250"}),
    ],
)
@pytest.mark.parametrize("type, text", [("text/csv", "city\n{}\n"), ("application/json", '[{{"city": "{}"}}]')])
def test_a_reply_is_read_in_its_charset(box, site, word, sent_as, said, settings, type, text):
    site.in_turn((200, text.format(word).encode(sent_as), {"Content-Type": f"{type}; charset={said}"}))
    assert (get(box, site.url, **settings).error, box.rows("it")) == (None, [{"city": word}])


def test_a_reply_takes_the_settings_that_its_reader_asks_for(box, site):
    site.in_turn((200, b"17;1.234\n", {"Content-Type": "text/csv"}))
    assert get(box, site.url, header=False, decimal=",").error is None
    assert box.rows("it") == [{"column1": 17, "column2": 1234}]


@pytest.mark.parametrize(
    "link, pages",
    [
        ('</2;v=1,2>; rel="next"', 2),
        ('</0>; rel=prev; title="a, <b>; rel=next", </2> ;REL = Next', 2),
        ('</2>; cursor="MTIz=="; crossorigin; rel="last next"', 2),
        ('</2>; title="say \\"hi\\""; rel=next, </9>; rel=last', 2),
        ('</2>; rel="next-archive"; title="; rel=next"', 1),
    ],
)
def test_link_headers_are_read_by_their_grammar(box, site, link, pages):
    site.answer = lambda request: [{"id": 2}] if request.path.startswith("/2") else (200, [{"id": 1}], {"Link": link})
    assert get(box, f"{site.url}/1").outputs["result"].rows == pages


def test_a_403_is_tried_again_only_if_it_says_when(box, site):
    for attempt in (get, send):
        site.in_turn((403, {}, {"Retry-After": "0"}), [])
        assert attempt(box, site.url).error is None
    site.in_turn((403, {}), [])
    assert "403" in get(box, site.url).error


@pytest.mark.parametrize("where", ["secret", "connection", "request"])
def test_a_server_that_echoes_credentials_leaks_none(box, site, monkeypatch, where):
    site.answer = lambda request: (401, {"args": request.query, "auth": request.headers["authorization"]})
    url = site.url.replace("//", "//bob:zebra%2B9911@") + "/?key=Okapi&format=json"
    monkeypatch.setenv("URL", url)
    box.configure(connections={"api": {"type": "http", "url": {"env": "URL"} if where == "secret" else url}})
    error = (get(box, url) if where == "request" else get(box, connection="api")).error
    assert '"key": "***"' in error and "json" in error
    assert "9911" not in error and base64.b64encode(b"bob:zebra+9911").decode()[:12] not in error


def test_a_secret_in_a_body_is_refused_and_not_sent_as_written(box, site):
    box.add("it", template="read_http", params={"request": {"url": site.url, "body": {"a": [{"env": "KEY"}]}}})
    assert "A body can't take { env = … }" in box.problems()[0]
    assert get(box, site.url, body=json.dumps({"env": "prod"})).error is None


@pytest.mark.parametrize(
    "exceptions, url, is_direct",
    [
        ("localhost,[::1]", "http://[::1]:80/", True),
        ("::1", "http://[::1]/", True),
        ("[::1], fd00::/8", "http://example.test/", False),
        ("127.0.0.0/8", "http://127.1.2.3/", True),
        (".example.test", "https://api.example.test/", True),
        ("example.test", "https://myexample.test/", False),
        ("example.test:8080", "http://example.test/", False),
        ("http://example.test:80", "http://example.test/", True),
        ("a,*", "http://example.test/", True),
    ],
)
def test_no_proxy_takes_what_people_write(monkeypatch, exceptions, url, is_direct):
    for scheme in ("http", "https"):
        monkeypatch.setenv(f"{scheme}_proxy", "127.0.0.1:9")
    monkeypatch.setenv("no_proxy", exceptions)
    assert proxy_for(httpx.URL(url)) == (None if is_direct else "http://127.0.0.1:9")


class Socks(socketserver.BaseRequestHandler):
    """Takes a request for any name to the port that it asks for, on loopback."""

    def handle(self):
        client = self.request
        client.recv(64)
        client.sendall(b"\5\0")
        port = int.from_bytes(client.recv(300)[-2:])
        with socket.create_connection(("127.0.0.1", port)) as server, selectors.DefaultSelector() as ready:
            client.sendall(b"\5\0\0\1" + bytes(6))
            ready.register(client, selectors.EVENT_READ, server)
            ready.register(server, selectors.EVENT_READ, client)
            while data := (key := ready.select()[0][0]).fileobj.recv(65536):
                key.data.sendall(data)


def test_a_request_goes_through_a_socks_proxy(box, site, monkeypatch):
    site.in_turn([{"id": 1}])
    url = f"http://behind-the-proxy.invalid:{site.server_port}"
    monkeypatch.setenv("no_proxy", "[::1]")
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Socks) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("http_proxy", f"socks5h://127.0.0.1:{proxy.server_address[1]}")
        assert get(box, url).error is None
        proxy.shutdown()
    monkeypatch.setenv("http_proxy", "socks4://127.0.0.1:9")
    assert "socks4 proxy" in get(box, url).error


@pytest.mark.parametrize(
    "reply",
    [
        {"Information": "Our standard API rate limit is 25 requests per day."},
        {"Note": "Our standard API call frequency is 5 calls per minute."},
        {"status": 429, "title": "Slow down"},
    ],
)
def test_a_refusal_with_a_good_status_is_no_row(box, site, reply):
    site.in_turn(reply)
    assert "a refusal in the place of rows" in get(box, site.url).error
    assert get(box, site.url, errors_are_data=True).error is None


def test_a_job_that_has_not_finished_is_no_row(box, site):
    site.in_turn({"kind": "bigquery#queryResponse", "jobComplete": False})
    assert "`jobComplete` says that it lacks some rows" in get(box, site.url).error
