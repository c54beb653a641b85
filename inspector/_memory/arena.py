"""Giving each tensor an offset in one buffer, so that no two that are alive together overlap."""

import numpy as np

from inspector._core.progress import report
from inspector._memory.lifetimes import Lifetimes

PLACEMENTS = 60_000  # the search for a better order stops after placing this many tensors
CLOSE_ENOUGH = 1.001


def place(tensors: Lifetimes) -> np.ndarray:
    """Largest first, each at the lowest free offset. Where that misses the bound, other orders are tried."""
    sizes, live = tensors.sizes, tensors.live_bytes()
    bound = int(live.max())
    orders = [
        np.argsort(-sizes, kind="stable"),
        np.argsort(-sizes * (tensors.last - tensors.first + 1.0), kind="stable"),
        np.lexsort((-sizes, -tensors.last, tensors.first)),  # a stack, which is what a training step is
        np.lexsort((-sizes, tensors.first - tensors.last)),
    ]
    best, least = np.zeros_like(sizes), None
    for attempt in range(max(len(orders), min(200, PLACEMENTS // max(len(sizes), 1)))):
        order = orders[attempt % len(orders)]
        offsets = _first_fit(tensors, order)
        size = arena_size(tensors, offsets)
        if least is None or size < least:
            best, least = offsets, size
        if least <= bound * CLOSE_ENOUGH:
            break
        # In the next round, the tensors that ended above the bound are placed earlier.
        ranks = np.arange(len(order))
        ranks = np.where((offsets + sizes > bound)[order], ranks / 2 - 1, ranks)
        orders[attempt % len(orders)] = order[np.argsort(ranks, kind="stable")]
    return best


def arena_size(tensors: Lifetimes, offsets: np.ndarray) -> int:
    return int((offsets + tensors.sizes).max(initial=0))


def _first_fit(tensors: Lifetimes, order: np.ndarray) -> np.ndarray:
    first, last = tensors.first[order].astype(np.int32), tensors.last[order].astype(np.int32)
    sizes, alignments = tensors.sizes[order], tensors.alignments[order]
    starts = np.zeros_like(sizes)
    for index in np.flatnonzero(sizes):
        if index % 1024 == 0:
            report("Placing tensors", int(index), len(order))
        rivals = np.flatnonzero((first[:index] <= last[index]) & (last[:index] >= first[index]))
        if len(rivals):
            rivals = rivals[np.argsort(starts[rivals])]
            lows = starts[rivals]
            free = -(-np.maximum.accumulate(lows + sizes[rivals]) // alignments[index]) * alignments[index]
            if lows[0] < sizes[index]:
                fits = np.flatnonzero(lows[1:] - free[:-1] >= sizes[index])
                starts[index] = free[fits[0] if len(fits) else -1]
    offsets = np.empty_like(starts)
    offsets[order] = starts
    return offsets
