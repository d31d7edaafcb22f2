"""The error for a search that fails as a whole. When only a variant fails, that is stored as its trial's finding."""


class SearchError(RuntimeError):
    """The search cannot go on. Finished trials are kept, and the published table stays valid."""
