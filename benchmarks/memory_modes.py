"""Peak memory and time of a trace of ResNet-101 in each memory mode, the worker included.

python -m benchmarks.memory_modes
"""

import hashlib
import sys
import tempfile
import threading
import time
import warnings
from contextlib import suppress
from pathlib import Path

import psutil

import inspector as oi
from benchmarks.fresh import cpu_seconds, in_fresh_process

MODES = ("full", "mid", "low")
CASES = ((1, 224), (8, 224), (1, 320), (8, 320))  # batch and side; the export is for (1, 64)


def export(path):
    import torch

    from benchmarks.networks import resnet

    torch.manual_seed(0)
    module = resnet(101).eval()
    for name, values in module.state_dict().items():
        if name.endswith(("running_mean", "running_var")):  # or the exporter would merge the equal biases
            values.uniform_(0.5, 1.0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(module, (torch.zeros(1, 3, 64, 64),), path, input_names=["image"], dynamo=False)


def measure(path, batch, side, mode):
    """Peak resident MB of this process and its children together, sampled every 5 ms."""
    own, finished, peak = psutil.Process(), threading.Event(), [0]

    def sample():
        processes = []
        while not finished.wait(0.005):
            processes = processes if len(processes) > 2 else [own, *own.children()]
            with suppress(psutil.Error):
                peak[0] = max(peak[0], sum(process.memory_info().rss for process in processes))

    threading.Thread(target=sample).start()
    model, cpu, wall = oi.load(path, shapes={"image": (batch, 3, side, side)}), cpu_seconds(), time.perf_counter()
    try:
        trace = oi.trace(model, memory=mode, runtime=oi.Runtime(threads=1))
    finally:
        finished.set()
    cpu, wall, digest = cpu_seconds() - cpu, time.perf_counter() - wall, hashlib.sha1()
    for name in trace:
        digest.update(trace[name].data)
    return peak[0] / 1e6, cpu, wall, digest.hexdigest()


def main():
    print("| input | mode | peak MB | of full | CPU s | wall s | bit-identical |\n|---|---|---|---|---|---|---|")
    identical = True
    with tempfile.TemporaryDirectory() as folder:
        in_fresh_process(export, path := Path(folder) / "resnet101.onnx")
        for batch, side in CASES:
            results = {mode: in_fresh_process(measure, path, batch, side, mode) for mode in MODES}
            full, *_, expected = results["full"]
            for mode, (peak, cpu, wall, digest) in results.items():
                identical &= digest == expected
                figures = f"{peak:,.0f} | {peak / full:.2f} | {cpu:.1f} | {wall:.1f} | {digest == expected}"
                print(f"| {batch}x3x{side}x{side} | {mode} | {figures} |", flush=True)
    return not identical


if __name__ == "__main__":
    sys.exit(main())
