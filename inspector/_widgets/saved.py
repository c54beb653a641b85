"""The picture that a notebook keeps beside a widget, for when it is read without a kernel."""

from __future__ import annotations

from IPython.display import DisplayHandle

from inspector._core.errors import InspectorError, counted
from inspector._views.html import Html, card, note, paragraph, tag
from inspector._views.snapshot import snapshot, svg_image
from inspector._widgets.session import Session
from inspector._widgets.verdict import VERDICT_TRAITS


class SavedPicture:
    """A second output, since a widget's is lost with its kernel. The style sheet hides it while the widget lives."""

    def __init__(self, session: Session, parts: tuple[str, ...]) -> None:
        self._session, self._parts = session, parts
        self._handle = DisplayHandle()
        self._drawn_for: tuple[object, ...] = ()
        self._bundle: dict[str, str] = {}
        session.observe(self._update, [*VERDICT_TRAITS, "overlay", "overlays"])

    def display(self) -> None:
        self._redraw()
        self._handle.display(self._bundle, raw=True)

    def _update(self, _change: object) -> None:
        if self._redraw():
            self._handle.update(self._bundle, raw=True)

    def _redraw(self) -> bool:
        """Whether anything has changed. One edit changes several traits."""
        session = self._session
        verdict = session.verdict if "verdict" in self._parts else None
        outdated = verdict.outdated_by(session) if verdict else ""
        overlay = session.overlays.get(session.overlay or "")
        subject = (session.model, verdict, overlay, outdated)
        if self._drawn_for and all(old is new for old, new in zip(self._drawn_for, subject)):
            return False
        self._drawn_for, self._bundle = subject, {"text/plain": "No model is open."}
        if session.model is None:
            self._bundle["text/html"] = str(tag("div", "No model is open.", class_="oi-saved"))
            return True
        title = model_title(session)
        pieces = [paragraph(tag("b", title[0]), f" · {title[1]}")]
        self._bundle["text/plain"] = ": ".join(title)
        if verdict:
            warning = f"Out of date. {outdated} since this comparison. " if outdated else ""
            pieces += [paragraph(tag("b", warning)) if warning else Html(), verdict.html()]
            self._bundle["text/plain"] += f"\n{warning}{verdict.comparison.verdict}: {verdict.words}"
        if "graph" in self._parts:
            culprit = verdict.comparison.culprit if verdict and verdict.words and not outdated else None
            try:
                self._bundle["image/svg+xml"] = svg = snapshot(session.model, overlay=overlay, selected=culprit)
                pieces.append(svg_image(svg))
            except InspectorError as error:
                pieces.append(note(error))
        self._bundle["text/html"] = str(tag("div", card(*pieces), class_="oi-saved"))
        return True


def model_title(session: Session) -> tuple[str, str]:
    """The open model's name, and its edits or else its size."""
    model, edits = session.model, len(session.editor.edits)
    count = len(model._document.nodes)
    facts = counted(edits, "edit") if edits else counted(count, "node")
    return model.path.name if model.path else model._document.graph.rest.name or "model", facts
