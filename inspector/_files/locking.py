"""One save of a model at a time, across threads and processes, and a record of what a killed save left behind."""

import errno
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from inspector._core.progress import report
from inspector._files.atomic import cannot_write, hidden_prefix

_POLL_SECONDS = 0.02
_HELD_ELSEWHERE = (errno.EAGAIN, errno.EACCES, errno.EDEADLK)


class Journal:
    """The weights files that a save may leave unused. The system drops a killed process's lock, but keeps this list."""

    def __init__(self, file: BinaryIO, folder: Path) -> None:
        self._file, self._folder = file, folder

    def add(self, name: str, status: os.stat_result) -> None:
        self._file.write(_identity(status) + b" " + os.fsencode(name) + b"\0")

    def files(self) -> list[Path]:
        """Those that are still the very file that was listed."""
        self._file.seek(0)
        entries = (entry.partition(b" ") for entry in self._file.read().split(b"\0"))
        found = []
        for identity, _, name in entries:
            path = self._folder / os.path.basename(os.fsdecode(name))
            with suppress(OSError):
                found += [path] if _identity(path.lstat()) == identity else []
        return found


@contextmanager
def saving(target: Path) -> Iterator[Journal]:
    """Wait until no other save writes this model. The lock is a hidden file beside it, which goes at the end."""
    path = target.parent / f"{hidden_prefix(target)}.lock"
    try:
        file = _locked(path, f"Waiting for another save of {target.name}")
    except OSError as error:
        raise cannot_write(target, error) from error
    try:
        yield Journal(file, target.parent)
    finally:
        if sys.platform == "win32":  # where an open file cannot be removed, so a waiting save keeps it
            file.close()
        with suppress(OSError):
            path.unlink()
        file.close()


def _locked(path: Path, waiting: str) -> BinaryIO:
    flags = os.O_RDWR | os.O_CREAT | os.O_APPEND | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)
    while True:
        file = os.fdopen(os.open(path, flags, 0o666), "r+b", buffering=0)
        try:
            while not _try_lock(file):
                report(waiting)
                time.sleep(_POLL_SECONDS)
            with suppress(FileNotFoundError):  # the save that we waited for has removed the file that we locked
                if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    return file
        except BaseException:
            file.close()
            raise
        file.close()


def _try_lock(file: BinaryIO) -> bool:
    """False while somebody else holds it. A file system without locks must not make saving impossible."""
    try:
        if sys.platform == "win32":
            import msvcrt

            file.seek(0)
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in _HELD_ELSEWHERE
    return True


def _identity(status: os.stat_result) -> bytes:
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}".encode()
