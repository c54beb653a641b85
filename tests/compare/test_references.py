"""Models, recordings and many samples as the reference; and how far edits moved a model."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from onnxruntime.quantization import quantize_dynamic
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import inspector as oi
from benchmarks.injector import anonymous
from tests.compare.cases._case import convs, mlp
from tests.compare.support import Lambda, answer, edited, node_of, rewrite_index
from tests.support import parse

FIXTURE = Path(__file__).parent / "fixtures" / "version1.recording"


@pytest.fixture
def net(exported):
    module, x = nn.Sequential(convs(3, 8, 8), nn.Conv2d(8, 4, 1), nn.Softmax(1)).eval(), torch.randn(2, 3, 8, 10)
    return exported(module, (x,), input_names=["x"], output_names=["y"]), module, x


def test_another_model_with_other_names(net):
    model, _, x = net
    spoiled = anonymous(edited(model, "set_attributes", node_of(model, "LeakyRelu", 1), alpha=0.17))
    result = oi.compare(spoiled, model, x)
    assert answer(result) == ("mismatch", node_of(spoiled, "LeakyRelu", 1), "attribute")
    assert oi.repair(result).fixed


def test_float16_and_int8_match_by_their_own_measure(exported, tmp_path):
    module, x = mlp(16, 32, 32, 8).eval(), torch.randn(32, 16)
    model = exported(module, (x,))
    quantize_dynamic(model.path, tmp_path / "int8.onnx")
    for narrow in (edited(model, "to_float16"), tmp_path / "int8.onnx"):
        assert oi.compare(narrow, model, x).verdict == "match"
        assert answer(oi.compare(narrow, model, x, atol=1e-6)) == ("mismatch", None, "rounding")


def test_a_recording_diagnoses_and_repairs_without_pytorch(net, tmp_path):
    model, module, x = net
    oi.record(module, x).save(tmp_path / "net.recording")
    weight = model.nodes(op="Conv")["inputs"].iloc[1][1]
    edited(model, "replace_weight", weight, np.ones((8, 8, 3, 3), np.float32)).save(tmp_path / "net.onnx")
    code = (
        "import sys; sys.modules['torch'] = None; import inspector as oi; r = oi.compare('net.onnx', 'net.recording');"
        "print(r.culprit, r.cause, oi.repair(r).fixed)"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == [node_of(model, "Conv", 1), "weights", "True"], done.stderr
    with pytest.raises(oi.InspectorError, match="not the one that was recorded"):
        oi.compare(model, oi.load_recording(tmp_path / "net.recording"), x + 1)


def test_a_recording_can_leave_the_weights_out(net, tmp_path):
    model, module, x = net
    secret = module[1].weight.detach().numpy().tobytes()
    assert secret in oi.record(module, x).save(tmp_path / "with").read_bytes()
    assert secret not in oi.record(module, x, weights=False).save(tmp_path / "without").read_bytes()
    softmax = node_of(model, "Softmax")
    assert oi.compare(edited(model, "set_attributes", softmax, axis=2), tmp_path / "without").culprit == softmax


def test_version_1_of_the_format_opens_whole():
    """It holds x.clamp(max=inf).mul(2).t().softmax(0), for the x below."""
    recording, x = oi.load_recording(FIXTURE), np.float32([[1, 2, 4], [0, 3, 1]]) / 4
    np.testing.assert_array_equal(recording.inputs["0"], x)
    np.testing.assert_allclose(recording.outputs["0"].T, np.exp(2 * x) / np.exp(2 * x).sum(1, keepdims=True), rtol=1e-6)
    model = parse("g (float[2,3] x) => (float[3,2] y) { d = Add(x, x) t = Transpose(d) [last] y = Softmax<axis=1>(t) }")
    result = oi.compare(model, recording)
    assert answer(result) == ("mismatch", "last", "attribute")
    assert result.layers().loc["t", "reference_strides"] == (1, 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda index: index.update(version=2), "Upgrade"),
        (lambda index: index["steps"][0].update(offset=99), "outside its buffer"),
        (lambda index: index["outputs"][0].update(dtype="object"), "no type of number"),
        (lambda index: index.pop("steps"), "damaged"),
    ],
)
def test_a_recording_that_cannot_be_read_says_why(change, message, tmp_path):
    rewrite_index(FIXTURE, tmp_path / "new", change)
    with pytest.raises(oi.InspectorError, match=message):
        oi.load_recording(tmp_path / "new")


def test_a_sweep_over_sizes_finds_what_is_right_only_at_the_traced_one(exported):
    module = Lambda(lambda m, x: m.net(x).sum(1) / int(x.shape[1]), net=mlp(4, 8))
    model = exported(module, (torch.randn(2, 6, 4),), input_names=["x"], dynamic_axes={"x": {1: "time"}})
    result = oi.sweep(model, module, dims={"time": [6, 7, 12]}, seeds=1)
    assert list(result.to_frame()["verdict"]) == ["match", "mismatch", "mismatch"]
    assert answer(result.worst) == ("mismatch", node_of(model, "Div"), "traced_constant")
    assert "(2, 12, 4)" in result.summary
    assert oi.sweep(model, module).verdict == "mismatch"
    with pytest.raises(oi.InspectorError, match="no dynamic axis 'length'.*'time'"):
        oi.sweep(model, module, dims={"length": [3]})


def test_a_sweep_over_a_data_loader_finds_the_one_bad_batch():
    model = parse("g (float[N,2] x) => (float[N,2] y) { [limit] y = Min(x, top) }", top=np.float32(50))
    data = torch.rand(12, 2)
    data[7, 1] = 80
    result = oi.sweep(
        model, lambda x: x.minimum(torch.tensor(100.0)), DataLoader(TensorDataset(data, torch.arange(12)), 3)
    )
    assert list(result.to_frame()["max_error"]) == [0, 0, 30, 0]
    assert result.worst.culprit == "limit"
    assert json.loads(json.dumps(result.to_dict()))["verdict"] == "mismatch"


@pytest.mark.parametrize(
    "edit",
    [
        lambda e: e.split_conv(node_of(e.model, "Conv", 1), parts=2, by="input"),
        lambda e: (e.append("ArgMax", "y", axis=1), e.drop_softmax()),
        lambda e: (e.set_layout("x", "NHWC"), e.set_layout("y", "NHWC"), e.rename("y", "scores")),
        lambda e: e.extract(
            inputs=e.model.nodes(op="Conv")["outputs"].iloc[0], outputs=e.model.nodes(op="Conv")["outputs"].iloc[2]
        ),
        lambda e: e.make_batch_dynamic(),
    ],
)
def test_drift_follows_edits_of_the_interface(edit, net):
    model, module, x = net
    editor = oi.Editor(model)
    edit(editor)
    assert list(oi.drift(editor, module, x).to_frame()["status"]) == ["match", "match"]
    editor.set_attributes(node_of(model, "LeakyRelu"), alpha=0.9)
    moved = oi.drift(editor, module, x)
    assert (moved.original.verdict, moved.reference.verdict) == ("mismatch", "mismatch")
    assert "the original" in moved._repr_html_()
