"""Decoders that are quantised, or run in a narrow type: what was lost is said, and only real faults are named."""

import pytest
import torch
from onnxruntime.quantization import quantize_dynamic

import inspector as oi
from tests.shadow.cases._sequence import export_genai, greedy, prompts
from tests.shadow.support import diagnosis, shadowed, with_names_swapped


@pytest.fixture(scope="module")
def in_int8(decoder, tmp_path_factory):
    path = tmp_path_factory.mktemp("int8") / "model.onnx"
    quantize_dynamic(decoder[1], path, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True)
    return decoder[0], path


@pytest.fixture(scope="module")
def in_int4(decoder, tmp_path_factory):
    return decoder[0], export_genai(decoder[0], tmp_path_factory.mktemp("int4"), "int4")


def test_int4_is_shown_to_lose_by_its_weights_alone(in_int4):
    module, path = in_int4
    shadow = shadowed({module: path}, greedy(module, prompts(12), 2))

    assert diagnosis(shadow) == ("mismatch", 0, "quantization")
    assert "is too inaccurate" in shadow.summary
    experiments = shadow.comparison.experiments()
    assert experiments[experiments["outcome"] == "confirmed"]["error_after"].min() < 1e-4


def test_int4_is_not_blamed_for_a_wrong_node(in_int4):
    module, path = in_int4
    editor = oi.Editor(path)
    node = editor.model.nodes(op="GroupQueryAttention").index[0]
    editor.set_attributes(node, rotary_interleaved=1)
    shadow = shadowed({module: editor.model}, greedy(module, prompts(12), 1))

    assert (shadow.cause, shadow.culprit) == ("attribute", node)


def test_swapped_state_is_found_beside_the_noise_of_int8(in_int8):
    module, path = in_int8
    program = greedy(module, prompts(12), 2)
    spoiled = with_names_swapped(path, "past_key_values.1.key", "past_key_values.1.value")

    assert diagnosis(shadowed({module: spoiled}, program)) == ("mismatch", 1, "state")


def test_a_fault_within_the_noise_is_not_put_down_to_the_inputs(in_int8):
    module, path = in_int8
    editor = oi.Editor(path)
    node = editor.model.nodes(op="Softmax").index[-1]
    editor.set_attributes(node, axis=1)
    shadow = shadowed({module: editor.model}, greedy(module, prompts(8), 1))

    assert (shadow.cause, shadow.culprit) == ("attribute", node)


@pytest.mark.slow
@pytest.mark.parametrize(("kept", "verdict"), [(0.5, "match"), (1.0, "mismatch")])
def test_rounding_may_not_add_up_in_the_state(kept, verdict, tmp_path):
    """A sum in float16 stops growing where its steps are lost to rounding. A leaky one forgets its errors."""

    class Sum(torch.nn.Module):
        def forward(self, chunk, total):
            return kept * total + chunk

    module, path, total = Sum(), tmp_path / "sum.onnx", torch.linspace(-600, 600, 64)[None]
    torch.onnx.export(module, (total, total), path, dynamo=False)
    editor, chunk = oi.Editor(path), -total / 5000
    editor.to_float16(convert_io=True)
    with oi.shadow({module: editor.model}) as shadow:
        for _ in range(900):
            total = module(chunk, total)

    assert (shadow.verdict, shadow.cause) == (verdict, "none" if verdict == "match" else "state")
    assert ("narrow types" in shadow.summary) == (verdict == "mismatch")


def test_calls_that_pass_the_quick_test_are_not_counted_as_judged_in_full(tmp_path):
    module, path = torch.nn.ReLU(), tmp_path / "relu.onnx"
    exact, rounded = torch.arange(64.0)[None], torch.linspace(0.1, 0.9, 64)[None]
    torch.onnx.export(module, (exact,), path, dynamo=False)
    editor = oi.Editor(path)
    editor.to_float16(convert_io=True)
    shadow = shadowed({module: editor.model}, lambda: [module(x) for x in [exact] * 20 + [rounded] * 10])

    assert shadow.verdict == "match"
    assert "Of the 10 calls that missed the quick test, 2 were judged in full" in shadow.summary
