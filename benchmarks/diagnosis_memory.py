"""Time and peak memory of a diagnosis of ResNet-50 under a budget, beside what the two runtimes need on their own.

python -m benchmarks.diagnosis_memory ZOO_FOLDER [BUDGET_MB]
"""

import sys
import threading
import time

import psutil
import torch

import inspector as oi
from benchmarks import zoo
from benchmarks.fresh import cpu_seconds, in_fresh_process


def measure(folder, batch, memory):
    """CPU seconds, and the peak megabytes of this process and its workers. With no `memory`, just the two runs."""
    module, _ = zoo.build("resnet50")
    editor = oi.Editor(zoo.export("resnet50", "legacy", folder))
    editor.set_input_shapes(shapes={"pixel_values": (batch, 3, 224, 224)})
    conv = editor.model.nodes(op="Conv").index[-2]
    editor.set_attributes(conv, pads=[0, 0, 2, 2])
    image, own, peak, done = torch.randn(batch, 3, 224, 224), psutil.Process(), [0], threading.Event()

    def watch():
        while not done.is_set():
            peak[0] = max(peak[0], sum(p.memory_info().rss for p in (own, *own.children(recursive=True))))
            time.sleep(0.02)

    threading.Thread(target=watch, daemon=True).start()
    start = cpu_seconds()
    if memory is None:
        with torch.no_grad():
            module(image)
        oi.run(editor.model, image, runtime=oi.Runtime(optimize=True))
    else:
        assert oi.compare(editor.model, module, image, memory=memory).culprit == conv
    done.set()
    return cpu_seconds() - start, peak[0] / 1e6


if __name__ == "__main__":
    budget = int(float(sys.argv[2]) * 1e6) if len(sys.argv) > 2 else 500_000_000
    for size in (2, 20):
        _, alone = in_fresh_process(measure, sys.argv[1], size, None)
        for mode in (budget, "full"):
            seconds, megabytes = in_fresh_process(measure, sys.argv[1], size, mode)
            print(f"batch {size}, memory={mode}: {seconds:.1f} s, {megabytes - alone:,.0f} MB beyond {alone:,.0f}")
