"""Each rewrite keeps the outputs on onnxruntime."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import inspector as oi
from inspector._runtime.worker.versions import newest
from tests.edit.checks import assert_outputs_kept, editor_of, normal, ops, run

seeded = settings(derandomize=True, deadline=None, max_examples=40, database=None)
ANY = "float[?,?,?,?]"


@seeded
@given(
    perm=st.permutations(range(4)),
    between=st.lists(
        st.sampled_from(
            [
                "Relu (@)",
                "Softmax <axis=1> (@)",
                "Softmax <axis=-1> (@)",
                "Add (@, bias)",
                "Mul (@, t0)",
                "Mul (two, @)",
            ]
        ),
        max_size=3,
    ),
    opset=st.sampled_from([11, 13]),
    is_shared=st.booleans(),
)
def test_cancel_transposes(perm, between, opset, is_shared):
    x = normal(2, 3, 4, 5)
    body = " ".join(f"t{n + 1} = {call.replace('@', f't{n}')}" for n, call in enumerate(between))
    editor = editor_of(
        f"""g (float[2,3,4,5] x) => ({ANY} y{f", {ANY} t0" * is_shared}) {{
            t0 = Transpose <perm={perm}> (x)  {body}  y = Transpose <perm={np.argsort(perm).tolist()}> (t{len(between)})
        }}""",
        opset,
        bias=normal(x.shape[perm[-1]]),
        two=np.float32(2),
    )
    editor.cancel_transposes()
    assert_outputs_kept(editor, x)
    if opset == 13 or not any("Softmax" in call for call in between):
        assert ops(editor.model).count("Transpose") <= is_shared


def test_a_pair_stays_where_the_middle_is_read_or_the_old_softmax_needs_it():
    text = """g (float[2,3,4] x) => (float[2,3,4] y) {
        [t] a = Transpose <perm=[0,2,1]> (x)  s = Softmax <axis=2> (a)  y = Transpose <perm=[0,2,1]> (s)
    }"""
    with pytest.raises(oi.InspectorError, match=r"set_opset\(13\)"):
        editor_of(text, 11).cancel_transposes("t")
    editor = editor_of(text, 11)
    editor.set_opset(13)
    editor.add_output("s")
    editor.cancel_transposes()
    assert ops(editor.model).count("Transpose") == 2
    editor.drop_output("s")
    editor.cancel_transposes()
    assert ops(editor.model) == ["Softmax"]
    assert_outputs_kept(editor, normal(2, 3, 4))


@seeded
@given(axis=st.integers(-3, 2), over=st.integers(-3, 2), opset=st.sampled_from([11, 13]))
def test_drop_softmax(axis, over, opset):
    editor = editor_of(
        f"g (float[3,4,5] x) => (int64[?,?,?] y) {{ s = Softmax <axis={axis}> (x)  y = ArgMax <axis={over}> (s) }}",
        opset,
    )
    editor.drop_softmax()
    assert_outputs_kept(editor, normal(3, 4, 5))
    assert ("Softmax" not in ops(editor.model)) == (over % 3 == axis % 3 if opset == 13 else over % 3 >= axis % 3)


@seeded
@given(
    scale=st.sampled_from([1.5, 2.0, 2.3, 3.0]),
    mode=st.sampled_from(["nearest", "linear"]),
    opset=st.sampled_from([7, 9]),
)
def test_upsample_to_resize(scale, mode, opset):
    call = f'<mode="{mode}"> (x, s)' if opset == 9 else f'<mode="{mode}", scales=[1.0, 1.0, {scale}, 2.0]> (x)'
    editor = editor_of(
        f"g (float[1,2,5,4] x) => ({ANY} y) {{ [up] y = Upsample {call} }}", opset, s=np.float32([1, 1, scale, 2])
    )
    editor.upsample_to_resize()
    assert editor.model.nodes().op.to_dict() == {"up": "Resize"}
    assert_outputs_kept(editor, normal(1, 2, 5, 4))


@seeded
@given(opsets=st.lists(st.integers(9, min(23, newest(""))), min_size=1, max_size=3))
def test_set_opset_up_and_down(opsets):
    editor = editor_of(
        f"""g (float[1,4,6,6] x) => ({ANY} y, {ANY} r) {{
            c = Clip <min=-1.0> (x)   p = Pad <pads=[0,0,1,0,0,0,1,0], value=0.5> (c)   s = Softmax <axis=1> (p)
            a, b = Split <axis=1> (s)   u = Upsample (a, scales)   l = Slice <starts=[1], ends=[5], axes=[2]> (u)
            m = ReduceMean <axes=[1], keepdims=0> (l)   y = Unsqueeze <axes=[0]> (m)
            d = Dropout (b)   r, i = TopK <k=2, axis=3> (d)
        }}""",
        9,
        scales=np.float32([1, 1, 1.5, 2]),
    )
    for opset in opsets:
        editor.set_opset(opset)
    assert editor.model.to_proto().opset_import[0].version == opsets[-1]
    assert_outputs_kept(editor, normal(1, 4, 6, 6))


def test_operators_that_a_lower_opset_lacks_are_spelled_out_and_the_impossible_is_named():
    editor = editor_of(
        "g (float[2,3,4] x) => (float[2,3,4] y) {n = LayerNormalization(x, w) g = Gelu(n) y = Softmax<axis=1>(g)}",
        20,
        w=normal(4),
    )
    editor.set_opset(11)
    assert_outputs_kept(editor, normal(2, 3, 4))
    editor = editor_of(
        f'g (float[1,1,4,4] x) => ({ANY} y) {{ [up] y = Resize <antialias=1, mode="linear"> (x, "", s) }}',
        s=np.float32([1, 1, 0.5, 0.5]),
    )
    with pytest.raises(oi.InspectorError, match=r"Resize 'up'.*antialias=1"):
        editor.set_opset(17)


def test_opset_6_broadcasts_along_its_axis():
    editor = editor_of(
        "g (float[2,3,3] x) => (float[2,3,3] y) { y = Add <broadcast=1, axis=1> (x, b) }", 6, b=normal(3)
    )
    editor.set_opset(13)
    np.testing.assert_array_equal(run(editor.model, normal(2, 3, 3))[0], normal(2, 3, 3) + normal(3)[:, None])


@settings(seeded, max_examples=8)
@given(rows=st.integers(2, 600), limit=st.integers(0, 4000))
def test_fold_constants_under_a_limit(rows, limit):
    editor = editor_of(
        f"""g (float[{rows},3] x) => (float[{rows},3] y) {{
            t = Transpose (w)   s = Shape (x)   e = Expand (one, s)   m = MatMul (x, t)   y = Add (m, e)
        }}""",
        w=normal(3, 3),
        one=np.float32(1),
    )
    editor.fold_constants(max_bytes=limit + 16)
    assert ops(editor.model) == ["Expand"] * (rows * 12 > limit + 16) + ["MatMul", "Add"]
    assert_outputs_kept(editor, normal(rows, 3))


def test_folding_leaves_random_huge_and_quantized_constants():
    editor = editor_of(
        """g (float x) => (float[?,?] y) {
            huge = ConstantOfShape (s)   r = RandomNormal <shape=[1]> ()   d = DequantizeLinear (q, scale)
            y = Sum (x, huge, r, d)
        }""",
        s=np.int64([30000, 30000]),
        q=np.int8([1]),
        scale=np.float32(1),
    )
    editor.fold_constants(max_bytes=10**12)
    assert ops(editor.model) == ops(editor.original)


@seeded
@given(
    data=st.data(),
    groups=st.integers(1, 3),
    by=st.sampled_from(["input", "output"]),
    bias=st.booleans(),
    opset=st.sampled_from([9, 18]),
)
def test_split_conv(data, groups, by, bias, opset):
    inputs, outputs = data.draw(st.integers(2, 4)), data.draw(st.integers(2, 4))
    parts = data.draw(st.integers(2, groups * (inputs if by == "input" else outputs)))
    editor = editor_of(
        f"""g (float[2,{groups * inputs},6,6] x) => ({ANY} y) {{
            [c] y = Conv <group={groups}, pads=[1,0,1,0], strides=[2,1]> (x, w{", b" * bias})
        }}""",
        opset,
        w=normal(groups * outputs, inputs, 3, 3),
        **({"b": normal(groups * outputs)} if bias else {}),
    )
    editor.split_conv("c", parts=parts, by=by)
    assert ops(editor.model).count("Conv") == parts
    assert editor.model.to_dict()["parameters"] <= editor.original.to_dict()["parameters"] + parts
    assert_outputs_kept(editor, normal(2, groups * inputs, 6, 6, seed=1))


def test_equal_weights_merge_and_stale_shapes_are_corrected():
    editor = editor_of(
        "g (float[3] x) => (float[7] y) <float[9] a> { a = Add (x, u)  b = Mul (a, v)  y = Sub (b, w) }",
        u=normal(3),
        v=normal(3),
        w=normal(3, seed=1),
    )
    editor.merge_duplicate_weights()
    editor.refresh_shapes()
    assert [tensor.name for tensor in editor.model.to_proto().graph.initializer] == ["u", "w"]
    np.testing.assert_allclose(run(editor.model, normal(3))[0], 2 * normal(3) ** 2 - normal(3, seed=1), rtol=1e-6)
