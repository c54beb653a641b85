"""What all panels have in common: an error area, long work with Cancel, and redrawing only while in sight."""

from __future__ import annotations

import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import anywidget
import ipywidgets
import traitlets
from IPython.display import display

from inspector._core.errors import Cancelled, InspectorError
from inspector._core.progress import watching
from inspector._widgets.saved import SavedPicture
from inspector._widgets.session import Session

STATIC = Path(__file__).parent / "static"
_PROGRESS_INTERVAL = 0.1  # seconds between two messages to the browser


@cache
def asset(name: str) -> str:
    """A script or a style sheet, as text: given a path, anywidget would watch the file."""
    return (STATIC / name).read_text(encoding="utf-8")


class _Styles(anywidget.AnyWidget):
    """Puts the style sheet in the page as soon as it exists, displayed or not."""

    _esm = "export default {}"
    _css = asset("panel.css")


class _Status(anywidget.AnyWidget):
    _esm = asset("status.js")

    task = traitlets.Dict().tag(sync=True)  # label, done, total
    message = traitlets.Dict().tag(sync=True)  # tone, text, details


@dataclass
class _Task:
    thread: threading.Thread
    state: dict[str, Any]  # what the progress bar shows
    cancel: threading.Event = field(default_factory=threading.Event)
    shown: float = 0.0
    announce: bool = False


class Panel(ipywidgets.VBox):
    """A view of a session. A subclass calls `_set_body` with its widgets, then `_follow` for what redraws them."""

    _needs_model = True
    _saved_parts: tuple[str, ...] = ()  # what a saved notebook keeps of the panel: "graph", "verdict"

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        session._styles = session._styles or _Styles()
        self._status = _Status()
        self._status.on_msg(self._on_status)
        self._body: tuple[ipywidgets.Widget, ...] = ()
        self._placeholder: ipywidgets.Widget | None = None
        self._tasks: dict[str, _Task] = {}
        self._saved_picture: SavedPicture | None = None
        self._covered = False  # behind another tab
        self._free = False
        self._overdue: dict[Callable[[], object], None] = {}
        self.add_class("oi-panel")
        self.add_class(f"oi-{type(self).__name__.removesuffix('Panel').lower()}-panel")
        session.observe(lambda _: self._arrange(), "editor")
        self._arrange()

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"

    def _set_free(self) -> None:
        """The user has the panel, and may have put it anywhere. From now on it keeps up, whichever tab is in front."""
        self._free = True
        self._catch_up()

    def _ipython_display_(self) -> None:
        self._set_free()
        display(self._repr_mimebundle_(), raw=True)
        if self._saved_parts:
            self._saved_picture = self._saved_picture or SavedPicture(self._session, self._saved_parts)
            self._saved_picture.display()

    def _set_body(self, *widgets: ipywidgets.Widget) -> None:
        """The panel's own widgets. They are shown under the error area, once a model is open."""
        self._body = widgets
        self._arrange()

    def _arrange(self) -> None:
        body = self._body
        if self._needs_model and self._session.model is None:
            self._placeholder = self._placeholder or ipywidgets.HTML("Open a model first.").add_class("oi-empty")
            body = (self._placeholder,)
        self.children = (self._status, *body)

    def _follow(self, redraw: Callable[[], object], *traits: str) -> None:
        """Call `redraw()` now and after each change of these session traits, but only with a model and in sight."""

        def changed(_: object = None) -> None:
            self._overdue[redraw] = None
            self._catch_up()

        self._session.observe(changed, list(traits))
        changed()

    def _cover(self, covered: bool) -> None:
        self._covered = covered
        self._catch_up()

    def _catch_up(self) -> None:
        if (self._covered and not self._free) or (self._needs_model and self._session.model is None):
            return
        with self._session.lock:
            while self._overdue:
                redraw = next(iter(self._overdue))
                del self._overdue[redraw]
                self._attempt(redraw)

    def _guarded(self, callback: Callable[..., object]) -> Callable[..., None]:
        """The callback, for a user's action: it clears the last message, and an error in it appears in the panel."""

        def call(*args: Any, **kwargs: Any) -> None:
            self._status.message = {}
            self._attempt(lambda: callback(*args, **kwargs))

        return call

    def _attempt(self, action: Callable[[], object]) -> None:
        try:
            with self._session.lock:
                action()
        except Exception as error:
            self._show_error(error)

    def _show_error(self, error: BaseException) -> None:
        if isinstance(error, InspectorError):
            self._status.message = {"tone": "info" if isinstance(error, Cancelled) else "bad", "text": str(error)}
        else:
            details = "".join(traceback.format_exception(error))
            self._status.message = {"tone": "bad", "text": f"{type(error).__name__}: {error}", "details": details}

    def _say(self, text: str, tone: str = "good") -> None:
        """Tell how an action went. The tone is "good", "info", "warning" or "bad"."""
        self._status.message = {"tone": tone, "text": text}

    def _run_task(self, label: str, work: Callable[[], Any], done: Callable[[Any], object], *, lane: str = "") -> None:
        """Run `work()` in the background, with progress and Cancel, then `done(result)`.

        A lane has one task. A new one cancels the old one and waits for it, so the two never share a module or file.
        """

        def progress(step: str, count: int, total: int | None) -> None:
            if time.monotonic() - task.shown > _PROGRESS_INTERVAL and not task.cancel.is_set():
                task.shown, task.state = time.monotonic(), {"label": step or label, "done": count, "total": total}
                self._show_progress()

        def run() -> None:
            result, failure = None, None
            if earlier:
                earlier.thread.join()
            try:
                with watching(progress, task.cancel):
                    result = None if task.cancel.is_set() else work()
            except BaseException as error:  # the user's own code runs here, and may call sys.exit
                failure = error
            with self._session.lock:
                if self._tasks.get(lane) is not task:
                    return
                if task.cancel.is_set() and (failure is None or isinstance(failure, Cancelled)):
                    if task.announce:
                        self._say("Cancelled.", "info")
                        self._attempt(lambda: self._cancelled(lane))
                elif failure is not None:
                    self._show_error(failure)
                else:
                    self._attempt(lambda: done(result))
                if self._tasks.get(lane) is task:  # `done` may have started the next one
                    del self._tasks[lane]
                self._show_progress()

        with self._session.lock:
            if earlier := self._tasks.get(lane):
                earlier.cancel.set()
            task = self._tasks[lane] = _Task(threading.Thread(target=run, name=label, daemon=True), {"label": label})
            self._show_progress()
            task.thread.start()

    def _cancelled(self, lane: str) -> None:
        """For a panel whose work has an effect even where the user stops it."""

    def _show_progress(self) -> None:
        self._status.task = next((task.state for _, task in sorted(self._tasks.copy().items())), {})

    def _on_status(self, _widget: object, content: Any, _buffers: object) -> None:
        if content == "dismiss":
            self._status.message = {}
        elif content == "cancel":
            self._cancel()

    def _cancel(self, lane: str | None = None) -> None:
        """Stop all work, as the user asked; or, without a word, one lane's whose result is no longer wanted."""
        with self._session.lock:
            for name, task in self._tasks.items():
                if lane in (None, name):
                    task.state, task.announce = {"label": "Cancelling"}, lane is None
                    task.cancel.set()
            self._show_progress()

    def _wait(self) -> None:
        """Block until the panel's work is over."""
        while tasks := list(self._tasks.values()):
            tasks[0].thread.join()
