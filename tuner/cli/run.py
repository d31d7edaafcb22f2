"""`tuner run`, which becomes the user's command, with the table in use in each of its Python processes."""

import contextlib
import os
import re
import signal
import tempfile
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from tuner.cli.options import Options
from tuner.cli.output import outside_store, remark, warn
from tuner.program.decoded import read_and_keep
from tuner.program.processes import CannotStart, find_program, start
from tuner.program.settings import Settings
from tuner.runtime.source import is_url, source_of
from tuner.runtime.source.op_files import read_op_files
from tuner.store.errors import StoreError
from tuner.store.files import TABLE_NAME, store_folder
from tuner.store.workloads import write_workload
from tuner.variants.errors import InputError
from tuner.variants.ops.catalog import is_file_name

_SHARED_MEMORY = Path("/dev/shm")
# A Python that ignores $PYTHONPATH, or a launcher that replaces it or takes it away.
_HIDES_THE_RUN = re.compile(
    r"\bpython[\d.]*( -[A-Za-z]+(?<![cm]))* -[bBdOPqsSu]*[EI]\w*"
    r"|\bPYTHONPATH=(?!\S*(PYTHONPATH|program/startup))\S*|(\bunset|\benv -u) PYTHONPATH\b|\benv -i\b"
)


def command_of(options: Options) -> list[str]:
    words: list[str] = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not words:
        raise InputError("name a command to run, as in: -- python train.py")
    if found := _HIDES_THE_RUN.search(" ".join(words)):
        warn(f"{found[0]!r} hides the table from Python, which gets it through the first folder of $PYTHONPATH")
    return words


def op_files_of(options: Options) -> str:
    """As `Settings.op_files`. Those of an outer run stay in use."""
    if names := [text for text in options.op if not is_file_name(text.strip())]:
        why = "built-in ops are tuned and served without it"
        raise InputError(f"--op takes the file of an op of your own, not {names[0]!r}: {why}")
    paths = [each.path for each in read_op_files(text.strip() for text in options.op)]
    return "\n".join(paths) or Settings.read(os.environ).op_files


def run(options: Options) -> int:
    command = command_of(options)
    try:
        find_program(command[0])  # before an earlier recording is replaced
        op_files = op_files_of(options)
        settings = replace(_with_recording(with_table(options), options), op_files=op_files)
        environment = settings.command_environment()
        return start(command, lambda program, arguments: _become(program, arguments, environment, options))
    except CannotStart as error:
        remark(str(error))
        return error.status


def with_table(options: Options) -> Settings:
    """Reads the table once, so that a bad one is refused before the command starts."""
    if options.table == "":
        raise InputError("--table needs a path or a URL")
    source = source_of(options.table or store_folder(options.store) / TABLE_NAME)
    source = replace(source, optional=options.table is None)
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        loaded, decoded = read_and_keep(source)
    for warning in caught:
        warn(str(warning.message))
    if loaded is None:
        warn(source.why_empty("tune", "--", "COMMAND"))
    return Settings(str(source.where), optional="yes" if source.optional else "", decoded=decoded)


def _with_recording(settings: Settings, options: Options) -> Settings:
    if options.record is None:  # the recording of an outer run, if there is one, goes on
        outer = Settings.read(os.environ)
        return replace(settings, record=outer.record, journals=outer.journals, launches=outer.launches)
    journals = _writable_folder() / f"tuner-{os.urandom(8).hex()}"  # made by the first call that is recorded
    record = _checked_daemon(options.record) if is_url(options.record) else _emptied_file(settings, options)
    return replace(settings, record=record, journals=str(journals))


def _writable_folder() -> Path:
    """A container whose root is read-only usually still has /dev/shm."""
    with contextlib.suppress(FileNotFoundError):
        return Path(tempfile.gettempdir())
    if os.access(_SHARED_MEMORY, os.W_OK):
        return _SHARED_MEMORY
    raise InputError("--record needs a temporary folder, and none can be written to: name one in $TMPDIR")


def _checked_daemon(url: str) -> str:
    """An empty upload stores nothing, but shows a wrong address or token. A daemon that is down may come back."""
    from tuner.http_client import upload_workload
    from tuner.program.saving import UPLOAD_LIMIT_S

    try:
        upload_workload(url, None, os.urandom(8).hex(), [], UPLOAD_LIMIT_S)
    except ConnectionError as error:
        warn(f"{error}; the workload is uploaded once the daemon answers")
    return url


def _emptied_file(settings: Settings, options: Options) -> str:
    path = Path(os.path.realpath(Path(options.record).expanduser()))
    if options.record.endswith(os.sep) or (os.path.lexists(path) and not path.is_file()):
        raise InputError(f"--record needs a file, and {options.record!r} is not one")
    if path == Path(settings.table).resolve():
        raise InputError(f"{path} is the table: record to another file")
    if path.exists() and not os.access(path, os.W_OK):
        raise InputError(f"cannot write {path}: it is read-only")
    try:
        write_workload(outside_store(path, options.store), [])
    except StoreError as error:
        raise InputError(str(error)) from None
    return str(path)


def _become(program: str, arguments: Sequence[str], environment: dict[str, str], options: Options) -> NoReturn:
    """A signal that is ignored stays so in the new program. Python ignores two, and `main` handles a third."""
    wanted = {signal.SIGPIPE: signal.SIG_DFL, signal.SIGXFSZ: signal.SIG_DFL}
    wanted[signal.SIGTERM] = signal.SIG_IGN if options.ignored_sigterm else signal.SIG_DFL
    before = {number: signal.signal(number, handler) for number, handler in wanted.items()}
    try:
        os.execve(program, list(arguments), environment)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
