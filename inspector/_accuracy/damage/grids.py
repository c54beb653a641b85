"""The values that a tensor can take in a model with less precision, worked out in numpy."""

from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from inspector._graph.document import Document
from inspector._graph.graph import Node

FLOAT16_LARGEST, FLOAT16_SMALLEST = 65504.0, 2.0**-14  # below the smallest, it loses digits
_DYNAMIC_OPS = {"DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"}
_MASK_LEVEL, _SCORE_LEVEL = -5000.0, -500.0  # masks add -10,000 or less to scores, which lie far above


@dataclass(frozen=True)
class IntegerGrid:
    """Evenly spaced values. Without limits it is dynamic: each tensor sets its own."""

    levels: int
    limits: tuple[float, float] | None = None

    def limits_for(self, values: np.ndarray) -> tuple[float, float]:
        return self.limits or (float(values.min(initial=0)), float(values.max(initial=0)))

    @np.errstate(all="ignore")
    def rounded(self, values: np.ndarray) -> np.ndarray:
        low, high = self.limits_for(values)
        return round_to_range(values, low, high, self.levels)


class Float16Grid:
    def limits_for(self, values: np.ndarray) -> tuple[float, float]:
        return -FLOAT16_LARGEST, FLOAT16_LARGEST

    @np.errstate(all="ignore")
    def rounded(self, values: np.ndarray) -> np.ndarray:
        return values.astype(np.float16).astype(np.float32)


Grid = IntegerGrid | Float16Grid


def round_to_range(
    values: np.ndarray, low: "float | np.ndarray", high: "float | np.ndarray", levels: int
) -> np.ndarray:
    """What a quantiser with this range gives back. Zero is always one of its values."""
    step = np.maximum((np.asarray(high, np.float64) - low) / (levels - 1), 1e-37)
    first, narrow = np.round(low / step).astype(np.float32), step.astype(np.float32)
    return np.clip(np.round(values / narrow), first, first + np.float32(levels - 1)) * narrow


def grid_of(document: Document, node: Node) -> Grid | None:
    """Onto what the node rounds its first input. None also for a scale per channel, and for exotic types."""
    if node.op in _DYNAMIC_OPS:
        return IntegerGrid(256)
    if node.op == "Cast" and node.attributes.get("to") == TensorProto.FLOAT16:
        return Float16Grid()
    if node.op != "QuantizeLinear":
        return None
    scale = document.constant(node.inputs[1])
    zero = document.constant(node.inputs[2]) if any(node.inputs[2:]) else np.array(0, np.uint8)
    if scale is None or zero is None or scale.size != 1 or zero.dtype.kind not in "iu":
        return None
    codes = np.iinfo(zero.dtype)
    low, high = (float(scale.item()) * (code - zero.item()) for code in (codes.min, codes.max))
    return IntegerGrid(codes.max - codes.min + 1, (low, high))


def unmasked(values: np.ndarray) -> np.ndarray | None:
    """The other values, if some are an attention mask's huge negative number. Else None."""
    if not values.size or not values.min() <= _MASK_LEVEL:
        return None
    others = values[values > _MASK_LEVEL]
    return others if others.min(initial=0) > _SCORE_LEVEL else None


def is_stretched_by_mask(low: float, values: np.ndarray) -> bool:
    """Whether a range that starts here was set by a mask, in these values or in those seen in calibration."""
    return not low > _MASK_LEVEL and (unmasked(values) is not None or values.min(initial=0) > _SCORE_LEVEL)
