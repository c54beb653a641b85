"""Time and memory to open a model, against onnx.load.

python -m benchmarks.opening ZOO_FOLDER
"""

import statistics
import sys
import time
from pathlib import Path

import onnx

import inspector as oi
from benchmarks.fresh import in_fresh_process, peak_megabytes

FILES = ("distilgpt2.legacy", "distilgpt2.dynamo", "detr.legacy")


def measure(how, path):
    load = onnx.load if how == "onnx.load" else oi.load
    memory, start = peak_megabytes(), time.process_time()
    model = load(path)
    if how == "oi.load, shapes":
        repr(model)
    return time.process_time() - start, peak_megabytes() - memory


def main(folder):
    print("| file | call | CPU seconds | of onnx.load | more memory, MB |\n|---|---|---|---|---|")
    for name in FILES:
        peer = None
        for how in ("onnx.load", "oi.load", "oi.load, shapes"):
            runs = [in_fresh_process(measure, how, Path(folder) / f"{name}.onnx") for _ in range(3)]
            seconds, memory = map(statistics.median, zip(*runs))
            peer = peer or seconds
            print(f"| {name} | {how} | {seconds:.3f} | {seconds / peer:.2f} | {memory:.0f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
