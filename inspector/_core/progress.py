"""How long work tells a front where it is, and learns that it was cancelled."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from inspector._core.errors import Cancelled

Listener = Callable[[str, int, int | None], None]

_watcher: ContextVar[tuple[Listener, threading.Event | None] | None] = ContextVar("watcher", default=None)


@contextmanager
def watching(listener: Listener, cancel: threading.Event | None = None) -> Iterator[None]:
    """Send the progress of work in this thread to the listener. Setting `cancel` stops the work."""
    token = _watcher.set((listener, cancel))
    try:
        yield
    finally:
        _watcher.reset(token)


def check_cancelled() -> None:
    watcher = _watcher.get()
    if watcher and watcher[1] and watcher[1].is_set():
        raise Cancelled("Cancelled. Nothing was changed.")


def report(label: str, done: int = 0, total: int | None = None) -> None:
    """Say what is being done. Raises `Cancelled` if the user has asked to stop."""
    check_cancelled()
    if watcher := _watcher.get():
        watcher[0](label, done, total)


def is_watched() -> bool:
    """Whether a front listens to the progress of work in this thread."""
    return _watcher.get() is not None
