"""Middleware that checks each request's token and limits its body, before any route sees the request."""

import asyncio

from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tuner.service.pages import sign_in_page
from tuner.service.tokens import Access, Tokens

OPEN_ROUTES = ("/healthz", "/login")  # these need no token
COOKIE = "tuner_session"
LARGEST_BODY = 1 << 20  # bytes
LARGEST_OPEN_BODY = 4 << 10  # bytes, on the open routes
BODY_LIMIT_S = 30
_SECURITY_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; frame-ancestors 'none'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"private, no-cache"),
]


class Guard:
    def __init__(self, app: ASGIApp, tokens: Tokens) -> None:
        self._app, self._tokens = app, tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_SECURITY_HEADERS]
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
        access, challenge = self._access(request), {"WWW-Authenticate": "Bearer"}
        if access is None and "text/html" in request.headers.get("accept", ""):
            return HTMLResponse(sign_in_page(), 401, challenge)
        if access is None:
            return JSONResponse({"detail": "check the token: send Authorization: Bearer $TUNER_TOKEN"}, 401, challenge)
        if access == "read" and request.method not in ("GET", "HEAD"):
            return JSONResponse({"detail": "this token may only read"}, 403)
        return None

    def _access(self, request: Request) -> Access | None:
        if (header := request.headers.get("authorization")) is not None:
            scheme, _, token = header.partition(" ")
            return self._tokens.access_of(token.strip()) if scheme.lower() == "bearer" else None
        return "read" if self._tokens.accepts_cookie(request.cookies.get(COOKIE, "")) else None


async def _read_body(request: Request, limit: int) -> bytes | Response:
    """Returns the body, or the response that refuses it for being too large or too slow."""
    too_large = JSONResponse({"detail": f"the body is over the limit of {limit:,} bytes"}, 413)
    if int(request.headers.get("content-length", 0)) > limit:
        return too_large
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_LIMIT_S):
            async for piece in request.stream():
                body += piece
                if len(body) > limit:
                    return too_large
    except (TimeoutError, ClientDisconnect):
        return JSONResponse({"detail": f"the body did not arrive within {BODY_LIMIT_S} s"}, 408)
    return bytes(body)
