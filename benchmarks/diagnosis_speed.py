"""Time until the cause is known, beside onnx-diagnostic's run_aligned, Polygraphy with fail_fast, and the floor.

python -m benchmarks.diagnosis_speed ZOO_FOLDER [--faults 3] [MODEL ...]

Times are CPU seconds, the worker's included. Every tool starts from the file, after one run to warm it up.
"""

import argparse
import contextlib
import gc
import io
import logging
import statistics
import tempfile
from pathlib import Path

import onnxruntime
import torch

import inspector as oi
from benchmarks import peers, zoo
from benchmarks.fresh import cpu_seconds
from benchmarks.injector import faults, moves_output


def timed(function):
    gc.collect()
    start = cpu_seconds()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        result = function()
    return cpu_seconds() - start, result


def floor(module, inputs, path, feeds):
    """One PyTorch run, and opening and running the model in onnxruntime."""
    with torch.no_grad():
        module(*inputs)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    onnxruntime.InferenceSession(path, options).run(None, feeds)


def race(module, inputs, good, path, fault):
    feeds = {name: value.numpy() for name, value in zip(fault.model.inputs, inputs)}
    times = {}
    times["verdict"], result = timed(lambda: oi.compare(path, module, inputs))
    times["cause"], _ = timed(lambda: result.cause)
    assert result.culprit in fault.culprits, result
    times["ours"] = times["verdict"] + times["cause"]
    times["floor"], _ = timed(lambda: floor(module, inputs, path, feeds))
    result = None
    times["polygraphy"], _ = timed(lambda: peers.polygraphy(good, path, feeds))
    try:
        times["onnx-diagnostic"], _ = timed(lambda: peers.onnx_diagnostic(module, inputs, path))
    except Exception as error:
        print(f"  onnx-diagnostic failed: {type(error).__name__}")
    return times


def main():
    from polygraphy.logger import G_LOGGER

    parser = argparse.ArgumentParser()
    parser.add_argument("folder")
    parser.add_argument("models", nargs="*", default=zoo.NAMES)
    parser.add_argument("--faults", type=int, default=3)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    G_LOGGER.module_severity = G_LOGGER.CRITICAL
    warm = False
    for name in options.models:
        module, inputs = zoo.build(name)
        good = zoo.export(name, "dynamo", options.folder)  # onnx-diagnostic reads no other
        healthy = oi.compare(good, module, inputs)
        stream = (
            f
            for f in faults(healthy.model, 0)
            if (r := healthy.rerun(f.model)).verdict != "error" and moves_output(healthy, r)
        )
        chosen, rows = [next(stream) for _ in range(options.faults)], []
        stream.close()
        healthy = None
        for fault in chosen:
            with tempfile.TemporaryDirectory() as folder:
                path = fault.model.save(Path(folder) / "faulty.onnx")
                if not warm:
                    warm = race(module, inputs, good, path, fault)
                rows.append(race(module, inputs, good, path, fault))
        means = {key: statistics.mean(row[key] for row in rows if key in row) for row in rows for key in row}
        ratios = {peer: means[peer] / means["ours"] for peer in ("polygraphy", "onnx-diagnostic") if peer in means}
        ratios["ours over the floor"] = means["ours"] / means["floor"]
        print(
            name,
            {key: round(value, 2) for key, value in means.items()},
            {k: f"{v:.1f}x" for k, v in ratios.items()},
            flush=True,
        )


if __name__ == "__main__":
    main()
