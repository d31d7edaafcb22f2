"""The inputs of one experiment on one device. They are slow to make, so they are kept as far as memory allows."""

from collections.abc import Iterator

from tuner.measure.conditions import under_extreme_conditions
from tuner.measure.experiment import Experiment
from tuner.variants.load.devices import Device
from tuner.variants.load.kernel import Kernel
from tuner.variants.spec.gate import Case
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.signature import Tensors

_KEPT_SHARE = 1 / 16  # of the device's memory may hold cases for later kernels
_MOST_KEPT_ON_HOST = 128 << 20  # bytes of hard cases, since most studies gate only one kernel
_FIRST_UNSEEN_SEED = 100  # no other check uses the seeds from here up


class Cases:
    def __init__(self, experiment: Experiment, device: Device) -> None:
        self._experiment, self._device, self._gate = experiment, device, experiment.op.gate
        self.timing = self._gate.timing_case(experiment.shape, experiment.accuracy, device.torch_device)
        self._hard: list[Case] | None = None
        self._unseen: dict[int, Case] = {}

    def copy_of_timing_inputs(self, storage_order: int = 0) -> Tensors:
        case = self._gate.in_storage_order(self.timing, storage_order) if storage_order else self.timing
        return tuple(tensor.clone() for tensor in case.inputs)

    def typical_at(self, shape: Shape) -> Case:
        """Typical input at any shape."""
        return self._filling_lanes(self._gate.timing_case(shape, self._experiment.accuracy, self._device.torch_device))

    def towards(self, end: Shape, kernel: Kernel) -> Iterator[Case]:
        """What the kernel must pass to serve every shape from the experiment's to this end of its range."""
        shape, accuracy, device = self._experiment.shape, self._experiment.accuracy, self._device.torch_device
        for case in self._gate.range_cases(shape, end, kernel.supports, accuracy, device):
            yield from under_extreme_conditions(self._filling_lanes(case), kernel)

    def unseen(self, input_index: int) -> Case:
        """Typical input with values that no other check uses. Each of the op's inputs has a case of its own.

        All of these cases are kept if they are small. Otherwise only the latest is.
        """
        if input_index not in self._unseen:
            experiment = self._experiment
            if experiment.op.costs.memory(experiment.shape) > self._device.memory() * _KEPT_SHARE:
                self._unseen.clear()
            self._unseen[input_index] = self._gate.timing_case(
                experiment.shape, experiment.accuracy, self._device.torch_device, _FIRST_UNSEEN_SEED + input_index
            )
        return self._unseen[input_index]

    def hard(self) -> Iterator[Case]:
        """The gate's hard cases. They are kept for the next kernel, unless together they are too large."""
        return map(self._filling_lanes, self._make_hard() if self._hard is None else self._hard)

    def _make_hard(self) -> Iterator[Case]:
        kept: list[Case] = []
        room = self._device.memory() * _KEPT_SHARE
        room = min(room, _MOST_KEPT_ON_HOST) if self._device.torch_device.type == "cpu" else room
        shape = self._gate.hard_shape(self._experiment.shape)
        for case in self._gate.hard_cases(shape, self._experiment.accuracy, self._device.torch_device):
            room -= sum(tensor.nbytes for tensor in case.inputs)
            if room >= 0:
                kept.append(case)
            else:
                kept.clear()
            yield case
        if room >= 0:
            self._hard = kept

    def _filling_lanes(self, case: Case) -> Case:
        return self._gate.fill_lanes(case, self._experiment.op.precision.lanes(self._device.target))
