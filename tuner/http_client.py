"""Our rules for HTTP requests, applied on top of urllib3.

Tables hold code and tokens are secrets, so a request goes only over HTTPS or to loopback, and so does each redirect.
Every answer has a limit on its size and on its total time. urllib3 is slow to import, so callers import this module
only when they have a URL.
"""

import concurrent.futures
import ipaddress
import json
import os
import string
import threading
import time
import urllib.request
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urljoin

import urllib3
from urllib3.exceptions import HTTPError, IncompleteRead, LocationValueError
from urllib3.util import Url, parse_url

from tuner.store.workloads import MOST_UPLOADED, Use
from tuner.variants.errors import InputError

TIME_LIMIT_S = 60.0  # for the whole exchange, with its redirects
SILENCE_LIMIT_S = 10.0  # for connecting, and for each wait for more bytes
MOST_REDIRECTS = 10
LARGEST_ANSWER = 16 << 20  # bytes of JSON from a daemon
# urllib3 only sends. It decodes nothing, as we ask for no compression, and a small body could expand past the limit.
_BARE = dict.fromkeys(("retries", "redirect", "preload_content", "decode_content"), False)


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]  # names match in any case
    body: bytes


def exchange(
    url: str,
    token: str | None,
    most_bytes: int,
    method: str = "GET",
    headers: Mapping[str, str] | None = None,
    body: bytes | None = None,
    limit_s: float | None = None,
) -> Reply:
    """Raises ConnectionError if the server is down, and InputError if the request or its answer breaks a rule.

    The work runs in a thread, because urllib3's time-outs apply to each read from a socket. They limit neither a name
    look-up nor a server that sends its headers one byte at a time.
    """
    if token and not (token.isascii() and token.isprintable()):
        raise InputError(f"{without_secrets(url)}: the token has a character that no HTTP header can carry")
    seconds = limit_s or TIME_LIMIT_S
    deadline = time.monotonic() + seconds
    result: concurrent.futures.Future[Reply] = concurrent.futures.Future()

    def work() -> None:
        try:
            result.set_result(_follow_redirects(method, url, token, headers or {}, body, most_bytes, deadline))
        except Exception as error:  # noqa: BLE001 - raised again in the caller's thread
            result.set_exception(error)

    try:
        threading.Thread(target=work, daemon=True).start()
    except RuntimeError:  # some versions of Python start no thread in an exit handler
        work()
    try:
        reply = result.result(seconds)
    except (HTTPError, OSError) as error:
        raise ConnectionError(f"{without_secrets(url)}: {_root_cause(error)}") from None
    if reply.status >= 500 or reply.status == 429:
        raise ConnectionError(describe_refusal(url, reply))
    return reply


def ask_daemon(
    root: str, token: str | None, method: str, route: str, document: object = None, limit_s: float | None = None
) -> Any:
    """Sends a JSON document to one of the daemon's routes, and returns the JSON that it answers with."""
    url = root.rstrip("/").removesuffix("/v1/dispatch") + route
    body = None if document is None else json.dumps(document).encode()
    headers = {"Content-Type": "application/json"}
    reply = exchange(url, token and token.strip(), LARGEST_ANSWER, method, headers, body, limit_s)
    if reply.status >= 300:
        raise InputError(describe_refusal(url, reply))
    try:
        return json.loads(reply.body)
    except ValueError:
        raise InputError(f"{without_secrets(url)}: the answer is not JSON, so this is not a tuner daemon") from None


def upload_workload(root: str, token: str | None, name: str, uses: Sequence[Use], limit_s: float | None = None) -> None:
    """Sends the first uses, which replace any that were sent under this name. The token defaults to $TUNER_TOKEN."""
    document = {"id": name, "uses": [vars(use) for use in uses[:MOST_UPLOADED]]}
    ask_daemon(root, token or os.environ.get("TUNER_TOKEN"), "POST", "/v1/workloads", document, limit_s)


def describe_refusal(url: str, reply: Reply) -> str:
    try:
        detail = f": {json.loads(reply.body)['detail']!s:.300}"
    except (ValueError, TypeError, LookupError):
        detail = ": check the token" if reply.status in (401, 403) else ""
    return f"{without_secrets(url)}: the server answered {reply.status}{detail}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def without_secrets(url: str) -> str:
    """The URL for a message. Its password and its query are left out, because they may be secrets."""
    scheme, _, rest = url.partition("?")[0].partition("://")
    host, slash, path = rest.partition("/")
    return f"{scheme}://{host.rpartition('@')[2]}{slash}{path}"


def _follow_redirects(
    method: str, url: str, token: str | None, headers: Mapping[str, str], body: bytes | None, most: int, deadline: float
) -> Reply:
    """Only a GET follows redirects, and the token goes to the first address alone.

    urllib3 can follow redirects itself, but it would not check each address, and it would read their bodies without
    a limit.
    """
    address, sent = _safe_address(url), {**headers, "Authorization": f"Bearer {token}"} if token else headers
    for _ in range(MOST_REDIRECTS + 1):
        with (
            _client_for(address) as client,
            client.urlopen(method, url, body=body, headers=sent, timeout=SILENCE_LIMIT_S, **_BARE) as response,
        ):
            location = response.get_redirect_location()
            if not location or method != "GET":
                return Reply(response.status, response.headers, _read_body(response, url, most, deadline))
        target = _redirect_target(url, location)
        was_https, address = address.scheme == "https", _safe_address(target)
        if was_https and address.scheme != "https":
            raise InputError(f"{without_secrets(url)}: it redirects from HTTPS to {without_secrets(target)}")
        url, sent = target, headers
    raise InputError(f"{without_secrets(url)}: the server redirected more than {MOST_REDIRECTS} times")


def _redirect_target(url: str, location: str) -> str:
    """Some servers leave spaces and other raw bytes in a location. Headers are decoded as Latin-1."""
    try:
        return urljoin(url, quote(location, safe=string.punctuation, encoding="latin-1"))
    except ValueError:
        raise InputError(f"{without_secrets(url)}: it redirects to an address that is not a valid URL") from None


def _read_body(response: urllib3.BaseHTTPResponse, url: str, most_bytes: int, deadline: float) -> bytes:
    too_large = InputError(f"{without_secrets(url)}: it is larger than the limit of {most_bytes >> 20} MiB")
    if (response.length_remaining or 0) > most_bytes:
        raise too_large
    body = bytearray()
    while piece := response.read1(1 << 20):
        body += piece
        if len(body) > most_bytes:
            raise too_large
        if time.monotonic() > deadline:  # the caller has stopped waiting, so the download must not go on
            raise TimeoutError
    return bytes(body)


def _client_for(address: Url) -> urllib3.PoolManager:
    """Uses the environment's HTTPS proxy, but never for loopback: a proxy would carry plain HTTP off the machine."""
    setting = urllib.request.getproxies().get("https")
    if not setting or _is_local(address) or urllib.request.proxy_bypass(address.netloc or ""):
        return urllib3.PoolManager()
    try:
        proxy = parse_url(setting if "://" in setting else f"http://{setting}")
        headers = urllib3.make_headers(proxy_basic_auth=unquote(proxy.auth or "") or None)
        return urllib3.ProxyManager(proxy.url, proxy_headers=headers)
    except LocationValueError:  # its message would repeat the proxy's password
        raise ConnectionError("$https_proxy is not the URL of an HTTP or HTTPS proxy") from None


def _safe_address(url: str) -> Url:
    """Checks the URL with urllib3's own parser, so that the host that is checked is the host that is contacted."""
    try:
        address = parse_url(url)
    except LocationValueError:
        address = Url()
    if not address.host or address.port == 0 or not (url.isascii() and url.isprintable()) or " " in url:
        raise InputError(f"{without_secrets(url)}: it is not a valid URL")
    if address.auth is not None:
        raise InputError(f"{without_secrets(url)}: give the secret as token=, not in the URL")
    if address.scheme != "https" and not (address.scheme == "http" and _is_local(address)):
        raise InputError(f"{without_secrets(url)}: tables and tokens travel only over HTTPS or on loopback")
    return address


def _is_local(address: Url) -> bool:
    return is_loopback((address.host or "").strip("[]"))


def _root_cause(error: BaseException) -> str:
    """urllib3 wraps the system's error, such as "Connection refused", in several of its own."""
    if isinstance(error, TimeoutError):
        return "it timed out"
    if isinstance(error, IncompleteRead):
        return "the connection closed early"
    inner = error.__cause__ or next((each for each in error.args if isinstance(each, BaseException)), None)
    return _root_cause(inner) if inner else " ".join(str(error).split())[:300]
