import io
import os
import pickle
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import inspector as oi
from inspector._files.reading import read_weightless
from inspector._files.wire import field_head
from inspector._graph import limits
from tests.samples import SAMPLES, dense, save_external, weights
from tests.support import parse


@pytest.mark.parametrize("name", SAMPLES)
def test_every_way_in_saves_back_the_same_bytes(name, tmp_path):
    proto = SAMPLES[name]()
    data = proto.SerializeToString()
    path = tmp_path / "a model é.onnx"
    path.write_bytes(data)
    with path.open("rb") as file:
        for source in (path, str(path), data, io.BytesIO(data), file, proto):
            model = oi.load(source)
            assert model.to_proto() == proto
            assert model.save(tmp_path / "out.onnx").read_bytes() == data
    assert proto.SerializeToString() == data


@pytest.mark.parametrize("name", ["dense", "nested", "typed_fields"])
def test_opening_reads_no_weights(name):
    class Counting(io.BytesIO):
        count = 0

        def read(self, size):
            self.count += size
            return super().read(size)

    proto = SAMPLES[name]()
    if name == "typed_fields":
        del proto.graph.initializer[2:]  # varints have to be read
    data = proto.SerializeToString()
    file = Counting(data)
    read_weightless(file, len(data))
    assert len(data) > 8000 and file.count < 2500


def test_values_come_from_wherever_they_are_stored():
    document = oi.load(SAMPLES["typed_fields"]().SerializeToString())._document
    for name, dtype in {"f": np.float32, "d": np.float64, "h": np.float16, "i": np.int64}.items():
        np.testing.assert_array_equal(document.constant(name), (np.arange(1100) % 7).astype(dtype), strict=True)
    document = oi.load(SAMPLES["narrow_types"]().SerializeToString())._document
    for name in ("b16", "f8", "i4"):
        np.testing.assert_array_equal(document.constant(name).astype(int), np.arange(8200) % 5 - 2)


def test_a_later_change_to_the_proto_does_not_reach_the_model():
    proto = dense()
    model = oi.load(proto)
    proto.graph.initializer[0].raw_data = bytes(32 * 48 * 4)
    assert model.to_proto() == dense()


def test_repeated_weights_keep_their_places():
    proto = dense()
    proto.graph.initializer[2].name = "w1"
    assert oi.load(proto).to_proto() == proto


def test_names_that_are_not_utf8_become_text():
    model = oi.load(SAMPLES["latin_1_names"]())
    assert all(isinstance(name, str) for name in (*model.inputs, *model.nodes().index, *model.tensors().index))
    assert not model.findings


def test_home_and_relative_paths(tmp_path, monkeypatch):
    save_external(dense(), tmp_path / "m.onnx")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))  # on Windows
    monkeypatch.chdir(tmp_path)
    models = oi.load("~/m.onnx"), oi.load("m.onnx")
    monkeypatch.chdir("/")
    for model in models:
        assert model.path == tmp_path / "m.onnx"
        np.testing.assert_array_equal(model._document.constant("w1"), weights(32, 48))


def test_a_buffer_that_was_just_written():
    buffer = io.BytesIO()
    onnx.save(dense(), buffer)
    assert oi.load(buffer).to_proto() == dense()


EXACT_TEXT = pytest.mark.needs(onnx="1.24", reason="older onnx rounds weights in its text syntax")
NAMED_DEPTH = pytest.mark.needs(protobuf="6", reason="older protobuf does not say why it cannot parse")


@pytest.mark.parametrize("suffix", [pytest.param(".onnxtxt", marks=EXACT_TEXT), ".txtpb", ".json"])
def test_text_formats(suffix, tmp_path):
    if suffix == ".onnxtxt" and "0.123456789" not in onnx.printer.to_text(parse("g () => (w) {}", w=0.123456789)):
        with pytest.raises(oi.InspectorError, match="without loss"):  # this onnx prints too few digits
            oi.load(dense()).save(tmp_path / f"m{suffix}")
        return
    path = oi.load(dense()).save(tmp_path / f"m{suffix}")
    assert "LeakyRelu" in path.read_text()
    for source in (path, path.read_bytes()):
        np.testing.assert_array_equal(oi.load(source)._document.constant("w1"), weights(32, 48))


@pytest.mark.parametrize("suffix", [".onnxtxt", ".txtpb", ".json"])
def test_a_text_format_that_would_lose_something_is_refused(suffix, tmp_path):
    with pytest.raises(oi.InspectorError, match="without loss"):
        oi.load(SAMPLES["annotated"]()).save(tmp_path / f"m{suffix}")


def checkpoint():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}))
    return buffer.getvalue()


WRONG = {
    "empty": b"",
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n",
    "HTML": b"\n<!DOCTYPE html><html><body>404</body></html>",
    "PyTorch checkpoint or": checkpoint(),
    "pickle": pickle.dumps({"weight": [1.0]}, protocol=2),
    "safetensors": (8).to_bytes(8, "little") + b'{"w":{}}',
    r"\.ort": b"\x14\0\0\0ORTM" + bytes(40),
    "cut short": dense().SerializeToString()[:9000],
    "no graph": onnx.numpy_helper.from_array(weights(3)).SerializeToString(),
    "not an ONNX model": b"hello, world",
    "not a model in ONNX in JSON": b'{"architectures": ["BertModel"]}',
    "not a model in ONNX's text syntax": b"<ir_version: 8> g (float[3] x) => {",
}


@pytest.mark.parametrize("what", WRONG)
def test_wrong_files_are_named(what, tmp_path):
    (path := tmp_path / "net.onnx").write_bytes(WRONG[what])
    with pytest.raises(oi.InspectorError, match=f"net.onnx .*{what}"):
        oi.load(path)


def test_a_pickle_is_not_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(oi.InspectorError, match="pickle"):
        oi.load(pickle.dumps(Trap()))
    assert not (tmp_path / "ran").exists()


def test_a_wrong_path_lists_the_models_beside_it(tmp_path):
    onnx.save(dense(), tmp_path / "net.onnx")
    os.mkfifo(tmp_path / "pipe")
    for name, message in {
        "nte.onnx": "does not exist.*'net.onnx'",
        "": "folder.*'net.onnx'",
        "pipe": "regular",
    }.items():
        with pytest.raises(oi.InspectorError, match=message):
            oi.load(tmp_path / name)


@pytest.mark.parametrize("source", [None, 3, dense().graph, onnx.ModelProto(), "a\0b", "x" * 5000])
def test_what_is_no_model_is_refused(source):
    with pytest.raises(oi.InspectorError):
        oi.load(source)


def nested_bytes(depth, padding):
    graph = onnx.GraphProto(doc_string="x" * padding).SerializeToString()
    for _ in range(depth):
        for number in (6, 5, 1):  # in an attribute, in a node, in a graph
            graph = field_head(number, len(graph)) + graph
    return b"\x08\x08" + field_head(7, len(graph)) + graph


@pytest.mark.parametrize("padding", [pytest.param(0, marks=NAMED_DEPTH), 5000])
def test_nesting_is_limited(padding):
    assert len(oi.load(nested_bytes(30, padding))._document.nodes) == 30
    for depth in (31, 40, 3000):
        with pytest.raises(oi.InspectorError, match="nested more than 30"):
            oi.load(nested_bytes(depth, padding))


def test_deep_text_does_not_reach_the_parser():
    with pytest.raises(oi.InspectorError, match="nested too deep"):
        oi.load(b"<ir_version: 8> g (" + b"seq(" * 200_000)


def test_nodes_are_limited(monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODES", 3000)
    proto = helper.make_model(onnx.GraphProto(node=[onnx.NodeProto()] * 3001))
    for source in (proto, proto.SerializeToString()):
        with pytest.raises(oi.InspectorError, match="more than 3,000 nodes"):
            oi.load(source)


def test_a_huge_sparse_weight_is_not_made_dense():
    proto = SAMPLES["sparse"]()
    proto.graph.sparse_initializer[0].dims[:] = [10**6, 10**6]
    with pytest.raises(oi.InspectorError, match=r"'s'.*limit for one tensor is 16"):
        oi.load(proto)._document.constant("s")


@pytest.mark.parametrize("index", [0, 1])
def test_a_weight_that_does_not_fit_its_shape_is_a_finding(index):
    proto = dense()
    tensor = proto.graph.initializer[index]
    tensor.raw_data = tensor.raw_data[:-4]
    model = oi.load(proto)
    assert [(f.rule, f.node) for f in model.findings] == [("damaged_weight", ["one", "bias"][index])]
    with pytest.raises(oi.InspectorError, match=f"{tensor.name}.*damaged"):
        model._document.constant(tensor.name)


def test_a_constant_of_absurd_size_is_shown_as_damaged():
    proto = parse("g () => (float[1] y) { [c] y = Constant<value = float[1] {1}>() }")
    proto.graph.node[0].attribute[0].t.dims[:] = [2**62] * 1000
    model = oi.load(proto)
    assert ("damaged_weight", "c") in {(finding.rule, finding.node) for finding in model.findings}
    assert isinstance(model.nodes().loc["c", "attributes"]["value"], str)
    assert model.tensors().loc["y", "bytes"] is None


@pytest.mark.parametrize("size", [32, 64])
def test_a_file_that_is_exported_again_says_so(size, tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(parse("g () => (float[] w) {}", w=weights(64, 64)), path)
    model = oi.load(path)
    onnx.save(parse("g () => (float[] w) {}", w=weights(size, 64, seed=1)), path)
    for use in (model.to_proto, lambda: model.save(tmp_path / "out.onnx")):
        with pytest.raises(oi.InspectorError, match="the file changed: reload"):
            use()
    assert os.listdir(tmp_path) == ["m.onnx"]


@pytest.mark.parametrize("step", [1, 2])
def test_a_second_export_is_noticed_on_a_drive_that_stamps_whole_seconds(step, tmp_path):
    path = tmp_path / "m.onnx"

    def export(seed):
        onnx.save(parse("g () => (float[] w) {}", w=weights(64, 64, seed=seed)), path)
        os.utime(path, (int(time.time()) // step * step,) * 2)

    export(0)
    model = oi.load(path)
    export(1)
    with pytest.raises(oi.InspectorError, match="the file changed: reload"):
        model.to_proto()


@pytest.mark.skipif(sys.platform != "linux", reason="counts descriptors in /proc")
def test_no_descriptor_is_held(tmp_path):
    save_external(dense(), tmp_path / "m.onnx", all_tensors_to_one_file=False)
    model = oi.load(tmp_path / "m.onnx")
    assert model.to_proto() == onnx.load(tmp_path / "m.onnx")
    assert not [fd for fd in Path("/proc/self/fd").iterdir() if fd.resolve().is_relative_to(tmp_path)]


@pytest.mark.parametrize("read", [oi.load_recipe, lambda path: oi.lint(dense(), target=path)], ids=["recipe", "target"])
def test_a_git_lfs_pointer_in_place_of_another_file_is_named(read, tmp_path):
    (path := tmp_path / "file").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    with pytest.raises(oi.InspectorError, match="is a Git LFS pointer"):
        read(path)
