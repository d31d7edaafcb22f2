"""The routes and their guard, against a real daemon."""

import hashlib
import html
import re
import stat
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.commands import run, tuner, wait_until
from tests.support.daemon import READ_TOKEN, TOKEN, idle_daemon
from tests.support.parts import row_for
from tuner import load_dispatch
from tuner.service import tokens
from tuner.store.jobs import MOST_QUEUED
from tuner.store.releases import Releases
from tuner.store.table import decode
from tuner.store.uploads import Uploads


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with idle_daemon(tmp_path_factory.mktemp("served")) as started:
        yield started


def test_a_wrong_token_gets_401_everywhere_but_health_and_sign_in(daemon):
    paths = daemon.request("GET", "/openapi.json").json["paths"]
    routes = [(method.upper(), path.replace("{id}", "1")) for path, methods in paths.items() for method in methods]
    routes += [
        ("GET", "/openapi.json"),
        ("GET", "/docs"),
        ("GET", "/progress"),
        ("PUT", "/v1/jobs"),
        ("GET", "/healthz/"),
        ("GET", "/login/../metrics"),
    ]
    assert {("POST", "/v1/jobs"), ("GET", "/v1/dispatch"), ("GET", "/metrics"), ("GET", "/")} <= set(routes)
    for token in (None, "wrong"):
        open_ones = {route for route in routes if daemon.request(*route, token=token).status != 401}
        assert open_ones == {("GET", "/healthz"), ("GET", "/login")}
    assert {daemon.request("GET", "/v1/jobs", token=token).status for token in (TOKEN + "x", TOKEN[:-1], "é")} == {401}


def test_the_read_only_token_and_a_session_only_read(daemon):
    signed = daemon.request("POST", "/login", token=None, body=f"token={TOKEN}")
    assert (signed.status, "HttpOnly" in signed.headers["set-cookie"], TOKEN in signed.headers["set-cookie"]) == (
        303,
        True,
        False,
    )
    cookie = signed.headers["set-cookie"].partition(";")[0]
    for who in ({"token": READ_TOKEN}, {"token": None, "Cookie": cookie}):
        assert daemon.request("GET", "/", **who).status == 200
        writes = [("POST", "/v1/jobs"), ("DELETE", "/v1/jobs/1"), ("POST", "/v1/workloads")]
        assert [daemon.request(*route, **who).status for route in writes] == [403] * 3
    assert daemon.request("GET", "/", token=None, Cookie=cookie.replace("=", "=9")).status == 401
    assert daemon.request("GET", "/", token="wrong", Cookie=cookie).status == 401


@pytest.mark.parametrize(("variable", "name"), tokens.TOKEN_FILES.items())
def test_a_short_token_is_refused_with_the_way_to_make_a_good_one(cli, store, monkeypatch, variable, name):
    store.mkdir()
    (store / name).write_text(short := "x" * (tokens.SHORTEST_TOKEN - 1))
    monkeypatch.delenv(variable, raising=False)
    assert f"the token in {store / name} has fewer than 16" in cli("serve", "--port", 0, status=2)
    monkeypatch.setenv(variable, short)
    said = cli("serve", "--port", 0, status=2)
    assert (f"${variable}" in said, "openssl rand -hex 32" in said, short in said) == (True, True, False)
    monkeypatch.setenv(variable, f"{short}x")
    assert tokens.Tokens(store).access_of(f"{short}x")


def test_errors_are_pages_for_a_browser_and_json_for_a_program(daemon):
    browser, java = "text/html,application/xhtml+xml,*/*;q=0.8", "text/html, image/gif, image/jpeg, */*; q=.2"
    for method, route, status in (
        ("GET", "/nowhere", 404),
        ("GET", "/studies/<b>", 422),
        ("GET", f"/studies/{10**30}", 404),
        ("GET", "/v1/jobs/99999", 404),
        ("POST", "/v1/jobs", 403),
    ):
        page, plain = (daemon.request(method, route, token=READ_TOKEN, Accept=each) for each in (browser, "*/*"))
        assert (page.status, page.json, plain.status, list(plain.json)) == (status, False, status, ["detail"])
        assert html.escape(plain.json["detail"], quote=False) in page.body.decode()
    assert daemon.request("GET", "/v1/jobs/99999", Accept=java).json == {"detail": "there is no such job"}


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({}, "shapes"),
        ({"shapes": ["8x"]}, "not batch x n"),
        ({"shapes": ["\ud800"]}, "shape"),
        ({"shapes": ["99999x99999"]}, "too big"),
        ({"shapes": ["1x1"] * 101}, "at most 100"),
        ({"shapes": ["1x1"], "trials": 0}, "trials"),
        ({"shapes": ["1x1"], "budget": "9999h"}, "limit of 24 h"),
        ({"shapes": ["1x1"], "budget": float("nan")}, "budget"),
        ({"shapes": ["1x1"], "dtype": "float16"}, "only, not float16"),
        ({"shapes": ["1x1"], "op": "my_op.py"}, "unknown op"),
        ({"shapes": ["1x1"], "op": "/tmp/my_op.py"}, "op"),
        *(
            ({"shapes": ["1x1"], name: "x"}, "not permitted")
            for name in ("flags", "store", "ray_address", "shapes_file")
        ),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_a_bad_job_is_refused_with_its_cause(daemon, document, cause):
    reply = daemon.request("POST", "/v1/jobs", document)
    assert (reply.status, cause in reply.json["detail"]) == (422, True), reply.body


def test_bodies_have_limits(daemon):
    assert daemon.request("POST", "/v1/jobs", Content_Length=str(2 << 20)).status == 413
    assert daemon.request("POST", "/login", token=None, body=iter([b"x" * 3000] * 2)).status == 413
    for body in (b"{", b"\xff", b"[" * 100_000):
        assert daemon.request("POST", "/v1/jobs", body=body).status in (400, 422)


def test_the_queue_has_a_limit_and_jobs_can_be_cancelled(daemon):
    replies = [daemon.request("POST", "/v1/jobs", {"shapes": ["8 × 16"], "trials": 1}) for _ in range(MOST_QUEUED + 2)]
    assert (replies[MOST_QUEUED - 1].status, replies[-1].status) == (202, 429)
    numbers = [reply.json["id"] for reply in replies if reply.status == 202]
    assert {daemon.request("DELETE", f"/v1/jobs/{number}").json["state"] for number in reversed(numbers)} == {
        "cancelled"
    }
    assert [daemon.request("GET", f"/v1/jobs/{number}").status for number in (numbers[0], 10**30, "none")] == [
        200,
        404,
        404,
    ]
    samples = text_string_to_metric_families(daemon.request("GET", "/metrics").body.decode())
    found = {(each.name, *each.labels.values()): each.value for family in samples for each in family.samples}
    assert (found["tuner_jobs", "cancelled"], found["tuner_jobs", "queued"], found["tuner_trials_total", "ok"]) == (
        len(numbers),
        0,
        0,
    )


def uploaded(daemon, op):
    return [each[1:] for each in Uploads(daemon.store).totals() if each.op == op]


def test_an_upload_replaces_its_earlier_self_and_adds_to_others(daemon):
    for name, time_us in (("a", 5), ("a", 7), ("b", 1)):
        assert (
            daemon.request("POST", "/v1/workloads", {"id": name, "uses": [{"shape": "2X3", "time_us": time_us}]}).status
            == 200
        )
    assert daemon.request("POST", "/v1/workloads", {"id": "a", "uses": [{"shape": "2x"}]}).status == 422
    assert uploaded(daemon, "cholesky") == [("float32", "", {"batch": 2, "n": 3}, "fallback", 8)]


def test_an_upload_may_hold_calls_to_a_programs_own_op_that_has_the_name_of_a_built_in_op(daemon):
    uses = [{"op": "cholesky_inverse", "dtype": "float64", "shape": text, "time_us": 1} for text in ("2x3", "2x3x4")]
    assert daemon.request("POST", "/v1/workloads", {"uses": uses}).json == {"uses": 1}
    assert uploaded(daemon, "cholesky_inverse") == [("float64", "", {"batch": 2, "n": 3}, "fallback", 1)]


def test_fifty_clients_each_get_a_whole_release_during_publications(daemon):
    releases, done = Releases(daemon.store), threading.Event()
    rows = [row_for(f"1x{n}") for n in range(1, 9)]
    assert daemon.request("GET", "/v1/dispatch").status == 404
    releases.publish(rows[:1])

    bodies = set()

    def fetch(_):
        while True:
            reply = daemon.request("GET", "/v1/dispatch", token=READ_TOKEN)
            assert reply.headers["etag"] == f'"{hashlib.sha256(reply.body).hexdigest()}"'
            bodies.add(reply.body)
            if done.is_set():
                return

    with ThreadPoolExecutor(50) as threads:
        fetched = threads.map(fetch, range(50))
        try:
            for row in rows[1:]:
                wait_until(lambda: releases.current_path.read_bytes() in bodies)
                releases.publish([row])
        finally:
            done.set()
        list(fetched)
    assert len(bodies) >= len(rows) - 1
    assert all(body == releases.path(decode(body, "").release).read_bytes() for body in bodies)
    tag = daemon.request("GET", "/v1/dispatch").headers["etag"]
    assert [
        daemon.request("GET", "/v1/dispatch", If_None_Match=each).status for each in (tag, f'"x", W/{tag}', '"x"')
    ] == [304, 304, 200]
    releases.current_path.write_bytes(b"damaged")
    assert [daemon.request("GET", route).status for route in ("/v1/dispatch", "/", "/metrics")] == [503, 200, 200]


def test_a_second_daemon_on_the_store_or_the_port_is_refused(daemon):
    assert "another daemon" in tuner("serve", "--port", 0, "--store", daemon.store, status=1).stderr
    assert "cannot listen" in tuner("serve", "--port", daemon.url.rpartition(":")[2], status=1).stderr
    assert (daemon.store / "daemon.url").exists()
    listening = [
        each.laddr.ip for each in psutil.Process(daemon.process.pid).net_connections() if each.status == "LISTEN"
    ]
    assert listening == ["127.0.0.1"]


@pytest.mark.full
def test_schemathesis_finds_no_server_error(store, tmp_path):
    pytest.importorskip("schemathesis")
    Releases(store).publish([row_for()])
    with idle_daemon(store) as daemon:
        options = ["--checks=not_a_server_error", "--max-examples=25", "--seed=1", "--phases=examples,coverage,fuzzing"]
        command = [sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()", "run"]
        done = run(
            [*command, f"{daemon.url}/openapi.json", "-H", f"Authorization: Bearer {TOKEN}", *options], cwd=tmp_path
        )
        assert int(re.search(r"(\d+) generated", done.stdout)[1]) > 100


def test_tokens_are_made_once_kept_private_and_found_by_the_clients(store, cli, certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate[0]))
    monkeypatch.delenv("TUNER_TOKEN", raising=False)
    Releases(store).publish([row_for()])
    tls = ("--tls-cert", certificate[0], "--tls-key", certificate[1])
    with idle_daemon(store, *tls, TUNER_TOKEN="", TUNER_READ_TOKEN="") as daemon:
        full, read_only = ((store / name).read_text().strip() for name in ("token", "read-token"))
        assert {stat.S_IMODE((store / name).stat().st_mode) for name in ("token", "read-token")} == {0o600}
        assert (daemon.url[:8], load_dispatch(daemon.url, token=read_only, refresh=0).release) == ("https://", 1)
        assert "Secure" in daemon.request("POST", "/login", token=None, body=f"token={full}").headers["set-cookie"]
        assert cli("submit", "--shape", "2x8", "--budget", "1m", "--json")["request"]["budget_s"] == 60
        assert "2x8" in cli("jobs")
        assert "cancelled" in cli("jobs", 1, "--cancel")
        assert "no such job" in cli("jobs", 7, status=2)
        assert "set $TUNER_TOKEN" in cli("jobs", "--url", "https://localhost:1", status=2)
        daemon.process.terminate()
        assert full not in "".join(daemon.finish())
    kept = (full, read_only, (store / "program-token").read_text().strip())
    assert list(map(tokens.Tokens(store).access_of, kept)) == ["write", "read", "program"]
    assert "no daemon serves" in cli("jobs", status=2)


def test_what_would_be_unsafe_or_useless_is_refused_before_it_listens(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("tuner.service.daemon._listen", lambda *_: pytest.fail("it listened"))
    (config := tmp_path / "tuner.toml").write_text('timezone = "Europe/Berlim"')
    assert "needs --tls-cert" in cli("serve", "--host", "0.0.0.0", status=2)
    assert "go together" in cli("serve", "--tls-key", config, status=2)
    assert "not a PEM" in cli("serve", "--tls-key", config, "--tls-cert", config, status=2)
    assert "did you mean europe/berlin" in cli("serve", "--config", config, status=2)
