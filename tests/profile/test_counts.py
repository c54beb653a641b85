import numpy as np
import pytest

import inspector as oi
from inspector._shapes.costs import arithmetic
from tests.support import parse


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize(
    ("x", "call", "weights", "macs"),
    [
        ("2,4,8,8", "Conv<group=2, strides=[2,2], pads=[1,1,1,1]>(x, w)", {"w": (6, 2, 3, 3)}, 2 * 6 * 16 * 2 * 9),
        ("1,4,8,8", "ConvTranspose<strides=[2,2]>(x, w)", {"w": (4, 3, 2, 2)}, 4 * 64 * 3 * 4),
        ("5,3", "Gemm<transA=1>(x, w)", {"w": (5, 7)}, 3 * 5 * 7),
        ("2,1,3,5", "MatMul(x, w)", {"w": (4, 5, 7)}, 2 * 4 * 3 * 5 * 7),
        ("5", "MatMul(x, w)", {"w": (5, 7)}, 35),
        ("2,3,5", 'Einsum<equation="...ij,jk->...ik">(x, w)', {"w": (5, 7)}, 2 * 3 * 5 * 7),
        ("6,2,5", "LSTM<hidden_size=3>(x, w, r)", {"w": (1, 12, 5), "r": (1, 12, 3)}, 6 * 2 * 12 * (5 + 3)),
        ("1,2,3,4", "Attention(x, k, v)", {"k": (1, 2, 5, 4), "v": (1, 2, 5, 6)}, 2 * 3 * 5 * (4 + 6)),
        ("2,3", "Relu(x)", {}, 0),
        ("3,3", "Det(x)", {}, None),
        ("n,5", "MatMul(x, w)", {"w": (5, 7)}, None),
    ],
)
def test_multiply_adds(x, call, weights, macs):
    arrays = {name: ones(*shape) for name, shape in weights.items()}
    model = oi.load(parse(f"g (float[{x}] x) => (float[] z) {{ [it] y = {call} z = Neg(y) }}", opset=23, **arrays))
    work = arithmetic(model._document.node("it"), model._shapes.types)
    assert (work and work.macs) == macs


def test_counts_are_for_the_given_inputs_and_a_shared_weight_counts_once():
    text = "g (float[n, 8] x) => (float[n, 8] y) { [one] a = MatMul(x, w) [two] b = MatMul(a, w) [act] y = Relu(b) }"
    table = oi.profile(parse(text, w=ones(8, 8)), ones(5, 8), runs=1, warmup=0).to_frame()
    assert table.macs.tolist() == [320, 320, 0] and table.flops.tolist() == [640, 640, 40]
    assert table.parameters.tolist() == [64, 0, 0]
    assert table.bytes.tolist() == [4 * (40 + 64 + 40)] * 2 + [4 * 80]


def test_an_unknown_count_stays_unknown_everywhere():
    model = parse("g (float[3, 3] x) => (float y) { [product] a = MatMul(x, x) [det] y = Det(a) }")
    result = oi.profile(model, runs=1, warmup=0)
    assert result.macs is None and "at least 27 multiply-adds" in repr(result)
    assert np.isnan(result.to_frame().macs["det"]) and np.isnan(result.to_frame(by="module").macs).all()
    assert [node["macs"] for node in result.to_dict()["nodes"]] == [27, None]
    assert "unknown_arithmetic" in [finding.rule for finding in result.findings]


def test_a_loop_body_counts_once_per_iteration():
    model = parse(
        """g (float[64, 64] x) => (float[64, 64] y) {
        [loop] y = Loop<body = b (int64 i, bool c, float[64, 64] v) => (bool d, float[64, 64] u) {
            d = Identity(c) [inner] u = MatMul(v, x) }>(n, go, x) }""",
        n=np.array(5),
        go=np.array(True),
    )
    result = oi.profile(model, np.eye(64, dtype=np.float32), runs=3)
    assert result.macs == result.to_frame().macs["inner"] == 5 * 64**3
    assert result.to_frame().seconds["inner"] > 0 and result.attributed == 1
    per_run = np.sum(list(result._timings.seconds.values()), axis=0)
    assert (per_run <= result._timings.run_seconds).all()  # the body's time is not counted again for the loop


def test_a_function_counts_for_each_call():
    model = parse("""<ir_version: 10, opset_import: ["": 18, "local": 1]>
        g (float[64, 64] x) => (float[64, 64] y) { [one] a = local.Cube(x) [two] y = local.Cube(a) }
        <domain: "local", opset_import: ["": 18]> Cube (v) => (u) { s = MatMul(v, v) u = MatMul(s, v) }""")
    result = oi.profile(model, runs=1)
    assert result.to_frame().macs.to_dict() == {"one": 2 * 64**3, "two": 2 * 64**3}
    assert sorted(result.kernels().nodes) == [("one",), ("one",), ("two",), ("two",)]
