"""Middleware that checks each request's token and limits its body, before any route sees the request."""

import asyncio

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tuner.service.refusals import not_signed_in, problem
from tuner.service.sessions import SIGN_IN_ROUTE, SIGN_OUT_ROUTE, Sessions, secret_in
from tuner.service.tokens import PROGRAM_ROUTES, Access, Tokens

OPEN_ROUTES = ("/healthz", SIGN_IN_ROUTE)  # these need no token
LARGEST_BODY = 1 << 20  # bytes
LARGEST_OPEN_BODY = 4 << 10  # bytes, on the open routes
BODY_LIMIT_S = 30
_SECURITY_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; "
        b"frame-src 'self'; frame-ancestors 'self'",
    ),
    (b"x-content-type-options", b"nosniff"),
]


class Guard:
    def __init__(self, app: ASGIApp, tokens: Tokens, sessions: Sessions) -> None:
        self._app, self._tokens, self._sessions = app, tokens, sessions

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                # A page is not stored, so that going back after signing out shows nothing.
                is_page = Headers(raw=message["headers"]).get("content-type", "").startswith("text/html")
                caching = b"private, no-store" if is_page else b"private, no-cache"
                message["headers"] = [*message["headers"], *_SECURITY_HEADERS, (b"cache-control", caching)]
            await send(message)

        request, is_open = Request(scope, receive), scope["path"] in OPEN_ROUTES
        if not is_open and (refusal := self._refusal(request)):
            await refusal(scope, receive, send_with_headers)
            return
        body = await _read_body(request, LARGEST_OPEN_BODY if is_open else LARGEST_BODY)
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
            return not_signed_in(request)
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
