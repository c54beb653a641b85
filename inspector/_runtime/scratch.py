"""The one temporary folder of this process, and the janitor that clears up if the process is killed."""

import atexit
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from inspector._core.errors import InspectorError


class _Scratch:
    def __init__(self) -> None:
        self._forget()
        atexit.register(self._remove)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self._lock = threading.RLock()
        self._folder: Path | None = None
        self._janitor: subprocess.Popen[bytes] | None = None
        self._workers: set[int] = set()

    def folder(self) -> Path:
        with self._lock:
            try:
                self._folder = self._folder or Path(tempfile.mkdtemp(prefix="onnx-inspector-")).resolve()
                self._folder.mkdir(mode=0o700, exist_ok=True)  # the system may clear it under a long-lived notebook
            except OSError as error:
                raise no_room(error) from None
            if self._janitor is None or self._janitor.poll() is not None:
                script = Path(__file__).parent / "worker" / "janitor.py"
                self._janitor = subprocess.Popen(
                    [sys.executable, "-I", "-S", script, self._folder, str(os.getpid())],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    bufsize=0,
                    start_new_session=True,
                )
                self._tell()
            return self._folder

    def set_alive(self, worker: int, alive: bool) -> None:
        with self._lock:
            (self._workers.add if alive else self._workers.discard)(worker)
            self._tell()

    def _tell(self) -> None:
        if self._janitor and self._janitor.stdin:
            with suppress(OSError, ValueError):
                self._janitor.stdin.write(f"{' '.join(map(str, self._workers))}\n".encode())

    def _remove(self) -> None:
        if self._janitor and self._janitor.stdin:
            self._janitor.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                self._janitor.wait(1)
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)


def no_room(error: OSError) -> InspectorError:
    return InspectorError(
        f"A temporary file could not be written: {error.strerror or error}. "
        "Free some disk space, or set TMPDIR to a folder that has room and restart the kernel."
    )


scratch = _Scratch()
