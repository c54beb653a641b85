"""How well an output agrees with the original's, in a measure that fits what it holds."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from inspector._accuracy.samples import Case
from inspector._graph.graph import Graph
from inspector._graph.types import is_float
from inspector._model.model import Model

KINDS = ("logits", "embeddings", "values")  # those that the user can choose
TITLES = {
    "logits": "top-1 agreement",
    "probabilities": "top-1 agreement",
    "embeddings": "cosine similarity",
    "values": "agreement of values",
    "labels": "share of equal values",
}
_KIND_BY_NAME = {
    "values": r"box|coord|keypoint|depth|wave|audio|image|pixel|regress|present|past|cache",
    "logits": r"logit|class|prob|score",
    "embeddings": r"embed|hidden|pool|feature|encod",
}
_KIND_BY_OPERATOR = {
    **dict.fromkeys(("Softmax", "QLinearSoftmax", "LogSoftmax"), "logits"),
    **dict.fromkeys(("LayerNormalization", "SkipLayerNormalization", "LpNormalization"), "embeddings"),
}
_LINEAR = {"Gemm", "QGemm", "MatMul", "QLinearMatMul", "MatMulInteger", "MatMulNBits", "DynamicQuantizeMatMul"}
_PASSING = {"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "QuantizeLinear", "DequantizeLinear"}
_SCALE_OR_BIAS = {"Add", "Mul", "QLinearAdd"}
_MANY_LOGITS = 2**19  # from which float64 would take longer than the model itself
_NARROWEST_EMBEDDING = 32
_DECIDED = 0.2  # a mean top probability above this, over many classes, is a classifier's
_FEWEST_FOR_SPREAD = 8  # values of a channel, below which its own spread says little
_SPREAD_FLOOR = 0.01  # of a channel's size, so that a nearly constant one is not held to its noise


class Agreement(NamedTuple):
    score: float  # 1 is full agreement
    divergence: float  # 0 is full agreement. It is smooth and about quadratic in the error, so damages add up.
    error: float  # relative


_NONE = Agreement(0.0, math.inf, math.inf)


@dataclass(frozen=True)
class Measure:
    """How one output is judged."""

    output: str
    kind: str
    guessed: bool = False  # neither its name nor its last operator says what it is
    over_positions: bool = False  # its last axis is a text's positions, as in question answering
    spreads: np.ndarray | None = None  # of each channel of "values"

    @np.errstate(all="ignore")
    def __call__(self, actual: np.ndarray, expected: np.ndarray, mask: np.ndarray | None) -> Agreement:
        if actual.shape != expected.shape:
            return _NONE
        if self.kind == "labels" or not actual.size:
            kept = np.asarray(actual == expected)
            kept = kept[mask] if mask is not None and kept.shape[:2] == mask.shape else kept
            equal = float(kept.mean()) if kept.size else 1.0
            return Agreement(equal, 1 - equal, 1 - equal)
        ours, theirs = (self._rows(values, mask) for values in (actual, expected))
        if not theirs.size:
            return Agreement(1.0, 0.0, 0.0)
        if (~np.isfinite(ours) & np.isfinite(theirs)).any():
            return _NONE
        if self.kind in ("logits", "probabilities"):
            return _of_logits(ours, theirs, self.kind == "probabilities")
        ours, theirs = (np.where(np.isfinite(theirs), values, 0) for values in (ours, theirs))
        return _of_embeddings(ours, theirs) if self.kind == "embeddings" else _of_values(ours, theirs, self.spreads)

    def _rows(self, values: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        if self.over_positions and mask is not None and mask.shape == values.shape:
            return np.where(mask, values.astype(np.float64), -np.inf if self.kind == "logits" else 0)
        return _by_channel(values, mask, self.kind)


def measures_for(model: Model, cases: Sequence[Case], kind: str | None) -> list[Measure]:
    """One for each output that the original has too, chosen on the first few samples."""
    measures = []
    for name, first in cases[0].expected.items():
        if not is_float(first.dtype):
            measures.append(Measure(name, "labels"))
            continue
        found, guessed = (kind, False) if kind else _kind_of(model._document.graph, name, first)
        rows = [_by_channel(case.expected[name], padding_mask(case.feeds), found) for case in cases]
        if found == "logits" and all(_sum_to_one(each) for each in rows):
            found = "probabilities"
        declared, mask = model._type(name).shape, padding_mask(cases[0].feeds)
        is_fixed = bool(declared) and isinstance(declared[-1], int) and not re.search("start|end", name)  # type: ignore[index]
        over_positions = found != "values" and not is_fixed and mask is not None and mask.shape == first.shape
        measures.append(Measure(name, found, guessed, over_positions, _spreads(rows) if found == "values" else None))
    return measures


def padding_mask(feeds: Mapping[str, Any]) -> np.ndarray | None:
    """True at the positions of a text that are no padding. A decoder's own mask comes before its encoder's."""
    for name in sorted(feeds, key=lambda name: "decoder" not in name):
        value = feeds[name]
        if "mask" in name.lower() and isinstance(value, np.ndarray) and value.ndim == 2:
            if ((value == 0) | (value == 1)).all():
                return value == 0 if "pad" in name.lower() else value == 1  # torch.nn marks the padding itself
    return None


def _kind_of(graph: Graph, name: str, values: np.ndarray) -> tuple[str, bool]:
    """The kind of a float output, and whether that is a guess."""
    last = _last_operator(graph, name)
    named = next((kind for kind, pattern in _KIND_BY_NAME.items() if re.search(pattern, name.lower())), None)
    width = values.shape[1 if values.ndim > 3 else -1] if values.ndim else 1
    if width < 2 or values.ndim < 2 or last in ("Concat", "Sigmoid", "QLinearConcat", "QLinearSigmoid"):
        is_vector = values.ndim == 1 and width > 1 and (last in _LINEAR or last in _KIND_BY_OPERATOR)
        if not is_vector and (named != "embeddings" or width < 2):
            return "values", False
    if kind := named or _KIND_BY_OPERATOR.get(last):
        return kind, False
    if values.ndim > 3:
        return "values", False
    if last in _LINEAR or last == "GlobalAveragePool":
        top = np.exp(_log_softmax(np.nan_to_num(_by_channel(values, None, "logits"))).max(1, initial=-np.inf))
        if width < _NARROWEST_EMBEDDING or (top.size and top.mean() > _DECIDED):
            return "logits", True
    return ("embeddings", True) if width >= _NARROWEST_EMBEDDING else ("values", False)


def _last_operator(graph: Graph, name: str) -> str:
    """What made the output, apart from changes of type or shape, a scale and a bias."""
    for _ in graph.nodes:  # a broken graph may have a cycle
        node = graph.producers.get(name)
        if node is None or not node.inputs or node.op not in _PASSING | _SCALE_OR_BIAS:
            return node.op if node else ""
        name = next((each for each in node.inputs if not _is_stored(graph, each)), node.inputs[0])
    return ""


def _is_stored(graph: Graph, name: str) -> bool:
    node = graph.producers.get(name)
    if node and node.op in _PASSING:
        name, node = node.inputs[0], graph.producers.get(node.inputs[0])
    return name in graph.weight_names or (node is not None and node.op == "Constant")


def _by_channel(values: np.ndarray, mask: np.ndarray | None, kind: str) -> np.ndarray:
    """A matrix with a column for each class, feature or channel."""
    if values.ndim == 3 and mask is not None and values.shape[:2] == mask.shape:
        values = values[mask]
    elif values.ndim > 3 or (values.ndim == 3 and kind == "values" and values.shape[1] < values.shape[2]):
        values = np.moveaxis(values, 1, -1)  # (batch, channel, ...) as in images, audio and detectors
    width = values.shape[-1] if values.ndim > 1 or (values.ndim and kind != "values") else 1
    is_vocabulary = kind == "logits" and values.size > _MANY_LOGITS
    return values.reshape(values.size // max(width, 1), width).astype(np.float32 if is_vocabulary else np.float64)


def _sum_to_one(rows: np.ndarray) -> bool:
    return bool((rows >= 0).all() and np.allclose(rows.sum(1), 1, atol=0.01))


def _spreads(batches: list[np.ndarray]) -> np.ndarray:
    """Each channel is measured against its own spread, or boxes in pixels would hide the loss of their scores."""
    if len({rows.shape[1] for rows in batches}) > 1:  # the axis is a length, not channels
        batches = [rows.reshape(-1, 1) for rows in batches]
    rows = np.nan_to_num(np.concatenate(batches), posinf=0, neginf=0)
    if not rows.size:
        return np.ones(1)
    sizes = np.sqrt((rows**2).mean(0))
    spreads = np.maximum(rows.std(0), _SPREAD_FLOOR * sizes) if len(rows) >= _FEWEST_FOR_SPREAD else sizes
    return np.where(spreads > 0, spreads, spreads.mean() or 1)


def _log_softmax(rows: np.ndarray) -> np.ndarray:
    shifted = rows - rows.max(1, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))


def _of_logits(ours: np.ndarray, theirs: np.ndarray, are_probabilities: bool) -> Agreement:
    chosen = np.take_along_axis(theirs, ours.argmax(1)[:, None], 1)[:, 0]
    top1 = float((chosen == theirs.max(1)).mean())  # where the original has a tie, either choice agrees
    finite = np.isfinite(theirs)
    where: Any = True if finite.all() else finite  # classes that the original rules out with -inf are left out
    error = _relative_error(*(_centred(rows, where) for rows in (ours, theirs)))
    if are_probabilities:
        ours, theirs = (np.log(np.maximum(rows, 1e-12)) for rows in (ours, theirs))
    ours, theirs = _log_softmax(ours), _log_softmax(theirs)
    kl = np.sum(np.exp(theirs) * (theirs - ours), 1, where=where).mean()
    return Agreement(top1, max(float(np.nan_to_num(kl, nan=np.inf, posinf=np.inf)), 0.0), error)


def _centred(rows: np.ndarray, where: Any) -> np.ndarray:
    """Only the differences between logits carry anything."""
    centred = rows - np.mean(rows, 1, where=where, keepdims=True)
    return centred if where is True else np.where(where, centred, 0)


def _of_embeddings(ours: np.ndarray, theirs: np.ndarray) -> Agreement:
    sizes = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
    cosines = np.where(sizes > 0, np.clip((ours * theirs).sum(1) / sizes, -1, 1), 0)
    cosine = float(np.where((ours == theirs).all(1), 1, cosines).mean())
    return Agreement(cosine, 1 - cosine, _relative_error(ours, theirs))


def _of_values(ours: np.ndarray, theirs: np.ndarray, spreads: np.ndarray | None) -> Agreement:
    assert spreads is not None
    if len(spreads) != theirs.shape[1]:
        spreads = np.sqrt((spreads**2).mean(keepdims=True))
    squared = ((ours - theirs) ** 2).mean(0) / spreads**2
    score = float(np.maximum(1 - np.sqrt(squared), 0).mean())
    return Agreement(score, float(squared.mean()), _relative_error(ours, theirs))


def _relative_error(ours: np.ndarray, theirs: np.ndarray) -> float:
    difference, size = float(np.linalg.norm(ours - theirs)), float(np.linalg.norm(theirs))
    return difference / size if size else math.inf if difference else 0.0
