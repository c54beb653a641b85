"""Faults with known answers: the cases, and seeded ones in small networks."""

import importlib
import json
import pkgutil
from itertools import islice

import numpy as np
import onnx
import onnxruntime
import onnxsim
import onnxslim
import pytest
from onnx.numpy_helper import to_array
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, InvalidGraph, RuntimeException

import inspector as oi
from benchmarks.faults.batch4 import CASES as SIBLINGS
from benchmarks.injector import anonymous, faults
from tests.compare import cases, networks
from tests.compare.support import answer, edited, node_of

CASES = [module.name for module in pkgutil.iter_modules(cases.__path__) if not module.name.startswith("_")]
NEW_EXPORTER = pytest.mark.needs(torch="2.10", reason="older exporters cannot make this file")
MARKS = dict.fromkeys(
    (
        "embeddings_drift_slightly",
        "long_prompts_see_beyond_the_window",
        "neighbour_mean_keeps_one_message",
        "recurrent_state_drifts",
    ),
    NEW_EXPORTER,
)


def reproduces(folder):
    """Whether plain onnxruntime fails on the folder's data."""
    data = {path.stem: onnx.load_tensor(path) for path in (folder / "test_data_set_0").iterdir()}
    feeds = {tensor.name: to_array(tensor) for stem, tensor in data.items() if stem.startswith("input")}
    onnx.checker.check_model(folder / "model.onnx")
    try:
        (actual,) = onnxruntime.InferenceSession(folder / "model.onnx").run(None, feeds)
    except (Fail, InvalidArgument, InvalidGraph, RuntimeException):
        return True
    expected = to_array(data["output_0"])
    return not np.allclose(actual, expected, rtol=1e-4, atol=1e-5 * min(np.abs(expected.astype(float)).max(), 1))


@pytest.mark.parametrize("name", [pytest.param(name, marks=MARKS.get(name, ())) for name in CASES])
def test_case(name, tmp_path):
    source = importlib.import_module(f"{cases.__name__}.{name}")
    case = source.build(tmp_path)
    result = oi.compare(case.path, case.module, case.args)
    assert (result.verdict, result.cause) == (case.verdict, case.cause)
    assert result.culprit in (case.culprits or {None})
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["cause"] == case.cause
    if case.verdict == "match":
        assert [finding for finding in result.findings if finding.severity != "info"] == []
        assert "mismatch" not in set(result.layers()["status"])
    else:
        assert [finding.rule for finding in result.findings] == [case.cause]
        assert (result.experiments()["outcome"] == "confirmed").any()
    if case.fix or getattr(source, "REPAIRABLE", False):
        repair = oi.repair(result)
        assert repair.fixed
        assert not case.fix or repair.edits == (oi.Edit("set_attributes", (result.culprit,), case.fix),)
        assert oi.compare(repair.model.save(tmp_path / "repaired.onnx"), case.module, case.args).verdict == "match"
    if result.culprit:
        folder = result.save_reproducer(tmp_path / "reproducer")
        assert reproduces(folder)
        assert len(oi.load(folder / "model.onnx").nodes()) <= 30
        assert b".py" not in (folder / "model.onnx").read_bytes()


# With seed 3, the encoder's scale is halved, which is the same function as a file with one Mul too many.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "opset", "seed"), [("segmenter", 18, 3), ("decoder", 18, 3), ("listener", 14, 3), ("encoder", 14, 4)]
)
def test_seeded_faults_are_found_without_names(name, opset, seed, exported):
    module, args = networks.build(name)
    healthy = oi.compare(anonymous(exported(module, args, opset=opset)), module, args)
    assert (healthy.verdict, healthy.findings) == ("match", ())
    compared = ((fault, healthy.rerun(fault.model)) for fault in faults(healthy.model, seed))
    for fault, result in islice((each for each in compared if each[1].verdict != "match"), 10):
        assert (result.culprit in fault.culprits, result.cause) == (True, fault.cause), f"{fault.text}: {result}"
        assert oi.repair(result).fixed, fault.text


@pytest.mark.parametrize("name", SIBLINGS)
def test_a_sibling_of_the_cases(name, tmp_path):
    case = SIBLINGS[name](tmp_path)
    result = oi.compare(case.path, case.module, case.args)
    assert (result.verdict, result.cause) == (case.verdict, case.cause)
    assert result.culprit in (case.culprits or {None})
    assert not case.repairable or oi.repair(result).fixed


@pytest.mark.parametrize("simplify", [lambda proto: onnxsim.simplify(proto)[0], onnxslim.slim], ids=["sim", "slim"])
def test_a_simplified_model_is_diagnosed_too(simplify, exported):
    module, args = networks.build("encoder")
    model = oi.load(simplify(exported(module, args).to_proto()))
    assert oi.compare(model, module, args).verdict == "match"
    softmax = node_of(model, "Softmax")
    assert answer(oi.compare(edited(model, "set_attributes", softmax, axis=1), module, args))[1:] == (
        softmax,
        "attribute",
    )
