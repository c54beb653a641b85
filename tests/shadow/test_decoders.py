"""`oi.compare` and `oi.sweep` on a decoder with a cache, against the module as it is."""

import numpy as np
import onnx
import pytest
import torch
import transformers as hf
from onnx import helper

import inspector as oi
from inspector._numerics.tolerance import FLOAT32
from inspector._runtime.inputs import prepare_inputs
from inspector._transformers.caches import cache_part, part_at
from tests.shadow.cases._sequence import CACHE, greedy, prompts
from tests.shadow.support import shadowed, with_reversed_concat
from tests.support import parse


def negated(path, output):
    editor = oi.Editor(path)
    editor.append("Neg", output)
    return editor.model


@pytest.mark.parametrize("kind", ["decoder", "fused_decoder"])
def test_the_prompt_and_some_steps_are_compared_with_the_cache(kind, request):
    module, path = request.getfixturevalue(kind)
    result = oi.compare(path, module, prompts(5))

    assert (result.verdict, result.cause, len(result.to_dict()["calls"])) == ("match", "none", 9)
    assert list(result.outputs().index) == list(result.model.outputs)
    assert oi.compare(negated(path, "present.0.key"), module, prompts(5), steps=0).verdict == "mismatch"


def test_the_quick_test_of_a_new_entry_takes_a_channels_size_from_the_whole_cache(decoder):
    module, path = decoder
    step = shadowed({module: path}, greedy(module, prompts(12), 3))._calls.run_at(2)
    name, tolerance = "present.1.value", step.program.options.tolerance
    cache = step.expected(name)
    whole, alone = (tolerance.allowed(each, FLOAT32, 0)[..., -1, :] for each in (cache, cache[..., -1:, :]))
    batch, head, channel = place = np.unravel_index((whole / alone).argmax(), whole.shape)
    assert 0.9 * whole[place] > alone[place]

    for share, status in ((0.9, "match"), (1.1, "mismatch")):
        ours = cache.copy()
        ours[batch, head, -1, channel] += share * whole[place]
        assert step.judged(name, ours).status == status


def test_a_fault_after_the_prompt_needs_a_step_and_is_repaired(decoder):
    module, path = decoder
    spoiled, node = with_reversed_concat(path, "present.2.value")
    assert oi.compare(spoiled, module, prompts(3, 5), steps=0).verdict == "match"
    result = oi.compare(spoiled, module, prompts(3, 5), steps=2)

    assert (result.verdict, result.call, result.culprit, result.cause) == ("mismatch", 1, node, "state")
    assert result.layers().loc["present.2.value", "status"] != "match"
    assert result.with_tolerance(atol=100).verdict == "match"
    assert result.rerun(oi.repair(result).model).verdict == "match"


def test_a_cache_object_is_an_input_and_stays_as_it_was(decoder):
    module, path = decoder
    with torch.no_grad():
        cache = module(**prompts(4))[CACHE]
    inputs = {"input_ids": torch.tensor([[7, 8]]), "past_key_values": cache}

    assert oi.compare(path, module, inputs, steps=1).verdict == "match"
    assert oi.compare(with_reversed_concat(path, "present.0.key")[0], module, inputs, steps=0).call == 0
    wrapper = lambda input_ids, past: module(input_ids, **{CACHE: past})  # noqa: E731
    assert oi.compare(path, wrapper, (inputs["input_ids"], cache)).verdict == "match"
    assert cache.get_seq_length() == 4


def test_a_cache_that_the_export_made_constant_goes_to_the_module_alone():
    def attend(x, cache):
        return x + cache.update(x[None, None], x[None, None], 0)[0].sum(2)[0]

    cache = hf.DynamicCache([(torch.ones(1, 1, 3, 2), torch.ones(1, 1, 3, 2))])
    model = parse("g (float[1, 2] x) => (float[1, 2] y) <float k = {3}> { twice = Add (x, x) y = Add (twice, k) }")
    assert oi.compare(model, attend, (torch.randn(1, 2), cache)).verdict == "match"
    assert cache.get_seq_length() == 3


def test_a_cache_object_that_a_wrapper_returns_is_compared(decoder):
    module, path = decoder

    def wrapper(input_ids, attention_mask, position_ids, *past):
        cache = hf.DynamicCache(list(zip(past[::2], past[1::2])))
        return module(input_ids, attention_mask=attention_mask, position_ids=position_ids, **{CACHE: cache})

    feeds = tuple(prepare_inputs(path, None, dims={"past_sequence_length": 3}).feeds.values())
    assert oi.compare(path, wrapper, feeds).verdict == "match"
    assert oi.compare(negated(path, "present.0.key"), wrapper, feeds).verdict == "mismatch"


def test_each_file_of_an_encoder_decoder_can_be_compared_alone(translator):
    module, source, (_, first, later) = translator
    assert [oi.compare(path, module, source, steps=2).verdict for path in (first, later)] == ["match"] * 2
    assert [oi.compare(path, module, steps=1).verdict for path in (first, later)] == ["match"] * 2
    assert oi.compare(negated(later, "present.1.decoder.key"), module, source, steps=0).verdict == "mismatch"


def merged(first, later):
    """Both decoders under one If, as optimum has them. The with-past branch returns placeholders for the encoder's."""
    models = [onnx.load(path) for path in (first, later)]
    inputs = {value.name: value for model in models for value in model.graph.input}
    outputs = list(models[0].graph.output)
    branches = []
    for model, prefix in zip(models, ("first/", "later/")):
        graph = onnx.compose.add_prefix_graph(model.graph, prefix, rename_inputs=False)
        for node in graph.node:
            node.input[:] = [
                name.removeprefix(prefix) if name.removeprefix(prefix) in inputs else name for name in node.input
            ]
        made = {value.name for value in graph.output}
        empty = helper.make_tensor("", onnx.TensorProto.FLOAT, (0, 4, 1, 8), [])
        names = [prefix + value.name for value in outputs]
        nodes = [*graph.node, *(helper.make_node("Constant", [], [n], value=empty) for n in names if n not in made)]
        results = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in names]
        branches.append(helper.make_graph(nodes, prefix, [], results, graph.initializer))
    choice = helper.make_node(
        "If", ["use_cache_branch"], [v.name for v in outputs], "if", else_branch=branches[0], then_branch=branches[1]
    )
    flag = helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, (1,))
    graph = helper.make_graph([choice], "merged", [*inputs.values(), flag], outputs)
    return oi.load(helper.make_model(graph, opset_imports=models[0].opset_import, ir_version=models[0].ir_version))


def test_a_merged_decoder_takes_its_branch_by_the_cache(translator):
    module, source, (_, first, later) = translator
    model = merged(first, later)
    assert oi.compare(model, module, source, steps=2).verdict == "match"
    assert shadowed({module: model}, greedy(module, source, 3)).to_frame()["own_error"].max() < 1e-4

    editor = oi.Editor(model)
    node = next(name for name in model.nodes(op="Softmax").index if name.startswith("later/"))
    editor.set_attributes(node, axis=1)
    result = oi.compare(editor.model, module, source, steps=2)
    assert (result.call, result.culprit, result.cause) == (1, node, "attribute")


@pytest.mark.parametrize(
    ("dims", "new", "past"),
    [({}, 16, 0), ({"past_sequence_length": 5}, 1, 5), ({"sequence_length": 3, "total_sequence_length": 7}, 3, 4)],
)
def test_made_up_tokens_cache_mask_and_positions_fit_together(decoder, fused_decoder, dims, new, past):
    for _, path in (fused_decoder, decoder):
        feeds = prepare_inputs(path, None, dims=dims).feeds
        assert feeds["attention_mask"].shape == (1, past + new)
        assert feeds["past_key_values.1.key"].shape == (1, 2, past, 16)
        assert oi.run(path, feeds)["present.1.key"].shape == (1, 2, past + new, 16)
    np.testing.assert_array_equal(feeds["position_ids"], [np.arange(past, past + new)])


@pytest.mark.parametrize("kind", ["decoder", "fused_decoder"])
def test_a_sweep_keeps_the_cache_consistent_at_every_size(kind, request):
    module, path = request.getfixturevalue(kind)
    table = oi.sweep(path, module, dims={"past_sequence_length": [0, 1, 7], "batch_size": [1, 2]}, steps=1).to_frame()

    assert set(table["verdict"]) == {"match"}
    assert {shapes["past"][2] for shapes in table["shapes"] if "past" in shapes} == {1, 7}


def test_a_sweep_reads_a_folder_of_samples_in_order(decoder, tmp_path):
    module, path = decoder
    for length in (2, 10):
        np.savez(tmp_path / f"prompt{length}.npz", **{name: t.numpy() for name, t in prompts(length).items()})
    (tmp_path / "notes.txt").write_text("no sample")
    result = oi.sweep(with_reversed_concat(path, "present.0.key")[0], module, tmp_path, steps=1)

    assert [shapes["input_ids"] for shapes in result.to_frame()["shapes"]] == [(1, 2), (1, 10)]
    assert result.worst.call == 1


def test_wrong_steps_and_inputs_are_explained(decoder):
    module, path = decoder
    with pytest.raises(oi.InspectorError, match="whole number"):
        oi.compare(path, module, prompts(3), steps=-1)
    with pytest.raises(oi.InspectorError, match="steps= is for a decoder"):
        oi.compare(path, path, steps=2)
    with pytest.raises(oi.InspectorError, match="failed on the inputs"):
        oi.compare(path, module, torch.tensor([[1000]]))


@pytest.mark.parametrize(
    ("name", "path", "part"),
    [
        ("past_key_values.3.key", "cache.layers.3.keys", (3, False, "key")),
        ("present.0.encoder.value", "past_key_values.cross_attention_cache.value_cache.0", (0, True, "value")),
        ("past_key_cross_11", "past_key_values.11.2", (11, True, "key")),
        ("past_key_values_value_cache_2", "past_key_values.value_cache.2", (2, False, "value")),
        ("present_conv.1", "cache.layers.1.conv_states.0", (1, False, "conv")),
        ("key_padding_mask_0", "state.0.1", None),
    ],
)
def test_the_parts_of_a_cache_are_known_by_any_usual_name(name, path, part):
    assert cache_part(name) == part_at(path) == part


def test_a_call_without_a_cache_does_not_pair_the_files_cache_with_its_other_results(translator):
    """Whisper detects the language with such a call, which also returns the encoder's states."""
    module, source, (_, *decoders) = translator
    with oi.shadow({module: decoders}) as shadow:
        module.generate(**source, max_new_tokens=2, use_cache=False)
    assert shadow.verdict == "match"
