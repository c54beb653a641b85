"""A size, a value, a branch or a loop that a trace froze is replaced by the same part of a new export."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

import inspector as oi
from tests.compare.support import node_of

pytestmark = [
    pytest.mark.slow,
    pytest.mark.needs(torch="2.9", reason="oi.export gets past obstacles"),
    pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning"),
]


def by_batch(x):
    return x / len(x)


def by_largest(x):
    return x / x.abs().max().item()


def when_long(x):
    if x.shape[1] > 6:
        return x.flip(1)
    return x


def frame_by_frame(x):
    state, states = torch.zeros_like(x[:, 0]), []
    for frame in range(x.shape[1]):
        state = (0.5 * state + x[:, frame]).tanh()
        states.append(state)
    return torch.stack(states, 1)


class Net(nn.Module):
    def __init__(self, step, repeats=1):
        super().__init__()
        self.layers, self.step = nn.ModuleList(nn.Linear(8, 8) for _ in range(repeats + 1)), step

    def forward(self, x):
        for layer in self.layers[:-1]:
            x = self.step(layer(x)).sin()
        return self.layers[-1](x)


@pytest.fixture
def traced(exported):
    def make(module):
        x, axes = torch.randn(3, 5, 8), {0: "batch", 1: "time"}
        names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": axes, "y": axes}}
        return exported(module.eval(), (x,), **names), x

    return make


def assert_right(model, module, tolerance=1e-5):
    session = onnxruntime.InferenceSession(model.to_proto().SerializeToString())
    for shape in ((1, 1, 8), (2, 9, 8), (7, 4, 8)):
        x = torch.randn(shape)
        actual = session.run(None, {model.inputs[0]: x.numpy()})[0]
        np.testing.assert_allclose(actual, module(x).detach(), atol=tolerance)


def names_of(model, *ops):
    return list(model.nodes(op=ops).index)


@pytest.mark.parametrize("step", [by_batch, by_largest, when_long, frame_by_frame])
def test_only_the_frozen_part_of_each_layer_is_replaced(step, traced, tmp_path):
    model, x = traced(module := Net(step, 2))
    editor = oi.Editor(model)
    editor.rename("y", "scores")
    editor.add_output(model.nodes(op="Sin")["outputs"].iloc[0][0], name="hidden")
    repair = oi.repair(oi.verify(editor.model, module, x))

    assert repair.fixed, repair
    assert repair.verification.verdict == "match"
    assert (repair.model.inputs, repair.model.outputs) == (("x",), ("scores", "hidden"))
    assert names_of(repair.model, "MatMul") == names_of(model, "MatMul")
    editor.apply(repair.edits)
    editor.save_recipe(tmp_path / "recipe.json")
    replayed = oi.Editor(model)
    replayed.apply(oi.load_recipe(tmp_path / "recipe.json"))
    assert_right(replayed.model, module)


@pytest.mark.parametrize("step", [by_batch, by_largest])
def test_a_comparison_on_another_input_is_repaired_too(step, traced):
    model, _ = traced(module := Net(step))
    result = oi.compare(model, module, torch.randn(4, 5, 8))
    repair = oi.repair(result)

    assert (result.cause, repair.fixed, repair.comparison.verdict) == ("traced_constant", True, "match")
    assert names_of(repair.model, "MatMul", "Sin") == names_of(model, "MatMul", "Sin")
    assert_right(repair.model, module)


def test_a_wrong_node_and_a_frozen_size_are_both_fixed(traced):
    model, x = traced(module := Net(by_batch))
    editor = oi.Editor(model)
    editor.replace(node_of(model, "Sin"), "Cos")
    repair = oi.repair(oi.verify(editor.model, module, x))

    assert (repair.fixed, len(repair.findings)) == (True, 2)
    assert_right(repair.model, module)


def test_quantised_layers_around_the_part_stay(traced):
    model, x = traced(module := Net(by_batch))
    editor = oi.Editor(model)
    editor.quantize()
    repair = oi.repair(oi.verify(editor.model, module, x))

    assert repair.fixed, repair
    assert names_of(repair.model, "MatMulInteger") == names_of(editor.model, "MatMulInteger") != []
    assert_right(repair.model, module, 0.03)


@pytest.mark.parametrize("quantised", [False, True])
def test_a_step_that_left_no_node_is_added_and_the_layers_after_it_stay(quantised, traced):
    class Forked(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.left, self.right = (nn.Linear(8, 8) for _ in range(3))

        def forward(self, x):
            hidden = self.first(x).sin()
            turned = when_long(hidden)
            return self.left(turned) * self.right(turned) + hidden

    model, x = traced(module := Forked())
    editor = oi.Editor(model)
    if quantised:
        editor.quantize()
    repair = oi.repair(oi.verify(editor.model, module, x))

    assert repair.fixed, repair
    assert set(editor.model.nodes().index) < set(repair.model.nodes().index)
    editor.apply(repair.edits)
    assert_right(editor.model, module, 0.05 if quantised else 1e-5)


def test_a_quantised_part_is_left_alone(traced):
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(8, 8)

        def forward(self, x):
            state = torch.zeros_like(x[:, :1])
            for frame in range(x.shape[1]):
                state = self.layer(state + x[:, frame : frame + 1]).tanh()
            return state

    model, x = traced(module := Recurrent())
    editor = oi.Editor(model)
    editor.quantize()
    repair = oi.repair(oi.verify(editor.model, module, x))

    assert (repair.fixed, repair.edits, repair.model) == (False, (), editor.model)
    assert "is quantised" in repair.summary


def test_a_fused_part_is_left_alone(traced):
    model, x = traced(module := Net(lambda x: x if len(x) > 3 else nn.functional.gelu(x)))
    proto = model.to_proto()
    first, last = (next(node for node in proto.graph.node if node.op_type == op) for op in ("Add", "Sin"))
    fused = onnx.helper.make_node("Gelu", first.output, last.input, "fused", domain="com.microsoft")
    nodes = list(proto.graph.node)
    nodes[nodes.index(first) + 1 : nodes.index(last)] = [fused]
    proto.graph.ClearField("node")
    proto.graph.node.extend(nodes)
    proto.opset_import.add(domain="com.microsoft", version=1)
    repair = oi.repair(oi.verify(proto, module, x))

    assert (repair.fixed, repair.edits) == (False, ())
    assert "is fused: it holds Gelu 'fused'" in repair.summary
