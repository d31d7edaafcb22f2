"""The daemon's error responses: a page for a browser, and JSON for a program."""

from collections.abc import Mapping
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response

from tuner.service import pages
from tuner.service.sessions import local_destination

CHALLENGE = {"WWW-Authenticate": "Bearer"}


def problem(request: Request, status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    """The detail may quote a request, and JSON can hold half of a surrogate pair, which UTF-8 cannot encode."""
    detail = detail[:1000].encode(errors="replace").decode()
    if _is_from_browser(request):
        return HTMLResponse(pages.problem_page(status, detail), status, headers)
    return JSONResponse({"detail": detail}, status, headers)


def not_signed_in(request: Request) -> Response:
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
