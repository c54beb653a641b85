import os
import shutil

import numpy as np
import onnx
import pytest

import inspector as oi
from tests.samples import SAMPLES, dense, same_model, save_external, weights


def relocated(path, location):
    proto = onnx.load(path, load_external_data=False)
    for tensor in proto.graph.initializer:
        tensor.external_data[0].value = str(location)
    path.write_bytes(proto.SerializeToString())


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model").mkdir()
    return save_external(dense(), tmp_path / "model" / "m.onnx")


@pytest.mark.parametrize("name", ["dense", "nested", "narrow_types"])
def test_external_data_reads_as_in_onnx(name, tmp_path):
    path = save_external(SAMPLES[name](), tmp_path / "m.onnx", convert_attribute=True)
    assert oi.load(path).to_proto() == onnx.load(path)


@pytest.mark.parametrize("way", ["parent", "absolute", "link", "linked folder", "backslash"])
def test_weights_outside_the_folder_need_to_be_named(way, path, tmp_path, monkeypatch):
    (store := tmp_path / "model-store").mkdir()
    path.with_name("m.onnx.data").rename(store / "w")
    path.with_name("link").symlink_to(store / "w")
    path.with_name("sub").symlink_to(store)
    locations = {"parent": "../model-store/w", "absolute": store / "w", "backslash": "..\\model-store\\w"}
    relocated(path, (locations | {"link": "link", "linked folder": "sub/w"})[way])
    monkeypatch.chdir(path.parent)
    for source in (path, "m.onnx"):
        with pytest.raises(oi.InspectorError, match=r"'w1'.*outside the model's folder.*data_folder"):
            oi.load(source)
    np.testing.assert_array_equal(oi.load(path, data_folder=store)._document.constant("w1"), weights(32, 48))


def test_every_place_for_a_tensor_is_checked(tmp_path):
    places = [
        lambda m: m.graph.sparse_initializer.add().indices,
        lambda m: m.graph.node[0].attribute.add().tensors.add(),
        lambda m: m.graph.node[0].attribute.add().sparse_tensor.values,
        lambda m: m.graph.node[0].attribute.add().graphs.add().initializer.add(),
        lambda m: m.functions.add().attribute_proto.add().t,
        lambda m: m.training_info.add().initialization.initializer.add(),
    ]
    for place in places:
        tensor = place(proto := dense())
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value="../private")
        (tmp_path / "m.onnx").write_bytes(proto.SerializeToString())
        with pytest.raises(oi.InspectorError, match="outside the model's folder"):
            oi.load(tmp_path / "m.onnx")


def test_a_proto_does_not_look_in_the_working_folder(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    proto = onnx.load(path, load_external_data=False)
    assert "data_folder" in oi.load(proto).findings[0].message
    assert oi.load(proto, data_folder=".").to_proto() == onnx.load(path)


def test_a_link_to_a_model_finds_its_weights(path, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (link := tmp_path / "elsewhere" / "latest.onnx").symlink_to(path)
    assert oi.load(link).to_proto() == onnx.load(path)


@pytest.fixture(params=["own blobs", "shared blobs"])
def snapshot(request, path, tmp_path):
    repository = tmp_path / "hub" / "models--org--name"
    folder = repository / "snapshots" / "abc123" / "onnx"
    for new in (folder, repository / "blobs", tmp_path / "hub" / "blobs" / "ab"):
        new.mkdir(parents=True)
    for name, blob in (("m.onnx", "111"), ("m.onnx.data", "222")):
        if request.param == "own blobs":
            shutil.copy(path.with_name(name), repository / "blobs" / blob)
        else:
            shutil.copy(path.with_name(name), tmp_path / "hub" / "blobs" / "ab" / blob)
            (repository / "blobs" / blob).symlink_to(f"../../blobs/ab/{blob}")
        (folder / name).symlink_to(f"../../../blobs/{blob}")
    return folder / "m.onnx"


def test_hugging_face_blobs_are_read_and_never_written(snapshot, path):
    blobs = {file.resolve(): file.read_bytes() for file in snapshot.parent.iterdir()}
    model = oi.load(snapshot)
    assert model.to_proto() == onnx.load(path)
    edited = model._derive(model._document.with_weight("w1", weights(32, 48, seed=9)))
    for version in (model, edited, model):
        version.save(snapshot)
        assert oi.load(snapshot)._document.constant("w1").tobytes() == version._document.constant("w1").tobytes()
    with pytest.raises(oi.InspectorError, match="Hugging Face"):
        edited.save(snapshot.parents[3] / "blobs" / "111")
    assert {blob: blob.read_bytes() for blob in blobs} == blobs


def test_a_snapshot_may_not_link_elsewhere(snapshot, path):
    snapshot.with_name("m.onnx.data").unlink()
    snapshot.with_name("m.onnx.data").symlink_to(path.with_name("m.onnx.data"))
    with pytest.raises(oi.InspectorError, match="outside"):
        oi.load(snapshot)


@pytest.mark.parametrize("fault", ["missing", "cut short", "Git LFS", "not a regular file"])
def test_a_model_without_its_weights_opens_with_a_finding(fault, path):
    data = path.with_name("m.onnx.data")
    head = data.read_bytes()[:7000]
    data.unlink()
    if fault == "not a regular file":
        os.mkfifo(data)
    elif fault != "missing":
        data.write_bytes(head if fault == "cut short" else b"version https://git-lfs.github.com/spec/v1\n")
    model = oi.load(path)
    (finding,) = model.findings
    assert (finding.rule, finding.severity) == ("missing_weights", "error")
    assert fault in finding.message and "m.onnx.data" in finding.message
    assert model.tensors().loc["y", "shape"] == ("batch", 40)
    with pytest.raises(oi.InspectorError, match=fault):
        model.to_proto()


def test_missing_weights_stay_referenced_but_only_in_their_own_folder(path, tmp_path):
    path.with_name("m.onnx.data").rename(tmp_path / "away")
    model = oi.load(path)
    with pytest.raises(oi.InspectorError, match=r"m\.onnx\.data.*own folder"):
        model.save(tmp_path / "out.onnx")
    model._derive(model._document.with_weight("w2", weights(48, 40, seed=2))).save(path)
    assert not path.with_name("m.onnx.data").exists()
    (tmp_path / "away").rename(path.with_name("m.onnx.data"))
    assert same_model(path, dense())


@pytest.mark.parametrize("offset", ["-1", "x"])
def test_a_bad_offset_is_named(offset, path):
    proto = onnx.load(path, load_external_data=False)
    proto.graph.initializer[0].external_data[1].value = offset
    with pytest.raises(oi.InspectorError, match=f"'w1' has offset '{offset}'"):
        oi.load(proto, data_folder=path.parent)
