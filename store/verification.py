"""Opens every file of a store, for `tuner doctor`."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from tuner.store.advice import command_for
from tuner.store.database import Database
from tuner.store.errors import StoreError, TableError
from tuner.store.finals import FinalsLog
from tuner.store.jobs import Jobs
from tuner.store.races import RaceLog
from tuner.store.releases import Releases
from tuner.store.table import read_table
from tuner.store.trials import TrialLog
from tuner.store.uploads import Uploads


def faults_of(store: Path) -> Iterator[str]:
    """Yields one line for each file that cannot be used, with the cause and what to do."""
    known = {each.path: each for each in (TrialLog(store), Jobs(store), Uploads(store), FinalsLog(store))}
    releases, races = Releases(store), RaceLog(store)
    try:
        for path in sorted(store.glob("*.sqlite")):
            try:
                known.get(path, Database(path, "the database", sys.maxsize, "")).verify()
                if path == races.path:
                    races.verify()
            except StoreError as error:
                yield str(error)
            if os.access(store, os.W_OK) and not os.access(path, os.W_OK):
                yield f"{path} cannot be written to: change its owner or its mode"
        remedies = {releases.current_path: f"to restore the latest whole release, run {command_for(store, 'rollback')}"}
        for path in (releases.current_path, *map(releases.path, releases.numbers())):
            try:
                read_table(path)
            except TableError as error:
                if path.exists():  # nothing may be published yet, or a night may have just pruned the release
                    yield f"{error}; {remedies.get(path, 'restore this release from a backup, or delete it')}"
    except OSError as error:
        yield f"cannot read {store}: {error.strerror}"
