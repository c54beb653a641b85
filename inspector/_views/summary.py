"""A model at a glance."""

from inspector._graph.types import STRIDES_NOTE, bytes_text, shape_text
from inspector._model.model import Model
from inspector._views.html import Html, card, details, findings_list, note, paragraph, table, tag


def model_html(model: Model) -> Html:
    facts = model.to_dict()
    opsets = ", ".join(f"{domain} {version}" for domain, version in facts["opsets"].items())
    size = f"{facts['nodes']:,} nodes, {facts['parameters']:,} parameters ({bytes_text(facts['weight_bytes'])})"
    ends = [("input", name) for name in model.inputs] + [("output", name) for name in model.outputs]
    rows = [
        (kind, name, known.dtype, shape_text(known.shape), shape_text(known.strides))
        for kind, name in ends
        for known in [model._type(name)]
    ]
    return card(
        paragraph(tag("b", facts["name"]), f": {size}, opset {opsets}"),
        table(("", "name", "dtype", "shape", "strides"), rows),
        note(STRIDES_NOTE),
        findings_list(model.findings),
        details("Operators", table(("operator", "nodes"), facts["operators"].items())),
    )
