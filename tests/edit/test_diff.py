import json

import numpy as np
import pytest

import inspector as oi
from tests.edit.checks import editor_of, normal
from tests.edit.test_values import NESTED
from tests.support import parse


def net():
    blocks = " ".join(
        f"[mm{n}] m{n} = MatMul (x{n}, w{n})  [act{n}] a{n} = Elu (m{n})  [add{n}] x{n + 1} = Add (a{n}, x{n})"
        for n in range(4)
    )
    return parse(
        f"g (float[2,4] x0) => (float[2,4] x4) {{ {blocks} }}", **{f"w{n}": normal(4, 4, seed=n) for n in range(4)}
    )


def renamed(model):
    """Every name is another, and nodes take each other's names, as when an exporter numbers them."""
    proto = model.to_proto()
    names = [node.name for node in proto.graph.node]
    for at, node in enumerate(proto.graph.node):
        node.name = names[at - 3]
        node.input[:], node.output[:] = ([f"_{name}" for name in side] for side in (node.input, node.output))
    for value in (*proto.graph.input, *proto.graph.output, *proto.graph.initializer):
        value.name = f"_{value.name}"
    return proto


def rows(result):
    return [tuple(row) for row in result.to_frame()[["op", "kind", "change"]].itertuples(index=False)]


@pytest.mark.parametrize("rename", [False, True])
@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda e: e.set_attributes("act1", alpha=1.0), []),
        (lambda e: e.set_attributes("act1", alpha=2), [("Elu", "attribute", "changed")]),
        (lambda e: e.replace_weight("w2", normal(4, 4, seed=9)), [("MatMul", "weight", "changed")]),
        (lambda e: e.insert("Elu", "x1"), [("Elu", "node", "added")]),
        (lambda e: e.append("Tanh", "x4"), [("Tanh", "node", "added")]),
        (lambda e: e.remove("act2"), [("Elu", "node", "removed")]),
        (lambda e: e.replace("add1", "Sub"), [("Sub", "node", "changed")]),
        (lambda e: e.set_input("add2", 1, "x0"), [("Add", "connection", "changed")]),
        (lambda e: e.add_output("m1"), [(None, "output", "added")]),
    ],
)
def test_exactly_the_edit_is_listed_whatever_the_names(edit, expected, rename):
    editor = oi.Editor(net())
    edit(editor)
    assert rows(oi.diff(net(), renamed(editor.model)) if rename else oi.diff(editor.original, editor.model)) == expected


def test_the_result_tells_values_and_colours_nodes():
    editor, weight = oi.Editor(net()), normal(4, 4)
    weight[1, 1] += 0.5
    editor.replace_weight("w0", weight)
    editor.insert("Relu", "x1")
    editor.rename("x4", "<out>")
    result = oi.diff(editor.original, editor.model)
    assert result.to_frame().loc["mm0", "after"] == "float32 (4, 4), 1 of 16 values off by up to 0.5"
    assert result._overlay().to_dict() == {"mm0": "changed", "add0_Relu": "added"}
    assert "'x4' is now called '<out>'" in repr(result) and "<out>" not in result._repr_html_()
    assert len(json.loads(json.dumps(result.to_dict(), allow_nan=False))["changes"]) == 2


def test_bodies_and_functions_are_compared():
    editor = editor_of(NESTED)
    editor.set_attributes("inner", axis=0)
    editor.replace("abs", "Neg")
    assert list(oi.diff(parse(NESTED), editor.model.to_proto()).to_frame().index) == ["inner", "abs"]


def test_a_constant_node_equals_a_weight():
    as_node = parse("g (float[2] x) => (float[2] y) { k = Constant <value_floats=[1.0, 2.0]> ()  y = Add (x, k) }")
    assert not oi.diff(as_node, parse("g (float[2] x) => (float[2] y) { y = Add (x, k) }", k=np.float32([1, 2])))
