"""Tables from real servers on loopback. A URL that must be refused is given no way to be reached."""

import base64
import contextlib
import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.parts import row_for
from tuner import TableError, load_dispatch
from tuner import http_client as http
from tuner.runtime.source import fetch
from tuner.store.releases import Releases


@pytest.fixture(autouse=True)
def _only_loopback(monkeypatch):
    look_up = socket.getaddrinfo

    def guarded(host, *rest, **options):
        assert host in ("127.0.0.1", "localhost"), f"the test tried to reach {host}"
        return look_up("127.0.0.1", *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)


@pytest.fixture
def server(store, tmp_path, monkeypatch):
    Releases(store).publish([row_for()])
    monkeypatch.setenv("TUNER_CACHE", str(tmp_path / "cache"))

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.seen.append((self.path, self.headers["Authorization"]))
            with contextlib.suppress(OSError):
                server.answer(self)

        def send(self, status=200, body=None, **headers):
            body = (store / "dispatch.parquet").read_bytes() if body is None else body
            self.send_response(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                if value is not None:
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.answer, server.url = [], Handler.send, f"http://127.0.0.1:{server.server_port}/table"
        server.start = threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start
        yield server
        server.shutdown()


def test_a_download_is_used_and_stands_in_when_the_server_is_down(server, tmp_path, monkeypatch):
    server.start()
    monkeypatch.setenv("http_proxy", "http://proxy.invalid")
    assert load_dispatch(server.url, token="secret\n").select("cholesky", batch=4, n=48).match == "exact"
    assert server.seen == [("/table", "Bearer secret")]
    assert (tmp_path / "cache" / "tables").stat().st_mode & 0o077 == 0
    for answer, error in (({"body": b"junk"}, "not a whole Parquet"), ({"status": 401}, "check the token")):
        server.answer = lambda handler, answer=answer: handler.send(**answer)
        with pytest.raises(TableError, match=error):
            load_dispatch(server.url)
    for answer in ({"status": 503}, {"body": b"cut", "Content-Length": 99}):
        server.answer = lambda handler, answer=answer: handler.send(**answer)
        with pytest.warns(UserWarning, match="using the copy"):
            assert load_dispatch(server.url).release == 1
    server.shutdown()
    server.server_close()
    with pytest.warns(UserWarning, match="using the copy"), pytest.raises(TableError, match="not the pinned"):
        load_dispatch(server.url, sha256="0" * 64)
    with pytest.raises(TableError, match="refused"):
        load_dispatch(server.url + "/never-fetched")
    (tmp_path / "cache" / "tables").chmod(0o777)
    with pytest.raises(TableError, match="others can write"):
        load_dispatch(server.url)


@pytest.mark.parametrize("length", [{}, {"Content-Length": None}])
def test_the_size_limit(server, monkeypatch, length):
    server.start()
    monkeypatch.setattr(fetch, "LARGEST_TABLE", 1000)
    server.answer = lambda handler: handler.send(**length)
    with pytest.raises(TableError, match="larger than the limit"):
        load_dispatch(server.url)


@pytest.mark.parametrize(
    "start",
    [b"", b"HTTP/1.1 200 OK\r\nX-Slow: ", b"HTTP/1.1 200 OK\r\nContent-Length: 99999999\r\n\r\n"],
    ids=["status line", "header", "body"],
)
def test_a_server_that_drips_times_out(server, monkeypatch, start):
    server.start()
    monkeypatch.setattr(http, "TIME_LIMIT_S", 0.2)
    over = threading.Event()

    def drip(handler):
        """It outlasts the client however slow that is, so only the client's limit can end the exchange."""
        handler.wfile.write(start)
        while not over.wait(0.01):
            handler.wfile.write(b"H")

    server.answer = drip
    try:
        with pytest.raises(TableError, match="timed out"):
            load_dispatch(server.url)
    finally:
        over.set()


def test_the_body_of_a_redirect_is_not_read_and_redirects_end(server):
    server.start()
    redirect = {"body": b"", "Location": "/a table", "Content-Length": 1 << 40}
    server.answer = lambda handler: handler.send(302, **redirect) if handler.path == "/table" else handler.send()
    assert (load_dispatch(server.url).release, server.seen[-1][0]) == (1, "/a%20table")
    for location, cause in (("/again", "more than 10 times"), ("http://[/", "not a valid URL")):
        server.answer = lambda handler, location=location: handler.send(302, b"", Location=location)
        with pytest.raises(TableError, match=cause):
            load_dispatch(server.url)


def test_https_to_another_host_goes_through_the_proxy_which_sees_no_token(server, monkeypatch):
    """The test's server plays the proxy, and refuses the tunnel."""
    server.start()
    tunnels = []

    def refuse(handler):
        tunnels.append((handler.path, handler.headers["Proxy-Authorization"], handler.headers["Authorization"]))
        handler.send(403, b"")

    server.RequestHandlerClass.do_CONNECT = refuse
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("https_proxy", f"me:p%40ss@127.0.0.1:{server.server_port}")
    with pytest.raises(TableError, match="Tunnel connection failed: 403"):
        load_dispatch("https://tables.invalid/t", token="secret")
    assert tunnels == [("tables.invalid:443", f"Basic {base64.b64encode(b'me:p@ss').decode()}", None)]
    monkeypatch.setenv("https_proxy", "socks5://me:secret@127.0.0.1")
    with pytest.raises(TableError, match=r"t: \$https_proxy is not the URL of an HTTP or HTTPS proxy$"):
        load_dispatch("https://tables.invalid/t")
    assert load_dispatch(server.url).release == 1


def test_a_redirect_gets_no_token_and_must_be_safe_too(server):
    server.start()
    server.answer = lambda handler: handler.send(302, Location="/moved") if handler.path == "/table" else handler.send()
    load_dispatch(server.url, token="secret")
    assert server.seen == [("/table", "Bearer secret"), ("/moved", None)]
    server.answer = lambda handler: handler.send(302, Location="http://tables.invalid/")
    with pytest.raises(TableError, match="only over HTTPS"):
        load_dispatch(server.url)


@pytest.mark.parametrize(
    "url",
    [
        "http://tables.invalid/t?key=secret",
        "http://127.0.0.1.invalid/",
        "http://localhost:secret@tables.invalid/",
        "http://tables.invalid\\@localhost/",
        "ftp://localhost/t",
        "file:///t",
        "http://[/",
    ],
)
def test_unsafe_urls_are_refused_without_repeating_secrets(url):
    with pytest.raises(TableError) as error:
        load_dispatch(url)
    assert "secret@" not in str(error.value)
    assert "key=" not in str(error.value)


def test_https_checks_the_certificate(server, certificate, monkeypatch):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*certificate)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.start()
    url = f"https://localhost:{server.server_port}/table"
    with pytest.raises(TableError, match="CERTIFICATE_VERIFY_FAILED"):
        load_dispatch(url)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate[0]))
    assert load_dispatch(url).release == 1
    server.answer = lambda handler: handler.send(302, Location=server.url)
    with pytest.raises(TableError, match="redirects from HTTPS"):
        load_dispatch(url)
