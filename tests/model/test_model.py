import json
import pickle

import pytest

import inspector as oi
from tests.samples import SAMPLES, dense
from tests.support import parse


def test_strides_are_in_elements_and_symbolic_where_the_shape_is():
    text = "g (float[1, 1, 900, 91] x, int64[2, seq, 8] s) => (float[?, ?, ?, ?] y) { y = Relu(x) }"
    table = oi.load(parse(text)).tensors()
    assert tuple(table.loc["y", ["kind", "dtype", "size", "bytes"]]) == ("output", "float32", 81900, 327600)
    assert table.loc["y", "strides"] == (81900, 81900, 91, 1)
    assert tuple(table.loc["s", ["strides", "size", "bytes"]]) == (("8*seq", 8, 1), "16*seq", "128*seq")


def test_packed_types_count_their_bits():
    assert oi.load(SAMPLES["narrow_types"]()).tensors().loc["i4", "bytes"] == 4100


def test_nodes_by_operator():
    table = oi.load(dense()).nodes(op=["LeakyRelu", "Add"])
    assert list(table.index) == ["bias", "act"]
    assert tuple(table.loc["act", ["inputs", "outputs", "attributes"]]) == (("b",), ("c",), {"alpha": 0.5})
    assert oi.load(dense()).nodes(op="Conv").empty


def test_unnamed_and_repeated_nodes_get_stable_names():
    model = oi.load(SAMPLES["unnamed_repeated_and_unsorted"]())
    assert list(model.nodes().index) == list(oi.load(model.to_proto()).nodes().index) == ["n", "n#2", "Relu_a"]


def test_the_summary_counts_weights_wherever_they_are():
    summary = json.loads(json.dumps(oi.load(dense()).to_dict(), allow_nan=False))
    assert (summary["nodes"], summary["parameters"]) == (4, 32 * 48 + 48 + 48 * 40)
    assert summary["inputs"] == {"x": {"dtype": "float32", "shape": ["batch", 32]}}
    assert oi.load(SAMPLES["nested"]()).to_dict()["parameters"] == 2 * 1100 + 2
    assert oi.load(SAMPLES["sparse"]()).to_dict()["parameters"] == 1200


def test_names_stay_text_in_the_display():
    html = oi.load(parse('g (float[3] "<img src=x>") => (float[3] y) { y = Relu("<img src=x>") }'))._repr_html_()
    assert "<img" not in html and "&lt;img src=x&gt;" in html
    assert "Strides are counted in elements" in html


def test_a_model_can_go_to_another_process(tmp_path):
    model = oi.load(oi.load(dense()).save(tmp_path / "m.onnx"))
    assert pickle.loads(pickle.dumps(model)).to_proto() == dense()


def test_an_operator_in_the_wrong_case_is_no_empty_table():
    model = oi.load(parse("g (float[2] x) => (float[2] y) { y = Softmax(x) }"))
    assert model.nodes(op="Resize").empty
    with pytest.raises(oi.InspectorError, match="Did you mean 'Softmax'"):
        model.nodes(op="softmax")
