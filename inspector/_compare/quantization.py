"""Scales and zero points that clip or flatten values."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from inspector._compare.distance import relative_error
from inspector._compare.explanation import Explanation
from inspector._compare.pairing import Pairing
from inspector._graph.graph import Node

QUANTIZED_OPS = {
    *("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "DynamicQuantizeMatMul", "MatMulIntegerToFloat"),
    *("QLinearConv", "QLinearMatMul", "ConvInteger", "MatMulInteger", "MatMulNBits", "QGemm", "GatherBlockQuantized"),
}
_LOSSY = 0.08  # a fitting 8-bit scale loses 0.01 to 0.04 of a tensor's size

_found: WeakKeyDictionary[Pairing, list["Loss"]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Loss:
    node: Node
    restored: dict[str, np.ndarray]  # what each of its dequantised tensors would hold, had nothing been lost
    error: float
    text: str


def lossy_quantizers(pairing: Pairing) -> list[Loss]:
    """The QuantizeLinear nodes that lose far more than their width explains, in run order."""
    if pairing not in _found:
        nodes = (node for node in pairing.capture.graph.ordered if node.op == "QuantizeLinear")
        _found[pairing] = [loss for node in nodes if (loss := _loss(pairing, node))]
    return _found[pairing]


def _loss(pairing: Pairing, node: Node) -> Loss | None:
    capture = pairing.capture
    readers = [r for r in capture.graph.consumers.get(node.outputs[0], ()) if r.op == "DequantizeLinear"]
    if not readers or readers[0].outputs[0] not in capture.values:
        return None
    before, codes = capture.value(node.inputs[0]), capture.values[node.outputs[0]]
    after = capture.values[readers[0].outputs[0]]
    if not before.size or codes.dtype.kind not in "iu":
        return None
    # Quantisers drop a Relu or a Clip and let the range do its work. The result then has a twin.
    error, pair = relative_error(after, before), pairing.pairs.get(readers[0].outputs[0])
    if error < _LOSSY or (pair and pair.confirmed and pair.error < max(error / 2, _LOSSY)):
        return None
    limits, scale = np.iinfo(codes.dtype), float(np.max(np.abs(capture.value(node.inputs[1]))))
    if after.min() == 0 and before.min() < 0 and pair and pair.step.op.lower() in ("relu", "clip", "hardtanh", "clamp"):
        before = np.maximum(before, 0)
        if (error := relative_error(after, before)) < _LOSSY:
            return None
    clipped = float((((codes == limits.min) | (codes == limits.max)) & (np.abs(after - before) > scale)).mean())
    span = f"Its input runs from {before.min():.4g} to {before.max():.4g}"
    fitting = float(max(before.max(), 0) - min(before.min(), 0)) / (limits.max - limits.min)
    if clipped:
        how = f"clips {clipped:.1%} of its values. {span}, but comes back from {after.min():.4g} to {after.max():.4g}"
    else:
        how = f"flattens its values to {len(np.unique(codes))} of {limits.max - limits.min + 1} levels. {span}"
    advice = f"Its scale is {scale:.4g}, where {fitting:.4g} would cover that range"
    text = f"{how}. {advice}: calibrate on inputs like these, or leave this tensor in floating point."
    return Loss(node, {reader.outputs[0]: before for reader in readers}, error, text)


def coarsest_quantizer(pairing: Pairing) -> Explanation | None:
    """Where a range is taken from the values themselves, a few outliers leave the rest only a few levels."""
    capture, losses = pairing.capture, []
    for node in capture.graph.ordered:
        if node.op == "DynamicQuantizeLinear" and all(name in capture.values for name in node.outputs):
            before, (codes, scale, zero) = capture.value(node.inputs[0]), map(capture.value, node.outputs)
            after = (codes.astype(np.float32) - zero) * scale
            losses.append((relative_error(after, before), node, float(np.abs(before).max(initial=0)), float(scale)))
    lossy = sorted((loss for loss in losses if loss[0] >= _LOSSY), key=lambda loss: -loss[0])
    if not lossy:
        return None
    error, node, largest, scale = lossy[0]
    message = (
        f"{capture.title(node)} flattens its input: values up to {largest:.3g} force steps of {scale:.3g}, and "
        f"dequantised again the tensor is off by {error:.2g} of its size. {len(lossy)} of {len(losses)} such nodes "
        f"lose {_LOSSY} or more, and no other fault was found.\n"
        "Leave the layers after them in floating point (nodes_to_exclude)."
    )
    return Explanation("quantization", message, node, tuple(loss[1] for loss in lossy))
