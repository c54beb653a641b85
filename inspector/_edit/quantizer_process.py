"""The process in which onnxruntime's quantiser runs. It prints, configures logging and can crash."""

import json
from pathlib import Path
from typing import Any

import numpy as np


class _Samples:
    """Calibration data in the form that the quantiser reads. It asks for one sample at a time through `set_range`."""

    def __init__(self, folder: Path, count: int, names: list[str]) -> None:
        self._folder, self._count, self._names = folder, count, names
        self.set_range(0, count)

    def __len__(self) -> int:
        return self._count

    def set_range(self, start_index: int, end_index: int) -> None:
        self._pending = iter(range(start_index, end_index))

    def get_next(self) -> dict[str, np.ndarray] | None:
        number = next(self._pending, None)
        if number is None:
            return None
        path = self._folder / f"{number}.npz"
        with np.load(path) as arrays:
            feeds = {name: arrays[f"arr_{at}"] for at, name in enumerate(self._names)}
        path.unlink()  # the parent counts the files that are left, to show progress
        return feeds


def main(folder: Path) -> None:
    from onnxruntime import quantization

    job = json.loads((folder / "job.json").read_text("utf-8"))
    options: dict[str, Any] = job["options"]
    options["weight_type"] = quantization.QuantType[options["weight_type"]]
    paths = folder / "float.onnx", folder / "int8.onnx"
    if not job["samples"]:
        quantization.quantize_dynamic(*paths, **options)
        return
    options["calibrate_method"] = quantization.CalibrationMethod[options["calibrate_method"]]
    samples = _Samples(folder, job["samples"], job["inputs"])
    quantization.quantize_static(*paths, samples, activation_type=quantization.QuantType.QUInt8, **options)
