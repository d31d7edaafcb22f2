"""A table at a URL, and the local copy that stands in when its server is down."""

import hashlib
import os
import warnings
from functools import cached_property
from pathlib import Path

from tuner.runtime.http import exchange, refusal, shown
from tuner.store.errors import StoreError, TableError
from tuner.store.files import write_atomically
from tuner.store.table import LARGEST_TABLE
from tuner.variants.build.ninja import cache_folder
from tuner.variants.errors import InputError


class Unreachable(TableError):
    """The server is down, as opposed to refusing."""


class Remote:
    def __init__(self, url: str, token: str | None) -> None:
        self._url, self._token, self.name = url, token, shown(url)

    @cached_property
    def copy(self) -> Path:
        """The last good download, in a folder that only this user can write to."""
        folder = cache_folder() / "tables"
        if folder.exists() and (folder.stat().st_uid != os.getuid() or folder.stat().st_mode & 0o022):
            raise TableError(f"{folder}: others can write to it, so no table is kept in it or taken from it")
        return folder / f"{hashlib.sha256(self._url.encode()).hexdigest()[:40]}.parquet"

    def keep(self, content: bytes) -> None:
        try:
            self.copy.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            write_atomically(self.copy, content)
        except (OSError, StoreError) as error:
            warnings.warn(f"there is no local copy of {self.name}: {error}", stacklevel=4)

    def fetch(self, known_sha256: str | None) -> bytes | None:
        """None if the table is the known one, or if the daemon has published nothing yet."""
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
            raise TableError(refusal(self._url, reply))
        return reply.body
