import json
import threading

import numpy as np
import onnx
import pytest
from matplotlib.figure import Figure
from onnxruntime import quantization

import inspector as oi
from inspector._accuracy.recover import ranked
from inspector._accuracy.search.smoothing import smoothing_edits
from inspector._core.errors import Cancelled
from inspector._core.progress import watching
from inspector._views.overlay import as_overlay
from tests.accuracy import networks
from tests.accuracy.networks import SAMPLES, Reader, batches, mlp, normal, quantized, run
from tests.support import parse

FRESH = batches(20, 16, 16)[-1]  # no search has seen it


def top1(model, original):
    x = {"x": normal(2000, 16, seed=99)}
    return (run(model, x)[0].argmax(1) == run(original, x)[0].argmax(1)).mean()


def ops(model):
    return list(model.nodes().op)


@pytest.fixture(scope="module")
def recovered(tmp_path_factory):
    original = networks.uneven_weights()
    model = quantized(original, tmp_path_factory.mktemp("int8"), SAMPLES)
    return model, original, oi.recover(model, original, iter(SAMPLES), max_drop=0.07, without=["float", "dynamic"])


def test_it_wins_the_accuracy_back_without_what_is_ruled_out(recovered):
    model, original, better = recovered
    assert better.met and better.evaluation.drop <= 0.07 < better.before.drop
    assert top1(model, original) < 0.8 and top1(better.model, original) > 0.92
    assert tuple(better.to_frame().iloc[0][["why", "remedy"]]) == ("weight channels", "scale per channel")
    nodes = better.model.nodes()
    dequantized = {name for outputs in nodes[nodes.op == "DequantizeLinear"].outputs for name in outputs}
    assert all(dequantized.issuperset(inputs) for inputs in nodes[nodes.op == "Gemm"].inputs)
    assert "DynamicQuantizeLinear" not in ops(better.model)


def test_the_edits_replay_and_undo(recovered, tmp_path):
    model, _, better = recovered
    editor, again = oi.Editor(model), oi.Editor(model)
    editor.apply(better.edits)
    again.apply(oi.load_recipe(editor.save_recipe(tmp_path / "recipe.json")))
    assert np.array_equal(run(again.model, FRESH), run(better.model, FRESH))
    assert editor.undo() and np.array_equal(run(editor.model, FRESH), run(model, FRESH))
    onnx.checker.check_model(better.model.to_proto(), full_check=True)


def test_the_settings_give_the_same_model_in_ones_own_script(recovered, tmp_path):
    _, original, better = recovered
    quantize = getattr(quantization, better.quantizer)
    quantize(oi.load(original).save(tmp_path / "a.onnx"), tmp_path / "b.onnx", Reader(SAMPLES[:2]), **better.settings)
    assert np.array_equal(run(tmp_path / "b.onnx", FRESH), run(better.model, FRESH))


def test_tables_plots_and_overlay(recovered, tmp_path):
    model, original, better = recovered
    facts = json.loads(json.dumps(better.to_dict(), allow_nan=False))
    assert facts["layers"][0]["layer"] == "down" and "weight channels" in better._repr_html_()
    models = better.models()
    assert models.bytes["given"] == pytest.approx(model.save(tmp_path / "given.onnx").stat().st_size, rel=0.05)
    assert models[models.chosen].score.item() == better.evaluation.score
    assert better.plot(Figure().subplots()).get_yticklabels()[0].get_text() == "down"
    assert len(better.plot_models(Figure().subplots()).collections) >= 3
    assert better.plot_range(ax=Figure().subplots()).get_xlabel() in oi.load(original).tensors().index
    overlay = as_overlay(better)
    assert overlay.values["down"] == max(overlay.values.values())
    with pytest.raises(oi.InspectorError, match="no layer or tensor 'nothing'"):
        better.plot_range("nothing")


def test_large_channels_are_moved_into_the_weights(tmp_path):
    original = networks.uneven_activations()
    model = quantized(original, tmp_path, per_channel=True, reduce_range=True)
    better = oi.recover(model, original, SAMPLES, max_drop=0.07, without="float")
    assert better.met and top1(better.model, original) > 0.92 > 0.7 > top1(model, original)
    assert better.to_frame().remedy["down"] == "scale moved into the weights"
    editor = oi.Editor(model)
    editor.apply(better.edits)
    assert np.array_equal(run(editor.model, FRESH), run(better.model, FRESH))


@pytest.mark.parametrize(
    ("body", "shapes", "adds_a_node"),
    [
        ("a = Conv(x, u, b) t = Relu(a) y = Conv<group=2>(t, w)", [(2, 4, 3, 3), (4, 4, 1, 1), (6, 2, 2, 2)], False),
        ("a = Gemm<transB=1>(x, u, b) t = Relu(a) y = Gemm<transB=1>(t, w)", [(5, 3), (4, 3), (2, 4)], False),
        ("a = MatMul(x, u) t = Add(b, a) y = MatMul(t, w)", [(2, 5, 3), (3, 4), (4, 2)], False),
        ("t = LayerNormalization(x, u, b) y = MatMul(t, w)", [(2, 5, 4), (4,), (4, 2)], False),
        ("t = LayerNormalization(x, u, b) m = MatMul(t, w) y = Add(m, t)", [(2, 5, 4), (4,), (4, 4)], True),
        ("a = Gemm(x, u, b) t = Tanh(a) y = MatMul(t, w)", [(5, 3), (3, 4), (4, 2)], True),
    ],
)
def test_smoothing_keeps_the_float_result(body, shapes, adds_a_node):
    x, u, w = (normal(*shape) for shape in shapes)
    head = f"g (float{list(x.shape)} x) => (float[{', '.join('?' * x.ndim)}] y)"
    model = oi.load(parse(f"{head} {{ {body} }}", u=u, w=w, b=np.float32([1, 90, 0, 2])))
    edits, smoothed = smoothing_edits(model, ["t"], [{"x": x}], oi.Runtime(), may_add_nodes=True)
    editor = oi.Editor(model)
    editor.apply(edits)
    assert smoothed == ["t"] and ("Mul" in ops(editor.model)) == adds_a_node
    np.testing.assert_allclose(run(editor.model, {"x": x}), run(model, {"x": x}), rtol=1e-4, atol=1e-4)


def test_a_mask_is_left_out_of_the_range_where_nothing_may_be_float(tmp_path):
    original, samples = networks.attention()
    model = quantized(original, tmp_path, samples, activation_type=quantization.QuantType.QUInt8)
    better = oi.recover(model, original, samples, max_drop=0.02, without=("float", "dynamic"))
    assert better.met and better.before.drop > 0.1
    other_padding = {**samples[0], "x": samples[0]["x"].copy()}
    other_padding["x"][1, 5:] *= -1
    assert np.array_equal(run(better.model, samples[0])[0][1, :5], run(better.model, other_padding)[0][1, :5])


def test_float16_stays_float16_but_for_the_nodes_that_overflow():
    original, half = networks.normalising(), networks.normalising(np.float16)
    better = oi.recover(half, original, SAMPLES)
    assert better.met and better.before.drop > 0.5 and better.quantizer is None
    assert {"square", "mean", "root"} <= set(better.nodes_to_exclude) <= {"square", "mean", "root", "divide"}
    assert better.model.tensors().dtype["w1"] == better.model.tensors().dtype["w2"] == "float16"


def test_a_float32_guard_that_the_conversion_made_idle():
    """As in T5's normalisation. onnxruntime fails to load the result if the Cast stays."""

    def model(dtype, code):
        text = """g (float[n, 16] x) => (float[n, 16] hidden) {
            narrow = Cast<to=%d>(x) a = MatMul(narrow, w) guarded = Cast<to=%d>(a) s = Pow(guarded, two)
            m = ReduceMean(s, last) r = Sqrt(m) i = Div(one, r) d = Mul(guarded, i) h = MatMul(d, v)
            hidden = Cast<to=1>(h)
        }""" % (code, code)  # noqa: UP031
        weights = {"w": normal(16, 16) * 100, "v": normal(16, 16, seed=1), "one": 1, "two": 2}
        return parse(text, last=[-1], **{name: np.array(value, dtype) for name, value in weights.items()})

    better = oi.recover(model(np.float16, 10), model(np.float32, 1), SAMPLES)
    assert better.met and better.before.drop > 0.1 and "not_tried" not in [each.rule for each in better.findings]


def test_a_goal_that_cannot_be_met(tmp_path):
    original = networks.uneven_weights()
    model = quantized(original, tmp_path, reduce_range=True)
    better = oi.recover(
        model, original, SAMPLES, "values", max_drop=0, without=("float", "dynamic", "ranges", "16_bits")
    )
    assert not better.met and 0 < better.evaluation.drop < better.before.drop
    assert better.findings[0].rule == "goal_not_met"


@pytest.mark.parametrize(("max_drop", "met"), [(0.12, False), (0.14, True)])
def test_the_samples_that_were_held_back_must_confirm_the_drop(max_drop, met):
    """The search uses the odd samples. The others lose 0.15 on average, with a standard error of 0.019."""
    original, changed = mlp(), mlp(w3=normal(24, 6, seed=1))
    samples = [(x, (run(original, x)[0], loss)) for x, loss in zip(SAMPLES, [0.1, 0, 0.2, 0] * 4)]

    def metric(outputs, label):
        return 0.0 if np.allclose(outputs[0], label[0], atol=1e-4) else -label[1]

    result = ranked(changed, original, samples, metric, max_drop=max_drop)
    assert result.evaluation.drop == pytest.approx(0.075) and result.met == met


def test_it_can_be_cancelled(recovered):
    model, original, _ = recovered
    cancel = threading.Event()
    with watching(lambda label, *_: "damage" in label and cancel.set(), cancel), pytest.raises(Cancelled):
        oi.recover(model, original, SAMPLES)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"max_drop": -1}, "max_drop=-1 is not valid"),
        ({"without": ["floats"]}, "Did you mean 'float'"),
        ({"original": lambda x: x}, "needs the original as an ONNX model"),
        ({"original": networks.detector()}, "The model's outputs are 'logits', and the original's 'detections'"),
        ({"original": networks.normalising(np.float16)}, "less precision first"),
    ],
)
def test_bad_arguments(changed, message):
    with pytest.raises(oi.InspectorError, match=message):
        oi.recover(**{"model": mlp(), "original": mlp(), "samples": SAMPLES, **changed})


def test_a_runtime_that_refuses_the_float_model_still_times_the_others(recovered):
    def load(path):
        import onnx
        import onnxruntime

        if not any(node.op_type == "DequantizeLinear" for node in onnx.load(path).graph.node):
            raise ValueError("integers only")
        session = onnxruntime.InferenceSession(path)
        return lambda feeds: session.run(None, feeds)

    model, original, _ = recovered
    runtime = oi.Runtime(backend=load)
    better = oi.recover(model, original, SAMPLES, max_drop=0.2, without=["float", "dynamic"], runtime=runtime)
    assert better.met and "not measured in float" in better.summary and "not measured" in better._repr_html_()
    assert np.isfinite(better.models().seconds).tolist() == [False] + [True] * (len(better.models()) - 1)
    assert json.dumps(better.to_dict(), allow_nan=False) and better.plot_models(Figure().subplots()).collections
