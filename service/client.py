"""Finds a daemon and its token, for `tuner submit` and `tuner jobs`."""

import os
from pathlib import Path
from typing import Any

from tuner.http_client import ask_daemon
from tuner.service.tokens import TOKEN_FILES
from tuner.store.advice import command_for
from tuner.variants.errors import InputError

ADDRESS_FILE = "daemon.url"  # a running daemon writes its URL to this file in its store


class Client:
    def __init__(self, store: Path, url: str | None) -> None:
        own_url = _text_of(store / ADDRESS_FILE)
        self.url = (url or os.environ.get("TUNER_URL") or own_url or "").rstrip("/")
        if not self.url:
            start = command_for(store, "serve")
            raise InputError(f"no daemon serves {store}: name one with --url or $TUNER_URL, or run {start}")
        # The store's token is sent only to the store's own daemon.
        is_own = self.url.replace("//localhost:", "//127.0.0.1:") == own_url
        self._token = os.environ.get("TUNER_TOKEN")
        if not self._token and is_own:
            self._token = _text_of(store / TOKEN_FILES["TUNER_TOKEN"])
        if not self._token:
            raise InputError(f"set $TUNER_TOKEN to the token of {self.url}")

    def __call__(self, method: str, route: str, document: object = None) -> Any:
        return ask_daemon(self.url, self._token, method, route, document)


def _text_of(path: Path) -> str | None:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace").strip()
    except OSError:
        return None
