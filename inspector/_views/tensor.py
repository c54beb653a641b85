"""What the tensor viewer shows, worked out without ever copying a large tensor."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from inspector._core.errors import InspectorError
from inspector._core.progress import check_cancelled
from inspector._graph.types import TensorType, shape_text
from inspector._runtime.statistics import Statistics, statistics

Index = tuple[int, ...]

MOST_CELLS = 160  # along each side of a heat map
MOST_POINTS = 1024  # along a line
_PIECE = 1 << 20  # elements that are worked on at once
_SAMPLE = 1 << 20  # elements behind a histogram
_LARGEST = 1e300  # matplotlib's scales overflow beyond this


def is_numeric(array: np.ndarray) -> bool:
    return array.dtype.kind not in "OUS"


def real(array: np.ndarray) -> np.ndarray:
    """The values in a floating type that holds them. A complex number is drawn by its magnitude."""
    if array.dtype in (np.float32, np.float64):
        return array
    return np.abs(array) if array.dtype.kind == "c" else array.astype(np.float64)


def distance(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """The absolute difference. Equal infinities do not differ."""
    if ours.dtype.kind in "iu" and np.result_type(ours, theirs).kind in "iu":  # float64 would round large ones
        return (np.maximum(ours, theirs).astype(np.uint64) - np.minimum(ours, theirs).astype(np.uint64)).astype(float)
    if "c" not in (ours.dtype.kind, theirs.dtype.kind):
        ours, theirs = real(ours), real(theirs)
    with np.errstate(all="ignore"):
        return np.where(ours == theirs, 0, np.abs(ours - theirs))


@dataclass(frozen=True)
class Window:
    """The part of a tensor in view: a plane through the cursor, perhaps zoomed in on it."""

    shape: tuple[int, ...]
    cursor: Index
    down: int | None  # the axis along the rows; None for a line
    across: int | None  # None for a scalar
    zoom: int = 1

    @classmethod
    def of(cls, shape: tuple[int, ...], cursor: Index) -> Window:
        """The last two axes that have a length, passing over a picture's colours and a convolution's small kernel."""
        long = [axis for axis, size in enumerate(shape) if size > 1] or list(range(len(shape)))[-1:]
        if len(wide := [axis for axis in long if shape[axis] > 4]) > 1:
            long = wide
        across, down = (long.pop() if long else None for _ in range(2))
        if down is not None and across is not None and shape[down] * 100 < shape[across] and shape[down] <= 8:
            down = None  # a few long rows, such as class scores, read better one at a time
        return cls(shape, cursor, down, across)

    def span(self, axis: int | None) -> range:
        """The positions in view along an axis. Zooming narrows the longer side first."""
        if axis is None:
            return range(1)
        size = min(self.shape[axis], max(8, -(-self._longest // self.zoom)))
        start = max(0, min(self.cursor[axis] - size // 2, self.shape[axis] - size))
        return range(start, start + size)

    @property
    def _longest(self) -> int:
        return max((self.shape[axis] for axis in (self.down, self.across) if axis is not None), default=1)

    @property
    def can_zoom_in(self) -> bool:
        return self._longest > 8 * self.zoom

    def moved(self, positions: dict[int | None, int]) -> Window:
        cursor = (max(0, min(positions.get(axis, at), self.shape[axis] - 1)) for axis, at in enumerate(self.cursor))
        return replace(self, cursor=tuple(cursor))

    def plane(self, array: np.ndarray, rows: range, columns: range) -> np.ndarray:
        """A two-dimensional view."""
        spans = {self.down: rows, self.across: columns}
        key = [slice(spans[a].start, spans[a].stop) if a in spans else at for a, at in enumerate(self.cursor)]
        part = np.atleast_2d(array[(*key, ...)])
        return part.T if self.down is not None and self.across is not None and self.down > self.across else part

    def around(self, axis: int | None, count: int) -> range:
        """This many positions around the cursor."""
        if axis is None:
            return range(1)
        start = max(0, min(self.cursor[axis] - count // 2, self.shape[axis] - count))
        return range(start, min(start + count, self.shape[axis]))


def _extremes(
    planes: tuple[np.ndarray, ...], step: tuple[int, int], combine: Callable[..., np.ndarray] = real
) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest of `combine(*planes)` in each block. Both are NaN where the block has one."""
    (height, width), (down, across) = planes[0].shape, step
    lows, highs = np.zeros((2, -(-height // down), -(-width // across)))
    stride = max(1, _PIECE // (down * across)) * across
    for row, top in enumerate(range(0, height, down)):
        for left in range(0, width, stride):
            piece = combine(*(plane[top : top + down, left : left + stride] for plane in planes))
            edges = np.arange(0, piece.shape[1], across)
            cells = row, slice(left // across, left // across + len(edges))
            lows[cells], highs[cells] = (
                np.minimum.reduceat(piece.min(0), edges),
                np.maximum.reduceat(piece.max(0), edges),
            )
    return drawable(lows), drawable(highs)


def pooled(plane: np.ndarray, step: tuple[int, int]) -> np.ndarray:
    """One cell for each block: its NaN if it has one, else its value furthest from what is typical of the plane.

    An average, or every n-th element, would hide the one value that the user is looking for.
    """
    lows, highs = _extremes((plane,), step)
    finite = np.concatenate([cells[np.isfinite(cells)] for cells in (lows, highs)])
    typical = np.median(finite) if finite.size else 0
    return np.where(typical - lows > highs - typical, lows, highs)


def drawable(values: np.ndarray) -> np.ndarray:
    return np.where(np.isinf(values), values, np.clip(values, -_LARGEST, _LARGEST))


@dataclass(frozen=True)
class Picture:
    """A window's cells. Each stands for `step` elements."""

    window: Window
    step: tuple[int, int]
    ours: np.ndarray
    theirs: np.ndarray | None
    distance: np.ndarray | None


@dataclass(frozen=True)
class Survey:
    """A tensor, the reference's beside it, and all about them that takes a pass over the whole."""

    ours: np.ndarray
    theirs: np.ndarray | None
    statistics: tuple[Statistics, ...]
    samples: tuple[np.ndarray, ...]
    notable: Index  # the first NaN, else the largest difference, else the largest magnitude
    notable_is: str

    @classmethod
    def of(cls, ours: np.ndarray, theirs: np.ndarray | None = None) -> Survey:
        """`theirs` must have the same shape."""
        if not (is_numeric(ours) and ours.size):
            return cls(ours, None, (), (), (0,) * ours.ndim, "")
        arrays = (ours,) if theirs is None else (ours, theirs)
        position, value = _largest(arrays, distance if theirs is not None else lambda piece: np.abs(real(piece)))
        kind = "first NaN" if math.isnan(value) else "largest magnitude" if theirs is None else "largest difference"
        notable = tuple(map(int, np.unravel_index(position, ours.shape)))
        return cls(ours, theirs, tuple(map(statistics, arrays)), tuple(map(_sample, arrays)), notable, kind)

    def picture(self, window: Window) -> Picture:
        rows, columns = window.span(window.down), window.span(window.across)
        most = MOST_POINTS if len(rows) == 1 else MOST_CELLS
        step = (-(-len(rows) // most), -(-len(columns) // most))
        ours = window.plane(self.ours, rows, columns)
        if self.theirs is None:
            return Picture(window, step, pooled(ours, step), None, None)
        theirs = window.plane(self.theirs, rows, columns)
        distances = _extremes((ours, theirs), step, distance)[1]
        return Picture(window, step, pooled(ours, step), pooled(theirs, step), distances)

    def element_at(self, picture: Picture, row: float, column: float) -> Window:
        """The window with its cursor on the element behind this point's cell: of the difference, if there is one."""
        window, cell, blocks = picture.window, [], []
        for axis, at, step in ((window.down, row, picture.step[0]), (window.across, column, picture.step[1])):
            span = window.span(axis)
            cell.append(max(0, min(round(at) - span.start, len(span) - 1)) // step)
            blocks.append(span[cell[-1] * step : (cell[-1] + 1) * step])
        ours = window.plane(self.ours, *blocks)
        if self.theirs is None:
            values = drawable(real(ours).astype(np.float64))
            sizes = np.isnan(values) | (values == picture.ours[tuple(cell)])
        else:
            sizes = distance(ours, window.plane(self.theirs, *blocks))
        down, across = np.unravel_index(np.argmax(sizes), sizes.shape)
        return window.moved({window.down: blocks[0][down], window.across: blocks[1][across]})


def _pieces(arrays: tuple[np.ndarray, ...]) -> Iterator[tuple[np.ndarray, ...]]:
    """The arrays in order, cut alike. Unlike flattening, this copies nothing whatever their strides."""
    first = arrays[0]
    if first.size <= _PIECE:
        yield arrays
    elif first.size // len(first) > _PIECE:
        for position in range(len(first)):
            yield from _pieces(tuple(array[position] for array in arrays))
    else:
        count = _PIECE // (first.size // len(first))
        yield from (tuple(array[at : at + count] for array in arrays) for at in range(0, len(first), count))


def _largest(arrays: tuple[np.ndarray, ...], measure: Callable[..., np.ndarray]) -> tuple[int, float]:
    best, position, passed = -1.0, 0, 0
    for pieces in _pieces(arrays):
        check_cancelled()
        sizes = np.asarray(measure(*map(np.atleast_1d, pieces)))
        at = int(np.argmax(sizes))  # a NaN wins
        if not (value := float(sizes.flat[at])) <= best:
            best, position = value, passed + at
        if math.isnan(best):
            break
        passed += sizes.size
    return position, best


def _sample(array: np.ndarray) -> np.ndarray:
    """The finite values, or a random million of them: every n-th might all lie in one channel."""
    if array.size > _SAMPLE:
        positions = np.sort(np.random.default_rng(0).integers(array.size, size=_SAMPLE))
        array = array[np.unravel_index(positions, array.shape)]
    values = real(array.ravel())
    return drawable(values[np.isfinite(values)].astype(np.float64))


def is_sampled(array: np.ndarray) -> bool:
    return array.size > _SAMPLE


def exact_text(value: Any) -> str:
    """The shortest text that reads back as this very value."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return {"nan": "NaN", "inf": "Inf", "-inf": "-Inf"}.get(str(value), str(value))


def parse_index(text: str, shape: tuple[int, ...]) -> Index:
    """From "0, 2, 5". A negative position counts from the end."""
    try:
        index = [int(part) for part in text.strip("[]() ").replace(",", " ").split()]
    except ValueError:
        index = []
    if len(index) != len(shape) or not all(-size <= at < size for at, size in zip(index, shape)):
        raise InspectorError(
            f"{text!r} is not an index into the shape {shape_text(shape)}. Give one position for each axis, "
            f"from {', '.join('0' * len(shape))} to {', '.join(str(size - 1) for size in shape)}."
        )
    return tuple(at % size for at, size in zip(index, shape))


def offset_text(index: Index, shape: tuple[int, ...]) -> str:
    """How an index and the strides give an offset, term by term."""
    strides = [int(stride or 0) for stride in TensorType(shape=shape).strides or ()]
    terms = " + ".join(f"{at}×{stride}" for at, stride in zip(index, strides))
    return f"{terms or 0} = {sum(at * stride for at, stride in zip(index, strides))}"
