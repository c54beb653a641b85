"""The zoo again, exported with dynamic axes: `python -m benchmarks.dynamic_zoo FOLDER [NAME...]`."""

import sys
import warnings
from pathlib import Path

from benchmarks import zoo

TEXT = {0: "batch", 1: "seq"}
IMAGE = {0: "batch", 2: "height", 3: "width"}
AXES = {"resnet50": IMAGE, "minilm": TEXT, "vit": {0: "batch"}, "distilgpt2": TEXT, "detr": IMAGE}


def export(name, exporter, folder):
    """The path of the export, written first if it is not there."""
    path = Path(folder) / f"{name}.{exporter}.dynamic.onnx"
    if path.exists():
        return path
    import torch

    module, args = zoo.build(name)
    args = tuple(arg if len(arg) > 1 else torch.cat([arg, arg]) for arg in args)  # an axis of size 1 gets frozen
    if exporter == "dynamo":
        options = {"dynamic_shapes": {"args": tuple(dict(AXES[name]) for _ in args)}}
    else:
        options = {"dynamic_axes": dict.fromkeys(module.inputs, AXES[name])}
    path.parent.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        names = {"input_names": list(module.inputs), "output_names": list(module.outputs)}
        torch.onnx.export(
            module, args, path, dynamo=exporter == "dynamo", opset_version=18, verbose=False, **names, **options
        )
    return path


if __name__ == "__main__":
    for model_name in sys.argv[2:] or zoo.NAMES:
        for kind in zoo.EXPORTERS:
            print(export(model_name, kind, sys.argv[1]), flush=True)
