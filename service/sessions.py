"""The sessions of browsers that have signed in. They are kept in memory, so they all end when the daemon stops."""

import hashlib
import re
import secrets
import time

from starlette.requests import Request
from starlette.responses import RedirectResponse

SESSION_S = 12 * 3600
MOST_SESSIONS = 1000  # beyond that, the oldest ends
SIGN_IN_ROUTE, SIGN_OUT_ROUTE = "/login", "/logout"


class Sessions:
    """A session allows only reading, so another site cannot use a browser to change anything."""

    def __init__(self) -> None:
        self._ends: dict[bytes, float] = {}  # by the hash of each session's secret, oldest first

    def begin(self) -> str:
        """Returns the secret for the browser's cookie."""
        if len(self._ends) >= MOST_SESSIONS:
            del self._ends[next(iter(self._ends))]
        secret = secrets.token_urlsafe(32)
        self._ends[_hash(secret)] = time.time() + SESSION_S
        return secret

    def end(self, secret: str) -> None:
        self._ends.pop(_hash(secret), None)

    def __contains__(self, secret: str) -> bool:
        return self._ends.get(_hash(secret), 0) > time.time()


def _cookie_name(request: Request) -> str:
    """A browser shares its cookies among all the ports of a host, so each port needs a name of its own."""
    return f"tuner_session_{_hash(request.headers.get('host', '')).hex()[:8]}"


def secret_in(request: Request) -> str:
    return request.cookies.get(_cookie_name(request), "")


def redirect(request: Request, destination: str, secret: str = "") -> RedirectResponse:
    """Also sets the session's cookie, or with no secret deletes it."""
    response, age_s = RedirectResponse(destination, 303), SESSION_S if secret else 0
    secure = request.scope["scheme"] == "https"
    response.set_cookie(_cookie_name(request), secret, age_s, httponly=True, samesite="strict", secure=secure)
    return response


def local_destination(address: str) -> str:
    """Where signing in may lead: the address if it is a page of this site, and otherwise the overview.

    Browsers read `//host` as another site. They also take a backslash for a slash, and skip tabs and line breaks.
    """
    is_local = re.fullmatch(r"/(?!/)[\x21-\x7e]{0,1000}", address) and "\\" not in address
    return address if is_local and address.partition("?")[0] not in (SIGN_IN_ROUTE, SIGN_OUT_ROUTE) else "/"


def _hash(text: str) -> bytes:
    """Looking a secret up by its hash takes a time that says nothing about the secret."""
    return hashlib.sha256(text.encode(errors="replace")).digest()
