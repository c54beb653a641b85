"""The state that the panels of one workbench share."""

from __future__ import annotations

import threading
from dataclasses import dataclass, replace
from typing import Any

import traitlets

from inspector._edit.editor import Editor
from inspector._graph.types import TensorType
from inspector._model.loading import ModelLike, load
from inspector._model.model import Model


@dataclass(frozen=True, eq=False)
class Conditions:
    """What a result depends on, besides the model. Arrays and modules are told apart by identity."""

    reference: Any
    inputs: Any
    runtime: Any


def input_types(model: Model) -> dict[str, TensorType]:
    """Made-up inputs fit every model with the same."""
    return {name: model._type(name) for name in model.inputs}


class Session(traitlets.HasTraits):
    """Panels talk to each other only through these traits."""

    editor = traitlets.Any(None)  # None until a model is opened
    model = traitlets.Any(None)  # the editor's current model
    selected = traitlets.Unicode(None, allow_none=True)
    selected_tensor = traitlets.Unicode(None, allow_none=True)
    inputs = traitlets.Any(None)
    reference = traitlets.Any(None)
    runtime = traitlets.Any(None)
    comparison = traitlets.Any(None)  # the latest that was diagnosed, perhaps of an earlier model
    verdict = traitlets.Any(None)  # a Verdict; known sooner than the diagnosis
    saved = traitlets.Any(None)  # the model as it was opened, or last saved
    overlays = traitlets.Dict()
    overlay = traitlets.Unicode(None, allow_none=True)

    def __init__(self, model: ModelLike | Editor | None = None, reference: Any = None, inputs: Any = None) -> None:
        # Clicks, cells and finished tasks arrive on three different threads.
        self.lock = threading.RLock()
        self._styles: object = None  # the widget that carries the style sheet; the first panel makes it
        self._lasting: set[str] = set()
        self._awaited_overlay: str | None = None
        super().__init__(reference=reference, inputs=inputs)
        if model is not None:
            self.open(model)

    def open(self, model: ModelLike | Editor) -> None:
        """Start over on another model. One that cannot be opened changes nothing."""
        editor = model if isinstance(model, Editor) else Editor(load(model))
        editor._observe(lambda *_: self._follow(editor))
        with self.lock:
            self._lasting.clear()
            self._change(editor.model, editor=editor, comparison=None, verdict=None, saved=editor.original)

    @property
    def has_unsaved_edits(self) -> bool:
        return self.model is not self.saved and bool(self.editor.edits)

    @property
    def conditions(self) -> Conditions:
        return Conditions(self.reference, self.inputs, self.runtime)

    def what_changed(self, model: Model, conditions: Conditions) -> str:
        """Why a result is out of date, such as "The inputs have changed"; empty if it is not."""
        if conditions.inputs is not self.inputs:
            return "The inputs have changed"
        if conditions.reference is not self.reference:
            return "The reference has changed"
        if conditions.runtime is not self.runtime:
            return "The runtime's settings have changed"
        return "" if model is self.model else "The model has changed"

    def what_changed_a_run(self, model: Model, conditions: Conditions) -> str:
        """The same, for a result in which the reference had no part."""
        return self.what_changed(model, replace(conditions, reference=self.reference))

    def _follow(self, editor: Editor) -> None:
        with self.lock:
            if editor is self.editor and editor.model is not self.model:
                self._change(editor.model)

    def _change(self, model: Model, **others: Any) -> None:
        """Observers hear of a new model only once the selection and the overlays fit it."""
        with self.hold_trait_notifications():
            for name, value in others.items():
                setattr(self, name, value)
            self.model = model
            if self.selected not in model._document.nodes:
                self.selected = None
            if self.selected_tensor not in model._shapes.types:
                self.selected_tensor = None
            if self.overlay is not None and self.overlay not in self._lasting:
                self._awaited_overlay, self.overlay = self.overlay, None
            self.overlays = {title: values for title, values in self.overlays.items() if title in self._lasting}

    @traitlets.validate("selected")
    def _known_node(self, proposal: Any) -> str | None:
        if proposal.value is not None and self.model is not None:
            self.model._document.node(proposal.value)
        return proposal.value

    @traitlets.observe("selected")
    def _select_its_output(self, change: Any) -> None:
        if change.new is not None and self.model is not None:
            outputs = [name for name in self.model._document.node(change.new).outputs if name]
            if self.selected_tensor not in outputs:
                self.selected_tensor = next(iter(outputs), None)

    def select_tensor(self, name: str) -> None:
        """Select a tensor, and the node that makes it or, for a weight or an input, first reads it."""
        nodes = self.model._document.nodes.values()
        node = next((n for n in nodes if name in n.outputs), None)
        if node is None and self.selected is not None and name in self.model._document.node(self.selected).inputs:
            node = self.model._document.node(self.selected)
        node = node or next((n for n in nodes if name in n.inputs), None)
        with self.lock:
            if node is not None and name in node.outputs:
                self.selected_tensor = name
            self.selected = node and node.name
            self.selected_tensor = name

    def offer_overlay(self, title: str, values: Any, *, lasting: bool = False) -> None:
        """List a measure among the graph's colourings. The next edit withdraws it, unless it is `lasting`."""
        with self.lock, self.hold_trait_notifications():
            if lasting:
                self._lasting.add(title)
            self.overlays = {**self.overlays, title: values}
            if self.overlay is None and title == self._awaited_overlay:
                self.overlay, self._awaited_overlay = title, None

    def show_overlay(self, title: str, values: Any, *, lasting: bool = False) -> None:
        """Offer a measure, and colour the graph by it now."""
        with self.lock, self.hold_trait_notifications():
            self.offer_overlay(title, values, lasting=lasting)
            self.overlay, self._awaited_overlay = title, None

    def drop_overlay(self, title: str) -> None:
        if title not in self.overlays:
            return
        with self.lock, self.hold_trait_notifications():
            if self.overlay == title:
                self.overlay, self._awaited_overlay = None, title
            self.overlays = {key: values for key, values in self.overlays.items() if key != title}
