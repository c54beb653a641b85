"""Published and converted models open, draw, lint, save back the same bytes, and run as in onnxruntime alone.

    python -m benchmarks.real_files

It downloads Xenova/all-MiniLM-L6-v2 from huggingface.co, and opens it through the cache's links.
"""

import filecmp
import logging
import tempfile
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

import inspector as oi
from tests.samples import CONVERSIONS


def row(path, folder):
    model = oi.load(path, dims={"batch_size": 2, "sequence_length": 16})
    ElementTree.fromstring(oi.draw(model).svg)
    severities = Counter(finding.severity for finding in oi.lint(path).findings)
    same = filecmp.cmp(path, oi.load(path).save(folder / "saved.onnx"), shallow=False)
    ids = np.random.default_rng(0).integers(1000, 20000, (2, 16))
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (expected,), (ours,) = onnxruntime.InferenceSession(path, options).run(None, feeds), oi.run(model, feeds).values()
    known = model.tensors()["bytes"].map(lambda size: isinstance(size, int)).mean()
    cells = (path.name, len(model.nodes()), f"{known:.0%}", severities["error"], same, abs(ours - expected).max())
    return f"| {' | '.join(map(str, cells))} |"


def main():
    logging.disable(logging.WARNING)
    print("| file | nodes | tensors sized | lint errors | same bytes | largest difference |\n|---|---|---|---|---|---|")
    names = ("onnx/model.onnx", "onnx/model_quantized.onnx")
    paths = [Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", name)) for name in names]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        oi.load(paths[0]).save(folder / "float32.onnx")
        for name, convert in CONVERSIONS.items():
            paths.append(folder / f"{name}.onnx")
            convert(folder / "float32.onnx", paths[-1])
        for path in paths:
            print(row(path, folder), flush=True)


if __name__ == "__main__":
    main()
