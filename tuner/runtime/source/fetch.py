"""Downloads a table from a URL."""

from tuner.http_client import describe_refusal, exchange
from tuner.store.errors import TableError
from tuner.store.rows import LARGEST_TABLE
from tuner.variants.errors import InputError


class Unreachable(TableError):
    """The server is down or overloaded. A server that refuses the request raises a plain TableError."""


def download(url: str, token: str | None, known_sha256: str | None) -> bytes | None:
    """Returns None if the table still has the known hash, or if the daemon has published nothing yet."""
    headers = {"If-None-Match": f'"{known_sha256}"'} if known_sha256 else {}
    try:
        reply = exchange(url, token, LARGEST_TABLE, headers=headers)
    except ConnectionError as error:
        raise Unreachable(str(error)) from None
    except InputError as error:
        raise TableError(str(error)) from None
    if (reply.status == 304 and known_sha256) or reply.headers.get("x-tuner-release") == "none":
        return None
    if reply.status != 200:
        raise TableError(describe_refusal(url, reply))
    return reply.body
