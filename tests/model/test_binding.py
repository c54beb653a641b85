import numpy as np
import pytest

import inspector as oi
from inspector._graph.binding import parse_shape
from inspector._graph.types import TensorType
from tests.samples import dense
from tests.support import parse

TWO_INPUTS = "g (float[batch, seq] a, float[batch, seq] b) => (float[batch, seq] y) { y = Add(a, b) }"


def declared(model):
    graph = model.to_proto().graph
    return {value.name: TensorType.of(value.type).shape for value in (*graph.input, *graph.value_info, *graph.output)}


@pytest.mark.parametrize(
    "text", ["1x3x224", "1,3,224", "[1, 3, 224]", " (1, 3, 224) ", "1 x 3 x 224", "1×3×224", np.array([1, 3, 224])]
)
def test_sizes_as_users_type_them(text):
    assert parse_shape(text) == (1, 3, 224)


def test_names_and_unknown_sizes():
    assert parse_shape("Nx3x?") == ("N", 3, None)
    assert parse_shape("max_len, -1, 'box'") == ("max_len", None, "box")
    assert parse_shape("(3,)") == (3,) and parse_shape("[]") == ()


@pytest.mark.parametrize("text", ["1.5,3", "1,,3", "1x3x", "-2,3", "1;3", (1.5, 3), (True,), 3, None, (2**70,)])
def test_what_is_no_shape_is_refused(text):
    with pytest.raises(oi.InspectorError, match="1x3x224x224"):
        parse_shape(text)


@pytest.mark.parametrize("options", [{"shapes": {"a": "2x5"}}, {"dims": {"batch": 2, "seq": 5}}])
def test_a_named_axis_is_bound_everywhere(options):
    model = oi.load(parse(TWO_INPUTS))
    assert declared(oi.load(model, **options)) == {"a": (2, 5), "b": (2, 5), "y": (2, 5)}
    assert declared(model)["a"] == ("batch", "seq")


def test_other_axes_stay_symbolic():
    assert declared(oi.load(parse(TWO_INPUTS), dims={"batch": 2}))["y"] == (2, "seq")


@pytest.mark.needs(onnx="1.20", reason="its parser takes a quoted size")
def test_sums_of_names_are_worked_out():
    text = "g (float[past] a, float[seq] b, float[total] m) => (float[?] y) { y = Concat<axis=0>(a, b, m) }"
    proto = parse(text)
    proto.graph.input[2].type.tensor_type.shape.dim[0].dim_param = "past + seq"
    assert declared(oi.load(proto, dims={"past": 3, "seq": 2}))["m"] == (5,)


def test_wrong_declarations_do_not_outlive_binding():
    text = "g (float[n, 3] x) => (float[n, 3] y) <float[1, 3] a> { a = Relu(x)  y = Concat<axis=0>(a, a) }"
    model = oi.load(parse(text), dims={"n": 4})
    assert declared(model)["y"] == (8, 3) and declared(model)["a"][0] != 1
    assert not model.findings
    assert oi.run(model, np.ones((4, 3), np.float32))["y"].shape == (8, 3)


def test_a_custom_operators_declaration_is_carried_over():
    text = """<ir_version: 10, opset_import: ["": 18, "mine": 1]>
        g (float[n, 3] x) => (float[n, 7] y) <float[n, 7] a> { a = mine.Widen(x)  y = Relu(a) }"""
    assert declared(oi.load(parse(text), dims={"n": 4}))["a"] == (4, 7)


def test_an_input_whose_shape_was_never_set_takes_any():
    proto = parse("g (float x) => (float y) <float a> { a = Relu(x)  y = Neg(a) }")
    assert declared(oi.load(proto, shapes={"x": (2, 3)})) == {"x": (2, 3), "a": None, "y": (2, 3)}


def test_a_fixed_size_can_change_where_the_graph_allows():
    proto = parse("g (float[1, 3] x) => (float[1, 3] y) <float[1, 3] a> { a = Relu(x)  y = Neg(a) }")
    assert declared(oi.load(proto, shapes={"x": (8, 3)}))["y"] == (8, 3)
    with pytest.raises(oi.InspectorError, match=r"'x' is float32 \(batch, 32\).*'one'"):
        oi.load(dense(), shapes={"x": (8, 31)})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": {"c": (1, 2)}}, "no input 'c'.*'a', 'b'"),
        ({"shapes": {"a": (1, 2, 3)}}, "'a' has 2 axes"),
        ({"shapes": {"a": (1, 2), "b": (3, 2)}}, "'batch' 3.*as 1"),
        ({"shapes": (1, 2)}, "dict"),
        ({"dims": {"btach": 1}}, "Did you mean 'batch'"),
        ({"dims": {"batch": -1}}, "whole number"),
    ],
)
def test_bad_sizes_are_named(options, message):
    with pytest.raises(oi.InspectorError, match=message):
        oi.load(parse(TWO_INPUTS), **options)
