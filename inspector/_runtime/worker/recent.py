"""The sessions of the last whole runs. Loading a model often takes longer than running it, and sweeps run it often."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import Any

_MOST = 2  # a model and its reference
_SECONDS = 3.0  # after which an idle worker gives the memory back


class Recent:
    def __init__(self) -> None:
        self._sessions: dict[Any, Any] = {}
        self.held: Any = None  # the session of an `OpenModel`, which does not expire
        self._last_used = 0.0
        self.lock = threading.Lock()  # held while a request is answered
        threading.Thread(target=self._expire, daemon=True).start()

    def get(self, key: Any, make: Callable[[], Any]) -> Any:
        """A key of None is for a run that wants the memory for itself."""
        session = self._sessions.pop(key, None)
        while len(self._sessions) >= (1 if key is None else _MOST):
            del self._sessions[next(iter(self._sessions))]
        session = session or make()
        if key is not None:
            self._sessions[key] = session
        return session

    def hold(self, make: Callable[[], Any]) -> Any:
        self.release()
        self.held = make()
        return self.held

    def release(self) -> None:
        self.held = None
        self._sessions.clear()

    def touch(self) -> None:
        self._last_used = time.monotonic()

    def _expire(self) -> None:
        while True:
            time.sleep(1)
            with self.lock:
                if time.monotonic() - self._last_used > _SECONDS:
                    self._sessions.clear()


recent = Recent()
