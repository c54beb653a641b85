"""Talking to a worker process, which can crash, hang or be killed at no cost to the notebook."""

import atexit
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from inspector._core.errors import InspectorError
from inspector._core.progress import check_cancelled
from inspector._graph.types import bytes_text
from inspector._runtime.memory import available_bytes
from inspector._runtime.options import Runtime, session_settings
from inspector._runtime.scratch import scratch
from inspector._runtime.worker import wire

_START = "import sys; sys.path[:] = sys.argv[1:]; from inspector._runtime.worker.main import serve; serve()"
_HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}  # page faults are half the cost of keeping all values
_POLL_SECONDS = 0.05
_START_SECONDS = 120
_MOST_IDLE = 2


class RunFailed(Exception):
    """onnxruntime refused the model, failed in it, or crashed."""


class TimedOut(RunFailed):
    pass


class OutOfMemory(RunFailed):
    def __init__(self, limit: int) -> None:
        super().__init__(
            f"It needs more memory than the worker's limit of {bytes_text(limit)}. "
            "Use smaller inputs, or raise oi.Runtime(memory_limit=...)."
        )


class Killed(RunFailed):
    """From outside, so neither a node's fault nor a thing to try again."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C. It is no `InspectorError`, so that a loop which skips failed runs still stops."""

    def _render_traceback_(self) -> list[str]:
        return [f"Interrupted: {self}"]


class Clock:
    """The time that a call may still spend in the worker. Starting a worker is not counted."""

    def __init__(self, seconds: float | None) -> None:
        self.left = float("inf") if seconds is None else float(seconds)


def ask(request: dict[str, Any], runtime: Runtime, clock: Clock) -> dict[str, Any]:
    """A worker's reply. Each thread that asks at the same time has its own worker."""
    limit = int(runtime.memory_limit or available_bytes() * 0.8)
    worker = None
    try:
        worker = _idle_worker()
        if worker is None:
            worker = _Worker()
            worker.greet()
        reply = worker.exchange({**request, "settings": session_settings(runtime), "memory_limit": limit}, clock, limit)
    except BaseException as error:
        if worker:
            worker.stop()
        if isinstance(error, KeyboardInterrupt):
            raise Interrupted("The run was stopped. Nothing was changed, and you can run again.") from None
        raise
    if len(_idle) < _MOST_IDLE:
        _idle.append(worker)
    else:
        worker.stop()
    if "bad_settings" in reply:
        raise InspectorError(reply["bad_settings"])
    if "error" in reply:
        out_of_memory = any(sign in reply["error"] for sign in ("bad_alloc", "Failed to allocate memory"))
        raise OutOfMemory(limit) if out_of_memory else RunFailed(reply["error"])
    return reply


class _Worker:
    def __init__(self) -> None:
        folder = scratch.folder()
        self._log = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        paths = [*(os.path.abspath(path) for path in sys.path if path), str(Path(__file__).parents[2])]
        # Its own session keeps Ctrl-C away: the notebook decides when the worker dies.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, *paths],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**_HUGE_PAGES, **os.environ, "OPENBLAS_NUM_THREADS": "1", "TMPDIR": str(folder)},
            start_new_session=True,
        )
        scratch.set_alive(self.process.pid, True)
        if sys.platform == "linux":
            import fcntl

            for pipe in filter(None, (self.process.stdin, self.process.stdout)):
                with suppress(OSError):  # a wide pipe is several times faster, where the system allows one
                    fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 2**20)

    def greet(self) -> None:
        try:
            self.exchange(None, Clock(_START_SECONDS), sys.maxsize)
        except RunFailed:
            raise InspectorError(
                f"The process that runs models did not start: {self._last_words() or 'it gave no reason'}. "
                f"Check that `{sys.executable} -c 'import onnxruntime'` works."
            ) from None

    def exchange(self, request: dict[str, Any] | None, clock: Clock, limit: int) -> dict[str, Any]:
        """The pipes block, so a thread works them while this one watches the time, the memory and the user."""
        outcome: list[Any] = []
        done, start = threading.Event(), time.monotonic()

        def talk() -> None:
            try:
                assert self.process.stdin and self.process.stdout
                if request is not None:
                    wire.send(self.process.stdin, request)
                outcome.append(wire.receive(self.process.stdout))
            except Exception as error:
                outcome.append(error)
            done.set()

        threading.Thread(target=talk, name="onnx-inspector worker", daemon=True).start()
        try:
            while not done.wait(max(0, min(_POLL_SECONDS, start + clock.left - time.monotonic()))):
                check_cancelled()
                if time.monotonic() - start >= clock.left:
                    raise TimedOut
                if self._resident_bytes() > limit:
                    raise OutOfMemory(limit)
        finally:
            clock.left -= time.monotonic() - start
        result = outcome.pop()
        if isinstance(result, EOFError | OSError):
            raise self._cause_of_death()
        if isinstance(result, MemoryError):
            raise InspectorError("The values do not fit into this process's memory. Try memory='low'.")
        if isinstance(result, Exception):
            raise result
        return result

    def _resident_bytes(self) -> int:
        """Without the mapped weights, which the system can drop at any time."""
        with suppress(psutil.Error):
            usage = psutil.Process(self.process.pid).memory_info()
            return usage.rss - getattr(usage, "shared", 0)
        return 0

    def _cause_of_death(self) -> RunFailed:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(2)
        code = self.process.returncode or 0
        how = f"exit code {code}"
        with suppress(ValueError):
            how = f"{signal.Signals(-code).name}, {signal.strsignal(-code)}"
        if how.startswith("SIGKILL"):
            return Killed(
                "The worker process was killed from outside. If the machine ran out of memory, try memory='low'."
            )
        return RunFailed(f"onnxruntime crashed ({how}). {self._last_words()}".strip())

    def _last_words(self) -> str:
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 400))
        return self._log.read().decode(errors="replace").strip().rpartition("\n")[2].strip()

    def stop(self) -> None:
        self.process.kill()
        scratch.set_alive(self.process.pid, False)
        self.process.wait()
        for file in filter(None, (self.process.stdin, self.process.stdout, self._log)):
            with suppress(OSError):
                file.close()


_idle: list[_Worker] = []


def _idle_worker() -> _Worker | None:
    with suppress(IndexError):
        while (worker := _idle.pop()).process.poll() is not None:
            worker.stop()
        return worker
    return None


@atexit.register
def stop_workers() -> None:
    while worker := _idle_worker():
        worker.stop()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)
