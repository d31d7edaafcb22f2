"""The errors of a whole command, or of one shape. When only a kernel fails, that is a finding."""


class WorkError(RuntimeError):
    """The work cannot go on. Finished trials are kept, and the published table stays valid."""


class UndecidedError(WorkError):
    """The machine was too busy to compare the kernels at a shape. The message says how that showed."""
