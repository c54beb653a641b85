"""What only Windows forbids: changing a file that is open or mapped, and a relative path across drives."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import inspector as oi
from tests.samples import dense, save_external, weights
from tests.support import parse

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="needs Windows: see `make test-windows`")

X = weights(2, 32)
USES = {
    "run": lambda model: oi.run(model, X),
    "trace": lambda model: oi.trace(model, X),
    "compare": lambda model: oi.compare(model, model, X),
    "profile": lambda model: oi.profile(model, X, runs=1),
    "evaluate": lambda model: oi.evaluate(model, model, [X]),
}


@pytest.mark.parametrize("use", USES)
def test_a_model_can_be_saved_and_exported_over_right_after_a_run(use, tmp_path):
    path = save_external(dense(), tmp_path / "net.onnx")
    results = [USES[use](oi.load(path))]  # which a notebook would keep
    oi.load(dense(seed=1)).save(path, external_data=True)
    assert sorted(os.listdir(tmp_path)) == ["net.onnx", "net.onnx.data"]
    results.append(USES[use](oi.load(path)))
    for file in tmp_path.iterdir():  # as an exporter does
        file.write_bytes(b"")
        file.unlink()


def test_weights_can_lie_on_two_drives(tmp_path):
    with tempfile.TemporaryDirectory(dir=Path(__file__).parent) as folder:
        if Path(folder).drive == tmp_path.drive:
            pytest.skip("the repository and the temporary folder are on one drive")
        second = parse("g (float[N, 40] y) => (float[N, 40] z) { z = MatMul(y, w) }", w=weights(40, 40))
        editor = oi.Editor(save_external(dense(), tmp_path / "first.onnx"))
        editor.chain(save_external(second, Path(folder) / "second.onnx"))
        expected = oi.run(dense(), X)["y"] @ weights(40, 40)
        np.testing.assert_allclose(oi.run(editor.model, X)["z"], expected, rtol=1e-4, atol=1e-4)


def test_two_processes_that_save_at_once_leave_one_whole_model(tmp_path):
    script = (
        "import sys, inspector as oi, tests.samples\n"
        "model = oi.load(tests.samples.dense(int(sys.argv[1])))\n"
        "print(flush=True), input()\n"
        "for _ in range(20): model.save(sys.argv[2], external_data=True)"
    )
    path, pipes = tmp_path / "net.onnx", dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    savers = [subprocess.Popen([sys.executable, "-c", script, seed, path], **pipes) for seed in "12"]
    for saver in savers:
        saver.stdout.readline()
    for saver in savers:
        saver.stdin.write(b"\n")
        saver.stdin.flush()
    assert [saver.communicate()[1] for saver in savers] == [b"", b""]
    assert not oi.diff(onnx.load(path), dense(1)) or not oi.diff(onnx.load(path), dense(2))
    assert sorted(os.listdir(tmp_path)) == ["net.onnx", "net.onnx.data"]
