"""The 95% confidence interval of a drop, from each sample's pair of scores."""

import math

import numpy as np

_Z = 1.959964
_T_FOR_FEW = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776}  # where the series below is more than 0.2% off


def drop_interval(
    scores: np.ndarray, references: np.ndarray, rows: np.ndarray, limits: tuple[float, float] = (-math.inf, math.inf)
) -> tuple[float, float]:
    """Student's interval for the mean of the paired differences, weighted by batch size, within the possible drops."""
    drops, count = references - scores, len(scores)
    drop = float(np.average(drops, weights=rows))
    if not math.isfinite(drop):
        return drop, drop
    if count < 2:
        return -math.inf, math.inf
    shares = rows / rows.sum()
    variance = float((shares**2 * (drops - drop) ** 2).sum()) * count / (count - 1)
    if _counts_right_answers(scores, rows) and _counts_right_answers(references, rows):
        # That no answer changed in a few samples does not show that none ever will, so one change in each direction
        # is added to the spread.
        variance += 2 / float(rows.sum()) ** 2
        limits = max(limits[0], -1.0), min(limits[1], 1.0)
    half = _t_quantile(count - 1) * math.sqrt(variance)
    return max(drop - half, limits[0]), min(drop + half, limits[1])


def _counts_right_answers(scores: np.ndarray, rows: np.ndarray) -> bool:
    """Whether each score is a share of its batch's rows, to float32's last digit. A cosine of 0.999999 is not."""
    shares = np.clip((scores * rows).round(), 0, rows) / rows
    return bool((np.abs(scores - shares) <= np.where(shares < 1, np.finfo(np.float32).eps * shares, 0)).all())


def _t_quantile(freedom: int) -> float:
    """By the Cornish-Fisher series, which spares a dependency on scipy."""
    terms = (
        (_Z**3 + _Z) / 4,
        (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96,
        (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3 - 15 * _Z) / 384,
    )
    return _T_FOR_FEW.get(freedom) or _Z + sum(term / freedom**power for power, term in enumerate(terms, 1))
