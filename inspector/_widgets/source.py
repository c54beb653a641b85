"""Opening a file with its input sizes, and saving one."""

from __future__ import annotations

from pathlib import Path

import ipywidgets

from inspector._core.errors import InspectorError
from inspector._graph.binding import parse_shape
from inspector._graph.types import shape_text
from inspector._model.loading import load
from inspector._model.model import Model
from inspector._widgets.controls import (
    Question,
    Text,
    button,
    discard,
    labelled,
    on_change,
    on_enter,
    row,
    set_visible,
)
from inspector._widgets.panel import Panel
from inspector._widgets.paths import path_field, typed_path
from inspector._widgets.session import Session


def _shortened(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


class FilePanel(Panel):
    _needs_model = False

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._path, self._question = path_field("File", (".onnx",)), Question()
        self._sizes: dict[str, ipywidgets.Text] = {}
        self._size_fields = row()
        self._size_row = row(self._size_fields, button("Set sizes", self._guarded(self._set_sizes)))
        self._hint = Text("A number fixes an axis, and a name leaves it open. Undo takes it back.", muted=True)
        opening = row(self._path, button("Open", self._guarded(self._ask_to_open), primary=True))
        on_enter(self._path, self._guarded(self._ask_to_open))
        self._set_body(opening, self._question, self._size_row, self._hint)
        self._follow(self._show_path, "editor")
        self._follow(self._show_sizes, "model")

    def _show_path(self) -> None:
        if self._session.model and self._session.model.path:
            self._path.value = _shortened(self._session.model.path)

    def _show_sizes(self) -> None:
        model = self._session.model
        names = [name for name in model.inputs if not model._type(name).container] if model else []
        if names != list(self._sizes):
            old, self._sizes = self._sizes, {name: labelled(name, ipywidgets.Text(), 200) for name in names}
            self._size_fields.children = list(self._sizes.values())
            for field in self._sizes.values():
                on_enter(field, self._guarded(self._set_sizes))
            for field in old.values():
                discard(field)
        for name, field in self._sizes.items():
            field.value = self._size_text(name)
        for part in (self._size_row, self._hint):
            set_visible(part, bool(names))

    def _size_text(self, name: str) -> str:
        shape = self._session.model._type(name).shape
        return "" if shape is None else shape_text(shape)[1:-1]

    def _set_sizes(self) -> None:
        typed = {name: field.value for name, field in self._sizes.items() if field.value != self._size_text(name)}
        if not typed:
            raise InspectorError("No size was changed. Type another one first, as in 8, 3, 224, 224.")
        self._session.editor.set_input_shapes(shapes={name: parse_shape(text) for name, text in typed.items()})

    def _ask_to_open(self) -> None:
        path = typed_path(self._path)
        if self._session.has_unsaved_edits:
            text = f"The open model has edits that are not saved. Opening {path.name} discards them."
            self._question.ask(text, "Discard and open", self._guarded(lambda: self._open(path)))
        else:
            self._open(path)

    def _open(self, path: Path) -> None:
        def work() -> Model:
            model = load(path)
            model.findings  # noqa: B018 (infers the shapes, here rather than in a click)
            return model

        self._run_task(f"Opening {path.name}", work, self._session.open)


class SavePanel(Panel):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._path, self._question = path_field("Save as", (".onnx",)), Question()
        on_change(self._path, lambda _: self._question.dismiss())
        on_enter(self._path, self._guarded(self._ask))
        self._set_body(row(self._path, button("Save", self._guarded(self._ask), primary=True)), self._question)
        self._follow(self._suggest, "editor")

    def _suggest(self) -> None:
        source = self._session.model.path or Path("model.onnx")
        self._path.value = _shortened(source.with_name(f"{source.stem.removesuffix('.edited')}.edited.onnx"))

    def _ask(self) -> None:
        path = typed_path(self._path)
        source = self._session.model.path
        own = source is not None and source.exists() and path.exists() and source.samefile(path)
        why = "is the file that this model was opened from" if own else "exists already"
        self._question.before_writing(path, self._guarded(lambda: self._save(path)), why)

    def _save(self, path: Path) -> None:
        model = self._session.model

        def done(_: object) -> None:
            self._session.saved = model
            self._say(f"Saved {path}.")

        self._run_task(f"Saving {path.name}", lambda: model.save(path), done)
