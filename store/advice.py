"""Spells the commands that messages and pages tell a user to run."""

import shlex
from pathlib import Path


def command_for(store: Path | str, *words: object) -> str:
    """A command that acts on this store, or on the daemon at this URL, in whatever shell and folder it is typed.

    A message ends with its command, so that no word or full stop can be taken for a part of the path.
    """
    place = ["--store", str(store.absolute())] if isinstance(store, Path) else ["--url", store]
    texts = list(map(str, words))
    at = texts.index("--") if "--" in texts else len(texts)  # what follows is another program's
    return shlex.join(["tuner", *texts[:at], *place, *texts[at:]])
