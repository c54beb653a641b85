"""Scales and zero points that clip or flatten values."""

import math
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from inspector._compare.align.pairing import Pairing
from inspector._compare.diagnose.explanation import Explanation
from inspector._compare.measure.capture import Capture
from inspector._compare.measure.distance import max_error, relative_error, sample
from inspector._compare.search.changes import shown
from inspector._core.edits import Edit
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
    fix: tuple[Edit, ...] = ()


@np.errstate(all="ignore")
def lossy_quantizers(pairing: Pairing) -> list[Loss]:
    """The nodes that lose far more than their width explains, in run order."""
    if pairing not in _found:
        rules = {"QuantizeLinear": _loss, "DequantizeLinear": _flattened_weight}
        nodes = (node for node in pairing.capture.graph.ordered if node.op in rules)
        _found[pairing] = [loss for node in nodes if (loss := rules[node.op](pairing, node))]
    return _found[pairing]


def _flattened_weight(pairing: Pairing, node: Node) -> Loss | None:
    """The reference's weight rounds to these codes, but an outlier has left most of it no levels."""
    capture, run = pairing.capture, pairing.twins.run
    if not capture.is_stored(node.inputs[0]) or capture.dtype(node.inputs[0]) not in (np.int8, np.uint8):
        return None
    after = capture.values.get(node.outputs[0])
    if after is None or after.size < 16 or len(set((ours := sample(after)).tolist())) > 8:
        return None
    scale = float(np.max(np.abs(capture.value(node.inputs[1]))))
    for step in run.steps:
        weight = run.value(step) if step.shape == after.shape and not step.varies else None
        if weight is not None and max_error(after, weight) <= 0.51 * scale:
            theirs = sample(weight)
            usual = np.abs(theirs) <= np.quantile(np.abs(theirs), 0.9)
            if (error := relative_error(ours[usual], theirs[usual])) > 3 * _LOSSY:
                text = (
                    f"gives flattened weights: one of {np.abs(weight).max():.3g} forces steps of {scale:.3g}, where "
                    f"most are near {np.median(np.abs(theirs)):.2g}. Use per-channel scales, or keep it in float."
                )
                return Loss(node, {node.outputs[0]: weight.astype(after.dtype)}, error, text)
    return None


def _disagreement(capture: Capture, quantizer: Node, reader: Node, error: float) -> Loss | None:
    """The way back must use the scale and the zero point of the way there. The one that fits the values is right."""
    for position, word in ((1, "scale"), (2, "zero point")):
        if position < min(len(quantizer.inputs), len(reader.inputs)):
            there, back = (capture.fixed_value(node.inputs[position]) for node in (quantizer, reader))
            if there is not None and back is not None and not np.array_equal(there, back):
                before = capture.value(quantizer.inputs[0])
                undone = capture.run([reader.rewired([reader.inputs[0], *quantizer.inputs[1:]])], {}).values
                fits = relative_error(undone.get(reader.outputs[0], 0 * before), before) < _LOSSY
                node, other, has, needs = (reader, quantizer, back, there) if fits else (quantizer, reader, there, back)
                text = f"has the {word} {shown(has)}, but {capture.title(other)} has {shown(needs)}."
                fix = Edit("set_input", (capture.origin(node), position, needs))
                return Loss(node, {reader.outputs[0]: before}, error, text, (fix,))
    return None


def _loss(pairing: Pairing, node: Node) -> Loss | None:
    capture = pairing.capture
    readers = [r for r in capture.graph.consumers.get(node.outputs[0], ()) if r.op == "DequantizeLinear"]
    if not readers or readers[0].outputs[0] not in capture.values:
        return None
    before, codes = capture.value(node.inputs[0]), capture.values[node.outputs[0]]
    after = capture.values[readers[0].outputs[0]]
    if not before.size or codes.dtype.kind not in "iu":
        return None
    restored = {reader.outputs[0]: before for reader in readers}
    only_read_back = len(readers) == len(capture.graph.consumers[node.outputs[0]])
    unquantized = tuple(Edit("remove", (capture.origin(n),)) for n in (node, *readers)) if only_read_back else ()
    if not np.isfinite(scales := capture.value(node.inputs[1])).all():
        text = f"has the scale {shown(scales)}, as when calibration sees a mask of -inf. Leave this tensor in float."
        return Loss(node, restored, math.inf, text, unquantized)
    if not np.isfinite(before).all():
        return None
    # Quantisers drop a Relu or a Clip and let the range do its work. The result then has a twin.
    error, pair = relative_error(after, before), pairing.pairs.get(readers[0].outputs[0])
    if error < _LOSSY or (pair and pair.confirmed and pair.error < max(error / 2, _LOSSY)):
        return None
    if found := _disagreement(capture, node, readers[0], error):
        return found
    limits, scale = np.iinfo(codes.dtype), float(np.max(np.abs(capture.value(node.inputs[1]))))
    if after.min() == 0 and before.min() < 0 and pair and pair.step.op.lower() in ("relu", "clip", "hardtanh", "clamp"):
        before, unquantized = np.maximum(before, 0), ()
        restored = dict.fromkeys(restored, before)
        if (error := relative_error(after, before)) < _LOSSY:
            return None
    clipped = float((((codes == limits.min) | (codes == limits.max)) & (np.abs(after - before) > scale)).mean())
    span = f"Its input runs from {before.min():.4g} to {before.max():.4g}"
    fitting = float(max(before.max(), 0) - min(before.min(), 0)) / (limits.max - limits.min)
    if clipped:
        how = f"clips {clipped:.1%} of its values. {span}, but comes back from {after.min():.4g} to {after.max():.4g}"
    else:
        how = f"flattens its values to {len(np.unique(codes))} of {limits.max - limits.min + 1} levels. {span}"
    advice = f"Its scale is {scale:.4g}, where {fitting:.4g} would cover that range: calibrate on inputs like these"
    if not clipped and fitting > scale / 1.5:
        advice = "The scale fits, but a few outliers stretch the range: calibrate by percentile"
    return Loss(node, restored, error, f"{how}. {advice}, or leave this tensor in floating point.", unquantized)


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
