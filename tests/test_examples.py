import re
import sys

import torch

from tests.support.commands import ROOT, run
from tests.support.parts import row_for
from tuner.store.releases import Releases


def test_the_multivariate_normal_example_reaches_our_kernel(store, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    Releases(store).publish([row_for("4096x32", threads=torch.get_num_threads())])
    printed = run([sys.executable, ROOT / "examples" / "multivariate_normal.py"]).stdout
    assert re.search(r"4096x32 +exact", printed)
    plain, patched = map(float, re.search(r"likelihood: (\S+) with torch, (\S+) patched", printed).groups())
    assert abs(plain - patched) < 1e-3
    assert re.search(r"end to end: .*×", printed)
