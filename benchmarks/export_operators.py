"""The share of PyTorch's own float32 operator samples that export right, beside each of PyTorch's exporters.

python -m benchmarks.export_operators FOLDER [--operators 200] [--seed 0] [--exporters ...] [NAME...]

The seed picks the operators of `op_db`, and one sample of each, so that every operator counts the same. A sample is
left out if it is random, has no tensor, or gives none. Plain onnxruntime judges each file on the sample, and on the
sample with its floats scaled. `oi.export` has the harder task: it also frees the batch axis, and checks other values.
"""

import argparse
import contextlib
import io
import logging
import random
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnxruntime as ort
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import inspector as oi

UNDEFINED_VALUES = ("empty", "resize")  # their results hold whatever was in memory


class Sample(torch.nn.Module):
    """One call of an operator. Its tensors are the module's inputs, and a complex result has its two parts."""

    def __init__(self, operator, sample):
        super().__init__()
        self.operator = operator
        leaves, self.layout = tree_flatten(((sample.input, *sample.args), sample.kwargs))
        self.places = [at for at, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
        self.others = [None if at in self.places else leaf for at, leaf in enumerate(leaves)]

    def forward(self, *tensors):
        leaves = list(self.others)
        for at, tensor in zip(self.places, tensors):
            leaves[at] = tensor
        args, kwargs = tree_unflatten(leaves, self.layout)
        results = [each for each in tree_leaves(self.operator(*args, **kwargs)) if isinstance(each, torch.Tensor)]
        return tuple(torch.view_as_real(each.resolve_conj()) if each.is_complex() else each for each in results)


def copies(tensors):
    return tuple(tensor.clone(memory_format=torch.contiguous_format) for tensor in tensors)


def results_of(module, tensors):
    with torch.no_grad():
        return [each.numpy() for each in module(*copies(tensors))]


def name_of(info):
    return f"{info.name}.{info.variant_test_name}".rstrip(".")


def case_of(info, sample):
    """The module and the calls to judge it on, or None where no file could be judged."""
    module = Sample(info.op, sample).eval()
    given = tree_leaves(((sample.input, *sample.args), sample.kwargs))
    try:
        tensors = copies(each.detach() for each in given if isinstance(each, torch.Tensor))
        state = torch.get_rng_state()
        if not [each.numpy() for each in tensors] or not results_of(module, tensors):
            return None
    except Exception:
        return None
    if not torch.equal(state, torch.get_rng_state()) or any(each.is_complex() for each in tensors):
        return None
    scaled = tuple(each * 0.75 if each.is_floating_point() else each for each in tensors)
    try:
        is_alike = len(results_of(module, scaled)) == len(results_of(module, tensors))
    except Exception:
        is_alike = False
    return module, [tensors, scaled] if is_alike else [tensors]


def cases(seed, names=(), each=1):
    """In a seeded order of the operators."""
    infos = [info for info in op_db if torch.float32 in info.supported_dtypes("cpu")]
    infos = [info for info in infos if not any(word in info.name for word in UNDEFINED_VALUES)]
    random.Random(seed).shuffle(infos)
    for info in infos:
        if not names or name_of(info) in names:
            samples = list(enumerate(info.sample_inputs("cpu", torch.float32)))
            for number, sample in random.Random(f"{seed} {name_of(info)}").sample(samples, min(each, len(samples))):
                if case := case_of(info, sample):
                    yield f"{name_of(info)}[{number}]", *case


def agrees(got, want):
    if got.shape != want.shape or want.dtype.kind != "f":
        return np.array_equal(got, want)
    largest = np.abs(want[np.isfinite(want)]).max(initial=1e-2)
    return np.allclose(got, want, rtol=1e-3, atol=1e-4 * largest, equal_nan=True)


def judged(path, module, calls):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = ort.InferenceSession(path, options)
        for tensors in calls:
            feeds = {each.name: tensors[int(each.name.split(".")[-1])].numpy() for each in session.get_inputs()}
            got, want = session.run(None, feeds), results_of(module, tensors)
            if len(got) != len(want) or not all(map(agrees, got, want)):
                return "wrong"
    except Exception:
        return "does not run"
    return "right"


def pytorchs(module, tensors, path, **options):
    names = [f"tensors.{at}" for at in range(len(tensors))]
    torch.onnx.export(module, tensors, path, input_names=names, opset_version=20, verbose=False, **options)


EXPORTERS = {
    "oi.export": lambda module, tensors, path: oi.export(module, [tensors], path, runtime=oi.Runtime(threads=1)),
    "dynamo": lambda *given: pytorchs(*given, dynamo=True, external_data=False),
    "legacy": lambda *given: pytorchs(*given, dynamo=False),
}


def outcome(exporter, module, calls, path):
    path.unlink(missing_ok=True)
    with contextlib.suppress(Exception), contextlib.redirect_stdout(io.StringIO()):
        EXPORTERS[exporter](module, copies(calls[0]), path)
    return judged(path, module, calls) if path.exists() else "no file"


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--operators", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--exporters", nargs="+", default=list(EXPORTERS), choices=list(EXPORTERS))
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    counts, seconds = {exporter: Counter() for exporter in options.exporters}, Counter()
    for _, (name, module, calls) in zip(range(options.operators), cases(options.seed, options.names)):
        row = []
        for exporter in options.exporters:
            start = time.process_time()
            row.append(outcome(exporter, module, calls, options.folder / "sample.onnx"))
            counts[exporter][row[-1]] += 1
            seconds[exporter] += time.process_time() - start
        print(f"{name:56}", *(f"{each:13}" for each in row), flush=True)
    for exporter, count in counts.items():
        print(
            f"{exporter}: {count['right'] / count.total():.1%} right, {dict(count)}, {seconds[exporter]:.0f} s of CPU"
        )


if __name__ == "__main__":
    main()
