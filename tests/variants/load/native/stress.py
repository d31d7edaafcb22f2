"""Calls from several threads, while others reload, record, fork and leave the patch: python stress.py MODULE STORE"""

import importlib.util
import os
import sys
import threading
import warnings
from pathlib import Path

import torch

NAME = "tuner.variants.load.native._routes"
sys.modules[NAME] = importlib.util.module_from_spec(importlib.util.spec_from_file_location(NAME, sys.argv[1]))

from tuner import load_dispatch  # noqa: E402
from tuner.store.releases import Releases  # noqa: E402
from tuner.variants.load import native  # noqa: E402

assert (native.WHY_ABSENT, native.routes.__file__) == ("", sys.argv[1])
warnings.simplefilter("ignore")
dispatch, releases, stop, faults = load_dispatch(sys.argv[2]), Releases(Path(sys.argv[2])), [], []
threading.excepthook = faults.append


def calls():
    torch.set_num_threads(1)
    for n in (3, 9, 70):
        a, out = 4 * torch.eye(n).repeat(2, 1, 1), torch.empty(2, n, n)
        for face in (dispatch, torch.linalg) * 2:
            assert face.cholesky(a).equal(a / 2)
            assert face.cholesky(a, upper=True, out=out).equal(a / 2)
            assert face.cholesky_ex(-a).info.tolist() == [1, 1]
            assert face.solve_triangular(a, a, upper=False).equal(a / 4)
            assert face.cholesky(a.clone().requires_grad_()).requires_grad


def keep_calling():
    while not stop:
        calls()


with dispatch.patch_torch(), dispatch.record():  # the hooks must be in place before other threads call
    threads = [threading.Thread(target=keep_calling) for _ in range(3)]
    for thread in threads:
        thread.start()
for turn in range(12):
    with dispatch.patch_torch():
        calls()
        with dispatch.record():
            calls()
            releases.rollback(turn % 2)
            assert dispatch.reload()
            calls()
        if turn % 4 == 3:
            if (child := os.fork()) == 0:
                os._exit(not dispatch.cholesky_ex(torch.eye(3)).L.equal(torch.linalg.cholesky_ex(torch.eye(3)).L))
            assert os.waitpid(child, 0)[1] == 0
stop.append(True)
for thread in threads:
    thread.join()
print(faults, native.routes.count_routes() > 0, flush=True)
os._exit(0)
