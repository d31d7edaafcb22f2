"""A real daemon on loopback, and plain HTTP to it."""

import contextlib
import http.client
import json
import ssl
from types import SimpleNamespace
from urllib.parse import urlsplit

from filelock import FileLock

from tests.support.commands import Running, wait_until

TOKEN, READ_TOKEN = "the-full-token-of-tests", "the-read-token-of-tests"


class Daemon(Running):
    def __init__(self, store, *arguments, config="schedule = false", **changes):
        store.mkdir(exist_ok=True)
        (store / "tuner.toml").write_text(f'devices = "cpu"\nthreads = 1\n{config}')
        (store / "daemon.url").unlink(missing_ok=True)
        tokens = {"TUNER_TOKEN": TOKEN, "TUNER_READ_TOKEN": READ_TOKEN}
        super().__init__("serve", "--port", 0, "--store", store, *arguments, **(tokens | changes))
        wait_until(lambda: (store / "daemon.url").exists() or self.process.poll() is not None)
        assert self.process.poll() is None, self.process.stderr.read()
        self.store, self.url = store, (store / "daemon.url").read_text().strip()

    def request(self, method, route, document=None, token=TOKEN, body=None, **headers):
        address = urlsplit(self.url)
        if address.scheme == "https":
            connection = http.client.HTTPSConnection(address.netloc, timeout=60, context=ssl.create_default_context())
        else:
            connection = http.client.HTTPConnection(address.netloc, timeout=60)
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        headers = {
            "Content-Type": "application/json",
            **headers,
            **({"Authorization": f"Bearer {token}"} if token else {}),
        }
        try:
            connection.request(method, route, body if document is None else json.dumps(document), headers)
            response = connection.getresponse()
            content = response.read()
        finally:
            connection.close()
        is_json = content and response.headers["content-type"] == "application/json"
        return SimpleNamespace(
            status=response.status, headers=response.headers, body=content, json=is_json and json.loads(content)
        )

    def submit(self, **document):
        reply = self.request("POST", "/v1/jobs", document)
        assert reply.status == 202, reply.body
        return reply.json["id"]

    def job(self, number):
        return self.request("GET", f"/v1/jobs/{number}").json

    def ended(self, number):
        wait_until(lambda: self.job(number)["state"] not in ("queued", "running"), 300)
        return self.job(number)

    def others(self):
        """Its job and Ray's processes."""
        return [each for each in self.processes() if each.pid != self.process.pid]


@contextlib.contextmanager
def idle_daemon(store, *arguments, **options):
    """Its jobs wait for a lock that the test holds, so none does any work."""
    store.mkdir(exist_ok=True)
    with FileLock(store / "running.lock"), Daemon(store, *arguments, **options) as started:
        yield started
