"""Summary numbers of a tensor."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from inspector._graph.types import Dim, is_float

_CHUNK = 2**18  # elements; a chunk stays in the cache for all passes over it


class Statistics(NamedTuple):
    """`min`, `max` and `mean` are over the finite values, and NaN where there is none."""

    min: float = math.nan
    max: float = math.nan
    mean: float = math.nan
    nan: int = 0
    inf: int = 0


def statistics(value: Any) -> Statistics:
    """Of an array, or of all the arrays in a sequence or the numbers in a map. Complex numbers count by magnitude."""
    low, high, total, count, nan, inf = math.inf, -math.inf, 0.0, 0, 0, 0
    with np.errstate(all="ignore"):
        for chunk in _chunks(value):
            least, most = float(chunk.min()), float(chunk.max())
            if not (math.isfinite(least) and math.isfinite(most)):
                nans, size = int(np.count_nonzero(np.isnan(chunk))), chunk.size
                chunk = chunk[np.isfinite(chunk)]
                nan, inf = nan + nans, inf + size - chunk.size - nans
                if not chunk.size:
                    continue
                least, most = float(chunk.min()), float(chunk.max())
            low, high, count = min(low, least), max(high, most), count + chunk.size
            total += float(chunk.sum(dtype=np.float64))
    return Statistics(low, high, total / count, nan, inf) if count else Statistics(nan=nan, inf=inf)


def combined(parts: Sequence[Statistics], sizes: Sequence[Dim]) -> Statistics:
    """The statistics of several tensors together. The mean is NaN where one's size is not known."""
    nan, inf = sum(part.nan for part in parts), sum(part.inf for part in parts)
    counted = [
        (part, size - part.nan - part.inf if isinstance(size, int) else math.nan)
        for part, size in zip(parts, sizes)
        if not math.isnan(part.min)
    ]
    if not counted:
        return Statistics(nan=nan, inf=inf)
    mean = sum(part.mean * count for part, count in counted) / sum(count for _, count in counted)
    return Statistics(min(part.min for part, _ in counted), max(part.max for part, _ in counted), mean, nan, inf)


def _chunks(value: Any) -> Iterator[np.ndarray]:
    if isinstance(value, list):
        for item in value:
            yield from _chunks(item)
        return
    flat = np.asarray(list(value.values()) if isinstance(value, dict) else value).reshape(-1)
    if flat.dtype.kind in "OUS":
        return
    for start in range(0, flat.size, _CHUNK):
        chunk = flat[start : start + _CHUNK]
        if chunk.dtype.kind == "c":
            yield np.abs(chunk)
        elif chunk.dtype.type.__module__ != "numpy" or (is_float(chunk.dtype) and chunk.itemsize < 4):
            yield chunk.astype(np.float32)
        else:
            yield chunk
