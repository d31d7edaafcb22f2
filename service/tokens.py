"""The daemon's two tokens, and the session cookie that a browser gets when it signs in."""

import hashlib
import hmac
import os
import secrets
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tuner.store.errors import StoreError
from tuner.variants.errors import InputError

SESSION_S = 12 * 3600
# Each token's environment variable, and the file in the store that is used if the variable is not set.
TOKEN_FILES = {"TUNER_TOKEN": "token", "TUNER_READ_TOKEN": "read-token"}

Access = Literal["read", "write"]


@dataclass(frozen=True)
class Tokens:
    full: str = field(repr=False)
    read_only: str = field(repr=False)

    @classmethod
    def of(cls, store: Path) -> "Tokens":
        """Takes each token from the environment, or else from the store, where it is created on the first start."""
        full, read_only = (
            os.environ.get(variable, "").strip() or _read_or_create(store / name)
            for variable, name in TOKEN_FILES.items()
        )
        if not all(token.isascii() and token.isprintable() for token in (full, read_only)):
            raise InputError("a token must be printable ASCII")
        if full == read_only:
            raise InputError("the read-only token must differ from the full one")
        return cls(full, read_only)

    def access_of(self, token: str) -> Access | None:
        if _same(token, self.full):
            return "write"
        return "read" if _same(token, self.read_only) else None

    def new_cookie(self) -> str:
        """A signed expiry time. It allows only reading, so another site cannot use a browser to change anything."""
        return self._signed(str(int(time.time()) + SESSION_S))

    def accepts_cookie(self, cookie: str) -> bool:
        expiry = cookie.partition(".")[0]
        return _same(cookie, self._signed(expiry)) and int(expiry) > time.time()

    def _signed(self, expiry: str) -> str:
        key = f"{self.full}\n{self.read_only}".encode()
        return f"{expiry}.{hmac.new(key, expiry.encode(errors='replace'), hashlib.sha256).hexdigest()}"


def _same(given: str, known: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), known.encode(errors="replace"))


def _read_or_create(path: Path) -> str:
    """A new file can be read only by its owner."""
    try:
        with open(
            path, "a+", opener=lambda name, flags: os.open(name, flags, 0o600), encoding="utf-8-sig", errors="replace"
        ) as file:
            file.seek(0)
            token = file.read().strip()
            if not token:
                token = secrets.token_hex(32)
                os.write(file.fileno(), f"{token}\n".encode())  # file.write would add a byte-order mark
            return token
    except OSError as error:
        raise StoreError(f"cannot use the token in {path}: {error.strerror}") from None
