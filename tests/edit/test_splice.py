import numpy as np
import pytest

import inspector as oi
from tests.edit.checks import assert_outputs_kept, editor_of, normal, ops, run, serialized
from tests.support import parse

HOST = """g (float[n, 3] x) => (float[n, 3] y, float[n, 3] c) {
    a = Mul(x, w) b = Relu(a) c = Add(b, v) y = Sub(c, a)
}"""
W, V, X = normal(3, seed=1), normal(3, seed=2), normal(2, 3)


def host(opset=18):
    return editor_of(HOST, opset, w=W, v=V)


def test_outputs_of_the_part_replace_tensors_for_all_readers():
    editor = host()
    editor.splice(parse("p (float[m, 3] x) => (float[m, 3] c) { a = Neg(x) c = Div(a, w) }", 13, w=V))
    y, c = run(editor.model, X)
    np.testing.assert_allclose(c, -X / V, rtol=1e-6)
    np.testing.assert_allclose(y, -X / V - X * W, rtol=1e-6)
    assert sorted(ops(editor.model)) == ["Div", "Mul", "Neg", "Sub"]
    assert "v" not in editor.model.tensors().index
    assert editor.model.to_dict()["opsets"] == {"ai.onnx": 18}


def test_splicing_back_an_extracted_part_keeps_all_names():
    part, editor = host(), host()
    part.extract(inputs="a", outputs=["y", "c"])
    editor.splice(part.model)
    assert not oi.diff(editor.original, editor.model)
    assert set(editor.model.tensors().index) == set(editor.original.tensors().index)


def test_part_may_read_what_follows_one_of_its_outputs_and_may_replace_a_weight():
    editor = host()
    text = "p (float[n, 3] x, float[n, 3] b) => (float[n, 3] a, float[n, 3] y, float[3] v) {"
    editor.splice(parse(text + "a = Neg(x) y = Exp(b) v = Abs(k) }", k=W))
    y, c = run(editor.model, X)
    np.testing.assert_allclose(y, np.exp(np.maximum(-X, 0)), rtol=1e-6)
    np.testing.assert_allclose(c, np.maximum(-X, 0) + abs(W), rtol=1e-6)


def test_other_outputs_of_a_replaced_producer_stay():
    editor = editor_of("g (float[4] x) => (float[2] a, float[2] b) { a, b = Split<num_outputs=2>(x) }")
    editor.splice(parse("p (float[2] b) => (float[2] a) { a = Neg(b) }"))
    assert [each.tolist() for each in run(editor.model, np.arange(4, dtype="f"))] == [[-2, -3], [2, 3]]


def test_model_is_raised_only_when_the_part_needs_it():
    editor = host(13)
    text = "p (float[n, 3] a) => (float[n, 3] b) { q = QuantizeLinear(a, s, z) b = DequantizeLinear(q, s, z) }"
    editor.splice(parse(text, 21, s=np.float32(1e-4), z=np.uint16(0)))
    assert editor.model.to_dict()["opsets"] == {"ai.onnx": 21}
    assert_outputs_kept(editor, X, atol=1e-4)


@pytest.mark.parametrize(
    ("part", "message"),
    [
        ("(float[n, 3] c) => (float[n, 3] b) { b = Neg(c) }", "computes 'b' from 'c'.*cycle"),
        ("(float[n, 3] aa) => (float[n, 3] b) { b = Neg(aa) }", "no tensor 'aa'"),
        ("(float[n, 3] a) => (float[n, 3] z) { z = Neg(a) }", "no tensor 'z'"),
        ("(float[3] w) => (float[3] x) { x = Neg(w) }", "an input of the model"),
        ("(int64[n, 3] a) => (int64[n, 3] b) { b = Neg(a) }", "the part takes int64"),
        ("(float[n, 3] a) => (int64[n, 3] b) { b = Cast<to=7>(a) }", "would break the model"),
    ],
)
def test_part_that_does_not_fit_is_refused(part, message):
    editor = host()
    with pytest.raises(oi.InspectorError, match=message):
        editor.splice(parse(f"p {part}"))
    assert editor.model is editor.original


def test_splice_replays_from_recipe_and_script(tmp_path):
    editor = host()
    editor.splice(parse("p (float[n, 3] a) => (float[n, 3] b) { b = Mul(a, k) }", k=V))
    again = host()
    again.apply(oi.load_recipe(editor.save_recipe(tmp_path / "r.json")))
    names = {}
    exec(editor.to_script(), names)
    assert serialized(again.model) == serialized(names["editor"].model) == serialized(editor.model)


def test_part_that_replaces_every_node_keeps_its_names_and_its_opset():
    editor, whole = host(13), editor_of(HOST.replace("Relu", "Mish"), 18, w=V, v=W).model
    editor.splice(whole)
    assert not oi.diff(whole, editor.model)


def test_a_declaration_of_a_tensor_that_is_gone_does_not_take_its_name():
    editor = editor_of("g (float[2] x) => (float[2] y) <int64[7] a> { y = Relu(x) }")
    editor.splice(parse("p (float[2] x) => (float[2] y) { a = Neg(x) y = Abs(a) }"))
    assert editor.model.nodes().outputs.tolist() == [("a",), ("y",)]
    assert run(editor.model, np.float32([1, -2]))[0].tolist() == [1, 2]


def test_parts_may_bring_their_own_functions():
    text = """<ir_version: 10, opset_import: ["": 18, "own": 1]>
        p (float[m, 3] {0}) => (float[m, 3] {1}) {{ {1} = own.Twice({0}) }}
        <domain: "own", opset_import: ["": 18]> Twice (x) => (y) {{ y = Add(x, x) }}"""
    editor, edit = host(), oi.Edit("splice", (parse(text.format("b", "c")),))
    assert repr(edit) == "splice(<model of 1 node>)"
    editor.apply(edit)
    editor.splice(parse(text.format("a", "b")))
    np.testing.assert_allclose(run(editor.model, X)[1], 4 * X * W, rtol=1e-6)
