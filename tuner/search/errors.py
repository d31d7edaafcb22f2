"""The errors of a search, or of one shape. When only a variant fails, that is stored as its trial's finding."""


class SearchError(RuntimeError):
    """The search cannot go on. Finished trials are kept, and the published table stays valid."""


class UndecidedError(SearchError):
    """The machine was too busy to compare the kernels at a shape. The message says how that showed."""
