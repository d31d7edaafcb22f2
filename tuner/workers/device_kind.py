"""What makes two devices interchangeable for a search."""

from dataclasses import dataclass, field

from tuner.runtime.lookup import Candidate, Lookup
from tuner.store.table import Key
from tuner.values import Accuracy, Sizes
from tuner.variants.build.recipe import recipe_for
from tuner.variants.load.devices import Fingerprint
from tuner.variants.ops.custom.launch_op import TritonFamily
from tuner.variants.spec.family import Variant, family_of, has_binary
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import get_target


@dataclass(frozen=True)
class DeviceKind:
    """A model of device and the software on its machine. A trial on one device holds for all of the same kind."""

    fingerprint: Fingerprint
    toolchain: str  # the version of the compiler that builds for the device
    torch_version: str  # as in "torch 2.13.0"; it stands in for the toolchain of a variant that is not compiled
    memory: int = field(compare=False)  # in bytes

    def key(self, op: Op, shape: Sizes, accuracy: Accuracy) -> Key:
        """The key of the row that a search on this kind of device would publish."""
        device = self.fingerprint
        return Key(op.name, shape, op.precision.name, accuracy, device.kind, device.name, device.threads)

    def covering(self, table: Lookup, op: Op, shape: Shape) -> list[Candidate]:
        """The rows whose ranges cover a call on this kind of device, nearest first."""
        device, target = self.fingerprint, get_target(self.fingerprint.target)
        return list(table.candidates(op, shape, device.kind, device.name, target, device.threads, device.cuda))

    def provenance(self, variant: Variant) -> tuple[str, str]:
        """The variant's present toolchain and source hash. A stored trial is reused only if it has the same two."""
        if isinstance(family := family_of(variant), TritonFamily) and family.provenance:
            return family.provenance
        imports = family.imports
        if not has_binary(variant):
            return self.torch_version, imports
        recipe = recipe_for(variant, get_target(self.fingerprint.target))
        return self.toolchain + (f", for torch {recipe.torch}" if recipe.torch else ""), recipe.digest + imports
