"""The form for the selected node."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import ipywidgets

from inspector._core.edits import Edit
from inspector._core.errors import InspectorError
from inspector._graph.graph import Node
from inspector._graph.modules import module_path
from inspector._graph.schema import operator_doc
from inspector._graph.types import bytes_text
from inspector._model.model import Model
from inspector._views.html import Html, details, findings_list, join, note, tag
from inspector._widgets.controls import Text, button, column, on_change, quietly, row, set_visible, styled
from inspector._widgets.fields import Field, input_label, node_fields, value_text
from inspector._widgets.panel import Panel
from inspector._widgets.session import Session


class _FieldView(ipywidgets.Box):
    """Kept and filled again from node to node, since each new widget costs messages to the browser."""

    def __init__(self, field: Field, change: Callable[[Field, Any], None], spread: Callable[[Field], None]) -> None:
        self.field = field
        self.control = ipywidgets.Dropdown() if field.is_enumeration else ipywidgets.Text(continuous_update=False)
        self.control.description = field.name  # for screen readers; the visible label also has the documentation
        on_change(self.control, lambda entry: change(self.field, entry))
        self._label = Text()
        self._clear = button("×", lambda: change(self.field, ""), tooltip=f"Clear {field.name}")
        self._all = button("all", lambda: spread(self.field))
        super().__init__((self._label, self.control, self._clear, self._all), _dom_classes=("oi-field",))

    def fill(self, field: Field, op: str, siblings: int) -> None:
        self.field = field
        default = "not set" if field.default is None else f"default: {field.label(field.default)}"
        remark = "input" if field.position is not None else default if field.default is not None else ""
        heading = join(tag("span", field.name, class_="oi-field-name"), tag("span", remark, class_="oi-field-remark"))
        self._label.set(tag("details", tag("summary", heading), note(" ".join(field.doc.split()) or "Not documented.")))
        with quietly(), self.control.hold_sync():
            if field.is_enumeration:
                choices = dict.fromkeys((*(field.choices or ()), *([] if field.value is None else [field.value])))
                unset = [(f"({field.label(field.default) or 'not set'})", "")] if field.value is None else []
                self.control.options = [*unset, *((field.label(choice), str(choice)) for choice in choices)]
            else:
                self.control.placeholder = "not set" if field.default is None else value_text(field.default)
            self.control.value = value_text(field.value)
            self.control.disabled = not field.editable
        self._clear.disabled = field.value is None or field.required or not field.editable
        self._all.tooltip = f"Give all {siblings:,} {op} nodes this {field.name}"
        set_visible(self._all, siblings > 1 and field.editable and op != "Constant")
        self.remove_class("oi-refused")


class AttributesPanel(Panel):
    """A change applies at once, as one step that can be undone."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._views: dict[tuple[str, bool, bool], _FieldView] = {}
        self._refused: dict[Field, Any] = {}
        self._shown_for: str | None = None
        self._heading, self._facts, self._form = Text(), Text(), styled(column(), "oi-form")
        self._undo = button("Undo", self._guarded(lambda: session.editor.undo()))
        self._set_body(self._heading, self._form, styled(row(self._undo), "oi-alone-only"), self._facts)
        self._follow(self._redraw, "model", "selected")

    def _siblings(self, node: Node) -> list[Node]:
        return [n for n in self._session.model._document.nodes.values() if (n.op, n.domain) == (node.op, node.domain)]

    def _redraw(self) -> None:
        model, name = self._session.model, self._session.selected
        self._refused.clear()
        self._undo.disabled = not self._session.editor.edits
        if name != self._shown_for:
            self._shown_for, self._status.message = name, {}
        if name is None:
            self._show_model(model)
        else:
            self._show_node(model, model._document.node(name))

    def _show_model(self, model: Model) -> None:
        facts = model.to_dict()
        hint = note("Click a node to see and edit it.")
        self._heading.set(tag("div", "Model", class_="oi-title"), hint, findings_list(model.findings, 5))
        self._form.children = ()
        opsets = ", ".join(f"{domain} {version}" for domain, version in facts["opsets"].items())
        self._facts.set(
            self._tensor_list("Inputs", [(tensor, tensor) for tensor in model.inputs]),
            self._tensor_list("Outputs", [(tensor, tensor) for tensor in model.outputs]),
            _section("Weights", f"{facts['parameters']:,} parameters, {bytes_text(facts['weight_bytes'])}"),
            _section("Opset", opsets, f", from {facts['producer']}" if facts["producer"] else ""),
            _section("Operators", ", ".join(f"{count:,}\N{NBSP}{op}" for op, count in facts["operators"].items())),
        )

    def _show_node(self, model: Model, node: Node) -> None:
        name = node.name
        opset, siblings = model._document.opsets.get(node.domain), len(self._siblings(node))
        version = tag(
            "span", f"{node.domain} opset {opset}".strip() if opset else node.domain, class_="oi-field-remark"
        )
        problems = findings_list([finding for finding in model.findings if finding.node == name])
        self._heading.set(tag("div", node.op, version, class_="oi-title"), tag("div", _breakable(name)), problems)
        views = []
        for field in node_fields(model, node):
            key = (field.name, field.is_enumeration, field.position is None)
            if key not in self._views:
                self._views[key] = _FieldView(field, self._guarded(self._change), self._guarded(self._spread))
            self._views[key].fill(field, node.op, siblings)
            views.append(self._views[key])
        self._form.children = views
        inputs = [(input_label(node, position, opset), tensor) for position, tensor in enumerate(node.inputs) if tensor]
        doc = operator_doc(node.op, node.domain, opset)
        self._facts.set(
            self._tensor_list("Inputs", inputs),
            self._tensor_list("Outputs", [("", tensor) for tensor in node.outputs if tensor]),
            _section("Module", _breakable(module)) if (module := module_path(node)) else "",
            tag("div", details(f"About {node.op}", tag("div", doc, class_="oi-doc")), class_="oi-section")
            if doc
            else "",
        )

    def _tensor_list(self, title: str, tensors: list[tuple[str, str]], limit: int = 24) -> Html:
        items = [
            tag(
                "div",
                tag("b", f"{label} ") if label else "",
                tag("span", self._session.model._type(tensor), class_="oi-type"),
                tag("div", _breakable(tensor), class_="oi-muted") if tensor != label else "",
                class_="oi-port",
            )
            for label, tensor in tensors[:limit]
        ]
        rest = note(f"and {len(tensors) - limit:,} more") if len(tensors) > limit else ""
        return _section(title, *items, rest) if items else Html()

    def _change(self, field: Field, text: str) -> None:
        """Some values are only valid together, so one that was refused is tried again with the next."""
        node = self._session.model._document.node(self._session.selected)
        view = next(view for view in self._form.children if view.field is field)
        self._refused.pop(field, None)
        view.add_class("oi-refused")
        value = field.parse(text)
        if value_text(value) == value_text(field.value):
            view.fill(field, node.op, len(self._siblings(node)))
            return
        if self._refused:
            try:
                self._apply(_edits([node], {**self._refused, field: value}))
                return
            except InspectorError:
                pass
        self._refused[field] = value
        self._apply(_edits([node], {field: value}))

    def _apply(self, edits: list[Edit]) -> None:
        if len(edits) == 1:  # as its own call, so that a refusal does not speak of steps
            getattr(self._session.editor, edits[0].method)(*edits[0].args, **edits[0].options)
        else:
            self._session.editor.apply(edits)

    def _spread(self, field: Field) -> None:
        node = self._session.model._document.node(self._session.selected)
        siblings = self._siblings(node)
        self._apply(_edits(siblings, {field: field.value}))
        change = f"{field.name} cleared" if field.value is None else f"{field.name} = {value_text(field.value)}"
        self._say(f"All {len(siblings):,} {node.op} nodes now have {change}.")


def _breakable(name: str) -> Html:
    """A long name wraps between its parts."""
    return join(*(join(part, Html("<wbr>")) for part in re.split(r"(?<=[/.])(?!\d)", name)))


def _section(title: str, *children: object) -> Html:
    return tag("div", tag("div", title, class_="oi-section-title"), *children, class_="oi-section")


def _edits(nodes: list[Node], values: dict[Field, Any]) -> list[Edit]:
    names = [node.name for node in nodes]
    attributes = {field.name: value for field, value in values.items() if field.position is None}
    edits = [Edit("set_attributes", (names if len(names) > 1 else names[0],), attributes)] if attributes else []
    inputs = [(field.position, value) for field, value in values.items() if field.position is not None]
    return edits + [Edit("set_input", (name, position, value)) for name in names for position, value in inputs]
