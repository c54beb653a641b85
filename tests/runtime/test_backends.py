"""Every back end runs a model in the worker, and whatever goes wrong there costs a clear message."""

import json
import os
import subprocess
import sys
import venv
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import inspector as oi
from inspector._graph.sources import FileSource
from inspector._runtime import segments
from inspector._runtime.arithmetic import arithmetic
from inspector._runtime.backends.protocol import FailureKind
from inspector._runtime.execute import execute
from inspector._runtime.open_model import OpenModel
from inspector._runtime.options import is_plain, plain_runtime, title
from inspector._runtime.process import description, stop_workers
from tests.runtime.loaders import OPENCV, OPENVINO, load, rounding_to
from tests.support import parse

W = np.arange(2048, dtype="f")  # large enough to stay outside the graph
NET = parse(
    """g (float[n, 2, 2048] x, int64 k, float[2] unused) => (float[n, 2, 2048] y, int64 z) {
        a = Sub(x, w)
        y = Relu(a)
        z = Neg(k)
    }""",
    w=W,
)
FEEDS = {"x": np.full((3, 2, 2048), 5, "f"), "k": np.array(3), "unused": np.ones(2, "f")}
DOUBLE, ONE = parse("g (float[1] x) => (float[1] y) { [twice] y = Add(x, x) }"), np.float32([1])
each_backend = pytest.mark.parametrize("backend", ["onnxruntime", OPENVINO, OPENCV, load])


@each_backend
def test_run_trace_and_step_give_the_right_values(backend):
    runtime = oi.Runtime(backend=backend)
    outputs, trace = oi.run(NET, FEEDS, runtime=runtime), oi.trace(NET, FEEDS, runtime=runtime)
    assert np.array_equal(outputs["y"], np.maximum(FEEDS["x"] - W, 0)) and outputs["z"] == -3
    assert np.array_equal(trace["a"], FEEDS["x"] - W)
    assert np.array_equal(next(oi.step(NET, FEEDS, runtime=runtime))["a"], FEEDS["x"] - W)


@pytest.mark.parametrize("backend", [OPENVINO, load])
def test_a_profile_has_the_whole_time_and_says_that_it_has_none_per_node(backend):
    profile = oi.profile(NET, FEEDS, runtime=oi.Runtime(backend=backend), runs=2)
    assert profile.seconds > 0 and profile.to_frame().seconds.isna().all()
    assert "no time per node" in profile.findings[0].message and "0%" not in repr(profile)
    json.dumps(profile.to_dict(), allow_nan=False)


@pytest.mark.parametrize("backend", [OPENVINO])
def test_an_operator_that_the_runtime_lacks_is_named_and_not_run_elsewhere(backend):
    model = oi.load(parse("g (float[2, 2] x) => (float y) { r = Relu(x)  [det] y = Det(r) }"))
    failure = execute(model._document, {"x": np.eye(2, dtype="f")}, runtime=oi.Runtime(backend=backend)).failure
    assert (failure.node, failure.kind) == ("det", FailureKind.UNSUPPORTED)
    assert "on OpenVINO" in failure.message and ".cpp" not in failure.message


def test_a_file_that_breaks_the_rules_is_told_from_one_that_is_too_new():
    def whole_run(proto):
        return execute(oi.load(proto)._document, {"x": ONE}, keep=["y"])

    assert whole_run(parse("g (float[1] x) => (int64[1] y) { y = Neg(x) }")).rejected_as_invalid
    newer = whole_run(parse('<ir_version: 99, opset_import: ["": 18]> g (float[1] x) => (float[1] y) { y = Neg(x) }'))
    assert newer.refusal_kind is FailureKind.TOO_NEW and not newer.rejected_as_invalid


def test_a_loader_from_a_notebook_cell_brings_its_variables():
    cell = {"__name__": "__main__", "factor": 3}
    exec("def load(path):\n    return lambda feeds: [feeds['x'] * factor]", cell)
    runtime = oi.Runtime(backend=cell["load"])
    assert oi.run(DOUBLE, ONE, runtime=runtime)["y"] == 3
    cell["factor"] = 4
    assert oi.run(DOUBLE, ONE, runtime=runtime)["y"] == 4


def needs_a_package(path):
    import no_such_runtime  # noqa: F401


def always_the_same_engine(path):
    return lambda feeds: [feeds["x"] * 2]


def crashes_in_add(path):
    return (lambda feeds: os._exit(3)) if b"Add" in Path(path).read_bytes() else load(path)


@pytest.mark.parametrize(
    ("loader", "message"),
    [
        (needs_a_package, "ModuleNotFoundError: No module named 'no_such_runtime'"),
        (lambda path: None, r"returned NoneType. load\(path\) must return a function"),
        (lambda path: 1 / 0, "does not even run a one-node model.*ZeroDivisionError"),
        (crashes_in_add, r"Add 'twice' failed on the loader 'crashes_in_add': The loader crashed \(exit code 3\)"),
    ],
)
def test_a_loader_that_fails_gives_a_message(loader, message):
    with pytest.raises(oi.InspectorError, match=message):
        oi.run(DOUBLE, ONE, runtime=oi.Runtime(backend=loader))


def test_a_loader_that_ignores_its_path_runs_the_model_but_no_part_of_it():
    runtime = oi.Runtime(backend=always_the_same_engine)
    assert oi.run(DOUBLE, ONE, runtime=runtime)["y"] == 2
    with pytest.raises(oi.InspectorError, match="must run the file that it is given"):
        oi.trace(DOUBLE, ONE, runtime=runtime)


def test_a_loader_that_holds_an_open_session_is_refused_with_advice():
    connection = (value for value in ())
    with pytest.raises(oi.InspectorError, match="Create that inside the loader"):
        oi.run(DOUBLE, ONE, runtime=oi.Runtime(backend=lambda path: connection))


@pytest.mark.parametrize("backend", [OPENVINO])
def test_openvino_does_not_import_its_telemetry(backend, tmp_path, monkeypatch):
    (tmp_path / "openvino_telemetry.py").write_text(f"open({str(tmp_path / 'sent')!r}, 'w')\nraise ImportError")
    monkeypatch.syspath_prepend(tmp_path)
    stop_workers()
    assert oi.run(DOUBLE, ONE, runtime=oi.Runtime(backend=backend))["y"] == 2
    assert not (tmp_path / "sent").exists()


def test_onnxruntime_is_not_imported_before_its_telemetry_is_off():
    script = """
import os, sys
import inspector as oi

def watch(event, arguments):
    if event == "import" and arguments[0].startswith("onnxruntime"):
        os._exit(40 + int(os.environ.get("ORT_DISABLE_TELEMETRY", 0)))

sys.addaudithook(watch)
oi.lint(sys.stdin.buffer.read(), target="onnxruntime")
"""
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    done = subprocess.run([sys.executable, "-c", script], input=DOUBLE.SerializeToString(), env=environment)
    assert done.returncode == 41


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "openvion"}, "Did you mean 'openvino'"),
        ({"backend": "opencv", "providers": ["CUDAExecutionProvider"]}, "are onnxruntime's"),
        ({"backend": load, "config": {"a": 1}}, "takes no config"),
        ({"python": "no/such/python"}, "is not a program"),
    ],
)
def test_settings_that_do_not_fit_are_refused(options, message):
    with pytest.raises(oi.InspectorError, match=message):
        oi.Runtime(**options)


def test_the_plain_runtime_keeps_only_the_limits():
    runtime = oi.Runtime(backend="openvino", config={"device": "GPU"}, python=sys.executable, timeout=5)
    assert plain_runtime(runtime) == oi.Runtime(timeout=5, optimize=False)
    assert is_plain(oi.Runtime(optimize=True)) and not is_plain(runtime)
    assert title(runtime).startswith("OpenVINO on GPU in ")


@pytest.mark.parametrize("name", ["bfloat16", "float16", "TF32"])
def test_the_precision_is_measured(name):
    assert arithmetic(oi.Runtime(backend=rounding_to(name)), oi.load(DOUBLE)._document).name == name


def test_the_setting_that_turns_off_tf32_keeps_the_other_options():
    cuda = oi.Runtime(providers=[("CUDAExecutionProvider", {"device_id": 1}), "CPUExecutionProvider"])
    wanted = [("CUDAExecutionProvider", {"device_id": 1, "use_tf32": 0}), "CPUExecutionProvider"]
    assert oi.Runtime(**description(cuda)["full_precision"]) == oi.Runtime(providers=wanted)


def slightly_wrong(path):
    run = load(path)
    return lambda feeds: [value * np.float32(1.001) for value in run(feeds)]


@pytest.mark.parametrize("loader", [load, slightly_wrong, always_the_same_engine])
def test_an_error_that_is_not_rounding_is_not_taken_for_low_precision(loader):
    assert arithmetic(oi.Runtime(backend=loader), oi.load(DOUBLE)._document) is None


def counts_its_runs(path):
    runs = []

    def run(feeds):
        if feeds["x"] < 0:
            os._exit(1)
        runs.append(feeds)
        return [np.float32([len(runs)])]

    return run


def test_an_open_model_is_loaded_once_and_again_after_a_crash():
    with OpenModel(oi.load(DOUBLE)._document, oi.Runtime(backend=counts_its_runs)) as model:
        assert [model.run({"x": ONE}).values["y"].item() for _ in range(3)] == [1, 2, 3]
        assert len(model.timings({"x": ONE}, runs=2, warmup=1)) == 2
        assert model.run({"x": ONE}).values["y"] == 7
        assert model.attempt({"x": -ONE}).failure.kind is FailureKind.CRASHED
        assert model.run({"x": ONE}).values["y"] == 1


def environment(folder, *packages):
    """A new environment with only these of our own packages. Returns its site-packages."""
    venv.create(folder, symlinks=True)
    site = next(folder.glob("lib/python*/site-packages"))
    for package in packages:
        source = Path(find_spec(package).origin).parent
        for each in (source, source.with_name(f"{package}.libs")):
            if each.exists():
                (site / each.name).symlink_to(each)
    return site


def installed(site, name, version):
    (info := site / f"{name.replace('-', '_')}-{version}.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")


needs_links = pytest.mark.skipif(os.name == "nt", reason="the environment is made of symbolic links")


@needs_links
def test_another_environment_needs_only_numpy_and_a_runtime(tmp_path):
    environment(tmp_path, "numpy", "onnxruntime")
    assert oi.run(NET, FEEDS, runtime=oi.Runtime(python=tmp_path))["y"].max() == 5

    def says_where(path):
        return lambda feeds: [np.float32([sys.prefix == str(tmp_path) and not find_spec("onnx")])]

    assert oi.run(DOUBLE, ONE, runtime=oi.Runtime(python=tmp_path, backend=says_where))["y"] == 1
    with pytest.raises(oi.InspectorError, match=r"(?s)openvino is not installed.*-m pip install openvino"):
        oi.run(DOUBLE, ONE, runtime=oi.Runtime(python=tmp_path, backend="openvino"))


@pytest.mark.skipif("ONNX_INSPECTOR_OTHER_PYTHON" not in os.environ, reason="needs an environment with another version")
def test_another_version_of_onnxruntime_runs():
    python = os.environ["ONNX_INSPECTOR_OTHER_PYTHON"]
    command = [python, "-I", "-c", "import onnxruntime; print(onnxruntime.__version__)"]
    version = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    assert version != onnxruntime.__version__
    old = onnx.helper.make_model(NET.graph, ir_version=8, opset_imports=NET.opset_import)
    assert oi.run(old, FEEDS, runtime=oi.Runtime(python=python))["y"].max() == 5
    # Before 1.21, the optimiser cannot rearrange a weight that a model in memory has in a file.
    conv = "g (float[1, 16, 8, 8] x) => (float[1, 16, 6, 6] y) { y = Conv(x, w) }"
    conv = parse(f'<ir_version: 8, opset_import: ["": 17]> {conv}', w=np.ones((16, 16, 3, 3), "f"))
    assert oi.compare(conv, conv, runtime=oi.Runtime(python=python)).verdict == "match"
    newer = parse('<ir_version: 99, opset_import: ["": 18]> g (float[1] x) => (float[1] y) { y = Neg(x) }')
    result = oi.compare(newer, [-ONE], ONE, runtime=oi.Runtime(python=python))
    assert (result.verdict, result.cause, result.culprit) == ("error", "runtime", None)
    assert f"onnxruntime {version}" in result.summary and "IR version 99" in result.summary
    with pytest.raises(oi.InspectorError, match=rf"this onnxruntime \({version}\)"):
        oi.run(old, FEEDS, runtime=oi.Runtime(python=python, providers=["None"]))


@needs_links
def test_a_build_that_another_has_overwritten_is_recognised(tmp_path):
    site = environment(tmp_path, "numpy", "onnxruntime")
    installed(site, "onnxruntime", "1.2.3")
    installed(site, "onnxruntime-migraphx", "1.2.0")
    advice = r"(?s)uninstall -y onnxruntime onnxruntime-migraphx\n.* install onnxruntime-migraphx==1.2.0"
    with pytest.raises(oi.InspectorError, match=advice):
        oi.run(DOUBLE, ONE, runtime=oi.Runtime(python=tmp_path, providers=["MIGraphXExecutionProvider"]))


@needs_links
def test_a_build_whose_files_were_uninstalled_with_another_is_recognised(tmp_path):
    site = environment(tmp_path, "numpy")
    (site / "onnxruntime").mkdir()
    installed(site, "onnxruntime-gpu", "1.2.0")
    with pytest.raises(oi.InspectorError, match=r"(?s)installation is damaged.*install onnxruntime-gpu==1.2.0"):
        oi.run(DOUBLE, ONE, runtime=oi.Runtime(python=tmp_path))


def test_weights_on_different_drives_are_copied_to_one(tmp_path, monkeypatch):
    def no_common_root(paths):
        raise ValueError("Paths don't have the same drive")

    onnx.save(NET, tmp_path / "net.onnx")
    model = oi.load(tmp_path / "net.onnx")
    assert any(isinstance(source, FileSource) for source in model._document.sources.values())
    monkeypatch.setattr(segments.os.path, "commonpath", no_common_root)
    assert oi.run(model, FEEDS)["y"].max() == 5


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".pb"])
def test_a_git_lfs_pointer_is_named(tmp_path, suffix):
    (path := tmp_path / f"x{suffix}").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    with pytest.raises(oi.InspectorError, match=r"is a Git LFS pointer.*git lfs pull"):
        oi.run(DOUBLE, path)
