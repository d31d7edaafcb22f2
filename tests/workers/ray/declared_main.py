"""The `tuner` command, for a cluster whose GPUs are declared to Ray and backed by the emulator."""

import sys

from tests.workers.ray.loopback import NamedGpu
from tuner.variants.load import devices

if __name__ == "__main__":
    devices.Gpu = NamedGpu
    from tuner.cli import main

    sys.exit(main())
