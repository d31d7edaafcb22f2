"""Ways to damage a SQLite file."""

import contextlib
import sqlite3

NOT_UTF8 = "CAST(x'7bff7d' AS TEXT)"


def execute(path, statement):
    """Returns the number of rows changed."""
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        return database.execute(statement).rowcount


def overwrite(path, old, new):
    """Changes the first such bytes in the file, so that no index learns of it."""
    content = path.read_bytes()
    assert (old in content, len(old)) == (True, len(new))
    path.write_bytes(content.replace(old, new, 1))
