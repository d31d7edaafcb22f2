"""What a program needs from a daemon, and what it saves of that."""

import copy
import io
import multiprocessing
import pickle
import stat
from multiprocessing.reduction import ForkingPickler

import pytest
import torch

from tests.support.daemon import idle_daemon
from tests.support.parts import row_for, spd
from tuner import load_dispatch
from tuner.store.releases import Releases
from tuner.store.uploads import Uploads


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with idle_daemon(tmp_path_factory.mktemp("served"), TUNER_PROGRAM_TOKEN="") as started:
        Releases(started.store).publish([row_for()])
        started.token = (started.store / "program-token").read_text().strip()
        yield started


@pytest.fixture(autouse=True)
def _no_token(monkeypatch):
    monkeypatch.delenv("TUNER_TOKEN", raising=False)


def test_the_program_token_fetches_the_table_and_uploads_and_does_nothing_else(daemon):
    dispatch = load_dispatch(daemon.url, token=daemon.token, refresh=0)
    with dispatch.record() as workload:
        dispatch.cholesky(spd(2, 3))
    workload.upload(daemon.url, token=daemon.token)
    assert (bool(dispatch.release), len(Uploads(daemon.store).totals())) == (True, 1)

    paths = daemon.request("GET", "/openapi.json").json["paths"]
    routes = {(method.upper(), path.replace("{id}", "1")) for path, methods in paths.items() for method in methods}
    routes |= {("GET", "/openapi.json"), ("GET", "/progress")}
    replies = {route: daemon.request(*route, token=daemon.token, body=f"token={daemon.token}") for route in routes}
    allowed = {route for route, reply in replies.items() if reply.status != 403}
    assert allowed == {("GET", "/v1/dispatch"), ("POST", "/v1/workloads"), ("GET", "/healthz"), ("GET", "/login")}
    assert stat.S_IMODE((daemon.store / "program-token").stat().st_mode) == 0o600


def test_a_saved_model_holds_no_token_and_takes_that_of_its_new_process(daemon, monkeypatch):
    model = torch.nn.Module()
    model.dispatch = load_dispatch(daemon.url, token=daemon.token, refresh=0)
    torch.save(model, file := io.BytesIO())
    pickled = pickle.dumps(model.dispatch.cholesky)
    assert daemon.token.encode() not in file.getvalue() + pickled + ForkingPickler.dumps(model)
    restored, copied = pickle.loads(pickled).__self__, copy.deepcopy(model).dispatch
    assert restored.release == model.dispatch.release
    Releases(daemon.store).publish([row_for("2x9")])
    assert copied.reload()
    with pytest.warns(UserWarning, match="TUNER_TOKEN"):
        assert not restored.reload()
    monkeypatch.setenv("TUNER_TOKEN", daemon.token)
    assert restored.reload()


def test_a_pickle_holds_no_query_and_never_asks_without_it(daemon):
    dispatch = load_dispatch(f"{daemon.url}/v1/dispatch?signature=hush", token=daemon.token)
    pickled = pickle.dumps(dispatch)
    assert b"hush" not in pickled
    with pytest.warns(UserWarning, match="does not keep a URL's query"):
        assert not pickle.loads(pickle.dumps(pickle.loads(pickled))).reload()


@pytest.mark.full
def test_a_spawned_process_goes_on_following_the_daemon(daemon):
    dispatch = load_dispatch(daemon.url, token=daemon.token, refresh=0)
    Releases(daemon.store).publish([row_for("3x9")])
    (child := multiprocessing.get_context("spawn").Process(target=reloads, args=[dispatch])).start()
    child.join()
    assert child.exitcode == 0


def reloads(dispatch):
    assert dispatch.reload()
