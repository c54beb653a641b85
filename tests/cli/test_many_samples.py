"""sweep, evaluate and recover, and the options that choose outputs and runtimes."""

import itertools
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import inspector as oi
from tests.samples import weights
from tests.support import parse

HELPERS = """
import numpy as np
from tests.samples import weights

def samples(): return [(weights(4, 32, seed=seed), 0) for seed in range(3)]
def negative_mean(outputs, label): return -float(np.abs(outputs[0]).mean())
def swapped(x): return -x, np.abs(x)

def without_slope(path):
    import onnx, onnxruntime
    model = onnx.load(path)
    for node in model.graph.node:
        if node.op_type == "LeakyRelu":
            node.ClearField("attribute")
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return lambda feeds: session.run(None, feeds)
"""


@pytest.fixture(autouse=True)
def samples(folder):
    Path("helpers.py").write_text(HELPERS)
    Path("samples").mkdir()
    for number in range(3):
        x = weights(4, 32, seed=number)
        np.savez(f"samples/{number}.npz", x=x, label=oi.run("net.onnx", x)["y"].argmax(-1))


@pytest.mark.parametrize("line", ["sweep {} net.onnx --samples samples", "compare {} net.onnx -i samples"])
def test_a_folder_of_samples_is_swept(line, cli):
    assert [row["verdict"] for row in cli(f"{line.format('net.onnx')} --json")["samples"]] == ["match"] * 3
    result = cli(f"{line.format('wrong.onnx')} --json --repair fixed.onnx", code=1)
    assert result["worst"]["culprit"] == "act" and not oi.diff("net.onnx", "fixed.onnx")


def test_a_sweep_makes_up_inputs_of_the_given_sizes(cli):
    rows = cli("sweep net.onnx net.onnx --sizes batch=1,5 --seeds 2 --json")["samples"]
    assert [row["shapes"]["x"][0] for row in rows] == [1, 1, 5, 5]


def test_outputs_are_paired_as_told(cli):
    onnx.save(parse("g (float[3] x) => (float[3] a, float[3] b) { a = Abs(x) b = Neg(x) }"), "two.onnx")
    assert cli("compare two.onnx helpers.py:swapped --outputs a=1,b=0").startswith("match")
    assert cli("compare two.onnx helpers.py:swapped --outputs a=0 --outputs b=1", code=1).startswith("mismatch")


@pytest.mark.parametrize("command", ["compare", "sweep", "report"])
def test_the_first_line_names_an_output_that_was_not_compared(command, cli):
    onnx.save(parse("g (float[3] x) => (float[3] a, float[3] b) { a = Abs(x) b = Neg(x) }"), "two.onnx")
    onnx.save(parse("g (float[3] x) => (float[3] a) { a = Abs(x) }"), "one.onnx")
    assert "Not compared: the reference's 'b'" in cli(f"{command} one.onnx two.onnx").splitlines()[0]
    out = cli(f"{command} two.onnx one.onnx")
    assert "Not compared: the model's 'b'" in out.splitlines()[0]
    assert command == "report" or "--outputs OUTPUT=KEY" in out


def test_the_tolerance_in_the_table_passes_as_printed(cli):
    lines = cli("compare wrong.onnx net.onnx -i x.npy", code=1).splitlines()
    titles, row = next(pair for pair in itertools.pairwise(lines) if pair[0].startswith("output "))
    printed = row[: titles.index("min_atol") + len("min_atol")].split()[-1]
    cli(f"compare wrong.onnx net.onnx -i x.npy --rtol 0 --atol {printed}")


def test_recover_saves_what_it_found_and_exits_1_if_that_is_not_enough(cli):
    editor = oi.Editor("net.onnx")
    editor.to_float16()
    editor.save("half.onnx")
    line = "recover half.onnx net.onnx --samples samples --metric values --json"
    assert cli(f"{line} --max-drop 0.1 --without float")["met"]
    result = cli(f"{line} --max-drop 0 -o better.onnx --save-recipe r.json", code=1)
    assert not result["met"] and oi.load_recipe("r.json")
    cli("edit half.onnx --recipe r.json --no-run -o replayed.onnx")
    cli("diff better.onnx replayed.onnx")


def test_evaluate_exits_1_past_the_drop(cli):
    line = "evaluate wrong.onnx net.onnx --samples samples --metric accuracy --json"
    files = [np.load(f"samples/{number}.npz") for number in range(3)]
    accuracy = np.mean([oi.run("wrong.onnx", each["x"])["y"].argmax(-1) == each["label"] for each in files])
    result = cli(f"{line} --max-drop 0.01", code=1)
    assert (result["score"], result["reference_score"], result["met"]) == (pytest.approx(accuracy), 1, False)
    assert cli(f"{line} --max-drop 1")["met"] and "met" not in cli(line)


def test_samples_and_metric_can_come_from_a_script(cli):
    result = cli("evaluate net.onnx net.onnx --samples helpers.py:samples --metric helpers.py:negative_mean --json")
    assert result["samples"] == 3 and result["score"] == result["reference_score"] < 0


def test_the_model_runs_on_the_given_back_end_and_python(cli):
    assert cli("compare net.onnx net.onnx --python", sys.executable).startswith("match")
    np.save("y.npy", oi.run("net.onnx", "x.npy")["y"])
    assert cli("compare net.onnx y.npy -i x.npy --backend helpers.py:without_slope", code=1).startswith("mismatch")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("evaluate net.onnx net.onnx", "--samples FOLDER"),
        ("evaluate net.onnx net.onnx -i nowhere", "nowhere does not exist"),
        ("evaluate net.onnx net.onnx -i samples --max-drop 1%", "is 0.01"),
        ("evaluate net.onnx net.onnx -i samples --metric accuracy --label y", "no array 'y'"),
        ("sweep net.onnx net.onnx --sizes batch=1-8", "batch=1,2,8"),
        ("compare net.onnx net.onnx --outputs y", "logits=0"),
        ("compare net.onnx net.onnx --steps 2", "--steps N"),
        ("compare net.onnx net.onnx --backend openvimo", "Did you mean 'openvino'"),
        ("compare net.onnx net.onnx --config f32", "INFERENCE_PRECISION_HINT=f32"),
    ],
)
def test_a_mistake_is_explained(line, message, cli):
    assert message in cli(line, code=2)
