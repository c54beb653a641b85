"""The worker's loop: one request in, one reply out, until the notebook closes the pipe."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from inspector._runtime.worker import sessions, wire
from inspector._runtime.worker.recent import recent


def serve() -> None:
    requests, replies = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115
    os.dup2(2, 1)  # what a library prints must not end up in a reply
    _prepare_to_die()
    wire.send(replies, {})
    with suppress(EOFError, BrokenPipeError):
        while True:
            wire.send(replies, _answer(wire.receive(requests)))


def _answer(request: dict[str, Any]) -> dict[str, Any]:
    try:
        _limit_memory(request["memory_limit"] if request["settings"]["providers"] == [sessions.CPU] else None)
        with recent.lock:
            return sessions.profile(request) if "profile" in request else sessions.run(request)
    except sessions.BadSettings as error:
        return {"bad_settings": str(error)}
    except Exception as error:
        return {"error": "Failed to allocate memory" if isinstance(error, MemoryError) else str(error) or repr(error)}
    finally:
        recent.touch()
        _limit_memory(None)


def _prepare_to_die() -> None:
    """Leave no core file, and be the first to go when the machine runs out of memory."""
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def _limit_memory(limit: int | None) -> None:
    """Make a huge allocation fail at once. The notebook also watches resident memory, which works everywhere."""
    if sys.platform == "linux":
        import resource

        _, hard = resource.getrlimit(resource.RLIMIT_DATA)
        # Threads' stacks and reserved arenas count here without being used, hence the slack.
        soft = hard if limit is None else limit + 2**28 + (os.cpu_count() or 1) * 2**26
        resource.setrlimit(resource.RLIMIT_DATA, (soft if hard == resource.RLIM_INFINITY else min(soft, hard), hard))
