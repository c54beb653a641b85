"""Whether a layer's weight still follows the distribution that a framework draws new weights from."""

import math

import numpy as np

_FEWEST_UNIFORM = 100  # with fewer values, trained weights would fit by chance
_FEWEST_NORMAL = 1000
_MOST = 1 << 16
_ERRORS = 3.5  # standard errors that a statistic may be off


def fresh_scheme(values: np.ndarray, shape: tuple[int, ...]) -> str | None:
    """The initialisation that the weight's first values fit, if any."""
    sample = values[:_MOST].astype(np.float32)
    count = len(sample)
    if count < _FEWEST_UNIFORM:
        return None
    with np.errstate(all="ignore"):
        squares = sample * sample
        spread, largest = math.sqrt(squares.mean()), math.sqrt(squares.max())
        kurtosis = float((squares * squares).mean()) / spread**4 if spread > 1e-30 else 0
    if not math.isfinite(spread) or abs(sample.mean()) > _ERRORS * spread / math.sqrt(count):
        return None
    # Which axis is the input depends on the operator and the exporter, so either may be.
    fans = [size * math.prod(shape[2:]) for size in shape[:2]]
    rounding = 1e-4 if values.dtype.itemsize >= 4 else 1e-2
    uniform = [
        *((1 / math.sqrt(fan), "PyTorch's default") for fan in fans),
        *((math.sqrt(6 / fan), "Kaiming's") for fan in fans),
        (math.sqrt(6 / sum(fans)), "Xavier's"),
    ]
    for bound, name in uniform:
        fills_range = 1 - 8 / count - rounding <= largest / bound <= 1 + rounding
        if fills_range and abs(spread * math.sqrt(3) / bound - 1) < _ERRORS / math.sqrt(5 * count):
            return f"{name} initialisation, uniform within ±{bound:.3g}"
    if count < _FEWEST_NORMAL or abs(kurtosis - 3) > _ERRORS * math.sqrt(24 / count):
        return None
    normal = [
        (0.02, "the usual transformer"),
        *((math.sqrt(2 / fan), "Kaiming's") for fan in fans),
        (math.sqrt(2 / sum(fans)), "Xavier's"),
    ]
    for deviation, name in normal:
        if abs(spread / deviation - 1) < _ERRORS / math.sqrt(2 * count):
            return f"{name} initialisation, normal with a deviation of {deviation:.3g}"
    return None
