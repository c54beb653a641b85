"""An edit is refused, or lint warns of its result, or onnxruntime runs it."""

import random

import numpy as np
import pytest

import inspector as oi
from benchmarks.edit_validity import outputs_of, value_changes
from inspector._runtime.inputs import prepare_inputs
from tests.edit.checks import assert_outputs_kept, editor_of, normal, ops

f32 = np.float32
WEIGHTS = {"low": f32(-1), "scales": f32([1, 1, 2, 2]), "pads": np.array([0, 0, 1, 1] * 2), "w": normal(2, 2, 2, 2)}
NODES = [
    "MaxPool<kernel_shape=[2, 2]>(x)",
    "AveragePool<kernel_shape=[2, 2]>(x)",
    "Clip(x, low)",
    'Resize<mode="linear">(x, , scales)',
    "Pad(x, pads, low)",
    "ConvTranspose(x, w)",
    'Conv<auto_pad="SAME_UPPER">(x, w)',
    "LRN<size=3>(x)",
    "Dropout(x)",
]


def single(node, shape="1, 2, 6, 6"):
    return editor_of(f"g (float[{shape}] x) => (float[?, ?, ?, ?] y) {{ [n] y = {node} }}", **WEIGHTS)


def refused(model):
    return [finding for finding in oi.lint(model).findings if finding.rule == "refused_by_onnxruntime"]


@pytest.mark.parametrize("node", NODES)
def test_lint_warns_exactly_where_onnxruntime_fails_after_an_edit(node):
    model, rng, tried = single(node).model, random.Random(0), 0
    feeds = prepare_inputs(model, None).feeds
    for edit in (edit for _ in range(3) for edit in value_changes(model, rng)):
        editor = oi.Editor(model)
        try:
            editor.apply(edit)
        except oi.InspectorError:
            continue
        tried += 1
        assert bool(refused(editor.model)) == isinstance(outputs_of(editor.model, feeds), str), edit
    assert tried


@pytest.mark.parametrize("shape", ["1, 2, 6, 6", "n, 2, h, w", "8, 64, 128, 128"])
@pytest.mark.parametrize(
    ("node", "values", "words"),
    [(NODES[0], {"pads": [2, 2, 2, 2]}, "smaller than kernel"), (NODES[2], {"min": [0.0, 1.0]}, "scalar")],
)
def test_the_edit_applies_and_lint_says_that_onnxruntime_refuses_it(node, values, words, shape):
    editor = single(node, shape)
    assert not refused(editor.model)
    editor.set_attributes("n", **values)
    (finding,) = refused(editor.model)
    assert finding.node == "n" and words in finding.message


def test_a_node_that_fails_only_on_small_inputs_is_not_blamed():
    text = 'g (float[1, n] x) => (float[1, ?] y) { y = Pad<mode="reflect">(x, pads) }'
    assert not refused(editor_of(text, pads=np.array([0, 200, 0, 200])).model)


def test_a_number_past_float32_is_refused():
    editor = single("LeakyRelu(x)")
    with pytest.raises(oi.InspectorError, match="3.4e38"):
        editor.set_attributes("n", alpha=1e99)
    editor.set_attributes("n", alpha=float("inf"))


@pytest.mark.parametrize(
    ("text", "opset", "reason"),
    [
        ("(int8[2, 2] x, float[2] s) => (float[2, 2] y) { y = DequantizeLinear(x, s) }", 12, "per channel"),
        ("(float[2] x, float s) => (float[2] y) { y = Sum(x, s) }", 7, "broadcast"),
        ("(optional(float[2]) x) => (optional(float[2]) y) { y = Identity(x) }", 15, "optional"),
    ],
)
def test_what_an_opset_cannot_express_is_refused(text, opset, reason):
    with pytest.raises(oi.InspectorError, match=reason):
        editor_of(f"g {text}").set_opset(opset)


@pytest.mark.parametrize(
    ("shape", "target"), [((0, 4), (3, 0)), ((3, 4), (2, 6)), ((3, 4), (-1, 2)), ((0, 4), (-1, 2))]
)
def test_allowzero_keeps_its_meaning_below_opset_14(shape, target):
    editor = editor_of("g (float[n, 4] x, int64[2] s) => (float[?, ?] y) { y = Reshape<allowzero=1>(x, s) }")
    editor.set_opset(13)
    assert_outputs_kept(editor, normal(*shape), np.array(target))


def test_allowzero_is_simply_dropped_where_sizes_follow_the_inputs():
    body = "n = Shape<end=1>(x) s = Concat<axis=0>(two, n, two) y = Reshape<allowzero=1>(x, s)"
    editor = editor_of(f"g (float[n, 4] x) => (float[2, n, 2] y) {{ {body} }}", two=np.array([2]))
    editor.set_opset(13)
    assert "Pad" not in ops(editor.model)
    assert_outputs_kept(editor, normal(3, 4))


@pytest.mark.parametrize("name", ["scan_input_axes", "scan_output_directions"])
def test_scan_takes_one_entry_for_each_scanned_tensor(name):
    editor = editor_of("""g (float[2] start, float[3, 2] x) => (float[2] total, float[3, 2] y) {
        [scan] total, y = Scan<num_scan_inputs=1, body=b (float[2] s, float[2] r) => (float[2] t, float[2] o) {
            t = Add(s, r) o = Neg(t)
        }>(start, x)
    }""")
    editor.set_attributes("scan", **{name: [0]})
    with pytest.raises(oi.InspectorError, match="one entry for each scanned"):
        editor.set_attributes("scan", **{name: [0, 0]})
