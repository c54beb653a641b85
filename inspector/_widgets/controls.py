"""Small ipywidgets in the workbench's style."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

import ipywidgets

from inspector._views.html import card, join, tag

W = TypeVar("W", bound=ipywidgets.DOMWidget)

_quiet: ContextVar[bool] = ContextVar("quiet", default=False)


def styled(widget: W, *classes: str) -> W:
    widget._dom_classes = (*widget._dom_classes, *classes)
    return widget


def button(label: str, action: Callable[[], object], *, primary: bool = False, tooltip: str = "") -> ipywidgets.Button:
    """A button as wide as its label. Give it a `Panel._guarded` action."""
    widget = ipywidgets.Button(description=label, tooltip=tooltip or label, button_style="primary" if primary else "")
    widget.on_click(lambda _: action())
    return widget


def on_change(widget: ipywidgets.DOMWidget, action: Callable[[Any], object]) -> None:
    """Call `action(value)` when the control's value changes, unless it was set `quietly`."""
    widget.observe(lambda change: _quiet.get() or action(change.new), "value")


def on_enter(field: ipywidgets.Text, action: Callable[[], object]) -> None:
    field.on_msg(lambda _widget, content, _buffers: content.get("event") == "submit" and action())


@contextmanager
def quietly() -> Iterator[None]:
    """For filling controls in: that is not the user's doing."""
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)


def row(*widgets: ipywidgets.Widget) -> ipywidgets.HBox:
    """Controls side by side, wrapping where they do not fit."""
    return ipywidgets.HBox(widgets, _dom_classes=("oi-row",))


def column(*widgets: ipywidgets.Widget) -> ipywidgets.VBox:
    return ipywidgets.VBox(widgets, _dom_classes=("oi-column",))


def labelled(label: str, widget: W, width: int | None = None) -> W:
    """The control with a label that is never cut short, and a field of this many pixels."""
    widget.description = label
    if width is not None:
        widget.layout.width = f"calc({width}px + {len(label) * 0.9:.1f}ch + 8px)"
    return widget


def set_visible(widget: ipywidgets.DOMWidget, visible: bool) -> None:
    widget.layout.display = None if visible else "none"


def discard(widget: ipywidgets.Widget) -> None:
    """Free a widget and all inside it. ipywidgets keeps each one alive until it is closed."""
    parts = (*getattr(widget, "children", ()), getattr(widget, "layout", None), getattr(widget, "style", None))
    widget.close()
    for part in parts:
        if isinstance(part, ipywidgets.Widget):
            discard(part)


class Text(ipywidgets.HTML):
    """Text that wraps, and takes no room while empty. All is escaped but the `Html` of `_views.html`."""

    def __init__(self, *parts: object, muted: bool = False) -> None:
        super().__init__(_dom_classes=("oi-text", "oi-muted") if muted else ("oi-text",))
        self.set(*parts)

    def set(self, *parts: object) -> None:
        self.value = card(*parts) if join(*parts) else ""


class StaleNote(Text):
    """Says that a result is of an earlier model. The results beside it fade if they have the class "oi-result"."""

    def mark(self, stale: bool, text: str = "The model has changed since. Run it again.") -> None:
        self.set(tag("div", tag("b", "Out of date. "), text, class_="oi-message oi-warning oi-stale") if stale else "")


class Question(ipywidgets.HBox):
    """Asks before something is lost. It is hidden until then."""

    def __init__(self) -> None:
        self._text = styled(Text(), "oi-grow")
        self._yes = button("", self._agree)
        self._action: Callable[[], object] | None = None
        super().__init__((self._text, self._yes, button("Cancel", self.dismiss)))
        styled(self, "oi-row", "oi-message", "oi-warning", "oi-question")
        self.dismiss()

    def ask(self, text: str, answer: str, action: Callable[[], object]) -> None:
        """`answer` labels the button that calls the guarded `action`."""
        self._text.set(text)
        self._yes.description = self._yes.tooltip = answer
        self._action = action
        set_visible(self, True)

    def before_writing(self, path: Path, write: Callable[[], object], why: str = "exists already") -> None:
        """Call the guarded `write`: at once, or where it would replace a file, once the user agrees."""
        if path.is_file():
            self.ask(f"{path.name} {why}. Overwrite it?", "Overwrite", write)
        else:
            self.dismiss()
            write()

    def dismiss(self) -> None:
        self._action = None
        set_visible(self, False)

    def _agree(self) -> None:
        action = self._action
        self.dismiss()
        if action:
            action()
