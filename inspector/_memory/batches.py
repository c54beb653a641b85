"""The largest batch that fits a budget."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from inspector._core.errors import InspectorError
from inspector._graph.binding import bind
from inspector._memory.arena import arena_size, place
from inspector._memory.lifetimes import Lifetimes, graph_lifetimes
from inspector._model.model import Model
from inspector._runtime.sizing import tensor_sizes

BATCHES = (2, 3, 4)  # BatchNorm cannot train on one


def largest_batch(at_batches: Sequence[Lifetimes], budget: int) -> int:
    """A parabola through each tensor's size at three batch sizes gives its size at any other."""
    two, three, four = at_batches
    if not len(two.sizes) == len(three.sizes) == len(four.sizes):
        raise InspectorError("The model runs other operations at other batch sizes. Plan each size on its own.")
    slope, bend = three.sizes - two.sizes, np.maximum(four.sizes - 2 * three.sizes + two.sizes, 0)
    if not (slope > 0).any():
        raise InspectorError("No tensor grows with the first axis of the inputs, so there is no batch to choose.")

    def scaled(batch: int) -> Lifetimes:
        sizes = two.sizes + slope * (batch - 2) + bend * ((batch - 2) * (batch - 3) // 2)
        return replace(three, sizes=np.maximum(sizes, 0))

    def bound_fits(batch: int) -> bool:
        return int(scaled(batch).live_bytes().max()) <= budget

    def arena_fits(batch: int) -> bool:
        return arena_size(scaled(batch), place(scaled(batch))) <= budget

    high = 1
    while bound_fits(high):
        high *= 2
    most = _last_true(bound_fits, high)
    return most if most == 0 or arena_fits(most) else _last_true(arena_fits, most)


def _last_true(fits: Callable[[int], bool], high: int) -> int:
    low = 0
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if fits(middle) else (low, middle)
    return low


def model_at_batches(model: Model, tensors: Lifetimes) -> list[Lifetimes]:
    """For a model whose inputs have sizes. The batch is the first axis of the inputs that agree on it."""
    shapes = {name: shape for name in model.inputs if (shape := model._type(name).shape)}
    size = next((shape[0] for shape in shapes.values()), None)
    if not isinstance(size, int) or not size:
        return [tensors] * len(BATCHES)
    known = {(finding.rule, finding.node) for finding in model._shapes.findings}
    found = []
    for batch in BATCHES:
        wanted = {name: (batch, *shape[1:]) for name, shape in shapes.items() if shape[0] == size}
        resized = Model(bind(model._document, shapes | wanted))
        if any(f.severity == "error" and (f.rule, f.node) not in known for f in resized._shapes.findings):
            return _as_if_exported_again(model, tensors, size)
        sizes = tensor_sizes(resized)
        sizes.require_all(resized)
        found.append(graph_lifetimes(resized._document.graph, sizes))
    return found


def _as_if_exported_again(model: Model, tensors: Lifetimes, size: int) -> list[Lifetimes]:
    """The batch is frozen into the graph. What depends on an input, or starts with that axis, grows with it."""
    graph = model._document.graph
    varying = {name for node in graph.downstream(graph.input_names) for name in node.outputs}
    grows = np.array([name in varying or (model._type(name).shape or ())[:1] == (size,) for name in tensors.names])
    each = -(-tensors.sizes // size)
    return [replace(tensors, sizes=np.where(grows, each * batch, tensors.sizes)) for batch in BATCHES]
