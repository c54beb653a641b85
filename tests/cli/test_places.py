"""No output of a command replaces one of its inputs, or another of its outputs."""

import os
from pathlib import Path

import pytest

from tests.samples import dense, save_external

EDIT = "edit net.onnx --no-run --set act alpha=0.25"


def contents():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.mark.parametrize(
    "line",
    [
        "memory net.onnx --dim batch=1 --csv net.onnx",
        "memory net.onnx --dim batch=1 --csv ./link",
        "memory big.onnx --dim batch=1 --csv big.onnx.data",
        "memory net.onnx -i x=x.npy --csv x.npy",
        "profile net.onnx -i inputs.npz --csv inputs.npz",
        f"{EDIT} --save-recipe net.onnx",
        f"{EDIT} --save-script link",
        f"{EDIT} -o out.onnx --save-recipe ./out.onnx",
        f"{EDIT} -o out.onnx --save-script out.onnx.data",
        f"{EDIT} --save-recipe out --save-script out",
        f"{EDIT} -i inputs.npz -o inputs.npz",
        "compare wrong.onnx net.onnx --repair net.onnx",
        "compare wrong.onnx reference.py:build --repair reference.py",
        "compare wrong.onnx net.onnx --reproducer case --repair case",
        "report wrong.onnx net.onnx -o net.onnx",
        "report wrong.onnx big.onnx -o big.onnx.data",
    ],
)
def test_an_output_that_would_destroy_something_is_refused(line, cli):
    save_external(dense(), Path("big.onnx").absolute())
    os.link("net.onnx", "link")
    before = contents()
    assert any(map(cli(line, code=2).__contains__, ("would be lost", "would both write", "reproducer's folder")))
    assert contents() == before


def test_a_model_may_replace_itself_and_a_recipe_the_one_that_it_extends(cli):
    cli(f"{EDIT} --save-recipe r.json")
    cli("edit net.onnx --no-run --recipe r.json --do remove('act') -o net.onnx --save-recipe r.json")
    assert Path("r.json").read_text().count('"method"') == 2
    assert "LeakyRelu" not in cli("show net.onnx")
    assert "would be lost" in cli("edit wrong.onnx --recipe r.json --save-script r.json", code=2)
