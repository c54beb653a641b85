"""Saves that race or are killed, and outputs that name an input."""

import os
import signal
import subprocess
import sys

import pytest

import inspector as oi
from inspector._files import atomic
from tests.samples import dense, same_model, save_external

PAIR = ["m.onnx", "m.onnx.data"]
# Each line of stdin starts one save, in a process of its own. It kills itself at the given call that touches the disk.
SAVER = """
import itertools, os, signal, sys
import inspector as oi
model = oi.load(sys.argv[1])
for line in sys.stdin:
    if os.fork() == 0:
        calls, (path, fatal) = itertools.count(1), line.rsplit(" ", 1)
        def deadly(function):
            def call(*args, **options):
                if next(calls) == int(fatal):
                    os.kill(os.getpid(), signal.SIGKILL)
                return function(*args, **options)
            return call
        os.replace, os.fsync, os.unlink = map(deadly, (os.replace, os.fsync, os.unlink))
        model.save(path, external_data=True)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


def variant(seed):
    """Graph and weights both differ, so that a mix of two is neither."""
    model = dense(seed)
    model.graph.node[2].attribute[0].f = seed / 8
    return model


@pytest.fixture(scope="module")
def savers(tmp_path_factory):
    if not hasattr(os, "fork"):
        pytest.skip("needs fork")
    sources = [save_external(variant(seed), tmp_path_factory.mktemp("source") / "m.onnx") for seed in (1, 2)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, "-c", SAVER, source], **pipes) for source in sources]
    yield processes
    for process in processes:
        process.communicate()


def saved_by(processes, path, fatal=0):
    for process in processes:
        print(path, fatal, file=process.stdin, flush=True)
    return [int(process.stdout.readline()) for process in processes]


def test_two_processes_that_save_at_once_leave_one_whole_model(savers, tmp_path):
    for _ in range(15):
        assert saved_by(savers, tmp_path / "m.onnx") == [0, 0]
        assert any(same_model(tmp_path / "m.onnx", variant(seed)) for seed in (1, 2))
        assert sorted(os.listdir(tmp_path)) == PAIR


def test_the_next_save_removes_what_a_killed_one_left(savers, tmp_path_factory):
    for fatal in range(1, 100):
        path = save_external(variant(3), tmp_path_factory.mktemp("killed") / "m.onnx")
        if (codes := saved_by(savers[:1], path, fatal)) == [0]:
            break
        assert codes == [-signal.SIGKILL]
        assert any(same_model(path, variant(seed)) for seed in (1, 3))
        assert saved_by(savers[1:], path) == [0] and same_model(path, variant(2))
        assert len(os.listdir(path.parent)) == 2
    assert 10 < fatal < 99


def test_saving_works_without_unnamed_files(tmp_path, monkeypatch):
    monkeypatch.setattr(atomic, "_unnamed_file", lambda folder: None)
    path = save_external(variant(1), tmp_path / "m.onnx")
    oi.load(variant(2)).save(path, external_data=True)
    assert same_model(path, variant(2)) and sorted(os.listdir(tmp_path)) == PAIR


@pytest.mark.parametrize("name", PAIR)
@pytest.mark.parametrize("spelling", ["plain", "dots", "symbolic link", "hard link", "linked folder"])
def test_no_side_output_replaces_a_model_or_its_weights(name, spelling, tmp_path):
    editor, path = oi.Editor(save_external(dense(), tmp_path / "m.onnx")), tmp_path / name
    before, other = path.read_bytes(), tmp_path / "other"
    if spelling == "dots":
        path = tmp_path / ".." / tmp_path.name / name
    elif spelling == "linked folder":
        other.symlink_to(tmp_path)
        path = other / name
    elif spelling != "plain":
        (os.symlink if spelling == "symbolic link" else os.link)(path, other)
        path = other
    with pytest.raises(oi.InspectorError, match="would be lost"):
        editor.save_recipe(path)
    assert path.read_bytes() == before


def test_a_file_may_replace_one_of_its_own_kind_or_one_that_was_deleted(tmp_path):
    editor, path = oi.Editor(dense()), tmp_path / "out"
    editor.apply(oi.load_recipe(editor.save_recipe(path)))
    editor.save_recipe(path)
    with pytest.raises(oi.InspectorError, match="it is a recipe"):
        editor.save(path)
    path.unlink()
    assert same_model(editor.save(path), dense())
