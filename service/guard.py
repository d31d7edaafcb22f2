"""Middleware that checks each request's token and limits its body, before any route sees the request."""

import asyncio
from collections.abc import Mapping
from urllib.parse import quote

from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tuner.service import pages
from tuner.service.sessions import SIGN_IN_ROUTE, SIGN_OUT_ROUTE, Sessions, local_destination, secret_in
from tuner.service.tokens import PROGRAM_ROUTES, Access, Tokens

OPEN_ROUTES = ("/healthz", SIGN_IN_ROUTE)  # these need no token
LARGEST_BODY = 1 << 20  # bytes
LARGEST_OPEN_BODY = 4 << 10  # bytes, on the open routes
BODY_LIMIT_S = 30
CHALLENGE = {"WWW-Authenticate": "Bearer"}
_CONTENT_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; "
    "frame-src 'self'; frame-ancestors 'self'"
)


class Guard:
    def __init__(self, app: ASGIApp, tokens: Tokens, sessions: Sessions) -> None:
        self._app, self._tokens, self._sessions = app, tokens, sessions

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update({"content-security-policy": _CONTENT_POLICY, "x-content-type-options": "nosniff"})
                # A page is not stored, so that going back after signing out shows nothing.
                is_page = headers.get("content-type", "").startswith("text/html")
                headers["cache-control"] = "private, no-store" if is_page else "private, no-cache"
            await send(message)

        request, is_open = Request(scope, receive), scope["path"] in OPEN_ROUTES
        refusal = None if is_open else self._refusal(request)
        body = refusal or await _read_body(request, LARGEST_OPEN_BODY if is_open else LARGEST_BODY)
        if isinstance(body, Response):
            await body(scope, receive, send_with_headers)
            return
        # The body has been consumed, so the route is handed it again.
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        await self._app(scope, receive_again, send_with_headers)

    def _refusal(self, request: Request) -> Response | None:
        access = self._access(request)
        if access is None:
            return _not_signed_in(request)
        if access == "program" and (request.method, request.scope["path"]) not in PROGRAM_ROUTES:
            return problem(request, 403, "this token may only fetch the table and upload workloads")
        if access == "read" and request.method not in ("GET", "HEAD") and request.scope["path"] != SIGN_OUT_ROUTE:
            return problem(request, 403, "this token may only read")
        return None

    def _access(self, request: Request) -> Access | None:
        if (header := request.headers.get("authorization")) is not None:
            scheme, _, token = header.partition(" ")
            return self._tokens.access_of(token.strip()) if scheme.lower() == "bearer" else None
        return "read" if secret_in(request) in self._sessions else None


async def _read_body(request: Request, limit: int) -> bytes | Response:
    """Returns the body, or the response that refuses it for being too large or too slow."""
    too_large = f"the body is over the limit of {limit:,} bytes"
    if int(request.headers.get("content-length", 0)) > limit:
        return problem(request, 413, too_large)
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_LIMIT_S):
            async for piece in request.stream():
                body += piece
                if len(body) > limit:
                    return problem(request, 413, too_large)
    except (TimeoutError, ClientDisconnect):
        return problem(request, 408, f"the body did not arrive within {BODY_LIMIT_S} s")
    return bytes(body)


def problem(request: Request, status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    """An error's response: a page for a browser, and JSON for a program."""
    detail = detail[:1000].encode(errors="replace").decode()  # it may quote half of a surrogate pair from a request
    if _is_from_browser(request):
        return HTMLResponse(pages.problem_page(status, detail), status, headers)
    return JSONResponse({"detail": detail}, status, headers)


def _not_signed_in(request: Request) -> Response:
    if not _is_from_browser(request):
        return problem(request, 401, "check the token: send Authorization: Bearer $TUNER_TOKEN", CHALLENGE)
    path, query = request.scope["path"], request.scope["query_string"].decode("latin-1")
    asked_for = quote(path) + (query and f"?{query}") if request.method == "GET" else "/"
    page = pages.sign_in_page(local_destination(asked_for), framed=path == pages.PROGRESS_ROUTE)
    return HTMLResponse(page, 401, CHALLENGE)


def _is_from_browser(request: Request) -> bool:
    """Some HTTP libraries ask for HTML by default, and must still get JSON from the API. Browsers add XHTML."""
    wanted = "application/xhtml+xml" if request.scope["path"].startswith("/v1/") else "text/html"
    return wanted in request.headers.get("accept", "")
