import warnings

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import inspector as oi
from benchmarks.node_runs import outcome
from inspector._graph.graph import Node
from inspector._runtime.execute import execute
from inspector._runtime.profiling import profile_runs
from inspector._runtime.store import ValueStore
from tests.support import parse

X = np.float32([1, -2])


def document(text, **weights):
    return oi.load(parse(text, **weights))._document


def test_outputs_come_in_order_and_may_be_inputs_or_weights():
    model = parse("g (float[2] x) => (float[2] y, float[2] x, float[2] w) { y = Mul(x, w) }", w=np.float32([3, 4]))
    for memory in ("full", "low"):
        outputs = oi.run(model, X, memory=memory)
        assert [(name, value.tolist()) for name, value in outputs.items()] == [
            ("y", [3, -8]),
            ("x", [1, -2]),
            ("w", [3, 4]),
        ]
    assert outputs.to_frame().loc["y", "min"] == outputs.to_dict()["outputs"]["y"]["min"] == -8


@settings(max_examples=12)
@given(
    ops=st.lists(st.sampled_from(["MatMul", "Add", "Tanh", "Softmax", "Transpose", "Mul"]), min_size=2, max_size=9),
    dtype=st.sampled_from(["float32", "float16"]),
    batch=st.integers(1, 3),
)
def test_all_memory_modes_give_the_same_bits(ops, dtype, batch):
    random, kind = np.random.default_rng(0), dtype.removesuffix("32")
    operands = {"MatMul": "t{0}, w", "Add": "t{0}, t{1}", "Mul": "t{0}, t{1}"}
    lines = [
        f"t{i + 1} = {op} {'<perm = [0, 2, 1]>' * (op == 'Transpose')} ({operands.get(op, 't{0}').format(i, i // 2)})"
        for i, op in enumerate(ops)
    ]
    text = f"g ({kind}[n, 48, 48] t0) => ({kind}[n, 48, 48] t{len(ops)}) {{ {' '.join(lines)} }}"
    model = oi.load(parse(text, w=(random.normal(size=(48, 48)) / 7).astype(dtype)))
    x = random.normal(size=(batch, 48, 48)).astype(dtype)
    for call in (oi.run, oi.trace):
        results = [call(model, x, memory=memory) for memory in ("full", None, "mid", "low", 1)]
        assert len({b"".join(value.tobytes() for value in result.values()) for result in results}) == 1


def test_a_constant_node_stays_a_weight_across_segments():
    random = np.random.default_rng(0)
    model = parse("g (float[8, 700] x) => (float[8, 64] y) { r = Relu(x)  y = MatMul(r, w) }")
    value = onnx.numpy_helper.from_array(random.normal(size=(700, 64)).astype("f"))
    model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["w"], value=value))
    assert oi.run(model, memory=1)["y"].tobytes() == oi.run(model, memory="full")["y"].tobytes()


@pytest.mark.parametrize("memory", ["tiny", 0, -5, True, [1]])
def test_a_bad_memory_mode_lists_the_good_ones(memory):
    with pytest.raises(oi.InspectorError, match="'full', 'mid', 'low'"):
        oi.run(parse("g (float[2] x) => (float[2] y) { y = Neg(x) }"), X, memory=memory)


def test_other_nodes_run_on_given_values_of_any_type_and_on_the_weights():
    model = document(
        "g (float[2] x) => (float[2] y) { c = Constant <value = float[1] {10}> ()  y = Mul(x, w) }", w=X * 2
    )
    nodes = [Node.make("Add", ["x", "w"], ["s"], "a"), Node.make("Mul", ["s", "c"], ["p"], "b")]
    assert execute(model, {"x": X}, nodes=nodes, keep=["p"]).values["p"].tolist() == [30, -60]
    wide = execute(model, {"x": np.float64([1e300]), "w": np.float64([1e300])}, nodes=nodes[:1])
    assert wide.values["s"].tolist() == [2e300]
    assert execute(model, {"x": X, "w": X}, keep=["y"]).values["y"].tolist() == [1, 4]


def test_weights_come_from_a_file_and_from_memory_at_once(tmp_path):
    proto = parse("g (float[1] x) => (float[2048] y) { s = Add(x, a)  y = Add(s, b) }", a=np.ones(2048, "f"))
    onnx.save(proto, tmp_path / "é a.onnx")
    model = oi.load(tmp_path / "é a.onnx")._document.with_weight("b", np.full(2048, 5, "f"))
    assert set(execute(model, {"x": X[:1]}, keep=["y"]).values["y"]) == {7}


@pytest.mark.parametrize("keep", [None, ["y"]])
def test_the_first_node_that_truly_fails_is_blamed(keep):
    """onnxruntime's inference objects to the later one before anything runs."""
    model = document(
        """g (float[2] x, int64[1] at) => (float[?] y) {
            a = Neg(x)  [first] b = Gather(a, at)  [second] y = Concat <axis = 5> (b, b)
        }"""
    )
    result = execute(model, {"x": X, "at": np.int64([7])}, keep=keep)
    assert result.failure.node == "first"
    assert result.failure.input_types["a"].shape == (2,)
    assert ".cc:" not in result.failure.message
    assert result.values["a"].tolist() == [-1, 2]
    assert execute(model, {"x": X, "at": np.int64([0])}, keep=keep).failure.node == "second"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("[n] y = Add(x, ghost)", "'ghost' has no value: nothing makes it"),
        ("[n] y = Add(x, z)  z = Neg(y)", "a cycle"),
        ("[n] y = acme.Mystery(x)", "acme:Mystery"),
        ("i = Cast <to = 7> (x)  [n] y = Add(x, i)", "Type"),
        ("b = Cast <to = 16> (x)  i = Cast <to = 7> (x)  [n] y = Add(b, i)", "Type"),
    ],
)
def test_a_broken_node_is_named_and_never_handed_to_the_reference(body, message):
    with pytest.raises(oi.InspectorError, match=f"'n' failed.*{message}"):
        oi.run(parse(f"g (float[2] x) => (float[2] y) {{ {body} }}"), X)


def test_an_output_that_nothing_makes_is_named():
    with pytest.raises(oi.InspectorError, match="No node makes 'y'"):
        oi.run(parse("g (float[2] x) => (float[2] y) { z = Neg(x) }"), X)


def test_unsorted_nodes_with_one_name_run():
    model = parse("g (float[2] x) => (float[2] y) { [n] y = Relu(a)  [n] a = Neg(x) }")
    assert oi.run(model, X)["y"].tolist() == oi.trace(model, X)["y"].tolist() == [0, 2]


def test_stale_declarations_are_run_past_and_reported():
    model = document("g (float[2] x) => (float[2] y) <int64[2] a> { a = Neg(x)  y = Relu(a) }")
    result = execute(model, {"x": X}, keep=["y"], runtime=oi.Runtime(optimize=True))
    assert result.values["y"].tolist() == [0, 2]
    assert "int64" in result.refusal and result.failure is None and result.fallback_nodes == ()


def test_the_optimiser_is_off_unless_asked_for():
    text = "g (float[n] x) => (float[n] y) { a = Abs(x)  d = Dropout <seed = 1> (a, ratio, on)  y = Neg(d) }"
    model, ones = oi.load(parse(text, ratio=np.float32(0.5), on=np.True_)), np.ones(64, "f")
    assert set(oi.run(model, ones)["y"]) == {0, -2}
    assert oi.run(model, ones)["y"].tolist() == oi.run(model, ones)["y"].tolist()
    assert set(oi.run(model, ones, runtime=oi.Runtime(optimize=True))["y"]) == {-1}


def test_only_the_node_without_a_kernel_goes_to_the_reference():
    model = document(
        "g (float[2] x) => (float[2] y) { b = Cast <to = 16> (x)  [odd] c = Cos(b)  y = Cast <to = 1> (c) }", opset=22
    )
    result = execute(model, {"x": X})
    assert result.fallback_nodes == ("odd",)
    assert "onnx.reference ran 'odd'" in result.notes[0]
    assert result.values["c"].dtype == ml_dtypes.bfloat16
    np.testing.assert_allclose(result.values["y"], np.cos(X), atol=4e-3)


@pytest.mark.parametrize(("to", "dtype"), [(16, "bfloat16"), (17, "float8_e4m3fn"), (22, "int4")])
def test_types_that_numpy_lacks_go_in_and_out(to, dtype):
    text = f"g (float[3] x) => (float[3] y) {{ small = Cast <to = {to}> (x)  y = Cast <to = 1> (small) }}"
    trace = oi.trace(parse(text, opset=21), np.float32([1, -2, 7]), memory=1)
    assert trace["small"].dtype.name == dtype
    assert trace["small"].astype("f").tolist() == trace["y"].tolist() == [1, -2, 7]
    assert trace.to_frame().loc["small", "mean"] == 2


def test_strings_sequences_optionals_and_maps_cross_segments():
    model = parse(
        """<ir_version: 10, opset_import: ["": 20, "ai.onnx.ml": 3]>
        g (string[1] word, int64[2] n, optional(float[1]) maybe, float[1, 2] p)
            => (string[1] twice, int64[2] back, bool has, seq(map(int64, float)) classes) {
            twice = StringConcat(word, word)
            empty = SequenceEmpty <dtype = 7> ()
            one = SequenceInsert(empty, n)
            back = ConcatFromSequence <axis = 0> (one)
            has = OptionalHasElement(maybe)
            classes = ai.onnx.ml.ZipMap <classlabels_int64s = [3, 4]> (p)
        }"""
    )
    inputs = {"word": ["é"], "n": [5, 6], "p": [[0.25, 0.75]]}
    for result in (oi.run(model, inputs), oi.trace(model, inputs, memory=1)):
        assert (result["twice"].tolist(), result["back"].tolist(), result["has"].item()) == (["éé"], [5, 6], False)
        assert result["classes"] == [{3: 0.25, 4: 0.75}]
        assert result.to_frame().loc["classes", "max"] == 0.75


def test_a_contrib_operator_runs():
    text = '<ir_version: 10, opset_import: ["": 18, "com.microsoft": 1]> g (float[2] x) => (float[2] y) {'
    trace = oi.trace(parse(text + "y = com.microsoft.Gelu(x) }"), X)
    np.testing.assert_allclose(trace["y"], [0.841345, -0.0455], atol=1e-5)


def test_opset_6_broadcasts_along_its_axis():
    text = '<ir_version: 3, opset_import: ["": 6]> g (float[2, 3] a, float[2] b) => (float[2, 3] y) {'
    with pytest.warns(UserWarning, match="converted to opset 7"):
        result = oi.run(parse(text + "y = Add <broadcast = 1, axis = 0> (a, b) }"), (np.zeros((2, 3), "f"), X))
    assert result["y"].tolist() == [[1, 1, 1], [-2, -2, -2]]


def test_versions_newer_than_onnxruntime_run_on_it_with_a_note():
    model = parse('<ir_version: 99, opset_import: ["": 99]> g (float[2] x) => (float[2] y) { y = Neg(x) }')
    with pytest.warns(UserWarning, match="IR version 99 as .* opset 99 as"):
        assert oi.run(model, X)["y"].tolist() == [-1, 2]


def test_most_of_a_share_of_the_node_tests_run_to_their_expected_outputs():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)[::5]
    failed = [case.name for case in cases if outcome(case)[1]]
    assert len(cases) > 300
    assert len(failed) <= 0.05 * len(cases), failed


def test_the_profile_has_each_node_once_per_timed_run():
    model = document("g (float[2] x) => (float[2] y) { a = Neg(x)  i = Identity(a)  y = Relu(i) }")
    events, graph = profile_runs(model, {"x": X}, None, 2, 3)
    assert [event["name"] for event in events].count("Neg_a_kernel_time") == 3
    assert [node.op_type for node in graph.graph.node] == ["Neg", "Relu"]


@settings(max_examples=30)
@given(st.lists(st.tuples(st.sampled_from("abcd"), st.sampled_from([None, 0, 300, 600])), max_size=25))
def test_a_store_acts_as_a_dict_within_its_budget(changes):
    store, expected = ValueStore(3000), {}
    for count, (name, size) in enumerate(changes):
        if size is None:
            store.pop(name, None), expected.pop(name, None)
        else:
            store[name] = expected[name] = (np.arange(size, dtype="f") + count).reshape(size // 3, 3).T
        assert store.held_bytes <= 3000
    assert {name: value.tolist() for name, value in store.items()} == {n: v.tolist() for n, v in expected.items()}


def test_noise_is_the_same_however_the_graph_is_cut_or_edited():
    noise = "a = RandomNormalLike(t)  b = RandomNormalLike(t)  y = Sub(a, b)"
    plain = parse(f"g (float[4096] x) => (float[4096] y) {{ t = Neg(x)  {noise} }}")
    edited = parse(f"g (float[4096] x) => (float[4096] y) {{ s = Abs(x)  t = Neg(s)  {noise} }}")
    first = oi.run(plain)["y"]
    assert first.std() == pytest.approx(2**0.5, rel=0.05)  # the two nodes are independent
    stepper = oi.step(plain)
    list(stepper)
    for other in oi.run(plain), oi.run(edited), oi.trace(plain, memory="low"), stepper.outputs:
        np.testing.assert_array_equal(other["y"], first)


def test_a_seed_of_the_file_is_kept():
    proto = parse("g (float[2] x) => (float[2] y) { y = RandomUniformLike <seed = 7.0> (x) }")
    (expected,) = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, {"x": X})
    np.testing.assert_array_equal(oi.run(proto, X)["y"], expected)
