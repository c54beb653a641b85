"""How much error is allowed."""

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np

from inspector._core.errors import InspectorError


@dataclass(frozen=True)
class Precision:
    """What rounding does in the narrowest type that either side computes in."""

    name: str
    relative: float  # an output may be off by this share of its value plus its channel's typical size
    floor: float  # the relative L2 error that one healthy node may add
    growth: float  # how many times a healthy node may enlarge the error that it inherits
    ceiling: float  # no error above this is called noise


FLOAT64 = Precision("float64", 1e-6, 1e-7, 8, 1e-4)  # ONNX's float attributes are 32 bits wide
FLOAT32 = Precision("float32", 1e-4, 3e-6, 8, 3e-3)
FLOAT16 = Precision("float16", 1e-2, 2e-3, 3, 5e-2)
BFLOAT16 = Precision("bfloat16", 6e-2, 1.2e-2, 3, 0.15)
QUANTIZED = Precision("8 bits or fewer", 0.2, 5e-2, 2.5, 0.25)

_THIN = 8  # fewer values than this tell little of a channel's size


@dataclass(frozen=True)
class Tolerance:
    """`rtol` and `atol` as in numpy.allclose; with neither, the default for the precision."""

    rtol: float | None = None
    atol: float | None = None

    def __post_init__(self) -> None:
        for name, value in (("rtol", self.rtol), ("atol", self.atol)):
            if value is not None and not (isinstance(value, Real) and value >= 0):
                raise InspectorError(f"{name} must be a number that is 0 or more, such as 1e-4, not {value!r}.")

    @property
    def given(self) -> bool:
        return self.rtol is not None or self.atol is not None

    def allowed(self, expected: np.ndarray, precision: Precision | None, noise: float = 0.0) -> np.ndarray | float:
        """Per element. Whole numbers have no precision; `noise` is rounding measured on the reference itself."""
        size = np.where(np.isfinite(expected), np.abs(expected), 0)
        if self.given:
            return (self.atol or 0.0) + (self.rtol or 0.0) * size
        if precision is None or not size.size:
            return 0.0
        return precision.relative * (size + _channel_sizes(size)) + noise

    def __str__(self) -> str:
        return f"rtol={self.rtol or 0:g}, atol={self.atol or 0:g}" if self.given else "the default tolerance"


def _channel_sizes(size: np.ndarray) -> np.ndarray | float:
    """For each element, the smallest root mean square of a slice through it: large channels cannot hide small ones."""
    ordinary = size < 1e30  # the lowest float stands for "masked", and is no measure of the rest
    top = float(size.max(where=ordinary, initial=0))
    if not top:
        return 1e-3  # an output of zeros has no size of its own
    squares = np.square(np.where(ordinary, size, 0) / top)
    whole = math.sqrt(float(squares.mean()))
    smallest: np.ndarray | float = whole
    for axis, length in enumerate(size.shape):
        if length > 1:
            others = tuple(other for other in range(size.ndim) if other != axis)
            least = whole * (0.2 if size.size // length < _THIN else 0.02)
            smallest = np.minimum(smallest, np.maximum(np.sqrt(squares.mean(others, keepdims=True)), least))
    return smallest * top


def rounded_up(value: float) -> float:
    """The next of 1, 2, 5, 10, 20, ... for advice that people will type."""
    if not 0 < value < math.inf:
        return value
    exponent = math.floor(math.log10(value))
    return next(nice for digit in (1, 2, 5, 10) if (nice := float(f"{digit}e{exponent}")) >= value)
