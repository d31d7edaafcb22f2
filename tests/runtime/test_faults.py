"""Rows that cannot run on this machine."""

import contextlib
import warnings
from dataclasses import replace

import pytest
import torch

from tests.support.own_ops import own_op, row_of
from tests.support.parts import CHOLESKY, row_for, spd
from tuner.runtime.dispatch import call_of
from tuner.variants.errors import InputError, KernelError, MachineError
from tuner.variants.load import archive
from tuner.variants.load.devices import Device
from tuner.variants.load.kernel import Kernel
from tuner.variants.load.shared_library import SharedLibrary
from tuner.variants.spec.shape import Shape

OLD_DRIVER = "CUDA driver version is insufficient for CUDA runtime version"


@contextlib.contextmanager
def one_warning(words):
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        yield
    assert [words in str(each.message) for each in warned] == [True]


@pytest.fixture
def failing(monkeypatch):
    """Makes every launch raise an error, and gives the list of attempts."""

    def fail_with(error):
        def launch(*_):
            attempts.append(error)
            raise error

        attempts = []
        monkeypatch.setattr(Kernel, "plan", lambda *_, **__: launch)
        return attempts

    return fail_with


def test_binaries_that_do_not_load_give_one_warning(publish):
    dispatch = publish(*(row_for(f"4x{n}", binary=b"junk %d" % n) for n in (16, 48)))
    with one_warning("unusable"):
        for a in (spd(4, 48), spd(4, 48), spd(5, 47), spd(4, 16)):
            assert torch.equal(dispatch.cholesky(a), torch.linalg.cholesky(a))


def test_a_full_disk_at_loading(publish, monkeypatch):
    def refuse(*_):
        raise MachineError("no space left on device")

    dispatch = publish(row_for(binary=b"never written"))
    monkeypatch.setattr(SharedLibrary, "__init__", refuse)
    with one_warning("no space left"):
        dispatch.cholesky(spd(4, 48))


@pytest.mark.parametrize("way", ["plain", "gradient", "patch"])
def test_a_launch_that_the_machine_refuses_takes_the_row_out_of_use(publish, failing, way):
    dispatch, attempts = publish(row_for()), failing(MachineError(OLD_DRIVER))
    assert dispatch.select("cholesky", batch=4, n=48).match == "exact"
    inputs = [a.requires_grad_(way == "gradient") for a in (spd(4, 48), spd(4, 48), spd(5, 47))]
    with one_warning(OLD_DRIVER), dispatch.record() as workload, dispatch.patch_torch():
        found = [(torch.linalg if way == "patch" else dispatch).cholesky(a, upper=True) for a in inputs]
    torch.testing.assert_close(found, [torch.linalg.cholesky(a, upper=True) for a in inputs], atol=0, rtol=0)
    choice = dispatch.select("cholesky", batch=4, n=48)
    assert (choice.match, OLD_DRIVER in choice.reason, len(attempts)) == ("fallback", True, 1)
    assert sorted((use.match, use.calls) for use in workload.uses) == [("fallback", 1), ("fallback", 2)]


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("out of memory"), KernelError("status 7")], ids=str)
def test_other_errors_are_passed_on_and_the_row_stays(publish, failing, error):
    dispatch = publish(row_for())
    failing(error)
    with pytest.raises(type(error)):
        dispatch.cholesky(spd(4, 48))
    assert dispatch.select("cholesky", batch=4, n=48).match == "exact"


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (None, "unusable"),
        ("import a_kernel_that_is_not_installed", "a_kernel_that_is_not_installed"),
        (f"from tuner.variants.errors import MachineError; raise MachineError({OLD_DRIVER!r})", OLD_DRIVER),
    ],
)
def test_a_users_op_falls_back_to_its_reference(publish, tmp_path, body, words):
    op = own_op(tmp_path, ("order):\n", f"order):\n    {body}\n"))
    row = row_of(op, "whole/order=left", Shape.parse(op.axes, "5x3"))
    if body is None:
        texts = {name: member.decode() for name, member in archive.unpack(row.binary)[1].items()}
        row = replace(row, binary=archive.pack(texts, b"junk"))
    dispatch, x, s = publish(row), torch.randn(5, 3), torch.randn(3)
    with one_warning(words):
        for _ in range(2):
            assert torch.equal(dispatch.call("scaled", x, s), x * s * s)
    assert words in dispatch.select("scaled", rows=5, width=3).reason


def test_nothing_falls_back_while_a_kernel_is_measured(failing):
    kernel = Kernel(CHOLESKY, row_for().binary, Device())
    with pytest.raises(InputError, match="float64"):
        call_of(kernel, (spd(4, 48).double(),))()
    failing(MachineError(OLD_DRIVER))
    with pytest.raises(MachineError):
        call_of(kernel, (spd(4, 48),))()
