from collections import UserDict

import numpy as np
import onnx
import pytest
import torch

import inspector as oi
from inspector._runtime.inputs import InputRefused, prepare_inputs
from tests.support import parse

ONE = parse("g (float[n, 2] x) => (float[n, 2] y) { y = Neg(x) }")
TWO = parse("g (int64[n] ids, float[n] x) => (int64[n] a, float[n] b) { a = Neg(ids)  b = Neg(x) }")
X = np.float32([[1, 2], [3, 4]])


@pytest.mark.parametrize(
    "given",
    [
        X,
        (X,),
        [X],
        {"x": X},
        X.tolist(),
        list(X),
        np.asfortranarray(X),
        X.astype(">f4"),
        X.astype(np.int64),
        torch.tensor(X.T.copy(), requires_grad=True).T,
        torch.tensor(X, dtype=torch.bfloat16),
        list(torch.tensor(X)),
        UserDict(x=torch.tensor(X)),
        onnx.numpy_helper.from_array(X),
    ],
)
def test_one_input_in_many_forms(given):
    assert oi.run(ONE, given)["y"].tolist() == [[-1, -2], [-3, -4]]


def test_conversions_and_unused_keys_are_told():
    result = oi.run(TWO, {"x": np.float64([0.1]), "ids": np.int32([7]), "labels": None})
    assert (result["a"].dtype, result["b"].dtype) == (np.int64, np.float32)
    for words in ("from int32 to int64", "from float64 to float32", "no input 'labels'"):
        assert words in repr(result)


def test_files(tmp_path):
    ids, x = np.int64([7]), np.float32([2])
    np.save(tmp_path / "ids.npy", ids)
    np.savez(tmp_path / "named.npz", x=x, ids=ids)
    np.savez(tmp_path / "ordered.npz", ids, x)
    for index, array in enumerate((ids, x)):
        onnx.save_tensor(onnx.numpy_helper.from_array(array), tmp_path / f"input_{index}.pb")
    mixed = {"ids": str(tmp_path / "ids.npy"), "x": tmp_path / "input_1.pb"}
    for given in (tmp_path / "named.npz", tmp_path / "ordered.npz", tmp_path, mixed):
        assert [value.item() for value in oi.run(TWO, given).values()] == [-7, -2]


def test_bad_files_are_named_and_no_pickle_is_loaded(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}]))
    (tmp_path / "cut.npz").write_bytes(b"PK\x03\x04")
    for name, cause in (
        ("objects.npy", "pickles are never"),
        ("cut.npz", "zip"),
        ("no.npy", "No such"),
        ("x.pt", "npz"),
    ):
        with pytest.raises(oi.InspectorError, match=f"{name}.*{cause}"):
            oi.run(ONE, tmp_path / name)


@pytest.mark.parametrize(
    ("model", "given", "name", "message"),
    [
        (TWO, {"idz": [1], "x": [1.0]}, "ids", r"missing. The model takes 'ids' int64 \(n\), 'x'.*no input 'idz'"),
        (TWO, np.int64([1]), "x", "missing"),
        (TWO, ([1], [1.0], [2.0]), None, "3 inputs were given"),
        (TWO, ([1.5], [1.0]), "ids", "float64, but the model takes int64.*such as 1.5"),
        (TWO, (np.uint64([2**63]), [1.0]), "ids", "would change"),
        (TWO, ([1], [1e300]), "x", "would change"),
        (TWO, ([1], np.int64([2**24 + 1])), "x", "would change"),
        (TWO, (["a"], [1.0]), "ids", "is string"),
        (ONE, np.ones((2, 3), "f"), "x", r"shape \(2, 3\), but the model takes \(n, 2\)"),
        (ONE, np.ones(2, "f"), "x", "lacks the batch axis"),
        (ONE, [[1, 2], [3]], "x", "cannot be turned into an array"),
        (ONE, object(), "x", "not an array"),
    ],
)
def test_a_refused_input_is_named_with_what_would_do(model, given, name, message):
    with pytest.raises(InputRefused, match=message) as caught:
        oi.run(model, given)
    assert caught.value.input == name


def test_a_weight_that_is_also_an_input_may_be_given():
    model = parse("g (float[1] x, float[1] w) => (float[1] y) { y = Add(x, w) }", w=np.float32([1]))
    assert oi.run(model, [2.0])["y"].tolist() == [3]
    assert oi.run(model, {"x": [2.0], "w": [5.0]})["y"].tolist() == [7]


def test_made_up_tokens_stay_within_their_tables():
    model = parse(
        """g (int64[b, s] input_ids, int64[b, s] token_type_ids, int64[b, s] attention_mask) => (float[b, s, 4] y) {
            narrow = Cast <to = 6> (input_ids)
            a = Gather(words, narrow)
            b = Gather(types, token_type_ids)
            y = Add(a, b)
        }""",
        words=np.ones((9, 4), "f"),
        types=np.ones((2, 4), "f"),
    )
    feeds = prepare_inputs(model, None, dims={"s": 200}).feeds
    assert {value.shape for value in feeds.values()} == {(1, 200)}
    assert [set(value.flat) for value in feeds.values()] == [set(range(9)), {0, 1}, {1}]
    assert "made up with seed 0" in repr(oi.run(model))


def test_made_up_sizes_suit_the_first_layer_and_follow_the_seed():
    text = """g (float[a, b, c, d] x, float[a, ?] v) => (float[?, ?, ?, ?] y, float[a, 2] z) {
        y = Conv(x, w)  z = MatMul(v, m)
    }"""
    model = parse(text, w=np.ones((2, 5, 3, 3), "f"), m=np.ones((7, 2), "f"))
    first, again, other = (prepare_inputs(model, None, seed=seed).feeds for seed in (0, 0, 1))
    assert (first["x"].shape, first["v"].shape) == ((1, 5, 224, 224), (1, 7))
    assert first["v"].tolist() == again["v"].tolist() != other["v"].tolist()
    with pytest.raises(oi.InspectorError, match="no named axis 'batch'"):
        prepare_inputs(model, None, dims={"batch": 2})


def test_an_input_too_large_to_make_up_is_refused_at_once():
    with pytest.raises(oi.InspectorError, match="would take"):
        oi.run(parse("g (float[1000000, 1000000] x) => (float[?, ?] y) { y = Neg(x) }"))


@pytest.mark.parametrize("text, length", [("int64[n, phonemes]", 16), ("int64[n, 9]", 9), ("float[n, time, 2]", 16)])
def test_made_up_lengths_cover_the_sequence_and_scales_are_positive(text, length):
    voice = parse(f"g ({text} x, int64[n] x_lengths, float[30] scales) => (y) {{ y = Neg(x) }}")
    feeds = oi.run(voice).inputs
    assert feeds["x_lengths"].tolist() == [length]
    assert feeds["scales"].min() > 0.5


def test_a_failure_names_the_inputs_that_give_one_axis_two_sizes():
    masked = parse("g (float[seq] x, float[seq] mask) => (y) { y = Mul(x, mask) }")
    with pytest.raises(oi.InspectorError, match="'seq' is 3 in 'x' but 2 in 'mask'"):
        oi.run(masked, ([1, 2, 3], [1, 1]))
