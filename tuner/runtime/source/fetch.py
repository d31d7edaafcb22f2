"""Downloads a table from a URL, and keeps a local copy to use when its server is down."""

import warnings
from functools import cached_property
from pathlib import Path

from tuner.http_client import describe_refusal, exchange, without_secrets
from tuner.runtime.source.copies import copy_path, keep
from tuner.store.errors import StoreError, TableError
from tuner.store.rows import LARGEST_TABLE
from tuner.variants.errors import InputError


class Unreachable(TableError):
    """The server is down or overloaded. A server that refuses the request raises a plain TableError."""


class RemoteTable:
    def __init__(self, url: str, token: str | None) -> None:
        self._url, self._token, self.name = url, token, without_secrets(url)

    @cached_property
    def local_copy(self) -> Path:
        """The path of the last good download."""
        return copy_path(self._url, ".parquet")

    def save_copy(self, content: bytes) -> None:
        try:
            keep(self.local_copy, content)
        except (OSError, StoreError) as error:
            warnings.warn(f"there is no local copy of {self.name}: {error}", stacklevel=4)

    def fetch(self, known_sha256: str | None) -> bytes | None:
        """Returns None if the table still has the known hash, or if the daemon has published nothing yet."""
        headers = {"If-None-Match": f'"{known_sha256}"'} if known_sha256 else {}
        try:
            reply = exchange(self._url, self._token, LARGEST_TABLE, headers=headers)
        except ConnectionError as error:
            raise Unreachable(str(error)) from None
        except InputError as error:
            raise TableError(str(error)) from None
        if (reply.status == 304 and known_sha256) or reply.headers.get("x-tuner-release") == "none":
            return None
        if reply.status != 200:
            raise TableError(describe_refusal(self._url, reply))
        return reply.body
