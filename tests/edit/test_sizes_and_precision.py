import numpy as np
import pytest

import inspector as oi
from tests.edit.checks import editor_of, normal, ops, run


def assert_batches(editor, size, *sample):
    x = normal(3 * size, *sample)
    expected = np.concatenate([run(editor.original, part)[0] for part in np.split(x, 3)])
    np.testing.assert_allclose(run(editor.model, x)[0], expected, atol=1e-5)


@pytest.mark.parametrize("size", [1, 2])
def test_a_frozen_batch_is_freed_in_reshapes_tokens_and_resizes(size):
    editor = editor_of(
        f"""g (float[{size},4,2,2] x) => (float[{size},68] y) {{
            u = Resize (x, "", "", sizes)   r = Reshape (u, tokens)   c = Concat <axis=2> (token, r)
            t = Transpose <perm=[2,0,1]> (c)   rows = Reshape (t, merged)   m = MatMul (rows, w)
            back = Reshape (m, apart)   first = Transpose <perm=[1,0,2]> (back)   y = Reshape (first, flat)
        }}""",
        sizes=np.int64([size, 4, 4, 4]),
        tokens=np.int64([size, 4, 16]),
        token=np.repeat(normal(1, 4, 1), size, 0),
        merged=np.int64([17 * size, 4]),
        apart=np.int64([17, size, 4]),
        flat=np.int64([size, -1]),
        w=normal(4, 4),
    )
    editor.make_batch_dynamic(name="n")
    assert editor.model.tensors().loc["y", "shape"] == ("n", 68)
    assert_batches(editor, size, 4, 2, 2)
    editor.undo()
    editor.set_input_shapes(shapes={"x": (3 * size, 4, 2, 2)})
    assert_batches(editor, size, 4, 2, 2)


@pytest.mark.parametrize("size", [1, 2])
def test_index_tables_get_a_row_for_each_sample(size):
    editor = editor_of(
        f"""g (float[{size},3] x) => (float[{size},2] y) {{
            f = Reshape (x, all)   a = Gather (f, flat)   b = GatherND (x, pairs)   y = Sub (a, b)
        }}""",
        all=np.int64([-1]),
        flat=np.int64([[2, 1], [5, 4]])[:size],
        pairs=np.int64([[[0, 0], [0, 2]], [[1, 0], [1, 2]]])[:size],
    )
    editor.make_batch_dynamic()
    assert_batches(editor, size, 3)


@pytest.mark.parametrize(
    "body", ["s = Squeeze (x, zero)  y = Relu (s)", "r = Reshape (x, all)  s = Softmax (r)  y = Reshape (s, all)"]
)
def test_a_batch_that_cannot_be_freed_is_refused(body):
    editor = editor_of(f"g (float[1,4] x) => (float[4] y) {{ {body} }}", zero=np.int64([0]), all=np.int64([4]))
    with pytest.raises(oi.InspectorError, match="frozen"):
        editor.make_batch_dynamic()


def test_other_sizes_reach_the_outputs_or_are_refused():
    editor = editor_of(
        "g (float[1,2,4,4] x) => (float[1,2,2,2] y) { y = MaxPool <kernel_shape=[2,2], strides=[2,2]> (x) }"
    )
    editor.set_input_shapes(shapes={"x": "1x2x8x6"})
    assert [dim.dim_value for dim in editor.model.to_proto().graph.output[0].type.tensor_type.shape.dim] == [1, 2, 4, 3]
    editor.append("Reshape", "y", shape=[1, 24])
    with pytest.raises(oi.InspectorError, match="Reshape"):
        editor.set_input_shapes(shapes={"x": (1, 2, 4, 4)})


NORM = """g (float[2,8] x) => (float[2,16] y) {
    [project] h = MatMul (x, w)   [square] q = Mul (h, h)   [mean] m = ReduceMean (q, last)
    [root] r = Sqrt (m)   [scale] n = Div (h, r)   [up] y = Resize (n, "", s)
}"""


@pytest.fixture
def editor():
    return editor_of(NORM, w=normal(8, 8), last=np.int64([1]), s=np.float32([1, 2]))


def test_float16_keeps_in_float32_what_the_trace_shows_would_overflow(editor):
    x = 300 * normal(2, 8, seed=1)
    editor.to_float16(inputs=x.tolist())
    types = editor.model.tensors().dtype
    assert [types[name] for name in "xwqmns"] == ["float32", "float16", "float32", "float32", "float16", "float32"]
    np.testing.assert_allclose(run(editor.model, x)[0], run(editor.original, x)[0], atol=1e-2)
    assert oi.trace(editor.model, x).to_frame()["inf"].sum() == 0


def test_float16_inputs_and_outputs_need_no_casts(editor):
    editor.to_float16(convert_io=True)
    assert ops(editor.model) == ops(editor.original)
    x = normal(2, 8, seed=1)
    np.testing.assert_allclose(run(editor.model, x.astype(np.float16))[0], run(editor.original, x)[0], atol=1e-2)


@pytest.mark.parametrize(
    "groups", [[["square", "mean", "root"]], [["square"], ["mean"], ["root"]], [["root"], ["mean"], ["square"]]]
)
def test_run_in_float32_leaves_no_float16_between_its_nodes(editor, groups):
    editor.to_float16()
    for nodes in groups:
        editor.run_in_float32(nodes)
    x = 300 * normal(2, 8, seed=1)
    assert oi.trace(editor.model, x).to_frame()["inf"].sum() == 0
    np.testing.assert_allclose(run(editor.model, x)[0], run(editor.original, x)[0], atol=1e-2)


def test_kept_nodes_and_tiny_constants_stay_in_float32():
    editor = editor_of(
        "g (float[4] x) => (float[4] y) { a = Add (x, eps)  [k] b = Mul (a, w)  y = Mul (b, w) }",
        eps=np.float32(1e-12),
        w=normal(4),
    )
    editor.to_float16(keep="k")
    assert set(editor.model.tensors().dtype[["eps", "a", "b", "w"]]) == {"float32"} and "Cast" in ops(editor.model)


def test_a_frozen_mask_that_is_indexed_by_sample_repeats():
    text = """g (float[1,3] x) => (float[1,3] y) {
        s = Shape (x)  n = Gather (s, zero)  r = Range (zero, n, one)  u = Unsqueeze (r, last)
        m = Mul (u, three)  i = Add (m, columns)  picked = Gather (mask, i)  y = Mul (x, picked) }"""
    mask, x = np.float32([1, 0, 2]), normal(4, 3)
    editor = editor_of(text, zero=0, one=1, three=3, last=[1], columns=[[0, 1, 2]], mask=mask)
    editor.make_batch_dynamic()
    np.testing.assert_array_equal(run(editor.model, x)[0], x * mask)
