"""What can go wrong with stored things. Each message names the file and the cause."""


class StoreError(Exception):
    """The store cannot be read or written."""


class DamageError(StoreError):
    """One of the store's SQLite files is damaged. The message also says what to do."""


class TableError(StoreError):
    """A dispatch table is missing, damaged, or of a newer format."""


class FileError(StoreError):
    """A recorded space or a list of shapes is missing or malformed."""
