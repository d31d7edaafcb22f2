"""Starts and stops the daemon of `tuner serve`. A store can have only one daemon."""

import contextlib
import os
import socket
import ssl
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from types import FrameType

import uvicorn
from filelock import FileLock, Timeout

from tuner.http_client import is_loopback
from tuner.service.app import make_app
from tuner.service.client import ADDRESS_FILE
from tuner.service.config_file import read_config
from tuner.service.planning import agenda_of
from tuner.service.runner import Runner
from tuner.service.schedule import Schedule
from tuner.service.tokens import TOKEN_FILES, Tokens
from tuner.store.database import timestamp
from tuner.store.errors import DamageError, StoreError
from tuner.store.files import make_folder, write_atomically
from tuner.store.jobs import Jobs
from tuner.store.trials import TrialLog
from tuner.store.uploads import Uploads
from tuner.variants.errors import InputError

MOST_CONNECTIONS = 512


class Server(uvicorn.Server):
    runner: Runner

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Stops the running job while the connections drain. Unlike uvicorn's, it does not raise the signal again."""
        self.runner.stopping.set()
        self.should_exit = True


def serve(
    store: Path,
    config_file: Path | None,
    host: str,
    port: int,
    tls: tuple[Path, Path] | None,
    announce: Callable[[str, list[str]], None],
) -> None:
    """Returns after SIGTERM or Ctrl-C. `announce` is given the URL and some lines for the operator."""
    config, notes = read_config(config_file), list[str]()
    try:
        schedule = Schedule(config.schedule, config.timezone) if config.schedule else None
    except InputError as error:
        raise InputError(f"{config_file}: {error}") from None
    agenda_of(config, store, notes.append)  # refuses a bad list of shapes now, and not during the night
    _check_tls(host, tls)
    make_folder(store)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(FileLock(store / "daemon.lock", timeout=0))
        except Timeout:
            raise StoreError(f"another daemon is serving {store}") from None
        tokens = Tokens(store)
        Jobs(store).create()
        Uploads(store).create()
        try:
            TrialLog(store).create()
        except DamageError as error:  # the daemon starts anyway, so that programs can still fetch the table
            notes.append(str(error))
        runner = Runner(store, config_file, schedule)
        listener = stack.enter_context(_listen(host, port))
        server = Server(
            uvicorn.Config(
                make_app(store, config, tokens, runner.problem),
                ssl_certfile=tls and tls[0],
                ssl_keyfile=tls and tls[1],
                ws="none",
                access_log=False,
                proxy_headers=False,
                limit_concurrency=MOST_CONNECTIONS,
                timeout_graceful_shutdown=3,
            )
        )
        url = f"{'https' if tls else 'http'}://{_host_for_url(host)}:{listener.getsockname()[1]}"
        write_atomically(store / ADDRESS_FILE, f"{url}\n".encode())
        stack.callback((store / ADDRESS_FILE).unlink, missing_ok=True)
        for variable, file in TOKEN_FILES.items():
            is_set = os.environ.get(variable, "").strip()
            notes.append(f"{variable}: from the environment" if is_set else f"{variable}: in {store / file}")
        notes.append(f"next nightly run: {timestamp(schedule.after(datetime.now(UTC)))}" if schedule else "no schedule")
        announce(url, notes)

        server.runner = runner
        server.runner.start()
        stack.callback(server.runner.join)
        stack.callback(server.runner.stopping.set)
        server.run([listener])


def _host_for_url(host: str) -> str:
    if host in ("0.0.0.0", "::"):  # these stand for every interface, so a client needs the machine's name
        return socket.gethostname()
    return f"[{host}]" if ":" in host else host


def _check_tls(host: str, tls: tuple[Path, Path] | None) -> None:
    if tls:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(*tls, password="")
        except OSError as error:
            raise InputError(
                f"{tls[0]} and {tls[1]} are not a PEM certificate and its unencrypted key: {error}"
            ) from None
    elif not is_loopback(host):
        raise InputError(
            f"--host {host} serves other machines, so it needs --tls-cert and --tls-key, as a table holds code"
        )


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=MOST_CONNECTIONS)
    except OSError as error:
        raise OSError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
