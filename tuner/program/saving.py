"""Moves the counts in a run's journals to the file or the daemon that `--record` names. Nothing here uses torch."""

import contextlib
from pathlib import Path

from tuner.program.journal import Journal, Snapshot, read_journals
from tuner.program.settings import Settings
from tuner.program.startup.sitecustomize import say
from tuner.store.workloads import locked_workload, merged, write_workload

UPLOAD_LIMIT_S = 5.0  # a program waits for an upload when it exits


def is_daemon(record: str) -> bool:
    return not Path(record).is_absolute()


def save(settings: Settings, own: Journal | None) -> None:
    """Saves this process's journal, which is `own`, and also those that killed processes have left."""
    folder = Path(settings.journals)
    if is_daemon(settings.record):
        for snapshot in read_journals(folder):
            if snapshot.has_ended or (own and snapshot.path == own.path):
                _upload(settings.record, snapshot)
    elif folder.exists():
        _add_to_file(Path(settings.record), folder)


def save_at_exit(settings: Settings, own: Journal | None) -> None:
    folder = Path(settings.journals)
    try:
        save(settings, own)
    except Exception as error:  # noqa: BLE001 - no fault of ours may reach the program
        say(f"the workload was not saved: {error}")
    with contextlib.suppress(OSError):
        if own is not None:
            own.path.unlink(missing_ok=True)
        folder.rmdir()


def _upload(url: str, snapshot: Snapshot) -> None:
    """An upload replaces the earlier one of the same name, so it does no harm if two processes send one journal."""
    from tuner.http_client import upload_workload  # urllib3 is slow to import

    if uses := merged(entry.use for entry in snapshot.entries):
        upload_workload(url, None, snapshot.path.stem, uses, UPLOAD_LIMIT_S)
    if snapshot.has_ended:
        snapshot.path.unlink(missing_ok=True)


def _add_to_file(path: Path, folder: Path) -> None:
    with locked_workload(path) as saved:
        snapshots, total = read_journals(folder), sum(use.calls for use in saved)
        new = [use for each in snapshots for use in each.unsaved(total)]
        if new:
            new_total = total + sum(use.calls for use in new)
            for snapshot in snapshots:
                snapshot.mark_saved(total, new_total)
            write_workload(path, merged([*saved, *new]))  # last, because the lock ends with the old file
    for snapshot in snapshots:
        if snapshot.has_ended:
            snapshot.path.unlink(missing_ok=True)
