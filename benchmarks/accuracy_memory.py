"""Peak memory of evaluate and recover with ten times the samples, under a budget.

python -m benchmarks.accuracy_memory [SAMPLES] [BUDGET_MB]

The samples are a stream of made-up images of 0.6 MB. The network is small, so that they and not it set the peak.
"""

import sys
import threading
import time

import numpy as np
import psutil

import inspector as oi
from benchmarks.fresh import in_fresh_process
from tests.support import parse

SHAPE = (1, 3, 224, 224)
NETWORK = """g (float[1, 3, 224, 224] image) => (float[1, 32, 28, 28] features) {
    a = Conv<strides=[4, 4]>(image, w1) r = Relu(a) b = Conv<strides=[2, 2]>(r, w2) s = Relu(b) features = Conv(s, w3)
}"""


def images(count):
    rng = np.random.default_rng(0)
    return ({"image": rng.standard_normal(SHAPE, np.float32)} for _ in range(count))


def models():
    """The int8 model's weights share one scale, which costs it accuracy."""
    rng = np.random.default_rng(1)
    shapes = {"w1": (16, 3, 4, 4), "w2": (32, 16, 2, 2), "w3": (32, 32, 1, 1)}
    weights = {name: rng.standard_normal(shape, np.float32) / 6 for name, shape in shapes.items()}
    weights["w2"][0] = -40  # a channel that Relu silences
    original = oi.load(parse(NETWORK, **weights))
    editor = oi.Editor(original)
    editor.quantize(samples=list(images(4)), per_channel=False)
    return editor.model, original


def peak_megabytes(function, count, memory):
    """Of this process and its workers."""
    (model, original), own, peak, done = models(), psutil.Process(), [0], threading.Event()

    def watch():
        while not done.is_set():
            try:
                peak[0] = max(peak[0], sum(p.memory_info().rss for p in (own, *own.children(recursive=True))))
            except psutil.NoSuchProcess:
                continue
            time.sleep(0.02)

    threading.Thread(target=watch, daemon=True).start()
    options = {"memory": memory} if function == "recover" else {}
    getattr(oi, function)(model, original, images(count), runtime=oi.Runtime(threads=1), **options)
    done.set()
    return peak[0] / 1e6


if __name__ == "__main__":
    few = int(sys.argv[1]) if len(sys.argv) > 1 else 100
    budget = int(float(sys.argv[2]) * 1e6) if len(sys.argv) > 2 else 100_000_000
    for function, memory in (("evaluate", None), ("recover", budget), ("recover", "full")):
        small, large = (in_fresh_process(peak_megabytes, function, count, memory) for count in (few, 10 * few))
        call = f"{function}(memory={memory!r})" if memory else function
        print(f"{call}: {small:,.0f} MB with {few:,} samples, {large:,.0f} MB with {10 * few:,}", flush=True)
