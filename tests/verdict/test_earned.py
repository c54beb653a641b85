"""A match needs a file that runs as it is, values that were judged, and evidence for each excuse."""

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from torch import nn
from torch.nn import functional

import inspector as oi
from inspector._accuracy.damage.saturation import can_saturate
from inspector._numerics.distance import percent
from inspector._numerics.loss import spread_error
from inspector._numerics.padding import Marker, find_padding
from inspector._verdict.ledger import worst_verdict
from tests.compare.cases._case import export, mlp
from tests.compare.support import Lambda, answer, node_of
from tests.compare.test_false_matches import in_int8
from tests.support import parse

IDENTITY = parse("g (float[N,4] x) => (float[N,4] y) { [copy] y = Identity(x) }")


def two_layers(activation, after=lambda y: y):
    torch.manual_seed(0)
    return Lambda(lambda m, x: after(m.b(activation(m.a(x)))), a=nn.Linear(16, 32), b=nn.Linear(32, 8))


def file_of(module, args, folder, names=("x",)):
    return export(module, args, folder, dynamo=False, input_names=list(names))


def in_dynamic_int8(path):
    quantization.quantize_dynamic(path, path, reduce_range=True)  # 7-bit weights overflow on no CPU
    return path


@pytest.mark.parametrize(
    ("wrong", "ops"), [(functional.silu, {"Sigmoid", "Mul"}), (functional.hardswish, {"HardSwish"})]
)
def test_another_activation_in_static_int8_is_named(wrong, ops, tmp_path):
    right, x = two_layers(functional.gelu), torch.randn(64, 16)
    healthy = oi.compare(in_int8(file_of(right, (x,), tmp_path), x), right, x)
    assert healthy.verdict == "match" and "Rounding to 8 bits or fewer explains that" in healthy.summary
    result = oi.compare(model := in_int8(file_of(two_layers(wrong), (x,), tmp_path), x), right, x)
    assert (result.verdict, result.cause) == ("mismatch", "operator")
    assert model.nodes().loc[result.culprit, "op"] in ops


def test_a_fault_below_the_noise_of_int8_is_no_match(tmp_path):
    x, right = torch.randn(64, 16), two_layers(lambda y: y.tanh() * 0.7)
    model = oi.load(in_dynamic_int8(file_of(two_layers(lambda y: y.tanh() * 0.702), (x,), tmp_path)))
    result = oi.compare(model, right, x)
    assert (result.verdict, result.cause) == ("mismatch", "weights") and "rounding is not the reason" in result.summary


def test_a_relu_that_only_a_quantisers_range_shows_is_no_match(tmp_path):
    x, right = torch.randn(64, 16), two_layers(lambda y: y + 0.6)
    model = in_int8(file_of(two_layers(lambda y: (y + 0.6).relu()), (x,), tmp_path), x)
    assert model.nodes(op="Relu").empty
    assert oi.compare(model, two_layers(lambda y: (y + 0.6).relu()), x).verdict == "match"
    assert oi.compare(model, right, x).verdict == "mismatch"


def test_weights_that_overflow_on_this_cpu_are_named_and_stored_unsigned(tmp_path):
    x, module = torch.randn(64, 16, generator=torch.Generator().manual_seed(1)), two_layers(lambda y: (y + 0.6).relu())
    model = in_int8(file_of(module, (x,), tmp_path), x, reduce_range=False)
    if not can_saturate(model._document, oi.Runtime()):
        pytest.skip("this CPU has VNNI")
    result = oi.compare(model, module, x)
    assert (result.cause, "without VNNI" in result.summary) == ("runtime", True)
    repair = oi.repair(result)
    assert repair.fixed
    as_written = oi.Runtime(optimize=False)
    before, after = (oi.run(each, x, runtime=as_written)[model.outputs[0]] for each in (model, repair.model))
    np.testing.assert_array_equal(before, after)


def test_weights_that_were_smoothed_are_allowed_their_rounding_and_no_more(tmp_path):
    x, right, factors = torch.randn(64, 16), two_layers(torch.relu), torch.rand(32) + 0.5
    for gain, verdict in ((1.0, "match"), (1.08, "mismatch")):
        smoothed = two_layers(torch.relu)
        smoothed.a.weight.data *= factors[:, None]
        smoothed.a.bias.data *= factors
        smoothed.b.weight.data *= gain / factors
        assert oi.compare(in_dynamic_int8(file_of(smoothed, (x,), tmp_path)), right, x).verdict == verdict


def test_a_quantised_lstm(tmp_path):
    def network(gain):
        torch.manual_seed(0)
        return Lambda(lambda m, x: m.net(x * gain)[0], net=nn.LSTM(8, 16, bidirectional=True))

    path = in_dynamic_int8(file_of(network(1.5), (x := torch.randn(6, 2, 8),), tmp_path))
    assert "causes as much." in oi.compare(path, network(1.5), x).summary
    assert oi.compare(path, network(1.7), x).verdict == "mismatch"


def test_large_negative_outputs_are_no_mask(tmp_path):
    x, right = torch.randn(4, 16), two_layers(torch.relu, lambda y: y * 100 - 20_000)
    assert oi.compare(in_dynamic_int8(file_of(right, (x,), tmp_path)), right, x).verdict == "match"
    tripled = two_layers(torch.relu, lambda y: (y * 100 - 20_000) * 3)
    assert oi.compare(in_dynamic_int8(file_of(tripled, (x,), tmp_path)), right, x).verdict == "mismatch"


def test_each_channels_offset_hides_nothing_in_float32():
    x = (np.random.default_rng(0).normal(0, 0.05, (32, 4)) + np.array([1000, -1000, 500, 2000])).astype(np.float32)
    assert oi.compare(IDENTITY, x, x).verdict == "match"
    assert oi.compare(IDENTITY, x[::-1].copy(), x).verdict == "mismatch"


def test_a_dead_channel_leaves_the_others_their_allowance():
    x = np.random.default_rng(0).normal(size=(64, 4)).astype(np.float32) * np.float32([1, 1, 1, 1e-30])
    x[0, 0] = 1e-4
    assert oi.compare(IDENTITY, x + np.float32([1e-6, 0, 0, 0]), x).verdict == "match"
    assert oi.compare(IDENTITY, x * np.float32([1, 1, 1, 1.01]), x).verdict == "mismatch"


def test_squares_that_overflow_only_where_float16_is_stored(tmp_path):
    module = Lambda(lambda m, x: m.net(x * (x.pow(2).mean(-1, keepdim=True) + 1e-3).rsqrt()), net=nn.Linear(16, 8))
    proto = convert_float_to_float16(
        onnx.load(file_of(module, (x := torch.randn(4, 16),), tmp_path)), keep_io_types=True
    )
    assert oi.compare(proto, module, x).verdict == "match"
    result = oi.compare(proto, module, x * 400)
    assert answer(result) == ("mismatch", node_of(oi.load(proto), "Pow"), "precision")
    assert "as on a GPU" in result.summary
    assert oi.sweep(proto, module, [x, x * 400]).verdict == "mismatch"
    assert oi.repair(result).fixed


def test_a_file_that_only_onnx_reference_runs_is_an_error(tmp_path):
    module, x = nn.Conv2d(2, 2, 3).double().eval(), torch.randn(1, 2, 5, 5).double()
    path = file_of(module, (x,), tmp_path)
    for runtime in (None, oi.Runtime(optimize=False)):
        result = oi.compare(path, module, x, runtime=runtime)
        assert (result.verdict, result.culprit) == ("error", node_of(oi.load(path), "Conv"))


def test_an_output_of_the_wrong_shape_is_not_left_unpaired():
    model = parse("g (float[2,4] x) => (float[2,4] a, float[4,2] b) { a = Neg(x) t = Exp(x) b = Transpose(t) }")
    result = oi.compare(model, lambda x: (-x, x.exp(), x.sum()), torch.randn(2, 4))
    assert result.verdict == "mismatch" and result.outputs().loc["b", "reference_shape"] == (2, 4)


def test_an_input_that_the_file_lost_is_named():
    def forward(x, mask):
        return x * 1 if mask.all() else x * mask

    result = oi.compare(IDENTITY, forward, (torch.randn(2, 4), torch.ones(2, 4)))
    (finding,) = (each for each in result.findings if each.rule == "lost_input")
    assert finding.severity == "warning" and "'mask'" in finding.message


def test_the_value_that_is_named_is_one_that_fails():
    x = np.array([[1e4, 1e4, 1e4, 1], [1e4, 1e4, 1e4, 1]], np.float32)
    result = oi.compare(IDENTITY, x + np.float32([[0.5, 0, 0, 0], [0, 0, 0, 0.125]]), x, rtol=1e-3)
    assert "by up to 0.125 at (1, 3)" in result.summary
    assert result.outputs().loc["y", "max_error"] == 0.5


def test_nan_that_marks_missing_data_is_excused_and_other_nan_is_not():
    root = parse("g (float[2,2] x) => (float[2,2] y) { [root] y = Sqrt(x) }")
    result = oi.compare(root, torch.sqrt, torch.tensor([[1, np.nan], [4, 9]]))
    assert (result.verdict, [finding.rule for finding in result.findings]) == ("match", ["missing_data"])
    assert result.outputs().loc["y", ["judged", "excused"]].tolist() == [3, 1]
    assert oi.compare(root, torch.sqrt, torch.tensor([[1, np.nan], [-4, 9]])).verdict == "nonfinite"
    spread = parse("g (float[2,2] x) => (float[2,2] y) { s = ReduceSum(x) y = Mul(x, s) }")
    assert oi.compare(spread, lambda x: x * x.sum(), torch.tensor([[1, np.nan], [4, 9]])).verdict == "nonfinite"


def pooling(at_padding):
    """Each position gets the mean of the real ones added."""

    def forward(m, x, keep):
        keep = keep[..., None]
        y = m.net(x + (x * keep).sum(1, keepdim=True) / keep.sum(1, keepdim=True))
        return y * keep + at_padding(y) * (1 - keep)

    torch.manual_seed(0)
    return Lambda(forward, net=mlp(4, 6))


def test_padding_is_excused_only_where_it_is_shown_to_be_that(tmp_path):
    args = torch.randn(2, 5, 4), torch.tensor([[1.0] * 5, [1, 1, 1, 0, 0]])
    path = file_of(pooling(lambda y: -y), args, tmp_path, ("x", "anything"))
    result = oi.compare(path, pooling(lambda y: y), args)
    assert (result.verdict, result.to_dict()["excused"]) == ("match", {"padding": 12})
    assert oi.sweep(path, pooling(lambda y: y), [args]).to_frame()["max_error"].max() < 1e-5  # of what was judged
    assert oi.compare(path, pooling(lambda y: y), args, atol=1e-3).verdict == "mismatch"
    assert oi.compare(path, pooling(torch.zeros_like), args).verdict == "mismatch"  # the module means those zeros


def test_a_second_segment_of_a_causal_model_is_no_padding(tmp_path):
    def causal(gain):
        return Lambda(lambda m, x, segment: (x + gain * segment[..., None]).cumsum(1))

    args = torch.randn(2, 5, 4), torch.tensor([[0.0] * 5, [0, 0, 0, 1, 1]])
    assert oi.compare(file_of(causal(2), args, tmp_path, ("x", "segment")), causal(3), args).verdict == "mismatch"


def test_a_length_marks_padding_too():
    def run(feeds):
        real = (np.arange(4) < feeds["n"][:, None])[..., None]
        return {"y": feeds["x"] + (feeds["x"] * real).sum(1, keepdims=True), "all": feeds["x"].cumsum(0)[:, ::-1]}

    feeds = {"x": np.random.default_rng(0).normal(size=(2, 4, 3)), "n": np.array([4, 2])}
    assert find_padding(feeds, run(feeds), run, mask_acts=True) == {"y": Marker("n", "length")}


def test_a_match_with_dynamic_axes_says_that_one_input_was_tried():
    x, fixed = torch.randn(2, 4), parse("g (float[2,4] x) => (float[2,4] y) { y = Identity(x) }")
    assert "oi.verify" in oi.compare(IDENTITY, lambda x: x, x).summary.splitlines()[-1]
    assert "oi.verify" not in oi.compare(fixed, lambda x: x, x).summary


def test_values_and_layers_are_those_of_the_runtime_that_was_judged():
    def load(path):
        import onnx
        import onnxruntime

        proto = onnx.load(path)
        for node in proto.graph.node:
            node.op_type = node.op_type.replace("Tanh", "Softsign")
        session = onnxruntime.InferenceSession(proto.SerializeToString())
        return lambda feeds: dict(zip([each.name for each in session.get_outputs()], session.run(None, feeds)))

    model = parse("g (float[2,4] x) => (float[2,4] y) { [a] s = Sin(x) [b] t = Tanh(s) [c] y = Exp(t) }")
    result = oi.compare(model, lambda x: x.sin().tanh().exp(), x := torch.randn(2, 4), runtime=oi.Runtime(backend=load))
    assert answer(result) == ("mismatch", "b", "runtime")
    layers = result.layers()
    assert list(layers["status"]) == ["match", "mismatch", "mismatch"] and "as written" not in set(layers["run"])
    np.testing.assert_allclose(result.values("t")[0], functional.softsign(x.sin()), rtol=1e-5)
    np.testing.assert_allclose(result.values("y")[0], functional.softsign(x.sin()).exp(), rtol=1e-5)


def test_what_was_seen_to_be_wrong_outranks_what_could_not_run():
    assert worst_verdict(["match", "error", "mismatch"]) == "mismatch"
    assert worst_verdict(["match", "error"]) == worst_verdict([]) == "error"


@given(st.floats(0, 1), st.integers(0, 2))
def test_only_all_is_100_percent_and_only_none_is_0(share, decimals):
    text = percent(share, decimals)
    assert (text.rstrip("%").rstrip("0").rstrip(".") in ("100", "1") and text.startswith("100")) == (share == 1)
    assert (set(text) <= set("0.%")) == (share == 0)


@given(st.integers(0, 99), st.floats(-1e6, 1e6), st.floats(1e-3, 1e3))
def test_the_error_over_the_spread_is_the_same_at_any_offset_and_scale(seed, offset, scale):
    expected, error = np.random.default_rng(seed).uniform(-1, 1, (2, 6, 5))
    moved = spread_error((expected + error) * scale + offset, expected * scale + offset)
    assert moved == pytest.approx(np.linalg.norm(error) / np.linalg.norm(expected - expected.mean()), rel=1e-4)


@pytest.mark.parametrize("detect", [lambda x: x[x > 9], lambda x: (x - 9).relu()])
def test_a_match_on_blank_outputs_says_that_it_shows_little(detect, tmp_path):
    module, x = Lambda(lambda m, x: detect(x) * 2), torch.ones(2, 4)
    path = file_of(module, (x,), tmp_path)
    assert [finding.rule for finding in oi.compare(path, module, x).findings] == ["blank_outputs"]
    assert not oi.compare(path, module, x * 10).findings


@pytest.mark.parametrize(
    ("times", "verdict", "words"),
    [
        (1, "match", "A smaller fault could hide"),
        (2.1, "mismatch", "nothing shows that rounding is the reason"),
        (3.5, "mismatch", "rounding is not the reason"),
    ],
)
def test_outputs_alone_excuse_only_an_error_of_the_size_that_rounding_causes(times, verdict, words):
    rng, step = np.random.default_rng(0), 0.1
    weight, x = (rng.standard_normal(shape, np.float32) for shape in ((64, 64), (64, 64)))
    codes = np.round(weight / step).astype(np.int8)
    model = parse(
        "g (float[64,64] x) => (float[64,64] y) { w = DequantizeLinear(codes, step) y = MatMul(x, w) }",
        codes=codes,
        step=np.float32(step),
    )
    ours = x @ (codes * np.float32(step))
    result = oi.compare(model, ours + times * (x @ weight - ours), x)
    assert result.verdict == verdict and words in result.summary
