"""HTTP servers on loopback that answer as a test tells them to."""

import json
import ssl
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from querylane_tui.core.connectors.http import client

HANG_UP = object()


@dataclass
class Received:
    method: str
    path: str
    query: dict
    headers: dict
    body: bytes


class Site(ThreadingHTTPServer):
    """`answer` takes what was received, and gives a body, or (status, body), or (status, body, headers)."""

    def __init__(self, certificate=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.received = lambda request: [], []
        self.url = f"http{'s://localhost' if certificate else '://127.0.0.1'}:{self.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def in_turn(self, *answers):
        remaining = list(answers)
        self.answer = lambda request: remaining.pop(0) if remaining[1:] else remaining[0]

    @property
    def bodies(self):
        return [json.loads(request.body) for request in self.received if request.body]

    def handle_error(self, request, client_address):
        """A client that hangs up is part of some tests."""


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Received(
            self.command,
            url.path,
            dict(parse_qsl(url.query)),
            {key.lower(): value for key, value in self.headers.items()},
            body,
        )
        self.server.received.append(request)
        if (answer := self.server.answer(request)) is HANG_UP:
            return
        status, content, headers = (*answer, {})[:3] if isinstance(answer, tuple) else (200, answer, {})
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in ({"Content-Length": len(content)} | headers).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = do_PUT = _serve

    def log_message(self, *arguments):
        pass


@pytest.fixture
def sites(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    monkeypatch.setattr(client, "PAUSES", (0, 0, 0, 0))
    started = []
    yield lambda certificate=None: started.append(Site(certificate)) or started[-1]
    for each in started:
        each.shutdown()
        each.server_close()


@pytest.fixture
def site(sites):
    return sites()
