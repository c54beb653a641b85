"""`oi.compare` and `oi.repair` on a runtime that gets a right graph wrong."""

import os
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import onnx
import pytest

import inspector as oi
from tests.runtime.loaders import OPENCV, OPENVINO, load, rounding_to, with_defect
from tests.support import parse

X = np.random.default_rng(0).standard_normal((4, 16)).astype("f")
W = np.random.default_rng(1).standard_normal((16, 16)).astype("f") / 4
NET = parse(
    """g (float[n, 16] x) => (float[n, 16] y) {
        [first] a = MatMul(x, w)  [soft] b = Softplus(a)  [neg] c = Neg(b)  [last] y = MatMul(c, w)
    }""",
    w=W,
)
FLOAT32 = {"INFERENCE_PRECISION_HINT": "f32"}


def replacing(**ops):
    def change(graph):
        for node in graph.node:
            node.op_type = ops.get(node.op_type, node.op_type)

    return with_defect(change)


def compared(model, backend, x=X, **tolerance):
    runtime = backend if isinstance(backend, oi.Runtime) else oi.Runtime(backend=backend)
    return oi.compare(model, model, x, runtime=runtime, **tolerance)


def test_a_wrong_node_is_named_and_worked_around():
    runtime = oi.Runtime(backend=replacing(Softplus="Relu"))
    result = compared(NET, runtime)
    assert (result.verdict, result.cause, result.culprit) == ("mismatch", "runtime", "soft")
    assert {"confirmed", "ruled out"} == set(result.experiments().outcome)
    repair = oi.repair(result)
    assert repair.fixed
    right = -np.logaddexp(0, X @ W) @ W
    np.testing.assert_allclose(oi.run(repair.model, X, runtime=runtime)["y"], right, atol=1e-5)


def test_a_fault_in_the_graph_is_not_blamed_on_the_runtime():
    (editor := oi.Editor(NET)).replace("neg", "Abs")
    result = oi.compare(editor.model, NET, X, runtime=oi.Runtime(backend=replacing(Softplus="Relu")))
    assert (result.cause, result.culprit) == ("operator", "neg")


def test_every_refused_node_has_a_finding_and_those_with_a_form_are_mended():
    model = parse("""g (float[4, 16] x) => (float[4, 16] y) {
        [a] a = Softplus(x)  [b] b = Atan(a)  c = Neg(b)  [d] y = Softplus(c)
    }""")
    result = compared(model, replacing(Softplus="Lacking", Atan="Lacking"))
    assert (result.verdict, result.cause) == ("error", "runtime")
    assert [(finding.rule, finding.node) for finding in result.findings] == [("runtime", name) for name in "abd"]
    repair = oi.repair(result)
    assert not repair.fixed and [finding.node for finding in repair.comparison.findings] == ["b"]


def fuses_wrongly(graph):
    inner = {node.output[0] for node in graph.node if node.op_type == "Softplus"} - {each.name for each in graph.output}
    for node in graph.node:
        if node.op_type == "Neg" and node.input[0] in inner:
            node.op_type = "Identity"


def test_a_wrong_fusion_is_named_as_a_group_and_broken_up():
    result = compared(NET, with_defect(fuses_wrongly))
    assert (result.cause, result.suspects) == ("runtime", ("neg", "soft"))
    assert oi.repair(result).fixed


def test_a_fusion_of_onnxruntime_is_worked_around_too():
    model = parse(
        """g (float[4, 16] x) => (float[4, 16] y) {
            d = Div(x, root)  e = Erf(d)  s = Add(e, one)  m = Mul(x, s)  y = Mul(m, half)
        }""",
        **dict(zip(("root", "one", "half"), np.float32([2**0.5, 1, 0.5]))),
    )
    runtime = oi.Runtime(config={"optimization.enable_gelu_approximation": 1})
    result = compared(model, runtime, atol=1e-5)
    assert result.cause == "runtime" and "disabled_optimizers" in result.summary
    mended = oi.run(oi.repair(result).model, X, runtime=replace(runtime, optimize=True))["y"]
    np.testing.assert_allclose(mended, oi.run(model, X)["y"], atol=1e-6)


def test_a_nan_that_the_reference_has_too_does_not_hide_the_fault():
    x = np.concatenate([X, np.full((1, 16), np.nan, "f")])
    assert compared(NET, replacing(Softplus="Relu"), x).culprit == "soft"
    healthy = compared(NET, load, x)
    assert healthy.verdict == "match" and "missing_data" in [finding.rule for finding in healthy.findings]


def test_a_crash_is_located():
    def crashes(path):
        return os.abort() if any(node.op_type == "Neg" for node in onnx.load(path).graph.node) else load(path)

    result = compared(NET, crashes)
    assert (result.verdict, result.culprit) == ("error", "neg") and "crashes in Neg 'neg'" in result.summary


def test_an_error_that_only_a_strict_tolerance_shows_is_not_blamed_on_the_last_node():
    def scales(graph):
        for at, node in enumerate(graph.node):
            if node.op_type == "Softplus":
                graph.initializer.append(onnx.numpy_helper.from_array(np.float32(1 + 8e-5), "factor"))
                graph.node.insert(at + 1, onnx.helper.make_node("Mul", ["exact", "factor"], node.output))
                node.output[0] = "exact"

    assert compared(NET, with_defect(scales)).verdict == "match"
    result = compared(NET, with_defect(scales), atol=1e-5)
    assert (result.cause, result.culprit) == ("runtime", "soft")


def test_without_an_exact_form_the_nearest_one_and_its_cost_are_given():
    model = parse(
        """g (float[1, 1, 8, 8] x, float[1, 5, 5, 2] grid) => (float[1, 1, 5, 5] y) {
            [sample] y = GridSample <padding_mode = "reflection"> (x, grid)
        }""",
        opset=20,
    )

    def lacks_reflection(graph):
        for node in graph.node:
            if any(attribute.s == b"reflection" for attribute in node.attribute):
                node.op_type = "Lacking"

    feeds = {"x": X.reshape(1, 1, 8, 8), "grid": W.ravel()[:50].reshape(1, 5, 5, 2) * 2}
    result = compared(model, with_defect(lacks_reflection), feeds)
    (editor := oi.Editor(model)).set_attributes("sample", padding_mode="border")
    near, right = (oi.run(each, feeds)["y"] for each in (editor.model, model))
    cost = np.linalg.norm(near - right) / np.linalg.norm(right)
    assert f"padding_mode='border', which changes the model's outputs by {cost:.2%}" in result.summary
    assert oi.repair(result).edits == ()


@pytest.mark.parametrize("name", ["bfloat16", "TF32"])
def test_the_tolerance_follows_the_runtime_and_the_summary_says_so(name):
    result = compared(NET, rounding_to(name))
    assert result.verdict == "match" and f"computes in {name}" in result.summary
    assert result.outputs().relative_error.max() > 1e-4 and "can hide a fault" in result.summary
    strict = result.with_tolerance(atol=1e-6)
    assert (strict.cause, strict.culprit) == ("runtime", None) and f"computes in {name}" in strict.summary


def test_a_tie_that_a_quantiser_rounds_the_other_way_is_no_fault():
    model = parse(
        """g (float[4, 16] x) => (float[4, 16] y) {
            q = QuantizeLinear(x, step)  d = DequantizeLinear(q, step)  [soft] s = Softplus(d)  y = MatMul(s, w)
        }""",
        step=np.float32(1 / 64),
        w=W,
    )

    def rounds_up(path):
        run = load(path)
        return lambda feeds: run({name: value * np.float32(1 + 1e-6 * (name == "x")) for name, value in feeds.items()})

    ties = (np.floor(np.abs(X) * 64) + np.float32(0.5)) / 64
    result = compared(model, rounds_up, ties)
    assert result.verdict == "match" and result.outputs().relative_error.max() > 1e-3
    assert compared(model, replacing(Softplus="Neg"), ties).culprit == "soft"


ROUNDS = parse(
    "g (float[4, 16] x) => (float[4, 16] y) { a = MatMul(x, w)  [mod] b = Mod <fmod = 1> (a, c)  y = MatMul(b, v) }",
    w=W * 300,
    c=np.float32(1),
    v=W,
)


def test_low_precision_is_not_called_a_wrong_fusion():
    result = compared(ROUNDS, rounding_to("bfloat16"))
    assert (result.cause, result.culprit) == ("runtime", "mod")
    assert "computes in bfloat16" in result.findings[0].message and "wrong" not in result.findings[0].message


@pytest.fixture
def bfloat16():
    runtime = oi.Runtime(backend="openvino", config={"INFERENCE_PRECISION_HINT": "bf16"})
    if not find_spec("openvino") or "bfloat16" not in compared(NET, runtime).summary:
        pytest.skip("needs openvino, and a CPU with bfloat16")
    return runtime


def test_a_fault_that_is_within_the_tolerance_of_bfloat16_is_still_found(bfloat16):
    pool = "AveragePool <kernel_shape = [3], strides = [2], pads = [1, 1], ceil_mode = 1, count_include_pad = 1>"
    model = parse(
        f"g (float[1, 1, 64] x) => (float[1, 1, 33] y) {{ [pool] p = {pool} (x)  y = Mul(p, w) }}",
        w=np.float32([1] * 32 + [0.1]),  # only the last window is wrong
        opset=19,
    )
    x = np.ones((1, 1, 64), "f")
    error = np.abs(oi.run(model, x, runtime=bfloat16)["y"] - oi.run(model, x)["y"]).max()
    if error < 0.005:
        pytest.skip("this version of OpenVINO pools the last window rightly")
    assert error < 0.02
    result = compared(model, bfloat16, x)
    assert (result.verdict, result.cause, result.culprit) == ("mismatch", "runtime", "pool")
    assert oi.repair(result).fixed


def test_a_resize_of_any_size_is_worked_around_in_bfloat16(bfloat16):
    resize = 'Resize <mode = "linear", antialias = 1, exclude_outside = 1> (x, "", "", sizes)'
    model = parse(f"g (float[1, 1, 2, w] x) => (float[1, 1, 2, 224] y) {{ y = {resize} }}", sizes=[1, 1, 2, 224])
    assert oi.repair(compared(model, bfloat16, np.random.default_rng(0).random((1, 1, 2, 1000), "f"))).fixed


def test_the_setting_for_float32_is_tried_before_it_is_advised(bfloat16):
    result = compared(ROUNDS, bfloat16)
    assert (result.cause, result.culprit) == ("runtime", "mod")
    assert f"With config={FLOAT32} in oi.Runtime, the outputs match" in result.summary
    assert compared(ROUNDS, oi.Runtime(backend="openvino", config=FLOAT32), atol=1e-3).verdict == "match"


ANTIALIASED = parse(
    """g (float[1, 1, 16, 16] x) => (float[1, 1, 5, 6] y) {
        a = Neg(x)
        [resize] b = Resize <mode = "linear", antialias = 1, exclude_outside = 1> (a, "", "", sizes)
        y = Neg(b)
    }""",
    sizes=[1, 1, 5, 6],
)


@pytest.mark.parametrize("backend", [OPENVINO, OPENCV])
def test_a_real_fault_is_located_reproduced_and_worked_around(backend, tmp_path):
    result = compared(ANTIALIASED, backend, W.reshape(1, 1, 16, 16))
    if result.verdict == "match":
        pytest.skip(f"this version of {backend} antialiases")
    assert (result.cause, result.culprit) == ("runtime", "resize")
    assert oi.repair(result).fixed

    folder = result.save_reproducer(tmp_path / "bug")
    assert [node.op_type for node in onnx.load(folder / "model.onnx").graph.node] == ["Resize"]
    assert f"onnx: {onnx.__version__}" in (folder / "README.txt").read_text()
    script = subprocess.run([sys.executable, folder / "reproduce.py"], capture_output=True, text=True)
    assert script.returncode == 1 and "'b' is wrong" in script.stdout


def test_the_reproducer_passes_once_the_runtime_is_right(tmp_path):
    def load_with_a_fault(path):
        import os

        import onnx
        import onnxruntime

        model = onnx.load(path)
        for node in model.graph.node if "MENDED" not in os.environ else ():
            node.op_type = node.op_type.replace("Softplus", "Relu")
        session = onnxruntime.InferenceSession(model.SerializeToString())
        return lambda feeds: session.run(None, feeds)

    model = onnx.ModelProto.FromString(NET.SerializeToString())
    model.graph.node[1].doc_string = "my secret source code"
    folder = compared(model, load_with_a_fault).save_reproducer(tmp_path / "bug")
    assert b"secret" not in (folder / "model.onnx").read_bytes()
    command = [sys.executable, folder / "reproduce.py"]
    codes = [subprocess.run(command, env=os.environ | more).returncode for more in ({}, {"MENDED": "1"})]
    assert codes == [1, 0]
