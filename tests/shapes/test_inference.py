import pickle
import random

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import inspector as oi
from inspector._shapes import walk
from inspector._shapes.inference import infer
from tests.support import parse

MS = '<ir_version: 10, opset_import: ["": 18, "com.microsoft": 1, "ai.onnx.ml": 3, "mine": 1]>\n'


def graph(inputs, body, header="", **options):
    return parse(f"{header}g ({inputs}) => (y) {{ {body} }}", **options)


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize(
    ("inputs", "body", "weights", "expected"),
    [
        ("float[b, seq, 8] x", "y = Concat <axis = 1> (x, x)", {}, ("b", "2*seq", 8)),
        ("float[b, seq, 8] x", "y = Reshape (x, s)", {"s": [0, -1, 2]}, ("b", "4*seq", 2)),
        ("float[?, 6, 8] x", "y = Reshape (x, s)", {"s": [0, -1]}, (None, 48)),
        ("float[b, seq, 8] x", "y = Flatten <axis = 2> (x)", {}, ("b*seq", 8)),
        ("float[b, 3] x", "y = Tile (x, r)", {"r": [2, 2]}, ("2*b", 6)),
        ("float[b, n] x", "y = Pad (x, p)", {"p": [0, 1, 0, 2]}, ("b", "n + 3")),
        ("float[3, b] x", "y = Gemm <transA = 1, transB = 1> (x, w)", {"w": ones(5, 3)}, ("b", 5)),
        ("float[b, 1, n, 3] x", "y = MatMul (x, w)", {"w": ones(4, 3, 5)}, ("b", 4, "n", 5)),
        (
            "float[b, 2, n] x",
            "y = Conv <strides = [2], pads = [1, 1]> (x, w)",
            {"w": ones(4, 2, 3)},
            ("b", 4, "(n + 1)//2"),
        ),
        ("float[b, 12, ?] x", "y = Col2Im (x, i, k)", {"i": [5, 6], "k": [2, 2]}, ("b", 3, 5, 6)),
        ("float[b, seq] x", "y = Slice (x, s, e, a)", {"s": [-1], "e": [2**63 - 1], "a": [1]}, ("b", 1)),
        ("float[b, 4] x", "i = NonZero (x) y = Transpose (i)", {}, (None, 2)),
        ("float[] x", "y = Conv (x, w)", {"w": ones(4, 2, 3, 3)}, (None, 4, None, None)),
        ("float[b, 6] x", "s = SplitToSequence <axis = 1> (x, k) y = SequenceAt (s, i)", {"k": 4, "i": -1}, ("b", 2)),
        (
            "float[b, 6] x",
            "s = SequenceConstruct (x, x) t = SequenceInsert (s, x) y = ConcatFromSequence <axis = 0> (t)",
            {},
            ("3*b", 6),
        ),
    ],
)
def test_shapes_are_expressions_in_the_named_axes(inputs, body, weights, expected):
    assert oi.load(graph(inputs, body, **weights)).tensors().loc["y", "shape"] == expected


def test_cast_gives_every_type():
    for number in set(TensorProto.DataType.values()) - {0, TensorProto.COMPLEX64, TensorProto.COMPLEX128}:
        model = oi.load(graph("float[n] x", f"y = Cast <to = {number}> (x)", opset=onnx.defs.onnx_opset_version()))
        assert (model._type("y").elem_type, model._type("y").shape, model.findings) == (number, ("n",), ())


def test_declared_shapes_are_not_trusted():
    model = oi.load(parse("g (float[2, 3] x) => (float[9] y) <float[7, 7] t> { t = Relu (x) y = Neg (t) }"))
    assert model._type("t").shape == model._type("y").shape == (2, 3)


def test_a_custom_operator_costs_only_what_depends_on_it():
    body = "a = Relu (x) c = mine.Magic (a) d = mine.Magic (c) r = Reshape (d, s) y = Neg (a)"
    model = oi.load(graph("float[n, 4] x", body, MS, s=[2, 2]))
    assert [model._type(name).shape for name in "cry"] == [None, (2, 2), ("n", 4)]
    assert [(finding.rule, finding.severity) for finding in model.findings] == [("custom_operator", "info")]


def test_a_huge_constant_is_not_made():
    model = oi.load(graph("float[1] x", "c = ConstantOfShape (s) y = Add (x, c)", s=[2**20, 2**20]))
    assert (model._type("y").shape, model._shapes.constant("c")) == ((2**20, 2**20), None)


BRANCHES = """c = Equal (n, one) y = If (c) <
    then_branch = a () => (p) { p = Squeeze (x, axis) }, else_branch = b () => (q) { q = Concat <axis = 1> (x, x) }>"""


@pytest.mark.parametrize(("width", "expected"), [("1", (4,)), ("3", (4, 6)), ("w", None)])
def test_if_follows_a_known_condition_and_does_not_blame_the_other_branch(width, expected):
    model = oi.load(graph(f"float[4, {width}] x", f"n = Shape <start = 1> (x) {BRANCHES}", one=[1], axis=[1]))
    assert (model._type("y").shape, model.findings) == (expected, ())


def test_a_loop_keeps_the_axes_that_no_iteration_changes():
    body = """n = Size (v) y, all = Loop (n, "", x) <body = b (int64 i, bool go, float[1, 3] s) => (on, grown, row) {
        on = Identity (go) grown = Concat <axis = 0> (s, x) row = ReduceMax <keepdims = 0> (s, axis) }>"""
    model = oi.load(graph("float[1, 3] x, float[steps] v", body, axis=[0]))
    assert [model._type(name).shape for name in ("y", "all", "grown")] == [(None, 3), ("steps", 3), (None, 3)]
    assert oi.check_shapes(model).counts["mismatch"] == 0


def test_each_call_of_a_function_gets_its_own_shapes_and_attributes():
    function = '<domain: "mine", opset_import: ["": 18]> Twice <at> (a) => (y) { y = Concat <axis: int = @at> (a, a) }'
    text = "g (float[n, 3] x) => (y) { t = mine.Twice <at = 0> (x) y = mine.Twice <at = %d> (t) }\n"
    model = oi.load(parse(MS + text % 1 + function))
    assert [model._type(name).shape for name in "ty"] == [("2*n", 3), ("2*n", 6)]
    (finding,) = oi.load(parse(MS + text % 5 + function)).findings
    assert finding.node == "Concat_y" and "axis 5" in finding.message and "Twice_y" in finding.message


def test_calls_that_double_at_each_level_end(monkeypatch):
    monkeypatch.setattr(walk, "_SPARE_VISITS", 1000)
    head = '<domain: "mine", opset_import: ["": 18, "mine": 1]>'
    functions = [f"{head} F{n} (a) => (c) {{ b = mine.F{n + 1} (a) c = mine.F{n + 1} (b) }}" for n in range(35)]
    last = f"{head} F35 (a) => (c) {{ c = Relu (a) }}"
    model = oi.load(parse("\n".join([MS, "g (float[2] x) => (y) { y = mine.F0 (x) }", *functions, last])))
    assert (model._type("y").shape, model.findings) == (None, ())


def test_classical_models_match_their_runs():
    body = """s = ai.onnx.ml.Scaler <offset = [0.0], scale = [2.0]> (x)
        label, p = ai.onnx.ml.LinearClassifier <classlabels_strings = ["a", "b", "c"], intercepts = [0.0, 0.0, 0.0],
            coefficients = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]> (s)
        r = ai.onnx.ml.LinearRegressor <coefficients = [1.0, 2.0], intercepts = [0.0]> (s)
        hot = ai.onnx.ml.OneHotEncoder <cats_strings = ["a", "b", "c"]> (label)
        code = ai.onnx.ml.LabelEncoder <keys_strings = ["a"], values_int64s = [1]> (label)
        some = ai.onnx.ml.ArrayFeatureExtractor (p, i)
        y = ai.onnx.ml.ZipMap <classlabels_strings = ["a", "b", "c"]> (p)"""
    check = oi.check_shapes(graph("float[n, 2] x", body, MS, i=[0, 2]), dims={"n": 5})
    assert check.counts == {"match": 8, "partial": 0, "mismatch": 0, "not run": 0}


def test_fused_and_quantised_operators_match_their_runs():
    body = """e, mask = com.microsoft.EmbedLayerNormalization (ids, "", table, table, "", v, v)
        a = com.microsoft.Attention <num_heads = 2> (e, qkv, bias)
        m = com.microsoft.MultiHeadAttention <num_heads = 2> (a, e, e)
        s = com.microsoft.SkipLayerNormalization (m, e, v)
        n = SimplifiedLayerNormalization (s, v)
        f = com.microsoft.FusedMatMul <transB = 1> (n, n)
        p = com.microsoft.MatMulNBits <K = 16, N = 4, bits = 4, block_size = 16> (n, packed, scales)
        q = QuantizeLinear (p, k, z)
        sum = com.microsoft.QLinearAdd (q, k, z, q, k, z, k, z)
        both = com.microsoft.QLinearConcat <axis = 1> (k, z, sum, k, z, q, k, z)
        pool = com.microsoft.QLinearAveragePool <kernel_shape = [2], strides = [2]> (both, k, z, k, z)
        y = com.microsoft.QLinearGlobalAveragePool <channels_last = 1> (pool, k, z, k, z)"""
    weights = {"table": ones(20, 16), "v": ones(16), "qkv": ones(16, 48), "bias": ones(48), "scales": ones(4)}
    weights |= {"packed": np.ones((4, 1, 8), np.uint8), "k": np.float32(0.1), "z": np.uint8(0)}
    check = oi.check_shapes(graph("int32[b, seq] ids", body, MS, **weights), np.ones((2, 5), np.int32))
    assert (check.counts["match"], check.findings) == (13, ())


GROUPED = """size = Shape <start = 1> (mask)
    total = Cast <to = 6> (size)
    last = Sub (total, one)
    y, k, v = com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 2{}> (x, "", "", {}, last, total)"""
MULTI_HEAD = 'y, k, v = com.microsoft.MultiHeadAttention <num_heads = 8> (x, x, x, "", "", "", past, past)'


@pytest.mark.parametrize(
    ("body", "past", "total", "length"),
    [
        (GROUPED.format("", "past, past"), (2, 5), 8, "max(kept, total)"),
        (GROUPED.format("", "past, past"), (2, 20), 8, "max(kept, total)"),
        (GROUPED.format("", '"", ""'), (2, 0), 3, "total"),
        (GROUPED.format(", local_window_size = 4, sliding_window_cache = 1", "past, past"), (2, 4), 9, "kept"),
        (MULTI_HEAD, (8, 5), 8, "kept + new"),
    ],
    ids=["growing", "buffer", "no past", "window", "multi-head"],
)
@pytest.mark.needs(onnxruntime="1.32", reason="sliding_window_cache")
def test_the_cache_of_fused_attention_has_a_full_shape(body, past, total, length):
    inputs = f"float[1, new, 64] x, int64[1, total] mask, float[1, {past[0]}, kept, size] past"
    model = graph(inputs, body, MS, one=np.int32([1]))
    check = oi.check_shapes(model, (ones(1, 3, 64), np.ones((1, total), np.int64), ones(1, *past, 8)))

    assert oi.load(model).tensors().loc["k", "shape"] == (1, past[0], length, 8)
    assert (set(check.to_frame()["status"]), check.findings) == ({"match"}, ())


@pytest.mark.needs(onnxruntime="1.32", reason="these operators")
def test_operators_with_a_state_of_constant_size_match_their_runs():
    body = """c, tail = com.microsoft.CausalConvWithState (x, kernel, "", before)
        t = Transpose <perm = [0, 2, 1]> (c)
        y, state = com.microsoft.LinearAttention <q_num_heads = 2, kv_num_heads = 2, update_rule = "linear">
            (t, t, t, s)"""
    weights = {"kernel": ones(8, 1, 3), "before": ones(1, 8, 2), "s": ones(1, 2, 4, 4)}
    check = oi.check_shapes(graph("float[1, 8, n] x", body, MS, **weights))
    assert check.counts == {"match": 5, "partial": 0, "mismatch": 0, "not run": 0}


@pytest.mark.parametrize(
    ("inputs", "body", "weights", "rule", "words"),
    [
        (
            "float[2, 8] x",
            "t = Reshape (x, s)",
            {"s": [3, 5]},
            "shape_mismatch",
            "16 elements, into (3, 5), which is 15",
        ),
        ("float[n, 8] x", "t = Reshape (x, s)", {"s": [0, 3, -1]}, "shape_mismatch", "not a multiple"),
        ("float[1, 4, 8] x", "t = Conv <group = 3> (x, w)", {"w": ones(6, 1, 3)}, "shape_mismatch", "group=3"),
        ("float[1, 4, 8] x", "t = Conv (x, w)", {"w": ones(6, 3, 3)}, "shape_mismatch", "wants 3 input channels"),
        ("float[1, 3, 2] x", "t = Conv (x, w)", {"w": ones(6, 3, 3)}, "shape_mismatch", "window of 3"),
        ("float[2, 8] x", "t = Softmax <axis = 2> (x)", {}, "shape_mismatch", "has axes -2 to 1"),
        ("float[1] x", "s = Squeeze (x) t = Softmax (s)", {}, "shape_mismatch", "has no axes"),
        ("float[2, 8] x", "t = MatMul (x, x)", {}, "shape_mismatch", "8 columns, and the second 2 rows"),
        ("float[2, 8] x", "t = Add (x, w)", {"w": ones(3)}, "shape_mismatch", "(2, 8) with (3)"),
        ("float[2, 8] x", "t = Gather (x, i)", {"i": 2}, "shape_mismatch", "index 2"),
        ("float[2, 8] x", "t = Transpose <perm = [0, 0]> (x)", {}, "invalid_attribute", "perm"),
        ("float[2, 8] x", "t = Add (x, w)", {"w": [1]}, "type_mismatch", "'x' is float32 and 'w' is int64"),
        ("int64[2] x", "t = Sqrt (x)", {}, "type_mismatch", "'x' as int64"),
        ("float[2] x", "t = Add (x)", {}, "input_count", "has 1 input, but takes 2"),
        ("float[2] x", "t = Rellu (x)", {}, "unknown_operator", "Did you mean 'Relu'"),
        ("float[2] x", "t = Gelu (x)", {}, "unknown_operator", "needs opset 20"),
        ("float[2] x", "t = Upsample (x, s)", {"s": ones(1)}, "removed_operator", "upsample_to_resize"),
        ("float[2] x", "t = Add (x, gone)", {}, "dangling_input", "'gone'"),
        ("float[2] x", "t = Add (x, u)", {}, "cycle", "cycle of 2"),
        ("float[2] x", "[other] t = Relu (x) t = Neg (x)", {}, "duplicate_producer", "'other'"),
        # These crash or hang onnx's own inference.
        ("float[4] x", "t, v = Split <num_outputs = 1> (x)", {}, None, "num_outputs"),
        ("float[2, 2] x", "t = GatherND <batch_dims = -2> (x, i)", {"i": [[0], [1]]}, None, "batch_dims"),
        ("float[2, 2] x", 't = Einsum <equation = "aA1,bc->ac"> (x, x)', {}, None, "aA1"),
    ],
)
def test_a_fault_is_reported_once_at_its_root(inputs, body, weights, rule, words):
    model = oi.load(graph(inputs, f"{body} u = Identity (t) y = MatMul (u, u)", **weights))
    (finding,) = model.findings
    assert (finding.severity, finding.node.endswith("_t")) == ("error", True)
    assert finding.rule == rule or rule is None
    assert words in finding.message


def test_integer_overflow_in_constants_is_harmless():
    model = oi.load(graph("float[1] x", "q = Div (a, b) y = Div (a, zero)", a=[-(2**63)], b=[-1], zero=[0]))
    assert (model._type("q").shape, model._shapes.constant("y")) == ((1,), None)


@pytest.mark.parametrize(("declared", "severity"), [("float", "error"), ("float[]", "warning")])
def test_an_input_without_a_shape_is_named_with_a_call_that_binds_it(declared, severity):
    pool = "MaxPool <kernel_shape = [2, 2], strides = [2, 2]>"
    body = f"r = Relu (x) [conv] c = Conv (r, w) p = {pool} (r) q = {pool} (c) y = Concat <axis = 1> (p, q)"
    proto = graph(f"{declared} x", body, w=ones(4, 3, 1, 1))
    (finding,) = oi.load(proto).findings
    assert (finding.rule, finding.severity, finding.node) == ("unbound_input", severity, "conv")
    assert "rank 4" in finding.message
    bound = eval(finding.message[finding.message.index("oi.load") : -1], {"oi": oi, "path": proto})
    assert (bound.findings, bound._type("y").shape) == ((), ("batch", 7, "height//2", "width//2"))


def test_an_edit_revisits_only_the_nodes_whose_inputs_it_changes(monkeypatch):
    chain = " ".join(f"t{n + 1} = Relu (t{n})" for n in range(50))
    body = f"[pool] p = MaxPool <kernel_shape = [2]> (x) t0 = GlobalMaxPool (p) {chain} y = Neg (t50)"
    editor = oi.Editor(graph("float[n, 3, 8] x", body))
    assert editor.model._type("p").shape == ("n", 3, 7)
    visited, original = [], walk.infer_node
    monkeypatch.setattr(walk, "infer_node", lambda node, *rest: visited.append(node.op) or original(node, *rest))
    editor.set_attributes("pool", kernel_shape=[4])
    assert editor.model._type("p").shape == ("n", 3, 5)
    assert visited == ["MaxPool", "GlobalMaxPool"]


def test_reusing_the_shapes_of_another_document_changes_nothing():
    model = oi.load(graph("float[n, 6] x", "r = Reshape (x, s) h = Shape (r) y = ConstantOfShape (h)", s=[-1, 2]))
    for target in ([-1, 3], [0, 4, -1], [-1, 2]):
        document = model._document.with_weight("s", np.array(target))
        reused, fresh = infer(document, model._shapes), infer(document)
        assert (reused.types, reused.findings) == (fresh.types, fresh.findings)
        model = model._derive(document)
    assert pickle.loads(pickle.dumps(reused)).types == reused.types


def test_any_operator_with_any_inputs_and_attributes_is_survived():
    rng = random.Random(0)
    values = {"INT": [-9, -1, 0, 1, 2, 2**62], "INTS": [[0], [1, 1], [-1, 2**62]], "FLOAT": [0.0], "STRING": ["", "a"]}
    constants = {"none": np.zeros(0, np.int64), "big": [2**62, -3], "nan": np.float32([np.nan]), "one": 1}
    inputs = "float[2, 3] a, float[n, 2, 4, 4] b, float c, float[] d, int64[100000] e, seq(float[2]) f"
    base = graph(inputs, "y = Identity (a)", opset=26, **constants)
    for schema in onnx.defs.get_all_schemas() * 8:
        proto = onnx.ModelProto.FromString(base.SerializeToString())
        names = rng.choices(
            [*"aabbcdef", *constants, ""], k=rng.randint(schema.min_input, min(schema.max_input, 6) + 2)
        )
        given = {k: rng.choice(values[a.type.name]) for k, a in schema.attributes.items() if a.type.name in values}
        given = {key: value for key, value in given.items() if rng.random() < 0.6}
        proto.graph.node.append(helper.make_node(schema.name, names, ["z"], domain=schema.domain, **given))
        result = oi.lint(proto, target=rng.choice([None, "barracuda", "onnxruntime", "nnapi"]), measure=False)
        assert result.model._type("y").shape == (2, 3)


def custom(given, declared, then="y = Relu (c)", **weights):
    body = f"a = Neg (x) [op] c = mine.Magic <k = 2> (a) {then}"
    header = '<ir_version: 10, opset_import: ["": 18, "mine": 1]>'
    return parse(f"{header} g (float[{given}] x) => (y) <{declared}> {{ {body} }}", **weights)


@pytest.mark.parametrize(
    ("given", "declared", "shape"),
    [
        ("2, 4", "float[2, 8] c", (2, 8)),
        ("n, 4", "float[n, 8] c", ("n", 8)),
        ("n, 4", "float[n, Magic_dim_1, 8] c", ("n", None, 8)),
        ("n, 4", "float[1, 8] c", (None, None)),  # as traced
        ("2, 4", "float[1, 4] a, float[1, 8] c", None),  # from before the input was changed
    ],
)
def test_a_custom_operator_has_its_declared_shape_where_nothing_speaks_against_it(given, declared, shape):
    assert oi.load(custom(given, declared))._type("y").shape == shape


def test_a_traced_size_of_a_custom_operator_does_not_survive_binding():
    assert oi.load(custom("n, 4", "float[n, 8] c"), dims={"n": 5})._type("y").shape == (5, 8)
    assert oi.load(custom("n, 4", "float[1, 8] c"), dims={"n": 5})._type("y").shape == (None, None)


@pytest.mark.parametrize(
    ("edit", "shape"),
    [
        (oi.Edit("insert", ("Abs", "a")), (2, 8)),
        (oi.Edit("insert", ("Transpose", "a")), None),
        (oi.Edit("set_attributes", ("op",), {"k": 3}), None),
    ],
)
def test_an_edit_that_reaches_a_custom_operator_ends_its_declared_shape(edit, shape):
    editor = oi.Editor(custom("2, 4", "float[2, 8] c"))
    editor.apply([edit])
    assert editor.model._type("y").shape == shape


def test_a_mismatch_behind_a_custom_operator_says_what_it_rests_on():
    model = oi.load(custom("2, 4", "float[2, 8] c", "y = Reshape (c, s)", s=[3, 5]))
    assert "declares for a custom operator" in model.findings[-1].message
