"""Moving the scale of large activation channels into the weights that read them, as SmoothQuant does.

The float model computes the same as before. Its activations get channels of more even size, and so finer steps.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from inspector._accuracy.damage.layers import channel_axes
from inspector._accuracy.search.calibration import activations
from inspector._core.edits import Edit
from inspector._graph.graph import Graph, Node
from inspector._model.model import Model
from inspector._runtime.options import Runtime

_COMMUTING = {"Relu", "LeakyRelu", "MaxPool", "AveragePool", "GlobalAveragePool"}  # with a positive factor per channel
_QUIET_CHANNEL = 0.25  # of the median. A channel that was quiet on the samples is not blown up, in case it wakes.
_UNREAD_CHANNEL = 1e-4  # of the largest weight, which stands in for weights that are all zero

Scalings = dict[tuple[str, int], np.ndarray]  # a factor for the constant at an input of a node


def smoothable_readers(graph: Graph, tensor: str) -> list[Node]:
    """The layers that multiply the tensor's channels by a weight."""
    readers = (node for node in graph.consumers.get(tensor, ()) if node.inputs[:1] == (tensor,) and not node.domain)
    return [
        node
        for node in readers
        if node.op in ("MatMul", "Gemm", "Conv")
        and node.inputs[1] in graph.initializers
        and (node.op == "Conv" or len(graph.initializers[node.inputs[1]].dims) == 2)
        and not node.attributes.get("transA")
    ]


def smoothing_edits(
    model: Model, tensors: Iterable[str], samples: Sequence[Mapping[str, Any]], runtime: Runtime, *, may_add_nodes: bool
) -> tuple[list[Edit], list[str]]:
    """The edits, and the tensors that they smooth. The inverse goes into the layer before, or else into a new Mul."""
    document, graph = model._document, model._document.graph
    readers = {name: nodes for name in tensors if (nodes := smoothable_readers(graph, name))}
    sizes: dict[str, np.ndarray] = {}
    for name, value in activations(model, list(readers), samples, runtime):
        rows = np.moveaxis(value, 1, -1) if readers[name][0].op == "Conv" else value
        sizes[name] = np.maximum(sizes.get(name, 0), np.abs(rows).reshape(-1, rows.shape[-1]).max(0, initial=0))
    scalings: Scalings = {}
    inserted, smoothed = [], []
    for name, nodes in readers.items():
        weights = [document.array(graph.initializers[node.inputs[1]]) for node in nodes]
        if len({node.op == "Conv" for node in nodes}) > 1 or not np.isfinite(sizes[name]).all():
            continue
        factors = _factors(sizes[name], np.max([_input_sizes(n, w) for n, w in zip(nodes, weights)], 0))
        trailing = weights[0].ndim - 2
        is_all_readers = len(nodes) == len(graph.consumers[name])
        folded = _folded(graph, name, 1 / factors, trailing) if is_all_readers else None
        if folded is None:
            if not may_add_nodes or trailing:  # between two convolutions, the Mul would come after the quantiser
                continue
            inserted += [Edit("insert_before", ("Mul", node.name, 0, 1 / factors)) for node in nodes]
        changes = [((n.name, 1), _along_inputs(n, w, factors)) for n, w in zip(nodes, weights)]
        for key, factor in (*changes, *(folded or {}).items()):
            scalings[key] = scalings.get(key, np.float32(1)) * factor
        smoothed.append(name)
    edits = []
    for (node, position), factor in scalings.items():
        constant = document.array(graph.initializers[document.nodes[node].inputs[position]])
        edits.append(Edit("set_input", (node, position, (constant * factor).astype(np.float32))))
    return [*edits, *inserted], smoothed


def _factors(activation: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Both sides of a channel end up with the geometric mean of their sizes."""
    activation = np.maximum(
        activation, _QUIET_CHANNEL * np.median(activation[activation > 0]) if activation.any() else 1
    )
    factors = np.sqrt(activation / np.maximum(weight, _UNREAD_CHANNEL * weight.max() or 1))
    return (factors / np.median(factors)).astype(np.float32)


def _input_sizes(node: Node, weight: np.ndarray) -> np.ndarray:
    """The largest weight that reads each input channel."""
    if node.op == "Conv":
        groups = node.attributes.get("group", 1)
        return np.abs(weight).reshape(groups, len(weight) // groups, weight.shape[1], -1).max((1, 3)).reshape(-1)
    return np.abs(weight).max(channel_axes(node)[1])


def _along_inputs(node: Node, weight: np.ndarray, factors: np.ndarray) -> np.ndarray:
    if node.op == "Conv":
        groups = node.attributes.get("group", 1)
        by_filter = np.repeat(factors.reshape(groups, -1), len(weight) // groups, 0)
        return by_filter.reshape(by_filter.shape + (1,) * (weight.ndim - 2))
    return np.expand_dims(factors, channel_axes(node)[1])


def _folded(graph: Graph, tensor: str, factors: np.ndarray, trailing: int) -> Scalings | None:
    """How the nodes before can make the tensor with its channels scaled. `trailing` axes follow the channels."""
    node = graph.producers.get(tensor)
    if node is None or node.domain or tensor in graph.output_names or tensor != node.outputs[0]:
        return None
    stored = [at for at, name in enumerate(node.inputs) if name in graph.initializers]
    has_stored_rest = stored == [at for at, name in enumerate(node.inputs) if at and name]
    broadcast = factors.reshape((-1,) + (1,) * trailing)
    if node.op == "Conv" and trailing and has_stored_rest:
        return {(node.name, at): factors.reshape((-1,) + (1,) * (trailing + 1) * (at == 1)) for at in stored}
    if node.op in ("Gemm", "MatMul", "LayerNormalization") and not trailing and has_stored_rest:
        is_transposed = node.op == "Gemm" and node.attributes.get("transB")
        return {(node.name, at): factors[:, None] if at == 1 and is_transposed else factors for at in stored}
    if node.op == "Mul" and len(stored) == 1:
        return {(node.name, stored[0]): broadcast}
    is_bias = node.op == "Add" and len(stored) == 1
    if not is_bias and (node.op not in _COMMUTING or ("Pool" in node.op and not trailing)):
        return None
    source = node.inputs[1 - stored[0] if is_bias else 0]
    before = _folded(graph, source, factors, trailing) if len(graph.consumers[source]) == 1 else None
    return before and ({**before, (node.name, stored[0]): broadcast} if is_bias else before)
