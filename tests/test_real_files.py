"""Each kind of file that users bring opens, draws, lints, saves and runs."""

from xml.etree import ElementTree

import numpy as np
import onnx
import onnxruntime
import pytest

import inspector as oi
from inspector._runtime.inputs import prepare_inputs
from tests.mutations import check_mutant, look_at, mutant
from tests.samples import CONVERSIONS, SAMPLES, dense, save_external, weights
from tests.support import parse


@pytest.fixture(params=[*SAMPLES, *CONVERSIONS])
def path(request, tmp_path):
    path = tmp_path / "a modèle.onnx"
    if request.param in SAMPLES:
        path.write_bytes(SAMPLES[request.param]().SerializeToString())
    else:
        onnx.save(dense(), tmp_path / "float32.onnx")
        CONVERSIONS[request.param](tmp_path / "float32.onnx", path)
    return path


def test_it_opens_draws_lints_and_saves(path):
    model = oi.load(path)
    assert set(model.tensors().loc[list(model.outputs), "kind"]) == {"output"}
    assert None not in set(model.tensors()["dtype"])
    shown = "".join(ElementTree.fromstring(oi.draw(model).svg).itertext())
    assert model.nodes()["op"].iloc[0] in shown
    errors = {finding.rule for finding in oi.lint(model).findings if finding.severity == "error"}
    assert errors <= {"unsorted_nodes", "duplicate_node_name"}
    assert model.save(path.with_name("saved.onnx")).read_bytes() == path.read_bytes()


def expected_outputs(name, path, feeds):
    """From onnxruntime alone, or by hand where it refuses the file."""
    x = next(iter(feeds.values()))
    if name == "opset_6":
        return [np.maximum(x + weights(3), 0)]
    if name == "newest_opset":
        return [np.exp(np.maximum(x, 0)) / np.exp(np.maximum(x, 0)).sum(1, keepdims=True)]
    if name == "unnamed_repeated_and_unsorted":
        return [np.zeros_like(x)]
    if name == "latin_1_names":
        return [-np.maximum(x, 0)]
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options).run(None, feeds)


@pytest.mark.filterwarnings("ignore:onnxruntime .*opset")
def test_it_runs_and_traces(path, request):
    feeds = prepare_inputs(path, None).feeds
    outputs, trace = oi.run(path, feeds), oi.trace(path, feeds)
    expected = expected_outputs(request.node.callspec.params["path"], path, feeds)
    for (name, value), wanted in zip(outputs.items(), expected, strict=True):
        if getattr(wanted, "dtype", None) == np.float32:
            np.testing.assert_allclose(value, wanted, rtol=1e-5, atol=1e-6)
            np.testing.assert_allclose(trace[name], wanted, atol=2e-3 * abs(wanted).max())  # float16 is rounded
        else:
            np.testing.assert_equal(value, wanted)


BROKEN = {
    "a cycle": ("[bad] a = Add(x, y)  y = Neg(a)", lambda editor: editor.set_input("bad", 1, "x")),
    "a dangling input": ("[bad] a = Add(x, gone)  y = Neg(a)", lambda editor: editor.set_input("bad", 1, "x")),
    "an unknown operator": ("[bad] a = Plus(x, x)  y = Neg(a)", lambda editor: editor.replace("bad", "Add")),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_model_is_shown_and_can_be_mended(fault, tmp_path):
    nodes, mend = BROKEN[fault]
    onnx.save(parse(f"g (float[2] x) => (float[2] y) {{ {nodes} }}"), path := tmp_path / "m.onnx")
    look_at(path)
    assert "bad" in {finding.node for finding in oi.lint(path).findings if finding.severity == "error"}
    with pytest.raises(oi.InspectorError, match="bad"):
        oi.run(path)
    mend(editor := oi.Editor(path))
    assert not editor.model.findings
    assert oi.run(editor.save(path), [1, 2])["y"].tolist() == [-2, -4]


def test_a_model_without_its_weights_is_shown_and_can_be_mended(tmp_path):
    path = save_external(dense(), tmp_path / "m.onnx")
    path.with_name("m.onnx.data").unlink()
    look_at(path)
    assert "missing_weights" in {finding.rule for finding in oi.lint(path).findings}
    with pytest.raises(oi.InspectorError, match=r"m\.onnx\.data"):
        oi.run(path)
    editor = oi.Editor(path)
    editor.set_attributes("act", alpha=0.25)
    for tensor in dense().graph.initializer:
        editor.replace_weight(tensor.name, onnx.numpy_helper.to_array(tensor))
    assert not editor.model.findings
    hidden = weights(1, 32) @ weights(32, 48) + weights(48, seed=1)
    expected = np.maximum(hidden, 0.25 * hidden) @ weights(48, 40, seed=2)
    np.testing.assert_allclose(oi.run(editor.save(path), weights(1, 32))["y"], expected, atol=1e-4)


@pytest.mark.parametrize("save", [onnx.save, save_external])
def test_a_run_after_another_export_asks_for_a_reload(save, tmp_path):
    save(dense(), path := tmp_path / "m.onnx")
    model = oi.load(path)
    oi.run(model)
    path.with_name("m.onnx.data").unlink(missing_ok=True)
    save(dense(seed=7), path)
    for use in (oi.run, oi.trace):
        with pytest.raises(oi.InspectorError, match="the file changed: reload"):
            use(model)


def test_a_run_after_our_own_save_uses_the_old_weights(tmp_path):
    editor = oi.Editor(save_external(dense(), tmp_path / "m.onnx"))
    before = oi.run(editor.original)["y"]
    editor.replace_weight("w2", 2 * weights(48, 40, seed=2))
    editor.save(tmp_path / "m.onnx")
    np.testing.assert_array_equal(oi.run(editor.original)["y"], before)
    np.testing.assert_array_equal(oi.run(tmp_path / "m.onnx")["y"], 2 * before)


def test_damaged_files_that_open_can_be_looked_at(tmp_path):
    seen = 0
    for seed in range(10_000, 10_200):
        if check_mutant(mutant(seed), tmp_path) == "agrees":
            look_at(tmp_path / "mutant.onnx")
            seen += 1
    assert seen > 40
