"""Edits that once gave a valid model with wrong results."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import inspector as oi
from tests.edit.checks import assert_outputs_kept, editor_of, normal, run

# What the legacy exporter makes of x[torch.arange(x.shape[0]), index], and of x[torch.arange(x.shape[0]), 2].
PICK = "flat = Flatten<axis=2>(x) offsets = Mul(rows, five) at = Add(index, offsets) y = Gather(flat, at)"
PICK_THIRD = "third = Gather<axis=1>(x, two) y = Gather(third, rows)"


def picking(body, batch):
    text = f"g (float[{batch}, 5, 4] x, int64[{batch}] index) => (float[{batch}, 4] y) {{ {body} }}"
    return editor_of(text, rows=np.arange(batch), five=np.array([5]), two=np.array(2))


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("body", [PICK, PICK_THIRD])
def test_rows_picked_with_a_frozen_arange_follow_the_batch(body, batch):
    x, index = normal(4, 5, 4), np.array([4, 0, 3, 1])
    dynamic, larger = picking(body, batch), picking(body, batch)
    dynamic.make_batch_dynamic()
    larger.set_input_shapes(shapes={"x": (4, 5, 4), "index": (4,)})
    for editor in (dynamic, larger):
        np.testing.assert_array_equal(run(editor.model, x, index)[0], x[np.arange(4), index if body is PICK else 2])


@pytest.mark.parametrize(
    "body",
    [
        "flat = Flatten<axis=2>(x) at = Sub(index, rows) y = Gather(flat, at)",
        "third = Gather<axis=1>(x, two) y = Compress<axis=0>(third, first)",
    ],
)
def test_a_frozen_batch_that_no_rule_mends_is_refused(body):
    editor = picking(f"first = Constant<value=bool[1] {{1}}>() {body}", 1)
    with pytest.raises(oi.InspectorError, match="the results of its two halves"):
        editor.set_input_shapes(shapes={"x": (4, 5, 4), "index": (4,)})


@pytest.mark.parametrize("body", ["y = Softmax<axis=0>(x)", "m = ReduceMean(x) y = Sub(x, m)"])
def test_a_first_axis_that_the_model_mixes_on_purpose_can_be_resized(body):
    editor = editor_of(f"g (float[2, 3] x) => (float[2, 3] y) {{ {body} }}")
    editor.set_input_shapes(shapes={"x": (5, 3)})
    assert run(editor.model, normal(5, 3))[0].shape == (5, 3)


def really_in_float16(model, *inputs):
    """onnxruntime's CPU hides the rounding between nodes, and onnx's reference does not."""
    return ReferenceEvaluator(model.to_proto()).run(None, dict(zip(model.inputs, inputs)))[0]


@pytest.mark.parametrize(
    "body",
    [
        "f = Cast<to=1>(at) g = Add(f, one) i = Cast<to=7>(g) y = Gather(table, i)",
        "f = Cast<to=1>(at) m = Mul(x, zero) g = Add(f, m) h = Floor(g) i = Cast<to=7>(h) y = Gather(table, i)",
        "f = Cast<to=1>(at) g = Mul(f, one) s = Sin(g) y = Mul(s, x)",
    ],
)
def test_positions_past_2048_survive_float16(body):
    weights = {"table": normal(4000), "one": np.float32(1), "zero": np.float32(0)}
    editor = editor_of(f"g (int64[2] at, float[2] x) => (float[2] y) {{ {body} }}", **weights)
    editor.to_float16()
    inputs = np.array([3001, 2051]), normal(2)
    np.testing.assert_allclose(really_in_float16(editor.model, *inputs), run(editor.original, *inputs)[0], atol=5e-3)
    assert "float16" in set(editor.model.tensors().dtype)


def weight_types(model):
    graphs = model._document.graphs()
    return {(tuple(w.dims), w.data_type) for graph in graphs for w in graph.initializers.values() if w.dims}


def test_float16_reaches_both_branches_and_loops_but_not_what_overflows_there():
    text = """g (float[2, 3] x, bool c) => (float[2, 3] y) {
        h = If(c) <then_branch = a () => (float[2, 3] t) { t = MatMul(x, w) },
                   else_branch = b () => (float[2, 3] e) { p = MatMul(x, v) big = Mul(p, k) e = Div(big, k) }>
        y = Loop(n, , h) <body = l (int64 i, bool go, float[2, 3] s) => (bool on, float[2, 3] r) {
            on = Identity(go) r = MatMul(s, u)
        }>
    }"""
    w, v, u = (normal(3, 3, seed=seed) / 2 for seed in range(3))
    editor = editor_of(text, w=w, v=v, u=u, k=np.float32(1e6), n=np.array(2))
    editor.to_float16(inputs=(normal(2, 3), np.array(True)))
    assert weight_types(editor.model) == {((3, 3), onnx.TensorProto.FLOAT16)}
    assert editor.model.tensors().dtype["big"] == "float32"
    for condition in (True, False):
        assert_outputs_kept(editor, normal(2, 3), np.array(condition), atol=1e-2)


def test_float16_reaches_each_call_of_a_function_unless_it_is_kept():
    text = """<ir_version: 10, opset_import: ["": 18, "my": 1]>
        g (float[2, 3] x, float[3, 3] w) => (float[2, 3] y) { [one] h = my.Layer(x, w) [two] y = my.Layer(h, w) }
        <domain: "my", opset_import: ["": 18]> Layer (a, b) => (c) { p = MatMul(a, b) c = Tanh(p) }"""
    editor = oi.Editor(onnx.parser.parse_model(text))
    editor.to_float16(keep="two")
    assert editor.model.tensors().dtype[["one/p", "two/p"]].tolist() == ["float16", "float32"]
    assert_outputs_kept(editor, normal(2, 3), normal(3, 3), atol=1e-2)
