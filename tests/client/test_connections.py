"""Both HTTP clients against a server with canned responses: proxies, time limits and broken connections."""

import asyncio
import base64
import contextlib
import http.server
import inspect
import json
import os
import select
import socket
import socketserver
import ssl
import threading
import time
from functools import partial
from types import SimpleNamespace

import pytest
import trustme

import tritonbuild as tb
from tritonbuild.client.route import Route
from tritonbuild.client.transport import parse_address

pytestmark = pytest.mark.fast

HOST = "triton.test"
TENSOR = {"data_type": "TYPE_FP32", "dims": [1]}
LOGIN = "Basic " + base64.b64encode(b"ann:p@ss").decode()


class Canned(http.server.BaseHTTPRequestHandler):
    """A mock Triton server. The name of the requested model selects its behavior."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        policy = {"decoupled": "/streams/" in self.path}
        tensors = {"input": [{"name": "x", **TENSOR}], "output": [{"name": "y", **TENSOR}]}
        self.respond(json.dumps({**tensors, "model_transaction_policy": policy}).encode())

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.headers["Peer"] = str(self.client_address[1])
        self.server.posts.append(self.headers)
        model = self.path.split("/")[-2]
        self.close_connection = model in ("hangs_up", "closes_afterwards")
        if model == "streams":
            self.respond(b'data: {"y": 1}\n\ndata: {"y": 2}\n\n')
        elif model != "hangs_up":
            body = b'{"outputs": [{"name": "y", "datatype": "FP32", "shape": [1], "data": [7]}]}'
            self.respond(body, pause=0.02 if model == "drips" else 0)

    def respond(self, body, pause=0):
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        for part in [bytes([byte]) for byte in body] if pause else [body]:
            self.wfile.write(part)
            time.sleep(pause)

    def log_message(self, *arguments):
        pass


class Proxy(socketserver.BaseRequestHandler):
    """Records the first request of each connection, and relays everything to the one server."""

    def handle(self):
        first = self.request.recv(1 << 16)
        self.server.seen.append(first.decode("latin-1"))
        if self.server.refuses:
            return self.request.sendall(b"HTTP/1.1 407 No\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
        with socket.create_connection(self.server.target) as upstream:
            if first.startswith(b"CONNECT"):
                self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                upstream.sendall(first)
            other = {self.request: upstream, upstream: self.request}
            while True:
                for source in select.select(list(other), [], [])[0]:
                    if not (data := source.recv(1 << 16)):
                        return None
                    other[source].sendall(data)


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    refuses = False

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.port, self.posts, self.seen, self.hung_up = self.server_address[1], [], [], threading.Event()

    def close_request(self, request):
        super().close_request(request)
        self.hung_up.set()

    def handle_error(self, *arguments):
        """Ignore errors, because clients disconnect early in these tests."""


@pytest.fixture(autouse=True)
def _only_this_machine(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    look_up = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *a, **k: look_up("127.0.0.1", *a, **k))


@pytest.fixture
def start(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")

    def start(handler, scheme="http", name=HOST):
        server = stack.enter_context(Server(handler))
        if scheme == "https":
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            authority.issue_cert(name).configure_cert(context)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(server.shutdown)
        return server

    with contextlib.ExitStack() as stack:
        yield start


def blocking(url, name="model", **options):
    with tb.Client(url, name, **options) as client:
        return [chunk.item() for chunk in client.stream([0])]


def asynchronous(url, name="model", **options):
    async def call():
        async with tb.AsyncClient(url, name, **options) as client:
            return [chunk.item() async for chunk in client.stream([0])]

    return asyncio.run(call())


both_clients = pytest.mark.parametrize("call", [blocking, asynchronous])


@both_clients
@pytest.mark.parametrize("proxy_scheme", ["http", "https"])
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_calls_go_through_the_proxy(start, tmp_path, monkeypatch, call, scheme, proxy_scheme):
    server, proxy = start(Canned, scheme), start(Proxy, proxy_scheme, "127.0.0.1")
    proxy.target = server.server_address
    monkeypatch.setenv(f"{scheme.upper()}_PROXY", f"{proxy_scheme}://ann:p%40ss@127.0.0.1:{proxy.port}")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    url = f"{scheme}://{HOST}:1"  # Only the proxy knows the real port.

    assert call(url, headers={"Token": "open"}) == [7]
    assert call(url, "streams") == [1, 2]

    targets = {request.split()[1].partition("/v2/")[0] for request in proxy.seen}
    assert targets == {url if scheme == "http" else f"{HOST}:1"}
    assert all(LOGIN in request for request in proxy.seen)
    assert (server.posts[0]["Token"], server.posts[0]["Host"]) == ("open", f"{HOST}:1")
    if scheme == "https":  # Each side of the tunnel sees only its own secret.
        assert "Proxy-Authorization" not in server.posts[0]
        assert not any("Token" in request for request in proxy.seen)


@both_clients
@pytest.mark.parametrize(("host", "exempt"), [("127.0.0.1", ""), ("localhost", ""), (HOST, "other,.test")])
def test_local_hosts_and_hosts_in_no_proxy_are_called_directly(start, monkeypatch, call, host, exempt):
    server, proxy = start(Canned), start(Proxy)
    monkeypatch.setenv("http_proxy", f"127.0.0.1:{proxy.port}")
    monkeypatch.setenv("NO_PROXY", exempt)
    assert call(f"http://{host}:{server.port}") == [7]
    assert proxy.seen == []


@pytest.mark.parametrize(
    ("url", "exempt", "proxied"),
    [
        ("http://192.0.2.7:8000", "", True),
        ("http://192.0.2.7:8000", "192.0.2.0/24", False),
        ("http://triton.test:8000", "triton.test:8001", True),
        ("http://triton.test:8000", "*", False),
        ("https://triton.test", "", False),
        ("http://[::1]:8000", "", False),
        ("http://127.0.0.2:8000", "", False),
        ("http://0.0.0.0:8000", "", False),
    ],
)
def test_which_servers_get_the_proxy(monkeypatch, url, exempt, proxied):
    monkeypatch.setenv("HTTP_PROXY", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", exempt)
    proxy = Route(parse_address(url, {}, [None] * 3)).proxy
    assert (proxy and proxy.url) == ("http://proxy.test:3128" if proxied else None)


@pytest.mark.parametrize("value", ["socks5://ann:secret@127.0.0.1:1", "http://ann:secret@127.0.0.1:port"])
def test_a_proxy_that_cannot_be_used(monkeypatch, value):
    monkeypatch.setenv("HTTP_PROXY", value)
    with pytest.raises(tb.TritonBuildError, match="HTTP_PROXY") as raised:
        blocking(f"http://{HOST}:1")
    assert "secret" not in str(raised.value)


@both_clients
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_proxy_that_refuses(start, monkeypatch, call, scheme):
    proxy = start(Proxy)
    proxy.refuses = True
    monkeypatch.setenv(f"{scheme}_proxy", f"http://ann:secret@127.0.0.1:{proxy.port}")
    with pytest.raises(tb.InferenceError, match=r"\b407\b") as raised:
        call(f"{scheme}://{HOST}:1")
    assert "secret" not in str(raised.value)


@both_clients
def test_the_certificate_is_checked_inside_a_tunnel(start, tmp_path, monkeypatch, call):
    proxy = start(Proxy)
    proxy.target = start(Canned, "https", "other.test").server_address
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{proxy.port}")
    with pytest.raises(tb.InferenceError, match=f"{proxy.port}.*CERTIFICATE_VERIFY_FAILED"):
        call(f"https://{HOST}", ca_cert=tmp_path / "ca.pem")
    assert proxy.seen[0].split()[1] == f"{HOST}:443"


@both_clients
def test_the_time_limit_covers_a_response_that_arrives_slowly(start, call):
    with pytest.raises(tb.InferenceTimeout):
        call(f"127.0.0.1:{start(Canned).port}", "drips", timeout=0.3)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_the_time_limit_covers_a_server_that_never_responds(scheme):
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(tb.InferenceTimeout):
        blocking(f"{scheme}://127.0.0.1:{silent.getsockname()[1]}", timeout=0.05)


@both_clients
def test_a_request_is_never_sent_twice(start, call):
    server = start(Canned)
    with pytest.raises(tb.InferenceError, match=str(server.port)):
        call(f"127.0.0.1:{server.port}", "hangs_up")
    assert len(server.posts) == 1


def test_a_connection_that_was_closed_while_idle_is_replaced(start):
    server = start(Canned)
    with tb.Client(f"127.0.0.1:{server.port}", "closes_afterwards") as client:
        assert client.predict([0]) == [7]
        assert server.hung_up.wait(60)
        assert client.predict([0]) == [7]


@pytest.mark.parametrize("kind", [tb.Client, tb.AsyncClient])
def test_a_connection_is_reused_until_it_is_old(start, kind, monkeypatch):
    server, clock = start(Canned), SimpleNamespace(monotonic=lambda: len(server.posts) // 3 * 6)
    monkeypatch.setattr("tritonbuild.client.connections.time", clock)

    async def call_six_times():
        client = kind(f"127.0.0.1:{server.port}")
        for step in [partial(client.predict, [0])] * 6 + [client.close]:
            if inspect.isawaitable(result := step()):
                await result

    asyncio.run(call_six_times())
    ports = [headers["Peer"] for headers in server.posts]
    assert ports == [ports[0]] * 3 + [ports[3]] * 3 and ports[0] != ports[3]


@pytest.mark.parametrize("scheme", ["http", "grpc"])
def test_no_server(scheme):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"{scheme}://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(tb.InferenceError, match=f"{url}.*Connection refused") as raised:
            tb.Client(url).predict([1])
    assert not isinstance(raised.value, tb.InferenceTimeout)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"url": "ftp://127.0.0.1"}, "ftp://127.0.0.1"),
        ({"url": "127.0.0.1:port"}, "127.0.0.1:port"),
        ({"url": "127.0.0.1:1", "headers": {"Token": "b\r\nc: d"}}, "Token"),
        ({"url": "127.0.0.1:1", "ca_cert": __file__}, "https://"),
    ],
)
def test_bad_addresses(arguments, named):
    with pytest.raises(tb.TritonBuildError, match=named):
        tb.Client(**arguments)


@pytest.mark.parametrize(("scheme", "advises_headers"), [("http", True), ("ftp", False)])
def test_credentials_in_a_url_are_rejected_and_never_shown(scheme, advises_headers):
    with pytest.raises(tb.TritonBuildError, match="127.0.0.1:1") as raised:
        tb.Client(f"{scheme}://ann:secret@127.0.0.1:1")
    assert "secret" not in str(raised.value)
    assert ("headers" in str(raised.value)) == advises_headers
