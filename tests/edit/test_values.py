import numpy as np
import onnx
import pytest

import inspector as oi
from inspector._edit.apply import edited_document
from tests.edit.checks import editor_of, normal, ops, run, serialized

RESIZES = """g (float[1,2,4,4] x) => (float[1,2,16,16] y) <float[1,2,8,8] a, float[1,2,8,8] b> {
    [up1] a = Resize (x, "", s)
    [act] b = LeakyRelu (a)
    [up2] y = Resize (b, "", s)
}"""
NESTED = """<ir_version: 10, opset_import: ["": 18, "local": 1]>
g (float[2,3] x, bool c) => (float[2,3] y) {
    [call] f = local.Block <slope = 0.5> (x)
    [branch] y = If (c) <
        then_branch = t () => (float[2,3] out) { [inner] s = Softmax <axis = 1> (f)  [neg] out = Neg (s) },
        else_branch = e () => (float[2,3] out) { [other] out = Relu (f) }>
}
<domain: "local", opset_import: ["": 18]>
Block <slope> (a) => (b) { [leaky] l = LeakyRelu <alpha: float = @slope> (a)  [abs] b = Abs (l) }"""


@pytest.fixture
def editor():
    return editor_of(RESIZES, s=np.float32([1, 1, 2, 2]))


def test_many_nodes_change_in_one_step_and_nothing_else_does(editor):
    editor.set_attributes(editor.model.nodes(op="Resize").index, mode="linear")
    expected = editor.original.to_proto()
    for node in (expected.graph.node[0], expected.graph.node[2]):
        node.attribute.append(onnx.helper.make_attribute("mode", "linear"))
    assert editor.model.to_proto() == expected
    assert editor.undo() and editor.model is editor.original and not editor.undo()
    assert editor.redo()
    editor.set_attributes(["up1", "up2"], mode=None)
    assert serialized(editor.model) == serialized(editor.original)


def test_a_shared_constant_changes_for_one_node_and_declarations_follow(editor):
    editor.set_attributes("up1", scales=[1, 1, 3, 3])
    assert run(editor.model, normal(1, 2, 4, 4))[0].shape == (1, 2, 24, 24)
    editor.set_attributes("up2", sizes=(1, 2, 5, 5))
    assert run(editor.model, normal(1, 2, 4, 4))[0].shape == (1, 2, 5, 5)
    assert "s" not in editor.model.tensors().index


def test_values_are_coerced_by_the_schema(editor):
    editor.set_attributes("act", alpha=1)
    assert editor.model.to_proto().graph.node[1].attribute[0].type == onnx.AttributeProto.FLOAT


@pytest.mark.parametrize(
    ("node", "values", "said"),
    [
        ("up", {"mode": "linear"}, "no node 'up'.*'up1'"),
        ("up1", {"mod": "linear"}, "no attribute 'mod'.*Did you mean 'mode'"),
        ("up1", {"mode": "bilinear"}, "Valid: 'nearest', 'linear', 'cubic'"),
        ("up1", {"mode": 1}, "must be a str"),
        ("up1", {"antialias": 0.5}, "whole number"),
        ("up1", {"sizes": [1, 2, 4.5, 4]}, "int64"),
        ("up1", {"scales": [2, 2]}, "up1"),
        (["up1", "act"], {"mode": "linear"}, "LeakyRelu"),
        ([], {"mode": "linear"}, "No node"),
    ],
)
def test_a_bad_edit_is_refused_and_changes_nothing(editor, node, values, said):
    with pytest.raises(oi.InspectorError, match=said):
        editor.set_attributes(node, **values)
    assert editor.model is editor.original and editor.edits == ()


def test_auto_pad_and_pads_give_way_to_each_other_and_groups_must_fit():
    editor = editor_of(
        "g (float[1,4,5,5] x) => (float[1,2,3,3] y) { [c] y = Conv <pads=[0,0,0,0]> (x, w) }", w=normal(2, 4, 3, 3)
    )
    editor.set_attributes("c", auto_pad="SAME_UPPER")
    assert run(editor.model, normal(1, 4, 5, 5))[0].shape == (1, 2, 5, 5)
    editor.set_attributes("c", pads=[2, 2, 2, 2])
    assert run(editor.model, normal(1, 4, 5, 5))[0].shape == (1, 2, 7, 7)
    with pytest.raises(oi.InspectorError, match="group"):
        editor.set_attributes("c", group=3)


@pytest.mark.parametrize("opset", [9, 11, 13, 18])
def test_axes_and_pads_are_set_alike_at_every_opset(opset):
    editor = editor_of("g (float[2,3] x) => (float[2,3] y) { [n] y = Relu (x) }", opset)
    editor.append("Pad", "y", pads=[0, 1, 0, 1])
    editor.append("ReduceSum", "y", axes=0, keepdims=False)
    editor.append("TopK", "y", k=2, axis=0)
    values, indices = run(editor.model, np.float32([[1, 5, 2], [1, 1, 1]]))
    assert (values.tolist(), indices.tolist()) == ([6, 3], [2, 3])


def test_a_replaced_weight_keeps_its_type_and_is_a_snapshot():
    editor = editor_of(
        "g (float[2] x) => (float[2] y) { k = Constant <value_float = 1.0> ()  a = Add (x, k)  y = Mul (a, w) }",
        w=normal(2),
    )
    given = np.array([2.0, 3.0])
    editor.replace_weight("w", given)
    editor.replace_weight("k", 10)
    given[:] = 0
    assert run(editor.model, np.float32([0, 1]))[0].tolist() == [20, 33]
    assert editor.edits[0].args[1].tolist() == [2, 3]
    for tensor, value in (("w", [1, 2, 3]), ("a", 1), ("w", [1e300, 1]), ("w", "text")):
        with pytest.raises(oi.InspectorError):
            editor.replace_weight(tensor, value)


def test_edits_reach_into_bodies_and_functions():
    editor, x = editor_of(NESTED), normal(2, 3)
    editor.set_attributes("inner", axis=0)
    editor.remove("neg")
    editor.set_attributes("call", slope=2)
    editor.remove("abs")
    editor.insert("Mul", "b", 3)
    editor.insert_before("Add", "other", 0, 1)
    f = 3 * np.where(x > 0, x, 2 * x)
    np.testing.assert_allclose(run(editor.model, x, np.array(True))[0], np.exp(f) / np.exp(f).sum(0), rtol=1e-5)
    np.testing.assert_allclose(run(editor.model, x, np.array(False))[0], np.maximum(f + 1, 0), rtol=1e-5)
    editor.remove("call")
    assert not editor.model.to_proto().functions and "Block" not in ops(editor.model)


def test_shapes_declared_in_branches_follow_an_edit_outside():
    editor = editor_of(NESTED)
    editor.insert("Transpose", "f")
    assert run(editor.model, normal(2, 3), np.array(True))[0].shape == (3, 2)


def test_a_broken_model_is_edited_toward_health_also_where_one_fault_hides_the_next():
    editor = editor_of(
        """g (float[2,3] x) => (float[6] y) {
            [t] a = Transpose <perm = [0, 0]> (x)   [m] b = Mystery (a)
            [r] c = Reshape (b, s)   [add] y = Add (c, lost)
        }""",
        s=np.int64([5]),
    )
    editor.rename("x", "image")
    with pytest.raises(oi.InspectorError, match="allowzero"):
        editor.set_attributes("r", allowzero=7)
    editor.set_attributes("t", perm=[1, 0])
    editor.replace("m", "Relu")
    editor.set_input("add", "B", 1)
    editor.set_attributes("r", shape=[6])
    assert editor.model.findings == ()
    assert run(editor.model, np.zeros((2, 3), np.float32))[0].tolist() == [1] * 6


def test_connecting_to_a_later_node_keeps_the_file_sorted():
    editor = editor_of("g (float[2] x) => (float[2] y, float[2] z) { [first] y = Relu (x)  z = Neg (x) }")
    editor.set_input("first", 0, "z")
    assert run(editor.model, np.float32([1, -1]))[0].tolist() == [0, 1]


def test_a_tensor_in_a_body_cannot_take_a_name_from_outside():
    with pytest.raises(oi.InspectorError, match="already"):
        editor_of(NESTED).rename("s", "f")


def test_a_cycle_can_be_cut():
    editor = editor_of("g (float[2] x) => (float[2] y) { [a] p = Add (x, y)  [b] y = Relu (p) }")
    editor.set_input("a", 1, "x")
    assert run(editor.model, np.float32([1, -1]))[0].tolist() == [2, 0]
    with pytest.raises(oi.InspectorError, match=r"(?i)cycle|depends"):
        editor.set_input("a", 0, "y")


def test_a_trial_document_declares_nothing_stale(editor):
    graph = edited_document(editor.model, [oi.Edit("set_attributes", ("up1",), {"scales": [1, 1, 3, 3]})]).graph
    assert graph.value_info == () and not graph.outputs[0].HasField("type")
