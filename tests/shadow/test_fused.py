"""Wrong attributes in fused operators, as onnxruntime's tools and opset 23 have them."""

import pytest
import torch

import inspector as oi
from benchmarks import fused
from tests.support import parse


def mended(model, node, reference, inputs, **fault):
    editor = oi.Editor(model)
    editor.set_attributes(node, **fault)
    result = oi.compare(editor.model, reference, inputs)
    assert (result.culprit, result.cause) == (node, "attribute")
    repair = oi.repair(result)
    assert repair.fixed
    return repair.model.nodes().loc[node, "attributes"]


@pytest.mark.needs(transformers="5", reason="the optimiser fuses the attention of its BERT")
def test_the_heads_and_the_epsilon_of_an_optimised_bert_are_restored(tmp_path):
    path, *case = fused.from_transformer_optimizer(tmp_path)
    attention, norm = (oi.load(path).nodes(op=op).index[-1] for op in ("Attention", "SkipLayerNormalization"))

    assert mended(path, attention, *case, num_heads=2)["num_heads"] == 4
    assert mended(path, norm, *case, epsilon=0.03)["epsilon"] < 1e-5


def test_a_fused_convolution_gets_its_activation_back(tmp_path):
    path, *case = fused.small_cnn(tmp_path)
    attributes = mended(path, oi.load(path).nodes(op="FusedConv").index[-1], *case, activation="Tanh")

    assert (attributes["activation"], attributes["activation_params"]) == ("LeakyRelu", pytest.approx((0.1,)))


@pytest.mark.needs(onnxruntime="1.23", reason="opset 23")
def test_a_rotary_embedding_gets_its_order_back():
    def rotate(x, cos, sin):
        first, second = x.chunk(2, -1)
        return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)

    model = parse(
        """<ir_version: 10, opset_import: ["": 23]>
        g (float[1, 2, 5, 8] x, float[1, 5, 4] cos, float[1, 5, 4] sin) => (float[1, 2, 5, 8] y) {
            [rotary] y = RotaryEmbedding (x, cos, sin)
        }"""
    )
    inputs = torch.randn(1, 2, 5, 8), torch.randn(1, 5, 4), torch.randn(1, 5, 4)
    assert mended(model, "rotary", rotate, inputs, interleaved=1)["interleaved"] == 0
