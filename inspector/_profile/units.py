"""Times and counts in words."""

import numpy as np


def spread(samples: np.ndarray) -> float:
    """The interquartile range, which one interrupted run does not move."""
    low, high = np.percentile(samples, (25, 75))
    return float(high - low) if len(samples) > 1 else float("nan")


def seconds_text(seconds: float) -> str:
    size = abs(seconds)
    factor, unit = (1.0, "s") if size >= 0.9995 else (1e3, "ms") if size >= 9.995e-4 else (1e6, "µs")
    return f"{seconds * factor:.3g} {unit}" if size >= 5e-7 else "0"


def count_text(count: float) -> str:
    for factor, prefix in ((1e12, "T"), (1e9, "G"), (1e6, "M")):
        if count >= factor:
            return f"{count / factor:.4g} {prefix}"
    return f"{count:,.0f}"
