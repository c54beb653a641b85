"""Two measures of what a training step allocates. Neither shares code with the planner."""

import weakref

import torch
from torch.profiler import ProfilerActivity, profile
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


def storages(value):
    return [leaf.untyped_storage() for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


class LiveTensors(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.live = self.peak = 0

    def change(self, nbytes):
        self.live += nbytes
        self.peak = max(self.peak, self.live)

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        given = {id(storage) for storage in storages((args, kwargs))}
        for storage in storages(result):
            if id(storage) not in given:
                self.change(storage.nbytes())
                weakref.finalize(storage, self.change, -storage.nbytes())
        return result


def tensor_peak(step):
    """The most bytes that the tensors made by `step()` hold at once. It works on the meta device too."""
    with LiveTensors() as tensors:
        step()
    return tensors.peak


def allocator_peak(step):
    """The same by the CPU allocator's record, in which the scratch space inside kernels counts too."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as record:
        step()
    events = [event for event in record.profiler.kineto_results.events() if event.name() == "[memory]"]
    changes = torch.tensor([event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())])
    return int(changes.cumsum(0).max())


def training_peak(module, step, measure=tensor_peak):
    """The peak of a step whose weight gradients exist already, as in every step that accumulates into them."""
    for parameter in module.parameters():
        parameter.grad = torch.zeros_like(parameter)
    return measure(step)
