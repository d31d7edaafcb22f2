"""The daemon's tokens, and what each allows."""

import hmac
import os
import secrets
from pathlib import Path
from typing import Literal, get_args

from tuner.store.errors import StoreError
from tuner.variants.errors import InputError

# Each token's environment variable, and the file in the store that is used if the variable is not set.
TOKEN_FILES = {"TUNER_TOKEN": "token", "TUNER_READ_TOKEN": "read-token", "TUNER_PROGRAM_TOKEN": "program-token"}

SHORTEST_TOKEN = 16  # characters; nothing slows a guesser, so the length is the defence

Access = Literal["write", "read", "program"]  # in the order of TOKEN_FILES
PROGRAM_ROUTES = (("GET", "/v1/dispatch"), ("POST", "/v1/workloads"))  # all that a program's token allows


class Tokens:
    """Takes each token from the environment, or else from the store, where it is created on the first start."""

    def __init__(self, store: Path) -> None:
        tokens = (_token(variable, store / name).encode() for variable, name in TOKEN_FILES.items())
        self._access: dict[bytes, Access] = dict(zip(tokens, get_args(Access), strict=True))
        if len(self._access) < len(TOKEN_FILES):
            raise InputError("the full token, the read-only token and the program token must differ")

    def access_of(self, token: str) -> Access | None:
        given = token.encode(errors="replace")
        return next((access for known, access in self._access.items() if hmac.compare_digest(given, known)), None)


def _token(variable: str, path: Path) -> str:
    given = os.environ.get(variable, "").strip()
    token, origin = (given, f"${variable}") if given else (_read_or_create(path), path)
    if not (token.isascii() and token.isprintable()):
        raise InputError(f"the token in {origin} must be printable ASCII")
    if len(token) < SHORTEST_TOKEN:
        raise InputError(
            f"the token in {origin} has fewer than {SHORTEST_TOKEN} characters, so it could be guessed: "
            "remove it and the daemon makes one, or make one with: openssl rand -hex 32"
        )
    return token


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
