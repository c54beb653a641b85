"""Judging one output against the reference's."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from inspector._compare.measure.distance import absolute_errors, is_numeric, nonfinite_counts, relative_error
from inspector._compare.measure.tolerance import Precision, Tolerance
from inspector._graph.types import is_float

Status = Literal["match", "mismatch", "nonfinite", "unpaired", "missing"]
MAIN_COLUMNS = ["status", "shape", "max_error", "mean_error", "cosine", "over_tolerance", "worst_index", "min_atol"]


@dataclass(frozen=True)
class OutputReport:
    """The figures are None where there is nothing of the same shape to compare."""

    output: str
    status: Status
    shape: tuple[int, ...] | None = None
    reference_shape: tuple[int, ...] | None = None
    max_error: float | None = None
    mean_error: float | None = None
    relative_error: float | None = None
    cosine: float | None = None
    over_tolerance: int | None = None
    worst_index: tuple[int, ...] | None = None
    min_atol: float | None = None  # the smallest atol that passes alone
    min_rtol: float | None = None  # the same for rtol
    top1_agreement: float | None = None
    top5_agreement: float | None = None

    @property
    def failed(self) -> bool:
        return self.status not in ("match", "unpaired")


def as_array(value: Any) -> np.ndarray:
    """A sequence or a map output as one array."""
    if isinstance(value, list):
        items = [as_array(item) for item in value]
        alike = len({item.shape for item in items}) == 1
        return np.stack(items) if alike else np.concatenate([item.reshape(-1) for item in items] or [np.empty(0)])
    return np.asarray(list(value.values()) if isinstance(value, dict) else () if value is None else value)


def judge(
    name: str,
    actual: np.ndarray | None,
    expected: np.ndarray | None,
    tolerance: Tolerance,
    precision: Precision,
    noise: float = 0.0,
) -> OutputReport:
    if actual is None:
        return OutputReport(name, "missing", None, None if expected is None else expected.shape)
    nans, infinities = nonfinite_counts(actual)
    if expected is None:
        return OutputReport(name, "nonfinite" if nans else "unpaired", actual.shape)
    shapes = actual.shape, expected.shape
    if actual.shape != expected.shape:
        return OutputReport(name, "nonfinite" if nans else "mismatch", *shapes)
    if not (is_numeric(actual) and is_numeric(expected) and actual.size):
        over = int(np.count_nonzero(actual != expected))
        return OutputReport(name, "mismatch" if over else "match", *shapes, over_tolerance=over)
    left, right = np.atleast_1d(actual.astype(np.float64)), np.atleast_1d(expected.astype(np.float64))
    errors = absolute_errors(left, right)
    floats = is_float(actual.dtype) or is_float(expected.dtype)
    if not floats:  # float64 cannot tell large integers apart
        errors = np.where(actual != expected, np.maximum(errors, 1), errors)
    over = int(np.count_nonzero(errors > tolerance.allowed(right, precision if floats else None, noise)))
    stray = nans or (infinities and bool((np.isinf(left) & (left != right)).any()))
    worst = int(errors.argmax())
    with np.errstate(all="ignore"):
        min_rtol = float(np.max(errors / np.abs(right), where=errors > 0, initial=0))
    return OutputReport(
        name,
        "nonfinite" if stray else "mismatch" if over else "match",
        *shapes,
        max_error=float(errors.flat[worst]),
        mean_error=float(errors.mean()),
        relative_error=relative_error(left, right),
        cosine=_cosine(left, right),
        over_tolerance=over,
        worst_index=tuple(map(int, np.unravel_index(worst, actual.shape))),
        min_atol=float(errors.flat[worst]),
        min_rtol=math.inf if math.isnan(min_rtol) else min_rtol * (1 + 1e-12),  # so that rtol * |x| rounds upward
        **(_agreement(left, right) if floats and not (nans or np.isnan(right).any()) else {}),
    )


def _cosine(left: np.ndarray, right: np.ndarray) -> float:
    ordinary = ~(np.isinf(left) & (left == right))
    left, right = (left.reshape(-1), right.reshape(-1)) if ordinary.all() else (left[ordinary], right[ordinary])
    with np.errstate(all="ignore"):
        sizes = math.sqrt(left @ left) * math.sqrt(right @ right)
        return float(np.clip(left @ right / sizes, -1, 1)) if sizes else float(np.array_equal(left, right))


def _agreement(left: np.ndarray, right: np.ndarray) -> dict[str, Any]:
    """Read as class scores: the last axis of up to three, else axis 1 as in (batch, class, height, width)."""
    axis = -1 if left.ndim <= 3 else 1
    if (classes := left.shape[axis]) < 2:
        return {}
    left, right = (np.moveaxis(scores, axis, -1).reshape(-1, classes) for scores in (left, right))
    figures = {"top1_agreement": float((left.argmax(1) == right.argmax(1)).mean())}
    if classes > 5:  # the share of the reference's five best that are among the model's five best
        ours, theirs = (np.argpartition(scores, -5, axis=1)[:, -5:] for scores in (left, right))
        figures["top5_agreement"] = float((ours[:, :, None] == theirs[:, None, :]).any(2).mean())
    return figures
