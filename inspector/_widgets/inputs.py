"""Choosing the inputs and the reference."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import ipywidgets
import numpy as np

from inspector._core.errors import unknown
from inspector._graph.types import TensorType
from inspector._runtime.arrays import opened
from inspector._runtime.inputs import prepare_inputs
from inspector._views.html import note, tag
from inspector._widgets import notebook
from inspector._widgets.controls import Text, button, labelled, on_change, on_enter, quietly, row, set_visible, styled
from inspector._widgets.panel import Panel
from inspector._widgets.paths import path_field, typed_path
from inspector._widgets.session import Session, input_types

_GIVEN, _MADE_UP, _VARIABLE, _FILE = "as given", "made up", "a notebook variable", "a .npy or .npz file"
_NO_REFERENCE = "none: the model before its edits"


def _described(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return str(TensorType.of_array(value))
    if notebook.is_tensor(value):
        return f"{str(value.dtype).removeprefix('torch.')} {tuple(value.shape)}"
    return type(value).__name__


class InputsPanel(Panel):
    """A variable that is chosen here is followed: assigning it again in a cell changes the inputs or the reference."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._chosen_inputs: Any = None  # what this panel last put in the session
        self._names: tuple[str, ...] = ()  # of the variables behind it
        self._sources: tuple[Any, ...] = ()
        self._origin = ""
        self._seed_types: object = None  # the input types that seeded inputs were made for
        self._reference_name: str | None = None
        act = self._guarded
        self._kind = labelled("Inputs", ipywidgets.Dropdown())
        self._seed = labelled("Seed", ipywidgets.BoundedIntText(max=2**32 - 1), 90)
        self._variable = ipywidgets.Combobox(placeholder="name, or one for each input: ids, mask")
        styled(labelled("Variable", self._variable), "oi-grow")
        self._path = path_field("File", (".npy", ".npz", ".pb"))
        self._use = button("Use", act(self._use_inputs))
        self._reference = labelled("Reference", ipywidgets.Dropdown())
        self._summary = Text()
        on_change(self._kind, act(self._kind_chosen))
        on_change(self._seed, act(lambda _: self._make_up()))
        on_enter(self._variable, act(self._use_inputs))
        on_enter(self._path, act(self._use_inputs))
        on_change(self._reference, act(self._reference_chosen))
        self._set_body(
            row(self._reference), row(self._kind, self._seed, self._variable, self._path, self._use), self._summary
        )
        self._follow(self._show_inputs, "inputs", "model")
        self._follow(self._list_variables, "reference")
        session.observe(lambda _: self._attempt(self._refit_seeded), "model")
        notebook.after_each_cell(lambda: self._attempt(self._follow_variables))

    def _show_inputs(self) -> None:
        inputs, model = self._session.inputs, self._session.model
        given = inputs is not None and inputs is not self._chosen_inputs
        if given:
            self._given, self._names, self._seed_types, self._origin = inputs, (), None, "as given"
        with quietly():
            kind = _GIVEN if given else _MADE_UP if inputs is None or self._seed_types else self._kind.value
            self._kind.options = [_GIVEN] * hasattr(self, "_given") + [_MADE_UP, _VARIABLE, _FILE]
            self._kind.value = kind
        self._show_controls()
        if inputs is None:
            values = [(name, str(model._type(name))) for name in model.inputs]
        elif isinstance(inputs, Mapping):
            values = [(name, _described(value)) for name, value in inputs.items()]
        else:
            items = inputs if isinstance(inputs, tuple | list) else (inputs,)
            names = [*model.inputs, *["(extra)"] * len(items)]
            values = [(name, _described(value)) for name, value in zip(names, items)]
        origin = "made up from seed 0" if inputs is None else self._origin
        readings = (tag("span", tag("b", name), f" {kind}", class_="oi-reading") for name, kind in values[:12])
        self._summary.set(note(f"In use, {origin}:"), *readings)

    def _show_controls(self) -> None:
        kind = self._kind.value
        for control, kinds in (
            (self._seed, [_MADE_UP]),
            (self._variable, [_VARIABLE]),
            (self._path, [_FILE]),
            (self._use, [_VARIABLE, _FILE]),
        ):
            set_visible(control, kind in kinds)

    def _kind_chosen(self, kind: str) -> None:
        self._show_controls()
        if kind == _MADE_UP:
            self._make_up()
        elif kind == _GIVEN:
            self._session.inputs = self._given

    def _choose(self, inputs: Any, origin: str, names: tuple[str, ...] = (), seed_types: object = None) -> None:
        self._chosen_inputs, self._origin, self._names, self._seed_types = inputs, origin, names, seed_types
        self._session.inputs = inputs

    def _make_up(self) -> None:
        seed = self._seed.value
        feeds = prepare_inputs(self._session.model, None, seed=seed).feeds if seed else None
        self._choose(feeds, f"made up from seed {seed}", seed_types=input_types(self._session.model) if seed else None)

    def _refit_seeded(self) -> None:
        if (
            self._seed_types
            and self._session.inputs is self._chosen_inputs
            and self._seed_types != input_types(self._session.model)
        ):
            self._make_up()

    def _use_inputs(self) -> None:
        if self._kind.value == _FILE:
            path = typed_path(self._path)
            self._choose(opened(path), f"from {path.name}")
        else:
            self._use_variables(tuple(self._variable.value.replace(",", " ").split()))

    def _use_variables(self, names: tuple[str, ...]) -> None:
        fitting = {name: value for name, value in notebook.variables().items() if notebook.holds_tensors(value)}
        for name in names or ("",):
            if name not in fitting:
                raise unknown("variable", name, fitting, where="that holds tensors")
        self._sources = tuple(fitting[name] for name in names)
        self._choose(self._sources if len(names) > 1 else self._sources[0], f"from {', '.join(names)}", names)

    def _list_variables(self) -> None:
        current, offered = self._session.reference, notebook.references()
        name = next((name for name, value in offered.items() if value is current), None)
        if offered.get(self._reference_name or "") is not current:
            self._reference_name = None
        if current is not None and name is None:
            self._given_reference = current
        options = [
            (_NO_REFERENCE, ""),
            *((f"{name} ({type(value).__name__})", name) for name, value in offered.items()),
        ]
        if hasattr(self, "_given_reference"):
            options.insert(1, (f"{_GIVEN} ({type(self._given_reference).__name__})", _GIVEN))
        with quietly(), self._reference.hold_sync():
            self._reference.options = options
            self._reference.value = "" if current is None else self._reference_name or name or _GIVEN
        self._variable.options = [name for name, value in notebook.variables().items() if notebook.holds_tensors(value)]

    def _reference_chosen(self, name: str) -> None:
        self._reference_name = name if name not in ("", _GIVEN) else None
        self._session.reference = self._given_reference if name == _GIVEN else notebook.references().get(name)

    def _follow_variables(self) -> None:
        if self.comm is None:  # closed
            return
        now = notebook.variables()
        if self._reference_name in (offered := notebook.references()):
            self._session.reference = offered[self._reference_name]
        usable = self._session.inputs is self._chosen_inputs and all(
            notebook.holds_tensors(now.get(n)) for n in self._names
        )
        if usable and any(now[name] is not old for name, old in zip(self._names, self._sources)):
            self._use_variables(self._names)
        self._list_variables()
