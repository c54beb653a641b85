import json
import os
import runpy
import subprocess
import sys

import nbformat
import onnx
import pytest

import inspector as oi
from inspector._cli import values
from inspector._cli.main import main
from tests.samples import dense
from tests.support import parse


def test_show(cli):
    assert "output y: float32 (8, 40)" in cli("show net.onnx --shape 8x32")
    assert "alpha=0.5" in cli("show net.onnx --nodes LeakyRelu --draw net.svg") and os.path.exists("net.svg")
    facts = cli("show net.onnx --dim batch=3 --tensors --json")
    assert {row["name"]: row["strides"] for row in facts["tensor_table"]}["y"] == [40, 1]
    assert "'gone'" in cli("show broken.onnx", code=1)


def test_a_name_cannot_drive_the_terminal(cli):
    proto = dense()
    proto.graph.node[0].name = proto.graph.input[0].name = proto.graph.node[0].input[0] = "\x1b]0;title\x07"
    onnx.save(proto, "net.onnx")
    out = cli("show net.onnx --nodes --tensors")
    assert "\x1b" not in out and r"\x1b]0;title" in out


def test_lint(cli):
    assert "No findings" in cli("lint net.onnx --dim batch=1")
    assert [f["node"] for f in cli("lint broken.onnx --json", code=1)["findings"] if f["severity"] == "error"] == [
        "bad"
    ]


def test_lint_fails_on_waste_only_when_asked_and_fixes_it(cli):
    text = "g (float[2, 3] x) => (float[2, 3] y) { a = Transpose(x)  b = Transpose(a)  y = Relu(b) }"
    onnx.save(parse(text), "waste.onnx")
    assert "fix: " in cli("lint waste.onnx --fix lean.onnx")
    cli("lint waste.onnx --fail-on info", code=1)
    assert [node.op_type for node in onnx.load("lean.onnx").graph.node] == ["Relu"]


@pytest.mark.parametrize(
    "reference",
    [
        "net.onnx",
        "net.onnx -i inputs.npz",
        "reference.py:build -i x=x.npy",
        "reference.py:with_inputs",
        "reference.py:function -i x.npy",
        "reference.py:Net",
    ],
)
def test_compare(reference, cli):
    assert cli(f"compare net.onnx {reference} --json")["verdict"] == "match"
    facts = cli(f"compare wrong.onnx {reference} --json", code=1)
    assert (facts["verdict"], facts["culprit"]) == ("mismatch", "act")


def test_compare_with_a_recording_and_repair(cli):
    oi.record(*runpy.run_path("reference.py")["with_inputs"]()).save("ref.recording")
    out = cli("compare wrong.onnx ref.recording --layers --repair fixed.onnx", code=1)
    assert "mismatch" in out.lower() and "'act'" in out
    assert oi.load("fixed.onnx").nodes().loc["act", "attributes"] == {"alpha": 0.5}
    cli("compare wrong.onnx ref.recording --atol 1000")


def test_nan_is_strict_json(cli):
    onnx.save(parse("g (float[9] x) => (float[9] y) { a = Sub(x, x)  [div] y = Div(a, a) }"), "nan.onnx")
    assert cli("compare nan.onnx nan.onnx --layers --json", code=1)["verdict"] == "nonfinite"


def test_a_model_that_does_not_run(cli):
    onnx.save(parse("g (float[2] x) => (float[2] y) { y = Add(x, x) }"), "whole.onnx")
    assert cli("compare broken.onnx whole.onnx --json", code=2)["verdict"] == "error"


def test_edit_in_order_with_recipe_and_diff(cli):
    saving = "-o out.onnx --save-recipe fix.json --save-script fix.py"
    cli(f"edit wrong.onnx {saving} --set op:LeakyRelu alpha=0.25 --set act alpha=0.5")
    assert onnx.load("out.onnx") == dense() == runpy.run_path("fix.py")["editor"].model.to_proto()
    cli("diff out.onnx net.onnx")
    assert "alpha" in cli("diff wrong.onnx net.onnx", code=1)
    facts = cli("edit wrong.onnx -o out.onnx --recipe fix.json --json --do", "append('ArgMax', 'y', axis=1)")
    assert [step["method"] for step in facts["edits"]] == ["set_attributes", "set_attributes", "append"]
    assert oi.load("out.onnx").tensors().loc["y", "dtype"] == "int64"


def test_edit_without_an_output_only_tries(cli):
    before = sorted(os.listdir())
    out = cli("edit net.onnx --set act alpha=0.1")
    assert "differs from the original" in out and "not saved" in out
    assert sorted(os.listdir()) == before and onnx.load("net.onnx") == dense()


def test_profile_and_memory(cli):
    assert cli("profile net.onnx -i x.npy --runs 1 --json")["macs"] == 2 * (32 * 48 + 48 * 40)
    assert "MatMul" in cli("profile net.onnx --runs 1 --by op --csv time.csv") and os.path.exists("time.csv")
    assert cli("memory net.onnx --dim batch=4 --json")["lower_bound_bytes"] >= 2 * 4 * 48 * 4
    assert "Alive at the peak" in cli("memory net.onnx -i x.npy")


def test_report(cli, tmp_path):
    cli("report net.onnx --dim batch=1")
    cli("report wrong.onnx net.onnx -o bug.html", code=1)
    assert "LeakyRelu" in (tmp_path / "net.report.html").read_text()
    assert "mismatch" in (tmp_path / "bug.html").read_text().lower()


def test_lab_writes_a_notebook_that_opens_the_model_and_overwrites_nothing(cli, tmp_path):
    (tmp_path / "net.ipynb").write_text("mine")
    os.rename("net.onnx", "it's.onnx"), os.symlink("it's.onnx", "net.onnx")
    for _ in range(2):
        assert cli("lab net.onnx --no-launch --shape x=5x32").strip() == str(tmp_path / "net-2.ipynb")
    assert (tmp_path / "net.ipynb").read_text() == "mine"
    notebook = nbformat.read(cli("lab it's.onnx --no-launch --dim batch=5").strip(), 4)
    nbformat.validate(notebook)
    exec(notebook.cells[1].source, names := {})
    assert names["model"].tensors().loc["y", "shape"] == (5, 40)


def test_lab_writes_the_tutorials_and_starts_jupyter(cli, tmp_path, monkeypatch):
    tour = tmp_path / "onnx-inspector-tutorials" / "01-tour.ipynb"
    assert cli("lab --no-launch").strip() == str(tour)
    nbformat.validate(nbformat.read(tour, 4))
    tour.write_text("mine")
    monkeypatch.setattr(os, "execv", lambda _, command: sys.exit(command))
    with pytest.raises(SystemExit) as started:
        main(["lab", "--no-browser", "--port", "8899"])
    assert started.value.code[1:3] == ["-m", "jupyterlab"]
    page = "--LabApp.default_url=/lab/tree/onnx-inspector-tutorials/01-tour.ipynb"
    assert {"--no-browser", "--port=8899", page, f"--ServerApp.root_dir={tmp_path}"} <= set(started.value.code)
    assert tour.read_text() == "mine"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("show nte.onnx", "'net.onnx'"),
        ("show reference.py", "not an ONNX model"),
        ("show net.onnx --frob", "--frob"),
        ("show net.onnx --shape x=1.5x3", "not a shape"),
        ("show net.onnx --dim 8", "batch=8"),
        ("lint net.onnx --target baracuda", "barracuda"),
        ("compare net.onnx", "REFERENCE"),
        ("compare net.onnx net.onnx -i nothing.npz", "nothing.npz"),
        ("compare net.onnx reference.py", "reference.py:build"),
        ("compare net.onnx reference.py:biuld", "Did you mean 'build'"),
        ("compare net.onnx reference.py:broken", "reference.py:14 with KeyError"),
        ("compare net.onnx reference.py:nothing", "gave None"),
        ("edit net.onnx", "nothing to do"),
        ("edit net.onnx --set act", "NAME=VALUE"),
        ("edit net.onnx --set act alhpa=1", "'alpha'"),
        ("edit net.onnx --set op:Conv group=1", "'MatMul'"),
        ("edit net.onnx --do remove(open('x'))", "literal"),
        ("edit net.onnx --set act alpha=1 -o no/out.onnx", "no folder"),
        ("report net.onnx -o net.onnx", "the model itself"),
        ("lab nte.onnx", "does not exist"),
    ],
)
def test_a_mistake_is_one_message_and_exit_code_2(line, message, cli):
    assert message in cli(line, code=2)


def test_an_error_is_json_too(cli):
    assert "does not exist" in cli("show nte.onnx --json", code=2)["error"]


def test_a_fault_of_ours_is_not_taken_for_a_mismatch(monkeypatch, capfd):
    monkeypatch.setattr(values, "opened_model", lambda _: 1 / 0)
    assert main(["show", "net.onnx"]) == 2
    assert "please report it" in capfd.readouterr().err


def test_as_a_process_progress_goes_to_stderr():
    command = [sys.executable, "-m", "inspector", "compare", "wrong.onnx", "net.onnx", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, json.loads(done.stdout)["verdict"]) == (1, "mismatch")
    assert "Opening wrong.onnx" in done.stderr


def test_advice_names_the_option_of_the_command_line(cli):
    assert "--dim AXIS=SIZE" in cli("memory net.onnx", code=2)
