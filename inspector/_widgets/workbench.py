"""`oi.explore`: all the panels around one model."""

from __future__ import annotations

from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

import ipywidgets

from inspector._core.errors import InspectorError
from inspector._edit.editor import Editor
from inspector._model.loading import ModelLike
from inspector._views.html import tag
from inspector._views.overlay import as_overlay, findings_overlay
from inspector._widgets.controls import Text, button, column, on_change, quietly, row, set_visible, styled
from inspector._widgets.panel import Panel
from inspector._widgets.saved import model_title
from inspector._widgets.session import Session
from inspector._widgets.tabs import Tabs
from inspector._widgets.verdict import VERDICT_TRAITS, brief_verdict

if TYPE_CHECKING:
    from inspector._compare.result import Comparison
    from inspector._runtime.options import Runtime


class _Mounted:
    """A panel of the workbench. It is imported and made on first use, so that opening a model is quick."""

    def __init__(self, module: str, kind: str) -> None:
        self._module, self._kind = module, kind

    def __get__(self, workbench: Workbench | None, _owner: type) -> Any:
        if workbench is None:
            return self
        panel = self.of(workbench)
        panel._set_free()
        return panel

    def of(self, workbench: Workbench) -> Any:
        with workbench._session.lock:
            if self._kind not in workbench._panels:
                kind = getattr(import_module(f"inspector._widgets.{self._module}"), self._kind)
                workbench._panels[self._kind] = kind(workbench._session)
            return workbench._panels[self._kind]


_DRAWERS = {"Open…": "file", "Inputs…": "inputs", "Save…": "save"}
_PICTURES = {"Graph": "graph", "Netron": "netron"}
_PAGES = {
    "Comparison": "comparison",
    "Values": "values",
    "Nodes": "nodes",
    "Tensors": "tensors",
    "Findings": "findings",
    "Surgery": "surgery",
    "History": "history",
    "Stepper": "stepper",
    "Profile": "profile",
    "Memory": "memory",
}


class Workbench(Panel):
    """The graph, the selected node's form and the other panels. Each of them also displays alone."""

    _needs_model = False
    _saved_parts = ("graph", "verdict")

    file = _Mounted("source", "FilePanel")
    inputs = _Mounted("inputs", "InputsPanel")
    save = _Mounted("source", "SavePanel")
    graph = _Mounted("graph", "GraphPanel")
    netron = _Mounted("netron", "NetronPanel")
    attributes = _Mounted("attributes", "AttributesPanel")
    comparison = _Mounted("comparison", "ComparisonPanel")
    values = _Mounted("values", "ValuesPanel")
    nodes = _Mounted("listings", "NodesPanel")
    tensors = _Mounted("listings", "TensorsPanel")
    findings = _Mounted("findings", "FindingsPanel")
    surgery = _Mounted("surgery", "SurgeryPanel")
    history = _Mounted("history", "HistoryPanel")
    stepper = _Mounted("stepper", "StepperPanel")
    profile = _Mounted("profile", "ProfilePanel")
    memory = _Mounted("memory", "MemoryPanel")

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._panels: dict[str, Panel] = {}
        self._pages: Tabs | None = None
        self._title, self._verdict = styled(Text(), "oi-grow", "oi-name"), Text()
        self._toggles = {name: ipywidgets.ToggleButton(description=label) for label, name in _DRAWERS.items()}
        for name, toggle in self._toggles.items():
            on_change(toggle, self._guarded(partial(self._toggled, name)))
        self._undo = button("Undo", self._guarded(lambda: session.editor.undo()))
        self._redo = button("Redo", self._guarded(lambda: session.editor.redo()))
        self._compare = button("Compare", self._guarded(self._start_comparing), primary=True)
        actions = (*self._toggles.values(), self._undo, self._redo, self._verdict, self._compare)
        self._drawer, self._main = styled(column(), "oi-drawer"), column()
        self._set_body(styled(row(self._title, *actions), "oi-toolbar"), self._drawer, self._main)
        self.add_class("oi-workbench")
        self._open_drawer("file" if session.model is None else None)
        self._follow(self._mount, "editor")
        self._follow(self._show_state, "saved", *VERDICT_TRAITS)
        self._follow(self._offer_overlays, "model")

    @property
    def editor(self) -> Editor | None:
        """The editor of the open model. Edits made through it show at once."""
        return self._session.editor

    @property
    def selected(self) -> str | None:
        """The selected node's name. Assign one to select it in every panel."""
        return self._session.selected

    @selected.setter
    def selected(self, name: str | None) -> None:
        with self._session.lock:
            self._session.selected = None if name is None else self._document().node(name).name

    @property
    def result(self) -> Comparison | None:
        """The latest comparison. It is out of date where `result.model is not editor.model`."""
        return self._session.verdict and self._session.verdict.comparison

    def compare(self) -> Comparison:
        """Do what the Compare button does, and wait for the result."""
        return self._panel("comparison")._compare_now()

    def show_overlay(self, values: Any, *, title: str | None = None) -> None:
        """Colour the graph by a Series or dict by node name, or by a result."""
        overlay = as_overlay(values, title)
        overlay.check(self._document().nodes)
        self._session.show_overlay(title or overlay.title, overlay, lasting=not hasattr(values, "model"))

    def close(self) -> None:
        """Take the workbench off the page and let go of its results. Jupyter keeps a widget alive until then."""
        is_open = self.comm is not None and hasattr(self, "_panels")
        super().close()
        if is_open:
            self._session.unobserve_all()
            self._session.verdict = self._session.comparison = None
            for panel in self._panels.values():
                panel._cancel()
            _close_all([vars(self), self._session._styles])

    def __repr__(self) -> str:
        return "<Workbench>" if self.editor is None else "<Workbench of {}: {}>".format(*model_title(self._session))

    def _document(self) -> Any:
        if self._session.model is None:
            raise InspectorError("No model is open. Choose a file in the workbench, or give one to oi.explore.")
        return self._session.model._document

    def _panel(self, name: str) -> Any:
        return vars(Workbench)[name].of(self)

    def _tabs(self, panels: dict[str, str]) -> Tabs:
        return Tabs({title: partial(self._panel, name) for title, name in panels.items()})

    def _mount(self) -> None:
        if self._session.model is not None and self._pages is None:
            self._pages = self._tabs(_PAGES)
            upper = ipywidgets.Box((self._tabs(_PICTURES), self._panel("attributes")), _dom_classes=("oi-upper",))
            self._main.children = (upper, self._pages)

    def _toggled(self, name: str, pressed: bool) -> None:
        self._open_drawer(name if pressed else None)

    def _open_drawer(self, wanted: str | None) -> None:
        with quietly():
            for name, toggle in self._toggles.items():
                toggle.value = name == wanted
        self._drawer.children = () if wanted is None else (self._panel(wanted),)
        set_visible(self._drawer, wanted is not None)

    def _show_state(self) -> None:
        session = self._session
        for control in (self._toggles["inputs"], self._toggles["save"], self._compare):
            control.disabled = session.model is None
        self._undo.disabled = not (session.editor and session.editor.edits)
        self._redo.disabled = not (session.editor and session.editor._undone)
        self._verdict.set(brief_verdict(session))
        if session.model is None:
            self._title.set(tag("b", "No model is open"))
            return
        name, facts = model_title(session)
        facts += ", not saved" * session.has_unsaved_edits
        self._title.set(tag("b", name, title=session.model.path or name), " ", tag("span", facts, class_="oi-muted"))

    def _offer_overlays(self) -> None:
        """Those that need no run. The findings panel replaces the model's own findings by those of `oi.lint`."""
        editor = self._session.editor
        if editor and any(finding.node for finding in editor.model.findings):
            self._session.offer_overlay("Findings", findings_overlay(editor.model.findings))
        if editor and editor.edits:
            from inspector._edit.diff import diff

            self._session.offer_overlay("Edits", diff(editor.original, editor.model)._overlay())

    def _start_comparing(self) -> None:
        assert self._pages is not None
        if self._session.reference is None and not self._session.editor.edits:
            self._open_drawer("inputs")
            self._panel("inputs")._say("Choose a reference to compare with.", "info")
            return
        self._pages.bring_forward("Comparison")
        panel = self._panel("comparison")
        panel._guarded(panel._start)()


def _close_all(value: object) -> None:
    """Close the widgets that this holds, on the page or not: one left open would keep all the others alive."""
    if isinstance(value, ipywidgets.Widget) and value.comm is not None:
        value.close()
        _close_all(vars(value))
    elif isinstance(value, dict | list | tuple):
        for item in list(value.values() if isinstance(value, dict) else value):
            _close_all(item)


def explore(
    model: ModelLike | Editor | None = None,
    reference: Any = None,
    inputs: Any = None,
    *,
    runtime: Runtime | None = None,
) -> Workbench:
    """The workbench: see the graph, edit it, compare it with `reference` on `inputs`, and repair it.

    Whatever is left out can be chosen in the workbench. Given an `Editor`, it shows and continues that one's edits.
    """
    session = Session(model, reference, inputs)
    session.runtime = runtime
    return Workbench(session)
